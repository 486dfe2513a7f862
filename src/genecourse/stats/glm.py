"""Fit one design matrix to every gene: weighted least squares, or a negative-binomial GLM."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.runtime.resources import map_in_parallel, split_range
from genecourse.stats.linear_model import SumOfSquares
from genecourse.stats.normal_equations import NormalEquations

# Sized so that the temporary arrays of one block stay in the processor's cache.
_CELLS_PER_BLOCK = 2**16
_MIN_GENES_PER_BLOCK = 512
_MAX_ITERATIONS = 60
# Newton's method squares the error, so a last step of this size leaves about 1e-4.
_CONVERGED_STEP = 0.015
_MAX_STEP = 1.0


@dataclass(frozen=True)
class Observations:
    """The response of every gene, and its error distribution.

    Attributes
    ----------
    values : ndarray of shape (genes, samples)
        Log2 values, or positive counts. Finite everywhere.
    weights : ndarray of shape (genes, samples)
        Prior precision weights; 0 excludes a cell.
    size_factors : ndarray of shape (samples,), or None unless `values` are counts
    dispersions : ndarray of shape (genes,), or None unless `values` are counts
        φ in the variance function μ + φμ².
    """

    values: Floats
    weights: Floats
    size_factors: Floats | None = None
    dispersions: Floats | None = None

    def select_genes(self, rows: Ints | slice) -> Self:
        dispersions = None if self.dispersions is None else self.dispersions[rows]
        return replace(
            self, values=self.values[rows], weights=self.weights[rows], dispersions=dispersions
        )


class Ridge(NamedTuple):
    """A penalty per gene on the last `column_count` columns, which makes them random effects."""

    column_count: int
    penalties: Floats


class GeneFits(NamedTuple):
    """The fits of one design matrix. Every array has a row per gene.

    Attributes
    ----------
    residual : SumOfSquares
        The weighted residual sum of squares, or the deviance, with any ridge penalty added.
    estimates, variances : ndarray of shape (genes, contrasts)
        In log2 units; the variances are for a residual variance of 1. NaN if not estimable.
    added_effects, clipped_effects : ndarray of shape (genes, added columns)
        Score statistics of the added columns, each given those before it. If the fitted model is
        true, they are uncorrelated and have the residual variance. 0 for an aliased column. The
        second is computed from clipped residuals, so that no single sample dominates it.
    mean_weight : ndarray of shape (genes,)
        The mean working weight, in the units of the ridge penalty.
    """

    residual: SumOfSquares
    estimates: Floats
    variances: Floats
    added_effects: Floats
    clipped_effects: Floats
    mean_weight: Floats

    def update_genes(self, rows: Ints, refits: GeneFits) -> None:
        """Overwrite `rows` with `refits`, the fits of those genes alone."""
        for old, new in zip(
            (*self.residual, *self[1:]), (*refits.residual, *refits[1:]), strict=True
        ):
            old[rows] = new


def fit_genes(
    observations: Observations,
    matrix: Floats,
    *,
    contrasts: Floats | None = None,
    added_columns: Floats | None = None,
    residual_limits: Floats | None = None,
    ridge: Ridge | None = None,
) -> GeneFits:
    """Fit `matrix`, of shape (samples, columns), to each gene on the cells that it has.

    Parameters
    ----------
    contrasts : ndarray of shape (contrasts, columns), optional
        Linear combinations of the coefficients to estimate.
    added_columns : ndarray of shape (samples, added columns), optional
        Columns that are not fitted, but whose effects are scored.
    residual_limits : ndarray of shape (genes,), optional
        Where Pearson residuals are clipped for `GeneFits.clipped_effects`. By default, nowhere.
    """
    gene_count, sample_count = observations.values.shape
    if not matrix.shape[1]:
        matrix = np.zeros((sample_count, 1))
    equations = NormalEquations(matrix)
    estimator = None if contrasts is None else NormalEquations(matrix, contrasts)
    added_count = 0 if added_columns is None else added_columns.shape[1]
    if added_columns is not None:
        extended = NormalEquations(np.hstack([matrix, added_columns]), trailing_count=added_count)
    random_count = ridge.column_count if ridge else 0
    is_random = (equations.order >= matrix.shape[1] - random_count)[:, None]
    deviance, df, mean_weight = np.empty((3, gene_count))
    estimates, variances = np.empty((2, gene_count, 0 if contrasts is None else len(contrasts)))
    added_effects, clipped_effects = np.empty((2, gene_count, added_count))
    to_log2 = 1.0 if observations.dispersions is None else np.log2(np.e)

    def fit_block(span: tuple[int, int]) -> None:
        rows = slice(*span)
        penalties = is_random * ridge.penalties[rows] if ridge else None
        fit_family = _fit_gaussian if observations.dispersions is None else _fit_negative_binomial
        fit = fit_family(equations, observations.select_genes(rows), penalties)
        deviance[rows], mean_weight[rows] = fit.deviance, fit.weights.mean(axis=0)
        df[rows] = np.count_nonzero(fit.weights, axis=0) - fit.rank + random_count
        if penalties is not None:
            deviance[rows] += (penalties * fit.coefficients**2).sum(axis=0)
        if estimator:
            unscaled = estimator.compute_variances(estimator.factorise(fit.weights, penalties))
            values = estimator.contrasts @ fit.coefficients
            estimates[rows] = np.where(np.isnan(unscaled), np.nan, values * to_log2).T
            variances[rows] = unscaled.T * to_log2**2
        if added_count:
            factors = extended.factorise(fit.weights)
            scales, clipped = np.sqrt(factors.inverse_pivots[-added_count:]), fit.scores
            if residual_limits is not None:
                limits = residual_limits[rows] * np.sqrt(fit.weights)
                clipped = np.minimum(np.maximum(fit.scores, -limits), limits)
            for effects, scores in ((added_effects, fit.scores), (clipped_effects, clipped)):
                solved = extended.solve_lower(factors, extended.transposed @ scores)
                effects[rows] = (solved[-added_count:] * scales).T

    block_size = max(_CELLS_PER_BLOCK // sample_count, _MIN_GENES_PER_BLOCK)
    map_in_parallel(fit_block, split_range(gene_count, block_size))
    residual = SumOfSquares(np.where(df > 0, np.maximum(deviance, 0), 0), df)
    return GeneFits(residual, estimates, variances, added_effects, clipped_effects, mean_weight)


def compute_unit_deviances(
    counts: Floats, means: Floats, dispersions: Floats | float, log_ratios: Floats
) -> Floats:
    """Return the negative-binomial deviance of each count, given log(`counts` / `means`)."""
    inverse = 1 / dispersions
    shifted = counts + inverse
    return 2 * (counts * log_ratios - shifted * np.log(shifted / (means + inverse)))


class _BlockFit(NamedTuple):
    """A fit with one column per gene; `weights` and `scores` are per sample, at the optimum."""

    coefficients: Floats
    deviance: Floats
    rank: Ints
    weights: Floats
    scores: Floats


def _fit_gaussian(
    equations: NormalEquations, block: Observations, penalties: Floats | None
) -> _BlockFit:
    values, weights = block.values.T.copy(), block.weights.T.copy()
    factors = equations.factorise(weights, penalties)
    coefficients = equations.solve(factors, equations.transposed @ (weights * values))
    values -= equations.matrix @ coefficients
    scores = weights * values
    return _BlockFit(coefficients, (scores * values).sum(axis=0), factors.rank, weights, scores)


def _fit_negative_binomial(
    equations: NormalEquations, block: Observations, penalties: Floats | None
) -> _BlockFit:
    """Maximise the likelihood, which is concave, by Newton's method with a limited step."""
    assert block.size_factors is not None
    assert block.dispersions is not None
    counts, prior_weights = block.values.T.copy(), block.weights.T.copy()
    dispersions, size_factors = block.dispersions, block.size_factors[:, None]
    inflation = 1 + dispersions * counts
    weights = prior_weights * counts / inflation
    factors = equations.factorise(weights, penalties)
    log_values = np.log(counts / size_factors)
    coefficients = equations.solve(factors, equations.transposed @ (weights * log_values))

    # A fit may extrapolate without bound into missing cells, so their predictor is held at 0.
    observed = None if prior_weights.all() else prior_weights > 0

    def predict(columns: Floats, genes: slice | Ints) -> Floats:
        predictor = equations.matrix @ columns
        return predictor if observed is None else predictor * observed[:, genes]

    active: slice | Ints = slice(None)
    for _ in range(_MAX_ITERATIONS):
        current = np.ascontiguousarray(coefficients[:, active])
        # Single precision is several times as fast, and far finer than the last step.
        means = size_factors * np.exp(predict(current, active), dtype=np.float32)
        shrinkage = 1 / (1 + dispersions[active] * means)
        scaled_weights = prior_weights[:, active] * shrinkage
        gradient = equations.transposed @ (scaled_weights * (counts[:, active] - means))
        active_penalties = None if penalties is None else penalties[:, active]
        if active_penalties is not None:
            gradient -= active_penalties * current
        curvature = scaled_weights * shrinkage * means * inflation[:, active]
        step = equations.solve(equations.factorise(curvature, active_penalties), gradient)
        step_size = np.abs(predict(step, active)).max(axis=0)
        coefficients[:, active] = current + step / np.maximum(step_size / _MAX_STEP, 1)
        active = np.arange(len(dispersions))[active][step_size > _CONVERGED_STEP]
        if not len(active):
            break

    predictor = predict(coefficients, slice(None))
    means = size_factors * np.exp(predictor)
    unit_deviances = compute_unit_deviances(counts, means, dispersions, log_values - predictor)
    deviance = np.einsum("ij,ij->j", prior_weights, unit_deviances)
    scaled_weights = prior_weights / (1 + dispersions * means)
    scores = scaled_weights * (counts - means)
    return _BlockFit(coefficients, deviance, factors.rank, scaled_weights * means, scores)
