"""The pooled model: one multivariate t distribution for all genes, fitted by EM.

It provides the initial values and the whitened coordinates of the mixtures. With few genes per
sample, the shrinkage of its covariance is selected on held-out values.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from genecourse.arrays import Bools, Floats, Ints
from genecourse.imputation.gaussian import (
    Batch,
    compute_conditional_covariances,
    generate_batches,
    multiply_stacked,
    sum_covariances,
)
from genecourse.runtime.resources import map_in_parallel

_DEGREES_OF_FREEDOM = 8.0
_MAX_ITERATIONS = 40
# EM stops when the imputed values change by this many standard errors (root mean square).
_TOLERANCE = 0.03
_MIN_RIDGE = 1e-6
_OUTLIER_Z_SCORE = 2.5
# Limits the number of samples × samples partial sums in memory.
_MAX_CONCURRENT_BATCHES = 32

# The first value suits most real tables; tables with less noise need less shrinkage.
_SHRINKAGE_GRID = (3.0, 1.5, 0.75, 0.35, 0.15)
# From this ratio on, the first value of the grid is used without validation.
_SUFFICIENT_GENES_PER_SAMPLE = 15
_MIN_RELATIVE_IMPROVEMENT = 0.04
_MIN_HELD_OUT_CELLS = 30
# The 90% quantile of the chi-squared distribution with one degree of freedom.
_CHI_SQUARED_90 = 2.71

# A callback that modifies the conditional means and covariances of a batch in place.
type MomentAdjustment = Callable[[Batch, Floats, Floats], object]


class Estimate(NamedTuple):
    """Imputed genes and the variance of each cell, both genes × samples."""

    values: Floats
    variances: Floats


class PooledModel(NamedTuple):
    """A multivariate t distribution over the samples.

    Attributes
    ----------
    mean : ndarray of shape (n_samples,)
    precision : ndarray of shape (n_samples, n_samples)
        The inverse of the scale matrix.
    whitening : ndarray of shape (n_samples, n_samples)
        Maps centred genes to principal axes of unit variance, in the order of `eigenvalues`.
    eigenvalues : ndarray of shape (n_samples,)
        The descending eigenvalues of the scale matrix, including `ridge`.
    ridge : float
        The regularisation added to each eigenvalue.
    """

    mean: Floats
    precision: Floats
    whitening: Floats
    eigenvalues: Floats
    ridge: float

    def whiten_rows(self, rows: Floats) -> Floats:
        """Return `rows` in whitened coordinates."""
        return (rows - self.mean) @ self.whitening

    def estimate_rows(self, rows: Floats) -> Estimate:
        """Return `rows` with conditional means for their missing values, and the variances."""
        missing = np.isnan(rows)
        estimate = Estimate(np.where(missing, self.mean, rows), np.zeros(rows.shape))
        self.update_estimate(estimate, list(generate_batches(missing)))
        return estimate

    def update_estimate(
        self,
        estimate: Estimate,
        batches: list[Batch],
        adjust_moments: MomentAdjustment | None = None,
    ) -> tuple[Floats, Floats]:
        """Run the E-step, which updates the missing cells of `estimate` in place.

        Returns each gene's weight under the t distribution, and the weighted sum of the conditional
        covariances.
        """
        values, sample_count = estimate.values, len(self.mean)
        centred = values - self.mean
        gradient = centred @ self.precision
        distances = np.einsum("ij,ij->i", centred, gradient)
        weights = (_DEGREES_OF_FREEDOM + sample_count) / (_DEGREES_OF_FREEDOM + distances)

        def update_batch(batch: Batch) -> Floats:
            covariances = compute_conditional_covariances(self.precision, batch)
            batch_gradient = gradient[batch]
            steps = multiply_stacked(covariances, batch_gradient)
            explained = (steps * batch_gradient).sum(axis=0)
            observed_distances = (distances[batch.rows] - explained).clip(0)
            degrees_of_freedom = _DEGREES_OF_FREEDOM + sample_count - len(steps)
            batch_weights = degrees_of_freedom / (_DEGREES_OF_FREEDOM + observed_distances)
            means = values[batch] - steps
            covariances /= batch_weights
            if adjust_moments:
                adjust_moments(batch, means, covariances)
            values[batch], estimate.variances[batch] = means, np.einsum("iin->in", covariances)
            weights[batch.rows] = batch_weights
            covariances *= batch_weights
            return sum_covariances(covariances, batch, sample_count)

        covariance_sum: Floats = np.zeros(sample_count**2)
        for start in range(0, len(batches), _MAX_CONCURRENT_BATCHES):
            chunk = batches[start : start + _MAX_CONCURRENT_BATCHES]
            covariance_sum = sum(map_in_parallel(update_batch, chunk), covariance_sum)
        return weights, covariance_sum.reshape(sample_count, sample_count)

    def compute_cholesky_factors(self, batch: Batch, variances: Floats) -> Floats:
        """Factorise each gene's covariance of missing values: genes × missing × missing.

        The covariance has this model's conditional correlations and the given `variances`.
        """
        covariances = compute_conditional_covariances(self.precision, batch)
        factors = np.linalg.cholesky(covariances.transpose(2, 0, 1))
        return factors * np.sqrt(variances.T / np.square(factors).sum(axis=2))[:, :, None]

    def shrink_outliers(self, genes: Floats, columns: Ints) -> Floats:
        """Return `genes` with the most outlying observed value of each shrunk, for robustness.

        The value loses half of its excess over `_OUTLIER_Z_SCORE` standard errors. The imputed
        values in `columns` follow by regression, but by at most one standard error, since a value
        that the outlier determines exactly must not change.
        """
        rows, sample_count = np.arange(len(genes)), len(self.mean)
        covariances = compute_conditional_covariances(self.precision, Batch(rows, columns))
        covariances = np.ascontiguousarray(covariances.transpose(2, 0, 1))
        cross_precisions = self.precision[columns.T]
        slopes = covariances @ cross_precisions
        # The diagonal of the precision and the gradient, marginalised to the observed values.
        diagonal = np.diag(self.precision) - np.einsum("ngd,ngd->nd", cross_precisions, slopes)
        diagonal[rows, columns] = np.inf
        centred = genes - self.mean
        gradient = centred @ self.precision
        gradient -= np.einsum("gn,ngd->nd", gradient[rows, columns], slopes)

        outlier_columns = (np.square(gradient) / diagonal).argmax(axis=1)
        standard_errors = diagonal[rows, outlier_columns] ** -0.5
        z_scores = gradient[rows, outlier_columns] * standard_errors
        residual_distances = (np.einsum("ij,ij->i", centred, gradient) - z_scores**2).clip(0)
        residual_variances = (residual_distances + 3) / (sample_count - len(columns) + 4)
        thresholds = _OUTLIER_Z_SCORE * np.sqrt(residual_variances)
        corrections = (z_scores - z_scores.clip(-thresholds, thresholds)) * standard_errors / 2
        outlier_slopes = slopes[rows, :, outlier_columns].T
        max_shifts = np.sqrt(np.einsum("nii->in", covariances)) * thresholds / _OUTLIER_Z_SCORE
        corrections /= np.abs(outlier_slopes * corrections / max_shifts).max(axis=0).clip(1)
        shrunk = genes.copy()
        shrunk[rows, outlier_columns] -= corrections
        shrunk[rows, columns] += outlier_slopes * corrections
        return shrunk


class PooledFit(NamedTuple):
    """The state of EM: a model, and the results of `PooledModel.update_estimate` under it."""

    model: PooledModel
    estimate: Estimate
    weights: Floats
    covariance_sum: Floats
    shrinkage: float

    def run_iteration(
        self, batches: list[Batch], adjust_moments: MomentAdjustment | None = None
    ) -> PooledFit:
        """Run one EM iteration and return the new state. `estimate` is updated in place."""
        model = _run_m_step(self.estimate.values, self.weights, self.covariance_sum, self.shrinkage)
        weights, covariance_sum = model.update_estimate(self.estimate, batches, adjust_moments)
        return PooledFit(model, self.estimate, weights, covariance_sum, self.shrinkage)


class ShrinkageEstimate(NamedTuple):
    """The pooled model's shrinkage, and the factor that calibrates the predicted variances."""

    shrinkage: float
    variance_inflation: float


def fit_pooled_model(values: Floats, shrinkage: float) -> PooledFit:
    """Fit the pooled model to standardised `values` by EM."""
    missing = np.isnan(values)
    batches, imputed = list(generate_batches(missing)), _initialise_missing(values, missing)
    estimate = Estimate(imputed, np.zeros(values.shape))
    gene_means = imputed.mean(axis=1, keepdims=True)
    covariance_sum = np.diag(missing.sum(axis=0) * np.square(imputed - gene_means).mean())
    model = _run_m_step(imputed, np.ones(len(values)), covariance_sum, shrinkage)
    fit = PooledFit(model, estimate, *model.update_estimate(estimate, batches), shrinkage)
    for _ in range(_MAX_ITERATIONS):
        previous = imputed[missing]
        fit = fit.run_iteration(batches)
        squared_changes = np.square(imputed[missing] - previous) / estimate.variances[missing]
        if squared_changes.sum() <= _TOLERANCE**2 * len(squared_changes):
            break
    return fit


def select_shrinkage(values: Floats) -> ShrinkageEstimate:
    """Reduce the shrinkage while the held-out error improves by `_MIN_RELATIVE_IMPROVEMENT`."""
    gene_count, sample_count = values.shape
    # Accounts for the estimation error of the regression coefficients.
    min_inflation = min(1 + 2 * sample_count / gene_count, 1.1)
    best = ShrinkageEstimate(_SHRINKAGE_GRID[0], min_inflation)
    if gene_count >= _SUFFICIENT_GENES_PER_SAMPLE * sample_count:
        return best
    observed = ~np.isnan(values)
    held_out_fraction = min(0.1, 3000 / observed.sum())
    held_out = observed & (np.random.default_rng(0).random(values.shape) < held_out_fraction)
    held_out[(held_out == observed).all(axis=1)] = False
    held_out[:, (held_out == observed).all(axis=0)] = False
    if held_out.sum() < _MIN_HELD_OUT_CELLS:
        return best
    training, best_error = np.where(held_out, np.nan, values), np.inf
    for shrinkage in _SHRINKAGE_GRID:
        imputed, variances = fit_pooled_model(training, shrinkage).estimate
        squared_errors = np.square(imputed - values)[held_out]
        if squared_errors.mean() >= (1 - _MIN_RELATIVE_IMPROVEMENT) * best_error:
            break
        inflation = np.quantile(squared_errors / variances[held_out], 0.9) / _CHI_SQUARED_90
        # With less shrinkage, the mixtures underestimate variances more than the pooled model does.
        inflation *= (_SHRINKAGE_GRID[0] / shrinkage) ** 0.4
        best = ShrinkageEstimate(shrinkage, max(float(inflation), min_inflation))
        best_error = squared_errors.mean()
    return best


def _initialise_missing(values: Floats, missing: Bools) -> Floats:
    """Impute by regressing each sample on the gene means, which speeds up EM on intensities."""
    observed_values = np.where(missing, 0, values)
    gene_means = observed_values.sum(axis=1) / (~missing).sum(axis=1)
    slopes = gene_means @ observed_values / (np.square(gene_means) @ ~missing + 1e-9)
    return np.where(missing, np.outer(gene_means, slopes), values)


def _run_m_step(
    imputed: Floats, weights: Floats, covariance_sum: Floats, shrinkage: float
) -> PooledModel:
    """Estimate the mean and the ridge-regularised scale matrix.

    The ridge removes effective degrees of freedom at odds of ``shrinkage * sample_count`` to
    ``gene_count``, so it vanishes when genes far outnumber samples.
    """
    gene_count, sample_count = imputed.shape
    mean = weights @ imputed / weights.sum()
    centred = (imputed - mean) * np.sqrt(weights)[:, None]
    covariance = (centred.T @ centred + covariance_sum) / weights.sum()
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    eigenvalues, eigenvectors = eigenvalues[::-1].clip(0), eigenvectors[:, ::-1]
    ridges = np.geomspace(_MIN_RIDGE, 10, 50)
    removed_fractions = (ridges[:, None] / (ridges[:, None] + eigenvalues)).mean(axis=1)
    target_fraction = sample_count / (sample_count + gene_count / shrinkage)
    ridge = float(np.interp(target_fraction, removed_fractions, ridges))
    whitening = eigenvectors / np.sqrt(eigenvalues + ridge)
    return PooledModel(mean, whitening @ whitening.T, whitening, eigenvalues + ridge, ridge)
