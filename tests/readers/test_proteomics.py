"""Output of Perseus, MaxQuant, FragPipe, DIA-NN and Spectronaut."""

import numpy as np
import pandas as pd
import pytest

import genecourse as gc

TABLES = {
    "Perseus": [
        "a b 6h_score id",
        "#!{Description} ~ ~ ~",
        "#!{Type}E E N T",
        "#!{C:Group1}0h 6h ~ ~",
        "1 2 9 P1",
        "NaN 4 9 P2",
    ],
    "Perseus, as displayed": "0h,6h,N: Peptides 6h,T: Protein IDs\n1,2,9,P1\nNaN,4,9,P2",
    "MaxQuant, through R": ["id LFQ.intensity.0h LFQ.intensity.6h", "P1 1 2", "P2 0 4"],
    "MaxQuant, renamed": ["Majority.protein.IDs 0h 6h", "P1 1 2", "P2 0 4"],
    "MaxQuant's sites": [
        "Protein Localization_prob Intensity Intensity_0h Intensity_6h Intensity_6h___1",
        "P1 1 3 1 2 2",
        "P2 1 4 0 4 4",
    ],
    "FragPipe": [
        "Protein 0h_Spectral_Count 0h_Intensity 0h_MaxLFQ_Intensity 6h_MaxLFQ_Intensity",
        "P1 9 9 1 2",
        "P2 9 9 0 4",
    ],
    "MaxQuant's TMT, with totals over experiments": [
        "id " + " ".join(f"Reporter_intensity_corrected_{end}" for end in (1, 2, "1_0h", "2_6h")),
        "P1 9 9 1 2",
        "P2 9 9 0 4",
    ],
    "Proteome Discoverer": (
        "Master,Accession,Abundance Ratio 6h 0h,Abundance F1 Sample 0h,Abundance F2 Sample 6h,"
        "Abundances Count F1 Sample 0h\nYes,P1,2,1,2,9\nYes,P2,100,,4,9"
    ),
    "DIA-NN's matrix": [
        "Protein.Group Genes First.Protein.Description N.Sequences D:\\raw\\0h.raw D:\\raw\\6h.raw",
        "P1 A a 3 1 2",
        "P2 B b 4 ~ 4",
    ],
    "DIA-NN's report, with a decoy and an uncertain run": [
        "Run Protein.Group Decoy PG.Q.Value PG.MaxLFQ",
        *("0h P1 0 0 1", "6h P1 0 0 2", "6h P1 1 0 9", "0h P2 0 0.2 3", "6h P2 0 0 4"),
    ],
    "MaxQuant's sites, through janitor": [
        "protein localization_prob intensity_0h intensity_6h intensity_6h_1 intensity_6h_2 "
        "intensity_6h_3",
        "P1 1 1 2 2 0 0",
        "P2 1 0 4 3 1 0",
    ],
    "DIA-NN's report, through janitor": [
        "run protein_group pg_normalised pg_max_lfq",
        *("0h P1 9 1", "6h P1 9 2", "6h P2 9 4"),
    ],
    "melted": ["id time LFQ.intensity", "P1 0 1", "P1 6 2", "P2 0 0", "P2 6 4"],
    "DIA-NN's report": [
        "Run Protein.Group Precursor.Id PG.MaxLFQ",
        *(
            f"{cell} {peptide} {value}"
            for cell, value in [("0h P1", 1), ("6h P1", 2)]
            for peptide in "AB"
        ),
        *(f"6h P2 {peptide} 4" for peptide in "ABC"),
    ],
    "Spectronaut's report": [
        "R.Condition R.FileName PG.ProteinGroups PG.Quantity",
        *("0h a P1 1", "6h b P1 2", "0h a P2 Filtered", "6h b P2 4"),
    ],
}


@pytest.mark.parametrize("content", TABLES.values(), ids=TABLES)
def test_each_program_output_gives_same_course(write_file, content):
    course = gc.read(write_file(content))
    assert (list(course.table.genes), course.design.times.tolist()) == (["P1", "P2"], [0, 6])
    np.testing.assert_array_equal(course.values, [[1, 2], [np.nan, 4]])


def test_zero_is_not_missing_in_centred_log_intensities(write_file):
    table = gc.read_table(write_file(["id LFQ.intensity.0h LFQ.intensity.6h", "P1 -1 2", "P2 0 4"]))
    assert table.values[1, 0] == 0


DIANN_REPORT = pd.DataFrame(
    {
        "Run": ["0h", "0h", "6h", "6h"],
        "Channel": ["L", "H", "L", "H"],
        "Protein.Group": "P1",
        "Precursor.Id": "AK2",
        "PG.MaxLFQ": [1.0, 2, 3, 4],
        "Precursor.Normalised": [5.0, 6, 7, 8],
    }
)


def test_diann_channels_are_samples_and_quantity_sets_the_rows(tmp_path):
    DIANN_REPORT.to_parquet(path := tmp_path / "report.parquet")
    for source in (path, DIANN_REPORT):
        course = gc.read(source, quantity="Precursor.Normalised")
        assert (list(course.genes), course.values.tolist()) == (["AK2"], [[5, 6, 7, 8]])
        assert course.design.conditions == tuple("LHLH")


def test_conflicting_diann_values_raise_input_error():
    with pytest.raises(gc.InputError, match=r'several values of "PG\.MaxLFQ" in one run'):
        gc.read(DIANN_REPORT.drop(columns="Channel"))


@pytest.mark.parametrize(
    ("quantity", "expected"), [("Spectral Count", [0, 1]), ("Intensity", [2, 3])]
)
def test_fragpipe_quantity_selects_only_its_columns(write_file, quantity, expected):
    measures = ("Spectral_Count", "Intensity", "MaxLFQ_Intensity")
    header = " ".join(f"{time}_{measure}" for measure in measures for time in ("0h", "6h"))
    table = gc.read_table(write_file([f"Protein {header}", "P1 0 1 2 3 4 5"]), quantity=quantity)
    np.testing.assert_array_equal(table.values, [expected])


def test_experiment_may_be_named_like_a_statistic(write_file):
    header = "Majority_protein_IDs Intensity_CV_0h Intensity_CV_6h Intensity_GF_0h Intensity_GF_6h"
    assert gc.read(write_file([header, "P1 1 2 3 4"])).values.tolist() == [[1, 2, 3, 4]]
