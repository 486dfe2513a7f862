"""Read a list of gene ids, or the significant ids of a differential expression table."""

import logging
import re

import numpy as np

from genecourse.errors import InputError
from genecourse.options import DEFAULT_FDR
from genecourse.readers import files
from genecourse.readers.cells import Grid, NumberFormat, is_number_like
from genecourse.readers.column_roles import find_id_column
from genecourse.readers.gene_files import (
    LIST_COLUMN_NAMES,
    MISSING_VALUES,
    is_gene_column_name,
    is_row_number_column,
    iterate_data_rows,
    load_largest_grid,
)
from genecourse.readers.headers import read_grid
from genecourse.readers.labels import TOTAL
from genecourse.readers.options import ReadOptions
from genecourse.readers.raw_table import Column, RawTable
from genecourse.stats.significance import adjust_p_values
from genecourse.text import format_count, format_names

logger = logging.getLogger(__name__)

# The headers of DESeq2, edgeR, limma and sleuth, and those that users rename them to.
_ADJUSTED_P_COLUMN = re.compile(r"padj|fdr|adj(usted)?p(val(ue)?)?|pval(ue)?adj|padjust|qval(ue)?")
_RAW_P_COLUMN = re.compile(r"pval(ue)?")
_FOLD_CHANGE_COLUMN = re.compile(r"log2?(fc|foldchange).*")
_BULLET = re.compile(r"\d+[.)]|[-*•]")
# A vector of strings as R or Python source code or output.
_VECTOR_LITERAL = re.compile(r"""(c\(|\[|\[1\])\s*(["']).*\2\s*[])]?""", re.DOTALL)


def read_gene_list(path: files.FilePath, *, fdr: float = DEFAULT_FDR) -> list[str]:
    """Read a list of gene ids.

    Parameters
    ----------
    path : str or path-like
        Text file or workbook with one id per line, several ids per line, an R or Python vector, or
        a table with an id column.
    fdr : float
        Of a DESeq2, edgeR or limma result table, only the rows with an adjusted p-value of at most
        `fdr` are read. The count is logged.

    Returns
    -------
    list of str
        Distinct ids, in order of first occurrence.

    Raises
    ------
    InputError
        If the file contains no ids, or a result table has no significant row.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "genes.txt")
    ...     _ = path.write_text("Fos, Egr1, Jun, Fos")
    ...     read_gene_list(path)
    ['Fos', 'Egr1', 'Jun']
    """
    grid = load_largest_grid(path)
    if any(map(_is_test_result_header, map(grid.get_row, range(min(len(grid), 20))))):
        return _read_significant_ids(grid, fdr)
    ids = [gene for gene in _extract_ids(grid, list(iterate_data_rows(grid))) if gene]
    # A title may precede the header.
    first_index = next(
        (index for index, gene in enumerate(ids) if " " not in gene or is_gene_column_name(gene)),
        0,
    )
    ids = ids[first_index + 1 :] if ids and is_gene_column_name(ids[first_index]) else ids
    if not ids:
        raise InputError(f"{grid.name} lists no genes. Put one id on each line.")
    return list(dict.fromkeys(ids))


def _extract_ids(grid: Grid, rows: list[list[str]]) -> list[str]:
    """Detect the layout of a gene list and return its ids, possibly with a title and header."""
    if literal := _VECTOR_LITERAL.fullmatch("".join(map(grid.get_line, range(len(grid)))).strip()):
        return re.findall(f"{literal[2]}(.*?){literal[2]}", literal[0])
    if len(rows) == 1:
        return " ".join(rows[0][bool(_BULLET.fullmatch(rows[0][0])) :]).split()
    multi_cell_rows = [row for row in rows if len(row) > 1]
    if 2 * len(multi_cell_rows) <= len(rows):
        return [cell for row in rows for cell in row]
    is_numbered = any(
        all(row[0] == str(number) for number, row in enumerate(multi_cell_rows, start))
        for start in (0, 1)
    )
    if is_numbered or all(_BULLET.fullmatch(row[0]) for row in multi_cell_rows):
        return [cell for row in rows for cell in row[len(row) > 1 :] if not _is_score(cell)]
    is_space_separated = grid.separator == " "
    has_header = any(is_gene_column_name(cell) for row in rows[:5] for cell in row)
    if (
        is_gene_column_name(rows[0][-1])
        if is_space_separated
        else has_header or len(rows[0]) < len(rows[1]) or not rows[0][0]
    ):
        return _read_id_column(grid)
    if any(map(is_number_like, rows[1][1:])) and not rows[1][0].isdigit():
        return [row[0] for row in rows]
    if is_space_separated and (len({len(row) for row in rows[:-1]}) > 1 or len(rows[0]) < 3):
        # The ids contain spaces.
        return [" ".join(row) for row in rows]
    if grid.separator in ("\t", "") and all(len(row) == len(rows[0]) and row[0] for row in rows):
        return [row[0] for row in rows]
    # One list wrapped over several lines, or several lists in adjacent columns.
    return [cell for row in rows for cell in row if not _is_score(cell)]


def _find_header_index(pattern: re.Pattern[str], header: list[str]) -> int | None:
    """Return the index of the first name that matches `pattern`, ignoring case and punctuation."""
    names = (re.sub(r"[^a-z\d]", "", name.lower()) for name in header)
    return next((index for index, name in enumerate(names) if pattern.fullmatch(name)), None)


def _is_test_result_header(header: list[str]) -> bool:
    """Return whether `header` has two of: adjusted p-values, p-values and fold changes."""
    patterns = (_ADJUSTED_P_COLUMN, _RAW_P_COLUMN, _FOLD_CHANGE_COLUMN)
    return sum(_find_header_index(pattern, header) is not None for pattern in patterns) >= 2


def _parse_p_values(table: RawTable, column: Column) -> np.ndarray:
    # No p-value has a thousands separator, so a comma is a decimal separator.
    cells = np.array([cell.replace(",", ".") for cell in column.to_strings()], dtype=object)
    p_values, error = NumberFormat(MISSING_VALUES).parse_column(cells)
    is_invalid = (p_values < 0) | (p_values > 1)
    if error or is_invalid.any():
        row = error[0] if error else int(is_invalid.argmax())
        raise InputError(
            f'{table.name}, {table.row_noun} {table.line_numbers[row]}, column "{column.name}": '
            f"{format_names([cells[row]])} is not a p-value from 0 to 1. Correct it, or pass only "
            "the ids."
        )
    return p_values


def _read_significant_ids(grid: Grid, fdr: float) -> list[str]:
    """Return the ids of the rows of a differential expression table that pass `fdr`."""
    table = read_grid(grid, ReadOptions(), as_text=True)
    if (index := _find_header_index(_ADJUSTED_P_COLUMN, table.names)) is not None:
        adjusted_p, label = _parse_p_values(table, table.columns[index]), table.names[index]
    elif (index := _find_header_index(_RAW_P_COLUMN, table.names)) is not None:
        adjusted_p = adjust_p_values(_parse_p_values(table, table.columns[index]))
        label = f"{table.names[index]}, adjusted by Benjamini-Hochberg,"
    else:
        raise InputError(f"{grid.name} has text above its header. Remove it, or pass only the ids.")
    column: Column | None = table.columns[0]
    # R writes the ids as row names, under an empty header.
    if table.names[0] or is_row_number_column(table.columns[0]):
        candidates = table.columns[not table.names[0] :]
        column = find_id_column(table, ReadOptions(), candidates)
    if column is None or any(map(_is_score, column.to_strings()[:20])):
        raise InputError(f"{grid.name} has test results, but no column of gene ids. Add one.")
    ids = list(dict.fromkeys(filter(None, column.to_strings()[adjusted_p <= fdr])))
    if not ids:
        raise InputError(
            f"None of the {len(adjusted_p):,} rows of {grid.name} has {label} at most {fdr:g}. "
            "Raise --fdr, or pass only the ids."
        )
    logger.info(
        f"{grid.name} is a table of test results: took the {format_count(len(ids), 'gene')} with "
        f"{label} at most {fdr:g} (--fdr), of {len(adjusted_p):,} rows. To take every row, pass "
        "only the ids."
    )
    return ids


def _is_score(cell: str) -> bool:
    return is_number_like(cell) and not cell.isdigit()


def _read_id_column(grid: Grid) -> list[str]:
    table = read_grid(grid, ReadOptions(), as_text=True)
    list_columns = [column for column in table.columns if column.name in LIST_COLUMN_NAMES]
    column = (
        list_columns[0]
        if list_columns and len(table.columns) == 2
        else find_id_column(table, ReadOptions())
    )
    ids = (column or table.columns[-1]).to_strings().tolist()
    return ids[:-1] if ids[-1] in TOTAL else ids
