"""Estimate gene confidence and cluster stability by a parametric bootstrap of the experiment."""

from typing import NamedTuple

import numpy as np

from genecourse.arrays import Floats, Floats32, Ints
from genecourse.clustering.embedding import compute_asinh_factors
from genecourse.clustering.kmeans import (
    ClusterMoments,
    WeightedPoints,
    compute_isolation_weights,
    compute_selection_weights,
    find_nearest_centres,
    sample_rows,
)
from genecourse.clustering.refinement import compute_sample_size, compute_temperatures
from genecourse.runtime.resources import map_in_parallel, split_range, track_progress

RESAMPLE_COUNT = 50

# Genes sample their noise from a pool of vectors, which is faster than a vector for each gene.
_MAX_NOISE_POOL_SIZE = 4096
_MAX_ITERATIONS = 25


class PointNoiseModel(NamedTuple):
    """The measurement and imputation error of each embedded gene.

    Attributes
    ----------
    selection_probability : ndarray of shape (n_genes,)
        The probability that a repeated experiment would select the gene for clustering.
    noise_scales : ndarray of shape (n_genes,)
    noise_factor : ndarray of shape (n_factors, n_axes)
        The noise of a gene is ``noise_scale * standard_normals @ noise_factor``.
    imputed_rows, imputed_columns : ndarray of shape (n_imputed,)
        The indices of the imputed values.
    imputation_error_draws : ndarray of shape (n_draws, n_imputed)
        Draws of the error of each imputed value.
    imputation_projection : ndarray of shape (n_samples, n_axes)
        The linear map from a change in the values to a change in the point.
    """

    selection_probability: Floats
    noise_scales: Floats
    noise_factor: Floats
    imputed_rows: Ints
    imputed_columns: Ints
    imputation_error_draws: Floats32
    imputation_projection: Floats

    def sample_noise(self, rng: np.random.Generator) -> Floats32:
        """Return one genes × axes draw of the total error."""
        gene_count = len(self.noise_scales)
        pool_size = min(_MAX_NOISE_POOL_SIZE, 4 * gene_count)
        normals = rng.standard_normal((pool_size, len(self.noise_factor)))
        pool = (normals @ self.noise_factor).astype(np.float32)
        noise = pool.take(rng.integers(pool_size, size=gene_count), axis=0)
        noise *= self.noise_scales.astype(np.float32)[:, None]
        if len(self.imputed_rows):
            draws = self.imputation_error_draws
            coefficients = rng.standard_normal(len(draws)) / np.sqrt(len(draws))
            errors = np.zeros((gene_count, len(self.imputation_projection)), np.float32)
            errors[self.imputed_rows, self.imputed_columns] = (
                coefficients.astype(np.float32) @ draws
            )
            noise += errors @ self.imputation_projection.astype(np.float32)
        return noise


def run_bootstrap(
    linear_points: Floats,
    asinh_scale: float,
    noise_model: PointNoiseModel,
    refined_labels: Ints,
    labels: Ints,
    alternative_centres: Floats,
    seed: int,
) -> tuple[Floats, Floats]:
    """Recluster `RESAMPLE_COUNT` noisy copies of the data, and compare them with `labels`.

    Each resample first fits the refined clusters and then repeats any recut within them, so a recut
    does not change the scores of the other clusters.

    Parameters
    ----------
    linear_points : ndarray of shape (n_genes, n_axes)
        The points before the asinh transform, to which noise is added.
    asinh_scale : float
        The scale of that transform.
    noise_model : PointNoiseModel
    refined_labels, labels : ndarray of shape (n_genes,)
        0-based cluster labels before and after any recut.
    alternative_centres : ndarray of shape (n_alternatives, n_refined, n_axes)
        Other solutions, from which a resample starts if they fit it better.
    seed : int

    Returns
    -------
    confidence : ndarray of shape (n_genes,)
        The probability that the gene is selected again and assigned to the same cluster.
    stability : ndarray of shape (k,)
        The mean Jaccard index of the cluster, over the genes that are selected again.
    """
    k, refined_k = int(labels.max()) + 1, int(refined_labels.max()) + 1
    selection_probability = noise_model.selection_probability
    if k == 1:
        return selection_probability.round(2), np.ones(1)
    # A subcluster is the intersection of a refined cluster, its parent, with a final cluster.
    _, first_rows, subcluster_labels = np.unique(
        refined_labels * k + labels, return_index=True, return_inverse=True
    )
    subcluster_to_label, subcluster_to_parent = labels[first_rows], refined_labels[first_rows]
    subcluster_count = len(first_rows)
    has_splits = subcluster_count > refined_k

    points = linear_points * compute_asinh_factors(linear_points, asinh_scale)
    float32_points = linear_points.astype(np.float32)
    weights = compute_isolation_weights(points) * compute_selection_weights(selection_probability)
    sample_size = compute_sample_size(subcluster_count, points.shape[1])
    sampled_rows, sample_weights = sample_rows(points, weights, sample_size)
    full_data = WeightedPoints(points, weights)
    sampled_data = WeightedPoints(points[sampled_rows], sample_weights)
    moments = ClusterMoments.from_labels(full_data, refined_labels, refined_k)
    temperatures = compute_temperatures(sampled_data, [moments.means])
    tolerance = 1e-5 * moments.sum_of_squares
    if has_splits:
        subclusters = ClusterMoments.from_labels(full_data, subcluster_labels, subcluster_count)
        subcluster_temperatures = compute_temperatures(sampled_data, [subclusters.means])
    expected_sizes = np.bincount(labels, selection_probability)

    def perturb_points(rows: Ints | slice, noise: Floats32) -> Floats32:
        """Return the transformed noisy points of `rows`, overwriting `noise`."""
        noise += float32_points[rows]
        return np.multiply(noise, compute_asinh_factors(noise, asinh_scale), out=noise)

    def assign_subclusters(
        data: WeightedPoints, data_parents: Ints, noisy_points: Floats32, parents: Ints
    ) -> Ints:
        """Refit the subclusters of each split parent on `data`, and assign `noisy_points`."""
        assigned = np.searchsorted(subcluster_to_parent, parents)
        for parent in np.flatnonzero(np.bincount(subcluster_to_parent) > 1):
            centres = subclusters.means[subcluster_to_parent == parent]
            if (is_member := data_parents == parent).any():
                members = WeightedPoints(data.points[is_member], sample_weights[is_member])
                centres = members.fit_soft_kmeans(
                    centres, subcluster_temperatures[is_member], _MAX_ITERATIONS, tolerance
                ).centres
            in_parent = parents == parent
            assigned[in_parent] += find_nearest_centres(noisy_points[in_parent], centres)
        return assigned

    def run_resample(rng: np.random.Generator) -> tuple[np.ndarray, Floats]:
        """Return whether each gene keeps its label, and the Jaccard index of each cluster."""
        noise = noise_model.sample_noise(rng)
        data = WeightedPoints(perturb_points(sampled_rows, noise[sampled_rows]), sample_weights)
        starts = [
            data.fit_soft_kmeans(centres, temperatures, 3, 0)
            for centres in (moments.means, *alternative_centres)
        ]
        best = min(starts, key=lambda solution: solution.free_energy)
        centres = data.fit_soft_kmeans(
            best.centres, temperatures, _MAX_ITERATIONS, tolerance
        ).centres
        # The experiment and its repeat have independent errors, which doubles the variance.
        noise *= np.float32(np.sqrt(2))
        noisy_points = perturb_points(slice(None), noise)
        assigned = find_nearest_centres(noisy_points, centres)
        matching = _match_clusters(assigned, refined_labels, refined_k)
        assigned = matching[assigned]
        if has_splits:
            data_parents = matching[find_nearest_centres(data.points, centres)]
            assigned = assign_subclusters(data, data_parents, noisy_points, assigned)
        new_labels = subcluster_to_label[assigned]
        is_unchanged = new_labels == labels
        intersections = np.bincount(labels, is_unchanged * selection_probability, k)
        unions = expected_sizes + np.bincount(new_labels, selection_probability, k) - intersections
        return is_unchanged, intersections / unions

    unchanged_counts, jaccard_sums = np.zeros(len(points)), np.zeros(k)
    generators = np.random.default_rng(seed).spawn(RESAMPLE_COUNT)
    with track_progress("Resampling", RESAMPLE_COUNT) as advance:
        for start, stop in split_range(RESAMPLE_COUNT, 10):
            for is_unchanged, jaccard in map_in_parallel(run_resample, generators[start:stop]):
                unchanged_counts += is_unchanged
                jaccard_sums += jaccard
            advance(stop - start)
    confidence = selection_probability * unchanged_counts / RESAMPLE_COUNT
    return confidence.round(2), (jaccard_sums / RESAMPLE_COUNT).round(3)


def _match_clusters(new_labels: Ints, old_labels: Ints, k: int) -> Ints:
    """Return the old label of each new cluster, matched one to one by decreasing Jaccard index."""
    pairs, intersections = np.unique(new_labels * k + old_labels, return_counts=True)
    new, old = np.divmod(pairs, k)
    unions = np.bincount(new_labels)[new] + np.bincount(old_labels)[old] - intersections
    order = np.argsort(-(intersections / unions), kind="stable")
    matching, is_matched = np.full(k, -1), np.zeros(k, bool)
    for new_label, old_label in zip(new[order].tolist(), old[order].tolist(), strict=True):
        if matching[new_label] < 0 and not is_matched[old_label]:
            matching[new_label], is_matched[old_label] = old_label, True
    matching[matching < 0] = np.flatnonzero(~is_matched)
    return matching
