"""Check the examples, commands and links in the documentation."""

import doctest
import re
import runpy
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import genecourse as gc
from genecourse.cli.main import program

ROOT = Path(__file__).parents[1]
REFERENCE_PAGE = ROOT / "docs" / "reference.md"
PAGES = [
    *(ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")),
    *sorted((ROOT / "docs").glob("*.md")),
]
# The reference's examples already run as the doctests of src/.
DOCTEST_PAGES = [
    page for page in PAGES if page != REFERENCE_PAGE and ">>>" in page.read_text("utf-8")
]
SHELL_LANGUAGES = ("sh", "bash", "console")


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def extract_code_blocks(page):
    """Return the language and the code of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def parse_commands(script):
    """Yield the arguments of each genecourse command in a shell script."""
    for line in script.replace("\\\n", " ").splitlines():
        if (command := line.removeprefix("$ ")).startswith("genecourse "):
            yield shlex.split(command, comments=True)[1:]


def extract_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages(DOCTEST_PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    """Python examples run in page order, interleaved with the tutorial's shell commands."""
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    namespace = {}
    for language, code in extract_code_blocks(page):
        if language not in SHELL_LANGUAGES:
            test = doctest.DocTestParser().get_doctest(code, namespace, page.name, str(page), 0)
            assert runner.run(test, clear_globs=False).failed == 0
            namespace = test.globs
        elif page.name == "tutorial.md":
            for arguments in parse_commands(code):
                invocation = CliRunner().invoke(program, arguments, catch_exceptions=False)
                assert invocation.exit_code == 0, invocation.output
    assert runner.tries > 0


@parametrize_pages(PAGES)
def test_commands_and_options_exist(page):
    blocks = extract_code_blocks(page)
    script = "".join(code for language, code in blocks if language in SHELL_LANGUAGES)
    for arguments in parse_commands(script):
        command, context = program, program.make_context("genecourse", [], resilient_parsing=True)
        while hasattr(command, "get_command") and not arguments[0].startswith("-"):
            command = command.get_command(context, arguments.pop(0))
        valid_flags = {flag for option in command.get_params(context) for flag in option.opts}
        assert {flag for flag in arguments if re.match(r"--?[a-z]", flag)} <= valid_flags


@parametrize_pages(PAGES)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    for target, anchor in links:
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            assert anchor in extract_anchors(target_path)


def test_reference_is_current():
    build_reference = runpy.run_path(str(ROOT / "docs" / "build_reference.py"))["build_reference"]
    assert REFERENCE_PAGE.read_text("utf-8") == build_reference(), "Run `make reference`."


def test_reference_lists_every_public_name():
    documented_names = re.findall(r"^### `gc\.(\w+)`", REFERENCE_PAGE.read_text("utf-8"), re.M)
    assert set(documented_names) == set(gc.__all__) - {"__version__"}, (
        "Update NAMES_BY_TOPIC in docs/build_reference.py, and run `make reference`."
    )


@pytest.mark.parametrize("page_name", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_source_paths_exist(page_name):
    paths = re.findall(r"`([\w/]+/\w+\.py)`", (ROOT / page_name).read_text("utf-8"))
    assert paths
    for path in paths:
        assert (ROOT / path).exists() or (ROOT / "src" / "genecourse" / path).exists(), path
