"""The shape prior: valid p-values for null genes, and more power for responders."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import genecourse as gc
from genecourse.models.shape_prior import apply_shape_prior

RESPONDER_COUNT = 2_000
ERROR_DF = 12


def simulate_f_tests(dimension, null_count, shape_count=3, responder_count=RESPONDER_COUNT):
    """Return exact F test p-values and their effects. The first genes respond, in shared shapes."""
    rng = np.random.default_rng([dimension, shape_count])
    shapes = rng.normal(size=(shape_count, dimension))
    shapes *= np.sqrt(12 + 2 * dimension) / np.linalg.norm(shapes, axis=1, keepdims=True)
    effects = rng.normal(size=(responder_count + null_count, dimension))
    sizes = rng.lognormal(0, 0.3, (responder_count, 1))
    effects[:responder_count] += sizes * shapes[np.arange(responder_count) % shape_count]
    variances = rng.chisquare(ERROR_DF, len(effects)) / ERROR_DF
    p_values = stats.f.sf(np.square(effects).mean(axis=1) / variances, dimension, ERROR_DF)
    return p_values, effects * rng.lognormal(0, 1, (len(effects), 1))


def apply_to_all_genes(p_values, effects):
    return apply_shape_prior(p_values, effects, np.ones(len(p_values), bool))


def compute_power(p_values):
    return np.mean(p_values[:RESPONDER_COUNT] < 0.001)


@pytest.mark.parametrize("dimension", [2, 5, 12])
def test_null_p_values_are_uniform_or_slightly_conservative(dimension):
    plain, effects = simulate_f_tests(dimension, 40_000)
    null = apply_to_all_genes(plain, effects)[RESPONDER_COUNT:]
    assert np.mean(null != plain[RESPONDER_COUNT:]) > 0.99
    for alpha in (0.001, 0.01, 0.05, 0.2, 0.5):
        lower = stats.binom.ppf(0.001, len(null), 0.85 * alpha)
        upper = stats.binom.isf(0.001, len(null), alpha)
        assert lower <= np.sum(null < alpha) <= upper, alpha


@pytest.mark.parametrize(("dimension", "min_gain"), [(5, 0.05), (12, 0.15)])
def test_shared_shapes_raise_power(dimension, min_gain):
    plain, effects = simulate_f_tests(dimension, 6_000)
    assert compute_power(apply_to_all_genes(plain, effects)) > compute_power(plain) + min_gain


def test_unrelated_shapes_cost_little_power():
    plain, effects = simulate_f_tests(5, 6_000, shape_count=RESPONDER_COUNT)
    assert compute_power(apply_to_all_genes(plain, effects)) > 0.85 * compute_power(plain)


def test_no_p_value_grows_more_than_tenfold():
    plain, effects = simulate_f_tests(12, 6_000)
    plain[-3:] = [1e-12, 0, 1]  # The extremes, in directions that no responder has.
    shaped = apply_to_all_genes(plain, effects)
    assert np.all((shaped >= 0) & (shaped <= np.minimum(10.001 * plain, 1)))


def test_table_without_responders_keeps_plain_p_values():
    plain, effects = simulate_f_tests(5, 6_000, responder_count=0)
    assert_array_equal(apply_to_all_genes(plain, effects), plain)


def test_ineligible_genes_keep_plain_p_values():
    plain, effects = simulate_f_tests(5, 2_000)
    eligible = np.arange(len(plain)) % 4 > 0
    shaped = apply_shape_prior(plain, effects, eligible)
    assert_array_equal(shaped[~eligible], plain[~eligible])
    assert np.any(shaped != plain)


@pytest.mark.parametrize("counts", [False, True])
def test_fit_linear_models_finds_more_responders_at_nominal_fdr(counts):
    rng, responder_count = np.random.default_rng(0), 600
    treated, times, _ = np.indices((2, 8, 3)).reshape(3, -1)
    values = rng.normal(9, 1, (4000, 1)) + rng.normal(0, 0.4, (4000, len(times)))
    values[:responder_count] += rng.choice([-1, 1], (responder_count, 1)) * treated * times / 10
    values = rng.poisson(np.exp2(values)) if counts else values
    course = gc.TimeCourse(values, times, conditions=np.array(["mock", "drug"])[treated])
    plain, shaped = (
        gc.fit_linear_models(course, shape_prior=shape_prior).genes["adjusted_p"].to_numpy() <= 0.05
        for shape_prior in (False, True)
    )
    assert shaped[:responder_count].sum() > 1.2 * plain[:responder_count].sum()
    assert shaped[responder_count:].sum() <= 0.08 * shaped.sum()
