"""Allow for heavy-tailed noise in log values, by lowering the error df of a test.

Excess kurtosis κ adds κ Σ (hᵢ/q − mᵢ/d)² to the variance of log F, where hᵢ and mᵢ are a sample's
leverages in the q tested and the d moderated error df (Box and Watson 1962). An extreme value
enters both sums of a balanced F test and does little harm, but it can dominate the contrast of two
small groups. The added variance is expressed as that of an error with fewer df.
"""

import numpy as np
from scipy.special import stdtrit

from genecourse.arrays import Floats
from genecourse.stats.linear_model import build_residual_maker, compute_residuals
from genecourse.stats.significance import VariancePrior

_MAX_GENES = 4000
_TAIL_PROBABILITY = 0.002
_MIN_TAIL_COUNT = 10
_MIN_DF = 2


def estimate_tail_weight(log_values: Floats, matrix: Floats, prior: VariancePrior) -> float:
    """Return the effective κ / 2: what explains the far tail of the studentised residuals.

    The sample kurtosis itself would be unstable. The result is 0 if the tail is Student's.
    """
    rows = slice(None, None, 1 + len(log_values) // _MAX_GENES)
    residuals, df = compute_residuals(log_values[rows], matrix)
    residual_maker = build_residual_maker(matrix)
    leverages = np.diag(residual_maker)
    columns = leverages > 0.1
    squares = np.square(residuals[:, columns]) / leverages[columns]
    total = np.square(residuals).sum(axis=1) + prior.df * prior.variance[rows]
    error_dfs = np.maximum(df - 1, 0) + prior.df
    remainder = np.maximum(total[:, None] - squares, 1e-12) / error_dfs[:, None]
    studentised = np.sqrt(squares / remainder)[squares > 0]
    if len(studentised) * _TAIL_PROBABILITY < _MIN_TAIL_COUNT:
        return 0.0
    error_df = error_dfs.mean()
    inverse_dfs = np.linspace(1 / error_df, max(1 / _MIN_DF, 1 / error_df), 64)
    quantiles = -stdtrit(1 / inverse_dfs, _TAIL_PROBABILITY / 2)
    observed = np.quantile(studentised, 1 - _TAIL_PROBABILITY)
    excess = np.interp(observed, quantiles, inverse_dfs) - 1 / error_df
    concentration = (residual_maker[columns] ** 4).sum(axis=1) / leverages[columns] ** 2
    return float(excess / concentration.mean())


def compute_inverse_df_excess(
    tail_weight: float, tested_leverages: Floats, error_leverages: Floats, error_df: float
) -> Floats:
    """Return the addition to 1 / df per row of `tested_leverages` (tests × samples)."""
    fractions = tested_leverages / np.maximum(tested_leverages.sum(axis=-1, keepdims=True), 1e-12)
    return tail_weight * np.square(np.maximum(fractions - error_leverages / error_df, 0)).sum(
        axis=-1
    )
