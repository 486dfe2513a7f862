"""The conditional Gaussian distribution of a gene's missing values, given its observed values.

Matrices are stacked along the last axis. The kernels copy each in turn to `workspace` as a lower
triangle; the last row of `workspace` buffers one of its columns.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from genecourse.arrays import Bools, Floats, Ints
from genecourse.runtime.jit import helper, kernel
from genecourse.runtime.resources import split_range
from genecourse.runtime.simd import load_lanes, multiply_add, store_lanes

_LANES = 8
# Limits a batch's covariance matrices to the size of the CPU cache.
_MAX_BATCH_CELLS = 2**16


class Batch(NamedTuple):
    """Genes with the same number of missing values, usable as an index: ``matrix[batch]``.

    Attributes
    ----------
    rows : ndarray of shape (n_genes,)
        The row of each gene.
    columns : ndarray of shape (n_missing, n_genes)
        The columns of each gene's missing values.
    """

    rows: Ints
    columns: Ints


def generate_batches(missing: Bools, max_genes: int = _MAX_BATCH_CELLS) -> Iterator[Batch]:
    """Yield batches of up to `max_genes` genes, grouped by missing count regardless of pattern."""
    missing_counts = missing.sum(axis=1)
    for missing_count in np.unique(missing_counts[missing_counts > 0]).tolist():
        rows = np.flatnonzero(missing_counts == missing_count)
        columns = np.nonzero(missing[rows])[1].reshape(-1, missing_count).T
        batch_size = min(_MAX_BATCH_CELLS // (missing_count + 3) ** 2 + 1, max_genes)
        for start, stop in split_range(len(rows), batch_size):
            yield Batch(rows[start:stop], np.ascontiguousarray(columns[:, start:stop]))


def compute_conditional_covariances(precision: Floats, batch: Batch) -> Floats:
    """Return the conditional covariance of each gene's missing values: missing² × genes."""
    return invert_matrices(precision.take(index_column_pairs(batch, len(precision))))[0]


def index_column_pairs(batch: Batch, sample_count: int) -> Ints:
    """Return the flat index, in a samples × samples matrix, of each pair of missing columns."""
    return batch.columns[:, None] * sample_count + batch.columns


def sum_covariances(covariances: Floats, batch: Batch, sample_count: int) -> Floats:
    """Sum the `covariances` of a batch's missing values in a flattened samples × samples matrix."""
    indices = index_column_pairs(batch, sample_count)
    return np.bincount(indices.ravel(), covariances.ravel(), sample_count**2)


def multiply_stacked(matrices: Floats, vectors: Floats) -> Floats:
    """Multiply each of `matrices` by the corresponding one of `vectors`."""
    return np.einsum("ijn,jn->in", matrices, vectors)


def invert_matrices(matrices: Floats) -> tuple[Floats, Floats]:
    """Return the inverses and log determinants of positive definite `matrices`.

    `matrices` may be overwritten.
    """
    matrices, log_determinants = np.ascontiguousarray(matrices), np.empty(matrices.shape[2])
    _invert_in_place(matrices, log_determinants, allocate_workspace(len(matrices)))
    return matrices, log_determinants


def allocate_workspace(size: int) -> Floats:
    """Allocate the kernels' `workspace` for `size` × `size` matrices."""
    return np.zeros((size + 1, size + -size % _LANES))


@kernel
def _invert_in_place(matrices: Floats, log_determinants: Floats, workspace: Floats) -> None:
    """Invert positive definite `matrices` with the sweep operator."""
    size, _, matrix_count = matrices.shape
    column = workspace[size]
    for index in range(matrix_count):
        _load_matrix(matrices, index, workspace)
        log_determinants[index] = 0.0
        for pivot in range(size):
            _buffer_column(workspace, pivot)
            reciprocal = 1.0 / column[pivot]
            log_determinants[index] += math.log(column[pivot])
            _subtract_outer_product(workspace, reciprocal)
            for i in range(size):
                workspace[max(i, pivot), min(i, pivot)] = column[i] * reciprocal
            workspace[pivot, pivot] = -reciprocal
        _store_matrix(workspace, -1.0, matrices, index)


@kernel
def condition_on_censoring(
    means: Floats,
    covariances: Floats,
    levels: Floats,
    detection_scale: float,
    random_rate: float,
    weights: Floats,
    predictive: Floats,
    workspace: Floats,
) -> None:
    """Condition each gene's missing values on being undetected, by assumed density filtering.

    After each missing value, the distribution is replaced by the Gaussian with the same moments.

    Parameters
    ----------
    means : ndarray of shape (n_missing, n_genes)
        Updated in place.
    covariances : ndarray of shape (n_missing, n_missing, n_genes)
        Updated in place.
    levels : ndarray of shape (n_missing, n_genes)
        The detection limit of each missing value's sample.
    detection_scale, random_rate : float
        See `censoring.DetectionLimit`.
    weights : ndarray of shape (n_missing, n_genes)
        The weight of each update, from 0 to 1.
    predictive : ndarray of shape (3, n_missing, n_genes)
        Output: each value's mean, variance and probability of being missing, before its update.
    workspace : ndarray
        From ``allocate_workspace(n_missing)``.
    """
    missing_count, gene_count = means.shape
    column = workspace[missing_count]
    for gene in range(gene_count):
        _load_matrix(covariances, gene, workspace)
        for cell in range(missing_count):
            _buffer_column(workspace, cell)
            sd = math.sqrt(column[cell] + detection_scale * detection_scale)
            z_score = (levels[cell, gene] - means[cell, gene]) / sd
            probability = random_rate + (1 - random_rate) * math.erfc(-z_score / math.sqrt(2.0)) / 2
            predictive[0, cell, gene] = means[cell, gene]
            predictive[1, cell, gene] = column[cell]
            predictive[2, cell, gene] = probability
            density = (1 - random_rate) * math.exp(-z_score * z_score / 2) / math.sqrt(2 * math.pi)
            hazard = density / probability * weights[cell, gene]
            for i in range(missing_count):
                means[i, gene] -= hazard / sd * column[i]
            _subtract_outer_product(workspace, hazard * (hazard + z_score) / (sd * sd))
        _store_matrix(workspace, 1.0, covariances, gene)


@helper(forceinline=True)
def _load_matrix(matrices: Floats, index: int, workspace: Floats) -> None:
    for i in range(len(matrices)):
        for j in range(i + 1):
            workspace[i, j] = matrices[i, j, index]


@helper(forceinline=True)
def _store_matrix(workspace: Floats, sign: float, matrices: Floats, index: int) -> None:
    for i in range(len(matrices)):
        for j in range(i + 1):
            matrices[i, j, index] = matrices[j, i, index] = sign * workspace[i, j]


@helper(forceinline=True)
def _buffer_column(workspace: Floats, column: int) -> None:
    size = len(workspace) - 1
    for i in range(size):
        workspace[size, i] = workspace[max(i, column), min(i, column)]


@helper(forceinline=True)
def _subtract_outer_product(workspace: Floats, factor: float) -> None:
    """Subtract `factor` times the outer product of the buffered column from the matrix."""
    size = len(workspace) - 1
    for i in range(size):
        scale = -factor * workspace[size, i]
        for j in range(0, i + 1, _LANES):
            column, row = (
                load_lanes(workspace, (size, j), _LANES),
                load_lanes(workspace, (i, j), _LANES),
            )
            store_lanes(workspace, (i, j), multiply_add(column, scale, row))
