"""Array type aliases, and the conversion and validation of input matrices.

Kernels do not validate their input: they rely on the guarantees of `convert_to_matrix`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from genecourse.errors import InputError

type Floats = NDArray[np.float64]
type Floats32 = NDArray[np.float32]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]


def convert_to_floats(values: Any) -> Floats:
    """Convert `values` of any shape to C-contiguous float64, with NaN for missing values."""
    try:
        if hasattr(values, "iloc"):
            values = values.to_numpy(dtype=np.float64, na_value=np.nan)
        elif hasattr(values, "genes"):  # A Table or a TimeCourse.
            values = values.values
        elif isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        return np.ascontiguousarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"values must be a table of numbers, with NaN for missing values ({error}). "
            "Move gene ids and other text columns to the index."
        ) from None


def convert_to_matrix(values: Any) -> Floats:
    """Convert `values` to a writable, C-contiguous float64 matrix of genes × samples.

    Missing values become NaN. An empty matrix or an infinite value raises InputError.
    """
    matrix = convert_to_floats(values)
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(
            f"values must be a non-empty matrix of genes × samples; got shape {matrix.shape}."
        )
    if np.isinf(matrix).any():
        row, column = np.argwhere(np.isinf(matrix))[0] + 1
        raise InputError(
            f"Row {row}, column {column} of values is infinite. "
            "If it is the log of zero, add a pseudocount or replace it with NaN."
        )
    # pandas returns read-only views, for which Numba would compile every kernel a second time.
    return matrix if matrix.flags.writeable else matrix.copy()
