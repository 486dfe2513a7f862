"""Algorithm CGR compared with a naive implementation that builds every distance matrix."""

import numpy as np
import pytest
from hierarchy import naive
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import genecourse as gc
from genecourse.hierarchy.validation import SuggestionDiagnostic, suggest_k


@st.composite
def draw_experiment(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    gene_count, time_count, replicate_count = (
        draw(st.integers(*bounds)) for bounds in ((2, 150), (2, 6), (1, 3))
    )
    times = np.tile(rng.uniform(0.5, 9, time_count).cumsum(), replicate_count)
    values = rng.normal(0, 2, (4, len(times)))[rng.integers(4, size=gene_count)]
    values += rng.normal(size=values.shape)
    source_rows = rng.integers(gene_count, size=gene_count // 2)
    match draw(st.sampled_from(["plain", "duplicates", "near-duplicates"])):
        case "duplicates":
            values[: len(source_rows)] = values[source_rows]
        case "near-duplicates":
            values[: len(source_rows)] = values[source_rows] + rng.normal(
                0, 1e-7, (len(source_rows), len(times))
            )
    values += draw(st.sampled_from([0, 1e6]))
    columns = rng.permutation(len(times))
    return (
        values[:, columns],
        times[columns],
        np.repeat(range(replicate_count), time_count)[columns],
    )


WEIGHTS = st.sampled_from([0, 0.25, 0.5, 1])
allow_algorithm_fixture = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@allow_algorithm_fixture
@given(draw_experiment(), WEIGHTS, st.sampled_from(naive.R_LINKAGES + naive.R_LINKAGES[:2] * 3))
def test_each_merge_is_a_closest_pair(algorithm, experiment, w, linkage):
    distances = naive.compute_cgr_distances(*experiment, w)
    tree = gc.cgr(*experiment, w=w, linkage=linkage).linkage
    naive.assert_merges_closest_pairs(tree, distances, linkage)


@allow_algorithm_fixture
@given(draw_experiment(), WEIGHTS)
def test_validation_scores_match_naive(algorithm, experiment, w):
    distances, fit = naive.compute_cgr_distances(*experiment, w), gc.cgr(*experiment, w=w)
    scores = fit.validation(range(2, min(len(distances), 9) + 1))
    expected = [naive.compute_validation_scores(distances, fit.cut(k)) for k in scores["k"]]
    actual = scores[["sum_within", "min_between", "mean_between"]]
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


@given(draw_experiment(), WEIGHTS)
def test_distance_matrices_match_naive(experiment, w):
    level, slope = (term.sum(axis=2) for term in naive.compute_level_and_slope_terms(*experiment))
    actual = gc.cgr(*experiment, w=w).distances()
    for matrix, expected in zip(
        actual, (level, slope, naive.compute_cgr_distances(*experiment, w)), strict=True
    ):
        assert_allclose(matrix, expected, rtol=1e-9, atol=1e-12 * expected.max())


@pytest.mark.parametrize("linkage", ["ward.D2", "ward.D"])
@pytest.mark.parametrize("shape", [(2500, 3, 1), (400, 20, 3)])
def test_ward_matches_naive_on_large_tables(shape, linkage, algorithm):
    gene_count, time_count, replicate_count = shape
    rng = np.random.default_rng(0)
    values = rng.standard_t(3, (gene_count, time_count * replicate_count))
    design = (
        np.tile(np.arange(time_count) ** 2, replicate_count),
        np.repeat(range(replicate_count), time_count),
    )
    expected = naive.compute_r_hclust(naive.compute_cgr_distances(values, *design, 0.5), linkage)
    naive.assert_same_tree(gc.cgr(values, *design, linkage=linkage).linkage, expected)


@pytest.mark.parametrize("linkage", ["ward.D2", "ward.D"])
def test_tree_is_independent_of_input_order_and_thread_count(linkage):
    rng = np.random.default_rng(1)
    values = np.unique(rng.normal(0, 0.3, (6000, 6)).round(1), axis=0)
    times, replicates = np.tile([0, 1, 3], 2), np.repeat([1, 2], 3)
    rows, columns = rng.permutation(len(values)), rng.permutation(6)
    with gc.thread_limit(1):
        original = gc.cgr(values, times, replicates, linkage=linkage)
    with gc.thread_limit(2):
        shuffled = gc.cgr(
            values[rows][:, columns], times[columns], replicates[columns], linkage=linkage
        )
    assert_array_equal(original.linkage[:, 2:], shuffled.linkage[:, 2:])
    for k in (2, 23, 3000):
        assert len(set(zip(original.cut(k)[rows], shuffled.cut(k), strict=True))) == k


def test_unpaired_slopes_are_averaged_over_all_pairs_of_samples():
    slope = gc.cgr([[0, 0, 0, 0], [1, 3, 5, 9]], times=[0, 0, 2, 2]).distances().slope
    assert slope[0, 1] == pytest.approx(np.mean(np.square([4, 8, 2, 6])) / 2**2)


def test_slope_spans_an_absent_sample():
    fit = gc.cgr([[0] * 5, [0, 1, 3, 0, 6]], times=[0, 1, 2, 0, 2], replicates="aaabb")
    assert fit.distances().slope[0, 1] == pytest.approx(1**2 + 2**2 + 3**2)


def test_slopes_do_not_cross_conditions():
    fit = gc.cgr([[0] * 4, [1, 1, 7, 7]], times=[0, 1, 0, 1], conditions="aabb")
    assert fit.distances().slope[0, 1] == 0


@pytest.mark.parametrize("seed", range(5))
def test_suggest_k_recovers_true_group_count(seed):
    fit = gc.cgr(gc.simulate("S24", seed=seed)[0])
    suggestion = suggest_k(fit.linkage, fit.validation())
    assert suggestion.clear
    assert 21 <= suggestion.k <= 25
    vd2_at_k, vd2_at_next_k = fit.validation([suggestion.k, suggestion.k + 1])["vd2"]
    assert suggestion.diagnostic.code == "vd2_increase"
    assert suggestion.diagnostic.vd2_ratio == pytest.approx(vd2_at_next_k / vd2_at_k)
    assert f"{vd2_at_next_k / vd2_at_k:.1f}-fold from k = {suggestion.k} " in suggestion.reason


def test_suggest_k_is_not_clear_on_noise():
    fit = gc.cgr(np.random.default_rng(0).normal(size=(1000, 8)), range(8))
    suggestion = suggest_k(fit.linkage, fit.validation())
    assert not suggestion.clear
    assert suggestion.diagnostic == SuggestionDiagnostic("height_ratio", suggestion.k)
    assert "no clear answer" in suggestion.reason


@pytest.mark.parametrize("profile_count", [1, 3])
def test_suggest_k_is_limited_to_distinct_profile_count(profile_count):
    fit = gc.cgr(np.repeat(np.eye(3)[:profile_count], 20, axis=0), range(3))
    suggestion = suggest_k(fit.linkage, fit.validation())
    assert suggestion.k == profile_count
    assert suggestion.clear
    assert suggestion.diagnostic == SuggestionDiagnostic("distinct_profiles", profile_count)
    assert f"only {profile_count} distinct profile" in suggestion.reason


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gc.cgr(np.eye(3), range(3), w=1.5), "w must be between 0"),
        (lambda: gc.cgr(np.eye(3), range(3), w=np.nan), "w must be between 0"),
        (lambda: gc.cgr(np.eye(3), range(3), linkage="ward"), "ward.D2, ward.D"),
        (lambda: gc.cgr(np.eye(3)), "time of each sample"),
        (lambda: gc.cgr(np.eye(3), [1, 1, 1]), "at least two times"),
        (lambda: gc.cgr(np.eye(3), [1, 2]), "3 columns but there are 2 times"),
        (lambda: gc.cgr(np.eye(3), [1, 1, 2], "aaa"), "both replicate"),
        (lambda: gc.cgr(np.eye(3), range(3)).cut(4), "there are 3 genes"),
        (lambda: gc.cgr(np.eye(3), range(3)).cut(), "either k or height"),
        (lambda: gc.cgr(np.eye(3), range(3)).validation([1]), "k must be .* 2; got 1"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(gc.GenecourseError, match=message):
        call()
