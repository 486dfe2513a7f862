"""Measure the error rates of the sample checks, on real tables with and without planted swaps.

    python benchmarks/sample_checks.py [SWAPS [SEED]]

A distance ratio is the mean distance between the samples of two points, over the median distance
between replicates. SWAPS pairs are drawn from each range of ratios in each table.
"""

import argparse
from itertools import combinations

import courses
import datasets
import numpy as np
from scipy.spatial.distance import pdist, squareform

import genecourse as gc
from genecourse.options import AnalysisOptions
from genecourse.preprocessing.api import preprocess_course
from genecourse.preprocessing.sample_qc import check_samples

RATIO_RANGES = ((1, 1.5), (1.5, 2), (2, np.inf))
PLANTED_TABLES = {"fission": courses.load_fission, "fruit fly": datasets.load_fruitfly}
OTHER_LOADERS = (
    courses.load_mouse,
    courses.load_lens,
    courses.load_potato,
    courses.load_clust,
    courses.load_tcell,
    datasets.load_eng,
    datasets.load_stem,
)
OTHER_FILES = (
    ("liver_high_fat_counts.csv.gz",),
    ("spies_4times.tsv.gz",),
    ("spies_12times.tsv.gz",),
    ("celegans_counts.csv.gz", "celegans_samples.csv"),
    ("cbl_proteinGroups.txt.gz", "cbl_samples.csv"),
    ("breeden_log10_ratios.csv.gz", "breeden_samples.csv"),
)


def score_planted_swaps(course, swap_count, rng):
    """Yield each range of ratios, its number of swaps, and the fractions with each outcome."""
    data = preprocess_course(course, AnalysisOptions(keep_samples=True))
    values, model = data.values[data.usable], data.model
    points, design = model.sample_points, model.design
    distances = squareform(pdist(values.T))
    replicate_distance = np.median(distances[np.equal.outer(points, points) & (distances > 0)])
    weights = model.point_indicators / model.point_indicators.sum(axis=0)
    ratios = (weights.T @ distances @ weights / replicate_distance)[np.ix_(points, points)]
    pairs = [pair for pair in combinations(range(len(design)), 2) if np.ptp(design.times[[pair]])]
    for low, high in RATIO_RANGES:
        outcomes = []
        for pair in rng.permutation([p for p in pairs if low <= ratios[p] < high])[:swap_count]:
            swapped = values.copy()
            swapped[:, pair] = values[:, pair[::-1]]
            check = check_samples(swapped, model)
            named = check.warnings[pair[0]].endswith(f" {design.samples[pair[1]]}")
            excluded = named and check.failed[pair].all()
            outcomes.append((named, excluded, np.delete(check.failed, pair).any()))
        yield f"{low} to {high}", len(outcomes), np.mean(outcomes, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("swaps", nargs="?", type=int, default=100)
    parser.add_argument("seed", nargs="?", type=int, default=1)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    print("| Table | Distance ratio | Swaps | Named | Excluded | Another sample excluded |")
    for name, load_course in PLANTED_TABLES.items():
        for label, count, rates in score_planted_swaps(load_course(), arguments.swaps, rng):
            print(f"| {name} | {label} | {count} |", *(f"{rate:.0%} |" for rate in rates))

    untouched = [load_course() for load_course in (*PLANTED_TABLES.values(), *OTHER_LOADERS)]
    untouched += [gc.read(*map(datasets.get_course_path, names)) for names in OTHER_FILES]
    qualities = [
        preprocess_course(course, AnalysisOptions()).sample_quality for course in untouched
    ]
    warnings = np.concatenate([quality.warnings for quality in qualities])
    print(f"{len(untouched)} untouched tables, {len(warnings)} samples:")
    for prefix in ("swapped", "resembles", "bad", "noisy"):
        print(f"  {prefix}: {sum(warning.startswith(prefix) for warning in warnings)}")


if __name__ == "__main__":
    main()
