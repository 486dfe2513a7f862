"""The compiled inner loop of the search for representative subsets."""

import math

from genecourse.arrays import Floats, Ints
from genecourse.runtime.jit import kernel


@kernel
def build_greedy_tuple(
    matrix: Floats,
    pool: Floats,
    pool_rows: Ints,
    start_index: int,
    tuple_size: int,
    squared_distances: Floats,
    candidates: Ints,
    costs: Floats,
) -> float:
    """Build a tuple greedily from one gene, and return its sum of pairwise distances.

    Parameters
    ----------
    matrix : ndarray of shape (n_genes, n_samples)
        All genes.
    pool : ndarray of shape (n_samples, n_genes)
        The unused genes, in its first ``len(pool_rows)`` columns.
    pool_rows : ndarray of shape (n_unused,)
        The row in `matrix` of each of those columns.
    start_index : int
        The column in `pool` of the first member.
    tuple_size : int
        The number of members.
    squared_distances : ndarray of shape (n_genes,)
        A work buffer.
    candidates : ndarray of shape (n_candidates,)
        Output: the first `tuple_size` entries are the rows in `matrix` of the members.
    costs : ndarray of shape (n_candidates,)
        A work buffer.
    """
    pool_size = len(pool_rows)
    for other in range(pool_size):
        squared_distances[other] = 0.0
    for sample in range(len(pool)):
        start_value, sample_values = pool[sample, start_index], pool[sample]
        for other in range(pool_size):
            squared_distances[other] += (start_value - sample_values[other]) ** 2
    squared_distances[start_index] = -1.0  # Sorts the first member before any duplicate of it.

    # Select the nearest genes by insertion sort; `costs` holds their squared distances.
    candidate_count = min(len(candidates), pool_size)
    for index in range(candidate_count):
        costs[index] = math.inf
    for other in range(pool_size):
        if squared_distances[other] < costs[candidate_count - 1]:
            index = candidate_count - 1
            while index and costs[index - 1] > squared_distances[other]:
                costs[index], candidates[index] = costs[index - 1], candidates[index - 1]
                index -= 1
            costs[index], candidates[index] = squared_distances[other], pool_rows[other]

    # From here on, `costs` holds each candidate's sum of distances to the current members.
    for index in range(candidate_count):
        costs[index] = 0.0
    total_distance = 0.0
    for member_count in range(1, tuple_size):
        best = member_count
        for index in range(member_count, candidate_count):
            row, member_row = candidates[index], candidates[member_count - 1]
            squared_distance = 0.0
            for sample in range(len(pool)):
                squared_distance += (matrix[row, sample] - matrix[member_row, sample]) ** 2
            costs[index] += math.sqrt(squared_distance)
            if costs[index] < costs[best]:
                best = index
        total_distance += costs[best]
        candidates[member_count], candidates[best] = candidates[best], candidates[member_count]
        costs[best] = costs[member_count]
    return total_distance
