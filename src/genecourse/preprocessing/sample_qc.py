"""Detect outliers, swapped labels and dye swaps, whose errors would be attributed to genes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from genecourse.arrays import Bools, Floats, Ints
from genecourse.data.design import Design, Timepoints, compute_replicate_means
from genecourse.preprocessing.scaling import remove_offsets
from genecourse.results.diagnostics import (
    Diagnostic,
    DyeSwapCorrected,
    OutlierSample,
    PossibleSwap,
    SwappedSamples,
)
from genecourse.stats.linear_model import ModelMatrix, build_residual_maker, compute_rss

# Relative to the typical sample's noise. Good experiments reach 2, mostly during a fast response.
_NOISY_THRESHOLD, _OUTLIER_THRESHOLD = 2.0, 3.0
# The fraction of two samples' squared residuals that exchanging their labels must remove: over
# all genes, and over the `_HIGH_RESIDUAL_GENE_COUNT` genes with the largest residuals.
_MIN_SWAP_REDUCTION, _MIN_HIGH_RESIDUAL_SWAP_REDUCTION = 0.45, 0.8
_HIGH_RESIDUAL_GENE_COUNT = 50
# The same reduction in units of a typical sample's variance, to name a pair and to exclude it.
# Correctly labelled tables reach 2; times twice as far apart as replicates give 4.5 or more.
_POSSIBLE_SWAP_EVIDENCE, _SWAP_EVIDENCE = 2.0, 3.5
# Replicates of log ratios are a dye swap if the genes that vary most have a correlation under this
# score / √points, as chance correlations shrink, and a negative one at this fraction of the points.
_MAX_DYE_SWAP_SCORE, _MIN_REVERSED_POINT_FRACTION = -0.7, 0.8
_VARIABLE_GENE_FRACTION = 0.1
# Ratios are Cy5 / Cy3 by convention, so a replicate with such a label is the reversed one.
_REVERSED_LABEL = re.compile(r"cy3|green|swap|rev|flip", re.IGNORECASE)
# Two samples differ by a batch effect if the residuals of other samples typically have this
# fraction of the same difference.
_BATCH_EFFECT_FRACTION = 0.17
# Relative to the median gene's squared residuals.
_OUTLIER_GENE_THRESHOLD = 4.0
_MIN_GENE_COUNT, _MAX_GENE_COUNT = 30, 5_000
# A sample with a smaller diagonal entry in the residual maker has no replicate.
_MIN_RESIDUAL_WEIGHT = 1e-6


@dataclass(frozen=True, eq=False)
class SampleCheck:
    """The outcome of `check_samples`. Each array has shape (n_samples,).

    Attributes
    ----------
    relative_noise : ndarray
        Each sample's noise relative to the typical sample's; NaN if it has no replicate.
    warnings : list of str
        The values of the column `warning` of samples.tsv.
    failed : ndarray
        True for outlier and swapped samples, which should be excluded.
    noisy : ndarray
        True for the other samples with high noise.
    diagnostics : list of Diagnostic
        One per outlier sample and swapped pair.
    """

    relative_noise: Floats
    warnings: list[str]
    failed: Bools
    noisy: Bools
    diagnostics: list[Diagnostic]


class _NoisyGroup(NamedTuple):
    """One noisy sample, or a pair of replicates of which either may be the noisy one."""

    samples: list[int]
    relative_noise: float
    is_outlier: bool


class _Swap(NamedTuple):
    """Two samples that fit better with their labels exchanged."""

    first: int
    second: int
    is_certain: bool


def check_samples(values: Floats, model: ModelMatrix) -> SampleCheck:
    """Compare each sample with its replicates over all genes. Without replicates, all pass."""
    names = model.design.samples
    warnings = [""] * len(names)
    failed, noisy = np.zeros((2, len(names)), bool)
    diagnostics: list[Diagnostic] = []
    genes, residual_maker = _select_complete_genes(values, model), build_residual_maker(model.full)
    if len(genes) < _MIN_GENE_COUNT or np.trace(residual_maker) <= 1.5:
        return SampleCheck(np.full(len(names), np.nan), warnings, failed, noisy, diagnostics)

    # A sample's overall level reflects its loading, not its identity.
    genes -= genes.clip(*np.quantile(genes, [0.05, 0.95], axis=0)).mean(axis=0)
    genes = _shrink_outlier_genes(genes, residual_maker)
    relative_noise = _compute_relative_noise(genes, model, failed)
    explained = failed.copy()
    for first, second, is_certain in _find_swaps(genes, model):
        explained[[first, second]], failed[[first, second]] = True, is_certain
        relation = "swapped with" if is_certain else "resembles"
        warnings[first] = f"{relation} {names[second]}"
        warnings[second] = f"{relation} {names[first]}"
        diagnostic_type = SwappedSamples if is_certain else PossibleSwap
        diagnostics.append(diagnostic_type(names[first], names[second]))
    for group in _find_noisy_groups(genes, model, explained):
        failed[group.samples], noisy[group.samples] = group.is_outlier, not group.is_outlier
        for sample in group.samples:
            warnings[sample] = "bad" if group.is_outlier else "noisy"
        if group.is_outlier:
            diagnostics.append(OutlierSample(names[group.samples[0]], group.relative_noise))
    return SampleCheck(relative_noise, warnings, failed, noisy, diagnostics)


def correct_dye_swaps(log_ratios: Floats, design: Design) -> tuple[Floats, list[Diagnostic]]:
    """Negate the replicates whose log ratios mirror those of the others over time.

    The orientation of most replicates is kept; in a tie, that of the first label which does not
    name a reversed array.
    """
    points, labels = Timepoints(design).sample_points, np.array(design.replicates)
    names = sorted(set(labels), key=lambda name: (bool(_REVERSED_LABEL.search(name)), name))

    def mirrors_first(name: str) -> bool:
        shared_points = np.intersect1d(points[labels == names[0]], points[labels == name])
        if len(shared_points) < 2:
            return False
        masks = [(labels == label) & np.isin(points, shared_points) for label in (names[0], name)]
        return _are_mirrored(
            *(
                compute_replicate_means(
                    log_ratios[:, mask], np.searchsorted(shared_points, points[mask])
                )
                for mask in masks
            )
        )

    mirrored = list(filter(mirrors_first, names[1:]))
    if not mirrored:
        return log_ratios, []
    if 2 * len(mirrored) > len(names):
        mirrored = [name for name in names if name not in mirrored]
    corrected = np.where(np.isin(labels, mirrored), -log_ratios, log_ratios)
    return corrected, [DyeSwapCorrected([str(name) for name in mirrored])]


def _are_mirrored(first: Floats, second: Floats) -> bool:
    """Return whether two replicates, each (genes, points), have opposite responses."""
    shared = np.isfinite(first + second)
    cells = np.ix_(shared.sum(axis=1) > 1, shared.any(axis=0))
    pair = np.where(shared[cells], [first[cells], second[cells]], np.nan)
    if pair.shape[1] < _MIN_GENE_COUNT:
        return False
    # A gene's dye bias has the same sign in both, and an array's offset is no response.
    pair -= np.nanmean(pair, axis=2, keepdims=True)
    pair = np.nan_to_num(pair - np.median(np.nan_to_num(pair), axis=1, keepdims=True))
    squares = np.square(pair).sum(axis=(0, 2))
    gene_count = max(_MIN_GENE_COUNT, int(_VARIABLE_GENE_FRACTION * len(squares)))
    rows = np.argsort(-squares, kind="stable")[:gene_count]
    # Each gene has the same weight, so no single one decides.
    products = (2 * pair[0, rows] * pair[1, rows] / (squares[rows, None] + 1e-12)).mean(axis=0)
    return bool(
        products.sum() * np.sqrt(len(products)) < _MAX_DYE_SWAP_SCORE
        and np.mean(products < 0) >= _MIN_REVERSED_POINT_FRACTION
    )


def _select_complete_genes(values: Floats, model: ModelMatrix) -> Floats:
    """Return the most complete genes, centred, with each NaN set to the mean of its replicates."""
    missing_counts = np.isnan(values).sum(axis=1)
    if not len(missing_counts):
        return values
    genes = values[missing_counts <= np.quantile(missing_counts, 0.25)]
    genes = genes[:: 1 + len(genes) // _MAX_GENE_COUNT]
    replicate_means = model.compute_point_means(genes)[:, model.sample_points]
    genes = np.where(np.isnan(genes), replicate_means, genes)
    genes = np.nan_to_num(genes - np.nanmean(genes, axis=1, keepdims=True))
    return genes[np.ptp(genes, axis=1) > 0]


def _shrink_outlier_genes(genes: Floats, residual_maker: Floats) -> Floats:
    """Shrink the genes whose residuals stay large after sweeping out their two worst samples.

    Such a gene is noisy in itself, and is no evidence against any sample.
    """
    if np.trace(residual_maker) < 3.5:
        return genes
    residuals, rows = genes @ residual_maker, np.arange(len(genes))
    diagonals = np.tile(np.diag(residual_maker), (len(genes), 1))
    sweep = np.zeros_like(residuals)
    for _ in range(2):
        divisors = np.where(diagonals > _MIN_RESIDUAL_WEIGHT, diagonals, np.inf)
        worst_samples = (residuals**2 / divisors).argmax(axis=1)
        pivots = np.sqrt(diagonals[rows, worst_samples].clip(_MIN_RESIDUAL_WEIGHT))[:, None]
        sweep = (residual_maker[worst_samples] - sweep * sweep[rows, worst_samples, None]) / pivots
        residuals -= sweep * residuals[rows, worst_samples, None] / pivots
        diagonals -= sweep**2
    rss = np.square(residuals).sum(axis=1) + 1e-12
    return genes * np.sqrt(np.minimum(1, _OUTLIER_GENE_THRESHOLD * np.median(rss) / rss))[:, None]


def _compute_relative_noise(genes: Floats, model: ModelMatrix, excluded: Bools) -> Floats:
    """Compute each sample's relative noise; NaN if it is `excluded` or has no other replicate."""
    exclusion_columns = np.eye(len(excluded))[:, excluded]
    residual_maker = build_residual_maker(np.hstack([model.full, exclusion_columns]))
    squares = (genes @ residual_maker) ** 2
    # Winsorised, so that a few outlier genes cannot fail a sample.
    variances = np.minimum(squares, np.quantile(squares, 0.95, axis=0)).mean(axis=0)
    has_replicate = np.diag(residual_maker) > _MIN_RESIDUAL_WEIGHT
    relative_noise = np.full(len(excluded), np.nan)
    if has_replicate.any():
        variances = variances[has_replicate] / np.diag(residual_maker)[has_replicate]
        # An outlier inflates its replicates' residuals too, so the reference is below the median.
        if (typical_variance := np.quantile(variances, 0.4)) > 1e-12:
            relative_noise[has_replicate] = np.sqrt(variances / typical_variance)
    return relative_noise


def _find_noisy_groups(genes: Floats, model: ModelMatrix, excluded: Bools) -> list[_NoisyGroup]:
    """Find noisy samples, the noisiest first. Each is excluded before the next is sought."""
    groups, excluded = [], excluded.copy()
    noise = np.nan_to_num(_compute_relative_noise(genes, model, excluded))
    while (max_noise := float(noise.max())) >= _NOISY_THRESHOLD:
        noisiest = int(noise.argmax())
        at_same_point = model.sample_points == model.sample_points[noisiest]
        replicates = np.flatnonzero(at_same_point & (noise > 0))
        samples = _resolve_pair(genes, model, replicates) if len(replicates) == 2 else [noisiest]
        excluded[samples] = True
        noise = np.nan_to_num(_compute_relative_noise(genes, model, excluded))
        # If the remaining replicates disagree too, no single sample is an outlier.
        remaining_noise = noise[replicates].max()
        is_outlier = (
            len(samples) == 1
            and max_noise >= _OUTLIER_THRESHOLD * max(remaining_noise, 1) ** 0.5
            and remaining_noise < _NOISY_THRESHOLD
        )
        groups.append(_NoisyGroup(samples, max_noise, bool(is_outlier)))
    return groups


def _resolve_pair(genes: Floats, model: ModelMatrix, pair: Ints) -> list[int]:
    """Return the replicate in `pair` that is clearly further from the adjacent times, or both."""
    is_adjacent = (np.abs(model.sample_points - model.sample_points[pair[0]]) == 1) & (
        model.sample_conditions == model.sample_conditions[pair[0]]
    )
    if not is_adjacent.any():
        return pair.tolist()
    adjusted = remove_offsets(genes, model)
    adjacent_means = adjusted[:, is_adjacent].mean(axis=1, keepdims=True)
    distances = np.mean((adjusted[:, pair] - adjacent_means) ** 2, axis=0)
    if distances.max() > 1.5 * distances.min():
        return [int(pair[distances.argmax()])]
    return pair.tolist()


def _find_swaps(genes: Floats, model: ModelMatrix) -> list[_Swap]:
    """Find pairs of swapped samples on all genes, or else on those with the largest residuals."""
    swaps = list(_search_label_exchanges(genes, model, _MIN_SWAP_REDUCTION))
    if any(swap.is_certain for swap in swaps):
        return swaps
    # If two samples differ in few genes, as two genotypes may, only those genes show a swap.
    rows = np.argsort(-compute_rss(genes, model.full).total, kind="stable")
    genes = genes[rows[:_HIGH_RESIDUAL_GENE_COUNT]]
    conditions = model.sample_conditions
    # Within a condition, a few genes can also differ because a sample is ahead of or behind time.
    return [
        swap._replace(
            is_certain=swap.is_certain and conditions[swap.first] != conditions[swap.second]
        )
        for swap in _search_label_exchanges(genes, model, _MIN_HIGH_RESIDUAL_SWAP_REDUCTION)
    ] or swaps


def _search_label_exchanges(
    genes: Floats, model: ModelMatrix, min_reduction: float
) -> Iterator[_Swap]:
    """Greedily yield the pairs whose exchange removes `min_reduction` of their squared residuals.

    Every exchange is evaluated on the samples' Gram matrix.
    """
    residual_maker = build_residual_maker(model.full)
    diagonal = np.diag(residual_maker)
    has_replicate = diagonal > _MIN_RESIDUAL_WEIGHT
    rss = np.einsum("ij,ij->i", genes @ residual_maker, genes).clip(0)
    genes = genes * np.sqrt(np.minimum(1, np.quantile(rss, 0.9) / (rss + 1e-12)))[:, None]
    gram = genes.T @ genes
    differences = np.diff(model.point_indicators / model.point_indicators.sum(axis=0), axis=1)
    differences = differences[:, np.diff(model.point_conditions) == 0]
    at_different_points = np.not_equal.outer(model.sample_points, model.sample_points)
    available = has_replicate.copy()
    while available.any():
        sample_rss = np.diag(residual_maker @ gram @ residual_maker)
        sample_rss = sample_rss / np.maximum(diagonal, _MIN_RESIDUAL_WEIGHT)
        typical_rss = np.quantile(sample_rss[has_replicate], 0.25)
        is_candidate = available & (sample_rss > 2 * typical_rss)
        reductions = -_compute_trace_changes(residual_maker, gram)
        is_sufficient = reductions > min_reduction * np.add.outer(sample_rss, sample_rss) + 1e-9
        reductions *= is_sufficient & np.outer(is_candidate, is_candidate) & at_different_points
        if reductions.max() <= 0:
            return
        # With two replicates, exchanging the samples of either fits equally well. Prefer the
        # exchange that makes the profiles smoother over time.
        roughness = _compute_trace_changes(differences @ differences.T, gram)
        roughness[reductions < 0.9 * reductions.max()] = np.inf
        pair = sorted(map(int, np.unravel_index(roughness.argmin(), gram.shape)))
        permutation = np.arange(len(gram))
        permutation[pair] = pair[::-1]
        gram = gram[np.ix_(permutation, permutation)]
        if _is_batch_effect(gram, residual_maker, model, pair):
            return
        corrected_rss = np.diag(residual_maker @ gram @ residual_maker)[has_replicate]
        typical_rss = np.median(corrected_rss / diagonal[has_replicate])
        evidence = reductions[pair[0], pair[1]] / max(typical_rss, 1e-12)
        if evidence < _POSSIBLE_SWAP_EVIDENCE:
            return
        available[pair] = False
        yield _Swap(pair[0], pair[1], bool(evidence >= _SWAP_EVIDENCE))


def _is_batch_effect(
    gram: Floats, residual_maker: Floats, model: ModelMatrix, pair: list[int]
) -> bool:
    """Return whether replicates at other points differ as `pair` does: an undeclared batch."""
    diagonal = np.diag(residual_maker)
    at_other_point = ~np.isin(model.sample_points, model.sample_points[pair])
    others = (diagonal > _MIN_RESIDUAL_WEIGHT) & at_other_point
    if not others.any():
        return False
    projections = gram[pair[0]] - gram[pair[1]]
    residuals = np.abs(residual_maker @ projections)[others] / np.sqrt(diagonal[others])
    squared_distance = projections[pair[0]] - projections[pair[1]]
    return bool(np.median(residuals) > _BATCH_EFFECT_FRACTION * squared_distance)


def _compute_trace_changes(quadratic_form: Floats, gram: Floats) -> Floats:
    """Compute how exchanging each pair of samples changes ``trace(quadratic_form @ gram)``."""

    def compute_contrasts(matrix: Floats) -> Floats:
        return np.add.outer(np.diag(matrix), np.diag(matrix)) - matrix - matrix.T

    cross_term = compute_contrasts(quadratic_form @ gram)
    return compute_contrasts(quadratic_form) * compute_contrasts(gram) - 2 * cross_term
