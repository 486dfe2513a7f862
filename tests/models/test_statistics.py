"""Least squares, the variance prior, and the calibration of the F test."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import genecourse as gc
from genecourse.models.design_matrix import build_model_design
from genecourse.models.f_test import FTester, fit_full_model
from genecourse.models.observations import weight_log_values
from genecourse.models.pairing import estimate_pairing
from genecourse.models.replicates import estimate_noise_factor
from genecourse.stats.linear_model import ModelMatrix, SumOfSquares, compute_residuals
from genecourse.stats.significance import adjust_p_values, fit_variance_prior

TIMES = [0, 1, 2, 4, 8, 16]
DESIGNS = {
    "paired": gc.Design(TIMES * 3, np.repeat([1, 2, 3], 6)),
    "unpaired and unequal": gc.Design([0, 0, 0, 1, 1, 2, 2, 2, 2]),
    "a missing sample": gc.Design((TIMES * 2)[:-1], np.repeat([1, 2], 6)[:-1]),
    "two conditions": gc.Design([0, 1, 2] * 4, np.repeat([1, 2, 3, 4], 3), np.repeat([*"ab"], 6)),
    "a batch": gc.Design([0, 1, 2] * 4, covariates={"batch": "xxxxxyyyyyyy"}),
    "no replicates": gc.Design(range(10)),
}


def compute_joint_p_values(values, design):
    model = build_model_design(design, {}, against_zero=False, common_times_only=False)
    pairing = estimate_pairing(values, model)
    observations = weight_log_values(values, model.effects, pairing.nuisance, model.replicated)
    tester = FTester(
        observations, values, model, pairing, fit_full_model(observations, model, pairing)
    )
    return tester.run_test("any", True, len(values)).p_value


@given(st.integers(0, 10_000), st.sampled_from(sorted(DESIGNS)))
def test_residuals_with_missing_values_match_per_gene_fit(seed, name):
    rng, columns = np.random.default_rng(seed), ModelMatrix(DESIGNS[name]).full
    values = rng.normal(size=(8, len(columns)))
    values[rng.random(values.shape) < 0.25] = np.nan
    residuals, df = compute_residuals(values, columns)
    for gene, row in enumerate(values):
        observed = ~np.isnan(row)
        coefficients, _, rank, _ = np.linalg.lstsq(columns[observed], row[observed], rcond=1e-9)
        np.testing.assert_allclose(
            residuals[gene, observed], row[observed] - columns[observed] @ coefficients, atol=1e-7
        )
        assert df[gene] == observed.sum() - rank


def test_adjusted_p_values_match_scipy():
    p_values = np.random.default_rng(0).random(300) ** 3
    np.testing.assert_allclose(adjust_p_values(p_values), stats.false_discovery_control(p_values))


def test_prior_recovers_df_and_variance():
    rng = np.random.default_rng(0)
    variances = 0.09 * 8 / rng.chisquare(8, 20_000)
    error = SumOfSquares(variances * rng.chisquare(6, 20_000), np.full(20_000, 6.0))
    prior = fit_variance_prior(error, rng.random(20_000))
    assert prior.df == pytest.approx(8, rel=0.25)
    assert np.median(prior.variance) == pytest.approx(0.09, rel=0.05)


@pytest.mark.parametrize("name", DESIGNS)
@pytest.mark.parametrize("missing_rate", [0, 0.05])
def test_type_one_error_with_offsets_is_nominal(name, missing_rate):
    rng, model = np.random.default_rng(1), ModelMatrix(DESIGNS[name])
    noise_sds = np.sqrt(6 / rng.chisquare(6, (6000, 1)))
    values = noise_sds * rng.normal(size=(6000, len(model.sample_points)))
    values += rng.normal(0, 2, (6000, model.sample_series.max() + 1))[:, model.sample_series]
    values += rng.normal(0, 2, (6000, model.covariate_offsets.shape[1])) @ model.covariate_offsets.T
    values[rng.random(values.shape) < missing_rate] = np.nan
    rate = np.mean(compute_joint_p_values(values, model.design) < 0.05)
    assert 0.03 < rate < 0.065


def test_paired_conditions_are_calibrated_in_far_tail():
    rng, model = np.random.default_rng(0), ModelMatrix(DESIGNS["two conditions"])
    values = rng.normal(size=(100_000, 12))
    values += rng.normal(size=(100_000, 4))[:, model.sample_series]
    values *= np.sqrt(6 / rng.chisquare(6, (100_000, 1)))
    values += rng.normal(0, 9, (100_000, 1))
    assert np.mean(compute_joint_p_values(values, model.design) < 0.001) < 0.0014


def test_prior_allows_for_minority_of_noisy_genes():
    rng, model = np.random.default_rng(0), ModelMatrix(gc.Design([0, 1, 2] * 2))
    values = rng.normal(size=(100_000, 6)) * rng.choice([1, 3], (100_000, 1), p=[0.97, 0.03])
    values += rng.normal(0, 9, (100_000, 1))
    assert np.mean(compute_joint_p_values(values, model.design) < 0.001) < 0.0025


def test_noise_factor_reproduces_replicate_covariance():
    rng, model = np.random.default_rng(2), ModelMatrix(DESIGNS["paired"])
    walks = rng.normal(size=(10_000, 3, 6)).cumsum(axis=2).reshape(-1, 18)
    factor = estimate_noise_factor(
        walks + 5 * rng.normal(size=(10_000, 6))[:, model.sample_points],
        np.ones(10_000),
        model.point_indicators,
        np.eye(3)[model.sample_series],
    )
    expected = np.kron(np.eye(3), np.minimum.outer(np.arange(1, 7), np.arange(1, 7)))
    np.testing.assert_allclose(factor.T @ factor, expected, rtol=0.1, atol=1e-9)
