"""Tests of the report's HTML and payload that need no browser."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import genecourse as gc
from genecourse.data.table import Source
from genecourse.hierarchy.partitions import cut_tree
from genecourse.plotting.labels import select_top_terms
from genecourse.plotting.tree_layout import TreeLayout
from genecourse.report.encoding import MAX_CODE, quantise_values
from genecourse.report.html import build_methods_paragraph, list_references, render_report
from genecourse.report.payload import compute_sample_qc


def test_html_has_static_summary_and_no_external_links(demo_result):
    page = render_report(demo_result)
    assert demo_result.format_summary() in page
    assert all(f"</i>{count:,}<" in page for count in demo_result.counts.values() if count)
    assert not re.findall(r'(?:src|href)="(?!#|data:)', page)
    assert page == render_report(demo_result)


def test_html_omits_absolute_paths(demo_result, tmp_path):
    directory = tmp_path / "private-directory"
    settings = demo_result.settings | {"reading": {"samples": str(directory / "sheet.csv")}}
    result = replace(
        demo_result, sources=(Source(str(directory / "table.tsv"), "0" * 64),), settings=settings
    )
    page = render_report(result, directory / "results")
    assert "table.tsv" in page
    assert "sheet.csv" in page
    assert "private-directory" not in page


def test_report_does_not_import_matplotlib():
    code = "import sys, genecourse.report.html; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_special_names_cannot_close_script_element(special_names_result):
    assert render_report(special_names_result, "</script>").count("</script>") == 2


def test_broad_gene_sets_rank_last_and_redundant_ones_are_omitted(demo_result, monkeypatch):
    monkeypatch.setattr("genecourse.plotting.labels._MAX_SPECIFIC_TERM_SIZE", 50)
    members, unclustered = (
        demo_result.genes["gene"][demo_result.labels == label].tolist() for label in (1, 0)
    )
    gene_sets = {
        "broad": members + unclustered[:40],
        "best": members[:12],
        "redundant": members[:10],
        "distinct": members[12:20],
        "not significant": members[:1] + unclustered[:30],
    }
    result = gc.enrich(demo_result, gene_sets)
    assert result.enrichment["term"].tolist() == list(gene_sets)
    (terms,) = select_top_terms(result, [result.labels == 1])
    ranks = [(term.name, term.rank) for term in terms]
    assert ranks == [("best", 0), ("distinct", 1), ("broad", 2)]


def test_methods_citations_match_references(demo_result):
    paragraph, references = build_methods_paragraph(demo_result), list_references(demo_result)
    assert f"{len(demo_result.rows)} genes in {demo_result.k} clusters" in paragraph
    assert "hypergeometric" in paragraph
    citations = set(re.findall(r"([\w-]+)(?: et al\.| and \w+)? ((?:19|20)\d\d)", paragraph))
    assert citations == {re.match(r"(\S+).*?\((\d{4})\)", entry).groups() for entry in references}
    assert "set by the analyst" in build_methods_paragraph(gc.recut(demo_result, 3))


@pytest.mark.parametrize("k", [1, 2, 7, 60])
def test_each_cluster_is_contiguous_in_layout(demo_result, k):
    layout, labels = TreeLayout(demo_result), cut_tree(demo_result.tree, k)
    expected = {frozenset(demo_result.rows[labels == label]) for label in range(1, k + 1)}
    assert {frozenset(layout.get_node_rows(node)) for node in layout.find_cut_nodes(k)} == expected


def test_quantisation_error_is_within_1_500th_of_gene_range():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(50, 9)) * 10.0 ** rng.integers(-6, 9, (50, 1)) + 1e3
    values[0], values[1], values[2, 3] = 4, np.nan, np.nan
    encoded = quantise_values(values)
    decoded = encoded["offsets"][:, None] + encoded["codes"] * encoded["steps"][:, None]
    assert np.array_equal(encoded["codes"] > MAX_CODE, np.isnan(values))
    tolerance = np.ptp(np.nan_to_num(values, nan=1e3), axis=1) / 500 + 1e-5
    assert not (np.abs(decoded - values) > tolerance[:, None]).any()


def test_sample_qc_matches_numpy(demo_result):
    sample_qc = compute_sample_qc(demo_result)
    is_measured = demo_result.genes["status"] != "too_many_gaps"
    values = demo_result.values[is_measured]
    centred = values - values.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(sample_qc["correlations"], np.corrcoef(centred.T), atol=0.006)
    vectors, singular_values, _ = np.linalg.svd(centred.T, full_matrices=False)
    np.testing.assert_allclose(
        abs(sample_qc["components"]), abs(vectors * singular_values)[:, :2], atol=1e-6
    )
    np.testing.assert_allclose(
        sample_qc["explainedVariance"], singular_values[:2] ** 2 / (singular_values**2).sum()
    )
    np.testing.assert_allclose(
        sample_qc["missingFractions"], demo_result.filled[is_measured].mean(axis=0)
    )


def test_question_appears_once_and_shared_responses_are_explained(difference_result):
    page = render_report(difference_result)
    assert page.lower().count("which genes differ from") == 1
    assert "<strong>Which genes differ from &#34;control&#34; at some time?</strong>" in page
    assert f"List {difference_result.counts['shared_response']} genes" in page
    assert "not attributed to the treatment" in page


def test_constant_differences_are_explained_without_clusters():
    values = np.random.default_rng(0).normal(8, 0.2, (300, 12))
    values[:30, 6:] += 2
    result = gc.cluster(gc.TimeCourse(values, [0, 0, 0, 6, 6, 6] * 2, None, "aaaaaabbbbbb"))
    assert result.k == 0
    assert "do not change significantly over time in any" in render_report(result)
