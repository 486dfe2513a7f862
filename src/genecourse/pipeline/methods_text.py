"""Describe a run for a paper: the methods paragraph, its citations and the axis label."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from genecourse.models.profiles import ScaledProfiles
from genecourse.options import CGR_METRIC, AnalysisOptions
from genecourse.preprocessing.api import NormalisedData
from genecourse.preprocessing.missing_values import ImputedData
from genecourse.results.messages import (
    NOISE_SOURCES,
    format_min_change,
    format_transform,
    join_with_and,
)
from genecourse.text import (
    CGR_CITATION,
    JACCARD_CITATION,
    MODERATION_CITATION,
    Q_VALUES_CITATION,
    QUASI_LIKELIHOOD_CITATION,
    SIZE_FACTORS_CITATION,
    SLOPES_CITATION,
    format_names,
)

if TYPE_CHECKING:
    from genecourse.models.gene_model import GeneModel
    from genecourse.models.gene_tests import GeneTests

_SCALING_DESCRIPTIONS = {
    "centre": "Each gene was centred on its mean",
    "z-score": "Each gene was centred and divided by its standard deviation",
    "first": "Each gene was expressed relative to its first time point",
    "none": "Genes were not scaled",
}
_TIME_AXIS_DESCRIPTIONS = {
    "linear": "the actual times",
    "log": "log time",
    "rank": "evenly spaced times",
}


def describe_methods(
    options: AnalysisOptions,
    data: NormalisedData,
    imputed: ImputedData,
    tests: GeneTests | None,
    profiles: ScaledProfiles,
    k: int,
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the sentences of the methods paragraph, and the works that they cite."""
    if tests is None:
        cgr_citations = (CGR_CITATION, SLOPES_CITATION) if options.metric == CGR_METRIC else ()
        return tuple(_describe_cgr_method(options, data, imputed, profiles)), cgr_citations
    sentences = [
        *_describe_preprocessing(options, data, imputed),
        *_describe_model(options, data, tests),
        _describe_selection(options, data, tests),
        *_describe_imputation(options, imputed),
    ]
    citations = []
    if k:
        sentences += _describe_stable_method(options, data, imputed, tests, profiles)
        citations += [CGR_CITATION, SLOPES_CITATION, JACCARD_CITATION]
    if data.transform.uses_size_factors and options.control_genes is None:
        citations.append(SIZE_FACTORS_CITATION)
    citations += [MODERATION_CITATION, Q_VALUES_CITATION]
    if data.counts is not None:
        citations.append(QUASI_LIKELIHOOD_CITATION)
    return tuple(sentences), tuple(citations)


def _describe_cgr_method(
    options: AnalysisOptions, data: NormalisedData, imputed: ImputedData, profiles: ScaledProfiles
) -> Iterator[str]:
    yield "Values were used as given, with no filtering or scaling."
    requested = data.listed & ~data.decoys
    if excluded_count := np.count_nonzero(~requested):
        yield f"Rows that were decoys or not listed (n = {excluded_count:,}) were excluded."
    if sparse_count := np.count_nonzero(requested & data.sparse):
        yield _describe_sparse_genes(options, int(sparse_count))
    if imputed.completion.filled.any():
        yield (
            f"Missing values ({profiles.samples.filled[data.usable].mean():.1%} of cells) were "
            f"imputed with the {options.impute} method."
        )
    elif np.isnan(profiles.samples.values[data.usable]).any():
        yield "Each pair of genes was compared over the samples in which both were observed."
    distance = f"the {options.metric} distance"
    if options.metric == CGR_METRIC:
        distance = (
            f"the level and slope distance of Algorithm CGR (w = {options.get_level_weight():g}; "
            "Cinar et al. 2018, Möller-Levet et al. 2005)"
        )
    yield f"Genes were clustered hierarchically with {options.linkage} linkage on {distance}."


def _describe_preprocessing(
    options: AnalysisOptions, data: NormalisedData, imputed: ImputedData
) -> Iterator[str]:
    sentence = f"The values were {format_transform(data.transform)}."
    if data.transform.uses_size_factors and options.control_genes is None:
        sentence += " The size factors were median ratios (Anders and Huber 2010)."
    yield sentence
    if options.control_genes is not None:
        names = format_names(sorted(map(str, options.control_genes)))
        yield f"The control genes ({names}) were not tested."
    elif data.transform.controls:
        yield "The spike-ins set the scale of each time point, and were not tested."
    if data.sample_quality and (excluded_count := np.count_nonzero(~data.sample_quality.used)):
        yield f"Empty, outlier or swapped samples (n = {excluded_count}) were excluded."
    if data.low_expression.any() and options.genes is None:
        criterion = "value was above zero"
        if data.transform.value_type == "counts":
            criterion = f"mean count reached {options.min_count:g}"
        yield (
            f"Genes whose {criterion} at no time point "
            f"(n = {np.count_nonzero(data.low_expression):,}) were excluded."
        )
    if sparse_count := np.count_nonzero(data.sparse & ~data.low_expression & ~imputed.analysed):
        yield _describe_sparse_genes(options, int(sparse_count))
    if switched_count := np.count_nonzero(data.sparse & imputed.analysed):
        yield (
            "Genes that were twofold above the detection limit at some time points were retained "
            f"however often they were undetected at the others (n = {switched_count:,})."
        )


def _describe_sparse_genes(options: AnalysisOptions, gene_count: int) -> str:
    return (
        f"Genes with no value at more than {options.max_missing:.0%} of the time points "
        f"(n = {gene_count:,}) were excluded."
    )


def _describe_model(
    options: AnalysisOptions, data: NormalisedData, tests: GeneTests
) -> Iterator[str]:
    model, design = tests.model, tests.model.design
    family = "linear model with moderated variances that follow a trend (Smyth 2004)"
    if data.counts is not None:
        family = (
            "negative-binomial quasi-likelihood model (Lund et al. 2012) with a dispersion trend "
            "and moderated variances (Smyth 2004)"
        )
    terms = "a natural spline over time" if design.irregular else "a mean per time"
    if model.question.diagnostic:
        terms += " and condition"
    if blocking_factors := _format_blocking_factors(model):
        terms += f", blocked on {blocking_factors}"
    if not tests.replicated:
        terms += f", and noise estimated from {NOISE_SOURCES[tests.noise_source]}"
    yield f"Each gene was fitted with a {family}, with {terms}."
    if tests.replicated and len(design.time_bases) > 1:
        yield "Each test was combined with that of a smoother spline by Simes's method."
    if tests.replicated and options.shape_prior:
        yield (
            "Where enough genes were significant, their shapes formed a mixture prior that was "
            "applied to each other gene, and calibrated under the null hypothesis."
        )
    if outlier_count := np.count_nonzero(model.outliers):
        yield f"Single outlying counts (n = {outlier_count:,}) were omitted."
    if tests.period is not None:
        period = f"{tests.period:g} {design.design.time_unit}".strip()
        yield f"Rhythms of period {period} were tested by cosinor regression in the same model."


def _describe_selection(options: AnalysisOptions, data: NormalisedData, tests: GeneTests) -> str:
    if options.genes is not None:
        return "The genes to cluster were given as a list."
    if options.keep_all:
        return "All measured genes were clustered, whether or not they changed."
    question = tests.model.question
    references = join_with_and(sorted(set(question.references.values())))
    criterion = {
        "difference": f"differed from the reference ({references}) at some time",
        "time": "changed over time" + " in some condition" * bool(question.diagnostic),
        "joint": "differed between any times or conditions",
    }[question.profile]
    if data.against_zero and question.profile != "difference":
        criterion += " or differed from zero"
    sentence = (
        f"Genes were clustered if they {criterion}, in an F test at a false discovery rate of "
        f"{options.fdr * 100:g}% (Storey 2002), and the range of that effect, shrunk by the factor "
        "1 − 1/F, was at least "
        f"{format_min_change(options.min_change, data.transform.value_type)}."
    )
    if not tests.replicated:
        sentence = (
            f"There were no replicates, so genes were clustered if they {criterion} by a large "
            "effect, shrunk by the factor 1 − 1/F, relative to a noise model fitted across genes. "
            "The p-values describe this series only."
        )
    if discordant_count := tests.count_status("discordant"):
        sentence += (
            f" Genes whose replicates disagreed in shape (n = {discordant_count:,}) were excluded."
        )
    return sentence


def _describe_imputation(options: AnalysisOptions, imputed: ImputedData) -> Iterator[str]:
    completion = imputed.completion
    if completion.filled.any():
        yield (
            f"Missing values ({completion.filled.mean():.1%} of cells) were imputed with the "
            f"{options.impute} method for clustering, but not for testing."
        )
    if completion.censored:
        yield (
            "A time point at which a gene was below the detection limit in every replicate entered "
            "the test as one value, at its upper bound."
        )


def _describe_stable_method(
    options: AnalysisOptions,
    data: NormalisedData,
    imputed: ImputedData,
    tests: GeneTests,
    profiles: ScaledProfiles,
) -> Iterator[str]:
    from genecourse.clustering.confidence import RESAMPLE_COUNT  # Imports the k-means kernels.

    scaling, is_difference = profiles.scaling, profiles.clustered.units.difference
    profile, w = tests.model.question.profile, options.get_level_weight(is_difference)
    if profile == "difference":
        sentence = f"Each gene's profile was its {profiles.clustered.value_label} at each time"
    elif scaling == "first" and data.against_zero:
        sentence = "Each gene was kept relative to its baseline"
    else:
        sentence = _SCALING_DESCRIPTIONS[scaling]
        if profile == "time" and tests.model.question.diagnostic and scaling != "none":
            sentence += " within each condition"
    is_unscaled = scaling == "none" and not is_difference
    if not is_unscaled and (blocking_factors := _format_blocking_factors(tests.model)):
        sentence += f", and offsets due to {blocking_factors} were removed"
    yield f"{sentence}."
    asinh_clause = "" if is_unscaled else " and response magnitudes on an asinh scale"
    yield (
        f"Genes were compared by the level and slope distance of Algorithm CGR (w = {w:g}, "
        f"slopes over {_TIME_AXIS_DESCRIPTIONS[options.time_axis]}; Cinar et al. 2018, "
        f"Möller-Levet et al. 2005), with each term divided by its mean{asinh_clause}. Ward's "
        "clusters were refined by soft k-means with a search for the best optimum."
    )
    imputation_clause = " and imputed values redrawn" if imputed.completion.filled.any() else ""
    yield (
        "Confidence per gene and Jaccard stability per cluster (Hennig 2007) were estimated from "
        f"{RESAMPLE_COUNT} simulated repeats of the experiment, with noise estimated from "
        f"{NOISE_SOURCES[tests.noise_source]}{imputation_clause}."
    )


def _format_blocking_factors(model: GeneModel) -> str:
    replicate = ["replicate"] if model.pairing.grouping not in ("none", "batch") else []
    return join_with_and([*replicate, *model.design.covariates])
