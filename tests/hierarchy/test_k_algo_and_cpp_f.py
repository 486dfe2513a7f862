"""K^algo and CPP_f of de Brevern et al. (2004)."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import to_tree

import genecourse as gc

# Ten genes on a line. Single linkage merges adjacent genes in order of increasing distance:
#   genes    0 1 2   3 4     5 6     7       8 9
#   clusters   a      b       c      d        e       at k = 5; then ab, cd, abcd and all
COLLINEAR_GENES = np.array([0, 1, 2.1, 7, 8.2, 20, 21.3, 28, 60, 61.4])[:, None]


@pytest.fixture(scope="module")
def fit():
    return gc.hclust(COLLINEAR_GENES, "single")


def test_k_algo_matches_worked_example(fit):
    # The two largest clusters hold 3 + 2 genes at k = 5, 5 + 2 at k = 4, 5 + 3 at k = 3, all at 2.
    assert gc.k_algo(fit, share=0.7, largest=2) == 4
    assert gc.k_algo(fit, share=0.8, largest=2) == 3
    assert gc.k_algo(fit, share=0.81, largest=2) == 2
    # They first hold 3 + 2 genes at k = 7. The search returns `start` if that k qualifies.
    assert gc.k_algo(fit, share=0.5, largest=2) == 7
    assert gc.k_algo(fit.linkage, share=0.5, largest=2, start=6) == 6


def test_cpp_f_matches_worked_example(fit):
    # P is in a (3 genes), b (1) and c (1). Q is in b (1), c (1) and e (2). R is all of d.
    reference = list("PPPPQPQRQQ")
    assert gc.cpp_f(reference, fit, k=5, f=1) == gc.cpp(reference, fit.cut(5)) == (3 + 2 + 1) / 10
    # With f = 2 or 3, P's match a extends to ab. Q's match e has only the root above it.
    assert gc.cpp_f(reference, fit, k=5, f=2) == (4 + 2 + 1) / 10
    assert gc.cpp_f(reference, fit, k=5, f=3) == (4 + 2 + 1) / 10
    assert gc.cpp_f(reference, fit, k=5, f=4) == (5 + 2 + 1) / 10
    assert gc.cpp_f(reference, fit, k=5, f=5) == 1


@pytest.mark.parametrize("linkage", ["single", "ward.D", "centroid"])
def test_k_algo_and_cpp_f_match_published_procedures(linkage):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(90, 3))
    reference_fit = gc.hclust(values, linkage)
    perturbed_fit = gc.hclust(values + rng.normal(0, 0.3, values.shape), linkage)
    k = 90
    while np.sort(np.bincount(reference_fit.cut(k)))[-10:].sum() < 72:
        k -= 1
    assert gc.k_algo(reference_fit) == k

    reference, labels, conserved_count = reference_fit.cut(k), perturbed_fit.cut(k), 0
    subtrees = [np.array(node.pre_order()) for node in to_tree(perturbed_fit.linkage, rd=True)[1]]
    small_subtrees = [genes for genes in subtrees if len(set(labels[genes])) <= 5]
    for cluster in set(reference):
        overlap = np.bincount(labels[reference == cluster])
        matches = np.flatnonzero(overlap == overlap.max())
        largest_subtrees = [
            max((genes for genes in small_subtrees if match in labels[genes]), key=len)
            for match in matches
        ]
        conserved_count += max(np.sum(reference[genes] == cluster) for genes in largest_subtrees)
    assert gc.cpp_f(reference, perturbed_fit, k) == conserved_count / 90
    assert gc.cpp(reference, labels) < conserved_count / 90


def test_invalid_input_raises(fit):
    with pytest.raises(gc.InputError, match="10 genes, but reference_labels has 2 labels"):
        gc.cpp_f([1, 2], fit, 2)
    with pytest.raises(gc.InputError, match="linkage matrix"):
        gc.k_algo(np.ones((9, 4)))
    with pytest.raises(gc.OptionError, match="share"):
        gc.k_algo(fit, share=80)
