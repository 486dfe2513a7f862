"""The imputation stage: impute the usable genes, and add genes that cross a detection limit."""

from dataclasses import dataclass

import numpy as np

from genecourse.arrays import Bools, Floats
from genecourse.data.table import TimeCourse
from genecourse.imputation.api import complete
from genecourse.imputation.completion import Completion, apply_lower_bounds
from genecourse.options import DEFAULT_MAX_MISSING, NO_IMPUTATION, AnalysisOptions
from genecourse.preprocessing.api import NormalisedData
from genecourse.stats.linear_model import ModelMatrix

# A sample's detection limit is assumed to be this quantile of its values.
_DETECTION_LIMIT_QUANTILE = 0.02
# In log2 units. Closer to the limit, noise decides whether a gene is detected.
_DETECTION_MARGIN = 1.0
# A gene that is detected less consistently than this is often missing from a whole point by chance.
_MIN_DETECTED_FRACTION = 0.6


@dataclass(frozen=True, eq=False)
class ImputedData:
    """The output of `impute_missing_values`. The masks follow the rows of `NormalisedData`.

    Attributes
    ----------
    analysed : ndarray of shape (n_genes,)
        True for the usable genes, and for sparse genes that are switched on or off.
    crosses_limit : ndarray of shape (n_genes,)
        True for the genes that appear to fall below a detection limit at some point.
    completion : Completion
        The imputed values of the `analysed` genes.
    """

    analysed: Bools
    crosses_limit: Bools
    completion: Completion


def impute_missing_values(data: NormalisedData, options: AnalysisOptions) -> ImputedData:
    """Impute the genes that will be analysed, with the method `options.impute`."""
    analysed, no_genes = data.usable, np.zeros_like(data.usable)
    if options.method == "cgr":
        return ImputedData(analysed, no_genes, _impute_untransformed(data, options.impute))

    def impute_genes(rows: Bools) -> Completion:
        course = TimeCourse.from_design(data.values[rows], data.model.design)
        return complete(course, options.impute, log=False)

    completion = impute_genes(analysed)
    if not completion.censored:
        return ImputedData(analysed, no_genes, completion)

    limits = np.nanquantile(data.values, _DETECTION_LIMIT_QUANTILE, axis=0)
    switch_evidence = _count_switch_cells(data.values, limits, data.model)
    # One cell may be missing at random: that prevents a status of flat, but does not justify
    # imputing most of the profile.
    switched = _find_recoverable_genes(data, options) & (switch_evidence > 1)
    if switched.any() and (extended := impute_genes(analysed | switched)).censored:
        analysed, completion = analysed | switched, extended
    crosses_limit = switch_evidence > 0
    crosses_limit[analysed] |= _find_imputed_drops(
        data.values[analysed], completion.values, data.model
    )
    crosses_limit &= _find_consistent_genes(data.values, data.model)
    # The data show that a value is below the limit, but not how far.
    minima = np.nanmin(data.values[analysed], axis=1, keepdims=True)
    completion = apply_lower_bounds(completion, np.minimum(limits, minima) - _DETECTION_MARGIN)
    return ImputedData(analysed, crosses_limit, completion)


def _impute_untransformed(data: NormalisedData, method: str) -> Completion:
    """Impute values of unknown scale, for which `complete` decides whether to take logs."""
    values = data.values[data.usable]
    if method != NO_IMPUTATION and np.isnan(values).any():
        return complete(TimeCourse.from_design(values, data.model.design), method)
    no_indices = np.empty(0, np.int64)
    return Completion(
        values, np.zeros(values.shape, bool), no_indices, no_indices, {"method": method}
    )


def _find_recoverable_genes(data: NormalisedData, options: AnalysisOptions) -> Bools:
    """Return a mask of the genes that were filtered out only for their missing values."""
    # A max_missing below the default also applies to values below the detection limit.
    if options.max_missing < DEFAULT_MAX_MISSING:
        return np.zeros_like(data.sparse)
    return data.sparse & data.sufficient_expression & ~data.decoys


def _count_switch_cells(values: Floats, limits: Floats, model: ModelMatrix) -> Floats:
    """Count, per gene, the cells that show it to be switched on or off.

    This is the minimum of two counts: the cells at points clearly above the detection limit, and
    the cells at points where every replicate is missing.
    """
    detected_counts = ~np.isnan(values) @ model.point_indicators
    replicate_counts = model.point_indicators.sum(axis=0)
    margins = model.compute_point_means(values - limits)
    is_on = (margins >= _DETECTION_MARGIN) & (2 * detected_counts > replicate_counts)
    is_off = detected_counts == 0
    return np.minimum((detected_counts * is_on).sum(axis=1), is_off @ replicate_counts)


def _find_consistent_genes(values: Floats, model: ModelMatrix) -> Bools:
    """Return a mask of the genes that, wherever they are detected, are in most replicates."""
    detected_counts = ~np.isnan(values) @ model.point_indicators
    possible_counts = (detected_counts > 0) @ model.point_indicators.sum(axis=0)
    return detected_counts.sum(axis=1) >= _MIN_DETECTED_FRACTION * possible_counts


def _find_imputed_drops(observed: Floats, imputed: Floats, model: ModelMatrix) -> Bools:
    """Return a mask of the genes with an undetected point imputed far below their minimum."""
    undetected = ~np.isnan(observed) @ model.point_indicators == 0
    drops = np.nanmin(observed, axis=1, keepdims=True) - model.compute_point_means(imputed)
    return np.asarray((undetected & (drops >= _DETECTION_MARGIN)).any(axis=1))
