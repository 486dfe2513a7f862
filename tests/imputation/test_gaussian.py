import numpy as np
import pytest
from scipy import integrate, stats

from genecourse.imputation.gaussian import (
    allocate_workspace,
    condition_on_censoring,
    invert_matrices,
)


def generate_positive_definite(size, matrix_count):
    factors = np.random.default_rng(size).normal(size=(matrix_count, size, size + 3))
    return factors @ factors.transpose(0, 2, 1)


@pytest.mark.parametrize(("size", "matrix_count"), [(1, 3), (9, 20), (17, 9), (20, 2)])
def test_invert_matrices_matches_lapack(size, matrix_count):
    matrices = generate_positive_definite(size, matrix_count)
    inverses, log_determinants = invert_matrices(matrices.transpose(1, 2, 0).copy())
    np.testing.assert_allclose(inverses.transpose(2, 0, 1), np.linalg.inv(matrices), atol=1e-10)
    np.testing.assert_allclose(log_determinants, np.linalg.slogdet(matrices)[1])


@pytest.mark.parametrize("level", [-3.0, 0.0, 2.0])
def test_censored_moments_match_numerical_integration(level):
    def integrate_moment(power):
        def compute_integrand(x):
            return (
                x**power
                * stats.norm.pdf(x, 0.5, 1.2)
                * (0.02 + 0.98 * stats.norm.cdf(level, x, 0.3))
            )

        return integrate.quad(compute_integrand, -12, 12, points=[level])[0]

    means, covariances, predictive = np.array([[0.5]]), np.array([[[1.44]]]), np.empty((3, 1, 1))
    levels, workspace = np.array([[level]]), allocate_workspace(1)
    condition_on_censoring(
        means, covariances, levels, 0.3, 0.02, np.ones((1, 1)), predictive, workspace
    )
    probability, first_moment, second_moment = map(integrate_moment, range(3))
    expected = [
        probability,
        first_moment / probability,
        second_moment / probability - (first_moment / probability) ** 2,
    ]
    np.testing.assert_allclose(
        [predictive[2, 0, 0], means.item(), covariances.item()], expected, 1e-6
    )


def test_censoring_one_value_updates_the_others_by_regression():
    prior_covariance, weights = generate_positive_definite(11, 1)[0], np.eye(11)[:, [4]].copy()
    means, covariances = np.zeros((11, 1)), prior_covariance[:, :, None].copy()
    arguments = np.zeros((11, 1)), 0.3, 0.02, weights, np.empty((3, 11, 1)), allocate_workspace(11)
    condition_on_censoring(means, covariances, *arguments)
    slopes = prior_covariance[4] / prior_covariance[4, 4]
    variance_reduction = prior_covariance[4, 4] - covariances[4, 4, 0]
    assert means[4, 0] < 0 < variance_reduction
    np.testing.assert_allclose(means[:, 0], slopes * means[4, 0])
    np.testing.assert_allclose(
        covariances[:, :, 0], prior_covariance - variance_reduction * np.outer(slopes, slopes)
    )
