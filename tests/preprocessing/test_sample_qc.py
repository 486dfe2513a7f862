"""Swapped labels and dye swaps."""

import numpy as np
import pytest

import genecourse as gc
from genecourse.preprocessing.sample_qc import check_samples, correct_dye_swaps
from genecourse.stats.linear_model import ModelMatrix

TIMES = np.tile(np.arange(6), 3)


def simulate_swap(distance_ratio, seed):
    """Swap two samples whose times are `distance_ratio` times as far apart as replicates."""
    rng = np.random.default_rng(seed)
    means = rng.normal(0, np.sqrt(distance_ratio**2 - 1), (1000, 6))
    values = means[:, TIMES] + rng.normal(size=(1000, 18)) * rng.lognormal(0, 0.1, 18)
    values[:, [1, 10]] = values[:, [10, 1]]
    return check_samples(values, ModelMatrix(gc.TimeCourse(values, TIMES).design))


@pytest.mark.parametrize("seed", range(5))
def test_swap_of_distant_times_is_excluded(seed):
    assert np.flatnonzero(simulate_swap(2, seed).failed).tolist() == [1, 10]


def test_swap_of_similar_times_is_named_and_kept():
    check = simulate_swap(1.45, seed=0)
    assert not check.failed.any()
    assert [index for index, text in enumerate(check.warnings) if "resembles" in text] == [1, 10]


def test_adjacent_liver_samples_are_kept(shared_directory):
    course = gc.read(shared_directory / "data/courses/liver_high_fat_counts.csv.gz")
    assert gc.fit_linear_models(course).samples["used"].all()


def simulate_ratios(labels, responder_count=100, seed=0):
    """Return log ratios with a dye bias per gene, which a dye swap does not reverse."""
    rng = np.random.default_rng(seed)
    responses = np.zeros((1000, 6))
    responses[:responder_count] = rng.choice([-1, 1], (responder_count, 1)) * np.linspace(0, 2, 6)
    bias = rng.normal(0, 0.3, (1000, 1))
    values = np.tile(responses, len(labels)) + rng.normal(0, 0.15, (1000, 6 * len(labels)))
    course = gc.TimeCourse(values, np.tile(np.arange(6), len(labels)), np.repeat(labels, 6))
    return values, bias, course.design


@pytest.mark.parametrize(
    ("labels", "reversed_label"),
    [(["1", "2"], "2"), (["Cy3", "Cy5"], "Cy3"), (["a", "b", "c"], "a")],
)
def test_dye_swap_is_negated(labels, reversed_label):
    values, bias, design = simulate_ratios(labels)
    signs = np.where(np.array(design.replicates) == reversed_label, -1, 1)
    corrected, (diagnostic,) = correct_dye_swaps(values * signs + bias, design)
    assert diagnostic.replicates == [reversed_label]
    np.testing.assert_allclose(corrected, values + bias * signs)


@pytest.mark.parametrize("responder_count", [0, 100])
@pytest.mark.parametrize("seed", range(3))
def test_ordinary_ratios_are_no_dye_swap(responder_count, seed):
    values, bias, design = simulate_ratios(["1", "2"], responder_count, seed)
    values[0] = np.repeat([1e6, -1e6], 6) * np.tile(np.arange(6), 2)
    assert not correct_dye_swaps(values + bias, design)[1]


def test_breeden_dye_swap_recovers_cell_cycle_genes(shared_directory):
    directory = shared_directory / "data/courses"
    course = gc.read(directory / "breeden_log10_ratios.csv.gz", directory / "breeden_samples.csv")
    models = gc.fit_linear_models(course, log_base="10")
    changed = models.genes["status"] == "changed"
    cell_cycle_genes = (directory / "spellman_cell_cycle_genes.txt").read_text().split()
    assert changed[models.genes["gene"].isin(cell_cycle_genes)].mean() >= 0.7
    assert changed.sum() <= 3000
    assert any(note.startswith("Dye swap") for note in models.notes)
