"""Measure the per-gene model: agreement with edgeR and limma, power, speed and known answers.

    python benchmarks/gene_model.py [agreement] [spies] [speed] [liver] [checks] [--no-r]

agreement, spies and speed need Rscript with edgeR and limma; --no-r omits the baselines of the last
two. calibration.py measures the false positive rates.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from timeit import repeat

import courses
import datasets
import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control, spearmanr
from sklearn.metrics import adjusted_rand_score, average_precision_score

import genecourse as gc
from genecourse.models.design_matrix import compute_rank, encode_levels
from genecourse.models.gene_model import build_gene_model
from genecourse.options import AnalysisOptions
from genecourse.preprocessing.api import preprocess_course
from genecourse.preprocessing.missing_values import impute_missing_values
from genecourse.stats.glm import fit_genes

# The first rows of the Spies tables respond to the treatment, in patterns of consecutive rows.
SPIES_PATTERN_COUNT = 24
SPIES_PATTERN_SIZE = 50
CLOCK_GENES = {"ENSMUSG00000059824.4": "Dbp", "ENSMUSG00000055116.6": "Bmal1"}
CHECK_SEEDS = range(100, 105)
# edgeR requires positive weights, so an omitted count gets this one.
NEGLIGIBLE_WEIGHT = 1e-12


def run_r(command, **matrices):
    """Run a command of gene_model.R on the named `matrices`, and return its output matrix."""
    with tempfile.TemporaryDirectory() as directory:
        for name, matrix in matrices.items():
            np.savetxt(Path(directory, f"{name}.tsv"), matrix, "%.17g", "\t")
        script = Path(__file__).with_suffix(".R")
        subprocess.run(["Rscript", script, command, directory], check=True)
        return np.loadtxt(Path(directory, "output.tsv"), ndmin=2)


def drop_aliased_columns(*blocks):
    """Join `blocks`, without the columns that depend linearly on earlier ones."""
    kept = np.empty((len(blocks[0]), 0))
    for column in np.hstack(blocks).T:
        if compute_rank(kept, column[:, None]) > kept.shape[1]:
            kept = np.column_stack([kept, column])
    return kept


def encode_tests(effects, nulls):
    """Return the inputs of gene_model.R that test `effects` against each design in `nulls`."""
    designs = {
        f"design{number}": drop_aliased_columns(null, effects)
        for number, null in enumerate(nulls, 1)
    }
    return {**designs, "null_ranks": [compute_rank(null) for null in nulls]}


def encode_condition_test(design):
    """Return the inputs of gene_model.R that test whether conditions differ at any time."""
    groups = encode_levels(zip(design.conditions, design.times, strict=True))
    return encode_tests(groups, [encode_levels(design.times)])


def print_rank_correlations(data, model, genes):
    """Print the Spearman correlation of each plain test in `genes` with R's."""
    design, nuisance = model.design, model.pairing.nuisance
    hypotheses = {"p_value": model.question.hypothesis}
    if "p_value_condition" in genes:
        hypotheses = {f"p_value_{name}": name for name in ("time", "condition", "interaction")}
    nulls = [
        np.hstack([design.build_null(hypothesis, design.time_bases[0]), nuisance])
        for hypothesis in hypotheses.values()
    ]
    command, values = (
        ("limma_trend", data.values) if data.counts is None else ("edger", data.counts)
    )
    rows = model.tested_rows[: len(genes)]
    expected = run_r(command, values=values[rows], **encode_tests(design.effects, nulls))
    for name, null, column in zip(hypotheses, nulls, expected.T, strict=True):
        line = f"  Spearman correlation of {name}: {spearmanr(genes[name], column).statistic:.4f}"
        null_effects = null[:, : null.shape[1] - nuisance.shape[1]]
        df = compute_rank(design.effects) - compute_rank(null_effects)
        if (r_df := compute_rank(design.effects, nuisance) - compute_rank(null)) < df:
            line += f" (not the same test: R's fixed subject effects leave {r_df} of its {df} df)"
        print(line)


def compare_fold_changes(data, model, reported):
    """Return the absolute differences from R's fold changes, as genes × contrasts.

    R has fixed subject effects, so only the contrasts that these leave estimable are compared.
    "same design" is our engine with R's design matrix. "as reported" is the contrast matrix
    `reported`, in which subjects are random effects.
    """
    design, plan = model.design, model.design.contrasts
    rows, nuisance = model.tested_rows[: len(reported)], model.pairing.nuisance
    observations = model.tester.observations.select_genes(slice(len(rows)))
    full = np.hstack([design.effects, nuisance])
    contrasts = design.grid_rows[plan.points] - design.grid_rows[plan.controls]
    contrasts = np.pad(contrasts, ((0, 0), (0, nuisance.shape[1])))
    estimators = contrasts @ np.linalg.pinv(full, rtol=1e-9)
    is_estimable = np.isclose(estimators @ full, contrasts).all(axis=1)
    matrix = drop_aliased_columns(full)
    inputs = {
        "design": matrix,
        "contrasts": estimators[is_estimable] @ matrix,
        "weights": np.maximum(observations.weights, NEGLIGIBLE_WEIGHT),
    }
    if data.counts is None:
        expected = run_r("limma_contrasts", values=observations.values, **inputs)
    else:
        # edgeR takes exp(offset) for the library size, to which it adds twice the prior count.
        offsets = np.log(observations.size_factors * data.counts.sum(axis=0).mean())
        inputs |= {"offsets": offsets, "dispersions": observations.dispersions}
        expected = run_r("edger_contrasts", values=data.counts[rows], **inputs)
    estimates = fit_genes(observations, full, contrasts=contrasts[is_estimable]).estimates
    return {
        "same design": np.abs(estimates - expected),
        "as reported": np.abs(reported[:, is_estimable] - expected),
    }


def benchmark_agreement():
    """Compare with edgeR's quasi-likelihood test (counts) or limma-trend (logs)."""
    loaders = {
        "fission": courses.load_fission,
        "GSE96870": courses.load_mouse,
        "fruit fly": datasets.load_fruitfly,
    }
    for name, load_course in loaders.items():
        course, options = load_course(), AnalysisOptions(shape_prior=False)
        models = gc.fit_linear_models(course, shape_prior=False)
        # The stages are repeated for what the public result omits: pairing, weights, dispersions.
        data = preprocess_course(course, options)
        imputed = impute_missing_values(data, options)
        model = build_gene_model(data, imputed, options)
        input_rows, contrasts = data.rows[imputed.analysed], models.contrast_matrices
        print(f"{name}: {len(input_rows):,} genes, pairing {model.pairing.grouping!r}")
        print_rank_correlations(data, model, models.genes.iloc[input_rows])
        reported = contrasts.log2_fold_change[np.searchsorted(contrasts.rows, input_rows)]
        for label, errors in compare_fold_changes(data, model, reported).items():
            print(
                f"  {errors.shape[1]} log2 fold changes, {label}: largest difference "
                f"{errors.max():.2g}, median {np.median(errors):.2g}",
                flush=True,
            )


def score_spies_calls(is_called, p_values):
    is_responder = np.arange(len(p_values)) < SPIES_PATTERN_COUNT * SPIES_PATTERN_SIZE
    return {
        "selected": is_called.sum(),
        "true": is_called[is_responder].sum(),
        "false fraction": np.mean(~is_responder[is_called]),
        "average precision": average_precision_score(is_responder, -p_values),
    }


def benchmark_spies(use_r=True):
    """Find the 1,200 responders of Spies et al. 2019 with defaults, and with voom at 5% FDR."""
    rows = {}
    for time_count in (4, 12):
        course = gc.read(datasets.get_course_path(f"spies_{time_count}times.tsv.gz"))
        result, name = gc.cluster(course), f"{time_count} times"
        p_values = result.genes["p_value_condition"].fillna(1).to_numpy(float)
        labels = gc.cluster(course, SPIES_PATTERN_COUNT).labels
        responders = np.flatnonzero(labels[: SPIES_PATTERN_COUNT * SPIES_PATTERN_SIZE])
        ari = adjusted_rand_score(responders // SPIES_PATTERN_SIZE, labels[responders])
        scores = score_spies_calls(result.labels > 0, p_values)
        rows[name, "genecourse"] = scores | {"k": result.k, "ARI at k = 24": ari}
        if use_r:
            test = encode_condition_test(course.design)
            p_values = run_r("voom", values=course.values, **test)[:, 0]
            is_called = false_discovery_control(p_values) <= 0.05
            rows[name, "voom"] = score_spies_calls(is_called, p_values)
    print(pd.DataFrame(rows).T.to_string(float_format="{:.4g}".format, na_rep=""))


def simulate_counts(gene_count, time_count):
    """Simulate control and treated × `time_count` × 3 replicates, with 10% responders."""
    rng, shape = np.random.default_rng(gene_count + time_count), (gene_count, 1)
    treated, times, replicates = np.indices((2, time_count, 3)).reshape(3, -1)

    def simulate_pulses(fraction):
        amplitudes = rng.normal(0, 1.5, shape) * (rng.random(shape) < fraction)
        return amplitudes * np.exp(-(((times / time_count - rng.random(shape)) / 0.3) ** 2))

    log_means = rng.normal(8, 2, shape) + simulate_pulses(0.3) + treated * simulate_pulses(0.1)
    means = np.exp2(log_means) * rng.lognormal(0, 0.2, len(times))
    sizes = rng.lognormal(np.log(25), 0.5, shape)
    counts = rng.negative_binomial(sizes, sizes / (sizes + means))
    return gc.TimeCourse(counts, times, replicates, np.array(["control", "treated"])[treated])


def time_model(course, repeat_count, **options):
    return min(
        repeat(partial(gc.fit_linear_models, course, **options), number=1, repeat=repeat_count)
    )


def compare_thread_counts(course):
    """Return whether 1 and 2 threads give identical tables."""
    serial, parallel = (gc.fit_linear_models(course, period=6, threads=count) for count in (1, 2))
    names = ("genes", "contrasts", "rhythms", "normalised", "samples")
    return all(getattr(serial, name).equals(getattr(parallel, name)) for name in names)


def print_duration(label, function):
    """Call `function`, print its duration, and return its result."""
    start = time.perf_counter()
    output = function()
    print(f"  {label}: {time.perf_counter() - start:.2f} s", flush=True)
    return output


def benchmark_speed(use_r=True):
    """Time fit_linear_models on counts. It includes normalisation and three tests; R's does not."""
    course = simulate_counts(20_000, 6)
    seconds, serial_seconds = time_model(course, 5), time_model(course, 3, threads=1)
    print(f"20,000 genes × 36 samples: {seconds:.3f} s; {serial_seconds:.3f} s on one thread")
    if use_r:
        baselines = run_r("speed", values=course.values, **encode_condition_test(course.design))
        labels = ("estimateDisp + glmQLFit + glmQLFTest", "voom + lmFit + eBayes")
        for label, baseline in zip(labels, baselines[:, 0], strict=True):
            print(f"  {label}: {baseline:.2f} s, {baseline / seconds:.1f} times as long")
    print(f"  identical tables on 1 and 2 threads: {compare_thread_counts(course)}", flush=True)
    large_seconds = time_model(simulate_counts(200_000, 6), 2)
    print(f"200,000 genes: {large_seconds:.2f} s, {large_seconds / seconds:.1f} times as long")

    print("60,000 genes × 50 groups × 3 replicates")
    course = simulate_counts(60_000, 25)
    print_duration("fit_linear_models", partial(gc.fit_linear_models, course))
    result = print_duration("cluster", partial(gc.cluster, course))
    with tempfile.TemporaryDirectory() as directory:
        path = print_duration("save", partial(result.save, Path(directory, "result")))
        loaded = print_duration("load", partial(gc.load, path))
        row_count = len(print_duration("first use of contrasts", lambda: loaded.contrasts))
        megabytes = (path / "contrasts.tsv").stat().st_size / 1e6
        print(f"  contrasts.tsv: {row_count:,} rows, {megabytes:.0f} MB")


def benchmark_liver():
    """On chow (NC), Dbp peaks near ZT12 and Bmal1 near ZT23.5; on high fat, about 2 h earlier."""
    course = gc.read(datasets.get_course_path("liver_high_fat_counts.csv.gz"))
    rhythms = gc.fit_linear_models(course).rhythms.set_index("gene")
    columns = ["condition", "phase", "amplitude", "p_value", "p_value_difference"]
    print(rhythms.loc[list(CLOCK_GENES), columns].rename(CLOCK_GENES).to_string())


def cluster_case(name, reference=None, **read_options):
    directory = datasets.get_shared_directory() / "cases" / name
    course = gc.read(directory / "table.csv", directory / "samples.csv", **read_options)
    return gc.cluster(course, reference=reference)


def check_two_group_case(name, group_size):
    """Expect the first two runs of `group_size` genes as clusters, with at most 10% false genes."""
    result = cluster_case(name)
    groups = np.minimum(np.arange(len(result.labels)) // group_size, 2)
    found = (result.labels > 0) & (groups < 2)
    false_count = len(result.rows) - found.sum()
    ari = adjusted_rand_score(groups[found], result.labels[found])
    holds = result.k == 2 and ari >= 0.9 and found.sum() >= 0.9 * 2 * group_size
    return (
        holds and false_count <= 0.1 * len(result.rows),
        f"{found.sum()} of {2 * group_size} responders, {false_count} other genes, ARI {ari:.2f}; "
        + " | ".join(result.clusters["description"]),
    )


def check_paired_case(**read_options):
    """Expect at least 100 of the 120 responders, and at most 12 flat genes."""
    result = cluster_case("paired-within-time", "R", **read_options)
    is_flat = result.genes["gene"].str.startswith("flat").to_numpy()[result.rows]
    true_count, false_count = np.sum(~is_flat), np.sum(is_flat)
    return true_count >= 100 and false_count <= 12, f"{true_count} responders, {false_count} flat"


def run_checks():
    """Run three cases with known answers, and `check_defaults.py model` on five held-out seeds."""
    cases = {
        "irregular-visits": partial(check_two_group_case, "irregular-visits", 30),
        "shared-baseline": partial(check_two_group_case, "shared-baseline", 40),
        "paired-within-time": check_paired_case,
        "paired-within-time, --batch animal": partial(check_paired_case, batch="animal"),
    }
    for name, check_case in cases.items():
        holds, figure = check_case()
        print(f"{'ok  ' if holds else 'FAIL'} {name}: {figure}")
    script, passed_count = datasets.get_shared_directory() / "cases" / "check_defaults.py", 0
    for seed in CHECK_SEEDS:
        print(f"\nseed {seed}", flush=True)
        command = [sys.executable, script, "--seed", str(seed), "model"]
        passed_count += subprocess.run(command, check=False).returncode == 0
    print(f"\nEvery check holds on {passed_count} of {len(CHECK_SEEDS)} seeds.")


SUITES = {
    "agreement": benchmark_agreement,
    "spies": benchmark_spies,
    "speed": benchmark_speed,
    "liver": benchmark_liver,
    "checks": run_checks,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", choices=SUITES)
    parser.add_argument("--no-r", action="store_true", help="omit the baselines of spies and speed")
    options = parser.parse_args()
    for name in options.suites or SUITES:
        print(f"\n{name}: {SUITES[name].__doc__}", flush=True)
        SUITES[name](**({"use_r": not options.no_r} if name in ("spies", "speed") else {}))


if __name__ == "__main__":
    main()
