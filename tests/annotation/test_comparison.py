"""Comparing the clusters of two results."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import genecourse as gc
from genecourse.cli.main import program

IDS = [f"g{row}" for row in range(90)]
HOURS = np.arange(0, 25, 2.0)
SHAPES = {
    "pulses": lambda t: [np.exp(-(((t - centre) / 3) ** 2)) for centre in (6, 11, 16)],
    "onsets": lambda t: [
        s * (1 - np.exp(-t.clip(0) / tau)) for s, tau in ((1, 2), (-1, 3), (3, 6))
    ],
    "rhythms": lambda t: [np.cos(2 * np.pi * (t - phase) / 24) for phase in (0, 8, 16)],
}


def build_result(shape="pulses", lag=0, seed=0, ids=IDS, times=HOURS, unit="h", noise=0.1):
    means = 2 * np.repeat(SHAPES[shape](times.repeat(2) - lag), 30, axis=0)
    values = pd.DataFrame(np.random.default_rng(seed).normal(means, noise), ids)
    course = gc.TimeCourse(values, times.repeat(2) * (60 if unit == "min" else 1), time_unit=unit)
    return gc.cluster(course, k=3, method="cgr")


def shuffle_labels(result, seed):
    labels = result.genes["cluster"].copy()
    labels.iloc[result.rows] = np.random.default_rng(seed).permutation(result.labels[result.rows])
    return replace(result, genes=result.genes.assign(cluster=labels))


def test_overlaps_match_fisher_test():
    result_a, result_b = build_result(noise=1.5), build_result(seed=1, noise=1.5)
    comparison = gc.compare_results(result_a, result_b)
    for pair in comparison.overlap.itertuples():
        counts = pd.crosstab(result_a.labels == pair.cluster_a, result_b.labels == pair.cluster_b)
        assert pair.overlap == counts.loc[True, True]
        assert pair.p_value == pytest.approx(stats.fisher_exact(counts, "greater").pvalue)
    expected = stats.false_discovery_control(comparison.overlap["p_value"])
    np.testing.assert_allclose(comparison.overlap["adjusted_p"], expected)
    assert comparison.adjusted_rand == gc.adjusted_rand(result_a.labels, result_b.labels)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("lag", [0, 1, 3])
def test_planted_lag_is_recovered(shape, lag):
    early, late = build_result(shape), build_result(shape, lag, seed=1)
    for results, expected in (((early, late), lag), ((late, early), -lag)):
        pairs = gc.compare_results(*results).significant_pairs
        np.testing.assert_allclose(pairs["lag"], [expected] * 3, atol=0.35)


def test_lag_is_in_the_unit_of_the_first_result():
    late = build_result(lag=2, seed=1, times=np.arange(0, 25, 3.0), unit="min")
    pairs = gc.compare_results(build_result(), late).significant_pairs
    np.testing.assert_allclose(pairs["lag"], [2] * 3, atol=0.3)


def test_genes_match_by_annotation_in_any_order():
    proteins = [f"P{row}" for row in range(90)]
    groups = pd.DataFrame({"genes": [f"x{gene};{gene.upper()}" for gene in IDS[::-1]]}, proteins)
    result_a, result_b = build_result(), build_result(seed=1, ids=proteins)
    with pytest.raises(gc.InputError, match="--annotations"):
        gc.compare_results(result_a, result_b)
    comparison = gc.compare_results(result_a, gc.enrich(result_b, annotations=groups))
    assert comparison.matched_columns == ("gene", "genes")
    assert comparison.genes["gene_b"].tolist() == proteins[::-1]
    assert comparison.adjusted_rand == 1


def test_command_writes_tables_and_figure(tmp_path):
    directories = [str(build_result(lag=lag).save(tmp_path / f"${lag}$")) for lag in (0, 2)]
    for _ in range(2):
        invocation = CliRunner().invoke(program, ["compare", *directories, "-o", f"{tmp_path}/out"])
        assert invocation.exit_code == 0, invocation.output
    table = pd.read_csv(tmp_path / "out/overlap.tsv", sep="\t")
    assert table["overlap"].tolist() == [30] * 3 + [0] * 6
    assert ">B: $2$<" in (tmp_path / "out/comparison.svg").read_text("utf-8")
    invocation = CliRunner().invoke(program, ["compare", *directories, "-o", directories[0]])
    assert "is not a genecourse comparison directory" in invocation.output


def test_shuffled_labels_have_no_significant_pair():
    result = build_result()
    comparison = gc.compare_results(result, shuffle_labels(result, 0))
    assert comparison.significant_pairs.empty
    assert len(gc.plot_comparison(comparison).axes) == 1


def test_fission_strains_pair_up_unless_shuffled(shared_directory):
    directory = shared_directory / "data/courses"
    counts = pd.read_csv(directory / "fission_counts.tsv", sep="\t", index_col=0)
    sheet = pd.read_csv(directory / "fission_samples.tsv", sep="\t")
    wild_type, mutant = (
        gc.cluster(gc.read(counts[samples["sample"]], samples[["sample", "minute", "replicate"]]))
        for _, samples in sheet.groupby("strain", sort=False)
    )
    pairs = gc.compare_results(wild_type, mutant).significant_pairs
    assert (pairs["cluster_a"].nunique(), pairs["cluster_b"].nunique()) == (wild_type.k, mutant.k)
    assert gc.compare_results(wild_type, shuffle_labels(mutant, 0)).significant_pairs.empty
