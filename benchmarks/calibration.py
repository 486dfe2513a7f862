"""Measure the false positive rate of every test, on simulated genes that do not change.

    python benchmarks/calibration.py [TABLES [FIRST_SEED]] [--design TEXT] [--noise TEXT]

Each design and noise model gets TABLES tables without a response, and as many in which 10% of the
genes respond; these activate the shape prior, and only their other genes are scored. The target is
at most 0.2% of p-values below 0.001 wherever there are replicates. Seeds below 100 were used for
tuning.
"""

import argparse
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binom

import genecourse as gc

GENE_COUNT = 5_000
ALPHA = 0.001
TARGET_FRACTION = 0.002
RESPONDER_FRACTIONS = (0, 0.1)
COUNT_NOISE_MODELS = ("counts", "low counts", "unequal depth")
NOISE_MODELS = (
    "normal",
    "dispersed variances",
    "log-normal variances",
    "missing values",
    "heavy tails",
    *COUNT_NOISE_MODELS,
)
TWO_CONDITIONS = ("mock", "drug")


class Experiment(NamedTuple):
    """A design, the labels of the samples that truly share an offset, and the period to fit."""

    design: gc.Design
    subjects: np.ndarray | None
    period: float | None
    replicated: bool = True


def build_experiment(
    time_count,
    replicate_count=1,
    condition_names=("",),
    *,
    subjects=None,
    labelled=False,
    dropped=(),
    **design_options,
):
    """Cross conditions, replicates and times, and omit the `dropped` samples.

    `subjects` is "series" if one is followed through time within a condition, "time" if one gives
    every condition at one time, and "label" if one gives every condition at every time. `labelled`
    gives replicate labels to independent samples.
    """
    levels = np.indices((len(condition_names), replicate_count, time_count)).reshape(3, -1)
    conditions, replicates, times = np.delete(levels, dropped, axis=1)
    subject_labels = {
        "series": replicates + replicate_count * conditions,
        "time": replicates + replicate_count * times,
        "label": replicates,
    }.get(subjects)
    labels = replicates if labelled else subject_labels
    design = gc.Design(times, labels, np.array(condition_names)[conditions], **design_options)
    has_rhythm = time_count >= (3 if replicate_count > 1 else 4)
    return Experiment(
        design, subject_labels, time_count if has_rhythm else None, replicate_count > 1
    )


def build_irregular_experiment(condition_names):
    """Follow 20 subjects through 5 visits each, all on different days."""
    days, subjects = np.random.default_rng(0).choice(400, 100, replace=False), np.arange(100) // 5
    conditions = np.array(condition_names)[subjects % len(condition_names)]
    return Experiment(gc.Design(days, subjects, conditions), subjects, 365)


EXPERIMENTS = {
    "one condition": build_experiment(6, 3),
    "two conditions": build_experiment(4, 3, TWO_CONDITIONS),
    "factorial": build_experiment(3, 3, ("WT_mock", "WT_drug", "KO_mock", "KO_drug")),
    "shared baseline": build_experiment(4, 3, TWO_CONDITIONS, dropped=[12, 16, 20]),
    "subjects through time": build_experiment(6, 3, subjects="series"),
    "subjects through time, 3 × 2": build_experiment(3, 2, subjects="series"),
    "subjects in groups": build_experiment(6, 3, TWO_CONDITIONS, subjects="series"),
    "subjects in groups, 3 × 2": build_experiment(3, 2, TWO_CONDITIONS, subjects="series"),
    "subjects in groups, missing samples": build_experiment(
        4, 3, TWO_CONDITIONS, subjects="series", dropped=[0, 5, 14, 15]
    ),
    "both conditions at one time": build_experiment(3, 4, TWO_CONDITIONS, subjects="time"),
    "both conditions at every time": build_experiment(4, 3, TWO_CONDITIONS, subjects="label"),
    "arbitrary labels": build_experiment(4, 3, TWO_CONDITIONS, labelled=True),
    "unbalanced": build_experiment(4, 4, dropped=[0, 4, 8, 9, 14]),
    "batch": build_experiment(4, 3, TWO_CONDITIONS, covariates={"batch": [*"xxxxxxyyyyyy"] * 2}),
    "numeric covariate": build_experiment(
        4, 3, TWO_CONDITIONS, numeric_covariates={"RIN": np.random.default_rng(0).normal(size=24)}
    ),
    "long course": build_experiment(16, 2, TWO_CONDITIONS),
    "irregular visits": build_irregular_experiment(("",)),
    "irregular visits in groups": build_irregular_experiment(TWO_CONDITIONS),
    **{f"{count} times, no replicates": build_experiment(count) for count in (2, 3, 5, 8, 18)},
    "5 × 2 conditions, no replicates": build_experiment(5, 1, TWO_CONDITIONS),
}


def simulate_errors(experiment, noise_model, rng):
    """Return log2 noise with gene-specific variances, subject offsets and covariate effects."""
    design, shape = experiment.design, (GENE_COUNT, len(experiment.design))
    prior_df = 3 if noise_model == "dispersed variances" else 6
    noise_sd = 0.4 * np.sqrt(prior_df / rng.chisquare(prior_df, (GENE_COUNT, 1)))
    if noise_model == "log-normal variances":
        noise_sd = rng.lognormal(np.log(0.4), 0.4, (GENE_COUNT, 1))
    errors = rng.standard_t(5, shape) if noise_model == "heavy tails" else rng.normal(size=shape)
    for labels in (experiment.subjects, *design.covariates.values()):
        if labels is not None:
            levels = np.unique(labels, return_inverse=True)[1]
            errors += rng.normal(0, 0.7, (GENE_COUNT, levels.max() + 1))[:, levels]
    for covariate in design.numeric_covariates.values():
        errors += rng.normal(0, 0.7, (GENE_COUNT, 1)) * covariate
    return noise_sd * errors


def simulate_responses(design, responder_count, rng):
    """Return the log2 effects of genes that rise or fall in three shapes, except in controls."""
    positions = design.times / design.times.max()
    shapes = np.array([positions, positions > 0, np.sin(np.pi * positions**0.7)])
    shapes *= ["mock" not in name for name in design.conditions]
    amplitudes = rng.choice([-2.5, 2.5], responder_count) * rng.lognormal(0, 0.3, responder_count)
    return amplitudes[:, None] * shapes[rng.integers(len(shapes), size=responder_count)]


def simulate_course(experiment, noise_model, responder_count, seed):
    """Simulate a table in which only the first `responder_count` genes change."""
    rng, design = np.random.default_rng(seed), experiment.design
    values = rng.normal(0, 2, (GENE_COUNT, 1)) + simulate_errors(experiment, noise_model, rng)
    values[:responder_count] += simulate_responses(design, responder_count, rng)
    if noise_model == "missing values":
        values[rng.random(values.shape) < 0.1] = np.nan
    if noise_model not in COUNT_NOISE_MODELS:
        return gc.TimeCourse.from_design(values + 9, design)
    depths = rng.uniform(0.5, 2, len(design)) * (8 if noise_model == "low counts" else 200)
    if noise_model == "unequal depth":
        depths[design.times > 2 / 3 * design.times.max()] *= 0.03
    return gc.TimeCourse.from_design(rng.poisson(np.exp2(values) * depths), design)


def collect_p_values(models, is_null):
    """Return the p-values of the genes in the mask `is_null`, by test."""
    genes, null_ids = models.genes[is_null], models.genes["gene"][is_null]
    p_values = {
        column.removeprefix("p_value_"): genes[column] for column in genes.filter(like="p_value")
    }
    contrasts = models.contrasts[models.contrasts["gene"].isin(null_ids)]
    for versus, column in contrasts.groupby("versus")["p_value"]:
        p_values[f"vs {versus}"] = column
    if models.rhythms is not None:
        rhythms = models.rhythms[models.rhythms["gene"].isin(null_ids)]
        p_values["rhythm"] = rhythms["p_value"]
        if "p_value_difference" in rhythms:
            p_values["rhythm diff."] = rhythms.drop_duplicates("gene")["p_value_difference"]
    return p_values


def count_false_positives(design_names, noise_models, seeds):
    """Return one row per simulated table and test."""
    rows = []
    for name, noise_model, fraction, seed in product(
        design_names, noise_models, RESPONDER_FRACTIONS, seeds
    ):
        experiment, responder_count = EXPERIMENTS[name], int(fraction * GENE_COUNT)
        # Each table has its own stream, so that chance deviations average out when rows are pooled.
        stream = [seed, list(EXPERIMENTS).index(name), NOISE_MODELS.index(noise_model)]
        course = simulate_course(
            experiment, noise_model, responder_count, [*stream, responder_count]
        )
        models = gc.fit_linear_models(course, period=experiment.period)
        table = {
            "design": name,
            "noise": noise_model,
            "responders": f"{fraction:.0%}",
            "replicated": experiment.replicated,
            "any changed": (models.genes["status"] == "changed").any(),
        }
        is_null = np.arange(GENE_COUNT) >= responder_count
        for test, p_values in collect_p_values(models, is_null).items():
            counts = {"false": (p_values < ALPHA).sum(), "total": p_values.count()}
            rows.append(table | {"test": test} | counts)
    return pd.DataFrame(rows).query("total > 0")


def pool_counts(table, *keys):
    pooled = table.groupby(list(keys), sort=False)[["false", "total"]].sum()
    return pooled.assign(percent=100 * pooled["false"] / pooled["total"])


def print_percentages(title, percentages):
    wide = percentages.unstack(sort=False)
    print(f"\n{title}\n{wide.to_string(float_format='{:.2f}'.format, na_rep='')}")


def print_report(table):
    print(f"Percentage of null p-values below {ALPHA}; the target is {100 * TARGET_FRACTION}")
    for responders, rows in table.groupby("responders"):
        title = f"{responders} of the genes respond; all noise models pooled"
        print_percentages(title, pool_counts(rows, "design", "test")["percent"])
    replicated = table[table["replicated"]]
    if len(replicated):
        by_noise = pool_counts(replicated, "noise", "test")["percent"]
        print_percentages("All designs with replicates pooled", by_noise)
    by_case = pool_counts(table, "design", "noise", "test")["percent"]
    print_percentages("The worst test", by_case.groupby(level=[0, 1], sort=False).max())

    cases = pool_counts(replicated, "design", "noise", "test")
    # Counts are small, so some cases exceed the target by chance. A gene's contrasts are dependent,
    # which makes their p-value too small.
    cases["p_value"] = binom.sf(cases["false"] - 1, cases["total"], TARGET_FRACTION)
    exceeding = cases[cases["percent"] > 100 * TARGET_FRACTION]
    significant = exceeding[exceeding["p_value"] < 0.01].sort_values("percent", ascending=False)
    print(
        f"\n{len(exceeding)} of {len(cases)} cases with replicates exceed the target; "
        f"{len(significant)} significantly (binomial p < 0.01)"
    )
    if len(significant):
        print(significant.to_string(float_format="{:.2g}".format, sparsify=False))
    null_tables = table.query("responders == '0%' and test == 'p_value'")
    changed = null_tables.groupby("design", sort=False)["any changed"].agg(["sum", "size"])
    print("\nTables without a response in which some gene is called changed")
    print(changed.set_axis(["changed", "tables"], axis=1).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table_count", nargs="?", type=int, default=1, metavar="TABLES")
    parser.add_argument("first_seed", nargs="?", type=int, default=100, metavar="FIRST_SEED")
    parser.add_argument("--design", default="", help="only the designs whose name contains this")
    parser.add_argument(
        "--noise", default="", help="only the noise models whose name contains this"
    )
    options = parser.parse_args()
    design_names = [name for name in EXPERIMENTS if options.design in name]
    noise_models = [name for name in NOISE_MODELS if options.noise in name]
    if not design_names or not noise_models:
        parser.error(f"--design is part of one of {list(EXPERIMENTS)}, --noise of {NOISE_MODELS}")
    seeds = range(options.first_seed, options.first_seed + options.table_count)
    print_report(count_false_positives(design_names, noise_models, seeds))


if __name__ == "__main__":
    main()
