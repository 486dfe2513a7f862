"""`fit_linear_models`: the stages up to the per-gene model, without clustering."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from genecourse.annotation.summaries import build_gene_table
from genecourse.data.table import TimeCourse
from genecourse.models.gene_tests import run_gene_tests
from genecourse.models.selection import assign_statuses, check_log_base
from genecourse.options import (
    DEFAULT_FDR,
    DEFAULT_MAX_MISSING,
    DEFAULT_MIN_CHANGE,
    DEFAULT_MIN_COUNT,
    AnalysisOptions,
    collect_gene_ids,
    format_log_base,
)
from genecourse.pipeline.result_builder import build_sample_table, collect_notes
from genecourse.pipeline.run import check_course
from genecourse.preprocessing.api import preprocess_course
from genecourse.preprocessing.missing_values import impute_missing_values
from genecourse.results.contrasts import ContrastMatrices
from genecourse.results.messages import format_question
from genecourse.runtime.resources import thread_limit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearModels:
    """The tests and fold changes of every gene, from `fit_linear_models`.

    Attributes
    ----------
    genes : DataFrame
        One row per input row, as in genes.tsv without the cluster columns. The genes that
        `cluster` would select have the status "changed".
    contrasts : DataFrame
        One row per tested gene, condition, time and comparison, as in contrasts.tsv.
    rhythms : DataFrame or None
        One row per tested gene and condition, as in rhythms.tsv; None without a period.
    normalised : DataFrame of shape (n_genes, n_samples)
        The normalised log2 values, indexed by gene.
    samples : DataFrame
        The design, size factors and quality checks, as in samples.tsv.
    question : str
        The question that `p_value` answers.
    notes : tuple of str
        The assumptions, corrections and warnings of the run.
    """

    genes: pd.DataFrame
    rhythms: pd.DataFrame | None
    normalised: pd.DataFrame
    samples: pd.DataFrame
    question: str
    notes: tuple[str, ...]
    contrast_matrices: ContrastMatrices

    @cached_property
    def contrasts(self) -> pd.DataFrame:
        return self.contrast_matrices.to_frame(self.genes["gene"])

    def __repr__(self) -> str:
        changed_count = np.count_nonzero(self.genes["status"] == "changed")
        return f"LinearModels({changed_count:,} of {len(self.genes):,} genes changed)"


def fit_linear_models(
    course: TimeCourse,
    *,
    profile: str = "auto",
    reference: str | None = None,
    period: float | None = None,
    shape_prior: bool = True,
    values: str = "auto",
    log_base: str | float | None = None,
    control_genes: Iterable[str] | None = None,
    fdr: float = DEFAULT_FDR,
    min_change: float = DEFAULT_MIN_CHANGE,
    min_count: float = DEFAULT_MIN_COUNT,
    max_missing: float = DEFAULT_MAX_MISSING,
    keep_samples: bool = False,
    threads: int | None = None,
) -> LinearModels:
    """Test every gene for effects of time and condition, and estimate its fold changes.

    Counts get a negative-binomial quasi-likelihood model, and other values moderated F and t tests.
    The results are those of `cluster` with the same options.

    Parameters
    ----------
    course : TimeCourse
        Values of shape (n_genes, n_samples) and their design, from `read` or `TimeCourse`.
    profile, reference, period, shape_prior, values, fdr, min_change, min_count, max_missing
        As in `cluster`.
    log_base, control_genes, keep_samples, threads
        As in `cluster`.

    Returns
    -------
    LinearModels

    Raises
    ------
    InputError
        If the reference is ambiguous, or a covariate is confounded with the tested effect.

    Examples
    --------
    >>> import numpy as np
    >>> import genecourse as gc
    >>> times, conditions = np.tile([0, 6], 6), np.repeat(["mock", "drug"], 6)
    >>> values = np.random.default_rng(0).normal(8, 0.05, (200, 12))
    >>> values[:10, (times == 6) & (conditions == "drug")] += 2
    >>> models = gc.fit_linear_models(gc.TimeCourse(values, times, conditions=conditions))
    >>> models
    LinearModels(10 of 200 genes changed)
    >>> contrasts = models.contrasts.query("versus == 'reference' and time == 6")
    >>> round(float(contrasts["log2_fold_change"].iloc[0]))
    2
    """
    check_course(course)
    options = AnalysisOptions(
        profile=profile,
        reference=reference,
        period=period,
        shape_prior=shape_prior,
        values=values,
        log_base=format_log_base(log_base),
        control_genes=collect_gene_ids(control_genes),
        fdr=fdr,
        min_change=min_change,
        min_count=min_count,
        max_missing=max_missing,
        keep_samples=keep_samples,
    )
    with thread_limit(threads), threadpool_limits(1, "blas"):
        data = preprocess_course(course, options)
        imputed = impute_missing_values(data, options)
        tests = run_gene_tests(course, data, imputed, options)
    check_log_base(data, tests, options)
    statuses = assign_statuses(data, imputed, tests)
    genes, _ = build_gene_table(course.table, statuses, None, **tests.columns)
    normalised = data.expand_to_input(len(course.design))
    return LinearModels(
        genes=genes,
        rhythms=tests.rhythms,
        normalised=pd.DataFrame(normalised, genes["gene"], course.design.samples, copy=False),
        samples=build_sample_table(course.design, data.sample_quality),
        question=format_question(tests.model.question.diagnostic),
        notes=collect_notes(course, data, imputed, tests),
        contrast_matrices=tests.contrasts,
    )
