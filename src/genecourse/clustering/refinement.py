"""Refine k clusters by a genetic search over soft k-means solutions.

Agglomerative clustering, and k-means from a single start, converge to one of many local optima, and
a small change in the data selects a different one. The global optimum is much more stable. Soft
memberships remove shallow local optima, and crossover and mutation escape from the others.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from genecourse.arrays import Floats, Floats32, Ints
from genecourse.clustering.kmeans import (
    MIN_SEPARATION,
    SPLIT_VARIANCE_FRACTION,
    ClusterMoments,
    KMeansSolution,
    WeightedPoints,
    compute_squared_distances,
    find_nearest_centres,
    merge_centres,
    split_centre,
    subsample_points,
)
from genecourse.clustering.trees import build_ward_tree
from genecourse.hierarchy.partitions import cut_tree
from genecourse.runtime.resources import map_in_parallel, track_progress

# Soft k-means temperature, relative to a cluster's variance along its first principal axis. Two
# centres in one cluster collapse into one at about 2.
_RELATIVE_TEMPERATURE = 0.8
_SCREENING_ITERATIONS = 25
_MAX_ITERATIONS = 150
_RELATIVE_TOLERANCE = 1e-6
_OPERATIONS_PER_ITERATION = 7_000_000

_START_COUNT = 16
_POPULATION_SIZE = 6
_OFFSPRING_COUNT = 8
_FINAL_SOLUTION_COUNT = 4
_GENERATIONS_PER_CENTRE = 1.5
_MAX_GENERATIONS = 24
_MAX_SEARCH_K = 100
# An offspring is not optimised beyond the screening iterations if its free energy exceeds the best
# by this fraction of the sum of squares.
_SCREENING_MARGIN = 0.003
# Two solutions are duplicates if their centres match within this fraction of the squared distance
# from each centre to its nearest neighbour.
_DUPLICATE_TOLERANCE = 0.1

# Below this mean silhouette, the data are not tested for well-separated groups.
_MIN_SILHOUETTE = 0.5
_MAX_WARD_COMPARISON_GENES = 2_000


class RefinedClusters(NamedTuple):
    """The best partition found, and the near-optimal alternatives to it.

    Attributes
    ----------
    labels : ndarray of shape (n_genes,)
        0-based cluster labels.
    alternative_centres : ndarray of shape (n_alternatives, k, n_axes)
        The centres of the next best solutions.
    """

    labels: Ints
    alternative_centres: Floats


def refine_clusters(
    points: Floats,
    weights: Floats,
    k: int,
    initial_centres: Floats | None,
    compare_with_ward: bool,
) -> RefinedClusters:
    """Partition `points` into k clusters.

    Parameters
    ----------
    points : ndarray of shape (n_genes, n_axes)
    weights : ndarray of shape (n_genes,)
        The weight of each gene in fitting the centres.
    k : int
        The number of clusters.
    initial_centres : ndarray of shape (k, n_axes) or None
        The first start of the search. None uses the means of Ward's clusters.
    compare_with_ward : bool
        On small data, fall back to unweighted hard k-means if the sum of squares would exceed that
        of Ward's clusters. Outliers may then form their own clusters.
    """
    data = subsample_points(points, weights, compute_sample_size(k, points.shape[1]))
    if initial_centres is None:
        initial_centres = ClusterMoments.from_ward_tree(data, k).means
    centres, *others = (solution.centres for solution in _search_solutions(data, initial_centres))
    alternatives = np.array(others, dtype=np.float64).reshape(-1, *centres.shape)
    if k > 1 and (group_centres := _find_separated_centres(data, centres)) is not None:
        if group_centres is not centres:
            centres, alternatives = group_centres, alternatives[:0]
    elif k > 1 and compare_with_ward and len(points) <= _MAX_WARD_COMPARISON_GENES:
        centres = _refit_if_worse_than_ward(WeightedPoints(points), centres)
    labels = find_nearest_centres(points, centres)
    if len(np.unique(labels)) < k:  # There are barely more distinct profiles than clusters.
        return RefinedClusters(cut_tree(build_ward_tree(points), k) - 1, alternatives[:0])
    return RefinedClusters(labels, alternatives)


def compute_sample_size(k: int, axis_count: int) -> int:
    """Return the number of genes to fit k centres to, which bounds the cost of an iteration."""
    return max(_OPERATIONS_PER_ITERATION // (k * (axis_count + 8)), 5_000, 10 * k)


def compute_temperatures(data: WeightedPoints, centre_sets: Sequence[Floats | Floats32]) -> Floats:
    """Return a soft k-means temperature per point, proportional to the variance of its cluster.

    Variances are geometric means over `centre_sets`, capped at their weighted median. A single
    temperature would collapse the centres of dense regions before it affected diffuse clusters.
    """

    def compute_log_variances(centres: Floats | Floats32) -> Floats:
        labels = find_nearest_centres(data.points, centres)
        moments = ClusterMoments.from_labels(data, labels, len(centres))
        gains, _ = moments.propose_splits()
        return np.log(gains / SPLIT_VARIANCE_FRACTION / np.maximum(moments.sizes, 1) + 1e-9)[labels]

    variances = np.exp(np.mean(map_in_parallel(compute_log_variances, centre_sets), axis=0))
    median = np.quantile(variances, 0.5, weights=data.weights, method="inverted_cdf")
    return _RELATIVE_TEMPERATURE * np.minimum(variances, median)


def _search_solutions(data: WeightedPoints, initial_centres: Floats) -> list[KMeansSolution]:
    """Run the genetic search, and return its best distinct solutions by increasing free energy.

    The search has a fixed seed, so the clusters do not depend on the user's `seed`.
    """
    k, rng = len(initial_centres), np.random.default_rng(0)
    sum_of_squares = ClusterMoments.from_centres(data, initial_centres).sum_of_squares
    tolerance = _RELATIVE_TOLERANCE * sum_of_squares
    low_temperature = 0.05 * sum_of_squares / data.weights.sum()
    if k > _MAX_SEARCH_K or k == 1:
        return [
            data.fit_soft_kmeans(initial_centres, low_temperature / 10, _MAX_ITERATIONS, tolerance)
        ]

    def fit_start(centres: Floats) -> Floats32:
        return data.fit_soft_kmeans(centres, low_temperature, 40, 10 * tolerance).centres

    random_starts = [_sample_initial_centres(data, k, rng) for _ in range(_START_COUNT - 1)]
    starts = map_in_parallel(fit_start, [initial_centres, *random_starts])
    temperatures = compute_temperatures(data, starts)

    def fit_candidate(centres: Floats | Floats32, max_energy: float = np.inf) -> KMeansSolution:
        solution = data.fit_soft_kmeans(centres, temperatures, _SCREENING_ITERATIONS, tolerance)
        if solution.free_energy > max_energy:
            return solution
        return data.fit_soft_kmeans(solution.centres, temperatures, _MAX_ITERATIONS, tolerance)

    def fit_offspring(parents: list[KMeansSolution], rng: np.random.Generator) -> KMeansSolution:
        max_energy = parents[0].free_energy + _SCREENING_MARGIN * sum_of_squares
        return fit_candidate(_generate_offspring(data, parents, rng), max_energy)

    def fit_to_convergence(solution: KMeansSolution) -> KMeansSolution:
        return data.fit_soft_kmeans(
            solution.centres, temperatures, 4 * _MAX_ITERATIONS, tolerance / 100
        )

    population = _select_population(map_in_parallel(fit_candidate, starts))
    generation_count = int(np.clip(_GENERATIONS_PER_CENTRE * k, 4, _MAX_GENERATIONS))
    with track_progress("Refining clusters", generation_count) as advance:
        for _ in range(generation_count):
            offspring = map_in_parallel(
                partial(fit_offspring, population), rng.spawn(_OFFSPRING_COUNT)
            )
            population = _select_population(population + offspring)
            advance(1)
    return _select_population(
        map_in_parallel(fit_to_convergence, population[:_FINAL_SOLUTION_COUNT])
    )


def _sample_initial_centres(data: WeightedPoints, k: int, rng: np.random.Generator) -> Floats:
    """Sample k points as in k-means++, with probability proportional to the unsquared distance."""
    points = data.points
    rows, min_distances = [], np.full(len(data), 1e6)
    squared_norms = np.einsum("ij,ij->i", points, points)
    for uniform in rng.random(k):
        cumulative = np.cumsum(np.sqrt(np.maximum(min_distances, 1e-12)) * data.weights)
        rows.append(row := int(np.searchsorted(cumulative, uniform * cumulative[-1])))
        distances = squared_norms + squared_norms[row] - 2 * points @ points[row]
        min_distances = np.minimum(min_distances, distances)
    return points[rows].astype(np.float64)


def _generate_offspring(
    data: WeightedPoints, parents: list[KMeansSolution], rng: np.random.Generator
) -> Floats:
    """Return new centres by crossover or by mutation.

    Crossover pools the centres of two parents and merges them down to k. Mutation splits one
    cluster of a parent and deletes another.
    """
    first, second = (parents[index].centres for index in rng.integers(len(parents), size=2))
    k = len(first)
    if first is not second and rng.random() < 0.5:
        pooled = ClusterMoments.from_centres(data, np.vstack([first, second]))
        return merge_centres(pooled.means, pooled.sizes, k)
    moments = ClusterMoments.from_centres(data, first)
    gains, offsets = moments.propose_splits()
    split_index = int(rng.choice(k, p=(gains + 1e-12) / (gains + 1e-12).sum()))
    deleted_index = (split_index + rng.integers(1, k)) % k
    centres = split_centre(moments.means, split_index, offsets[split_index])
    return np.delete(centres, deleted_index, axis=0)


def _select_population(solutions: list[KMeansSolution]) -> list[KMeansSolution]:
    """Return the solutions of lowest free energy, without duplicates, to preserve diversity."""
    population: list[KMeansSolution] = []
    for solution in sorted(solutions, key=lambda solution: solution.free_energy):
        centres, k = solution.centres, len(solution.centres)
        all_centres = np.vstack([centres, *(member.centres for member in population)])
        distances = compute_squared_distances(centres, all_centres).reshape(k, -1, k)
        neighbour_distances = np.partition(distances[:, 0], 1, axis=1)[:, 1:2]
        is_unmatched = distances[:, 1:].min(axis=2) > _DUPLICATE_TOLERANCE * neighbour_distances
        if is_unmatched.any(axis=0).all():
            population.append(solution)
        if len(population) == _POPULATION_SIZE:
            break
    return population


def _find_separated_centres(data: WeightedPoints, centres: Floats32) -> Floats32 | None:
    """Return the centres of k well-separated groups, or None if the data have none.

    Least squares prefers splitting a large group to isolating a group of two genes. The published
    CGR tree has the opposite bias, so its cut is a second candidate.
    """
    if _compute_silhouette(data, centres) < _MIN_SILHOUETTE:
        return None
    cgr_means = ClusterMoments.from_ward_tree(data, len(centres), squared=True).means
    cgr_centres = data.fit_soft_kmeans(cgr_means, 0, 20, 0).centres
    separated = [
        candidate
        for candidate in (centres, cgr_centres)
        if ClusterMoments.from_centres(data, candidate).compute_separation() >= MIN_SEPARATION
    ]
    return max(separated, key=partial(_compute_silhouette, data), default=None)


def _refit_if_worse_than_ward(data: WeightedPoints, centres: Floats32) -> Floats32:
    """Return `centres` if their sum of squares is below Ward's, and else a hard k-means fit.

    With few genes, the bias from soft memberships and weights can exceed the gain from refinement.
    """
    ward = ClusterMoments.from_ward_tree(data, len(centres))
    if ClusterMoments.from_centres(data, centres).sum_of_squares < ward.sum_of_squares:
        return centres
    tolerance = 1e-9 * ward.sum_of_squares
    solutions = (data.fit_soft_kmeans(start, 0, 100, tolerance) for start in (centres, ward.means))
    return min(solutions, key=lambda solution: solution.sum_of_squares).centres


def _compute_silhouette(data: WeightedPoints, centres: np.ndarray) -> float:
    """Return the mean simplified silhouette, which uses distances to centres, not to members."""
    squared_distances = compute_squared_distances(data.points, centres)
    first, second = np.sqrt(np.partition(squared_distances, 1, axis=1)[:, :2]).T
    return float(np.average(1 - first / np.maximum(second, 1e-12), weights=data.weights))
