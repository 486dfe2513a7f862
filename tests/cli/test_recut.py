"""The `recut` command."""

import pytest
from click.testing import CliRunner

import genecourse as gc
from genecourse.cli.main import program


def run_recut(*arguments):
    return CliRunner().invoke(program, ["recut", "--no-report", *map(str, arguments)])


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (["-k", 5], {"k": 5}),
        (["--split", 2], {"split": 2}),
        (["--split", 2, "--split", 1], {"split": [1, 2]}),
        (["--merge", "1, 3"], {"merge": [1, 3]}),
    ],
)
def test_output_matches_library(data_directory, tmp_path, arguments, options):
    outcome = run_recut(data_directory / "format1", *arguments, "-o", tmp_path / "out")
    assert outcome.exit_code == 0, outcome.output
    assert gc.load(tmp_path / "out").genes.equals(
        gc.recut(data_directory / "format1", **options).genes
    )


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "exactly one"),
        (["--merge", "a,b"], 2, "not a valid integer"),
        (["--merge", "1,2", "--merge", "2,3"], 2, "two of the groups"),
        (["-k", 2, "--gene-sets", "a.gmt", "--gene-sets", "b.gmt"], 2, "takes one file"),
        (["--split", 9], 1, "1 to 3"),
    ],
)
def test_invalid_option_writes_no_output(data_directory, tmp_path, arguments, status, message):
    outcome = run_recut(data_directory / "format1", *arguments, "-o", tmp_path / "out")
    assert outcome.exit_code == status
    assert message in outcome.stderr
    assert not list(tmp_path.iterdir())
