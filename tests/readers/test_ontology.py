"""OBO files, and the propagation of GAF and gene2go annotations."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import genecourse as gc
from genecourse.cli.main import program

OBO = r"""format-version: 1.4

[Term]
id: GO:0008150
name: biological_process

[Term]
id: GO:0000001
name: stress {source="x"} ! a comment
is_a: GO:0008150 ! biological_process

[Term]
id: GO:0000002
name: heat\, [acute]
alt_id: GO:0000012
def: "is_a: GO:0000004" []
is_a: GO:0000001 {source="x"} ! stress

[Term]
id: GO:0000003
name: refolding
relationship: part_of GO:0000002 ! heat
relationship: regulates GO:0000004 ! growth
intersection_of: part_of GO:0000004

[Term]
id: GO:0000004
name: growth

[Term]
id: GO:0000005
name: obsolete folding
is_obsolete: true
replaced_by: GO:0000003

[Term]
id: GO:0000006
name: obsolete other
is_obsolete: true
consider: GO:0000003

[Typedef]
id: part_of
name: part of
is_a: overlaps
"""
# Gene, qualifier and term number.
ANNOTATIONS = [(1, "", 3), (2, "", 12), (3, "", 5), (4, "", 1), (5, "", 6), (6, "NOT|enables", 3)]
EXPECTED_SETS = {
    ("GO:0000003", "refolding"): {"1", "3"},
    ("GO:0000002", "heat, [acute]"): {"1", "2", "3"},
    ("GO:0000001", "stress"): {"1", "2", "3", "4"},
}
FILES = {
    "gaf": "!gaf-version: 2.2\n"
    + "".join(
        f"DB\tid{gene}\t{gene}\t{qualifier}\tGO:{term:07}\tref\tIDA\t\tP\t\t\tgene\n"
        for gene, qualifier, term in ANNOTATIONS
    ),
    "gene2go": "#tax_id\tGeneID\tGO_ID\tEvidence\tQualifier\tGO_term\tPubMed\tCategory\n"
    + "".join(
        f"9606\t{gene}\tGO:{term:07}\tIDA\t{qualifier.replace('|', ' ')}\tname\t-\tProcess\n"
        for gene, qualifier, term in ANNOTATIONS
    ),
    "columns": "".join(
        f"{gene}\tGO:{term:07}\n" for gene, qualifier, term in ANNOTATIONS if not qualifier
    ),
}


FILES["reordered gene2go"] = "\n".join(
    ",".join(line.split("\t")[::-1]) for line in FILES["gene2go"].splitlines()
)


@pytest.mark.parametrize("file_format", FILES)
def test_annotations_are_propagated(write_file, caplog, file_format):
    with caplog.at_level("INFO"):
        sets = gc.read_gene_sets(write_file(FILES[file_format]), ontology=write_file(OBO, "go.obo"))
    assert {gene_set[:2]: gene_set.genes for gene_set in sets} == EXPECTED_SETS
    assert '"GO:0000006"' in caplog.text


def test_propagation_matches_transitive_closure(write_file):
    rng = np.random.default_rng(0)
    edges, direct = np.tril(rng.random((40, 40)) < 0.08, -1), rng.random((30, 40)) < 0.05
    stanzas = (
        f"[Term]\nid: X:{term}\n" + "".join(f"is_a: X:{row}\n" for row in np.flatnonzero(parents))
        for term, parents in enumerate(edges)
    )
    pairs = "gene,set\n" + "".join(f"g{gene},X:{term}\n" for gene, term in np.argwhere(direct))
    sets = gc.read_gene_sets(write_file(pairs), ontology=write_file("".join(stanzas), "x.obo"))
    expected = direct @ np.linalg.matrix_power(edges | np.eye(40, dtype=bool), 40)
    assert {(gene, item.name) for item in sets for gene in item.genes} == {
        (f"g{gene}", f"X:{term}") for gene, term in np.argwhere(expected)
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<rdf:RDF/>", "not an OBO file"),
        ("[Term]\nid: HP:1\n", "none of the gene sets' terms"),
        (OBO.replace("is_a: GO:0008150", "is_a: GO:0000003"), "cycle"),
    ],
)
def test_invalid_ontology_raises(write_file, content, message):
    with pytest.raises(gc.InputError, match=message):
        gc.read_gene_sets(write_file(FILES["gaf"]), ontology=write_file(content, "go.obo"))


@pytest.mark.parametrize("file_format", ["gaf", "gene2go"])
def test_direct_annotations_require_an_ontology(write_file, tmp_path, file_format):
    path = write_file(FILES[file_format])
    course = gc.TimeCourse(pd.DataFrame(np.eye(3), ["1", "2", "300"]), range(3))
    result = gc.cluster(course, k=2, method="cgr")
    with pytest.raises(gc.InputError, match=r"go-basic\.obo"):
        gc.enrich(result, gc.read_gene_sets(path))
    assert gc.enrich(result, gc.read_gene_sets(path), ontology="none").enrichment.empty
    arguments = ["cluster", str(path), "--gene-sets", str(path), "-o", str(tmp_path / "out")]
    invocation = CliRunner().invoke(program, arguments)
    assert invocation.exit_code == 1
    assert "--ontology none" in invocation.output
    assert not (tmp_path / "out").exists()


def test_worm_term_sizes_match_goatools(shared_directory):
    directory = shared_directory / "data/ontology"
    sets = gc.read_gene_sets(directory / "wb.gaf.gz", ontology=directory / "go-basic.obo.gz")
    # From update_association of goatools 1.6.7, with the relationship part_of.
    expected = {
        "GO:0006950": 1018,
        "GO:0005739": 629,
        "GO:0016491": 536,
        "GO:0042302": 169,
        "GO:0007049": 510,
    }
    assert {item.name: len(item.genes) for item in sets if item.name in expected} == expected
