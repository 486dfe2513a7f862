"""Estimate from the data which samples share a subject.

A replicate label does not prove pairing: ``day0_rep2`` and ``day4_rep2`` are often two animals. So
each way in which the labels could group the samples is judged by its intraclass correlation, over
many genes.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from genecourse.arrays import Floats
from genecourse.data.design import Timepoints
from genecourse.models.design_matrix import ModelDesign, compute_rank, encode_levels, encode_offsets
from genecourse.stats.linear_model import (
    SumOfSquares,
    build_residual_maker,
    compute_residuals,
    compute_rss,
)
from genecourse.stats.significance import fit_variance_prior

_MAX_GENES = 2000
# A weaker correlation barely affects the tests, and latent factors alone can produce it.
_MIN_CORRELATION = 0.1
_MAX_VARIANCE_INFLATION = 0.25
_MAX_SCREENED_GENES = 8000
_NOISY_GENE_COUNTS = (20, 200)
_PERMUTATION_COUNT, _PERMUTATION_ALPHA = 999, 0.015
_TYPICAL_PRIOR_DF = 4
_TYPICAL_P_VALUE = 0.001

type Grouping = Literal["none", "series", "time", "label", "batch"]


class Pairing(NamedTuple):
    """How samples are grouped into subjects.

    Attributes
    ----------
    grouping : {"none", "series", "time", "label", "batch"}
        A subject is a replicate label within one condition ("series"), at one time ("time") or
        wherever it occurs ("label"); or a level of a batch that is nested in the design.
    subjects : ndarray of shape (samples, subjects)
        Indicators, with no column if samples are independent.
    blocks : ndarray of shape (samples, columns)
        The fixed nuisance columns: covariates, and labels that group several subjects.
    correlation : float
        The intraclass correlation of `grouping`; for "none", the largest that was found, or NaN if
        no correlation was the evidence.
    """

    grouping: Grouping
    subjects: Floats
    blocks: Floats
    correlation: float

    @property
    def follows_series(self) -> bool:
        """Whether a replicate label marks one subject through time."""
        return self.grouping in ("series", "label")

    @property
    def nuisance(self) -> Floats:
        return np.hstack([self.blocks, self.subjects])


class _Evidence(NamedTuple):
    supported: bool
    correlation: float


def estimate_pairing(log_values: Floats, model: ModelDesign) -> Pairing:
    """Return the grouping of samples that the genes of `log_values` (NaN if missing) support."""
    design, effects, blocks = model.design, model.effects, model.covariate_columns
    independent = Pairing("none", np.empty((len(design), 0)), blocks, np.nan)
    if nested_batch := _find_nested_batch(model):
        return nested_batch
    if not any(design.replicates) or not model.replicated:
        return independent
    values = log_values[:: 1 + len(log_values) // _MAX_GENES]

    def fit_residuals(*columns: Floats) -> SumOfSquares:
        return compute_rss(values, effects, blocks, *columns)

    def assess(
        subjects: Floats, between: SumOfSquares, within: SumOfSquares, size: float
    ) -> _Evidence:
        absorbs_effects = _count_absorbed_df(effects, subjects) > 0
        return _assess_grouping(between, within, size, absorbs_effects)

    labels = encode_levels(design.replicates)
    given_labels = fit_residuals(labels)
    label_effect = fit_residuals() - given_labels
    label_size = compute_subject_size(np.hstack([effects, blocks]), labels)
    finer: dict[Grouping, Floats] = {
        "series": encode_levels(zip(design.conditions, design.replicates, strict=True)),
        "time": encode_levels(zip(design.times.tolist(), design.replicates, strict=True)),
    }
    candidates = []
    for grouping, subjects in finer.items():
        if labels.shape[1] < subjects.shape[1] < len(design):
            error = fit_residuals(subjects)
            size = compute_subject_size(np.hstack([effects, blocks, labels]), subjects)
            scatter = given_labels - error
            candidates.append((assess(subjects, scatter, error, size), grouping, scatter))
    if supported := [candidate for candidate in candidates if candidate[0].supported]:
        evidence, grouping, scatter = max(supported, key=lambda candidate: candidate[0])
        subjects = finer[grouping]
        # Labels are also a block if their subjects agree more than other subjects do.
        subjects_per_label = label_size * subjects.shape[1] / len(design)
        if _assess_grouping(label_effect, scatter, subjects_per_label, False).supported:
            blocks = np.hstack([blocks, encode_offsets(design.replicates)])
        return Pairing(grouping, subjects, blocks, evidence.correlation)
    evidence = assess(labels, label_effect, given_labels, label_size)
    if evidence.supported:
        return Pairing("label", labels, blocks, evidence.correlation)
    if design.paired and _do_series_share_deviations(log_values, model):
        return Pairing("series", finer["series"], blocks, np.nan)
    correlations = [evidence.correlation, *(candidate[0].correlation for candidate in candidates)]
    return independent._replace(correlation=float(np.fmax.reduce(correlations)))


def compute_subject_size(fixed: Floats, subjects: Floats) -> float:
    """Return the coefficient of the subject variance in the mean square between subjects.

    In a balanced design it is the number of samples per subject.
    """
    df = compute_rank(fixed, subjects) - compute_rank(fixed)
    return float(np.square(build_residual_maker(fixed) @ subjects).sum() / df) if df else 1.0


def _assess_grouping(
    between: SumOfSquares, within: SumOfSquares, subject_size: float, absorbs_effects: bool
) -> _Evidence:
    """Estimate the intraclass correlation, and decide whether the model needs the grouping.

    It does if blocking gains more power than its degrees of freedom cost. It also does if times or
    conditions are compared between subjects, and the correlation would inflate that comparison.
    """
    usable = (between.df > 0) & (within.df > 0) & (between.total + within.total > 1e-12)
    if not usable.any():
        return _Evidence(False, np.nan)
    # This fraction is bounded, so its mean follows a minority of genes but no single one.
    fractions = between.total[usable] / (between.total + within.total)[usable]
    between_df, within_df = between.df[usable], within.df[usable]
    found, expected = fractions.mean(), (between_df / (between_df + within_df)).mean()
    excess = found / max(1 - found, 1e-12) * (1 - expected) / expected - 1
    correlation = float(excess / (excess + subject_size))
    dfs = _TYPICAL_PRIOR_DF + within_df.mean() + np.array([0, between_df.mean()])
    blocked, unblocked = stdtrit(dfs, _TYPICAL_P_VALUE / 2)
    threshold = max(1 - (unblocked / blocked) ** 2, _MIN_CORRELATION)
    if absorbs_effects:
        threshold = min(threshold, _MAX_VARIANCE_INFLATION / subject_size)
    significant = found - expected > 2 * fractions.std() / np.sqrt(len(fractions))
    return _Evidence(bool(significant and correlation > threshold), correlation)


def _do_series_share_deviations(log_values: Floats, model: ModelDesign) -> bool:
    """Return whether the noisiest genes deviate in the same replicate at several times.

    That shows pairing even if subjects have no offsets. The reference is the labels permuted within
    each time and condition, so latent factors alone cannot pass the test.
    """
    complete = log_values[:_MAX_SCREENED_GENES]
    complete = complete[np.isfinite(complete).all(axis=1)]
    residuals, df = compute_residuals(complete, np.hstack([model.effects, model.covariate_columns]))
    error = SumOfSquares(np.square(residuals).sum(axis=1), df)
    excess = error.mean_square / fit_variance_prior(error, complete.mean(axis=1)).variance
    rows = np.argsort(-excess, kind="stable")[: np.clip(len(excess) // 50, *_NOISY_GENE_COUNTS)]
    # The noisier a gene, the more it counts, but only by the logarithm.
    scales = np.log(np.maximum(excess[rows], 1)) / np.maximum(error.total[rows], 1e-12)
    directions = residuals[rows] * np.sqrt(scales)[:, None]
    squares, design = directions**2, model.design
    same_series = encode_levels(zip(design.conditions, design.replicates, strict=True))
    first, second = np.nonzero(np.triu(same_series @ same_series.T, 1))
    adjacent = design.build_slope_pairs()

    # The first row is the observed labelling.
    keys = np.random.default_rng(0).random((_PERMUTATION_COUNT + 1, len(design)))
    points = Timepoints(design).sample_points
    keys[0] = np.arange(len(design)) / len(design)
    permutations = np.empty(keys.shape, np.int64)
    permutations[:, np.argsort(points, kind="stable")] = np.argsort(points + keys, axis=1)
    concentration = (squares.T @ squares)[permutations[:, first], permutations[:, second]]
    earlier, later = permutations[:, adjacent.earlier], permutations[:, adjacent.later]
    continuity = (directions.T @ directions)[earlier, later]
    statistics = np.array([concentration.sum(axis=1), continuity.sum(axis=1)])
    statistics -= statistics.mean(axis=1, keepdims=True)
    statistics /= np.maximum(statistics.std(axis=1, keepdims=True), 1e-6)
    scores = np.maximum(statistics[0], 0) ** 2 + statistics[1] ** 2
    return bool(np.mean(scores >= scores[0] - 1e-6) <= _PERMUTATION_ALPHA)


def _count_absorbed_df(effects: Floats, subjects: Floats) -> int:
    """Return how many differences between times or conditions lie wholly between subjects."""
    return compute_rank(effects) + compute_rank(subjects) - compute_rank(effects, subjects) - 1


def _find_nested_batch(model: ModelDesign) -> Pairing | None:
    """Return a batch such as ``animal`` as the subjects, if several share each time or condition.

    Fixed offsets would absorb the differences between those times or conditions, which can instead
    be tested against the variation between the batch's levels.
    """
    effects, design = model.effects, model.design
    for name in sorted(design.covariates.keys() & model.covariates.keys()):
        others = [columns for other, columns in model.covariates.items() if other != name]
        blocks = np.hstack([np.empty((len(design), 0)), *others])
        subjects = encode_levels(design.covariates[name])
        rank = compute_rank(effects, blocks, subjects)
        between_df = rank - compute_rank(effects, blocks)
        if 0 < _count_absorbed_df(effects, subjects) <= between_df and rank < len(design):
            return Pairing("batch", subjects, blocks, np.nan)
    return None
