"""The `study` commands, and `simulate` with custom profiles."""

import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from genecourse.cli.main import program

CUSTOM_PROFILES = (
    "group,replicate,0 h,30 min,2 h\nup,1,0,2,4\nlevel,1,3,3,3\nmixed,2,4,2,0\nmixed,1,0,2,4\n"
)


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda command_line, *arguments: CliRunner().invoke(
        program, [*command_line.split(), *arguments], catch_exceptions=False
    )


def test_scenarios_writes_tables_figures_and_report(run_command, tmp_path):
    command_line = (
        "study scenarios -o out --scenarios S1,9 --sets 2 --methods cgr,maximum --workers 1"
    )
    outcome = run_command(command_line)
    assert outcome.exit_code == 0, outcome.output
    assert re.search(r"cgr w=0\.5 +0\.0 ± 0\.0", outcome.stdout)
    row = pd.read_csv("out/summary.tsv", sep="\t").iloc[0]
    html = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert f"{row['mean']:.3f} ± {row['se']:.3f}" in html
    assert html.count("data:image/svg+xml") == len(list(tmp_path.glob("out/figures/*.svg"))) == 6
    rejected = run_command(command_line, "--seed", "4")
    assert rejected.exit_code == 1
    assert "seed was 0 and is now 4" in rejected.stderr


def test_missing_accepts_table_without_times_and_preserves_ids(run_command, tmp_path):
    values = np.random.default_rng(0).normal(size=(60, 4))
    genes = pd.Index(["007", "NA", *(f"g{row}" for row in range(58))], name="id")
    pd.DataFrame(values, genes, ["liver", "heart", "lung", "skin"]).to_csv("tissues.csv")
    command_line = (
        "study missing tissues.csv -o out --runs 2 --rates 0.2 --clusterers single --workers 1"
    )
    outcome = run_command(command_line, "--imputers", "zero,numpy:nan_to_num")
    assert outcome.exit_code == 0, outcome.output
    assert "60 genes × 4 samples" in outcome.stdout
    subset = pd.read_csv("out/subset.tsv", sep="\t", dtype=str, keep_default_na=False)
    assert subset["gene"].tolist() == genes.tolist()
    assert "nan_to_num better" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert run_command(command_line, "--samples", "absent.csv").exit_code == 1


def test_group_name_is_escaped_in_figure(run_command, tmp_path):
    (tmp_path / "custom.csv").write_text(CUSTOM_PROFILES.replace("up", "<b>$x^$"))
    command_line = (
        "study scenarios -o out --profiles custom.csv --scenarios 9 --sets 1 --methods cgr"
    )
    assert run_command(command_line, "--workers", "1").exit_code == 0
    assert "&lt;b&gt;$x^$" in (tmp_path / "out/figures/scattered.svg").read_text(encoding="utf-8")


def test_simulate_uses_custom_profiles(run_command, tmp_path):
    (tmp_path / "custom.csv").write_text(CUSTOM_PROFILES)
    outcome = run_command("simulate --profiles custom.csv --sizes 3,2,1 --noise 0 -o set.csv")
    assert "6 genes, 3 times (0, 30, 120) × 2 paired replicates" in outcome.stdout
    table = pd.read_csv("set.truth.csv").merge(pd.read_csv("set.csv")).drop(columns="gene")
    assert table.value_counts().to_dict() == {
        ("up", "pattern", 0, 2, 4, 0, 2, 4): 3,
        ("level", "constant", 3, 3, 3, 3, 3, 3): 2,
        ("mixed", "dissimilar", 0, 2, 4, 4, 2, 0): 1,
    }
    assert (
        "is the input" in run_command("simulate --profiles custom.csv --force -o custom.csv").stderr
    )


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("simulate -o x.tsv", "--scenario"),
        ("simulate --scenario 1 --sizes 5,6 -o x.tsv", "each of the 23 groups"),
        ("simulate --scenario 1 --replicates 2 -o x.tsv", "requires --profiles"),
        ("study scenarios -o x --weights half", "half"),
        ("study scenarios -o x --scenarios S40", "S1 to S32"),
    ],
)
def test_usage_error_exits_with_status_2_and_writes_no_output(
    run_command, tmp_path, command_line, message
):
    outcome = run_command(command_line)
    assert (outcome.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in outcome.stderr
