"""Which genes the default method clusters, and the status of the others."""

from dataclasses import replace

import numpy as np
import pytest
from planted import COURSE, DESIGN, PLAN, build_course

import genecourse as gc
from genecourse.simulation.experiments import measure


def test_outlier_replicate_is_named(result):
    matches_median = np.isclose(PLAN.means, np.median(PLAN.means, axis=1, keepdims=True)).all(
        axis=2
    )
    rows = np.flatnonzero(
        (matches_median.sum(axis=1) == 2) & (result.genes["status"] == "discordant")
    )
    assert len(rows) > 3
    assert result.genes["odd_replicate"][rows].tolist() == [
        str(index + 1) for index in matches_median[rows].argmin(1)
    ]


def test_p_values_have_four_significant_digits(result):
    assert all(float(f"{value:.3e}") == value for value in result.genes["p_value"])


def test_pure_noise_gives_reason_and_no_clusters(tmp_path):
    result = gc.cluster(build_course(np.random.default_rng(0).normal(8, 0.3, (2000, 18))), k=4)
    assert (result.k, result.counts["clustered"]) == (0, 0)
    assert result.choice["reason"].startswith("No significant change")
    assert gc.load(result.save(tmp_path / "out")).genes.equals(result.genes)


def test_reason_reports_single_significant_gene():
    values = np.random.default_rng(0).normal(8, 0.3, (2000, 18))
    values[0] = 8 + 0.92 * (DESIGN.times > 2) + 0.3 * np.repeat([-1, 0, 1], 6) * np.tile([1, -1], 9)
    result = gc.cluster(build_course(values))
    assert result.genes["adjusted_p"][0] < 0.05
    assert "1 of 2,000 genes pass the test" in result.choice["reason"]


def test_two_unreplicated_times_do_not_select_noisy_genes():
    rng = np.random.default_rng(0)
    values = rng.normal(8, 0.3 * np.sqrt(6 / rng.chisquare(6, (4000, 1))), (4000, 2))
    values += rng.normal(0, 2, (4000, 1))
    assert gc.cluster(gc.TimeCourse(values, [0, 1])).k == 0
    values[:200] += [-1.5, 1.5]
    result = gc.cluster(gc.TimeCourse(values, [0, 1]))
    assert result.labels[:200].astype(bool).mean() > 0.9
    assert "shared time course" not in " ".join(result.notes + result.methods)


def test_single_replicate_detects_smooth_responses():
    values = np.random.default_rng(0).normal(8, 0.2, (600, 8))
    values[:100] += np.repeat([1, -1], 50)[:, None] * np.linspace(0, 3, 8)
    result = gc.cluster(gc.TimeCourse(values, range(8)))
    assert result.labels[:100].tolist() == [1] * 50 + [2] * 50
    assert np.mean(result.labels[100:] > 0) < 0.02
    assert any("no replicates" in note for note in result.notes)


def test_single_replicate_detects_abrupt_responses():
    values = np.random.default_rng(0).normal(0, 0.2, (600, 8))
    values[:150, 3] += 3
    assert (gc.cluster(gc.TimeCourse(values, range(1, 9))).labels[:150] == 1).all()


@pytest.mark.parametrize("level", [0, 8])
@pytest.mark.parametrize("time_count", [2, 3, 5, 8])
def test_unreplicated_test_selects_shared_spike_but_not_noisy_genes(time_count, level):
    rng = np.random.default_rng(time_count)
    values = rng.normal(0, 0.2 * np.sqrt(3 / rng.chisquare(3, (3000, 1))), (3000, time_count))
    values += rng.normal(level, level / 4, (3000, 1))
    result = gc.cluster(gc.TimeCourse(values, range(1, time_count + 1)))
    assert result.choice["reason"].startswith("No significant change")
    values[:40, 1] += 6
    assert gc.cluster(gc.TimeCourse(values, range(1, time_count + 1)), k=1).labels[:40].mean() > 0.9


def test_noisy_table_has_few_uncertain_genes_and_reports_weak_evidence():
    values = np.random.default_rng(0).normal(8, 1.2, (500, 6))
    result = gc.cluster(gc.TimeCourse(values, [0, 1, 2] * 2))
    genes = result.genes
    assert "evidence is too weak" in result.choice["reason"]
    assert (genes["status"] == "uncertain").equals(genes["p_value"] < 0.01)
    assert 0 < result.counts["uncertain"] < 15


def test_every_row_has_status_and_keep_all_clusters_measured_genes():
    values = measure(PLAN, counts=True).course.values.copy()
    values[0], values[1], values[2, 2:] = 0, np.arange(18) % 3, np.nan
    result = gc.cluster(build_course(values), keep_all=True)
    expected = ["low_expression"] * 2 + ["too_many_gaps"] + ["clustered"] * (len(values) - 3)
    assert result.genes["status"].tolist() == expected
    assert {"flat", "changed", "discordant"} <= set(result.genes["test"])


@pytest.mark.parametrize("method", ["stable", "cgr"])
def test_decoys_are_never_clustered(method):
    decoys = np.arange(len(COURSE.values)) < 20
    result = gc.cluster(build_course(replace(COURSE.table, excluded=decoys)), method=method)
    assert (result.genes["status"] == "not_selected").tolist() == decoys.tolist()
    assert any("20 rows marked as decoys" in note for note in result.notes)


def test_gene_list_replaces_test():
    listed = [*(gene.upper() for gene in COURSE.genes[:50]), "absent"]
    result = gc.cluster(COURSE, genes=listed)
    assert result.rows.tolist() == list(range(50))
    assert set(result.genes["status"][50:]) == {"not_selected"}
    assert '50 of the 51 listed genes are in the table\'s ids; not found: "absent".' in result.notes
    assert gc.cluster(COURSE, genes=listed, method="cgr").rows.tolist() == list(range(50))
