"""Output of aligners, R packages, spreadsheets and scripts."""

from datetime import time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

import genecourse as gc

COUNTS = pd.DataFrame({"0h": [10, 30], "6h": [20, 400]}, index=pd.Index(["a", "b"], name="gene"))


def assert_expected_counts(course):
    assert course.table.genes.tolist() == ["a", "b"]
    assert course.design.times.tolist() == [0, 6]
    np.testing.assert_array_equal(course.values, COUNTS)


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ("{n} 7 8", {}),
        ("999 {n} 1", {}),
        ("999 1 {n}", {}),
        ("{n} 1 999", {"quantity": "unstranded"}),
    ],
)
@pytest.mark.parametrize("name", ["{}ReadsPerGene.out.tab", "{}/ReadsPerGene.out.tab"])
def test_star_counts_use_library_strand(write_file, row, options, name):
    totals = [
        f"N_{category} 9 9 9" for category in ("unmapped", "multimapping", "noFeature", "ambiguous")
    ]
    paths = [
        write_file(
            totals + [f"{gene} {row.format(n=n)}" for gene, n in counts.items()], name.format(hour)
        )
        for hour, counts in COUNTS.items()
    ]
    assert_expected_counts(course := gc.read(paths, **options))
    assert course.table.samples == ("0h", "6h")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Gene_ID Reference Start Coverage FPKM TPM", "1 100 2.5 3.5 {n}"),
        ("tracking_id coverage FPKM FPKM_conf_lo FPKM_conf_hi", "2.5 {n} 1 999"),
    ],
)
def test_stringtie_and_cufflinks_give_one_sample_per_file(write_file, header, row):
    paths = [
        write_file(
            [header] + [f"{gene} {row.format(n=n)}" for gene, n in counts.items()], f"{hour}.tab"
        )
        for hour, counts in COUNTS.items()
    ]
    assert_expected_counts(gc.read(paths))


def test_measures_are_not_conditions(write_file):
    rows = ["gene depth FPKM TPM", "a 1.5 2.5 3.5"]
    with pytest.raises(gc.InputError, match="measures of the same samples"):
        gc.read([write_file([*rows, f"b {hour} 2 3"], f"{hour}h.tab") for hour in (0, 6)])


@pytest.mark.parametrize(
    "frame",
    [
        COUNTS.assign(logCPM=5.5, F=[3.5, 80], PValue=0.01),
        COUNTS.assign(t=[3.5, 80], B=[4, 20], **{"P.Value": 0.01}),
        COUNTS.join((COUNTS / 1.3).add_prefix("norm.")),
        COUNTS.add_suffix("_count").join((COUNTS / 7).add_suffix("_fpkm")),
        COUNTS.reset_index().rename_axis("X").reset_index(),
    ],
)
def test_statistics_normalised_copies_and_row_numbers_are_not_samples(write_file, frame):
    assert_expected_counts(gc.read(write_file(frame.to_csv())))


def test_quantity_selects_measure_or_raises():
    frame = (COUNTS * 2).add_suffix("_count").join(COUNTS.add_suffix("_TPM"))
    assert_expected_counts(gc.read(frame, quantity="tpm"))
    with pytest.raises(gc.InputError, match='no column of "FPKM"'):
        gc.read(frame, quantity="FPKM")


def test_named_column_levels_or_series_give_design():
    levels = pd.MultiIndex.from_product([["wt"], [0, 6]], names=["strain", "day"])
    assert gc.read(COUNTS.set_axis(levels, axis=1)).design.time_unit == "d"
    assert_expected_counts(
        gc.read(COUNTS.set_axis(["x", "y"], axis=1), pd.Series({"y": 6, "x": 0}, name="time"))
    )


def test_samples_in_rows_are_not_read_as_genes():
    frame = pd.DataFrame(np.eye(2, 5), ["0h", "6h"], [f"g{number}" for number in range(5)])
    with pytest.raises(gc.InputError, match="--transpose"):
        gc.read(frame)
    assert gc.read(frame, transpose=True).design.times.tolist() == [0, 6]


def test_metadata_rows_below_header_with_empty_corner(write_file):
    course = gc.read(write_file(",A,B\nTime (h),0,6\nReplicate,1,1\na,10,20\nb,30,400\n"))
    assert_expected_counts(course)
    assert course.design.time_unit == "h"


@pytest.mark.parametrize("extension", ["xls", "ods"])
def test_xls_and_ods_workbooks(data_directory, extension):
    table = gc.read_table(data_directory / f"titled.{extension}")
    assert (table.genes.tolist(), table.samples) == (["Café", "007", "NA"], ("0h", "2h", "6h"))
    np.testing.assert_array_equal(table.values, [[1.5, -2, 3], [4, np.nan, 6.25], [7, 8.5, 1234.5]])


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_uncalculated_formulas_are_not_missing_values_or_zeros(tmp_path, engine):
    path = tmp_path / "book.xlsx"
    COUNTS.assign(Mean="=AVERAGE(B2:C2)").to_excel(path, engine=engine)
    assert_expected_counts(gc.read(path))
    for frame in (
        COUNTS.assign(**{"8h": [5, "=B3*2"]}),
        COUNTS.assign(late="=B3*2"),
        COUNTS.rename(index={"b": "=A2"}),
    ):
        frame.to_excel(path, engine=engine)
        with pytest.raises(gc.InputError, match="formula has no saved result"):
            gc.read(path, pd.DataFrame({"sample": list(frame), "time": range(frame.shape[1])}))


def test_worksheets_per_replicate_are_joined(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as workbook:
        COUNTS.to_excel(workbook, sheet_name="Rep 1")
        (COUNTS[::-1] + 1).to_excel(workbook, sheet_name="Rep 2")
    course = gc.read(tmp_path / "book.xlsx")
    assert course.design.describe() == "2 times (0, 6 h) × 2 paired replicates"
    assert course.values[0].tolist() == [10, 20, 11, 21]


def test_excel_durations_are_times(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["gene", time(0), time(0, 30), timedelta(hours=36)])
    workbook.active.append(["a", 1, 2, 3])
    workbook.save(tmp_path / "book.xlsx")
    assert gc.read(tmp_path / "book.xlsx").design.times.tolist() == [0, 0.5, 36]


def test_directory_path_raises_input_error(tmp_path):
    with pytest.raises(gc.InputError, match="is a directory"):
        gc.read(tmp_path)


@pytest.mark.parametrize(
    "statistics", [["lfcSE", "stat", "baseMean", "padj"], ["t", "B", "AveExpr", "P.Value"]]
)
def test_contrast_statistics_are_not_samples(statistics):
    statistic_frames = [(COUNTS / 7).add_prefix(f"{name}_") for name in statistics]
    assert_expected_counts(
        gc.read(pd.concat([*statistic_frames, COUNTS.add_prefix("logFC_")], axis=1))
    )


@pytest.mark.parametrize("name", ["FC {}", "{} fold change", "p_{}"])
def test_derived_columns_are_not_conditions(name):
    with pytest.raises(gc.InputError, match="measures of the same samples"):
        gc.read(COUNTS.join((COUNTS / 7).rename(columns=name.format)))


@pytest.mark.parametrize(
    "rows", [["Summe,{0},{1}"], [",{0},{1}"], ["Mean,1,2", "SD,1,2", "Min,1,2", "Max,1,2"]]
)
def test_summary_rows_are_detected_by_name_or_sum(write_file, rows):
    genes = [f"g{row},{row},{2 * row}" for row in range(30)] + ["Max,5,10"] * (len(rows) == 1)
    lines = ["gene,0h,6h", *genes, *(row.format(440, 880) for row in rows)]
    assert len(gc.read_table(write_file("\n".join(lines))).genes) == len(genes)


def test_decimal_point_removed_by_excel_is_detected(tmp_path):
    pd.DataFrame({"gene": list("abc"), "0h": [7555, "7.55", 12301]}).to_excel(tmp_path / "a.xlsx")
    with pytest.raises(gc.InputError, match=r"row 2.*7555 may have lost its decimal point"):
        gc.read_table(tmp_path / "a.xlsx")


def test_file_names_give_times_if_columns_are_accessions(write_file):
    paths = [
        write_file(counts.rename(f"SRR{counts.sum()}.bam").to_csv(), f"{hour}.txt")
        for hour, counts in COUNTS.items()
    ]
    assert_expected_counts(gc.read(paths))


@pytest.mark.parametrize(
    ("sheet", "names"),
    [
        ("sample,fastq_1,strandedness\n0h,a1,auto\n0h,a2,auto\n6h,b1,reverse", ["0h", "6h"]),
        ("sample,age\n0h,8 weeks\n6h,8 weeks", ["0h", "6h"]),
        ("Sample_ID,Sample_Name\nx,liver_0h\ny,liver_6h", ["x", "y"]),
        ("Source,Protocol REF,Protocol REF,time,Unit[time unit]\nx,a,b,0,h\ny,a,b,6,h", ["x", "y"]),
    ],
)
def test_sample_sheets_of_other_programs(write_file, sheet, names):
    assert_expected_counts(course := gc.read(COUNTS.set_axis(names, axis=1), write_file(sheet)))
    assert course.design.time_unit == "h"


def test_age_column_does_not_override_times_in_names(write_file):
    frame = pd.DataFrame([range(4)], columns=["0h_1", "0h_2", "6h_1", "6h_2"])
    sheet = "sample,{}\n0h_1,8\n0h_2,9\n6h_1,9\n6h_2,8"
    assert gc.read(frame, write_file(sheet.format("age")), ignore="age").design.times[-1] == 6
    assert "differs from" in gc.read(frame, write_file(sheet.format("time"))).table.notes[-1]


STRINGTIE_HEADER = "Gene_ID Gene_Name Reference Strand Start End Coverage FPKM TPM"


def test_stringtie_loci_are_summed_in_any_order(write_file):
    rows = ["a A 1 + 1 9 0 0 1.5", "b B 1 + 20 29 0 0 4", "a A 1 + 40 49 0 0 {}"]
    course = gc.read(
        [
            write_file([STRINGTIE_HEADER, *(row.format(1) for row in rows)], "0h.tab"),
            write_file(
                [STRINGTIE_HEADER, *(row.format(7) for row in rows[1:] + rows[:1])], "6h.tab"
            ),
        ]
    )
    assert course.table.to_frame().T.to_dict("list") == {"a": [2.5, 8.5], "b": [4, 4]}
    assert course.table.annotations["Gene_Name"].tolist() == ["A", "B"]


def test_separate_stringtie_assemblies_raise_input_error(write_file):
    paths = [
        write_file([STRINGTIE_HEADER, f"STRG.1 - {chromosome} + 1 9 2 3 4"], f"{hour}h.tab")
        for hour, chromosome in ((0, "chr1"), (6, "chr2"))
    ]
    with pytest.raises(gc.InputError, match="stringtie -e -G"):
        gc.read(paths)


HTSEQ_CATEGORIES = (
    "no_feature",
    "ambiguous",
    "too_low_aQual",
    "not_aligned",
    "alignment_not_unique",
)


@pytest.mark.parametrize("arrange", [list, sorted])
@pytest.mark.parametrize("has_header", [False, True])
def test_htseq_attributes_are_annotations(write_file, arrange, has_header):
    def write_sample(hour):
        rows = [f"g{row} G{row} {row + 1} {row + hour}" for row in range(3)]
        rows = arrange(rows + [f"__{category} ~ ~ 99" for category in HTSEQ_CATEGORIES])
        return write_file([f"~ ~ ~ {hour}h.bam"] * has_header + rows, f"{hour}h.counts")

    course = gc.read([write_sample(0), write_sample(6)])
    assert (course.values.tolist(), course.design.times.tolist()) == (
        [[0, 6], [1, 7], [2, 8]],
        [0, 6],
    )
    assert course.table.annotations["gene_name"].tolist() == ["G0", "G1", "G2"]


def test_featurecounts_summary_is_skipped(write_file):
    counts = write_file(["Geneid Length 0h.bam 6h.bam", "a 900 1 2", "b 800 3 4"], "counts.txt")
    summary = write_file(["Status 0h.bam 6h.bam", "Assigned 4 6", "Unassigned_NoFeatures 1 1"])
    assert gc.read([summary, counts]).values.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(gc.InputError, match="summary of assigned reads"):
        gc.read(summary)


@pytest.fixture
def kallisto_paths(write_file):
    ids = ["ENST01.2|ENSG01.1|", "ENST02.1|ENSG02.1|", "ENST03.1|ENSG01.1|", "ENST04.1|ENSG04.1|"]
    return [
        write_file(
            ["target_id length eff_length est_counts tpm"]
            + [f"{name} 900 800 {5 * (hour + row + 0.5)} 1" for row, name in enumerate(ids)],
            f"{hour}h/abundance.tsv",
        )
        for hour in (0, 6)
    ]


@pytest.mark.parametrize(
    "mapping",
    [
        "ENST01.2,A\nENST02.1,B\nENST03.1,A\n",
        "TXNAME;GENEID\r\nENST03;A\r\nENST02;B\r\nENST01;A\r\nENST04;NA\r\n",
        '"","tx","gene"\n"1","ENST01","A"\n"2","ENST02","B"\n"3","ENST03","A"\n',
        "Gene stable ID\tTranscript stable ID\nA\tENST01\nB\tENST02\nA\tENST03\n",
    ],
)
def test_tx2gene_sums_transcripts(write_file, kallisto_paths, mapping):
    table = gc.read(kallisto_paths, tx2gene=write_file(mapping)).table
    assert table.to_frame().T.to_dict("list") == {"A": [15, 75], "B": [7.5, 37.5]}
    assert table.value_hint == "counts"
    assert "no gene for 1 transcript, with 32.5% of the total" in table.notes[0]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [("x,A\ny,B\n", "maps none of the ids"), ("A,ENST01\nB,ENST02\n", "column 2")],
)
def test_unusable_tx2gene_raises_input_error(write_file, kallisto_paths, mapping, message):
    with pytest.raises(gc.InputError, match=message):
        gc.read(kallisto_paths, tx2gene=write_file(mapping))
