"""Variants of text tables and workbooks, and the errors for invalid ones."""

import bz2
import gzip
import lzma
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import genecourse as gc
from genecourse.readers import parsers
from genecourse.writers.tables import write_table

NAN = np.nan
CSV = "gene,0h,2h,6h\nCafé,1.5,-2,3\n007,4,,6.25\nNA,7,8.5,1234.5\n"
EXPECTED_VALUES = [[1.5, -2, 3], [4, NAN, 6.25], [7, 8.5, 1234.5]]
DECIMAL_COMMA_CSV = CSV.replace(",", ";").replace(".", ",")


@pytest.fixture
def read_content(tmp_path):
    """Return a function that writes `content` to table.txt and reads it as a table."""

    def read_content(content, **options):
        path = tmp_path / "table.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return gc.read_table(path, **options)

    return read_content


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


EQUIVALENT_TABLES = {
    "clean": CSV,
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "spaces": CSV.replace(",,", ",NA,").replace(",", "   "),
    "padded": CSV.replace(",", " , "),
    "decimal commas": DECIMAL_COMMA_CSV,
    "quoted decimal commas": '"' + DECIMAL_COMMA_CSV.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands points": DECIMAL_COMMA_CSV.replace("1234", "1.234"),
    "thousands spaces": DECIMAL_COMMA_CSV.replace("1234", "1\xa0234"),
    "thousands commas": CSV.replace("1234.5", '"1,234.5"'),
    "typographic minus": CSV.replace("-", "−"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "bom": CSV.encode("utf-8-sig"),
    "windows": CSV.encode("cp1252"),
    "utf-16": CSV.encode("utf-16"),
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
    "title": "Table S2. Expression, by time\n\n" + CSV,
    "padded title": "Table S2,,,\nExported:,2024-01-02,,\n" + CSV,
    "comments": "# made by, a, tool, v2\n# on Monday\n" + CSV + "# the end\n",
    "commented header": "#" + CSV,
    "footnote": CSV + "\nValues are log2 ratios.\n",
    "totals": CSV + "Total,12.5,6.5,1243.75\n",
    "empty rows": CSV.replace("\n", "\n\n,,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CSV.splitlines()),
    "trailing separator on rows only": CSV.replace("\n", ",\n").replace("6h,", "6h"),
    "short header": CSV.removeprefix("gene,"),
    "short header, padded": CSV.removeprefix("gene,").replace("6h", "6h,"),
    "empty corner": CSV.removeprefix("gene"),
    "units row": CSV.replace("6h\n", "6h\n,TPM,TPM,TPM\n"),
    "dashes for units": CSV.replace("6h\n", "6h\n-,-,-,-\n"),
    "time in the corner": CSV.replace("gene", "Time"),
    "sample in the corner": CSV.replace("gene", "sample"),
    "ids last": "".join("{2},{0}\n".format(*line.partition(",")) for line in CSV.splitlines()),
    "row numbers": ",gene,0h,2h,6h\n"
    + "".join(f"{n},{line}\n" for n, line in enumerate(CSV.splitlines()[1:])),
    **{f"missing as {na}": CSV.replace(",,", f",{na},") for na in ("NA", "nan", "#N/A", "-")},
}


@pytest.mark.parametrize("content", EQUIVALENT_TABLES.values(), ids=EQUIVALENT_TABLES)
def test_equivalent_files_give_same_table(read_content, content):
    table = read_content(content)
    assert list(table.genes) == ["Café", "007", "NA"]
    assert table.samples == ("0h", "2h", "6h")
    np.testing.assert_array_equal(table.values, EXPECTED_VALUES)


INVALID_TABLES = [
    ("gene,0h,6h\na,1,2\n\nb,3,n.d.\nc,4,5\n", 'line 4, column "6h": "n.d." is not .*--na "n.d."'),
    ("gene,0h,6h\na,1,n.d.\nb,3,n.d.\nc,4,n.d.\n", 'line 2, column "6h": "n.d."'),
    ("gene,0h,6h\na,n.d.,n.d.\nb,3,4\nc,4,5\n", 'line 2, column "0h": "n.d."'),
    ("gene,wt,ko\na,1,<0.5\nb,3,<0.1\n", 'line 2, column "ko": "<0.5"'),
    ("gene,0h,6h\na,1,2\nb,-Inf,3\n", 'line 3, column "0h": "-inf" is infinite'),
    ("gene,0h,6h\na,1,2\nb,1e999,3\n", 'line 3, column "0h": '),
    ("gene,0h,6h\na,1,2,9\nb,3,4\nc,5,6\n", "line 2 has 4 cells, but the header has 3"),
    ("gene,0h,6h\na,1,2\nb,3,4,9\n", "line 3 has 4 cells"),
    ("gene,0h,6h\na,1,2,9\nb,3,4,9\n", "line 2 has 4 cells"),
    ("gene,0h,6h,\na,1,2,\nb,3,4,9\nc,5,6,\n", "line 3 has a value in a column with no name"),
    ('gene,0h,6h\n"a,1,2\nb,3,4\n', "line 2: a quote"),
    ('gene,0h,6h\n"a,1,2\nb,3,4\nc",5,6\n', "line 2: a quote"),
    (
        'gene,0h,6h\na,"1,234",567\nb,3,4\n',
        '"1,234" may contain a decimal separator or a thousands',
    ),
    ("gene;0h;6h\na;1.234;567\nb;3;4\n", '"1.234" may contain a decimal separator or a thousands'),
    ("gene\t0h\t6h\na\t1.234\t567\nb\t3\t4\n", '"1.234" may contain a decimal separator'),
    (",0h,6h\na,n.d.,n.d.\nb,3,4\nc,4,5\n", 'line 2, column "0h": "n.d."'),
    ("gene;0h;6h\na;1,5;2,5\nb;3.5;4,5\n", 'line 3, column "0h": "3.5" does not use'),
    ("gene 0h 2h 6h\na 1 2 3\nb 4 6\nc 1 2 3\n", "line 3 has 3 cells"),
    ("YAL001C,0.31,1.27\nYAL002W,3.1,4.7\n", "line 1 contains values instead of column names"),
    ("gene,0h,6h\na,1.5,2\nb,3,-999\n", 'line 3, column "6h": -999 is far below.*--na=-999'),
    ("gene,0,6\na,1,2\nb,3,4\ngene,0,6\nc,5,6\n", "line 4 repeats the header"),
    ("gene,0h,gene,6h\na,1,a,2\nb,3,c,4\nc,5,b,6\n", "line 3 has two different ids"),
    ("gene,0h,6h\n", "no rows"),
    ("gene,0h,6h\na,,\nb,NA,NA\n", "contains no values"),
    ("gene,0h,6h\na,,\nb,,\nc,,\n", "contains no values"),
    ("gene,name\na,b\nc,d\n", "no column of numbers"),
    ("gene\na\nb\n", "only one column"),
    ("sample,time\na,1\nb,2\n", "is a sample sheet"),
    ("", "is empty"),
    ("\n \n", "contains no table"),
    (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81", "is not text"),
    (CSV.encode("utf-16-le"), "--encoding utf-16-le"),
    ("gene,a\nЃ,1\n".encode("cp1251"), "is not text"),
    (gzip.compress(CSV.encode(), mtime=0)[:-12], "truncated"),
    (b"PK\x03\x04 and no more", "cannot be opened as a workbook"),
    (b"PAR1 and no more", "Parquet|pyarrow"),
]


@pytest.mark.parametrize(("content", "message"), INVALID_TABLES)
def test_invalid_input_error_names_file_and_location(read_content, content, message):
    with pytest.raises(gc.GenecourseError, match=f"table.txt.*(?:{message})"):
        read_content(content)


def test_missing_file_raises_input_error(tmp_path):
    with pytest.raises(gc.InputError, match=r"absent\.csv cannot be read"):
        gc.read_table(tmp_path / "absent.csv")


def test_options_resolve_ambiguous_files(read_content):
    assert read_content("gene\ta\tb\nx\t1,234\t567\n", decimal=".").values.tolist() == [[1234, 567]]
    assert read_content("gene\ta\tb\nx\t1,234\t567\n", decimal=",").values.tolist() == [
        [1.234, 567]
    ]
    assert read_content("gene,a,b\nген,1,2\n".encode("cp1251"), encoding="cp1251").genes[0] == "ген"
    assert read_content(CSV.encode("utf-16-le"), encoding="UTF-16-LE").genes[0] == "Café"
    with pytest.raises(gc.InputError, match="not text in utf8"):
        read_content(CSV.encode("cp1252"), encoding="utf8")
    table = read_content("gene,a,b\nx,n.d.,2\ny,3,-999.0\nz,-Inf,1\n", na=["n.d.", -999, "-inf"])
    np.testing.assert_array_equal(table.values, [[NAN, 2], [3, NAN], [NAN, 1]])
    table = read_content(
        "gene,other,a1,a2,b1,b2\nx,y,1,2,3,4\n", id="OTHER", columns="a*", annotation="a2"
    )
    assert (table.genes[0], table.samples, list(table.annotations)) == (
        "y",
        ("a1",),
        ["gene", "a2"],
    )


@pytest.mark.parametrize("option", [{"decimal": ";"}, {"encoding": "klingon"}, {"nas": "x"}])
def test_invalid_options_raise_option_error(read_content, option):
    with pytest.raises(gc.OptionError):
        read_content(CSV, **option)


def test_short_row_is_reported(read_content, caplog):
    table = read_content("gene,0h,2h\na,1,2\n\nb,3\nc,4,\n")
    np.testing.assert_array_equal(table.values, [[1, 2], [3, NAN], [4, NAN]])
    assert "line 4 ends early" in table.notes[0]
    assert caplog.messages == list(table.notes)


def test_line_numbers_count_quoted_line_breaks(read_content):
    content = 'gene,note,0h,2h\na,"two\nlines",1,2\nb,"x, y",3,{}\n'
    assert read_content(content.format(4)).annotations["note"].tolist() == ["two\nlines", "x, y"]
    with pytest.raises(gc.InputError, match="line 4"):
        read_content(content.format("oops"))


def test_unmatched_quotes_in_tsv_do_not_merge_rows(read_content):
    table = read_content('gene\tnote\t0h\t2h\na\t"5 end\t1\t2\nb\tx\t3\t4\nc\t3 end"\t5\t6\n')
    assert table.annotations["note"].tolist() == ['"5 end', "x", '3 end"']


def test_annotation_columns_between_samples(read_content):
    table = read_content("chr,0h,Length,gene_id,2h,tm_score,entrez,6h\n1,1,900,007,2,0.5,0012,3\n")
    assert (table.genes[0], table.samples) == ("007", ("0h", "2h", "6h"))
    assert table.annotations.iloc[0].tolist() == ["1", "900", "0.5", "0012"]


@pytest.mark.parametrize("header", ["gene,0,5,10", ",0,5,10", "0,5,10", "Thing,0,5,10"])
def test_header_of_unitless_times(read_content, header):
    table = read_content(f"{header}\nx,1,2,3\ny,4,5,6\n")
    assert (table.samples, list(table.genes)) == (("0", "5", "10"), ["x", "y"])


@pytest.mark.parametrize("gene", ["SET", "rep", "spoT"])
@pytest.mark.parametrize("cells", ["1.7,0.2,3.1", "NA,NA,NA"])
def test_first_gene_named_like_header_is_kept(read_content, gene, cells):
    table = read_content(f",0h,0h,2h\n{gene},{cells}\ny,4,5,6\nz,7,8,9\n")
    assert (table.samples, list(table.genes)) == (("0h", "0h", "2h"), [gene, "y", "z"])


def test_numeric_ids_and_absent_ids(read_content):
    assert list(read_content("Thing,0h,2h\n01,1,2\n02,3,4\n").genes) == ["01", "02"]
    table = read_content("0h,2h\n11,2\n13,4\n")
    assert (list(table.genes), table.values.tolist()) == (["1", "2"], [[11, 2], [13, 4]])


@pytest.mark.parametrize(
    "header",
    [
        ",WT,,KO,\ngene,0h,2h,0h,2h",
        ",WT,WT,KO,KO\ngene,0h,2h,0h,2h",
        "gene,WT,,KO,\n,0h,2h,0h,2h",
        "strain,WT,WT,KO,KO\ngene,0h,2h,0h,2h",
        "strain,WT,WT,KO,KO\ntime,0h,2h,0h,2h",
    ],
)
def test_multi_row_header_is_merged(read_content, header):
    table = read_content(f"{header}\nx,1,2,3,4\ny,5,6,7,8\n")
    assert table.samples == ("WT 0h", "WT 2h", "KO 0h", "KO 2h")
    assert list(table.genes) == ["x", "y"]


def test_pandas_multiindex_header_is_merged(read_content):
    columns = pd.MultiIndex.from_product([[0, 2], [1, 2]], names=["time", "rep"])
    table = read_content(
        pd.DataFrame(np.eye(4), pd.Index(list("abcd"), name="gene"), columns).to_csv()
    )
    assert (list(table.genes), table.samples[1]) == (list("abcd"), "time 0 rep 2")


def test_column_with_similar_quartiles_stays_sample():
    frame = pd.DataFrame(np.random.default_rng(0).normal(8, 2, (200, 5)), index=range(5, 205))
    frame = frame.set_axis(["resting", "1h", "2h", "4h", "6h"], axis=1).assign(exons=np.arange(200))
    assert gc.read_table(frame).samples == ("resting", "1h", "2h", "4h", "6h")


def test_counts_without_ids_keep_first_sample():
    frame = pd.DataFrame({"ctrl": [5, 0, 7], "heat": [1, 2, 3]})
    assert gc.read_table(frame).samples == ("ctrl", "heat")


def test_chunked_parsing_preserves_values_and_line_numbers(read_content, monkeypatch):
    monkeypatch.setattr(parsers, "_CELLS_PER_CHUNK", 1)
    monkeypatch.setattr(parsers, "_MIN_ROWS_PER_CHUNK", 500)
    values = np.random.default_rng(0).integers(0, 99, (1700, 2)) / 4
    lines = [f"g{row},{a},{b}" for row, (a, b) in enumerate(values)]
    lines[1203], values[1203] = "g1203,−1, NA ", (-1, NAN)
    lines[503], values[503] = "g503,null,2", (NAN, 2)
    np.testing.assert_array_equal(read_content("\n".join(["gene,a,b", *lines])).values, values)
    lines[1601] = "g1601,1,True"
    with pytest.raises(gc.InputError, match='line 1603, column "b"'):
        read_content("\n".join(["gene,a,b", *lines]))
    for row in (500, 1699):
        # These rows are outside the preview, at the start and at the end of a chunk.
        with pytest.raises(gc.InputError, match=f"line {row + 2} has 4 cells"):
            read_content("\n".join(["gene,a,b", *lines[:row], "g,1,2,3", *lines[row + 1 :]]))


def test_workbook_cells_and_sheet_selection(tmp_path):
    rows = [["gene", 0, 0.5], [7, 1, 2], ["007", "3", None], [datetime(2020, 9, 8), 5, 6]]
    other = [rows[0], *([f"g{n}", n, n] for n in range(3))]
    path = save_workbook(
        tmp_path / "a.xlsx", notes=[["Read me"]], data=[[], ["Title"], *rows], b=other
    )
    table = gc.read_table(path)
    assert (list(table.genes), table.samples) == (["7", "007", "8-Sep"], ("0", "0.5"))
    np.testing.assert_array_equal(table.values, [[1, 2], [3, NAN], [5, 6]])
    assert 'To read "b" instead' in table.notes[-1]
    assert gc.read_table(path, sheet="B").genes[0] == gc.read_table(path, sheet=3).genes[0] == "g0"
    with pytest.raises(gc.InputError, match=r'no sheet "c".*"notes", "data", "b"'):
        gc.read_table(path, sheet="c")


def test_error_in_largest_worksheet_does_not_fall_back(tmp_path):
    main = [["gene", "0h", "2h"], *([f"g{n}", n, n] for n in range(9)), ["x", 1, "oops"]]
    path = save_workbook(tmp_path / "a.xlsx", main=main, other=main[:9])
    with pytest.raises(gc.InputError, match='sheet "main", row 11, column "2h"'):
        gc.read_table(path)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.xlsx", "out.parquet"])
def test_table_round_trips_through_write_table(read_content, tmp_path, name):
    content = "0h,gene,note,2h,spacer\n1.5,007,=1+1,,\n2.5,007,NA,4.25,\n"
    table = read_content(content)
    write_table(table, tmp_path / name)
    reloaded = gc.read_table(tmp_path / name)
    assert reloaded.layout == table.layout
    pd.testing.assert_frame_equal(reloaded.to_frame(), table.to_frame())
    pd.testing.assert_frame_equal(reloaded.annotations, table.annotations)
    assert name != "out.csv" or (tmp_path / name).read_text() == content


IDS = st.sampled_from(["NA", "007", "1e3", "mt-Co1", "8-Sep", "#N/A", "=1+1", "TRUE", 'a"b', "a;b"])
LETTERS = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=6)


@given(
    ids=st.lists(IDS | LETTERS.map("g{}".format), min_size=2, max_size=8),
    separator=st.sampled_from(",\t;|"),
    decimal=st.sampled_from(".,"),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    seed=st.integers(0, 99),
)
@settings(max_examples=150)
def test_pandas_csv_is_read_exactly(
    tmp_path_factory, ids, separator, decimal, line_ending, encoding, seed
):
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 50, (len(ids), 3)).round(2)
    values[1:][rng.random(values[1:].shape) < 0.2] = NAN
    frame = pd.DataFrame(values, pd.Index(ids, name="gene"), ["0h", "1h", "1h"])
    path = tmp_path_factory.getbasetemp() / "written.txt"
    text = frame.to_csv(sep=separator, decimal=decimal, lineterminator=line_ending)
    path.write_bytes(text.encode(encoding))
    table = gc.read_table(path)
    assert (list(table.genes), table.samples) == (ids, ("0h", "1h", "1h"))
    np.testing.assert_array_equal(table.values, values)


CELL_FRAGMENTS = [
    *["gene", "time", "rep", "sample", "value", "0h", "2h", "1", "2.5", "3,5", "NA", "x", "é"],
    *["inf", "Total", "GID", "EWEIGHT", "GWEIGHT", "#", '"', " ", "#1.2", "#1.3", "^SAMPLE = a"],
    *["!Series_title", "!series_matrix_table_begin", "!series_matrix_table_end"],
    *["", "", "1", "2", "x"],
]


@given(
    rows=st.lists(st.lists(st.sampled_from(CELL_FRAGMENTS), max_size=5), max_size=7),
    separator=st.sampled_from(",\t; "),
    noise=st.just(b"") | st.just(b"") | st.binary(max_size=4),
)
@settings(max_examples=400)
def test_arbitrary_file_gives_table_or_error(tmp_path_factory, rows, separator, noise):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes("\n".join(map(separator.join, rows)).encode() + noise)
    for reader in (gc.read_table, gc.read):
        try:
            assert not np.isinf(reader(path).values).any()
        except gc.GenecourseError as error:
            assert "any.txt" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("sheet_names", "replicates", "sheet"),
    [
        (("WT", "KO"), (1, 1), None),
        (("mock", "LPS"), (1, 2), None),
        (("heat", "cold"), (1, 1), ["heat", "cold"]),
        (("heat", "cold"), (1, 2), [1, 2]),
    ],
)
def test_worksheets_per_condition_are_joined(tmp_path, sheet_names, replicates, sheet):
    sheets = {
        sheet_name: [["gene", f"0h_r{r}", f"6h_r{r}"], ["a", 1, 2 + index], ["b", 3, 4]]
        for index, (sheet_name, r) in enumerate(zip(sheet_names, replicates, strict=True))
    }
    course = gc.read(save_workbook(tmp_path / "a.xlsx", **sheets), sheet=sheet)
    assert course.design.conditions == (
        sheet_names[0],
        sheet_names[0],
        sheet_names[1],
        sheet_names[1],
    )
    assert course.values[0].tolist() == [1, 2, 1, 3]


@pytest.mark.parametrize("sheet_names", [("heat", "cold"), ("WT", "WT TPM")])
def test_unrelated_worksheets_are_not_joined_by_default(tmp_path, sheet_names):
    rows = [["gene", "0h", "6h"], ["a", 1, 2], ["b", 3, 4]]
    table = gc.read_table(save_workbook(tmp_path / "a.xlsx", **dict.fromkeys(sheet_names, rows)))
    assert table.samples == ("0h", "6h")
    assert f'--sheet "{sheet_names[0]}" --sheet "{sheet_names[1]}"' in table.notes[-1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"X\n\0\0\0\3\0\4\2\2", mtime=0), "R data file.*readRDS.*write.csv"),
        (gzip.compress(b"RDX3\nX\n\0\0\0\3", mtime=0), r"R data file.*load\(.*write.csv"),
        (b"\x80\x05\x95\0", "pickle"),
        (b"ARROW1\0\0", "Feather"),
    ],
    ids=["rds", "RData", "pickle", "feather"],
)
def test_unsupported_formats_are_identified(write_file, content, message):
    with pytest.raises(gc.InputError, match=message):
        gc.read_table(write_file(content))
