"""No single row or cell decides the status of other genes."""

import functools

import numpy as np
import pytest

import genecourse as gc

KINDS = ("censored logs", "censored intensities", "counts", "unreplicated")


@functools.cache
def simulate_table(kind):
    """Simulate 600 genes, of which 60 respond. In censored tables, 20 more are switched off."""
    rng = np.random.default_rng(0)
    times = np.tile(np.arange(6), 1 if kind == "unreplicated" else 3)
    values = rng.normal(22, 2, (600, 1)) + rng.normal(0, 0.3, (600, len(times)))
    values[:60] += rng.choice([-2, 2], (60, 1)) * (times == 2)
    if kind == "counts":
        return rng.poisson(2 ** (values - 14)).astype(float), times
    if kind.startswith("censored"):
        values[60:80] = np.where(times > 3, 0, rng.normal(25, 0.3, (20, len(times))))
        values[values < rng.normal(20, 0.4, values.shape)] = np.nan
    return (2**values if kind.endswith("intensities") else values), times


def get_statuses(values, times):
    return gc.fit_linear_models(gc.TimeCourse(values, times)).genes["status"].to_numpy()[:599]


@functools.cache
def get_expected_statuses(kind):
    return get_statuses(*simulate_table(kind))


@pytest.mark.parametrize("value", [1, 1e9])
@pytest.mark.parametrize("edit", ["row", "cell"])
@pytest.mark.parametrize("kind", KINDS)
def test_one_row_or_cell_changes_few_statuses(kind, edit, value):
    values, times = simulate_table(kind)
    if edit == "row":
        values = np.vstack([values, value * (1 + times % 2)])
    else:
        values = values.copy()
        values[-1, 3] = value
    assert np.mean(get_statuses(values, times) != get_expected_statuses(kind)) < 0.02


def test_switched_genes_have_fold_changes_to_the_detection_limit():
    values, times = simulate_table("censored intensities")
    course = gc.TimeCourse(np.vstack([values, np.linspace(0.2, 1, len(times))]), times)
    models = gc.fit_linear_models(course)
    switched = models.genes[60:80]
    assert set(switched["status"]) == {"changed"}
    # The genes are at 25, and the limit is near 20.
    assert switched["change"].between(3, 8).all()
    assert models.contrasts["log2_fold_change"].abs().max() < 8
