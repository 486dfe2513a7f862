"""Measure cluster stability when one value is masked in 10% of the genes.

python benchmarks/stability.py [RUNS [FIRST_SEED]]      seeds below 100 were used for tuning

Only the genes clustered in the unperturbed run are scored. A gene that the perturbed run excludes
counts as a mismatch.
"""

import sys
from functools import partial

import courses
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

import genecourse as gc
from genecourse.hierarchy.partitions import adjusted_rand

K = 12


def mask_random_cells(course, seed):
    """Return a copy of `course` with one missing value in 10% of the genes."""
    rng, values = np.random.default_rng(seed), course.values.copy()
    rows = rng.choice(len(values), len(values) // 10, replace=False)
    values[rows, rng.integers(values.shape[1], size=len(rows))] = np.nan
    return courses.replace_values(course, values)


def compute_agreement(reference, labels):
    """Return the CPP and the adjusted Rand index. Label 0 marks an excluded gene."""
    reference, labels = reference[reference > 0], labels[reference > 0]
    is_clustered = labels > 0
    labels_with_singletons = np.where(is_clustered, labels, -np.arange(len(labels)))
    cpp = gc.cpp(reference[is_clustered], labels[is_clustered]) * is_clustered.mean()
    return cpp, adjusted_rand(reference, labels_with_singletons)


def run_kmeans(course, seed):
    values = gc.impute(course.values)
    values = values - values.mean(axis=1, keepdims=True)
    return KMeans(K, n_init=10, random_state=seed).fit_predict(values) + 1, None


def run_genecourse(course, seed, **options):
    result = gc.cluster(course, K, seed, **options)
    return result.labels, result.choice["suggested"]  # The suggestion does not depend on k.


# Each method returns the labels at k = K, and its suggested k or None.
METHODS = {
    "default": run_genecourse,
    "keep all": partial(run_genecourse, keep_all=True),
    "cgr": partial(run_genecourse, method="cgr"),
    "k-means": run_kmeans,
}


def evaluate_methods(loaders, seeds, methods=METHODS):
    rows = []
    for name, load_course in loaders.items():
        course = courses.drop_incomplete_genes(load_course())
        for method, run_method in methods.items():
            reference, k = run_method(course, 0)
            between_seeds_cpp = compute_agreement(reference, run_method(course, 1)[0])[0]
            for seed in seeds:
                labels, perturbed_k = run_method(mask_random_cells(course, seed), seed)
                cpp, ari = compute_agreement(reference, labels)
                same_k = np.nan if k is None else float(perturbed_k == k)
                rows.append((name, method, cpp, ari, between_seeds_cpp, k or np.nan, same_k))
    table = pd.DataFrame(rows, columns=["set", "method", "CPP", "ARI", "seeds", "k", "same k"])
    by_dataset = table.groupby(["method", "set"], sort=False).mean()
    print(by_dataset.sort_index(level=0, sort_remaining=False).round(3).to_string())
    print(by_dataset.drop(columns="k").groupby("method").mean().round(3).to_string(), flush=True)


def main(run_count=10, first_seed=100):
    seeds = range(first_seed, first_seed + run_count)
    print(f"k = {K}, {run_count} runs each. 'seeds' is the CPP between two seeds.")
    print("\nTuning data sets")
    evaluate_methods(courses.TUNING_DATASETS, seeds)
    print("\nValidation data sets. cgr and k-means are omitted, because they do not normalise.")
    normalising_methods = {name: METHODS[name] for name in ("default", "keep all")}
    evaluate_methods(courses.VALIDATION_DATASETS, seeds, normalising_methods)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
