"""One table and sample sheet give the same clusters in every supported format."""

import gzip
import sys

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import genecourse as gc

IDS = ["NA", "007", "mt-Co1", "8-Sep", "Café", "=1+1", *(f"g{row}" for row in range(54))]
DESIGN = [(c, t, r) for c in ("wt", "ko") for t in (0.0, 0.5, 12.0) for r in (1, 2)]
SHEET = pd.DataFrame(DESIGN, columns=["strain", "time", "replicate"])
SHEET.insert(0, "sample", [f"GSM{100 + column}" for column in range(len(DESIGN))])
NAMES = [f"{c}_{t:g}h_rep{r}" for c, t, r in DESIGN]


def simulate_table():
    rng = np.random.default_rng(0)
    shapes = rng.normal(0, 2, (4, 6)).repeat(2, axis=1)
    values = (shapes[np.arange(len(IDS)) % 4] + rng.normal(0, 0.3, (len(IDS), 12))).round(2)
    values[rng.random(values.shape) < 0.02] = np.nan
    return pd.DataFrame(values, pd.Index(IDS, name="gene"), SHEET["sample"].tolist())


TABLE = simulate_table()


def make_text_writer(encoding="utf-8", transform=str, compress=bytes, **csv_options):
    def write_frame(frame, path):
        path.write_bytes(
            compress(transform(frame.to_csv(index=False, **csv_options)).encode(encoding))
        )

    return write_frame


WRITERS = {
    "csv": make_text_writer(),
    "tabs": make_text_writer(sep="\t", na_rep="NA"),
    "bars": make_text_writer(sep="|", na_rep="#N/A"),
    "spaces": make_text_writer(sep=" ", na_rep="NaN"),
    "decimal commas": make_text_writer(sep=";", decimal=","),
    "quoted decimal commas": make_text_writer(decimal=","),
    "gzip": make_text_writer(compress=gzip.compress),
    "bom": make_text_writer("utf-8-sig"),
    "windows": make_text_writer("cp1252", lineterminator="\r\n"),
    "utf-16": make_text_writer("utf-16", sep="\t"),
    "cr": make_text_writer(lineterminator="\r"),
    "title": make_text_writer(transform=lambda body: f"Table S1. Heat shock, all of it\n\n{body}"),
    "empty rows": make_text_writer(transform=lambda body: body.replace("\n", "\n\n,,,\n")),
    "empty columns": make_text_writer(
        transform=lambda body: "".join(f",{line},,\n" for line in body.splitlines())
    ),
    "short header": make_text_writer(transform=lambda body: body.partition(",")[2]),
    "reversed columns": lambda frame, path: frame.iloc[:, ::-1].to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(
        path,
        index=False,
        engine="xlsxwriter",
        engine_kwargs={"options": {"strings_to_formulas": False}},
    ),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


def compute_assignments(table, samples=None, **options):
    genes = gc.cluster(gc.read(table, samples, **options), k=4, impute="row-mean").genes
    return genes[["gene", "status", "cluster", "n_missing"]].astype(str).to_numpy().tolist()


@pytest.fixture(scope="module")
def expected():
    assignments = compute_assignments(TABLE, SHEET)
    assert [row[0] for row in assignments] == IDS
    assert len({row[2] for row in assignments}) >= 4
    return assignments


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_file_format_does_not_change_clusters(write, tmp_path, expected):
    write(TABLE.reset_index(), table := tmp_path / "table.xlsx")
    write(SHEET[::-1], sheet := tmp_path / "sheet.xlsx")
    assert compute_assignments(table, sheet) == expected


def test_annotation_columns_do_not_change_clusters(expected):
    table = TABLE.reset_index().iloc[:, [1, 2, 0, *range(3, 13)]]
    table.insert(5, "tm_score", np.linspace(0, 1, len(IDS)))
    table.insert(0, "Length", 1000)
    assert compute_assignments(table, SHEET) == expected
    assert (
        compute_assignments(table.rename(columns=dict(zip(TABLE, NAMES, strict=True)))) == expected
    )


def test_sample_sheet_in_same_workbook(tmp_path, expected):
    options = {"options": {"strings_to_formulas": False}}
    with pd.ExcelWriter(
        path := tmp_path / "a.xlsx", "xlsxwriter", engine_kwargs=options
    ) as workbook:
        SHEET.to_excel(workbook, sheet_name="design", index=False)
        TABLE.to_excel(workbook, sheet_name="values")
    assert compute_assignments(path, path) == expected


def test_long_tables_give_same_clusters(tmp_path, expected):
    long_table = TABLE.reset_index().melt("gene", var_name="sample")
    long_table.to_csv(tmp_path / "without_design.csv", index=False)
    assert compute_assignments(tmp_path / "without_design.csv", SHEET) == expected
    long_table.merge(SHEET).drop(columns="sample").to_csv(tmp_path / "with_design.csv", index=False)
    assert compute_assignments(tmp_path / "with_design.csv") == expected


def test_per_sample_and_per_replicate_files_give_same_clusters(tmp_path, expected):
    for index, sample in enumerate(TABLE):
        rows = TABLE[sample].sample(frac=1, random_state=index) if index else TABLE[sample]
        rows.rename("value").to_csv(tmp_path / f"{sample}.csv")
    assert compute_assignments(sorted(tmp_path.glob("GSM*")), SHEET) == expected
    for start in (0, 1):
        names = [name.rpartition("_")[0] for name in NAMES[start::2]]
        TABLE.iloc[:, start::2].set_axis(names, axis=1).to_csv(tmp_path / f"rep{start + 1}.csv")
    assert compute_assignments(sorted(tmp_path.glob("rep*"))) == expected


def test_polars_frames_give_same_clusters(expected):
    assert (
        compute_assignments(pl.from_pandas(TABLE.reset_index()), pl.from_pandas(SHEET)) == expected
    )
    table = gc.Table.from_values(pl.from_pandas(TABLE.reset_index()))
    pd.testing.assert_frame_equal(table.to_frame(), TABLE)


def test_anndata_and_h5ad_give_same_clusters(tmp_path, expected):
    values = TABLE.to_numpy().T
    data = anndata.AnnData(values, SHEET.set_index("sample"), pd.DataFrame(index=IDS))
    assert compute_assignments(data) == expected
    data.layers["log"], data.X = sparse.csr_matrix(values), np.zeros(values.shape)
    data.write_h5ad(tmp_path / "a.h5ad")
    assert compute_assignments(tmp_path / "a.h5ad", quantity="log") == expected


@pytest.mark.parametrize(
    ("magic", "module", "library"),
    [(b"PAR1", "pyarrow.parquet", "pyarrow"), (b"\x89HDF", "anndata", "anndata")],
)
def test_missing_library_is_named_in_error(write_file, monkeypatch, magic, module, library):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(gc.GenecourseError, match=f"pip install {library}$"):
        gc.read(write_file(magic))
