import numpy as np
import pytest
from scipy import special, stats

from genecourse.imputation import mixture_em
from genecourse.imputation.mixture import MixtureGroup, compute_residual_moments
from genecourse.imputation.mixture_kernels import (
    DEGREES_OF_FREEDOM,
    MIN_WEIGHT,
    MINOR_PRECISION,
    TEMPERING,
    add_weighted_products,
)
from genecourse.imputation.pooled_model import fit_pooled_model
from genecourse.runtime.jit import kernel
from genecourse.runtime.simd import compute_exp, compute_log, load_lanes, store_lanes


@kernel
def _apply_exp_and_log(values, results):
    for offset in range(0, len(values), 32):
        store_lanes(results, (0, offset), compute_exp(load_lanes(values, offset, 32)))
        store_lanes(results, (1, offset), compute_log(load_lanes(results, (0, offset), 32)))


def test_exp_and_log_match_numpy():
    values, results = np.linspace(-80, 80, 3200, dtype=np.float32), np.empty((2, 3200), np.float32)
    _apply_exp_and_log(values, results)
    np.testing.assert_allclose(results[0], np.exp(values), rtol=1e-5)
    np.testing.assert_allclose(results[1], np.log(results[0]), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("sample_count", [3, 31, 80])
def test_outer_products_and_their_sums_match_numpy(sample_count):
    rng, axis_count = np.random.default_rng(0), min(sample_count, mixture_em.MAX_LEADING_AXES)
    vectors = rng.normal(size=(5, 2, sample_count))
    products = mixture_em.OuterProducts.allocate_zeros(5, sample_count)
    products.add_vectors(np.arange(5), vectors, intercept=1)
    leading = np.dstack([vectors[:, :, :axis_count], np.ones((5, 2))])
    i, j = np.tril_indices(axis_count + 1)
    expected = (leading[:, :, i] * leading[:, :, j]).sum(axis=1)
    np.testing.assert_allclose(products.leading[:, : len(i)], expected, atol=1e-5)
    np.testing.assert_allclose(
        products.minor_squares, np.square(vectors[:, :, axis_count:]).sum((1, 2)), 1e-6
    )
    forms = rng.normal(size=(len(i), 64)).astype(np.float32)
    distances = products.compute_distances(mixture_em.pack_lanes(forms, np.arange(64)))
    np.testing.assert_allclose(distances, expected @ forms, atol=1e-3)
    weights = rng.random((5, 64), np.float32) ** 4
    sums = np.zeros((64, products.leading.shape[1]), np.float32)
    add_weighted_products(weights, products.leading, sums)
    thresholded = np.where(weights < MIN_WEIGHT, 0, weights)
    np.testing.assert_allclose(sums, thresholded.T @ products.leading, atol=1e-4)


@pytest.mark.parametrize(
    ("sample_count", "missing"), [(5, [2]), (5, [0, 1, 4]), (80, [3, 9, 40, 41, 79])]
)
def test_residual_moments_match_conditional_t_distributions(simulate_table, sample_count, missing):
    genes, rng, component_count = simulate_table(301, sample_count)[0], np.random.default_rng(0), 3
    gene, fit = genes[0], fit_pooled_model(genes[1:], 3.0)
    pooled, observed = fit.model, np.setdiff1d(range(sample_count), missing)
    membership = mixture_em.initialise_membership(genes[1:], fit.weights, 1, component_count, rng)
    products = mixture_em.compute_expected_products(pooled, fit.estimate, [])
    components = mixture_em.fit_components(pooled, products, membership, 0)
    inverse_whitening, axis_count = np.linalg.inv(pooled.whitening), len(components.means)
    log_likelihoods, residuals, mean_squares = [], [], []
    for index in range(component_count):
        precision = np.eye(sample_count) * components.coefficients[MINOR_PRECISION, index]
        precision[:axis_count, :axis_count] = components.precisions[:, :, index]
        scale = inverse_whitening.T @ np.linalg.inv(precision) @ inverse_whitening
        offset = gene - pooled.mean - components.means[:, index] @ inverse_whitening[:axis_count]
        observed_scale = scale[observed][:, observed]
        slopes = np.linalg.solve(observed_scale, scale[observed][:, missing])
        distance = offset[observed] @ np.linalg.solve(observed_scale, offset[observed])
        variance_factor = (DEGREES_OF_FREEDOM + distance) / (DEGREES_OF_FREEDOM + len(observed) - 2)
        marginal = stats.multivariate_t(shape=observed_scale, df=DEGREES_OF_FREEDOM)
        log_likelihoods.append(marginal.logpdf(offset[observed]) + np.log(membership.counts[index]))
        residuals.append(offset[missing] - offset[observed] @ slopes)
        conditional_scale = scale[missing][:, missing] - scale[missing][:, observed] @ slopes
        mean_squares.append(residuals[-1] ** 2 + variance_factor * np.diag(conditional_scale))
    responsibilities = special.softmax(TEMPERING * np.array(log_likelihoods))
    groups, columns = [MixtureGroup.from_components(components, pooled)], np.array([missing]).T
    moments = compute_residual_moments(groups, pooled, gene[None], columns.copy(), np.array([-1]))
    expected = [responsibilities @ residuals, responsibilities @ mean_squares]
    np.testing.assert_allclose(moments[:, :, 0], expected, atol=1e-4)
