"""Build the model matrix of a design, and fit it to every gene on that gene's observed values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from genecourse.arrays import Floats, Ints
from genecourse.data.design import Design, Timepoints, build_indicators, compute_replicate_means
from genecourse.runtime.resources import map_in_parallel, split_range

_RANK_TOLERANCE = 1e-9
_CELLS_PER_CHUNK = 2**19


class ModelMatrix:
    """The blocks of columns from which the linear models of a design are assembled.

    A *point* is one time under one condition, so replicates have the same point. A *series* is one
    paired replicate, or all the unpaired replicates of a condition.

    Attributes
    ----------
    design : Design
    sample_points, sample_conditions, sample_series : ndarray of shape (n_samples,)
        The index of each sample's point, condition and series.
    point_times, point_conditions : ndarray of shape (n_points,)
        The time and condition index of each point. Points are sorted by condition, then time.
    point_indicators : ndarray of shape (n_samples, n_points)
    condition_indicators : ndarray of shape (n_samples, n_conditions)
    covariate_offsets, series_offsets : ndarray of shape (n_samples, n_offsets)
        Sum-to-zero contrasts of the covariates, and of the paired replicates.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        timepoints = Timepoints(design)
        self.sample_points, self.point_times = timepoints.sample_points, timepoints.times
        self.sample_conditions = _encode_labels(design.conditions)
        self.point_conditions = _encode_labels(timepoints.conditions)
        self._sample_replicates = _encode_labels(design.replicates)
        series_keys = self.sample_conditions * len(design)
        if design.paired:
            series_keys += self._sample_replicates
        self.sample_series = _encode_labels(series_keys)
        self.point_indicators = build_indicators(self.sample_points)
        self.condition_indicators = build_indicators(self.sample_conditions)
        self.series_offsets = self._build_offsets(self.sample_series)
        offsets = [
            self._build_offsets(_encode_labels(labels)) for labels in design.covariates.values()
        ]
        offsets += [
            (numbers - numbers.mean())[:, None] for numbers in design.numeric_covariates.values()
        ]
        self.covariate_offsets = np.hstack([np.empty((len(design), 0)), *offsets])

    @property
    def point_count(self) -> int:
        """The number of distinct (condition, time) pairs."""
        return len(self.point_times)

    @property
    def nuisance(self) -> Floats:
        """The columns of all offsets: covariates, then paired replicates."""
        return np.hstack([self.covariate_offsets, self.series_offsets])

    @property
    def full(self) -> Floats:
        """The full model: a mean for each point, then the `nuisance` columns."""
        return np.hstack([self.point_indicators, self.nuisance])

    def compute_point_means(self, values: Floats) -> Floats:
        """Average the replicates in each row of `values`, giving shape (n_rows, n_points)."""
        return compute_replicate_means(values, self.sample_points)

    def _build_offsets(self, levels: Ints) -> Floats:
        """Build columns for the estimable differences between the `levels` of a factor.

        Two levels are comparable only if a chain of shared points connects them. Offsets sum to
        zero within each connected component, so they never absorb a time or condition effect.
        """
        indicators = build_indicators(levels)
        incidence = indicators.T @ self.point_indicators
        connected = incidence @ incidence.T > 0
        for _ in range(len(connected).bit_length()):
            connected = connected @ connected
        columns = indicators - indicators @ (connected / connected.sum(axis=0))
        return columns[:, connected.sum(axis=0) > 1]


class SumOfSquares(NamedTuple):
    """A sum of squares and its degrees of freedom, each of shape (n_genes,)."""

    total: Floats
    df: Floats

    @property
    def mean_square(self) -> Floats:
        """`total` divided by `df`, or 0 where `df` is 0."""
        return np.where(self.df > 0, self.total, 0) / np.maximum(self.df, 1)

    def __sub__(self, other: SumOfSquares) -> SumOfSquares:
        return SumOfSquares(np.maximum(self.total - other.total, 0), self.df - other.df)


def build_residual_maker(columns: Floats) -> Floats:
    """Build the symmetric matrix ``I - H`` that maps values to their residuals on `columns`."""
    basis = compute_orthonormal_basis(columns)
    return np.eye(len(columns)) - basis @ basis.T


def build_offset_estimator(effects: Floats, nuisance: Floats) -> Floats:
    """Build the map, of shape (n_samples, n_nuisance), from values to nuisance coefficients.

    They are the smallest that fit beside `effects`, so they never absorb any part of those.
    """
    remainder = build_residual_maker(effects) @ nuisance
    remainder[np.abs(remainder) < _RANK_TOLERANCE] = 0
    return np.linalg.pinv(remainder, rtol=_RANK_TOLERANCE).T


def compute_residuals(values: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """Return each gene's least-squares residuals (0 where missing) and their degrees of freedom."""
    return _project_out_basis(values, compute_orthonormal_basis(columns))


def compute_rss(values: Floats, *column_blocks: Floats) -> SumOfSquares:
    """Compute each gene's residual sum of squares under the model made of `column_blocks`."""
    basis = compute_orthonormal_basis(np.hstack(column_blocks))
    total, df = np.empty((2, len(values)))

    def fit_chunk(bounds: tuple[int, int]) -> None:
        rows = slice(*bounds)
        residuals, df[rows] = _project_out_basis(values[rows], basis)
        total[rows] = np.einsum("ij,ij->i", residuals, residuals)

    map_in_parallel(fit_chunk, split_range(len(values), 1 + _CELLS_PER_CHUNK // values.shape[1]))
    return SumOfSquares(total, df)


def _encode_labels(labels: Sequence[str] | Ints) -> Ints:
    """Replace each label by its index among the sorted distinct labels."""
    return pd.factorize(np.array(labels, dtype=object), sort=True)[0]


def compute_orthonormal_basis(columns: Floats) -> Floats:
    """Return orthonormal columns that span `columns`."""
    left_vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return left_vectors[:, singular_values > _RANK_TOLERANCE * singular_values.max(initial=0)]


def _project_out_basis(values: Floats, basis: Floats) -> tuple[Floats, Floats]:
    """Return the residuals of `values` on the orthonormal `basis`, and their degrees of freedom.

    A missing value is equivalent to an extra model column that is 1 at that sample alone. Sweeping
    those columns out costs the cube of the number of missing values, whatever the model's size.
    """
    df = np.full(len(values), float(len(basis) - basis.shape[1]))
    if not df.any():
        return np.zeros(values.shape), df
    missing, residual_maker = np.isnan(values), np.eye(len(basis)) - basis @ basis.T
    residuals = np.where(missing, 0, values)
    residuals -= residuals @ basis @ basis.T
    missing_counts = missing.sum(axis=1)
    for missing_count in np.unique(missing_counts[missing_counts > 0]):
        matching_rows = np.flatnonzero(missing_counts == missing_count)
        for start, stop in split_range(
            len(matching_rows), 1 + _CELLS_PER_CHUNK // missing_count**2
        ):
            rows = matching_rows[start:stop]
            columns = np.nonzero(missing[rows])[1].reshape(-1, missing_count)
            coefficients, ranks = _solve_semidefinite(
                residual_maker[columns[:, :, None], columns[:, None, :]],
                residuals[rows[:, None], columns],
            )
            correction = np.zeros((len(rows), len(basis)))
            np.put_along_axis(correction, columns, coefficients, axis=1)
            residuals[rows] -= correction - correction @ basis @ basis.T
            df[rows] -= ranks
    residuals[missing] = 0
    return residuals, df


def _solve_semidefinite(matrices: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Solve stacked semi-definite systems in place, and return the solutions and the ranks.

    This is Gaussian elimination that skips zero pivots.
    """
    size = targets.shape[1]
    inverse_pivots = np.zeros_like(targets)
    for step in range(size):
        pivots = matrices[:, step, step]
        np.divide(1, pivots, out=inverse_pivots[:, step], where=pivots > _RANK_TOLERANCE)
        trailing = slice(step + 1, size)
        factors = matrices[:, trailing, step] * inverse_pivots[:, step, None]
        matrices[:, trailing, trailing] -= factors[:, :, None] * matrices[:, None, step, trailing]
        targets[:, trailing] -= factors * targets[:, step, None]
    for step in reversed(range(size)):
        solved_terms = np.einsum("ij,ij->i", matrices[:, step, step + 1 :], targets[:, step + 1 :])
        targets[:, step] = (targets[:, step] - solved_terms) * inverse_pivots[:, step]
    return targets, np.count_nonzero(inverse_pivots, axis=1).astype(np.float64)
