"""Summary statistics of a table's missing values, as in Table 1 of de Brevern et al. (2004)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from genecourse.arrays import Bools, Floats, Ints
from genecourse.data.table import Table, TimeCourse
from genecourse.text import format_count

_MAX_LISTED_NAMES = 3


@dataclass(frozen=True, eq=False, repr=False)
class Overview:
    """Summary statistics of a table's missing values, as returned by `overview`.

    Attributes
    ----------
    per_sample : Series of shape (n_samples,)
        The fraction of missing values in each sample.
    per_gene : Series of shape (n_genes,)
        The number of missing values in each gene.
    empty_genes, empty_samples : ndarray of int
        The zero-based indices of the genes and samples without observed values.
    low_quartile_fraction, high_quartile_fraction : float
        The fraction of missing values in the lowest and in the highest quartile of genes by mean.
        Empty genes and samples are excluded.
    at_low_values : bool
        Whether the first fraction is at least twice the second, and exceeds it by more than three
        standard errors.
    """

    per_sample: pd.Series
    per_gene: pd.Series
    empty_genes: Ints
    empty_samples: Ints
    low_quartile_fraction: float
    high_quartile_fraction: float
    at_low_values: bool

    @property
    def cell_share(self) -> float:
        """The fraction of all values that are missing."""
        return float(self.per_gene.mean() / len(self.per_sample))

    @property
    def gene_share(self) -> float:
        """The fraction of genes with at least one missing value."""
        return float((self.per_gene > 0).mean())

    def describe(self) -> str:
        """Format the statistics as lines of text."""
        counts = self.per_gene[self.per_gene > 0]
        if counts.empty:
            return "No missing values."
        top_fractions = self.per_sample[self.per_sample > 0].nlargest(_MAX_LISTED_NAMES)
        top_samples = ", ".join(
            f"{name} ({_format_percent(fraction)})" for name, fraction in top_fractions.items()
        )
        bins = {"1 missing value": counts == 1, "2": counts == 2, "3 or more": counts > 2}
        histogram = ", ".join(f"{in_bin.sum():,} with {label}" for label, in_bin in bins.items())
        lines = [
            f"Missing values: {_format_percent(self.cell_share)} of cells ({counts.sum():,}), "
            f"in {_format_percent(self.gene_share)} of genes ({len(counts):,}).",
            f"Per sample: {_format_percent(self.per_sample.min())} to "
            f"{_format_percent(self.per_sample.max())}; highest in {top_samples}.",
            f"Per gene: {histogram}; at most {counts.max()} of {len(self.per_sample)}.",
            f"Missing values are {'' if self.at_low_values else 'not '}concentrated at low values: "
            f"{_format_percent(self.low_quartile_fraction)} in the lowest quartile of genes, "
            f"{_format_percent(self.high_quartile_fraction)} in the highest.",
        ]
        empty_phrases = describe_empty(
            self.per_gene.index[self.empty_genes], self.per_sample.index[self.empty_samples]
        )
        return "\n  ".join(lines + [f"{phrase}." for phrase in empty_phrases])

    def __repr__(self) -> str:
        return self.describe()


def overview(values: Any) -> Overview:
    """Count the missing values of a table by gene, by sample and by expression level.

    Parameters
    ----------
    values : array-like, DataFrame, Table or TimeCourse of shape (n_genes, n_samples)
        NaN marks a missing value.

    Returns
    -------
    Overview
        The statistics. Its ``repr`` is a text summary.

    Examples
    --------
    >>> import numpy as np, genecourse as gc
    >>> summary = gc.overview([[1.0, np.nan], [2.0, 3.0]])
    >>> summary.cell_share, summary.gene_share
    (0.25, 0.5)
    """
    table = values.table if isinstance(values, TimeCourse) else Table.from_values(values)
    missing = np.isnan(table.values)
    empty_genes, empty_samples = missing.all(axis=1), missing.all(axis=0)
    non_empty = np.ix_(~empty_genes, ~empty_samples)
    return Overview(
        pd.Series(missing.mean(axis=0), index=list(table.samples), name="missing"),
        pd.Series(missing.sum(axis=1), index=table.genes, name="n_missing"),
        np.flatnonzero(empty_genes),
        np.flatnonzero(empty_samples),
        *_compare_quartiles(table.values[non_empty], missing[non_empty]),
    )


def describe_empty(genes: Sequence[Any] | pd.Index, samples: Sequence[Any] | pd.Index) -> list[str]:
    """Return phrases such as ``2 genes with no observed values (YAL001C, YAL002W)``."""
    phrases = []
    for noun, names in (("gene", genes), ("sample", samples)):
        if len(names):
            listed = ", ".join(map(str, names[:_MAX_LISTED_NAMES]))
            suffix = ", ..." if len(names) > _MAX_LISTED_NAMES else ""
            phrases.append(
                f"{format_count(len(names), noun)} with no observed values ({listed}{suffix})"
            )
    return phrases


def _compare_quartiles(values: Floats, missing: Bools) -> tuple[float, float, bool]:
    """Return `low_quartile_fraction`, `high_quartile_fraction` and `at_low_values`."""
    if not missing.any():
        return 0.0, 0.0, False
    fractions = missing.mean(axis=1)
    # Halving the means keeps their sums and differences from overflowing.
    half_means = np.nansum(values / (2 * (~missing).sum(axis=1, keepdims=True)), axis=1)
    lower_quartile, upper_quartile = np.quantile(half_means, [0.25, 0.75])
    low, high = fractions[half_means <= lower_quartile], fractions[half_means >= upper_quartile]
    min_difference = 3 * fractions.std() * np.sqrt(1 / len(low) + 1 / len(high))
    at_low_values = low.mean() >= 2 * high.mean() and low.mean() - high.mean() > min_difference
    return float(low.mean()), float(high.mean()), bool(at_low_values)


def _format_percent(fraction: float) -> str:
    return "< 0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"
