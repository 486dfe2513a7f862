"""Dendrograms that are constrained to contain a partition."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy

from genecourse.clustering.trees import build_constrained_tree, merge_nodes, split_node
from genecourse.hierarchy.partitions import adjusted_rand, cut_tree, find_cluster_nodes

SEEDS = st.integers(0, 10_000)


def generate_partition(seed, point_count=40, k=6):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.append(np.arange(k), rng.integers(k - 1, size=point_count - k)))
    points = rng.normal(size=(point_count, 3)) + rng.normal(size=(k, 3))[labels]
    return points, labels, build_constrained_tree(points, labels, k)


def assert_tree_contains_partition(tree, labels):
    assert hierarchy.is_valid_linkage(tree)
    assert hierarchy.is_monotonic(tree)
    hierarchy.to_tree(tree)  # Raises if a node size is wrong.
    assert adjusted_rand(cut_tree(tree, len(set(labels))), labels) == 1


@given(SEEDS)
@settings(max_examples=25)
def test_tree_contains_partition_and_matches_ward_within_clusters(seed):
    points, labels, tree = generate_partition(seed)
    assert_tree_contains_partition(tree, labels)
    assert adjusted_rand(hierarchy.fcluster(tree, 6, "maxclust"), labels) == 1
    clusters = [points[labels == label] for label in range(6) if np.sum(labels == label) > 1]
    expected_heights = np.concatenate([hierarchy.ward(members)[:, 2] for members in clusters])
    np.testing.assert_allclose(tree[:-5, 2], np.sort(expected_heights))


def test_tree_matches_weighted_ward_between_clusters():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(12), rng.integers(1, 9, 12))
    points = rng.normal(size=(12, 3))[labels]
    actual, expected = build_constrained_tree(points, labels, 12), hierarchy.ward(points)
    np.testing.assert_allclose(actual[-11:, 2:], expected[-11:, 2:])


@given(SEEDS, st.permutations(range(6)))
def test_merge_and_split_change_only_specified_clusters(seed, cluster_order):
    _, labels, tree = generate_partition(seed)
    nodes = find_cluster_nodes(tree, 6)
    target_node, moved_node = (nodes[labels == label][0] for label in cluster_order[:2])
    expected_labels = np.where(nodes == moved_node, target_node, nodes)
    assert_tree_contains_partition(merge_nodes(tree, 6, target_node, moved_node), expected_labels)
    if target_node >= len(labels):
        left_leaves = hierarchy.to_tree(tree, rd=True)[1][target_node].left.pre_order()
        labels[left_leaves] = 6
        assert_tree_contains_partition(split_node(tree, 6, target_node), labels)
