"""Detect the value type of a table: counts, linear values, logs, proportions, Ct and others."""

import re
from collections.abc import Sequence

import numpy as np

from genecourse.arrays import Bools, Floats, Ints
from genecourse.data.design import compute_replicate_means

# The value types that are already on a log scale.
LOG_SCALE_TYPES = ("log", "ratios", "z-scores", "ct")

_MAX_SUBSAMPLE_CELLS, _MIN_SUBSAMPLE_ROWS = 300_000, 4000
# No log2 of a real measurement exceeds this.
_MAX_LOG_VALUE = 40.0
# Integers with a larger median are mass-spectrometry intensities, not read counts.
_MAX_MEDIAN_COUNT = 50_000
# Does not match CT or Ct4 (circadian time), nor -ddCt, which is already negated.
_CT_PATTERN = re.compile(r"(?<![A-Za-zΔ])(?:(?<!-)(?:d|Δ|delta)+C[tq]|Cq|Ct(?!\d))(?![a-z])")
# Per value type: zeros are missing values if nearly all other values exceed this.
_ZERO_SEPARATION = {"log": 4, "ct": 4, "intensities": 100}
# The largest qPCR cards have 768 assays, and plates have 96 or 384 wells.
_MAX_QPCR_ASSAYS, _SMALL_PLATE_WELLS, _LARGE_PLATE_WELLS = 800, 96, 384
# The z-score of a correlation between the genes' levels and their noise that counts as evidence.
_MIN_NOISE_TREND_Z = 4
_MIN_REPLICATE_MEANS = 15
# In a smaller table every row is a large part of the evidence.
_MIN_TRIMMED_TABLE_ROWS = 20
# The SD of the genes' levels. Abundances span orders of magnitude, so in log2 it is over 1.
_LOG10_LEVEL_SDS = (0.3, 1.0)
# No log10 of a typical measurement exceeds this.
_MAX_LOG10_MEDIAN = 10.0
# Log-likelihood margins: in total, and per replicate mean. For x << 1, log2(x + 1) is linear.
_MIN_LOG_LIKELIHOOD_GAIN, _LOG_LIKELIHOOD_TOLERANCE = 6.0, 0.002


def detect_value_type(
    values: Floats, sample_names: Sequence[str] = (), sample_points: Ints | None = None
) -> str:
    """Detect the value type of `values`, as one of `options.VALUE_TYPES`.

    Parameters
    ----------
    values : ndarray of shape (n_genes, n_samples)
    sample_names : sequence of str
        Ct values can be recognised only from these names.
    sample_points : ndarray of shape (n_samples,), optional
        The point of each sample. Replicates distinguish small linear values from logs.

    Examples
    --------
    >>> detect_value_type(np.array([[0.0, 3, 12], [250, 190, 1044]]))
    'counts'
    """
    values = trim_extreme_rows(subsample_rows(values))
    if _are_proportions(values):
        return "proportions"
    value_type = _classify_distribution(values)
    if value_type not in ("log", "ratios"):
        return value_type
    if sample_names and all(map(_CT_PATTERN.search, sample_names)):
        return "ct"
    if _are_z_scores(values):
        return "z-scores"
    if sample_points is not None and _has_proportional_noise(values, sample_points):
        return "linear"
    return value_type


def may_be_ct(values: Floats, sample_points: Ints) -> bool:
    """Return whether log `values` could be the Ct of a qPCR panel.

    Weak signals are noisy and often missing. If those are the low values, they are not Ct. The
    larger the table, the likelier are log2 intensities, and the more evidence Ct needs.
    """
    if len(values) > _MAX_QPCR_ASSAYS:
        return False
    rows = trim_extreme_rows(np.where(values > 0, values, np.nan))
    rows = rows[find_varying_rows(rows)]
    if not len(rows):
        return False
    median, upper_decile = np.nanquantile(rows, [0.5, 0.9])
    if not 18 < median < 36 or (len(values) > _SMALL_PLATE_WELLS and upper_decile < 24):
        return False
    levels = np.nanmean(rows, axis=1)
    residuals = rows - compute_replicate_means(rows, sample_points)[:, sample_points]
    z_scores = [
        np.corrcoef(levels, weakness)[0, 1] * np.sqrt(len(rows))
        for weakness in (np.nanmean(np.abs(residuals), axis=1), np.isnan(rows).mean(axis=1))
        if np.ptp(weakness) and np.ptp(levels)
    ]
    if any(z_score < -_MIN_NOISE_TREND_Z for z_score in z_scores):
        return False
    return len(values) <= _LARGE_PLATE_WELLS or any(z > _MIN_NOISE_TREND_Z for z in z_scores)


def may_be_log10(values: Floats, value_type: str) -> bool:
    """Return whether base 10 is plausible for `values`. Ratios carry no evidence of their base."""
    if value_type != "log":
        return value_type == "ratios"
    rows = trim_extreme_rows(subsample_rows(values))
    if not len(rows := rows[find_varying_rows(rows)]):
        return False
    levels = np.nanmean(rows, axis=1)
    min_sd, max_sd = _LOG10_LEVEL_SDS
    return bool(min_sd < levels.std() < max_sd and np.median(levels) < _MAX_LOG10_MEDIAN)


def find_proportion_scale(values: Floats) -> float | None:
    """Return 1 for proportions, 100 for percentages, and None if `values` exceed both ranges."""
    rows = trim_extreme_rows(values)
    if (rows < 0).any():
        return None
    return next((scale for scale in (1.0, 100.0) if not (rows > scale).any()), None)


def has_placeholder_zeros(values: Floats, value_type: str) -> bool:
    """Return whether `values` has zeros far below all other values, which encode missing values."""
    if value_type not in _ZERO_SEPARATION or not (is_zero := values == 0).any():
        return False
    nonzero = trim_extreme_rows(np.where(is_zero, np.nan, values))
    nonzero = nonzero[~np.isnan(nonzero)]
    return bool(len(nonzero) and np.quantile(nonzero, 0.001) > _ZERO_SEPARATION[value_type])


def lacks_baseline(ratios: Floats, times: Floats) -> bool:
    """Return whether log `ratios` refer to a baseline, such as time zero, that has no column.

    This is false if the first time is the baseline, or if each gene was centred on its mean.
    """
    rows = subsample_rows(ratios)
    first_values = trim_extreme_rows(rows[:, times == times.min()])
    if times.min() <= 0 or not np.nan_to_num(first_values).any():
        return False
    rows = rows[(~np.isnan(rows)).sum(axis=1) > 1]
    if not len(rows):
        return False
    levels = np.minimum(np.abs(np.nanmean(rows, axis=1)), np.abs(np.nanmedian(rows, axis=1)))
    standard_errors = np.nanstd(rows, axis=1) / np.sqrt(len(times))
    return bool(np.median(levels) > 0.1 * np.median(standard_errors))


def find_varying_rows(values: Floats) -> Bools:
    """Return a mask of the rows that have at least two distinct observed values."""
    return np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)


def subsample_rows(rows: np.ndarray, column_count: int | None = None) -> np.ndarray:
    """Return evenly spaced `rows` for summary statistics: enough of them, but not all of many.

    If `rows` is a vector of row indices, pass the table's `column_count`.
    """
    max_rows = max(_MAX_SUBSAMPLE_CELLS // (column_count or rows.shape[1]), _MIN_SUBSAMPLE_ROWS)
    return rows[:: 1 + len(rows) // max_rows]


def trim_extreme_rows(values: Floats) -> Floats:
    """Drop the rows with the lowest and the highest cells: one each, and one more per 1,000 rows.

    Every rule that looks at the range of a table uses this, so that no single row decides it.
    """
    if len(values) < _MIN_TRIMMED_TABLE_ROWS:
        return values
    is_kept, count = np.ones(len(values), bool), 1 + len(values) // 1000
    for extremes in (np.fmin.reduce(values, axis=1), -np.fmax.reduce(values, axis=1)):
        is_kept[np.argpartition(extremes, count)[:count]] = False
    return values[is_kept]


def _are_proportions(values: Floats) -> bool:
    """Return whether many genes lie in the upper half of 0 to 1, or 0 to 100, and none beyond.

    Abundances have a long upper tail instead. Rows that were scaled to their maximum all reach 1.
    """
    rows = values[find_varying_rows(values)]
    if len(rows) < _MIN_TRIMMED_TABLE_ROWS or (scale := find_proportion_scale(rows)) is None:
        return False
    levels = np.nanmean(rows, axis=1) / scale
    return bool(
        np.mean(levels > 0.5) > 0.1
        and np.nanquantile(rows, 0.99) > 0.8 * scale
        and np.mean((rows == scale).any(axis=1)) < 0.9
    )


def _classify_distribution(values: Floats) -> str:
    observed = values[~np.isnan(values)]
    positive = observed[observed > 0]
    if not len(positive):
        return "log"
    upper_quantile = np.quantile(positive, 0.999)
    exceeds_log_range = upper_quantile > _MAX_LOG_VALUE
    if (minimum := observed.min()) >= 0:
        # Estimated counts are fractional only for genes with multi-mapping reads.
        integer_fraction = np.mean(positive == np.round(positive))
        is_discrete = integer_fraction > 0.9 or (
            integer_fraction > 0.25 and minimum == 0 and exceeds_log_range
        )
        if is_discrete and (exceeds_log_range or minimum == 0):
            return "counts" if np.median(positive) < _MAX_MEDIAN_COUNT else "intensities"
        if minimum > 0 and _are_fold_changes(np.log2(values)):
            return "linear"
        return "intensities" if exceeds_log_range or _has_long_tail(positive) else "log"
    # Background subtraction leaves some linear values slightly below zero.
    if exceeds_log_range and upper_quantile > -3 * np.quantile(observed, 0.001):
        return "intensities"
    return "ratios" if _are_flat_genes_at_zero(values) else "log"


def _are_z_scores(values: Floats) -> bool:
    """Return whether nearly every varying row has mean 0 and SD 1, with ddof 0 or 1."""
    rows = values[find_varying_rows(values)]
    if not len(rows):
        return False
    is_centred = np.abs(np.nanmean(rows, axis=1)) < 0.05
    return any(
        np.mean(is_centred & (np.abs(np.nanstd(rows, axis=1, ddof=ddof) - 1) < 0.05)) > 0.9
        for ddof in (0, 1)
    )


def _has_proportional_noise(values: Floats, sample_points: Ints) -> bool:
    """Return whether the SD of replicates is proportional to their mean, as for linear values."""
    if (values < 0).any():
        return False
    means = compute_replicate_means(values, sample_points)
    variances = compute_replicate_means((values - means[:, sample_points]) ** 2, sample_points)
    usable = variances > 1e-12 * means**2
    levels, log_sds = means[usable], np.log(variances[usable]) / 2
    # Over a narrow range of levels, any slight trend in the noise would pass.
    if len(levels) < _MIN_REPLICATE_MEANS or levels.max() < 3 * levels.min():
        return False

    def compute_loss(expected_sds: Floats) -> float:
        """Compute the negative log likelihood that the SDs are proportional to `expected_sds`."""
        return len(log_sds) / 2 * float(np.log(np.var(log_sds - np.log(expected_sds)) + 1e-12))

    linear_loss, log_loss = compute_loss(levels), compute_loss(np.ones(len(levels)))
    # The noise of log2(x + 1) also increases with the level, but saturates.
    log1p_loss = compute_loss(-np.expm1(-levels * np.log(2)))
    return (
        linear_loss < log_loss - _MIN_LOG_LIKELIHOOD_GAIN
        and linear_loss < log1p_loss + 1 + _LOG_LIKELIHOOD_TOLERANCE * len(log_sds)
    )


def _has_long_tail(positive: Floats) -> bool:
    """Return whether `positive` spans orders of magnitude, as even small linear values do."""
    lower_quartile, median, upper_quantile = np.quantile(positive, [0.25, 0.5, 0.999])
    return bool(upper_quantile > 30 * median and median > 1.5 * lower_quartile)


def _are_fold_changes(log_values: Floats) -> bool:
    """Return whether `log_values` are near 0 in flat genes, or in most genes of one sample."""
    near_zero_counts = (np.abs(log_values) < 0.5).sum(axis=0)
    observed_counts = (~np.isnan(log_values)).sum(axis=0)
    is_baseline = (near_zero_counts > 0.8 * observed_counts) & (
        2 * observed_counts > len(log_values)
    )
    return bool(is_baseline.any()) or _are_flat_genes_at_zero(log_values)


def _are_flat_genes_at_zero(values: Floats) -> bool:
    """Return whether the least variable genes have mean 0, as log ratios do and logs do not."""
    rows = values[(~np.isnan(values)).sum(axis=1) > 1]
    if not len(rows):
        return False
    means, sds = np.nanmean(rows, axis=1), np.nanstd(rows, axis=1, ddof=1)
    is_flat = sds <= np.median(sds)
    return bool(np.median(np.abs(means[is_flat])) <= 2 * np.median(sds[is_flat]))
