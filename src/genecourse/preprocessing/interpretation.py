"""Decide what the values are: by the user's option, then the format, then the numbers."""

from typing import NamedTuple

import numpy as np

from genecourse.arrays import Bools, Floats
from genecourse.data.design import Design, Timepoints
from genecourse.errors import InputError
from genecourse.options import LOG_BASES, AnalysisOptions
from genecourse.preprocessing.count_recovery import (
    detect_log_base,
    is_too_small_for_log2,
    recover_counts,
)
from genecourse.preprocessing.value_types import (
    LOG_SCALE_TYPES,
    detect_value_type,
    find_proportion_scale,
    has_placeholder_zeros,
    may_be_ct,
    may_be_log10,
    subsample_rows,
    trim_extreme_rows,
)
from genecourse.results.diagnostics import (
    Diagnostic,
    FilledCellsTreatedAsMissing,
    ImpossibleValuesTreatedAsMissing,
    Transform,
    ZerosTreatedAsMissing,
)

# Every sample has the same base, so a few show it.
_MAX_BASE_SAMPLES = 8
# Tools replace a missing value by the row's minimum divided by one of these.
_FILL_DIVISORS = (2, 3, 4, 5, 10)
# In log2 units: the rounding error of a filled cell, and the window of chance matches around it.
_FILL_TOLERANCE, _FILL_WINDOW = 0.011, 0.25
_MIN_FILLED_ROWS, _MIN_FILLED_ROW_FRACTION, _MIN_FILL_ENRICHMENT = 5, 0.01, 10


class Interpretation(NamedTuple):
    """The values in the unit of their type: counts, log2, or proportions from 0 to 1.

    Attributes
    ----------
    values : ndarray of shape (n_genes, n_samples)
        Placeholders are NaN.
    transform : Transform
        The value type and its origin. Normalisation adds the other fields.
    diagnostics : list of Diagnostic
    """

    values: Floats
    transform: Transform
    diagnostics: list[Diagnostic]


def interpret_values(
    values: Floats, value_hint: str | None, design: Design, options: AnalysisOptions
) -> Interpretation:
    """Determine the value type and the log base, and replace placeholders by NaN.

    Raises
    ------
    InputError
        If the values may be qPCR cycles or in another base, or contradict an option.
    """
    order = design.argsort_samples()
    sample_points = Timepoints(design).sample_points
    value_type = _choose_value_type(values[:, order], value_hint, design, options)
    diagnostics: list[Diagnostic] = []
    has_placeholders = has_placeholder_zeros(values, value_type)
    if has_placeholders:
        diagnostics.append(ZerosTreatedAsMissing(int(np.count_nonzero(values == 0))))
        values = np.where(values == 0, np.nan, values)

    log_base = options.log_base
    if value_type == "log" and log_base is None:
        evidence = values[:, order[:_MAX_BASE_SAMPLES]]
        log_base = detect_log_base(evidence)
        if log_base is None and options.values == "auto" and is_too_small_for_log2(evidence):
            raise InputError(
                "The values appear to be log(x + 1), but in base 2 the samples would sum to less "
                "than any FPKM or TPM, so the base is probably larger. Pass --log-base e, "
                "--log-base 10, or --log-base 2 if the table holds only some of the genes."
            )
    base_is_open = (
        log_base is None and options.values == "auto" and may_be_log10(values, value_type)
    )
    if value_type in ("log", "ratios"):
        log_base = log_base or "2"
    transform = Transform(value_type, log_base=log_base, may_be_log10=base_is_open)

    may_be_counts = value_type == "log" or (value_type == "intensities" and value_hint is None)
    may_be_counts &= options.values in ("auto", "counts") and options.scale != "none"
    recovered = None
    if may_be_counts and not (has_placeholders or base_is_open):
        recovered = recover_counts(values[:, order], log_base, sample_points[order])
    if recovered is not None:
        values = recovered.counts[:, np.argsort(order)]
        recovery = "exact" if recovered.exact else "estimated"
        transform = Transform("counts", log_base=log_base, count_recovery=recovery)
    elif options.values == "counts":
        transform = Transform("counts")
    elif log_base not in (None, "2"):
        values = values * np.log2(LOG_BASES[str(log_base)])
    elif value_type == "proportions":
        values = values / _require_proportion_scale(values)
    value_type = transform.value_type

    if recovered is None and (filled := _find_filled_cells(values, value_type)):
        diagnostics.append(FilledCellsTreatedAsMissing(int(filled[0].sum()), filled[1]))
        values = np.where(filled[0], np.nan, values)
    # A declared type that the values contradict is an error instead.
    is_non_negative = value_type in ("counts", "linear") and options.values == "auto"
    if is_non_negative or value_type == "proportions":
        impossible = (values < 0) | ((values > 1) & (value_type == "proportions"))
        if impossible.any():
            diagnostics.append(ImpossibleValuesTreatedAsMissing(int(impossible.sum()), value_type))
            values = np.where(impossible, np.nan, values)
    return Interpretation(values, transform, diagnostics)


def _choose_value_type(
    values: Floats, value_hint: str | None, design: Design, options: AnalysisOptions
) -> str:
    """Return the type of the cells as written. The columns of `values` are in design order."""
    if options.values not in ("auto", "counts"):
        return options.values
    sample_points = Timepoints(design).sample_points[design.argsort_samples()]
    detected = detect_value_type(values, design.samples, sample_points)
    if options.values == "counts":  # They may still be written as log(CPM + 1).
        return "log" if detected == "log" else "counts"
    if options.log_base is not None:
        return "ratios" if detected == "ratios" else "log"
    # Tables keep the headers of a linear quantity after their values are log-transformed.
    if value_hint in LOG_SCALE_TYPES or (value_hint and detected not in LOG_SCALE_TYPES):
        return str(value_hint)
    if detected == "log" and value_hint is None and may_be_ct(values, sample_points):
        raise InputError(
            f"The {len(values):,} rows have a median of {np.nanmedian(values):.1f}, so they may be "
            "qPCR cycles (Ct), which fall as expression rises, or log2 intensities, which rise. "
            "Pass --values ct, with any reference genes in --control-genes, or --values log."
        )
    return detected


def _require_proportion_scale(values: Floats) -> float:
    if (scale := find_proportion_scale(values)) is None:
        raise InputError(
            "--values proportions needs values from 0 to 1 or from 0 to 100; got "
            f"{np.nanmin(values):g} to {np.nanmax(values):g}. For logits, pass --values log."
        )
    return scale


def _find_filled_cells(values: Floats, value_type: str) -> tuple[Bools, int] | None:
    """Return the cells that hold a fixed fraction of their row's next value, and its divisor.

    Such a ratio must be far more frequent than similar ratios, in rows that differ otherwise:
    small integers and noise-free profiles have fixed ratios too.
    """
    if value_type not in ("counts", "intensities", "linear", "log"):
        return None

    def compute_lowest_levels(rows: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the log2 of `rows`, and the three lowest distinct values of each."""
        logs = rows if value_type == "log" else np.log2(np.where(rows > 0, rows, np.nan))
        levels = [np.fmin.reduce(logs, axis=1)]
        for _ in range(2):
            above = np.where(logs > levels[-1][:, None], logs, np.nan)
            levels.append(np.fmin.reduce(above, axis=1))
        return logs, levels[0], levels[1], levels[2]

    _, first, second, third = compute_lowest_levels(trim_extreme_rows(subsample_rows(values)))
    min_row_count = max(_MIN_FILLED_ROWS, _MIN_FILLED_ROW_FRACTION * len(first))
    for divisor in _FILL_DIVISORS:
        errors = np.abs(second - first - np.log2(divisor))
        matches = (errors < _FILL_TOLERANCE) & ~np.isnan(third)
        near_count = np.count_nonzero((errors >= _FILL_TOLERANCE) & (errors < _FILL_WINDOW))
        expected_count = near_count * _FILL_TOLERANCE / _FILL_WINDOW
        if matches.sum() < max(min_row_count, _MIN_FILL_ENRICHMENT * expected_count):
            continue
        is_varied = all(
            len(np.unique(levels[matches].round(6))) > min(0.8 * matches.sum(), 50)
            for levels in (second, third - second)
        )
        if is_varied:
            logs, first, second, _ = compute_lowest_levels(values)
            matches = np.abs(second - first - np.log2(divisor)) < _FILL_TOLERANCE
            return matches[:, None] & (logs == first[:, None]), divisor
    return None
