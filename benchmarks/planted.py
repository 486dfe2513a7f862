"""Score the default analysis and its confidence on simulated groups among flat genes.

python benchmarks/planted.py [FIRST_SEED]      seeds below 100 were used for tuning
"""

import sys

import numpy as np
import pandas as pd

import genecourse as gc
from genecourse.hierarchy.partitions import adjusted_rand
from genecourse.simulation.experiments import measure, plan_experiment

GROUP_COUNTS = (4, 7, 10, 15, 20, 25)
NOISE_LEVELS = (0.3, 0.6, 0.9)


def find_reproduced_genes(reference, labels):
    """Return a mask of genes whose label is the most frequent one in their `reference` cluster."""
    contingency = np.zeros((reference.max() + 1, labels.max() + 2))
    np.add.at(contingency, (reference, labels), 1)
    return (contingency[:, 1:].argmax(axis=1) + 1)[reference] == labels


def cluster_course(course):
    """Return the default result, or that with ``values="counts"`` if the default run stops."""
    try:
        return gc.cluster(course), False
    except gc.InputError:
        return gc.cluster(course, values="counts"), True


def score_experiment(group_count, noise, counts, seed):
    """Cluster two independent measurements of one simulated experiment, and score the first."""
    plan = plan_experiment(group_count, [seed, group_count], discordant=0.03)
    (result, has_stopped), (repeat_result, _) = (
        cluster_course(measure(plan, noise, [seed, group_count, repeat], counts=counts).course)
        for repeat in (1, 2)
    )
    true_groups, status = plan.groups, result.genes["status"].to_numpy()
    is_responder, is_clustered = true_groups > 0, result.labels > 0
    # An excluded responder counts as a singleton cluster.
    labels = np.where(is_clustered, result.labels, -np.arange(len(true_groups)))
    is_confident = result.genes["confidence"].to_numpy() >= 0.9
    is_reproduced = find_reproduced_genes(result.labels, repeat_result.labels)

    def compute_reproduction_rate(mask):
        return is_reproduced[mask].mean() if mask.any() else np.nan

    return {
        "values": "counts" if counts else "log",
        "noise": noise,
        "groups": group_count,
        "stopped": has_stopped,
        "k - groups": result.k - group_count,
        "ARI": adjusted_rand(true_groups[is_responder], labels[is_responder]),
        "clustered": is_clustered[is_responder].mean(),
        "flat recall": np.mean(status[true_groups == 0] == "flat"),
        "flat excluded": np.mean(~is_clustered[true_groups == 0]),
        "discordant recall": np.mean(status[true_groups < 0] == "discordant"),
        "false discordant": np.mean(status[true_groups >= 0] == "discordant"),
        "confident": is_confident[is_responder].mean(),
        "confident reproduced": compute_reproduction_rate(is_confident),
        "others reproduced": compute_reproduction_rate(is_clustered & ~is_confident),
    }


def evaluate_null_experiments(seeds):
    false_positive_count = 0
    for seed in seeds:
        plan = plan_experiment(10, seed)
        plan = plan._replace(means=0 * plan.means)
        course = measure(plan, 0.3, seed, counts=seed % 2 == 1).course
        false_positive_count += gc.cluster(course).k > 0
    print(f"Null data gave a cluster in {false_positive_count} of {len(seeds)} experiments.")


def main(first_seed=100, repeat_count=3):
    table = pd.DataFrame(
        score_experiment(group_count, noise, counts, seed)
        for counts in (False, True)
        for noise in NOISE_LEVELS
        for group_count in GROUP_COUNTS
        for seed in range(first_seed, first_seed + repeat_count)
    )
    by_case = table.drop(columns="groups").groupby(["values", "noise"], sort=False)
    print(by_case.mean().round(3).to_string())
    print("\nMinimum over the experiments of each case")
    scores = ["ARI", "flat recall", "discordant recall", "confident reproduced"]
    print(by_case[scores].min().round(3).to_string())
    evaluate_null_experiments(range(first_seed, first_seed + 100))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
