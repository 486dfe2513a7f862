"""Distances between the rows of a matrix, with or without missing values.

A `Space` pairs the rows with a metric. It computes the distance matrix one band of rows at a time,
so the full matrix exists only if an algorithm needs it.
"""

import math
import warnings
from abc import ABC, abstractmethod
from functools import cached_property
from numbers import Real
from typing import NamedTuple, override

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.errors import GenecourseWarning, InputError, OptionError, check_choice
from genecourse.hierarchy.engine.distance_kernels import (
    CANBERRA_TERM,
    CHEBYSHEV_TERM,
    POWER_TERM,
    SQUARED_TERM,
    summarise_band,
    write_columnwise_band,
    write_condensed_band,
    write_correlation_band,
    write_euclidean_band,
)
from genecourse.hierarchy.engine.distance_matrix import split_into_bands
from genecourse.options import METRIC_ALIASES, METRICS
from genecourse.runtime.hashing import argsort_by_xorshift_hash
from genecourse.runtime.resources import map_in_parallel, require_memory, track_progress
from genecourse.runtime.vectors import (
    BLOCK_LANES,
    compute_max_exponent,
    round_up,
    to_column_blocks,
)

_METRIC_NAMES = (*METRICS, *METRIC_ALIASES)

# With more sparse rows than this, `may_have_disjoint_rows` skips its exact test.
_MAX_SPARSE_ROWS_TESTED = 200


class Space(ABC):
    """A set of items and a distance between them.

    The items are the input rows, sorted by a hash of their values and scaled by a power of two.
    Sorting makes results independent of the input order. Scaling is exact, and keeps the fourth
    powers of any finite input within the range of float64.

    Attributes
    ----------
    input_rows : ndarray of shape (n_items,)
        The input row of each item.
    scale_exponent : int
        A distance in the input's units is a computed distance times ``2**scale_exponent``.
    column_count : int
        The number of values that one distance is computed from.
    sizes : ndarray of shape (n_items,) or None
        The number of rows that each item represents. None means one each.
    """

    input_rows: Ints
    scale_exponent: int
    column_count: int
    sizes: Floats | None = None

    def __len__(self) -> int:
        return len(self.input_rows)

    @abstractmethod
    def write_band(self, start: int, stop: int, out: Floats) -> None:
        """Write the distances from items start:stop to all earlier items.

        `start` is a multiple of `BLOCK_LANES`. `out` has one row per item, and at least `stop`
        columns, rounded up to such a multiple. Its other entries are left unspecified.
        """

    def write_squared_band(self, start: int, stop: int, out: Floats) -> None:
        """Write the squares of the distances that `write_band` writes."""
        self.write_band(start, stop, out)
        with np.errstate(all="ignore"):
            np.square(out[:, :stop], out=out[:, :stop])

    def compute_band(self, start: int, stop: int) -> Floats:
        """Return the output of `write_band` in a new array."""
        out = np.empty((stop - start, round_up(stop, BLOCK_LANES)))
        self.write_band(start, stop, out)
        return out

    def to_matrix(self) -> Floats:
        """Return the square distance matrix, in the input's order and units."""
        item_count = len(self)
        require_memory(
            24 * item_count**2, f"A distance matrix for {item_count:,} rows", "Use fewer rows."
        )
        matrix = np.zeros((item_count, item_count))
        for start, stop in split_into_bands(item_count, self.column_count):
            band = np.tril(self.compute_band(start, stop)[:, :stop], start - 1)
            matrix[np.ix_(self.input_rows[start:stop], self.input_rows[:stop])] = band
        return self.to_input_units(matrix + matrix.T)

    def to_input_units(self, distances: Floats) -> Floats:
        """Undo the scaling of computed `distances`. Raise InputError if they would overflow."""
        if compute_max_exponent(distances) + self.scale_exponent > 1023:
            raise InputError(
                "The distances between these rows exceed the largest floating-point number. "
                "Rescale or log-transform the values."
            )
        return np.ldexp(distances, self.scale_exponent)

    def _initialise_items(
        self, values: Floats, max_exponent: int = 0, input_rows: Ints | None = None
    ) -> Floats:
        """Set the attributes; return the items, with absolute values below ``2**max_exponent``."""
        self.input_rows = argsort_by_xorshift_hash(values) if input_rows is None else input_rows
        self.column_count = values.shape[1]
        self.scale_exponent = compute_max_exponent(values) - max_exponent
        return np.ldexp(values.take(self.input_rows, axis=0), -self.scale_exponent)


class EuclideanSpace(Space):
    """Complete rows under the Euclidean distance (`power` 1) or its square (`power` 2)."""

    def __init__(self, values: Floats, power: int, sizes: Floats | None = None) -> None:
        # This exponent centres the lower bounds of the neighbour search in the range of float32.
        self.points = self._initialise_items(values, max_exponent=16)
        self.scale_exponent *= power
        self.power = power
        self.sizes = None if sizes is None else sizes[self.input_rows]

    @cached_property
    def _blocks(self) -> Floats:
        return to_column_blocks(self.points)

    @override
    def write_band(self, start: int, stop: int, out: Floats) -> None:
        write_euclidean_band(self.points, self._blocks, start, self.power, out)

    @override
    def write_squared_band(self, start: int, stop: int, out: Floats) -> None:
        write_euclidean_band(self.points, self._blocks, start, 2 * self.power, out)


class PrecomputedSpace(Space):
    """Distances given as a condensed matrix in SciPy's layout."""

    def __init__(self, distances: Floats, item_count: int, max_distance: float) -> None:
        self.distances = distances
        self.input_rows = np.arange(item_count)[::-1].copy()
        self.column_count = 1
        self.scale_exponent = max(math.frexp(max_distance)[1], -1000)

    @override
    def write_band(self, start: int, stop: int, out: Floats) -> None:
        write_condensed_band(self.distances, start, 2.0**-self.scale_exponent, out)


class ColumnwiseSpace(Space):
    """Rows under a metric with one term per column.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
        The rows, with NaN for missing values.
    metric : str
        Any metric except the correlations.
    p : float
        The exponent of the Minkowski distance.
    use_mean : bool
        Whether to divide the sum of the terms by the total weight of the columns observed in both
        rows. The distance is then NaN if there is no such column.
    weights : ndarray of shape (n_columns,), optional
        The weight of each column in that divisor; 1 by default.
    input_rows : ndarray of shape (n_rows,), optional
        The order of the items, if it must match that of another space.
    """

    def __init__(
        self,
        values: Floats,
        metric: str,
        p: float,
        use_mean: bool,
        weights: Floats | None = None,
        input_rows: Ints | None = None,
    ) -> None:
        self.values = self._initialise_items(values, max_exponent=-1, input_rows=input_rows)
        self.blocks = to_column_blocks(self.values)
        self.weights = np.ones(self.column_count) if weights is None else weights
        self.use_mean = use_mean
        self.term_type, self.p, self.outer_exponent = {
            "euclidean": (SQUARED_TERM, 2.0, 0.5),
            "sqeuclidean": (SQUARED_TERM, 2.0, 1.0),
            "maximum": (CHEBYSHEV_TERM, 1.0, 1.0),
            "manhattan": (POWER_TERM, 1.0, 1.0),
            "minkowski": (POWER_TERM, float(p), 1 / p),
            "canberra": (CANBERRA_TERM, 1.0, 1.0),
        }[metric]
        self.scale_exponent *= {"sqeuclidean": 2, "canberra": 0}.get(metric, 1)

    @override
    def write_band(self, start: int, stop: int, out: Floats) -> None:
        self._write_sums(start, out, take_sqrt=self.outer_exponent == 0.5)
        if self.outer_exponent not in (0.5, 1):
            with np.errstate(all="ignore"):
                out[:, :stop] **= self.outer_exponent

    @override
    def write_squared_band(self, start: int, stop: int, out: Floats) -> None:
        if self.outer_exponent == 0.5:
            self._write_sums(start, out)
        else:
            super().write_squared_band(start, stop, out)

    def _write_sums(self, start: int, out: Floats, take_sqrt: bool = False) -> None:
        arrays = (self.values, self.blocks, self.weights)
        write_columnwise_band(*arrays, start, self.term_type, self.p, self.use_mean, take_sqrt, out)


class _CompleteCanberraSpace(ColumnwiseSpace):
    """Complete rows under the Canberra distance, with R's or SciPy's treatment of 0/0 terms."""

    def __init__(self, values: Floats, r_canberra: bool) -> None:
        # With weights of 1/d, the mean of the defined terms is their sum scaled up to d columns.
        weights = np.full(values.shape[1], 1 / values.shape[1])
        super().__init__(values, "canberra", 1, use_mean=r_canberra, weights=weights)

    @override
    def write_band(self, start: int, stop: int, out: Floats) -> None:
        self._write_sums(start, out)
        np.fmax(out[:, :stop], 0, out=out[:, :stop])  # Two all-zero rows give NaN, but are equal.


class _PairwiseCorrelationSpace(Space):
    """Rows with missing values under 1 − r, computed from pairwise complete observations."""

    def __init__(self, unit_rows: Floats) -> None:
        self.values = self._initialise_items(unit_rows)
        self.blocks = to_column_blocks(self.values)
        self.scale_exponent = 0

    @override
    def write_band(self, start: int, stop: int, out: Floats) -> None:
        write_correlation_band(self.values, self.blocks, start, out)


class MeanImputedSpace(Space):
    """Wraps a space, and replaces each undefined distance by the mean of the defined distances.

    The mean neither merges two genes without evidence nor forces their clusters apart.
    """

    def __init__(self, base_space: Space) -> None:
        self.base_space = base_space
        self.input_rows = base_space.input_rows
        self.scale_exponent = base_space.scale_exponent
        self.column_count = base_space.column_count
        summary = summarise_distances(base_space)
        self.mean_distance = summary.mean_distance
        if summary.undefined_count:
            warnings.warn(
                f"{summary.undefined_count:,} of the pairs of rows have too few observed values in "
                "common to define a distance. Each is assigned the mean distance of the other "
                "pairs.",
                GenecourseWarning,
                stacklevel=2,
            )

    @override
    def write_band(self, start: int, stop: int, out: Floats) -> None:
        self.base_space.write_band(start, stop, out)
        np.copyto(out[:, :stop], self.mean_distance, where=np.isnan(out[:, :stop]))


class DistanceSummary(NamedTuple):
    """The maximum and mean of the defined distances, and the number of pairs with none."""

    max_distance: float
    mean_distance: float
    undefined_count: int


def build_metric_space(values: Floats, metric: str, p: float, r_canberra: bool) -> Space:
    """Build the space of the rows of a matrix under a metric.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
        A validated matrix. If any value is NaN, every sum over columns becomes a mean over the
        columns observed in both rows.
    metric : str
        R's or SciPy's name of the metric.
    p : float
        The exponent of the Minkowski distance.
    r_canberra : bool
        Whether the Canberra distance drops 0/0 terms and rescales the sum, as in R, or counts
        them as 0, as in SciPy.
    """
    check_choice("metric", metric, _METRIC_NAMES)
    metric = METRIC_ALIASES.get(metric, metric)
    if not isinstance(p, Real) or not p > 0:
        raise OptionError(f"p, the exponent of the Minkowski distance, must be > 0; got {p!r}.")
    if metric == "minkowski" and p in (2, np.inf):
        metric = "euclidean" if p == 2 else "maximum"
    has_missing = bool(np.isnan(values).any())
    if metric in ("pearson", "spearman"):
        unit_rows = _standardise_rows(_rank_rows(values) if metric == "spearman" else values)
        if has_missing:
            return MeanImputedSpace(_PairwiseCorrelationSpace(unit_rows))
        return _embed_correlations(unit_rows)
    if metric in ("euclidean", "sqeuclidean") and not has_missing:
        return EuclideanSpace(values, 1 if metric == "euclidean" else 2)
    if metric == "canberra" and not has_missing:
        return _CompleteCanberraSpace(values, r_canberra)
    space = ColumnwiseSpace(values, metric, p, use_mean=has_missing)
    # A Canberra distance is also undefined if all of its terms are 0/0.
    if has_missing and (metric == "canberra" or may_have_disjoint_rows(values)):
        return MeanImputedSpace(space)
    return space


def summarise_distances(space: Space) -> DistanceSummary:
    """Summarise all distances of `space`, some of which may be NaN, without storing them."""
    # The tree will need the matrix, so fail before this quadratic pass rather than after it.
    require_matrix_memory(len(space))

    def summarise_rows(band: tuple[int, int]) -> tuple[float, float, float]:
        start, stop = band
        report_progress(stop - start)
        return summarise_band(space.compute_band(start, stop), start)

    with track_progress("Scaling distances", len(space)) as report_progress:
        summaries = map_in_parallel(
            summarise_rows, split_into_bands(len(space), space.column_count)
        )
    maxima, sums, counts = np.array(summaries).T
    pair_count = len(space) * (len(space) - 1) // 2
    return DistanceSummary(
        max_distance=maxima.max(),
        mean_distance=sums.sum() / max(counts.sum(), 1),
        undefined_count=pair_count - int(counts.sum()),
    )


def require_matrix_memory(row_count: int) -> None:
    """Raise TooLargeError unless a distance matrix for `row_count` rows fits in memory."""
    require_memory(
        8 * row_count**2,
        f"A distance matrix for {row_count:,} rows",
        "Cluster fewer rows, or use settings that need no matrix: no missing values (impute them "
        "first), and either the CGR distance, a correlation, or the Euclidean distance with any "
        "linkage except R's ward.D, centroid and median.",
    )


def may_have_disjoint_rows(values: Floats) -> bool:
    """Return False only if every pair of rows has an observed column in common."""
    observed = ~np.isnan(values)
    # Of two rows with no common column, at least one is missing half or more of its values.
    sparse_rows = observed[2 * observed.sum(axis=1) <= values.shape[1]]
    return len(sparse_rows) > _MAX_SPARSE_ROWS_TESTED or not (sparse_rows @ observed.T).all()


def _embed_correlations(unit_rows: Floats) -> EuclideanSpace:
    """Return 1 − r as half the squared distance between centred unit rows; it needs no matrix."""
    is_constant = ~unit_rows.any(axis=1)
    if is_constant.any():
        warnings.warn(
            f"{is_constant.sum():,} of the rows are constant, so their correlation is undefined. "
            "They are assigned distance 0 to each other and 1 to all other rows.",
            GenecourseWarning,
            stacklevel=2,
        )
        unit_rows = np.column_stack([unit_rows, is_constant])
    space = EuclideanSpace(unit_rows, 2)
    space.scale_exponent -= 1
    return space


def _standardise_rows(values: Floats) -> Floats:
    """Centre each row and scale it to unit norm, ignoring NaN. Constant rows become zeros."""
    observed = ~np.isnan(values)
    max_abs = np.fmax.reduce(np.abs(values), axis=1, initial=0.0, keepdims=True)
    rows = np.ldexp(values, -np.frexp(max_abs)[1])
    rows -= np.fmin.reduce(rows, axis=1, keepdims=True)
    rows -= np.nansum(rows, axis=1, keepdims=True) / observed.sum(axis=1, keepdims=True).clip(1)
    norms = np.sqrt(np.nansum(rows * rows, axis=1, keepdims=True))
    return rows / np.where(norms > 0, norms, 1)


def _rank_rows(values: Floats) -> Floats:
    import pandas as pd

    return np.ascontiguousarray(pd.DataFrame(values).rank(axis=1))
