"""Solve the weighted normal equations of one sparse design matrix for many genes at once.

Every gene has its own weights but the same sparsity pattern, so the elimination is planned once
and each step is one array operation over the genes. Arrays are rows × genes throughout. No BLAS
routine is called, so a gene's result does not depend on its neighbours.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from genecourse.arrays import Bools, Floats, Ints

# A pivot below this fraction of its diagonal entry marks a column aliased with earlier ones.
_PIVOT_TOLERANCE = 1e-9
_ESTIMABILITY_TOLERANCE = 1e-6


class Factorisation(NamedTuple):
    """X'WX = LDL' per gene.

    Attributes
    ----------
    entries : ndarray of shape (entries, genes)
        The diagonal, then the structural nonzeros of LD below it, column by column.
    inverse_pivots : ndarray of shape (columns, genes)
        1 / D, or 0 for an aliased column.
    """

    entries: Floats
    inverse_pivots: Floats

    @property
    def rank(self) -> Ints:
        return np.count_nonzero(self.inverse_pivots, axis=0)


class _Step(NamedTuple):
    """The elimination of one column: ``entries[targets] -= below[left] * below[right] / pivot``."""

    column: int
    below: slice
    rows: Ints
    targets: Ints
    left: Ints
    right: Ints


class NormalEquations:
    """The elimination plan of a design matrix, which may be rank deficient.

    Parameters
    ----------
    matrix : ndarray of shape (samples, columns)
    contrasts : ndarray of shape (contrasts, columns), optional
        Linear combinations whose variances are needed. They are eliminated as extra rows.
    trailing_count : int
        The number of final columns that must be eliminated last, in their given order.

    Attributes
    ----------
    order : ndarray of shape (columns,)
        The elimination order. Coefficients, scores and penalties are all in this order.
    """

    def __init__(
        self, matrix: Floats, contrasts: Floats | None = None, trailing_count: int = 0
    ) -> None:
        self.column_count = count = matrix.shape[1]
        support = (matrix != 0).astype(np.float32)
        adjacent = support.T @ support > 0
        # Columns with few neighbours go first, which limits fill-in.
        degrees = adjacent.sum(axis=0)
        degrees[count - trailing_count :] = count + 1
        self.order = np.argsort(degrees, kind="stable")
        self.matrix = csr_array(matrix[:, self.order])
        self.transposed = self.matrix.T.tocsr()
        contrasts = np.empty((0, count)) if contrasts is None else contrasts[:, self.order]
        self.contrasts = csr_array(contrasts)

        pattern = _compute_fill_in(np.vstack([adjacent[self.order][:, self.order], contrasts != 0]))
        columns, rows = np.nonzero(pattern.T)
        self._steps = _plan_steps(rows, columns, pattern.shape)
        rows, columns = np.r_[:count, rows], np.r_[:count, columns]
        is_contrast = rows >= count
        self._products = self.transposed[np.where(is_contrast, 0, rows)] * self.transposed[columns]
        if is_contrast.any():
            self._products = csr_array(self._products * ~is_contrast[:, None])
            self._products.eliminate_zeros()
        self._contrast_entries = np.flatnonzero(is_contrast)
        self._contrast_columns = columns[is_contrast]
        owners = rows[is_contrast] - count
        self._contrast_values = contrasts[owners, self._contrast_columns][:, None]
        self._sum_by_contrast = csr_array(
            (np.ones(len(owners)), (owners, np.arange(len(owners)))),
            shape=(len(contrasts), len(owners)),
        )

    def factorise(self, weights: Floats, penalties: Floats | None = None) -> Factorisation:
        """Factorise X'WX + diag(`penalties`), given `weights` of shape (samples, genes)."""
        entries = self._products @ weights
        entries[self._contrast_entries] = self._contrast_values
        pivots = entries[: self.column_count]
        if penalties is not None:
            pivots += penalties
        tolerances, inverses = _PIVOT_TOLERANCE * pivots, np.zeros_like(pivots)
        for column, below, _, targets, left, right in self._steps:
            if len(targets):
                pivot, inverse = pivots[column], inverses[column]
                np.divide(1, pivot, out=inverse, where=pivot > tolerances[column])
                entries[targets] -= entries[below][left] * (entries[below] * inverse)[right]
        np.divide(1, pivots, out=inverses, where=pivots > tolerances)
        return Factorisation(entries, inverses)

    def solve_lower(self, factors: Factorisation, scores: Floats) -> Floats:
        """Return L⁻¹ `scores`, whose rows are uncorrelated if `scores` has covariance X'WX."""
        solved = scores.copy()
        for column, below, rows, *_ in self._steps:
            if len(rows):
                scaled = solved[column] * factors.inverse_pivots[column]
                solved[rows] -= factors.entries[below][: len(rows)] * scaled
        return solved

    def solve(self, factors: Factorisation, scores: Floats) -> Floats:
        """Return coefficients that solve the equations, with 0 for aliased columns."""
        solved = self.solve_lower(factors, scores)
        solved *= factors.inverse_pivots
        for column, below, rows, *_ in reversed(self._steps):
            if len(rows):
                known = (factors.entries[below][: len(rows)] * solved[rows]).sum(axis=0)
                solved[column] -= known * factors.inverse_pivots[column]
        return solved

    def compute_variances(self, factors: Factorisation) -> Floats:
        """Return c'(X'WX)⁻¹c for each contrast c, or NaN where it is not estimable."""
        squares = np.square(factors.entries[self._contrast_entries])
        inverses = factors.inverse_pivots[self._contrast_columns]
        aliased = (inverses == 0) & (squares > _ESTIMABILITY_TOLERANCE**2)
        return self._sum_by_contrast @ np.where(aliased, np.nan, squares * inverses)


def _compute_fill_in(pattern: Bools) -> Bools:
    """Return the strictly lower nonzero pattern of L, given that of X'X above the contrasts."""
    pattern = np.tril(pattern, -1)
    for column in range(pattern.shape[1]):
        rows = np.flatnonzero(pattern[:, column])
        # A column's pattern passes to its parent in the elimination tree, and on from there.
        if len(rows) and rows[0] < pattern.shape[1]:
            pattern[rows[1:], rows[0]] = True
    return pattern


def _plan_steps(rows: Ints, columns: Ints, shape: tuple[int, ...]) -> list[_Step]:
    count = shape[1]
    entry_index = np.zeros(shape, np.int64)
    entry_index[np.diag_indices(count)] = np.arange(count)
    entry_index[rows, columns] = count + np.arange(len(rows))
    starts, steps = np.searchsorted(columns, np.arange(count + 1)), []
    for column in np.unique(columns).tolist():
        start, stop = starts[column : column + 2]
        below = rows[start:stop]
        left, right = np.nonzero((below[:, None] >= below) & (below < count))
        targets = entry_index[below[left], below[right]]
        entries = slice(count + start, count + stop)
        steps.append(_Step(column, entries, below[below < count], targets, left, right))
    return steps
