"""Estimate the fold change of each time against its baseline and against the reference."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr

from genecourse.arrays import Bools, Floats, Ints
from genecourse.models.f_test import FTester
from genecourse.models.pairing import compute_subject_size
from genecourse.results.contrasts import ContrastMatrices
from genecourse.runtime.resources import map_in_parallel
from genecourse.stats.glm import GeneFits, Ridge, fit_genes
from genecourse.stats.significance import adjust_p_values, round_p_values

# The subject variance is kept above this fraction, so that the ridge penalty stays finite.
_MIN_EXCESS_VARIANCE = 1e-3
_MIN_STANDARD_ERROR = 1e-6


class Estimates(NamedTuple):
    """Contrasts with their standard errors and degrees of freedom, as (genes, contrasts)."""

    values: Floats
    standard_errors: Floats
    df: Floats


def build_contrasts(tester: FTester, input_rows: Ints, censored: Bools) -> ContrastMatrices:
    """Estimate and test every contrast in the first genes of `tester`, sorted by `input_rows`.

    `censored`, of shape (genes, samples), marks values that are only upper bounds. A fold change
    with one such group is a bound, and one with two is unknown.
    """
    plan, order = tester.model.contrasts, input_rows.argsort()
    estimates = estimate_contrasts(tester)
    shape = len(order), len(plan.points)
    fold_changes, standard_errors = np.empty((2, *shape[::-1]), np.float32)
    p_values, adjusted_p = np.empty((2, *shape[::-1]))
    bound = None
    if censored.any() and not tester.model.irregular:
        is_censored = (censored @ tester.model.effects > 0)[order]
        bound = (is_censored[:, plan.controls] + 2 * is_censored[:, plan.points]).astype(np.int8)

    def test_contrast(index: int) -> None:
        values, errors, df = (matrix[order, index] for matrix in estimates)
        if bound is not None:
            values[bound[:, index] == 3] = errors[bound[:, index] == 3] = np.nan
        fold_changes[index], standard_errors[index] = values.round(4), errors.round(4)
        exact = compute_t_p_values(values / np.maximum(errors, _MIN_STANDARD_ERROR), df)
        p_values[index] = round_p_values(exact)
        adjusted_p[index] = round_p_values(adjust_p_values(exact))

    map_in_parallel(test_contrast, range(shape[1]))
    return ContrastMatrices(
        rows=input_rows[order],
        definitions=plan.definitions,
        log2_fold_change=fold_changes.T,
        standard_error=standard_errors.T,
        p_value=p_values.T,
        adjusted_p=adjusted_p.T,
        bound=None if bound is None else bound % 3,
    )


def fit_mixed_model(tester: FTester, effects: Floats, contrasts: Floats) -> GeneFits:
    """Fit `effects` and the blocks, with subjects as random effects of each gene's own variance."""
    pairing = tester.pairing
    ridge = None
    if pairing.subjects.size:
        fixed = np.hstack([tester.model.effects, pairing.blocks])
        weight = compute_subject_size(fixed, pairing.subjects) * tester.full_fit.mean_weight
        ridge = Ridge(pairing.subjects.shape[1], weight / (_compute_variance_ratio(tester) - 1))
    padded = np.pad(contrasts, ((0, 0), (0, pairing.nuisance.shape[1])))
    matrix = np.hstack([effects, pairing.nuisance])
    return fit_genes(tester.observations, matrix, contrasts=padded, ridge=ridge)


def estimate_contrasts(tester: FTester) -> Estimates:
    """Estimate every contrast, with the df of the error strata that each one spans."""
    model, pairing = tester.model, tester.pairing
    contrasts, fits = model.contrasts.matrix, tester.full_fit
    if pairing.subjects.size:
        fits = fit_mixed_model(tester, model.effects, contrasts)
    standard_errors = np.sqrt(fits.variances * tester.within.mean_square[:, None])
    df = tester.within.df[:, None]
    fixed = np.hstack([model.effects, pairing.blocks])
    estimators = contrasts @ np.linalg.pinv(fixed, rtol=1e-9)[: contrasts.shape[1]]
    if pairing.subjects.size:
        size = compute_subject_size(fixed, pairing.subjects)
        between = np.square(estimators @ pairing.subjects).sum(axis=1) / size
        within = np.maximum(np.square(estimators).sum(axis=1) - between, 0)
        between = between * _compute_variance_ratio(tester)[:, None]
        # Satterthwaite's squared fractions are liberal when the between stratum has few df.
        df = (within + between) / (within / df + between / tester.between.df[:, None])
    if (tail_penalty := tester.compute_tail_penalty(estimators**2)).any():
        df = 1 / (1 / df + tail_penalty)
    return Estimates(fits.estimates, standard_errors, np.broadcast_to(df, standard_errors.shape))


def compute_t_p_values(t: Floats, df: Floats) -> Floats:
    """Return two-sided p-values of Student's t, to a relative error under 1e-5.

    Hill's (1970) normalising transformation is ten times as fast as the exact function, which is
    kept for the far tail and for few degrees of freedom.
    """
    relative = t * t / df
    y = (df - 0.5) * np.log1p(relative)
    scale = 48 * (df - 0.5) ** 2
    series = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + scale) + y + 3
    p_values = 2 * ndtr(-(series / scale + 1) * np.sqrt(y))
    exact = (relative > 4) | (df < 8)
    p_values[exact] = 2 * stdtr(df[exact], -np.abs(t[exact]))
    return p_values


def _compute_variance_ratio(tester: FTester) -> Floats:
    return np.maximum(
        tester.between.mean_square / tester.within.mean_square, 1 + _MIN_EXCESS_VARIANCE
    )
