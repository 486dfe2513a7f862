"""Recover read counts from CPM, TPM and their logs, and with them the base of the logs.

log(x + 1) flattens the responses of weakly expressed genes, and hides how few reads they have.
Both are undone by the inverse transform and the size of one read, its unit.
"""

import math
from typing import NamedTuple

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.data.design import compute_replicate_means
from genecourse.options import LOG_BASES
from genecourse.preprocessing.size_factors import MIN_GENOME_GENES, estimate_size_factors
from genecourse.preprocessing.value_types import subsample_rows, trim_extreme_rows

_MILLION = 1e6
# Filtering weakly expressed genes removes a little of the total.
_MIN_TOTAL, _MAX_TOTAL = 0.9 * _MILLION, 1.05 * _MILLION
_MIN_LATTICE_VALUES, _MAX_LATTICE_VALUES = 20, 100
# In reads. It allows for values that were rounded when they were written.
_LATTICE_TOLERANCE = 0.15
_MIN_NOISE_GENES = 200
# FPKM sum to 10⁹ over the mean transcript length, which is under 5,000 bases.
_MIN_TRANSCRIPTOME_GENES, _MIN_FPKM_TOTAL = 5000, 2e5
# exp() of this is far above any count, and finite when squared.
_MAX_EXPONENT = 40.0


class RecoveredCounts(NamedTuple):
    """Read counts, and whether they are exact or estimated from the Poisson noise."""

    counts: Floats
    exact: bool


def detect_log_base(logs: Floats) -> str | None:
    """Return the base in which `logs` become multiples of one read or sum to a million, if any.

    >>> detect_log_base(np.log10(1 + np.arange(200.0)[:, None] * [0.31, 0.47]))
    '10'
    """
    for base in LOG_BASES:
        linear = _invert_log1p(logs, base)
        if _sums_to_million(linear) or _find_lattice_units(linear, logs) is not None:
            return base
    return None


def is_too_small_for_log2(logs: Floats) -> bool:
    """Return whether `logs` are log(x + 1) of a transcriptome, but sum to too little in base 2."""
    if len(logs) < _MIN_TRANSCRIPTOME_GENES:
        return False
    typical = trim_extreme_rows(subsample_rows(logs))
    if (typical < 0).any() or not (typical == 0).any():
        return False
    linear = np.nan_to_num(_invert_log1p(logs, "2"))
    return bool(np.median(linear.sum(axis=0) - linear.max(axis=0)) < _MIN_FPKM_TOTAL)


def recover_counts(
    values: Floats, log_base: str | None, sample_points: Ints
) -> RecoveredCounts | None:
    """Return the counts behind scaled `values`, or behind their log(x + 1) if there is a base.

    None if they are not sequencing data, or may be a selection of genes: that is normalised
    already, and could not be normalised again.
    """
    typical = trim_extreme_rows(subsample_rows(values))
    if (typical < 0).any():
        return None
    linear = values if log_base is None else _invert_log1p(values, log_base)
    is_per_million = _sums_to_million(linear)
    if len(values) < MIN_GENOME_GENES and not is_per_million:
        return None
    if (units := _find_lattice_units(linear, values)) is not None:
        return RecoveredCounts(np.round(linear / units), exact=True)
    is_sequencing = is_per_million or (log_base is not None and (typical == 0).any())
    if is_sequencing and (unit := _estimate_poisson_unit(linear, sample_points)):
        return RecoveredCounts(linear / unit, exact=False)
    return None


def _invert_log1p(logs: Floats, base: str) -> Floats:
    return np.expm1(np.minimum(logs * math.log(LOG_BASES[base]), _MAX_EXPONENT))


def _sums_to_million(linear: Floats) -> bool:
    """Return whether most samples sum to a million, perhaps without one of their top values."""
    top_values = np.partition(np.nan_to_num(linear), -min(3, len(linear)), axis=0)[-3:]
    totals = np.nansum(linear, axis=0)
    totals = np.vstack([totals, totals - top_values])
    return bool(((totals > _MIN_TOTAL) & (totals < _MAX_TOTAL)).any(axis=0).mean() > 0.75)


def _find_lattice_units(linear: Floats, written: Floats) -> Floats | None:
    """Return the number of which each sample's values are multiples, or None if one has none.

    `written` holds the same cells as in the input, where rounding forms a lattice too.
    """
    units = np.ones(linear.shape[1])
    samples = np.flatnonzero((linear > 0).any(axis=0))
    for sample in samples:
        positive = linear[:, sample] > 0
        levels, rows = np.unique(linear[positive, sample], return_index=True)
        levels, rows = levels[:_MAX_LATTICE_VALUES], rows[:_MAX_LATTICE_VALUES]
        if len(levels) < _MIN_LATTICE_VALUES:
            return None
        decimals = -np.log10(np.median(np.diff(written[positive, sample][rows])))
        if decimals > 0.5 and abs(decimals - round(decimals)) < 1e-4:
            return None
        steps = np.diff(levels)
        unit = steps[np.abs(steps / np.quantile(steps, 0.25, method="lower") - 1) < 0.4].mean()
        unit = np.median(levels / np.maximum(np.round(levels / unit), 1))
        reads = levels / unit
        if np.mean(np.abs(reads - np.round(reads)) < _LATTICE_TOLERANCE) < 0.9:
            return None
        units[sample] = unit
    return units if len(samples) else None


def _estimate_poisson_unit(linear: Floats, sample_points: Ints) -> float | None:
    """Fit variance = unit × mean + dispersion × mean², and return the unit if it is evident."""
    rows = subsample_rows(linear)[:, (linear > 0).any(axis=0)]
    points = np.unique(sample_points[(linear > 0).any(axis=0)], return_inverse=True)[1]
    rows = rows[(rows >= 0).all(axis=1) & rows.any(axis=1)]
    if len(rows) < _MIN_NOISE_GENES:
        return None
    if points.max() + 1 == len(points):  # Without replicates, most genes are taken to be flat.
        points = np.zeros_like(points)
    rows = rows / estimate_size_factors(rows)
    residuals = rows - compute_replicate_means(rows, points)[:, points]
    means = rows.mean(axis=1)
    fano_factors = np.square(residuals).sum(axis=1) / (len(points) - points.max() - 1) / means
    is_weak, is_strong = means <= np.quantile(means, 0.25), means >= np.quantile(means, 0.75)
    dispersion = np.median(fano_factors[is_strong] / means[is_strong])
    unit = float(np.median(fano_factors[is_weak] - dispersion * means[is_weak]))
    return unit if unit > 0.1 * np.median(fano_factors[is_weak]) else None
