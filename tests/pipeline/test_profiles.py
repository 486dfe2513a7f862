"""``--profile`` and ``--reference``: which question is answered, and what is clustered."""

import numpy as np
import pandas as pd
import pytest
from experiments import (
    DRIFTERS,
    OFFSET_GENES,
    RESPONDERS,
    build_sheet,
    get_status_fraction,
    read_course,
    simulate_log_values,
)

import genecourse as gc

SHEET = build_sheet()
VALUES = simulate_log_values(SHEET)


def select_samples(mask):
    return read_course(VALUES[:, mask], SHEET[mask], condition="condition")


@pytest.fixture(scope="module")
def difference():
    return gc.cluster(read_course(VALUES, SHEET))


def test_untreated_control_selects_and_clusters_the_difference(difference):
    assert difference.settings["profile"] == "difference"
    assert get_status_fraction(difference, RESPONDERS, "clustered") == 1
    assert get_status_fraction(difference, DRIFTERS, "shared_response") > 0.9
    assert difference.genes["p_value"].equals(difference.genes["p_value_condition"])
    assert '"mock"' in difference.question
    assert "--profile time" in difference.question
    means = VALUES.reshape(-1, 2, 4, 3).mean(axis=3)
    np.testing.assert_allclose(
        difference.gene_profiles.values, means[:, 1] - means[:, 0], atol=1e-9
    )
    assert difference.values.shape == VALUES.shape
    assert difference.profiles["condition"].unique().tolist() == ["drug"]


def test_sustained_difference_is_a_response():
    values = VALUES.copy()
    values[OFFSET_GENES] += 1.5 * (SHEET["condition"] == "drug").to_numpy()
    result = gc.cluster(read_course(values, SHEET))
    assert get_status_fraction(result, OFFSET_GENES, "clustered") == 1
    assert result.genes["change"][OFFSET_GENES].median() == pytest.approx(1.6, abs=0.2)
    assert (result.genes["adjusted_p_interaction"][OFFSET_GENES] > 0.05).mean() > 0.9


def test_tissue_offset_does_not_decide_clusters():
    sheet = build_sheet(("liver", "kidney"))
    values = simulate_log_values(sheet, treated="liver|kidney")
    values[:120] += np.tile([-2, 2], 60)[:, None] * (sheet["condition"] == "liver").to_numpy()
    result = gc.cluster(read_course(values, sheet))
    assert result.clusters["size"].tolist() == pytest.approx([40, 40], abs=2)
    assert get_status_fraction(result, OFFSET_GENES, "constant_difference") > 0.9
    assert result.genes["p_value"].equals(result.genes["p_value_time"])
    assert "--reference" in result.question


@pytest.mark.parametrize("profile", ["difference", "time", "joint"])
def test_profile_changes_nothing_with_one_condition(profile):
    course = select_samples(SHEET["condition"] == "drug")
    expected = gc.cluster(course, k=2)
    pd.testing.assert_frame_equal(gc.cluster(course, k=2, profile=profile).genes, expected.genes)
    assert "p_value_time" not in expected.genes


def test_cgr_ignores_profile():
    course = read_course(VALUES, SHEET)
    expected = gc.cluster(course, 3, method="cgr")
    result = gc.cluster(course, 3, method="cgr", profile="difference")
    np.testing.assert_array_equal(result.tree, expected.tree)
    assert result.contrasts is None


def test_no_difference_succeeds_without_switching_the_question(tmp_path):
    result = gc.cluster(read_course(simulate_log_values(SHEET, treated="absent"), SHEET))
    assert result.k == 0
    assert result.counts["shared_response"] == pytest.approx(40, abs=3)
    assert "--profile time" in result.choice["reason"]
    assert (result.save(tmp_path / "out") / "contrasts.tsv").is_file()


def test_reference_without_every_time_falls_back_to_time():
    course = select_samples((SHEET["condition"] == "drug") | (SHEET["hours"] < 12))
    result = gc.cluster(course, k=2)
    assert result.settings["profile"] == "time"
    assert "lacks the times 12" in result.question
    result = gc.cluster(course, k=1, profile="difference")
    assert result.profiles["time"].tolist() == [0, 2, 6]
    assert "times 12" in result.question


def test_difference_at_one_common_time_is_clustered(tmp_path):
    course = select_samples((SHEET["condition"] == "drug") | (SHEET["hours"] == 12))
    result = gc.cluster(course, profile="difference", reference="mock")
    assert get_status_fraction(result, RESPONDERS, "clustered") == 1
    assert gc.recut(result.save(tmp_path / "out"), 2).k == 2


def test_difference_without_common_time_or_reference_raises_input_error():
    course = select_samples((SHEET["condition"] == "drug") == (SHEET["hours"] > 0))
    assert gc.cluster(course, k=2).settings["profile"] == "time"
    with pytest.raises(gc.InputError, match="--profile time"):
        gc.cluster(course, profile="difference")
    with pytest.raises(gc.InputError, match="--reference"):
        gc.cluster(read_course(VALUES, build_sheet("ab")), profile="difference")


def test_two_controls_stop_the_run_unless_the_question_needs_none():
    sheet = build_sheet(("mock", "vehicle", "drug"))
    course = read_course(simulate_log_values(sheet), sheet)
    with pytest.raises(gc.InputError, match="--reference"):
        gc.cluster(course)
    assert gc.cluster(course, reference="vehicle").counts["clustered"] >= 40
    assert gc.cluster(course, profile="time").counts["clustered"] >= 80


def test_factorial_design_with_shared_baselines_compares_within_genotype():
    sheet = build_sheet(("WT_mock", "WT_drug", "KO_mock", "KO_drug"))
    sheet = sheet[sheet["condition"].str.endswith("mock") | (sheet["hours"] > 0)]
    values = simulate_log_values(sheet)
    values[OFFSET_GENES] += 3 * sheet["condition"].str.startswith("KO").to_numpy()
    result = gc.cluster(read_course(values, sheet))
    assert get_status_fraction(result, RESPONDERS, "clustered") == 1
    assert get_status_fraction(result, OFFSET_GENES, "flat") > 0.9
    profile = result.profiles.query("cluster == 1 and condition == 'KO_drug'")
    assert profile["mean"].tolist() == pytest.approx([0, 2, 2, 2], abs=0.15)
    baseline = result.contrasts.query("versus == 'baseline' and condition == 'KO_drug'")
    changes = baseline["log2_fold_change"].to_numpy().reshape(len(values), 3)
    assert changes[OFFSET_GENES].mean() == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("scale", ["auto", "centre", "first", "none", "z-score"])
@pytest.mark.parametrize("profile", ["difference", "time"])
def test_saved_result_recuts_like_the_original(profile, scale, tmp_path):
    values = np.where(np.random.default_rng(1).random(VALUES.shape) < 0.03, np.nan, VALUES)
    result = gc.cluster(read_course(values, SHEET), 2, profile=profile, scale=scale, max_k=4)
    loaded = gc.load(result.save(tmp_path / "out"))
    np.testing.assert_array_equal(loaded.gene_profiles.values, result.gene_profiles.values)
    pd.testing.assert_frame_equal(loaded.contrasts, result.contrasts)
    recut = gc.recut(loaded, 2)
    pd.testing.assert_frame_equal(recut.genes, result.genes)
    pd.testing.assert_frame_equal(recut.clusters, result.clusters)


def test_results_do_not_depend_on_threads_or_input_order():
    rng = np.random.default_rng(0)
    counts = rng.poisson(2 ** np.tile(VALUES, (6, 1)) / 4)
    expected = gc.fit_linear_models(read_course(counts, SHEET), threads=1)
    models = gc.fit_linear_models(read_course(counts, SHEET), threads=2)
    pd.testing.assert_frame_equal(models.contrasts, expected.contrasts, check_exact=True)
    rows, columns = rng.permutation(len(counts)), rng.permutation(len(SHEET))
    shuffled = gc.fit_linear_models(read_course(counts[rows][:, columns], SHEET.iloc[columns]))
    np.testing.assert_array_equal(shuffled.genes["p_value"], expected.genes["p_value"][rows])
