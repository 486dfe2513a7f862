"""Distances between rows with missing values, compared with their definitions."""

import numpy as np
import pandas as pd
import pytest
from hierarchy import naive
from numpy.testing import assert_allclose

import genecourse as gc

TIMES, REPLICATES = np.tile([0, 1, 3, 7, 8], 2), np.repeat([1, 2], 5)


def make_incomplete_values(gene_count, missing_fraction=0.08, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(gene_count, 10)).cumsum(axis=1)
    return np.where(rng.random(values.shape) < missing_fraction, np.nan, values)


def compute_expected_distances(values, metric):
    differences = np.abs(values[:, None] - values[None])
    match metric:
        case "euclidean":
            return np.sqrt(np.nanmean(differences**2, axis=2))
        case "sqeuclidean":
            return np.nanmean(differences**2, axis=2)
        case "manhattan":
            return np.nanmean(differences, axis=2)
        case "minkowski":
            return np.nanmean(differences**3, axis=2) ** (1 / 3)
        case "maximum":
            return np.nanmax(differences, axis=2)
        case "canberra":
            return np.nanmean(
                differences / (np.abs(values[:, None]) + np.abs(values[None])), axis=2
            )
    frame = pd.DataFrame(values.T)
    return 1 - (frame.rank() if metric == "spearman" else frame).corr().to_numpy()


@pytest.mark.parametrize("linkage", naive.R_LINKAGES)
@pytest.mark.parametrize(
    "metric",
    [
        *("euclidean", "sqeuclidean", "manhattan", "minkowski", "maximum", "canberra"),
        *("pearson", "spearman"),
    ],
)
def test_metric_matches_definition(metric, linkage):
    values = make_incomplete_values(70)
    fit, distances = (
        gc.hclust(values, linkage, metric, p=3),
        compute_expected_distances(values, metric),
    )
    naive.assert_merges_closest_pairs(fit.linkage, distances, linkage)


@pytest.mark.parametrize("linkage", naive.R_LINKAGES)
def test_tree_is_correct_with_multiple_bands(linkage):
    values = make_incomplete_values(1400, missing_fraction=0.05)
    expected = naive.compute_r_hclust(compute_expected_distances(values, "euclidean"), linkage)
    naive.assert_same_tree(gc.hclust(values, linkage).linkage, expected)


@pytest.mark.parametrize("w", [0, 0.3, 1])
@pytest.mark.parametrize("linkage", ["ward.D2", "ward.D", "single"])
def test_cgr_averages_over_common_values_and_slopes(linkage, w):
    values = make_incomplete_values(150, missing_fraction=0.05)
    terms = naive.compute_level_and_slope_terms(values, TIMES, REPLICATES)
    level, slope = (np.nanmean(term, axis=2) for term in terms)
    distances = w * level / level.max() + (1 - w) * slope / slope.max()
    fit = gc.cgr(values, TIMES, REPLICATES, w=w, linkage=linkage)
    naive.assert_merges_closest_pairs(fit.linkage, distances, linkage)
    assert_allclose(fit.distances(), [level, slope, distances], atol=1e-13)
    scores = fit.validation([2, 7])[["sum_within", "min_between", "mean_between"]]
    assert_allclose(
        scores, [naive.compute_validation_scores(distances, fit.cut(k)) for k in (2, 7)]
    )


def test_cgr_uses_level_term_without_common_slope():
    values = [[0, np.nan, 0], [1, 1, 1], [4, 2, 4], [0, 0, 0]]
    actual = gc.cgr(values, [0, 1, 2]).distances()
    assert np.isnan(actual.slope[0, 1])
    assert actual.combined[0, 1] == pytest.approx(actual.level[0, 1] / np.nanmax(actual.level))


def test_undefined_distance_is_replaced_by_mean_distance():
    with pytest.warns(gc.GenecourseWarning, match="^1 of the pairs"):
        tree = gc.linkage([[0, np.nan], [np.nan, 0], [1, 3]], "average")
    assert_allclose(tree[:, 2], [1, (2 + 3) / 2])


@pytest.mark.parametrize("linkage", naive.R_LINKAGES)
@pytest.mark.parametrize("missing_fraction", [0.7, 1])
def test_high_missing_fraction_gives_finite_tree(missing_fraction, linkage):
    values = make_incomplete_values(80, missing_fraction)
    values[3] = np.nan
    for build_fit in (
        lambda: gc.cgr(values, TIMES, REPLICATES, linkage=linkage),
        *(
            lambda metric=metric: gc.hclust(values, linkage, metric)
            for metric in ("maximum", "canberra", "pearson")
        ),
    ):
        with pytest.warns(gc.GenecourseWarning, match="too few observed values in common"):
            tree = build_fit().linkage
        assert np.isfinite(tree).all()
        assert tree[-1, 3] == 80
