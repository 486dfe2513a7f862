"""Choose k, the number of clusters, for the default method.

`fit_partitions_by_k` fits a partition for every k, `score_partitions` scores them, and `choose_k`
selects one. If the genes form well-separated groups, k is their number. Most real data are instead
a continuum of shapes, and k is then the value at which another cluster explains little more
variance, or only noise.

The VD1 and VD2 scores of validation.tsv are reported but do not affect this choice. The method
``cgr`` chooses k from them, in `genecourse.hierarchy.validation`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from genecourse.arrays import Floats
from genecourse.clustering.diagnostics import KCriterion, KDiagnostic
from genecourse.clustering.kmeans import (
    MIN_SEPARATION,
    ClusterMoments,
    WeightedPoints,
    merge_centres,
    split_centre,
)
from genecourse.results.schema import KChoice

# The columns of `score_partitions` that are saved in validation.tsv.
SAVED_SCORE_COLUMNS = ["k", "explained", "gain", "separation"]

_MAX_ITERATIONS = 30
_RELATIVE_TOLERANCE = 1e-5
# Soft k-means temperature, as a fraction of the within-cluster mean square. It is just high enough
# to smooth out the effect of single genes.
_RELATIVE_TEMPERATURE = 0.05

# The fraction of variance that another cluster must explain.
_MIN_GAIN = 0.012
# The kernel bandwidth for smoothing the gains, in log k.
_GAIN_BANDWIDTH = 0.3
# A residual sum of squares up to this multiple of the expected noise counts as noise.
_NOISE_MARGIN = 1.1
# Fewer groups than this may only separate up- from down-regulation, so they need more evidence.
_MIN_GROUP_COUNT = 5
_MIN_GENES_PER_GROUP = 4
# Each cluster has a single shape if `shape_residual` is at most this.
_MAX_SHAPE_RESIDUAL = 0.015
# The separation that suffices for such clusters, in standard deviations.
_MIN_SHAPE_SEPARATION = 3.0
# The maximum squared coefficient of variation of the amplitudes of one shape.
_MAX_AMPLITUDE_VARIANCE = 0.4
# Refined clusters confirm an estimated separation if they retain this fraction of it.
_MIN_RETAINED_SEPARATION = 0.75


def choose_k(
    scores: pd.DataFrame, gene_count: int, evaluate_refined: Callable[[int], tuple[float, bool]]
) -> KChoice:
    """Choose k, and confirm any well-separated groups on the fully refined clusters.

    Parameters
    ----------
    scores : DataFrame
        From `score_partitions`. Its separation is corrected in place where refinement disagrees.
    gene_count : int
        The number of genes to cluster.
    evaluate_refined : callable
        Given k, returns the separation of the refined clusters, and whether one of them consists of
        genes with negligible weight in `scores`. That cluster uses the centre of another group, so
        k + 1 is evaluated too.

    Returns
    -------
    dict
        The entries of `Result.choice`: ``suggested``, ``clear``, ``reason`` and ``runners_up``.
    """
    while (diagnostic := diagnose_k(scores, gene_count)).is_clear and (k := diagnostic.k) > 1:
        refined_separation, has_low_weight_cluster = evaluate_refined(k)
        estimated = scores["separation"]  # Row k - 1 holds the score of k.
        if refined_separation < min(MIN_SEPARATION, _MIN_RETAINED_SEPARATION * estimated[k - 1]):
            scores.loc[k - 1, "separation"] = refined_separation
        elif (
            has_low_weight_cluster
            and k < len(scores)
            and estimated[k] < MIN_SEPARATION <= (next_separation := evaluate_refined(k + 1)[0])
        ):
            scores.loc[k, "separation"] = next_separation
        else:
            break
    return diagnostic.to_record()


def diagnose_k(scores: pd.DataFrame, gene_count: int) -> KDiagnostic:
    """Apply the selection rules to the table from `score_partitions`; the first match decides."""
    ks, unexplained = scores["k"].to_numpy(), 1 - scores["explained"].to_numpy()
    max_k = int(ks[-1])
    at_noise_level = scores["at_noise_level"].to_numpy()
    has_small_gain = scores["has_small_gain"].to_numpy()

    def find_first_k(condition: np.ndarray) -> int:
        return int(ks[np.argmax(condition)])

    is_exact = unexplained < 1e-9
    if is_exact.any() and (k := find_first_k(is_exact)) <= max(gene_count // 2, 1):
        return KDiagnostic(k, KCriterion.DISTINCT_PROFILES)
    if gene_count <= 2 * _MIN_GENES_PER_GROUP:
        has_single_shapes = scores["shape_residual"].to_numpy() <= _MAX_SHAPE_RESIDUAL
        k = find_first_k(at_noise_level | has_single_shapes | (ks == max_k))
        return KDiagnostic(k, KCriterion.TOO_FEW_GENES)

    k = find_first_k(at_noise_level | has_small_gain | (ks >= min(int(gene_count**0.5), max_k)))
    # Smaller groups, as in a qPCR panel, are allowed if needed to reach the noise level.
    max_group_count = max(
        gene_count // _MIN_GENES_PER_GROUP, min(find_first_k(at_noise_level), gene_count // 2)
    )
    if groups := _find_separated_groups(scores[ks <= max_group_count], max_k):
        # A larger k may still be useful, to divide a shape into strong and weak responses.
        larger_ks = (k,) if k > groups.k else ()
        alternative_ks = tuple(dict.fromkeys(larger_ks + groups.alternative_ks))[:2]
        return replace(groups, alternative_ks=alternative_ks)

    if at_noise_level[k - 1]:
        criterion = KCriterion.CONTINUUM_NOISE_LEVEL
    elif has_small_gain[k - 1]:
        criterion = KCriterion.CONTINUUM_SMALL_GAIN
    elif k == max_k < gene_count:
        criterion = KCriterion.CONTINUUM_MAX_K
    else:
        criterion = KCriterion.CONTINUUM_GENE_COUNT
    return KDiagnostic(
        k,
        criterion,
        _find_elbows(ks, unexplained, k),
        explained=float(1 - unexplained[k - 1]),
        gain=float(scores["gain"][k - 1]),
    )


def _find_separated_groups(scores: pd.DataFrame, max_k: int) -> KDiagnostic | None:
    """Return the largest k with separated clusters, or else the smallest with one shape each."""
    ks, separation = scores["k"], scores["separation"].fillna(_MIN_SHAPE_SEPARATION)
    at_noise_level, shape_residual = scores["at_noise_level"], scores["shape_residual"]
    has_single_shapes = shape_residual <= _MAX_SHAPE_RESIDUAL
    is_sufficient = has_single_shapes | at_noise_level | (-scores["explained"].diff(-1) < _MIN_GAIN)
    # After the noise level is reached, a much smaller separation of a few genes is due to chance.
    chance_threshold = separation.where(at_noise_level, 0).cummax() / 2
    separated_ks = ks[(separation >= MIN_SEPARATION) & (separation >= chance_threshold)].tolist()
    candidates = [k for k in separated_ks if k >= _MIN_GROUP_COUNT or is_sufficient[k - 1]]
    if not candidates:
        # The residual falls gradually in a continuum, but abruptly at the true number of shapes.
        was_large = shape_residual.shift(fill_value=1) >= 2 * _MAX_SHAPE_RESIDUAL
        is_shape_count = has_single_shapes & was_large & (separation >= _MIN_SHAPE_SEPARATION)
        candidates = ks[is_shape_count].tolist()[:1]
    if not candidates:
        return None
    if (k := max(candidates)) == 1:
        return KDiagnostic(1, KCriterion.SINGLE_SHAPE)
    return KDiagnostic(
        k,
        KCriterion.SEPARATED_GROUPS if k < max_k else KCriterion.SEPARATED_GROUPS_AT_MAX_K,
        tuple(other_k for other_k in reversed(separated_ks) if other_k != k)[:2],
        separation=float(separation[k - 1]),
    )


def _find_elbows(ks: np.ndarray, unexplained: Floats, k: int) -> tuple[int, ...]:
    """Return the values in [k / 2, k) and (k, 2k] after which the gain falls most sharply."""
    gains = np.maximum(-np.diff(unexplained), 1e-12)
    inner_ks, gain_ratios = ks[1:-1], gains[:-1] / gains[1:]
    masks = ((inner_ks < k) & (2 * inner_ks >= k), (inner_ks > k) & (inner_ks <= 2 * k))
    return tuple(int(inner_ks[mask][gain_ratios[mask].argmax()]) for mask in masks if mask.any())


def fit_partitions_by_k(data: WeightedPoints, max_k: int) -> dict[int, ClusterMoments]:
    """Return a soft k-means partition for each k from 1 to `max_k`.

    Each is the better of two fits: one initialised by merging two clusters at k + 1, starting from
    Ward's clusters at `max_k`, and one by splitting a cluster at k − 1.
    """
    partition = ClusterMoments.from_ward_tree(data, max_k)
    partitions_by_k = {}
    for k in range(max_k, 0, -1):
        centres = merge_centres(partition.means, partition.sizes, k)
        partitions_by_k[k] = partition = _fit_partition(data, centres, partition)
    for k in range(2, max_k + 1):
        previous = partitions_by_k[k - 1]
        gains, offsets = previous.propose_splits()
        split_index = int(gains.argmax())
        centres = split_centre(previous.means, split_index, offsets[split_index])
        partition = _fit_partition(data, centres, previous)
        if partition.sum_of_squares < partitions_by_k[k].sum_of_squares:
            partitions_by_k[k] = partition
    return dict(sorted(partitions_by_k.items()))


def _fit_partition(
    data: WeightedPoints, centres: np.ndarray, previous: ClusterMoments
) -> ClusterMoments:
    """Run soft k-means from `centres`, with a temperature and tolerance scaled to `previous`."""
    temperature = _RELATIVE_TEMPERATURE * previous.sum_of_squares / previous.sizes.sum()
    tolerance = _RELATIVE_TOLERANCE * previous.sum_of_squares
    solution = data.fit_soft_kmeans(centres, temperature, _MAX_ITERATIONS, tolerance)
    return ClusterMoments.from_centres(data, solution.centres)


def score_partitions(
    partitions_by_k: dict[int, ClusterMoments], noise_sum_of_squares: float
) -> pd.DataFrame:
    """Compute the statistics from which k is chosen.

    Parameters
    ----------
    partitions_by_k : dict
        From `fit_partitions_by_k`. The origin of the points must represent no response.
    noise_sum_of_squares : float
        The part of the total sum of squares that is attributed to noise.

    Returns
    -------
    DataFrame
        One row per k. Besides `SAVED_SCORE_COLUMNS`, it has the flags ``has_small_gain`` and
        ``at_noise_level``, and ``shape_residual``: the fraction of the uncentred sum of squares
        that cluster means, amplitudes and noise do not explain.
    """
    ks, partitions = np.array(list(partitions_by_k)), partitions_by_k.values()
    (grand_mean,), (total_weight,), _ = partitions_by_k[1]
    residuals = np.array([partition.sum_of_squares for partition in partitions])
    centred_total = residuals[0]
    uncentred_total = centred_total + total_weight * np.square(grand_mean).sum()
    unexplained = residuals / (centred_total or 1)
    gains = _smooth_gains(unexplained)
    # If all genes respond in one direction, the centred total is small relative to the response.
    min_gain = _MIN_GAIN * max(centred_total, uncentred_total / 2)
    noise = noise_sum_of_squares * np.maximum(1 - ks / total_weight, 0)
    amplitude = np.array([_compute_amplitude_sum_of_squares(partition) for partition in partitions])
    # Noise along the direction of a cluster's mean is already counted as amplitude.
    orthogonal_noise = (1 - 1 / len(grand_mean)) * noise
    return pd.DataFrame(
        {
            "k": ks,
            "explained": 1 - unexplained,
            "gain": gains,
            "has_small_gain": gains * centred_total < min_gain,
            "separation": [partition.compute_separation() for partition in partitions],
            "at_noise_level": residuals <= _NOISE_MARGIN * noise,
            "shape_residual": (residuals - amplitude - orthogonal_noise) / (uncentred_total or 1),
        }
    )


def _compute_amplitude_sum_of_squares(partition: ClusterMoments) -> float:
    """Return the within-cluster sum of squares that is due to scaled copies of the mean profile."""
    means, sizes, scatters = partition
    squared_norms = np.square(means).sum(axis=1)
    projected = np.einsum("ki,kij,kj->k", means, scatters, means) / (squared_norms + 1e-300)
    return float(np.minimum(projected, _MAX_AMPLITUDE_VARIANCE * sizes * squared_norms).sum())


def _smooth_gains(unexplained: Floats) -> Floats:
    """Return the decrease in `unexplained` from each k to k + 1, smoothed over k.

    Local linear regression of log(unexplained) on log(k) keeps one partition from deciding k.
    """
    if len(unexplained) < 2:
        return np.zeros(len(unexplained))
    ks = np.arange(1, len(unexplained) + 1)
    x, y, midpoints = np.log(ks), np.log(np.maximum(unexplained, 1e-12)), np.log(ks + 0.5)
    weights = np.exp(-0.5 * np.square((x - midpoints[:, None]) / _GAIN_BANDWIDTH)) / ks
    weights /= weights.sum(axis=1, keepdims=True)
    offsets = x - (weights @ x)[:, None]
    slopes = (weights * offsets) @ y / (weights * offsets**2).sum(axis=1)
    fitted = weights @ y + slopes * (midpoints - weights @ x)
    return np.maximum(-slopes, 0) * np.exp(fitted) / (ks + 0.5)
