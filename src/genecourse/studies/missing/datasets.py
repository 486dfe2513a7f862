"""The data of the missing-values study: reference set, representative subsets and masked copies."""

import heapq
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from genecourse.arrays import Bools, Floats, Ints, convert_to_matrix
from genecourse.data.table import Table, TimeCourse
from genecourse.errors import InputError, OptionError, check_integer
from genecourse.simulation.scenarios import create_rng
from genecourse.studies.runner import derive_rng

MAX_TUPLE_SIZE = 20

# With fewer genes, the ten largest clusters, which define K^algo, are nearly singletons.
MIN_GENE_COUNT = 30

# The smallest eigenvalue of the sample covariance, relative to the median, below which samples are
# linearly dependent. Rounding leaves a small variance along a constrained sum; noise leaves more.
_COLLINEARITY_THRESHOLD = 0.01


class StudyDataset(NamedTuple):
    """The reference set on a log scale, with its design.

    Attributes
    ----------
    table : Table
        Complete values of shape (n_genes, n_samples).
    design : dict
        The keyword arguments that make a TimeCourse of the values.
    centres : ndarray of shape (n_genes,)
        The level from which each gene's extreme values are measured.
    notes : list of str
        The exclusions and transformations that were applied.
    """

    table: Table
    design: dict[str, Any]
    centres: Floats
    notes: list[str]


def reference_set(values: Any, max_sample_gaps: int | None = None) -> Table:
    """Select the genes without missing values, after excluding samples that have too many.

    Constant genes, such as those with all-zero counts, are also excluded, because they would
    cluster together whichever values were masked.

    Parameters
    ----------
    values : array-like, DataFrame, Table or TimeCourse of shape (n_genes, n_samples)
        Expression values, with NaN for missing values.
    max_sample_gaps : int, optional
        Keep only samples with at most this many missing values. The paper used 80 for Gasch's
        table. By default, only samples without any value are excluded.

    Returns
    -------
    Table
        The complete genes. Its `notes` count the excluded genes and samples.

    Examples
    --------
    >>> reference_set([[1, 2, 3], [1, np.nan, 2], [4, 5, 6]])
    Table(2 genes × 3 samples)
    """
    table = _convert_to_table(values)
    sample_mask = _find_usable_samples(table, max_sample_gaps)
    matrix = table.values[:, sample_mask]
    is_flagged = np.zeros(len(matrix), bool) if table.excluded is None else table.excluded
    is_incomplete = np.isnan(matrix).any(axis=1) & ~is_flagged
    is_constant = (np.ptp(matrix, axis=1) == 0) & ~is_flagged
    rows = np.flatnonzero(~(is_flagged | is_incomplete | is_constant))
    exclusion_counts = {
        "genes with missing values": is_incomplete.sum(),
        "constant genes": is_constant.sum(),
        "rows flagged for exclusion in the input": is_flagged.sum(),
        "samples with too many missing values": (~sample_mask).sum(),
    }
    note = f"The reference set has {len(rows):,} genes × {sample_mask.sum():,} samples."
    if exclusions := [f"{name}: {count:,}" for name, count in exclusion_counts.items() if count]:
        note += f" Excluded were {'; '.join(exclusions)}."
    samples = tuple(name for name, used in zip(table.samples, sample_mask, strict=True) if used)
    table = replace(table, values=matrix, samples=samples, notes=(note,), layout=(), excluded=None)
    return select_rows(table, rows)


def representative_subset(values: Any, t: int) -> Ints:
    """Select a representative 1/t of the genes: the central gene of each tuple of t close genes.

    The fewer than t genes that remain at the end are all kept, as the paper's counts imply.

    Parameters
    ----------
    values : array-like of shape (n_genes, n_samples)
        A table without missing values; see `reference_set`.
    t : int
        The tuple size, from 1 to 20.

    Returns
    -------
    ndarray of shape (n_genes // t + n_genes % t,)
        The 0-based row indices, in ascending order.

    Examples
    --------
    >>> representative_subset([[0], [1], [3], [20], [21], [22]], 3)
    array([1, 4])
    """
    check_tuple_size(t)
    matrix = validate_complete_matrix(values)
    is_selected = np.ones(len(matrix), bool)
    for members in iterate_closest_tuples(matrix, t) if t > 1 else ():
        # The gene nearest the centroid has the smallest sum of squared distances to the others.
        # For a pair this form ties exactly, so the earlier row is selected.
        sums_of_squares = np.square(matrix[members, None] - matrix[members]).sum(axis=(1, 2))
        is_selected[np.delete(members, sums_of_squares.argmin())] = False
    return np.flatnonzero(is_selected)


def iterate_closest_tuples(matrix: Floats, tuple_size: int) -> Iterator[Ints]:
    """Yield disjoint tuples of row indices, closest first, until too few rows remain for one.

    With t = `tuple_size`, the paper repeatedly removes the t genes with the smallest sum of
    pairwise distances. Exhaustive search is infeasible: 5,000 genes have 10²² sets of seven.

    Here each gene proposes one tuple: starting from itself, it greedily adds whichever of its 3t
    nearest unused genes increases the sum least. The best proposal is accepted. A proposal that has
    lost a member is recomputed only when it reaches the top of the heap. This is exact for t = 2.
    """
    # Imported here so that `reference_set` does not load Numba.
    from genecourse.studies.missing.subset_kernels import build_greedy_tuple

    # The unused genes are the first `pool_size` columns of `pool`.
    pool_size, pool = len(matrix), np.array(matrix.T, order="C")
    pool_rows, pool_indices = np.arange(pool_size), list(range(pool_size))
    squared_distances = np.empty(pool_size)
    candidates, costs = np.empty(3 * tuple_size, np.int64), np.empty(3 * tuple_size)
    used_rows: set[int] = set()

    def propose_tuple(row: int) -> tuple[float, int, list[int]]:
        total_distance = build_greedy_tuple(
            matrix,
            pool,
            pool_rows[:pool_size],
            pool_indices[row],
            tuple_size,
            squared_distances,
            candidates,
            costs,
        )
        return total_distance, row, candidates[:tuple_size].tolist()

    heap = sorted(map(propose_tuple, range(pool_size))) if pool_size >= tuple_size else []
    while pool_size >= tuple_size:
        _, row, members = heapq.heappop(heap)
        if used_rows.isdisjoint(members):
            used_rows.update(members)
            for member in members:
                # Remove the member by overwriting its column with the last one.
                pool_size -= 1
                index, last_row = pool_indices[member], int(pool_rows[pool_size])
                pool[:, index] = pool[:, pool_size]
                pool_rows[index], pool_indices[last_row] = last_row, index
            yield np.sort(members)
        elif row not in used_rows:
            heapq.heappush(heap, propose_tuple(row))


def hide_values(
    values: Any, rate: float, seed: Any = 0, *, per_gene: int = 1, among: Any = None
) -> Floats:
    """Return a copy of a complete table with random values of some genes set to NaN.

    Parameters
    ----------
    values : array-like of shape (n_genes, n_samples)
        A table without missing values; see `reference_set`.
    rate : float
        The paper's τ: the fraction of genes that get missing values, in (0, 1]. The gene count is
        rounded, and is at least 1.
    seed : int or numpy.random.Generator, default 0
        A non-negative seed, or a generator.
    per_gene : int, default 1
        The number of values to mask in each of those genes; less than n_samples.
    among : array-like of bool of shape (n_genes, n_samples), optional
        True for the cells that may be masked, such as ``abs(values) > 1.5``. `rate` is then a
        fraction of the genes that have such a cell.

    Returns
    -------
    ndarray of shape (n_genes, n_samples)
        The masked copy.

    Examples
    --------
    >>> int(np.isnan(hide_values(np.ones((200, 8)), 0.05)).sum())
    10
    """
    matrix, rng = validate_complete_matrix(values).copy(), create_rng(seed)
    sample_count = matrix.shape[1]
    check_rate(rate)
    check_integer("per_gene", per_gene, minimum=1)
    if per_gene >= sample_count:
        raise InputError(
            f"per_gene must be less than the number of samples, {sample_count}; got {per_gene}."
        )
    maskable = np.ones(matrix.shape, bool) if among is None else np.asarray(among, bool)
    if maskable.shape != matrix.shape:
        raise InputError(
            f"among must have the shape of values, {matrix.shape}; got {maskable.shape}."
        )
    eligible_rows = np.flatnonzero(maskable.any(axis=1))
    if not len(eligible_rows):
        raise InputError("among is False in every cell, so no value can be masked.")
    row_count = max(round(rate * len(eligible_rows)), 1)
    rows = rng.choice(eligible_rows, row_count, replace=False)[:, None]
    # Cells that may not be masked sort last.
    sort_keys = rng.random((row_count, sample_count)) + ~maskable[rows[:, 0]]
    columns = sort_keys.argsort(axis=1)[:, :per_gene]
    matrix[rows, columns] = np.where(maskable[rows, columns], np.nan, matrix[rows, columns])
    return matrix


def prepare_dataset(
    values: Any, max_sample_gaps: int | None, max_genes: int, seed: int
) -> StudyDataset:
    """Adapt any table to the study, which was designed for complete log ratios."""
    # Imported here so that `reference_set` does not load Numba.
    from genecourse.imputation.transforms import LogScale, is_linear

    table = reference_set(values, max_sample_gaps)
    notes = list(table.notes)
    if len(table.values) < MIN_GENE_COUNT:
        raise InputError(
            f"{notes[0]} The study needs at least {MIN_GENE_COUNT} complete genes. Exclude the "
            "samples with the most missing values, using --max-sample-gaps or --columns."
        )
    if len(table.values) > max_genes:
        rows = derive_rng(seed, "genes").choice(len(table.values), max_genes, replace=False)
        table = select_rows(table, np.sort(rows))
        notes.append(
            f"A random sample of {max_genes:,} of these genes was used; --genes sets its size."
        )
    matrix = validate_complete_matrix(table.values)
    if is_linear(matrix):
        matrix = LogScale.fit(matrix).transform(matrix) / np.log(2)
        notes.append("The values appear to be intensities or counts, and were log2-transformed.")
    centres = np.zeros(len(matrix))
    lower_quantile, upper_quantile = np.quantile(matrix, [0.05, 0.95])
    if lower_quantile >= 0 or upper_quantile <= 0:
        centres = matrix.mean(axis=1)
        notes.append(
            "The values are not log ratios centred on zero, so zero imputation is inaccurate, and "
            "an extreme value is defined by its distance from its gene's mean."
        )
    if _has_collinear_samples(matrix):
        notes.append(
            "The samples are linearly dependent, as when genes have been centred. A masked value "
            "can then be recovered exactly, which favours imputers that model covariances."
        )
    sample_mask = _find_usable_samples(_convert_to_table(values), max_sample_gaps)
    design = _extract_design(values, sample_mask)
    return StudyDataset(replace(table, values=matrix), design, centres, notes)


def select_rows(table: Table, rows: Ints) -> Table:
    """Return the given rows of `table`, with their gene ids and annotations."""
    annotations = table.annotations.iloc[rows].reset_index(drop=True)
    values = np.ascontiguousarray(table.values[rows])
    return replace(table, values=values, genes=table.genes[rows], annotations=annotations)


def validate_complete_matrix(values: Any) -> Floats:
    """Convert `values` to a matrix, raising InputError for missing or overflowing values."""
    matrix = convert_to_matrix(values)
    if np.isnan(matrix).any():
        raise InputError("values contains missing values. Apply reference_set first.")
    if np.abs(matrix).max() > 1e100:
        raise InputError(
            "values exceeds 1e100 in magnitude, which is too large for squared distances. "
            "Rescale or log-transform it."
        )
    return matrix


def check_tuple_size(tuple_size: int) -> None:
    """Raise OptionError unless `tuple_size` is an integer from 1 to `MAX_TUPLE_SIZE`."""
    check_integer("subset", tuple_size, minimum=1)
    if tuple_size > MAX_TUPLE_SIZE:
        raise OptionError(f"subset must be from 1 to {MAX_TUPLE_SIZE}; got {tuple_size}.")


def check_rate(rate: object) -> None:
    """Raise OptionError unless `rate` is a number in (0, 1]."""
    if not isinstance(rate, Real) or not 0 < float(rate) <= 1:
        raise OptionError(f"rate must be a fraction of the genes, > 0 and <= 1; got {rate!r}.")


def _convert_to_table(values: Any) -> Table:
    return values.table if isinstance(values, TimeCourse) else Table.from_values(values)


def _find_usable_samples(table: Table, max_sample_gaps: int | None) -> Bools:
    missing_counts = np.isnan(table.values).sum(axis=0)
    is_usable = missing_counts < len(table.values)
    if max_sample_gaps is not None:
        check_integer("max_sample_gaps", max_sample_gaps, minimum=0)
        is_usable &= missing_counts <= max_sample_gaps
    if is_usable.sum() < 2:
        hint = "" if max_sample_gaps is None else " Increase --max-sample-gaps."
        raise InputError(f"The study needs at least 2 usable samples; got {is_usable.sum()}.{hint}")
    return is_usable


def _has_collinear_samples(matrix: Floats) -> bool:
    if not 2 < matrix.shape[1] < len(matrix) / 2:
        return False
    eigenvalues = np.linalg.eigvalsh(np.cov(matrix, rowvar=False))
    return bool(eigenvalues[0] < _COLLINEARITY_THRESHOLD * np.median(eigenvalues[:-1]))


def _extract_design(values: Any, sample_mask: Bools) -> dict[str, Any]:
    """Return TimeCourse arguments for the selected samples; times 1, 2, 3... if there are none."""
    if not isinstance(values, TimeCourse):
        return {"times": list(range(1, sample_mask.sum() + 1))}
    design = values.design

    def select_samples(labels: Any) -> list[Any]:
        return np.asarray(labels)[sample_mask].tolist()

    return {
        "times": select_samples(design.times),
        "replicates": select_samples(design.replicates),
        "conditions": select_samples(design.conditions),
        "covariates": {name: select_samples(labels) for name, labels in design.covariates.items()},
    }
