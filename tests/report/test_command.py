"""The command that repeats a run, and the paths that a result discloses."""

import html
import json
import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import genecourse as gc
from genecourse.cli.main import program
from genecourse.report.html import build_methods_paragraph
from genecourse.simulation.experiments import simulate_experiment

TABLE, SHEET, GENE_SETS = "my 'counts'; $HOME.csv", "design/-sheet.csv", "design/sets.gmt"


def run_program(*arguments):
    outcome = CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output


def repeat_command(command):
    arguments = []
    for word in [*shlex.split(command), "&&"]:
        if word != "&&":
            arguments.append(word)
            continue
        assert arguments[0] == "genecourse"
        run_program(*arguments[1:], *["--no-report"] * (arguments[1] != "report"))
        arguments = []


def read_tables(directory):
    return {path.name: path.read_bytes() for path in Path(directory).glob("*.tsv")}


def list_labelled_genes(directory):
    return re.findall(r">(g\d+)<", (directory / "figures/overview.svg").read_text())


@pytest.fixture
def input_directory(tmp_path):
    """Write a table with a sample that its sheet omits, so that a note names both files."""
    directory = tmp_path / "private-name"
    (directory / "design").mkdir(parents=True)
    rng = np.random.default_rng(0)
    times = np.repeat([0, 1, 2, 3, 3], [3, 3, 3, 3, 1])
    slopes = np.repeat([1, -1, 0.5, 0], [20, 20, 20, 140])
    genes, samples = [f"g{index}" for index in range(200)], [f"s{index}" for index in range(13)]
    values = rng.normal(8 + np.outer(slopes, times), 0.2)
    pd.DataFrame(values, pd.Index(genes, name="gene"), samples).to_csv(directory / TABLE)
    sheet = pd.DataFrame({"sample": samples, "time in h": times})
    sheet[:12].to_csv(directory / SHEET, index=False)
    (directory / GENE_SETS).write_text("\t".join(["rising", "", *genes[:20]]) + "\n")
    return directory


def test_command_repeats_run_recut_and_enrichment_without_absolute_paths(
    input_directory, tmp_path, monkeypatch
):
    first, second = tmp_path / "first", tmp_path / "second"
    run_program(
        *("cluster", input_directory / TABLE, "--samples", input_directory / SHEET, "-k", 3),
        *("--time", "time in h", "--na", "-999", "--no-shape-prior", "--keep-samples"),
        *("--fdr", 0.01, "--seed", 5, "--label", "g7", "--no-report", "-o", first),
    )
    run_program("recut", first, "--merge", "1,2", "--no-report", "-o", second)
    run_program("report", second, "--gene-sets", input_directory / GENE_SETS)
    run_program("export", second, "-o", tmp_path / "book.xlsx")

    page, record = ((second / name).read_text() for name in ("report.html", "run.json"))
    with zipfile.ZipFile(tmp_path / "book.xlsx") as book:
        workbook = b"".join(map(book.read, book.namelist())).decode()
    for text in (page, record, workbook):
        assert SHEET in text
        assert "private-name" not in text
        assert tmp_path.name not in text
    assert list_labelled_genes(second) == ["g7"]

    command = html.unescape(re.search(r'id="repeat-command">(.*?)</code>', page)[1])
    assert command == json.loads(record)["command"]
    monkeypatch.chdir(input_directory)
    repeat_command(command)
    assert "enrichment.tsv" in read_tables(second)
    assert read_tables("repeated") == read_tables(second)
    assert gc.load("repeated").command == command


def test_report_remembers_labels_until_they_are_replaced(input_directory, tmp_path):
    course = gc.read(input_directory / TABLE, input_directory / SHEET)
    directory = gc.cluster(course, 2).save(tmp_path / "result")
    run_program("report", directory, "--label", "g3")
    run_program("report", directory)
    assert list_labelled_genes(directory) == ["g3"]
    run_program("report", directory, "--label", "")
    assert len(list_labelled_genes(directory)) > 1


def test_relative_paths_are_kept(input_directory, monkeypatch):
    monkeypatch.chdir(input_directory.parent)
    table, sheet = f"private-name/{TABLE}", f"private-name/{SHEET}"
    run_program("cluster", table, "--samples", sheet, "--no-report", "--threads", 1, "-o", "out")
    expected = ["genecourse", "cluster", table, "--samples", sheet, "-o", "repeated"]
    assert shlex.split(gc.load("out").command) == expected


def test_paths_that_share_only_the_parent_of_home_are_reduced_to_names(
    input_directory, tmp_path, monkeypatch
):
    (home := tmp_path / "user-name").mkdir()
    monkeypatch.setenv("HOME", str(home))
    (input_directory / SHEET).rename(home / "sheet.csv")
    result = gc.cluster(gc.read(input_directory / TABLE, "~/sheet.csv"), 2)
    assert [source.name for source in result.sources] == [TABLE, "sheet.csv"]


def test_python_call_repeats_run_on_files(input_directory, monkeypatch):
    course = gc.read(input_directory / TABLE, input_directory / SHEET, na=[-999])
    result = gc.recut(gc.cluster(course, np.int64(2), min_change=1.5), split=1)
    assert "private-name" not in str([result.command, result.notes, result.sources])
    monkeypatch.chdir(input_directory)
    namespace = {}
    exec(result.command, namespace)
    pd.testing.assert_frame_equal(namespace["result"].genes, result.genes)


def test_python_call_names_data_in_memory():
    course, _ = simulate_experiment(genes=300)
    gene_sets = {"all": list(course.genes)}
    result = gc.enrich(gc.cluster(course, 2, impute="knn", fdr=0.2, threads=1), gene_sets)
    assert result.command.splitlines() == [
        "import genecourse as gc",
        "result = gc.cluster(course, k=2, impute='knn', fdr=0.2)",
        "result = gc.enrich(result, gene_sets=gene_sets)",
    ]


def test_format_1_has_no_command_after_recut(data_directory):
    assert gc.recut(data_directory / "format1", 2).command == ""


def test_methods_name_excluded_samples(excluded_sample_result):
    assert "samples left out were: sample5." in build_methods_paragraph(excluded_sample_result)
