"""Assemble the outputs of the stages into a `Result`."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from genecourse.annotation.api import ClusterSummaries
from genecourse.annotation.summaries import build_cluster_column, build_gene_table
from genecourse.clustering.types import Clustering
from genecourse.data.design import Design
from genecourse.data.table import TimeCourse
from genecourse.models.profiles import ScaledProfiles
from genecourse.models.selection import GeneSelection
from genecourse.options import AnalysisOptions
from genecourse.pipeline.methods_text import describe_methods
from genecourse.preprocessing.api import NormalisedData, SampleQuality
from genecourse.preprocessing.missing_values import ImputedData
from genecourse.results.messages import format_diagnostic, format_question
from genecourse.results.result import Result
from genecourse.results.schema import RunSettings

if TYPE_CHECKING:
    from genecourse.models.gene_tests import GeneTests


def build_result(
    course: TimeCourse,
    options: AnalysisOptions,
    data: NormalisedData,
    imputed: ImputedData,
    tests: GeneTests | None,
    selection: GeneSelection,
    profiles: ScaledProfiles,
    clustering: Clustering,
    summaries: ClusterSummaries,
) -> Result:
    """Build the tables, settings, notes and methods paragraph of a run."""
    genes, annotation_columns = build_gene_table(
        course.table,
        selection.status,
        summaries.labels,
        summaries.confidence,
        **_collect_optional_gene_columns(summaries, tests),
    )
    samples = profiles.samples
    is_measured = (imputed.analysed | ~(data.low_expression | data.sparse)) & ~data.decoys
    methods, citations = describe_methods(options, data, imputed, tests, profiles, clustering.k)
    return Result(
        genes=genes,
        annotation_columns=annotation_columns,
        clusters=summaries.clusters,
        profiles=summaries.profiles,
        validation=clustering.validation,
        samples=build_sample_table(course.design, data.sample_quality),
        design=course.design,
        values=samples.values,
        value_label=samples.value_label,
        units=samples.units,
        filled=samples.filled,
        tree=clustering.tree,
        settings=_record_settings(options, data, imputed, tests, profiles),
        choice=clustering.choice,
        notes=collect_notes(course, data, imputed, tests),
        methods=methods,
        citations=citations,
        sources=course.table.sources,
        embedding=clustering.embedding,
        noise_model=clustering.noise_model,
        refinement=clustering.refinement,
        is_measured=is_measured[data.input_order],
        question=format_question(tests.model.question.diagnostic) if tests else "",
        derived_profiles=None if profiles.clustered is samples else profiles.clustered,
        normalised_values=data.expand_to_input(len(course.design)) if tests else None,
        excluded_values=data.sample_quality.excluded_values if data.sample_quality else None,
        contrast_matrices=tests.contrasts if tests else None,
        rhythms=tests.rhythms if tests else None,
    )


def collect_notes(
    course: TimeCourse, data: NormalisedData, imputed: ImputedData, tests: GeneTests | None
) -> tuple[str, ...]:
    """Return the notes of the readers and of each stage, in the order of the stages."""
    return (
        *course.table.notes,
        *map(format_diagnostic, data.diagnostics),
        *imputed.completion.notes,
        *map(format_diagnostic, tests.diagnostics if tests else ()),
    )


def _collect_optional_gene_columns(
    summaries: ClusterSummaries, tests: GeneTests | None
) -> dict[str, Any]:
    """Return the columns of genes.tsv that method "cgr" does not have."""
    columns: dict[str, Any] = {}
    if summaries.nearest_labels is not None:
        columns["nearest_cluster"] = build_cluster_column(summaries.nearest_labels)
    if tests is not None:
        columns |= tests.columns
    return columns


def build_sample_table(design: Design, quality: SampleQuality | None) -> pd.DataFrame:
    """Build samples.tsv. A covariate named like a quality column gets the prefix ``input_``."""
    samples = design.to_frame()
    if quality is None:
        return samples
    columns: dict[str, Any] = {
        "used": quality.used,
        "size_factor": quality.size_factors,
        "noise": quality.relative_noise.round(2),
        "warning": quality.warnings,
    }
    return samples.rename(columns={name: f"input_{name}" for name in columns}).assign(**columns)


def _record_settings(
    options: AnalysisOptions,
    data: NormalisedData,
    imputed: ImputedData,
    tests: GeneTests | None,
    profiles: ScaledProfiles,
) -> RunSettings:
    settings: RunSettings = {
        "method": options.method,
        "k": options.k,
        "max_k": options.max_k,
        "w": options.get_level_weight(profiles.clustered.units.difference),
        "linkage": options.linkage,
        "metric": options.metric,
        "p": options.p,
        "impute": options.impute,
        "max_missing": options.max_missing,
        "seed": options.seed,
        "genes": None if options.genes is None else sorted(map(str, options.genes)),
    }
    if tests is not None:
        controls = options.control_genes
        settings |= {
            "values": data.transform.value_type,
            "log_base": data.transform.log_base,
            "control_genes": None if controls is None else sorted(map(str, controls)),
            "scale": profiles.scaling,
            "time_axis": options.time_axis,
            "fdr": options.fdr,
            "min_change": options.min_change,
            "min_count": options.min_count,
            "keep_all": options.keep_all,
            "keep_samples": options.keep_samples,
            "profile": tests.model.question.profile,
            "reference": options.reference,
            "period": tests.period,
            "shape_prior": options.shape_prior,
        }
    if data.transform.value_type == "counts":
        settings["pseudocount"] = data.transform.pseudocount
    if imputed.completion.filled.any():
        settings["imputation"] = imputed.completion.settings
    return settings
