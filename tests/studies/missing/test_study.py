import functools

import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist

import genecourse as gc

run_small_study = functools.partial(
    gc.study_missing, runs=2, rates=[0.3], imputers="zero", clusterers="ward.D", workers=1
)


@pytest.fixture(scope="module")
def study(log_ratios):
    clusterers = ["complete", "ward.D", "default"]
    course = gc.TimeCourse(log_ratios, times=[0, 1, 2] * 2, replicates="aaabbb")
    return gc.study_missing(
        course, runs=4, default_runs=1, rates=[0.1, 0.5], clusterers=clusterers, workers=1
    )


def test_run_matches_scipy_on_same_masked_table(log_ratios):
    imputer_inputs = []

    def record_input(values):
        imputer_inputs.append(values)
        return np.nan_to_num(values)

    def cluster_with_scipy(values, k):
        distances = pdist(values, lambda v, w: np.sqrt(np.nanmean((v - w) ** 2)))
        return fcluster(linkage(distances, "complete"), k, "maxclust")

    values = log_ratios[:60]
    options = {"imputers": ["knn", "zero", record_input], "clusterers": "complete", "runs": 1}
    study = run_small_study(values, patterns="anywhere", **options)
    runs = study["runs"].query("share == 0.8").set_index("treatment")
    k, k_opt = gc.k_algo(linkage(values, "complete")), study["k_opt"]["k_opt"].iloc[-1]
    assert study["clusters"].query("share == 0.8")["k"].item() == k
    assert set(runs["gaps"]) == {np.isnan(imputer_inputs[0]).sum()} == {18}
    tables = {
        "left": imputer_inputs[0],
        "zero": np.nan_to_num(imputer_inputs[0]),
        "record_input": np.nan_to_num(imputer_inputs[0]),
        "knn": gc.impute(imputer_inputs[0], "knn", k=k_opt),
        "knn k+10": gc.impute(imputer_inputs[0], "knn", k=k_opt + 10),
    }
    for treatment, table in tables.items():
        overlap = pd.crosstab(cluster_with_scipy(values, k), cluster_with_scipy(table, k))
        assert runs["cpp"][treatment] == overlap.max(axis=1).sum() / 60


def test_summary_tables_are_consistent_with_runs(study):
    query = "pattern == 'anywhere' and clusterer == 'ward.D' and share == 0.8"
    baseline, knn = (
        study["runs"].query(f"{query} and treatment == '{name}'")["cpp"].to_numpy().reshape(2, 4)
        for name in ("left", "knn")
    )

    def compute_se(scores):
        return np.sqrt(scores.var(axis=1, ddof=1).sum() / 4) / 2

    query += " and treatment == 'knn' and measure == 'cpp'"
    np.testing.assert_allclose(study["rates"].query(query)["mean"], knn.mean(axis=1))
    np.testing.assert_allclose(
        study["summary"].query(query)[["mean", "se"]], [[knn.mean(), compute_se(knn)]]
    )
    gains = knn - baseline
    comparison = study["comparisons"].query(f"{query} and baseline == 'left'")
    np.testing.assert_allclose(
        comparison[["difference", "se", "better", "worse"]],
        [[np.mean(gains), compute_se(gains), np.mean(gains > 0), np.mean(gains < 0)]],
        atol=1e-12,
    )


def test_study_covers_all_patterns_treatments_and_clusterers(study, log_ratios):
    runs = study["runs"]
    missing_counts = runs.query("rate == 0.5").groupby("pattern")["gaps"].max().to_dict()
    extreme = round((np.abs(log_ratios) > 1.5).any(axis=1).sum() / 2)
    assert missing_counts == {"anywhere": 60, "extreme": extreme, "several": 120}
    assert set(runs["treatment"]) == {"left", "zero", "knn", "mixture", "knn k-10", "knn k+10"}
    assert set(runs["clusterer"]) == {"complete", "ward.D", "default", "default, all genes"}
    assert set(runs["share"]) == {0.7, 0.8, 0.9}
    assert not (runs["cpp_f"] < runs["cpp"]).any()
    assert study["k_opt"]["genes"].tolist() == [30, 40, 60, 120]
    assert list(study.build_page().figures) == ["rates", "gains", "neighbours", "filled"]


def test_imputed_values_are_compared_with_true_values(study, log_ratios):
    imputed = study["filled"].query("imputer == 'knn'")
    cells = imputed["gene"].astype(int) - 1, imputed["sample"].str[-1].astype(int) - 1
    assert np.array_equal(imputed["true"], log_ratios[cells])
    errors = study["filled_errors"].set_index(["imputer", "values"])["rmse"]
    residuals = (imputed["filled"] - imputed["true"])[imputed["true"].abs() > 1.5]
    assert errors["knn", "extreme"] == pytest.approx(np.sqrt(np.mean(residuals**2)))
    sizes = study["filled_sizes"].set_index(["values", "from"])["share"]
    assert sizes["true", 1] == np.mean(imputed["true"].abs() >= 1)
    assert sizes["zero", 0] == 1


def test_user_clusterers_return_tree_or_labels_and_opt_in_to_missing_values(log_ratios):
    def build_tree(values, k):
        return gc.hclust(values, "ward.D")

    def assign_labels(values, k):
        assert not np.isnan(values).any()
        return build_tree(values, k).cut(k)

    build_tree.takes_gaps = True
    study = run_small_study(log_ratios, clusterers=["ward.D", build_tree, assign_labels])
    runs = study["runs"].set_index("clusterer")
    assert runs.loc["build_tree"].to_numpy().tolist() == runs.loc["ward.D"].to_numpy().tolist()
    zero = runs.query("treatment == 'zero' and share == 0.8")
    assert zero["cpp"]["assign_labels"].tolist() == zero["cpp"]["ward.D"].tolist()
    assert set(runs["treatment"]["assign_labels"]) == {"zero"}
    assert runs["cpp_f"]["assign_labels"].isna().all()
    assert "gains" not in run_small_study(log_ratios, clusterers=assign_labels).build_page().figures


@pytest.mark.parametrize(
    "options", [{"imputers": []}, {"clusterers": "default", "patterns": "extreme", "runs": 1}]
)
def test_partial_study_builds_page(log_ratios, options):
    page = run_small_study(
        gc.TimeCourse(log_ratios, [0, 1, 2] * 2, "aaabbb"), **options
    ).build_page()
    assert page.headline.startswith("Missing values in 30% of the genes")
    assert "gains" not in page.figures


@pytest.mark.parametrize(
    ("transform", "options", "note"),
    [
        (lambda x: np.round(2 ** (x + np.arange(120)[:, None] / 10 + 3)), {}, "log2-transformed"),
        (lambda x: x + 8, {}, "distance from its gene's mean"),
        (lambda x: np.round(x - x.mean(axis=1, keepdims=True), 2), {}, "linearly dependent"),
        (lambda x: x / 10, {}, "No value exceeds ±1.5"),
        (lambda x: x[:, :3], {}, '"several" was skipped'),
        (lambda x: x, {"clusterers": "default", "runs": 1}, "equally spaced time points"),
        (lambda x: x, {"genes": 50}, "A random sample of 50"),
    ],
)
def test_notes_report_adaptations_to_table(log_ratios, study, transform, options, note):
    assert note in " ".join(run_small_study(transform(log_ratios), **options).notes)
    assert note not in " ".join(study.notes)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rates": [5]}, gc.OptionError, "<= 1"),
        ({"patterns": "low"}, gc.OptionError, "anywhere, extreme, several"),
        ({"per_gene": 3}, gc.InputError, "less than half of the 6 samples"),
        ({"subset": 7}, gc.InputError, "Decrease --subset to 4"),
        ({"clusterers": []}, gc.OptionError, "clusterers is empty"),
        ({"imputers": lambda values: values}, gc.InputError, "finite number in every cell"),
        ({"imputers": {"left": np.nan_to_num}}, gc.OptionError, "already in use"),
    ],
)
def test_invalid_option_error_identifies_cause(log_ratios, options, error, message):
    with pytest.raises(error, match=message):
        run_small_study(log_ratios, **options)


def test_too_few_complete_genes_error_suggests_max_sample_gaps(log_ratios):
    values = log_ratios.copy()
    values[10:, 0] = np.nan
    with pytest.raises(gc.InputError, match=r"genes with missing values: 110.*--max-sample-gaps"):
        run_small_study(values)
    course = gc.TimeCourse(values, times=[0, 1, 2] * 2, replicates="aaabbb")
    study = run_small_study(
        course, max_sample_gaps=5, clusterers="default", patterns="anywhere", runs=1
    )
    assert study["subset"].shape == (120, 1 + 5)
