"""Store arrays and tables in one NumPy archive, with exact values and dtypes and no pickle.

Results are loaded from this archive because text cannot distinguish the id ``NA`` from a missing
value or ``007`` from 7, and because users edit text tables. Numeric columns are stored as arrays.
Other columns, and the index of the tables, are UTF-8 JSON in the entry ``tables``. A column with
few distinct values is dictionary-encoded.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

type Arrays = dict[str, np.ndarray]
type Tables = dict[str, pd.DataFrame]

# The number of leading rows from which a column's cardinality is estimated.
_CARDINALITY_SAMPLE_SIZE = 10_000


def write_archive(
    path: Path, arrays: Mapping[str, np.ndarray], tables: Mapping[str, pd.DataFrame]
) -> None:
    """Write `arrays` and `tables` to the .npz file at `path`."""
    entries = {f"array/{name}": np.asarray(array) for name, array in arrays.items()}
    for name, array in entries.items():
        if array.dtype.hasobject:
            raise TypeError(f"{name} has dtype object, which needs pickle; store text in a table.")
    table_index = {
        name: {
            "rows": len(table),
            "columns": [
                {"name": label, **_encode_column(column, f"table/{name}/{index}", entries)}
                for index, (label, column) in enumerate(table.items())
            ],
        }
        for name, table in tables.items()
    }
    index_json = json.dumps(table_index, default=to_json_value, separators=(",", ":"))
    entries["tables"] = np.frombuffer(index_json.encode(), np.uint8)
    np.savez(path, allow_pickle=False, **entries)


def read_archive(path: Path) -> tuple[Arrays, Tables]:
    """Read the arrays and tables that `write_archive` wrote to `path`."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        entries = dict(archive)
    tables = {}
    for name, table in json.loads(entries["tables"].tobytes()).items():
        # Column names may repeat, so the frame is built by position and named afterwards.
        columns = dict(enumerate(_decode_column(column, entries) for column in table["columns"]))
        frame = pd.DataFrame(columns, index=pd.RangeIndex(table["rows"]), copy=False)
        frame.columns = pd.Index([column["name"] for column in table["columns"]])
        tables[name] = frame
    arrays = {
        name.removeprefix("array/"): array
        for name, array in entries.items()
        if name.startswith("array/")
    }
    return arrays, tables


def to_json_value(value: Any) -> Any:
    """Convert a `value` that `json.dumps` cannot serialise; for its parameter ``default``."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return None if value is pd.NA or value is pd.NaT else str(value)


def _encode_column(column: pd.Series, key: str, entries: Arrays) -> dict[str, Any]:
    """Return the JSON descriptor of `column`, and add any array of it to `entries` under `key`."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        entries[key] = column.cat.codes.to_numpy()
        categories = _encode_column(pd.Series(dtype.categories), f"{key}/categories", entries)
        return {"entry": key, "categories": categories, "ordered": dtype.ordered}
    if isinstance(dtype, np.dtype) and not dtype.hasobject:
        entries[key] = column.to_numpy()
        return {"entry": key}
    # In a mixed column, 1, 1.0 and True would get the same code, and so would None and NaN.
    is_homogeneous = (
        str(dtype) != "object" or pd.api.types.infer_dtype(column, skipna=False) == "string"
    )
    leading_rows = column[:_CARDINALITY_SAMPLE_SIZE]
    if is_homogeneous and 10 * leading_rows.nunique() < len(leading_rows):
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        entries[key] = codes.astype(np.min_scalar_type(len(distinct)))
        return {"entry": key, "distinct": {"type": str(dtype), "values": distinct.tolist()}}
    return {"type": str(dtype), "values": column.tolist()}


def _decode_column(descriptor: dict[str, Any], entries: Arrays) -> pd.Series:
    if "categories" in descriptor:
        categories = pd.Index(_decode_column(descriptor["categories"], entries))
        codes = entries[descriptor["entry"]]
        return pd.Series(pd.Categorical.from_codes(codes, categories, descriptor["ordered"]))
    if "distinct" in descriptor:
        distinct = _decode_column(descriptor["distinct"], entries)
        return distinct.take(entries[descriptor["entry"]]).reset_index(drop=True)
    if "entry" in descriptor:
        return pd.Series(entries[descriptor["entry"]], copy=False)
    try:
        return pd.Series(descriptor["values"], dtype=descriptor["type"])
    except TypeError, ValueError, ImportError, NotImplementedError:
        return pd.Series(descriptor["values"])  # The dtype is not installed, such as Arrow's.
