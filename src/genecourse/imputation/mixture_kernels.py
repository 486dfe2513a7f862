"""Compiled kernels for fitting and evaluating mixtures of t distributions.

The components of a mixture occupy `LANES` SIMD lanes. Unused lanes repeat a component with a log
weight of minus infinity. `mixture_em` describes the leading and minor axes.
"""

from typing import Any

import numpy as np

from genecourse.arrays import Floats, Floats32, Ints
from genecourse.runtime.jit import helper, kernel
from genecourse.runtime.simd import (
    broadcast_scalar,
    compute_exp,
    compute_log,
    compute_sqrt,
    find_lowest_bit,
    load_lanes,
    multiply_add,
    reduce_min,
    reduce_sum,
    select_max,
    store_lanes,
    to_float32,
    to_float64,
)

LANES = 32
DEGREES_OF_FREEDOM = 20.0
# Multiplies the log likelihoods, because components with few genes are overconfident.
TEMPERING = 0.75
# Most weights are below this. Omitting them from the sums also makes the components more compact.
MIN_WEIGHT = 0.02
# The upper bound on a gene's leverage in a component's covariance.
_MAX_LEVERAGE = 0.95

# The rows of a `coefficients` array: each component's log weight, its precision on the minor axes,
# and the fraction of its covariance that a gene of weight 1 contributes.
LOG_WEIGHT, MINOR_PRECISION, GENE_FRACTION = range(3)


@kernel
def add_outer_products(
    vectors: Floats32, dimension: int, rows: Ints, products: Floats32, buffer: Floats32
) -> None:
    """Add the packed lower triangle of the outer products of ``vectors[n]`` to row ``rows[n]``.

    `vectors` is rows × vectors × elements, of which the first `dimension` are used. Its last axis
    and `buffer` are padded by `LANES`.
    """
    for n in range(len(rows)):
        start = 0
        for i in range(dimension):
            for j in range(0, i + 1, LANES):
                sums = broadcast_scalar(np.float32(0), LANES)
                for vector in range(vectors.shape[1]):
                    elements = load_lanes(vectors, (n, vector, j), LANES)
                    sums = multiply_add(elements, vectors[n, vector, i], sums)
                store_lanes(buffer, start + j, sums)
            start += i + 1
        store_lanes(buffer, start, broadcast_scalar(np.float32(0), LANES))
        for offset in range(0, start, LANES):
            sums = load_lanes(products, (rows[n], offset), LANES) + load_lanes(
                buffer, offset, LANES
            )
            store_lanes(products, (rows[n], offset), sums)


@kernel
def add_weighted_products(weights: Floats32, products: Floats32, sums: Floats32) -> None:
    """Add ``weights.T @ products`` to `sums`, omitting weights below `MIN_WEIGHT`."""
    for first_component in range(0, weights.shape[1], LANES):
        for gene in range(len(weights)):
            remaining = MIN_WEIGHT <= load_lanes(weights, (gene, first_component), LANES)  # noqa: SIM300
            while remaining:
                component = first_component + find_lowest_bit(remaining)
                remaining &= remaining - 1
                weight = weights[gene, component]
                for offset in range(0, products.shape[1], LANES):
                    partial_sums = load_lanes(sums, (component, offset), LANES)
                    terms = load_lanes(products, (gene, offset), LANES)
                    store_lanes(
                        sums, (component, offset), multiply_add(terms, weight, partial_sums)
                    )


@kernel
def evaluate_quadratic_forms(products: Floats32, forms: Floats32, distances: Floats32) -> None:
    """Multiply `products` by `forms` (mixtures × pairs × `LANES`), writing to `distances`.

    With so few columns, BLAS would spend most of its time repacking `products`.
    """
    last = len(products) - 1
    for row0 in range(0, len(products), 4):  # Unrolling by 4 hides the multiply-add latency.
        row1, row2, row3 = min(row0 + 1, last), min(row0 + 2, last), min(row0 + 3, last)
        for mixture in range(len(forms)):
            sum0 = sum1 = sum2 = sum3 = broadcast_scalar(np.float32(0), LANES)
            for pair in range(forms.shape[1]):
                form = load_lanes(forms, (mixture, pair, 0), LANES)
                sum0 = multiply_add(form, products[np.uint64(row0), np.uint64(pair)], sum0)
                sum1 = multiply_add(form, products[np.uint64(row1), np.uint64(pair)], sum1)
                sum2 = multiply_add(form, products[np.uint64(row2), np.uint64(pair)], sum2)
                sum3 = multiply_add(form, products[np.uint64(row3), np.uint64(pair)], sum3)
            store_lanes(distances, (row0, mixture * LANES), sum0)
            store_lanes(distances, (row1, mixture * LANES), sum1)
            store_lanes(distances, (row2, mixture * LANES), sum2)
            store_lanes(distances, (row3, mixture * LANES), sum3)


@kernel
def run_e_step(
    leading_distances: Floats32,
    minor_squares: Floats32,
    coefficients: Floats32,
    sample_count: int,
    weights: Floats32,
    counts: Floats,
) -> None:
    """Update the genes' `weights` in the components, and add their responsibilities to `counts`.

    `leading_distances` holds the squared Mahalanobis distances on the leading axes (genes ×
    components), and `minor_squares` each gene's sum of squares on the minor axes.
    """
    degrees_of_freedom = DEGREES_OF_FREEDOM + sample_count
    for gene in range(len(leading_distances)):
        for offset in range(0, leading_distances.shape[1], LANES):
            gene_weights = load_lanes(weights, (gene, offset), LANES)
            distances = load_lanes(leading_distances, (gene, offset), LANES)
            responsibilities, scales, _ = _compute_responsibilities(
                coefficients, offset, distances, minor_squares[gene], gene_weights,
                broadcast_scalar(np.float32(0), LANES), degrees_of_freedom,
            )  # fmt: skip
            store_lanes(weights, (gene, offset), responsibilities * degrees_of_freedom / scales)
            store_lanes(
                counts, offset, load_lanes(counts, offset, LANES) + to_float64(responsibilities)
            )


@kernel
def add_residual_moments(
    genes: Floats32,
    minor_squares: Floats32,
    minor_gradients: Floats32,
    leading_distances: Floats32,
    columns: Ints,
    training_indices: Ints,
    gradient_maps: Floats32,
    precisions: Floats,
    coefficients: Floats32,
    weights: Floats32,
    sample_count: int,
    moments: Floats,
    workspace: Floats,
) -> None:
    """Add each mixture's first and second moments of the residuals (current minus true value).

    Parameters
    ----------
    genes : ndarray of shape (n_genes, n_leading_axes + 1)
        The whitened values on the leading axes, followed by a 1.
    minor_squares, leading_distances
        See `run_e_step`.
    minor_gradients : ndarray of shape (n_missing, n_genes)
        The gradient of half of `minor_squares` with respect to each missing value.
    columns : ndarray of shape (n_missing, n_genes)
        The columns of the missing values, ascending in each gene.
    training_indices : ndarray of shape (n_genes,)
        Each gene's row in `weights`, or -1 if it is not a training gene.
    gradient_maps, precisions, coefficients, weights
        See `mixture.MixtureGroup`.
    sample_count : int
    moments : ndarray of shape (2, n_missing, n_genes)
        Incremented in place.
    workspace : ndarray of shape (n_missing + 2, n_missing, LANES)
        A Cholesky factor, then the solution of its triangular system, then a column of its inverse.
    """
    missing_count = len(columns)
    degrees_of_freedom = DEGREES_OF_FREEDOM + sample_count - missing_count
    solution_row, inverse_row = missing_count, missing_count + 1
    for mixture in range(len(gradient_maps)):
        offset = mixture * LANES
        for gene in range(len(genes)):
            # Gather the precision and the gradient of the missing values.
            for i in range(missing_count):
                start = columns[i, gene] * (columns[i, gene] + 1) // 2
                for j in range(i + 1):
                    pair = start + columns[j, gene]
                    store_lanes(
                        workspace, (i, j, 0), load_lanes(precisions, (mixture, pair, 0), LANES)
                    )
                minor_precisions = load_lanes(coefficients, (MINOR_PRECISION, offset), LANES)
                gradient = minor_precisions * minor_gradients[i, gene]
                for axis in range(genes.shape[1]):
                    slope = load_lanes(gradient_maps, (mixture, columns[i, gene], axis, 0), LANES)
                    gradient = multiply_add(slope, genes[gene, axis], gradient)
                store_lanes(workspace, (solution_row, i, 0), to_float64(gradient))

            # Factorise the precision, storing reciprocals on the diagonal, and substitute forward.
            explained, log_determinant = (
                broadcast_scalar(0.0, LANES),
                broadcast_scalar(np.float32(0), LANES),
            )
            for i in range(missing_count):
                for j in range(i):
                    entry = load_lanes(workspace, (i, j, 0), LANES) - _dot_rows(
                        workspace, i, j, 0, j
                    )
                    store_lanes(
                        workspace, (i, j, 0), entry * load_lanes(workspace, (j, j, 0), LANES)
                    )
                pivot = load_lanes(workspace, (i, i, 0), LANES) - _dot_rows(workspace, i, i, 0, i)
                reciprocal = 1.0 / compute_sqrt(pivot)
                target = load_lanes(workspace, (solution_row, i, 0), LANES)
                solution = (target - _dot_rows(workspace, i, solution_row, 0, i)) * reciprocal
                store_lanes(workspace, (i, i, 0), reciprocal)
                store_lanes(workspace, (solution_row, i, 0), solution)
                explained = multiply_add(solution, solution, explained)
                log_determinant = log_determinant + compute_log(to_float32(pivot))

            gene_weights = broadcast_scalar(np.float32(0), LANES)
            if training_indices[gene] >= 0:
                gene_weights = load_lanes(weights, (training_indices[gene], offset), LANES)
            distances = load_lanes(leading_distances, (gene, offset), LANES) - to_float32(explained)
            responsibilities, scales, retained_fractions = _compute_responsibilities(
                coefficients, offset, distances, minor_squares[gene], gene_weights,
                log_determinant, degrees_of_freedom,
            )  # fmt: skip
            variance_factors = scales * (1 / (degrees_of_freedom - 2))
            leave_one_out_factors = 1.0 / retained_fractions

            # Each column of the factor's inverse gives the mean and variance of one residual.
            for j in range(missing_count):
                store_lanes(workspace, (inverse_row, j, 0), load_lanes(workspace, (j, j, 0), LANES))
                for i in range(j + 1, missing_count):
                    entry = 0.0 - _dot_rows(workspace, i, inverse_row, j, i)
                    store_lanes(
                        workspace,
                        (inverse_row, i, 0),
                        entry * load_lanes(workspace, (i, i, 0), LANES),
                    )
                raw_mean = _dot_rows(workspace, inverse_row, solution_row, j, missing_count)
                mean = to_float32(raw_mean) * leave_one_out_factors
                raw_variance = _dot_rows(workspace, inverse_row, inverse_row, j, missing_count)
                variance = to_float32(raw_variance) * variance_factors
                moments[0, j, gene] += reduce_sum(responsibilities * mean)
                moments[1, j, gene] += reduce_sum(
                    responsibilities * multiply_add(mean, mean, variance)
                )


@helper(forceinline=True)
def _compute_responsibilities(
    coefficients: Floats32,
    offset: int,
    leading_distances: Any,
    minor_square: float,
    gene_weights: Any,
    log_determinant: Any,
    degrees_of_freedom: float,
) -> Any:
    """Return a gene's leave-one-out responsibility, scale and retained fraction per component.

    A gene would otherwise favour the components that it contributed to. Removing a fraction w of
    the covariance divides its squared distance d and its residuals by the retained fraction,
    ``1 - w d``. The scale is `DEGREES_OF_FREEDOM` plus the corrected squared distance.
    """
    fractions = gene_weights * load_lanes(coefficients, (GENE_FRACTION, offset), LANES)
    retained_fractions = select_max(
        1 - fractions * select_max(leading_distances, 0.0), 1 - _MAX_LEVERAGE
    )
    minor_distances = load_lanes(coefficients, (MINOR_PRECISION, offset), LANES) * minor_square
    distances = leading_distances / retained_fractions + minor_distances
    scales = DEGREES_OF_FREEDOM + select_max(0.0, distances)
    deviances = multiply_add(
        compute_log(scales), degrees_of_freedom, compute_log(retained_fractions) + log_determinant
    )
    costs = deviances * 0.5 - load_lanes(coefficients, (LOG_WEIGHT, offset), LANES)
    # The lower bound avoids slow subnormal numbers. As the first argument, it propagates NaN.
    likelihoods = compute_exp(select_max(-30.0, (reduce_min(costs) - costs) * TEMPERING))
    return likelihoods * (1 / reduce_sum(likelihoods)), scales, retained_fractions


@helper(forceinline=True)
def _dot_rows(workspace: Floats, first_row: int, second_row: int, start: int, stop: int) -> Any:
    """Return each lane's dot product of two rows of `workspace`, over ``start:stop``."""
    sums = broadcast_scalar(0.0, LANES)
    for j in range(start, stop):
        first = load_lanes(workspace, (first_row, j, 0), LANES)
        second = load_lanes(workspace, (second_row, j, 0), LANES)
        sums = multiply_add(first, second, sums)
    return sums
