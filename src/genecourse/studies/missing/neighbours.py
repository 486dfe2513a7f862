"""The leave-one-out error of weighted kNN imputation, for each number of neighbours."""

from typing import Any

import numpy as np
import pandas as pd

from genecourse.errors import InputError, check_integer
from genecourse.imputation.knn import MAX_K, fit_knn
from genecourse.options import FULL_MISSING
from genecourse.runtime.resources import split_range
from genecourse.simulation.scenarios import create_rng
from genecourse.studies.missing.datasets import validate_complete_matrix

KNN_ERROR_COLUMNS = ("k", "cells", "rmse", "rmse_se", "nrmse", "mae")

_CELLS_PER_BATCH = 4096


def knn_errors(
    values: Any, most_cells: int = FULL_MISSING.knn_validation_cells, seed: Any = 0
) -> pd.DataFrame:
    """Compute the leave-one-out error of weighted kNN imputation, for k from 1 to 100.

    Each cell is masked in turn and predicted. The paper's k_opt is the k with the lowest `rmse`.

    Parameters
    ----------
    values : array-like of shape (n_genes, n_samples)
        A table without missing values; see `reference_set`.
    most_cells : int, default 60000
        The maximum number of cells to mask. A larger table is sampled at random.
    seed : int or numpy.random.Generator, default 0
        A non-negative seed, or a generator.

    Returns
    -------
    DataFrame of shape (min(100, n_genes - 1), 6)
        One row per `k`: the number of masked `cells`, the root mean square error `rmse`, its
        standard error `rmse_se`, `nrmse` (`rmse` divided by the standard deviation of `values`) and
        the mean absolute error `mae`.

    Examples
    --------
    >>> errors = knn_errors([[0, 0], [1, 1], [2, 2], [3, 3]])
    >>> errors[["k", "rmse"]].round(2).values.tolist()[0]
    [1.0, 1.0]
    """
    matrix = validate_complete_matrix(values)
    check_integer("most_cells", most_cells, minimum=2)
    if min(matrix.shape) < 2:
        raise InputError(f"kNN needs at least 2 genes and 2 samples; got shape {matrix.shape}.")
    cell_count = min(most_cells, matrix.size)
    cells = create_rng(seed).choice(matrix.size, cell_count, replace=False)
    model = fit_knn(matrix, min(MAX_K, len(matrix) - 1), weighted=True)
    moment_sums = np.zeros((3, model.k))
    for start, stop in split_range(len(cells), _CELLS_PER_BATCH):
        rows, columns = np.divmod(cells[start:stop], matrix.shape[1])
        mask = np.arange(matrix.shape[1]) == columns[:, None]
        queries = np.where(mask, np.nan, matrix[rows])
        errors = model.predict_cells(queries, mask, rows, all_k=True) - matrix[rows, columns, None]
        squares = errors * errors
        moment_sums += [power.sum(axis=0) for power in (np.abs(errors), squares, squares * squares)]
    mae, mse, fourth_moment = moment_sums / len(cells)
    rmse = np.sqrt(mse)
    mse_se = np.sqrt(np.maximum(fourth_moment - mse**2, 0) / (len(cells) - 1))
    rmse_se = np.divide(mse_se, 2 * rmse, out=np.zeros(model.k), where=rmse > 0)  # Delta method.
    nrmse = rmse / (matrix.std() or 1)
    column_values = [np.arange(1, model.k + 1), len(cells), rmse, rmse_se, nrmse, mae]
    return pd.DataFrame(dict(zip(KNN_ERROR_COLUMNS, column_values, strict=True)))
