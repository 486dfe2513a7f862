"""Method "stable": embed the profiles, choose k, refine the clusters and build a tree over them."""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd

from genecourse.arrays import Floats
from genecourse.clustering.embedding import (
    SEARCH_AXES,
    build_cgr_projection,
    compute_asinh_factors,
    estimate_asinh_scale,
    project_values,
)
from genecourse.clustering.k_selection import (
    SAVED_SCORE_COLUMNS,
    choose_k,
    fit_partitions_by_k,
    score_partitions,
)
from genecourse.clustering.kmeans import (
    ClusterMoments,
    WeightedPoints,
    compute_isolation_weights,
    compute_selection_weights,
    subsample_points,
)
from genecourse.clustering.refinement import RefinedClusters, refine_clusters
from genecourse.clustering.trees import build_constrained_tree, relabel_leaves
from genecourse.clustering.types import Clustering
from genecourse.hierarchy.distances import EuclideanSpace
from genecourse.hierarchy.validation import compute_validation_scores, suggest_k
from genecourse.models.profiles import ScaledProfiles
from genecourse.models.selection import GeneSelection
from genecourse.options import AnalysisOptions
from genecourse.results.schema import Embedding, KChoice, Refinement

_MAX_K_SELECTION_GENES = 8_000
# A cluster whose mean k-selection weight is below this has no effect on the scores for k.
_MIN_MEAN_K_SELECTION_WEIGHT = 0.1


class _EmbeddedGenes(NamedTuple):
    """The selected genes as points, and the factor by which the asinh transform scaled each."""

    embedding: Embedding
    points: Floats
    asinh_factors: Floats


class _ChosenPartition(NamedTuple):
    """The refined partition at `k`, and the evidence for the suggested k."""

    k: int
    refined: RefinedClusters
    choice: KChoice
    scores: pd.DataFrame


def run_stable_method(
    profiles: ScaledProfiles,
    selection: GeneSelection,
    validation_ks: list[int],
    options: AnalysisOptions,
) -> Clustering:
    """Cluster by weighted soft k-means, and build a tree whose cut at k gives those clusters."""
    rows = selection.rows
    embedded = _embed_genes(profiles, selection, options)
    k, refined, choice, scores = _choose_partition(embedded, profiles, selection, options)
    tree = build_constrained_tree(embedded.points, refined.labels, k)
    validation = compute_validation_scores(EuclideanSpace(embedded.points, 2), tree, validation_ks)
    if len(validation):
        suggestion = suggest_k(tree, validation[validation["k"] <= options.max_k])
        choice |= {"lowest": suggestion.lowest, "largest_decrease": suggestion.largest_decrease}
    labels = np.zeros(len(profiles.clustered.values), np.int64)
    labels[rows] = refined.labels + 1
    return Clustering(
        rows=np.sort(rows),
        tree=relabel_leaves(tree, rows.argsort().argsort()),
        k=k,
        validation=pd.merge(validation, scores[SAVED_SCORE_COLUMNS], how="left", on="k"),
        choice=choice,
        embedding=embedded.embedding,
        noise_model=profiles.noise_model,
        refinement=Refinement(
            labels=labels,
            alternative_centres=refined.alternative_centres,
            selection_probability=selection.selection_probability,
        ),
    )


def _embed_genes(
    profiles: ScaledProfiles, selection: GeneSelection, options: AnalysisOptions
) -> _EmbeddedGenes:
    values = profiles.clustered.values[np.ix_(selection.rows, profiles.columns)]
    changed = selection.changed[selection.rows]
    is_difference = profiles.clustered.units.difference
    w = options.get_level_weight(is_difference)
    projection = build_cgr_projection(values, profiles.used_design, w, options.time_axis)
    # In unscaled profiles zero does not mean "no change", so a norm is not an effect size.
    is_unscaled = profiles.scaling == "none" and not is_difference
    origin = values.mean(axis=0) if is_unscaled else np.zeros(len(projection))
    points = project_values(values, projection, origin)
    asinh_scale = (
        np.inf
        if is_unscaled
        else estimate_asinh_scale(points[changed] if changed.any() else points)
    )
    asinh_factors = compute_asinh_factors(points, asinh_scale)
    points *= asinh_factors
    embedding = Embedding(
        columns=profiles.columns, origin=origin, projection=projection, asinh_scale=asinh_scale
    )
    return _EmbeddedGenes(embedding, points, asinh_factors[:, 0])


def _choose_partition(
    embedded: _EmbeddedGenes,
    profiles: ScaledProfiles,
    selection: GeneSelection,
    options: AnalysisOptions,
) -> _ChosenPartition:
    """Score every k up to `options.max_k`, and refine at `options.k` or the suggested k."""
    points = np.ascontiguousarray(embedded.points[:, :SEARCH_AXES])
    selection_weights = compute_selection_weights(selection.selection_probability[selection.rows])
    isolation_weights = compute_isolation_weights(points)
    centre_weights = isolation_weights * selection_weights
    # The shape prior favours the commonest shapes, so the genes that only it finds would hide the
    # others. The cube suppresses false positives, which must not be counted as a group.
    plain_weights = compute_selection_weights(selection.plain_probability[selection.rows])
    k_selection_weights = isolation_weights * (plain_weights / plain_weights.max()) ** 3

    subsample = subsample_points(points, k_selection_weights, _MAX_K_SELECTION_GENES)
    partitions_by_k = fit_partitions_by_k(subsample, min(options.max_k, len(subsample)))
    noise = _compute_noise_sum_of_squares(embedded, profiles, selection, k_selection_weights)
    scores = score_partitions(partitions_by_k, noise)

    @functools.cache
    def refine_partition(k: int, is_requested_k: bool) -> RefinedClusters:
        initial_centres = partitions_by_k[k].means if k in partitions_by_k else None
        return refine_clusters(points, centre_weights, k, initial_centres, is_requested_k)

    @functools.cache
    def assess_partition(k: int) -> tuple[float, bool]:
        """Return the separation at `k`, and whether a cluster has negligible weight."""
        labels = refine_partition(k, False).labels
        separation = ClusterMoments.from_labels(
            WeightedPoints(points, centre_weights), labels, k
        ).compute_separation()
        min_weights = _MIN_MEAN_K_SELECTION_WEIGHT * np.bincount(labels)
        return separation, bool((np.bincount(labels, k_selection_weights) < min_weights).any())

    choice = choose_k(scores, len(points), assess_partition)
    k = options.k or choice["suggested"]
    return _ChosenPartition(k, refine_partition(k, options.k is not None), choice, scores)


def _compute_noise_sum_of_squares(
    embedded: _EmbeddedGenes, profiles: ScaledProfiles, selection: GeneSelection, weights: Floats
) -> float:
    """Compute the weighted sum of squares that noise alone would give on the leading axes."""
    noise_model = profiles.noise_model
    assert noise_model is not None, 'method "stable" always tests the genes'
    scales = noise_model.gene_scales[selection.rows] * embedded.asinh_factors
    factor = noise_model.covariance_factor @ embedded.embedding.projection[:, :SEARCH_AXES]
    return float(np.square(factor).sum() * (weights @ scales**2))
