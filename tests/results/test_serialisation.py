"""Saving and loading a result directory."""

import dataclasses
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import genecourse as gc
from genecourse.results.archive import read_archive, write_archive

IDS = ["NA", "007", "", " a ", "1e5", "a\tb", 'say "x"', "line\nbreak", "é", "dup", "dup", "\r"]


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(len(IDS), 6))
    values[0] = np.nan
    values[1, 2] = np.nan
    annotations = pd.DataFrame(
        {
            "symbol": IDS[::-1],
            "cluster": np.arange(len(IDS)),
            "type": pd.Categorical(["b", "a", None] * 4, ["b", "a", "unused"], ordered=True),
            "length": pd.array([1, None, 3] * 4, dtype="Int64"),
            "score": rng.random(len(IDS)),
        }
    )
    table = gc.Table(values, pd.Index(IDS), tuple("abcdef"), annotations)
    course = gc.TimeCourse(
        table,
        [0, 1, 2] * 2,
        ["01"] * 3 + ["NA"] * 3,
        covariates={"sex": "fffmmm"},
        time_labels={0.0: "E15", 1.0: "P0", 2.0: "P3"},
    )
    result = gc.cluster(course, k=3, method="cgr", impute="row-mean")
    return gc.enrich(result, {"set": IDS[1:7]})


def test_save_and_load_round_trip(result, tmp_path):
    loaded = gc.load(result.save(tmp_path / "out"))
    for name in ("genes", "clusters", "profiles", "validation", "samples", "enrichment"):
        pd.testing.assert_frame_equal(
            getattr(loaded, name), getattr(result, name), check_exact=True
        )
    pd.testing.assert_frame_equal(loaded.gene_sets.terms, result.gene_sets.terms)
    pd.testing.assert_frame_equal(loaded.gene_sets.genes, result.gene_sets.genes)
    for name in ("values", "filled", "tree"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(result, name))
    for name in ("k", "settings", "choice", "notes", "methods", "annotation_columns"):
        assert getattr(loaded, name) == getattr(result, name)
    assert loaded.design.describe() == result.design.describe()
    assert loaded.design.covariates == result.design.covariates
    np.testing.assert_array_equal(loaded.gene_sets.members, result.gene_sets.members)
    assert loaded.embedding is loaded.noise_model is loaded.refinement is None


def test_text_tables_have_documented_columns(result, tmp_path):
    output_directory = result.save(tmp_path / "out")
    genes = pd.read_csv(output_directory / "genes.tsv", sep="\t", dtype=str, keep_default_na=False)
    assert list(genes)[:5] == ["gene", "status", "cluster", "confidence", "n_missing"]
    assert genes["gene"].tolist() == IDS
    assert genes["input_cluster"].tolist() == [str(row) for row in range(len(IDS))]
    assert genes.iloc[0, 1:5].tolist() == ["too_many_gaps", "", "", "6"]
    assert set(genes["cluster"][1:]) == {"1", "2", "3"}
    record = json.loads((output_directory / "run.json").read_text())
    assert (record["format_version"], record["k"], record["counts"]["clustered"]) == (2, 3, 11)


def test_edited_text_table_does_not_affect_load(result, tmp_path):
    output_directory = result.save(tmp_path / "out")
    (output_directory / "genes.tsv").write_text("sorted and saved by a spreadsheet")
    assert gc.load(output_directory).genes["gene"].tolist() == IDS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", None, "has no run.json"),
        ("run.json", b"[]", "corrupt"),
        ("run.json", b'{"format_version": 3}', "Upgrade"),
        ("result.npz", b"", "corrupt"),
        ("result.npz", b"PK\x03\x04truncated", "corrupt"),
    ],
)
def test_corrupt_directory_raises_input_error(result, tmp_path, name, content, message):
    path = result.save(tmp_path / "out") / name
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(gc.InputError, match=message):
        gc.load(tmp_path / "out")


@given(st.lists(st.one_of(st.text(), st.none(), st.integers(), st.floats()), max_size=5))
def test_scalar_objects_round_trip_through_archive(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "any.npz"
    table = pd.DataFrame({"column": pd.Series(values, dtype=object)})
    write_archive(path, {}, {"table": table})
    assert repr(read_archive(path)[1]["table"]["column"].tolist()) == repr(values)


def test_html_repr_escapes_text(result):
    clusters = result.clusters.assign(description="<b>x")
    html = dataclasses.replace(result, clusters=clusters)._repr_html_()
    assert "11 of 12 genes in 3 clusters" in html
    assert "<b>" not in html


@pytest.mark.parametrize(
    "call",
    [
        lambda source, output_directory: gc.recut(source, 2).k == 2,
        lambda source, output_directory: gc.export(source, output_directory / "tree.nwk").is_file(),
        lambda source, output_directory: gc.write_report(
            source, output_directory / "report.html"
        ).is_file(),
        lambda source, output_directory: gc.save_figures(source, output_directory),
        lambda source, output_directory: len(gc.enrich(source, {"set": IDS}).enrichment),
        lambda source, output_directory: gc.plot_overview(source).axes,
        lambda source, output_directory: gc.plot_profiles(source).axes,
        lambda source, output_directory: gc.plot_dendrogram(source).axes,
        lambda source, output_directory: gc.plot_validation(source).axes,
        lambda source, output_directory: "genecourse" in annotate_namespace(source).var,
    ],
)
def test_result_functions_accept_result_directory(call, tmp_path):
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(len(IDS), 4)), IDS)
    result = gc.cluster(gc.TimeCourse(values, range(4)), k=3, method="cgr")
    assert call(str(result.save(tmp_path / "saved")), tmp_path)
    with pytest.raises(gc.InputError, match="or the directory of a saved one; got DataFrame"):
        call(result.genes, tmp_path)


def annotate_namespace(result):
    data = SimpleNamespace(var_names=pd.Index(IDS), var=pd.DataFrame(index=IDS), uns={}, varm={})
    gc.annotate(data, result)
    return data


def test_low_cardinality_columns_keep_dtypes_and_missing_values(tmp_path):
    table = pd.DataFrame(
        {
            "text": pd.Series(["a", "", "NA"], dtype=object),
            "missing": pd.array(["a", None, "b"], "string"),
            "integers": pd.array([1, None, 3], "Int64"),
            "mixed": [1, True, None],
        }
    )
    table = pd.concat([table] * 20, ignore_index=True)
    write_archive(tmp_path / "a.npz", {}, {"table": table})
    loaded = read_archive(tmp_path / "a.npz")[1]["table"]
    pd.testing.assert_frame_equal(loaded, table)
    assert loaded["mixed"][1] is True
