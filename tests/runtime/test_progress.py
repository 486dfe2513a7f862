"""The delayed progress bar."""

import io

import pytest

from genecourse.runtime import resources


@pytest.mark.parametrize(
    ("is_terminal", "delay", "expect_bar"), [(True, 0, True), (True, 1e9, False), (False, 0, False)]
)
def test_progress_bar_requires_terminal_and_elapsed_delay(
    is_terminal, delay, expect_bar, monkeypatch
):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(resources, "PROGRESS_DELAY_SECONDS", delay)
    with resources.track_progress("Merging", 10) as report_progress:
        report_progress(4)
    assert ("Merging:  40%" in stream.getvalue()) == expect_bar
