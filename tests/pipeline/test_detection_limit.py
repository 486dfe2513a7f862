"""The default method on genes that fall below a detection limit."""

import numpy as np
import pytest
from planted import COURSE, DESIGN, build_course, mask_values

import genecourse as gc


def simulate_censored_proteins(switched_count, undetected):
    """Simulate flat proteins. The first `switched_count` are abundant except at `undetected`."""
    rng = np.random.default_rng(0)
    values = rng.normal(24, 2, (1500, 1)) + rng.normal(0, 0.3, (1500, 18))
    values[:switched_count] += 26 - values[:switched_count].mean(axis=1, keepdims=True)
    values[:switched_count, undetected] = 15
    return mask_values(np.where(values < 22, np.nan, values), 0.01)


@pytest.mark.parametrize("first_undetected_time", [2, 4, 8])
def test_gene_below_detection_limit_is_clustered(first_undetected_time):
    result = gc.cluster(
        build_course(simulate_censored_proteins(40, DESIGN.times >= first_undetected_time)), k=1
    )
    assert result.labels[:40].all()
    assert np.count_nonzero(result.labels[40:]) < 10
    assert result.clusters["description"][0].startswith("falls")
    assert f"(n = {result.counts['too_many_gaps']}) were excluded" in " ".join(result.methods)


@pytest.mark.parametrize("columns", [slice(None), slice(6), slice(11)])
def test_single_gene_undetected_at_one_time_is_not_flat(columns):
    genes = gc.cluster(
        build_course(simulate_censored_proteins(1, DESIGN.times == 16)[:, columns], columns)
    ).genes
    assert genes["status"][0] in ("uncertain", "clustered")
    assert np.mean(genes["status"] == "uncertain") < 0.1


def test_switch_is_detected_without_first_replicate():
    values = simulate_censored_proteins(40, DESIGN.times >= 4)
    values[:3, :6] = np.nan
    assert gc.cluster(build_course(values)).labels[:3].all()


def test_undetected_times_count_as_missing_without_limit_or_with_strict_max_missing():
    strict_result = gc.cluster(
        build_course(simulate_censored_proteins(40, DESIGN.times >= 2)), max_missing=0.2
    )
    values = mask_values(COURSE.values, 0.01)
    values[:40, DESIGN.times >= 2] = np.nan
    for result in (strict_result, gc.cluster(build_course(values))):
        assert set(result.genes["status"][:40]) == {"too_many_gaps"}
