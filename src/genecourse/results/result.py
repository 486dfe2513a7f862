"""`Result`, the output of an analysis, and `load`, which opens a saved one."""

import os
from dataclasses import dataclass
from html import escape
from pathlib import Path

from genecourse.errors import InputError
from genecourse.results.provenance import format_steps
from genecourse.results.schema import ResultFields
from genecourse.runtime.atomic_write import PathLike
from genecourse.text import format_count


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ResultFields):
    """The clusters, the tree that they were cut from, and the record of the run.

    Instances are immutable, and come from `cluster`, `recut`, `enrich` and `load`.

    Attributes
    ----------
    k : int
        The number of clusters; 0 if no gene was clustered.
    labels : ndarray of shape (n_genes,)
        The cluster of each input row, from 1; 0 if the row was not clustered.
    rows : ndarray of shape (n_clustered,)
        The indices of the input rows that were clustered.
    counts : dict
        The number of genes with each status.
    genes : DataFrame
        One row per input row, in input order: gene, status, cluster, confidence, n_missing, the
        test results, then the input's annotations.
    annotation_columns : tuple of str
        The names of those annotations in `genes`.
    clusters : DataFrame
        One row per cluster: cluster, size, stability, description.
    profiles : DataFrame
        The mean and standard deviation of each cluster per condition and time.
    validation : DataFrame
        One row per k, with the scores for choosing k.
    samples : DataFrame
        One row per sample: sample, time, replicate, condition, covariates and quality checks.
    enrichment : DataFrame or None
        One row per cluster and overlapping gene set, after `enrich`.
    question : str
        The question that selected and clustered the genes, and how to ask the other one.
    contrasts : DataFrame or None
        One row per tested gene, condition, time and comparison: gene, condition, time, versus,
        log2_fold_change, standard_error, p_value, adjusted_p. None for method "cgr".
    rhythms : DataFrame or None
        One row per tested gene and condition: gene, condition, period, phase, amplitude, p_value,
        adjusted_p, then the differences between conditions. None without a period.
    normalised : DataFrame of shape (n_genes, n_samples), or None
        The normalised log2 values, neither scaled nor imputed. None for method "cgr".
    excluded_values : ndarray of shape (n_genes, n_unused_samples), or None
        The log2 values of the samples that failed the checks and were left out, if any did.
    gene_profiles : GeneProfiles
        What was clustered, with `values`, `design`, `filled`, `value_label` and `units` of its own.
        With one condition and regular times, they are those of the result.
    design : Design
        The samples, in the order of the columns of `values`.
    values : ndarray of shape (n_genes, n_samples)
        The normalised samples, scaled per gene, with offsets removed and missing values imputed.
    value_label : str
        The name of that scale, for an axis label.
    units : Units
        Whether that scale is log2, and whether it is relative to a baseline of zero.
    filled : ndarray of shape (n_genes, n_samples)
        True for the cells of `values` that were imputed.
    tree : ndarray of shape (n_clustered - 1, 4)
        A SciPy linkage matrix whose leaves are the genes of `rows`, in that order.
    settings : dict
        Every option of the run.
    choice : dict
        How k was chosen: the ``suggested`` k, whether the evidence was ``clear``, the ``reason``,
        and for vd1 and vd2 the k with the ``lowest`` score and the ``largest_decrease``. The
        default method adds ``runners_up``.
    notes : tuple of str
        The assumptions, corrections and warnings of the run.
    methods, citations : tuple of str
        The sentences of a methods paragraph, and its references.
    command : str
        The shell command, or the Python statements, that repeat the run and any later `recut` and
        `enrich`. It is built from `steps`, and is empty for a result of format 1.
    sources : tuple of Source
        The input files and their SHA-256 checksums.
    embedding, noise_model, refinement : dataclass or None
        The distance, the error model and the k-means solution of the default method, from which
        `recut` recomputes confidence. None for method "cgr", or if no gene was clustered.
    gene_sets : dataclass or None
        The gene sets that `enrich` matched, which `recut` tests again.
    is_measured : ndarray of shape (n_genes,), or None
        True for the background of enrichment tests: no decoy, and enough reads and values.
    version : str
        The version of genecourse that computed the result.

    Examples
    --------
    >>> import genecourse as gc
    >>> course = gc.TimeCourse([[0, 1, 2], [0, 1, 3], [2, 1, 0]], times=[0, 1, 2])
    >>> result = gc.cluster(course, k=2, method="cgr")
    >>> result.labels
    array([1, 1, 2])
    >>> result.clusters["size"].tolist()
    [2, 1]
    """

    @property
    def command(self) -> str:
        """The shell command or the Python statements that repeat this result."""
        return format_steps(self.steps)

    def format_summary(self) -> str:
        """Return a one-line summary, such as ``1,204 of 6,000 genes in 9 clusters``."""
        if not self.k:
            return f"None of the {len(self.genes):,} genes was clustered"
        return (
            f"{len(self.rows):,} of {len(self.genes):,} genes in {format_count(self.k, 'cluster')}"
        )

    def save(self, folder: PathLike) -> Path:
        """Write the result directory atomically.

        Parameters
        ----------
        folder : str or path-like
            The output directory. An earlier result there is replaced; files that you added to it
            or edited are kept.

        Returns
        -------
        Path
            The output directory.

        Raises
        ------
        InputError
            If `folder` is a file, or a non-empty directory that is not a result.

        Examples
        --------
        >>> import tempfile
        >>> import genecourse as gc
        >>> course = gc.TimeCourse([[0, 1, 2], [0, 1, 3], [2, 1, 0]], times=[0, 1, 2])
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = gc.cluster(course, k=2, method="cgr").save(f"{directory}/results")
        ...     (path / "genes.tsv").is_file()
        True
        """
        from genecourse.results.serialisation import write_result  # Imports orjson.

        write_result(self, folder)
        return Path(folder).expanduser()

    def __repr__(self) -> str:
        return f"Result({self.format_summary()}; {self.design.describe()})"

    def _repr_html_(self) -> str:
        counts = [f"{count:,} {status}" for status, count in self.counts.items() if count]
        lines = [self.design.describe(), ", ".join(counts), self.choice.get("reason", "")]
        table = self.clusters.dropna(axis=1, how="all").to_html(
            index=False, max_rows=40, float_format="{:.2f}".format, border=0
        )
        details = "<br>".join(map(escape, lines))
        return f"<p><strong>{escape(self.format_summary())}</strong><br>{details}</p>{table}"


def load(folder: PathLike) -> Result:
    """Load a result directory written by ``genecourse cluster`` or `Result.save`.

    Only run.json and result.npz are read, so edits to the text tables have no effect.

    Parameters
    ----------
    folder : str or path-like
        The result directory.

    Returns
    -------
    Result

    Raises
    ------
    InputError
        If `folder` is not a result, is corrupt, or has a newer format version.

    Examples
    --------
    >>> import tempfile
    >>> import genecourse as gc
    >>> course = gc.TimeCourse([[0, 1, 2], [0, 1, 3], [2, 1, 0]], times=[0, 1, 2])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = gc.cluster(course, k=2, method="cgr").save(f"{directory}/results")
    ...     gc.load(path).labels
    array([1, 1, 2])
    """
    from genecourse.results.serialisation import read_result  # Imports orjson.

    return read_result(folder, Result)


def resolve_result(result: Result | PathLike) -> Result:
    """Return `result` if it is a Result, or load it if it is a path."""
    if isinstance(result, Result):
        return result
    if isinstance(result, str | os.PathLike):
        return load(result)
    raise InputError(
        "result must be a Result from gc.cluster, or the directory of a saved one; "
        f"got {type(result).__name__}."
    )
