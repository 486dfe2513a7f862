"""gc.linkage and gc.hclust compared with SciPy, for every algorithm of the engine."""

import numpy as np
import pytest
from hierarchy.naive import (
    R_LINKAGES,
    SCIPY_LINKAGES,
    assert_merges_closest_pairs,
    assert_same_tree,
    compute_r_hclust,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from scipy.stats import rankdata

import genecourse as gc
from genecourse.hierarchy.distances import EuclideanSpace
from genecourse.hierarchy.linkage import build_tree
from genecourse.options import LinkageMethod


def make_blobs(rng, row_count, column_count):
    centres = rng.normal(0, 3, (7, column_count))
    return centres[rng.integers(7, size=row_count)] + rng.normal(size=(row_count, column_count))


TIE_FREE_DATASETS = {
    "blobs": make_blobs,
    "noise": lambda rng, row_count, column_count: rng.normal(size=(row_count, column_count)),
    "heavy-tails": lambda rng, row_count, column_count: rng.standard_t(
        1.5, (row_count, column_count)
    ),
    "far-from-zero": lambda rng, row_count, column_count: (
        make_blobs(rng, row_count, column_count) + 1e7
    ),
    "near-duplicates": lambda rng, row_count, column_count: (
        rng.normal(0, 100, (5, column_count))[rng.integers(5, size=row_count)]
        + rng.normal(0, 1e-3, (row_count, column_count))
    ),
    "increasing-spacing": lambda rng, row_count, column_count: np.outer(
        np.sort(rng.random(row_count)).cumsum(), rng.normal(size=column_count)
    ),
}

TIED_DATASETS = {
    "grid": lambda rng: rng.integers(0, 3, (150, 4)).astype(float),
    "equal-spacing": lambda rng: np.arange(130.0)[:, None],
    "simplex": lambda rng: np.eye(70),
    "two-decimals": lambda rng: rng.normal(0, 0.03, (200, 2)).round(2),
    "identical": lambda rng: np.ones((40, 3)),
}


@pytest.mark.parametrize("method", SCIPY_LINKAGES)
@pytest.mark.parametrize("dataset", TIE_FREE_DATASETS)
def test_tree_matches_scipy(dataset, method, algorithm):
    rng = np.random.default_rng(0)
    for row_count, column_count in [
        (2, 3),
        (3, 1),
        (33, 2),
        (64, 5),
        (65, 70),
        (300, 12),
        (257, 3),
    ]:
        values = TIE_FREE_DATASETS[dataset](rng, row_count, column_count)
        assert_same_tree(gc.linkage(values, method), hierarchy.linkage(values, method))


@pytest.mark.parametrize("method", SCIPY_LINKAGES)
def test_tree_matches_scipy_with_multiple_index_regions(method):
    values = make_blobs(np.random.default_rng(1), 4500, 6)
    assert_same_tree(gc.linkage(values, method), hierarchy.linkage(values, method))


@pytest.mark.parametrize("linkage", R_LINKAGES)
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("dataset", TIED_DATASETS)
def test_each_merge_of_tied_rows_is_a_closest_pair(dataset, metric, linkage, algorithm):
    values = TIED_DATASETS[dataset](np.random.default_rng(2))
    tree = gc.hclust(values, linkage, metric).linkage
    assert_merges_closest_pairs(tree, squareform(pdist(values, metric)), linkage)


@pytest.mark.parametrize("linkage", R_LINKAGES)
def test_tie_breaking_is_independent_of_row_order_and_thread_count(linkage):
    rng = np.random.default_rng(3)
    values = np.unique(rng.normal(size=(5000, 4)).round(1), axis=0)
    order = rng.permutation(len(values))
    with gc.thread_limit(1):
        original = gc.hclust(values, linkage, "sqeuclidean")
    with gc.thread_limit(3):
        shuffled = gc.hclust(values[order], linkage, "sqeuclidean")
    assert_array_equal(original.linkage[:, 2:], shuffled.linkage[:, 2:])
    for k in (2, 30, 1000, 4000):
        assert len(set(zip(original.cut(k)[order], shuffled.cut(k), strict=True))) == k


@pytest.mark.parametrize("method", SCIPY_LINKAGES)
def test_condensed_matrix_matches_scipy_and_is_not_modified(method):
    for row_count in (2, 3, 100, 1900):
        condensed = pdist(make_blobs(np.random.default_rng(row_count), row_count, 4))
        argument = condensed.copy()
        assert_same_tree(gc.linkage(argument, method), hierarchy.linkage(condensed, method))
        assert_array_equal(argument, condensed)


@pytest.mark.parametrize("method", ["single", "complete", "average", "weighted"])
@pytest.mark.parametrize(
    ("metric", "options"),
    [
        *((name, {}) for name in ("sqeuclidean", "chebyshev", "cityblock", "canberra")),
        *(("minkowski", {"p": p}) for p in (1, 1.5, 2, 3)),
        ("correlation", {}),
    ],
)
def test_metric_matches_scipy(metric, options, method, algorithm):
    values = make_blobs(np.random.default_rng(4), 90, 7)
    values[:, 0] = 0  # Gives 0/0 terms in the Canberra distance.
    expected = hierarchy.linkage(pdist(values, metric, **options), method)
    assert_same_tree(gc.linkage(values, method, metric, **options), expected)


def test_spearman_is_the_correlation_of_ranks():
    values = make_blobs(np.random.default_rng(5), 60, 9).round(1)
    distances = squareform(pdist(rankdata(values, axis=1), "correlation"))
    tree = gc.hclust(values, "average", "spearman").linkage
    assert_merges_closest_pairs(tree, distances, "average")


def test_constant_rows_are_uncorrelated_with_other_rows():
    with pytest.warns(gc.GenecourseWarning, match="2 of the rows are constant"):
        tree = gc.linkage([[1, 2, 3], [2, 4, 6], [5, 5, 5], [0, 0, 0]], "average", "correlation")
    assert_allclose(tree[:, 2], [0, 0, 1], atol=1e-15)


@pytest.mark.parametrize("linkage", R_LINKAGES)
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_hclust_follows_r_conventions(metric, linkage, algorithm):
    values = make_blobs(np.random.default_rng(6), 200, 5)
    expected = compute_r_hclust(squareform(pdist(values, metric)), linkage)
    assert_same_tree(gc.hclust(values, linkage, metric).linkage, expected)


@pytest.mark.parametrize("method", SCIPY_LINKAGES)
@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
def test_extreme_magnitudes_do_not_overflow_or_underflow(scale, method, algorithm):
    values = make_blobs(np.random.default_rng(7), 80, 3)
    expected = hierarchy.linkage(values, method) * [1, 1, scale, 1]
    assert_same_tree(gc.linkage(values * scale, method), expected)


@pytest.mark.parametrize("row_count", [2, 3, 100])
def test_weighted_point_is_equivalent_to_duplicates(row_count, algorithm):
    rng = np.random.default_rng(row_count)
    values, sizes = make_blobs(rng, row_count, 5), rng.integers(1, 20, row_count)
    values[-1] = values[0]
    tree = build_tree(
        EuclideanSpace(values, 1, sizes.astype(float)),
        LinkageMethod("ward", uses_squared_distances=True),
    )
    expected = hierarchy.linkage(values.repeat(sizes, axis=0), "ward")
    assert_allclose(tree[:, 2], expected[1 - row_count :, 2], rtol=1e-9)
    assert_allclose(
        hierarchy.cophenet(tree),
        squareform(squareform(hierarchy.cophenet(expected))[np.ix_(*[sizes.cumsum() - 1] * 2)]),
    )


def test_optimal_ordering_matches_scipy():
    values = make_blobs(np.random.default_rng(8), 40, 3)
    expected = hierarchy.linkage(values, "average", optimal_ordering=True)
    assert_same_tree(gc.linkage(values, "average", optimal_ordering=True), expected)


def test_read_only_and_fortran_ordered_inputs_are_accepted(algorithm):
    values = make_blobs(np.random.default_rng(9), 100, 4)
    expected = gc.linkage(values.copy(), "ward")
    values.flags.writeable = False
    assert_array_equal(gc.linkage(values, "ward"), expected)
    assert_array_equal(gc.linkage(np.asfortranarray(values), "ward"), expected)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([[1, 2]], {}, "at least 2 rows"),
        ([[1, np.inf], [0, 0]], {}, "Row 1, column 2"),
        ([["a", 1], [0, 0]], {}, "table of numbers"),
        ([[1, 2], [0]], {}, "table of numbers"),
        ([1, 2], {}, "condensed"),
        ([1, -2, 3], {}, "non-negative"),
        ([1, np.nan, 3], {}, "finite"),
        ([[1e308], [-1e308]], {}, "largest floating-point number"),
        ([[1], [2]], {"method": "ward.D2"}, "method must be one of"),
        ([[1], [2]], {"metric": "cosine"}, "metric must be one of"),
        ([[1], [2]], {"metric": "minkowski", "p": 0}, "must be > 0"),
    ],
)
def test_invalid_input_raises(values, options, message):
    with pytest.raises(gc.GenecourseError, match=message):
        gc.linkage(values, **options)


def test_oversized_matrix_raises_before_computing_distances(monkeypatch):
    monkeypatch.setattr("genecourse.runtime.resources.get_available_memory", lambda: 10**9)
    values = np.random.default_rng(0).normal(size=(300_000, 3))
    values[:2, :2] = np.nan
    for build_fit in (
        lambda: gc.linkage(values, "average"),
        lambda: gc.linkage(values[2:], "average", "cityblock"),
        lambda: gc.cgr(values, [0, 1, 2]),
    ):
        with pytest.raises(gc.TooLargeError, match=r"GB of memory.*1\.00 GB is available.*impute"):
            build_fit()
