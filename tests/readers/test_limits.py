"""Size and memory limits of the readers."""

import gzip
import zipfile

import openpyxl
import pandas as pd
import pytest

import genecourse as gc
from genecourse.readers import files
from genecourse.runtime import resources

TABLE = "gene,0h,2h,6h\n" + "x,1,2,3\n" * 100


@pytest.mark.parametrize(
    ("limit", "value", "unit"),
    [
        ("MAX_ROWS", 50, "rows"),
        ("MAX_COLUMNS", 3, "columns"),
        ("MAX_LINE_LENGTH", 10, "characters in a line"),
        ("MAX_BYTES", 500, "bytes, after decompression"),
    ],
)
def test_exceeded_limit_is_named_in_error(write_file, monkeypatch, limit, value, unit):
    monkeypatch.setattr(files, limit, value)
    with pytest.raises(gc.TooLargeError, match=rf"table\.txt exceeds the limit of {value} {unit}"):
        gc.read_table(write_file(gzip.compress(TABLE.encode())))


def test_input_larger_than_available_memory_is_rejected(write_file, monkeypatch):
    monkeypatch.setattr(resources, "get_available_memory", lambda: 10**8)
    with pytest.raises(gc.TooLargeError, match="GB of memory"):
        gc.read_table(write_file(gzip.compress(TABLE.encode() * 10_000) * 20))


def test_distant_worksheet_cell_is_rejected(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["XFD1000000"] = "gene", "oops"
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(gc.TooLargeError, match="row 1,000,000 and column 16,384"):
        gc.read_table(tmp_path / "a.xlsx")


def test_million_rows_are_within_limits(write_file):
    assert gc.read(write_file("gene,0h,2h\n" + "x,1,2\n" * 10**6)).values.shape == (10**6, 2)


def test_distant_cell_is_found_despite_declared_dimensions(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["DKK30000"] = "gene", "x"
    workbook.save(tmp_path / "a.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as source,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"A1:DKK30000", b"A1:B2"))
    with pytest.raises(gc.TooLargeError, match="row 30,000 and column 3,001"):
        gc.read_table(tmp_path / "b.xlsx")


def test_repeated_parquet_text_counts_at_its_expanded_size(tmp_path, monkeypatch):
    frame = pd.DataFrame({"gene": "a", "description": "x" * 1000, "0h": range(1000), "6h": 1})
    frame.to_parquet(tmp_path / "a.parquet")
    assert gc.read_table(tmp_path / "a.parquet").annotations["description"][999] == "x" * 1000
    monkeypatch.setattr(files, "MAX_BYTES", 500_000)
    with pytest.raises(gc.TooLargeError, match="500,000 bytes"):
        gc.read_table(tmp_path / "a.parquet")
