"""Summarise clusters of Euclidean points by their moments, so that no distance matrix is needed.

Let r be the squared distance between the centres of two clusters, t a cluster's total variance
(the mean squared distance of its members from its centre) and n its size. A prime marks the second
cluster. Each criterion compares two clusters by this dissimilarity:

    CENTRE_DISTANCE   r                           centroid and median
    WARD_QUADRATIC    r / (1/2n + 1/2n')          Ward on squared distances
    WARD_QUARTIC      e / (1/2n + 1/2n')          Ward on their squares
    MEAN_SQUARE       r + t + t'                  average and McQuitty on squared distances
    MEAN_DISTANCE     (mean over member pairs)²   average and McQuitty
    MAX_DISTANCE      maximum squared distance    complete
    MIN_DISTANCE      a squared point distance    single; see `spanning_tree`

WARD_QUARTIC is what R's ``hclust(d, "ward.D2")`` computes from a distance that is already squared.
Let δ be the difference of the centres, so r = |δ|². Let C be a covariance matrix, whose trace is t,
and s the third moment: the mean of |u|² u over the centred members u. The energy distance is

    e = r² + 4 δᵀ(C + C')δ + 2 r (t + t') + 4 δ·(s − s') − (t − t')² − 2 ‖C − C'‖²

The variance of |u|² + 2 δ·u is non-negative, and so is ⟨C, C'⟩. Therefore

    e ≥ r² + 2 r (t + t') + 2 t t' − h − h',    h = W / 2 − t²,

where W is the mean fourth power of the distances within a cluster. The neighbour search prunes by
this bound. A small cluster does not store C but applies it through its members, which keeps memory
linear in the number of columns.
"""

from typing import Any, NamedTuple

import numpy as np

from genecourse.arrays import Floats, Floats32, Ints
from genecourse.runtime.jit import helper, inlined_helper
from genecourse.runtime.vectors import (
    combine_rows,
    compute_dot,
    compute_squared_distance,
    to_padded_rows,
)

(
    CENTRE_DISTANCE,
    WARD_QUADRATIC,
    WARD_QUARTIC,
    MEAN_SQUARE,
    MEAN_DISTANCE,
    MAX_DISTANCE,
    MIN_DISTANCE,
) = range(7)

# These depend on every pair of members, so the spatial index holds points instead of clusters.
PAIRWISE_CRITERIA = (MEAN_DISTANCE, MAX_DISTANCE)

# Lower bounds are compared in float32. This relative tolerance far exceeds its rounding error.
BOUND_TOLERANCE = 2.0**-10

# The rows of a scratch array.
SCRATCH_ROW_COUNT = 5
_DELTA_ROW, _MEMBER_ROW, _DEVIATION_ROW, _PRODUCT_ROW, _SECOND_PRODUCT_ROW = range(
    SCRATCH_ROW_COUNT
)

# Record i describes both point i and the cluster whose first point is i.
NODE_DTYPE = np.dtype(
    [
        # Cluster fields. The lower bound on the dissimilarity of two clusters has the form
        # (f(r) + sum of bound_offset) / (sum of half_inverse_size).
        ("variance", np.float64),  # t
        ("half_inverse_size", np.float64),  # 1/2n for the Ward criteria, otherwise 1/2
        ("bound_offset", np.float64),
        ("min_edge", np.float64),  # MIN_DISTANCE only: the shortest outgoing edge found so far
        ("member_count", np.int32),
        ("last_member", np.int32),
        # Point fields.
        ("weight", np.float64),  # The weights of a cluster's members sum to 1.
        ("next_member", np.int32),  # A linked list that ends with -1.
        ("label", np.int32),  # The point's cluster.
    ],
    align=True,
)


class HigherMoments(NamedTuple):
    """The moments that only WARD_QUARTIC needs.

    Attributes
    ----------
    third_moments : ndarray of shape (n, n_columns)
        s for each cluster.
    fourth_moments : ndarray of shape (n, 2)
        ‖C‖² and W for each cluster.
    covariance_slots : ndarray of shape (n,)
        The index of each cluster's C in `covariances`, or -1 if it is not stored.
    covariances : ndarray of shape (capacity, n_columns, n_columns)
        The stored covariance matrices.
    free_slots : ndarray of shape (capacity + 1,)
        A stack of the unused indices of `covariances`. Item 0 is its depth.
    """

    third_moments: Floats
    fourth_moments: Floats
    covariance_slots: Ints
    covariances: Floats
    free_slots: Ints


class Clusters(NamedTuple):
    """The points and the summaries of their clusters.

    Attributes
    ----------
    criterion : int
        One of the criteria listed in the module docstring.
    equal_weights : bool
        Whether the two children of a cluster have equal weight, whatever their sizes.
    nodes : ndarray of shape (n,) and dtype `NODE_DTYPE`
        The scalar fields of each cluster and point.
    points, centres : ndarray of shape (n, n_columns)
        Padded rows. They are one array if the criterion does not need the original points.
    origin, axes : ndarray of shape (n_columns,) and (n_axes, n_columns)
        The principal axes. Bounding boxes are tightest in these coordinates.
    float32_centres, float32_points : ndarray of shape (n, n_axes)
        The centres and points in those coordinates, for computing lower bounds.
    moments : HigherMoments
        Empty unless the criterion is WARD_QUARTIC.
    """

    criterion: int
    equal_weights: bool
    nodes: Any
    points: Floats
    centres: Floats
    origin: Floats
    axes: Floats
    float32_centres: Floats32
    float32_points: Floats32
    moments: HigherMoments


def create_singletons(
    points: Floats, axis_count: int, sizes: Floats, criterion: int, equal_weights: bool
) -> Clusters:
    """Create one cluster per point. `points` is padded with zeros after `axis_count` columns."""
    point_count = len(points)
    nodes = np.zeros(point_count, NODE_DTYPE)
    nodes["half_inverse_size"] = 0.5 / sizes if criterion in (WARD_QUADRATIC, WARD_QUARTIC) else 0.5
    nodes["member_count"] = nodes["weight"] = 1
    nodes["last_member"] = nodes["label"] = np.arange(point_count)
    nodes["next_member"] = -1
    origin, axes = _compute_principal_axes(points, axis_count)
    rotated = ((points - origin) @ axes.T).astype(np.float32)
    is_pairwise, is_quartic = criterion in PAIRWISE_CRITERIA, criterion == WARD_QUARTIC
    return Clusters(
        criterion=criterion,
        equal_weights=equal_weights,
        nodes=nodes,
        points=points,
        centres=points.copy() if is_pairwise or is_quartic else points,
        origin=origin,
        axes=axes,
        float32_centres=rotated,
        float32_points=rotated.copy() if is_pairwise else rotated,
        moments=_allocate_higher_moments(point_count if is_quartic else 0, points.shape[1]),
    )


def _compute_principal_axes(points: Floats, axis_count: int) -> tuple[Floats, Floats]:
    """Return an origin and the axes. The points are in hash order, so a prefix is a sample."""
    origin = np.median(points[:255], axis=0)
    sample = (points[:4096] - origin)[:, :axis_count]
    return origin, to_padded_rows(np.linalg.eigh(sample.T @ sample)[1].T[::-1])


def _allocate_higher_moments(cluster_count: int, column_count: int) -> HigherMoments:
    capacity = cluster_count // _get_min_members_for_covariance.py_func(column_count)
    return HigherMoments(
        third_moments=np.zeros((cluster_count, column_count)),
        fourth_moments=np.zeros((cluster_count, 2)),
        covariance_slots=np.full(cluster_count, -1),
        covariances=np.zeros((capacity, column_count, column_count)),
        free_slots=np.concatenate(([capacity], np.arange(capacity)[::-1])),
    )


@helper(forceinline=True)
def _get_min_members_for_covariance(column_count: int) -> int:
    """Return the member count from which a cluster stores its covariance matrix."""
    return max(4, column_count // 4)


@inlined_helper
def compute_dissimilarity(
    clusters: Clusters, first: int, second: int, limit: float, scratch: Floats
) -> float:
    """Return the exact dissimilarity of two clusters, where ``first < second``.

    If it exceeds `limit`, any value above `limit` may be returned.
    """
    nodes, criterion = clusters.nodes, clusters.criterion
    if criterion in PAIRWISE_CRITERIA:
        use_max = criterion == MAX_DISTANCE
        return _reduce_member_pairs(nodes, clusters.points, first, second, use_max, limit)
    squared_distance = compute_squared_distance(clusters.centres[first], clusters.centres[second])
    denominator = nodes[first].half_inverse_size + nodes[second].half_inverse_size
    if criterion == MEAN_SQUARE:
        return squared_distance + (nodes[first].variance + nodes[second].variance)
    if criterion == WARD_QUARTIC:
        if nodes[first].member_count + nodes[second].member_count == 2:
            return squared_distance * squared_distance / denominator
        cutoff = limit * denominator * (1 + BOUND_TOLERANCE)
        moments, points, centres = clusters.moments, clusters.points, clusters.centres
        energy = _compute_energy(moments, nodes, points, centres, first, second, cutoff, scratch)
        return energy / denominator
    return squared_distance / denominator


@helper
def _reduce_member_pairs(
    nodes: Any, points: Floats, first: int, second: int, use_max: bool, limit: float
) -> float:
    """Return the square of the maximum or mean distance between the members of two clusters."""
    mean_distance = max_square = 0.0
    first_member = first
    while first_member >= 0:
        second_member = second
        while second_member >= 0:
            square = compute_squared_distance(points[first_member], points[second_member])
            if use_max:
                max_square = max(max_square, square)
                if max_square > limit:
                    return max_square
            else:
                pair_weight = nodes[first_member].weight * nodes[second_member].weight
                mean_distance += pair_weight * np.sqrt(square)
            second_member = nodes[second_member].next_member
        first_member = nodes[first_member].next_member
    return max_square if use_max else mean_distance * mean_distance


@inlined_helper
def merge_moments(
    clusters: Clusters, sizes: Floats, kept: int, removed: int, height: float, scratch: Floats
) -> None:
    """Make cluster `kept` the union of `kept` and `removed`. `sizes` is as before the merge."""
    nodes, criterion, centres = clusters.nodes, clusters.criterion, clusters.centres
    kept_node, removed_node = nodes[kept], nodes[removed]
    merged_size = sizes[kept] + sizes[removed]
    removed_weight = 0.5 if clusters.equal_weights else sizes[removed] / merged_size
    kept_weight = 1 - removed_weight
    variance = (
        kept_weight * kept_node.variance
        + removed_weight * removed_node.variance
        + kept_weight * removed_weight * compute_squared_distance(centres[kept], centres[removed])
    )
    if criterion == WARD_QUARTIC:
        energy = height * (kept_node.half_inverse_size + removed_node.half_inverse_size)
        moments, points = clusters.moments, clusters.points
        mean_fourth_power = _merge_higher_moments(
            moments, nodes, points, centres, kept, removed, removed_weight, energy, scratch
        )
        kept_node.bound_offset = (variance * variance - mean_fourth_power / 2) * (
            1 + BOUND_TOLERANCE
        )
    elif criterion == MEAN_SQUARE:
        kept_node.bound_offset = variance * (1 - BOUND_TOLERANCE)
    if criterion in (WARD_QUADRATIC, WARD_QUARTIC):
        kept_node.half_inverse_size = 0.5 / merged_size
    kept_node.variance = variance
    # Unlike a weighted sum, adding a fraction of the difference leaves equal coordinates unchanged.
    difference = scratch[_DELTA_ROW]
    combine_rows(difference, 1.0, centres[removed], -1.0, centres[kept])
    combine_rows(centres[kept], 1.0, centres[kept], removed_weight, difference)
    combine_rows(difference, 1.0, centres[kept], -1.0, clusters.origin)
    for axis in range(len(clusters.axes)):
        clusters.float32_centres[kept, axis] = compute_dot(clusters.axes[axis], difference)
    kept_node.member_count += removed_node.member_count
    if criterion in PAIRWISE_CRITERIA or (
        criterion == WARD_QUARTIC and clusters.moments.covariance_slots[kept] < 0
    ):
        nodes[kept_node.last_member].next_member = removed
        kept_node.last_member = removed_node.last_member
        member, factor = kept, kept_weight
        while member >= 0:
            factor = removed_weight if member == removed else factor
            nodes[member].weight *= factor
            nodes[member].label = kept
            member = nodes[member].next_member


@inlined_helper
def _compute_energy(
    moments: HigherMoments,
    nodes: Any,
    points: Floats,
    centres: Floats,
    first: int,
    second: int,
    cutoff: float,
    scratch: Floats,
) -> float:
    """Return the energy distance e, or any value above `cutoff` if e exceeds `cutoff`."""
    covariances, slots, delta = moments.covariances, moments.covariance_slots, scratch[_DELTA_ROW]
    combine_rows(delta, 1.0, centres[first], -1.0, centres[second])
    squared_distance = compute_dot(delta, delta)
    variance_sum = nodes[first].variance + nodes[second].variance
    variance_difference = nodes[first].variance - nodes[second].variance
    energy = (
        squared_distance * (squared_distance + 2 * variance_sum)
        - variance_difference * variance_difference
    )
    for cluster, sign in ((first, 1.0), (second, -1.0)):
        quadratic_form = _apply_covariance(
            covariances,
            slots[cluster],
            nodes,
            points,
            centres,
            cluster,
            scratch,
            _DELTA_ROW,
            _PRODUCT_ROW,
        )
        skew_term = sign * compute_dot(delta, moments.third_moments[cluster])
        energy += 4 * (quadratic_form + skew_term) - 2 * moments.fourth_moments[cluster, 0]
    if energy > cutoff:  # The remaining term is non-negative, and the most expensive.
        return energy
    inner_product = _compute_covariance_inner_product(
        covariances, slots, nodes, points, centres, first, second, scratch
    )
    return max(energy + 4 * inner_product, 0.0)


@inlined_helper
def _merge_higher_moments(
    moments: HigherMoments,
    nodes: Any,
    points: Floats,
    centres: Floats,
    kept: int,
    removed: int,
    removed_weight: float,
    energy: float,
    scratch: Floats,
) -> float:
    """Give cluster `kept` the higher moments of the union, and return the union's W."""
    covariances, slots = moments.covariances, moments.covariance_slots
    third_moments, fourth_moments = moments.third_moments, moments.fourth_moments
    kept_weight = 1 - removed_weight
    weight_product = kept_weight * removed_weight
    inner_product = _compute_covariance_inner_product(
        covariances, slots, nodes, points, centres, kept, removed, scratch
    )
    delta = scratch[_DELTA_ROW]
    combine_rows(delta, 1.0, centres[kept], -1.0, centres[removed])
    squared_distance = compute_dot(delta, delta)
    kept_form = _apply_covariance(
        covariances, slots[kept], nodes, points, centres, kept, scratch, _DELTA_ROW, _PRODUCT_ROW
    )
    removed_form = _apply_covariance(
        covariances,
        slots[removed],
        nodes,
        points,
        centres,
        removed,
        scratch,
        _DELTA_ROW,
        _SECOND_PRODUCT_ROW,
    )
    variance_difference = nodes[kept].variance - nodes[removed].variance
    delta_coefficient = variance_difference + (removed_weight - kept_weight) * squared_distance
    for column in range(len(delta)):
        correction = 2 * (scratch[_PRODUCT_ROW, column] - scratch[_SECOND_PRODUCT_ROW, column])
        correction += delta_coefficient * delta[column]
        third_moments[kept, column] = (
            kept_weight * third_moments[kept, column]
            + removed_weight * third_moments[removed, column]
            + weight_product * correction
        )
    cross_term = (
        2 * (inner_product + kept_weight * kept_form + removed_weight * removed_form)
        + weight_product * squared_distance * squared_distance
    )
    fourth_moments[kept, 0] = (
        kept_weight * kept_weight * fourth_moments[kept, 0]
        + removed_weight * removed_weight * fourth_moments[removed, 0]
        + weight_product * cross_term
    )
    fourth_moments[kept, 1] = (
        kept_weight * fourth_moments[kept, 1]
        + removed_weight * fourth_moments[removed, 1]
        + 2 * kept_weight * removed_weight * energy
    )
    member_count = nodes[kept].member_count + nodes[removed].member_count
    if member_count >= _get_min_members_for_covariance(len(delta)):
        _merge_covariances(
            covariances,
            slots,
            moments.free_slots,
            nodes,
            points,
            centres,
            kept,
            removed,
            removed_weight,
            scratch,
        )
    return fourth_moments[kept, 1]


@helper
def _merge_covariances(
    covariances: Floats,
    slots: Ints,
    free_slots: Ints,
    nodes: Any,
    points: Floats,
    centres: Floats,
    kept: int,
    removed: int,
    removed_weight: float,
    scratch: Floats,
) -> None:
    """Store the union's covariance, (1 − q) C + q C' + (1 − q) q δδᵀ, where q is `removed_weight`.

    It overwrites the matrix of the child with more members, if that child has one.
    """
    kept_weight = 1 - removed_weight
    larger, smaller, smaller_weight = (
        (kept, removed, removed_weight)
        if nodes[kept].member_count >= nodes[removed].member_count
        else (removed, kept, kept_weight)
    )
    target_slot, target_weight = slots[larger], 1 - smaller_weight
    if target_slot < 0:
        target_slot, target_weight = free_slots[free_slots[0]], 0.0
        free_slots[0] -= 1
    matrix, smaller_slot = covariances[target_slot], slots[smaller]
    delta, deviation = scratch[_DELTA_ROW], scratch[_DEVIATION_ROW]
    for row in range(len(delta)):
        factor = kept_weight * removed_weight * delta[row]
        combine_rows(matrix[row], target_weight, matrix[row], factor, delta)
        if smaller_slot >= 0:
            combine_rows(
                matrix[row], 1.0, matrix[row], smaller_weight, covariances[smaller_slot, row]
            )
    if smaller_slot >= 0:
        free_slots[0] += 1
        free_slots[free_slots[0]] = smaller_slot
    for child, child_weight in ((kept, kept_weight), (removed, removed_weight)):
        member = child if slots[child] < 0 and nodes[child].member_count > 1 else -1
        while member >= 0:
            combine_rows(deviation, 1.0, points[member], -1.0, centres[child])
            for row in range(len(delta)):
                factor = child_weight * nodes[member].weight * deviation[row]
                combine_rows(matrix[row], 1.0, matrix[row], factor, deviation)
            member = nodes[member].next_member
    slots[kept] = target_slot


@helper
def _apply_covariance(
    covariances: Floats,
    slot: int,
    nodes: Any,
    points: Floats,
    centres: Floats,
    cluster: int,
    scratch: Floats,
    source_row: int,
    target_row: int,
) -> float:
    """Set ``scratch[target_row]`` to C x, where x is ``scratch[source_row]``, and return xᵀ C x.

    `slot` is the index of the cluster's C in `covariances`, or -1 to apply C through the members.
    """
    vector, product, deviation = scratch[source_row], scratch[target_row], scratch[_DEVIATION_ROW]
    if slot >= 0:
        for row in range(len(vector)):
            product[row] = compute_dot(covariances[slot, row], vector)
        return compute_dot(vector, product)
    combine_rows(product, 0.0, vector, 0.0, vector)
    member = cluster if nodes[cluster].member_count > 1 else -1
    while member >= 0:
        combine_rows(deviation, 1.0, points[member], -1.0, centres[cluster])
        factor = nodes[member].weight * compute_dot(deviation, vector)
        combine_rows(product, 1.0, product, factor, deviation)
        member = nodes[member].next_member
    return compute_dot(vector, product)


@helper
def _compute_covariance_inner_product(
    covariances: Floats,
    slots: Ints,
    nodes: Any,
    points: Floats,
    centres: Floats,
    first: int,
    second: int,
    scratch: Floats,
) -> float:
    """Return the Frobenius inner product ⟨C, C'⟩ of two clusters' covariance matrices."""
    inner_product = 0.0
    if nodes[first].member_count > nodes[second].member_count:
        first, second = second, first
    if slots[first] >= 0:  # The larger cluster then stores its matrix too.
        for row in range(covariances.shape[1]):
            inner_product += compute_dot(
                covariances[slots[first], row], covariances[slots[second], row]
            )
        return inner_product
    member = first if nodes[first].member_count > 1 else -1
    while member >= 0:
        combine_rows(scratch[_MEMBER_ROW], 1.0, points[member], -1.0, centres[first])
        quadratic_form = _apply_covariance(
            covariances,
            slots[second],
            nodes,
            points,
            centres,
            second,
            scratch,
            _MEMBER_ROW,
            _PRODUCT_ROW,
        )
        inner_product += nodes[member].weight * quadratic_form
        member = nodes[member].next_member
    return inner_product
