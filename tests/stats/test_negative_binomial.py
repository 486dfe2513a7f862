"""The negative-binomial `fit_genes`, against SciPy's distribution and optimiser."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from genecourse.stats.glm import Observations, Ridge, compute_unit_deviances, fit_genes

GROUPS = np.eye(3).repeat(4, axis=0)
SUBJECTS = np.tile(np.eye(4), (3, 1))
GROUP_CONTRASTS = np.array([[-1.0, 1, 0], [-1, 0, 1]])


def compute_log_likelihoods(counts, means, dispersion):
    return stats.nbinom.logpmf(counts, 1 / dispersion, 1 / (1 + dispersion * means))


def compute_deviances(counts, means, dispersion):
    saturated = compute_log_likelihoods(counts, counts, dispersion)
    return 2 * (saturated - compute_log_likelihoods(counts, means, dispersion))


def simulate_gene(rng, matrix, mean_count, dispersion):
    """Return one gene's positive counts, with a missing cell and unequal weights and depths."""
    size_factors = rng.lognormal(0, 0.7, len(matrix))
    means = mean_count * size_factors * np.exp(matrix @ rng.normal(0, 0.7, matrix.shape[1]))
    counts = 1.0 + rng.negative_binomial(1 / dispersion, 1 / (1 + dispersion * means))
    weights = rng.uniform(0.5, 2, len(matrix))
    weights[rng.integers(len(matrix))] = 0
    return Observations(counts[None], weights[None], size_factors, np.array([dispersion]))


def fit_with_scipy(gene, matrix, contrasts, penalties=0):
    """Return the minimum penalised deviance, and the contrasts with their variances in log2."""
    counts, weights, dispersion = gene.values[0], gene.weights[0], gene.dispersions[0]

    def compute_objective(coefficients):
        means = gene.size_factors * np.exp(matrix @ coefficients)
        penalty = np.sum(penalties * coefficients**2)
        return weights @ compute_deviances(counts, means, dispersion) + penalty

    start = np.linalg.lstsq(matrix, np.log(counts / gene.size_factors))[0]
    optimum = optimize.minimize(compute_objective, start, method="BFGS", jac="3-point")
    means = gene.size_factors * np.exp(matrix @ optimum.x)
    information = matrix.T * (weights * means**2 / (means + dispersion * means**2)) @ matrix
    information += penalties * np.eye(len(start))
    variances = np.diag(contrasts @ np.linalg.pinv(information, rtol=1e-10) @ contrasts.T)
    return optimum.fun, contrasts @ optimum.x / np.log(2), variances / np.log(2) ** 2


def assert_fit_matches(fits, expected):
    deviance, estimates, variances = expected
    assert fits.residual.total[0] == pytest.approx(deviance, abs=1e-4)
    assert_allclose(fits.estimates[0], estimates, rtol=0, atol=3e-4)
    assert_allclose(fits.variances[0], variances, rtol=1e-3)


@pytest.mark.parametrize("dispersion", [1e-4, 0.05, 10])
def test_unit_deviances_are_likelihood_ratios(dispersion):
    counts, means = np.meshgrid([1.0, 7, 300, 50_000], [0.01, 7, 280, 1e6])
    expected = compute_deviances(counts, means, dispersion)
    assert_allclose(
        compute_unit_deviances(counts, means, dispersion, np.log(counts / means)),
        expected,
        1e-6,
        1e-7,
    )


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from([2, 50, 5000]), st.sampled_from([0.005, 0.1, 2]))
def test_rank_deficient_fit_maximises_likelihood(seed, mean_count, dispersion):
    rng = np.random.default_rng(seed)
    matrix = np.column_stack([GROUPS, SUBJECTS, rng.normal(size=12)])
    contrasts = np.vstack([np.pad(GROUP_CONTRASTS, ((0, 0), (0, 5))), np.eye(8)[-1]])
    gene = simulate_gene(rng, matrix, mean_count, dispersion)
    fits = fit_genes(gene, matrix, contrasts=contrasts)
    assert fits.residual.df[0] == 11 - 7
    assert_fit_matches(fits, fit_with_scipy(gene, matrix, contrasts))


@pytest.mark.parametrize("penalty", [0.01, 3, 1000])
def test_ridge_maximises_penalised_likelihood(penalty):
    matrix, contrasts = np.hstack([GROUPS, SUBJECTS]), np.pad(GROUP_CONTRASTS, ((0, 0), (0, 4)))
    gene = simulate_gene(np.random.default_rng(0), matrix, 100, 0.05)
    fits = fit_genes(gene, matrix, contrasts=contrasts, ridge=Ridge(4, np.array([penalty])))
    assert fits.residual.df[0] == 11 - 3
    assert_fit_matches(
        fits, fit_with_scipy(gene, matrix, contrasts, np.repeat([0, penalty], [3, 4]))
    )


@pytest.mark.parametrize("dispersion", [1e-4, 0.05, 10])
def test_extreme_counts_converge_to_group_means(dispersion):
    # With equal size factors, a group's maximum-likelihood mean is its arithmetic mean.
    counts = np.array([[0, 0, 0, 0], [0, 0, 0, 1e7], [1e9, 2e9, 1e9, 3]]) + 0.125
    gene = Observations(
        counts.reshape(1, -1), np.ones((1, 12)), np.ones(12), np.array([dispersion])
    )
    estimates = fit_genes(gene, GROUPS, contrasts=np.eye(3)).estimates
    assert_allclose(estimates[0], np.log2(counts.mean(axis=1)), rtol=0, atol=1e-4)


def test_added_effects_square_to_rao_score_statistic():
    rng = np.random.default_rng(0)
    counts, dispersion = rng.poisson(rng.gamma(5, 20, 12)).astype(float), 0.1
    gene = Observations(counts[None], np.ones((1, 12)), np.ones(12), np.array([dispersion]))
    effects = fit_genes(gene, np.ones((12, 1)), added_columns=GROUPS).added_effects[0]
    mean = counts.mean()
    between_groups = 4 * np.square(counts.reshape(3, 4).mean(axis=1) - mean).sum()
    assert effects[-1] == 0  # The last group is aliased with the intercept.
    expected = between_groups / (mean + dispersion * mean**2)
    assert np.square(effects).sum() == pytest.approx(expected, rel=1e-4)
