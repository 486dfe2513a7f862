"""Summary tables of the simulation study: rates, means with standard errors, and paired t-tests."""

import numpy as np
import pandas as pd

from genecourse.simulation.scenarios import SCENARIOS
from genecourse.studies.scenarios.jobs import DETECTED_KINDS

# The paper's Table 1, in the order of the fields of a scenario code.
FACTOR_LEVELS = {
    "group sizes": ("ES", "US"),
    "genes per group": ("L", "H"),
    "dissimilar genes": ("VL", "VS"),
    "constant genes": ("CS", "CL"),
    "time spacing": ("ET", "UT"),
}
COMPARISON_COLUMNS = (
    *("factor", "first", "second", "method", "measure", "pairs"),
    *("first_mean", "second_mean", "difference", "se", "t", "p"),
)


def compute_rates(runs: pd.DataFrame) -> pd.DataFrame:
    """Convert each run's counts to one column per measure. A rate of 0 / 0 genes is NaN."""
    gene_count = runs["genes"]
    measures = {
        "misclustering": runs["misclustered"] / gene_count,
        "misclustering_shape": runs["misclustered_shape"] / gene_count,
        "adjusted_rand": runs["adjusted_rand"],
        "clusters": runs["clusters"],
    }
    for kind in DETECTED_KINDS:
        positives = runs[f"{kind}_genes"]
        true_positives, false_positives = runs[f"{kind}_found"], runs[f"{kind}_false"]
        measures |= {
            f"{kind}_accuracy": 1 - (positives - true_positives + false_positives) / gene_count,
            f"{kind}_sensitivity": true_positives / positives,
            f"{kind}_specificity": 1 - false_positives / (gene_count - positives),
            f"{kind}_false_positive_rate": false_positives / (gene_count - positives),
        }
    return pd.DataFrame(measures)


def summarise_by_scenario(runs: pd.DataFrame) -> pd.DataFrame:
    """Compute the mean and standard error over data sets, per scenario, method and measure."""
    measures = compute_rates(runs).rename_axis(columns="measure")
    grouped = measures.groupby([runs["scenario"], runs["method"]], sort=False)
    statistics = {"sets": grouped.count(), "mean": grouped.mean(), "se": grouped.sem()}
    summary = pd.DataFrame({name: table.stack() for name, table in statistics.items()})
    summary = summary.reset_index()
    codes = {scenario.name: scenario.code for scenario in SCENARIOS}
    summary.insert(1, "code", summary["scenario"].map(codes))
    return summary


def summarise_over_scenarios(summary: pd.DataFrame) -> pd.DataFrame:
    """Compute each method's mean, standard error, minimum and maximum over the scenarios."""
    grouped = summary.assign(variance=summary["se"] ** 2).groupby(["method", "measure"], sort=False)
    table = grouped["mean"].agg(scenarios="count", mean="mean", lowest="min", highest="max")
    # Scenarios are fixed, not sampled, so only the variance within each contributes to the error.
    table.insert(2, "se", np.sqrt(grouped["variance"].sum(min_count=1)) / table["scenarios"])
    return table.reset_index()


def compare_factor_levels(summary: pd.DataFrame) -> pd.DataFrame:
    """Run a paired t-test per factor, over the pairs of scenarios that differ only in it."""
    from scipy.special import stdtr

    means = summary.set_index(["code", "method", "measure"])["mean"].unstack([1, 2], sort=False)
    tables = []
    for factor, (first, second) in FACTOR_LEVELS.items():
        candidate_pairs = {
            code: "_".join(second if level == first else level for level in code.split("_"))
            for code in means.index
            if first in code.split("_")
        }
        pairs = {code: other for code, other in candidate_pairs.items() if other in means.index}
        if not pairs:
            continue
        first_means = means.loc[list(pairs)]
        second_means = means.loc[list(pairs.values())].set_axis(first_means.index)
        differences = second_means - first_means
        table = pd.DataFrame(
            {
                "pairs": differences.count(),
                "first_mean": first_means.mean(),
                "second_mean": second_means.mean(),
                "difference": differences.mean(),
                "se": differences.sem(),
            }
        ).reset_index()
        table["t"] = table["difference"] / table["se"].where(table["se"] > 0)
        table["p"] = 2 * stdtr(table["pairs"] - 1, -table["t"].abs())
        tables.append(table.assign(factor=factor, first=first, second=second))
    comparisons = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    return comparisons.reindex(columns=COMPARISON_COLUMNS)
