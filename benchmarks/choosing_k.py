"""Evaluate the automatic selection of k on series and seeds that were not used for tuning.

python benchmarks/choosing_k.py [series] [sizes]
"""

import sys

import courses
import numpy as np
import pandas as pd
from meaning import compute_go_score
from stability import K, compute_agreement, mask_random_cells

import genecourse as gc
from genecourse.data.design import compute_group_means
from genecourse.hierarchy.partitions import adjusted_rand
from genecourse.simulation.experiments import measure, plan_experiment


def count_redundant_clusters(result):
    """Count the clusters that duplicate an earlier one: by shape, and by description."""
    means = compute_group_means(result.gene_profiles.values, result.labels, result.k)
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    descriptions = result.clusters["description"].str.replace(r"; [\d.,]+-fold", "", regex=True)
    return np.tril(means @ means.T > 0.97, -1).any(axis=1).sum(), descriptions.duplicated().sum()


def evaluate_yeast_series(seeds=range(100, 103)):
    """Compare automatic k with fixed k on the held-out yeast series."""
    rows = {}
    for name, course in courses.load_held_out_yeast_series():
        course = courses.drop_incomplete_genes(course)
        automatic = gc.cluster(course)
        rows[name] = row = {"genes": len(automatic.rows), "k": automatic.k}
        if len(automatic.rows) < 10 * K:
            continue
        fixed = gc.cluster(course, K)
        row["same shape"], row["same description"] = count_redundant_clusters(automatic)
        row["confidence"] = automatic.genes["confidence"].mean()
        for column, result in (("GO", automatic), (f"GO at {K}", fixed)):
            row[column] = compute_go_score(course.genes[result.rows], result.labels[result.rows])
        perturbed = [gc.cluster(mask_random_cells(course, seed), K) for seed in seeds]
        row[f"CPP at {K}"] = np.mean(
            [compute_agreement(fixed.labels, result.labels)[0] for result in perturbed]
        )
        row["same k"] = np.mean([result.choice["suggested"] == automatic.k for result in perturbed])
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.dropna().mean()
    print(table.round(3).to_string())


def evaluate_effect_sizes(seeds=range(100, 104)):
    """Recover simulated groups with log-normal effect sizes. Only clustered genes are scored."""
    rows = []
    for log_sd in (0.3, 0.6):
        for noise in (0.3, 0.6):
            for group_count in (2, 4, 8, 15):
                for seed in seeds:
                    plan = plan_experiment(group_count, [seed, group_count])
                    rng = np.random.default_rng(seed)
                    effect_sizes = rng.lognormal(0, log_sd, (len(plan.means), 1, 1))
                    plan = plan._replace(means=plan.means * effect_sizes)
                    labels = gc.cluster(measure(plan, noise, seed, counts=seed % 2).course).labels
                    is_scored = (plan.groups > 0) & (labels > 0)
                    ari = adjusted_rand(plan.groups[is_scored], labels[is_scored])
                    rows.append((log_sd, noise, labels.max() == group_count, ari))
    factors = ["SD of log effect size", "noise"]
    table = pd.DataFrame(rows, columns=[*factors, "correct k", "ARI"])
    print(table.groupby(factors).mean().round(3).to_string())


SUITES = {"series": evaluate_yeast_series, "sizes": evaluate_effect_sizes}

if __name__ == "__main__":
    for suite_name in sys.argv[1:] or SUITES:
        SUITES[suite_name]()
