"""The preprocessing stage: decide which samples and genes are usable, and normalise the values."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from genecourse.arrays import Bools, Floats, Ints
from genecourse.data.design import Design
from genecourse.data.table import TimeCourse
from genecourse.errors import InputError
from genecourse.options import AnalysisOptions
from genecourse.preprocessing.filtering import (
    check_gene_count,
    find_sparse_genes,
    find_spike_ins,
    match_gene_list,
    subset_design,
)
from genecourse.preprocessing.interpretation import interpret_values
from genecourse.preprocessing.normalisation import (
    LogValues,
    correct_normalisation,
    normalise_values,
)
from genecourse.preprocessing.sample_qc import check_samples, correct_dye_swaps
from genecourse.preprocessing.value_types import (
    LOG_SCALE_TYPES,
    detect_value_type,
    lacks_baseline,
)
from genecourse.results.diagnostics import (
    DecoysExcluded,
    Diagnostic,
    EmptySamplesExcluded,
    FailedSamplesExcluded,
    NoBaselineSample,
    NoisySamples,
    SpikeInsExcluded,
    Transform,
    ValuesTransformed,
    ZScoreInput,
)
from genecourse.runtime.hashing import argsort_by_xorshift_hash
from genecourse.stats.linear_model import ModelMatrix
from genecourse.text import format_names

# No measurement has a larger absolute value, so such a cell is a placeholder.
_MAX_ABSOLUTE_VALUE = 1e18


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleQuality:
    """The columns that samples.tsv adds to the design, each of shape (n_input_samples,).

    If a sample failed, `excluded_values` holds the log2 values that were checked, with the input's
    rows and a column per sample that is not `used`.
    """

    used: Bools
    size_factors: Floats
    relative_noise: Floats
    warnings: NDArray[np.object_]
    excluded_values: Floats | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalisedData:
    """The output of `preprocess_course`.

    Method "stable" sorts the rows by content and the columns by design, so that floating-point
    results do not depend on the order of the input. Every mask follows the rows of `values`.

    Attributes
    ----------
    values : ndarray of shape (n_genes, n_used_samples)
        The normalised log2 values, or for method "cgr" the input values. NaN is a missing value.
    counts : ndarray of shape (n_genes, n_used_samples), or None
        The raw counts, if the values are counts.
    rows, columns : ndarray
        The input index of each row and column of `values`.
    model : ModelMatrix
        The model matrix of those columns.
    low_expression, sparse, decoys : ndarray of shape (n_genes,)
        True for genes with too few reads, genes with too many missing values, and decoy or control
        rows.
    sufficient_expression : ndarray of shape (n_genes,)
        True for the genes that pass the expression filter, from which a gene list exempts.
    listed : ndarray of shape (n_genes,)
        True for the genes in the user's gene list; all True without a list.
    usable : ndarray of shape (n_genes,)
        True for the genes that pass the filters.
    transform : Transform
    against_zero : bool
        Whether the values are log ratios to a baseline that has no column.
    sample_quality : SampleQuality or None
        None for method "cgr".
    diagnostics : tuple of Diagnostic
    """

    values: Floats
    counts: Floats | None
    rows: Ints
    columns: Ints
    model: ModelMatrix
    low_expression: Bools
    sufficient_expression: Bools
    sparse: Bools
    decoys: Bools
    listed: Bools
    usable: Bools
    transform: Transform
    against_zero: bool
    sample_quality: SampleQuality | None
    diagnostics: tuple[Diagnostic, ...]

    @cached_property
    def input_order(self) -> Ints:
        """The inverse of `rows`: indexing with it restores the input's row order."""
        return self.rows.argsort()

    def expand_to_input(self, sample_count: int) -> Floats:
        """Return `values` in the input's order, with NaN in the samples that are not used."""
        values = np.full((len(self.rows), sample_count), np.nan)
        values[:, self.columns] = self.values[self.input_order]
        return values


class _GeneFlags(NamedTuple):
    """`NormalisedData.listed`, `.decoys`, and the decoys that are controls, in input order."""

    listed: Bools
    decoys: Bools
    controls: Bools
    diagnostics: list[Diagnostic]


class _SampleSubset(NamedTuple):
    """The values normalised over the input `columns`, and the genes that are sparse in them."""

    columns: Ints
    model: ModelMatrix
    normalised: LogValues
    sparse: Bools


class _CheckedSamples(NamedTuple):
    """The samples that pass the checks, and the findings for every input sample."""

    subset: _SampleSubset
    relative_noise: Floats
    warnings: NDArray[np.object_]
    diagnostics: list[Diagnostic]
    excluded_values: Floats | None


def preprocess_course(course: TimeCourse, options: AnalysisOptions) -> NormalisedData:
    """Filter the genes and samples of `course`, and normalise it unless the method is "cgr"."""
    _check_value_range(course)
    flags = _flag_genes(course, options)
    if options.method == "cgr":
        return _filter_course(course, flags, options)
    return _normalise_course(course, flags, options)


def _filter_course(
    course: TimeCourse, flags: _GeneFlags, options: AnalysisOptions
) -> NormalisedData:
    """Exclude sparse and unlisted genes and empty samples, and keep the values as given."""
    values, design, diagnostics = course.values, course.design, list(flags.diagnostics)
    model = ModelMatrix(design)
    sparse = find_sparse_genes(values, model, options.max_missing)
    usable = flags.listed & ~(flags.decoys | sparse)
    hint = "with too many missing values; see --max-missing"
    if options.genes is not None:
        hint = f"not listed or {hint}"
    check_gene_count(course.table, int(usable.sum()), options.k, min_count=2, exclusion_hint=hint)
    used = np.isfinite(values[usable]).any(axis=0)
    columns = np.flatnonzero(used)
    if not used.all():
        values, model = values[:, columns], ModelMatrix(subset_design(design, columns))
        diagnostics.append(EmptySamplesExcluded(_get_sample_names(design, np.flatnonzero(~used))))
    return NormalisedData(
        values=values,
        counts=None,
        rows=np.arange(len(values)),
        columns=columns,
        model=model,
        low_expression=np.zeros(len(values), bool),
        sufficient_expression=np.ones(len(values), bool),
        sparse=sparse,
        decoys=flags.decoys,
        listed=flags.listed,
        usable=usable,
        transform=Transform("untransformed"),
        against_zero=False,
        sample_quality=None,
        diagnostics=tuple(diagnostics),
    )


def _normalise_course(
    course: TimeCourse, flags: _GeneFlags, options: AnalysisOptions
) -> NormalisedData:
    """Detect the value type, check the samples, normalise, and filter the genes."""
    design = course.design
    rows = argsort_by_xorshift_hash(
        np.ascontiguousarray(course.values[:, design.argsort_samples()])
    )
    listed, decoys = flags.listed[rows], flags.decoys[rows]
    values, transform, value_diagnostics = interpret_values(
        course.values[rows], course.table.value_hint, design, options
    )
    value_type = transform.value_type
    if value_type == "ratios":
        values, dye_swap_diagnostics = correct_dye_swaps(values, design)
        value_diagnostics += dye_swap_diagnostics
    checked = _select_samples(values, transform, design, decoys, options)
    columns, model, normalised, sparse = checked.subset
    values, controls = values[:, columns], flags.controls[rows]
    normalised = correct_normalisation(normalised, values, controls, model, options)

    # A listed gene is analysed however weakly it is expressed.
    sufficient_expression = ~normalised.low_expression | (listed & (options.genes is not None))
    usable = sufficient_expression & ~(sparse | decoys)
    if not usable.any():
        raise InputError(
            f"No gene can be analysed: {np.count_nonzero(normalised.low_expression):,} have too "
            f"few reads (--min-count is {options.min_count:g}) and {np.count_nonzero(sparse):,} "
            f"have too many missing values (--max-missing is {options.max_missing:g}). The values "
            f"were treated as {value_type}; if that is wrong, pass --values."
        )

    against_zero = _is_relative_to_zero(normalised, model.design)
    size_factors = np.full(len(design), np.nan)
    size_factors[columns] = normalised.size_factors
    return NormalisedData(
        values=normalised.values,
        counts=values if value_type == "counts" else None,
        rows=rows,
        columns=columns,
        model=model,
        low_expression=normalised.low_expression,
        sufficient_expression=sufficient_expression,
        sparse=sparse,
        decoys=decoys,
        listed=listed,
        usable=usable,
        transform=normalised.transform,
        against_zero=against_zero,
        sample_quality=SampleQuality(
            used=np.isin(np.arange(len(design)), columns),
            size_factors=size_factors,
            relative_noise=checked.relative_noise,
            warnings=checked.warnings,
            excluded_values=None
            if checked.excluded_values is None
            else checked.excluded_values[rows.argsort()],
        ),
        diagnostics=(
            *flags.diagnostics,
            *_report_assumptions(normalised.transform, against_zero, options),
            *value_diagnostics,
            *checked.diagnostics,
            *normalised.diagnostics,
        ),
    )


def _check_value_range(course: TimeCourse) -> None:
    values = course.values
    if (out_of_range := (values > _MAX_ABSOLUTE_VALUE) | (values < -_MAX_ABSOLUTE_VALUE)).any():
        row, column = np.argwhere(out_of_range)[0]
        raise InputError(
            f'Gene "{course.genes[row]}" is {values[row, column]:g} in sample '
            f'"{course.design.samples[column]}", but absolute values must be <= '
            f"{_MAX_ABSOLUTE_VALUE:g}. If it marks a missing value, pass it to --na; otherwise "
            "rescale the table."
        )


def _flag_genes(course: TimeCourse, options: AnalysisOptions) -> _GeneFlags:
    table = course.table
    listed = np.ones(len(table.values), bool)
    diagnostics: list[Diagnostic] = []
    if options.genes is not None:
        listed, match_diagnostic = match_gene_list(table, options.genes)
        diagnostics.append(match_diagnostic)
    decoys = np.zeros_like(listed) if table.excluded is None else table.excluded
    if decoys.any():
        diagnostics.append(DecoysExcluded(int(decoys.sum())))
    controls = spike_ins = find_spike_ins(table) & (options.method != "cgr")
    if options.control_genes is not None:
        controls, match_diagnostic = match_gene_list(table, options.control_genes, "control")
        diagnostics.append(match_diagnostic)
        if other_count := np.count_nonzero(spike_ins & ~controls):
            diagnostics.append(SpikeInsExcluded(int(other_count)))
    return _GeneFlags(listed, decoys | controls | spike_ins, controls, diagnostics)


def _select_samples(
    values: Floats, transform: Transform, design: Design, decoys: Bools, options: AnalysisOptions
) -> _CheckedSamples:
    """Exclude empty samples, and failed ones unless `options.keep_samples`, and normalise."""
    subset = _normalise_subset(values, transform, design, design.argsort_samples(), decoys, options)
    columns, model, normalised, sparse = subset
    check = check_samples(normalised.values[~(normalised.low_expression | sparse)], model)
    relative_noise = np.full(len(design), np.nan)
    warnings = np.full(len(design), "", dtype=object)
    relative_noise[columns], warnings[columns] = check.relative_noise, check.warnings
    diagnostics = list(check.diagnostics)
    if check.noisy.any():
        diagnostics.append(NoisySamples(_get_sample_names(design, columns[check.noisy])))

    is_empty, excluded_values = np.ones(len(design), bool), None
    if check.failed.any() and not options.keep_samples:
        is_empty[columns[check.failed]] = False
        diagnostics.append(FailedSamplesExcluded(_get_sample_names(design, columns[check.failed])))
        passed_columns = columns[~check.failed]
        subset = _normalise_subset(values, transform, design, passed_columns, decoys, options)
        checked_values = np.full(values.shape, np.nan)
        checked_values[:, columns] = normalised.values
        excluded_values = np.delete(checked_values, subset.columns, axis=1)
    is_empty[subset.columns] = False
    if is_empty.any():
        warnings[is_empty] = "no values"
        empty_samples = _get_sample_names(design, np.flatnonzero(is_empty))
        diagnostics.append(EmptySamplesExcluded(empty_samples))
    return _CheckedSamples(subset, relative_noise, warnings, diagnostics, excluded_values)


def _normalise_subset(
    values: Floats,
    transform: Transform,
    design: Design,
    columns: Ints,
    decoys: Bools,
    options: AnalysisOptions,
) -> _SampleSubset:
    """Normalise over `columns`, dropping samples until each has a value in some usable gene."""
    zero_is_measured = transform.value_type in (*LOG_SCALE_TYPES, "proportions")
    detected = ~np.isnan(values) if zero_is_measured else values > 0
    has_values = detected.any(axis=0)
    while True:
        columns = columns[has_values[columns]]
        model = ModelMatrix(_subset_usable_design(design, columns))
        normalised = normalise_values(values[:, columns], transform, model, options.min_count)
        sparse = find_sparse_genes(normalised.values, model, options.max_missing)
        usable = ~(normalised.low_expression | sparse | decoys)
        has_values = detected[usable].any(axis=0)
        if not usable.any() or has_values[columns].all():
            return _SampleSubset(columns, model, normalised, sparse)


def _subset_usable_design(design: Design, columns: Ints) -> Design:
    try:
        return subset_design(design, columns)
    except InputError:
        excluded = _get_sample_names(design, np.setdiff1d(np.arange(len(design)), columns))
        raise InputError(
            f"Samples {format_names(excluded, max_count=None)} have no usable values, and no "
            "series of the remaining samples has at least 2 time points."
        ) from None


def _is_relative_to_zero(normalised: LogValues, design: Design) -> bool:
    """Return whether `normalised` holds log ratios to a baseline that has no column."""
    value_type = normalised.transform.value_type
    if value_type in ("linear", "ct"):  # Fold changes and ΔΔCt become log ratios.
        value_type = detect_value_type(normalised.values)
    return value_type == "ratios" and lacks_baseline(normalised.values, design.times)


def _report_assumptions(
    transform: Transform, against_zero: bool, options: AnalysisOptions
) -> list[Diagnostic]:
    diagnostics: list[Diagnostic] = [ValuesTransformed(transform, options.values == "auto")]
    if transform.value_type == "z-scores":
        diagnostics.append(ZScoreInput())
    if against_zero:
        diagnostics.append(NoBaselineSample())
    return diagnostics


def _get_sample_names(design: Design, columns: Ints) -> list[str]:
    """Return the names of the samples at `columns`, in input order."""
    return [design.samples[column] for column in sorted(columns)]
