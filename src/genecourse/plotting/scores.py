"""The validation scores as curves against k, for the report and the validation figure."""

import math
from typing import NamedTuple

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.plotting.labels import format_title
from genecourse.results.result import Result

# Columns of validation.tsv that are not scores, or only terms of a score.
_NON_SCORE_COLUMNS = ("k", "sum_within", "min_between", "mean_between")
# Column name: (title, description).
_SCORE_TEXTS = {
    "explained": (
        "Variation explained",
        "The fraction of the variation that k cluster means explain. Look for the plateau.",
    ),
    "gain": (
        "Gain per added cluster",
        "The additional fraction that one more cluster would explain, smoothed over k.",
    ),
    "separation": (
        "Separation",
        "The distance between the two closest clusters, in standard deviations. About 3 indicates "
        "one group split in two; 4 or more indicates distinct groups.",
    ),
    "vd1": (
        "VD1",
        "The largest within-cluster sum of distances, divided by the smallest distance between "
        "genes of two clusters. Lower is better.",
    ),
    "vd2": (
        "VD2",
        "The largest within-cluster sum of distances, divided by the mean distance between the "
        "two closest clusters. Lower is better.",
    ),
}


class ScoreCurve(NamedTuple):
    """One validation score at each k.

    Attributes
    ----------
    name : str
        Column of `Result.validation`.
    title, description : str
        Display name of the score, and how to read it.
    k_values : ndarray of shape (n_k,)
        Numbers of clusters.
    values : ndarray of shape (n_k,)
        The score at each k; NaN where it is not finite.
    log_ticks : list of float
        Ticks of a log axis if the score spans orders of magnitude. Empty for a linear axis.
    """

    name: str
    title: str
    description: str
    k_values: Ints
    values: Floats
    log_ticks: list[float]


def build_score_curves(result: Result) -> list[ScoreCurve]:
    """Return a curve for each score that has a finite value, with VD1 and VD2 last."""
    curves = []
    for column_name, column in result.validation.select_dtypes(float).items():
        name = str(column_name)
        values = column.to_numpy(float, na_value=np.nan)
        is_finite = np.isfinite(values)
        if name in _NON_SCORE_COLUMNS or not is_finite.any():
            continue
        title, description = _SCORE_TEXTS.get(name, (format_title(name), ""))
        curves.append(
            ScoreCurve(
                name=name,
                title=title,
                description=description,
                k_values=result.validation["k"].to_numpy(),
                values=np.where(is_finite, values, np.nan),
                log_ticks=_compute_log_ticks(values[is_finite].min(), values[is_finite].max()),
            )
        )
    return sorted(curves, key=lambda curve: curve.name.startswith("vd"))


def _compute_log_ticks(low: float, high: float) -> list[float]:
    """Return log-axis ticks within [`low`, `high`], or none unless ``0 < 15 * low < high``."""
    if not 0 < 15 * low < high:
        return []
    min_exponent, max_exponent = math.floor(math.log10(low)), math.floor(math.log10(high))
    mantissas = (1, 2, 5) if high < 100 * low else (1, 3) if high < 3000 * low else (1,)
    exponents = range(min_exponent, max_exponent + 1, (max_exponent - min_exponent) // 8 + 1)
    ticks = (float(f"{mantissa}e{exponent}") for exponent in exponents for mantissa in mantissas)
    return [tick for tick in ticks if low <= tick <= high]
