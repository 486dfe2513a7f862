"""Check that finished work survives closed pipes, read-only directories and unusual paths."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import genecourse as gc
from genecourse.cli.main import program
from genecourse.runtime.atomic_write import OutputKind, open_output

TABLE = "gene\t0h\t6h\na\t0.5\t1\nb\t0\t2\nc\t9\t1\nd\t9\t0\n"
CLUSTER_OPTIONS = ("--method", "cgr", "-k", "2")
requires_permissions = pytest.mark.skipif(
    os.name != "posix" or os.geteuid() == 0, reason="File modes are not enforced."
)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(*arguments, **settings):
    return CliRunner().invoke(program, arguments, catch_exceptions=False, **settings)


def test_result_is_written_after_the_pipes_close():
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-m", "genecourse", "cluster", "-", *CLUSTER_OPTIONS]
    with os.fdopen(write_end, "wb") as pipe:
        subprocess.run(
            [*command, "--no-report", "-o", "out"],
            input=TABLE.encode(),
            stdout=pipe,
            stderr=pipe,
            check=True,
        )
    assert gc.load("out").genes["gene"].tolist() == list("abcd")


def test_impute_is_a_filter():
    invocation = invoke(
        "impute", "-", "-o", "-", "--method", "knn", "-k", "1", input=TABLE + "e\t0.4\t\n"
    )
    frame = pd.read_csv(io.StringIO(invocation.stdout), sep="\t", index_col="gene")
    assert frame["6h"].tolist() == [1, 2, 1, 0, 1]
    assert "Imputed 1 missing value" in invocation.stderr
    assert not Path("-").exists()


def test_sample_sheet_goes_to_standard_output():
    invocation = invoke("inspect", "-", "--write-samples", "-", input=TABLE)
    assert pd.read_csv(io.StringIO(invocation.stdout), sep="\t")["time"].tolist() == ["0h", "6h"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("-o", "-"), "cannot go to standard output"), (("-", "-o", "out"), "for one input only")],
)
def test_invalid_use_of_dash_is_an_error(arguments, message):
    invocation = invoke("cluster", "-", *arguments, input=TABLE)
    assert invocation.exit_code != 0
    assert message in invocation.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems require Unicode file names.")
def test_paths_may_contain_undecodable_bytes():
    table, sheet, sets, output = (
        os.fsdecode(b"caf\xe9" + end) for end in (b".a", b".b", b".c", b"")
    )
    Path(table).write_text(TABLE)
    Path(sheet).write_text("sample,time\n0h,0\n6h,6\n")
    Path(sets).write_text("one\t\ta\tb\ntwo\t\tc\td\n")
    options = ("--samples", sheet, "--gene-sets", sets, *CLUSTER_OPTIONS)
    for arguments in (("cluster", table, *options, "-o", output), ("export", output)):
        subprocess.run([sys.executable, "-m", "genecourse", *arguments], check=True)
    assert Path(output, "report.html").exists()
    assert Path(output, "exports", "clusters.xlsx").exists()


def write_result(text):
    with open_output("out", OutputKind.RESULT) as directory:
        (directory / "figures").mkdir()
        (directory / "figures" / "overview.svg").write_text(text)


@requires_permissions
def test_read_only_user_directory_moves_into_the_new_result():
    write_result("old")
    (notes := Path("out/notes")).mkdir()
    (notes / "a.txt").write_text("mine")
    notes.chmod(0o555)
    write_result("new")
    assert [path.name for path in Path().iterdir()] == ["out"]
    assert Path("out/figures/overview.svg").read_text() == "new"
    assert ((notes / "a.txt").read_text(), notes.stat().st_mode & 0o777) == ("mine", 0o555)


@requires_permissions
def test_read_only_output_directory_is_rejected_in_advance():
    write_result("old")
    Path("out/figures").chmod(0o555)
    with pytest.raises(gc.InputError, match="figures is read-only"):
        write_result("new")
    assert [path.name for path in Path().iterdir()] == ["out"]
    assert Path("out/figures/overview.svg").read_text() == "old"


def test_transcripts_from_standard_input_are_summed(tmp_path):
    (mapping := tmp_path / "map.csv").write_text("a,A\nb,A\nc,C\nd,D\n")
    options = ("--tx2gene", str(mapping), "--no-report", *CLUSTER_OPTIONS)
    assert invoke("cluster", "-", *options, "-o", "out", input=TABLE).exit_code == 0
    result = gc.load("out")
    assert result.values.tolist() == [[0.5, 3], [9, 1], [9, 0]]
    assert result.command.startswith("genecourse cluster - ")
    assert "--tx2gene map.csv" in result.command
    assert str(tmp_path) not in Path("out/run.json").read_text()
