"""The noise model and the tests of a design without replicates.

Responders share a few shapes, smooth or brief, while noise has every shape. So if the genes that
vary most resemble each other, the leading principal axes of the table are taken for responses, and
what they leave of each gene for noise. Otherwise only a smooth course can be told from noise, which
is then the residual of a spline.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.stats.linear_model import SumOfSquares, build_residual_maker, compute_residuals
from genecourse.stats.significance import VariancePrior, compute_f_p_values, fit_variance_prior

# Responses inflate the total variation. Unbounded, its prior would widen until all were noise.
_MIN_PRIOR_DF = 6
# The variances of genes differ at most as much as under a prior with these degrees of freedom.
_WIDEST_PRIOR_DF = 3
_MIN_TAIL_DF = 2
_MIN_SMOOTH_TEST_DF = 5
_CANDIDATE_P_VALUE = 0.002
# The largest fraction of genes that noise alone takes below `_CANDIDATE_P_VALUE`.
_MAX_NOISY_FRACTION = 0.02
_COMPARED_GENE_BOUNDS = (30, 100)
_PERMUTATION_COUNT = 199
_MAX_SCALE_GENES, _SCALE_ITERATIONS, _MAX_SCALE_RATIO = 5000, 5, 10
# No gene weighs more in the principal axes than the one at this quantile.
_WINSORISING_QUANTILE = 0.99


class NoiseModel(NamedTuple):
    """The output of `fit_noise_model`.

    Attributes
    ----------
    error : SumOfSquares
        The part of each gene's variation that is taken for noise.
    prior : VariancePrior
    has_responders : bool
        Whether the genes that vary most are more alike, or more numerous, than noise allows.
    response_matrix : ndarray of shape (n_samples, n_columns), or None
        The columns whose residual is `error`; None if that is the residual of a spline.
    """

    error: SumOfSquares
    prior: VariancePrior
    has_responders: bool
    response_matrix: Floats | None


class UnreplicatedEvidence(NamedTuple):
    """What gene selection needs beside the p-values.

    Attributes
    ----------
    has_responders : bool
        As in `NoiseModel`.
    smooth_p : ndarray of shape (n_genes,)
        The p-value of a gene's smooth course against its own scatter about it; 1 if the series is
        too short to measure that scatter.
    """

    has_responders: bool
    smooth_p: Floats


def fit_noise_model(
    fit_residuals: Callable[..., SumOfSquares],
    null_matrix: Floats,
    spline_error: SumOfSquares,
    log_values: Floats,
    abundance: Floats,
) -> NoiseModel:
    """Estimate the noise in the residuals of `null_matrix`.

    Parameters
    ----------
    fit_residuals : callable
        Returns each gene's residual sum of squares, or deviance, under the given column blocks.
    spline_error : SumOfSquares
        The residual of a spline. Two times leave none; most genes are then assumed constant.
    """
    variation = fit_residuals(null_matrix)
    if variation.df.max() > 1:
        has_responders = _have_similar_shapes(log_values, null_matrix, abundance)
    else:
        has_responders = bool(_find_variable_genes(variation, abundance)[1] > _MAX_NOISY_FRACTION)

    error, response_matrix = spline_error, None
    if has_responders and (axes := _find_response_axes(log_values, null_matrix, abundance)).size:
        response_matrix = np.hstack([null_matrix, axes])
        error = fit_residuals(response_matrix)
    if error.df.any():
        # In so few dimensions, the largest residuals belong to responders.
        is_short = has_responders and error.df.max() < _MIN_TAIL_DF
        min_df = _MIN_PRIOR_DF if is_short else _WIDEST_PRIOR_DF
        prior = fit_variance_prior(error, abundance, (min_df, np.inf), fit_tail=not is_short)
    else:
        bounds = (_MIN_PRIOR_DF, np.inf) if has_responders else (_WIDEST_PRIOR_DF, _WIDEST_PRIOR_DF)
        prior = fit_variance_prior(variation, abundance, bounds, fit_tail=not has_responders)
    return NoiseModel(error, prior, has_responders, response_matrix)


def run_unreplicated_tests(
    effect: SumOfSquares, smooth_effect: SumOfSquares, spline_error: SumOfSquares, noise: NoiseModel
) -> tuple[list[Floats], UnreplicatedEvidence]:
    """Return the p-values of each test of `effect` that applies, for the caller to combine.

    The tests compare a gene's smooth part with its own noise, its whole variation with the noise of
    other genes, and its part along the response axes with its own noise. A noisy gene can pass the
    second, so that one applies only if there are responders.
    """
    error, prior, has_responders, response_matrix = noise
    tests, smooth_p = [], np.ones(len(effect.df))
    if spline_error.df.any():
        tests.append(compute_f_p_values(smooth_effect, prior.moderate_error(spline_error)))
        is_long = spline_error.df >= _MIN_SMOOTH_TEST_DF
        smooth_p[is_long] = compute_f_p_values(smooth_effect, spline_error)[is_long]
    if has_responders or not tests:
        tests.append(compute_f_p_values(effect, prior.sum_of_squares))
    if response_matrix is not None:
        tests.append(compute_f_p_values(effect - error, prior.moderate_error(error)))
    return tests, UnreplicatedEvidence(has_responders, smooth_p)


def _find_response_axes(log_values: Floats, null_matrix: Floats, abundance: Floats) -> Floats:
    """Return the principal axes that stand out from noise, as (samples, axes); at most half."""
    deviations, df = compute_residuals(log_values, null_matrix)
    squares, dimension = np.square(deviations).sum(axis=1), int(df.max())
    variances = fit_variance_prior(SumOfSquares(squares, df), abundance, fit_tail=False).variance
    variances = np.maximum(
        variances, squares / max(np.quantile(squares / variances, _WINSORISING_QUANTILE), 1e-12)
    )
    eigenvalues, axes = np.linalg.eigh(deviations.T @ (deviations / variances[:, None]))
    eigenvalues, axes = eigenvalues[::-1][:dimension], axes[:, ::-1][:, :dimension]
    if dimension < 2:
        return axes[:, :0]
    max_count = (dimension + 1) // 2
    # Marchenko and Pastur's bound on the largest eigenvalue of noise, doubled in its excess because
    # the smaller half of the eigenvalues is as far below their mean.
    noise_bound = eigenvalues[max_count:].mean() * (1 + 2 * np.sqrt(dimension / len(df))) ** 2
    return axes[:, : np.count_nonzero(eigenvalues[:max_count] > noise_bound)]


def _find_variable_genes(variation: SumOfSquares, abundance: Floats) -> tuple[Ints, float]:
    """Return the rows that vary most for their abundance, and the fraction that stand out."""
    prior = fit_variance_prior(variation, abundance, (_MIN_PRIOR_DF, np.inf), fit_tail=False)
    p_values = compute_f_p_values(variation, prior.sum_of_squares)
    extreme_count = int(np.count_nonzero(p_values < _CANDIDATE_P_VALUE))
    min_count, max_count = _COMPARED_GENE_BOUNDS
    row_count = min(max(extreme_count, min(min_count, len(p_values) // 3)), max_count)
    return np.argsort(p_values, kind="stable")[:row_count], extreme_count / len(p_values)


def _estimate_sample_scales(log_values: Floats, null_matrix: Floats) -> Floats:
    """Estimate each sample's relative noise from the median gene, by reweighted least squares."""
    values, scales = (
        log_values[:: 1 + len(log_values) // _MAX_SCALE_GENES],
        np.ones(len(null_matrix)),
    )
    for _ in range(_SCALE_ITERATIONS):
        weighted_null = null_matrix / scales[:, None]
        residuals = np.abs(compute_residuals(values / scales, weighted_null)[0])
        medians = np.ma.median(np.ma.masked_less(residuals, 1e-9), axis=0).filled(0)
        medians /= np.sqrt(np.diag(build_residual_maker(weighted_null)).clip(1e-9))
        if not medians.all():
            break
        scales *= medians
        scales = (scales / np.median(scales)).clip(1 / _MAX_SCALE_RATIO, _MAX_SCALE_RATIO)
    return scales


def _have_similar_shapes(log_values: Floats, null_matrix: Floats, abundance: Floats) -> bool:
    """Return whether the most variable genes are more alike than with their samples permuted.

    Neither the size of a gene's noise nor its distribution affects this test.
    """
    # Otherwise genes would seem to share a response at any sample that is noisier than the rest.
    scales = _estimate_sample_scales(log_values, null_matrix)
    null_matrix = null_matrix / scales[:, None]
    deviations, df = compute_residuals(log_values / scales, null_matrix)
    variation = SumOfSquares(np.square(deviations).sum(axis=1), df)
    shapes = deviations[_find_variable_genes(variation, abundance)[0]]
    generator, observed = np.random.default_rng(0), _compute_similarity(shapes, null_matrix)
    for _ in range(_PERMUTATION_COUNT):
        permuted = generator.permuted(shapes, axis=1)
        if not null_matrix.size:
            permuted *= generator.choice([-1, 1], shapes.shape)
        if _compute_similarity(permuted, null_matrix) >= observed - 1e-9:
            return False
    return True


def _compute_similarity(shapes: Floats, null_matrix: Floats) -> float:
    """Sum the fourth powers of cosines, so that a few close or mirrored shapes suffice."""
    shapes = compute_residuals(shapes, null_matrix)[0]
    shapes /= np.maximum(np.linalg.norm(shapes, axis=1, keepdims=True), 1e-12)
    return float(np.sum(np.square(np.square(shapes @ shapes.T))))
