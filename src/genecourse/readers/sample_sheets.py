"""Read a sample sheet and match its rows to the columns of the table."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from genecourse.arrays import Bools
from genecourse.errors import InputError
from genecourse.readers import files, frames
from genecourse.readers.cells import is_number_like
from genecourse.readers.headers import read_grid
from genecourse.readers.labels import (
    MISSING_LABELS,
    NON_DESIGN,
    NON_SAMPLE,
    SAMPLE,
    TIME,
    SampleMetadata,
    find_name_index,
    is_design_column_name,
    normalise_name,
)
from genecourse.readers.options import OpenQuestionError, ReadOptions
from genecourse.readers.parsers import iterate_grids
from genecourse.readers.raw_table import Column, RawTable
from genecourse.readers.reshaping import has_row_labels, transpose_table
from genecourse.text import format_names

_PATH_AFFIXES = re.compile(
    r"^.*[/\\]|Aligned\..*|(\.(bam|sam|cram|cel|f(ast)?q|gz|raw|mzml|sorted|txt))+$", re.IGNORECASE
)


class MatchedSheet(NamedTuple):
    """A sample sheet whose rows are matched to table columns.

    Attributes
    ----------
    name : str
        Name of the sheet, for messages.
    columns : list of Column
        Table columns that the sheet lists, in table order.
    metadata : SampleMetadata
        Sheet columns, in the order of `columns`.
    """

    name: str
    columns: list[Column]
    metadata: SampleMetadata


class _SheetMismatchError(OpenQuestionError):
    """The sheet lists samples of the table, but has an invalid row or column."""


class _ColumnIndex:
    """Column lookup by exact name, then by normalised name, then as part of a longer name."""

    def __init__(self, columns: list[Column]) -> None:
        self._exact: dict[str, list[Column]] = {}
        self._normalised: dict[str, list[Column]] = {}
        self._stems: dict[tuple[str, ...], list[Column]] = {}
        for column in columns:
            for name in {column.name, column.metadata.get("title", column.name)}:
                self._exact.setdefault(name, []).append(column)
                self._normalised.setdefault(_normalise_sample_name(name), []).append(column)
                if column.values is not None:
                    self._stems.setdefault(_split_stem(name), []).append(column)

    def find_columns(self, label: str) -> list[Column]:
        if label not in self._exact:
            self._exact[label] = self._find_approximately(label)
        return self._exact[label]

    def _find_approximately(self, label: str) -> list[Column]:
        key = _normalise_sample_name(label)
        matches = self._normalised.get(key) or self._stems.get(_split_stem(label), [])
        if key and not matches and not key.replace(" ", "").isdigit():
            # Either side may have a path, an extension or a prefix such as "LFQ intensity".
            is_path = re.search(r"[/\\]|\.[A-Za-z]", label)
            matches = [
                column
                for name, columns in self._normalised.items()
                if f" {key} " in f" {name} " or (is_path and f" {name} " in f" {key} ")
                for column in columns
                if column.values is not None
            ]
        return matches if len({column.name for column in matches}) == 1 else []


def match_sample_sheet(samples: Any, table: RawTable, options: ReadOptions) -> MatchedSheet:
    """Match the file or frame `samples` to `table`. In a workbook, use the first matching sheet."""
    errors = []
    for read_sheet in _iterate_sheet_readers(samples, table, options):
        try:
            return _match_rows(read_sheet(), table, options)
        except InputError as error:
            errors.append(error)
    raise max(errors, key=lambda error: isinstance(error, _SheetMismatchError))


def _iterate_sheet_readers(
    samples: Any, table: RawTable, table_options: ReadOptions
) -> Iterator[Callable[[], RawTable]]:
    """Yield a function that reads each candidate sheet, so that one can fail independently."""
    options = ReadOptions(encoding=table_options.encoding)
    if not frames.is_path(samples):
        yield lambda: frames.convert_frame(samples, "The sample sheet", options)
        return
    file = files.load_file(samples)
    table.sources.append(file.source)
    if file.container_type in ("text", "workbook"):
        for grid in iterate_grids(file, options):
            yield lambda grid=grid: read_grid(grid, options, as_text=True)  # type: ignore[misc]
    else:
        yield lambda: frames.read_parquet(file, options)


def _match_rows(sheet: RawTable, table: RawTable, options: ReadOptions) -> MatchedSheet:
    """Match the rows of `sheet` to columns of `table`, using the best-matching sheet column."""
    columns = [column for column in table.columns if column is not table.id]
    column_index = _ColumnIndex(columns)
    texts = {column: column.to_strings().tolist() for column in sheet.columns}
    design_texts = [cells for column, cells in texts.items() if column.name not in NON_DESIGN]
    matches_by_column = {
        column: [column_index.find_columns(label) for label in texts[column]]
        for column in sheet.columns
    }

    def score_key_column(column: Column) -> tuple[int, bool]:
        matched = {match for matches in matches_by_column[column] for match in matches}
        return min(len(matched), sum(map(bool, matches_by_column[column]))), column.name in SAMPLE

    key_column = max(sheet.columns, key=score_key_column)
    if not any(matches_by_column[key_column]):
        return _match_by_position(sheet, table, options)
    matched = {match for matches in matches_by_column[key_column] for match in matches}
    unlisted = [column for column in table.samples if column not in matched]
    key_name = key_column.name
    if key_name not in SAMPLE and set(column_index.find_columns(key_name)) & set(unlisted):
        # The sheet has no header: its first row is a sample.
        columns = [
            Column("", np.array([column.name, *texts[column]], dtype=object))
            for column in sheet.columns
        ]
        return _match_rows(
            replace(sheet, columns=columns, line_numbers=[1, *sheet.line_numbers]), table, options
        )
    is_used = _select_rows(sheet, texts[key_column], table, options)
    key_matches = matches_by_column[key_column]
    used = {match for matches in compress(key_matches, is_used) for match in matches}
    omitted = [column for column in matched - used if column.values is not None]
    unlisted = [column for column in unlisted if column.name not in NON_SAMPLE]
    rows_by_column: dict[Column, int] = {}
    absent, first_absent_row = [], None
    for row, (label, matches) in enumerate(
        zip(texts[key_column], matches_by_column[key_column], strict=True)
    ):
        if not is_used[row]:
            continue
        if unassigned := [column for column in matches if column not in rows_by_column]:
            rows_by_column[unassigned[0]] = row
        elif not matches and (normalise_name(label) or row):
            # An unlabelled first row is skipped, because it may contain units.
            absent.append(label)
            first_absent_row = row if first_absent_row is None else first_absent_row
        elif matches and any(
            cells[row] != cells[rows_by_column[matches[0]]] for cells in design_texts
        ):
            raise _SheetMismatchError(
                f'{sheet.format_location(row)}: "{label}" is listed twice. Keep one row for it.'
            )
    if first_absent_row is not None and unlisted:
        # With unlisted samples in the table, the labels may be typos.
        verb = "is not a column" if len(absent) == 1 else "are not columns"
        raise _SheetMismatchError(
            f"{sheet.format_location(first_absent_row)}: {format_names(absent, 12)} {verb} of "
            f"{table.name}, and the sheet lacks "
            f"{format_names(column.name for column in unlisted)}. Correct the names, or omit the "
            "rows with --where.",
            *[("where", f"{key_name}!={label}") for label in absent if key_name],
        )
    for label, matches in compress(zip(texts[key_column], key_matches, strict=True), is_used):
        if not all(column in rows_by_column for column in matches):
            raise _SheetMismatchError(
                f'{table.name} has {len(matches)} columns "{label}", but {sheet.name} does not. '
                "Give each a row, in the table's order, or give the columns unique names."
            )
    column_names = [
        column.name or f"column {number}" for number, column in enumerate(sheet.columns, 1)
    ]
    cells_by_name: dict[str, list[str]] = {}
    for column_name, cells in zip(column_names, texts.values(), strict=True):
        if cells_by_name.setdefault(column_name, cells) != cells and column_name not in NON_DESIGN:
            raise _SheetMismatchError(
                f'{sheet.name} has two columns "{column_name}". Rename or remove one.'
            )
    table.notes += [note for note in sheet.notes if note[0] < logging.WARNING]
    if absent:
        table.add_warning(
            f"{sheet.name} lists samples that {table.name} lacks: {format_names(absent)}."
        )
    listed_columns = [column for column in columns if column in rows_by_column]
    metadata = {
        column_name: [texts[column][rows_by_column[sample]] for sample in listed_columns]
        for column_name, column in zip(column_names, sheet.columns, strict=True)
        if column is not key_column or column_name in TIME
    }
    table.drop_columns(omitted)
    return MatchedSheet(sheet.name, listed_columns, metadata)


def filter_rows(metadata: SampleMetadata, filters: Sequence[str], source: str) -> Bools:
    """Return a mask of the rows of `metadata` that pass all `filters`, the values of --where."""
    names, masks = list(metadata), []
    for expression in filters:
        requested, _, text = expression.partition("=")
        name = names[find_name_index(requested.removesuffix("!").strip(), names, source, "--where")]
        keys = list(map(_normalise_label, metadata[name]))
        values = [text] if _normalise_label(text) in keys else text.split(",")
        if unknown := [value for value in values if _normalise_label(value) not in keys]:
            raise _SheetMismatchError(
                f'{source}: column "{name}" has no value {format_names(unknown)} for --where. '
                f"Choose from {format_names(dict.fromkeys(metadata[name]), 20)}."
            )
        masks.append(np.isin(keys, list(map(_normalise_label, values))) != requested.endswith("!"))
    is_selected: Bools = np.all(masks, axis=0)
    if not is_selected.any():
        raise _SheetMismatchError(
            f"No row of {source} passes every --where of {format_names(filters)}. To accept "
            "several values of a column, list them, as in COL=A,B."
        )
    return is_selected


def _normalise_label(label: str) -> str:
    """Return a key that is equal for WT and wt, and for 6 and 6.0."""
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", label.strip().casefold())


def _select_rows(
    sheet: RawTable, labels: list[str], table: RawTable, options: ReadOptions
) -> Bools:
    """Return a mask of the rows that pass --where and are not blanks, pools or dropped samples."""
    metadata = {column.name: column.to_strings().tolist() for column in sheet.columns}
    is_selected = np.ones(len(labels), dtype=bool)
    if options.where:
        is_selected = filter_rows(metadata, options.where, sheet.name)
        table.add_note(f"{sheet.name}: --where selects {is_selected.sum()} of {len(labels)} rows.")
    time_columns = [
        cells
        for name, cells in metadata.items()
        if (normalise_name(name) == normalise_name(options.time) if options.time else name in TIME)
    ]
    # "Blank" may also name a control group, so a row that has a time is kept.
    is_non_sample = is_selected & np.array(
        [
            any(
                cells[row] in NON_SAMPLE or cells[row].casefold() in MISSING_LABELS
                for cells in time_columns
            )
            and not any(
                re.match(r"\D{0,9}\d", cells[row]) and cells[row] not in NON_SAMPLE
                for cells in time_columns
            )
            and any(cells[row] in NON_SAMPLE for cells in metadata.values())
            and not any(cells[row] in options.stages for cells in time_columns)
            for row in range(len(labels))
        ],
        dtype=bool,
    )
    if is_non_sample.any():
        table.add_note(
            f"{sheet.name}: left out as blanks, pools or dropped samples, which have no time: "
            f"{format_names(dict.fromkeys(compress(labels, is_non_sample)), 12)}."
        )
    return is_selected & ~is_non_sample


def _match_by_position(sheet: RawTable, table: RawTable, options: ReadOptions) -> MatchedSheet:
    """Match a sheet that has no sample ids to the samples of `table`, in their order."""
    metadata = {
        column.name or f"column {number}": column.to_strings().tolist()
        for number, column in enumerate(sheet.columns, 1)
    }
    row_count = len(sheet.line_numbers)
    id_columns = [
        labels
        for name, labels in metadata.items()
        if name in SAMPLE
        or not (
            is_design_column_name(name)
            or name in NON_DESIGN
            or len(set(labels)) < row_count
            or all(map(is_number_like, labels))
        )
    ]
    if id_columns or not (options.time or any(name in TIME for name in metadata)):
        raise _build_no_match_error(sheet.name, (id_columns or [*metadata.values()])[0], table)
    if len(table.samples) != row_count == len(table.line_numbers) and not has_row_labels(table):
        transposed = transpose_table(table, [])
        table.columns, table.id = transposed.columns, transposed.id
        table.line_numbers = transposed.line_numbers
        table.notes = [note for note in table.notes if " ids" not in note[1]]
        table.add_note(f"{table.name} has as many rows as {sheet.name}, so its rows are samples.")
    samples = table.samples
    if len(samples) != row_count:
        hint = " If its samples are rows, pass --transpose." * (
            row_count == len(table.line_numbers)
        )
        raise InputError(
            f"{sheet.name} has no column of sample names, and its {row_count} rows cannot be "
            f"matched in order to the {len(samples)} samples of {table.name}. Add a column with "
            f"their names, such as {format_names([samples[0].name])}.{hint}"
        )
    table.add_warning(
        f"{sheet.name} has no column of sample names, so its rows are matched to the samples in "
        f'order, from "{samples[0].name}" to "{samples[-1].name}".'
    )
    is_used = _select_rows(sheet, [column.name for column in samples], table, options)
    table.drop_columns(list(compress(samples, ~is_used)))
    metadata = {name: list(compress(labels, is_used)) for name, labels in metadata.items()}
    return MatchedSheet(sheet.name, table.samples, metadata)


def _build_no_match_error(name: str, labels: list[str], table: RawTable) -> InputError:
    hint = "Add a column with the table's sample names."
    if set(labels) <= set(table.get_ids()):
        hint = "The table has its samples in rows; pass --transpose."
    return InputError(
        f"{name} names none of the samples of {table.name}: it has {format_names(labels, 3)}, and "
        f"the table has {format_names((column.name for column in table.samples), 3)}. {hint}"
    )


def _normalise_sample_name(name: str) -> str:
    """Normalise `name`, removing the X that R prepends to a name that starts with a digit."""
    return re.sub(r"^x(?=\d)", "", normalise_name(name))


def _split_stem(name: str) -> tuple[str, ...]:
    """Return the words and numbers of a file's stem, which ``S-1`` and ``bam/S1.bam`` share."""
    return tuple(re.findall(r"\d+|[^\W\d]+", _normalise_sample_name(_PATH_AFFIXES.sub("", name))))
