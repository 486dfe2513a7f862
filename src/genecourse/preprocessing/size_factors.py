"""Estimate median-of-ratios size factors, and check their assumption that most genes are flat.

The assumption fails in two ways. If many genes change in one direction, the factors are biased
(`find_reference_genes`). If the table holds only preselected genes, the factors contain the
response itself (`estimate_shared_response`). Control genes need no such assumption.
"""

from typing import NamedTuple

import numpy as np

from genecourse.arrays import Floats
from genecourse.preprocessing.scaling import compute_adjusted_means
from genecourse.preprocessing.value_types import find_varying_rows, subsample_rows
from genecourse.runtime.resources import map_in_parallel
from genecourse.stats.linear_model import ModelMatrix, compute_rss
from genecourse.stats.significance import compute_f_p_values

# A table counts as not preselected from the first gene count, or from the second if it has a set
# of flat reference genes.
MIN_GENOME_GENES, MIN_PANEL_GENES = 2_000, 500
TREND_ALPHA = 0.01

_MIN_COMPLETE_GENES = 20
_MIN_OVERRULING_GENES, _MAX_MODE_GENES = 100, 4000
_MIN_REFERENCE_FRACTION, _MIN_BACKGROUND_FRACTION = 0.15, 0.25
# The variance within a mode over that of noise: flat genes have 1, and responders more, because
# their amplitudes differ.
_MAX_FLAT_EXCESS, _MIN_RESPONSE_EXCESS = 1.6, 2.2
# A small table with no reference genes is probably preselected, so it needs weaker evidence.
_SMALL_TABLE_TREND_ALPHA = 0.2
# In log2 units. A smaller bias or trend is negligible.
_MIN_RANGE = 0.1


class ReferenceGenes(NamedTuple):
    """A mode of the genes' profiles: the genes that lie within noise of one profile.

    Attributes
    ----------
    bias : ndarray of shape (n_samples,)
        That log2 profile, or zeros if it is negligible. If the genes are flat, it is the error
        of the size factors.
    fraction : float
        Their fraction of all genes.
    excess_variance : float
        Their variance along its longest axis, over that of noise.
    rival_distance : float
        If no mode is flat, the log2 range of the difference from the farthest similarly large one.
    """

    bias: Floats
    fraction: float
    excess_variance: float
    rival_distance: float = 0.0

    @property
    def is_background(self) -> bool:
        """Whether the genes are many enough to be the unchanged part of a complete table."""
        return self.is_flat or self.fraction >= _MIN_BACKGROUND_FRACTION

    @property
    def is_majority(self) -> bool:
        """Whether they are most genes, but not all, as they could be in a preselected table."""
        return 0.55 < self.fraction < 0.95

    @property
    def is_flat(self) -> bool:
        """Whether the genes are many, and differ by no more than noise."""
        return self.fraction >= _MIN_REFERENCE_FRACTION and self.excess_variance < _MAX_FLAT_EXCESS


class Trend(NamedTuple):
    """How a log2 factor per sample depends on time and condition.

    Attributes
    ----------
    means : ndarray of shape (n_samples,)
        The centred mean of each sample's replicates.
    p_value, replicate_sd : float
        Of the F test between those means, and within them. NaN without replicates.
    shrinkage : float
        The fraction of the variance of `means` that is not noise.
    """

    means: Floats
    p_value: float
    replicate_sd: float
    shrinkage: float

    @property
    def log2_range(self) -> float:
        return float(np.ptp(self.means))


def estimate_size_factors(values: Floats) -> Floats:
    """Return each sample's median ratio to the genes' geometric means (Anders and Huber, 2010).

    >>> estimate_size_factors(np.array([[1.0, 4.0], [10.0, 40.0], [0.0, 7.0]]))
    array([0.5, 2. ])
    """
    positive = values > 0
    usable_rows = positive[:, positive.any(axis=0)].all(axis=1)
    if usable_rows.sum() < min(_MIN_COMPLETE_GENES, len(values) / 2):
        # A sparse table has almost no complete gene, so each gene uses its positive samples.
        usable_rows = positive.sum(axis=1) > 1
    log_ratios, positive = values[usable_rows], positive[usable_rows]
    log_ratios[~positive] = 1
    np.log(log_ratios, out=log_ratios)
    positive_counts = np.maximum(positive.sum(axis=1, keepdims=True), 1)
    log_ratios -= log_ratios.sum(axis=1, keepdims=True) / positive_counts

    def compute_median(column: int) -> float:
        observed = log_ratios[:, column][positive[:, column]]
        return float(np.median(observed, overwrite_input=True)) if len(observed) else 0.0

    return np.exp(map_in_parallel(compute_median, range(values.shape[1])))


def estimate_control_offsets(log_values: Floats) -> Floats:
    """Return each sample's interquartile mean of the centred, complete rows of control genes.

    For up to three genes this is their mean, as in the ΔCt method.

    >>> estimate_control_offsets(np.array([[20.0, 22.0], [25.0, 26.0]]))
    array([-0.75,  0.75])
    """
    deviations = np.sort(log_values - log_values.mean(axis=1, keepdims=True), axis=0)
    trimmed_count = len(deviations) // 4
    offsets = deviations[trimmed_count : len(deviations) - trimmed_count].mean(axis=0)
    return offsets - offsets.mean()


def fit_trend(log_factors: Floats, model: ModelMatrix) -> Trend:
    """Test whether `log_factors` differ more between time points than between replicates."""
    row = log_factors[None]
    means = compute_adjusted_means(row, model)[0, model.sample_points]
    means, error = means - means.mean(), compute_rss(row, model.full)
    if not error.df.any():
        return Trend(means, np.nan, np.nan, 1.0)
    effect = compute_rss(row, np.ones((len(log_factors), 1)), model.nuisance) - error
    noise, signal = float(error.mean_square[0]), float(effect.mean_square[0])
    shrinkage = 1 - noise / signal if signal > noise else 0.0
    return Trend(means, float(compute_f_p_values(effect, error)[0]), noise**0.5, shrinkage)


def find_reference_genes(
    log_values: Floats, log_factors: Floats, model: ModelMatrix
) -> ReferenceGenes | None:
    """Find the mode of the profiles that holds the flat genes, or else the largest mode.

    Biased size factors give all flat genes one and the same profile, whereas responders differ in
    amplitude. So flat genes are recognised even if they are a minority.

    Parameters
    ----------
    log_values : ndarray of shape (n_genes, n_samples)
        Log2 values from which `log_factors` have been subtracted.

    Returns
    -------
    ReferenceGenes or None
        None if there are too few genes or samples to estimate the noise.
    """
    log_values = log_values[~np.isnan(log_values).any(axis=1) & find_varying_rows(log_values)]
    log_values = subsample_rows(log_values)[:: 1 + len(log_values) // (4 * _MAX_MODE_GENES)]
    if len(log_values) < _MIN_COMPLETE_GENES:
        return None
    # Scaled so that every coordinate has the noise of one sample.
    replicate_counts = np.bincount(model.sample_points)
    means = compute_adjusted_means(log_values, model)
    means -= np.average(means, axis=1, weights=replicate_counts, keepdims=True)
    profiles = means * np.sqrt(replicate_counts)
    # Clipping keeps a single extreme row from taking an axis.
    bounded = profiles.clip(*np.quantile(profiles, [0.01, 0.99], axis=0))
    axes = np.linalg.eigh(np.cov(bounded.T))[1][:, ::-1]
    error = compute_rss(log_values, model.full)
    if error.df.any():
        squares, df = error.total, float(error.df.max())
    elif (df := model.point_count - 3) > 1:  # The minor axes stand in for replicates.
        squares = np.square((profiles - np.median(profiles, axis=0)) @ axes[:, 2:]).sum(axis=1)
    else:
        return None
    variances = (squares + 4 * np.median(squares) / df) / (df + 4) + 1e-12

    starts = [np.zeros(model.point_count)]
    for scores in (profiles @ axes[:, :2]).T:
        low, high = np.quantile(scores, [_MIN_REFERENCE_FRACTION, 1 - _MIN_REFERENCE_FRACTION])
        starts += [np.median(profiles[side], axis=0) for side in (scores <= low, scores >= high)]
    modes = []
    for start in starts:
        centre, fraction, excess_variance = _find_mode(profiles, variances, start)
        bias = (centre / np.sqrt(replicate_counts))[model.sample_points]
        member_count = max(fraction * len(profiles), 1)
        standard_error = np.sqrt(np.median(variances) / member_count / replicate_counts.min())
        bias *= np.ptp(bias) > max(_MIN_RANGE, 5 * standard_error)
        modes.append(ReferenceGenes(bias, fraction, excess_variance))

    largest = max(modes, key=lambda mode: mode.fraction)
    # A small mode can look flat by chance, so it cannot overrule a largest one that does not.
    min_fraction = 0 if largest.is_flat else _MIN_OVERRULING_GENES / len(profiles)
    flat_modes = [mode for mode in modes if mode.is_flat and mode.fraction >= min_fraction]
    if not flat_modes or _MAX_FLAT_EXCESS <= largest.excess_variance < _MIN_RESPONSE_EXCESS:
        min_fraction = max(0.4 * largest.fraction, _MIN_REFERENCE_FRACTION)
        rivals = [mode.bias - largest.bias for mode in modes if mode.fraction >= min_fraction]
        return largest._replace(rival_distance=float(max(map(np.ptp, rivals), default=0)))
    # Of similarly large modes, the flat one implies the smaller change of depth over time.
    min_fraction = 0.6 * max(mode.fraction for mode in flat_modes)
    depths = fit_trend(log_factors, model).means
    return min(
        (mode for mode in flat_modes if mode.fraction >= min_fraction),
        key=lambda mode: np.square(depths + mode.bias).sum(),
    )


def estimate_shared_response(
    log_factors: Floats, model: ModelMatrix, gene_count: int, reference: ReferenceGenes | None
) -> Floats | None:
    """Return the part of `log_factors` that may be a response of preselected genes, if any.

    Depth usually varies as much between replicates as between times, and a response does not.
    A table with a flat majority, beside genes that change, is not preselected.
    """
    has_flat_genes = reference is not None and reference.is_flat
    is_complete = has_flat_genes or (reference is not None and reference.is_majority)
    if gene_count >= (MIN_PANEL_GENES if is_complete else MIN_GENOME_GENES):
        return None
    bias = np.zeros_like(log_factors)
    if reference is not None and reference.is_flat:
        if reference.is_majority:
            return None
        bias = reference.bias
    trend = fit_trend(log_factors + bias, model)
    is_small = gene_count < MIN_PANEL_GENES and not (reference and reference.is_background)
    alpha = _SMALL_TABLE_TREND_ALPHA if is_small else TREND_ALPHA
    if trend.p_value < alpha and trend.log2_range > _MIN_RANGE:
        return trend.shrinkage * trend.means - bias
    return None


def _find_mode(profiles: Floats, variances: Floats, centre: Floats) -> tuple[Floats, float, float]:
    """Shift `centre` to a mode; return it, its fraction of the genes and its excess variance."""
    df, norms = profiles.shape[1] - 1, np.square(profiles).sum(axis=1)
    for _ in range(20):
        distances = norms - 2 * profiles @ centre + centre @ centre
        is_near = distances <= np.quantile(distances, _MIN_REFERENCE_FRACTION)
        is_near |= distances < df * variances
        centre = is_near @ profiles / is_near.sum()
    scores = (profiles - centre) / np.sqrt(variances)[:, None]
    # This radius holds nearly all of the noise, and leaves room for one axis to exceed it.
    is_member = np.square(scores).sum(axis=1) < df + 3 * np.sqrt(2 * df) + 6
    # Weak responders reach into the side that faces the other genes, so the far side is measured.
    members = scores[is_member & (scores @ np.tanh(scores / 10).mean(axis=0) <= 0)]
    if len(members) < 3:
        return centre, 0.0, np.inf
    # The largest eigenvalue of pure noise exceeds 1 by this factor (Marchenko and Pastur, 1967).
    noise_edge = (1 + np.sqrt(df / len(members))) ** 2
    excess_variance = np.linalg.eigvalsh(members.T @ members / len(members))[-1] / noise_edge
    return centre, float(is_member.mean()), float(excess_variance)
