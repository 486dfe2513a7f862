"""The per-gene model through the public API: contrasts, pairing, covariates, outliers, rhythms."""

import numpy as np
import pandas as pd
import pytest
from experiments import (
    GENE_COUNT,
    RESPONDERS,
    build_sheet,
    get_status_fraction,
    read_course,
    simulate_log_values,
)
from scipy import stats

import genecourse as gc

SHEET = build_sheet()
VALUES = simulate_log_values(SHEET)
NULL_GENES = slice(120, None)


def add_subject_offsets(values, subjects, sd=1.0):
    codes = pd.factorize(subjects)[0]
    return values + np.random.default_rng(5).normal(0, sd, (len(values), codes.max() + 1))[:, codes]


def test_contrasts_are_differences_of_group_means(tmp_path):
    result = gc.cluster(read_course(VALUES, SHEET), values="log")
    contrasts = result.contrasts
    assert list(contrasts) == [
        "gene", "condition", "time", "versus",
        "log2_fold_change", "standard_error", "p_value", "adjusted_p",
    ]  # fmt: skip
    means = pd.DataFrame(VALUES.T).groupby([SHEET["condition"], SHEET["hours"]]).mean()
    groups = contrasts.groupby(["condition", "time", "versus"])
    assert len(groups) == 3 + 3 + 4
    for (condition, time, versus), rows in groups:
        control = (condition, 0) if versus == "baseline" else ("mock", time)
        expected = means.loc[condition, time] - means.loc[control]
        np.testing.assert_allclose(rows["log2_fold_change"], expected, atol=1e-4)
        assert rows["standard_error"].median() == pytest.approx(0.2 * (2 / 3) ** 0.5, rel=0.1)
        adjusted = stats.false_discovery_control(rows["p_value"])
        np.testing.assert_allclose(rows["adjusted_p"], adjusted, rtol=2e-3)
    directory = result.save(tmp_path / "out")
    saved = pd.read_csv(directory / "contrasts.tsv", sep="\t")
    np.testing.assert_allclose(saved["log2_fold_change"], contrasts["log2_fold_change"], atol=1e-6)
    normalised = pd.read_csv(directory / "normalised.tsv", sep="\t", index_col=0)
    np.testing.assert_allclose(normalised, VALUES, atol=1e-4)


def test_fit_linear_models_matches_cluster():
    course = read_course(VALUES, SHEET)
    models, result = gc.fit_linear_models(course), gc.cluster(course)
    pd.testing.assert_frame_equal(models.contrasts, result.contrasts)
    columns = models.genes.columns.drop("status")
    pd.testing.assert_frame_equal(models.genes[columns], result.genes[columns])
    assert np.flatnonzero(models.genes["status"] == "changed").tolist() == result.rows.tolist()


@pytest.mark.parametrize(
    ("subject_columns", "expected_note"),
    [
        ([], "analysed as independent"),
        (["replicate"], "label are correlated"),
        (["replicate", "condition"], "label and condition are correlated"),
        (["replicate", "hours"], "label and time are correlated"),
    ],
)
def test_pairing_is_estimated_from_the_data(subject_columns, expected_note):
    values = VALUES
    if subject_columns:
        values = add_subject_offsets(VALUES, SHEET.groupby(subject_columns).ngroup(), sd=0.6)
    models = gc.fit_linear_models(read_course(values, SHEET), values="log")
    assert any(expected_note in note for note in models.notes)
    assert get_status_fraction(models, RESPONDERS, "changed") > 0.95
    for test in ("time", "condition", "interaction"):
        assert (models.genes[f"p_value_{test}"][NULL_GENES] < 0.05).mean() < 0.09
    null_contrasts = models.contrasts["p_value"].to_numpy().reshape(GENE_COUNT, -1)[NULL_GENES]
    assert (null_contrasts < 0.05).mean(axis=0).max() < 0.1


def test_arbitrary_labels_give_the_p_values_of_unlabelled_replicates():
    labelled = gc.fit_linear_models(read_course(VALUES, SHEET))
    unlabelled = gc.fit_linear_models(read_course(VALUES, SHEET.drop(columns="replicate")))
    np.testing.assert_allclose(labelled.genes["p_value"], unlabelled.genes["p_value"], rtol=0.1)


@pytest.mark.parametrize("options", [{}, {"batch": "animal"}])
def test_animals_that_give_both_conditions_at_one_time(options):
    animals = "m" + SHEET.groupby(["hours", "replicate"]).ngroup().astype(str)
    sheet = SHEET.drop(columns="replicate").assign(animal=animals)
    result = gc.cluster(read_course(add_subject_offsets(VALUES, animals), sheet, **options))
    assert get_status_fraction(result, RESPONDERS, "clustered") == 1
    assert len(result.rows) <= 43
    assert (result.genes["p_value_time"][NULL_GENES] < 0.05).mean() < 0.09


@pytest.mark.parametrize("decimal", [".", ","])
def test_numeric_covariate_is_regressed_out(decimal, tmp_path):
    rng = np.random.default_rng(1)
    factor = rng.normal(size=len(SHEET)).round(3)
    sheet = SHEET.assign(W_1=[str(number).replace(".", decimal) for number in factor])
    values = VALUES + rng.normal(0, 2, (GENE_COUNT, 1)) * factor
    result = gc.cluster(read_course(values, sheet, covariate="W_1"), values="log")
    assert get_status_fraction(result, RESPONDERS, "clustered") == 1
    assert result.gene_profiles.values[NULL_GENES].std() < 0.25
    loaded = gc.load(result.save(tmp_path / "out"))
    np.testing.assert_array_equal(loaded.design.numeric_covariates["W_1"], factor)


def test_text_covariate_is_a_batch_and_a_stray_word_among_numbers_is_an_error():
    sheet = SHEET.assign(site=list("xy") * 12, age=["n.d.", *range(23)])
    assert list(read_course(VALUES, sheet, covariate="site").design.covariates) == ["site"]
    with pytest.raises(gc.InputError, match=r'"age" is numeric.*"n.d."'):
        read_course(VALUES, sheet, covariate=["site", "age"])


@pytest.mark.parametrize(
    ("column", "option", "profile"),
    [
        (SHEET["condition"].map({"mock": "A", "drug": "B"}), "batch", "difference"),
        (np.where(SHEET["hours"] > 2, "A", "B"), "batch", "time"),
        (SHEET["hours"] * 0.1, "covariate", "time"),
    ],
)
def test_confounded_column_is_named(column, option, profile):
    course = read_course(VALUES, SHEET.assign(run=column), **{option: "run"})
    with pytest.raises(gc.InputError, match=r'"run" is confounded.*--ignore "run"'):
        gc.fit_linear_models(course, profile=profile)
    other = "time" if profile == "difference" else "difference"
    assert get_status_fraction(gc.fit_linear_models(course, profile=other), RESPONDERS, "changed")


def test_batch_of_one_sample_changes_nothing():
    sheet = SHEET.drop(columns="replicate").assign(batch=["c", *"ab" * 11, "a"])
    noise = simulate_log_values(sheet.assign(hours=1), treated="absent")
    result = gc.cluster(read_course(np.random.default_rng(0).poisson(2**noise), sheet))
    assert result.k == 0
    assert stats.kstest(result.genes["p_value"], "uniform").pvalue > 0.001


def test_outlier_count_neither_hides_nor_invents_a_responder():
    counts = np.random.default_rng(0).poisson(2**VALUES)
    rows = np.r_[0:10, 200:230]
    counts[rows, rows % len(SHEET)] *= 30
    result = gc.cluster(read_course(counts, SHEET), k=1)
    assert result.genes["outlier_sample"][rows].tolist() == SHEET["sample"][rows % 24].tolist()
    assert result.labels[:10].all()
    assert result.labels[200:230].sum() <= 1
    assert np.abs(result.gene_profiles.values[200:230]).max() < 0.8


def test_weakly_expressed_gene_has_a_p_value_outside_the_fdr():
    counts = np.random.default_rng(0).poisson(2**VALUES)
    counts[-2], counts[-1] = 0, 6 * (SHEET["condition"] == "drug")
    genes = gc.fit_linear_models(read_course(counts, SHEET)).genes.tail(2)
    assert genes["status"].tolist() == ["low_expression"] * 2
    assert np.isnan(genes["p_value"].iloc[0])
    assert genes["p_value"].iloc[1] < 1e-4
    assert genes["adjusted_p"].isna().all()


def test_protein_below_detection_limit_is_tested_with_a_bound():
    rng = np.random.default_rng(0)
    values = rng.normal(22, 2, (2000, 1)) + rng.normal(0, 0.3, (2000, len(SHEET)))
    is_off = ((SHEET["condition"] == "drug") & (SHEET["hours"] == 12)).to_numpy()
    values[:20] = rng.normal(24, 0.3, (20, len(SHEET))) - 10 * is_off
    values[values < rng.normal(19.5, 0.3, values.shape)] = np.nan
    models = gc.fit_linear_models(read_course(values, SHEET))
    assert get_status_fraction(models, slice(20), "changed") > 0.9
    contrasts = models.contrasts.query("versus == 'reference' and time == 12").head(20)
    assert set(contrasts["bound"]) == {"upper"}
    assert contrasts["log2_fold_change"].between(-10, -1).all()


def test_imputed_values_do_not_enter_the_tests():
    values = np.where(np.random.default_rng(1).random(VALUES.shape) < 0.1, np.nan, VALUES)
    first, second = (
        gc.cluster(read_course(values, SHEET), 1, impute=method) for method in ("zero", "knn")
    )
    pd.testing.assert_series_equal(first.genes["p_value"], second.genes["p_value"])
    pd.testing.assert_frame_equal(first.contrasts, second.contrasts)


def test_long_course_keeps_brief_pulses_and_finds_weak_trends():
    sheet = build_sheet([""], range(24), 2).drop(columns="condition")
    values = np.random.default_rng(0).normal(9, 0.3, (2000, len(sheet)))
    values[:50] += 2.5 * (sheet["hours"] == 7).to_numpy()
    values[50:250] += 0.8 * (sheet["hours"] / 23).to_numpy()
    genes = gc.fit_linear_models(read_course(values, sheet), shape_prior=False).genes
    assert (genes["status"][:50] == "changed").all()
    per_time = stats.f_oneway(*values.reshape(-1, 24, 2).transpose(1, 2, 0)).pvalue
    assert (genes["p_value"][50:250] < 0.001).mean() > (per_time[50:250] < 0.001).mean() + 0.4


def test_irregular_visits_are_compared_on_fitted_curves():
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(20), 5)
    sheet = pd.DataFrame(
        {
            "sample": [f"S{index}" for index in range(100)],
            "hours": rng.choice(400, 100, replace=False),
            "patient": [f"P{patient}" for patient in patients],
            "condition": np.where(patients % 2, "drug", "placebo"),
        }
    )
    values = add_subject_offsets(rng.normal(9, 0.3, (GENE_COUNT, 100)), patients, sd=0.4)
    values[RESPONDERS] += (patients % 2) * sheet["hours"].to_numpy() / 200
    result = gc.cluster(read_course(values, sheet))
    assert get_status_fraction(result, RESPONDERS, "clustered") == 1
    assert len(result.rows) <= 44
    profile = result.gene_profiles
    expected = profile.design.times / 200
    np.testing.assert_allclose(profile.values[RESPONDERS].mean(axis=0), expected, atol=0.15)


@pytest.mark.parametrize("as_counts", [False, True])
def test_rhythms_give_phase_amplitude_and_a_test_of_the_difference(as_counts):
    sheet = build_sheet(times=range(0, 24, 4))
    rng = np.random.default_rng(0)
    phases = 20 + 3 * (sheet["condition"] == "drug").to_numpy() * (np.arange(60) < 30)[:, None]
    values = rng.normal(rng.uniform(8, 12, (GENE_COUNT, 1)), 0.15, (GENE_COUNT, len(sheet)))
    values[:60] += np.cos(2 * np.pi * (sheet["hours"].to_numpy() - phases) / 24)
    names = [f"{row.condition}_ZT{row.hours}_{row.replicate}" for row in sheet.itertuples()]
    frame = pd.DataFrame(rng.poisson(2**values) if as_counts else values, columns=names)
    rhythms = gc.fit_linear_models(gc.read(frame)).rhythms
    drug, mock = (rhythms[rhythms["condition"] == name] for name in ("drug", "mock"))
    assert (rhythms["period"] == 24).all()
    assert mock["phase"][:60].mean() == pytest.approx(20, abs=0.1)
    assert mock["amplitude"][:60].mean() == pytest.approx(1, abs=0.05)
    assert drug["phase_difference"][:30].mean() == pytest.approx(3, abs=0.2)
    assert (drug["adjusted_p_difference"][:30] < 0.05).all()
    assert (drug["p_value_difference"][30:] < 0.05).mean() < 0.09
    assert (mock["p_value"][60:] < 0.05).mean() < 0.09


def test_period_is_only_fitted_where_the_times_support_it():
    assert gc.fit_linear_models(read_course(VALUES, SHEET)).rhythms is None
    sheet = build_sheet(times=(0, 12))
    course = read_course(simulate_log_values(sheet), sheet.rename(columns={"hours": "ZT"}))
    assert course.design.period == 24
    assert gc.fit_linear_models(course).rhythms is None
    with pytest.raises(gc.InputError, match="3 distinct phases"):
        gc.fit_linear_models(course, period=24)
