"""Result directories written by `cluster`, `demo` and `report`: figures, gene sets, failures."""

import shlex
import sys

import pandas as pd
import pytest
from click.testing import CliRunner

import genecourse as gc
from genecourse.cli import figure_worker
from genecourse.cli.main import program
from genecourse.plotting import saving
from genecourse.simulation.experiments import simulate_experiment


def run_command(*arguments):
    return CliRunner().invoke(program, [str(argument) for argument in arguments])


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def write_gene_sets(directory):
    """Write sets.gmt with cluster 2 of the result as its only set, and return those genes."""
    genes = gc.load(directory).genes.query("cluster == 2")["gene"].tolist()
    (directory / "sets.gmt").write_text("\t".join(["second", "", *genes]) + "\n")
    return genes


def raise_disk_full(*arguments, **options):
    raise OSError(28, "No space left on device")


@pytest.fixture(autouse=True)
def disable_figure_worker(monkeypatch):
    """Draw in this process, where matplotlib is already imported and can be patched."""
    monkeypatch.setattr(figure_worker, "get_thread_count", lambda: 1)


@pytest.fixture
def run_cluster(data_directory, tmp_path):
    base_arguments = (
        "cluster",
        data_directory / "small.tsv",
        "--method",
        "cgr",
        "-k",
        3,
        "-o",
        tmp_path / "out",
    )
    return lambda *options: run_command(*base_arguments, *options)


def test_demo_recovers_simulated_groups_and_prints_equivalent_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = run_command("demo")
    assert outcome.exit_code == 0, outcome.output
    result = gc.load("genecourse-demo")
    _, truth_table = simulate_experiment()
    truth = truth_table["group"]
    shared_statuses = result.genes["status"][truth_table["kind"] == "shared"]
    assert (shared_statuses == "shared_response").mean() > 0.9
    assert (result.labels[truth == 0] > 0).sum() < 0.02 * len(result.rows)
    assert outcome.stdout.count("Question:") == 1
    assert f"\n{result.question}\n{result.format_summary()}\n" in outcome.stdout
    assert gc.cpp(truth[truth > 0], result.labels[truth > 0]) > 0.98
    assert all(result.counts[status] for status in ("flat", "discordant", "too_many_gaps"))
    assert result.enrichment.query("adjusted_p < 1e-10")["cluster"].nunique() == 7
    assert len(list(tmp_path.glob("genecourse-demo/figures/*.svg"))) == 4
    assert (tmp_path / "genecourse-demo/report.html").is_file()
    assert (
        run_command(*shlex.split(outcome.stdout.splitlines()[-1])[1:], "--no-report").exit_code == 0
    )
    repeated = gc.load("again")
    assert repeated.labels.tolist() == result.labels.tolist()
    pd.testing.assert_frame_equal(repeated.enrichment, result.enrichment)
    assert not (tmp_path / "again/report.html").exists()
    repeated.save("genecourse-demo")
    assert len(list(tmp_path.glob("genecourse-demo/input/*"))) == 3


def test_report_adds_gene_sets_and_labels_to_saved_result(run_cluster, tmp_path):
    assert run_cluster("--no-report").exit_code == 0
    genes = write_gene_sets(output := tmp_path / "out")
    (tmp_path / "names.txt").write_text("\n".join(genes[:2]))
    outcome = run_command(
        "report", output, "--gene-sets", output / "sets.gmt", "--label", tmp_path / "names.txt"
    )
    assert outcome.exit_code == 0, outcome.output
    assert f"{len(genes)} of the 184 measured genes" in outcome.stdout
    assert pd.read_csv(output / "enrichment.tsv", sep="\t")["cluster"].tolist() == [2]
    assert f">{genes[1]}<" in (output / "figures/overview.svg").read_text(encoding="utf-8")


def test_new_gene_sets_update_all_files_from_inside_result_directory(
    run_cluster, tmp_path, monkeypatch
):
    assert run_cluster("--figures", "PDF").exit_code == 0
    monkeypatch.chdir(output := tmp_path / "out")
    assert run_command("export", ".").exit_code == 0
    write_gene_sets(output)
    (output / "report.html").write_text("edited")
    files_before = read_files(output)
    outcome = run_command("report", ".", "--gene-sets", "sets.gmt")
    assert outcome.exit_code == 0, outcome.output
    files_after = read_files(output)
    assert files_after["figures/overview.pdf"] != files_before["figures/overview.pdf"]
    assert files_after["report.yours.html"] == b"edited"
    enrichment = pd.read_excel("exports/clusters.xlsx", "enrichment", engine="openpyxl")
    assert enrichment["term"].tolist() == ["second"]
    assert run_command("export", ".", "-o", tmp_path / "fresh").exit_code == 0
    for name, expected_bytes in read_files(tmp_path / "fresh").items():
        assert name.endswith((".xlsx", ".json")) or files_after[f"exports/{name}"] == expected_bytes
    monkeypatch.chdir(tmp_path)
    assert run_cluster("--no-report").exit_code == 0
    assert set(files_after) - set(read_files(output)) >= {"enrichment.tsv", "exports/clusters.xlsx"}
    assert {"sets.gmt", "report.yours.html"} <= set(read_files(output))


def test_report_options_apply_to_every_figure_format(run_cluster, tmp_path):
    assert run_cluster().exit_code == 0
    output = tmp_path / "out"
    assert run_command("report", output, "--figures", "pdf", "--plot-time", "even").exit_code == 0
    gc.save_figures(output, tmp_path / "fresh", ["svg", "pdf"], time_axis="even")
    assert read_files(output / "figures") == read_files(tmp_path / "fresh")


def test_failed_report_leaves_directory_unchanged(run_cluster, tmp_path, monkeypatch):
    assert run_cluster().exit_code == 0
    write_gene_sets(output := tmp_path / "out")
    files_before = read_files(output)
    monkeypatch.setattr(saving, "plot_dendrogram", raise_disk_full)
    assert run_command("report", output, "--gene-sets", output / "sets.gmt").exit_code == 1
    assert read_files(output) == files_before


def test_figures_saved_from_python_are_deleted_with_their_result(run_cluster, tmp_path):
    assert run_cluster("--no-report").exit_code == 0
    output = tmp_path / "out"
    gc.write_report(output, output / "for-the-meeting.html")
    files_before = set(read_files(output))
    gc.write_report(output, output / "report.html")
    gc.save_figures(output, output / "figures")
    assert len(set(read_files(output)) - files_before) == 5
    assert run_cluster("--no-report").exit_code == 0
    assert set(read_files(output)) == files_before


@pytest.mark.parametrize("worker_state", ["working", "absent", "failing"])
def test_figure_worker_and_fallback_produce_identical_figures(
    run_cluster, tmp_path, monkeypatch, worker_state
):
    options = ("--label", "unknown", "--plot-time", "even")
    assert run_cluster(*options).exit_code == 0
    expected_figures = read_files(tmp_path / "out/figures")
    monkeypatch.setattr(figure_worker, "get_thread_count", lambda: 2)
    if worker_state == "working":
        monkeypatch.setattr(saving, "save_figures", raise_disk_full)
    elif worker_state == "absent":
        monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    else:
        monkeypatch.setattr(figure_worker, "__name__", "genecourse.cli.absent")
    outcome = run_cluster(*options)
    assert outcome.exit_code == 0, outcome.output
    assert (
        outcome.stderr.count(
            'Warning: Cannot label genes that are in no plotted cluster: "unknown"'
        )
        == 1
    )
    assert read_files(tmp_path / "out/figures") == expected_figures


def test_figure_error_keeps_tables(run_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "plot_dendrogram", raise_disk_full)
    outcome = run_cluster()
    assert outcome.exit_code == 1
    assert "genecourse report" in outcome.stderr
    assert gc.load(tmp_path / "out").k == 3


def test_gene_set_error_keeps_tables(run_cluster, tmp_path):
    (tmp_path / "sets.gmt").touch()
    outcome = run_cluster("--gene-sets", tmp_path / "sets.gmt")
    assert outcome.exit_code == 1
    assert "sets.gmt" in outcome.stderr
    assert gc.load(tmp_path / "out").k == 3


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--gene-sets", "absent.gmt"], 1, "absent.gmt"),
        (["--label", "absent.txt"], 1, "absent.txt"),
        (["--figures", "svg,jpg"], 2, "svg, pdf, png"),
        (["--match-on", "symbol"], 2, "--gene-sets"),
    ],
)
def test_invalid_option_fails_before_analysis(run_cluster, tmp_path, options, status, message):
    outcome = run_cluster(*options)
    assert (outcome.exit_code, outcome.stdout) == (status, "")
    assert message in outcome.stderr
    assert not list(tmp_path.iterdir())


def test_new_result_keeps_figure_formats_and_reports_deleted_exports(run_cluster, tmp_path):
    output = tmp_path / "out"
    run_cluster("--figures", "pdf", "--figures", "png")
    run_command("export", output)
    outcome = run_command("recut", output, "-k", 2, "-o", output)
    assert {path.suffix for path in (output / "figures").iterdir()} == {".pdf", ".png", ".svg"}
    assert "exports were deleted" in outcome.stderr
    assert not (output / "exports").exists()


def test_repeated_label_options_accumulate(run_cluster, data_directory, tmp_path):
    first, second = pd.read_csv(data_directory / "small.tsv", sep="\t").iloc[[0, 100], 0]
    run_cluster("--label", first, "--label", second)
    overview = (tmp_path / "out/figures/overview.svg").read_text()
    assert f">{first}<" in overview
    assert f">{second}<" in overview


def test_report_can_be_regenerated_after_moving_result(run_cluster, tmp_path):
    run_cluster()
    moved = (tmp_path / "out").rename(tmp_path / "elsewhere")
    original_html = (moved / "report.html").read_bytes()
    assert run_command("report", moved).exit_code == 0
    # The commands shown in the report contain the directory path.
    assert (moved / "report.html").read_bytes() != original_html


def test_model_tables_survive_recut_and_report_and_are_replaced_by_a_new_run(tmp_path):
    course, _ = simulate_experiment(genes=300)
    directory, finer = tmp_path / "out", tmp_path / "finer"
    gc.cluster(course, k=2, impute="knn", period=180).save(directory)
    outcome = run_command("recut", directory, "-k", 3, "-o", finer, "--no-report")
    assert outcome.stdout.count("Question:") == 1
    assert run_command("report", finer).exit_code == 0
    names = ["contrasts.tsv", "normalised.tsv", "rhythms.tsv"]
    assert all((finer / name).read_bytes() == (directory / name).read_bytes() for name in names)
    gc.cluster(course, k=2, impute="knn", method="cgr").save(finer)
    assert not [path for name in names for path in finer.glob(name.replace(".", "*"))]


@pytest.mark.parametrize("name", ["format1", "format1_counts"])
def test_format_1_result_can_be_recut_redrawn_and_exported(data_directory, tmp_path, name):
    outcome = run_command("recut", data_directory / name, "-k", 2, "-o", tmp_path / "out")
    assert outcome.exit_code == 0, outcome.output
    assert "Question" not in outcome.stdout
    assert (tmp_path / "out/figures/overview.svg").is_file()
    assert run_command("export", data_directory / name, "-o", tmp_path / "all").exit_code == 0
    assert "contrasts" not in pd.read_excel(tmp_path / "all/clusters.xlsx", None, engine="openpyxl")
