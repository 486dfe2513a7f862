"""Real files of each format, and tables laid out as each program writes them."""

import logging
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import genecourse as gc

SHAPES = {
    "GSE42872_series_matrix.txt.gz": (33_297, 6),
    "GDS5652.soft": (4100, 6),
    "jtv_Dunham2002.pcl": (6694, 16),
    "jtv_spellman.cdt": (97, 60),
    "jtv_spellman.gtr": (97, 60),
    "all_aml_train_v1.2.gct": (7129, 38),
    "p100_v1.3.gct": (96, 96),
    "featureCounts_gene_counts.txt": (3093, 6),
    "yeast_salmon.gene_counts.merged.nonsubsamp.tsv": (6571, 16),
    "writetable_up-onlyCwoB.txt": (769, 10),
    "12864_2020_6673_MOESM2_ESM.xlsx": (6685, 24),
    "protdata_proteinGroups.txt": (271, 2),
    "salmon/*/quant.sf.gz": (48_009, 3),
    "diann2_report.parquet": (94, 3),
    "diann1.9_report.tsv.gz": (220, 6),
    "proteome_discoverer_PeptideGroups.txt.gz": (742, 6),
}


@pytest.fixture
def real_files(shared_directory):
    return shared_directory / "data" / "formats"


@pytest.fixture
def cases(shared_directory):
    return shared_directory / "cases"


@pytest.mark.parametrize(("pattern", "shape"), SHAPES.items())
def test_real_file_has_expected_shape(real_files, pattern, shape):
    assert gc.read_table(sorted(real_files.glob(pattern))).values.shape == shape


def test_sequencing_series_reports_its_empty_matrix(real_files):
    with pytest.raises(gc.InputError, match="supplementary"):
        gc.read_table(real_files / "GSE99709_series_matrix.txt.gz")


def test_real_transcripts_are_summed_by_gene(real_files):
    paths = sorted(real_files.glob("salmon/*/quant.sf.gz"))
    table = gc.read_table(paths, tx2gene=(mapping := real_files / "salmon" / "tx2gene.csv.gz"))
    merged = pd.read_csv(paths[1], sep="\t").merge(
        pd.read_csv(mapping), left_on="Name", right_on="TXNAME"
    )
    expected = merged.groupby("GENEID")["NumReads"].sum()
    assert sorted(table.genes) == sorted(expected.index)
    np.testing.assert_allclose(table.values[:, 1], expected[table.genes])


def test_real_diann_report_equals_a_pivot(real_files):
    table = gc.read_table(path := real_files / "diann1.9_report.tsv.gz")
    report = pd.read_csv(path, sep="\t").query("`PG.Q.Value` <= 0.05 and `PG.MaxLFQ` > 0")
    expected = report.pivot_table("PG.MaxLFQ", "Protein.Group", "Run")
    np.testing.assert_allclose(table.values, expected.reindex(table.genes)[list(table.samples)])


@pytest.mark.parametrize(
    ("pattern", "first_id", "excluded_count", "value_hint"),
    [
        ("stringtie/*", "ENSMUSG00000000220", 0, None),
        ("htseq_attributes/*", "ENSMUSG00000000000", 0, "counts"),
        ("salmon_lanes.tsv", "Gen0", 0, "counts"),
        ("diann2_shared_ids.parquet", "Q10000", 0, "intensities"),
        ("pd_proteins.tsv", "Q10000", 5, "intensities"),
        ("mq_sites_decoy.txt", "Q10000_S218", 6, "intensities"),
        ("fragpipe_combined_protein.tsv", "contam_sp|Q10000|X_MOUSE", 6, "intensities"),
    ],
)
def test_program_output_gives_design_and_clusters(
    cases, caplog, pattern, first_id, excluded_count, value_hint
):
    course = gc.read(sorted(cases.glob(f"formats/{pattern}")))
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert sorted(course.design.times) == sorted([0, 2, 6, 24] * 3)
    assert (course.genes.nunique(), len(course.genes), course.genes[0]) == (240, 240, first_id)
    assert course.table.value_hint == value_hint
    result = gc.cluster(course)
    assert result.k == 3
    assert 80 <= len(result.rows) <= 95
    if excluded_count:
        assert np.flatnonzero(course.table.excluded).tolist() == list(range(excluded_count))
        assert min(result.rows) >= excluded_count


def test_stringtie_loci_are_summed_per_gene(cases):
    course = gc.read(paths := sorted(cases.glob("formats/stringtie/*")))
    assert sorted(course.design.times) == sorted([0, 2, 6, 24] * 3)
    sums = [pd.read_csv(path, sep="\t").groupby("Gene ID")["TPM"].sum() for path in paths]
    assert len(course.genes) == 240
    np.testing.assert_allclose(course.values, pd.concat(sums, axis=1).loc[course.genes])


def test_scaled_salmon_counts_and_lanes_are_counts(cases):
    course = gc.read(cases / "formats" / "salmon.merged.gene_counts_length_scaled.tsv")
    assert (course.values.shape, course.table.value_hint) == ((3000, 12), "counts")
    assert gc.read(cases / "formats" / "salmon_lanes.tsv").values[0, 0] == 2 * 190.75


def test_silac_total_is_not_a_condition(cases):
    design = gc.read(cases / "formats" / "mq_silac_int.txt").design
    assert sorted(design.conditions) == ["H"] * 12 + ["L"] * 12


def test_htseq_footers_give_one_note(cases, caplog):
    course = gc.read(sorted(cases.glob("htseq-warnings/*")))
    assert (course.values.shape, len(course.table.notes)) == ((200, 12), 1)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.skipif(sys.platform != "linux", reason="Requires RLIMIT_AS.")
def test_oversized_files_are_read_or_rejected_in_3_gb(cases):
    script = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9,) * 2)
import genecourse as gc
for path in sys.argv[1:]:
    try:
        with gc.thread_limit(2):
            print(gc.read_table(path))
    except gc.TooLargeError as error:
        print(error)
"""
    command = [sys.executable, "-c", script, *sorted(cases.glob("oversized/*"))]
    ods, xlsx, parquet, h5ad = subprocess.check_output(command, text=True).splitlines()
    assert "row 90,302 and column 1,001, exceeds the limit of 10,000,000 empty cells" in ods
    assert "row 30,302 and column 3,001, exceeds the limit of 10,000,000 empty cells" in xlsx
    assert "exceeds the limit of 2,000,000,000 bytes" in parquet
    assert h5ad == "Table(20,000 genes × 1000 samples)"
