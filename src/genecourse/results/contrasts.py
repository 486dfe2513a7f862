"""The fold changes of a run, stored as matrices and presented as a long table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genecourse.arrays import Floats, Floats32, Ints

BOUND_LABELS = ("", "lower", "upper")
_VALUE_NAMES = ["log2_fold_change", "standard_error", "p_value", "adjusted_p"]
# The precision to which the float32 matrices were rounded.
_DECIMALS = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class ContrastMatrices:
    """Every contrast of every tested gene. Matrices have shape (len(rows), len(definitions)).

    Attributes
    ----------
    rows : ndarray
        The input rows that were tested, ascending.
    definitions : DataFrame
        `condition`, `time` and `versus` of each contrast.
    log2_fold_change, standard_error, p_value, adjusted_p : ndarray
        NaN where a gene's missing values leave a contrast inestimable.
    bound : ndarray or None
        An index into `BOUND_LABELS`, if some group lies under a detection limit.
    """

    rows: Ints
    definitions: pd.DataFrame
    log2_fold_change: Floats32
    standard_error: Floats32
    p_value: Floats
    adjusted_p: Floats
    bound: NDArray[np.int8] | None = None

    @property
    def table_shape(self) -> tuple[int, int]:
        """The shape of `to_frame`, without building it."""
        column_count = 1 + self.definitions.shape[1] + len(_VALUE_NAMES) + (self.bound is not None)
        return self.p_value.size, column_count

    def to_frame(self, genes: pd.Series) -> pd.DataFrame:
        """Return one row per gene and contrast. `genes` holds the id of every input row."""
        codes, ids = pd.factorize(genes.take(self.rows))
        columns: dict[Any, Any] = {
            "gene": pd.Categorical.from_codes(codes.repeat(len(self.definitions)), ids)
        }
        for name, column in self.definitions.items():
            values = column.array if name == "time" else pd.Categorical(column)
            columns[name] = values.take(np.tile(np.arange(len(column)), len(codes)))
        columns |= {
            "log2_fold_change": _widen_floats(self.log2_fold_change).ravel(),
            "standard_error": _widen_floats(self.standard_error).ravel(),
            "p_value": self.p_value.ravel(),
            "adjusted_p": self.adjusted_p.ravel(),
        }
        if self.bound is not None:
            columns["bound"] = pd.Categorical.from_codes(self.bound.ravel(), pd.Index(BOUND_LABELS))
        return pd.DataFrame(columns, copy=False)

    def write_table(self, genes: pd.Series, path: Path) -> None:
        """Write the table of `to_frame` as contrasts.tsv, a few thousand rows at a time."""
        # Imports orjson.
        from genecourse.results.delimited_text import CodedColumn, write_product_table

        def get_values(rows: slice) -> Floats:
            estimates = map(_widen_floats, (self.log2_fold_change[rows], self.standard_error[rows]))
            return np.stack([*estimates, self.p_value[rows], self.adjusted_p[rows]], axis=-1)

        write_product_table(
            path,
            genes.take(self.rows).to_frame("gene"),
            self.definitions,
            _VALUE_NAMES,
            get_values,
            None if self.bound is None else CodedColumn("bound", BOUND_LABELS, self.bound),
        )


def _widen_floats(values: Floats32) -> Floats:
    """Convert `values` to float64, so that 0.3 stays 0.3 rather than 0.30000001192."""
    widened = values.astype(np.float64, order="C")
    return widened.round(_DECIMALS, out=widened)
