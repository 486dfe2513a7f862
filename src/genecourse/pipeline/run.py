"""`cluster`: run the stages of the analysis in order, for either method."""

from collections.abc import Iterable

from threadpoolctl import threadpool_limits

from genecourse.annotation.api import annotate_clusters
from genecourse.clustering.api import cluster_profiles
from genecourse.data.table import TimeCourse
from genecourse.errors import InputError
from genecourse.models.profiles import build_profiles
from genecourse.models.selection import select_genes
from genecourse.options import (
    CGR_METRIC,
    DEFAULT_FDR,
    DEFAULT_IMPUTATION_METHOD,
    DEFAULT_LINKAGE,
    DEFAULT_MAX_K,
    DEFAULT_MAX_MISSING,
    DEFAULT_METHOD,
    DEFAULT_MIN_CHANGE,
    DEFAULT_MIN_COUNT,
    DEFAULT_TIME_AXIS,
    AnalysisOptions,
    collect_gene_ids,
    format_log_base,
)
from genecourse.pipeline.result_builder import build_result
from genecourse.preprocessing.api import preprocess_course
from genecourse.preprocessing.missing_values import impute_missing_values
from genecourse.results.provenance import record_call
from genecourse.results.result import Result
from genecourse.runtime.resources import thread_limit


def run_pipeline(course: TimeCourse, options: AnalysisOptions) -> Result:
    """Run each stage once. Method "cgr" skips normalisation, the gene tests and scaling."""
    data = preprocess_course(course, options)
    imputed = impute_missing_values(data, options)
    tests = None
    if options.method != "cgr":
        from genecourse.models.gene_tests import run_gene_tests  # Imports SciPy.

        tests = run_gene_tests(course, data, imputed, options)
    selection = select_genes(course, data, imputed, tests, options)
    profiles = build_profiles(course, data, imputed, tests.model if tests else None, options)
    clustering = cluster_profiles(profiles, selection, options)
    summaries = annotate_clusters(
        clustering, profiles.clustered, profiles.samples.filled, options.seed
    )
    return build_result(
        course, options, data, imputed, tests, selection, profiles, clustering, summaries
    )


def check_course(course: TimeCourse) -> None:
    """Raise InputError unless `course` is a TimeCourse."""
    if not isinstance(course, TimeCourse):
        raise InputError(
            f"course must be a TimeCourse; got {type(course).__name__}. "
            "Use gc.read(path), or gc.TimeCourse(values, times=..., replicates=...)."
        )


@record_call
def cluster(
    course: TimeCourse,
    k: int | None = None,
    seed: int = 0,
    *,
    method: str = DEFAULT_METHOD,
    profile: str = "auto",
    reference: str | None = None,
    period: float | None = None,
    shape_prior: bool = True,
    values: str = "auto",
    log_base: str | float | None = None,
    control_genes: Iterable[str] | None = None,
    scale: str = "auto",
    time_axis: str = DEFAULT_TIME_AXIS,
    fdr: float = DEFAULT_FDR,
    min_change: float = DEFAULT_MIN_CHANGE,
    min_count: float = DEFAULT_MIN_COUNT,
    keep_all: bool = False,
    keep_samples: bool = False,
    genes: Iterable[str] | None = None,
    w: float | None = None,
    linkage: str = DEFAULT_LINKAGE,
    metric: str = CGR_METRIC,
    p: float = 2,
    impute: str = DEFAULT_IMPUTATION_METHOD,
    max_missing: float = DEFAULT_MAX_MISSING,
    max_k: int = DEFAULT_MAX_K,
    threads: int | None = None,
) -> Result:
    """Cluster the genes of a time course.

    Parameters
    ----------
    course : TimeCourse
        Values of shape (n_genes, n_samples) and their design, from `read` or `TimeCourse`.
    k : int, optional
        The number of clusters. By default it is chosen from the data.
    seed : int
        The seed of the simulation behind confidence and stability. No cluster depends on it.
    method : {"stable", "cgr"}
        "stable" normalises the values, excludes genes that do not change, and refines the
        clusters by soft k-means. "cgr" is the published algorithm, on the values as given.
    profile : {"auto", "difference", "time", "joint"}
        What is tested and clustered if there are several conditions: each condition minus the
        reference, each condition's change over time, or any difference at all. "auto" is
        "difference" if there is a reference that has every time, and otherwise "time".
    reference : str, optional
        The condition, or the level of one factor, that the others are compared with. By default,
        one that is named like an untreated control, such as "mock" or "vehicle".
    period : float, optional
        Also fit a rhythm of this period, in the unit of the times. 24 h for ZT and CT times.
    shape_prior : bool
        Whether the shapes that responders share raise the power of the tests. False gives the
        plain tests of edgeR and limma, which also keep outlying counts.
    values : str
        The value type: "counts", "intensities", "linear", "log", "ratios", "z-scores", "ct" or
        "proportions". "auto" takes it from the format or the numbers. "linear" values, such as
        fold changes, are log-transformed without size factors.
    log_base : {2, "e", 10}, optional
        The base of values that are logs. By default it is recognised where possible, or else 2.
    control_genes : iterable of str, optional
        Unchanged genes, such as qPCR reference genes, on which the samples are normalised. They
        are not tested. ERCC spike-ins are recognised without it.
    scale : {"auto", "centre", "z-score", "first", "none"}
        The scaling of each gene; "first" is relative to the first time. "auto" centres genes,
        but keeps ratios relative to their baseline.
    time_axis : {"rank", "log", "linear"}
        The spacing of the times over which slopes are computed.
    fdr : float
        The false discovery rate at which a gene must be significant to be clustered.
    min_change : float
        The range, in log2 units, that a gene's mean profile must span to be clustered.
    min_count : float
        The mean count that a gene must reach at some time point.
    keep_all : bool
        Whether to cluster flat, uncertain and discordant genes too.
    keep_samples : bool
        Whether to use outlier and swapped samples too.
    genes : iterable of str, optional
        The genes to cluster instead of the significant ones, by id or by any annotation column.
    w : float, optional
        The weight of levels against slopes in the CGR distance, from 0 to 1. By default 0.75; 1
        for differences, and the published 0.5 if genes are not scaled.
    linkage : str
        A method of R's ``hclust``. Method "cgr" only.
    metric : str
        "cgr", or a metric of `hclust`. Method "cgr" only.
    p : float
        The power of the Minkowski metric.
    impute : str
        A method of `impute`. With method "cgr", "none" leaves missing values unimputed.
    max_missing : float
        A gene with no value at more than this fraction of the time points is excluded.
    max_k : int
        The largest k that is scored and considered.
    threads : int, optional
        The maximum number of threads. The result does not depend on it.

    Returns
    -------
    Result
        If no gene changes, ``result.k`` is 0 and ``result.choice["reason"]`` says why.

    Raises
    ------
    OptionError
        If an option is invalid, or does not apply to `method`.
    InputError
        If `course` has too few usable genes or samples, or if its values have two plausible
        readings that give different results.

    Examples
    --------
    >>> import numpy as np
    >>> import genecourse as gc
    >>> times = np.repeat([0, 1, 2, 3], 3)
    >>> slopes = np.repeat([1, -1, 0], [20, 20, 160])
    >>> values = np.random.default_rng(0).normal(8 + np.outer(slopes, times), 0.1)
    >>> result = gc.cluster(gc.TimeCourse(values, times))
    >>> result.clusters["size"].tolist(), result.counts["flat"]
    ([20, 20], 160)
    """
    check_course(course)
    options = AnalysisOptions(
        method=method,
        k=k,
        seed=seed,
        profile=profile,
        reference=reference,
        period=period,
        shape_prior=shape_prior,
        values=values,
        log_base=format_log_base(log_base),
        control_genes=collect_gene_ids(control_genes),
        scale=scale,
        time_axis=time_axis,
        fdr=fdr,
        min_change=min_change,
        min_count=min_count,
        keep_all=keep_all,
        keep_samples=keep_samples,
        genes=collect_gene_ids(genes),
        w=w,
        linkage=linkage,
        metric=metric,
        p=p,
        impute=impute,
        max_missing=max_missing,
        max_k=max_k,
    )
    with thread_limit(threads), threadpool_limits(1, "blas"):
        return run_pipeline(course, options)
