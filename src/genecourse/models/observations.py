"""Give each value its error distribution: precision weights for logs, dispersions for counts."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from genecourse.arrays import Bools, Floats
from genecourse.runtime.resources import map_in_parallel
from genecourse.stats.glm import Observations, compute_unit_deviances, fit_genes
from genecourse.stats.linear_model import SumOfSquares
from genecourse.stats.significance import (
    VariancePrior,
    compute_f_p_values,
    fit_variance_prior,
    interpolate_running_median,
)

# Added to a count of average depth, so that a group of zeros has a finite mean. edgeR's value.
PRIOR_COUNT = 0.125
_MAX_TREND_GENES = 2000
_GENES_PER_BIN = 200
_DISPERSION_GRID = np.geomspace(1e-4, 10, 16)
_INITIAL_DISPERSION = 0.05
_MAX_WEIGHT_RATIO = 4.0
# The probability that a gene without an outlier loses a count.
_OUTLIER_ERROR_RATE = 1e-3
# Counts have a long lower tail by nature, so a low outlier needs stronger evidence.
_LOW_OUTLIER_FACTOR = 0.01
# A smaller error is left to the gene's variance, which absorbs it without changing the call.
_MIN_OUTLIER_FOLD = 4
_NOISY_GENE_P_VALUE = 0.002
# A sample with more leverage has no replicate that could contradict it.
_MAX_OUTLIER_LEVERAGE = 0.8


def weight_log_values(
    log_values: Floats, effects: Floats, nuisance: Floats, has_levels: bool
) -> Observations:
    """Return log2 values with precision weights from the mean-variance trend (Law et al. 2014).

    A weight is the trend at the gene's mean over the trend at the cell's fitted value. Replicates
    share their weight, so that in a balanced design the weights change no fold change.

    Parameters
    ----------
    log_values : ndarray of shape (genes, samples)
        NaN if missing.
    has_levels : bool
        Whether a value is an abundance. Ratios and z-scores get equal weights.
    """
    observed = np.isfinite(log_values)
    observations = Observations(np.where(observed, log_values, 0), observed.astype(np.float64))
    if not has_levels or len(log_values) < 2 * _GENES_PER_BIN:
        return observations
    rows = slice(None, None, 1 + len(log_values) // (2 * _MAX_TREND_GENES))
    error = fit_genes(observations.select_genes(rows), np.hstack([effects, nuisance])).residual
    if not (usable := error.mean_square > 0).any():
        return observations
    levels = np.nanmean(log_values, axis=1)
    knots = np.quantile(levels, np.linspace(0, 1, 41))
    trend = interpolate_running_median(
        levels[rows][usable], np.log(error.mean_square[usable]), knots
    )
    distinct, sample_rows = np.unique(effects, axis=0, return_inverse=True)
    fitted = fit_genes(observations, effects, contrasts=distinct).estimates
    ratios = np.exp(np.interp(levels, knots, trend)[:, None] - np.interp(fitted, knots, trend))
    weights = np.nan_to_num(ratios, nan=1).clip(1 / _MAX_WEIGHT_RATIO, _MAX_WEIGHT_RATIO)
    return replace(observations, weights=observations.weights * weights[:, sample_rows])


def model_counts(counts: Floats, size_factors: Floats, matrix: Floats) -> Observations:
    """Return counts with a negative-binomial dispersion that follows their abundance.

    The trend is the dispersion at which the residual deviances of `matrix` match their degrees of
    freedom. What each gene adds to it is estimated later, as the quasi-likelihood scale.
    """
    observed = np.isfinite(counts)
    values = np.where(observed, counts, 0) + PRIOR_COUNT * size_factors / size_factors.mean()
    initial = np.full(len(counts), _INITIAL_DISPERSION)
    observations = Observations(values, observed.astype(np.float64), size_factors, initial)
    abundance = compute_abundance(observations)
    rows = np.argsort(abundance, kind="stable")[:: 1 + len(counts) // _MAX_TREND_GENES]
    subset = observations.select_genes(rows)
    fits = fit_genes(subset, matrix, contrasts=matrix)
    if not (usable := fits.residual.df > 0).any():
        return observations
    means = size_factors * np.exp2(np.where(subset.weights > 0, fits.estimates, 0))
    log_ratios = np.log(subset.values / means)

    def compute_deviance(dispersion: float) -> Floats:
        unit_deviances = compute_unit_deviances(subset.values, means, dispersion, log_ratios)
        return np.einsum("ij,ij->i", subset.weights, unit_deviances)

    deviances = np.column_stack(map_in_parallel(compute_deviance, _DISPERSION_GRID))
    # Cube roots of mean squares are nearly normal (Wilson and Hilferty 1931), hence robust.
    df = fits.residual.df[usable, None]
    excess = np.cbrt(deviances[usable] / df) - (1 - 2 / (9 * df))
    bins = np.array_split(np.arange(len(excess)), 1 + len(excess) // _GENES_PER_BIN)
    windows = [np.concatenate(bins[max(end - 2, 0) : end]) for end in range(1, len(bins) + 2)]
    knots = [np.median(abundance[rows][usable][window]) for window in windows]
    trend = [np.interp(0, -excess[w].mean(axis=0), np.log(_DISPERSION_GRID)) for w in windows]
    return replace(observations, dispersions=np.exp(np.interp(abundance, knots, trend)))


def compute_abundance(observations: Observations) -> Floats:
    """Return each gene's mean log2 value, or the log2 of its mean normalised count."""
    observed = observations.weights > 0
    total = np.einsum("ij,ij->i", observations.values, observed)
    if observations.size_factors is None:
        return total / observed.sum(axis=1)
    return np.log2(total / np.einsum("ij,j->i", observed, observations.size_factors))


def find_outlier_counts(observations: Observations, matrix: Floats, error: SumOfSquares) -> Bools:
    """Mark at most one count per gene that its replicates contradict, as (genes, samples).

    A count is an outlier if omitting it lowers the deviance significantly, by a moderated F test
    with Bonferroni's correction for the number of samples. `error` is the deviance of `matrix`.
    """
    sample_count = len(matrix)
    prior = fit_variance_prior(error, compute_abundance(observations), fit_tail=False)
    threshold = _OUTLIER_ERROR_RATE / sample_count
    # A gene with an outlier has its deviance on top of the usual residuals, which are rarely under
    # half their expectation.
    min_deviance = prior.variance * (chdtri(1, threshold) + error.df / 2)
    rows = np.flatnonzero((error.df > 1) & (error.total > min_deviance))
    candidates, log2_errors = _mark_largest_residuals(observations.select_genes(rows), matrix)
    is_large = np.abs(log2_errors) >= np.log2(_MIN_OUTLIER_FOLD)
    rows, candidates, log2_errors = rows[is_large], candidates[is_large], log2_errors[is_large]

    suspects = observations.select_genes(rows)
    remainder = fit_genes(
        replace(suspects, weights=suspects.weights * ~candidates), matrix
    ).residual
    reduction = SumOfSquares(error.total[rows], error.df[rows]) - remainder
    prior = VariancePrior(prior.variance[rows], prior.df)
    thresholds = threshold * np.where(log2_errors > 0, 1, _LOW_OUTLIER_FACTOR)
    is_outlier = compute_f_p_values(reduction, prior.moderate_error(remainder)) < thresholds
    # If the other counts disagree too, the gene is noisy or discordant, not any one count.
    is_outlier &= compute_f_p_values(remainder, prior.sum_of_squares) > _NOISY_GENE_P_VALUE
    outliers = np.zeros(observations.values.shape, bool)
    outliers[rows] = candidates & is_outlier[:, None]
    return outliers


def _mark_largest_residuals(observations: Observations, matrix: Floats) -> tuple[Bools, Floats]:
    """Mark each gene's largest studentised log residual, and return its leave-one-out error.

    A count model is dragged so far by a high outlier that it would blame the other replicates.
    """
    assert observations.size_factors is not None
    observed = observations.weights > 0
    # The pseudocount keeps the Poisson noise of small counts from passing for the largest residual.
    log_values = np.log2((observations.values + 2) / observations.size_factors)
    fits = fit_genes(Observations(log_values, observations.weights), matrix, contrasts=matrix)
    testable = observed & (fits.variances < _MAX_OUTLIER_LEVERAGE)
    squares = np.zeros(log_values.shape)
    np.divide((log_values - fits.estimates) ** 2, 1 - fits.variances, out=squares, where=testable)
    # Two replicates contradict each other equally; the one nearer to the gene's mean stays.
    tied = squares > 0.9 * squares.max(axis=1, keepdims=True)
    means = np.mean(log_values, axis=1, keepdims=True, where=observed)
    marked = (tied * np.abs(log_values - means)).argmax(axis=1)
    mask = testable & (marked[:, None] == np.arange(len(matrix)))
    errors = np.zeros(log_values.shape)
    np.divide(log_values - fits.estimates, 1 - fits.variances, out=errors, where=mask)
    return mask, errors.sum(axis=1)
