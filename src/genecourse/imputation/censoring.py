"""Imputation of left-censored values, which are missing because of a detection limit.

Each missing value is weighted among three causes: a value below the limit, random loss, and a gene
that is off (see `missingness`). All values are standardised.
"""

import functools
from typing import NamedTuple

import numpy as np

from genecourse.arrays import Bools, Floats, Ints
from genecourse.imputation.gaussian import (
    Batch,
    allocate_workspace,
    compute_conditional_covariances,
    condition_on_censoring,
    generate_batches,
)
from genecourse.imputation.missingness import (
    AbsenceModel,
    SwitchOffModel,
    compute_off_probabilities,
    find_run_dropouts,
    fit_absence_model,
    infer_replicates,
)
from genecourse.imputation.pooled_model import Estimate, PooledFit, PooledModel
from genecourse.runtime.resources import map_in_parallel

_ITERATIONS = 6

_MIN_RANDOM_RATE = 1e-4
_DETECTION_SCALE_BOUNDS = (0.02, 1.0)
# The probability that a value is recorded however low it is. It bounds the influence of one stray
# value, which would otherwise pull the limit down to itself.
_STRAY_RATE = 1e-4
# The search for a sample's limit starts at this quantile of its values.
_INITIAL_LIMIT_QUANTILE = 0.01
# The likelihood of the limit is evaluated on a subsample of the cells.
_OBSERVED_BINS_PER_SAMPLE = 100
_MAX_MISSING_CELLS = 5000

# The mean and the SD of an off gene's distance below the limit, in SDs of the sample.
_OFF_OFFSET = 0.5
# A shift below the limit is an extrapolation, so its SD is this fraction of its size.
_EXTRAPOLATION_ERROR = 0.4
# A switch-off lowers even the least abundant gene by this many standard errors.
_MIN_OFF_Z_SCORE = 4


class DetectionLimit(NamedTuple):
    """A probit model of the probability that a value is missing.

    For a value x of sample j it is
    ``random_rate + (1 - random_rate) Φ((levels[j] - x) / detection_scale)``.
    """

    levels: Floats
    detection_scale: float
    random_rate: float


class PredictiveDistribution(NamedTuple):
    """Each missing cell's distribution, given that the gene's preceding missing cells are missing.

    All arrays are genes × samples.
    """

    means: Floats
    variances: Floats
    missing_probabilities: Floats


class CensoringModel(NamedTuple):
    """The fitted missingness mechanisms. If `all_censored`, no value is missing at random."""

    limit: DetectionLimit
    absence: AbsenceModel
    switch_off: SwitchOffModel
    runs: Bools
    replicates: Bools
    all_censored: bool

    def adjust_estimate(self, pooled: PooledModel, estimate: Estimate, missing: Bools) -> None:
        """Correct, in place, an `estimate` that assumed the values to be missing at random."""
        limit, batches = self.limit, list(generate_batches(missing))
        informative = missing & ~find_run_dropouts(missing, self.runs)
        predictive = _predict_missing(limit, pooled, estimate, batches, informative)
        probabilities = predictive.missing_probabilities
        absent = self.absence.compute_posteriors(missing, probabilities) * informative
        switched_off = self.switch_off.compute_posteriors(
            missing, informative, probabilities, limit.random_rate
        )
        expressed = (informative - absent.sum(axis=0)) * (1 - switched_off)
        min_shifts = switched_off * (
            2 * _OFF_OFFSET + _MIN_OFF_Z_SCORE * np.sqrt(estimate.variances)
        )

        def adjust_batch(batch: Batch) -> None:
            means, covariances = _compute_moments(pooled, estimate, batch)
            _condition_batch(limit, expressed, batch, means, covariances)
            added_variances = np.square(_EXTRAPOLATION_ERROR * (estimate.values[batch] - means))
            estimate.values[batch] = means
            estimate.variances[batch] = np.einsum("iin->in", covariances) + added_variances

        map_in_parallel(adjust_batch, batches)
        if self.all_censored:
            off = missing - expressed * (1 - limit.random_rate / probabilities)
        else:
            off = compute_off_probabilities(absent, missing, self.replicates)
            off = np.maximum(off, switched_off)
        shifts = estimate.values - limit.levels + limit.detection_scale + _OFF_OFFSET
        shifts = shifts.clip(min_shifts)
        estimate.values[:] -= off * shifts
        estimate.variances[:] += off * (_OFF_OFFSET**2 + (1 - off).clip(0) * shifts**2)


def fit_censoring_model(
    values: Floats,
    fit: PooledFit,
    runs: Bools,
    replicates: Bools | None,
    switch_off: SwitchOffModel,
    all_censored: bool,
) -> tuple[CensoringModel, PooledFit]:
    """Estimate the limit and the pooled model alternately, since each biases the other."""
    missing = np.isnan(values)
    batches, columns = list(generate_batches(missing)), np.nonzero(missing)[1]
    informative = missing & ~find_run_dropouts(missing, runs)
    limit = DetectionLimit(
        levels=_compute_low_quantiles(values),
        detection_scale=0.3,
        random_rate=max(missing.mean() / 4, _MIN_RANDOM_RATE),
    )
    for _ in range(_ITERATIONS):
        uncensored = fit.model.estimate_rows(values)
        means, variances, probabilities = _predict_missing(
            limit, fit.model, uncensored, batches, informative
        )
        absence = fit_absence_model(missing, probabilities)
        switch_off = switch_off.fit(missing, informative, probabilities, limit.random_rate)
        absent = absence.compute_posteriors(missing, probabilities).sum(axis=0)
        expressed = informative * (1 - absent)
        expressed *= 1 - switch_off.compute_posteriors(
            missing, informative, probabilities, limit.random_rate
        )
        limit = _fit_limit(
            values, columns, means[missing], variances[missing], expressed[missing], limit
        )
        for _ in range(2):
            fit = fit.run_iteration(batches, functools.partial(_condition_batch, limit, expressed))
    if replicates is None or not replicates.any():
        replicates = infer_replicates(fit.model.precision)
    return CensoringModel(limit, absence, switch_off, runs, replicates, all_censored), fit


def _fit_limit(
    values: Floats,
    missing_columns: Ints,
    missing_means: Floats,
    missing_variances: Floats,
    missing_weights: Floats,
    initial: DetectionLimit,
) -> DetectionLimit:
    """Fit the limit by maximum likelihood, to `values` and a Gaussian for each missing cell."""
    from scipy.optimize import minimize
    from scipy.special import ndtr

    stride = len(missing_columns) // _MAX_MISSING_CELLS + 1
    missing_cells = np.array(
        [missing_columns, missing_means, missing_variances, missing_weights * stride]
    )[:, ::stride]
    columns, means, variances, weights = np.hstack([missing_cells, _bin_observed_cells(values)])
    columns = columns.astype(np.int64)
    is_missing = np.arange(len(columns)) < missing_cells.shape[1]
    stray_rates = np.where(is_missing, np.finfo(np.float64).tiny, _STRAY_RATE)
    gene_count, sample_count = values.shape
    # Scales the two parameters common to all samples to a curvature like that of the levels.
    scale = np.sqrt(sample_count)

    def unpack_parameters(parameters: Floats) -> DetectionLimit:
        common = np.exp(parameters[sample_count:] / scale).tolist()
        return DetectionLimit(parameters[:sample_count], *common)

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        """Return the negative log likelihood per gene, and its gradient."""
        levels, detection_scale, random_rate = unpack_parameters(parameters)
        sds = np.sqrt(detection_scale**2 + variances)
        z_scores = (levels[columns] - means) / sds
        log_detected = np.log((1 - random_rate) * (ndtr(-z_scores) + stray_rates))
        log_likelihoods = log_detected.copy()
        log_likelihoods[is_missing] = np.log(-np.expm1(log_detected[is_missing]))
        signed_weights = np.where(is_missing, weights, -weights)
        density_ratios = np.exp(-(z_scores**2) / 2 - log_likelihoods)
        level_gradients = (
            signed_weights * (1 - random_rate) * density_ratios / np.sqrt(2 * np.pi) / sds
        )
        scale_gradient = -level_gradients @ (z_scores / sds) * detection_scale**2
        detection_ratios = np.exp(log_detected - log_likelihoods)
        rate_gradient = signed_weights @ detection_ratios * random_rate / (1 - random_rate)
        gradient = np.r_[
            np.bincount(columns, level_gradients, sample_count),
            scale_gradient / scale,
            rate_gradient / scale,
        ]
        return -(weights @ log_likelihoods) / gene_count, -gradient / gene_count

    bounds = [(quantile - 1, None) for quantile in _compute_low_quantiles(values)]
    bounds += (np.log([_DETECTION_SCALE_BOUNDS, (_MIN_RANDOM_RATE, 0.9)]) * scale).tolist()
    start = np.r_[initial.levels, np.log([initial.detection_scale, initial.random_rate]) * scale]
    options = {"maxiter": 40, "ftol": 1e-6}
    solution = minimize(compute_loss, start, jac=True, bounds=bounds, options=options)
    return unpack_parameters(solution.x)


def _compute_low_quantiles(values: Floats) -> Floats:
    """Return a low value of each sample that is never its only lowest one."""
    return np.nanquantile(values, _INITIAL_LIMIT_QUANTILE, axis=0, method="higher")


def _bin_observed_cells(values: Floats) -> Floats:
    """Summarise each sample in bins of geometrically growing size, so the lowest values are exact.

    Returns 4 × bins: the column, the median, a variance of 0 and the number of cells.
    """
    sample_bins = []
    for column, sorted_values in enumerate(np.sort(values, axis=0).T):
        observed_count = np.count_nonzero(~np.isnan(sorted_values))
        ranks = np.geomspace(1, observed_count + 1, _OBSERVED_BINS_PER_SAMPLE)
        edges = np.unique(ranks.round().astype(np.int64)) - 1
        medians = sorted_values[(edges[:-1] + edges[1:] - 1) // 2]
        sample_bins.append(np.broadcast_arrays(column, medians, 0, np.diff(edges)))
    return np.hstack(sample_bins)


def _predict_missing(
    limit: DetectionLimit,
    pooled: PooledModel,
    estimate: Estimate,
    batches: list[Batch],
    informative: Bools,
) -> PredictiveDistribution:
    """Predict each missing cell. One that is not `informative` is missing with probability 1."""
    predictive, weights = np.ones((3, *informative.shape)), informative.astype(np.float64)

    def predict_batch(batch: Batch) -> None:
        means, covariances = _compute_moments(pooled, estimate, batch)
        predictive[:, batch.rows, batch.columns] = _condition_batch(
            limit, weights, batch, means, covariances
        )

    map_in_parallel(predict_batch, batches)
    means, variances, probabilities = predictive
    return PredictiveDistribution(means, variances, np.where(informative, probabilities, 1))


def _compute_moments(
    pooled: PooledModel, estimate: Estimate, batch: Batch
) -> tuple[Floats, Floats]:
    """Return the means and covariances of `estimate`, with the correlations of `pooled`."""
    covariances = compute_conditional_covariances(pooled.precision, batch)
    scales = np.sqrt(estimate.variances[batch] / np.einsum("iin->in", covariances))
    return estimate.values[batch], covariances * scales * scales[:, None]


def _condition_batch(
    limit: DetectionLimit, weights: Floats, batch: Batch, means: Floats, covariances: Floats
) -> Floats:
    """Apply `condition_on_censoring` to `means` and `covariances`, and return its `predictive`."""
    predictive = np.empty((3, *means.shape))
    condition_on_censoring(
        means, covariances, limit.levels[batch.columns], limit.detection_scale, limit.random_rate,
        weights[batch], predictive, allocate_workspace(len(means)),
    )  # fmt: skip
    return predictive
