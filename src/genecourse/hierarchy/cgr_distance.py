"""The distance of Algorithm CGR: differences in level and in slope, over concatenated replicates.

    distance = w D / max D + (1 − w) S / max S

D is the sum of the squared differences between two genes' values, and S that between their slopes.
Both are quadratic forms, so without missing values one linear map turns the CGR distance into a
squared Euclidean distance. The maxima are then squared diameters of point sets, which are found
without comparing all pairs.
"""

import math
from numbers import Real
from typing import override

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.data.design import Design
from genecourse.errors import OptionError
from genecourse.hierarchy.distances import (
    ColumnwiseSpace,
    EuclideanSpace,
    MeanImputedSpace,
    Space,
    may_have_disjoint_rows,
    summarise_distances,
)
from genecourse.hierarchy.engine.distance_kernels import combine_cgr_bands
from genecourse.runtime.jit import kernel
from genecourse.runtime.resources import map_in_parallel, split_range
from genecourse.runtime.simd import reduce_min
from genecourse.runtime.vectors import (
    BLOCK_LANES,
    combine_rows,
    compute_column_ranges,
    compute_max_exponent,
    compute_squared_block_distances,
    to_column_blocks,
    to_padded_rows,
)

# Relaxes the bounds on the diameter by more than their rounding error.
_BOUND_SAFETY_FACTOR = 1 + 1e-9
_MAX_COORDINATES_PER_CALL = 10**9


def check_weight(w: object) -> None:
    """Raise OptionError unless `w` is a number in [0, 1]."""
    if not isinstance(w, Real) or not 0 <= float(w) <= 1:
        raise OptionError(f"w must be between 0 (slopes only) and 1 (levels only); got {w!r}.")


def build_cgr_space(values: Floats, design: Design, w: float) -> Space:
    """Build the space of a validated genes × samples matrix under the CGR distance."""
    check_weight(w)
    if not np.isnan(values).any():
        return EuclideanSpace(compute_cgr_embedding(values, design, w), 2)
    space = _IncompleteCgrSpace(values, design, w)
    return MeanImputedSpace(space) if may_have_disjoint_rows(values) else space


def compute_cgr_embedding(values: Floats, design: Design, w: float) -> Floats:
    """Map complete genes to points whose squared Euclidean distance is their CGR distance.

    A term whose maximum is 0 is omitted. Each point is bit-identical under any permutation of the
    genes or the samples.
    """
    check_weight(w)
    sample_order = design.argsort_samples()
    values = _scale_to_unit_range(values.take(sample_order, axis=1))
    term_maps = []
    if w < 1:
        # Slopes ignore the level of a series. Subtracting it makes constant genes exactly equal.
        changes = _centre_columns(values - values.take(_find_series_starts(design), axis=1))
        slope_map = _compress_linear_map(_build_slope_map(design)[:, sample_order])
        slopes = _apply_linear_map(changes, slope_map)
        if (max_slope_term := _compute_squared_diameter(slopes)) > 0:
            term_maps.append(slope_map * math.sqrt((1 - w) / max_slope_term))
            if w == 0:
                return slopes / math.sqrt(max_slope_term)
    values = _centre_columns(values)
    if w > 0 and (max_level_term := _compute_squared_diameter(values)) > 0:
        term_maps.append(np.eye(len(design)) * math.sqrt(w / max_level_term))
    if not term_maps:
        return np.zeros((len(values), 1))
    return _apply_linear_map(values, _compress_linear_map(np.vstack(term_maps)))


def compute_slopes(values: Floats, design: Design) -> Floats:
    """Compute each gene's slopes, scaled so that S is their squared Euclidean distance.

    A slope is NaN if either of its two values is missing.
    """
    earlier, later, intervals, weights = design.build_slope_pairs()
    return np.ascontiguousarray(
        (values[:, later] - values[:, earlier]) * (np.sqrt(weights) / intervals)
    )


def compute_term_matrices(values: Floats, design: Design) -> tuple[Floats, Floats]:
    """Return D and S as genes × genes matrices.

    If any value is missing, they are means over the terms defined for both genes, or NaN if there
    is no such term.
    """
    has_missing = bool(np.isnan(values).any())
    level_space = ColumnwiseSpace(values, "sqeuclidean", 2, has_missing)
    slope_space = ColumnwiseSpace(
        compute_slopes(values, design),
        "sqeuclidean",
        2,
        has_missing,
        design.build_slope_pairs().weight,
    )
    return level_space.to_matrix(), slope_space.to_matrix()


class _IncompleteCgrSpace(Space):
    """Genes with missing values under the CGR distance.

    D and S are means over the values and slopes defined for both genes. If two genes have no
    slope in common, their distance is D / max D.
    """

    def __init__(self, values: Floats, design: Design, w: float) -> None:
        levels = np.ascontiguousarray(values[:, design.argsort_samples()])
        self.level_space = ColumnwiseSpace(levels, "sqeuclidean", 2, use_mean=True)
        self.input_rows, self.scale_exponent, self.w = self.level_space.input_rows, 0, float(w)
        self.slope_space = ColumnwiseSpace(
            compute_slopes(_scale_to_unit_range(values), design),
            "sqeuclidean",
            2,
            use_mean=True,
            weights=design.build_slope_pairs().weight,
            input_rows=self.input_rows,
        )
        self.column_count = self.level_space.column_count + self.slope_space.column_count
        # Dividing by infinity omits a term whose maximum is 0.
        self.maxima = tuple(
            summarise_distances(space).max_distance or np.inf
            for space in (self.level_space, self.slope_space)
        )

    @override
    def write_band(self, start: int, stop: int, out: Floats) -> None:
        self.level_space.write_band(start, stop, out)
        combine_cgr_bands(out, self.slope_space.compute_band(start, stop), self.maxima, self.w)


def _build_slope_map(design: Design) -> Floats:
    """Return the slopes × samples matrix that maps values to slopes, up to a constant factor."""
    return _scale_to_unit_range(compute_slopes(np.eye(len(design)), design).T)


def _compress_linear_map(linear_map: Floats) -> Floats:
    """Return a map that gives the same norms, and has no more rows than columns."""
    return np.asarray(np.linalg.qr(linear_map, mode="r"))


def _find_series_starts(design: Design) -> Ints:
    """Return, for each sample in the design's order, the index of its series' first sample."""
    lengths = [sum(map(len, series)) for series in design.group_columns_by_series()]
    return np.repeat(np.cumsum(lengths) - lengths, lengths)


def _scale_to_unit_range(values: Floats) -> Floats:
    """Scale by a power of two, which the distance ignores, so that squares cannot overflow."""
    return np.ldexp(values, -compute_max_exponent(values), order="C")


def _centre_columns(values: Floats) -> Floats:
    """Subtract each column's midrange, which unlike its mean does not depend on the row order."""
    return values - compute_column_ranges(values).sum(axis=0) / 2


def _apply_linear_map(values: Floats, linear_map: Floats) -> Floats:
    """Return ``values @ linear_map.T``. With BLAS, a row's rounding would depend on its index."""
    right_factor = to_padded_rows(linear_map.T)
    product = np.zeros((len(values), right_factor.shape[1]))
    _accumulate_product(np.ascontiguousarray(values), right_factor, product)
    return np.ascontiguousarray(product[:, : len(linear_map)])


@kernel
def _accumulate_product(left: Floats, right: Floats, out: Floats) -> None:
    for row in range(len(left)):
        for column in range(len(right)):
            combine_rows(out[row], 1.0, out[row], left[row, column], right[column])


def _compute_squared_diameter(points: Floats) -> float:
    """Return the maximum squared distance between two points.

    Pairs are pruned by the triangle inequality: their distance is at most the sum of their radii,
    which are their distances from any fixed centre.
    """
    mean_radii = _compute_radii(points, np.ones(len(points)) @ points / len(points))
    endpoint = points[mean_radii.argmax()]
    endpoint_distances = _compute_radii(points, endpoint)
    lower_bound = endpoint_distances.max() / _BOUND_SAFETY_FACTOR
    # The midpoint of this long chord often prunes more points than the mean does.
    midpoint_radii = _compute_radii(points, (endpoint + points[endpoint_distances.argmax()]) / 2)
    alternatives = [
        (radii, np.flatnonzero((radii + radii.max()) * _BOUND_SAFETY_FACTOR >= lower_bound))
        for radii in (mean_radii, midpoint_radii)
    ]
    radii, candidates = min(alternatives, key=lambda alternative: len(alternative[1]))
    candidates = candidates[np.argsort(-radii[candidates])]
    points, radii = points[candidates], radii[candidates] * _BOUND_SAFETY_FACTOR
    blocks = to_column_blocks(points)

    def search_chunk(chunk: tuple[int, int]) -> float:
        return _find_max_squared_distance(points, blocks, radii, lower_bound, *chunk)

    chunk_size = max(min(_MAX_COORDINATES_PER_CALL // points.size, 1024), BLOCK_LANES)
    return max(map_in_parallel(search_chunk, split_range(len(points), chunk_size)))


def _compute_radii(points: Floats, centre: Floats) -> Floats:
    radii = np.empty(len(points))
    _write_radii(points, centre, radii)
    return radii


@kernel(fastmath={"reassoc", "contract"})
def _write_radii(points: Floats, centre: Floats, radii: Floats) -> None:
    for point in range(len(points)):
        square_sum = 0.0
        for axis in range(len(centre)):
            difference = points[point, axis] - centre[axis]
            square_sum += difference * difference
        radii[point] = np.sqrt(square_sum)


@kernel
def _find_max_squared_distance(
    points: Floats, blocks: Floats, radii: Floats, lower_bound: float, start: int, stop: int
) -> float:
    """Compare points start:stop with the earlier points. `radii` must be in descending order."""
    max_square = 0.0
    for block in range((stop + BLOCK_LANES - 1) // BLOCK_LANES):
        for point in range(max(start, block * BLOCK_LANES), stop):
            if radii[point] + radii[block * BLOCK_LANES] <= lower_bound:
                break
            squares = compute_squared_block_distances(points[point], blocks, block)
            if max_square <= squares:  # True if any lane is at least max_square.
                max_square = -reduce_min(0.0 - squares)
                lower_bound = max(lower_bound, np.sqrt(max_square))
    return max_square
