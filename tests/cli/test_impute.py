"""The `impute` command."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import genecourse as gc
from genecourse.cli.main import program

TABLE = """id\tliver\tnote\tlung\tskin
007\t1.25\t=1+1\t\t3.5
NA\t0.1234567890123\tkinase\t2.5\t4.5
007\t\t\t\t
SEPT2\t2.5\tx, y\t1.5\tNA
"""


def run_impute(*arguments):
    return CliRunner().invoke(program, ["impute", *map(str, arguments)])


def test_only_missing_values_change(tmp_path):
    (tmp_path / "in.tsv").write_text(TABLE)
    outcome = run_impute(tmp_path / "in.tsv", "-o", tmp_path / "out.tsv", "--method", "row-mean")
    assert outcome.exit_code == 0, outcome.output
    expected = TABLE.replace("=1+1\t\t", "=1+1\t2.375\t").replace("1.5\tNA", "1.5\t2.0")
    assert (tmp_path / "out.tsv").read_text() == expected
    assert "Imputed 2 missing values in 2 genes with row-mean." in outcome.stdout
    assert "Not imputed: 1 gene with no observed values (007)." in outcome.stderr


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], {}),
        (["--censored", "--threads", 1], {"censored": True}),
        (
            ["--method", "knn", "-k", 3, "--unweighted"],
            {"method": "knn", "k": 3, "weighted": False},
        ),
    ],
)
def test_output_matches_library(data_directory, tmp_path, flags, options):
    outcome = run_impute(data_directory / "small_gaps.tsv", "-o", tmp_path / "out.csv", *flags)
    assert outcome.exit_code == 0, outcome.output
    expected = gc.impute(gc.read_table(data_directory / "small_gaps.tsv"), **options)
    np.testing.assert_allclose(gc.read_table(tmp_path / "out.csv").values, expected.values, 1e-12)


def test_cells_option_lists_imputed_values(data_directory, tmp_path):
    run_impute(
        data_directory / "small_gaps.tsv",
        "-o",
        tmp_path / "out.tsv",
        "--cells",
        tmp_path / "cells.tsv",
    )
    table = gc.read_table(data_directory / "small_gaps.tsv")
    cells = pd.read_csv(tmp_path / "cells.tsv", sep="\t")
    rows, columns = np.nonzero(np.isnan(table.values))
    assert cells["row"].tolist() == (rows + 1).tolist()
    assert cells["sample"].tolist() == [table.samples[column] for column in columns]
    assert cells["value"].between(cells["lower_90"], cells["upper_90"], "neither").all()


def test_compare_does_not_require_output(data_directory):
    outcome = run_impute(data_directory / "small_gaps.tsv", "--compare")
    expected = gc.compare_imputers(gc.read_table(data_directory / "small_gaps.tsv")).describe()
    assert outcome.stdout == expected + "\n"


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ([], 2, "-o FILE"),
        (["-o", "in.tsv"], 2, "is the input"),
        (["-o", "out.tsv", "--cells", "./out.tsv"], 2, "same file"),
        (["-o", "out.tsv", "-k", 3], 2, "option of knn"),
        (["-o", "out.tsv", "--method", "svd", "--rank", 3], 1, "less than the 3 samples"),
    ],
)
def test_invalid_option_writes_no_output(tmp_path, monkeypatch, flags, status, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.tsv").write_text(TABLE)
    outcome = run_impute("in.tsv", *flags)
    assert (outcome.exit_code, message in outcome.stderr) == (status, True), outcome.output
    assert [path.read_text() for path in tmp_path.iterdir()] == [TABLE]


@pytest.mark.parametrize(("min_value", "expects_hint"), [(10_000, True), (1, False)])
def test_zeros_treated_as_missing_by_cluster_produce_hint(tmp_path, min_value, expects_hint):
    values = (min_value * 2 ** np.random.default_rng(0).uniform(0, 10, (50, 4))).round()
    values[:7, 0] = 0
    table, output_path = tmp_path / "in.csv", tmp_path / "out.csv"
    pd.DataFrame(values, [f"g{row}" for row in range(50)], list("wxyz")).to_csv(table)
    for outcome in (
        run_impute(table, "-o", output_path),
        CliRunner().invoke(program, ["inspect", str(table)]),
    ):
        assert outcome.exit_code == 0, outcome.output
        assert ("7 zeros" in outcome.output and "--na 0" in outcome.output) == expects_hint
    outcome = run_impute(table, "-o", tmp_path / "imputed.csv", "--na", 0)
    assert "Imputed 7 missing values" in outcome.output
    assert "--na 0" not in outcome.output
