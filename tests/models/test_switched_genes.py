"""Genes that are undetected in every replicate of some time points."""

import numpy as np
import pytest

import genecourse as gc


def simulate_switched_genes(replicate_count, level_sd, missing_rate):
    """Simulate 500 flat genes; 25 are undetected at the first time, and 25 at the last two."""
    rng, times = np.random.default_rng(0), np.repeat(np.arange(5), replicate_count)
    values = rng.normal(24, level_sd, (500, 1)) + rng.normal(0, 0.25, (500, len(times)))
    values[:25, times == 0] = values[25:50, times > 2] = np.nan
    return np.where(rng.random(values.shape) < missing_rate, np.nan, values), times


@pytest.mark.parametrize(
    ("replicate_count", "missing_rate", "missing_marker"), [(5, 0, 0), (3, 0.03, np.nan)]
)
def test_switched_genes_are_clustered_far_from_detection_limit(
    replicate_count, missing_rate, missing_marker
):
    values, times = simulate_switched_genes(replicate_count, 2, missing_rate)
    result = gc.cluster(gc.TimeCourse(np.nan_to_num(2**values, nan=missing_marker), times), k=2)
    for rows, direction in ((slice(25), "rises"), (slice(25, 50), "falls")):
        (label,) = set(result.labels[rows])
        assert result.clusters["description"][label - 1].startswith(direction)
    assert np.count_nonzero(result.labels[50:]) < 5


@pytest.mark.parametrize(("replicate_count", "missing_rate"), [(2, 0.03), (3, 0.03), (3, 0.15)])
def test_switched_genes_are_not_flat_when_levels_are_similar(replicate_count, missing_rate):
    status = gc.cluster(
        gc.TimeCourse(*simulate_switched_genes(replicate_count, 0.5, missing_rate))
    ).genes["status"]
    assert "flat" not in set(status[:50])
    assert np.mean(status[50:] == "flat") > 0.95
