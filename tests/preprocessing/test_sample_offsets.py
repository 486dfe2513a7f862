"""Per-sample offsets in log values, and samples that resemble a swap."""

from dataclasses import replace

import numpy as np
import pytest

import genecourse as gc
from genecourse.options import AnalysisOptions
from genecourse.preprocessing.api import preprocess_course
from genecourse.results.messages import format_diagnostic

TIMES = np.repeat(range(5), 3)
SHAPES = np.array([[0, 0.5, 1, 1.5, 2], [0, -0.5, -1, -1.5, -2], [0, 1.4, 2, 1.4, 0], [0] * 5])


def simulate_logs(seed, sizes=(40, 40, 40, 880)):
    rng = np.random.default_rng(seed)
    changes = SHAPES.repeat(sizes, axis=0)[:, TIMES]
    return rng.normal(changes, 0.25) + rng.normal(20, 2, (len(changes), 1))


def simulate_offsets(seed):
    return np.random.default_rng(100 + seed).normal(0, 0.4, len(TIMES))


def preprocess_values(values, /, **options):
    """Preprocess `values`, and restore the input's row order in the normalised values."""
    data = preprocess_course(gc.TimeCourse(values, TIMES), AnalysisOptions(**options))
    return replace(data, values=data.values[data.input_order])


@pytest.mark.parametrize("seed", range(10))
def test_offsets_are_removed_and_flag_no_sample(seed):
    data = preprocess_values(simulate_logs(seed) + simulate_offsets(seed))
    assert not any(data.sample_quality.warnings)
    assert np.ptp(data.values - simulate_logs(seed)) < 0.15
    assert "treated as sequencing depth or loading" in format_diagnostic(data.diagnostics[1])


@pytest.mark.parametrize("gene_count", [12, 40])
def test_small_panel_offsets_exclude_no_sample(gene_count):
    for seed in range(10):
        values = simulate_logs(seed, (gene_count,) * 4) + simulate_offsets(seed)
        assert preprocess_values(values, values="log").sample_quality.used.all()


def test_offset_at_one_time_selects_no_flat_gene():
    result = gc.cluster(gc.TimeCourse(simulate_logs(0) + 0.8 * (TIMES == 2), TIMES))
    assert np.mean(result.labels[:120] > 0) > 0.95
    assert np.mean(result.labels[120:] > 0) < 0.02


def test_zeros_of_log_counts_are_preserved():
    counts = np.random.default_rng(0).poisson(
        2 ** (simulate_logs(0) - 13 + 2 * simulate_offsets(0))
    )
    values = np.log2(1 + np.vstack([counts, 0 * counts[:900]]))
    data = preprocess_values(values).values
    np.testing.assert_array_equal(data == 0, values == 0)
    assert np.ptp(np.median(data[120:1000] - simulate_logs(0)[120:], axis=0)) < 0.15


def test_offsets_are_estimated_with_missing_values():
    missing = np.random.default_rng(1).random((1000, len(TIMES))) < 0.1
    shifts = preprocess_values(
        np.where(missing, np.nan, simulate_logs(0) + simulate_offsets(0))
    ).values - simulate_logs(0)
    assert np.nanmax(shifts) - np.nanmin(shifts) < 0.2


@pytest.mark.parametrize(
    "sizes", [(40, 40, 40, 880), (900, 0, 0, 0), (1500, 0, 0, 1500), (1500, 1500, 0, 0), (30,) * 4]
)
def test_normalised_logs_are_unchanged_for_any_shared_response(sizes):
    np.testing.assert_array_equal(
        preprocess_values(simulate_logs(0, sizes)).values, simulate_logs(0, sizes)
    )


@pytest.mark.parametrize("options", [{"values": "log"}, {"scale": "none"}, {"values": "ratios"}])
def test_options_disable_offset_removal(options):
    values = simulate_logs(0) + simulate_offsets(0)
    np.testing.assert_array_equal(preprocess_values(values, **options).values, values)


def test_shared_response_is_retained_under_unequal_loading():
    values = simulate_logs(0, (200, 0, 0, 0)) + simulate_offsets(0) / 2
    data = preprocess_values(values, log_base="2")
    levels = data.values.mean(axis=0).reshape(5, 3)
    assert np.ptp(levels, axis=1).max() < 0.1
    np.testing.assert_allclose(levels[:, 0] - levels[0, 0], SHAPES[0], atol=0.4)


@pytest.mark.parametrize("seed", range(5))
def test_undeclared_batch_is_not_a_swap(seed):
    batch = np.array([0, 0, 1, 0, 1, 1, 0, 1, 0, 1, 0, 1, 1, 0, 0])
    effects = np.random.default_rng(100 + seed).normal(0, 1, (1000, 1))
    assert preprocess_values(simulate_logs(seed) + effects * batch).sample_quality.used.all()


@pytest.mark.parametrize("pairs", [[(0, 13)], [(0, 7), (4, 13)]])
def test_swaps_are_detected_under_unequal_loading(pairs):
    values = simulate_logs(0, (150, 150, 150, 550)) + simulate_offsets(0)
    for first, second in pairs:
        values[:, [first, second]] = values[:, [second, first]]
    assert set(np.flatnonzero(~preprocess_values(values).sample_quality.used)) == set(
        np.ravel(pairs)
    )


def test_noisy_sample_note_names_sample_and_ignore_option():
    values = simulate_logs(0)
    values[:, 1] += np.random.default_rng(1).normal(0, 0.7, len(values))
    data = preprocess_values(values)
    _, note = map(format_diagnostic, data.diagnostics)
    assert data.sample_quality.used.all()
    assert f'"{data.model.design.samples[1]}"' in note
    assert "--ignore" in note


@pytest.mark.parametrize("scenario", ["S1", "S2", "S9", "S17", "S21", "S24"])
def test_dissimilar_replicates_exclude_no_sample(scenario):
    course = gc.simulate(scenario).course
    data = preprocess_course(course, AnalysisOptions())
    np.testing.assert_array_equal(
        data.values, course.values[np.ix_(data.rows, course.design.argsort_samples())]
    )


def test_noise_is_not_treated_as_offsets():
    for seed in range(20):
        values = np.random.default_rng(seed).normal(8, 1.2, (500, len(TIMES)))
        np.testing.assert_array_equal(preprocess_values(values).values, values)
