"""The `cluster` command."""

import hashlib
import json

import pytest
from click.testing import CliRunner

import genecourse as gc
from genecourse.cli.main import program

HEADER = "gene\tt0_rep1\tt1_rep1\tt0_rep2\tt1_rep2\n"


def run_cluster(*arguments):
    return CliRunner().invoke(program, ["cluster", "--no-report", *map(str, arguments)])


def test_cgr_writes_result_directory_and_summary(data_directory, tmp_path):
    outcome = run_cluster(
        data_directory / "small.tsv", "--method", "cgr", "-k", 23, "-o", tmp_path / "out"
    )
    assert outcome.exit_code == 0, outcome.output
    for expected_text in (
        "4 times (1, 4, 16, 48)",
        "184 genes in 23 clusters",
        "VD1: lowest",
        "VD2",
    ):
        assert expected_text in outcome.stdout
    expected_result = gc.cluster(gc.read(data_directory / "small.tsv"), k=23, method="cgr")
    assert gc.load(tmp_path / "out").genes.equals(expected_result.genes)
    (source,) = json.loads((tmp_path / "out" / "run.json").read_text())["inputs"]
    assert (
        source["sha256"] == hashlib.sha256((data_directory / "small.tsv").read_bytes()).hexdigest()
    )


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [(["-k", 500], 1, "at most"), (["-w", 2], 2, "-w"), (["-w", "nan"], 2, "between 0 and 1")],
)
def test_invalid_option_writes_no_output(data_directory, tmp_path, options, status, message):
    outcome = run_cluster(
        data_directory / "small.tsv", "--method", "cgr", *options, "-o", tmp_path / "out"
    )
    assert outcome.exit_code == status
    assert message in outcome.stderr
    assert not list(tmp_path.iterdir())


def test_output_directory_is_checked_before_reading_table(tmp_path):
    (tmp_path / "thesis.docx").touch()
    outcome = run_cluster(tmp_path / "absent.tsv", "-o", tmp_path)
    assert outcome.exit_code == 1
    assert "was not modified" in outcome.stderr


def test_eng2010_design_is_parsed_from_headers(shared_directory, tmp_path):
    table = shared_directory / "data/courses/eng2010_heat_shock.tsv"
    outcome = run_cluster(table, "--method", "cgr", "--impute", "knn", "-o", tmp_path / "out")
    assert outcome.exit_code == 0, outcome.output
    genes = gc.load(tmp_path / "out").genes
    assert len(genes) == 6308
    assert set(genes["status"][genes["n_missing"] == 12]) == {"too_many_gaps"}
    assert set(genes["status"][genes["n_missing"] < 6]) == {"clustered"}


def test_default_method_matches_library_and_accepts_gene_list(data_directory, tmp_path):
    outcome = run_cluster(
        data_directory / "small.tsv", "--scale", "first", "--fdr", 0.01, "-o", tmp_path / "out"
    )
    assert outcome.exit_code == 0, outcome.output
    assert "The values were treated as" in outcome.stdout
    expected_result = gc.cluster(gc.read(data_directory / "small.tsv"), scale="first", fdr=0.01)
    assert gc.load(tmp_path / "out").genes.equals(expected_result.genes)

    (tmp_path / "list.txt").write_text("\n".join(expected_result.genes["gene"][:30]))
    outcome = run_cluster(
        data_directory / "small.tsv", "--genes", tmp_path / "list.txt", "-o", tmp_path / "out"
    )
    assert outcome.exit_code == 0, outcome.output
    assert gc.load(tmp_path / "out").rows.tolist() == list(range(30))


@pytest.mark.parametrize("method", ["stable", "cgr"])
@pytest.mark.parametrize(
    ("table_text", "sheet", "locations"),
    [
        (HEADER + "a\t1\t2\t3\t4\nb\t1\toops\t3\t4\nc\t1\t2\t3\t5\n", "", ["line 3", "t1_rep1"]),
        (HEADER + "a\t1\t2\t3\t4\nb\t1\tinf\t3\t4\n", "", ["line 3", "t1_rep1"]),
        (HEADER + "a\t1\t2\t3\t4\nb\t1\t2\t3\t4\t5\nc\t1\t2\t3\t5\n", "", ["line 3"]),
        ("gene\tt0_rep1\tt0_rep2\na\t1\t2\nb\t2\t1\n", "", ["time"]),
        (HEADER + "a\t1\t2\t3\t4\nb\t1\t2\t3\t5\n", "sample,time\nx,0\ny,1\n", ["sheet.csv"]),
    ],
)
def test_invalid_input_gives_one_error_with_location(
    tmp_path, method, table_text, sheet, locations
):
    (tmp_path / "bad.tsv").write_text(table_text)
    (tmp_path / "sheet.csv").write_text(sheet)
    options = ["--samples", tmp_path / "sheet.csv"] if sheet else []
    outcome = run_cluster(
        tmp_path / "bad.tsv", *options, "--method", method, "-o", tmp_path / "out"
    )
    assert outcome.exit_code == 1
    assert outcome.stderr.count("Error: ") == 1
    for location in ["bad.tsv", *locations]:
        assert location in outcome.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.tsv", "sheet.csv"]


def test_gse96870_sex_specific_genes_are_not_significant(shared_directory, tmp_path):
    counts, sheet = (
        shared_directory / f"data/courses/GSE96870_{name}.csv" for name in ("counts", "samples")
    )
    outcome = run_cluster(counts, "--samples", sheet, "-o", tmp_path / "out")
    assert outcome.exit_code == 0, outcome.output
    status = gc.load(tmp_path / "out").genes.set_index("gene")["status"]
    assert (status == "clustered").sum() > 1000
    assert set(status[["Xist", "Ddx3y", "Eif2s3y", "Kdm5d", "Uty"]]) == {"flat"}
