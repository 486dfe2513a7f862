"""Statistics of the replicates' residuals: discordant genes, and the covariance of the noise."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from genecourse.arrays import Bools, Floats
from genecourse.preprocessing.api import NormalisedData
from genecourse.stats.linear_model import (
    ModelMatrix,
    build_residual_maker,
    compute_residuals,
    compute_rss,
)
from genecourse.stats.significance import adjust_p_values, compute_f_p_values, fit_variance_prior

if TYPE_CHECKING:
    from genecourse.models.pairing import Pairing

# Discordant genes are excluded, so this is stricter than the default FDR for a change.
_DISCORDANCE_FDR = 0.01
_MAX_COVARIANCE_GENES = 10_000
# The weight of the identity matrix in the covariance estimate, as a number of genes.
_PRIOR_GENE_COUNT = 20


class Discordance(NamedTuple):
    """Per gene: a score from 0 to 1, whether it is discordant, and the outlier replicate."""

    score: Floats
    discordant: Bools
    outlier_replicate: NDArray[np.object_]


def find_discordant_genes(
    values: Floats, data: NormalisedData, pairing: Pairing, min_change: float
) -> Discordance:
    """Find the genes whose paired replicates disagree in shape.

    The score is one minus the intraclass correlation over time: 0 for parallel replicates, and
    above 0.5 if they differ by more than their shared response. A gene is discordant if its score
    is above 0.5, its residual variance is significantly above that of other genes at its level,
    and its residuals span `min_change`.
    """
    gene_count = len(values)
    outlier_replicate = np.full(gene_count, "", dtype=object)
    model, against_zero = data.model, data.against_zero
    is_paired = pairing.follows_series and model.series_offsets.size
    if not is_paired or not (error := compute_rss(values, model.full)).df.any():
        no_scores = np.full(gene_count, np.nan)
        return Discordance(no_scores, np.zeros(gene_count, bool), outlier_replicate)
    null_model = np.ones((values.shape[1], 0 if against_zero else 1))
    effect = compute_rss(values, null_model, model.nuisance) - error
    replicate_counts = 1 + error.df / np.maximum(effect.df, 1)
    shared_variance = np.maximum(effect.mean_square - error.mean_square, 0) / replicate_counts
    total_variance = np.maximum(error.mean_square + shared_variance, 1e-300)
    score = np.where(error.df > 0, error.mean_square / total_variance, np.nan)

    prior = fit_variance_prior(error, np.nanmean(values, axis=1), fit_tail=False)
    p_value = compute_f_p_values(error, prior.sum_of_squares)
    discordant = (adjust_p_values(p_value) <= _DISCORDANCE_FDR) & (score > 0.5)
    residuals = compute_residuals(values[discordant], model.full)[0]
    is_large = np.ptp(residuals, axis=1) >= min_change
    discordant[np.flatnonzero(discordant)] = is_large
    outlier_replicate[discordant] = _name_outlier_replicates(residuals[is_large], model)
    return Discordance(score, discordant, outlier_replicate)


def estimate_noise_factor(
    values: Floats, noise_sds: Floats, fixed: Floats, subjects: Floats
) -> Floats:
    """Estimate the symmetric square root of the samples' noise covariance, in units of `noise_sds`.

    Different `subjects` are independent. Within one, the covariance is that of the residuals on the
    `fixed` columns, so a noisy time point stays noisy.
    """
    step, sample_count = 1 + len(values) // _MAX_COVARIANCE_GENES, values.shape[1]
    residual_maker = build_residual_maker(fixed)
    residuals = (values[::step] @ residual_maker) / np.maximum(noise_sds[::step, None], 1e-9)
    residual_scales = np.sqrt(np.maximum(np.diag(residual_maker), 0))
    has_replicate = residual_scales > 1e-3
    residuals = residuals[:, has_replicate] / residual_scales[has_replicate]
    scatter = residuals.T @ residuals + _PRIOR_GENE_COUNT * np.eye(has_replicate.sum())
    covariance = np.eye(sample_count)
    covariance[np.ix_(has_replicate, has_replicate)] = scatter / (
        len(residuals) + _PRIOR_GENE_COUNT
    )
    same_subject = subjects @ subjects.T if subjects.size else np.eye(sample_count)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance * same_subject)
    return (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))) @ eigenvectors.T


def _name_outlier_replicates(residuals: Floats, model: ModelMatrix) -> NDArray[np.object_]:
    """Name each gene's series with the largest residuals; of exactly two replicates, name both."""
    design = model.design
    first_samples = np.unique(model.sample_series, return_index=True)[1]
    series_conditions = model.sample_conditions[first_samples]
    has_several_conditions = series_conditions.any()
    names = np.empty(len(first_samples), dtype=object)
    for series, sample in enumerate(first_samples):
        same_condition = first_samples[series_conditions == series_conditions[series]]
        columns = same_condition if len(same_condition) == 2 else [sample]
        label = " or ".join(design.replicates[column] for column in columns)
        names[series] = f"{design.conditions[sample]}: {label}" if has_several_conditions else label
    series_rss = residuals**2 @ np.eye(len(first_samples))[model.sample_series]
    return names[series_rss.argmax(axis=1)]
