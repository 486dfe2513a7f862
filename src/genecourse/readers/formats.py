"""Detect the format of a grid and call its reader; remove non-gene rows from generic tables."""

import re
from itertools import takewhile

import numpy as np

from genecourse.errors import InputError
from genecourse.readers.cdt import read_pcl_or_cdt
from genecourse.readers.cells import Grid, format_cell
from genecourse.readers.gct import read_gct
from genecourse.readers.geo import read_series_matrix, read_soft
from genecourse.readers.headers import read_grid
from genecourse.readers.labels import REPLICATE, SUMMARY, TOTAL, NamePattern
from genecourse.readers.options import ReadOptions
from genecourse.readers.proteomics import (
    is_diann_report,
    is_perseus,
    pivot_diann_report,
    read_perseus,
    select_intensities,
)
from genecourse.readers.quantifiers import (
    check_read_summary,
    drop_unassigned_reads,
    read_htseq_counts,
    read_star_counts,
    select_quantifier_column,
)
from genecourse.readers.raw_table import RawTable
from genecourse.text import format_names

_MIN_ROWS_FOR_SUM_CHECK = 20
# Excludes tp, rep, set and min, which are also gene names.
_METADATA_ROW_NAMES = NamePattern(
    "time( points?)?( (h|hrs?|hours|min|minutes|d|days))?|(hour|day|week|minute|replicate)s?"
    "|size factors?|batch|condition|group|lib(rary)? size"
)


def read_format(grid: Grid, options: ReadOptions) -> RawTable:
    """Read `grid` with the reader for its format, which is detected from the content."""
    first_row = grid.get_row(0) if len(grid) else [""]
    if re.match(r"!(Series|Sample)_\w+$|!series_matrix", first_row[0]):
        return read_series_matrix(grid, options)
    if re.match(r"\^[A-Z]+ *=", first_row[0]):
        return read_soft(grid, options)
    if first_row[0] in ("#1.2", "#1.3") and len(grid) > 2:
        return read_gct(grid, options)
    if (
        first_row[0] == "GID"
        or "GWEIGHT" in first_row
        or (len(grid) > 1 and grid.get_row(1)[0] == "EWEIGHT")
    ):
        return read_pcl_or_cdt(grid, options)
    if is_perseus(grid):
        return read_perseus(grid, options)
    if first_row[0] == "N_unmapped" and len(first_row) == 4:
        return read_star_counts(grid, options)
    if re.fullmatch(r"NODE\d+X", first_row[0]):
        raise InputError(
            f"{grid.name} is a TreeView tree and contains no values. Pass its .cdt file."
        )
    if table := read_htseq_counts(grid, options):
        return table
    table = read_grid(grid, options)
    check_read_summary(table)
    _extract_metadata_rows(table)
    drop_unassigned_reads(table)
    _drop_summary_rows(table)
    return interpret_program_output(table, options)


def interpret_program_output(table: RawTable, options: ReadOptions) -> RawTable:
    """Select the ids and samples of `table` if its headers are those of a known program."""
    if is_diann_report(table.names):
        return pivot_diann_report(table, options)
    select_intensities(table, options, [])
    select_quantifier_column(table, options)
    return table


def _extract_metadata_rows(table: RawTable) -> None:
    """Move leading rows of times, batches and the like into the sample metadata."""
    labels: list[str] = []
    for label in map(format_cell, table.columns[0].cells[:-1]):
        if not (label in _METADATA_ROW_NAMES or (labels and label in REPLICATE)):
            break
        labels.append(label)
    for column in table.columns[1:]:
        column.metadata = dict(zip(labels, map(format_cell, column.cells), strict=False))
    if labels:
        table.drop_rows(np.arange(len(table.line_numbers)) < len(labels))
        table.add_note(
            f"{table.name}: the rows {format_names(labels)} are read as sample metadata."
        )


def _drop_summary_rows(table: RawTable) -> None:
    """Drop leading or trailing rows of totals, statistics and unassigned read counts."""
    row_count = len(table.line_numbers)
    outer_rows = sorted({*range(min(4, row_count)), *range(max(row_count - 8, 0), row_count)})
    labels = {
        row: next(filter(None, (format_cell(column.cells[row]) for column in table.columns)), "")
        for row in outer_rows
    }
    footer_rows = list(
        takewhile(lambda row: labels[row] in TOTAL or labels[row] in SUMMARY, outer_rows[:0:-1])
    )
    if not any(labels[row] in TOTAL for row in footer_rows):
        footer_rows = []
    summary_rows = [
        row
        for row in outer_rows
        if row in footer_rows
        or (row >= max(row_count - 2, 1) and labels[row] in TOTAL)
        or (row in (0, row_count - 1) and _is_total_row(table, row))
    ]
    if 0 < len(summary_rows) < row_count:
        table.drop_rows(np.isin(np.arange(row_count), summary_rows))
        table.add_warning(
            f"{table.name}: excluded summary rows: {format_names(map(labels.get, summary_rows))}."
        )


def _is_total_row(table: RawTable, row: int) -> bool:
    """Return whether `row` equals the sum of the other rows in every numeric column."""
    columns = [column.cells for column in table.columns if column.cells.dtype != object]
    with np.errstate(all="ignore"):
        is_total = (
            cells[row] and abs(np.nansum(cells) / cells[row] - 2) < 1e-5 for cells in columns
        )
        return (
            len(table.line_numbers) >= _MIN_ROWS_FOR_SUM_CHECK
            and len(columns) > 1
            and all(is_total)
        )
