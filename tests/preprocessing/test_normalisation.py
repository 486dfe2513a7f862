"""Value types, size factors, scaling and sample checks."""

import numpy as np
import pytest

import genecourse as gc
from genecourse.options import AnalysisOptions
from genecourse.preprocessing.api import preprocess_course
from genecourse.preprocessing.size_factors import estimate_size_factors
from genecourse.preprocessing.value_types import detect_value_type, lacks_baseline
from genecourse.simulation import experiments

RNG = np.random.default_rng(0)
LOGS = RNG.normal(7, 2.5, (2000, 1)) + RNG.normal(0, 0.3, (2000, 8))
COUNTS = RNG.poisson(2**LOGS).astype(float)
RATIOS = RNG.normal(0, 0.3, (2000, 8))


@pytest.mark.parametrize(
    ("values", "value_type"),
    [
        (COUNTS, "counts"),
        (COUNTS * np.where(np.arange(2000) % 2, 1, 0.937)[:, None], "counts"),
        (2**LOGS, "intensities"),
        (2**LOGS / (2**LOGS).sum(axis=0), "intensities"),
        (np.round(2 ** (LOGS + 15)), "intensities"),
        (LOGS, "log"),
        (LOGS - 7, "log"),
        (np.log2(COUNTS + 1), "log"),
        (RATIOS, "ratios"),
        (2**RATIOS, "linear"),
        (2 ** (RATIOS / 2 + np.arange(8)), "linear"),
    ],
)
def test_value_type_is_detected(values, value_type):
    assert detect_value_type(values) == value_type


@pytest.mark.parametrize(
    ("name", "value_type"),
    [("Ct_{}h", "ct"), ("{}h Cq", "ct"), ("ΔΔCt {}h", "ct"), ("dCt{}", "ct")]
    + [(name, "log") for name in ("CT{}", "Ct{}_r1", "Ctrl_{}h", "-ddCt {}h", "Oct{}")],
)
def test_ct_values_are_detected_from_sample_names(name, value_type):
    assert detect_value_type(30 - LOGS, [name.format(time) for time in range(8)]) == value_type


def test_only_ratios_without_baseline_are_measured_from_zero():
    times = np.arange(1.0, 9)
    assert lacks_baseline(RATIOS, times)
    assert not lacks_baseline(RATIOS, times - 1)
    assert not lacks_baseline(RATIOS - RATIOS[:, :1], times)
    assert not lacks_baseline(RATIOS - RATIOS.mean(axis=1, keepdims=True), times)


def test_size_factors_are_median_ratios_to_geometric_mean():
    depths = np.geomspace(0.5, 2, 8)
    counts = np.random.default_rng(1).poisson(2**LOGS * depths).astype(float)
    complete = counts[(counts > 0).all(axis=1)]
    expected = np.median(complete / np.prod(complete, axis=1, keepdims=True) ** (1 / 8), axis=0)
    np.testing.assert_allclose(estimate_size_factors(counts), expected, rtol=1e-4)
    np.testing.assert_allclose(estimate_size_factors(counts), depths, rtol=0.04)


def test_each_scaling_matches_its_definition():
    design = gc.Design([0, 1, 2] * 4, np.repeat([1, 2, 3, 4], 3), np.repeat([*"ab"], 6))
    rng = np.random.default_rng(2)
    values = rng.normal(size=(200, 2, 2, 3)) + rng.normal(8, 2, (200, 2, 2, 1))
    adjusted = values - values.mean(axis=3, keepdims=True) + values.mean(axis=(2, 3), keepdims=True)
    baseline = adjusted[..., 0].mean(axis=(1, 2))[:, None]
    per_condition = (adjusted - adjusted.mean(axis=(2, 3), keepdims=True)).reshape(-1, 12)
    adjusted, values = adjusted.reshape(-1, 12), values.reshape(-1, 12)
    centred = adjusted - adjusted.mean(axis=1, keepdims=True)
    course = gc.TimeCourse.from_design(values, design)
    for scale, expected in [
        ("none", values),
        ("auto", centred),
        ("first", adjusted - baseline),
        ("z-score", centred / centred.std(axis=1, ddof=1, keepdims=True)),
    ]:
        result = gc.cluster(course, values="log", scale=scale, profile="joint")
        np.testing.assert_allclose(result.values, expected, atol=1e-12)
    # Ratios without a baseline column stay relative to zero.
    later = gc.Design(design.times + 1, design.replicates, design.conditions)
    ratios = gc.cluster(gc.TimeCourse.from_design(values, later), values="ratios")
    np.testing.assert_allclose(ratios.values, adjusted, atol=1e-12)
    result = gc.cluster(course, values="log")
    np.testing.assert_allclose(result.values, centred, atol=1e-12)
    np.testing.assert_allclose(result.gene_profiles.values, per_condition, atol=1e-12)


@pytest.fixture(scope="module")
def course():
    return experiments.measure(experiments.plan_experiment(6, sizes=(40, 80))).course


def run_sample_checks(values, course, **options):
    """Return the warnings by sample index, and the indices of the excluded samples."""
    course = gc.TimeCourse.from_design(values, course.design)
    quality = preprocess_course(course, AnalysisOptions(**options)).sample_quality
    warnings = {index: warning for index, warning in enumerate(quality.warnings) if warning}
    return warnings, np.flatnonzero(~quality.used).tolist()


def test_good_samples_get_no_warning(course):
    assert run_sample_checks(course.values, course) == ({}, [])


def test_outlier_sample_is_flagged_and_excluded_unless_kept(course):
    values = course.values.copy()
    values[:, 8] += np.random.default_rng(3).normal(0, 2, len(values))
    assert run_sample_checks(values, course) == ({8: "bad"}, [8])
    assert run_sample_checks(values, course, keep_samples=True) == ({8: "bad"}, [])


def test_swap_is_detected_in_few_condition_specific_genes():
    values = np.random.default_rng(0).normal(8, 0.25, (4000, 2, 3, 4))
    values[:40, 0, :, 1] += 3
    values[:, :, 0, 1] = values[:, ::-1, 0, 1]
    condition, replicate, time = np.indices((2, 3, 4)).reshape(3, -1)
    course = gc.TimeCourse(values.reshape(4000, -1), time, replicate, condition)
    assert run_sample_checks(course.values, course)[1] == [1, 13]


def test_swapped_samples_name_each_other(course):
    values = course.values.copy()
    values[:, [1, 4]] = values[:, [4, 1]]
    expected = {1: "swapped with 8h_rep1", 4: "swapped with 1h_rep1"}
    assert run_sample_checks(values, course) == (expected, [1, 4])
