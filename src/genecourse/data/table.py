"""The expression table, and the time course that combines it with a design."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from genecourse.arrays import Bools, Floats, convert_to_matrix
from genecourse.data.design import Design
from genecourse.errors import InputError

# A lower-case Ensembl or RefSeq id, followed by its version suffix.
_VERSIONED_ID = re.compile(r"((?:ens[a-z]*|[nx][mrp]_)\d+)\.\d+")


class Source(NamedTuple):
    """The name and checksum of an input file, recorded as provenance."""

    name: str
    sha256: str


@dataclass(frozen=True, eq=False)
class Table:
    """Store expression values with their gene ids, sample names and annotation columns.

    Attributes
    ----------
    values : ndarray of shape (n_genes, n_samples)
        Expression values, with NaN for missing values.
    genes : pandas.Index of shape (n_genes,)
        Gene ids, exactly as read. They need not be unique.
    samples : tuple of str
        Sample names. They need not be unique.
    annotations : DataFrame of shape (n_genes, n_annotations)
        The other columns of the input, indexed from 0.
    sources : tuple of Source
        Name and SHA-256 checksum of each input file.
    notes : tuple of str
        The reader's assumptions and corrections, one sentence each.
    layout : tuple of (str, int)
        The input's columns in their original order. Each is a header and an index into the
        concatenation of the id, annotation and sample columns. Empty unless a reader set it.
    excluded : ndarray of bool, shape (n_genes,), or None
        Mask of the rows that the input flags as artefacts, such as MaxQuant's decoys.
    value_hint : {"counts", "ct", "intensities"} or None
        The value type that the format or a header states, or None if neither does.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> import genecourse as gc
    >>> annotations = pd.DataFrame({"symbol": ["Fos", "Jun"]})
    >>> table = gc.Table(np.eye(2), pd.Index(["g1", "g2"]), ("0h", "6h"), annotations)
    >>> table
    Table(2 genes × 2 samples)
    >>> table.to_frame()
         0h   6h
    g1  1.0  0.0
    g2  0.0  1.0
    """

    values: Floats
    genes: pd.Index
    samples: tuple[str, ...]
    annotations: pd.DataFrame
    sources: tuple[Source, ...] = ()
    notes: tuple[str, ...] = ()
    layout: tuple[tuple[str, int], ...] = ()
    excluded: Bools | None = None
    value_hint: str | None = None

    def __post_init__(self) -> None:
        gene_count, sample_count = self.values.shape
        lengths = len(self.genes), len(self.annotations), len(self.samples)
        if lengths != (gene_count, gene_count, sample_count):
            raise InputError(
                f"values has shape {gene_count} × {sample_count}, but there are {len(self.genes)} "
                f"gene ids, {len(self.annotations)} annotation rows and {len(self.samples)} "
                "sample names."
            )

    @classmethod
    def from_values(cls, values: Any) -> Table:
        """Convert an array or a DataFrame to a Table. A Table is returned unchanged.

        Unnamed rows and columns are numbered from 1.
        """
        if isinstance(values, Table):
            return values
        if hasattr(values, "obs_names"):
            raise InputError(
                "values is an AnnData, which is samples × genes and includes a design. "
                "Convert it with gc.read."
            )
        if hasattr(values, "get_columns"):  # A polars frame has no index, so its ids are a column.
            values = pd.DataFrame({column.name: column.to_numpy() for column in values})
            values.index = pd.Index((values.index + 1).astype(str))
            if values.shape[1] and values.iloc[:, 0].dtype.kind == "O":
                values = values.set_index(values.columns[0])
        matrix = convert_to_matrix(values)
        if isinstance(values, pd.DataFrame):
            genes, samples = values.index, [str(name) for name in values.columns]
        else:
            genes = pd.Index(np.arange(1, len(matrix) + 1).astype(str))
            samples = [f"sample{column + 1}" for column in range(matrix.shape[1])]
        return cls(matrix, genes, tuple(samples), pd.DataFrame(index=pd.RangeIndex(len(matrix))))

    def to_frame(self) -> pd.DataFrame:
        """Return the values as a DataFrame.

        Returns
        -------
        DataFrame of shape (n_genes, n_samples)
            Gene ids are the index, and sample names are the columns.
        """
        return pd.DataFrame(self.values, index=self.genes, columns=list(self.samples))

    def __repr__(self) -> str:
        return f"Table({_format_shape(self)})"

    def _repr_html_(self) -> str:
        return _render_preview(self)


class TimeCourse:
    """Combine expression values with the design of their samples.

    Parameters
    ----------
    values : array-like, DataFrame or Table of shape (n_genes, n_samples)
        Expression values, with NaN for missing values.
    times : iterable of shape (n_samples,)
        Sampling times: numbers, durations or dates. Here and in the other arguments, a Series or a
        mapping is aligned with the columns of `values` by label; see `Design`.
    replicates, conditions : iterable of shape (n_samples,), optional
        Replicate and condition labels; see `Design`.
    **design_options
        `covariates`, `time_unit` and `time_labels`, passed to `Design`.

    Attributes
    ----------
    table : Table
        The values with their gene ids, sample names and annotations.
    design : Design
        The time, replicate and condition of each sample.

    Examples
    --------
    >>> import genecourse as gc
    >>> gc.TimeCourse([[1, 2, 1, 3], [5, 4, 5, 3]], times=[0, 6, 0, 6], replicates="aabb")
    TimeCourse(2 genes; 2 times (0, 6) × 2 paired replicates)
    """

    def __init__(
        self,
        values: Any,
        times: Iterable[Any],
        replicates: Iterable[Any] | None = None,
        conditions: Iterable[Any] | None = None,
        **design_options: Any,
    ) -> None:
        self.table = Table.from_values(values)
        self.read_arguments: dict[str, Any] = {}  # Set by `read`, for `Result.command`.
        samples = self.table.samples
        is_labelled = isinstance(times, pd.Series | Mapping) and set(samples) <= set(
            map(str, times.keys())
        )
        times = times if isinstance(times, Collection) else list(times)
        if not is_labelled and len(times) != len(samples):
            raise InputError(
                f"values has {len(samples)} columns but there are {len(times)} times. "
                "Pass values as genes × samples, and one time per sample."
            )
        self.design = Design(times, replicates, conditions, samples=samples, **design_options)

    @classmethod
    def from_design(cls, values: Any, design: Design) -> TimeCourse:
        """Create a time course from `values` and an existing `design`.

        The columns of a DataFrame that has the design's sample names are put in the design's order.
        """
        if isinstance(values, pd.DataFrame):
            names = pd.Index(map(str, values.columns))
            if names.is_unique and sorted(names) == sorted(design.samples):
                values = values.iloc[:, names.get_indexer(pd.Index(design.samples))]
        course = cls(values, design.times)
        course.design = design
        return course

    @property
    def values(self) -> Floats:
        """Expression values of shape (n_genes, n_samples), with NaN for missing values."""
        return self.table.values

    @property
    def genes(self) -> pd.Index:
        """Gene ids, one per row of `values`."""
        return self.table.genes

    def __repr__(self) -> str:
        return f"TimeCourse({len(self.values):,} genes; {self.design.describe()})"

    def _repr_html_(self) -> str:
        return _render_preview(self.table, self.design.describe())


def normalise_gene_id(gene_id: Any) -> str:
    """Normalise `gene_id` for matching: strip whitespace, fold case and drop a version suffix."""
    key = str(gene_id).strip().casefold()
    match = "." in key and _VERSIONED_ID.fullmatch(key)
    return match[1] if match else key


def _format_shape(table: Table) -> str:
    gene_count, sample_count = table.values.shape
    return f"{gene_count:,} genes × {sample_count} samples"


def _render_preview(table: Table, caption: str = "") -> str:
    """Render the shape, notes and first rows of `table` as HTML for a notebook."""
    heading = _format_shape(table)
    if missing_fraction := np.isnan(table.values).mean():
        heading += f", {missing_fraction:.1%} missing"
    values = table.to_frame().head()
    annotations = table.annotations.head().iloc[:, :3].set_axis(values.index)
    rows_html = pd.concat([annotations, values], axis=1).to_html(
        max_cols=16, na_rep="", float_format="{:.6g}".format, border=0
    )
    notes_html = "".join(f"<br>{escape(line)}" for line in (caption, *table.notes) if line)
    return f"<p><strong>{heading}</strong>{notes_html}</p>{rows_html}"


def format_gene_ids(gene_ids: pd.Index) -> Any:
    """Return the column ``gene`` of a result table; the levels of a MultiIndex become text."""
    return [str(levels) for levels in gene_ids] if gene_ids.nlevels > 1 else gene_ids.array
