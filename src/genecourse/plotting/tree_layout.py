"""The display order of a tree's leaves, in which every node covers a contiguous range."""

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.data.design import compute_group_means
from genecourse.plotting.scales import centre_rows
from genecourse.results.result import Result


class TreeLayout:
    """The leaves of a result's tree in display order.

    Nodes are numbered as in SciPy: leaves first, then merges. The children of each merge are
    ordered so that lower cluster numbers come first and, within a cluster, stronger responses.
    A leaf's *position* is its index in the display order.

    Attributes
    ----------
    rows : ndarray of shape (n_leaves,)
        The input row at each position.
    start, size : ndarray of shape (2 * n_leaves - 1,)
        The first position and the leaf count of each node.
    children : ndarray of shape (n_leaves - 1, 2)
        The two child nodes of each merge, in display order.
    adjacent_merges : ndarray of shape (n_leaves - 1,)
        For each position i, the index of the first merge that contains positions i and i + 1.
    """

    def __init__(self, result: Result) -> None:
        leaf_rows = result.rows
        leaf_count = len(leaf_rows)
        children = result.tree[:, :2].astype(np.int64)
        self.size = np.concatenate([np.ones(leaf_count), result.tree[:, 3]]).astype(np.int64)

        key_sums = _compute_leaf_sort_keys(result).tolist()
        for first, second in zip(*children.T.tolist(), strict=True):
            key_sums.append(key_sums[first] + key_sums[second])
        mean_keys = (np.array(key_sums) / self.size)[children]
        is_swapped = mean_keys[:, 0] > mean_keys[:, 1]
        self.children = np.where(is_swapped[:, None], children[:, ::-1], children)

        starts, sizes = [0] * len(self.size), self.size.tolist()
        merge_nodes = range(len(starts) - 1, leaf_count - 1, -1)
        for node, first, second in zip(merge_nodes, *self.children[::-1].T.tolist(), strict=True):
            starts[first], starts[second] = starts[node], starts[node] + sizes[first]
        self.start = np.array(starts, dtype=np.int64)
        self.rows = np.empty(leaf_count, dtype=np.int64)
        self.rows[self.start[:leaf_count]] = leaf_rows
        self.adjacent_merges = np.empty(len(children), dtype=np.int64)
        self.adjacent_merges[self.start[self.children[:, 1]] - 1] = np.arange(len(children))

    def find_cut_nodes(self, k: int) -> Ints:
        """Return the `k` nodes that remain without the last k - 1 merges, in display order."""
        node_count = len(self.size)
        if k <= 1:
            return np.arange(node_count - k, node_count)
        children = self.children[-(k - 1) :].ravel()
        nodes = children[children < node_count - (k - 1)]
        return nodes[np.argsort(self.start[nodes])]

    def get_node_rows(self, node: int) -> Ints:
        """Return the input rows of the leaves under `node`, in display order."""
        return self.rows[self.start[node] : self.start[node] + self.size[node]]


def compute_response_strength(result: Result) -> Floats:
    """Project each clustered gene's profile onto its cluster's unit-length mean profile.

    Profiles are centred first, unless they are differences, whose level is the response.
    """
    labels, profiles = result.labels[result.rows], result.gene_profiles
    values = profiles.values[result.rows]
    values = np.nan_to_num(values if profiles.units.difference else centre_rows(values), copy=False)
    directions = compute_group_means(values, labels, result.k)
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
    return np.einsum("ij,ij->i", values, directions[labels - 1])


def _compute_leaf_sort_keys(result: Result) -> Floats:
    """Return each leaf's cluster number minus its response strength, scaled to [-0.4, 0.4]."""
    offsets = compute_response_strength(result)
    offsets *= -0.4 / (np.abs(offsets).max(initial=0) or 1)
    return offsets + result.labels[result.rows]
