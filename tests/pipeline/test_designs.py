"""The default method with batches, conditions, baselines and swapped samples."""

import numpy as np
import pytest
from planted import COURSE, build_course, score_recovery

import genecourse as gc
from genecourse.hierarchy.partitions import adjusted_rand


def test_replicate_and_batch_offsets_are_removed(result):
    rng = np.random.default_rng(0)
    batch = np.arange(18) % 4 == 0
    offsets = np.repeat(rng.normal(0, 3, (len(COURSE.values), 3)), 6, axis=1)
    shifted = gc.cluster(build_course(COURSE.values + offsets))
    np.testing.assert_allclose(shifted.values, result.values, atol=1e-9)
    values = COURSE.values + rng.normal(0, 3, (len(COURSE.values), 1)) * batch
    assert score_recovery(gc.cluster(build_course(values, covariates={"batch": batch}))) > 0.98


def test_constant_difference_is_a_change_only_in_joint_profile():
    values = np.random.default_rng(0).normal(8, 0.2, (400, 18))
    values[:60, 9:] += 2
    course = gc.TimeCourse(values, [0, 1, 2] * 6, conditions=["wt"] * 9 + ["ko"] * 9)
    default = gc.cluster(course)
    assert (default.k, default.counts["constant_difference"]) == (0, 60)
    result = gc.cluster(course, profile="joint")
    assert result.rows.tolist() == list(range(60))
    assert result.clusters["description"][0].startswith("flat; higher in ko throughout")


def test_ratios_without_baseline_are_tested_and_described_against_zero():
    values = np.random.default_rng(0).normal(0, 0.2, (400, 8))
    values[:60] += 2
    result = gc.cluster(gc.TimeCourse(values, [5, 10, 20, 40] * 2, "aaaabbbb", time_unit="min"))
    assert (result.labels[:60] == 1).all()
    assert len(result.rows) <= 63
    assert result.clusters["description"][0].startswith("rises until 5 min, then stays high; 4")


def test_swapped_samples_are_reported_once_and_make_no_gene_discordant(result):
    values = COURSE.values.copy()
    values[:, [1, 4]] = values[:, [4, 1]]
    swapped = gc.cluster(build_course(values))
    assert sum("swapped" in note for note in swapped.notes) == 1
    assert swapped.counts["discordant"] <= result.counts["discordant"]
    assert score_recovery(swapped) > 0.98


@pytest.mark.parametrize("replicates", [None, np.tile([1, 2, 3], 5)])
def test_treatments_with_shared_time_zero_are_separated(replicates):
    shapes = np.array([[0, 2, 2, 2, 2], [0, 0, 0, 2, 2], [0, 0, 0, 0, 0]])
    values = np.repeat(np.repeat(shapes, [40, 40, 200], axis=0), 3, axis=1)
    values = np.random.default_rng(0).normal(8 + values, 0.2)
    conditions = np.repeat(["none", "mock", "mock", "LPS", "LPS"], 3)
    course = gc.TimeCourse(values, np.repeat([0, 1, 2, 1, 2], 3), replicates, conditions)
    statuses = gc.cluster(course).genes["status"]
    assert (statuses[:40] == "shared_response").mean() > 0.9
    assert (statuses[40:80] == "clustered").all()
    result = gc.cluster(course, profile="time")
    assert result.k == 2
    assert adjusted_rand(result.labels[:80], np.arange(80) < 40) == 1
    assert result.labels[:80].all()
