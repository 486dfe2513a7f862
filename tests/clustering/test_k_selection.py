"""The number of clusters that the default method chooses."""

import numpy as np
import pytest
from planted import build_course

import genecourse as gc
from genecourse.clustering.diagnostics import KCriterion, KDiagnostic
from genecourse.clustering.k_selection import diagnose_k, fit_partitions_by_k, score_partitions
from genecourse.clustering.kmeans import WeightedPoints
from genecourse.hierarchy.partitions import adjusted_rand
from genecourse.simulation.experiments import measure, plan_experiment


@pytest.mark.parametrize("group_count", [1, 2, 3])
def test_few_groups_are_not_split_by_amplitude_or_false_positives(group_count):
    plan = plan_experiment(group_count, seed=group_count, sizes=(150, 250))
    amplitudes = np.random.default_rng(0).lognormal(0, 0.3, (len(plan.means), 1, 1))
    result = gc.cluster(measure(plan._replace(means=plan.means * amplitudes), counts=True).course)
    assert (result.k, result.choice["clear"]) == (group_count, True)


def test_groups_with_variable_amplitude_are_recovered_by_shape():
    plan = plan_experiment(6, seed=2, sizes=(60, 120))
    amplitudes = np.random.default_rng(0).lognormal(0, 0.6, (len(plan.means), 1, 1))
    result = gc.cluster(measure(plan._replace(means=plan.means * amplitudes)).course)
    assert result.k == 6
    assert adjusted_rand(plan.groups[result.rows], result.labels[result.rows]) > 0.95


def test_outlier_genes_do_not_form_clusters():
    rng = np.random.default_rng(0)
    profiles = rng.normal(size=(400, 6)).cumsum(axis=1)
    profiles[:3] = rng.normal(0, 9, (3, 6))
    result = gc.cluster(build_course(8 + np.tile(profiles, 3) + rng.normal(0, 0.2, (400, 18))))
    assert result.clusters["size"].min() > 5


@pytest.mark.parametrize("k", [None, 3])
def test_separation_lost_in_refinement_does_not_determine_k(shared_directory, k):
    # A few late proteins are well separated in the initial fit at k = 3, but not after refinement.
    stages = ["E15", "E18", "P0", "P3", "P6", "P9"]
    result = gc.cluster(gc.read(shared_directory / "data/courses/lens_tmt.csv", stages=stages), k)
    assert "form a continuum" in result.choice["reason"]


@pytest.mark.parametrize("shapes", [[0, 1], [0, 1, 2], [0, 0, 0], [0, 0, 1, 1, 2]])
def test_very_few_genes_get_one_cluster_per_shape(shapes):
    times = np.repeat(range(4), 3)
    means = np.array([[0, 1, 2, 3], [3, 2, 1, 0], [0, 3, 3, 0]])[shapes][:, times]
    result = gc.cluster(gc.TimeCourse(np.random.default_rng(0).normal(8 + means, 0.1), times))
    assert result.k == len(set(shapes)) == len(set(zip(shapes, result.labels, strict=True)))


def test_marginally_significant_group_does_not_merge_other_groups():
    # Half of group 18 is marginally significant, and groups 1 and 10 are very similar.
    course, truth = gc.simulate("S1")
    labels = gc.cluster(course).labels
    assert not set(labels[truth["group"] == 1]) & set(labels[truth["group"] == 10])


@pytest.mark.parametrize(
    ("noise_sd", "max_k", "expected_criterion"),
    [
        (0, 10, KCriterion.DISTINCT_PROFILES),
        (0.05, 10, KCriterion.SEPARATED_GROUPS),
        (0.05, 6, KCriterion.SEPARATED_GROUPS_AT_MAX_K),
    ],
)
def test_diagnostic_identifies_criterion(noise_sd, max_k, expected_criterion):
    points = np.random.default_rng(0).normal(np.repeat(np.eye(6), 30, axis=0), noise_sd)
    partitions_by_k = fit_partitions_by_k(WeightedPoints(points), max_k)
    scores = score_partitions(partitions_by_k, points.size * noise_sd**2)
    diagnostic = diagnose_k(scores, len(points))
    assert (diagnostic.k, diagnostic.criterion) == (6, expected_criterion)


@pytest.mark.parametrize("criterion", KCriterion)
def test_every_criterion_has_saved_record(criterion):
    record = KDiagnostic(4, criterion, (2, 8), separation=5, explained=0.8, gain=0.01).to_record()
    assert list(record) == ["suggested", "clear", "reason", "runners_up"]
    assert (record["suggested"], record["runners_up"]) == (4, [2, 8])
    assert record["reason"].endswith(".")
