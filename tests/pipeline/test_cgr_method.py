"""Method "cgr": the published algorithm through `gc.cluster`."""

import json

import numpy as np
import pandas as pd
import pytest

import genecourse as gc
from genecourse.hierarchy.partitions import adjusted_rand

TIMES, REPLICATES = [1, 4, 16, 48] * 3, np.repeat([1, 2, 3], 4)


@pytest.fixture(scope="module")
def small_table(data_directory):
    return pd.read_csv(data_directory / "small.tsv", sep="\t", index_col=0)


def run_cgr(values, **options):
    return gc.cluster(gc.TimeCourse(values, TIMES, REPLICATES), method="cgr", **options)


def test_tree_and_clusters_match_reference_package(small_table, data_directory):
    cases = json.loads((data_directory / "cgr_small.json").read_text())["cases"]
    case = next(case for case in cases if (case["linkage"], case["w"]) == ("ward.D2", 0.5))
    result = run_cgr(small_table, k=23)
    np.testing.assert_allclose(result.tree[:, 2], case["height"], rtol=1e-9)
    assert adjusted_rand(gc.cgr(small_table, TIMES, REPLICATES).cut(23), result.labels) == 1
    assert result.genes["confidence"].isna().all()


def test_row_order_does_not_change_cluster_numbers(small_table):
    order = np.random.default_rng(0).permutation(len(small_table))
    assert (run_cgr(small_table.iloc[order]).labels == run_cgr(small_table).labels[order]).all()


def test_suggested_k_recovers_groups_of_s24():
    course, truth = gc.simulate("S24")
    result = gc.cluster(course, method="cgr")
    assert 21 <= result.k <= 25
    assert adjusted_rand(truth["group"], result.labels) > 0.95


def test_other_metric_matches_hclust(small_table):
    result = run_cgr(small_table, k=5, metric="manhattan", linkage="average")
    np.testing.assert_allclose(result.tree, gc.hclust(small_table, "average", "manhattan").linkage)


@pytest.mark.parametrize("impute", ["knn", "none"])
def test_missing_values_are_imputed_or_kept_and_sparse_genes_excluded(small_table, impute):
    values = small_table.to_numpy(copy=True)
    values[0], values[1, 1:], values[2, 4:], values[3, 5] = np.nan, np.nan, np.nan, np.nan
    result = run_cgr(values, k=5, impute=impute)
    assert result.genes["status"][:4].tolist() == ["too_many_gaps"] * 2 + ["clustered"] * 2
    assert result.genes["n_missing"][:4].tolist() == [12, 11, 8, 1]
    assert result.filled.sum() == (9 if impute == "knn" else 0)
    np.testing.assert_array_equal(np.where(result.filled, np.nan, result.values), values)


def test_empty_sample_is_excluded(small_table):
    result = run_cgr(small_table.assign(t4_rep2=np.nan), k=5)
    used = np.arange(12) != 5
    expected = gc.cgr(small_table.loc[:, used], np.array(TIMES)[used], REPLICATES[used])
    np.testing.assert_allclose(result.tree, expected.linkage)
    assert "t4_rep2" in result.notes[0]


@pytest.mark.parametrize(("gene_count", "k"), [(2, None), (3, None), (3, 1), (3, 3), (100, 80)])
def test_few_genes_and_extreme_k(small_table, gene_count, k):
    result = run_cgr(small_table[:gene_count], k=k)
    assert result.k == (k or result.choice["suggested"])
    assert result.clusters["size"].sum() == gene_count


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 185}, gc.InputError, "at most 184"),
        ({"k": 2.5}, gc.OptionError, "must be an integer"),
        ({"w": 1.5}, gc.OptionError, "between 0 and 1"),
        ({"linkage": "wards"}, gc.OptionError, "ward.D2"),
    ],
)
def test_invalid_option_error_names_the_fix(small_table, options, error, message):
    with pytest.raises(error, match=message):
        run_cgr(small_table, **options)
