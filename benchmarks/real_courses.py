"""Check the default analysis of real input files against known properties of the data.

python benchmarks/real_courses.py        run the checks
python benchmarks/real_courses.py DIR    plot the cluster profiles of every course into DIR
"""

import sys
from functools import partial
from pathlib import Path

import courses
import datasets
import numpy as np
import pandas as pd
from datasets import get_course_path
from planted import find_reproduced_genes

import genecourse as gc
from genecourse.data.design import Timepoints, compute_group_means
from genecourse.preprocessing.filtering import subset_design

SEX_GENES = ["Xist", "Tsix", "Ddx3y", "Eif2s3y", "Kdm5d", "Uty"]


def format_status_fraction(result, mask, *statuses):
    """Format the fraction of the genes in `mask` that have one of `statuses`."""
    has_status = result.genes["status"][np.asarray(mask)].isin(statuses)
    return f"{has_status.mean():.1%} of {len(has_status):,}"


def print_discordant_fraction(name, course, result, log_values):
    """Print the discordant fraction of the genes whose mean profile spans at least fourfold."""
    means = pd.DataFrame(Timepoints(course.design).compute_means(log_values))
    if result.units.from_zero:
        means["baseline"] = 0
    is_responder = means.max(axis=1) - means.min(axis=1) >= 2
    is_responder &= result.genes["status"] != "low_expression"
    fraction = format_status_fraction(result, is_responder, "discordant")
    print(f"{name}: fourfold genes that are discordant: {fraction}")


def check_fission():
    """Compare the size factors and the selected genes with PyDESeq2."""
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    course = gc.read(get_course_path("fission_counts.tsv"), get_course_path("fission_samples.tsv"))
    result, design = gc.cluster(course), course.design
    counts = course.table.to_frame().T.astype(int)
    points = [f"{name}{time:g}" for name, time in zip(design.conditions, design.times, strict=True)]
    sheet = pd.DataFrame({"point": points}, index=counts.index)
    deseq = DeseqDataSet(counts=counts, metadata=sheet, design="~point", quiet=True, n_cpus=1)
    deseq.deseq2()
    deseq_factors = deseq.obs["size_factors"].to_numpy()
    max_error = abs(result.samples["size_factor"] / deseq_factors - 1).max()
    print(f"fission: maximum relative difference from PyDESeq2's size factors: {max_error:.2g}")
    is_responder = np.zeros(len(course.values), bool)
    for strain in sorted(set(design.conditions)):
        for time in np.unique(design.times)[1:]:
            contrast = ["point", f"{strain}{time:g}", f"{strain}0"]
            test = DeseqStats(deseq, contrast, quiet=True, n_cpus=1)
            test.summary()
            is_significant = test.results_df.eval("padj < 0.001 and abs(log2FoldChange) >= 1")
            is_responder |= is_significant.to_numpy()
    fraction = format_status_fraction(result, is_responder, "clustered")
    print(f"fission: twofold genes with PyDESeq2 padj < 0.001 that are clustered: {fraction}")
    print_discordant_fraction("fission", course, result, np.log2(course.values / deseq_factors + 1))


def check_fission_strains():
    """Validate confidence with each strain as a repeat of the other, although the two differ."""
    course = courses.load_fission()
    design, results = course.design, []
    for strain in ("wt", "mut"):
        columns = np.flatnonzero(np.array(design.conditions) == strain)
        strain_course = gc.TimeCourse.from_design(
            course.values[:, columns], subset_design(design, columns)
        )
        results.append(gc.cluster(strain_course, 8))
    genes = pd.concat(
        pd.DataFrame(
            {
                "confidence": reference.genes["confidence"],
                "reproduced": find_reproduced_genes(reference.labels, repeat.labels),
            }
        )
        for reference, repeat in (results, results[::-1])
    )
    bins = pd.cut(genes["confidence"], [0, 0.5, 0.7, 0.9, 1.01], right=False)
    print("fission: genes whose cluster is reproduced in the other strain, by confidence")
    print(genes.groupby(bins, observed=True)["reproduced"].agg(["mean", "size"]).round(2))


def check_eng():
    course = gc.read(get_course_path("eng2010_heat_shock.tsv"))
    result = gc.cluster(course)
    print_discordant_fraction("Eng", course, result, course.values)
    is_fourfold = (np.abs(Timepoints(course.design).compute_means(course.values)) >= 2).any(axis=1)
    fraction = format_status_fraction(result, is_fourfold, "flat")
    print(f"Eng: fourfold genes that are flat: {fraction}")


def check_fruitfly():
    course = datasets.load_fruitfly()
    print_discordant_fraction("fruit fly", course, gc.cluster(course), course.values)


def check_stem():
    course = gc.read(datasets.get_stem_paths())
    result = gc.cluster(course)
    first, second = (
        pd.DataFrame(course.values[:, np.ravel(series)])
        for series in course.design.group_columns_by_series()
    )
    is_responder = first.corrwith(second, axis=1) > 0.8
    for replicate in (first, second):
        is_responder &= replicate.max(axis=1) - replicate.min(axis=1) >= 1
    fraction = format_status_fraction(result, is_responder, "clustered", "uncertain")
    print(f"STEM: twofold genes with r > 0.8 that are clustered or uncertain: {fraction}")


def check_lens():
    """Check that the clusters do not follow the batch effects of the TMT sets."""
    course = gc.read(get_course_path("lens_tmt.csv"), stages=courses.LENS_STAGES)
    result = gc.cluster(course)
    # The log values keep their batch offsets, so that a cluster driven by them is detectable.
    log_values = np.log2(course.values / result.samples["size_factor"].to_numpy())
    log_values[np.isnan(log_values).any(axis=1)] = np.nan
    means = compute_group_means(log_values, result.labels, result.k)
    profiles = np.stack(
        [means[:, np.ravel(series)] for series in course.design.group_columns_by_series()], axis=1
    )
    min_correlation = min(np.corrcoef(cluster_profiles).min() for cluster_profiles in profiles)
    offsets = pd.DataFrame(log_values).T.groupby(list(course.design.replicates)).mean().T
    offsets = offsets.sub(offsets.mean(axis=1), axis=0)[result.labels > 0].dropna()
    between_variance = offsets.groupby(result.labels[offsets.index]).transform("mean").var().sum()
    print(
        f"lens: {result.format_summary()}; the minimum correlation between TMT sets within a "
        f"cluster is {min_correlation:.2f}; clusters explain "
        f"{between_variance / offsets.var().sum():.1%} of the variance of the set offsets"
    )


def check_mouse():
    course = gc.read(
        get_course_path("GSE96870_counts.csv"), get_course_path("GSE96870_samples.csv")
    )
    result = gc.cluster(course)
    print(f"GSE96870: {result!r}, covariates {list(course.design.covariates)}")
    print(result.genes.set_index("gene").loc[SEX_GENES, ["status", "change", "adjusted_p"]])


def plot_all_courses(output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    loaders = {
        **courses.TUNING_DATASETS,
        **courses.VALIDATION_DATASETS,
        "mouse": courses.load_mouse,
        "potato": courses.load_potato,
        "clust": courses.load_clust,
        "T cells": courses.load_tcell,
        "Eng": partial(datasets.load_eng, complete_only=False),
    }
    for name, load_course in loaders.items():
        result = gc.cluster(load_course())
        gc.plot_profiles(result).savefig(output_directory / f"{name}.png", dpi=130)
        stability = result.clusters["stability"].median()
        print(f"{name}: {result.format_summary()}; median stability {stability:.2f}", flush=True)


CHECKS = (
    check_eng,
    check_fruitfly,
    check_stem,
    check_lens,
    check_mouse,
    check_fission_strains,
    check_fission,
)

if __name__ == "__main__":
    if sys.argv[1:]:
        plot_all_courses(Path(sys.argv[1]))
    else:
        for run_check in CHECKS:
            run_check()
