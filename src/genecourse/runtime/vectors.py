"""Float64 arithmetic on points, in two memory layouts that suit SIMD instructions.

- Padded rows: shape (point, coordinate), with zeros up to a multiple of `ROW_LANES` coordinates.
- Column blocks: shape (block, coordinate, lane), with `BLOCK_LANES` points in each block.
"""

import math
from typing import Any

import numpy as np

from genecourse.arrays import Floats
from genecourse.runtime.jit import helper, kernel
from genecourse.runtime.simd import (
    broadcast_scalar,
    find_lowest_bit,
    load_lanes,
    multiply_add,
    reduce_min,
    reduce_sum,
    select_max,
    select_min,
    store_lanes,
)

ROW_LANES = 4
BLOCK_LANES = 32

_CACHE_LINE_BYTES = 64


def round_up(count: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple


def allocate_aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    """Allocate an uninitialised array on a cache line boundary, so no vector load crosses one."""
    buffer = np.empty(math.prod(shape) * dtype().itemsize + _CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -_get_address(buffer) % _CACHE_LINE_BYTES)


@kernel
def _get_address(array: Any) -> int:
    return array.ctypes.data


def to_padded_rows(points: Floats) -> Floats:
    """Copy `points`, and append columns of zeros up to a multiple of `ROW_LANES`."""
    rows = allocate_aligned((len(points), round_up(points.shape[1], ROW_LANES)))
    rows[:, points.shape[1] :] = 0
    rows[:, : points.shape[1]] = points
    return rows


def to_column_blocks(points: Floats) -> Floats:
    """Copy `points` into shape (block, coordinate, lane). Padding lanes repeat the last point."""
    blocks = allocate_aligned((-(-len(points) // BLOCK_LANES), points.shape[1], BLOCK_LANES))
    _write_column_blocks(points, blocks)
    return blocks


@kernel
def _write_column_blocks(points: Floats, blocks: Floats) -> None:
    for slot in range(len(blocks) * BLOCK_LANES):
        point = min(slot, len(points) - 1)
        for axis in range(points.shape[1]):
            blocks[slot // BLOCK_LANES, axis, slot % BLOCK_LANES] = points[point, axis]


def compute_column_ranges(points: Floats) -> Floats:
    """Return the column minima and maxima as two rows. NumPy is slow at this for few columns."""
    ranges = points[:1].repeat(2, axis=0)
    _extend_ranges(points, ranges)
    return ranges


@kernel
def _extend_ranges(points: Floats, ranges: Floats) -> None:
    minima, maxima = ranges[0], ranges[1]
    for row in range(len(points)):
        for column in range(len(minima)):
            minima[column] = select_min(points[row, column], minima[column])
            maxima[column] = select_max(points[row, column], maxima[column])


def remove_offsets(points: Floats) -> Floats:
    """Copy `points`, and shift the columns that are far from zero, where centroids lose precision.

    Only a column whose values are within a factor of two of each other is shifted, so every
    subtraction is exact.
    """
    shifted = np.empty_like(points)
    _subtract_offsets(points, compute_column_ranges(points), shifted)
    return shifted


@kernel
def _subtract_offsets(points: Floats, ranges: Floats, shifted: Floats) -> None:
    offsets, maxima = ranges[0], ranges[1]  # The offsets overwrite the minima.
    for column, low in enumerate(offsets):
        offsets[column] = low if maxima[column] <= 2 * low or low >= 2 * maxima[column] else 0.0
    for row in range(len(points)):
        for column in range(len(offsets)):
            shifted[row, column] = points[row, column] - offsets[column]


def compute_max_exponent(values: Floats) -> int:
    """Return the smallest e such that 2**e exceeds every absolute value. NaN is ignored."""
    return math.frexp(_compute_max_abs(values.reshape(-1)))[1]


@kernel
def _compute_max_abs(values: Floats) -> float:
    lane_maxima, tail_start = (
        broadcast_scalar(0.0, BLOCK_LANES),
        len(values) // BLOCK_LANES * BLOCK_LANES,
    )
    for start in range(0, tail_start, BLOCK_LANES):
        lane_maxima = select_max(abs(load_lanes(values, start, BLOCK_LANES)), lane_maxima)
    max_abs = -reduce_min(0.0 - lane_maxima)
    for index in range(tail_start, len(values)):
        max_abs = select_max(abs(values[index]), max_abs)
    return max_abs


@helper(forceinline=True)
def compute_squared_block_distances(point: Floats, blocks: Floats, block: int) -> Any:
    """Return, as lanes, the squared distances from `point` to the points of one column block."""
    sums = broadcast_scalar(0.0, BLOCK_LANES)
    for axis in range(blocks.shape[1]):
        difference = point[axis] - load_lanes(blocks, (block, axis, 0), BLOCK_LANES)
        sums = multiply_add(difference, difference, sums)
    return sums


@helper(forceinline=True)
def find_first_within_limit(values: Floats, limit: float) -> int:
    """Return the index of the first value <= `limit`. Such a value must exist."""
    start = 0
    while not load_lanes(values, start, BLOCK_LANES) <= limit:
        start += BLOCK_LANES
    return start + find_lowest_bit(load_lanes(values, start, BLOCK_LANES) <= limit)


@helper(forceinline=True)
def compute_squared_distance(first: Floats, second: Floats) -> float:
    """Return the squared Euclidean distance between two padded rows."""
    sums = broadcast_scalar(0.0, ROW_LANES)
    for chunk in range(len(first) // ROW_LANES):
        start = chunk * ROW_LANES
        difference = load_lanes(first, start, ROW_LANES) - load_lanes(second, start, ROW_LANES)
        sums = sums + difference * difference
    return reduce_sum(sums)


@helper(forceinline=True)
def compute_dot(first: Floats, second: Floats) -> float:
    """Return the dot product of two padded rows."""
    sums = broadcast_scalar(0.0, ROW_LANES)
    for chunk in range(len(first) // ROW_LANES):
        start = chunk * ROW_LANES
        sums = sums + load_lanes(first, start, ROW_LANES) * load_lanes(second, start, ROW_LANES)
    return reduce_sum(sums)


@helper(forceinline=True)
def combine_rows(
    out: Floats, first_weight: float, first: Floats, second_weight: float, second: Floats
) -> None:
    """Set ``out = first_weight * first + second_weight * second``, for padded rows."""
    for chunk in range(len(out) // ROW_LANES):
        start = chunk * ROW_LANES
        first_term = first_weight * load_lanes(first, start, ROW_LANES)
        store_lanes(out, start, first_term + second_weight * load_lanes(second, start, ROW_LANES))
