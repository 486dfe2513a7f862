"""The jobs of the simulation study: simulate data sets, cluster them and score the clusters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from genecourse.arrays import Ints
from genecourse.data.table import TimeCourse
from genecourse.hierarchy.fits import DEFAULT_MAX_VALIDATION_K, CgrFit, cgr, hclust
from genecourse.hierarchy.partitions import ContingencyTable
from genecourse.hierarchy.validation import suggest_k
from genecourse.simulation.profiles import Profiles
from genecourse.simulation.scenarios import (
    Noise,
    build_course,
    draw_group_sizes,
    draw_values,
    find_scenario,
)
from genecourse.studies.journal import JobOutput
from genecourse.studies.methods import (
    DEFAULT_VARIANTS,
    UserFunction,
    call_user_function,
    run_default_analysis,
    validate_labels,
)
from genecourse.studies.runner import derive_rng

DETECTED_KINDS = ("constant", "dissimilar")
SCORE_COLUMNS = (
    *("genes", "clusters", "misclustered", "misclustered_shape", "adjusted_rand"),
    *("constant_genes", "constant_found", "constant_false"),
    *("dissimilar_genes", "dissimilar_found", "dissimilar_false"),
)
RUN_COLUMNS = ("scenario", "set", "method", *SCORE_COLUMNS)
CHOICE_COLUMNS = (
    *("set", "all_groups_found", "suggested"),
    *("lowest_vd1", "lowest_vd2", "largest_decrease_vd1", "largest_decrease_vd2"),
)

# The paper tests its validation scores on this scenario, with constant genes at random levels.
VALIDATION_SCENARIO = "S24"

# R's default power of 2 would duplicate the Euclidean distance.
MINKOWSKI_POWER = 3


@dataclass(frozen=True)
class ScenarioPlan:
    """The inputs common to all jobs of a simulation study."""

    seed: int
    profiles: Profiles
    noise: Noise
    weights: tuple[float, ...]
    metrics: tuple[str, ...]
    user_methods: dict[str, UserFunction]

    def simulate_dataset(
        self, scenario_name: str, set_number: int, scatter_constants: bool = False
    ) -> tuple[TimeCourse, Ints, int]:
        """Simulate a data set. Return it, its 0-based true groups and a seed for user methods."""
        scenario = find_scenario(scenario_name)
        rng = derive_rng(self.seed, scenario_name, set_number, scatter_constants)
        sizes = draw_group_sizes(scenario, self.profiles, rng)
        values, groups = draw_values(self.profiles, sizes, rng, self.noise, scatter_constants)
        course = build_course(values, scenario.get_times(self.profiles))
        return course, groups, int(rng.integers(2**31))


def cluster_sets(
    plan: ScenarioPlan, scenario_name: str, first_set: int, last_set: int
) -> JobOutput:
    """Score all methods except the default analysis on an inclusive range of data sets."""
    shape_classes = compute_shape_classes(plan.profiles)
    rows = []
    for set_number in range(first_set, last_set + 1):
        course, groups, seed = plan.simulate_dataset(scenario_name, set_number)
        for method, labels in _run_methods(plan, course, seed):
            scores = score_clustering(groups, labels, plan.profiles, shape_classes)
            rows.append([scenario_name, set_number, method, *scores])
    return {"runs": rows}


def score_default_analysis(plan: ScenarioPlan, scenario_name: str, set_number: int) -> JobOutput:
    """Score the default analysis on one data set. Excluded genes form one cluster per status."""
    course, groups, _ = plan.simulate_dataset(scenario_name, set_number)
    shape_classes = compute_shape_classes(plan.profiles)
    rows = []
    for variant in DEFAULT_VARIANTS:
        labels = run_default_analysis(variant, course, len(shape_classes))
        scores = score_clustering(groups, labels - labels.min(), plan.profiles, shape_classes)
        rows.append([scenario_name, set_number, variant, *scores])
    return {"runs": rows}


def evaluate_k_selection(plan: ScenarioPlan, set_number: int) -> JobOutput:
    """Compare each criterion's k with the smallest k that separates all non-constant groups."""
    _, groups, fit, scores = _fit_validation_set(plan, set_number)
    non_constant_groups = set(np.flatnonzero(plan.profiles.kinds != "constant"))
    sufficient_ks = (
        k
        for k in scores["k"].tolist()
        if non_constant_groups
        <= set(_find_majority_groups(ContingencyTable.from_codes(groups, fit.cut(k) - 1)))
    )
    suggestion = suggest_k(fit.linkage, scores)
    criterion_ks = [
        k_by_score.get(score)
        for k_by_score in (suggestion.lowest, suggestion.largest_decrease)
        for score in ("vd1", "vd2")
    ]
    return {"choices": [[set_number, next(sufficient_ks, None), suggestion.k, *criterion_ks]]}


def build_validation_tables(plan: ScenarioPlan) -> dict[str, pd.DataFrame]:
    """Tabulate the first validation set, its scores, and its cuts at the true k, k + 1, k + 2."""
    values, groups, fit, scores = _fit_validation_set(plan, 1)
    group_count = len(plan.profiles.means)
    labels_by_k = {
        k: _renumber_clusters(groups, fit.cut(k) - 1) for k in range(group_count, group_count + 3)
    }
    gene_labels = pd.DataFrame(
        {
            "group": plan.profiles.names[groups],
            "kind": plan.profiles.kinds[groups],
            **{f"k{k}": labels + 1 for k, labels in labels_by_k.items()},
        }
    )
    genes = pd.concat([gene_labels, values.reset_index(drop=True)], axis="columns")
    cuts = [_tabulate_cut(plan.profiles, groups, labels) for labels in labels_by_k.values()]
    return {
        "validation": scores,
        "cuts": pd.concat(cuts, ignore_index=True),
        "scattered": genes.iloc[groups.argsort(kind="stable")].reset_index(drop=True),
    }


def format_cgr_name(w: float) -> str:
    """Format the method name of CGR with weight `w`."""
    return f"cgr w={w:g}"


def compute_shape_classes(profiles: Profiles) -> Ints:
    """Assign a class to each group, merging those that differ only in level, and all dissimilar.

    A method that centres genes, or excludes flat and discordant genes, does not attempt to separate
    the groups within one class.
    """
    means = profiles.means.reshape(len(profiles.means), -1)
    # Adding 0.0 converts -0.0 to 0.0.
    shapes = np.round((means - means[:, :1]) / (np.abs(means).max() or 1), 9) + 0.0
    classes = np.unique(shapes, axis=0, return_inverse=True)[1].ravel()
    return np.where(profiles.kinds == "dissimilar", len(classes), classes)


def score_clustering(
    groups: Ints, labels: Ints, profiles: Profiles, shape_classes: Ints
) -> list[float]:
    """Compute `SCORE_COLUMNS`. A gene's predicted kind is that of its cluster's majority group."""
    overlaps = ContingencyTable.from_codes(groups, labels)
    scores = [
        len(groups),
        len(np.unique(overlaps.new_clusters)),
        overlaps.count_misclustered(),
        ContingencyTable.from_codes(shape_classes[groups], labels).count_misclustered(),
        overlaps.compute_adjusted_rand(),
    ]
    predicted_groups = _find_majority_groups(overlaps)[overlaps.new_clusters]
    for kind in DETECTED_KINDS:
        has_kind = profiles.kinds == kind
        actual, predicted = has_kind[overlaps.reference_clusters], has_kind[predicted_groups]
        masks = (actual, actual & predicted, ~actual & predicted)
        scores += [int(overlaps.gene_counts @ mask) for mask in masks]
    return scores


def _run_methods(plan: ScenarioPlan, course: TimeCourse, seed: int) -> Iterator[tuple[str, Ints]]:
    """Yield each method's name and labels, with k set to the true number of groups."""
    k = len(plan.profiles.means)
    for w in plan.weights:
        yield format_cgr_name(w), cgr(course, w=w).cut(k)
    for metric in plan.metrics:
        yield metric, hclust(course.values, "ward.D2", metric, p=MINKOWSKI_POWER).cut(k)
    for name, function in plan.user_methods.items():
        # Copied so that a method that mutates its input cannot affect the next method.
        course_copy = build_course(course.values.copy(), tuple(dict.fromkeys(course.design.times)))
        labels = call_user_function(name, function, seed, course_copy, k)
        yield name, validate_labels(name, labels, len(course_copy.genes))


def _fit_validation_set(
    plan: ScenarioPlan, set_number: int
) -> tuple[pd.DataFrame, Ints, CgrFit, pd.DataFrame]:
    """Return a validation set's values, true groups, CGR fit and validation scores."""
    has_constant_groups = "constant" in plan.profiles.kinds
    course, groups, _ = plan.simulate_dataset(VALIDATION_SCENARIO, set_number, has_constant_groups)
    fit = cgr(course)
    max_k = min(max(DEFAULT_MAX_VALIDATION_K, 2 * len(plan.profiles.means)), len(groups))
    return course.table.to_frame(), groups, fit, fit.validation(range(2, max_k + 1))


def _find_majority_groups(overlaps: ContingencyTable) -> Ints:
    """Return the most frequent group of each cluster; ties go to the lowest group index."""
    majority_groups = np.full(overlaps.new_clusters.max() + 1, overlaps.reference_clusters.max())
    is_largest = (
        overlaps.gene_counts
        == overlaps.swap_clusterings().compute_max_overlaps()[overlaps.new_clusters]
    )
    np.minimum.at(
        majority_groups, overlaps.new_clusters[is_largest], overlaps.reference_clusters[is_largest]
    )
    return majority_groups


def _renumber_clusters(groups: Ints, labels: Ints) -> Ints:
    """Number the clusters in the order of their majority groups, as in the paper's figures."""
    majority_groups = _find_majority_groups(ContingencyTable.from_codes(groups, labels))
    return majority_groups.argsort(kind="stable").argsort()[labels]


def _tabulate_cut(profiles: Profiles, groups: Ints, labels: Ints) -> pd.DataFrame:
    """Count the genes of each cluster by true group, largest count first."""
    overlaps = ContingencyTable.from_codes(groups, labels)
    order = np.lexsort((-overlaps.gene_counts, overlaps.new_clusters))
    return pd.DataFrame(
        {
            "k": labels.max() + 1,
            "cluster": overlaps.new_clusters[order] + 1,
            "group": profiles.names[overlaps.reference_clusters[order]],
            "kind": profiles.kinds[overlaps.reference_clusters[order]],
            "genes": overlaps.gene_counts[order],
        }
    )
