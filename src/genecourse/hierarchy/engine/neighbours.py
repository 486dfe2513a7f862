"""Exact nearest neighbours of clusters: prune in float32, then evaluate in float64.

The search computes a float32 lower bound for 64 boxes or 64 items at a time. Only an item whose
bound does not exceed the best value so far is evaluated exactly, so pruning affects the run time
and never the result.

Error margin: rounding two points x and y to float32 changes their distance by at most
s = 2⁻²⁴ (|x| + |y|), and |y| ≤ |x| + √r. As (a − s)² ≥ (1 − η) a² − s² / η for any η > 0, the exact
squared distance r is at least (1 − η) r₃₂ − s² / η. With η = 2⁻⁹, and the same again for the
rounding of sums, the bound separates points that differ by a few millionths of their distance from
the origin.
"""

from typing import Any, NamedTuple

import numpy as np

from genecourse.arrays import Floats, Floats32, Ints
from genecourse.hierarchy.engine.forest import Forest, set_neighbour
from genecourse.hierarchy.engine.kd_index import (
    BOUND_OFFSET_ROW,
    HALF_INVERSE_SIZE_ROW,
    INDEX_LANES,
    VARIANCE_ROW,
    KdIndex,
    count_regions,
)
from genecourse.hierarchy.engine.moments import (
    BOUND_TOLERANCE,
    MAX_DISTANCE,
    MEAN_DISTANCE,
    MIN_DISTANCE,
    PAIRWISE_CRITERIA,
    SCRATCH_ROW_COUNT,
    WARD_QUARTIC,
    Clusters,
    compute_dissimilarity,
)
from genecourse.runtime.jit import helper, inlined_helper, kernel
from genecourse.runtime.resources import get_thread_count, map_in_parallel, split_range
from genecourse.runtime.simd import (
    broadcast_scalar,
    compute_sqrt,
    find_lowest_bit,
    load_lanes,
    multiply_add,
    reduce_min,
    select_max,
    store_lanes,
)
from genecourse.runtime.vectors import compute_dot, compute_squared_distance

# The queries of a batch scan each block together, while it is in the L1 cache.
_BATCH_SIZE = 32

# Work is counted in coordinates compared without pruning. The minimum outweighs the overhead of
# threads; the maximum takes about 0.2 s, which bounds the latency of an interrupt.
_MIN_PARALLEL_WORK = 5e6
_MAX_WORK_PER_CALL = 5e9

_VISITED_TABLE_SIZE = 128  # A power of two.
_ETA = 2.0**-9
_FLOAT32_ZERO = np.float32(0)

_QUERY_DTYPE = np.dtype(
    [
        ("best_value", np.float64),
        ("cluster", np.int64),
        ("neighbour", np.int64),
        ("label", np.int64),
        ("block", np.int64),  # The block that contains the query.
        ("limit", np.float32),  # best_value plus the tolerance.
        # r ≥ margin_scale * r₃₂ + margin_offset
        ("margin_scale", np.float32),
        ("margin_offset", np.float32),
        # From the query's node.
        ("bound_offset", np.float32),
        ("variance", np.float32),
        ("half_inverse_size", np.float32),
    ],
    align=True,
)


class Workspace(NamedTuple):
    """The scratch arrays of one thread.

    Attributes
    ----------
    queries : ndarray of shape (batch_size,)
        The state of each query in the batch.
    box_bounds : ndarray of shape (batch_size, n_boxes)
        For each query, the bounds of the current region's blocks, then those of all regions.
    query_masks : ndarray of shape (64,)
        For each block of the current region, one bit per query that must scan it.
    visited : ndarray of shape (batch_size, table_size)
        For each query, a direct-mapped table of the clusters that it has evaluated.
    item_bounds : ndarray of shape (1, 64)
        The bounds of the current block's items.
    scratch : ndarray of shape (SCRATCH_ROW_COUNT, n_columns)
        Padded rows for arithmetic on moments.
    """

    queries: Any
    box_bounds: Floats32
    query_masks: Ints
    visited: Ints
    item_bounds: Floats32
    scratch: Floats


def allocate_workspace(clusters: Clusters) -> Workspace:
    full_region_count = len(clusters.points) // INDEX_LANES**2
    return Workspace(
        queries=np.empty(_BATCH_SIZE, _QUERY_DTYPE),
        box_bounds=np.empty((_BATCH_SIZE, full_region_count + 2 * INDEX_LANES), np.float32),
        query_masks=np.zeros(INDEX_LANES, np.int64),
        visited=np.empty((_BATCH_SIZE, _VISITED_TABLE_SIZE), np.int64),
        item_bounds=np.empty((1, INDEX_LANES), np.float32),
        scratch=np.zeros((SCRATCH_ROW_COUNT, clusters.points.shape[1])),
    )


def compute_max_queries_per_call(kd_index: KdIndex) -> int:
    """Return how many searches one kernel call may run without delaying an interrupt."""
    return int(_MAX_WORK_PER_CALL / kd_index.blocks.size) + 1


def find_neighbours_in_parallel(
    clusters: Clusters, kd_index: KdIndex, forest: Forest, selected: Ints, workspace: Workspace
) -> None:
    """Run `find_neighbours` on `selected`, which is in slot order; threaded if it is large."""
    if len(selected) * kd_index.blocks.size < _MIN_PARALLEL_WORK:
        find_neighbours(clusters, kd_index, forest, selected, workspace)
        return
    chunk_size = min(
        len(selected) // (6 * get_thread_count()), compute_max_queries_per_call(kd_index)
    )

    def search_chunk(chunk: tuple[int, int]) -> None:
        start, stop = chunk
        thread_workspace = allocate_workspace(clusters)
        find_neighbours(clusters, kd_index, forest, selected[start:stop], thread_workspace)

    map_in_parallel(
        search_chunk, split_range(len(selected), (chunk_size // _BATCH_SIZE + 1) * _BATCH_SIZE)
    )


@kernel
def find_neighbours(
    clusters: Clusters, kd_index: KdIndex, forest: Forest, selected: Ints, workspace: Workspace
) -> None:
    """Find the nearest neighbour of each cluster in `selected`, and store it in `forest`.

    Under MIN_DISTANCE, a point searches for the nearest point with a different label, up to the
    `min_edge` of its label. Threads may race on `min_edge`; any of their values is a valid limit.
    """
    query_count, is_single_linkage = 0, clusters.criterion == MIN_DISTANCE
    nodes = clusters.nodes
    for index in range(len(selected)):
        cluster, query = selected[index], workspace.queries[query_count]
        limit = nodes[nodes[cluster].label].min_edge if is_single_linkage else np.inf
        if not is_single_linkage or forest.neighbour_distances[cluster] <= limit:
            _initialise_query(clusters, query, cluster, limit)
            query.block = kd_index.item_slots[cluster] >> 6
            if clusters.criterion in PAIRWISE_CRITERIA:
                for entry in range(workspace.visited.shape[1]):
                    workspace.visited[query_count, entry] = -1
            query_count += 1
        if query_count == _BATCH_SIZE or (query_count > 0 and index == len(selected) - 1):
            _search_batch(clusters, kd_index, workspace, query_count)
            for query_index in range(query_count):
                query = workspace.queries[query_index]
                neighbour = query.neighbour if query.neighbour >= 0 else query.cluster
                set_neighbour(forest, query.cluster, neighbour, query.best_value)
                if is_single_linkage:
                    component = nodes[query.label]
                    component.min_edge = min(component.min_edge, query.best_value)
            query_count = 0


@inlined_helper
def _initialise_query(clusters: Clusters, query: Any, cluster: int, limit: float) -> None:
    node, centre = clusters.nodes[cluster], clusters.centres[cluster]
    # The members surround the centre, so this norm bounds the summed errors of their distances.
    max_norm = np.sqrt(
        compute_squared_distance(centre, clusters.origin) + node.variance * node.member_count
    )
    # The second term covers the rounding of the centre at each merge.
    centre_norm = np.sqrt(compute_dot(centre, centre))
    error = 2.0**-23 * max_norm + 2.0**-50 * node.member_count * (max_norm + centre_norm)
    term_count = len(centre) + node.member_count * (clusters.criterion == MEAN_DISTANCE)
    query.cluster, query.label, query.neighbour = cluster, node.label, -1
    query.margin_scale = 1 - 2 * _ETA - 2.0**-23 * term_count
    query.margin_offset = -error * error / _ETA
    query.bound_offset = node.bound_offset
    query.variance = node.variance * (1 - BOUND_TOLERANCE)
    query.half_inverse_size = node.half_inverse_size
    _set_best_value(query, limit)


@helper(forceinline=True)
def _set_best_value(query: Any, value: float) -> None:
    query.best_value = value
    query.limit = min(value * (1 + BOUND_TOLERANCE) + 2.0**-105, 1e36)


@inlined_helper
def _search_batch(
    clusters: Clusters, kd_index: KdIndex, workspace: Workspace, query_count: int
) -> None:
    """Run the first `query_count` queries of `workspace`, which should be spatially close."""
    queries, box_bounds, query_masks = (
        workspace.queries,
        workspace.box_bounds,
        workspace.query_masks,
    )
    region_count = count_regions(kd_index)
    central_block = queries[query_count // 2].block
    pass_count = 1
    while pass_count < region_count:
        pass_count *= 2
    # Pass -1 scans the block that contains each query, which gives the query a limit. Regions and
    # blocks are then ranked by their XOR with `central_block`: their distance in the k-d tree.
    for pass_index in range(-1, pass_count):
        region = pass_index ^ (central_block >> 6)
        if region >= region_count:
            continue
        pending_ranks = 0
        for query_index in range(query_count):
            query = queries[query_index]
            if pass_index < 0:
                query_masks[query_index] = 1 << query_index
                pending_ranks |= 1 << query_index
                box_block_stop = len(kd_index.box_minima) if region_count > 1 else 0
                for box_block in range(region_count, box_block_stop):
                    entry = (query_index, (box_block - region_count + 1) * INDEX_LANES)
                    region_bounds = _compute_box_bounds(clusters, kd_index, query, box_block)
                    store_lanes(box_bounds, entry, region_bounds)
            elif pass_index == 0 or box_bounds[query_index, INDEX_LANES + region] <= query.limit:
                block_bounds = _compute_box_bounds(clusters, kd_index, query, region)
                store_lanes(box_bounds, (query_index, 0), block_bounds)
                block_mask = block_bounds <= query.limit
                if query.block >> 6 == region:
                    block_mask &= ~(1 << (query.block & 63))
                while block_mask:
                    rank = find_lowest_bit(block_mask) ^ (central_block & 63)
                    query_masks[rank] |= 1 << query_index
                    pending_ranks |= 1 << rank
                    block_mask &= block_mask - 1
        while pending_ranks:
            rank = find_lowest_bit(pending_ranks)
            pending_ranks &= pending_ranks - 1
            lane, query_mask = rank ^ (central_block & 63), query_masks[rank]
            query_masks[rank] = 0
            while query_mask:
                query_index = find_lowest_bit(query_mask)
                query_mask &= query_mask - 1
                query = queries[query_index]
                block = query.block if pass_index < 0 else region * INDEX_LANES + lane
                is_within_limit = pass_index < 0 or box_bounds[query_index, lane] <= query.limit
                if is_within_limit and kd_index.common_labels[block] != query.label:
                    _scan_block(clusters, kd_index, workspace, query_index, block)


@inlined_helper
def _scan_block(
    clusters: Clusters, kd_index: KdIndex, workspace: Workspace, query_index: int, block: int
) -> None:
    """Update the best neighbour of one query from the items of one block."""
    criterion, nodes, blocks = clusters.criterion, clusters.nodes, kd_index.blocks
    query, item_bounds = workspace.queries[query_index], workspace.item_bounds
    is_pairwise = criterion in PAIRWISE_CRITERIA
    if is_pairwise and nodes[query.cluster].member_count > 1:
        squares = _reduce_member_distances(
            blocks, block, clusters.float32_points, nodes, query, criterion == MAX_DISTANCE
        )
    else:
        squares = _compute_squared_item_distances(
            blocks, block, clusters.float32_centres, query.cluster
        )
    numerator = _compute_bound_numerator(criterion, query, squares, blocks, block)
    denominator = _compute_bound_denominator(query, blocks, block)
    candidate_mask = numerator <= denominator * query.limit
    if candidate_mask == 0:
        return
    store_lanes(item_bounds, (0, 0), numerator / denominator)
    priority_mask = 0
    if block == query.block:  # There is no limit yet, so the minimum bound is evaluated first.
        item_bounds[0, kd_index.item_slots[query.cluster] & 63] = np.inf
        bounds = load_lanes(item_bounds, (0, 0), INDEX_LANES)
        priority_mask = bounds <= reduce_min(bounds)
    while candidate_mask:
        lane = find_lowest_bit(candidate_mask & priority_mask or candidate_mask)
        candidate_mask ^= 1 << lane
        candidate = kd_index.slot_items[block * INDEX_LANES + lane]
        if nodes[candidate].label == query.label:
            continue
        if is_pairwise:
            candidate = nodes[candidate].label
            bucket = candidate & (_VISITED_TABLE_SIZE - 1)
            if workspace.visited[query_index, bucket] == candidate:
                continue
            workspace.visited[query_index, bucket] = candidate
        first, second = min(query.cluster, candidate), max(query.cluster, candidate)
        value = compute_dissimilarity(clusters, first, second, query.best_value, workspace.scratch)
        if value < query.best_value or (
            value == query.best_value and not 0 <= query.neighbour < candidate
        ):
            query.neighbour = candidate
            _set_best_value(query, value)
            candidate_mask &= load_lanes(item_bounds, (0, 0), INDEX_LANES) <= query.limit


@inlined_helper
def _reduce_member_distances(
    blocks: Floats32, block: int, points: Floats32, nodes: Any, query: Any, use_max: bool
) -> Any:
    """Return the dissimilarity of the query cluster to each single point of a block.

    These bound the search because no cluster is nearer to the query than all of its points.
    """
    accumulator = broadcast_scalar(_FLOAT32_ZERO, INDEX_LANES)
    member = query.cluster
    while member >= 0:
        squares = _compute_squared_item_distances(blocks, block, points, member)
        if use_max:
            accumulator = select_max(accumulator, squares)
            if (
                not multiply_add(accumulator, query.margin_scale, query.margin_offset)
                <= query.limit
            ):
                break
        else:
            accumulator = multiply_add(compute_sqrt(squares), nodes[member].weight, accumulator)
        member = nodes[member].next_member
    return accumulator if use_max else accumulator * accumulator


@helper(forceinline=True)
def _compute_box_bounds(clusters: Clusters, kd_index: KdIndex, query: Any, box_block: int) -> Any:
    """Return lower bounds on the dissimilarity of the query to the items in each of 64 boxes."""
    box_minima, box_maxima = kd_index.box_minima, kd_index.box_maxima
    squares = _compute_squared_box_distances(
        box_minima, box_maxima, box_block, clusters.float32_centres, query.cluster
    )
    if clusters.criterion == MAX_DISTANCE:
        squares = squares + query.variance
    denominator = _compute_bound_denominator(query, box_maxima, box_block)
    numerator = _compute_bound_numerator(clusters.criterion, query, squares, box_minima, box_block)
    return numerator / denominator


@helper(forceinline=True)
def _compute_bound_numerator(
    criterion: int, query: Any, squares: Any, blocks: Floats32, block: int
) -> Any:
    """Return lower bounds on dissimilarity × denominator, from float32 squared distances."""
    row_count = blocks.shape[1]
    bounds = multiply_add(squares, query.margin_scale, query.margin_offset)
    if criterion == WARD_QUARTIC:
        bounds = select_max(bounds, _FLOAT32_ZERO)
        variances = load_lanes(blocks, (block, row_count + VARIANCE_ROW, 0), INDEX_LANES)
        query_terms = bounds * (bounds + (query.variance + query.variance))
        bounds = multiply_add(bounds + query.variance, variances + variances, query_terms)
    offsets = load_lanes(blocks, (block, row_count + BOUND_OFFSET_ROW, 0), INDEX_LANES)
    return bounds + offsets + query.bound_offset


@helper(forceinline=True)
def _compute_bound_denominator(query: Any, blocks: Floats32, block: int) -> Any:
    row = blocks.shape[1] + HALF_INVERSE_SIZE_ROW
    return load_lanes(blocks, (block, row, 0), INDEX_LANES) + query.half_inverse_size


@helper(forceinline=True)
def _compute_squared_item_distances(
    blocks: Floats32, block: int, points: Floats32, point: int
) -> Any:
    sums = broadcast_scalar(_FLOAT32_ZERO, INDEX_LANES)
    for axis in range(points.shape[1]):
        difference = points[point, axis] - load_lanes(blocks, (block, axis, 0), INDEX_LANES)
        sums = multiply_add(difference, difference, sums)
    return sums


@helper(forceinline=True)
def _compute_squared_box_distances(
    box_minima: Floats32, box_maxima: Floats32, box_block: int, points: Floats32, point: int
) -> Any:
    sums = broadcast_scalar(_FLOAT32_ZERO, INDEX_LANES)
    for axis in range(points.shape[1]):
        coordinate = points[point, axis]
        below = load_lanes(box_minima, (box_block, axis, 0), INDEX_LANES) - coordinate
        above = coordinate - load_lanes(box_maxima, (box_block, axis, 0), INDEX_LANES)
        distance = select_max(select_max(below, above), _FLOAT32_ZERO)
        sums = multiply_add(distance, distance, sums)
    return sums
