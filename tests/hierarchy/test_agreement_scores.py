"""CPP, the misclustering rate and the adjusted Rand index."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import genecourse as gc

LABEL_PAIRS = st.lists(st.tuples(st.integers(0, 4), st.integers(-2, 3)), min_size=2, max_size=30)


def test_cpp_matches_worked_example():
    # Cluster A has 3 of its 5 genes in x, B has 3 of 4 in y, and C has 2 of 4 in x or in z.
    reference, new = list("AAAAABBBBCCCC"), list("xxxyzyyyzxxzz")
    assert gc.cpp(reference, new) == (3 + 3 + 2) / 13


def test_single_cluster_has_cpp_one_and_adjusted_rand_zero():
    reference, collapsed = [1, 1, 2, 2, 3, 3], [7] * 6
    assert gc.cpp(reference, collapsed) == 1
    assert gc.adjusted_rand(reference, collapsed) == 0
    assert gc.cpp(collapsed, reference) == 2 / 6


def test_misclustering_matches_worked_example():
    # The clusters are AAAB, BBCCC and A, with 1, 2 and 0 misclustered genes.
    assert gc.misclustering(list("AAABBBCCCA"), [1, 1, 1, 1, 2, 2, 2, 2, 2, 3]) == 3 / 10


@given(LABEL_PAIRS)
def test_scores_match_naive_counts(pairs):
    first, second = np.array(pairs).T
    conserved_count = sum(
        max(np.sum((first == a) & (second == b)) for b in second) for a in set(first)
    )
    assert gc.cpp(first, second) == conserved_count / len(pairs)
    assert gc.misclustering(second, first) == (len(pairs) - conserved_count) / len(pairs)

    co_clustered = np.array([(a[0] == b[0], a[1] == b[1]) for a, b in combinations(pairs, 2)])
    expected_index, max_index = co_clustered.mean(axis=0).prod(), co_clustered.mean()
    expected = (
        (co_clustered.all(axis=1).mean() - expected_index) / (max_index - expected_index)
        if max_index > expected_index
        else 1
    )
    assert gc.adjusted_rand(first, second) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 2], "same genes"),
        ([1, np.nan, 2], "Gene 2 has no label"),
        ([[1, 2, 3]], "one label per gene"),
    ],
)
def test_invalid_labels_raise(labels, message):
    with pytest.raises(gc.InputError, match=message):
        gc.cpp([1, 1, 2], labels)
