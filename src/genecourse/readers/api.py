"""The entry points `read` and `read_table`, and the construction of the design."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from itertools import compress
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from genecourse.arrays import Floats
from genecourse.data.design import Design
from genecourse.data.table import Table, TimeCourse
from genecourse.errors import InputError
from genecourse.readers.column_roles import (
    drop_ignored_samples,
    has_linear_range,
    infer_value_hint,
    reclassify_non_sample_columns,
    select_samples,
)
from genecourse.readers.factors import Factors, assign_factor_roles
from genecourse.readers.inputs import read_inputs
from genecourse.readers.labels import NORMALISED, SampleMetadata, normalise_name
from genecourse.readers.options import OpenQuestionError, ReadOptions
from genecourse.readers.raw_table import Column, RawTable, count_previous_occurrences
from genecourse.readers.sample_metadata import (
    add_conditions_from_names,
    add_time_column,
    check_condition_labels,
    check_file_labels,
    convert_design_matrix,
    extract_label_roles,
    reconcile_times,
)
from genecourse.readers.sample_names import (
    AmbiguousNamesError,
    NoSuchLabelError,
    parse_sample_names,
    suggest_conditions,
)
from genecourse.readers.sample_sheets import filter_rows, match_sample_sheet
from genecourse.readers.times import find_time_tokens
from genecourse.results.provenance import record_read_arguments
from genecourse.text import format_names

_FLAG_PATTERN = re.compile(r"(?<![\w\"-])--([a-z]+(?:-[a-z]+)?)")
_PYTHON_EQUIVALENTS = {field.name: f"{field.name}=..." for field in fields(ReadOptions)} | {
    "transpose": "transpose=True",
    "samples": "samples=...",
    "write_samples": "this error's .sheet",
}
_SHEET_PREVIEW_ROW_COUNT = 4
_CIRCADIAN_TIME = re.compile(r"(?i)(?<![a-z])[zc]t[ _.-]?(\d+(?:\.\d+)?)")


class AmbiguousDesignError(InputError):
    """The design cannot be inferred from the sample names.

    Attributes
    ----------
    cause : str
        Description of the ambiguity.
    sheet : pandas.DataFrame
        Sample sheet with one row per sample and the values that could be inferred. Edit it and pass
        it as `samples`.
    """

    cause: str
    sheet: pd.DataFrame


@record_read_arguments
def read(
    table: Any,
    samples: Any = None,
    *,
    time: str | None = None,
    replicate: str | None = None,
    condition: str | Sequence[str] | None = None,
    batch: str | Sequence[str] | None = None,
    covariate: str | Sequence[str] | None = None,
    **options: Any,
) -> TimeCourse:
    """Read a time course: expression values with their times, replicates and conditions.

    The format is detected from the content. Options that are not given are inferred from the input.

    Parameters
    ----------
    table : path, sequence of paths, DataFrame or AnnData
        Expression values, genes × samples. Several files are joined by gene id. A DataFrame may be
        pandas or polars.
    samples : path or DataFrame, optional
        Sample sheet, with one row per sample. By default the design is inferred from the sample
        metadata in `table`, or from the sample names.
    time : str, optional
        Sample sheet column of time points.
    replicate : str, optional
        Sample sheet column of replicate labels.
    condition : str or sequence of str, optional
        Sample sheet columns whose levels each have a separate time course, such as a strain.
    batch : str or sequence of str, optional
        Sample sheet columns whose levels differ only by an offset. They become covariates.
    covariate : str or sequence of str, optional
        Sample sheet columns to adjust for: by regression if numeric, and otherwise like `batch`.
    technical : str, optional
        Sample sheet column that numbers technical replicates. Counts are summed over them, and
        other values are averaged.
    time_unit : str, optional
        Unit of times that have none, such as ``"min"``. Also declares that unitless numbers in the
        sample names are times, not doses.
    stages : str or sequence of str, optional
        Order of named time points, such as ``["larva", "pupa", "adult"]``. They are spaced evenly.
    ignore : str or sequence of str, optional
        Samples to exclude, by name or glob pattern, or sample sheet columns to ignore.
    where : str or sequence of str, optional
        Filters that a sample's row of the sheet must all pass, such as ``"tissue=liver,lung"`` or
        ``"qc!=failed"``.
    id : str, optional
        Column of gene ids.
    annotation : str or sequence of str, optional
        Numeric columns to read as gene annotations instead of samples.
    columns : str or sequence of str, optional
        Glob patterns, such as ``"alpha*"``, of the samples to keep.
    quantity : str, optional
        Value column of a long table or per-sample file, layer of an AnnData, intensity type of
        MaxQuant output, or the word in the column names that selects a measure, such as ``"TPM"``.
    tx2gene : path, optional
        Table of transcript ids and gene ids. The transcripts of each gene are summed.
    transpose : bool, default False
        Whether the rows are samples and the columns genes.
    sheet : str, int or sequence of them, optional
        Worksheet, by name or 1-based number. Several are joined by gene id.
    na : str, number or sequence of them, optional
        Additional cell contents that denote a missing value.
    separator : {"tab", ",", ";", "|", ":", " "}, optional
        Field separator of a text file.
    decimal : {".", ","}, optional
        Decimal separator.
    encoding : str, optional
        Text encoding. UTF-8, Windows-1252 and UTF-16 with a BOM are detected.

    Returns
    -------
    TimeCourse
        `values` of shape (n_genes, n_samples), with NaN for missing values, and their `design`.

    Raises
    ------
    InputError
        If the input is invalid or ambiguous. If the sample names do not determine the design, the
        error's `sheet` attribute is a sample sheet to complete and pass as `samples`.
    OptionError
        If a keyword or its value is invalid.
    TooLargeError
        If the input exceeds a size limit or the available memory.

    Notes
    -----
    Without a sample sheet, `replicate`, `condition`, `batch` and `ignore` accept a label from the
    sample names, such as ``"P03"``, and apply to the field of the names that contains it.

    Examples
    --------
    >>> frame = pd.DataFrame([[1, 2, 2, 4]], columns=["0h_r1", "30min_r1", "0h_r2", "30min_r2"])
    >>> course = read(frame)
    >>> course.design.describe()
    '2 times (0, 30 min) × 2 paired replicates'
    """
    read_options = ReadOptions.from_keywords(
        time=time,
        replicate=replicate,
        condition=condition,
        batch=batch,
        covariate=covariate,
        **options,
    )
    with _append_python_keywords():
        return build_time_course(read_raw_table(table, read_options), samples, read_options)


def read_table(table: Any, **options: Any) -> Table:
    """Read values, gene ids and annotation columns, without a design.

    The format is detected from the content. Options that are not given are inferred from the input.

    Parameters
    ----------
    table : path, sequence of paths, DataFrame or AnnData
        Expression values, genes × samples. Several files are joined by gene id. A DataFrame may be
        pandas or polars.
    id : str, optional
        Column of gene ids.
    annotation : str or sequence of str, optional
        Numeric columns to read as gene annotations instead of samples.
    columns : str or sequence of str, optional
        Glob patterns, such as ``"alpha*"``, of the samples to keep.
    ignore : str or sequence of str, optional
        Samples to exclude, by name or glob pattern.
    where : str or sequence of str, optional
        Filters on the sample metadata in `table`, as in `read`.
    quantity : str, optional
        Value column of a long table or per-sample file, layer of an AnnData, intensity type of
        MaxQuant output, or the word in the column names that selects a measure, such as ``"TPM"``.
    tx2gene : path, optional
        Table of transcript ids and gene ids. The transcripts of each gene are summed.
    transpose : bool, default False
        Whether the rows are samples and the columns genes.
    sheet : str, int or sequence of them, optional
        Worksheet, by name or 1-based number. Several are joined by gene id.
    na : str, number or sequence of them, optional
        Additional cell contents that denote a missing value.
    separator : {"tab", ",", ";", "|", ":", " "}, optional
        Field separator of a text file.
    decimal : {".", ","}, optional
        Decimal separator.
    encoding : str, optional
        Text encoding. UTF-8, Windows-1252 and UTF-16 with a BOM are detected.
    time, replicate, technical : str, optional
        Columns that identify the samples of a long or transposed table.
    condition, batch, covariate : str or sequence of str, optional
        Further columns that identify the samples of a long or transposed table.
    time_unit, stages : optional
        Accepted as in `read`. They do not affect the table.

    Returns
    -------
    Table
        `values` of shape (n_genes, n_samples), with NaN for missing values, and their `genes`,
        `samples` and `annotations`.

    Raises
    ------
    InputError
        If the input is invalid or ambiguous.
    OptionError
        If a keyword or its value is invalid.
    TooLargeError
        If the input exceeds a size limit or the available memory.

    Examples
    --------
    >>> frame = pd.DataFrame({"gene": ["Fos", "Egr1"], "a": [5.1, 6.2], "b": [9.3, -999]})
    >>> table = read_table(frame, na=-999)
    >>> table.samples
    ('a', 'b')
    >>> table.values.tolist()
    [[5.1, 9.3], [6.2, nan]]
    """
    with _append_python_keywords():
        return read_table_with_options(table, ReadOptions.from_keywords(**options))


def read_table_with_options(table: Any, options: ReadOptions) -> Table:
    """Read `table` as `read_table` does, with validated `options`."""
    raw_table = read_raw_table(table, options)
    _filter_samples(raw_table, options)
    if unmatched := drop_ignored_samples(raw_table, options).ignore:
        raise InputError(f"{raw_table.name} has no sample {format_names(unmatched)} for --ignore.")
    reclassify_non_sample_columns(raw_table)
    return raw_table.build_table()


def read_raw_table(table: Any, options: ReadOptions) -> RawTable:
    """Read and join the inputs. A sample sheet can still change which columns are samples."""
    is_sequence = isinstance(table, list | tuple | Iterator) and not hasattr(table, "read")
    inputs = list(table) if is_sequence else [table]
    if not inputs:
        raise InputError("No table was given. Check the path or the pattern of file names.")
    raw_table = read_inputs(inputs, options)
    select_samples(raw_table, options)
    infer_value_hint(raw_table)
    return raw_table


def build_time_course(table: RawTable, samples: Any, options: ReadOptions) -> TimeCourse:
    """Build the time course of `table`, using the sample sheet `samples` if it is given.

    A question is raised together with all that would follow it, and the options that answer them.
    """
    original = table.copy()
    try:
        return _build_time_course(table, samples, options)
    except OpenQuestionError as error:
        raise _collect_questions(error, original, samples, options) from None
    except AmbiguousDesignError as error:
        if isinstance(question := error.__context__, OpenQuestionError):
            cause = str(_collect_questions(question, original, samples, options))
            error.args, error.cause = (str(error).replace(error.cause, cause, 1),), cause
        raise


def _collect_questions(
    error: InputError, table: RawTable, samples: Any, options: ReadOptions
) -> OpenQuestionError:
    """Answer each question provisionally and read again, until the design is complete."""
    messages, answers, arguments = [str(error)], list[tuple[str, str]](), ""
    while isinstance(error, OpenQuestionError) and (
        new_answers := [answer for answer in error.answers if answer not in answers]
    ):
        answers += new_answers
        try:
            course = _build_time_course(
                table.copy(), samples, options.add_answers(answers), is_trial=True
            )
        except InputError as next_error:
            error = next_error
            messages += [str(error)] * (str(error) not in messages)
        else:
            arguments = " ".join(f"--{name} {shlex.quote(value)}" for name, value in answers)
            messages.append(
                f"These options give {course.design.describe()}. Check them, and run again with "
                f"them:\n  {arguments}"
            )
            break
    combined = OpenQuestionError("\n".join(messages), *answers)
    combined.arguments = arguments
    return combined


def _build_time_course(
    table: RawTable, samples: Any, options: ReadOptions, is_trial: bool = False
) -> TimeCourse:
    """Build the time course, or raise the first question. A trial logs no notes."""
    if samples is None:
        _filter_samples(table, options)
        _check_orientation(table, options)
        options = drop_ignored_samples(table, options, _collect_embedded_metadata(table.samples))
        reclassify_non_sample_columns(table)
        source, metadata = table.name, _collect_embedded_metadata(table.samples)
    else:
        source, metadata = _apply_sample_sheet(table, samples, options)
        sheet_columns = table.samples
        options = drop_ignored_samples(table, options, metadata)
        is_kept = list(map(set(table.samples).__contains__, sheet_columns))
        metadata = {name: list(compress(labels, is_kept)) for name, labels in metadata.items()}
    roles: dict[str, str] = {}
    has_own_metadata = bool(metadata.keys() - {"title"})
    if samples is None and metadata.keys() <= {"title"}:
        roles, options = extract_label_roles(options)
    table.validate_samples()
    sample_names = [column.name for column in table.samples]
    try:
        if len(sample_names) == 1:
            raise InputError(
                f'{source} has one sample, "{sample_names[0]}", and a time course needs at least '
                "two time points. Add the other samples, as columns or as more files."
            )
        metadata, time_column = add_time_column(
            metadata, sample_names, source, options, samples is not None, roles
        )
        if samples is None:
            check_file_labels(table, metadata)
        elif not (options.condition or options.batch or options.covariate or options.ignore):
            metadata = convert_design_matrix(metadata, time_column)
        if samples is not None and not (options.ignore or options.condition or options.batch):
            metadata = add_conditions_from_names(metadata, time_column, sample_names, table)
        if has_own_metadata:
            metadata = reconcile_times(metadata, time_column, sample_names, source, options, table)
            check_condition_labels(metadata, sample_names, source, options, table)
        factors = assign_factor_roles(metadata, sample_names, time_column, source, options, table)
        period = _find_period(factors, sample_names, time_column, metadata[time_column])
        design = _build_design(factors, sample_names, source, period)
    except InputError as error:
        if is_trial:
            raise
        has_design_options = options.time or options.replicate or options.condition or options.batch
        if samples is not None or has_design_options or isinstance(error, NoSuchLabelError):
            raise
        raise _build_ambiguous_design_error(error, sample_names, metadata) from None
    has_lanes = "lane" in map(normalise_name, metadata)
    _merge_technical_replicates(table, factors.specimen_keys, has_lanes)
    if factors.times.is_ordinal and not options.stages:
        order = format_names(design.time_labels.values(), 12)
        table.add_note(f"{source}: the stages {order} are treated as evenly spaced, in this order.")
    if is_trial:
        table.notes.clear()
    return TimeCourse.from_design(table.build_table(), design)


@contextmanager
def _append_python_keywords() -> Iterator[None]:
    """Append to the message of an InputError the Python keyword for each flag that it names."""
    try:
        yield
    except InputError as error:
        keywords = {flag: flag.replace("-", "_") for flag in _FLAG_PATTERN.findall(str(error))}
        if hints := [
            f"--{flag} is {_PYTHON_EQUIVALENTS[keyword]}"
            for flag, keyword in keywords.items()
            if keyword in _PYTHON_EQUIVALENTS
        ]:
            error.args = (f"{error}\nIn Python, {'; '.join(hints)}",)
        raise


def _check_orientation(table: RawTable, options: ReadOptions) -> None:
    """Raise InputError if the rows are named like samples.

    Without this check, numbered genes in the header could be parsed as times.
    """
    if options.id or options.transpose or not 1 < len(table.line_numbers) < len(table.samples):
        return
    ids, names = table.get_ids(), [column.name for column in table.samples]
    if all(map(find_time_tokens, ids)) and not all(map(find_time_tokens, names)):
        raise InputError(
            f"{table.name} has rows such as {format_names(ids[:2])}, which appear to "
            "be samples. If so, pass --transpose; if they are genes, name their column with --id."
        )


def _filter_samples(table: RawTable, options: ReadOptions) -> None:
    """Apply --where to the table's own metadata, and to the fields of its sample names."""
    if not options.where:
        return
    samples = table.samples
    metadata = _collect_embedded_metadata(samples)
    names = [column.name for column in samples]
    try:
        parsed = parse_sample_names(metadata.get("title", names), options.stages, assume_times=True)
    except AmbiguousNamesError as error:
        parsed = error.metadata
    metadata |= {name: labels for name, labels in parsed.items() if name not in metadata}
    is_selected = filter_rows({"sample": names} | metadata, options.where, table.name)
    table.drop_columns(list(compress(samples, ~is_selected)))
    table.add_note(f"{table.name}: --where selects {is_selected.sum()} of {len(samples)} samples.")


def _collect_embedded_metadata(samples: list[Column]) -> SampleMetadata:
    """Collect the metadata that the table itself provides for `samples`."""
    names = dict.fromkeys(name for column in samples for name in column.metadata)
    return {name: [column.metadata.get(name, "") for column in samples] for name in names}


def _apply_sample_sheet(
    table: RawTable, samples: Any, options: ReadOptions
) -> tuple[str, SampleMetadata]:
    """Restrict the samples to the columns that the sheet lists; return its name and metadata."""
    sheet = match_sample_sheet(samples, table, options)
    for column in sheet.columns:
        if column.values is None:
            table.parse_sample(column)
    is_usable = [not column.is_empty_sample() for column in sheet.columns]
    selected = {column for column, keep in zip(sheet.columns, is_usable, strict=True) if keep}
    if not selected:
        raise InputError(f"The columns listed in {sheet.name} contain no values in {table.name}.")
    if unselected := [column for column in table.samples if column not in selected]:
        for column in unselected:
            column.values = None
        # Drop unlisted samples, recognised by a digit; keep annotations such as "score".
        table.drop_columns([column for column in unselected if re.search(r"\d", column.name)])
        if unlisted := [column.name for column in unselected if column not in sheet.columns]:
            table.add_warning(
                f"{table.name}: not in {sheet.name}, so not used as samples: "
                f"{format_names(unlisted)}."
            )
    metadata = {
        name: [label for label, keep in zip(labels, is_usable, strict=True) if keep]
        for name, labels in sheet.metadata.items()
    }
    return sheet.name, metadata


def _find_period(
    factors: Factors, sample_names: list[str], time_column: str, time_labels: list[str]
) -> float | None:
    """Return 24 if the times are zeitgeber or circadian times, by any of their spellings."""
    for labels in (time_labels, sample_names):
        matches = [_CIRCADIAN_TIME.search(label) for label in labels]
        if [match and float(match[1]) for match in matches] == list(factors.times.values):
            return 24.0
    words = normalise_name(time_column).split()
    is_circadian = not {"zt", "ct", "zeitgeber", "circadian"}.isdisjoint(words)
    return 24.0 if is_circadian and factors.times.unit in ("h", "") else None


def _build_design(
    factors: Factors, sample_names: list[str], source: str, period: float | None
) -> Design:
    """Build the design from the first column of each set of technical replicates."""
    is_first = count_previous_occurrences(factors.specimen_keys) == 0

    def select_first(labels: Sequence[Any]) -> list[Any]:
        return list(compress(labels, is_first))

    try:
        return Design(
            select_first(factors.times.values),
            factors.replicates and select_first(factors.replicates),
            factors.conditions and select_first(factors.conditions),
            samples=select_first(sample_names),
            covariates={name: select_first(labels) for name, labels in factors.covariates.items()},
            numeric_covariates={
                name: select_first(numbers) for name, numbers in factors.numeric_covariates.items()
            },
            period=period,
            time_unit=factors.times.unit,
            time_labels=factors.times.labels,
        )
    except InputError as error:
        hint = " If they are technical replicates, number them in a column for --technical."
        raise InputError(f"{source}: {error}{hint * ('are both' in str(error))}") from None


def _build_ambiguous_design_error(
    error: InputError, sample_names: list[str], metadata: SampleMetadata
) -> AmbiguousDesignError:
    """Wrap `error` with a sample sheet of the metadata inferred so far."""
    empty_columns = dict.fromkeys(
        ("sample", "time", "replicate", "condition"), [""] * len(sample_names)
    )
    varying = {name: labels for name, labels in metadata.items() if len(set(labels)) > 1}
    if not metadata.keys() - {"title"}:
        conditions = suggest_conditions(metadata.get("title", sample_names))
        empty_columns["condition"] = conditions or empty_columns["condition"]
    sheet = pd.DataFrame(
        empty_columns | getattr(error, "metadata", {}) | varying | {"sample": sample_names}
    )
    preview = (
        sheet.head(_SHEET_PREVIEW_ROW_COUNT).to_csv(index=False, lineterminator="\n").splitlines()
    )
    lines = [
        str(error),
        "A sample sheet resolves this. Run genecourse inspect with --write-samples samples.csv to "
        "write the sheet below, edit it, and pass it with --samples:",
        *(f"  {line}" for line in preview + ["..."] * (len(sheet) > _SHEET_PREVIEW_ROW_COUNT)),
    ]
    design_error = AmbiguousDesignError("\n".join(lines) if len(sample_names) > 1 else lines[0])
    design_error.cause, design_error.sheet = str(error), sheet
    return design_error


def _are_estimated_counts(table: RawTable, values: Floats) -> bool:
    """Return whether the fractional `values` of sequencing lanes are reads, not TPM or FPKM."""
    words = normalise_name(f"{PurePath(table.name).name} {table.samples[0].name}").split()
    totals, positive = np.nansum(values, axis=1), values[values > 0]
    return bool(
        has_linear_range(table)
        and not any(word in NORMALISED for word in words)
        and not np.allclose(totals, 1e6, rtol=0.01)
        # A gene is rarely assigned a fraction of one read, but often has an FPKM below 1.
        and np.mean(positive < 0.9) < 0.1
    )


def _merge_technical_replicates(
    table: RawTable, specimen_keys: Sequence[object], has_lanes: bool
) -> None:
    """Merge each set of technical replicates into its first column: sum counts, average others."""
    samples = table.samples
    groups: dict[object, list[int]] = {}
    for index, key in enumerate(specimen_keys):
        groups.setdefault(key, []).append(index)
    if len(groups) < len(samples):
        values = np.array([column.values for column in samples])
        if has_lanes and not table.value_hint and _are_estimated_counts(table, values):
            table.value_hint = "counts"
        are_counts = table.value_hint == "counts" or (
            not table.value_hint and bool(np.all((values >= 0) & (values % 1 == 0)))
        )
        for first_index, *other_indices in groups.values():
            replicates = pd.DataFrame(values[[first_index, *other_indices]])
            merged = replicates.sum(skipna=False) if are_counts else replicates.mean()
            samples[first_index].values = merged.to_numpy()
            samples[first_index].merged_names = tuple(
                samples[index].name for index in other_indices
            )
            table.drop_columns([samples[index] for index in other_indices])
        table.add_note(
            f"{table.name}: technical replicates were {'summed' if are_counts else 'averaged'}, "
            f"which gives {len(groups)} samples from {len(samples)} columns."
        )
