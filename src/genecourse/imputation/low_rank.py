"""SVD imputation and Bayesian PCA. Both fit one Gaussian and impute its conditional means."""

from typing import NamedTuple

import numpy as np

from genecourse.arrays import Floats
from genecourse.imputation.gaussian import (
    Batch,
    compute_conditional_covariances,
    generate_batches,
    multiply_stacked,
    sum_covariances,
)
from genecourse.runtime.resources import track_progress

_MAX_ITERATIONS = 100
_SVD_TOLERANCE = 0.01
_BPCA_TOLERANCE = 1e-3


class LowRankModel(NamedTuple):
    """A Gaussian over the samples whose covariance is a low-rank matrix plus isotropic noise."""

    mean: Floats
    precision: Floats

    def impute_rows(self, rows: Floats) -> tuple[Floats, None]:
        """Return the imputed values of `rows` in row-major order, without standard errors."""
        missing = np.isnan(rows)
        imputed = np.where(missing, self.mean, rows)
        _update_missing(imputed, list(generate_batches(missing)), self.mean, self.precision)
        return imputed[missing], None


def fit_svd(values: Floats, rank: int) -> LowRankModel:
    """Iteratively regress each gene on `rank` eigengenes (Troyanskaya et al. 2001)."""
    missing = np.isnan(values)
    batches, sample_count = list(generate_batches(missing)), values.shape[1]
    imputed = np.where(missing, np.nanmean(values, axis=1, keepdims=True), values)
    mean = np.zeros(sample_count)
    with track_progress("SVD", _MAX_ITERATIONS) as advance:
        for _ in range(_MAX_ITERATIONS):
            eigenvalues, eigenvectors = np.linalg.eigh(imputed.T @ imputed)
            # Without a ridge, the regression diverges if a gene lacks the samples of an eigengene.
            ridge = eigenvalues[:-rank].clip(0).mean() + 1e-9 * eigenvalues[-1] + 1e-300
            signal, eigengenes = eigenvalues[-rank:].clip(0), eigenvectors[:, -rank:]
            shrinkage_factors = signal / (signal + ridge)
            precision = np.eye(sample_count) - (eigengenes * shrinkage_factors) @ eigengenes.T
            previous = imputed[missing]
            _update_missing(imputed, batches, mean, precision)
            advance(1)
            change = np.linalg.norm(imputed[missing] - previous)
            if change <= _SVD_TOLERANCE * np.linalg.norm(previous):
                break
    return LowRankModel(mean, precision)


def fit_bpca(values: Floats, rank: int) -> LowRankModel:
    """Fit probabilistic PCA by EM with automatic relevance determination (Oba et al. 2003)."""
    missing = np.isnan(values)
    batches, (gene_count, sample_count) = list(generate_batches(missing)), values.shape
    imputed = np.where(missing, np.nanmean(values, axis=0), values)
    covariance_sum = np.zeros((sample_count, sample_count))
    mean_variance = imputed.var(axis=0).mean() or 1.0
    with track_progress("BPCA", _MAX_ITERATIONS) as advance:
        for _ in range(_MAX_ITERATIONS):
            mean = imputed.mean(axis=0)
            centred = imputed - mean
            covariance = (centred.T @ centred + covariance_sum) / (gene_count * mean_variance)
            eigenvalues, eigenvectors = np.linalg.eigh(covariance)
            variances = mean_variance * _estimate_model_variances(eigenvalues, rank, gene_count)
            precision = (eigenvectors / variances) @ eigenvectors.T
            previous = imputed[missing]
            covariance_sum = _update_missing(imputed, batches, mean, precision)
            advance(1)
            squared_change = np.square(imputed[missing] - previous).sum()
            if squared_change <= _BPCA_TOLERANCE**2 * mean_variance * len(previous):
                break
    return LowRankModel(mean, precision)


def _update_missing(
    imputed: Floats, batches: list[Batch], mean: Floats, precision: Floats
) -> Floats:
    """Set the missing cells of `imputed` to their conditional means; return the covariance sum."""
    gradient = (imputed - mean) @ precision
    covariance_sum = np.zeros(precision.size)
    for batch in batches:
        covariances = compute_conditional_covariances(precision, batch)
        imputed[batch] -= multiply_stacked(covariances, gradient[batch])
        covariance_sum += sum_covariances(covariances, batch, len(mean))
    return covariance_sum.reshape(precision.shape)


def _estimate_model_variances(eigenvalues: Floats, rank: int, gene_count: int) -> Floats:
    """Return the model's variance along each principal axis, given ascending `eigenvalues`.

    The prior precision of an axis is ``sample_count / length²``. An axis with eigenvalue s then
    has the variance v that solves ``gene_count (v - noise) (s - v) = sample_count v²``, or only
    the noise variance if there is no solution.
    """
    sample_count = len(eigenvalues)
    ratio, eigenvalues = sample_count / gene_count, eigenvalues.clip(0)
    within_rank = np.arange(sample_count) >= sample_count - rank
    # Start from above: with few genes, the noise variance has a spurious fixed point near 0.
    noise: float = eigenvalues.mean() + 1e-8
    for _ in range(100):
        discriminant = (eigenvalues + noise) ** 2 - 4 * (1 + ratio) * eigenvalues * noise
        root = (eigenvalues + noise + np.sqrt(discriminant.clip(0))) / (2 + 2 * ratio)
        variances = np.where(within_rank & (discriminant > 0) & (root > noise), root, noise)
        noise_fractions = noise / variances
        previous_noise = noise
        noise = max((eigenvalues * noise_fractions**2).sum() / noise_fractions.sum(), 1e-8)
        if abs(noise - previous_noise) < 1e-4 * noise:
            break
    return variances
