"""Convert each value type to a log2 scale on which the samples are comparable."""

from dataclasses import dataclass, replace

import numpy as np

from genecourse.arrays import Bools, Floats
from genecourse.errors import InputError
from genecourse.options import AnalysisOptions
from genecourse.preprocessing.sample_offsets import estimate_sample_offsets, subtract_sample_offsets
from genecourse.preprocessing.size_factors import (
    MIN_GENOME_GENES,
    MIN_PANEL_GENES,
    TREND_ALPHA,
    ReferenceGenes,
    estimate_control_offsets,
    estimate_shared_response,
    estimate_size_factors,
    find_reference_genes,
    fit_trend,
)
from genecourse.preprocessing.value_types import LOG_SCALE_TYPES, subsample_rows
from genecourse.results.diagnostics import (
    ControlsApplied,
    Diagnostic,
    SharedResponseRetained,
    SizeFactorsCorrected,
    SpikeInsExcluded,
    Transform,
)
from genecourse.results.messages import format_fold_range
from genecourse.stats.linear_model import ModelMatrix
from genecourse.text import format_names

# A larger pseudocount would shrink the responses of weakly expressed genes, and so cluster genes
# by abundance.
_MIN_PSEUDOCOUNT, _MAX_PSEUDOCOUNT = 1.0, 4.0
# Added to a proportion and to its complement, so that noise near 0 and 1 stays bounded.
_PROPORTION_PSEUDOCOUNT = 0.01
# If fewer of the genes have a zero, only those get a pseudocount.
_MIN_ZERO_ROW_FRACTION = 0.01
_MIN_SPIKE_INS = 5
# In log2 units: a shift of all genes that distorts fold changes, and one that selects flat genes.
_NOTABLE_SHIFT, _LARGE_SHIFT = 0.3, 0.58
# In log2 units. If replicates are within 25% in depth, time points are assumed to be as well.
_MAX_CONTROLLED_DEPTH_SD = 0.32
# In log2 units. The commonest profile is taken for the unchanged one if it exceeds the first range,
# unless a similarly common one differs from it by the second.
_MIN_MODE_BIAS, _MAX_RIVAL_DISTANCE = 0.4, 1.0


@dataclass(frozen=True, eq=False)
class LogValues:
    """Normalised log2 values.

    Attributes
    ----------
    values : ndarray of shape (n_genes, n_samples)
        NaN is a missing value.
    size_factors : ndarray of shape (n_samples,)
        The divisor of each sample, or NaN if none was applied.
    low_expression : ndarray of shape (n_genes,)
        True for the genes that are expressed too weakly to be tested.
    transform : Transform
    diagnostics : tuple of Diagnostic
    """

    values: Floats
    size_factors: Floats
    low_expression: Bools
    transform: Transform
    diagnostics: tuple[Diagnostic, ...] = ()


def normalise_values(
    values: Floats,
    transform: Transform,
    model: ModelMatrix,
    min_count: float,
    size_factors: Floats | None = None,
) -> LogValues:
    """Apply size factors and log2 as `transform` requires; estimate the factors if None."""
    value_type, no_factors = transform.value_type, np.full(values.shape[1], np.nan)
    if value_type == "proportions":
        transform = replace(transform, pseudocount=_PROPORTION_PSEUDOCOUNT)
        values = np.log2((values + transform.pseudocount) / (1 - values + transform.pseudocount))
    if value_type in (*LOG_SCALE_TYPES, "proportions"):
        log_values = -values if value_type == "ct" else values
        return LogValues(log_values, no_factors, np.zeros(len(values), bool), transform)
    _check_non_negative(values, value_type)
    scaled = np.maximum(values, 0)
    if value_type == "linear":
        size_factors = no_factors
    else:
        size_factors = estimate_size_factors(values) if size_factors is None else size_factors
        scaled /= size_factors
    has_values = ~np.isnan(values).all(axis=1)
    low_expression = np.asarray(has_values & ~(scaled > 0).any(axis=1))
    if value_type == "counts":
        means = model.compute_point_means(scaled)
        low_expression |= has_values & ~(means >= min_count).any(axis=1)
        rows = subsample_rows(np.flatnonzero(~low_expression), values.shape[1])
        pseudocount = _estimate_count_pseudocount(scaled[rows], means[rows], model)
        scaled += pseudocount
    else:
        pseudocount = _estimate_intensity_pseudocount(scaled[~low_expression])
        has_zero = (scaled == 0).any(axis=1) & ~low_expression
        if 0 < has_zero.sum() <= max(_MIN_ZERO_ROW_FRACTION * len(values), len(values) >= 20):
            transform = replace(transform, pseudocount_row_count=int(has_zero.sum()))
            scaled[has_zero] += pseudocount
        else:
            scaled += pseudocount
    with np.errstate(divide="ignore"):
        log_values = np.log2(scaled, out=scaled)
    log_values[np.isinf(log_values)] = np.nan
    transform = replace(transform, pseudocount=pseudocount)
    return LogValues(log_values, size_factors, low_expression, transform)


def correct_normalisation(
    normalised: LogValues,
    values: Floats,
    controls: Bools,
    model: ModelMatrix,
    options: AnalysisOptions,
) -> LogValues:
    """Normalise on control genes, correct the size factors, or remove offsets from log input.

    Parameters
    ----------
    normalised : LogValues
        The output of `normalise_values` for `values`.
    controls : ndarray of shape (n_genes,)
        True for the genes of `options.control_genes`, or else for the spike-ins.

    Raises
    ------
    InputError
        If the table does not show which of its genes are unchanged.
    """
    transform = normalised.transform
    if options.control_genes is not None:
        return _apply_control_genes(normalised, values, controls, model, options)
    if controls.any() and (
        scaled := _apply_spike_ins(normalised, values, controls, model, options)
    ):
        return scaled
    if transform.uses_size_factors and not (normalised.low_expression | controls).all():
        normalised = _correct_size_factors(normalised, values, controls, model, options)
    elif transform.value_type == "log" and options.values == "auto" and options.scale != "none":
        normalised = _remove_sample_offsets(normalised, model)
    if controls.any():
        excluded = SpikeInsExcluded(int(controls.sum()))
        return replace(normalised, diagnostics=(*normalised.diagnostics, excluded))
    return normalised


def _get_control_logs(normalised: LogValues, values: Floats, controls: Bools) -> Floats:
    """Return the normalised log2 values, with no pseudocount, of the controls that have all."""
    rows = controls & ~normalised.low_expression
    logs = normalised.values[rows]
    if normalised.transform.value_type not in LOG_SCALE_TYPES:
        logs = np.log2(np.where(values[rows] > 0, values[rows], np.nan))
        logs -= np.log2(np.nan_to_num(normalised.size_factors, nan=1))
    return logs[~np.isnan(logs).any(axis=1)]


def _shift_samples(
    normalised: LogValues, values: Floats, offsets: Floats, model: ModelMatrix, min_count: float
) -> LogValues:
    """Divide each sample of `normalised` by 2 to the power of its offset."""
    size_factors = np.nan_to_num(normalised.size_factors, nan=1) * np.exp2(offsets)
    if normalised.transform.uses_size_factors:
        transform = replace(normalised.transform, pseudocount_row_count=0)
        return normalise_values(values, transform, model, min_count, size_factors)
    return replace(normalised, values=normalised.values - offsets, size_factors=size_factors)


def _apply_control_genes(
    normalised: LogValues,
    values: Floats,
    controls: Bools,
    model: ModelMatrix,
    options: AnalysisOptions,
) -> LogValues:
    if (value_type := normalised.transform.value_type) in ("proportions", "z-scores"):
        raise InputError(
            f"--control-genes does not apply to {value_type}, which have no sample scale. Remove "
            "it, or correct the value type with --values."
        )
    if not len(logs := _get_control_logs(normalised, values, controls)):
        is_absent = ~(np.abs(values[controls]) > 0).all(axis=0)
        samples = [model.design.samples[column] for column in np.flatnonzero(is_absent)]
        cause = f"missing or zero in {format_names(samples)}" if samples else "below --min-count"
        raise InputError(
            f"No gene of --control-genes is measured in every sample: they are {cause}. List "
            "other genes, or exclude samples with --ignore."
        )
    offsets = estimate_control_offsets(logs)
    shifted = _shift_samples(normalised, values, offsets, model, options.min_count)
    return _record_controls(shifted, "control genes", len(logs), int(controls.sum()))


def _apply_spike_ins(
    normalised: LogValues,
    values: Floats,
    spike_ins: Bools,
    model: ModelMatrix,
    options: AnalysisOptions,
) -> LogValues | None:
    """Scale the time points on the spike-ins; None if those show no shift of the other genes.

    The amount of spike-in has a pipetting error, so replicates are still scaled on all genes.
    """
    transform = normalised.transform
    is_detected_log = transform.value_type == "log" and options.values == "auto"
    if not (transform.uses_size_factors or is_detected_log):
        return None
    if len(logs := _get_control_logs(normalised, values, spike_ins)) < _MIN_SPIKE_INS:
        return None
    gene_offsets = np.zeros(logs.shape[1])
    if is_detected_log and (estimate := estimate_sample_offsets(normalised.values, model)):
        gene_offsets = estimate.offsets
    trend = fit_trend(estimate_control_offsets(logs) - gene_offsets, model)
    is_unreplicated_shift = np.isnan(trend.p_value) and trend.log2_range > _LARGE_SHIFT
    if not (trend.p_value < TREND_ALPHA or is_unreplicated_shift):
        return None
    offsets = gene_offsets + trend.means
    shifted = _shift_samples(normalised, values, offsets, model, options.min_count)
    return _record_controls(shifted, "ERCC spike-ins", len(logs), int(spike_ins.sum()))


def _record_controls(shifted: LogValues, kind: str, used_count: int, row_count: int) -> LogValues:
    return replace(
        shifted,
        transform=replace(shifted.transform, controls=kind),
        diagnostics=(ControlsApplied(kind, used_count, row_count),),
    )


def _correct_size_factors(
    normalised: LogValues,
    values: Floats,
    spike_ins: Bools,
    model: ModelMatrix,
    options: AnalysisOptions,
) -> LogValues:
    log_factors = np.log2(normalised.size_factors)
    expressed = ~(normalised.low_expression | spike_ins)
    gene_count = int(np.count_nonzero(expressed))
    reference = find_reference_genes(normalised.values[expressed], log_factors, model)
    if options.values == "auto":
        response = estimate_shared_response(log_factors, model, gene_count, reference)
        _check_size_factors(normalised, model, gene_count, reference, response is not None)
        if response is not None:
            retained = _shift_samples(normalised, values, -response, model, options.min_count)
            diagnostic = SharedResponseRetained(gene_count, float(np.ptp(response)))
            return replace(retained, diagnostics=(diagnostic,))
    if reference is None or not reference.is_background:
        return normalised
    is_unrivalled = reference.rival_distance <= _MAX_RIVAL_DISTANCE
    if not is_unrivalled or np.ptp(reference.bias) <= (0 if reference.is_flat else _MIN_MODE_BIAS):
        return normalised
    corrected = _shift_samples(normalised, values, reference.bias, model, options.min_count)
    correction = SizeFactorsCorrected(float(np.ptp(reference.bias)), reference.fraction)
    return replace(corrected, diagnostics=(correction,))


def _check_size_factors(
    normalised: LogValues,
    model: ModelMatrix,
    gene_count: int,
    reference: ReferenceGenes | None,
    has_response: bool,
) -> None:
    """Raise InputError if depth and a shared response are both plausible, and differ notably."""
    trend = fit_trend(np.log2(normalised.size_factors), model)
    shift, is_small_table = trend.log2_range, gene_count < MIN_GENOME_GENES
    has_majority = reference is not None and reference.is_majority
    if has_response:
        is_depth_plausible = trend.replicate_sd > _MAX_CONTROLLED_DEPTH_SD or has_majority
        is_ambiguous = is_depth_plausible and shift > _NOTABLE_SHIFT
    elif np.isnan(trend.p_value) and gene_count < MIN_PANEL_GENES:
        is_ambiguous = shift > _LARGE_SHIFT and not has_majority
    elif reference is None:
        is_ambiguous = False
    elif is_small_table and not reference.is_background:
        is_ambiguous = shift > _NOTABLE_SHIFT
    else:
        shift = reference.rival_distance
        is_ambiguous = shift > _MAX_RIVAL_DISTANCE
    if is_ambiguous:
        transform = normalised.transform
        raise InputError(
            f"Many of the {gene_count:,} genes shift together by {format_fold_range(shift)}, and "
            "the table does not show whether that is sequencing depth or a shared response. If "
            "you know unchanged genes, list them with --control-genes. If these are preselected "
            "genes, pass the full table and list them with --genes. Otherwise pass --values "
            f"{transform.value_type} to remove the shift, or --values "
            f"{'log' if transform.log_base else 'linear'} to keep it."
        )


def _remove_sample_offsets(normalised: LogValues, model: ModelMatrix) -> LogValues:
    if (estimate := estimate_sample_offsets(normalised.values, model)) is None:
        return normalised
    return LogValues(
        subtract_sample_offsets(normalised.values, estimate.offsets),
        np.exp2(estimate.offsets),
        normalised.low_expression,
        replace(normalised.transform, sample_offsets_removed=True),
        (estimate.diagnostic,),
    )


def _check_non_negative(values: Floats, value_type: str) -> None:
    """Reject negative counts and linear values. Intensities can be negative after background."""
    if value_type == "counts" and (values < 0).any():
        raise InputError(
            f"Counts cannot be negative, but the table's minimum is {np.nanmin(values):g}. "
            "If these are log values, pass --values log."
        )
    if value_type == "linear" and (values < 0).any():
        raise InputError(
            f"Linear values cannot be negative, but the table's minimum is {np.nanmin(values):g}. "
            "If -2 means halved, write it as 0.5. If these are log values, pass --values log."
        )


def _estimate_count_pseudocount(counts: Floats, point_means: Floats, model: ModelMatrix) -> float:
    """Return 1 / (4 × dispersion), at which the log stabilises a negative binomial's variance."""
    expected = point_means[:, model.sample_points]
    replicate_counts = np.bincount(model.sample_points)[model.sample_points]
    usable = (replicate_counts > 1) & (expected >= 50) & ~np.isnan(counts)
    if not usable.any():
        return _MAX_PSEUDOCOUNT
    group_sizes = np.broadcast_to(replicate_counts, counts.shape)[usable]
    means = expected[usable]
    variances = (counts[usable] - means) ** 2 * group_sizes / (group_sizes - 1)
    dispersion = max(float(np.mean((variances - means) / means**2)), 1e-9)
    return float(np.clip(round(0.25 / dispersion), _MIN_PSEUDOCOUNT, _MAX_PSEUDOCOUNT))


def _estimate_intensity_pseudocount(intensities: Floats) -> float:
    """Return a value near the detection limit if `intensities` has zeros, and otherwise 0."""
    if not (intensities == 0).any():
        return 0.0
    return float(f"{np.quantile(intensities[intensities > 0], 0.1):.1g}")
