"""Agglomerative clustering on the rows of a distance matrix, by the Lance-Williams formulas.

Updating a column after each merge would cause a cache miss in every row. Instead, merges are
appended to a log, and a row replays the entries that it has missed when its cluster is next to
merge. All access is then along rows, and a row need not exist until it is used. The updates
commute, so two rows are combined first, and the entries that both have missed are replayed once.

For Ward's linkage the rows follow the centroid formula, and a search divides by 1/2n + 1/2n'.

`merge_remaining_clusters` completes an average, McQuitty or complete linkage tree that the spatial
index started. These linkages depend on every pair of members, so for large clusters it is faster
to compute rows once and update them. That matrix has a fixed number of entries per point. If the
remaining clusters do not fit, as when one large cluster grows by one point per merge, rows are
computed on demand, and those that are cheapest to recompute are evicted.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.hierarchy.engine.forest import (
    Forest,
    build_queue,
    create_forest,
    has_valid_neighbour,
    record_merge,
    set_neighbour,
    update_queue,
)
from genecourse.hierarchy.engine.moments import Clusters
from genecourse.hierarchy.engine.rules import AVERAGE, COMPLETE, MCQUITTY, MEDIAN, SINGLE, WARD
from genecourse.runtime.jit import helper, kernel
from genecourse.runtime.resources import (
    ProgressCallback,
    get_thread_count,
    map_in_parallel,
    split_range,
    track_progress,
)
from genecourse.runtime.simd import (
    TILE_SIZE,
    broadcast_scalar,
    compute_sqrt,
    find_lowest_bit,
    load_lanes,
    multiply_add,
    reduce_min,
    select_max,
    select_min,
    store_lanes,
    transpose_tile,
)
from genecourse.runtime.vectors import (
    BLOCK_LANES,
    allocate_aligned,
    compute_squared_block_distances,
    round_up,
    to_column_blocks,
)

# Takes (start, stop, out), and writes the distances from items start:stop to items 0:stop to out.
type BandWriter = Callable[[int, int, Floats], None]

# Work is counted in arithmetic operations. Below the minimum, threads cost more than they save.
_MIN_PARALLEL_WORK = 30_000_000
_WORK_PER_BAND = 6_000_000

_MAX_ENTRIES_PER_CALL = 10**8
_MAX_ROWS_PER_LOAD = 64

# Scales a difference between creation steps, so that it exceeds every distance.
_EXCLUSION_PENALTY = 1e300

# The distance to a union is kept_weight * to_kept + removed_weight * to_removed - correction.
_LOG_ENTRY_DTYPE = np.dtype(
    [
        ("kept", np.uint32),
        ("removed", np.uint32),
        ("kept_weight", np.float64),
        ("removed_weight", np.float64),
        ("correction", np.float64),
    ]
)


class DistanceMatrix(NamedTuple):
    """The lazily updated distances between n clusters.

    Attributes
    ----------
    rule : int
        The Lance-Williams update rule.
    rows : ndarray of shape (row_capacity, n_padded)
        The stored rows, padded to a multiple of `BLOCK_LANES` columns.
    row_indices : ndarray of shape (n,)
        The index of each cluster's row in `rows`, or -1 if it is not stored.
    replayed_counts : ndarray of shape (n,)
        The number of log entries that each cluster's row reflects.
    creation_steps : ndarray of shape (n_padded,)
        The number of the merge that formed each cluster: 0 initially, infinite once it is removed.
    half_inverse_sizes : ndarray of shape (n_padded,)
        1/2n for Ward's linkage.
    merge_log : ndarray of shape (n,)
        One record per merge.
    """

    rule: int
    rows: Floats
    row_indices: Ints
    replayed_counts: Ints
    creation_steps: Floats
    half_inverse_sizes: Floats
    merge_log: Any


def allocate_matrix(rule: int, cluster_count: int, row_capacity: int) -> DistanceMatrix:
    """Allocate a matrix for `cluster_count` clusters, with `row_capacity` uninitialised rows."""
    padded_count = round_up(cluster_count, BLOCK_LANES)
    creation_steps = np.zeros(padded_count)
    creation_steps[cluster_count:] = np.inf
    has_all_rows = row_capacity == cluster_count
    return DistanceMatrix(
        rule=rule,
        rows=allocate_aligned((row_capacity, padded_count)),
        row_indices=np.arange(cluster_count) if has_all_rows else np.full(cluster_count, -1),
        replayed_counts=np.zeros(cluster_count, np.int64),
        creation_steps=creation_steps,
        half_inverse_sizes=np.full(padded_count, 0.5),
        merge_log=np.empty(cluster_count, _LOG_ENTRY_DTYPE),
    )


def split_into_bands(row_count: int, column_count: int) -> list[tuple[int, int]]:
    """Split the rows of a lower triangle into (start, stop) bands, with the longest rows first.

    Each band starts at a multiple of `BLOCK_LANES`. `column_count` is the cost of one distance.
    """
    work_per_row = row_count * (column_count + 8)
    if row_count * work_per_row < _MIN_PARALLEL_WORK:
        return [(0, row_count)]
    return split_range(row_count, round_up(_WORK_PER_BAND // work_per_row + 1, BLOCK_LANES))[::-1]


def populate_matrix(
    matrix: DistanceMatrix, forest: Forest, write_band: BandWriter, column_count: int
) -> None:
    """Compute every row, and store each cluster's nearest neighbour among the lower indices."""

    def populate_band(band: tuple[int, int]) -> None:
        start, stop = band
        write_band(start, stop, matrix.rows[start:stop])
        _symmetrise_and_search(matrix.rows, matrix.creation_steps, forest, start, stop)
        report_progress(stop - start)

    with track_progress("Computing distances", len(forest.sizes)) as report_progress:
        map_in_parallel(populate_band, split_into_bands(len(forest.sizes), column_count))


def apply_initial_sizes(matrix: DistanceMatrix, forest: Forest) -> None:
    """Start Ward's linkage from weighted items. Stored neighbour distances become lower bounds."""
    matrix.half_inverse_sizes[: len(forest.sizes)] = 0.5 / forest.sizes
    forest.neighbour_sizes.fill(0)


def merge_on_matrix(
    matrix: DistanceMatrix,
    forest: Forest,
    report_progress: ProgressCallback,
    load_row: Callable[[int], None] | None = None,
) -> None:
    """Merge all clusters. `load_row` is called with any cluster whose row is not stored."""
    build_queue(forest.queue, forest.neighbour_distances)
    merge_count, max_merges = 0, _MAX_ENTRIES_PER_CALL // len(forest.sizes) + 1
    while merge_count < len(forest.heights):
        required_cluster = _merge_from_queue(matrix, forest, max_merges)
        if required_cluster >= 0 and load_row is not None:
            load_row(required_cluster)
        report_progress(int(forest.merge_count[0]) - merge_count)
        merge_count = int(forest.merge_count[0])


@kernel
def _symmetrise_and_search(
    rows: Floats, creation_steps: Floats, forest: Forest, start: int, stop: int
) -> None:
    """Copy rows start:stop to the upper triangle, and find their neighbours while in cache."""
    for chunk_start in range(start, stop, BLOCK_LANES):
        chunk_stop = min(chunk_start + BLOCK_LANES, stop)
        for column in range(0, chunk_stop, TILE_SIZE):
            first_row = max(chunk_start, column + TILE_SIZE)
            for row in range(first_row, chunk_stop - TILE_SIZE + 1, TILE_SIZE):
                transpose_tile(rows, row, column)
        for row in range(chunk_start, chunk_stop):
            is_tiled = row < chunk_stop // TILE_SIZE * TILE_SIZE
            for column in range(row // TILE_SIZE * TILE_SIZE if is_tiled else 0, row):
                rows[column, row] = rows[row, column]
        for row in range(chunk_start, chunk_stop):
            for padding_column in range(len(rows), rows.shape[1]):
                rows[row, padding_column] = np.inf
            # The sizes are not read when is_ward is False, so any array can be passed for them.
            neighbour, distance = _find_nearest_older(
                rows[row], creation_steps, creation_steps, False, row, chunk_stop
            )
            set_neighbour(forest, row, neighbour, distance)


@kernel
def _merge_from_queue(matrix: DistanceMatrix, forest: Forest, max_merges: int) -> int:
    """Merge up to `max_merges` closest pairs. Return a cluster whose row is required, or -1."""
    rule, rows, row_indices, replayed_counts, creation_steps, half_inverse_sizes, merge_log = matrix
    final_count = min(forest.merge_count[0] + max_merges, len(forest.heights))
    while forest.merge_count[0] < final_count:
        cluster, step = forest.queue[1], forest.merge_count[0]
        if row_indices[cluster] < 0:
            return cluster
        if has_valid_neighbour(forest, cluster):
            neighbour, height = forest.neighbours[cluster], forest.neighbour_distances[cluster]
            if row_indices[neighbour] < 0:
                return neighbour
            cluster, removed = min(cluster, neighbour), max(cluster, neighbour)
            row, removed_row = rows[row_indices[cluster]], rows[row_indices[removed]]
            common_count = max(replayed_counts[cluster], replayed_counts[removed])
            _replay_log(rule, merge_log, replayed_counts[cluster], common_count, row)
            _replay_log(rule, merge_log, replayed_counts[removed], common_count, removed_row)
            entry = _append_log_entry(matrix, forest, cluster, removed, height)
            for start in range(0, len(row), BLOCK_LANES):
                to_kept = load_lanes(row, start, BLOCK_LANES)
                to_removed = load_lanes(removed_row, start, BLOCK_LANES)
                store_lanes(row, start, _compute_union_distance(rule, entry, to_kept, to_removed))
            _replay_log(rule, merge_log, common_count, step, row)
            record_merge(forest, cluster, removed, height)
            replayed_counts[cluster] = creation_steps[cluster] = step + 1
            creation_steps[removed], row_indices[removed] = np.inf, -1
            update_queue(forest.queue, forest.neighbour_distances, removed)
        # Among the initial clusters, those with a lower index count as older.
        stop = len(creation_steps) if creation_steps[cluster] else cluster
        row = rows[row_indices[cluster]]
        neighbour, distance = _find_nearest_older(
            row, creation_steps, half_inverse_sizes, rule == WARD, cluster, stop
        )
        set_neighbour(forest, cluster, neighbour, distance)
        update_queue(forest.queue, forest.neighbour_distances, cluster)
    return -1


@helper(forceinline=True)
def _append_log_entry(
    matrix: DistanceMatrix, forest: Forest, kept: int, removed: int, height: float
) -> Any:
    """Log the Lance-Williams coefficients of a merge, and return the entry."""
    rule, entry = matrix.rule, matrix.merge_log[forest.merge_count[0]]
    merged_size = forest.sizes[kept] + forest.sizes[removed]
    if rule in (MCQUITTY, MEDIAN):
        kept_weight = removed_weight = 0.5
    else:
        kept_weight = forest.sizes[kept] / merged_size
        removed_weight = forest.sizes[removed] / merged_size
    if rule == WARD:
        height *= matrix.half_inverse_sizes[kept] + matrix.half_inverse_sizes[removed]
        matrix.half_inverse_sizes[kept] = 0.5 / merged_size
    entry.kept, entry.removed = kept, removed
    entry.kept_weight, entry.removed_weight = kept_weight, removed_weight
    entry.correction = 0.0 if rule in (AVERAGE, MCQUITTY) else kept_weight * removed_weight * height
    return entry


@helper
def _replay_log(rule: int, merge_log: Any, start: int, stop: int, row: Floats) -> None:
    for step in range(np.uint64(start), np.uint64(stop)):
        entry = merge_log[step]
        row[entry.kept] = _compute_union_distance(rule, entry, row[entry.kept], row[entry.removed])


@helper(forceinline=True)
def _compute_union_distance(rule: int, entry: Any, to_kept: Any, to_removed: Any) -> Any:
    """Return the distance to a union from those to its children, as scalars or as lanes."""
    if rule == SINGLE:
        return select_min(to_kept, to_removed)
    if rule == COMPLETE:
        return select_max(to_kept, to_removed)
    return entry.kept_weight * to_kept + (entry.removed_weight * to_removed - entry.correction)


@helper
def _find_nearest_older(
    row: Floats,
    creation_steps: Floats,
    half_inverse_sizes: Floats,
    is_ward: bool,
    cluster: int,
    stop: int,
) -> tuple[int, float]:
    """Return the nearest cluster that is not newer than `cluster`, and its distance.

    Newer clusters have already been compared with `cluster`. The entries of `row` for older
    clusters are correct whether or not it has replayed the log. The other entries are skipped,
    and left unchanged for the replay.
    """
    min_distance, best_start = _EXCLUSION_PENALTY / 4, -1
    row[cluster] = np.inf
    for chunk_start in range(0, stop, 4 * BLOCK_LANES):
        lane_minima = broadcast_scalar(np.inf, BLOCK_LANES)
        for start in range(chunk_start, min(chunk_start + 4 * BLOCK_LANES, stop), BLOCK_LANES):
            distances = _load_older_distances(
                row, creation_steps, half_inverse_sizes, is_ward, cluster, start
            )
            lane_minima = select_min(distances, lane_minima)
        best_start = chunk_start if reduce_min(lane_minima) < min_distance else best_start
        min_distance = select_min(reduce_min(lane_minima), min_distance)
    if best_start < 0:
        return cluster, np.inf
    while True:
        distances = _load_older_distances(
            row, creation_steps, half_inverse_sizes, is_ward, cluster, best_start
        )
        mask = distances <= min_distance
        if mask:
            return best_start + find_lowest_bit(mask), min_distance
        best_start += BLOCK_LANES


@helper(forceinline=True)
def _load_older_distances(
    row: Floats,
    creation_steps: Floats,
    half_inverse_sizes: Floats,
    is_ward: bool,
    cluster: int,
    start: int,
) -> Any:
    """Load a block of `row`, with a penalty as the distance to newer or removed clusters."""
    distances = load_lanes(row, start, BLOCK_LANES)
    if is_ward:
        denominators = (
            load_lanes(half_inverse_sizes, start, BLOCK_LANES) + half_inverse_sizes[cluster]
        )
        distances = distances / denominators
    step_differences = load_lanes(creation_steps, start, BLOCK_LANES) - (
        creation_steps[cluster] + 0.5
    )
    return select_max(distances, step_differences * _EXCLUSION_PENALTY)


def compute_matrix_capacity(point_count: int, axis_count: int) -> int:
    """Return how many clusters a full matrix may hold; more for many axes, where search is slow."""
    return math.isqrt(min(max(1200, 40 * axis_count) * point_count, 45_000_000 + 40 * point_count))


def merge_remaining_clusters(
    clusters: Clusters,
    forest: Forest,
    axis_count: int,
    rule: int,
    report_progress: ProgressCallback,
) -> tuple[Ints, Floats]:
    """Return the merges that `forest` still lacks, as pairs of points and squared heights."""
    point_count, remaining = len(forest.sizes), np.flatnonzero(forest.sizes)
    cluster_count = len(remaining)
    upper_forest = create_forest(forest.sizes[remaining])
    max_entries = compute_matrix_capacity(point_count, axis_count) ** 2
    row_capacity = min(max(max_entries // cluster_count, 4), cluster_count)
    matrix = allocate_matrix(rule, cluster_count, row_capacity)
    labels = np.searchsorted(remaining, clusters.nodes["label"])
    loader = _RowLoader(clusters, axis_count, labels, matrix, upper_forest)
    # The rows hold squared distances for complete linkage, and plain distances otherwise.
    is_squared = rule == COMPLETE
    if row_capacity == cluster_count:
        cost_per_distance = axis_count * (point_count // cluster_count) ** 2
        populate_matrix(matrix, upper_forest, loader.write_band, cost_per_distance)
    else:
        exponent = 1 if is_squared else 0.5
        upper_forest.neighbour_distances[:] = forest.neighbour_distances[remaining] ** exponent
    merge_on_matrix(matrix, upper_forest, report_progress, loader.load_row)
    heights = upper_forest.heights
    return remaining[upper_forest.pairs], heights if is_squared else heights**2


class _RowLoader:
    """Computes rows of a matrix between clusters from their points, which it sorts by cluster."""

    def __init__(
        self,
        clusters: Clusters,
        axis_count: int,
        labels: Ints,
        matrix: DistanceMatrix,
        forest: Forest,
    ) -> None:
        order = np.argsort(labels, kind="stable")
        self.points = clusters.points[:, :axis_count][order]
        self.blocks = to_column_blocks(self.points)
        self.labels, self.weights = labels[order], clusters.nodes["weight"][order]
        self.matrix, self.forest = matrix, forest
        self.applied_merge_count = 0

    def write_band(self, start: int, stop: int, out: Floats) -> None:
        """Write the distances from clusters start:stop to clusters 0:stop, before any merge."""
        point_start, point_stop = np.searchsorted(self.labels, (start, stop))
        out[:, :stop] = 0
        target_rows = self.labels[point_start:point_stop] - start
        self._accumulate_rows(np.arange(point_start, point_stop), target_rows, point_stop, out)

    def load_row(self, cluster: int) -> None:
        """Compute the row of `cluster`, and prefetch the rows that are likely to be used next."""
        forest, row_indices, rows = self.forest, self.matrix.row_indices, self.matrix.rows
        self._apply_new_merges()
        front_cluster = forest.queue[1]
        # The cluster at the front of the queue merges with its neighbours in order of distance.
        priorities = np.minimum(forest.neighbour_distances, self._get_distances(front_cluster))
        priorities[(row_indices >= 0) | (forest.sizes == 0)] = np.inf
        priorities[cluster] = -np.inf
        requested = np.argsort(priorities, kind="stable")[: min(_MAX_ROWS_PER_LOAD, len(rows) // 2)]
        requested = requested[priorities[requested] < np.inf]
        free_rows = self._evict_rows(len(requested), pinned_cluster=front_cluster)
        row_indices[requested] = free_rows
        self.matrix.replayed_counts[requested] = forest.merge_count[0]
        rows[free_rows] = 0

        def compute_rows(chunk: tuple[int, int]) -> None:
            start, stop = chunk
            members = np.flatnonzero(np.isin(self.labels, requested[start:stop], kind="table"))
            members = members[np.argsort(self.labels[members], kind="stable")]
            target_rows = row_indices[self.labels[members]]
            self._accumulate_rows(members, target_rows, len(self.points), rows)

        map_in_parallel(
            compute_rows, split_range(len(requested), -(-len(requested) // get_thread_count()))
        )

    def _get_distances(self, cluster: int) -> Floats:
        """Return the row of `cluster` if it is stored, or else the neighbour distances."""
        row_index = self.matrix.row_indices[cluster]
        if row_index < 0:
            return self.forest.neighbour_distances
        return self.matrix.rows[row_index, : len(self.forest.sizes)]

    def _evict_rows(self, row_count: int, pinned_cluster: int) -> Ints:
        """Free and return `row_count` rows: unused ones, then those of the smallest clusters."""
        row_indices = self.matrix.row_indices
        stored = np.flatnonzero(row_indices >= 0)
        recompute_costs = np.zeros(len(self.matrix.rows))
        recompute_costs[row_indices[stored]] = np.where(
            stored == pinned_cluster, np.inf, self.forest.sizes[stored]
        )
        free_rows = np.argsort(recompute_costs, kind="stable")[:row_count]
        row_indices[stored[np.isin(row_indices[stored], free_rows)]] = -1
        return free_rows

    def _apply_new_merges(self) -> None:
        """Update each point's label and weight with the merges logged since the last call."""
        entries = self.matrix.merge_log[self.applied_merge_count : self.forest.merge_count[0]]
        self.applied_merge_count += len(entries)
        new_labels, factors = np.arange(len(self.forest.sizes)), np.ones(len(self.forest.sizes))
        for kept, removed, kept_weight, removed_weight, _ in entries[::-1].tolist():
            new_labels[removed], factors[removed] = new_labels[kept], factors[kept] * removed_weight
            factors[kept] *= kept_weight
        self.weights, self.labels = self.weights * factors[self.labels], new_labels[self.labels]

    def _accumulate_rows(
        self, members: Ints, target_rows: Ints, point_count: int, out: Floats
    ) -> None:
        _accumulate_member_distances(
            self.points,
            self.blocks,
            self.labels[:point_count],
            self.weights,
            members,
            target_rows,
            self.matrix.rule == COMPLETE,
            np.empty(BLOCK_LANES),
            out,
        )


@kernel
def _accumulate_member_distances(
    points: Floats,
    blocks: Floats,
    labels: Ints,
    weights: Floats,
    members: Ints,
    target_rows: Ints,
    use_max: bool,
    buffer: Floats,
    out: Floats,
) -> None:
    """Accumulate the distance from ``members[i]`` to point j in ``out[target_rows[i], labels[j]]``.

    The result is the maximum squared distance if `use_max`, or else the weighted mean distance.
    """
    for block in range((len(labels) + BLOCK_LANES - 1) // BLOCK_LANES):
        accumulator = broadcast_scalar(0.0, BLOCK_LANES)
        start = np.uint64(block * BLOCK_LANES)
        stop = np.uint64(min(block * BLOCK_LANES + BLOCK_LANES, len(labels)))
        for index in range(len(members)):
            squares = compute_squared_block_distances(points[members[index]], blocks, block)
            if use_max:
                accumulator = select_max(accumulator, squares)
            else:
                accumulator = multiply_add(
                    compute_sqrt(squares), weights[members[index]], accumulator
                )
            if index + 1 == len(members) or target_rows[index + 1] != target_rows[index]:
                store_lanes(buffer, 0, accumulator)
                accumulator, row = broadcast_scalar(0.0, BLOCK_LANES), out[target_rows[index]]
                for point in range(start, stop):
                    column, value = np.uint64(labels[point]), buffer[point - start]
                    row[column] = (
                        select_max(row[column], value)
                        if use_max
                        else row[column] + weights[point] * value
                    )
