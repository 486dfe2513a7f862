"""Classify genes by their significance and the size of their change."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from genecourse.arrays import Bools, Floats
from genecourse.models.f_test import FTest
from genecourse.stats.significance import adjust_p_values

# In log2 units.
LARGE_CHANGE = 1.0
# A large change is uncertain below this p-value, or at the most relaxed FDR.
_SUGGESTIVE_ALPHA = 0.01
# Without replicates, responses inflate the estimate of the noise. So a change of twice `min_change`
# is selected at a relaxed FDR: a multiple of the fraction of genes that respond, up to a maximum.
_MAX_FDR_RELAXATION, _FDR_PER_RESPONDER_FRACTION = 7, 3
_MIN_SHORTLIST_SIZE, _MAX_SHORTLIST_FRACTION = 100, 0.02
# One null table in twenty has a few significant genes, so a smaller count needs a stricter FDR.
_MIN_DISCOVERY_COUNT, _STRICT_FDR_FACTOR = 5, 0.02


class ChangeCalls(NamedTuple):
    """The output of `call_changes`. Each array has shape (n_analysed,).

    Attributes
    ----------
    changed : ndarray
        True for significant genes that reach `min_change`.
    uncertain : ndarray
        True for other genes with a large change that falls just short of significance.
    shrunk_change : ndarray
        The range of the profile, minus the contribution of noise.
    selection_probability : ndarray
        The probability that a repeated experiment would call the gene changed.
    plain_probability : ndarray
        The same without the shape prior.
    """

    changed: Bools
    uncertain: Bools
    shrunk_change: Floats
    selection_probability: Floats
    plain_probability: Floats


def shortlist_genes(candidates: Bools, p_values: Floats, changes: Floats) -> Bools:
    """Limit `candidates` to those with the smallest p-values or the largest changes."""
    rows = np.flatnonzero(candidates)
    ranks = np.argsort(np.argsort([p_values[rows], -changes[rows]], kind="stable"), kind="stable")
    max_count = max(_MIN_SHORTLIST_SIZE, int(_MAX_SHORTLIST_FRACTION * len(candidates)))
    shortlist = np.zeros_like(candidates)
    shortlist[rows[np.argsort(ranks.min(axis=0), kind="stable")[:max_count]]] = True
    return shortlist


def call_changes(
    test: FTest, change: Floats, point_error: Floats, fdr: float, min_change: float
) -> ChangeCalls:
    """Classify the first ``len(change)`` genes of `test`.

    Noise inflates `change`, so `min_change` applies after shrinking it. `point_error` is the
    standard error of one point of a profile.
    """
    p_value, adjusted_p, plain_p, signal_fraction = (column[: len(change)] for column in test[:4])
    shrunk_change = change * signal_fraction
    significant = adjusted_p <= fdr
    thresholds = np.full(len(change), min_change)
    if (evidence := test.unreplicated) is not None:
        # Single cultures differ in ways that many genes share, and that no test can tell from a
        # response. Those differences are mostly small.
        is_smooth = adjust_p_values(evidence.smooth_p[: len(change)]) <= fdr
        thresholds[~is_smooth] = np.clip(LARGE_CHANGE, min_change, 2 * min_change)
        if evidence.has_responders:
            is_strong = shrunk_change >= max(2 * min_change, LARGE_CHANGE)
            max_fdr = _MAX_FDR_RELAXATION * fdr
            relaxed_fdr = min(_FDR_PER_RESPONDER_FRACTION * np.mean(adjusted_p <= max_fdr), max_fdr)
            significant |= is_strong & (adjusted_p <= relaxed_fdr)
    changed = significant & (shrunk_change >= thresholds) & (change > 1e-9)
    if np.count_nonzero(changed) < _MIN_DISCOVERY_COUNT <= len(change) / 20:
        changed &= adjusted_p <= fdr * _STRICT_FDR_FACTOR
    is_suggestive = (p_value < _SUGGESTIVE_ALPHA) | (adjusted_p <= _MAX_FDR_RELAXATION * fdr)
    is_large = is_suggestive & (change >= max(LARGE_CHANGE, min_change))

    # The z-scores of two experiments differ with SD √2 (Goodman, 1992), and their ranges with
    # about twice the error of one point.
    p_threshold = max(p_value[significant].max(initial=0), fdr * significant.mean(), 1e-12)
    with np.errstate(invalid="ignore"):
        z_margins = (ndtri(p_threshold) - ndtri([p_value, plain_p])) / 2**0.5
        probability = np.nan_to_num(ndtr(z_margins), nan=1)
    if min_change:
        change_margins = (shrunk_change - thresholds) / np.maximum(2 * point_error, 1e-12)
        probability = np.minimum(probability, ndtr(change_margins))
    return ChangeCalls(changed, is_large & ~changed, shrunk_change, *probability)
