"""EM for an ensemble of small mixtures of t distributions, whose average outperforms each one.

A gene is represented by the pairwise products of its whitened values and a 1. Its squared distance
to each component, and each component's moments, are linear in these products. Only the first
`MAX_LEADING_AXES` axes are represented so; a component has one variance for all other (minor) axes.
"""

import functools
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from genecourse.arrays import Floats, Floats32, Ints
from genecourse.imputation.gaussian import Batch, invert_matrices
from genecourse.imputation.mixture_kernels import (
    LANES,
    LOG_WEIGHT,
    add_outer_products,
    add_weighted_products,
    evaluate_quadratic_forms,
    run_e_step,
)
from genecourse.imputation.pooled_model import Estimate, PooledModel
from genecourse.runtime.resources import map_in_parallel, split_range
from genecourse.runtime.vectors import allocate_aligned

MAX_LEADING_AXES = 72

# Sums over more genes than this lose too much precision in float32.
_BLOCK_SIZE = 1024
# The fraction of the second moments that is added to the diagonal of a scatter matrix.
_DIAGONAL_JITTER = 1e-3


class Membership(NamedTuple):
    """The soft assignment of genes to components. Each mixture has `LANES` columns.

    Attributes
    ----------
    component_count : int
        The number of columns that each mixture uses.
    weights : ndarray of shape (n_genes, n_mixtures * LANES)
        The responsibilities times the genes' weights under the t distributions.
    counts : ndarray of shape (n_mixtures * LANES,)
        The sums of the responsibilities.
    """

    component_count: int
    weights: Floats32
    counts: Floats


class Components(NamedTuple):
    """The components of several mixtures, in whitened coordinates.

    Attributes
    ----------
    means : ndarray of shape (n_leading_axes, n_components)
    precisions : ndarray of shape (n_leading_axes, n_leading_axes, n_components)
    lane_components : ndarray of shape (n_mixtures * LANES,)
        The component in each column of `Membership`.
    forms : ndarray of shape (n_mixtures, n_pairs, LANES)
        The quadratic forms that map `OuterProducts.leading` to squared distances.
    coefficients : ndarray of shape (3, n_mixtures * LANES)
        Its rows are defined in `mixture_kernels`.
    weights : ndarray of shape (n_genes, n_mixtures * LANES)
        `Membership.weights`.
    """

    means: Floats
    precisions: Floats
    lane_components: Ints
    forms: Floats32
    coefficients: Floats32
    weights: Floats32


class OuterProducts(NamedTuple):
    """The sufficient statistics of each gene.

    Attributes
    ----------
    leading : ndarray of shape (n_genes, n_padded_pairs)
        The lower triangle of the outer product of (leading axes, 1), padded to a multiple of LANES.
    minor_squares : ndarray of shape (n_genes,)
        The sum of squares on the minor axes.
    """

    leading: Floats32
    minor_squares: Floats32

    @classmethod
    def allocate_zeros(cls, gene_count: int, sample_count: int) -> Self:
        """Allocate zeroed statistics, aligned for the kernels."""
        axis_count = min(sample_count, MAX_LEADING_AXES)
        pair_count = (axis_count + 1) * (axis_count + 2) // 2
        leading = allocate_aligned((gene_count, pair_count + -pair_count % LANES), np.float32)
        leading.fill(0)
        return cls(leading, np.zeros(gene_count, np.float32))

    def compute_distances(self, forms: Floats32, genes: slice = slice(None)) -> Floats32:
        """Return the squared distances on the leading axes: genes × components."""
        distances = np.empty((len(self.minor_squares[genes]), len(forms) * LANES), np.float32)
        evaluate_quadratic_forms(self.leading[genes], forms, distances)
        return distances

    def add_vectors(self, rows: Ints, whitened: Floats, intercept: float) -> None:
        """Add the products of `whitened` (rows × vectors × axes), with `intercept` appended."""
        leading, minor = whitened[:, :, :MAX_LEADING_AXES], whitened[:, :, MAX_LEADING_AXES:]
        axis_count = leading.shape[2]
        vectors = np.zeros((*leading.shape[:2], axis_count + LANES), np.float32)
        vectors[:, :, :axis_count], vectors[:, :, axis_count] = leading, intercept
        buffer = np.empty(self.leading.shape[1] + LANES, np.float32)
        add_outer_products(vectors, axis_count + 1, rows, self.leading, buffer)
        self.minor_squares[rows] += np.einsum("nvi,nvi->n", minor, minor)


def compute_expected_products(
    pooled: PooledModel, estimate: Estimate, batches: list[Batch]
) -> OuterProducts:
    """Return the products plus the missing values' covariance, which would otherwise be ignored."""
    products = OuterProducts.allocate_zeros(*estimate.values.shape)

    def add_values(span: tuple[int, int]) -> None:
        whitened = pooled.whiten_rows(estimate.values[slice(*span)])
        products.add_vectors(np.arange(*span), whitened[:, None], intercept=1)

    def add_covariances(batch: Batch) -> None:
        factors = pooled.compute_cholesky_factors(batch, estimate.variances[batch])
        whitened = factors.transpose(0, 2, 1) @ pooled.whitening[batch.columns.T]
        products.add_vectors(batch.rows, whitened, intercept=0)

    map_in_parallel(add_values, split_range(len(estimate.values), _BLOCK_SIZE))
    map_in_parallel(add_covariances, batches)
    return products


def initialise_membership(
    points: Floats,
    gene_weights: Floats,
    mixture_count: int,
    component_count: int,
    rng: np.random.Generator,
) -> Membership:
    """Assign each gene to the nearest of random seed genes, by direction more than amplitude."""
    gene_count = len(points)
    squared_norms = np.square(points).sum(axis=1) + 1e-12
    norms = np.sqrt(squared_norms + 0.1 * squared_norms.mean())
    directions = (points / norms[:, None] ** 0.7).astype(np.float32)
    weights = np.zeros((gene_count, mixture_count, LANES), dtype=np.float32)
    counts = np.zeros((mixture_count, LANES))
    for mixture in range(mixture_count):
        # The few genes with large amplitudes cause most of the error, so they get more components.
        seeds = rng.choice(gene_count, component_count, replace=False, p=norms / norms.sum())
        centres = directions[seeds]
        nearest = (directions @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1)
        weights[np.arange(gene_count), mixture, nearest] = gene_weights
        counts[mixture] = np.bincount(nearest, minlength=LANES)
    return Membership(component_count, weights.reshape(gene_count, -1), counts.ravel())


def fit_components(
    pooled: PooledModel, products: OuterProducts, membership: Membership, iteration_count: int
) -> Components:
    """Run `iteration_count` EM iterations from `membership`, which is updated in place."""
    components = _run_m_step(pooled, products, membership)
    for _ in range(iteration_count):
        membership.counts[:] = 0
        for start, stop in split_range(len(products.minor_squares), _BLOCK_SIZE):
            block = slice(start, stop)
            run_e_step(
                products.compute_distances(components.forms, block), products.minor_squares[block],
                components.coefficients, len(pooled.mean), membership.weights[block],
                membership.counts,
            )  # fmt: skip
        components = _run_m_step(pooled, products, membership)
    return components


def pack_lanes(array: NDArray[Any], lane_components: Ints) -> NDArray[Any]:
    """Rearrange `array` from ... × components to mixtures × ... × `LANES`, aligned for SIMD."""
    lanes = array.take(lane_components.reshape(-1, LANES), axis=-1)
    packed = allocate_aligned((lanes.shape[-2], *array.shape[:-1], LANES), array.dtype.type)
    packed[:] = np.moveaxis(lanes, -2, 0)
    return packed


def _run_m_step(pooled: PooledModel, products: OuterProducts, membership: Membership) -> Components:
    """Estimate each component, shrinking its covariance towards a multiple of the common one."""
    axis_count, weights = min(len(pooled.mean), MAX_LEADING_AXES), membership.weights
    active = np.arange(weights.shape[1]) % LANES < membership.component_count
    sums = _sum_weighted_products(weights, products)
    moments = np.ascontiguousarray(sums[active].T)[_index_packed_triangle(axis_count + 1)]
    counts = membership.counts[active] + 1e-3
    means = moments[-1, :-1] / (moments[-1, -1] + 1e-6)
    scatter = moments[:-1, :-1] - means[:, None] * moments[-1, :-1]
    # The scatter of thousands of identical genes, such as rows of zeros, is only rounding error.
    diagonal = np.diag_indices(axis_count)
    scatter[diagonal] += _DIAGONAL_JITTER * moments[diagonal]

    ridges = pooled.ridge / pooled.eigenvalues + 1e-3
    common_covariance = scatter.sum(axis=2) / counts.sum() + np.diag(ridges[:axis_count])
    traces = np.tensordot(np.linalg.inv(common_covariance), scatter)
    scales = (traces / axis_count + 2) / (counts + 2)
    prior_count = 0.7 * axis_count + 8
    scatter += common_covariance[:, :, None] * (prior_count * scales.clip(0.01))
    scatter /= counts + prior_count
    precisions, log_determinants = invert_matrices(scatter)
    minor_variances = np.ones(len(counts))
    if minor_count := len(pooled.mean) - axis_count:
        squares = (products.minor_squares @ weights)[active]
        minor_ridge = ridges[axis_count:].mean()
        minor_variances = (squares / minor_count + 2) / (counts + 2) + scales * minor_ridge
    log_weights = np.log(counts) - (log_determinants + minor_count * np.log(minor_variances)) / 2

    lane_components = active.cumsum() - 1
    forms = pack_lanes(_build_quadratic_forms(means, precisions), lane_components)
    coefficients = np.array(
        [log_weights, 1 / minor_variances, 1 / (counts + prior_count)], dtype=np.float32
    ).take(lane_components, axis=1)
    coefficients[LOG_WEIGHT, ~active] = -np.inf
    return Components(means, precisions, lane_components, forms, coefficients, weights)


def _sum_weighted_products(weights: Floats32, products: OuterProducts) -> Floats:
    """Return ``weights.T @ products.leading``, accumulating float32 blocks in float64."""
    sums = np.zeros((weights.shape[1], products.leading.shape[1]))
    block_sums = allocate_aligned(sums.shape, np.float32)
    for start, stop in split_range(len(weights), _BLOCK_SIZE):
        block_sums.fill(0)
        add_weighted_products(weights[start:stop], products.leading[start:stop], block_sums)
        sums += block_sums
    return sums


def _build_quadratic_forms(means: Floats, precisions: Floats) -> Floats32:
    """Return the coefficients of ``(x - mean)ᵀ precision (x - mean)``: pairs × components."""
    weighted_means = np.einsum("ijk,jk->ik", precisions, means)
    i, j = np.tril_indices(len(means))
    quadratic_terms = precisions[i, j] * (1 + (i != j))[:, None]
    constant_terms = (weighted_means * means).sum(axis=0)
    return np.vstack([quadratic_terms, -2 * weighted_means, constant_terms], dtype=np.float32)


@functools.cache
def _index_packed_triangle(size: int) -> Ints:
    """Return the index of each entry of a symmetric matrix within its packed lower triangle."""
    i, j = np.indices((size, size))
    row = np.maximum(i, j)
    return row * (row + 1) // 2 + np.minimum(i, j)
