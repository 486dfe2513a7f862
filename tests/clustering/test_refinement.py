"""The embedding, soft k-means and the genetic search, compared with SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist, pdist
from scipy.special import logsumexp, softmax

import genecourse as gc
from genecourse.clustering.embedding import build_cgr_projection
from genecourse.clustering.kmeans import (
    WeightedPoints,
    find_nearest_centres,
    merge_centres,
    sample_rows,
)
from genecourse.clustering.refinement import refine_clusters


@given(st.integers(0, 10_000), st.integers(5, 200), st.integers(1, 9), st.integers(1, 5))
def test_kernel_iteration_matches_reference_soft_kmeans(seed, point_count, axis_count, k):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(point_count, axis_count))
    weights, temperatures = rng.uniform(0.5, 2, (2, point_count))
    solution = WeightedPoints(points, weights).fit_soft_kmeans(points[:k], temperatures, 1, 0)

    logits = -cdist(points, points[:k], "sqeuclidean") / temperatures[:, None]
    memberships = softmax(logits, axis=1).T * weights
    expected_centres = memberships @ points / memberships.sum(1)[:, None]
    np.testing.assert_allclose(solution.centres, expected_centres, atol=0.03)
    distances = cdist(points, solution.centres, "sqeuclidean")
    expected_sum_of_squares = weights @ distances.min(axis=1)
    assert solution.sum_of_squares == pytest.approx(expected_sum_of_squares, rel=1e-4, abs=1e-6)
    log_normalisers = logsumexp(-distances / temperatures[:, None], axis=1)
    expected_energy = -(weights * temperatures) @ log_normalisers
    assert solution.free_energy == pytest.approx(expected_energy, abs=0.02 * weights @ temperatures)
    assert (find_nearest_centres(points, solution.centres) == distances.argmin(axis=1)).all()


def test_weighted_sample_preserves_totals():
    points = np.random.default_rng(0).standard_t(3, (50_000, 4))
    rows, weights = sample_rows(points, np.ones(len(points)), 4000)
    assert len(rows) == pytest.approx(4000, rel=0.01)
    assert weights.sum() == pytest.approx(len(points), rel=0.03)
    assert weights @ np.square(points[rows]).sum(1) == pytest.approx(np.square(points).sum(), 0.03)


def test_projection_reproduces_scaled_cgr_distance():
    values, times = np.random.default_rng(0).standard_t(3, (60, 8)), np.array([0, 1, 3, 9])
    slopes = (np.diff(values.reshape(60, 2, 4)) / np.diff(times)).reshape(60, 6)

    def compute_scaled_distances(features):
        squared_norms = np.square(features - features.mean(axis=0)).sum(axis=1)
        winsorised_mean = squared_norms.clip(max=np.quantile(squared_norms, 0.95)).mean()
        return pdist(features, "sqeuclidean") / winsorised_mean

    projection = build_cgr_projection(values, gc.Design([*times] * 2, "aaaabbbb"), 0.3, "linear")
    expected = 0.3 * compute_scaled_distances(values) + 0.7 * compute_scaled_distances(slopes)
    np.testing.assert_allclose(pdist(values @ projection, "sqeuclidean"), expected)


@pytest.mark.parametrize("axis_count", [1, 2, 5])
def test_search_matches_restarted_kmeans_and_improves_on_ward(axis_count):
    points = np.random.default_rng(axis_count).standard_t(5, (600, axis_count))

    def compute_sum_of_squares(labels):
        return sum(
            points[labels == label].var(axis=0).sum() * np.sum(labels == label)
            for label in set(labels)
        )

    restarts = (kmeans2(points, 8, 40, minit="++", seed=seed)[1] for seed in range(30))
    ward_labels = hierarchy.fcluster(hierarchy.ward(points), 8, "maxclust")
    refined = refine_clusters(points, np.ones(600), 8, None, compare_with_ward=True)
    actual = compute_sum_of_squares(refined.labels)
    assert actual < 1.05 * min(map(compute_sum_of_squares, restarts))
    assert actual < compute_sum_of_squares(ward_labels)


def test_merging_weighted_centres_matches_ward_on_repeated_points():
    rng = np.random.default_rng(0)
    centres, sizes = rng.normal(size=(40, 20)), rng.integers(6, size=40)
    points = np.repeat(centres, sizes, axis=0)
    labels = hierarchy.fcluster(hierarchy.ward(points), 9, "maxclust")
    expected = [points[labels == label].mean(axis=0) for label in range(1, 10)]
    assert cdist(merge_centres(centres, sizes / 100, 9), expected).min(axis=0).max() < 1e-6
