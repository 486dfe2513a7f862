"""Write tables as delimited text that round-trips.

pandas formats one number at a time. orjson formats a block of numbers with the same shortest
round-trip digits, nine times as fast.
"""

import gzip
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import pandas as pd

from genecourse.runtime.resources import split_range

_CELLS_PER_CHUNK = 200_000
# About 500 kB of text, so that the passes over a chunk stay in the CPU cache.
_PRODUCT_ROWS_PER_CHUNK = 8_000


class CodedColumn(NamedTuple):
    """A text column, stored as `codes` that index its `categories`."""

    name: str
    categories: tuple[str, ...]
    codes: np.ndarray


def write_delimited_text(table: pd.DataFrame, path: Path) -> None:
    """Write `table` comma-separated if `path` is a .csv, else tab-separated; .gz compresses."""
    name = path.name.lower()
    separator = "," if name.removesuffix(".gz").endswith(".csv") else "\t"
    compress = name.endswith(".gz")
    with gzip.open(path, "wb", compresslevel=1) if compress else path.open("wb") as stream:
        for chunk in _format_chunks(table, separator):
            stream.write(f"{chunk}\n".encode(errors="backslashreplace"))


def write_product_table(
    path: Path,
    outer: pd.DataFrame,
    inner: pd.DataFrame,
    value_names: list[str],
    get_values: Callable[[slice], np.ndarray],
    labels: CodedColumn | None = None,
) -> None:
    """Write a tab-separated row for each row of `outer` combined with each row of `inner`.

    The key columns are formatted once. Each chunk's numbers become a printf template, into which
    the keys are substituted, so no Python object is created per row.

    Parameters
    ----------
    path : Path
    outer, inner : DataFrame
        The key columns. `inner` varies fastest.
    value_names : list of str
        The names of the numeric columns, which follow the keys. Non-finite cells are empty.
    get_values : callable
        Maps a slice of `outer` to its values, of shape (slice length, len(inner), n_values).
    labels : CodedColumn, optional
        A final text column, with codes of shape (len(outer), len(inner)).
    """
    header = [*outer.columns, *inner.columns, *value_names, *([labels.name] if labels else [])]
    outer_keys, inner_keys = (_encode_rows(keys, "{}\t") for keys in (outer, inner))
    suffixes = _encode_rows(pd.DataFrame({0: labels.categories if labels else []}), "\t{}")
    row_start, row_end = b"%b%b", b"%b\n" if labels else b"\n"
    chunk_size = _PRODUCT_ROWS_PER_CHUNK // max(len(inner), 1) + 1
    with path.open("wb") as stream:
        stream.write("\t".join(_format_text_cells(np.array(header, object), "\t")).encode() + b"\n")
        for start, stop in split_range(len(outer) if len(inner) else 0, chunk_size):
            numbers = get_values(slice(start, stop)).reshape(-1, len(value_names))
            text = orjson.dumps(np.ascontiguousarray(numbers), option=orjson.OPT_SERIALIZE_NUMPY)
            cells = text[2:-2].translate(bytes.maketrans(b",", b"\t"), b"nul")
            template = row_start + cells.replace(b"]\t[", row_end + row_start) + row_end
            arguments = np.empty((stop - start, len(inner), 3 if labels else 2), object)
            arguments[..., 0], arguments[..., 1] = outer_keys[start:stop, None], inner_keys
            if labels:
                arguments[..., 2] = suffixes[labels.codes[start:stop]]
            stream.write(template % tuple(arguments.ravel().tolist()))


def format_numeric_rows(numbers: np.ndarray, separator: str) -> list[str]:
    """Format each row of the matrix `numbers` as delimited text. Non-finite cells are empty."""
    text = orjson.dumps(np.ascontiguousarray(numbers), option=orjson.OPT_SERIALIZE_NUMPY)
    # No formatted number contains a letter of "null", so deleting those letters is safe.
    cells = text.translate(bytes.maketrans(b",]", f"{separator}\n".encode()), b"[nul")
    return cells[:-2].decode().split(f"\n{separator}")


def _format_chunks(table: pd.DataFrame, separator: str) -> Iterator[str]:
    """Yield the header, then chunks of lines. Adjacent columns of one dtype form one block."""
    yield separator.join(_format_text_cells(table.columns.to_numpy(object), separator))
    column_groups = []
    for dtype, columns in groupby((column for _, column in table.items()), _get_numeric_dtype):
        if dtype:
            column_groups.append([column.to_numpy() for column in columns])
        else:
            column_groups += [[np.asarray(column.astype(object))] for column in columns]
    for start, stop in split_range(len(table), _CELLS_PER_CHUNK // (table.shape[1] + 1) + 1):
        blocks = (np.array([column[start:stop] for column in group]) for group in column_groups)
        cells = (
            _format_text_cells(block[0], separator)
            if block.dtype == object
            else format_numeric_rows(block.T, separator)
            for block in blocks
        )
        yield "\n".join(map(separator.join, zip(*cells, strict=True)))


def _encode_rows(table: pd.DataFrame, template: str) -> np.ndarray:
    """Return an object array of the tab-separated rows of `table`, each put into `template`."""
    columns = [
        format_numeric_rows(column.to_numpy()[:, None], "\t")
        if len(column) and _get_numeric_dtype(column)
        else _format_text_cells(np.asarray(column.astype(object)), "\t")
        for _, column in table.items()
    ]
    rows = map(template.format, map("\t".join, zip(*columns, strict=True)))
    return np.array([row.encode(errors="backslashreplace") for row in rows], object)


def _get_numeric_dtype(column: pd.Series) -> str:
    """Return the dtype's name if JSON can hold `column` as numbers, else an empty string."""
    is_numeric = isinstance(column.dtype, np.dtype) and column.dtype in ("f8", "f4", "i8", "i4")
    return str(column.dtype) if is_numeric and not np.isinf(column).any() else ""


def _format_text_cells(column: np.ndarray, separator: str) -> list[str]:
    def needs_quotes(text: str) -> bool:
        return separator in text or '"' in text or "\n" in text or "\r" in text

    cells = column.tolist()
    if pd.api.types.infer_dtype(column, skipna=False) != "string":
        cells = list(map(str, np.where(pd.isna(column), "", column).tolist()))
    if not needs_quotes("".join(cells)):
        return cells
    return ['"' + cell.replace('"', '""') + '"' if needs_quotes(cell) else cell for cell in cells]
