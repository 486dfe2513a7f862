"""Convert typed inputs to raw tables: pandas and polars frames, Parquet and AnnData."""

import io
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from genecourse.data.table import Table
from genecourse.errors import InputError
from genecourse.readers import files
from genecourse.readers.cells import NumberFormat, format_cell, is_number_like
from genecourse.readers.formats import interpret_program_output
from genecourse.readers.labels import find_name_index, is_annotation_name, normalise_name
from genecourse.readers.options import ReadOptions
from genecourse.readers.proteomics import is_diann_column_used, is_diann_report
from genecourse.readers.raw_table import Column, RawTable


def is_path(value: Any) -> bool:
    """Return whether `value` is a file path rather than an in-memory object."""
    return isinstance(value, str | PathLike)


def convert_object(data: Any, options: ReadOptions) -> RawTable:
    """Convert an AnnData, a `Table` or a data frame."""
    if hasattr(data, "obs_names"):
        return convert_anndata(data, "The AnnData", options)
    if isinstance(data, Table):
        frame = pd.concat([data.annotations.set_axis(data.genes), data.to_frame()], axis=1)
        return convert_frame(frame, "The table", options)
    table = convert_frame(data, "The frame", options)
    first_column = table.columns[0]
    table = interpret_program_output(table, options)
    has_id_index = isinstance(data, pd.DataFrame) and data.index.dtype.kind == "O"
    if has_id_index and table.id and first_column in table.columns:
        table.id = first_column
    return table


def convert_frame(frame: Any, name: str, options: ReadOptions) -> RawTable:
    """Convert a pandas or polars frame. Any index but an unnamed RangeIndex becomes a column."""
    if isinstance(frame, pd.Series):
        frame = frame.to_frame()
    if isinstance(frame, pd.DataFrame):
        index = frame.index
        is_default_index = isinstance(index, pd.RangeIndex) and index.name is None
        levels = [] if is_default_index else map(index.get_level_values, range(index.nlevels))
        named_series = [(level.name, level.astype(object)) for level in levels] + list(
            frame.items()
        )
    elif hasattr(frame, "get_columns"):
        named_series = [(series.name, series) for series in frame.get_columns()]
    else:
        raise InputError(
            f"Expected a path, a pandas or polars frame or an AnnData; got {type(frame).__name__}. "
            "For an array, call TimeCourse(values, times)."
        )
    if not named_series or not len(frame):
        raise InputError(f"{name} is empty.")
    files.check_shape(name, len(frame), len(named_series))
    columns = [
        Column(_format_column_name(label), _extract_cells(series, label))
        for label, series in named_series
    ]
    if isinstance(frame, pd.DataFrame) and frame.columns.nlevels > 1 and all(frame.columns.names):
        for column, labels in zip(columns[-frame.shape[1] :], frame.columns, strict=False):
            column.metadata = dict(
                zip(map(str, frame.columns.names), map(format_cell, labels), strict=True)
            )
    text_columns = [
        column.cells[:200]
        for column in columns
        if column.cells.dtype == object and not is_annotation_name(column.name)
    ]
    strings = (cell for cells in text_columns for cell in cells if isinstance(cell, str))
    number_format = NumberFormat.from_cells(filter(is_number_like, strings), options)
    return RawTable(name, columns, number_format, range(1, len(frame) + 1))


def read_parquet(file: files.InputFile, options: ReadOptions) -> RawTable:
    """Read a Parquet file. Requires the `parquet` extra."""
    parquet = files.import_optional_module("pyarrow.parquet", "parquet", f"Reading {file.name}")
    import pyarrow

    try:
        frame = _read_arrow_table(parquet, file, options).to_pandas()
    except (pyarrow.ArrowException, OSError) as error:
        if isinstance(error, MemoryError):
            raise
        raise InputError(
            f"{file.name} is not a valid Parquet file ({error}). Save it again."
        ) from None
    return interpret_program_output(convert_frame(frame, file.name, options), options)


def _read_arrow_table(parquet: Any, file: files.InputFile, options: ReadOptions) -> Any:
    """Read the needed columns of a Parquet file, checking their size before each expansion."""
    import pyarrow
    import pyarrow.compute

    header = parquet.ParquetFile(pyarrow.BufferReader(file.content))
    metadata, schema = header.metadata, header.schema_arrow
    names = None
    if is_diann_report(schema.names):
        names = [name for name in schema.names if is_diann_column_used(name, options)]
        if options.quantity and normalise_name(options.quantity) not in map(normalise_name, names):
            names = None  # The error then lists every quantity.
    files.check_shape(file.name, metadata.num_rows, len(names or schema.names))
    chunks = [
        chunk
        for group in map(metadata.row_group, range(metadata.num_row_groups))
        for chunk in map(group.column, range(group.num_columns))
        if not names or chunk.path_in_schema in names
    ]
    files.check_size(file.name, sum(chunk.total_uncompressed_size for chunk in chunks))
    # A long string that every row repeats is stored once, so it is measured in that form.
    encoded_names = {
        chunk.path_in_schema
        for chunk in chunks
        if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
    } - {chunk.path_in_schema for chunk in chunks if "DELTA" in " ".join(chunk.encodings)}
    table = parquet.ParquetFile(
        pyarrow.BufferReader(file.content), read_dictionary=encoded_names & set(schema.names)
    ).read(names)
    text_size = sum(
        pyarrow.compute.sum(
            pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        ).as_py()
        or 0
        for name, column in zip(table.column_names, table.columns, strict=True)
        for array in column.chunks
        if name in encoded_names and pyarrow.types.is_dictionary(array.type)
    )
    files.check_size(file.name, text_size)
    return table


def read_h5ad(file: files.InputFile, options: ReadOptions) -> RawTable:
    """Read `obs`, `var` and one matrix of an h5ad file. Requires the `anndata` extra."""
    anndata = files.import_optional_module("anndata", "anndata", f"Reading {file.name}")
    h5py = files.import_optional_module("h5py", "anndata", f"Reading {file.name}")

    def count_bytes(element: Any) -> int:
        if isinstance(element, h5py.Dataset):
            return element.nbytes
        return sum(map(count_bytes, element.values()))

    try:
        with h5py.File(io.BytesIO(file.content)) as store:
            layers = list(store.get("layers", ()))
            has_raw = isinstance(store.get("raw"), h5py.Group)
            layer = _select_layer(layers, "X" in store, has_raw, file.name, options)
            if layer in layers:
                keys = ("obs", "var", f"layers/{layer}")
            else:
                keys = ("obs", "raw/var", "raw/X") if layer else ("obs", "var", "X")
            files.check_size(file.name, sum(count_bytes(store[key]) for key in keys))
            obs, var, matrix = (anndata.io.read_elem(store[key]) for key in keys)
        if matrix.shape != (len(obs), len(var)):
            raise ValueError(f"its matrix has shape {matrix.shape}, not {(len(obs), len(var))}")
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{file.name} is not a valid h5ad file ({error}). Write it again with anndata."
        ) from None
    return _convert_matrix(matrix, obs, var, file.name, options)


def convert_anndata(data: Any, name: str, options: ReadOptions) -> RawTable:
    """Convert an AnnData (samples × genes), in memory or backed, or its `raw` attribute."""
    if not hasattr(data, "layers"):
        # Raw has no public obs, and its to_adata() fails for a backed file.
        return _convert_matrix(data.X, data._adata.obs, data.var, name, options)
    layers = [layer for layer in data.layers if layer is not None]
    has_matrix = data.isbacked or data.X is not None
    layer = _select_layer(layers, has_matrix, data.raw is not None, name, options)
    source = data.raw if layer and layer not in layers else data
    files.check_shape(name, source.n_vars, source.n_obs)
    matrix = data.layers[layer] if layer in layers else source.X
    return _convert_matrix(matrix, data.obs, source.var, name, options)


def _select_layer(
    layers: list[str], has_matrix: bool, has_raw: bool, name: str, options: ReadOptions
) -> str | None:
    """Return the layer that --quantity names, "raw" for the `raw` attribute, or None for `X`."""
    if options.quantity:
        choices = layers + ["raw"] * (has_raw and "raw" not in layers)
        return choices[find_name_index(options.quantity, choices, name, "--quantity", "layer")]
    if not has_matrix:
        raise InputError(f"{name} has no X. Name one of its layers with --quantity.")
    return None


def _convert_matrix(
    matrix: Any, obs: pd.DataFrame, var: pd.DataFrame, name: str, options: ReadOptions
) -> RawTable:
    """Convert a dense, sparse or backed `matrix`, with sample metadata and gene annotations."""
    files.check_shape(name, len(var), len(obs))
    for method in ("to_memory", "compute", "toarray"):
        matrix = getattr(matrix, method)() if hasattr(matrix, method) else matrix
    values = np.asarray(matrix, dtype=float)
    table = convert_frame(var.set_axis(var.index.astype(object)), name, options)
    table.id = table.columns[0]
    labels_by_name = {
        str(key): Column("", _extract_cells(labels, "id")).to_strings()
        for key, labels in obs.items()
    }
    for index, (sample, cells) in enumerate(zip(obs.index, values, strict=True)):
        metadata = {key: labels[index] for key, labels in labels_by_name.items()}
        table.columns.append(column := Column(str(sample), cells, metadata=metadata))
        table.parse_sample(column)
    return table


def _format_column_name(label: Any) -> str:
    if isinstance(label, tuple):
        return " ".join(filter(None, map(_format_column_name, label)))
    text = format_cell(label)
    return "" if text.startswith("Unnamed: ") else text


def _extract_cells(series: Any, label: Any) -> np.ndarray:
    """Return numbers as floats, except in id and annotation columns, which keep every digit."""
    if isinstance(series, pd.Series | pd.Index):
        if series.dtype.kind in "fiu" and not is_annotation_name(_format_column_name(label)):
            return series.to_numpy(dtype=np.float64, na_value=np.nan)
        if isinstance(series.dtype, pd.DatetimeTZDtype):
            # In UTC, intervals stay correct across a change of daylight saving time.
            series = pd.DatetimeIndex(series).tz_convert(None)
        cells = series.to_numpy(dtype=object)
    elif series.dtype.is_numeric() and not is_annotation_name(label):
        return series.cast(float).to_numpy()
    else:
        cells = np.fromiter(series.to_list(), dtype=object, count=len(series))
    return np.where(pd.isna(cells), "", cells)
