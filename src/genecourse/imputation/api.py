"""Public functions that impute the missing values of a table."""

import copy
import logging
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from genecourse.arrays import Floats, convert_to_matrix
from genecourse.data.design import Design
from genecourse.data.table import Table, TimeCourse
from genecourse.errors import GenecourseWarning
from genecourse.imputation.completion import Completion
from genecourse.imputation.imputer import ImputationOptions, Imputer
from genecourse.imputation.overview import describe_empty
from genecourse.options import DEFAULT_IMPUTATION_METHOD

logger = logging.getLogger(__name__)


def impute(
    values: Any,
    method: str = DEFAULT_IMPUTATION_METHOD,
    *,
    k: int | None = None,
    weighted: bool | None = None,
    rank: int | None = None,
    log: bool | None = None,
    censored: bool | None = None,
) -> Any:
    """Return a copy of `values` with its missing values imputed.

    Observed values never change. Except with ``"zero"``, an imputed value lies at most one range
    width outside the observed range. The result is independent of the order of rows and columns
    and of the number of threads.

    Parameters
    ----------
    values : array-like, DataFrame, Table or TimeCourse of shape (n_genes, n_samples)
        NaN marks a missing value. The design of a `TimeCourse` identifies the replicates. A
        DataFrame may be of pandas or polars; the first column of the latter may hold the ids.
    method : {"mixture", "knn", "bpca", "svd", "row-mean", "zero"}, default "mixture"
        The imputation method. ``"mixture"`` is the most accurate.
    k : int, optional
        For ``"knn"``, the number of neighbours. By default it is selected from 1 to 100 by
        leave-one-out cross-validation on observed values.
    weighted : bool, optional
        For ``"knn"``, whether to weight neighbours by 1 / distance. True by default.
    rank : int, optional
        For ``"svd"`` and ``"bpca"``, the number of components. By default ``"svd"`` uses
        ``ceil(n_samples / 5)``, and ``"bpca"`` as many as the data support.
    log : bool, optional
        Whether to impute on a log scale and transform back. By default ``"mixture"`` does so for
        intensities and counts, and the other methods do not.
    censored : bool, optional
        For ``"mixture"``, True treats every missing value as below a detection limit, and False
        none. By default, if the table shows such a limit, each missing value is weighted by its
        probability of being below it.

    Returns
    -------
    ndarray, DataFrame, Table or TimeCourse of shape (n_genes, n_samples)
        The imputed table, of the same type as `values`.

    Warns
    -----
    GenecourseWarning
        If a gene or sample has no observed values. It remains NaN.

    See Also
    --------
    complete : Also returns the imputed cells and their standard errors.
    compare_imputers : Scores the methods on a table.

    Examples
    --------
    >>> import numpy as np, genecourse as gc
    >>> gc.impute([[1.0, np.nan, 3.0], [2.0, 2.0, 5.0]], "row-mean")
    array([[1., 2., 3.],
           [2., 2., 5.]])
    """
    completion = complete(
        values, method, k=k, weighted=weighted, rank=rank, log=log, censored=censored
    )
    empty_notes = _format_empty_notes(values, completion)
    for note in completion.notes:
        if note in empty_notes:
            warnings.warn(note, GenecourseWarning, stacklevel=2)
        else:
            logger.info(note)
    if isinstance(values, pd.DataFrame):
        return pd.DataFrame(completion.values, index=values.index, columns=values.columns)
    if _is_polars_frame(values):
        columns = values.columns[-completion.values.shape[1] :]
        imputed = type(values)(dict(zip(columns, completion.values.T, strict=True)))
        return values.with_columns(imputed.fill_nan(None).get_columns())
    if isinstance(values, Table):
        return replace(values, values=completion.values)
    if isinstance(values, TimeCourse):
        course = copy.copy(values)
        course.table = replace(values.table, values=completion.values)
        return course
    return completion.values


def complete(values: Any, method: str = DEFAULT_IMPUTATION_METHOD, **options: Any) -> Completion:
    """Impute missing values, and return them with their uncertainty and the settings used.

    Parameters
    ----------
    values : array-like, DataFrame, Table or TimeCourse of shape (n_genes, n_samples)
        NaN marks a missing value.
    method : {"mixture", "knn", "bpca", "svd", "row-mean", "zero"}, default "mixture"
        The imputation method. Only ``"mixture"`` estimates standard errors.
    **options
        `k`, `weighted`, `rank`, `log` and `censored`, as in `impute`.

    Returns
    -------
    Completion
        The imputed matrix, the mask of imputed cells, their standard errors and the notes.

    Examples
    --------
    >>> import numpy as np, genecourse as gc
    >>> completion = gc.complete([[1.0, np.nan, 3.0], [2.0, 2.0, 5.0]], "row-mean")
    >>> completion.values[completion.filled]
    array([2.])
    """
    validated_options, matrix = ImputationOptions(method, **options), _convert_values(values)
    missing = np.isnan(matrix)
    empty_genes, empty_samples = missing.all(axis=1), missing.all(axis=0)
    empty_cell_count = matrix.size - (~empty_genes).sum() * (~empty_samples).sum()
    if np.count_nonzero(missing) == empty_cell_count:  # Nothing can be imputed, so fit no model.
        completion = Completion(
            values=matrix.copy(),
            filled=np.zeros(matrix.shape, dtype=bool),
            empty_genes=np.flatnonzero(empty_genes),
            empty_samples=np.flatnonzero(empty_samples),
            settings={"method": method},
        )
    else:
        completion = Imputer.fit(matrix, validated_options, _get_design(values)).complete(matrix)
    return replace(completion, notes=completion.notes + _format_empty_notes(values, completion))


def fit_imputer(values: Any, method: str = DEFAULT_IMPUTATION_METHOD, **options: Any) -> Imputer:
    """Fit `method` to `values`, to impute other genes of the same samples. See `impute`."""
    return Imputer.fit(
        _convert_values(values), ImputationOptions(method, **options), _get_design(values)
    )


def _is_polars_frame(values: Any) -> bool:
    return hasattr(values, "get_columns")


def _convert_values(values: Any) -> Floats:
    return convert_to_matrix(Table.from_values(values) if _is_polars_frame(values) else values)


def _get_design(values: Any) -> Design | None:
    return values.design if isinstance(values, TimeCourse) else None


def _format_empty_notes(values: Any, completion: Completion) -> tuple[str, ...]:
    """Return the notes that name the genes and the samples without observed values."""
    rows, columns = completion.empty_genes, completion.empty_samples
    if not len(rows) and not len(columns):
        return ()
    table = values.table if isinstance(values, TimeCourse) else Table.from_values(values)
    phrases = describe_empty(table.genes[rows], [table.samples[column] for column in columns])
    return tuple(f"Not imputed: {phrase}." for phrase in phrases)
