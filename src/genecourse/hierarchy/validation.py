"""The validation scores of Algorithm CGR, and the number of clusters that they suggest.

    sum_within     the maximum sum of the distances within a cluster, each pair counted once
    min_between    the minimum distance between genes of different clusters
    mean_between   the minimum mean distance between two clusters
    VD1, VD2       sum_within / min_between, and sum_within / mean_between

The clusters at the maximum k are summarised once. The scores for smaller k merge those summaries.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from genecourse.arrays import Floats, Ints
from genecourse.hierarchy.distances import EuclideanSpace, Space
from genecourse.hierarchy.engine.distance_matrix import split_into_bands
from genecourse.hierarchy.linkage import compute_merges
from genecourse.hierarchy.partitions import check_k, find_cluster_nodes
from genecourse.options import LinkageMethod
from genecourse.runtime.jit import kernel
from genecourse.runtime.resources import map_in_parallel, require_memory
from genecourse.text import format_count

# From k to k + 1, VD2 increases up to about 1.2-fold on unstructured data, and 2- to 3-fold when a
# true group is split.
_MIN_VD2_RATIO = 1.5

# In real data the largest height ratios are at the top of the tree, which only separates high from
# low expression.
_MIN_FALLBACK_K = 5


class SuggestionDiagnostic(NamedTuple):
    """The rule that selected k, and the values that it used.

    Attributes
    ----------
    code : {"distinct_profiles", "vd2_increase", "height_ratio"}
        The rule: k is the number of distinct profiles, the last k before a sharp increase in VD2,
        or, as a fallback, the k with the maximum ratio between consecutive merge heights.
    k : int
        The selected number of clusters.
    vd2_ratio : float or None
        For "vd2_increase", VD2 at k + 1 divided by VD2 at k.
    """

    code: Literal["distinct_profiles", "vd2_increase", "height_ratio"]
    k: int
    vd2_ratio: float | None = None


class Suggestion(NamedTuple):
    """A suggested number of clusters, and the evidence for it.

    Attributes
    ----------
    diagnostic : SuggestionDiagnostic
        How k was selected.
    lowest, largest_decrease : dict of str to int
        The paper's two criteria, for "vd1" and "vd2": the k with the minimum score, and the k with
        the maximum relative decrease from k − 1.
    """

    diagnostic: SuggestionDiagnostic
    lowest: dict[str, int]
    largest_decrease: dict[str, int]

    @property
    def k(self) -> int:
        """The suggested number of clusters."""
        return self.diagnostic.k

    @property
    def clear(self) -> bool:
        """Whether the data support k. If not, k is only a starting value."""
        return self.diagnostic.code != "height_ratio"

    @property
    def reason(self) -> str:
        """The diagnostic as a message for users."""
        return format_suggestion_reason(self.diagnostic)


def suggest_k(linkage: Floats, validation: pd.DataFrame) -> Suggestion:
    """Suggest the last k after which VD2 increases at least 1.5-fold.

    Splitting a true group creates two adjacent clusters, so mean_between falls and VD2 increases
    sharply; later splits change it little. Without such an increase, the suggestion is the k >= 5
    with the maximum ratio between the heights of the merges above and below the cut.
    """
    scores = validation[["k", "vd1", "vd2"]].sort_values("k").set_index("k")
    scores = scores[scores > 0].replace(np.inf, np.nan)
    next_scores = scores.reindex(scores.index + 1).set_axis(scores.index)
    k_before_decrease = _find_minimising_ks(1 - scores / next_scores)
    return Suggestion(
        diagnostic=_select_k(linkage, next_scores["vd2"] / scores["vd2"]),
        lowest=_find_minimising_ks(scores),
        largest_decrease={score_name: k + 1 for score_name, k in k_before_decrease.items()},
    )


def format_suggestion_reason(diagnostic: SuggestionDiagnostic) -> str:
    """Explain a suggested k in one or two sentences."""
    k = diagnostic.k
    match diagnostic.code:
        case "distinct_profiles":
            return f"The genes have only {format_count(k, 'distinct profile')}."
        case "vd2_increase":
            return (
                f"VD2 increases {diagnostic.vd2_ratio:.1f}-fold from k = {k} to k = {k + 1}, which "
                "indicates that a true group is split. No larger k shows such an increase."
            )
        case "height_ratio":
            return (
                "The validation scores give no clear answer: VD2 has no sharp increase, and its "
                f"minimum tends to depend on the range of k. k = {k} has a large ratio between "
                "consecutive merge heights; compare other values of k too."
            )


def _select_k(linkage: Floats, vd2_ratios: pd.Series) -> SuggestionDiagnostic:
    """Apply the first rule that holds. `vd2_ratios` is VD2(k + 1) / VD2(k), indexed by k."""
    # With fewer than three genes per cluster, single genes dominate the scores.
    max_k = max((len(linkage) + 1) // 3, 2)
    vd2_ratios = vd2_ratios[vd2_ratios.index <= max_k]
    candidate_ks = vd2_ratios.index.to_numpy()
    heights = linkage[::-1, 2]
    profile_count = int(np.count_nonzero(heights)) + 1
    if profile_count <= max(candidate_ks, default=1):
        return SuggestionDiagnostic("distinct_profiles", profile_count)
    increases = vd2_ratios[vd2_ratios >= _MIN_VD2_RATIO]
    if len(increases):
        k, vd2_ratio = int(increases.index[-1]), float(increases.iloc[-1])
        return SuggestionDiagnostic("vd2_increase", k, vd2_ratio)
    return SuggestionDiagnostic("height_ratio", _find_max_height_ratio_k(heights, candidate_ks))


def _find_minimising_ks(scores: pd.DataFrame) -> dict[str, int]:
    """Return the first index of each column's minimum, omitting columns that are all NaN."""
    defined = scores.dropna(axis="columns", how="all")
    return {
        name: int(defined[name].sort_values(kind="stable").index[0]) for name in defined.columns
    }


def _find_max_height_ratio_k(heights: Floats, ks: Ints) -> int:
    """Return the k that maximises ``heights[k - 2] / heights[k - 1]``; the root's is first."""
    ks = ks[ks <= len(heights)]
    if not len(ks):
        return min(2, len(heights) + 1)
    if ks.max() >= _MIN_FALLBACK_K:
        ks = ks[ks >= _MIN_FALLBACK_K]
    return int(ks[np.argmin(heights[ks - 1] / heights[ks - 2])])


def compute_validation_scores(space: Space, linkage: Floats, ks: Iterable[int]) -> pd.DataFrame:
    """Compute one row per k, with k, sum_within, min_between, mean_between, vd1 and vd2."""
    ks = list(ks)
    for k in ks:
        check_k(k, len(space), min_k=2)
    scores = _compute_scores_by_k(space, linkage, max(ks))[ks] if ks else np.empty((0, 3))
    sum_within, min_between, mean_between = space.to_input_units(scores).T
    # A cut that separates identical genes has a between-cluster distance of 0.
    with np.errstate(divide="ignore", invalid="ignore"):
        vd1, vd2 = scores[:, 0] / scores[:, 1], scores[:, 0] / scores[:, 2]
    return pd.DataFrame(
        {
            "k": np.array(ks, np.int64),
            "sum_within": sum_within,
            "min_between": min_between,
            "mean_between": mean_between,
            "vd1": vd1,
            "vd2": vd2,
        }
    )


def _compute_scores_by_k(space: Space, linkage: Floats, max_k: int) -> Floats:
    """Return an array whose row k is sum_within, min_between and mean_between for k clusters."""
    require_memory(48 * max_k**2, f"Validating up to {max_k:,} clusters", "Reduce the maximum k.")
    gene_count = len(space)
    nodes, labels = np.unique(find_cluster_nodes(linkage, max_k), return_inverse=True)
    sizes = np.bincount(labels).astype(np.float64)
    item_labels = labels[space.input_rows]
    if isinstance(space, EuclideanSpace) and space.power == 2:
        sums = _compute_sums_from_moments(space.points, item_labels, sizes)
        minima = _compute_minima_from_spanning_tree(space, item_labels, max_k)
    else:
        sums, minima = _compute_sums_and_minima(space, item_labels, max_k)
    means = sums / np.outer(sizes, sizes)
    np.fill_diagonal(means, np.inf)
    np.fill_diagonal(minima, np.inf)
    min_between, mean_between = _RowMinimumTracker(minima), _RowMinimumTracker(means)
    label_by_node = {node: label for label, node in enumerate(nodes.tolist())}
    is_active = np.ones(max_k, bool)
    scores = np.zeros((max_k + 1, 3))
    for k in range(max_k, 1, -1):
        sum_within = sums.diagonal()[is_active].max() / 2
        scores[k] = sum_within, min_between.row_minima.min(), mean_between.row_minima.min()
        kept, removed = (label_by_node.pop(int(node)) for node in linkage[gene_count - k, :2])
        label_by_node[2 * gene_count - k], is_active[removed] = kept, False
        sums[kept] += sums[removed]
        sums[:, kept] += sums[:, removed]
        sizes[kept] += sizes[removed]
        min_between.merge_rows(kept, removed, np.minimum(minima[kept], minima[removed]))
        merged_means = np.where(is_active, sums[kept] / (sizes[kept] * sizes), np.inf)
        mean_between.merge_rows(kept, removed, merged_means)
    return scores


class _RowMinimumTracker:
    """Updates a symmetric matrix between clusters in place, and tracks each row's minimum."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix, self.row_minima = matrix, matrix.min(axis=1)

    def merge_rows(self, kept: int, removed: int, merged_row: Floats) -> None:
        """Set row and column `kept` to `merged_row`, and row and column `removed` to infinity."""
        matrix, row_minima = self.matrix, self.row_minima
        is_stale = (np.minimum(matrix[kept], matrix[removed]) == row_minima) & (row_minima < np.inf)
        is_stale[[kept, removed]] = True
        merged_row[[kept, removed]] = np.inf
        matrix[kept] = matrix[:, kept] = merged_row
        matrix[removed] = matrix[:, removed] = np.inf
        row_minima[is_stale] = matrix[is_stale].min(axis=1)


def _compute_sums_from_moments(points: Floats, labels: Ints, sizes: Floats) -> Floats:
    """Return the sum of the squared distances between each two clusters.

    Their mean is the squared distance between the centres plus both total variances.
    """
    # With a member as the origin, the variance of identical rows is exactly 0 at any magnitude.
    origins = points[np.unique(labels, return_index=True)[1]]
    deviations = points - origins[labels]
    deviation_sums = np.column_stack([np.bincount(labels, column) for column in deviations.T])
    centre_offsets = deviation_sums / sizes[:, None]
    deviations -= centre_offsets[labels]
    variances = np.bincount(labels, np.einsum("ij,ij->i", deviations, deviations)) / sizes
    means = variances + variances[:, None]
    for origin, offset in zip(origins.T, centre_offsets.T, strict=True):
        means += ((origin - origin[:, None]) + (offset - offset[:, None])) ** 2
    return means * np.outer(sizes, sizes)


def _compute_minima_from_spanning_tree(space: Space, labels: Ints, cluster_count: int) -> Floats:
    """Return the shortest edge of the minimum spanning tree between each two clusters.

    The edges include the closest pair across any bipartition of the clusters, though not the
    closest pair of every two clusters.
    """
    pairs, heights = compute_merges(space, LinkageMethod("single"))
    first_labels, second_labels = labels[pairs].T
    minima = np.full((cluster_count, cluster_count), np.inf)
    np.minimum.at(minima, (first_labels, second_labels), heights)
    return np.minimum(minima, minima.T)


def _compute_sums_and_minima(
    space: Space, labels: Ints, cluster_count: int
) -> tuple[Floats, Floats]:
    """Return the sum and the minimum of the distances between each two clusters, from all pairs."""

    def reduce_band(band: tuple[int, int]) -> tuple[Floats, Floats]:
        start, stop = band
        shape = (stop - start, cluster_count)
        item_sums, item_minima = np.zeros(shape), np.full(shape, np.inf)
        _reduce_by_cluster(space.compute_band(start, stop), start, labels, item_sums, item_minima)
        return item_sums, item_minima

    sums = np.zeros((cluster_count, cluster_count))
    minima = np.full((cluster_count, cluster_count), np.inf)
    bands = split_into_bands(len(space), space.column_count)
    reductions = map_in_parallel(reduce_band, bands)
    for (start, stop), (item_sums, item_minima) in zip(bands, reductions, strict=True):
        np.add.at(sums, labels[start:stop], item_sums)
        np.minimum.at(minima, labels[start:stop], item_minima)
    return sums + sums.T, np.minimum(minima, minima.T)


@kernel
def _reduce_by_cluster(
    band: Floats, start: int, labels: Ints, sums: Floats, minima: Floats
) -> None:
    for row in range(len(band)):
        for other in range(start + row):
            sums[row, labels[other]] += band[row, other]
            minima[row, labels[other]] = min(minima[row, labels[other]], band[row, other])
