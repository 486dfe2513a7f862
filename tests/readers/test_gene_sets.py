"""Gene lists and gene sets."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import genecourse as gc

GENE_LISTS = [
    "007\nNA\n8-Sep\nNA\n",
    "gene\r\n007\r\n\r\nNA\r\n8-Sep",
    "# my genes\n007, NA, 8-Sep\n",
    "007 NA 8-Sep",
    '"","x"\n"1","007"\n"2","NA"\n"3","8-Sep"\n',
    "padj,Gene ID\n0.1,007\n0.2,NA\n0.3,8-Sep\n",
    "baseMean\tpadj\n007\t5\t0.1\nNA\t6\t0.2\n8-Sep\t7\t0.3\n",
    "007\t0.5\nNA\t0.1\n8-Sep\t2\n",
    "007;0,5\nNA;0,1\n8-Sep;2\n",
    "My genes of interest\nSymbol\n007\nNA\n8-Sep\n",
    '[1] "007" "NA"\n[3] "8-Sep"\n',
    '"x"\n"1" "007"\n"2" "NA"\n"3" "8-Sep"\n',
    "1\t007\n2\tNA\n3\t8-Sep\n",
    "- 007\n- NA\n- 8-Sep\n",
    "007 NA NA\nNA NA NA\n8-Sep\n",
    "007\tNA\n\t8-Sep\n",
    'c("007", "NA",\n "8-Sep")',
    "['007', 'NA', '8-Sep']",
]
GENE_SET_FILES = {
    "a.gmt": "heat shock\t\t007\tNA\nGO:1\tabout\tNA\n",
    "unnamed_gmt.txt": "heat shock\t\t007\tNA\nGO:1\tabout\tNA\n",
    "headed.csv": "term,gene\nheat shock,007\nheat shock,NA\nGO:1,NA\n",
    "bare.tsv": "007\theat shock\nNA\theat shock\nNA\tGO:1\n",
    "weights.gmt": "heat shock\t\t007,1.0\tNA,1.0\nGO:1\t\tNA,1.0\n",
    "undescribed.gmt": "heat shock\t007\tNA\nGO:1\tNA\n",
    "a.gmx": "heat shock\tGO:1\nna\tna\n007\tNA\nNA\n",
    "columns.csv": "heat shock,GO:1\n007,NA\nNA,\n",
    "cells.tsv": "term\tgenes\nheat shock\t007, NA\nGO:1\tNA\n",
    "enriched.csv": "ID,Description,pvalue,geneID\nheat shock,,0.1,007/NA\nGO:1,,0.2,NA\n",
    "two_ids.csv": "set,entrez,symbol\nheat shock,1,007\nheat shock,2,NA\nGO:1,2,NA\n-,3,x",
    "wide.csv": "gene_id,evidence,pathway\n007,x,heat shock\nNA,y,heat shock\nNA,z,GO:1\n",
}


@pytest.mark.parametrize("content", GENE_LISTS)
def test_gene_list_layouts(write_file, content):
    assert gc.read_gene_list(write_file(content)) == ["007", "NA", "8-Sep"]


@pytest.mark.parametrize("name", GENE_SET_FILES)
def test_gene_set_formats(write_file, name):
    sets = gc.read_gene_sets(write_file(GENE_SET_FILES[name], name), known=["007", "NA"])
    assert {gene_set.name: gene_set.genes for gene_set in sets} == {
        "heat shock": {"007", "NA"},
        "GO:1": {"NA"},
    }


def test_gene_named_like_header_is_kept_in_list(write_file):
    assert gc.read_gene_list(write_file("relA\nspoT\nprotein\n")) == ["relA", "spoT", "protein"]


@pytest.mark.parametrize("known", [[], ["a", "b"]])
def test_go_terms_per_gene_are_not_parsed_as_gmt(write_file, known):
    rows = ["a x 1e-5 GO:0000001,GO:0000002", "b GO:0000001"]
    sets = {
        gene_set.name: gene_set.genes for gene_set in gc.read_gene_sets(write_file(rows), known)
    }
    assert sets == {"GO:0000001": {"a", "b"}, "GO:0000002": {"a"}}


def test_gaf_excludes_negated_annotations_and_root_terms(write_file):
    rows = [
        "!gaf-version:2.2",
        "SGD S1 HSP1 enables GO:0000001 ref IDA ~ P name YAL1|both protein",
        "SGD S2 HSP2 NOT|enables GO:0000001 ref IDA ~ P name both protein",
        "SGD S2 HSP2 enables GO:0008150 ref ND ~ P name both protein",
    ]
    (gene_set,) = gc.read_gene_sets(write_file(rows))
    assert gene_set[:3] == ("GO:0000001", "biological process", {"HSP1"})
    assert gene_set.aliases["YAL1"] == gene_set.aliases["S1"] == "HSP1"
    assert "both" not in gene_set.aliases


def test_go_slim_gives_sets_and_aliases(write_file):
    rows = ["YAL1 HSP1 S1 P folding GO:0000001 ORF", "YAL2 ~ S2 P other ~ ORF"]
    (gene_set,) = gc.read_gene_sets(write_file(rows))
    assert (gene_set.name, gene_set.genes, gene_set.aliases["HSP1"]) == (
        "folding",
        {"YAL1"},
        "YAL1",
    )


def test_known_ids_identify_gene_column(write_file):
    path = write_file("a,p\nb,q\n")
    with pytest.raises(gc.InputError, match="may be the gene"):
        gc.read_gene_sets(path)
    assert [gene_set.name for gene_set in gc.read_gene_sets(path, known=["p"])] == ["a", "b"]


CELLS = ["gene", "term", "set", "GO:0000001", "P", "a", "b c", "1", "", "", "#", "!", '"', "x"]


@given(st.lists(st.lists(st.sampled_from(CELLS), max_size=10), max_size=5), st.sampled_from("\t, "))
@settings(max_examples=200)
def test_arbitrary_file_gives_genes_or_input_error(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "genes.txt"
    path.write_text("\n".join(map(separator.join, rows)))
    for reader in (gc.read_gene_list, gc.read_gene_sets):
        try:
            assert reader(path)
        except gc.InputError as error:
            assert "genes.txt" in str(error)  # noqa: PT017


@pytest.mark.parametrize("known", [[], [f"g{number}" for number in range(9)]])
@pytest.mark.parametrize("descriptions", ["na\tna", "http://a.org\tNA"])
@pytest.mark.parametrize("title", ["", "My sets\n"])
def test_gmx_is_detected_without_its_extension(write_file, known, descriptions, title):
    path = write_file(f"{title}SET_A\tSET_B\n{descriptions}\ng1\tg3\ng2\tg4\n\tg5\n", "sets.txt")
    sets = {gene_set.name: gene_set.genes for gene_set in gc.read_gene_sets(path, known)}
    assert sets == {"SET_A": {"g1", "g2"}, "SET_B": {"g3", "g4", "g5"}}


def test_columns_headed_like_sets_hold_genes(write_file):
    path = write_file("Set A,Set B\ng1,g3\ng2,g4\n")
    sets = gc.read_gene_sets(path, ["g1", "g2", "g3", "g4"])
    assert [gene_set.genes for gene_set in sets] == [{"g1", "g2"}, {"g3", "g4"}]


TEST_RESULT_TABLES = {
    "DESeq2": '"","baseMean","log2FoldChange","lfcSE","stat","pvalue","padj"\n'
    '"a",9,2,1,2,1e-5,1e-3\n"b",9,1,1,1,0.01,0.2\n"c",0,NA,NA,NA,NA,NA\n"NA",9,2,1,2,0.001,0.05',
    "edgeR": "logFC\tlogCPM\tF\tPValue\tFDR\na\t2\t5\t9\t1e-5\t1e-3\nb\t1\t5\t3\t0.01\t0.2\n"
    "NA\t2\t5\t9\t0.001\t0.04",
    "edgeR without FDR": "logFC logCPM PValue\na 2 5 1e-5\nb 1 5 0.04\nc 0 5 0.9\nNA 2 5 0.001",
    "limma with row numbers": '"";"ID";"logFC";"P.Value";"adj.P.Val"\n"3";"a";2,5;1E-5;0,001\n'
    '"1";"b";1,5;0,01;0,2\n"2";"NA";2,5;0,001;0,04',
    "title and last id": "My results\n\nlog2FoldChange,padj,gene\n2,0.001,a\n1,0.2,b\n2,0.01,NA",
}


@pytest.mark.parametrize("name", TEST_RESULT_TABLES)
def test_result_table_gives_its_significant_rows(write_file, caplog, name):
    path = write_file(TEST_RESULT_TABLES[name])
    with caplog.at_level("INFO"):
        assert gc.read_gene_list(path) == ["a", "NA"]
    assert "took the 2 genes" in caplog.text
    assert gc.read_gene_list(path, fdr=0.25) == ["a", "b", "NA"]
    with pytest.raises(gc.InputError, match="Raise --fdr"):
        gc.read_gene_list(path, fdr=1e-9)


def test_invalid_p_value_raises(write_file):
    with pytest.raises(gc.InputError, match=r'line 3, column "padj": "7"'):
        gc.read_gene_list(write_file("gene,pvalue,padj\na,0.1,0.1\nb,0.1,7\n"))


def test_documented_formats_are_read(write_file):
    page = (Path(__file__).parents[2] / "docs" / "enrichment.md").read_text("utf-8")
    section = page[page.index("### Formats of gene sets") : page.index("## Annotations")]
    examples = re.findall(r"```text\n(.*?)```", section, re.DOTALL)
    set_counts = [len(gc.read_gene_sets(write_file(example))) for example in examples]
    assert set_counts == [3, 2, 1, 1, 2, 2]
