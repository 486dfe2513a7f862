"""Compact encoding of the report's payload. scripts/data.js decodes it."""

import base64
import gzip
import json
import math
from typing import Any

import numpy as np

from genecourse.arrays import Floats

MAX_CODE = 254
_MISSING_CODE = 255


def quantise_values(values: Floats) -> dict[str, np.ndarray]:
    """Quantise each row of `values` to one byte per value, between its minimum and maximum.

    A value is approximately ``offsets[row] + codes[row, column] * steps[row]``. NaN has a code
    greater than `MAX_CODE`.
    """
    offsets = _round_mantissa(np.nan_to_num(np.fmin.reduce(values, axis=1)), 20, np.floor)
    ranges = np.nan_to_num(np.fmax.reduce(values, axis=1)) - offsets
    steps = _round_mantissa(ranges / MAX_CODE, 8, np.ceil)
    codes = np.round((values - offsets[:, None]) / np.where(steps > 0, steps, 1)[:, None])
    return {
        "codes": np.nan_to_num(codes, nan=_MISSING_CODE).astype("u1"),
        "offsets": offsets.astype("<f8"),
        "steps": steps.astype("<f8"),
    }


def _round_mantissa(values: Floats, bit_count: int, rounding: np.ufunc) -> Floats:
    """Round each mantissa to `bit_count` bits, so that its trailing zeros compress well."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(rounding(mantissas * 2**bit_count), exponents - bit_count)


def convert_to_json_types(item: Any, digits: int = 6) -> Any:
    """Convert `item` recursively to built-in types, with floats rounded to significant `digits`.

    NaN and infinity become None.

    >>> convert_to_json_types({"values": np.array([1 / 3, np.nan])}, digits=2)
    {'values': [0.33, None]}
    """
    if isinstance(item, float):
        return float(f"{item:.{digits}g}") if math.isfinite(item) else None
    if isinstance(item, np.ndarray | np.generic):
        is_exact = item.dtype.kind in "iub"
        return item.tolist() if is_exact else convert_to_json_types(item.tolist(), digits)
    if isinstance(item, dict):
        return {key: convert_to_json_types(value, digits) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [convert_to_json_types(value, digits) for value in item]
    return item


def encode_payload(data: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    """Gzip and Base64-encode one line of JSON followed by the bytes of `arrays`.

    The JSON is `data` plus the key "arrays", which lists each array's name, dtype and byte length.
    """
    index = [[name, array.dtype.name, array.nbytes] for name, array in arrays.items()]
    header = json.dumps(data | {"arrays": index}, separators=(",", ":"), allow_nan=False)
    content = b"".join([header.encode(), b"\n", *(array.tobytes() for array in arrays.values())])
    return base64.b64encode(gzip.compress(content, compresslevel=3, mtime=0)).decode()
