"""Gene selection without replicates."""

import numpy as np
import pytest

import genecourse as gc


def simulate_pulses(time_count, responder_count, as_counts, seed):
    """The first `responder_count` genes rise fourfold at time 1, or fall fourfold at time 2."""
    rng = np.random.default_rng(seed)
    values = rng.normal(8, 1.5, (3000, 1)) + np.zeros(time_count)
    values[:responder_count:2, 1] += 2
    values[1:responder_count:2, 2] -= 2
    values += rng.lognormal(np.log(0.25), 0.3, (3000, 1)) * rng.normal(size=values.shape)
    return gc.TimeCourse(rng.poisson(2**values) if as_counts else values, range(time_count))


def find_changed_genes(course):
    return (gc.fit_linear_models(course).genes["status"] == "changed").to_numpy()


@pytest.mark.parametrize("as_counts", [False, True])
@pytest.mark.parametrize("time_count", [4, 6, 12])
def test_brief_responses_are_selected(time_count, as_counts):
    changed = find_changed_genes(simulate_pulses(time_count, 450, as_counts, seed=time_count))
    assert changed[:450].mean() > 0.8
    assert changed[450:].sum() < 0.15 * changed.sum()


@pytest.mark.parametrize("as_counts", [False, True])
@pytest.mark.parametrize("time_count", [4, 6, 12])
def test_pure_noise_selects_no_gene(time_count, as_counts):
    assert not find_changed_genes(simulate_pulses(time_count, 0, as_counts, seed=time_count)).any()


def test_one_noisy_sample_is_no_response():
    rng = np.random.default_rng(0)
    values = rng.normal(8, 1.5, (3000, 1)) + rng.normal(
        0, [0.2, 0.2, 0.5, 0.2, 0.2, 0.2], (3000, 6)
    )
    assert not find_changed_genes(gc.TimeCourse(values, range(6))).any()


@pytest.mark.parametrize("as_counts", [False, True])
def test_each_brief_shape_is_one_cluster(as_counts):
    assert gc.cluster(simulate_pulses(12, 450, as_counts, seed=1)).k == 2
