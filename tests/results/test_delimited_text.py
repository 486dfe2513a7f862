"""Delimited text, compared with the pandas writer and the csv module's reader."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from genecourse.results import delimited_text
from genecourse.results.contrasts import ContrastMatrices


@pytest.mark.parametrize(("name", "separator"), [("a.tsv", "\t"), ("a.CSV.gz", ",")])
def test_every_column_dtype_matches_pandas(tmp_path, monkeypatch, name, separator):
    monkeypatch.setattr(delimited_text, "_CELLS_PER_CHUNK", 20)
    table = pd.DataFrame(
        {
            'a, "b"\tc': ["null", "x,y", 'a"b', "a\tb", None],
            "missing": [np.nan, 0.1, np.nan, 1 / 3, np.nan],
            "floats": [np.nan, -2.0, 1e15, 0.0, np.nan],
            "integers": [1, 2, 3, 4, 2**62 + 1],
            "float32": np.array([0.1, 1, 2, 3, np.nan], np.float32),
            "infinite": [np.inf, -np.inf, np.nan, 1, 2],
            "nullable": pd.array([1, None, 3, 4, 5], "Int64"),
            "flag": [True, False, True, True, False],
            "category": pd.Categorical(["a", None, "b", "a", "a"]),
        }
    )
    for rows in (table, table[:0]):
        delimited_text.write_delimited_text(rows, tmp_path / name)
        written = (tmp_path / name).read_bytes()
        written = gzip.decompress(written) if name.endswith(".gz") else written
        assert written.decode() == rows.to_csv(sep=separator, index=False, lineterminator="\n")


@given(st.lists(st.tuples(st.text(st.characters(codec="utf-8")), st.floats(), st.floats())))
def test_text_and_floats_round_trip(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    delimited_text.write_delimited_text(pd.DataFrame(rows, columns=["gene", "x", "x"]), path)
    header, *cells = csv.reader(io.StringIO(path.read_bytes().decode(), newline=""))
    assert header == ["gene", "x", "x"]
    assert repr([(gene, float(x or "nan"), float(y or "nan")) for gene, x, y in cells]) == repr(
        rows
    )


@pytest.mark.parametrize("has_bound", [False, True])
@pytest.mark.parametrize(("gene_count", "contrast_count"), [(6, 3), (1, 1), (0, 3), (6, 0)])
def test_contrast_table_matches_its_frame(
    tmp_path, monkeypatch, has_bound, gene_count, contrast_count
):
    monkeypatch.setattr(delimited_text, "_PRODUCT_ROWS_PER_CHUNK", 4)
    genes = pd.Series(["untested", 'a"b', "a\tb", "100%b", "null", "{}],[α", "null"])
    definitions = pd.DataFrame(
        {"condition": ["5% salt", "", 'x"'], "time": [0.5, 1, 2], "versus": "baseline"}
    )
    shape = (gene_count, contrast_count)
    estimates = np.resize(np.array([0.3, np.nan, -12.3456, 0], np.float32), shape)
    p_values = np.resize([1.234e-300, np.nan, 1, 0.05, 0], shape)
    contrasts = ContrastMatrices(
        rows=np.arange(gene_count) + 1,
        definitions=definitions[:contrast_count],
        log2_fold_change=estimates,
        standard_error=np.abs(estimates),
        p_value=p_values,
        adjusted_p=p_values,
        bound=np.resize(np.array([0, 1, 2, 0], np.int8), shape) if has_bound else None,
    )
    contrasts.write_table(genes, tmp_path / "actual.tsv")
    frame = contrasts.to_frame(genes)
    assert frame.shape == contrasts.table_shape
    delimited_text.write_delimited_text(frame, tmp_path / "expected.tsv")
    text = (tmp_path / "actual.tsv").read_text()
    assert text == (tmp_path / "expected.tsv").read_text()
    assert ("\t0.3\t0.3\t1.234e-300" in text) == bool(estimates.size)
