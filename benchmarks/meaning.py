"""Measure cluster quality: compactness, GO terms, recovery of small groups and peak times.

python benchmarks/meaning.py [tightness] [go_terms] [scenarios] [early_and_late]
python benchmarks/meaning.py defaults      the GO score for each scale, time_axis and w
"""

import functools
import sys

import courses
import datasets
import numpy as np
import pandas as pd

import genecourse as gc
from genecourse.clustering.assignment import compute_points
from genecourse.data.design import compute_group_means
from genecourse.hierarchy.partitions import misclustering
from genecourse.simulation.scenarios import SCENARIOS

K = 12
ALL_DATASETS = courses.TUNING_DATASETS | courses.VALIDATION_DATASETS
YEAST_DATASETS = {
    name: ALL_DATASETS[name] for name in ("GS_HEAT", "GS_H2O2", "Eng", "diamide", "Spellman")
}


@functools.cache
def load_go_processes():
    """Return a Boolean table of genes × GO slim biological processes."""
    slim = pd.read_csv(datasets.get_course_path("yeast_go_slim.tab.gz"), sep="\t", header=None)
    genes, aspects, terms = slim[0], slim[3], slim[4]
    is_process = aspects.eq("P") & ~terms.isin(
        ["biological_process", "biological process", "other"]
    )
    return pd.crosstab(genes[is_process], terms[is_process]) > 0


def compute_go_score(genes, labels):
    """Sum the mutual information between `labels` and each GO term, minus its permutation mean."""
    membership = load_go_processes().reindex(genes, fill_value=False).to_numpy(float)
    membership = membership[:, membership.sum(axis=0) >= 10]

    def compute_mutual_information(labels):
        indicators = np.equal.outer(np.unique(labels), labels)
        marginal = indicators.mean(axis=1, keepdims=True)
        joint_in_term = indicators @ membership / len(labels)
        return sum(
            (joint * np.log(np.maximum(joint, 1e-300) / (marginal * joint.sum(axis=0)))).sum()
            for joint in (joint_in_term, marginal - joint_in_term)
        )

    rng = np.random.default_rng(0)
    null_scores = [compute_mutual_information(rng.permutation(labels)) for _ in range(20)]
    return compute_mutual_information(labels) - np.mean(null_scores)


def compute_sum_of_squares(points, labels):
    return np.square(points - compute_group_means(points, labels, labels.max())[labels - 1]).sum()


def evaluate_compactness():
    print(f"\nWithin-cluster sum of squares at k = {K}, relative to the Ward partition")
    rows = {}
    for name, load_course in ALL_DATASETS.items():
        course, rows[name] = courses.drop_incomplete_genes(load_course()), {}
        for keep_all in (False, True):
            result = gc.cluster(course, K, keep_all=keep_all)
            profiles = result.gene_profiles.values
            spaces = {
                "embedding": compute_points(profiles, result.embedding, result.rows),
                "values": profiles[result.rows],
            }
            for space, points in spaces.items():
                ward_sum = compute_sum_of_squares(points, gc.hclust(points, "ward.D2").cut(K))
                default_sum = compute_sum_of_squares(points, result.labels[result.rows])
                rows[name][f"{space}, keep all" if keep_all else space] = default_sum / ward_sum
    print(pd.DataFrame(rows).T.round(3).to_string())


def evaluate_go_terms():
    print(f"\nGO score with --keep-all at k = {K}")
    rows = {}
    for name, load_course in YEAST_DATASETS.items():
        course = courses.drop_incomplete_genes(load_course())
        design, centred = course.design, course.values - course.values.mean(axis=1)[:, None]
        replicates = design.replicates if design.paired else None
        partitions = {
            "default": gc.cluster(course, K, keep_all=True).labels,
            "cgr, centred": gc.cgr(centred, design.times, replicates).cut(K),
            "cgr": gc.cluster(course, K, method="cgr").labels,
        }
        rows[name] = {
            method: compute_go_score(course.genes, labels) for method, labels in partitions.items()
        }
    print(pd.DataFrame(rows).round(3).to_string())


def evaluate_scenarios(seeds=range(100, 105)):
    rows = []
    for scenario in SCENARIOS:
        for seed in seeds:
            course, truth = gc.simulate(scenario, [seed, scenario.number])
            groups = truth.groupby("group").indices.values()
            small_groups = [members for members in groups if len(members) <= 3]
            partitions = {
                "default": gc.cluster(course, 23, keep_all=True, scale="none").labels,
                "cgr": gc.cgr(course).cut(23),
            }
            row = {"scenario": scenario.number, "total": len(small_groups)}
            for method, labels in partitions.items():
                row[method] = misclustering(truth["group"], labels)
                row[f"{method} recovered"] = sum(
                    np.array_equal(np.flatnonzero(labels == labels[members[0]]), members)
                    for members in small_groups
                )
            rows.append(row)
    table = pd.DataFrame(rows)
    means = table.groupby("scenario")[["default", "cgr"]].mean()
    print(f"\nMisclustering on the 32 scenarios at k = 23, {len(seeds)} data sets each")
    print(means.agg(["mean", "max"]).round(5).to_string())
    print("Scenarios in which the default is worse:", means.query("default > cgr").index.tolist())
    small_group_counts = table[["total", "default recovered", "cgr recovered"]].sum()
    print("Groups of 1 to 3 genes:", small_group_counts.to_dict())


def print_cluster_descriptions():
    """Show whether early and late responses form separate clusters."""
    cases = {"fission": courses.load_fission(), "Eng": datasets.load_eng(complete_only=False)}
    for name, course in cases.items():
        result = gc.cluster(course)
        print(f"\n{name}, with automatic k")
        print(result.clusters[["cluster", "size", "description"]].to_string(index=False))


def evaluate_defaults():
    """Print the GO score with one option changed from its default."""
    alternatives = {"scale": ("centre", "z-score"), "time_axis": ("log", "linear"), "w": (0.5, 1)}
    variants = [{option: value} for option, values in alternatives.items() for value in values]
    scores = {}
    for name, load_course in YEAST_DATASETS.items():
        course = courses.drop_incomplete_genes(load_course())
        scores[name] = {
            str(options): compute_go_score(
                course.genes, gc.cluster(course, K, keep_all=True, **options).labels
            )
            for options in variants
        }
    print(pd.DataFrame(scores).round(3).to_string())


DEFAULT_SUITES = {
    "tightness": evaluate_compactness,
    "go_terms": evaluate_go_terms,
    "scenarios": evaluate_scenarios,
    "early_and_late": print_cluster_descriptions,
}
SUITES = DEFAULT_SUITES | {"defaults": evaluate_defaults}

if __name__ == "__main__":
    for suite_name in sys.argv[1:] or DEFAULT_SUITES:
        SUITES[suite_name]()
