"""The `inspect` command."""

import pytest
from click.testing import CliRunner

import genecourse as gc
from genecourse.cli.main import program

# Gene count, sample count, and text expected in the output.
REAL_TABLES = {
    "courses/eng2010_heat_shock.tsv": (6308, 12, "6 times (5, 15, 30, 45, 60, 120) × 2 paired"),
    "courses/stem_g27_1.txt": (24192, 5, "5 times (0, 0.5, 3, 6, 12 h) × 1 replicate"),
    "courses/stem_g27_2.txt": (24192, 5, "lines 24192, 24193 end early"),
    "courses/fruitfly.tsv": (2000, 36, "11, 12) × 3 paired replicates"),
    "courses/fission_counts.tsv": (7039, 36, "No time course"),
    "courses/GSE96870_counts.csv": (41786, 22, "No time course"),
    "courses/potato_abiotic.tsv": (1000, 36, "(3, 9, 27 h) × 3 paired replicates × 4 conditions"),
    "courses/lens_tmt.csv": (6076, 18, "--stages E15,E18,P0,P3,P6,P9"),
    "courses/clust_X3.txt": (4456, 12, "6 times (0, 1, 2, 3, 4, 5) × 2 paired"),
    "courses/tcell.tsv": (58, 100, "24, 32, 48, 72) × 10 paired"),
    "courses/gasch2000.tsv.gz": (6152, 173, "in 87.7% of genes"),
    "courses/spellman1998.txt": (6178, 77, "in 91.8% of genes"),
    "formats/GSE42872_series_matrix.txt.gz": (33297, 6, "A375 cells 24h Control rep1"),
    "formats/GDS5652.soft": (4100, 6, "(0, 10, 20, 30, 40, 50 min)"),
    "formats/jtv_Dunham2002.pcl": (6694, 16, "No time course"),
    "formats/jtv_spellman.cdt": (97, 60, "No time course"),
    "formats/jtv_spellman.gtr": (97, 60, "jtv_spellman.cdt"),
    "formats/all_aml_train_v1.2.gct": (7129, 38, "No time course"),
    "formats/p100_v1.3.gct": (96, 96, "No time course"),
    "formats/featureCounts_gene_counts.txt": (3093, 6, '"Strand", "Length"'),
    "formats/yeast_salmon.gene_counts.merged.nonsubsamp.tsv": (6571, 16, "No time course"),
    "formats/writetable_up-onlyCwoB.txt": (769, 10, 'but not "no.pi.del4.sec.max"'),
    "formats/12864_2020_6673_MOESM2_ESM.xlsx": (6685, 24, "× 4 paired replicates × 3 conditions"),
    "formats/protdata_proteinGroups.txt": (271, 2, "0 is read as a missing value"),
}


def run_inspect(*arguments, expected_status=0):
    outcome = CliRunner().invoke(program, ["inspect", *map(str, arguments)], catch_exceptions=False)
    assert outcome.exit_code == expected_status, outcome.output
    return outcome.output


@pytest.mark.parametrize("name", REAL_TABLES)
def test_real_tables_are_summarised(shared_directory, name):
    gene_count, sample_count, expected_text = REAL_TABLES[name]
    output = run_inspect(shared_directory / "data" / name)
    assert f"{gene_count:,} genes × {sample_count} samples" in output
    assert expected_text in output


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (
            "fission_counts.tsv --samples fission_samples.tsv",
            "(0, 15, 30, 60, 120, 180 min) × 3 paired replicates × 2 conditions (wt, mut)",
        ),
        ("GSE96870_counts.csv --samples GSE96870_samples.csv", "(0, 4, 8 d) × 7 to 8 unpaired"),
        ("stem_g27_1.txt stem_g27_2.txt", "(0, 0.5, 3, 6, 12 h) × 2 paired"),
        ("lens_tmt.csv --stages E15,E18,P0,P3,P6,P9", "(E15, E18, P0, P3, P6, P9) × 3 paired"),
        ("spellman1998.txt --columns alpha*", "18 times (0, 7, 14,"),
        ("eng2010_heat_shock.tsv --time-unit min", "(5, 15, 30, 45, 60, 120 min)"),
        ("fission_samples.tsv", "a sample sheet of 36 samples"),
        ("yeast_go_slim.tab.gz", "gene sets of"),
    ],
)
def test_real_designs_are_parsed(shared_directory, monkeypatch, arguments, expected_text):
    monkeypatch.chdir(shared_directory / "data" / "courses")
    assert expected_text in run_inspect(*arguments.split())


def test_empty_series_matrix_error_names_supplementary_file(shared_directory):
    output = run_inspect(
        shared_directory / "data/formats/GSE99709_series_matrix.txt.gz", expected_status=1
    )
    assert "supplementary files" in output
    assert "GSE99709_Stat3RNA-Seq-counts.csv.gz" in output


def test_written_sample_sheet_round_trips_and_is_protected_after_edit(data_directory, tmp_path):
    table, sheet = data_directory / "small_gaps.tsv", tmp_path / "samples.csv"
    output = run_inspect(table, "--write-samples", sheet)
    assert "184 genes × 12 samples" in output
    assert "Missing values: " in output
    assert gc.read(table, sheet).design.to_frame().equals(gc.read(table).design.to_frame())
    sheet.write_text("edited")
    assert "not an unmodified genecourse output" in run_inspect(
        table, "--write-samples", sheet, expected_status=1
    )


def test_written_sample_sheet_lists_every_lane(tmp_path):
    table, sheet = tmp_path / "a.csv", tmp_path / "samples.csv"
    table.write_text("gene,0h_r1_L001,0h_r1_L002,2h_r1_L001,2h_r1_L002\nx,1,2,3,4\n")
    run_inspect(table, "--write-samples", sheet)
    assert gc.read(table, sheet).values.tolist() == [[3, 7]]


def test_ambiguous_design_produces_sample_sheet_template(tmp_path):
    table, sheet = tmp_path / "a.csv", tmp_path / "samples.csv"
    table.write_text("gene,control_r1,2h_r1,4h_r1\nx,1,2,3\n")
    assert 'but not "control_r1"' in run_inspect(table, "--write-samples", sheet)
    assert sheet.read_text().splitlines()[1:3] == ["control_r1,,,", "2h_r1,2h,,"]


def test_non_numeric_cell_gives_one_error(tmp_path):
    (table := tmp_path / "a.csv").write_text("gene,0h,2h\nx,1,2\ny,3,n.d.\n")
    assert run_inspect(table, expected_status=1).startswith(
        f'Error: {table}, line 3, column "2h": "n.d."'
    )
    assert "2 genes" in run_inspect(table, "--na", "n.d.")
