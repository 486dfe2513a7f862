"""Weighted k-nearest-neighbour imputation, as in de Brevern et al. (2004).

A donor is a gene that can be a neighbour. Donors are stored in tiles of `_TILE_SIZE`, one per SIMD
lane, and `_TILE_SIZE` tiles form a group. Bounding boxes give lower bounds on the distances to
groups and tiles, so the search visits both nearest first until none can contain a neighbour.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from genecourse.arrays import Bools, Floats, Ints
from genecourse.hierarchy.engine.kd_index import compute_kd_order
from genecourse.runtime import simd
from genecourse.runtime.jit import helper, kernel
from genecourse.runtime.resources import map_in_parallel, split_range, track_progress

MAX_K = 100

_TILE_SIZE = 32
# Below this fraction, the complete genes are too sparse to be the only donors.
_MIN_COMPLETE_FRACTION = 0.05
_MAX_VALIDATION_CELLS = 3000
_GENES_PER_TASK = 256


@dataclass(frozen=True)
class KnnModel:
    """The search index of the donors, and the rule for averaging them.

    Attributes
    ----------
    tiles : ndarray of shape (n_tiles, n_samples, _TILE_SIZE)
        The donors' values, padded with NaN.
    tile_boxes, group_boxes : ndarray of shape (n_blocks, 2, n_samples, _TILE_SIZE)
        The minimum and maximum of each tile and of each group, in blocks of `_TILE_SIZE` boxes.
    tiled_indices : ndarray of shape (n_donors,)
        The index of each donor within `tiles`.
    complete_donors : bool
        Whether only genes without missing values are donors.
    column_means : ndarray of shape (n_samples,)
        The estimates for cells without any neighbour.
    k : int
        The number of neighbours.
    weighted : bool
        Whether neighbours are weighted by 1 / distance.
    """

    tiles: Floats
    tile_boxes: Floats
    group_boxes: Floats
    tiled_indices: Ints
    complete_donors: bool
    column_means: Floats
    k: int
    weighted: bool

    def impute_rows(self, rows: Floats) -> tuple[Floats, None]:
        """Return the imputed values of `rows` in row-major order, without standard errors."""
        # Consecutive similar genes find their donors in the CPU cache.
        order = _order_spatially(np.where(np.isnan(rows), self.column_means, rows), _GENES_PER_TASK)
        genes = rows[order]
        missing, no_exclusions = np.isnan(genes), np.full(len(rows), -1)
        genes[missing] = self.predict_cells(genes, missing, no_exclusions, all_k=False)[:, 0]
        return genes[np.argsort(order)][np.isnan(rows)], None

    def predict_cells(
        self, rows: Floats, requested: Bools, excluded_donors: Ints, all_k: bool
    ) -> Floats:
        """Predict the `requested` cells of `rows` from their nearest donors.

        Parameters
        ----------
        rows, requested : ndarray of shape (n_genes, n_samples)
            The genes, and the mask of the cells to predict.
        excluded_donors : ndarray of shape (n_genes,)
            The donor that each gene must not use, or -1.
        all_k : bool
            Whether to predict from 1, 2, ..., k neighbours, or from k only.

        Returns
        -------
        ndarray of shape (n_cells, k) or (n_cells, 1)
        """
        excluded = np.where(excluded_donors < 0, -1, self.tiled_indices[excluded_donors])

        def predict_chunk(span: tuple[int, int]) -> Floats:
            chunk = slice(*span)
            genes, columns = (np.ascontiguousarray(index) for index in np.nonzero(requested[chunk]))
            starts, query_columns = np.searchsorted(genes, np.arange(len(rows[chunk]) + 1)), columns
            if self.complete_donors:  # All cells of a gene have the same neighbours.
                starts, query_columns = np.arange(len(starts)), columns[starts[:-1]]
            squared_distances = np.full((len(query_columns), self.k), np.inf)
            neighbours = np.zeros(squared_distances.shape, dtype=np.int64)
            _find_neighbours(
                rows[chunk], starts, query_columns, excluded[chunk], self.tiles, self.tile_boxes,
                self.group_boxes, self.complete_donors, squared_distances, neighbours,
                np.empty((len(self.group_boxes) + 2, _TILE_SIZE)),
            )  # fmt: skip
            if self.complete_donors:
                squared_distances, neighbours = squared_distances[genes], neighbours[genes]
            means = self._compute_cumulative_means(squared_distances, neighbours, columns[:, None])
            advance(len(rows[chunk]))
            return means if all_k else means[:, -1:].copy()

        with track_progress("Finding neighbours", len(rows)) as advance:
            return np.concatenate(
                map_in_parallel(predict_chunk, split_range(len(rows), _GENES_PER_TASK))
            )

    def _compute_cumulative_means(
        self, squared_distances: Floats, neighbours: Ints, columns: Ints
    ) -> Floats:
        """Return the mean of the first 1, 2, ..., k `neighbours` of each cell."""
        found = np.isfinite(squared_distances)
        tiles, lanes = neighbours // _TILE_SIZE, neighbours % _TILE_SIZE
        values = np.where(found, self.tiles[tiles, columns, lanes], 0)
        weights = found.astype(np.float64)
        if self.weighted:
            # In the limit of 1 / distance, neighbours at distance 0 have all the weight.
            has_exact_match = squared_distances[:, :1] == 0
            inverse_distances = np.where(squared_distances > 0, squared_distances, 1) ** -0.5
            weights = np.where(has_exact_match, squared_distances == 0, inverse_distances)
        means = np.broadcast_to(self.column_means[columns], squared_distances.shape).copy()
        sums = (weights * values).cumsum(axis=1)
        return np.divide(sums, weights.cumsum(axis=1), out=means, where=found[:, :1])


def fit_knn(values: Floats, k: int | None, weighted: bool) -> KnnModel:
    """Index the donors in `values`. If `k` is None, select it by cross-validation."""
    complete_genes = values[~np.isnan(values).any(axis=1)]
    complete_donors = len(complete_genes) >= max(k or 15, _MIN_COMPLETE_FRACTION * len(values))
    donors = complete_genes if complete_donors else values
    order = _order_spatially(donors, _TILE_SIZE) if complete_donors else np.arange(len(donors))
    tiles = _pack_tiles(donors[order], np.nan)
    # No box bounds the rescaled distances to incomplete donors, or the padding of the last tile.
    unbounded = np.isnan(tiles) | (not complete_donors)
    tile_boxes = _compute_boxes(
        np.where(unbounded, -np.inf, tiles), np.where(unbounded, np.inf, tiles)
    )
    model = KnnModel(
        tiles=tiles,
        tile_boxes=tile_boxes,
        group_boxes=_compute_boxes(tile_boxes[:, 0], tile_boxes[:, 1]),
        tiled_indices=np.argsort(order),
        complete_donors=complete_donors,
        column_means=np.nanmean(values, axis=0),
        k=min(k or MAX_K, len(donors)),
        weighted=weighted,
    )
    return model if k else replace(model, k=_select_k(model, donors))


def _select_k(model: KnnModel, donors: Floats) -> int:
    """Return the k up to ``model.k`` with the lowest leave-one-out error, from a single search."""
    observed = ~np.isnan(donors)
    cells = np.flatnonzero(observed & (observed.sum(axis=1, keepdims=True) > 1))
    if not len(cells):
        return 1
    cell_count = min(len(cells), _MAX_VALIDATION_CELLS)
    cells = np.random.default_rng(0).choice(cells, cell_count, replace=False)
    genes, columns = np.divmod(cells, donors.shape[1])
    held_out = np.arange(donors.shape[1]) == columns[:, None]
    rows = np.where(held_out, np.nan, donors[genes])
    errors = model.predict_cells(rows, held_out, genes, all_k=True) - donors[genes, columns, None]
    return int(np.square(errors).sum(axis=0).argmin()) + 1


def _order_spatially(genes: Floats, block_size: int) -> Ints:
    """Order `genes` in compact blocks. This affects only speed and ties, so float32 suffices."""
    points = genes.clip(-1e30, 1e30).astype(np.float32)
    return compute_kd_order(points, np.arange(len(genes)), block_size)


def _compute_boxes(minima: Floats, maxima: Floats) -> Floats:
    """Return the bounding box of each block. Padding boxes are empty, so infinitely distant."""
    corners = _pack_tiles(minima.min(axis=2), np.inf), _pack_tiles(maxima.max(axis=2), -np.inf)
    return np.stack(corners, axis=1)


def _pack_tiles(rows: Floats, padding: float) -> Floats:
    """Reshape rows × samples to tiles × samples × `_TILE_SIZE`."""
    padded = np.pad(rows, ((0, -len(rows) % _TILE_SIZE), (0, 0)), constant_values=padding)
    return np.ascontiguousarray(padded.reshape(-1, _TILE_SIZE, rows.shape[1]).transpose(0, 2, 1))


@kernel
def _find_neighbours(
    genes: Floats,
    starts: Ints,
    columns: Ints,
    excluded_donors: Ints,
    tiles: Floats,
    tile_boxes: Floats,
    group_boxes: Floats,
    complete_donors: bool,
    distances: Floats,
    neighbours: Ints,
    workspace: Floats,
) -> None:
    """Find, for each query, the k nearest donors that are observed in the query's column.

    Parameters
    ----------
    genes : ndarray of shape (n_genes, n_samples)
        The query genes.
    starts, columns : ndarray of int
        The queries of gene g are ``columns[starts[g]:starts[g + 1]]``.
    excluded_donors : ndarray of shape (n_genes,)
        The index within `tiles` of the donor that each gene must not use, or -1.
    tiles, tile_boxes, group_boxes, complete_donors
        See `KnnModel`.
    distances : ndarray of shape (n_queries, k)
        Infinite on entry. Output: ascending squared distances, rescaled for incomplete donors.
    neighbours : ndarray of shape (n_queries, k)
        Output: the neighbours' indices within `tiles`.
    workspace : ndarray of shape (len(group_boxes) + 2, _TILE_SIZE)
    """
    group_bounds, tile_bounds, donor_distances = workspace[2:], workspace[1:2], workspace[0]
    for gene in range(len(genes)):
        values, radius = genes[gene], math.inf
        for block in range(len(group_boxes)):
            simd.store_lanes(
                group_bounds, (block, 0), _compute_box_distances(values, group_boxes, block)
            )
        for _ in range(len(tile_boxes)):
            group = _pop_nearest(group_bounds, radius)
            if group < 0:
                break
            simd.store_lanes(tile_bounds, (0, 0), _compute_box_distances(values, tile_boxes, group))
            for _ in range(_TILE_SIZE):
                lane = _pop_nearest(tile_bounds, radius)
                if lane < 0:
                    break
                tile = group * _TILE_SIZE + lane
                tile_distances, candidates = _compute_donor_distances(
                    values, tiles, tile, complete_donors, radius
                )
                if not candidates:
                    continue
                simd.store_lanes(donor_distances, 0, tile_distances)
                radius = 0.0
                for query in range(starts[gene], starts[gene + 1]):
                    remaining = candidates
                    while remaining:
                        lane = simd.find_lowest_bit(remaining)
                        remaining &= remaining - 1
                        donor, value = tile * _TILE_SIZE + lane, tiles[tile, columns[query], lane]
                        if donor != excluded_donors[gene] and not math.isnan(value):
                            distance = donor_distances[lane]
                            _insert_neighbour(distances[query], neighbours[query], distance, donor)
                    radius = simd.select_max(radius, distances[query, -1])


@helper(forceinline=True)
def _compute_box_distances(values: Floats, boxes: Floats, block: int) -> Any:
    """Return the squared distances from `values` to the boxes of one block."""
    distances = zero = simd.broadcast_scalar(0.0, _TILE_SIZE)
    for column in range(len(values)):
        below = simd.load_lanes(boxes, (block, 0, column, 0), _TILE_SIZE) - values[column]
        above = values[column] - simd.load_lanes(boxes, (block, 1, column, 0), _TILE_SIZE)
        outside = simd.select_max(simd.select_max(below, above), zero)  # 0 if the value is NaN.
        distances = distances + outside * outside
    return distances


@helper(forceinline=True)
def _pop_nearest(bounds: Floats, radius: float) -> int:
    """Remove the minimum of `bounds` and return its index, or -1 if infinite or over `radius`."""
    minima = simd.load_lanes(bounds, (0, 0), _TILE_SIZE)
    for block in range(1, len(bounds)):
        minima = simd.select_min(minima, simd.load_lanes(bounds, (block, 0), _TILE_SIZE))
    min_bound = simd.reduce_min(minima)
    if min_bound <= radius and min_bound < math.inf:
        for block in range(len(bounds)):
            matches = simd.load_lanes(bounds, (block, 0), _TILE_SIZE) <= min_bound
            if matches:
                bounds[block, simd.find_lowest_bit(matches)] = math.inf
                return block * _TILE_SIZE + simd.find_lowest_bit(matches)
    return -1


@helper(forceinline=True)
def _compute_donor_distances(
    values: Floats, tiles: Floats, tile: int, complete_donors: bool, radius: float
) -> Any:
    """Return the squared distances to a tile's donors, and a bit mask of those within `radius`."""
    distances = overlap_counts = zero = simd.broadcast_scalar(0.0, _TILE_SIZE)
    observed_count = 0
    for column in range(len(values)):
        if math.isnan(values[column]):
            continue
        observed_count += 1
        donors = simd.load_lanes(tiles, (tile, column, 0), _TILE_SIZE)
        squares = (donors - values[column]) * (donors - values[column])
        if not complete_donors:
            overlap_counts = overlap_counts + simd.select_max(donors * 0.0 + 1.0, zero)
            squares = simd.select_max(squares, zero)
        distances = distances + squares
    if complete_donors:
        return distances, distances <= radius
    # A distance over less than half of the gene's observed samples can be small by chance.
    distances = distances * observed_count / overlap_counts
    return distances, (distances <= radius) & (observed_count / 2 <= overlap_counts)


@helper(forceinline=True)
def _insert_neighbour(distances: Floats, donors: Ints, distance: float, donor: int) -> None:
    """Insert `donor` into the arrays, which are sorted by distance and then by donor index."""
    index = len(distances)
    while index and (
        distances[index - 1] > distance
        or (distances[index - 1] == distance and donors[index - 1] > donor)
    ):
        index -= 1
        if index + 1 < len(distances):
            distances[index + 1], donors[index + 1] = distances[index], donors[index]
    if index < len(distances):
        distances[index], donors[index] = distance, donor
