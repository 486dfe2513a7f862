"""Test the exports by reading them with other libraries."""

from dataclasses import replace

import anndata
import numpy as np
import openpyxl
import pandas as pd
import pytest
from Bio import Phylo
from click.testing import CliRunner
from scipy.cluster.hierarchy import cophenet, fcluster, leaves_list
from scipy.spatial.distance import squareform

import genecourse as gc
from genecourse.cli.main import program
from genecourse.simulation.experiments import simulate_experiment
from genecourse.writers import tables
from genecourse.writers.exports import format_gmt_line

IDS = ["=1+1", "007", "NA", "8-Sep", "a(b),c:d;", "5'UTR", "[x]", 'a"b', "a b", "a_b", "α", "1e3"]
IDS += ["http://x.org", "+1", "{=A1}", "nan"]


@pytest.fixture(scope="module")
def frame():
    values = np.random.default_rng(0).normal(size=(len(IDS) + 1, 6)).round(3)
    values[-1] = np.nan
    names = [f"{time}h_r{replicate}" for replicate in (1, 2) for time in (0, 2, 12)]
    return pd.DataFrame(values, pd.Index([*IDS, "empty"], name="gene"), names)


@pytest.fixture(scope="module")
def result(frame):
    symbols = ["", "duplicate", "duplicate", *(f"s\t{row}" for row in range(3, len(frame)))]
    return gc.cluster(gc.read(frame.assign(symbol=symbols)), k=3, method="cgr")


@pytest.fixture(scope="module")
def export_directory(result, tmp_path_factory):
    return gc.export(result, tmp_path_factory.mktemp("export") / "all")


def list_cluster_members(result):
    return [[IDS[row] for row in np.flatnonzero(result.labels == cluster)] for cluster in (1, 2, 3)]


def test_openpyxl_reads_ids_as_text_and_numbers_as_numbers(export_directory, result, frame):
    workbook = openpyxl.load_workbook(export_directory / "clusters.xlsx")
    assert workbook.sheetnames[:3] == ["genes", "clusters", "profiles"]
    ids, _, clusters = (column[1:] for column in workbook["genes"]["A:C"])
    assert [(cell.value, cell.data_type) for cell in ids] == [(name, "s") for name in frame.index]
    assert not any(cell.hyperlink for cell in ids)
    assert [cell.value for cell in clusters] == [label or None for label in result.labels]
    header, *rows = workbook["values"].values
    assert header[2:5] == ("0h_r1", "0h_r2", "2h_r1")
    assert [row[0] for row in rows] == [IDS[leaf] for leaf in leaves_list(result.tree)]
    for gene, _, *values in rows:
        assert values == frame.loc[gene, list(header[2:])].tolist()


def test_biopython_reads_newick_topology_and_distances(export_directory, result):
    with (export_directory / "tree.nwk").open(encoding="utf-8") as stream:
        tree = Phylo.read(stream, "newick")
    leaves = {leaf.name: leaf for leaf in tree.get_terminals()}
    assert list(leaves) == [IDS[leaf] for leaf in leaves_list(result.tree)]
    distances = [[tree.distance(leaves[a], leaves[b]) for a in IDS] for b in IDS]
    np.testing.assert_allclose(distances, 2 * squareform(cophenet(result.tree)), rtol=1e-6)
    for cluster, genes in enumerate(list_cluster_members(result), 1):
        cluster_root = tree.find_any(name=f"cluster{cluster}") or leaves[genes[0]]
        assert {leaf.name for leaf in cluster_root.get_terminals()} == set(genes)


def test_newick_supports_maximum_depth_tree(tmp_path):
    values = np.outer(np.arange(3000.0) ** 2, [1, 2])
    result = gc.cluster(gc.TimeCourse(values, [0, 1]), k=2, method="cgr", linkage="single")
    text = gc.export(result, tmp_path / "deep.nwk").read_text()
    assert text.count("(") == text.count(")") == text.count(",") == 2999


def test_treeview_files_contain_values_and_tree(export_directory, result, frame):
    table = gc.read_table(export_directory / "heatmap.cdt")
    assert list(table.genes) == [IDS[leaf] for leaf in leaves_list(result.tree)]
    np.testing.assert_array_equal(table.values, frame.loc[table.genes, list(table.samples)])
    nodes = pd.read_csv(export_directory / "heatmap.gtr", sep="\t", header=None)
    assert nodes[3].between(0, 1).all()
    node_indices = {
        name: index for index, name in enumerate([*table.annotations["GID"], *nodes[0]])
    }
    tree = np.column_stack([nodes[1].map(node_indices), nodes[2].map(node_indices), 1 - nodes[3]])
    tree = np.column_stack([tree, result.tree[:, 3]])
    assert leaves_list(tree).tolist() == list(range(len(IDS)))
    pairs = set(zip(fcluster(tree, 3, "maxclust"), table.annotations["CLUSTER"], strict=True))
    assert len(pairs) == 3


def test_lists_and_gmt_contain_each_cluster(export_directory, result):
    lists = {
        path.stem: path.read_text("utf-8").splitlines()
        for path in (export_directory / "lists").iterdir()
    }
    assert lists.pop("background") == IDS
    assert lists == {
        f"cluster_{cluster}": genes for cluster, genes in enumerate(list_cluster_members(result), 1)
    }
    gene_sets = gc.read_gene_sets(export_directory / "clusters.gmt")
    assert {gene_set.name: gene_set.genes for gene_set in gene_sets} == {
        name: set(genes) for name, genes in lists.items()
    }
    assert [gene_set.description for gene_set in gene_sets] == result.clusters[
        "description"
    ].tolist()


def test_gmt_line_replaces_delimiters_within_fields():
    assert format_gmt_line("a\tb", "c\nd", ["e\rf", "g"]) == "a b\tc d\te f\tg"


def test_unlabelled_gene_falls_back_to_id_only_in_trees(result, tmp_path, caplog):
    directory = gc.export(result, tmp_path / "named", label="Symbol")
    names = (directory / "lists" / "background.txt").read_text().splitlines()
    assert names[:2] == ["duplicate", "s 3"]
    assert '1 clustered genes have no "symbol"' in caplog.text
    assert "'=1+1':" in (directory / "tree.nwk").read_text()
    with pytest.raises(gc.InputError, match=r'no column "name".*"symbol"'):
        gc.export(result, tmp_path / "other", label="name")
    assert not (tmp_path / "other").exists()


def test_extension_selects_format(result, export_directory, tmp_path):
    for name in ("heatmap.cdt", "tree.nwk", "clusters.gmt"):
        gc.export(result, tmp_path / name)
    assert len(list(tmp_path.iterdir())) == 4
    assert all(
        path.read_bytes() == (export_directory / path.name).read_bytes()
        for path in tmp_path.iterdir()
    )
    with pytest.raises(gc.OptionError, match="must end in"):
        gc.export(result, tmp_path / "clusters.pdf")
    with pytest.raises(gc.InputError, match="not a genecourse export directory"):
        gc.export(result, tmp_path)


def test_excel_row_limit_skips_only_workbook(result, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(tables, "_EXCEL_MAX_ROWS", 10)
    directory = gc.export(result, tmp_path / "long")
    assert "exceeds Excel's limit" in caplog.text
    assert not (directory / "clusters.xlsx").exists()
    assert (directory / "tree.nwk").exists()


def test_result_without_clusters_exports_only_workbook(result, tmp_path):
    genes = result.genes.assign(cluster=pd.array([None] * len(result.genes), "Int64"))
    empty = replace(result, genes=genes, clusters=result.clusters[:0], tree=result.tree[:0])
    assert [path.name for path in gc.export(empty, tmp_path / "a").glob("[!.]*")] == [
        "clusters.xlsx"
    ]
    with pytest.raises(gc.InputError, match="only the workbook"):
        gc.export(empty, tmp_path / "a.nwk")


def test_attached_exports_are_deleted_when_result_is_replaced(result, export_directory, tmp_path):
    result_directory = result.save(tmp_path / "result")
    for _ in range(2):
        assert CliRunner().invoke(program, ["export", str(result_directory)]).exit_code == 0
    gc.export(result, result_directory / "exports")
    assert not list(result_directory.rglob("*yours*"))
    assert (result_directory / "exports/tree.nwk").read_bytes() == (
        export_directory / "tree.nwk"
    ).read_bytes()
    result.save(result_directory)
    assert not (result_directory / "exports").exists()


def test_annotations_round_trip_through_h5ad(frame, result, tmp_path):
    obs = pd.DataFrame({"hours": [0, 2, 12] * 2, "donor": list("aaabbb")}, index=list("uvwxyz"))
    data = anndata.AnnData(frame.to_numpy().T, obs, pd.DataFrame(index=frame.index))
    anndata_result = gc.cluster(gc.read(data), k=3, method="cgr")
    gc.annotate(data, anndata_result)
    data.write_h5ad(tmp_path / "a.h5ad")
    reloaded = anndata.read_h5ad(tmp_path / "a.h5ad")
    assert (reloaded.var["genecourse"].cat.codes + 1).tolist() == result.labels.tolist()
    assert reloaded.var["genecourse_status"].tolist() == result.genes["status"].tolist()
    assert (
        reloaded.uns["genecourse"]["clusters"]["size"].tolist() == result.clusters["size"].tolist()
    )


def test_annotate_matches_by_id(result):
    data = anndata.AnnData(var=pd.DataFrame(index=["NA", "other", "007"]))
    gc.annotate(data, result, key="c")
    assert (data.var["c"].cat.codes + 1).tolist() == [result.labels[2], 0, result.labels[1]]
    with pytest.raises(gc.InputError, match="no gene in common"):
        gc.annotate(anndata.AnnData(var=pd.DataFrame(index=["other"])), result)


def test_user_file_is_overwritten_only_with_force(result, tmp_path):
    for _ in range(2):
        gc.export(result, tmp_path / "a.cdt")
    (tmp_path / "a.gtr").write_text("user content")
    with pytest.raises(gc.InputError, match=r"a\.gtr exists"):
        gc.export(result, tmp_path / "a.cdt")
    gc.export(result, tmp_path / "a.cdt", force=True)
    assert (tmp_path / "a.gtr").read_text().startswith("NODE1X")


def test_renamed_input_is_never_overwritten(frame, tmp_path):
    frame[1:9].to_excel(tmp_path / "a.xlsx")
    result = gc.cluster(gc.read(tmp_path / "a.xlsx"), k=3, method="cgr")
    with pytest.raises(gc.OptionError, match="is the input"):
        gc.export(result, (tmp_path / "a.xlsx").rename(tmp_path / "b.xlsx"), force=True)


@pytest.fixture(scope="module")
def difference_result():
    return gc.cluster(simulate_experiment(genes=300).course, k=3, impute="knn", period=180)


def test_workbook_and_cdt_hold_clustered_differences(difference_result, tmp_path):
    directory = gc.export(difference_result, tmp_path / "all")
    sheets = pd.read_excel(directory / "clusters.xlsx", None, index_col=0, engine="openpyxl")
    profiles = difference_result.gene_profiles
    expected = pd.DataFrame(
        profiles.values, difference_result.genes["gene"], profiles.design.samples
    )
    cdt = pd.read_csv(directory / "heatmap.cdt", sep="\t", skiprows=[1], index_col="UNIQID")
    for table in (sheets["values"].iloc[:, 1:], cdt.iloc[:, 4:]):
        assert list(table) == list(expected)
        np.testing.assert_allclose(table, expected.loc[table.index])
    about = sheets["about"]["text"]
    assert about["values"] == "log2 fold change against control"
    assert about[about == difference_result.question].index.tolist() == ["question"]
    saved_directory = difference_result.save(tmp_path / "result")
    for name in ("normalised", "rhythms", "contrasts"):
        saved = pd.read_csv(saved_directory / f"{name}.tsv", sep="\t", index_col=0)
        pd.testing.assert_frame_equal(sheets[name], saved, check_dtype=False, rtol=1e-12, atol=0)


@pytest.mark.parametrize(
    ("limit_name", "limit", "reason"),
    [
        ("_EXCEL_MAX_ROWS", 1000, "exceed Excel's limit"),
        ("_MAX_OPTIONAL_SHEET_CELLS", 20_000, "cells exceed"),
    ],
)
def test_oversized_contrasts_are_omitted_with_a_warning(
    difference_result, tmp_path, monkeypatch, caplog, limit_name, limit, reason
):
    monkeypatch.setattr(tables, limit_name, limit)
    path = gc.export(difference_result, tmp_path / "book.xlsx")
    sheets = pd.read_excel(path, None, index_col=0, engine="openpyxl")
    assert "contrasts" not in sheets
    assert "normalised" in sheets
    for message in (caplog.text, sheets["about"]["text"]["omitted"]):
        assert reason in message
        assert "contrasts.tsv" in message


def test_annotate_adds_clustered_profiles_that_round_trip(difference_result, tmp_path):
    gene_ids = ["absent", *difference_result.genes["gene"][::-1]]
    data = anndata.AnnData(pd.DataFrame(0.0, ["sample"], gene_ids))
    gc.annotate(data, difference_result)
    data.write_h5ad(tmp_path / "data.h5ad")
    reloaded = anndata.read_h5ad(tmp_path / "data.h5ad")
    profiles, metadata = reloaded.varm["genecourse_profiles"], reloaded.uns["genecourse"]
    assert np.isnan(profiles[0]).all()
    np.testing.assert_allclose(profiles[:0:-1], difference_result.gene_profiles.values)
    assert metadata["points"]["condition"].tolist() == ["heat"] * 7
    assert metadata["value_label"] == "log2 fold change against control"
