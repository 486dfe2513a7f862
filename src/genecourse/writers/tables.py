"""Write tables as delimited text, Excel workbooks or Parquet."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from genecourse.data.table import Table
from genecourse.errors import InputError, TooLargeError
from genecourse.readers.files import import_optional_module
from genecourse.results.delimited_text import write_delimited_text
from genecourse.runtime.atomic_write import OverwritePolicy, PathLike, open_output
from genecourse.runtime.resources import get_available_memory, require_memory
from genecourse.text import escape_surrogates

_EXCEL_MAX_ROWS = 1_048_576
_EXCEL_MAX_COLUMNS = 16_384
_EXCEL_MAX_CELL_LENGTH = 32_767
_WORKBOOK_BYTES_PER_CELL = 200
# A larger sheet takes many seconds to write, and to open in Excel.
_MAX_OPTIONAL_SHEET_CELLS = 3_000_000

# Column widths are in characters, and are estimated from the first rows.
_WIDTH_SAMPLE_ROWS = 200
_NUMBER_WIDTH = 8
_MAX_COLUMN_WIDTH = 50


def write_table(
    table: Table, path: PathLike, overwrite: OverwritePolicy = OverwritePolicy.REPLACE
) -> None:
    """Write the ids, annotations and values of `table` in the input's column order.

    `path` and `overwrite` are as for `write_frame`.
    """
    columns = [
        table.genes.to_numpy(),
        *(column.to_numpy() for _, column in table.annotations.items()),
        *table.values.T,
    ]
    headers = [table.genes.name or "gene", *table.annotations.columns, *table.samples]
    layout = table.layout or tuple((str(header), index) for index, header in enumerate(headers))
    frame = pd.DataFrame({index: columns[index] for _, index in layout}, copy=False)
    frame.columns = pd.Index([header for header, _ in layout])
    write_frame(frame, path, overwrite)


def write_frame(
    frame: pd.DataFrame, path: PathLike, overwrite: OverwritePolicy = OverwritePolicy.REPLACE
) -> None:
    """Write `frame` atomically and without its index, under the `overwrite` policy.

    The extension of `path` selects the format: .csv, .xlsx, .parquet, or otherwise tab-separated
    text. A final .gz compresses text.
    """
    file_name = Path(path).name.lower()
    with open_output(path, overwrite=overwrite) as temporary_path:
        if file_name.endswith(".xlsx"):
            write_workbook({"values": frame}, temporary_path)
        elif file_name.endswith(".parquet"):
            import_optional_module("pyarrow", "parquet", f"Writing {path}")
            if frame.columns.has_duplicates:
                raise InputError(
                    f"{path}: Parquet does not allow duplicate column names. Write CSV instead."
                )
            frame.to_parquet(temporary_path, index=False)
        else:
            write_delimited_text(frame, temporary_path)


def find_sheet_obstacle(shape: tuple[int, int], other_cell_count: int) -> str | None:
    """Return why an optional sheet of `shape` should be left out of a workbook, or None.

    `other_cell_count` is the size of the workbook without it.
    """
    row_count, column_count = shape
    cell_count = row_count * column_count
    if row_count >= _EXCEL_MAX_ROWS:
        return f"its {row_count:,} rows exceed Excel's limit of {_EXCEL_MAX_ROWS - 1:,}"
    if column_count > _EXCEL_MAX_COLUMNS:
        return f"its {column_count:,} columns exceed Excel's limit of {_EXCEL_MAX_COLUMNS:,}"
    if cell_count > _MAX_OPTIONAL_SHEET_CELLS:
        return f"its {cell_count:,} cells exceed the limit of {_MAX_OPTIONAL_SHEET_CELLS:,}"
    if (cell_count + other_cell_count) * _WORKBOOK_BYTES_PER_CELL > get_available_memory():
        return f"its {cell_count:,} cells do not fit in the available memory"
    return None


def write_workbook(sheets: Mapping[str, pd.DataFrame], path: Path) -> None:
    """Write one Excel sheet per entry of `sheets`.

    Strings are stored as text, never as formulas, hyperlinks, numbers or dates.
    """
    import xlsxturbo

    hint = "Use the text files instead."
    for name, frame in sheets.items():
        if len(frame) >= _EXCEL_MAX_ROWS or frame.shape[1] > _EXCEL_MAX_COLUMNS:
            raise TooLargeError(
                f'Sheet "{name}" has {len(frame):,} rows × {frame.shape[1]:,} columns, which '
                f"exceeds Excel's limit of {_EXCEL_MAX_ROWS - 1:,} × {_EXCEL_MAX_COLUMNS:,}. {hint}"
            )
    # The constant-memory mode of xlsxturbo is twice as fast, but crashes when the disk is full.
    cell_count = sum(frame.size for frame in sheets.values())
    require_memory(cell_count * _WORKBOOK_BYTES_PER_CELL, "Writing the workbook", hint)
    with path.open("wb") as stream:
        xlsxturbo.dfs_to_xlsx(
            [
                (_convert_cells(frame), name, _build_sheet_options(frame))
                for name, frame in sheets.items()
            ],
            stream,
            header_format={"bold": True},
            freeze_panes=(1, 1),
            autofilter=True,
            compression_level=1,
        )


def _convert_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Truncate long strings and convert infinities to text, since Excel can store neither."""
    frame = frame.copy(deep=False)
    for index, (_, column) in enumerate(frame.items()):
        if column.dtype.kind == "O":
            cells = [
                escape_surrogates(cell)[:_EXCEL_MAX_CELL_LENGTH] if type(cell) is str else cell
                for cell in column.tolist()
            ]
        elif column.dtype.kind == "f" and np.isinf(column).any():
            cells = [str(cell) if abs(cell) == np.inf else cell for cell in column.tolist()]
        else:
            continue
        frame.isetitem(index, cells)
    return frame


def _build_sheet_options(frame: pd.DataFrame) -> Any:
    """Return xlsxturbo's column widths and formats for `frame`.

    String columns get the text format, so that Excel does not convert an edited id to a date.
    """
    widths, formats = {}, {}
    for index, (label, column) in enumerate(frame.head(_WIDTH_SAMPLE_ROWS).items()):
        header = str(label)
        if column.dtype.kind in "fiu":
            cell_width = _NUMBER_WIDTH
        else:
            cell_width = max(map(len, map(str, column)), default=0)
        widths[index] = min(max(cell_width, len(header) + 2) + 2, _MAX_COLUMN_WIDTH)
        if column.dtype.kind == "O" and header.isidentifier():
            formats[header] = {"num_format": "@"}
    return {"column_widths": widths, "column_formats": formats}
