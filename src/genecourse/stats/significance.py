"""Variance moderation, F and hypergeometric p-values, and false discovery rates.

The variance prior is Smyth's (2004) scaled inverse chi-square, with a trend on the genes' mean
level. It is fitted by quantiles, so that a few outlier genes do not widen it.

Importing `scipy.stats` takes most of a second, so it is not used. `scipy.special` is imported
inside functions, because method "cgr" does not need it.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.stats.linear_model import SumOfSquares

# Genes always differ somewhat in variance, so the prior's degrees of freedom are finite.
_PRIOR_DF_GRID = np.geomspace(1, 50, 80)
# The width of the distribution is measured from the first quantile to the others. Rounded input
# distorts lower quantiles.
_WIDTH_QUANTILES = (0.3, 0.9, 0.97, 0.99, 0.995)
_TAIL_START_QUANTILE = 0.85
_GENES_PER_BIN = 250
_MAX_BIN_COUNT = 20
_MIN_GENE_COUNT = 10
_MIN_VARIANCE = 1e-12
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])


class VariancePrior(NamedTuple):
    """The prior variance of each gene, and the prior's degrees of freedom."""

    variance: Floats
    df: float

    @property
    def sum_of_squares(self) -> SumOfSquares:
        """The prior alone, as the error term of an F test."""
        return SumOfSquares(self.variance * self.df, np.full(len(self.variance), self.df))

    def moderate_error(self, error: SumOfSquares) -> SumOfSquares:
        """Pool each gene's `error` sum of squares with the prior's."""
        return SumOfSquares(error.total + self.df * self.variance, error.df + self.df)


def fit_variance_prior(
    error: SumOfSquares,
    mean_levels: Floats,
    df_bounds: tuple[float, float] = (1, np.inf),
    *,
    fit_tail: bool = True,
) -> VariancePrior:
    """Fit the prior to the genes' residual variances.

    Parameters
    ----------
    error : SumOfSquares
        The residual sum of squares of each gene.
    mean_levels : ndarray of shape (n_genes,)
        The covariate of the variance trend.
    df_bounds : (float, float)
        The minimum and maximum degrees of freedom of the prior.
    fit_tail : bool
        Whether to fit the upper tail, whose genes determine the smallest p-values. Pass False if
        the tail consists of the genes that the test is meant to detect.
    """
    from scipy.special import fdtri

    usable = error.mean_square > _MIN_VARIANCE
    if not usable.any():
        return VariancePrior(np.full(len(mean_levels), _MIN_VARIANCE), _PRIOR_DF_GRID[-1])
    # Quantiles depend on the degrees of freedom, so only genes with the modal df are used.
    distinct_dfs, gene_counts = np.unique(error.df[usable], return_counts=True)
    modal_df = distinct_dfs[gene_counts.argmax()]
    usable &= error.df == modal_df
    log_variances = np.log(error.mean_square[usable])
    trend = interpolate_running_median(mean_levels[usable], log_variances, mean_levels)
    prior_df = _PRIOR_DF_GRID[0]
    if len(log_variances) >= _MIN_GENE_COUNT:
        max_quantile = _TAIL_START_QUANTILE
        if fit_tail:
            max_quantile = max(1 - _MIN_GENE_COUNT / len(log_variances), max_quantile)
        quantiles = np.minimum(_WIDTH_QUANTILES, max_quantile)
        observed = np.quantile(log_variances - trend[usable], quantiles)
        expected = np.log(fdtri(modal_df, _PRIOR_DF_GRID[:, None], quantiles))
        widths = expected[:, 1:].mean(axis=1) - expected[:, 0]
        prior_df = np.interp(observed[0] - observed[1:].mean(), -widths, _PRIOR_DF_GRID)
    prior_df = np.clip(prior_df, *df_bounds)
    return VariancePrior(np.exp(trend) / fdtri(modal_df, prior_df, 0.5), float(prior_df))


def compute_f_p_values(effect: SumOfSquares, error: SumOfSquares) -> Floats:
    """Compute the p-value of the F test of `effect` against `error`; 1 where `effect.df` is 0."""
    from scipy.special import fdtrc

    f_statistic = effect.mean_square / np.maximum(error.mean_square, _MIN_VARIANCE)
    return fdtrc(np.maximum(effect.df, 1), error.df, f_statistic)


def adjust_p_values(p_values: Floats) -> Floats:
    """Adjust `p_values` by the Benjamini-Hochberg procedure. NaN is not a test, and stays NaN.

    >>> adjust_p_values(np.array([0.01, 0.04, 0.03, 0.5])).round(3)
    array([0.04 , 0.053, 0.053, 0.5  ])
    """
    descending_order = np.argsort(-p_values)[: np.count_nonzero(~np.isnan(p_values))]
    test_count = len(descending_order)
    scaled = p_values[descending_order] * test_count / np.arange(test_count, 0, -1)
    adjusted = np.full_like(p_values, np.nan)
    adjusted[descending_order] = np.minimum.accumulate(scaled)
    return adjusted


def compute_q_values(p_values: Floats) -> Floats:
    """Adjust `p_values`, allowing for the fraction of true null hypotheses (Storey, 2002).

    If most genes change but replicates are few, Benjamini-Hochberg rejects almost nothing, and one
    missing value can halve its rejections. The correction never lowers a q-value below 5 times
    its p-value, so it does not relax a threshold that already rejects many hypotheses.
    """
    null_fraction = min((np.sum(p_values > 0.5) + 1) / (0.5 * max(len(p_values), 1)), 1)
    adjusted = adjust_p_values(p_values)
    return np.minimum(adjusted, np.maximum(null_fraction * adjusted, 5 * p_values))


def round_p_values(p_values: Floats) -> Floats:
    """Round to 4 significant digits. NaN stays NaN."""
    # Powers of ten are exact only up to 1e22, so smaller p-values are rounded as text.
    needs_text = p_values < 1e-18
    exponents = np.floor(np.log(np.fmax(p_values, 1e-18)) / math.log(10))
    scales = _POWERS_OF_TEN[3 - exponents.astype(np.int64)]
    rounded = np.rint(p_values * scales) / scales
    rounded[needs_text] = [float(f"{p_value:.3e}") for p_value in p_values[needs_text].tolist()]
    return rounded


def compute_hypergeometric_tail(
    overlaps: Ints, set_sizes: Ints, draw_count: int, population_size: int
) -> Floats:
    """Compute P(X >= overlap) for many gene sets at once; a report needs a million of them.

    X is the number of members of a set among `draw_count` genes that are drawn from
    `population_size` genes without replacement.
    """
    p_values = np.ones(len(overlaps))
    above_minimum = overlaps > np.maximum(0, set_sizes + draw_count - population_size)
    # Terms decrease away from the mean, so sum the tail that does not contain the mean.
    upper = above_minimum & (overlaps * population_size > set_sizes * draw_count)
    lower = above_minimum & ~upper
    p_values[upper] = _sum_upper_tail(
        overlaps[upper], set_sizes[upper], draw_count, population_size
    )
    p_values[lower] -= _sum_upper_tail(
        draw_count - overlaps[lower] + 1,
        population_size - set_sizes[lower],
        draw_count,
        population_size,
    )
    return p_values


def interpolate_running_median(x: Floats, y: Floats, query_x: Floats) -> Floats:
    if not np.ptp(x):
        return np.full(len(query_x), np.median(y))
    bins = np.array_split(np.argsort(x), np.clip(len(x) // _GENES_PER_BIN, 1, _MAX_BIN_COUNT))
    # Adjacent windows overlap, so that the curve barely changes when a gene changes bins.
    windows = [np.concatenate(bins[max(end - 2, 0) : end]) for end in range(1, len(bins) + 2)]
    knots = np.array([(np.median(x[rows]), np.median(y[rows])) for rows in windows])
    return np.interp(query_x, *knots.T)


def _sum_upper_tail(
    overlaps: Ints, set_sizes: Ints, draw_count: int, population_size: int
) -> Floats:
    """Sum the hypergeometric probabilities from `overlaps` upwards, until they are negligible."""
    log_factorials = _tabulate_log_factorials(population_size)

    def compute_log_binomial(n: Ints | int, k: Ints | int) -> Floats:
        return log_factorials[n] - log_factorials[k] - log_factorials[n - k]

    log_first_terms = (
        compute_log_binomial(set_sizes, overlaps)
        + compute_log_binomial(population_size - set_sizes, draw_count - overlaps)
        - compute_log_binomial(population_size, draw_count)
    )
    sums, terms, active = np.ones(len(overlaps)), np.ones(len(overlaps)), np.arange(len(overlaps))
    while len(active):
        terms *= (
            (set_sizes - overlaps)
            * (draw_count - overlaps)
            / (overlaps + 1)
            / (population_size - set_sizes - draw_count + overlaps + 1)
        )
        sums[active] += terms
        unconverged = terms > 1e-17
        active, terms = active[unconverged], terms[unconverged]
        overlaps, set_sizes = overlaps[unconverged] + 1, set_sizes[unconverged]
    return np.exp(log_first_terms + np.log(sums))


@functools.lru_cache(maxsize=1)
def _tabulate_log_factorials(max_n: int) -> Floats:
    return np.fromiter(map(math.lgamma, range(1, max_n + 2)), np.float64)
