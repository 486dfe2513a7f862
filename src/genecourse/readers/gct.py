"""Read GCT 1.2 and 1.3 files."""

import re

from genecourse.errors import InputError
from genecourse.readers.cells import Grid
from genecourse.readers.headers import extract_table
from genecourse.readers.options import ReadOptions
from genecourse.readers.raw_table import RawTable
from genecourse.text import format_names


def read_gct(grid: Grid, options: ReadOptions) -> RawTable:
    """Read a GCT file and check its declared dimensions.

    Line 2 gives the numbers of rows and samples and, in version 1.3, the numbers of annotation
    columns and of sample metadata rows.
    """
    sizes = [cell for cell in grid.get_row(1) if cell]
    if len(sizes) not in (2, 4) or not all(re.fullmatch(r"[0-9]{1,9}", size) for size in sizes):
        raise InputError(
            f"{grid.name}, {grid.row_noun} {grid.line_numbers[1]} should give the numbers of rows "
            f"and samples, but has {format_names(sizes)}. Correct it, or remove the first two "
            "lines."
        )
    row_count, sample_count, annotation_count, metadata_row_count = [*map(int, sizes), 1, 0][:4]
    header = grid.get_row(2)
    table = extract_table(
        grid, header, range(min(3 + metadata_row_count, len(grid)), len(grid)), options
    )
    samples = table.columns[1 + annotation_count :]
    if (len(table.line_numbers), len(samples)) != (row_count, sample_count):
        raise InputError(
            f"{grid.name} declares {row_count:,} rows × {sample_count} samples but contains "
            f"{len(table.line_numbers):,} × {len(samples)}. If it was edited, correct its second "
            "line; if not, it is truncated."
        )
    for row in map(grid.get_row, range(3, 3 + metadata_row_count)):
        for column, label in zip(samples, row[1 + annotation_count :], strict=False):
            column.metadata[row[0]] = label
    table.set_samples(samples)
    return table
