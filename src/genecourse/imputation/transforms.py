"""Invertible transforms between a table's values and the input of the imputation models.

`Scale` serves every method. It keeps the squares of the values finite whatever their unit, and can
log-transform intensities and counts so that their variance no longer grows with their level.
`Standardiser` prepares the scaled values for the mixture model.
"""

import math
import sys
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from genecourse.arrays import Bools, Floats
from genecourse.errors import InputError
from genecourse.runtime.hashing import compute_splitmix64_hashes

# The maximum magnitude of a value, in multiples of `Scale.unit`.
_MAX_MAGNITUDE = 1e100
_MAX_SAMPLED_CELLS = 2**19
# The slope of log(SD) against log(mean) is 0 for logs, 0.5 for counts and 1 for intensities.
_MIN_LINEAR_SLOPE = 0.35

# A sample's outlier bound is 5 times the range of its central 98%: about 25 standard deviations.
_BOUND_IN_RANGES = 5
_BOUND_IN_SDS = 25
# Values count as at most this far out in their sample's mean and standard deviation.
_WINSORISING_SDS = 8
# A cell is an outlier if it is this many times as far out as both the bound and most of its gene.
_OUTLIER_FACTOR = 3

# A series is centred if its means are this small relative to its values. It allows for rounding.
_CENTRING_TOLERANCE = 0.02


@dataclass(frozen=True)
class LogScale:
    """``asinh(value / asinh_scale)``: a log transform that accepts zeros and negative values."""

    asinh_scale: float

    @classmethod
    def fit(cls, values: Floats) -> Self:
        """Estimate `asinh_scale` from the lowest positive values and any negative background."""
        observed = values[~np.isnan(values)]
        positive, negative = observed[observed > 0], observed[observed < 0]
        asinh_scale = np.quantile(positive, 0.01) if len(positive) else 1.0
        if len(positive) == len(observed):
            asinh_scale /= 100
        elif len(negative):
            asinh_scale = max(asinh_scale, -2 * np.median(negative))
        return cls(max(float(asinh_scale), 1 / _MAX_MAGNITUDE))

    def transform(self, values: Floats) -> Floats:
        """Convert `values` to the log scale."""
        return np.arcsinh(values / self.asinh_scale)

    def inverse_transform(self, log_values: Floats) -> Floats:
        """Convert `log_values` to the linear scale."""
        return np.sinh(log_values) * self.asinh_scale


@dataclass(frozen=True)
class Scale:
    """The transform from a table's scale to a model's.

    Attributes
    ----------
    unit : float
        The typical magnitude of the values. It is a power of two, so dividing by it is exact.
    log : LogScale or None
        The log transform applied after dividing by `unit`, if any.
    minimum, maximum : float
        The range of the observed values, divided by `unit`.
    """

    unit: float
    log: LogScale | None
    minimum: float
    maximum: float

    @classmethod
    def fit(cls, matrix: Floats, sorted_values: Floats, log: bool | None) -> Self:
        """Estimate the scale of `matrix` from `sorted_values`, its copy in canonical order.

        If `log` is None, `is_linear` decides whether to log-transform.
        """
        subsample = sorted_values[:: sorted_values.size // _MAX_SAMPLED_CELLS + 1]
        minimum, maximum = float(np.nanmin(sorted_values)), float(np.nanmax(sorted_values))
        magnitudes = np.abs(subsample[np.abs(subsample) > 0])
        if len(magnitudes):
            typical_magnitude = float(np.quantile(magnitudes, 0.5, method="lower"))
        else:
            typical_magnitude = max(-minimum, maximum)
        unit = math.ldexp(0.5, math.frexp(typical_magnitude)[1])
        _check_magnitudes(matrix, unit)
        log = is_linear(subsample) if log is None else log
        log_scale = LogScale.fit(subsample / unit) if log else None
        return cls(unit, log_scale, minimum / unit, maximum / unit)

    def check_magnitudes(self, matrix: Floats) -> None:
        """Raise `InputError` if a value of `matrix` is too large to transform."""
        _check_magnitudes(matrix, self.unit)

    def transform(self, values: Floats) -> Floats:
        """Convert `values` from the table's scale to the model's."""
        return self.log.transform(values / self.unit) if self.log else values / self.unit

    def inverse_transform(self, values: Floats) -> Floats:
        """Convert `values` from the model's scale to the table's."""
        return (self.log.inverse_transform(values) if self.log else values) * self.unit

    def compute_bounds(self, rows: Floats) -> Floats:
        """Return the lower and upper bounds on imputed values: 2 × genes, on the model's scale.

        They extend the joint range of the table and the gene by its width on each side. Positive
        intensities remain positive, and values whose minimum is 0 remain non-negative.
        """
        low = np.minimum(np.nanmin(rows, axis=1) / self.unit, self.minimum)
        high = np.maximum(np.nanmax(rows, axis=1) / self.unit, self.maximum)
        floor = np.where(low >= 0 if self.log else low == 0, low / 100, -np.inf)
        max_finite = 0.999999 * sys.float_info.max / self.unit
        bounds = np.clip(
            [np.maximum(2 * low - high, floor), 2 * high - low], -max_finite, max_finite
        )
        return self.log.transform(bounds) if self.log else bounds


def is_linear(values: Floats) -> bool:
    """Test whether `values` are on a linear scale, as intensities and counts are.

    Such values are right-skewed, and a gene's standard deviation grows with its mean.
    """
    observed = values[~np.isnan(values) & (values != 0)]
    if len(observed) < 10:
        return False
    low, median, high = (2 * half for half in np.quantile(observed / 2, [0.01, 0.5, 0.99]).tolist())
    if median <= 0 or high - median < 3 * (median - low):
        return False
    if high > 100:  # Log-transformed values are never this large.
        return True
    rows = values[(~np.isnan(values)).sum(axis=1) > 1]
    means, sds = np.nanmean(rows, axis=1), np.nanstd(rows, axis=1)
    in_upper_half = (means > median) & (sds > 0)
    if low < 0 or len(np.unique(means[in_upper_half])) < 5:
        return False
    log_means, log_sds = np.log(means[in_upper_half]), np.log(sds[in_upper_half])
    log_means -= log_means.mean()
    cross_product = log_means @ (log_sds - log_sds.mean())
    return bool(cross_product > _MIN_LINEAR_SLOPE * (log_means @ log_means))


def _check_magnitudes(matrix: Floats, unit: float) -> None:
    too_large = (matrix > _MAX_MAGNITUDE * unit) | (matrix < -_MAX_MAGNITUDE * unit)
    if too_large.any():
        row, column = np.argwhere(too_large)[0]
        raise InputError(
            f"Row {row + 1}, column {column + 1} of the values is {matrix[row, column]:g}, over "
            f"{_MAX_MAGNITUDE:g} times the typical magnitude of {unit:.1g}. If it marks a missing "
            "value, replace it with NaN."
        )


class Standardiser(NamedTuple):
    """Robust standardisation of each sample, for the mixture model.

    One outlier, such as a -9999 or a value without its decimal point, would otherwise dominate its
    sample's variance and bias its gene's imputed values. Bounded input also keeps the model's
    float32 products finite.

    Attributes
    ----------
    medians : ndarray of shape (n_samples,)
        The median of each sample.
    outlier_bounds : ndarray of shape (n_samples,)
        The distance from the median beyond which `_bound_outliers` acts.
    means, sds : ndarray of shape (n_samples,)
        The mean and the standard deviation of the bounded offsets from the median.
    centred_series : ndarray of shape (n_series, n_samples)
        The result of `find_centred_series`, multiplied by the median of `sds`.
    """

    medians: Floats
    outlier_bounds: Floats
    means: Floats
    sds: Floats
    centred_series: Floats

    @classmethod
    def fit(cls, values: Floats) -> Self:
        """Estimate the statistics of each column of `values`."""
        medians, outlier_bounds = _compute_outlier_bounds(values)
        offsets, divisors = _bound_outliers(values - medians, outlier_bounds)
        counts = np.count_nonzero(~np.isnan(offsets), axis=0)
        limits = outlier_bounds * _WINSORISING_SDS / _BOUND_IN_SDS
        winsorised = offsets.clip(-limits, limits)
        means = np.nansum(winsorised, axis=0) / counts
        # The second term gives a constant sample a positive variance.
        sums_of_squares = (
            np.nansum(np.square(winsorised - means), axis=0) + (outlier_bounds / _BOUND_IN_SDS) ** 2
        )
        sds = np.sqrt(sums_of_squares / counts)
        centred_series = find_centred_series(offsets + medians / divisors) * np.median(sds)
        return cls(medians, outlier_bounds, means, sds, centred_series)

    def transform(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the z-scores of `rows`, with NaN for outliers, and each cell's origin and unit.

        The inverse is ``z_scores * units + origins``.
        """
        offsets, divisors = _bound_outliers(rows - self.medians, self.outlier_bounds)
        means = self.means - _generate_series_offsets(rows, self.centred_series)
        return (offsets - means) / self.sds, self.medians + means * divisors, self.sds * divisors


def _compute_outlier_bounds(values: Floats) -> tuple[Floats, Floats]:
    """Return the median of each sample and the distance from it to the outlier bounds."""
    last_ranks = np.count_nonzero(~np.isnan(values), axis=0) - 1
    tail_sizes = np.maximum(last_ranks // 100, np.minimum((last_ranks + 5) // 10, 5))
    ranks = np.array([tail_sizes, last_ranks // 2, last_ranks - tail_sizes])
    low, medians, high = np.take_along_axis(np.sort(values, axis=0), ranks, axis=0)
    ranges = np.maximum(high - low, np.median(high - low))
    if not ranges.all():
        ranges[ranges == 0] = np.nanmax(np.abs(values - medians)) or 1
    return medians, _BOUND_IN_RANGES * ranges.clip(1 / _MAX_MAGNITUDE)


def _bound_outliers(offsets: Floats, bounds: Floats) -> tuple[Floats, Floats]:
    """Scale down the genes whose upper quartile exceeds `bounds`, and set outlier cells to NaN.

    Returns `offsets`, modified in place, and each gene's divisor as a column vector.
    """
    divisors = np.ones((len(offsets), 1))
    rows = np.unique(np.flatnonzero(np.abs(offsets) > bounds) // len(bounds))
    ratios = np.abs(offsets[rows]) / bounds
    last_ranks = np.count_nonzero(~np.isnan(ratios), axis=1, keepdims=True) - 1
    upper_quartiles = np.take_along_axis(np.sort(ratios, axis=1), 3 * last_ranks // 4, axis=1)
    divisors[rows] = upper_quartiles.clip(1)
    is_outlier = ratios > _OUTLIER_FACTOR * divisors[rows]
    offsets[rows] = np.where(is_outlier, np.nan, offsets[rows] / divisors[rows])
    return offsets, divisors


def find_centred_series(values: Floats) -> Bools:
    """Return a series × samples mask of the sample groups in which every gene's mean is 0.

    The observed values of such a series sum to 0 whatever the missing values were. A model that
    learns this constraint imputes 0 with a standard error near 0.
    """
    missing = np.isnan(values)
    normalised = np.where(missing, 0, values) / (np.nanmax(np.abs(values)) or 1)
    gene_count, sample_count = values.shape
    candidates = np.ones((1, sample_count), dtype=bool)
    if gene_count > 2 * sample_count:
        eigenvalues, eigenvectors = np.linalg.eigh(normalised.T @ normalised)
        null_space = eigenvectors[:, eigenvalues < 0.01 * np.median(eigenvalues)]
        projection = null_space @ null_space.T
        diagonal = np.diag(projection)
        same_series = (projection > diagonal / 2) & (diagonal > 0.5 / sample_count)
        candidates = np.vstack([np.unique(same_series, axis=0), candidates])
    centred_series = np.zeros((0, sample_count), dtype=bool)
    for series in candidates[candidates.sum(axis=1) > 2]:
        block, incomplete = normalised[:, series], missing[:, series].any(axis=1)
        subsets = (block, block[incomplete]) if incomplete.any() else (block,)
        is_centred = all(
            np.linalg.norm(rows.sum(axis=1))
            < _CENTRING_TOLERANCE * np.linalg.norm(rows) * series.sum() ** 0.5
            for rows in subsets
        )
        if is_centred and not centred_series[:, series].any():
            centred_series = np.vstack([centred_series, series])
    return centred_series


def _generate_series_offsets(rows: Floats, centred_series: Floats) -> Floats:
    """Return a pseudorandom offset per gene and series, which removes the zero-sum constraint.

    Offsets are hashes of the gene's values, scaled by `centred_series`. The offset is 0 where at
    least half of a series is missing, because the model could not separate it from the values.
    """
    if not len(centred_series):
        return np.zeros(rows.shape[1])
    sizes = np.count_nonzero(centred_series, axis=1)
    mostly_observed = 2 * (~np.isnan(rows) @ (centred_series.T > 0).astype(np.float64)) > sizes
    hashes = np.column_stack(
        [compute_splitmix64_hashes(rows, seed + 1) for seed in range(len(centred_series))]
    )
    return (hashes / 2.0**64 - 0.5) * mostly_observed * (20 / sizes) @ centred_series
