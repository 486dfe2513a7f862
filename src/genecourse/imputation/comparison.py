"""Cross-validation of the imputation methods on a given table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from genecourse.arrays import Bools, Floats, convert_to_matrix
from genecourse.errors import InputError
from genecourse.imputation.imputer import ImputationOptions, Imputer
from genecourse.imputation.missingness import find_runs, has_detection_limit
from genecourse.imputation.transforms import Scale, find_centred_series
from genecourse.options import EXTREME_LOG_RATIO, IMPUTATION_METHODS
from genecourse.runtime.hashing import sort_by_splitmix64_hash

# Each mask holds out cells of this fraction of the genes, up to a maximum.
_MASKED_GENE_FRACTION = 0.2
_MAX_MASKED_GENES = 3000
# Masks are drawn until this many cells are held out, which gives a stable score.
_TARGET_CELL_COUNT = 2000
_MAX_MASKS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The error of each imputation method on held-out values, from `compare_imputers`.

    Attributes
    ----------
    scores : DataFrame of shape (n_methods, 3)
        One row per method, in ascending order of ``rmse``, the root mean squared error. ``nrmse``
        is ``rmse`` divided by the standard deviation of the held-out values. ``extreme_rmse`` is
        the RMSE on extreme values only, or NaN if there were none.
    cell_count, extreme_cell_count : int
        The number of held-out values, and of the extreme values among them.
    notes : tuple of str
        Sentences on the interpretation of the scores.
    """

    scores: pd.DataFrame
    cell_count: int
    extreme_cell_count: int
    notes: tuple[str, ...]

    def describe(self) -> str:
        """Format the scores and notes as lines of text."""
        heading = (
            f"Error on {self.cell_count:,} held-out values, "
            f"{self.extreme_cell_count:,} of them extreme:"
        )
        scores = self.scores.rename_axis(index=None, columns="method")
        table = scores.to_string(float_format="{:.3f}".format, na_rep="-")
        return "\n".join([heading, table, *self.notes])

    def __repr__(self) -> str:
        return self.describe()


def compare_imputers(
    values: Any,
    methods: Iterable[str] = IMPUTATION_METHODS,
    *,
    seed: int = 0,
    log: bool | None = None,
    k: int | None = None,
    weighted: bool | None = None,
    rank: int | None = None,
) -> Comparison:
    """Score imputation methods by their error on held-out values.

    Genes with few missing values are masked with the missingness patterns of other genes, or in
    one sample each if the table has no missing values.

    Parameters
    ----------
    values : array-like, DataFrame, Table or TimeCourse of shape (n_genes, n_samples)
        NaN marks a missing value.
    methods : iterable of str, optional
        The methods to compare; see `impute`. All of them by default.
    seed : int, default 0
        The random seed that selects the held-out values.
    log : bool, optional
        Whether to impute and score log2 values. By default, True for intensities and counts.
    k, weighted, rank : optional
        As in `impute`. Each is passed to the methods that accept it.

    Returns
    -------
    Comparison
        The scores, with the most accurate method first.

    Raises
    ------
    InputError
        If the table has too few observed values to hold any out.

    Examples
    --------
    >>> import numpy as np, genecourse as gc
    >>> values = np.random.default_rng(0).normal(8, 1, size=(100, 6))
    >>> list(gc.compare_imputers(values, ["zero", "row-mean"]).scores.index)
    ['row-mean', 'zero']
    """
    names = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods))
    # A held-out value was observed, so it is known not to be censored.
    settings = {"log": False, "censored": False, "k": k, "weighted": weighted, "rank": rank}
    method_options = [ImputationOptions.select_applicable(name, **settings) for name in names]
    input_matrix = convert_to_matrix(values)
    matrix = sort_by_splitmix64_hash(input_matrix)[0]
    scale = Scale.fit(input_matrix, matrix, log)
    matrix = scale.transform(matrix)
    score_unit = 1 / np.log(2) if scale.log else scale.unit
    notes = _format_notes(matrix, scale)

    is_extreme = find_extreme_cells(matrix, EXTREME_LOG_RATIO / score_unit)
    truth, estimates, is_extreme = _cross_validate(matrix, is_extreme, method_options, seed)
    squared_errors = np.square(estimates - truth)
    rmse = squared_errors.mean(axis=1) ** 0.5
    scores = pd.DataFrame({"rmse": rmse}, pd.Index(names, name="method"))
    scores["nrmse"] = scores["rmse"] / (truth.std() or np.nan)
    scores["extreme_rmse"] = (
        squared_errors[:, is_extreme].mean(axis=1) ** 0.5 if is_extreme.any() else np.nan
    )
    scores[["rmse", "extreme_rmse"]] *= score_unit
    scores = scores.sort_values("rmse", kind="stable")
    return Comparison(scores, len(truth), int(is_extreme.sum()), notes)


def find_extreme_cells(log_values: Floats, threshold: float = EXTREME_LOG_RATIO) -> Bools:
    """Mark log ratios beyond ±`threshold`, or log levels that far from their gene's mean."""
    are_ratios = np.nanquantile(log_values, 0.1) < 0 < np.nanquantile(log_values, 0.9)
    baseline = 0 if are_ratios else np.nanmean(log_values, axis=1, keepdims=True)
    return np.abs(log_values - baseline) > threshold


def _format_notes(matrix: Floats, scale: Scale) -> tuple[str, ...]:
    notes = []
    if scale.log:
        notes.append("Every method was run on log2 values, as with the log option.")
    if has_detection_limit(matrix, find_runs(np.isnan(matrix))):
        notes.append(
            "Missing values are concentrated at low values, but only values above the detection "
            "limit can be held out. Every method treated these as missing at random; only mixture "
            "can also impute left-censored values."
        )
    return tuple(notes)


def _cross_validate(
    matrix: Floats, is_extreme: Bools, method_options: list[ImputationOptions], seed: int
) -> tuple[Floats, Floats, Bools]:
    """Return the held-out values, their estimates (methods × cells) and their `is_extreme`."""
    series = find_centred_series(matrix)
    truths, estimates, extreme_flags = [], [], []
    for held_out in _generate_masks(np.isnan(matrix), np.random.default_rng(seed)):
        truth = _recentre_series(matrix, held_out, series)
        training, genes = np.where(held_out, np.nan, truth), held_out.any(axis=1)
        completions = (
            Imputer.fit(training, options).complete(training[genes]) for options in method_options
        )
        estimates.append([completion.values[held_out[genes]] for completion in completions])
        truths.append(truth[held_out])
        extreme_flags.append(is_extreme[held_out])
    if not truths:
        raise InputError(
            "The table has too few observed values to hold any out, so the methods cannot be "
            "compared."
        )
    return np.concatenate(truths), np.hstack(estimates), np.concatenate(extreme_flags)


def _generate_masks(missing: Bools, rng: np.random.Generator) -> Iterator[Bools]:
    """Yield masks of cells to hold out. No mask leaves a gene or sample empty."""
    gene_count, sample_count = missing.shape
    patterns = missing[missing.any(axis=1)] if missing.any() else np.eye(sample_count, dtype=bool)
    masked_count = min(int(np.ceil(_MASKED_GENE_FRACTION * gene_count)), _MAX_MASKED_GENES)
    cell_count = 0
    for _ in range(_MAX_MASKS):
        by_missing_count = np.argsort(missing.sum(axis=1) + rng.random(gene_count))
        genes = rng.choice(by_missing_count[: (gene_count + 1) // 2], masked_count, replace=False)
        held_out = np.zeros_like(missing)
        held_out[genes] = patterns[rng.integers(len(patterns), size=masked_count)] & ~missing[genes]
        held_out[(held_out | missing).all(axis=1)] = False
        held_out[:, (held_out | missing).all(axis=0)] = False
        if held_out.any():
            yield held_out
        cell_count += int(held_out.sum())
        if cell_count >= _TARGET_CELL_COUNT:
            return


def _recentre_series(values: Floats, held_out: Bools, series: Bools) -> Floats:
    """Centre each of `series` without the `held_out` cells, which its zero sum would leak."""
    training = ~held_out & ~np.isnan(values)
    sums = np.where(training, values, 0) @ series.T
    means = sums / (training @ series.T.astype(np.float64)).clip(1)
    return values - means @ series
