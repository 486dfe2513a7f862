from types import SimpleNamespace

import numpy as np
import pytest

import genecourse as gc

TIMES, REPLICATES, LIMIT = np.tile(np.arange(6), 3), np.repeat([1, 2, 3], 6), 22.0


def simulate_proteins(gene_count=1000, off_count=30, limit_sd=0.0, step_sd=0.5):
    """Simulate log intensities. The first `off_count` proteins switch off at the fourth time."""
    rng = np.random.default_rng(0)
    truth = rng.normal(24, 2, (gene_count, 1)) + rng.normal(0, 0.3, (gene_count, 18))
    truth += rng.normal(0, step_sd, (gene_count, 6)).cumsum(axis=1)[:, TIMES]
    truth[:off_count] += 27 - truth[:off_count].mean(axis=1, keepdims=True) - 12 * (TIMES >= 3)
    below_limit = truth + rng.normal(0, limit_sd, truth.shape) < LIMIT
    missing_at_random = ~below_limit & (rng.random(truth.shape) < 0.02)
    values = np.where(below_limit | missing_at_random, np.nan, truth)
    below_limit[:off_count] = False
    return SimpleNamespace(
        truth=truth, values=values, below_limit=below_limit, missing_at_random=missing_at_random
    )


def compute_cell_rmse(completion, data, cells):
    return np.sqrt(np.mean((completion.values - data.truth)[cells & completion.filled] ** 2))


@pytest.mark.parametrize(("off_count", "limit_sd"), [(30, 0.0), (30, 0.7), (1, 0.0)])
def test_default_distinguishes_censored_random_and_off_values(off_count, limit_sd):
    data = simulate_proteins(off_count=off_count, limit_sd=limit_sd)
    completion, uncensored = gc.complete(data.values), gc.complete(data.values, censored=False)
    assert completion.values[:off_count, TIMES >= 3].max() < LIMIT
    assert uncensored.values[:off_count, TIMES >= 3].mean() > LIMIT + 3
    uncensored_rmse = compute_cell_rmse(uncensored, data, data.below_limit)
    assert compute_cell_rmse(completion, data, data.below_limit) < 0.7 * uncensored_rmse
    assert compute_cell_rmse(completion, data, data.missing_at_random) < 0.5
    assert "detection limit" in completion.notes[0]


def test_comparison_treats_held_out_values_as_uncensored():
    comparison = gc.compare_imputers(simulate_proteins().values, ["mixture", "row-mean"])
    scores = comparison.scores["rmse"]
    assert scores["mixture"] < scores["row-mean"]


def test_censoring_applies_to_linear_intensities():
    imputed = gc.complete(2 ** simulate_proteins().values).values[:30, TIMES >= 3]
    assert ((imputed > 0) & (imputed < 2**LIMIT)).all()


def test_missing_replicate_is_not_a_switch_off():
    data = simulate_proteins()
    dropouts = np.outer(data.truth.min(axis=1) > 25, REPLICATES == 2)
    completion = gc.complete(np.where(dropouts, np.nan, data.values))
    assert compute_cell_rmse(completion, data, dropouts) < 0.5


def test_design_identifies_replicates_of_flat_genes():
    data = simulate_proteins(step_sd=0.0)
    dropouts = np.outer(data.truth.min(axis=1) > 25, REPLICATES == 2)
    completion = gc.complete(
        gc.TimeCourse(np.where(dropouts, np.nan, data.values), TIMES, REPLICATES)
    )
    assert completion.values[:30, TIMES >= 3].max() < LIMIT
    assert compute_cell_rmse(completion, data, dropouts) < 0.5


def test_censored_option_imputes_every_value_low():
    data = simulate_proteins()
    completion = gc.complete(data.values, censored=True)
    assert completion.values[completion.filled].max() < LIMIT + 0.5


def test_result_is_independent_of_order_and_thread_count():
    values = simulate_proteins(300).values
    with gc.thread_limit(1):
        expected = gc.complete(values).values
    with gc.thread_limit(3):
        np.testing.assert_array_equal(gc.complete(values[::-1, ::-1]).values[::-1, ::-1], expected)


@pytest.mark.parametrize("gene_count", [20, 100, 1000])
@pytest.mark.parametrize("missing_rate", [0.01, 0.3])
def test_random_missingness_implies_no_limit(gene_count, missing_rate):
    truth = simulate_proteins(gene_count, off_count=0).truth
    for seed in range(3):
        missing = np.random.default_rng(seed).random(truth.shape) < missing_rate
        assert not gc.complete(np.where(missing, np.nan, truth)).settings["censored"]


@pytest.mark.parametrize(("random_rate", "limit"), [(0, 0), (0.02, 0), (0.02, 20.5)])
def test_tmt_set_dropouts_are_not_censored(random_rate, limit):
    data, rng = simulate_proteins(off_count=0), np.random.default_rng(1)
    selected = data.truth.mean(axis=1, keepdims=True) + rng.normal(0, 2, (1000, 3)) > 22.5
    dropouts = ~selected[:, REPLICATES - 1]
    missing = dropouts | (data.truth < limit) | (rng.random(dropouts.shape) < random_rate)
    completion = gc.complete(np.where(missing, np.nan, data.truth))
    assert completion.settings["censored"] == bool(limit)
    assert compute_cell_rmse(completion, data, dropouts & (data.truth > limit)) < 0.5
