"""Weighted soft k-means: its kernel, cluster moments, split and merge moves, and gene weights.

The kernel works on blocks of 64 points, stored as blocks × (axes + 1) × 64. The last row of each
block is all ones, so that one loop sums both the coordinates and the weights. The order of
summation is fixed, so results are reproducible.
"""

from typing import NamedTuple, Self

import numpy as np

from genecourse.arrays import Floats, Floats32, Ints
from genecourse.clustering.trees import build_ward_tree
from genecourse.hierarchy.partitions import cut_tree
from genecourse.runtime.jit import helper, kernel
from genecourse.runtime.resources import split_range
from genecourse.runtime.simd import (
    broadcast_scalar,
    load_lanes,
    multiply_add,
    reduce_sum,
    select_max,
    select_min,
    store_lanes,
)

# The fraction of the variance of a normal distribution that a split at its mean explains.
SPLIT_VARIANCE_FRACTION = 2 / np.pi
# The separation, in standard deviations, from which clusters count as distinct groups. The two
# halves of a normal distribution have 2.7, and those of a uniform distribution 3.5.
MIN_SEPARATION = 4.0

_BLOCK_SIZE = 64
_LANE_COUNT = 16  # Partial sums per accumulator: a quarter of a block.
_MOMENTUM = 0.8
# Shrinkage of each scatter matrix towards the pooled one, in genes.
_PRIOR_GENE_COUNT = 4

_MIN_SELECTION_WEIGHT = 0.1
_ISOLATION_NEIGHBOUR_COUNT = 4
# Only the points furthest from the mean are tested for isolation, or searched for neighbours.
_ISOLATION_CANDIDATE_COUNT = 400
_ISOLATION_REFERENCE_COUNT = 4000


@helper
def _compute_memberships(
    block: Floats32, centres: Floats32, temperatures: Floats32, memberships: Floats32
) -> None:
    """Write exp(−(distance − min_distance) / temperature) for each centre to `memberships`.

    Distances are squared. Row k receives the sum over the centres, and row k + 1 `min_distance`.
    """
    k, axis_count = centres.shape
    min_distance = broadcast_scalar(np.float32(np.inf), _BLOCK_SIZE)
    for centre in range(k):
        distance = broadcast_scalar(np.float32(0), _BLOCK_SIZE)
        for axis in range(axis_count):
            difference = load_lanes(block, (axis, 0), _BLOCK_SIZE) - centres[centre, axis]
            distance = multiply_add(difference, difference, distance)
        store_lanes(memberships, (centre, 0), distance)
        min_distance = select_min(distance, min_distance)
    normaliser = broadcast_scalar(np.float32(0), _BLOCK_SIZE)
    exponent_scale = (-1 / 64) / load_lanes(temperatures, 0, _BLOCK_SIZE)
    for centre in range(k):
        # (1 − x / 64)⁶⁴ approximates exp(−x). The lower bound avoids slow subnormal numbers.
        excess = load_lanes(memberships, (centre, 0), _BLOCK_SIZE) - min_distance
        membership = select_max(multiply_add(excess, exponent_scale, 1.0), 0.65)
        for _ in range(6):
            membership = membership * membership
        store_lanes(memberships, (centre, 0), membership)
        normaliser = normaliser + membership
    store_lanes(memberships, (k, 0), normaliser)
    store_lanes(memberships, (k + 1, 0), min_distance)


@helper
def _accumulate_block(
    block: Floats32, weights: Floats32, memberships: Floats32, sums: Floats32
) -> None:
    """Normalise and weight `memberships` in place, and add the weighted coordinates to `sums`."""
    k = len(sums)
    scale = load_lanes(weights, 0, _BLOCK_SIZE) / load_lanes(memberships, (k, 0), _BLOCK_SIZE)
    for centre in range(k):
        store_lanes(
            memberships, (centre, 0), load_lanes(memberships, (centre, 0), _BLOCK_SIZE) * scale
        )
        first = load_lanes(memberships, (centre, 0), _LANE_COUNT)
        second = load_lanes(memberships, (centre, 16), _LANE_COUNT)
        third = load_lanes(memberships, (centre, 32), _LANE_COUNT)
        fourth = load_lanes(memberships, (centre, 48), _LANE_COUNT)
        for axis in range(len(block)):
            accumulator = load_lanes(sums, (centre, axis, 0), _LANE_COUNT)
            accumulator = multiply_add(
                first, load_lanes(block, (axis, 0), _LANE_COUNT), accumulator
            )
            accumulator = multiply_add(
                second, load_lanes(block, (axis, 16), _LANE_COUNT), accumulator
            )
            accumulator = multiply_add(
                third, load_lanes(block, (axis, 32), _LANE_COUNT), accumulator
            )
            accumulator = multiply_add(
                fourth, load_lanes(block, (axis, 48), _LANE_COUNT), accumulator
            )
            store_lanes(sums, (centre, axis, 0), accumulator)


@kernel
def _run_soft_kmeans(
    blocks: Floats32,
    weights: Floats32,
    temperatures: Floats32,
    max_iterations: int,
    tolerance: float,
    centres: Floats32,
    velocity: Floats32,
    memberships: Floats32,
    sums: Floats32,
    objectives: Floats,
) -> None:
    """Update `centres` in place until an iteration improves the objective by under `tolerance`.

    Momentum speeds up convergence where the objective is nearly flat, as on continuous data, and is
    reset whenever it opposes the update. `objectives` receives the sum of squares and the free
    energy. `velocity` must be zero; `memberships` and `sums` are scratch buffers.
    """
    k, axis_count = centres.shape
    for _ in range(max_iterations):
        for centre in range(k):
            for axis in range(axis_count + 1):
                store_lanes(sums, (centre, axis, 0), broadcast_scalar(np.float32(0), _LANE_COUNT))
        for block in range(len(blocks)):
            _compute_memberships(blocks[block], centres, temperatures[block], memberships)
            _accumulate_block(blocks[block], weights[block], memberships, sums)
        improvement = alignment = 0.0
        for centre in range(k):
            cluster_weight = reduce_sum(load_lanes(sums, (centre, axis_count, 0), _LANE_COUNT))
            for axis in range(axis_count):
                mean = reduce_sum(load_lanes(sums, (centre, axis, 0), _LANE_COUNT)) / cluster_weight
                update = mean - centres[centre, axis]
                sums[centre, axis, 0] = update
                improvement += cluster_weight * update * update
                alignment += cluster_weight * update * velocity[centre, axis]
        momentum = _MOMENTUM if alignment > 0 and improvement >= tolerance else 0.0
        for centre in range(k):
            for axis in range(axis_count):
                velocity[centre, axis] = momentum * velocity[centre, axis] + sums[centre, axis, 0]
                centres[centre, axis] += velocity[centre, axis]
        if improvement < tolerance:
            break
    sum_of_squares = softmin_correction = 0.0
    for block in range(len(blocks)):
        _compute_memberships(blocks[block], centres, temperatures[block], memberships)
        for point in range(_BLOCK_SIZE):
            weight, temperature = weights[block, point], temperatures[block, point]
            sum_of_squares += weight * memberships[k + 1, point]
            softmin_correction += weight * temperature * np.log(memberships[k, point])
    objectives[0], objectives[1] = sum_of_squares, sum_of_squares - softmin_correction


class KMeansSolution(NamedTuple):
    """The result of soft k-means.

    Attributes
    ----------
    centres : ndarray of shape (k, n_axes)
    sum_of_squares : float
        The weighted sum of squared distances to the nearest centre.
    free_energy : float
        The soft k-means objective: the same sum with a soft minimum over the centres.
    """

    centres: Floats32
    sum_of_squares: float
    free_energy: float


class WeightedPoints:
    """Points of roughly unit scale, each representing `weights` genes, laid out for the kernel."""

    def __init__(self, points: Floats | Floats32, weights: Floats | None = None) -> None:
        point_count, axis_count = points.shape
        self.points = np.ascontiguousarray(points, dtype=np.float32)
        self.weights = np.ones(point_count) if weights is None else weights
        capacity = -(-point_count // _BLOCK_SIZE) * _BLOCK_SIZE
        padded = np.ones((capacity, axis_count + 1), np.float32)
        padded[:point_count, :axis_count] = points
        self._blocks = padded.reshape(-1, _BLOCK_SIZE, axis_count + 1).transpose(0, 2, 1).copy()
        self._block_weights = self._pad_to_blocks(self.weights, 0)

    def __len__(self) -> int:
        return len(self.points)

    def fit_soft_kmeans(
        self,
        initial_centres: Floats | Floats32,
        temperature: Floats | float,
        max_iterations: int,
        tolerance: float,
    ) -> KMeansSolution:
        """Run soft k-means until an iteration lowers the free energy by less than `tolerance`.

        `temperature` is a scalar or one value per point; 0 gives hard k-means.
        """
        centres = np.array(initial_centres, dtype=np.float32, order="C")
        k, axis_count = centres.shape
        objectives = np.zeros(2)
        _run_soft_kmeans(
            self._blocks,
            self._block_weights,
            self._pad_to_blocks(np.maximum(temperature, 1e-12), 1),
            max_iterations,
            float(tolerance),
            centres,
            np.zeros_like(centres),
            np.empty((k + 2, _BLOCK_SIZE), np.float32),
            np.empty((k, axis_count + 1, _LANE_COUNT), np.float32),
            objectives,
        )
        return KMeansSolution(centres, *objectives.tolist())

    def _pad_to_blocks(self, values: Floats | float, padding: float) -> Floats32:
        blocks = np.full((len(self._blocks), _BLOCK_SIZE), padding, np.float32)
        blocks.ravel()[: len(self)] = values
        return blocks


class ClusterMoments(NamedTuple):
    """The weighted moments of each cluster of a partition. Those of an empty cluster are 0.

    Attributes
    ----------
    means : ndarray of shape (k, n_axes)
    sizes : ndarray of shape (k,)
        Sums of weights.
    scatters : ndarray of shape (k, n_axes, n_axes)
        Scatter matrices about the means.
    """

    means: Floats
    sizes: Floats
    scatters: Floats

    @classmethod
    def from_labels(cls, data: WeightedPoints, labels: Ints, k: int) -> Self:
        """Compute the moments of the clusters given by 0-based `labels`."""
        order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")
        stops = np.cumsum(np.bincount(labels, minlength=k)).tolist()
        points, weights = data.points[order].astype(np.float64), data.weights[order]
        axis_count = points.shape[1]
        means, scatters = np.zeros((k, axis_count)), np.zeros((k, axis_count, axis_count))
        for cluster, (start, stop) in enumerate(zip([0, *stops], stops, strict=False)):
            if stop > start:
                members, member_weights = points[start:stop], weights[start:stop]
                means[cluster] = member_weights @ members / member_weights.sum()
                residuals = members - means[cluster]
                scatters[cluster] = (residuals.T * member_weights) @ residuals
        return cls(means, np.bincount(labels, data.weights, k).astype(np.float64), scatters)

    @classmethod
    def from_centres(cls, data: WeightedPoints, centres: Floats | Floats32) -> Self:
        """Compute the moments of the points nearest to each centre."""
        return cls.from_labels(data, find_nearest_centres(data.points, centres), len(centres))

    @classmethod
    def from_ward_tree(cls, data: WeightedPoints, k: int, squared: bool = False) -> Self:
        """Compute the moments of k Ward clusters. See `build_ward_tree` for `squared`."""
        tree = build_ward_tree(data.points.astype(np.float64), squared)
        return cls.from_labels(data, cut_tree(tree, k) - 1, k)

    @property
    def sum_of_squares(self) -> float:
        """The total within-cluster sum of squares."""
        return float(np.einsum("kii->", self.scatters))

    def compute_separation(self) -> float:
        """Return the minimum distance between two means, in pooled standard deviations.

        The standard deviation is measured along the line between the two means. The result is NaN
        for one cluster, and 0 if a cluster is empty.
        """
        means, sizes, scatters = self
        if len(means) < 2:
            return np.nan
        if not sizes.all():
            return 0.0
        # Shrinkage keeps the variance of a very small cluster from being underestimated.
        degrees_of_freedom = sizes - 1 + _PRIOR_GENE_COUNT
        pooled_covariance = scatters.sum(axis=0) / max(sizes.sum() - len(sizes), 1)
        scatters = scatters + _PRIOR_GENE_COUNT * pooled_covariance
        differences = means[:, None] - means
        distances = np.square(differences).sum(axis=2)
        projected = ((differences @ scatters) * differences).sum(axis=2)
        projected /= np.maximum(distances, 1e-300)
        variances = (projected + projected.T) / np.add.outer(degrees_of_freedom, degrees_of_freedom)
        # Sampling error inflates the distance between means. The bias is doubled because the
        # clusters were optimised on the same data.
        bias = 2 * np.einsum("kii->k", scatters) / degrees_of_freedom / sizes
        ratios = np.maximum(distances - np.add.outer(bias, bias), 0) / np.maximum(variances, 1e-12)
        return float(np.sqrt(ratios[np.triu_indices(len(means), 1)].min()))

    def propose_splits(self) -> tuple[Floats, Floats]:
        """Estimate the effect of splitting each cluster along its first principal axis.

        Returns
        -------
        gains : ndarray of shape (k,)
            The expected decrease in the sum of squares.
        offsets : ndarray of shape (k, n_axes)
            The new centres are ``means + offsets`` and ``means - offsets``.
        """
        # Power iteration, from a deterministic starting vector.
        product = self.scatters.sum(axis=2) + np.einsum("kii->ki", self.scatters) * 0.37
        for _ in range(12):
            direction = product / (np.linalg.norm(product, axis=1, keepdims=True) + 1e-300)
            product = (self.scatters @ direction[:, :, None])[:, :, 0]
        gains = SPLIT_VARIANCE_FRACTION * np.linalg.norm(product, axis=1)
        return gains, direction * np.sqrt(gains / np.maximum(self.sizes, 1e-9))[:, None]


def compute_squared_distances(points: Floats | Floats32, centres: Floats | Floats32) -> Floats:
    """Return the points × centres matrix of squared Euclidean distances."""
    centres = centres.astype(np.float64)
    distances = points @ (-2 * centres.T)
    distances += np.square(centres).sum(axis=1)
    distances += np.square(points, dtype=np.float64).sum(axis=1)[:, None]
    return np.maximum(distances, 0, out=distances)


def find_nearest_centres(points: Floats | Floats32, centres: Floats | Floats32) -> Ints:
    """Return the index of the nearest centre to each point."""
    transposed: np.ndarray = np.ascontiguousarray(centres.T, dtype=points.dtype)
    half_squared_norms = np.einsum("ij,ij->j", transposed, transposed) / 2
    labels = np.empty(len(points), np.int64)
    for start, stop in split_range(len(points), 1 + 2**17 // len(centres)):
        scores = points[start:stop] @ transposed
        scores -= half_squared_norms
        labels[start:stop] = scores.argmax(axis=1)
    return labels


def split_centre(centres: Floats, index: int, offset: Floats) -> Floats:
    """Return `centres` with centre `index` moved by −`offset`, and a new last one at +`offset`."""
    new_centres = np.vstack([centres, centres[index] + offset])
    new_centres[index] -= offset
    return new_centres


def merge_centres(centres: Floats, sizes: Floats, k: int) -> Floats:
    """Merge weighted centres by Ward's criterion until k remain."""
    sizes = 1 + sizes * 1e9 / sizes.sum()  # The tree requires sizes >= 1, even for empty clusters.
    indicators = cut_tree(build_ward_tree(centres, sizes=sizes), k) == np.arange(1, k + 1)[:, None]
    return (indicators * sizes) @ centres / (indicators @ sizes)[:, None]


def sample_rows(points: Floats, weights: Floats, sample_size: int) -> tuple[Ints, Floats]:
    """Return about `sample_size` row indices and their inverse-probability weights.

    Points far from the mean are more likely to be included. Sampling is systematic, so `points`
    must be in pseudo-random order.
    """
    if len(points) <= sample_size:
        return np.arange(len(points)), weights
    squared_norms = np.square(points - points.mean(axis=0)).sum(axis=1)
    importance = weights * (squared_norms + squared_norms.mean() + 1e-30)
    probabilities = np.zeros(len(points))
    for _ in range(4):  # Redistribute the probability that clipping at 1 removes.
        unclipped = probabilities < 1
        remaining_count = sample_size - np.count_nonzero(~unclipped)
        probabilities[unclipped] = np.minimum(
            importance[unclipped] * remaining_count / importance[unclipped].sum(), 1
        )
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(probabilities)), prepend=0))
    return rows, weights[rows] / probabilities[rows]


def subsample_points(points: Floats, weights: Floats, sample_size: int) -> WeightedPoints:
    """Return the points that `sample_rows` selects, with their new weights."""
    rows, weights = sample_rows(points, weights, sample_size)
    return WeightedPoints(points[rows], weights)


def compute_selection_weights(selection_probability: Floats) -> Floats:
    """Return a k-means weight per gene: ``2 * selection_probability - 1``, clipped to [0.1, 1].

    Genes near the significance threshold get low weights because their selection is unstable.
    Weights affect only the centres; every gene is then assigned to its nearest centre.
    """
    return np.clip(2 * selection_probability - 1, _MIN_SELECTION_WEIGHT, 1)


def compute_isolation_weights(points: Floats) -> Floats:
    """Return a k-means weight per gene that is below 1 for outliers, and 1 otherwise.

    The weight is inversely proportional to the squared distance to the fourth nearest neighbour,
    so that a few isolated genes do not get a centre of their own.
    """
    weights = np.ones(len(points))
    if len(points) <= 4 * _ISOLATION_NEIGHBOUR_COUNT:
        return weights
    squared_norms = np.square(points - points.mean(axis=0)).sum(axis=1)
    order = np.argsort(-squared_norms, kind="stable")
    candidates, references = order[:_ISOLATION_CANDIDATE_COUNT], order[:_ISOLATION_REFERENCE_COUNT]
    distances = compute_squared_distances(points[candidates], points[references])
    rank = _ISOLATION_NEIGHBOUR_COUNT  # Rank 0 is the point itself.
    neighbour_distances = np.partition(distances, rank, axis=1)[:, rank]
    threshold = max(float(np.median(neighbour_distances)), squared_norms.mean() / 2, 1e-300)
    weights[candidates] = threshold / np.maximum(neighbour_distances, threshold)
    return weights
