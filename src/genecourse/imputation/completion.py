"""The result of imputation: the imputed matrix and the uncertainty of each imputed value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from genecourse.arrays import Bools, Floats, Ints
from genecourse.data.table import Table
from genecourse.errors import OptionError
from genecourse.imputation.transforms import Scale


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The distribution of the imputed cells on the model's scale, in row-major order.

    Attributes
    ----------
    estimates, standard_errors : ndarray of shape (n_cells,)
        The mean and the standard deviation of each cell.
    bounds : ndarray of shape (2, n_cells)
        The minimum and the maximum to which each cell is clipped.
    draw_noise : callable
        ``draw_noise(n_draws, rng)`` returns z-scores of shape (n_draws, n_cells).
    scale : Scale
        The transform from the table's scale to the model's.
    """

    estimates: Floats
    standard_errors: Floats
    bounds: Floats
    draw_noise: Callable[[int, np.random.Generator], Floats]
    scale: Scale

    def shift_estimates(self, z_scores: Floats | float) -> Floats:
        """Return the estimates plus `z_scores` standard errors, on the table's scale."""
        shifted = self.estimates + z_scores * self.standard_errors
        return self.scale.inverse_transform(shifted.clip(*self.bounds))


@dataclass(frozen=True, eq=False, repr=False)
class Completion:
    """An imputed matrix with its uncertainty, as returned by `complete`.

    Attributes
    ----------
    values : ndarray of shape (n_genes, n_samples)
        The imputed matrix. Observed values are unchanged; empty genes and samples remain NaN.
    filled : ndarray of bool, shape (n_genes, n_samples)
        The mask of imputed cells.
    empty_genes, empty_samples : ndarray of int
        The zero-based indices of the genes and samples without observed values.
    settings : dict
        The method and its options, as given or as selected from the data.
    notes : tuple of str
        Sentences that report the selected settings and the empty genes and samples.

    Examples
    --------
    >>> import numpy as np, genecourse as gc
    >>> values = np.random.default_rng(0).normal(size=(200, 6)).cumsum(axis=1)
    >>> values[:10, 2] = np.nan
    >>> completion = gc.complete(values)
    >>> completion
    Completion(10 cells imputed by mixture)
    >>> lower, upper = completion.interval(0.9)
    >>> bool((lower < upper)[completion.filled].all())
    True
    >>> completion.draw(0).shape, completion.draw_cells(8, 0).shape
    ((200, 6), (8, 10))
    """

    values: Floats
    filled: Bools
    empty_genes: Ints
    empty_samples: Ints
    settings: dict[str, Any]
    notes: tuple[str, ...] = ()
    _uncertainty: Uncertainty | None = None

    @property
    def censored(self) -> bool:
        """Whether the model included a detection limit."""
        return bool(self.settings.get("censored"))

    @property
    def standard_errors(self) -> Floats | None:
        """The standard error of each cell, of shape (n_genes, n_samples).

        It is 0 for a cell that was not imputed. Methods other than ``"mixture"`` give None.
        """
        if self._uncertainty is None and self.settings["method"] != "mixture":
            return None
        errors = np.zeros(self.values.shape)
        errors[self.filled] = self._shift_cells(1.0) / 2 - self._shift_cells(-1.0) / 2
        return errors

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """Return the prediction interval of each imputed value.

        Parameters
        ----------
        level : float, default 0.9
            The probability that an interval contains the true value; between 0 and 1, exclusive.

        Returns
        -------
        lower, upper : ndarray of shape (n_genes, n_samples)
            The bounds. Both equal `values` in cells that were not imputed.

        Raises
        ------
        OptionError
            If `level` is out of range, or the method is not ``"mixture"``.
        """
        if not 0 < level < 1:
            raise OptionError(f"level must be > 0 and < 1, such as 0.9; got {level!r}.")
        if (method := self.settings["method"]) != "mixture":
            raise OptionError(f"Intervals require method='mixture'; got method={method!r}.")
        z_score = NormalDist().inv_cdf((1 + level) / 2)
        lower, upper = self._shift_cells(-z_score), self._shift_cells(z_score)
        return self._replace_cells(lower), self._replace_cells(upper)

    def draw(self, rng: np.random.Generator | int | None = None) -> Floats:
        """Draw one matrix from the predictive distribution, as in multiple imputation.

        The errors of a gene's imputed values are correlated. Methods other than ``"mixture"``
        always return a copy of `values`.

        Parameters
        ----------
        rng : numpy.random.Generator or int, optional
            A random generator or a seed.

        Returns
        -------
        ndarray of shape (n_genes, n_samples)
            `values` with the imputed cells redrawn.
        """
        return self._replace_cells(self.draw_cells(1, rng)[0])

    def draw_cells(self, count: int, rng: np.random.Generator | int | None = None) -> Floats:
        """Draw the imputed cells `count` times, at about the cost of one `draw`.

        Parameters
        ----------
        count : int
            The number of draws.
        rng : numpy.random.Generator or int, optional
            A random generator or a seed.

        Returns
        -------
        ndarray of shape (count, n_imputed_cells)
            One draw per row, in the order of ``values[filled]``.
        """
        if self._uncertainty is None:
            return np.tile(self.values[self.filled], (count, 1))
        return self._shift_cells(self._uncertainty.draw_noise(count, np.random.default_rng(rng)))

    def tabulate_cells(self, table: Table) -> pd.DataFrame:
        """Tabulate the imputed cells.

        Parameters
        ----------
        table : Table
            The table that was imputed, which provides the gene ids and sample names.

        Returns
        -------
        DataFrame
            One row per imputed cell: ``row`` (one-based, because ids may repeat), ``gene``,
            ``sample`` and ``value``. ``"mixture"`` adds ``standard_error``, ``lower_90`` and
            ``upper_90``.
        """
        rows, columns = np.nonzero(self.filled)
        samples = np.array(table.samples, dtype=object)[columns]
        identifiers = {"row": rows + 1, "gene": table.genes[rows], "sample": samples}
        matrices = {"value": self.values}
        if (errors := self.standard_errors) is not None:
            lower, upper = self.interval()
            matrices |= {"standard_error": errors, "lower_90": lower, "upper_90": upper}
        statistics = {name: matrix[self.filled] for name, matrix in matrices.items()}
        return pd.DataFrame(identifiers | statistics)

    def __repr__(self) -> str:
        return f"Completion({self.filled.sum():,} cells imputed by {self.settings['method']})"

    def _shift_cells(self, z_scores: Floats | float) -> Floats:
        if self._uncertainty is None:
            return self.values[self.filled]
        return self._uncertainty.shift_estimates(z_scores)

    def _replace_cells(self, cell_values: Floats) -> Floats:
        values = self.values.copy()
        values[self.filled] = cell_values
        return values


def apply_lower_bounds(completion: Completion, lower_bounds: Floats) -> Completion:
    """Raise imputed values, intervals and draws to `lower_bounds`, of shape (genes, samples)."""
    if (uncertainty := completion._uncertainty) is None:
        return completion
    cell_bounds = uncertainty.scale.transform(lower_bounds[completion.filled])
    uncertainty = replace(uncertainty, bounds=np.maximum(uncertainty.bounds, cell_bounds))
    values = completion._replace_cells(uncertainty.shift_estimates(0))
    return replace(completion, values=values, _uncertainty=uncertainty)
