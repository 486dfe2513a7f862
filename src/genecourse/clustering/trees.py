"""Build and edit a dendrogram whose cut at k equals a given partition.

Trees are SciPy linkage matrices: row i merges two nodes into node ``leaf_count + i``.
"""

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.data.design import compute_group_means
from genecourse.hierarchy.distances import EuclideanSpace
from genecourse.hierarchy.linkage import build_tree
from genecourse.options import R_LINKAGES


def build_ward_tree(points: Floats, squared: bool = False, sizes: Floats | None = None) -> Floats:
    """Return the Ward tree of `points`, each of which represents `sizes` observations.

    With `squared`, the input distances are squared Euclidean, as in the published CGR algorithm.
    """
    return build_tree(EuclideanSpace(points, 2 if squared else 1, sizes), R_LINKAGES["ward.D2"])


def build_constrained_tree(points: Floats, labels: Ints, k: int) -> Floats:
    """Return a Ward tree within each cluster, joined by a Ward tree over the cluster means.

    `labels` are 0-based. Merges between clusters are raised above all merges within clusters, so
    that a cut by height also gives `labels`.
    """
    node_count = len(points)
    subtrees, roots = [], []
    for cluster in range(k):
        members = np.flatnonzero(labels == cluster)
        subtree = build_ward_tree(points[members])
        node_ids = np.concatenate([members, node_count + np.arange(len(subtree))])
        subtree[:, :2] = node_ids[subtree[:, :2].astype(np.int64)]
        subtrees.append(subtree)
        roots.append(int(node_ids[-1]))
        node_count += len(subtree)
    within = np.vstack(subtrees)
    means, sizes = (
        compute_group_means(points, labels + 1, k),
        np.bincount(labels).astype(np.float64),
    )
    between = build_ward_tree(means, sizes=sizes)
    node_ids = np.concatenate([roots, node_count + np.arange(k - 1)])
    between[:, :2] = node_ids[between[:, :2].astype(np.int64)]
    between[:, 2] = np.hypot(between[:, 2], within[:, 2].max(initial=0))
    tree = np.vstack([within, between])
    _update_node_sizes(tree, len(within))
    return _reorder_merges(tree, tree[:, 2].argsort(kind="stable"))


def relabel_leaves(tree: Floats, leaf_ids: Ints) -> Floats:
    """Return a copy of `tree` in which leaf i is renumbered ``leaf_ids[i]``."""
    relabelled = tree.copy()
    node_ids = np.concatenate([leaf_ids, np.arange(len(leaf_ids), 2 * len(leaf_ids) - 1)])
    relabelled[:, :2] = np.sort(node_ids[tree[:, :2].astype(np.int64)], axis=1)
    return relabelled


def split_node(tree: Floats, k: int, node: int) -> Floats:
    """Return a tree whose cut at k + 1 is the cut at k with `node` replaced by its children."""
    leaf_count = len(tree) + 1
    old_row, new_row = node - leaf_count, leaf_count - k - 1
    edited = tree.copy()
    edited[old_row, 2] = tree[new_row, 2]
    return _move_merge(edited, old_row, new_row)


def merge_nodes(tree: Floats, k: int, target_node: int, moved_node: int) -> Floats:
    """Return a tree whose cut at k − 1 is the cut at k with the two nodes merged."""
    leaf_count = len(tree) + 1
    cut_row, edited = leaf_count - k, tree.copy()
    children = edited[cut_row:, :2]
    (offset,), (side,) = np.nonzero(children == moved_node)
    # The old parent of `moved_node` is detached and reused as the parent of both nodes.
    parent_row, sibling = cut_row + offset, children[offset, 1 - side]
    parent = leaf_count + parent_row
    children[children == parent] = sibling
    children[children == target_node] = parent
    edited[parent_row, :3] = target_node, moved_node, tree[cut_row, 2]
    edited = _move_merge(edited, parent_row, cut_row)
    _update_node_sizes(edited, cut_row)
    return edited


def _update_node_sizes(tree: Floats, start_row: int) -> None:
    """Recompute the leaf counts of ``tree[start_row:]`` in place."""
    leaf_count = len(tree) + 1
    for merge in tree[start_row:]:
        merge[3] = sum(
            tree[int(node) - leaf_count, 3] if node >= leaf_count else 1 for node in merge[:2]
        )


def _move_merge(tree: Floats, old_row: int, new_row: int) -> Floats:
    order = np.insert(np.delete(np.arange(len(tree)), old_row), new_row, old_row)
    return _reorder_merges(tree, order)


def _reorder_merges(tree: Floats, order: Ints) -> Floats:
    """Return ``tree[order]`` with its nodes renumbered. Children must precede their parents."""
    leaf_count = len(tree) + 1
    node_ids = np.concatenate([np.arange(leaf_count), leaf_count + order.argsort()])
    reordered = tree[order]
    reordered[:, :2] = np.sort(node_ids[reordered[:, :2].astype(np.int64)], axis=1)
    return reordered
