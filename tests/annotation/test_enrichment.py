"""Matching gene sets to a result, and the over-representation test."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import genecourse as gc
from genecourse.plotting.labels import get_gene_symbols, select_top_terms
from genecourse.stats.significance import compute_hypergeometric_tail

IDS = [f"ENSG{number:011}" for number in range(60)]


def build_result(ids=IDS, **annotations):
    """Rows 0 to 19 are cluster 1, rows 20 to 54 cluster 2, and the last five were not measured."""
    values = np.where(np.arange(60)[:, None] < 20, 1, -1) * np.arange(4.0)
    values += np.random.default_rng(0).normal(0, 0.1, values.shape)
    values[55:] = np.nan
    table = gc.Table(values, pd.Index(ids), tuple("abcd"), pd.DataFrame(annotations, range(60)))
    return gc.cluster(gc.TimeCourse(table, range(4)), k=2, method="cgr")


def get_top_counts(result, sets, **options):
    row = gc.enrich(result, sets, **options).enrichment.iloc[0]
    return row[["cluster", "overlap", "cluster_size", "term_size", "background"]].tolist()


@given(st.integers(1, 60_000), st.floats(0, 1), st.integers(0, 1000))
def test_hypergeometric_tail_matches_scipy(population_size, fraction, seed):
    rng, draw_count = np.random.default_rng(seed), int(population_size * fraction**3)
    set_sizes = (population_size * rng.random(12) ** 4).astype(np.int64)
    sampled = rng.hypergeometric(set_sizes, population_size - set_sizes, draw_count)
    for overlaps in (sampled, rng.integers(sampled, np.minimum(set_sizes, draw_count) + 1)):
        expected = stats.hypergeom.sf(overlaps - 1, population_size, set_sizes, draw_count)
        np.testing.assert_allclose(
            compute_hypergeometric_tail(overlaps, set_sizes, draw_count, population_size),
            expected,
            1e-8,
            1e-300,
        )


def test_table_matches_fisher_test_on_measured_genes():
    rng = np.random.default_rng(1)
    sets = {
        f"set{index}": [*rng.choice(IDS, 10 + index, replace=False), "unknown"]
        for index in range(25)
    }
    sets["rising"] = IDS[:15]
    table = gc.enrich(build_result(), sets).enrichment
    for cluster, inside in enumerate((set(IDS[:20]), set(IDS[20:55])), start=1):
        outside = set(IDS[:55]) - inside
        counts = [
            [[len(group & set(genes)), len(group - set(genes))] for group in (inside, outside)]
            for genes in sets.values()
        ]
        p_values = pd.Series(
            [stats.fisher_exact(contingency, "greater").pvalue for contingency in counts],
            list(sets),
        )
        adjusted = pd.Series(stats.false_discovery_control(p_values), p_values.index)
        cluster_table = table[table["cluster"] == cluster].set_index("term")
        assert set(cluster_table.index) == {
            name for name, genes in sets.items() if inside & set(genes)
        }
        assert cluster_table["p_value"].is_monotonic_increasing
        np.testing.assert_allclose(
            cluster_table["p_value"], p_values[cluster_table.index], rtol=1e-9
        )
        np.testing.assert_allclose(
            cluster_table["adjusted_p"], adjusted[cluster_table.index], rtol=1e-9
        )
    assert table["genes"][0] == ", ".join(IDS[:15])


def test_names_match_despite_case_whitespace_and_version():
    result = build_result([f"{gene}.{row % 9 + 1}" for row, gene in enumerate(IDS)])
    assert get_top_counts(result, {"a": [f" {gene.lower()}" for gene in IDS[:8]]}) == [
        1,
        8,
        20,
        8,
        55,
    ]


def test_symbols_match_and_probes_of_one_gene_count_once():
    result = build_result(symbol=[f"Sym{row // 2}" if row < 50 else "" for row in range(60)])
    sets = {"a": ["SYM0", "SYM1", "SYM2", "SYM20"]}
    assert get_top_counts(result, sets) == [1, 3, 10, 4, 25]
    summary = gc.enrich(result, sets).settings["gene_sets"]["summary"]
    assert summary.startswith("4 of the 25 measured genes are in the gene sets, by the column")
    with pytest.raises(gc.OptionError, match="gene, symbol"):
        gc.enrich(result, sets, match_on="name")


def test_row_numbers_do_not_match_numeric_ids():
    result, sets = build_result([str(row + 1) for row in range(60)]), {"a": ["1", "2", "3", "4"]}
    with pytest.warns(gc.GenecourseWarning, match="--match-on"):
        assert gc.enrich(result, sets).enrichment.empty
    assert get_top_counts(result, sets, match_on="gene") == [1, 4, 20, 4, 55]


def test_mismatch_warning_shows_examples_from_table_and_sets():
    with pytest.warns(gc.GenecourseWarning, match='"ENSG000.*the sets have "YAL00'):
        result = gc.enrich(build_result(), {"a": ["YAL001C", "YAL002W", "YAL003W"]})
    assert result.enrichment.empty
    assert result.settings["gene_sets"]["matched"] == 0


def test_gene_sets_are_saved_and_retested_after_recut(tmp_path):
    sets = {"a": IDS[:9], "b": IDS[15:40]}
    gc.enrich(build_result(), sets).save(tmp_path / "out")
    expected = gc.enrich(gc.recut(build_result(), 4), sets).enrichment
    pd.testing.assert_frame_equal(gc.recut(tmp_path / "out", 4).enrichment, expected)


@pytest.mark.parametrize("sets", ["go.gmt", {}, {"a": "YAL001C"}, None])
def test_invalid_gene_sets_raise(sets):
    with pytest.raises(gc.InputError, match="read_gene_sets"):
        gc.enrich(build_result(), sets)


def test_heat_shock_represses_ribosomes_and_induces_chaperones(shared_directory):
    directory = shared_directory / "data/courses"
    result = gc.cluster(gc.read(directory / "eng2010_heat_shock.tsv"), impute="knn")
    table = gc.enrich(result, gc.read_gene_sets(directory / "yeast_go_slim.tab.gz")).enrichment
    early_means = result.profiles.query("time <= 30").groupby("cluster")["mean"].mean()
    best_rows = table.sort_values("p_value").drop_duplicates("term").set_index("term")
    for term, sign in (
        ("ribosome biogenesis", -1),
        ("response to heat", 1),
        ("protein folding", 1),
    ):
        assert best_rows["adjusted_p"][term] < 0.05
        assert sign * early_means[best_rows["cluster"][term]] > 0.5


def test_ids_that_differ_in_case_stay_apart():
    result = build_result(["dl", "h", "b", *IDS[3:20], "Dl", "H", "B", *IDS[23:]])
    table = gc.enrich(result, {"capitals": ["Dl", "H", "B"]}).enrichment
    assert table[["cluster", "overlap", "background"]].to_numpy().tolist() == [[2, 3, 55]]


def test_unmeasured_gene_does_not_match_its_namesake_in_another_case():
    result = build_result(["dl", *IDS[1:59], "Dl"])
    assert get_top_counts(result, {"a": ["Dl", *IDS[1:4]]}) == [1, 3, 20, 3, 55]


@pytest.mark.parametrize("name", ["NA", "na"])
def test_gene_named_na_is_kept(name):
    assert get_top_counts(build_result([name, *IDS[1:]]), {"a": [name, *IDS[1:3]]}) == [
        1,
        3,
        20,
        3,
        55,
    ]


def test_gene_list_distinguishes_case_per_gene():
    values = np.random.default_rng(0).normal(size=(5, 3))
    course = gc.TimeCourse(pd.DataFrame(values, ["dl", "Dl", "Fos", "Jun", "x"]), range(3))
    result = gc.cluster(course, k=2, method="cgr", genes=["Dl", "FOS", "JUN"])
    assert result.rows.tolist() == [1, 2, 3]


def test_background_under_gene_list_is_the_measured_genes(tmp_path):
    rng, times = np.random.default_rng(0), np.repeat([0, 1, 2], 3)
    slopes = np.repeat([1, -1, 0, 0], [20, 20, 160, 100])
    means = np.repeat([300, 0.1], [200, 100])[:, None] * 2.0 ** np.outer(slopes, times)
    genes = [f"g{row}" for row in range(300)]
    course = gc.TimeCourse(pd.DataFrame(rng.poisson(means), genes), times)
    gc.enrich(gc.cluster(course, k=2, genes=genes[:40]), {"a": genes[:9]}).save(tmp_path / "out")
    result = gc.enrich(gc.recut(tmp_path / "out", 3), {"a": genes[:9]})
    assert set(result.enrichment["background"]) == {200}
    gc.export(result, tmp_path / "exports")
    (background_path,) = (tmp_path / "exports").rglob("background.txt")
    assert background_path.read_text().split() == genes[:200]


def test_top_terms_omit_ancestors_and_descendants_of_a_better_term():
    sets = {"child": IDS[:6], "best": IDS[:10], "parent": IDS[:11] + IDS[30:33]}
    result = gc.enrich(build_result(), sets | {"other": IDS[12:20]})
    assert (result.enrichment.query("cluster == 1")["adjusted_p"] < 0.05).sum() == 4
    (terms,) = select_top_terms(result, [result.labels == 1])
    assert [term.name for term in terms] == ["best", "other"]


def test_annotations_are_joined_and_match_gene_sets(tmp_path):
    rows = [f"{gene},Sym{row},kinase,x" for row, gene in enumerate(IDS[:50])][::-1]
    path = tmp_path / "symbols.csv"
    path.write_text("\n".join(["id,symbol,description,status", *rows, f"{IDS[0]},Sym0,heat,x"]))
    result = build_result([f"{gene}.2" for gene in IDS])
    result = gc.enrich(result, {"a": ["Sym0", "Sym1", "Sym2"]}, annotations=path)
    assert get_gene_symbols(result) == [f"Sym{row}" for row in range(50)] + [""] * 10
    assert result.genes["description"][:2].tolist() == ["kinase; heat", "kinase"]
    assert result.annotation_columns == ("symbol", "description", "input_status")
    assert result.enrichment["overlap"].tolist() == [3]
    pd.testing.assert_frame_equal(gc.enrich(result, annotations=path).genes, result.genes)


@pytest.mark.parametrize(
    "content",
    [
        "{0}\tA\n{1}\tB\n",
        "symbol,x\nA,{0}\nB,{1}\n",
        '"","gene","symbol"\n"1","{0}","A"\n"2","{1}","B"',
    ],
)
def test_annotation_layouts(tmp_path, content):
    (path := tmp_path / "symbols.txt").write_text(content.format(*IDS))
    result = gc.enrich(build_result(), annotations=path)
    assert result.annotation_columns == ("symbol",)
    assert get_gene_symbols(result)[:3] == ["A", "B", ""]


def test_annotations_of_other_ids_raise():
    with pytest.raises(gc.InputError, match="same species"):
        gc.enrich(build_result(), annotations=pd.DataFrame({"symbol": ["A"]}, ["YAL001C"]))
