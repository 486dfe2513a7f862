"""Fit a cosine of known period to each gene and condition (cosinor regression).

A difference between conditions is tested as an interaction. Two lists of rhythmic genes would not
show it, since a gene can fall just short of significance in one (Pelikan et al. 2022).
"""

import numpy as np
import pandas as pd

from genecourse.arrays import Floats, Ints
from genecourse.data.table import format_gene_ids
from genecourse.errors import InputError
from genecourse.models.contrasts import fit_mixed_model
from genecourse.models.design_matrix import compute_rank, cross_columns, encode_levels
from genecourse.models.f_test import FTester
from genecourse.stats.linear_model import SumOfSquares
from genecourse.stats.significance import (
    adjust_p_values,
    compute_f_p_values,
    fit_variance_prior,
    round_p_values,
)


def resolve_period(tester: FTester, requested: float | None) -> float | None:
    """Return the period to fit: the `requested` one, or the design's if its times support it."""
    design = tester.model.design
    if (period := requested or design.period) is None:
        return None
    conditions, waves = encode_levels(design.conditions), _build_waves(design.times, period)
    ranks = [compute_rank(member[:, None] * waves, member[:, None]) for member in conditions.T]
    if max(ranks) == 3 and sum(ranks) + tester.pairing.blocks.shape[1] < len(design):
        return float(period)
    if requested is None:
        return None
    raise InputError(
        f"A rhythm of period {period:g} {design.time_unit}".strip() + " cannot be estimated from "
        f"the times {design.format_times(np.unique(design.times))}. It needs at least 3 distinct "
        "phases and 4 samples in a condition; --period is in the unit of the times."
    )


def build_rhythm_table(
    tester: FTester, period: float, gene_ids: pd.Index, input_rows: Ints
) -> pd.DataFrame:
    """Build rhythms.tsv for the first genes of `tester`, which have these `input_rows`."""
    names, order = sorted(set(tester.model.design.conditions)), input_rows.argsort()
    table = {
        "gene": np.repeat(format_gene_ids(gene_ids[input_rows[order]]), len(names)),
        "condition": names * len(order),
        "period": period,
    }
    for name, matrix in fit_rhythms(tester, period).items():
        values = matrix[order]
        if name.startswith("p_value"):
            adjusted = np.column_stack([adjust_p_values(column) for column in values.T])
            table[name] = round_p_values(values.ravel())
            table[name.replace("p_value", "adjusted_p")] = round_p_values(adjusted.ravel())
        else:
            table[name] = (
                values.round(3).ravel() % period if name == "phase" else values.round(3).ravel()
            )
    return pd.DataFrame(table)


def fit_rhythms(tester: FTester, period: float) -> dict[str, Floats]:
    """Return the columns of rhythms.tsv, unadjusted, as (genes, sorted conditions).

    They are `phase`, `amplitude` and `p_value`. With several conditions, `p_value_difference`
    tests whether amplitude or phase differs between those that are compared. With a reference,
    `amplitude_difference` and `phase_difference` are each condition's minus the reference's.
    """
    model, design = tester.model, tester.model.design
    names, conditions = sorted(set(design.conditions)), encode_levels(design.conditions)
    waves = _build_waves(design.times, period)
    effects = np.hstack(
        [(conditions[:, :, None] * waves[:, None]).reshape(len(design), -1), conditions]
    )
    # The variance of the sum of the two coefficients gives their covariance.
    contrasts = np.kron(np.eye(len(names)), [[1, 0], [0, 1], [1, 1]])
    fits = fit_mixed_model(tester, effects, np.pad(contrasts, ((0, 0), (0, len(names)))))
    error = fit_variance_prior(fits.residual, tester.abundance).moderate_error(fits.residual)
    subjects = tester.pairing.subjects
    if subjects.size and compute_rank(subjects, waves) == subjects.shape[1]:
        # Each subject has one time, so the rhythm is known only as well as their variance is.
        df = np.minimum(error.df, tester.between.df)
        error = SumOfSquares(error.mean_square * df, df)

    cosine, sine = fits.estimates[:, 0::3], fits.estimates[:, 1::3]
    cosine_variance, sine_variance = fits.variances[:, 0::3], fits.variances[:, 1::3]
    covariance = (fits.variances[:, 2::3] - cosine_variance - sine_variance) / 2
    wald = cosine**2 * sine_variance - 2 * cosine * sine * covariance + sine**2 * cosine_variance
    wald /= cosine_variance * sine_variance - covariance**2
    phase = np.arctan2(sine, cosine) * period / (2 * np.pi) % period
    amplitude = np.hypot(cosine, sine)
    p_values = [
        compute_f_p_values(SumOfSquares(column, np.full(len(column), 2.0)), error)
        for column in wald.T
    ]
    columns = {"phase": phase, "amplitude": amplitude, "p_value": np.column_stack(p_values)}
    if len(names) == 1:
        return columns

    strata = encode_levels(model.references.get(name, "") for name in design.conditions)
    shared = np.hstack([cross_columns(strata, waves), conditions])
    null = fit_mixed_model(tester, shared, np.empty((0, shared.shape[1]))).residual
    difference = null - fits.residual
    p_difference = np.where(difference.df > 0, compute_f_p_values(difference, error), np.nan)
    columns["p_value_difference"] = np.repeat(p_difference[:, None], len(names), axis=1)
    if model.references:
        controls = [names.index(model.references.get(name, name)) for name in names]
        compared = np.where(controls != np.arange(len(names)), 1, np.nan)
        shift = (phase - phase[:, controls] + period / 2) % period - period / 2
        columns["amplitude_difference"] = (amplitude - amplitude[:, controls]) * compared
        columns["phase_difference"] = shift * compared
    return columns


def _build_waves(times: Floats, period: float) -> Floats:
    angles = 2 * np.pi * times / period
    # Rounding makes sin(π) exactly 0, so that an aliased column is recognised as one.
    return np.column_stack([np.cos(angles), np.sin(angles)]).round(12)
