"""Single linkage of Euclidean points, computed as their minimum spanning tree.

Both algorithms return the merges unsorted, as pairs of points and squared heights.
"""

from typing import Any

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.hierarchy.engine.forest import Forest, find_root
from genecourse.hierarchy.engine.kd_index import INDEX_LANES, KdIndex, build_index
from genecourse.hierarchy.engine.moments import Clusters
from genecourse.hierarchy.engine.neighbours import allocate_workspace, find_neighbours_in_parallel
from genecourse.runtime.jit import kernel
from genecourse.runtime.resources import ProgressCallback
from genecourse.runtime.simd import (
    broadcast_scalar,
    load_lanes,
    reduce_min,
    select_min,
    store_lanes,
)
from genecourse.runtime.vectors import (
    BLOCK_LANES,
    compute_squared_block_distances,
    find_first_within_limit,
    to_column_blocks,
)


def merge_by_prim(points: Floats) -> tuple[Ints, Floats]:
    """Run Prim's algorithm, which compares all pairs and is the fastest for few points."""
    point_count, blocks = len(points), to_column_blocks(points)
    pairs, heights = np.empty((point_count - 1, 2), np.int64), np.empty(point_count - 1)
    tree_distances = np.empty(len(blocks) * BLOCK_LANES)
    _run_prim(points, blocks, tree_distances, np.arange(point_count), pairs, heights)
    return pairs, heights


def merge_by_boruvka(
    clusters: Clusters, forest: Forest, report_progress: ProgressCallback
) -> tuple[Ints, Floats]:
    """Run Borůvka's algorithm: in each round, every component adds its shortest outgoing edge."""
    point_count = len(forest.sizes)
    kd_index = build_index(clusters.float32_centres, clusters.nodes, np.arange(point_count))
    workspace, parents = allocate_workspace(clusters), np.arange(point_count)
    edge_sources, stale_points = np.empty(point_count, np.int64), np.empty(point_count, np.int64)
    while (previous_merge_count := int(forest.merge_count[0])) < point_count - 1:
        stale_count = _label_components(clusters.nodes, kd_index, forest, parents, stale_points)
        find_neighbours_in_parallel(
            clusters, kd_index, forest, stale_points[:stale_count], workspace
        )
        _join_components(clusters.nodes, forest, parents, edge_sources)
        report_progress(int(forest.merge_count[0]) - previous_merge_count)
    return forest.pairs, forest.heights


@kernel
def _run_prim(
    points: Floats,
    blocks: Floats,
    tree_distances: Floats,
    slot_points: Ints,
    pairs: Ints,
    heights: Floats,
) -> None:
    """Write `pairs` and `heights`. The leading slots hold the points not yet in the tree.

    Each point is paired with the one added before it, which gives the same dendrogram as its edge
    in the spanning tree.
    """
    for slot in range(len(tree_distances)):
        tree_distances[slot] = np.inf
    for padding_slot in range(len(points), len(tree_distances)):
        blocks[padding_slot // BLOCK_LANES, 0, padding_slot % BLOCK_LANES] = np.inf
    slot = 0
    for step in range(len(heights)):
        added_point, last_slot = slot_points[slot], len(heights) - step
        last_block, last_lane = last_slot // BLOCK_LANES, last_slot % BLOCK_LANES
        slot_points[slot], tree_distances[slot] = slot_points[last_slot], tree_distances[last_slot]
        for axis in range(blocks.shape[1]):
            blocks[slot // BLOCK_LANES, axis, slot % BLOCK_LANES] = blocks[
                last_block, axis, last_lane
            ]
        tree_distances[last_slot] = blocks[last_block, 0, last_lane] = np.inf
        lane_minima = broadcast_scalar(np.inf, BLOCK_LANES)
        for block in range((last_slot + BLOCK_LANES - 1) // BLOCK_LANES):
            squares = compute_squared_block_distances(points[added_point], blocks, block)
            squares = select_min(
                squares, load_lanes(tree_distances, block * BLOCK_LANES, BLOCK_LANES)
            )
            store_lanes(tree_distances, block * BLOCK_LANES, squares)
            lane_minima = select_min(squares, lane_minima)
        heights[step] = reduce_min(lane_minima)
        slot = find_first_within_limit(tree_distances, heights[step])
        pairs[step, 0], pairs[step, 1] = added_point, slot_points[slot]


@kernel
def _label_components(
    nodes: Any, kd_index: KdIndex, forest: Forest, parents: Ints, stale_points: Ints
) -> int:
    """Label each point with its component, write `stale_points` and return their count.

    A point is stale if its stored neighbour is in the same component.
    """
    for point in range(len(nodes)):
        nodes[point].label = find_root(parents, point)
        nodes[point].min_edge = np.inf
    stale_count = 0
    for slot in range(len(nodes)):
        point = kd_index.slot_items[slot]
        label = nodes[point].label
        if slot % INDEX_LANES == 0:
            kd_index.common_labels[slot // INDEX_LANES] = label
        elif kd_index.common_labels[slot // INDEX_LANES] != label:
            kd_index.common_labels[slot // INDEX_LANES] = -1
        if forest.merge_count[0] > 0 and nodes[forest.neighbours[point]].label != label:
            nodes[label].min_edge = min(nodes[label].min_edge, forest.neighbour_distances[point])
        else:
            stale_points[stale_count] = point
            stale_count += 1
    return stale_count


@kernel
def _join_components(nodes: Any, forest: Forest, parents: Ints, edge_sources: Ints) -> None:
    """Add each component's shortest outgoing edge. `edge_sources` is a scratch array."""
    distances, neighbours = forest.neighbour_distances, forest.neighbours
    for point in range(len(nodes)):
        edge_sources[point] = -1
    for point in range(len(nodes)):
        label = nodes[point].label
        if nodes[neighbours[point]].label != label and (
            edge_sources[label] < 0 or distances[point] < distances[edge_sources[label]]
        ):
            edge_sources[label] = point
    for point in edge_sources:
        if point >= 0:
            # Edges of equal length can form a cycle, from which any one edge may be omitted.
            first, second = find_root(parents, point), find_root(parents, neighbours[point])
            if first != second:
                parents[max(first, second)] = min(first, second)
                step = forest.merge_count[0]
                forest.pairs[step, 0], forest.pairs[step, 1] = point, neighbours[point]
                forest.heights[step] = distances[point]
                forest.merge_count[0] = step + 1
