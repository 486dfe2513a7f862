"""Build a linkage matrix with the fastest algorithm for the input's metric, method and size."""

import math
from typing import Any

import numpy as np

from genecourse.arrays import Floats, Ints, convert_to_floats, convert_to_matrix
from genecourse.errors import InputError, check_choice
from genecourse.hierarchy.distances import (
    EuclideanSpace,
    PrecomputedSpace,
    Space,
    build_metric_space,
    require_matrix_memory,
)
from genecourse.hierarchy.engine import distance_matrix, moments
from genecourse.hierarchy.engine.forest import (
    create_forest,
    enforce_monotonic_heights,
    write_linkage_matrix,
)
from genecourse.hierarchy.engine.merging import merge_by_brute_force, merge_clusters
from genecourse.hierarchy.engine.rules import RULE_CODES
from genecourse.hierarchy.engine.spanning_tree import merge_by_boruvka, merge_by_prim
from genecourse.options import SCIPY_LINKAGES, LinkageMethod
from genecourse.runtime.hashing import argsort_stable, find_repeated_rows
from genecourse.runtime.resources import ProgressCallback, track_progress
from genecourse.runtime.vectors import remove_offsets, to_padded_rows

# The matrix-free criterion for an update rule applied to a power of the Euclidean distance.
_CRITERION_BY_RULE_AND_POWER = {
    ("single", 1): moments.MIN_DISTANCE,
    ("single", 2): moments.MIN_DISTANCE,
    ("complete", 1): moments.MAX_DISTANCE,
    ("complete", 2): moments.MAX_DISTANCE,
    ("average", 1): moments.MEAN_DISTANCE,
    ("average", 2): moments.MEAN_SQUARE,
    ("mcquitty", 1): moments.MEAN_DISTANCE,
    ("mcquitty", 2): moments.MEAN_SQUARE,
    ("ward", 2): moments.WARD_QUADRATIC,
    ("ward", 4): moments.WARD_QUARTIC,
    ("centroid", 2): moments.CENTRE_DISTANCE,
    ("median", 2): moments.CENTRE_DISTANCE,
}

_BRUTE_FORCE_CRITERIA = (moments.WARD_QUADRATIC, moments.CENTRE_DISTANCE)


def linkage(
    y: Any,
    method: str = "single",
    metric: str = "euclidean",
    optimal_ordering: bool = False,
    *,
    p: float = 2,
) -> Floats:
    """Perform hierarchical clustering, as ``scipy.cluster.hierarchy.linkage`` does.

    Unlike SciPy, it accepts missing values and every combination of `method` and `metric`. Memory
    is linear in the number of rows for complete rows under the Euclidean distance.

    Parameters
    ----------
    y : array-like of shape (n_rows, n_columns) or (n_rows * (n_rows - 1) / 2,)
        The observations, with NaN for missing values, or a condensed distance matrix. If any value
        is missing, distances are means over the columns observed in both rows.
    method : str, default "single"
        "single", "complete", "average", "weighted", "centroid", "median" or "ward".
    metric : str, default "euclidean"
        "euclidean", "sqeuclidean", "chebyshev", "cityblock", "canberra", "minkowski",
        "correlation" or "spearman". Ignored if `y` is a condensed matrix.
    optimal_ordering : bool, default False
        Whether to reorder the leaves with SciPy's ``optimal_leaf_ordering``, which is slow and
        needs a distance matrix.
    p : float, default 2
        The exponent of the Minkowski distance.

    Returns
    -------
    ndarray of shape (n_rows - 1, 4)
        One row per merge: the two clusters, the height, and the size of their union.

    Raises
    ------
    InputError
        If `y` has fewer than two rows, or contains an infinite value or an invalid distance.
    OptionError
        If `method`, `metric` or `p` is invalid.
    TooLargeError
        If a distance matrix is needed and does not fit in memory.

    Examples
    --------
    >>> import genecourse as gc
    >>> gc.linkage([[0], [1], [5]], "average")
    array([[0. , 1. , 1. , 2. ],
           [2. , 3. , 4.5, 3. ]])
    """
    check_choice("method", method, SCIPY_LINKAGES)
    values = convert_to_floats(y)
    if values.ndim == 1:
        space = _build_precomputed_space(values)
    else:
        space = build_metric_space(convert_to_matrix(values), metric, p, r_canberra=False)
    if len(space) < 2:
        raise InputError("Hierarchical clustering needs at least 2 rows; got 1.")
    tree = build_tree(space, SCIPY_LINKAGES[method])
    if optimal_ordering:
        from scipy.cluster.hierarchy import optimal_leaf_ordering
        from scipy.spatial.distance import squareform

        return optimal_leaf_ordering(tree, squareform(space.to_matrix(), checks=False))
    return tree


def build_tree(space: Space, method: LinkageMethod) -> Floats:
    """Return the linkage matrix of `space` in SciPy's layout. Its last column ignores `sizes`."""
    item_count = len(space)
    if item_count == 1:
        return np.empty((0, 4))
    pairs, heights = compute_merges(space, method)
    if method.reducible:
        if method.rule != "single":
            enforce_monotonic_heights(pairs, heights, np.zeros(item_count))
        merge_order = argsort_stable(heights)
    else:
        merge_order = np.arange(item_count - 1)
    tree, parents = np.empty((item_count - 1, 4)), np.arange(2 * item_count - 1)
    heights = space.to_input_units(heights)
    write_linkage_matrix(space.input_rows, pairs, heights, merge_order, parents, tree)
    return tree


def compute_merges(space: Space, method: LinkageMethod) -> tuple[Ints, Floats]:
    """Return the unsorted merges: an item of each cluster, and the height in the space's units."""
    with track_progress("Merging clusters", len(space) - 1) as report_progress:
        sizes = np.ones(len(space)) if space.sizes is None else space.sizes
        if not isinstance(space, EuclideanSpace):
            return _merge_with_matrix(space, sizes, method, report_progress)
        points, power = space.points, space.power * (2 if method.uses_squared_distances else 1)
        criterion = _CRITERION_BY_RULE_AND_POWER.get((method.rule, power))
        if criterion == moments.MIN_DISTANCE and _should_use_prim(*points.shape):
            pairs, heights = merge_by_prim(points)
        elif criterion in _BRUTE_FORCE_CRITERIA and _should_use_brute_force(*points.shape):
            rule = RULE_CODES[method.rule]
            pairs, heights = merge_by_brute_force(remove_offsets(points), sizes, rule)
        elif criterion is None or _should_use_matrix(*points.shape):
            return _merge_with_matrix(space, sizes, method, report_progress)
        else:
            pairs, heights = _merge_with_index(points, sizes, method, criterion, report_progress)
    # The criteria give squared Euclidean distances, and WARD_QUARTIC gives their squares.
    take_sqrt = space.power == 1 or criterion == moments.WARD_QUARTIC
    return pairs, np.sqrt(heights) if take_sqrt else heights


def _build_precomputed_space(distances: Floats) -> Space:
    """Validate a condensed distance matrix, and return its space."""
    item_count = math.isqrt(2 * len(distances)) + 1
    if item_count * (item_count - 1) != 2 * len(distances) or item_count < 2:
        raise InputError(
            f"A condensed distance matrix has n (n − 1) / 2 entries; got {len(distances):,}. "
            "To cluster scalar values, pass them as an array of shape (n, 1)."
        )
    min_distance, max_distance = distances.min(), distances.max()
    if not 0 <= min_distance <= max_distance < np.inf:
        raise InputError(
            "Distances must be finite and non-negative; "
            f"got values from {min_distance} to {max_distance}."
        )
    return PrecomputedSpace(distances, item_count, max_distance)


def _should_use_prim(point_count: int, axis_count: int) -> bool:
    """Return whether the points are few and fit in the CPU cache."""
    return point_count <= 3000 and point_count * axis_count <= 100_000


def _should_use_brute_force(point_count: int, axis_count: int) -> bool:
    return point_count <= 1500 and axis_count <= 16


def _should_use_matrix(point_count: int, axis_count: int) -> bool:
    """Return whether a matrix is faster than an index, and at most 130 MB or 4 times the input."""
    return point_count <= max(1200, min(25 * axis_count, 4000), 4 * axis_count)


def _merge_with_matrix(
    space: Space, sizes: Floats, method: LinkageMethod, report_progress: ProgressCallback
) -> tuple[Ints, Floats]:
    item_count = len(space)
    require_matrix_memory(item_count)
    matrix = distance_matrix.allocate_matrix(RULE_CODES[method.rule], item_count, item_count)
    forest = create_forest(sizes)
    write_band = space.write_squared_band if method.uses_squared_distances else space.write_band
    distance_matrix.populate_matrix(matrix, forest, write_band, space.column_count)
    if space.sizes is not None:
        distance_matrix.apply_initial_sizes(matrix, forest)
    distance_matrix.merge_on_matrix(matrix, forest, report_progress)
    heights = np.sqrt(forest.heights) if method.uses_squared_distances else forest.heights
    return forest.pairs, heights


def _merge_with_index(
    points: Floats,
    sizes: Floats,
    method: LinkageMethod,
    criterion: int,
    report_progress: ProgressCallback,
) -> tuple[Ints, Floats]:
    """Merge duplicate points at height 0, then cluster each set of them as one weighted point."""
    is_duplicate = find_repeated_rows(points)
    distinct, duplicates = np.flatnonzero(~is_duplicate), np.flatnonzero(is_duplicate)
    report_progress(len(duplicates))
    pairs, heights = [np.column_stack([duplicates - 1, duplicates])], [np.zeros(len(duplicates))]
    if len(distinct) > 1:
        sizes = np.add.reduceat(sizes, distinct)
        phases = _merge_distinct_points(points[distinct], sizes, method, criterion, report_progress)
        for phase_pairs, phase_heights in phases:
            pairs.append(distinct[phase_pairs])
            heights.append(phase_heights)
    return np.concatenate(pairs), np.concatenate(heights)


def _merge_distinct_points(
    points: Floats,
    sizes: Floats,
    method: LinkageMethod,
    criterion: int,
    report_progress: ProgressCallback,
) -> list[tuple[Ints, Floats]]:
    """Return the pairs and heights of each phase: the index, then a matrix if one is needed."""
    point_count, axis_count = points.shape
    forest = create_forest(sizes)
    clusters = moments.create_singletons(
        to_padded_rows(remove_offsets(points)),
        axis_count,
        sizes,
        criterion,
        equal_weights=method.rule in ("mcquitty", "median"),
    )
    if criterion == moments.MIN_DISTANCE:
        return [merge_by_boruvka(clusters, forest, report_progress)]
    if criterion not in moments.PAIRWISE_CRITERIA:
        merge_clusters(clusters, forest, method.reducible, 1, report_progress)
        return [(forest.pairs, forest.heights)]
    matrix_capacity = distance_matrix.compute_matrix_capacity(point_count, axis_count)
    merge_clusters(clusters, forest, method.reducible, matrix_capacity, report_progress)
    merge_count = forest.merge_count[0]
    index_merges = forest.pairs[:merge_count], forest.heights[:merge_count]
    matrix_merges = distance_matrix.merge_remaining_clusters(
        clusters, forest, axis_count, RULE_CODES[method.rule], report_progress
    )
    return [index_merges, matrix_merges]
