"""`NormalEquations` and Gaussian `fit_genes`, against dense linear algebra on each gene."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import genecourse as gc
from genecourse.stats.glm import Observations, Ridge, fit_genes
from genecourse.stats.normal_equations import NormalEquations

GENE_COUNT = 6


class Problem(NamedTuple):
    matrix: np.ndarray
    contrasts: np.ndarray
    values: np.ndarray
    weights: np.ndarray

    def whiten_gene(self, gene):
        """Return the design matrix and the values of an equivalent unweighted problem."""
        scales = np.sqrt(self.weights[gene])
        return scales[:, None] * self.matrix, scales * self.values[gene]


@st.composite
def generate_problems(draw):
    """Generate a sparse design with aliased columns, and genes with missing cells."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.integers(2, 24)), draw(st.integers(1, 9))
    density, missing_rate = draw(st.sampled_from([0.15, 0.4, 1])), draw(st.sampled_from([0, 0.3]))
    # Small integers keep the rank unambiguous.
    matrix = rng.choice([-1.0, 1, 2], shape) * (rng.random(shape) < density)
    aliased = matrix @ rng.integers(-1, 2, (shape[1], draw(st.integers(0, 3))))
    matrix = rng.permutation(np.hstack([matrix, aliased]), axis=1)
    # Differences of rows are estimable unless a sample is missing; arbitrary ones rarely are.
    contrasts = np.vstack([np.diff(matrix[:4], axis=0), rng.integers(-1, 2, (2, matrix.shape[1]))])
    values = rng.normal(0, 3, (GENE_COUNT, shape[0]))
    weights = rng.uniform(0.25, 4, values.shape) * (rng.random(values.shape) >= missing_rate)
    return Problem(matrix, contrasts, values, weights)


def invert_matrix(matrix):
    return np.linalg.pinv(matrix, rtol=1e-10)


def compute_rank(matrix):
    return np.linalg.matrix_rank(matrix, rtol=1e-10)


def compute_rss(matrix, values):
    return np.square(values - matrix @ invert_matrix(matrix) @ values).sum()


def compute_estimators(matrix, contrasts):
    """Return the map from values to each contrast's estimate, with NaN if it is not estimable."""
    estimators = contrasts @ invert_matrix(matrix)
    estimators[~np.isclose(estimators @ matrix, contrasts).all(axis=1)] = np.nan
    return estimators


@given(generate_problems())
def test_normal_equations_match_pseudoinverse(problem):
    equations = NormalEquations(problem.matrix, problem.contrasts)
    factors = equations.factorise(problem.weights.T)
    scores = (problem.weights * problem.values @ problem.matrix).T[equations.order]
    coefficients = equations.solve(factors, scores)[np.argsort(equations.order)]
    variances = equations.compute_variances(factors)
    for gene in range(GENE_COUNT):
        matrix, values = problem.whiten_gene(gene)
        assert factors.rank[gene] == compute_rank(matrix)
        expected_fit = matrix @ invert_matrix(matrix) @ values
        assert_allclose(matrix @ coefficients[:, gene], expected_fit, atol=1e-7)
        expected_variances = np.square(compute_estimators(matrix, problem.contrasts)).sum(axis=1)
        assert_allclose(variances[:, gene], expected_variances, rtol=1e-6, atol=1e-10)


@given(generate_problems())
def test_penalised_equations_match_dense_solve(problem):
    equations = NormalEquations(problem.matrix)
    rng, shape = np.random.default_rng(0), (problem.matrix.shape[1], GENE_COUNT)
    penalties, scores = rng.uniform(0.1, 3, shape), rng.normal(size=shape)
    solved = equations.solve(equations.factorise(problem.weights.T, penalties), scores)
    for gene in range(GENE_COUNT):
        matrix = problem.whiten_gene(gene)[0][:, equations.order]
        expected = np.linalg.solve(matrix.T @ matrix + np.diag(penalties[:, gene]), scores[:, gene])
        assert_allclose(solved[:, gene], expected, atol=1e-8)


@given(generate_problems())
def test_fit_genes_matches_weighted_least_squares(problem):
    observations = Observations(problem.values, problem.weights)
    fits = fit_genes(observations, problem.matrix, contrasts=problem.contrasts)
    for gene in range(GENE_COUNT):
        matrix, values = problem.whiten_gene(gene)
        estimators = compute_estimators(matrix, problem.contrasts)
        observed_count = np.count_nonzero(problem.weights[gene])
        assert fits.residual.df[gene] == observed_count - compute_rank(matrix)
        assert fits.residual.total[gene] == pytest.approx(compute_rss(matrix, values), abs=1e-7)
        assert_allclose(fits.estimates[gene], estimators @ values, rtol=1e-6, atol=1e-7)
        assert_allclose(fits.variances[gene], np.square(estimators).sum(axis=1), 1e-6, 1e-10)


@given(generate_problems(), st.data())
def test_added_effects_square_to_sequential_sums_of_squares(problem, data):
    column_count = problem.matrix.shape[1]
    null_count = data.draw(st.integers(0, column_count - 1))
    null, added = np.hsplit(problem.matrix, [null_count])
    fits = fit_genes(Observations(problem.values, problem.weights), null, added_columns=added)
    for gene in range(GENE_COUNT):
        matrix, values = problem.whiten_gene(gene)
        rss = [
            compute_rss(matrix[:, :stop], values) for stop in range(null_count, column_count + 1)
        ]
        assert fits.residual.total[gene] == pytest.approx(rss[0], abs=1e-7)
        assert_allclose(np.square(fits.added_effects[gene]), -np.diff(rss), atol=1e-6)


@given(generate_problems(), st.integers(1, 5))
def test_ridge_matches_generalised_least_squares(problem, subject_count):
    rng = np.random.default_rng(subject_count)
    subjects = np.eye(subject_count)[rng.integers(subject_count, size=len(problem.matrix))]
    penalties = rng.lognormal(0, 1.5, GENE_COUNT)
    fits = fit_genes(
        Observations(problem.values, problem.weights),
        np.hstack([problem.matrix, subjects]),
        contrasts=np.pad(problem.contrasts, ((0, 0), (0, subject_count))),
        ridge=Ridge(subject_count, penalties),
    )
    for gene, observed in enumerate(problem.weights > 0):
        if not observed.any():
            continue
        # A subject's random offset has variance 1 / penalty, in units of the residual variance.
        covariance = np.diag(1 / problem.weights[gene, observed])
        covariance += subjects[observed] @ subjects[observed].T / penalties[gene]
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        matrix = whitening @ problem.matrix[observed]
        values = whitening @ problem.values[gene, observed]
        estimators = compute_estimators(matrix, problem.contrasts)
        assert fits.residual.df[gene] == observed.sum() - compute_rank(matrix)
        assert fits.residual.total[gene] == pytest.approx(compute_rss(matrix, values), abs=1e-6)
        assert_allclose(fits.estimates[gene], estimators @ values, rtol=1e-6, atol=1e-6)
        assert_allclose(fits.variances[gene], np.square(estimators).sum(axis=1), 1e-6, 1e-10)


@pytest.mark.parametrize("counts", [False, True])
def test_fit_is_independent_of_thread_count_and_other_genes(counts):
    rng = np.random.default_rng(0)
    matrix = np.column_stack([np.eye(4).repeat(16, axis=0), rng.normal(size=64)])
    values = rng.poisson(50, (3000, 64)) + 0.5
    count_model = (np.ones(64), np.full(3000, 0.05)) if counts else ()
    observations = Observations(values, 1.0 * (rng.random(values.shape) > 0.1), *count_model)

    def estimate_coefficients(rows, threads):
        with gc.thread_limit(threads):
            return fit_genes(observations.select_genes(rows), matrix, contrasts=np.eye(5)).estimates

    expected, subset = estimate_coefficients(slice(None), 1), rng.permutation(3000)[:700]
    assert_array_equal(estimate_coefficients(slice(None), 3), expected)
    assert_array_equal(estimate_coefficients(subset, 1), expected[subset])
