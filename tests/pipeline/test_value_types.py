"""One experiment in several input forms: gene subsets, fold changes, Ct, placeholder zeros."""

import numpy as np
import pandas as pd
import pytest

import genecourse as gc
from genecourse.hierarchy.partitions import adjusted_rand
from genecourse.simulation.experiments import measure, plan_experiment

RNG = np.random.default_rng(0)
TIMES = np.repeat([0, 1, 2, 3], 3)
SHAPES = np.array([[0, 3, 1, 0], [0, 0, 1.5, 3], [0, -2, -2, -2], [0, 0, 0, 0]])
GROUPS = np.repeat(range(4), [100, 100, 100, 1200])
CHANGES = SHAPES[GROUPS][:, TIMES] + RNG.normal(0, 0.15, (1500, 12))
LOGS = CHANGES + RNG.normal(9, 1.5, (1500, 1))
DEPTHS = np.tile([0.85, 1, 1.2], 4)


def assert_shapes_recovered(values, rows=slice(None), **options):
    """Assert that each shape is one cluster with the true profile, and return the notes."""
    result = gc.cluster(gc.TimeCourse(values, TIMES), **options)
    groups = GROUPS[rows][result.rows]
    assert np.mean(result.labels[GROUPS[rows] < 3] > 0) > 0.85
    assert result.k == len(set(groups) - {3})
    for group in set(groups) - {3}:
        mean = result.values[result.rows[groups == group]].mean(axis=0).reshape(4, 3).mean(axis=1)
        np.testing.assert_allclose(mean - mean[0], SHAPES[group], atol=0.3)
    return " ".join(result.notes)


@pytest.mark.parametrize("gene_count", [12, 200, 300])
@pytest.mark.parametrize("counts", [False, True])
def test_preselected_genes_keep_shared_response(gene_count, counts):
    values = 2 ** LOGS[:gene_count] * DEPTHS
    assert "treated as a shared response" in assert_shapes_recovered(
        values.round() if counts else values, slice(gene_count)
    )


@pytest.mark.parametrize("seed", range(8))
def test_flat_genes_stay_flat_when_half_of_genes_change_together(seed):
    plan = plan_experiment(1, seed=seed, sizes=(150, 250))
    result = gc.cluster(measure(plan, seed=seed, counts=True).course)
    assert result.k == 1
    assert adjusted_rand(plan.groups, result.labels) > 0.9


def test_declared_value_type_applies_full_size_factors():
    result = gc.cluster(gc.TimeCourse(2 ** LOGS[:100], TIMES), values="intensities")
    assert result.k == 0


def test_depth_trend_is_removed_when_most_genes_are_flat():
    assert_shapes_recovered((2**LOGS * DEPTHS * 2.0**TIMES).round())


def test_few_unreplicated_genes_with_level_trend_require_value_type():
    course = gc.TimeCourse(2 ** LOGS[:50, ::3], range(4))
    with pytest.raises(gc.InputError, match="--values linear"):
        gc.cluster(course)
    for value_type, peak in (("linear", 3), ("intensities", 0)):
        mean = gc.cluster(course, values=value_type, keep_all=True).values.mean(axis=0)
        assert mean[1] - mean[0] == pytest.approx(peak, abs=0.2)


@pytest.mark.parametrize("rows", [slice(None), slice(200)])
def test_fold_changes_are_log_transformed(rows):
    assert_shapes_recovered(2 ** CHANGES[rows], rows)


def test_small_ct_panel_is_negated_and_clustered():
    rows = [0, 1, 2, 100, 101, 102, 200, 201, 500]
    assert_shapes_recovered(pd.DataFrame(32 - LOGS[rows]).add_prefix("Ct_"), rows)


@pytest.mark.parametrize("is_log", [False, True])
def test_zeros_far_below_other_values_are_missing(is_log):
    values = LOGS + 12 if is_log else 2 ** (LOGS + 12)
    missing = np.random.default_rng(1).random(LOGS.shape) < 0.03
    assert "treated as missing" in assert_shapes_recovered(np.where(missing, 0, values))


def test_zeros_among_small_values_are_measurements():
    values = np.log2(1 + (2 ** (LOGS - 6)).round())
    assert not gc.cluster(gc.TimeCourse(values, TIMES), k=3).filled.any()


def test_signed_fold_changes_are_rejected_as_linear():
    signed = np.sign(CHANGES) * 2 ** np.abs(CHANGES)
    with pytest.raises(gc.InputError, match=r"write it as 0\.5"):
        gc.cluster(gc.TimeCourse(signed, TIMES), values="linear")


@pytest.mark.parametrize("level", [-15, -8])
def test_small_linear_values_are_detected_by_proportional_noise(level):
    rows = [0, 1, 2, 100, 101, 102, 200, 201, 500]
    values = 2 ** (CHANGES[rows] + np.linspace(8, 9, 9)[:, None] + level)
    assert (
        "linear values, transformed to log2(value) without size factors"
        in assert_shapes_recovered(values, rows)
    )


@pytest.mark.parametrize("gene_count", [20, 1500])
def test_log1p_values_are_not_log_transformed_again(gene_count):
    course = gc.TimeCourse(np.log2(1 + 2 ** (LOGS[-gene_count:] - 8)), TIMES)
    assert gc.cluster(course).settings["values"] == "log"


def test_logs_with_increasing_noise_are_not_log_transformed_again():
    levels = np.linspace(15, 22, 300)[:, None]
    values = np.random.default_rng(0).normal(levels, levels**2 / 1000, (300, 12))
    assert gc.cluster(gc.TimeCourse(values, TIMES)).settings["values"] == "log"


@pytest.mark.parametrize("ddof", [0, 1])
def test_z_scores_report_no_fold_changes(ddof):
    centred = LOGS - LOGS.mean(axis=1, keepdims=True)
    scores = (centred / centred.std(axis=1, ddof=ddof, keepdims=True)).round(2)
    result = gc.cluster(gc.TimeCourse(scores, TIMES))
    assert (result.settings["values"], result.value_label) == ("z-scores", "z-score")
    assert set(result.genes["status"][GROUPS < 3]) <= {"clustered", "uncertain"}
    assert "-fold" not in " ".join([*result.methods, *result.clusters["description"]])


def test_panel_in_ct_range_requires_value_type():
    course = gc.TimeCourse(32 - LOGS[::150], TIMES)
    with pytest.raises(gc.InputError, match=r"--values ct.*--values log"):
        gc.fit_linear_models(course)
    cycles, logs = (gc.fit_linear_models(course, values=name) for name in ("ct", "log"))
    np.testing.assert_array_equal(cycles.normalised, -logs.normalised)


@pytest.mark.parametrize("values", [LOGS[::150], 32 - LOGS])
def test_logs_outside_ct_range_or_plate_size_need_no_option(values):
    np.testing.assert_array_equal(
        gc.fit_linear_models(gc.TimeCourse(values, TIMES)).normalised, values
    )
