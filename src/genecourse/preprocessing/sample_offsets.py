"""Detect and remove per-sample offsets in log values, which are usually normalised already."""

from typing import NamedTuple

import numpy as np

from genecourse.arrays import Floats
from genecourse.preprocessing.scaling import compute_adjusted_means
from genecourse.preprocessing.size_factors import (
    MIN_GENOME_GENES,
    MIN_PANEL_GENES,
    estimate_shared_response,
    find_reference_genes,
)
from genecourse.preprocessing.value_types import (
    find_varying_rows,
    subsample_rows,
    trim_extreme_rows,
)
from genecourse.results.diagnostics import SampleOffsetsRemoved
from genecourse.stats.linear_model import ModelMatrix, compute_residuals, compute_rss

_MIN_GENE_COUNT = 20
# Above this, the 1 of log2(x + 1) is lost in rounding.
_MAX_LOG1P = 60
# In log2 units: the SD of the offsets among replicates, and their range over time.
_MIN_REPLICATE_SD, _MIN_TREND_RANGE = 0.1, 0.3
# If replicates agree, a trend is an offset only if it leaves this fraction of the genes flat.
_MIN_FLAT_FRACTION = 0.6
# In log2 units. Lists of preselected genes commonly use a twofold threshold.
_PRESELECTION_THRESHOLD = 1.0


class SampleOffsets(NamedTuple):
    """The log2 offset of each sample, with mean 0, and the diagnostic that reports it."""

    offsets: Floats
    diagnostic: SampleOffsetsRemoved


def estimate_sample_offsets(values: Floats, model: ModelMatrix) -> SampleOffsets | None:
    """Estimate the offsets of log `values`; None without replicates or without clear evidence."""
    log_values = _select_informative_genes(values)
    if len(log_values) < _MIN_GENE_COUNT or np.isnan(log_values).all(axis=0).any():
        return None
    residuals, df = compute_residuals(log_values, model.full)
    if not np.median(df):
        return None
    replicate_offsets = np.nanmedian(np.where(np.isnan(log_values), np.nan, residuals), axis=0)
    error = compute_rss(log_values - replicate_offsets, model.full)
    standard_error = np.sqrt(np.median(error.mean_square) / len(log_values))
    replicate_sd = np.sqrt(replicate_offsets @ replicate_offsets / df.max())
    replicates_differ = replicate_sd > max(_MIN_REPLICATE_SD, 3 * standard_error)
    if not replicates_differ and len(values) < MIN_PANEL_GENES:
        return None

    fitted = log_values - residuals
    point_offsets = np.nanmedian(fitted - np.nanmean(fitted, axis=1, keepdims=True), axis=0)
    offsets = replicate_offsets + point_offsets
    reference = find_reference_genes(log_values - offsets, offsets, model)
    bias = reference.bias if reference and reference.is_flat else None
    if bias is not None and np.ptp(bias) < 10 * standard_error:
        bias = 0 * bias
    corrected_offsets = offsets if bias is None else offsets + bias
    if not replicates_differ and (
        bias is None or not _is_technical_trend(log_values, corrected_offsets, model, len(values))
    ):
        return None

    response = estimate_shared_response(offsets, model, len(values), reference)
    offsets = corrected_offsets if response is None else offsets - response
    diagnostic = SampleOffsetsRemoved(float(np.ptp(offsets)), response is not None)
    return SampleOffsets(offsets - offsets.mean(), diagnostic)


def subtract_sample_offsets(values: Floats, offsets: Floats) -> Floats:
    """Subtract `offsets`, preserving the zeros of log2(x + 1) and any constant row."""
    normalised = values - offsets
    if _find_floor(values) == 0:
        in_range = (values >= 0) & (values < _MAX_LOG1P)
        linear = np.exp2(np.where(in_range, values, 0)) - 1
        normalised = np.where(in_range, np.log2(1 + linear / np.exp2(offsets)), normalised)
    # A constant row is a placeholder, not a measurement.
    return np.where(find_varying_rows(values)[:, None], normalised, values)


def _find_floor(values: Floats) -> float:
    """Return the lowest value of the table, apart from its most extreme rows."""
    return float(np.fmin.reduce(trim_extreme_rows(values), axis=None))


def _select_informative_genes(values: Floats) -> Floats:
    """Return the more complete half of the genes that never equal the table's minimum.

    A minimum of 0 indicates log2(x + 1), which is converted to log2(x).
    """
    minimum, rows = _find_floor(values), trim_extreme_rows(subsample_rows(values))
    rows = rows[find_varying_rows(rows) & ~(rows <= minimum).any(axis=1)]
    if len(missing_counts := np.isnan(rows).sum(axis=1)):
        rows = rows[missing_counts <= np.median(missing_counts)]
    return np.log2(np.expm1(rows * np.log(2))) if minimum == 0 else rows


def _is_technical_trend(
    log_values: Floats, offsets: Floats, model: ModelMatrix, gene_count: int
) -> bool:
    """Return whether `offsets` differ between times in a way that preselection does not explain."""
    trend = compute_adjusted_means(offsets[None], model)[0]
    max_range = _PRESELECTION_THRESHOLD if gene_count < MIN_GENOME_GENES else np.inf
    if not _MIN_TREND_RANGE < np.ptp(trend) < max_range:
        return False
    normalised = log_values - offsets
    error = compute_rss(normalised, model.full)
    effect = compute_rss(normalised, np.ones((len(offsets), 1)), model.nuisance) - error
    is_flat = effect.mean_square < 3 * np.median(error.mean_square)
    return bool(is_flat.mean() > _MIN_FLAT_FRACTION)
