import numpy as np
import pytest

import genecourse as gc


def simulate_flat_genes(gene_count, replicate_count, level_sd=2.0, seed=0):
    """Simulate constant genes at five times, far above any detection limit."""
    rng = np.random.default_rng(seed)
    times = np.repeat(np.arange(5), replicate_count)
    levels = rng.normal(20, level_sd, (gene_count, 1))
    return levels + rng.normal(0, 0.25, (gene_count, len(times))), times, rng


def complete_masked(values, missing, times, *replicates):
    return gc.complete(gc.TimeCourse(np.where(missing, np.nan, values), times, *replicates))


@pytest.mark.parametrize(
    ("gene_count", "replicate_count", "off_count", "random_rate"),
    [(100, 5, 10, 0), (1000, 3, 100, 0.03), (1000, 2, 100, 0.03), (300, 3, 1, 0), (12, 3, 3, 0)],
)
def test_gene_missing_from_every_replicate_is_imputed_low(
    gene_count, replicate_count, off_count, random_rate
):
    values, times, rng = simulate_flat_genes(gene_count, replicate_count)
    values = values[np.r_[values[:, 0].argmin(), 1:gene_count]]
    values[0] -= 0.1  # The first gene is the least abundant.
    switched_off = np.outer(np.arange(gene_count) < off_count, np.isin(times, [0, 4]))
    missing_at_random = rng.random(values.shape) < random_rate
    missing_at_random[:off_count] = False
    completion = complete_masked(values, switched_off | missing_at_random, times)
    assert (values - completion.values)[switched_off].min() > 1
    # The random loss of every replicate is indistinguishable from a switch-off.
    all_missing = missing_at_random.reshape(gene_count, 5, replicate_count).all(axis=2)
    partly_missing = missing_at_random & ~all_missing[:, times]
    assert np.abs(values - completion.values)[partly_missing].sum() <= 0.35 * partly_missing.sum()


@pytest.mark.parametrize("replicate_count", [2, 3, 5])
@pytest.mark.parametrize("heterogeneity", ["none", "genes", "times", "both"])
def test_heterogeneous_random_loss_is_not_a_switch_off(replicate_count, heterogeneity):
    values, times, rng = simulate_flat_genes(600, replicate_count)
    odds = np.full(values.shape, 0.1)
    odds *= rng.gamma(0.5, 2, (600, 1)) if heterogeneity in ("genes", "both") else 1
    odds *= np.where(times == 1, 5, 0.5) if heterogeneity in ("times", "both") else 1
    assert not complete_masked(values, rng.random(odds.shape) < odds / (1 + odds), times).censored


def test_tmt_set_dropouts_are_not_switch_offs():
    values, times, rng = simulate_flat_genes(600, 2)
    tmt_sets = np.tile([0, 1], 5)
    missing = (rng.random((600, 2)) < 0.2)[:, tmt_sets] | (rng.random(values.shape) < 0.03)
    assert not complete_masked(values, missing, times, tmt_sets).censored


def test_log_ratios_have_no_switch_offs():
    values, times, _ = simulate_flat_genes(600, 3, level_sd=0.3)
    switched_off = np.outer(np.arange(600) < 60, times == 4)
    assert complete_masked(values, switched_off, times).censored
    assert not complete_masked(values - 20, switched_off, times).censored
    equal_levels = simulate_flat_genes(600, 3, level_sd=0)[0]
    assert not complete_masked(equal_levels, switched_off, times).censored


def test_result_is_independent_of_gene_and_sample_order():
    values, times, _ = simulate_flat_genes(200, 3)
    switched_off = np.outer(np.arange(200) < 20, times > 2)
    expected = complete_masked(values, switched_off, times).values
    completion = complete_masked(values[::-1, ::-1], switched_off[::-1, ::-1], times[::-1])
    np.testing.assert_array_equal(completion.values[::-1, ::-1], expected)
