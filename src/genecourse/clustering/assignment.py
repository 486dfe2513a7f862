"""Score the assignment of genes to the clusters of method "stable", for any cut of its tree."""

import numpy as np

from genecourse.arrays import Bools, Floats, Ints
from genecourse.clustering.confidence import PointNoiseModel, run_bootstrap
from genecourse.clustering.embedding import SEARCH_AXES, compute_asinh_factors, project_values
from genecourse.clustering.kmeans import find_nearest_centres
from genecourse.data.design import compute_group_means
from genecourse.models.profiles import find_cell_indices
from genecourse.results.schema import Embedding, ProfileNoiseModel, Refinement
from genecourse.runtime.hashing import argsort_by_xorshift_hash


def compute_points(
    values: Floats, embedding: Embedding, rows: Ints, axis_count: int | None = None
) -> Floats:
    """Map `rows` of the clustered profiles to the points whose squared distances are clustered."""
    points = _project_rows(values, embedding, rows, axis_count)
    return points * compute_asinh_factors(points, embedding.asinh_scale)


def score_assignments(
    values: Floats,
    imputed: Bools,
    labels: Ints,
    embedding: Embedding,
    noise_model: ProfileNoiseModel,
    refinement: Refinement,
    seed: int,
) -> tuple[Floats, Floats]:
    """Return each input row's confidence (NaN for label 0) and each cluster's stability."""
    rows = np.flatnonzero(labels)
    # Content order makes the random draws independent of the input's row order.
    rows = rows[argsort_by_xorshift_hash(values[np.ix_(rows, embedding.columns)])]
    projection, imputed = (
        embedding.projection[:, :SEARCH_AXES],
        imputed[:, noise_model.sample_columns],
    )
    imputed_rows, imputed_columns = np.nonzero(imputed[rows])
    point_errors = PointNoiseModel(
        refinement.selection_probability[rows],
        noise_model.gene_scales[rows],
        np.asarray(np.linalg.qr(noise_model.covariance_factor @ projection, mode="r")),
        imputed_rows,
        imputed_columns,
        noise_model.imputation_error_draws[:, find_cell_indices(imputed, rows)],
        noise_model.sample_projection @ projection,
    )
    confidence = np.full(len(labels), np.nan)
    confidence[rows], stability = run_bootstrap(
        _project_rows(values, embedding, rows, SEARCH_AXES),
        embedding.asinh_scale,
        point_errors,
        refinement.labels[rows] - 1,
        labels[rows] - 1,
        refinement.alternative_centres,
        seed,
    )
    return confidence, stability


def find_nearest_clusters(values: Floats, labels: Ints, k: int, embedding: Embedding) -> Ints:
    """Return `labels`, with the nearest cluster for each unclustered gene that has no NaN."""
    complete_rows = np.flatnonzero(~np.isnan(values)[:, embedding.columns].any(axis=1))
    points = compute_points(values, embedding, complete_rows, SEARCH_AXES)
    assigned = labels[complete_rows]
    nearest_labels = labels.copy()
    nearest_labels[complete_rows] = np.where(
        assigned > 0,
        assigned,
        find_nearest_centres(points, compute_group_means(points, assigned, k)) + 1,
    )
    return nearest_labels


def _project_rows(
    values: Floats, embedding: Embedding, rows: Ints, axis_count: int | None
) -> Floats:
    """Apply the linear part of `embedding`, on its first `axis_count` axes."""
    profiles = values[np.ix_(rows, embedding.columns)]
    return project_values(profiles, embedding.projection[:, :axis_count], embedding.origin)
