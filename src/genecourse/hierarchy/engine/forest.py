"""The state that all merge algorithms share: cluster sizes, nearest neighbours and past merges.

A cluster is identified by the index of its first item. Each cluster stores the neighbour that was
nearest at its last search. Of any two clusters, the one that searched later has been compared with
the other, so the minimum stored distance is a lower bound on all distances. If that neighbour is
unchanged, the two are a closest pair. A cluster with a stale neighbour therefore searches again
only when it reaches the front of the priority queue (Müllner 2011, arXiv:1109.2378). Ties are
broken by the lowest index.
"""

from typing import NamedTuple

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.runtime.jit import helper, kernel
from genecourse.runtime.simd import select_min


class Forest(NamedTuple):
    """The clusters of n items, and the merges that formed them.

    Attributes
    ----------
    sizes : ndarray of shape (n,)
        The size of each cluster; 0 once it is merged into another.
    neighbour_distances, neighbours : ndarray of shape (n,)
        The result of each cluster's last nearest-neighbour search.
    neighbour_sizes : ndarray of shape (n,)
        The neighbour's size at that search, which any merge of the neighbour invalidates; 0 if the
        cluster has not searched since it was formed.
    queue : ndarray of shape (2 n,)
        A tournament tree over `neighbour_distances`. Item 1 is the front of the queue.
    pairs : ndarray of shape (n - 1, 2)
        The two clusters of each merge.
    heights : ndarray of shape (n - 1,)
        The height of each merge.
    merge_count : ndarray of shape (1,)
        The number of merges so far. It is an array so that kernels can update it.
    """

    sizes: Floats
    neighbour_distances: Floats
    neighbours: Ints
    neighbour_sizes: Floats
    queue: Ints
    pairs: Ints
    heights: Floats
    merge_count: Ints


def create_forest(sizes: Floats) -> Forest:
    """Create one cluster per item, with no neighbours yet."""
    item_count = len(sizes)
    return Forest(
        sizes=sizes.copy(),
        neighbour_distances=np.zeros(item_count),
        neighbours=np.zeros(item_count, np.int64),
        neighbour_sizes=np.zeros(item_count),
        queue=np.empty(2 * item_count, np.int64),
        pairs=np.empty((item_count - 1, 2), np.int64),
        heights=np.empty(item_count - 1),
        merge_count=np.zeros(1, np.int64),
    )


@helper(forceinline=True)
def set_neighbour(forest: Forest, cluster: int, neighbour: int, distance: float) -> None:
    """Store the result of a nearest-neighbour search."""
    forest.neighbour_distances[cluster] = distance
    forest.neighbours[cluster] = neighbour
    forest.neighbour_sizes[cluster] = forest.sizes[neighbour]


@helper(forceinline=True)
def has_valid_neighbour(forest: Forest, cluster: int) -> bool:
    """Return whether neither `cluster` nor its stored neighbour has merged since the search."""
    stored_size = forest.neighbour_sizes[cluster]
    return stored_size > 0 and stored_size == forest.sizes[forest.neighbours[cluster]]


@helper(forceinline=True)
def record_merge(forest: Forest, kept: int, removed: int, height: float) -> None:
    """Record that cluster `removed` is merged into cluster `kept` at `height`."""
    step = forest.merge_count[0]
    forest.pairs[step, 0] = kept
    forest.pairs[step, 1] = removed
    forest.heights[step] = height
    forest.merge_count[0] = step + 1
    forest.sizes[kept] += forest.sizes[removed]
    forest.sizes[removed] = 0.0
    forest.neighbour_sizes[kept] = 0.0
    forest.neighbour_distances[removed] = np.inf


@kernel
def build_queue(queue: Ints, distances: Floats) -> None:
    """Build the tournament tree `queue` over all `distances`."""
    cluster_count = len(distances)
    for cluster in range(cluster_count):
        queue[cluster_count + cluster] = cluster
    for node in range(cluster_count - 1, 0, -1):
        left, right = queue[2 * node], queue[2 * node + 1]
        queue[node] = _select_nearer(left, distances[left], right, distances[right])


@helper
def update_queue(queue: Ints, distances: Floats, cluster: int) -> None:
    """Restore the tournament tree `queue` after ``distances[cluster]`` has changed."""
    node, distance = np.uint64(len(distances) + cluster), distances[cluster]
    while node > 1:
        sibling = queue[node ^ np.uint64(1)]
        sibling_distance = distances[np.uint64(sibling)]
        cluster = _select_nearer(cluster, distance, sibling, sibling_distance)
        distance = select_min(distance, sibling_distance)
        node >>= np.uint64(1)
        queue[node] = cluster


@helper(forceinline=True)
def _select_nearer(first: int, first_distance: float, second: int, second_distance: float) -> int:
    is_tie = second_distance == first_distance
    return second if (second_distance < first_distance) | (is_tie & (second < first)) else first


@helper(forceinline=True)
def find_root(parents: Ints, item: int) -> int:
    """Return the root of `item` in a union-find structure, with path halving."""
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@kernel
def enforce_monotonic_heights(pairs: Ints, heights: Floats, cluster_heights: Floats) -> None:
    """Raise each merge's height to at least those of its children. `cluster_heights` starts at 0.

    Rounding can leave a merge slightly below a child, and sorting by height would then swap them.
    """
    for step in range(len(heights)):
        first, second = pairs[step, 0], pairs[step, 1]
        heights[step] = max(heights[step], max(cluster_heights[first], cluster_heights[second]))
        cluster_heights[first] = cluster_heights[second] = heights[step]


@kernel
def write_linkage_matrix(
    input_rows: Ints, pairs: Ints, heights: Floats, merge_order: Ints, parents: Ints, out: Floats
) -> None:
    """Write the merges to `out` in `merge_order`, with the clusters numbered as in SciPy.

    A pair may name any item of each of its clusters. `input_rows` maps the n items to leaf
    numbers, and `parents` starts as ``arange(2 n - 1)``.
    """
    leaf_count = len(input_rows)
    for step in range(leaf_count - 1):
        merge, size = merge_order[step], 0.0
        first = find_root(parents, input_rows[pairs[merge, 0]])
        second = find_root(parents, input_rows[pairs[merge, 1]])
        for child in (first, second):
            size += out[child - leaf_count, 3] if child >= leaf_count else 1.0
            parents[child] = leaf_count + step
        out[step, 0], out[step, 1] = min(first, second), max(first, second)
        out[step, 2], out[step, 3] = heights[merge], size
