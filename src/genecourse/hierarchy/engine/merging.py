"""Agglomerative clustering of Euclidean points, without a distance matrix.

`merge_clusters` searches a spatial index. Under a reducible linkage all pairs of mutual nearest
neighbours may merge in one round, so the searches of a round run in parallel. When rounds yield
too few merges, and always for centroid and median linkage, pairs merge one at a time from the
priority queue.

`merge_by_brute_force` compares all centres directly. It is faster for few points with few
columns: these fit in the CPU cache, unlike their distance matrix, and do not amortise an index.
"""

import itertools
from typing import NamedTuple

import numpy as np

from genecourse.arrays import Bools, Floats, Ints
from genecourse.hierarchy.engine.forest import (
    Forest,
    build_queue,
    create_forest,
    has_valid_neighbour,
    record_merge,
    set_neighbour,
    update_queue,
)
from genecourse.hierarchy.engine.kd_index import (
    INDEX_LANES,
    KdIndex,
    build_index,
    replace_merged_items,
)
from genecourse.hierarchy.engine.moments import PAIRWISE_CRITERIA, Clusters, merge_moments
from genecourse.hierarchy.engine.neighbours import (
    Workspace,
    allocate_workspace,
    compute_max_queries_per_call,
    find_neighbours,
    find_neighbours_in_parallel,
)
from genecourse.hierarchy.engine.rules import MEDIAN, WARD
from genecourse.runtime.jit import helper, kernel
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

# The index is rebuilt when less than this fraction of its slots is occupied.
_MIN_INDEX_OCCUPANCY = 0.75

# A partial round defers the searches that cannot lead to a merge yet. Deferring them in every
# round, or among few clusters, would cost more in extra rounds than it saves in searches.
_FULL_ROUND_INTERVAL = 6
_MAX_CLUSTERS_WITHOUT_DEFERRAL = 1000

# Rounds end when a full round merges less than this fraction of the clusters.
_MIN_MERGE_FRACTION = 1 / 64

# Above this member count, searching from a cluster's members costs more than a matrix row.
_LARGE_CLUSTER_SIZE = 32


def merge_clusters(
    clusters: Clusters,
    forest: Forest,
    reducible: bool,
    target_count: int,
    report_progress: ProgressCallback,
) -> None:
    """Merge until at most `target_count` clusters remain, and record the merges in `forest`.

    Under a pairwise criterion, merging stops earlier if large clusters make the searches slow.
    """
    merger = _IndexedMerger(clusters, forest, report_progress)
    if reducible:
        merger.merge_in_rounds(target_count)
    merger.merge_sequentially(target_count)


class _IndexedMerger:
    """Runs the merge kernels, and between calls reports progress and rebuilds the index."""

    def __init__(
        self, clusters: Clusters, forest: Forest, report_progress: ProgressCallback
    ) -> None:
        self.clusters, self.forest, self.report_progress = clusters, forest, report_progress
        self.cluster_count = len(forest.sizes)
        self.workspace = allocate_workspace(clusters)
        self._rebuild_index(np.arange(self.cluster_count))
        self._update_neighbours(self.kd_index.slot_items)

    def merge_in_rounds(self, target_count: int) -> None:
        clusters, forest = self.clusters, self.forest
        selected = np.empty(self.cluster_count, np.int64)
        is_requested = np.empty(self.cluster_count, np.bool_)
        is_full_round = True
        for round_number in itertools.count(1):
            pair_count = _select_mutual_pairs(self.kd_index.slot_items, forest, selected)
            _merge_with_neighbours(
                clusters, self.kd_index, forest, selected[:pair_count], self.workspace
            )
            self._update_after_merges()
            if self.cluster_count <= target_count:
                return
            is_stalled = is_full_round and pair_count < _MIN_MERGE_FRACTION * self.cluster_count
            is_full_round = not is_stalled and (
                self.cluster_count <= _MAX_CLUSTERS_WITHOUT_DEFERRAL
                or round_number % _FULL_ROUND_INTERVAL == 0
            )
            is_requested.fill(is_full_round)
            query_count = _select_queries(self.kd_index.slot_items, forest, is_requested, selected)
            self._update_neighbours(selected[:query_count])
            if is_stalled:
                return

    def merge_sequentially(self, target_count: int) -> None:
        forest = self.forest
        build_queue(forest.queue, forest.neighbour_distances)
        search_budget = len(forest.sizes) // 2
        while self.cluster_count > target_count and search_budget > 0:
            max_merges = min(
                self.cluster_count - target_count,
                self.cluster_count // 8 + 64,
                compute_max_queries_per_call(self.kd_index),
            )
            search_budget = _merge_from_queue(
                self.clusters,
                self.kd_index,
                forest,
                self.workspace,
                max_merges,
                search_budget,
                _LARGE_CLUSTER_SIZE,
            )
            self._update_after_merges()

    def _update_neighbours(self, selected: Ints) -> None:
        find_neighbours_in_parallel(
            self.clusters, self.kd_index, self.forest, selected, self.workspace
        )

    def _rebuild_index(self, items: Ints) -> None:
        self.kd_index = build_index(self.clusters.float32_centres, self.clusters.nodes, items)

    def _update_after_merges(self) -> None:
        cluster_count = len(self.forest.sizes) - int(self.forest.merge_count[0])
        self.report_progress(self.cluster_count - cluster_count)
        self.cluster_count = cluster_count
        is_sparse = (
            INDEX_LANES < cluster_count < _MIN_INDEX_OCCUPANCY * len(self.kd_index.slot_items)
        )
        if is_sparse and self.clusters.criterion not in PAIRWISE_CRITERIA:
            self._rebuild_index(np.flatnonzero(self.forest.sizes))


@kernel
def _select_mutual_pairs(slot_items: Ints, forest: Forest, selected: Ints) -> int:
    """Write the lower cluster of each mutually nearest pair to `selected`; return their count."""
    pair_count = 0
    for cluster in slot_items:
        neighbour = forest.neighbours[cluster]
        if (
            forest.sizes[cluster] > 0
            and cluster < neighbour
            and forest.neighbours[neighbour] == cluster
        ):
            selected[pair_count] = cluster
            is_valid = has_valid_neighbour(forest, cluster) and has_valid_neighbour(
                forest, neighbour
            )
            pair_count += is_valid
    return pair_count


@kernel
def _select_queries(slot_items: Ints, forest: Forest, is_requested: Bools, selected: Ints) -> int:
    """Write the clusters that must search in this round to `selected`, and return their count.

    These are the new clusters, and the stale ones that are requested or are the valid neighbour of
    another cluster. The other stale clusters are mainly outliers, whose searches are the slowest.
    """
    for cluster in slot_items:
        if forest.sizes[cluster] > 0 and has_valid_neighbour(forest, cluster):
            is_requested[forest.neighbours[cluster]] = True
    query_count = 0
    for cluster in slot_items:
        if forest.sizes[cluster] > 0 and not has_valid_neighbour(forest, cluster):
            selected[query_count] = cluster
            query_count += is_requested[cluster] or forest.neighbour_sizes[cluster] == 0
    return query_count


@kernel
def _merge_with_neighbours(
    clusters: Clusters, kd_index: KdIndex, forest: Forest, selected: Ints, workspace: Workspace
) -> None:
    """Merge each cluster in `selected` with its stored neighbour."""
    for cluster in selected:
        neighbour, height = forest.neighbours[cluster], forest.neighbour_distances[cluster]
        kept, removed = min(cluster, neighbour), max(cluster, neighbour)
        use_removed_slot = forest.sizes[removed] > forest.sizes[kept]
        merge_moments(clusters, forest.sizes, kept, removed, height, workspace.scratch)
        record_merge(forest, kept, removed, height)
        if clusters.criterion not in PAIRWISE_CRITERIA:
            replace_merged_items(
                kd_index, clusters.float32_centres, clusters.nodes, kept, removed, use_removed_slot
            )


@kernel
def _merge_from_queue(
    clusters: Clusters,
    kd_index: KdIndex,
    forest: Forest,
    workspace: Workspace,
    max_merges: int,
    search_budget: int,
    large_cluster_size: int,
) -> int:
    """Merge up to `max_merges` closest pairs, and return the remaining `search_budget`.

    Under a pairwise criterion, each search from a cluster with more than `large_cluster_size`
    members reduces the budget by its member count.
    """
    queue, distances = forest.queue, forest.neighbour_distances
    while max_merges > 0 and search_budget > 0:
        cluster = queue[1]
        if has_valid_neighbour(forest, cluster):
            _merge_with_neighbours(clusters, kd_index, forest, queue[1:2], workspace)
            neighbour = forest.neighbours[cluster]
            update_queue(queue, distances, max(cluster, neighbour))
            cluster, max_merges = min(cluster, neighbour), max_merges - 1
        if forest.merge_count[0] < len(forest.heights):
            # Kernels cannot allocate, and this leaf of the queue is an array that holds `cluster`.
            leaf = len(distances) + cluster
            find_neighbours(clusters, kd_index, forest, queue[leaf : leaf + 1], workspace)
            update_queue(queue, distances, cluster)
        member_count = clusters.nodes[cluster].member_count
        if member_count > large_cluster_size and clusters.criterion in PAIRWISE_CRITERIA:
            search_budget -= member_count
    return search_budget


class _PackedCentres(NamedTuple):
    """The centres of the remaining clusters, in the leading slots. Empty slots are at infinity."""

    blocks: Floats  # Column blocks.
    half_inverse_sizes: Floats  # 1/2n, per slot.
    dissimilarities: Floats  # From the last query, per slot.
    slot_clusters: Ints
    cluster_slots: Ints


def merge_by_brute_force(centres: Floats, sizes: Floats, rule: int) -> tuple[Ints, Floats]:
    """Return the pairs and squared heights of Ward, centroid or median linkage.

    `centres` initially holds the points, and is overwritten.
    """
    forest, blocks = create_forest(sizes), to_column_blocks(centres)
    buffer_shape = (2, len(blocks) * BLOCK_LANES)
    float_buffers, int_buffers = np.empty(buffer_shape), np.empty(buffer_shape, np.int64)
    _merge_packed_centres(rule, centres, forest, blocks, float_buffers, int_buffers)
    return forest.pairs, forest.heights


@kernel
def _merge_packed_centres(
    rule: int,
    centres: Floats,
    forest: Forest,
    blocks: Floats,
    float_buffers: Floats,
    int_buffers: Ints,
) -> None:
    packed = _PackedCentres(
        blocks, float_buffers[0], float_buffers[1], int_buffers[0], int_buffers[1]
    )
    cluster_count = len(centres)
    for slot in range(len(packed.half_inverse_sizes)):
        packed.slot_clusters[slot] = packed.cluster_slots[slot] = slot
        if slot < cluster_count:
            packed.half_inverse_sizes[slot] = 0.5 / forest.sizes[slot]
        else:
            packed.half_inverse_sizes[slot] = 0.5
            blocks[slot // BLOCK_LANES, 0, slot % BLOCK_LANES] = np.inf
    for cluster in range(cluster_count):
        _find_nearest_centre(rule == WARD, centres, packed, forest, cluster, cluster + 1)
    build_queue(forest.queue, forest.neighbour_distances)
    while cluster_count > 1:
        cluster = forest.queue[1]
        if has_valid_neighbour(forest, cluster):
            neighbour, height = forest.neighbours[cluster], forest.neighbour_distances[cluster]
            cluster, removed = min(cluster, neighbour), max(cluster, neighbour)
            cluster_count -= 1
            merged_size = forest.sizes[cluster] + forest.sizes[removed]
            weight = 0.5 if rule == MEDIAN else forest.sizes[removed] / merged_size
            for axis in range(centres.shape[1]):
                centres[cluster, axis] += weight * (centres[removed, axis] - centres[cluster, axis])
            record_merge(forest, cluster, removed, height)
            update_queue(forest.queue, forest.neighbour_distances, removed)
            _write_centre(centres, packed, forest, cluster, packed.cluster_slots[cluster])
            # The last cluster moves into the freed slot.
            last_cluster = packed.slot_clusters[cluster_count]
            _write_centre(centres, packed, forest, last_cluster, packed.cluster_slots[removed])
            blocks[cluster_count // BLOCK_LANES, 0, cluster_count % BLOCK_LANES] = np.inf
        _find_nearest_centre(rule == WARD, centres, packed, forest, cluster, cluster_count)
        update_queue(forest.queue, forest.neighbour_distances, cluster)


@helper(forceinline=True)
def _write_centre(
    centres: Floats, packed: _PackedCentres, forest: Forest, cluster: int, slot: int
) -> None:
    packed.cluster_slots[cluster], packed.slot_clusters[slot] = slot, cluster
    packed.half_inverse_sizes[slot] = 0.5 / max(forest.sizes[cluster], 1.0)
    for axis in range(centres.shape[1]):
        packed.blocks[slot // BLOCK_LANES, axis, slot % BLOCK_LANES] = centres[cluster, axis]


@helper(forceinline=True)
def _find_nearest_centre(
    is_ward: bool,
    centres: Floats,
    packed: _PackedCentres,
    forest: Forest,
    cluster: int,
    slot_count: int,
) -> None:
    """Store the neighbour of `cluster` among the blocks that hold the first `slot_count` slots."""
    slot, lane_minima = packed.cluster_slots[cluster], broadcast_scalar(np.inf, BLOCK_LANES)
    packed.blocks[slot // BLOCK_LANES, 0, slot % BLOCK_LANES] = np.inf  # Excludes the query itself.
    for block in range((slot_count + BLOCK_LANES - 1) // BLOCK_LANES):
        values = compute_squared_block_distances(centres[cluster], packed.blocks, block)
        if is_ward:
            half_inverse_sizes = load_lanes(
                packed.half_inverse_sizes, block * BLOCK_LANES, BLOCK_LANES
            )
            values = values / (half_inverse_sizes + packed.half_inverse_sizes[slot])
        store_lanes(packed.dissimilarities, block * BLOCK_LANES, values)
        lane_minima = select_min(values, lane_minima)
    packed.blocks[slot // BLOCK_LANES, 0, slot % BLOCK_LANES] = centres[cluster, 0]
    min_value = reduce_min(lane_minima)
    neighbour = packed.slot_clusters[find_first_within_limit(packed.dissimilarities, min_value)]
    set_neighbour(forest, cluster, neighbour, min_value)
