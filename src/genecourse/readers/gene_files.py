"""Loading and column checks shared by the readers of gene sets and gene lists."""

from collections.abc import Iterator

from genecourse.errors import InputError
from genecourse.readers import files
from genecourse.readers.cells import Grid, list_missing_values
from genecourse.readers.labels import ID, NAME, NamePattern
from genecourse.readers.options import ReadOptions
from genecourse.readers.parsers import iterate_grids
from genecourse.readers.raw_table import Column

MISSING_VALUES = list_missing_values(ReadOptions())

LIST_COLUMN_NAMES = NamePattern("x|(gene|id) list|(my|selected|de) genes")


def load_largest_grid(path: files.FilePath) -> Grid:
    file = files.load_file(path)
    if file.container_type not in ("text", "workbook"):
        raise InputError(f"{file.name} is {file.container_type}. Save the genes as text or xlsx.")
    grid = max(iterate_grids(file, ReadOptions()), key=len, default=None)
    if not grid:
        raise InputError(f"{file.name} is empty. Export or download it again.")
    return grid


def iterate_data_rows(grid: Grid) -> Iterator[list[str]]:
    """Yield the rows that are not comments, without trailing empty cells."""
    for row in map(grid.get_row, range(len(grid))):
        while len(row) > 1 and not row[-1]:
            row.pop()
        if not row[0].startswith(("!", "#", "```")):
            yield row


def is_gene_column_name(cell: str) -> bool:
    """Return whether `cell` names a column of genes. X and spoT are gene names."""
    return (cell in ID or cell in NAME or cell in LIST_COLUMN_NAMES) and cell not in ("X", "spoT")


def is_row_number_column(column: Column) -> bool:
    """Return whether `column` is a permutation of 0 or 1 to its length, as R and pandas write."""
    cells = set(column.to_strings())
    return any(cells == set(map(str, range(start, start + len(column.cells)))) for start in (0, 1))
