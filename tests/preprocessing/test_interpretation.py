"""The same experiment in several units, global shifts, controls, and robustness to one row."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import genecourse as gc
from genecourse.cli.cluster import run_cluster_command
from genecourse.hierarchy.partitions import adjusted_rand

TIMES = np.repeat([0, 1, 2, 3], 3)
RISING = np.array([[0, 1, 0.4, 0], [0, 0.1, 0.6, 1]])
SHAPES = np.vstack([RISING, -RISING])


def simulate_effects(rng, gene_count, fraction=0.2, shapes=SHAPES):
    """Return log2 effects of varying amplitude; the responders are the first rows."""
    amplitudes = 2 * rng.lognormal(0, 0.25, (gene_count, 1))
    amplitudes[int(fraction * gene_count) :] = 0
    return (amplitudes * shapes[rng.integers(len(shapes), size=gene_count)])[:, TIMES]


def simulate_counts(rng, effects, depths=1.0, median_count=200, level_sd=1.2):
    means = rng.lognormal(np.log(median_count), level_sd, (len(effects), 1)) * 2.0**effects
    return rng.poisson(rng.gamma(40, means * depths / 40)).astype(float)


def build_course(values, genes=None):
    return gc.TimeCourse(pd.DataFrame(values, index=genes), TIMES)


def fit_models(values, genes=None, /, **options):
    return gc.fit_linear_models(build_course(values, genes), **options)


def get_changed(models):
    return (models.genes["status"] == "changed").to_numpy()


def compute_net_change(values):
    values = np.asarray(values)
    return values[:, TIMES == 3].mean(axis=1) - values[:, TIMES == 0].mean(axis=1)


def scale_to_million(values):
    return values / values.sum(axis=0) * 1e6


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    depths = rng.lognormal(0, 0.3, len(TIMES))
    return simulate_counts(rng, simulate_effects(rng, 2500), depths, 40, 2)


@pytest.fixture(scope="module")
def count_result(counts):
    return gc.cluster(build_course(counts), k=4, max_k=4)


@pytest.mark.parametrize(
    ("log_base", "log"), [(None, None), ("2", np.log2), ("e", np.log), ("10", np.log10)]
)
def test_cpm_in_any_base_gives_clusters_of_its_counts(counts, count_result, log_base, log):
    cpm = scale_to_million(counts)
    result = gc.cluster(build_course((log(cpm + 1) if log else cpm).round(4)), k=4, max_k=4)
    assert (result.settings["values"], result.settings["log_base"]) == ("counts", log_base)
    assert adjusted_rand(result.labels, count_result.labels) > 0.98
    assert "converted back to counts" in result.methods[0]


@pytest.mark.parametrize("log", [np.log2, np.log10])
def test_rounded_log_tpm_selects_nearly_the_genes_of_its_counts(counts, count_result, log):
    lengths = np.random.default_rng(1).lognormal(0, 0.7, (len(counts), 1))
    changed = get_changed(fit_models(log(scale_to_million(counts / lengths) + 1).round(2)))
    expected = count_result.labels > 0
    assert (changed & expected).sum() / (changed | expected).sum() > 0.85


def test_natural_log_of_fpkm_requires_log_base(counts):
    lengths = np.random.default_rng(1).lognormal(0, 0.7, (2 * len(counts), 1))
    fpkm = 0.4 * scale_to_million(np.vstack([counts, counts]) / lengths)
    with pytest.raises(gc.InputError, match="--log-base e"):
        fit_models(np.log1p(fpkm))
    expected = get_changed(fit_models(np.log2(fpkm + 1)))
    np.testing.assert_array_equal(get_changed(fit_models(np.log1p(fpkm), log_base="e")), expected)


def test_rounding_is_not_taken_for_counts():
    rng = np.random.default_rng(2)
    values = 2 ** (rng.normal(3, 3, (2500, 1)) + rng.normal(0, 0.2, (2500, len(TIMES))))
    assert "linear intensities" in fit_models(values.round(2)).notes[0]


@pytest.mark.parametrize("level_sd", [0, 2])
def test_log10_without_evidence_requires_log_base(level_sd):
    rng = np.random.default_rng(3)
    logs = rng.normal(0.7 * simulate_effects(rng, 200), 0.1) + rng.normal(0, level_sd, (200, 1))
    logs += 3 * level_sd
    with pytest.raises(gc.InputError, match="--log-base 10"):
        fit_models(logs / np.log2(10))
    models = fit_models(logs / np.log2(10), log_base=10)
    np.testing.assert_allclose(models.normalised, logs, atol=1e-12)
    np.testing.assert_array_equal(get_changed(models), get_changed(fit_models(logs)))


@pytest.mark.parametrize("scale", [1, 100])
def test_proportions_are_analysed_as_log_odds(scale):
    rng = np.random.default_rng(4)
    logits = rng.normal(1.5 * simulate_effects(rng, 500), 0.2) + rng.normal(0, 2, (500, 1))
    proportions = 1 / (1 + 2**-logits)
    models = fit_models(scale * proportions)
    expected = np.log2((proportions + 0.01) / (1.01 - proportions))
    np.testing.assert_allclose(models.normalised, expected, atol=1e-9)
    assert get_changed(models)[:100].mean() > 0.9
    assert get_changed(models)[100:].mean() < 0.02


def test_ct_is_normalised_on_control_genes(tmp_path):
    rng = np.random.default_rng(5)
    effects = simulate_effects(rng, 12, 0.75, RISING[1:])
    loading = rng.normal(TIMES, 1)
    cycles = rng.normal(rng.uniform(20, 30, (12, 1)) - effects + loading, 0.1)
    genes = [f"g{index}" for index in range(12)]
    course = build_course(cycles, genes)
    course = gc.TimeCourse.from_design(replace(course.table, value_hint="ct"), course.design)
    result = gc.cluster(course, control_genes=["g10", "g11"])
    delta_ct = cycles - cycles[10:].mean(axis=0)
    np.testing.assert_allclose(compute_net_change(result.normalised), -compute_net_change(delta_ct))
    assert list(result.genes["status"]) == ["clustered"] * 9 + ["flat"] + ["not_selected"] * 2
    assert result.settings["control_genes"] == ["g10", "g11"]
    assert '"g10"' in " ".join(result.methods)

    names = [f"{time}h_rep{index % 3}" for index, time in enumerate(TIMES)]
    pd.DataFrame(cycles, genes, names).to_csv(tmp_path / "table.csv")
    arguments = [tmp_path / "table.csv", "-o", tmp_path / "output", "--values", "ct"]
    arguments += ["--control-genes", "g10, g11", "--no-report"]
    outcome = CliRunner().invoke(run_cluster_command, list(map(str, arguments)))
    assert outcome.exit_code == 0, outcome.output
    assert list(gc.load(tmp_path / "output").genes["status"]) == list(result.genes["status"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control_genes": ["absent"]}, "No control gene is in the table"),
        ({"control_genes": "0"}, "must be a list"),
        ({"control_genes": ["0"]}, "measured in every sample"),
        ({"log_base": 3}, "log_base"),
        ({"log_base": 10, "values": "ct"}, "applies to logs"),
        ({"values": "proportions"}, "from 0 to 1 or from 0 to 100"),
    ],
)
def test_options_that_contradict_the_table_are_rejected(counts, options, message):
    values = counts[:100].copy()
    values[0, 0] = 0
    with pytest.raises(gc.GenecourseError, match=message):
        fit_models(values, **options)


@pytest.mark.parametrize("decay_rate", [0, 1])
def test_spike_ins_scale_a_global_shift_and_add_no_pipetting_noise(decay_rate):
    rng = np.random.default_rng(6)
    effects = -decay_rate * TIMES * rng.lognormal(0, 0.4, (1000, 1))
    effects[:40] = rng.normal(0, 0.15 if decay_rate else 0.5, len(TIMES))
    genes = [f"ERCC-{index:05}" if index < 40 else f"ERCC{index}" for index in range(1000)]
    models = fit_models(simulate_counts(rng, effects, 2.0 ** (decay_rate * TIMES), 2000), genes)
    errors = compute_net_change(models.normalised - effects)[40:]
    assert abs(np.median(errors)) < (0.3 if decay_rate else 0.05)
    np.testing.assert_array_equal(models.genes["status"] == "not_selected", np.arange(1000) < 40)


@pytest.mark.parametrize("fraction", [0.45, 0.65, 0.8])
@pytest.mark.parametrize("shapes", [RISING[1:], RISING])
def test_flat_minority_stays_flat(fraction, shapes):
    rng = np.random.default_rng(7)
    effects = simulate_effects(rng, 2000, fraction, shapes)
    models = fit_models(simulate_counts(rng, effects, 1 / (2**effects).mean(axis=0)))
    assert get_changed(models)[effects.any(axis=1)].mean() > 0.9
    assert get_changed(models)[~effects.any(axis=1)].mean() < 0.05


def test_two_broad_modes_require_control_genes():
    rng = np.random.default_rng(8)
    effects = simulate_effects(rng, 2500, 0.6, RISING[1:])
    values = simulate_counts(rng, effects + rng.normal(0, 0.15, (2500, 1)) * TIMES)
    with pytest.raises(gc.InputError, match="--control-genes"):
        fit_models(values)
    models = fit_models(values, control_genes=map(str, range(2400, 2500)))
    assert abs(np.median(compute_net_change(models.normalised - effects))) < 0.15


@pytest.mark.parametrize("depth_sd", [0.05, 0.4])
def test_depth_that_follows_time_is_removed_from_small_table(depth_sd):
    rng = np.random.default_rng(9)
    depths = rng.lognormal(0.7 * TIMES, depth_sd)
    changed = get_changed(fit_models(simulate_counts(rng, simulate_effects(rng, 300, 0.3), depths)))
    assert changed[:90].mean() > 0.9
    assert changed[90:].mean() < 0.03


def test_selected_genes_of_unequal_depth_require_an_option():
    rng = np.random.default_rng(10)
    effects = 2 * simulate_effects(rng, 300, 1, SHAPES[:3])
    with pytest.raises(gc.InputError, match="--values counts"):
        fit_models(simulate_counts(rng, effects, rng.lognormal(0, 0.5, len(TIMES))))


@pytest.mark.parametrize(("divisor", "is_log"), [(5, False), (2, False), (2, True)])
def test_cells_filled_from_row_minimum_are_missing(divisor, is_log):
    rng = np.random.default_rng(11)
    values = 2 ** (rng.normal(simulate_effects(rng, 300), 0.2) + rng.normal(14, 2, (300, 1)))
    missing = rng.random(values.shape) < 0.05
    minima = np.where(missing, np.inf, values).min(axis=1, keepdims=True)
    values = np.where(missing, minima / divisor, values)
    models = fit_models(np.log2(values).round(3) if is_log else values.round(1))
    np.testing.assert_array_equal(models.normalised.isna(), missing)


@pytest.mark.parametrize("gene_count", [50, 300, 1500])
def test_small_integers_are_not_taken_for_filled_cells(gene_count):
    for seed in range(5):
        values = simulate_counts(np.random.default_rng(seed), np.zeros((gene_count, 12)), 1, 8)
        assert not fit_models(values).normalised.isna().any(axis=None)


@pytest.mark.parametrize("form", ["counts", "log_cpm", "intensities", "log", "ratios", "percent"])
def test_one_row_or_cell_changes_few_other_statuses(counts, form):
    rng = np.random.default_rng(12)
    ratios = rng.normal(simulate_effects(rng, 600), 0.25)
    logs = ratios + rng.normal(0, 2, (600, 1))
    values = {
        "counts": counts[::4],
        "log_cpm": np.log2(scale_to_million(counts[::4]) + 1),
        "intensities": 2 ** (logs + 8),
        "log": logs + 10 + rng.normal(0, 0.4, len(TIMES)),
        "ratios": ratios,
        "percent": 100 / (1 + 2**-logs),
    }[form]
    expected = fit_models(values).genes["status"].to_numpy()[1:]
    for value in (-9999, 0, 1e-9, 19.5, 1e12):
        changed_cell = values.copy()
        changed_cell[0, 4] = value
        added_row = np.vstack([values, value * rng.uniform(0.5, 1, len(TIMES))])
        for modified in (changed_cell, added_row):
            statuses = fit_models(modified).genes["status"].to_numpy()[1 : len(values)]
            assert np.mean(statuses != expected) < 0.02, value
