"""Standard file formats, long tables and joined files."""

import re
from pathlib import Path

import numpy as np
import pytest

import genecourse as gc

NAN = np.nan
SERIES_MATRIX = """!Series_title\t"A course"
!Series_supplementary_file\t"counts.csv.gz"
!Sample_title\t"liver, 0 h, rep1"\t"liver, 6 h, rep1"
!Sample_characteristics_ch1\t"tissue: liver"\t"tissue: liver"
!series_matrix_table_begin
"ID_REF"\t"GSM1"\t"GSM2"
"007"\t1\t2
"NA"\t3\tnull
!series_matrix_table_end
"""
SOFT_DATASET = """^DATASET = GDS1
^SUBSET = GDS1_1
!subset_description = 0 h
!subset_sample_id = GSM1
!subset_type = time
^SUBSET = GDS1_2
!subset_description = 6 h
!subset_sample_id = GSM2
!subset_type = time
^DATASET = GDS1
!dataset_table_begin
ID_REF\tIDENTIFIER\tGSM1\tGSM2\tGene ID
007\tx\t1\t2\t55
NA\ty\t3\tnull\t56
!dataset_table_end
"""
SOFT_FAMILY = "^SERIES = GSE1\n" + "".join(
    f"^SAMPLE = GSM{number}\n!Sample_title = liver {time} h\n!sample_table_begin\n"
    f"ID_REF\tVALUE\tPVAL\n007\t{first}\t0.1\nNA\t{second}\t0.2\n!sample_table_end\n"
    for number, time, first, second in [(1, 0, 1, 3), (2, 6, 2, "")]
)
FORMATS = {
    "series matrix": SERIES_MATRIX,
    "SOFT data set": SOFT_DATASET,
    "SOFT family": SOFT_FAMILY,
    "PCL": ["UID NAME GWEIGHT 0h 6h", "EWEIGHT ~ ~ 1 1", "007 x 1 1 2", "NA y 1 3 ~"],
    "CDT": [
        "GID UID NAME GWEIGHT 0h 6h",
        "AID ~ ~ ~ ARRY0X ARRY1X",
        "EWEIGHT ~ ~ ~ 1 1",
        "GENE1X 007 x 1 1 2",
        "GENE0X NA y 1 3 ~",
    ],
    "GCT 1.2": ["#1.2 ~ ~", "2 2 ~", "Name Description 0h 6h", "007 5 1 2", "NA 6 3 NA"],
    "GCT 1.3": ["#1.3", "2 2 1 1", "id mass a b", "time na 0h 6h", "007 5 1 2", "NA 6 3 NaN"],
    "featureCounts": [
        "#Program:featureCounts",
        "Geneid Chr Start End Strand Length bam/0h.bam bam/6h.bam",
        "007 1 10 90 + 81 1 2",
        "NA 1;1 10;50 20;90 -;- 52 3 NA",
    ],
    "salmon": ["gene_id gene_name 0h 6h", "007 x 1.000 2.000", "NA y 3.000 NA"],
    "MaxQuant": [
        "Protein.IDs Majority.protein.IDs Score Intensity Intensity.0h Intensity.6h Reverse",
        "007 007 9 3 1 2 ~",
        "NA NA 8 3 3 0 +",
    ],
    "long": ["gene time value", "007 0h 1", "NA 0h 3", "007 6h 2", "NA 6h ~"],
    "melted": ["gene variable value", "007 0h 1", "NA 0h 3", "007 6h 2", "NA 6h ~"],
    "time row": ["gene a b", "Time(h) 0 6", "007 1 2", "NA 3 ~"],
    "clock times": ["gene 00:00:00 06:00:00", "007 1 2", "NA 3 ~"],
    "long with annotations": [
        "Day symbol gene length TPM",
        *("0 x 007 900 1", "0 y NA 80 3", "6 x 007 900 2", "6 y NA 80 NA", "~ ~ Total ~ 6"),
    ],
}


@pytest.mark.parametrize("content", FORMATS.values(), ids=FORMATS)
def test_each_format_gives_same_course(write_file, content):
    course = gc.read(write_file(content))
    assert (list(course.genes), course.design.times.tolist()) == (["007", "NA"], [0, 6])
    np.testing.assert_array_equal(course.values, [[1, 2], [3, NAN]])


def test_maxquant_decoys_are_excluded(write_file):
    assert gc.read_table(write_file(FORMATS["MaxQuant"])).excluded.tolist() == [False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            SERIES_MATRIX.replace('"007"\t1\t2\n"NA"\t3\tnull\n', ""),
            r"supplementary[^$]*counts\.csv\.gz",
        ),
        (SERIES_MATRIX.removesuffix("!series_matrix_table_end\n"), "truncated"),
        (FORMATS["GCT 1.2"][:-1], "declares 2 rows × 2 samples but contains 1 × 2"),
        (["NODE1X GENE1X GENE2X 0.9"], r"Pass its \.cdt"),
        (["gene time a b", "x 0 1 2", "x 6 3 4"], '--quantity, from "a", "b"'),
        ([*FORMATS["long"], "NA 6h 4"], 'line 6 gives "NA" a second value'),
        ([*FORMATS["long"], "NA ~ 4"], 'line 6 has no "time"'),
        (["time a b c", "0 1 2 3.5", "6 3 4 5.5"], "--transpose"),
    ],
)
def test_malformed_format_raises_input_error(write_file, content, message):
    with pytest.raises(gc.InputError, match=rf"table\.txt.*{message}"):
        gc.read(write_file(content))


def test_long_table_with_unlabelled_replicates_and_absent_rows(write_file):
    rows = [
        f"{gene} {time} {time + replicate}"
        for gene in "xy"
        for time in (0, 6)
        for replicate in (1, 2)
    ]
    course = gc.read(write_file(["gene time value", *rows[:-1]]))
    assert course.design.describe() == "2 times (0, 6) × 2 unpaired replicates"
    np.testing.assert_array_equal(course.values, [[1, 2, 7, 8], [1, 2, 7, NAN]])
    assert 'missing values: "y"' in course.table.notes[-1]


def test_long_table_rejects_unknown_grouping_column(write_file):
    rows = [
        f"{gene} {group} {time} 1.5{time}" for gene in "xy" for group in "pq" for time in (0, 6)
    ]
    with pytest.raises(gc.InputError, match='"kind" splits the samples'):
        gc.read(write_file(["gene kind time value", *rows]))


@pytest.mark.parametrize(
    ("key", "design"), [("replicate", "2 paired replicates"), ("strain", "2 conditions (a, b)")]
)
def test_table_with_row_per_group_and_column_per_time_is_pivoted(write_file, key, design):
    course = gc.read(write_file([f"gene {key} 0h 6h", "x a 1 2", "x b 3 4", "y a 5 6", "y b 7 8"]))
    assert course.design.describe().endswith(design)
    assert course.design.times.tolist() == [0, 0, 6, 6]
    assert course.values.tolist() == [[1, 3, 2, 4], [5, 7, 6, 8]]


def test_duplicate_ids_with_group_column_stay_separate_rows(write_file):
    rows = ["gene group 0h 6h", "x a 1 2", "x b 3 4", "y c 5 6", "y d 7 8"]
    assert list(gc.read(write_file(rows)).genes) == ["x", "x", "y", "y"]


def test_transpose_reads_samples_from_rows(write_file):
    course = gc.read(write_file(["sample time 007 NA", "a 0 1 3", "b 6 2 4"]), transpose=True)
    assert (list(course.genes), course.values.tolist()) == (["007", "NA"], [[1, 2], [3, 4]])
    assert course.design.times.tolist() == [0, 6]


def test_per_replicate_files_are_joined_by_id(write_file):
    first = write_file(["id 0h 6h", "x 1 2", "y 3 4"], "rep1.tsv")
    course = gc.read([first, write_file(["id 6h 0h", "z 10 9", "x 6 5"], "rep2.tsv")])
    assert list(course.genes) == ["x", "y", "z"]
    expected = [[1, 2, 6, 5], [3, 4, NAN, NAN], [NAN, NAN, 10, 9]]
    np.testing.assert_array_equal(course.values, expected)
    assert course.design.times.tolist() == [0, 6, 6, 0]
    assert course.design.replicates == ("1", "1", "2", "2")


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("{}h.counts.txt", ["x 1{}", "y 2{}", "__no_feature 999"]),
        (
            "{}h/quant.sf",
            ["Name Length EffectiveLength TPM NumReads", "x 9 8 0.5 1{}", "y 9 8 0.5 2{}"],
        ),
    ],
)
def test_per_sample_files_are_named_by_path(write_file, name, rows):
    course = gc.read(
        [write_file([row.format(time) for row in rows], name.format(time)) for time in "06"]
    )
    assert (course.design.times.tolist(), course.values.tolist()) == ([0, 6], [[10, 16], [20, 26]])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (["id 0h 6h", "x 1 2", "y 3 4"], "same content"),
        (["id 0h 6h", "p 1 2", "q 3 4"], "shares no id"),
        (["id 0h 6h", "x 1 2", "x 3 4"], 'line 3: the id "x" repeats'),
    ],
)
def test_incompatible_files_raise_input_error(write_file, second, message):
    with pytest.raises(gc.InputError, match=message):
        gc.read([write_file(["id 0h 6h", "x 1 2", "y 3 4"], "a.tsv"), write_file(second, "b.tsv")])


INPUT_PAGES = "".join(
    (Path(__file__).parents[2] / "docs" / name).read_text(encoding="utf-8")
    for name in ("inputs.md", "formats.md")
)


@pytest.mark.parametrize("example", re.findall(r"```csv\n(.*?)```", INPUT_PAGES, re.DOTALL))
def test_documented_examples_are_readable(write_file, example):
    assert set(gc.read(write_file(example)).design.times) == {0, 6}
