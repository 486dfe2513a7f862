"""Test the table writers."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from genecourse.writers.tables import write_frame


def test_workbook_truncates_long_text_and_stores_infinity_as_text(tmp_path):
    frame = pd.DataFrame([["x" * 40_000, -np.inf, 1], [None, 0.1 + 0.2, 2]], columns=list("abb"))
    write_frame(frame, tmp_path / "a.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert list(sheet.values) == [("a", "b", "b"), ("x" * 32_767, "-inf", 1), (None, 0.1 + 0.2, 2)]
    assert (sheet["A2"].number_format, len(frame.iloc[0, 0])) == ("@", 40_000)


@pytest.mark.parametrize("name", ["a.xlsx", "a.tsv", "a.csv.gz"])
def test_failed_write_preserves_existing_file(tmp_path, name):
    resource = pytest.importorskip("resource")
    (tmp_path / name).write_text("old")
    frame = pd.DataFrame(np.random.default_rng(0).random((200_000, 2)))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match=name):
            write_frame(frame, tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
