"""Cuts, leaf order and conversion of a linkage matrix."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.cluster import hierarchy

from genecourse.hierarchy import partitions


def is_same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


@pytest.mark.parametrize("method", ["single", "average", "ward"])
def test_cuts_and_leaf_order_match_scipy(method):
    tree = hierarchy.linkage(np.random.default_rng(0).normal(size=(200, 3)), method)
    assert_array_equal(partitions.compute_leaf_order(tree), hierarchy.leaves_list(tree))
    for k in (1, 2, 17, 200):
        assert_array_equal(partitions.cut_tree(tree, k), hierarchy.cut_tree(tree, k)[:, 0] + 1)
    for height in (-1, tree[50, 2], tree[150, 2] + 1e-9, np.inf):
        expected = hierarchy.fcluster(tree, height, "distance")
        assert is_same_partition(partitions.cut_at_height(tree, height), expected)


def test_cut_gives_k_clusters_despite_ties_and_inversions():
    for values, method in ((np.eye(30), "single"), (np.eye(30), "centroid")):
        tree = hierarchy.linkage(values, method)
        assert [partitions.cut_tree(tree, k).max() for k in range(1, 31)] == list(range(1, 31))


def test_tree_deeper_than_recursion_limit():
    leaf_count = 50_000
    steps = np.arange(leaf_count - 1)
    tree = np.column_stack([steps + 1, leaf_count + steps - 1, steps, steps + 2]).astype(float)
    tree[0, :2] = 0, 1
    assert_array_equal(partitions.compute_leaf_order(tree), [*range(leaf_count - 1, 1, -1), 0, 1])
    assert_array_equal(np.bincount(partitions.cut_tree(tree, 3)), [0, leaf_count - 2, 1, 1])
    assert_array_equal(partitions.to_r_tree(tree).merge[-1], [-leaf_count, leaf_count - 2])
