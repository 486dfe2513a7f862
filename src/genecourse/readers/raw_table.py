"""The mutable table that readers build, and the join of several such tables by gene id."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, cast

import numpy as np
import pandas as pd

from genecourse.arrays import Bools, Floats, Ints
from genecourse.data.table import Source, Table
from genecourse.errors import InputError
from genecourse.readers.cells import NumberFormat, find_lost_decimal_point, format_cell
from genecourse.readers.times import find_time_tokens
from genecourse.runtime.resources import map_in_parallel, split_range
from genecourse.text import format_names

logger = logging.getLogger(__name__)

_COPY_BLOCK_ROWS = 2048
_FILE_SUFFIX = re.compile(r"([_.]?ReadsPerGene\.out)?(\.[A-Za-z][A-Za-z0-9]*)?(\.(gz|bz2|xz))?$")


@dataclass(eq=False)
class Column:
    """One column of the input.

    Attributes
    ----------
    name : str
        Header of the column. Empty if it has none.
    cells : ndarray of shape (n_rows,)
        Floats, or the unparsed cells as objects.
    values : ndarray of shape (n_rows,) or None
        Parsed values if the column is a sample, else None.
    error : str
        Message for the first invalid cell. Raised only if the column remains a sample.
    metadata : dict of str to str
        Sample metadata from the file, such as the title or time.
    merged_names : tuple of str
        Names of the technical replicates that were merged into `values`.
    file_label : str
        Name of the sample's file or worksheet, if several were joined and `name` lacks it.
    """

    name: str
    cells: np.ndarray
    values: Floats | None = None
    error: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    merged_names: tuple[str, ...] = ()
    file_label: str = ""

    def to_strings(self) -> np.ndarray:
        """Return the cells as stripped strings."""
        is_all_strings = pd.api.types.infer_dtype(self.cells, skipna=False) == "string"
        convert: Any = str.strip if is_all_strings else format_cell
        return np.fromiter(map(convert, self.cells.tolist()), object, len(self.cells))

    def is_empty_sample(self) -> bool:
        """Return whether the column is a sample in which every value is missing."""
        return self.values is not None and not self.error and bool(np.isnan(self.values).all())

    def get_blank_mask(self) -> Bools:
        """Return a mask of the empty cells."""
        return self.to_strings() == "" if self.cells.dtype == object else np.isnan(self.cells)


@dataclass(eq=False)
class RawTable:
    """A table during reading: columns in file order, of which some are samples.

    Attributes
    ----------
    name : str
        Name of the input, for messages.
    columns : list of Column
        All columns, including `id`.
    number_format : NumberFormat
        Format with which sample columns are parsed.
    line_numbers : sequence of int
        1-based number of each row in the file.
    row_noun : {"line", "row"}
        Term for a row in messages: "line" for a text file.
    id : Column or None
        Column of gene ids.
    excluded : ndarray of shape (n_rows,) or None
        Mask of the rows that must not be clustered, such as decoy proteins.
    sources : list of Source
        Files that were read.
    notes : list of (int, str)
        Logging level and text of each pending message.
    value_hint : str or None
        Value type that the format or a header states; see `Table`.
    """

    name: str
    columns: list[Column]
    number_format: NumberFormat
    line_numbers: Sequence[int] | Ints
    row_noun: str = "row"
    id: Column | None = None
    excluded: Bools | None = None
    sources: list[Source] = field(default_factory=list)
    notes: list[tuple[int, str]] = field(default_factory=list)
    value_hint: str | None = None

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def samples(self) -> list[Column]:
        return [column for column in self.columns if column.values is not None]

    def copy(self) -> RawTable:
        """Return a table that shares the cells, but whose roles and notes change independently."""
        copies = {column: replace(column) for column in self.columns}
        return replace(
            self,
            columns=list(copies.values()),
            id=self.id and copies.get(self.id, self.id),
            sources=list(self.sources),
            notes=list(self.notes),
        )

    def format_location(self, row: int) -> str:
        return f"{self.name}, {self.row_noun} {self.line_numbers[row]}"

    def add_note(self, message: str, level: int = logging.INFO) -> None:
        self.notes.append((level, message))

    def add_warning(self, message: str) -> None:
        self.add_note(message, logging.WARNING)

    def get_ids(self) -> np.ndarray:
        """Return the gene ids, or the row numbers from 1 if there is no id column."""
        if self.id is None:
            return np.arange(1, len(self.line_numbers) + 1).astype(str).astype(object)
        return self.id.to_strings()

    def parse_sample(self, column: Column) -> None:
        """Parse `column` as a sample, and record its first invalid cell in `column.error`."""
        column.values, invalid_cell = self.number_format.parse_column(column.cells)
        if invalid_cell := invalid_cell or (
            find_lost_decimal_point(column.cells) if self.row_noun == "row" else None
        ):
            row, message = invalid_cell
            column.error = f'{self.format_location(row)}, column "{column.name}": {message}'

    def set_samples(self, samples: Sequence[Column], id_index: int = 0) -> None:
        """Set the sample and id columns, for a format that defines them."""
        if not samples:
            raise InputError(f"{self.name} has no sample columns. Export it again.")
        self.id = self.columns[id_index]
        for column in samples:
            self.parse_sample(column)

    def drop_rows(self, mask: Bools) -> None:
        self.line_numbers = np.asarray(self.line_numbers)[~mask]
        for column in self.columns:
            column.cells = column.cells[~mask]

    def drop_columns(self, columns: Collection[Column]) -> None:
        dropped = set(columns)
        self.columns = [column for column in self.columns if column not in dropped]

    def validate_samples(self) -> None:
        """Raise InputError for the first sample that has an invalid cell."""
        if error := next((column.error for column in self.samples if column.error), None):
            raise InputError(error)

    def build_table(self) -> Table:
        """Validate the samples, log the pending notes and build the `Table`."""
        self.validate_samples()
        samples = self.samples
        annotation_columns = [
            column for column in self.columns if column.values is None and column is not self.id
        ]
        names = _make_unique([column.name or "unnamed" for column in annotation_columns])
        annotations = pd.DataFrame(
            {
                name: column.to_strings()
                for name, column in zip(names, annotation_columns, strict=True)
            },
            index=pd.RangeIndex(len(self.line_numbers)),
        )
        indices = {
            column: index for index, column in enumerate([self.id, *annotation_columns, *samples])
        }
        for level, message in self.notes:
            logger.log(level, "%s", message)
        return Table(
            _stack_columns([column.values for column in samples]),
            pd.Index(self.get_ids(), name=self.id.name or None if self.id else None),
            tuple(column.name for column in samples),
            annotations,
            tuple(self.sources),
            tuple(message for _, message in self.notes),
            tuple((column.name, indices[column]) for column in self.columns),
            self.excluded,
            self.value_hint,
        )


def count_previous_occurrences(labels: Sequence[object] | np.ndarray) -> np.ndarray:
    """Return, for each label, the number of equal labels before it."""
    series = pd.Series(cast(Any, labels))
    return series.groupby(pd.factorize(series)[0]).cumcount().to_numpy()


def join_tables(
    tables: list[RawTable], labels: list[str] | None = None, force_prefix: bool = False
) -> RawTable:
    """Outer-join `tables` by gene id, in order of first occurrence. Absent values are NaN.

    If sample names repeat across tables, or with `force_prefix`, they are prefixed with `labels`,
    which default to the file names.
    """
    _check_duplicate_files(tables)
    _disambiguate_sample_names(tables, labels or _derive_file_labels(tables), force_prefix)
    ids, row_indices = _align_ids(tables)
    first = tables[0]
    id_column = Column(first.id.name if first.id else "", ids)
    other_names = tables[1].name if len(tables) == 2 else f"{len(tables) - 1} more files"
    name = f"{first.name} and {other_names}"
    joined = RawTable(name, [id_column], first.number_format, range(1, len(ids) + 1), id=id_column)
    if len({table.value_hint for table in tables}) == 1:
        joined.value_hint = first.value_hint
    annotations: dict[str, Column] = {}
    for table, indices in zip(tables, row_indices, strict=True):
        joined.sources += table.sources
        joined.notes += [note for note in table.notes if note not in joined.notes]
        if absent_count := len(ids) - len(indices):
            joined.add_warning(
                f"{table.name} lacks {absent_count:,} of the {len(ids):,} ids, which get missing "
                "values."
            )
        if table.excluded is not None:
            joined.excluded = (
                np.zeros(len(ids), bool) if joined.excluded is None else joined.excluded
            )
            joined.excluded[indices] |= table.excluded
        for column in table.columns:
            if column.values is not None:
                values = np.full(len(ids), np.nan)
                values[indices] = column.values
                joined.columns.append(replace(column, cells=values, values=values))
            elif column is not table.id:
                if column.name not in annotations:
                    annotations[column.name] = Column(column.name, np.full(len(ids), "", object))
                    joined.columns.append(annotations[column.name])
                cells = annotations[column.name].cells
                cells[indices] = np.where(cells[indices] == "", column.to_strings(), cells[indices])
    return joined


def _stack_columns(columns: list[Any]) -> Floats:
    """Stack `columns` into a row-major matrix, copying in cache-sized blocks."""
    matrix = np.empty((len(columns[0]), len(columns)))

    def copy_block(span: tuple[int, int]) -> None:
        rows = slice(*span)
        matrix[rows] = np.array([column[rows] for column in columns]).T

    map_in_parallel(copy_block, split_range(len(matrix), _COPY_BLOCK_ROWS))
    return matrix


def _make_unique(names: list[str]) -> list[str]:
    """Append " (2)", " (3)" and so on to repeated names."""
    unique_names: dict[str, None] = {}
    for name in names:
        candidate, copy_number = name, 1
        while candidate in unique_names:
            copy_number += 1
            candidate = f"{name} ({copy_number})"
        unique_names[candidate] = None
    return list(unique_names)


def _check_duplicate_files(tables: list[RawTable]) -> None:
    names_by_checksum: dict[str, str] = {}
    for source in (source for table in tables for source in table.sources):
        if source.sha256 in names_by_checksum:
            raise InputError(
                f"{names_by_checksum[source.sha256]} and {source.name} have the same content, and "
                "a copy is not a replicate. Pass each file once."
            )
        names_by_checksum[source.sha256] = source.name


def _disambiguate_sample_names(
    tables: list[RawTable], labels: list[str], force_prefix: bool
) -> None:
    """Rename samples whose names repeat across `tables`, using one of `labels` per table."""
    headers = Counter(
        name for table in tables for name in {column.name for column in table.samples}
    )
    needs_prefix = force_prefix or max(headers.values()) > 1
    is_per_sample = all(len(table.samples) == 1 for table in tables)
    # featureCounts may name the column by an accession, while the file name has the time.
    only_labels_have_times = (
        is_per_sample
        and all(map(find_time_tokens, labels))
        and not all(map(find_time_tokens, headers))
    )
    for table, label in zip(tables, labels, strict=True):
        for column in table.samples:
            if needs_prefix:
                column.name = (
                    label if is_per_sample and len(headers) == 1 else f"{label}/{column.name}"
                )
            elif only_labels_have_times:
                column.metadata.setdefault("title", label)
            else:
                column.file_label = label


def _derive_file_labels(tables: list[RawTable]) -> list[str]:
    """Label each table by its file name, adding directory names if the file names repeat."""
    paths = [
        PurePath(table.sources[0].name if table.sources else f"rep{number}")
        for number, table in enumerate(tables, 1)
    ]
    labels = [_FILE_SUFFIX.sub("", path.name, count=1) for path in paths]
    if len(set(labels)) < len(labels):
        # For example, salmon writes <sample>/quant.sf.
        directories = [
            parts
            for parts in zip(*(path.parent.parts[::-1] for path in paths), strict=False)
            if len(set(parts)) > 1
        ]
        stems = [tuple(labels)] * (len(set(labels)) > 1)
        parts_by_table = zip(*directories[::-1], *stems, strict=True)
        labels = ["_".join(parts) for parts in parts_by_table] or labels
    return labels


def _align_ids(tables: list[RawTable]) -> tuple[np.ndarray, list[Ints]]:
    """Return the union of the ids and, for each table, the index of its rows in that union."""
    ids_by_table = [table.get_ids() for table in tables]
    if all(np.array_equal(ids_by_table[0], ids) for ids in ids_by_table[1:]):
        return ids_by_table[0], [np.arange(len(ids_by_table[0]))] * len(ids_by_table)
    for table, ids in zip(tables, ids_by_table, strict=True):
        if table.id is None:
            raise InputError(f"{table.name} has no ids to join the files by. Add a column of ids.")
        if (duplicates := count_previous_occurrences(ids)).any():
            raise InputError(
                f"{table.format_location(int(duplicates.argmax()))}: the id "
                f'"{ids[duplicates.argmax()]}" repeats, and the files list their ids differently, '
                "so its rows cannot be paired. Give the files the same rows in the same order, or "
                "choose unique ids with --id."
            )
        if ids is not ids_by_table[0] and not pd.Index(ids).isin(ids_by_table[0]).any():
            raise InputError(
                f"{table.name} shares no id with {tables[0].name}: it has {format_names(ids[:2])}, "
                f"not {format_names(ids_by_table[0][:2])}. Choose the same type of id in each, "
                "with --id."
            )
    codes, ids = pd.factorize(np.concatenate(ids_by_table))
    return ids, np.split(codes, np.cumsum([len(table_ids) for table_ids in ids_by_table])[:-1])
