"""Kernels that compute one band of a distance matrix, for each family of metrics.

A band holds the distances from the items ``start : start + len(out)`` to all earlier items. Its
entries on and above the diagonal are unspecified. `blocks` holds all items as column blocks.

The kernels mask missing values without branches: the lane-wise maximum and minimum return their
second argument for NaN, and ``x * 0 + c`` is c unless x is NaN.
"""

import numpy as np

from genecourse.arrays import Floats
from genecourse.runtime.jit import kernel
from genecourse.runtime.simd import (
    broadcast_scalar,
    compute_power,
    compute_sqrt,
    load_lanes,
    multiply_add,
    reduce_min,
    reduce_sum,
    select_max,
    select_min,
    store_lanes,
)
from genecourse.runtime.vectors import BLOCK_LANES, compute_squared_block_distances

# The term that each column contributes: (x − y)², |x − y|, |x − y|^p or |x − y| / (|x| + |y|).
SQUARED_TERM, CHEBYSHEV_TERM, POWER_TERM, CANBERRA_TERM = range(4)

# Fewer lanes than a block has, which leaves registers for several accumulators.
_HALF_LANES = BLOCK_LANES // 2
_QUARTER_LANES = BLOCK_LANES // 4


@kernel
def write_euclidean_band(
    points: Floats, blocks: Floats, start: int, power: int, out: Floats
) -> None:
    """Write the Euclidean distances raised to `power`, which is 1, 2 or 4."""
    for block in range((start + len(out) + BLOCK_LANES - 1) // BLOCK_LANES):
        for row in range(max(block * BLOCK_LANES - start, 0), len(out)):
            distances = compute_squared_block_distances(points[start + row], blocks, block)
            if power != 2:
                distances = compute_sqrt(distances) if power == 1 else distances * distances
            store_lanes(out, (row, block * BLOCK_LANES), distances)


@kernel
def write_columnwise_band(
    values: Floats,
    blocks: Floats,
    weights: Floats,
    start: int,
    term_type: int,
    p: float,
    use_mean: bool,
    take_sqrt: bool,
    out: Floats,
) -> None:
    """Write the sum of one term per column, over the columns observed in both rows.

    CHEBYSHEV_TERM takes the maximum instead of the sum. `use_mean` divides a sum by the total
    weight of those columns, and gives NaN if there are none.
    """
    multiplication_count = int(p) - 1 if p == int(p) and p <= 16 else -1
    for other in range(0, start + len(out), _HALF_LANES):
        block, lane = other // BLOCK_LANES, other % BLOCK_LANES
        for row in range(max(block * BLOCK_LANES - start, 0), len(out)):
            sums, weight_sums = (
                broadcast_scalar(0.0, _HALF_LANES),
                broadcast_scalar(0.0, _HALF_LANES),
            )
            for column in range(values.shape[1]):
                x, y = (
                    values[start + row, column],
                    load_lanes(blocks, (block, column, lane), _HALF_LANES),
                )
                difference = x - y
                if term_type == SQUARED_TERM:
                    term = difference * difference
                elif term_type == CANBERRA_TERM:
                    term = abs(difference) / (abs(y) + abs(x))
                elif term_type == POWER_TERM and multiplication_count < 0:
                    term = compute_power(abs(difference), p)
                else:
                    term = abs(difference)
                    for _ in range(multiplication_count if term_type == POWER_TERM else 0):
                        term = term * abs(difference)
                sums = (
                    select_max(term, sums)
                    if term_type == CHEBYSHEV_TERM
                    else sums + select_max(term, 0.0)
                )
                weight_sums = weight_sums + select_max(
                    multiply_add(term, 0.0, weights[column]), 0.0
                )
            if use_mean:
                is_chebyshev = term_type == CHEBYSHEV_TERM
                sums = sums * (weight_sums / weight_sums) if is_chebyshev else sums / weight_sums
            store_lanes(out, (row, other), compute_sqrt(sums) if take_sqrt else sums)


@kernel
def write_correlation_band(values: Floats, blocks: Floats, start: int, out: Floats) -> None:
    """Write one minus Pearson's r, over the columns observed in both rows.

    The result is NaN if there are fewer than three such columns, or if a row is constant in them.
    """
    for other in range(0, start + len(out), _QUARTER_LANES):
        block, lane = other // BLOCK_LANES, other % BLOCK_LANES
        for row in range(max(block * BLOCK_LANES - start, 0), len(out)):
            count = sum_x = sum_y = sum_xx = sum_yy = sum_xy = broadcast_scalar(0.0, _QUARTER_LANES)
            for column in range(values.shape[1]):
                x = values[start + row, column]
                if np.isnan(x):
                    continue
                y = load_lanes(blocks, (block, column, lane), _QUARTER_LANES)
                is_observed = select_max(multiply_add(y, 0.0, 1.0), 0.0)
                y = select_max(y, 0.0) + select_min(y, 0.0)
                count, sum_y = count + is_observed, sum_y + y
                sum_x = multiply_add(is_observed, x, sum_x)
                sum_xx = multiply_add(is_observed, x * x, sum_xx)
                sum_yy, sum_xy = multiply_add(y, y, sum_yy), multiply_add(y, x, sum_xy)
            scatter_x, scatter_y = count * sum_xx - sum_x * sum_x, count * sum_yy - sum_y * sum_y
            correlation = (count * sum_xy - sum_x * sum_y) / compute_sqrt(scatter_x * scatter_y)
            # The margin is 0 where the correlation is undefined, and 0 / 0 then gives NaN.
            margin = select_min(
                scatter_x - 1e-12 * count * sum_xx, scatter_y - 1e-12 * count * sum_yy
            )
            margin = select_max(select_min(margin, count - 2.0), 0.0)
            distances = select_min(select_max(1.0 - correlation, 0.0), 2.0)
            store_lanes(out, (row, other), distances * (margin / margin))


@kernel
def write_condensed_band(distances: Floats, start: int, scale: float, out: Floats) -> None:
    """Write `scale` times the entries of a condensed matrix in SciPy's layout.

    Item i is SciPy's observation n − 1 − i, so that each row is read contiguously, backwards.
    """
    for row in range(len(out)):
        item = start + row
        last_index = len(distances) - 1 - item * (item - 1) // 2
        for other in range(item):
            out[row, other] = distances[np.uint64(last_index - other)] * scale


@kernel
def combine_cgr_bands(
    levels: Floats, slopes: Floats, maxima: tuple[float, float], w: float
) -> None:
    """Overwrite a band of the level term with the CGR distance. `maxima` scale the two terms."""
    for row in range(len(slopes)):
        for other in range(slopes.shape[1]):
            level, slope = levels[row, other] / maxima[0], slopes[row, other] / maxima[1]
            levels[row, other] = level if np.isnan(slope) else w * level + (1 - w) * slope


@kernel
def summarise_band(band: Floats, start: int) -> tuple[float, float, float]:
    """Return the maximum, the sum and the count of the distances in `band` that are not NaN."""
    maxima = sums = counts = broadcast_scalar(0.0, _HALF_LANES)
    for row in range(len(band)):
        for unspecified in range(start + row, band.shape[1]):
            band[row, unspecified] = np.nan
        for other in range(0, start + row, _HALF_LANES):
            distances = load_lanes(band, (row, other), _HALF_LANES)
            maxima, sums = select_max(distances, maxima), sums + select_max(distances, 0.0)
            counts = counts + select_max(multiply_add(distances, 0.0, 1.0), 0.0)
    return -reduce_min(0.0 - maxima), reduce_sum(sums), reduce_sum(counts)
