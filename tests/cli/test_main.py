"""Help, encoding, error handling and exit statuses, and the `simulate` command."""

import logging
import subprocess
import sys
import warnings

import click
import pandas as pd
import pytest
from click.testing import CliRunner

import genecourse as gc
from genecourse.cli import study
from genecourse.cli.main import COMMAND_MODULES, program


def run_command(*arguments):
    return CliRunner().invoke(program, [str(argument) for argument in arguments])


def test_unencodable_gene_name_is_escaped(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("gene,0h,2h\nTNF-β,1,2\nb,3,4\n", encoding="utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [sys.executable, "-m", "genecourse", "inspect", tmp_path / "a.csv"]
    assert rb"TNF-\u03b2" in subprocess.run(command, capture_output=True, check=True).stdout


def test_help_does_not_import_numerical_libraries():
    script = (
        "import sys\n"
        "from genecourse.cli.main import program\n"
        "for command in sys.argv[1:]:\n"
        "    program.main([*command.split(), '--help'], standalone_mode=False)\n"
        "sys.exit(' '.join({'numba', 'numpy', 'pandas', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    commands = ["", *COMMAND_MODULES, "study scenarios", "study missing"]
    outcome = subprocess.run(
        [sys.executable, "-c", script, *commands], capture_output=True, text=True
    )
    assert (outcome.returncode, outcome.stderr) == (0, "")
    program_help = outcome.stdout.split("Usage:")[1]
    assert all(name in program_help for name in COMMAND_MODULES)


@pytest.mark.parametrize("name", COMMAND_MODULES)
def test_help_shows_examples_before_options(name):
    assert (
        f"genecourse {name}"
        in run_command(name, "--help").stdout.split("Options:")[0].split("\n", 1)[1]
    )


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (gc.InputError("a.tsv, line 2: bad."), 1, "Error: a.tsv, line 2: bad."),
        (gc.TooLargeError("Too large."), 1, "Error: Too large."),
        (PermissionError(13, "Permission denied", "a.tsv"), 1, "Error: a.tsv: Permission denied."),
        (gc.OptionError("Bad option."), 2, "Error: Bad option."),
        (KeyboardInterrupt(), 130, "Interrupted."),
    ],
)
def test_expected_error_gives_one_message_and_exit_status(monkeypatch, error, status, message):
    def raise_error():
        logging.getLogger("genecourse.any").info("Working.")
        warnings.warn("Take care.", gc.GenecourseWarning, stacklevel=1)
        raise error

    monkeypatch.setattr(
        study, "run_simulate_command", click.Command("simulate", callback=raise_error)
    )
    outcome = run_command("simulate")
    assert (outcome.exit_code, outcome.stdout) == (status, "")
    assert outcome.stderr.splitlines() == ["Working.", "Warning: Take care.", message]


@pytest.mark.parametrize(("suffix", "separator"), [(".tsv", "\t"), (".csv.gz", ",")])
def test_simulate_writes_data_and_truth_tables(tmp_path, suffix, separator):
    arguments = ("simulate", "--scenario", "S9", "--seed", 4, "-o", tmp_path / f"s9{suffix}")
    assert run_command(*arguments).exit_code == 0
    course, truth = gc.simulate("S9", 4)
    table = pd.read_csv(tmp_path / f"s9{suffix}", sep=separator, index_col=0)
    pd.testing.assert_frame_equal(table, course.table.to_frame(), atol=1e-6)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / f"s9.truth{suffix}", sep=separator), truth)
    assert run_command(*arguments).exit_code == 0
    (tmp_path / f"s9{suffix}").write_text("user table")
    assert "--force" in run_command(*arguments).stderr
    assert run_command(*arguments, "--force").exit_code == 0
