"""Tables and sample sheets as laboratories keep them: column roles, filters and open questions."""

import itertools
import shlex

import anndata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import genecourse as gc
from genecourse.cli.main import program

NAMES = [f"{time}h_r{replicate}" for time in (0, 2, 6) for replicate in (1, 2)]


def create_table(names, gene_count=30, seed=0):
    values = np.random.default_rng(seed).normal(8, 1, (gene_count, len(names))).round(5)
    ids = pd.Index([f"g{row}" for row in range(gene_count)], name="gene")
    return pd.DataFrame(values, ids, list(names))


def create_sheet(**levels):
    """Return the full factorial design of `levels`, with the samples S01, S02 and so on."""
    sheet = pd.DataFrame(itertools.product(*levels.values()), columns=list(levels))
    sheet.insert(0, "sample", [f"S{row + 1:02}" for row in sheet.index])
    return sheet


def read_sheet(sheet, **options):
    return gc.read(create_table(sheet["sample"]), sheet, **options)


@pytest.mark.parametrize("first_name", ["label", "feature", "adduct"])
def test_id_is_the_column_that_identifies_rows(first_name):
    table = create_table(NAMES).rename_axis("compound").reset_index()
    table.insert(0, "polarity", ["pos", "neg"] * 15)
    table.insert(0, first_name, "g")
    assert gc.read(table).genes.tolist() == table["compound"].tolist()


def test_repeated_gene_symbols_stay_the_ids():
    table = create_table(NAMES).rename_axis("spot label").reset_index()
    table.insert(0, "gene", [f"Sym{row // 2}" for row in table.index])
    assert gc.read(table).genes.name == "gene"


@pytest.mark.parametrize(
    ("suffix", "cells"),
    [
        ("bh", [0.01, 0.7]),
        ("p", [1e-9, 1]),
        ("status", [0, 2]),
        ("score", [35.5, 80]),
        ("mz", [180.1, 99]),
    ],
)
def test_per_sample_quality_columns_are_not_samples(suffix, cells):
    table = create_table(NAMES)
    course = gc.read(table.assign(**{f"{name}_{suffix}": cells * 15 for name in NAMES}))
    np.testing.assert_array_equal(course.values, table)


@pytest.mark.parametrize("name", ["m/z", "row m/z", "medRt", "RT [min]", "Mass", "compound_id"])
def test_masses_and_numeric_ids_are_not_samples(name):
    table = create_table(NAMES).assign(**{name: np.linspace(7, 9, 30)})
    assert gc.read_table(table).samples == tuple(NAMES)


def test_condition_named_like_a_p_value_stays_a_sample():
    names = [f"{group}_{name}" for group in ("P", "N") for name in NAMES]
    assert gc.read(create_table(names)).design.conditions == ("P",) * 6 + ("N",) * 6


@pytest.mark.parametrize("gene_name", ["mirna_id", "species"])
@pytest.mark.parametrize("gene_count", [4, 60])
def test_long_table_distinguishes_genes_from_samples(gene_name, gene_count):
    sheet = create_sheet(time_point=["24hpf", "48hpf", "72hpf"], replicate_id=["a", "b", "c"])
    table = create_table(sheet["sample"], gene_count)
    long = sheet.merge(table.reset_index().melt("gene", var_name="sample"))
    course = gc.read(long.rename(columns={"sample": "core_id", "gene": gene_name}))
    pd.testing.assert_frame_equal(course.table.to_frame(), table.rename_axis(gene_name))
    assert course.design.describe() == "3 times (24, 48, 72 h) × 3 paired replicates"


def test_long_table_with_two_unknown_keys_needs_id():
    table = create_table(NAMES)
    long = table.rename_axis("species").reset_index().melt("species", var_name="core")
    with pytest.raises(gc.InputError, match=r'row per "species" and "core".*--id'):
        gc.read(long)
    np.testing.assert_array_equal(gc.read(long, id="species").values, table)


def test_undetermined_wells_are_missing(write_file):
    rows = ["gene day Cq", "a 0 21.5", "a 1 Undetermined", "b 0 25.5", "b 1 26.5"]
    table = gc.read_table(write_file(rows))
    np.testing.assert_array_equal(table.values, [[21.5, np.nan], [25.5, 26.5]])


def test_run_of_numbers_is_times_unless_they_are_serial_ids():
    assert gc.read(create_table(range(18, 42))).design.times.tolist() == list(range(18, 42))
    assert gc.read(create_table(["18.0", "19.0", "20.0"])).design.times.tolist() == [18, 19, 20]
    with pytest.raises(gc.InputError, match="No time was found"):
        gc.read(create_table(range(301, 325)))


@pytest.mark.parametrize(
    ("labels", "times", "unit"),
    [
        (["6M", "12M", "18M", "21M"], [6, 12, 18, 21], "mo"),
        (["3M", "6M", "1Y"], [3, 6, 12], "mo"),
        (["15M", "30M", "2H"], [15, 30, 120], "min"),
    ],
)
def test_capital_m_in_a_time_column(labels, times, unit):
    design = read_sheet(create_sheet(age=labels)).design
    assert (design.times.tolist(), design.time_unit) == (times, unit)


def create_named_sheet():
    sheet = create_sheet(strain=["wt", "ko"], time=[0, 12, 24, 96], replicate=[1, 2])
    names = [f"{row.strain}_{row.time}h_rep{row.replicate}" for row in sheet.itertuples()]
    return sheet.assign(sample=names)


@pytest.mark.parametrize("template", ["H{}", "T{}", "{}"])
def test_names_give_the_times_that_a_sheet_only_numbers(template):
    sheet = create_named_sheet()
    coded = sheet.assign(time=[template.format(code) for code in pd.factorize(sheet["time"])[0]])
    assert read_sheet(coded).design.times.tolist() == sheet["time"].tolist()
    assert set(read_sheet(coded, time="time").design.times) == {0, 1, 2, 3}


def test_sheet_in_another_unit_does_not_contradict_names():
    sheet = create_named_sheet()
    course = read_sheet(sheet.assign(time=sheet["time"] / 24))
    assert (set(course.design.times), course.table.notes) == ({0, 0.5, 1, 4}, ())


@pytest.mark.parametrize(
    ("column", "option", "rows"), [("time", "time", [0, 2]), ("strain", "condition", [0, 8])]
)
def test_sheet_that_contradicts_names_needs_confirmation(column, option, rows):
    sheet = create_named_sheet()
    sheet.loc[rows, column] = sheet.loc[rows[::-1], column].to_numpy()
    with pytest.raises(gc.InputError, match=f'contradicts.*"wt_0h_rep1".*--{option} "{column}"'):
        read_sheet(sheet)
    design = read_sheet(sheet, **{option: column}).design
    assert design.to_frame()[option].tolist() == sheet[column].tolist()


@pytest.mark.parametrize(
    "headers_by_file",
    [
        {"0h_r1": ["0h_r1"], "2h_r1": ["6h_r1"], "6h_r1": ["2h_r1"]},
        {"wt": ["0h_r1", "6h_r1"], "ko": ["0h_r2", "6h_r2"]},
        {"wt_0h": ["wt_0h"], "wt_6h": ["ko_6h"], "ko_0h": ["ko_0h"], "ko_6h": ["wt_6h"]},
    ],
)
def test_file_names_that_contradict_headers_are_reported(write_file, headers_by_file):
    paths = [
        write_file(create_table(headers, seed=seed).to_csv(), f"{name}.csv")
        for seed, (name, headers) in enumerate(headers_by_file.items())
    ]
    with pytest.raises(gc.InputError, match="file names and headers give different designs"):
        gc.read(paths)


@pytest.mark.parametrize("omitted_rows", [[], [2, 4, 7, 8, 9, 11, 16, 17, 18, 20, 21, 22]])
def test_subject_column_called_id_pairs_samples(omitted_rows):
    sheet = create_sheet(Group=["lean", "obese"], ID=list("1234"), Time=[0, 1, 2]).drop(
        omitted_rows
    )
    sheet["ID"] = sheet["Group"].str[0] + sheet["ID"]
    design = read_sheet(sheet).design
    assert design.paired
    assert design.replicates == tuple(sheet["ID"])
    with pytest.raises(gc.InputError, match='--replicate "code"'):
        read_sheet(sheet.rename(columns={"ID": "code"}), condition="Group")


def create_clinical_sheet():
    sheet = create_sheet(week=[0, 4, 8], patient=[f"P{number}" for number in range(8)])
    answers = np.random.default_rng(0).choice(["Yes", "No"], (12, len(sheet)))
    sheet["diagnosis"] = np.where(sheet["patient"] < "P4", "ill", "well")
    return sheet.assign(**{f"question_{index}": cells for index, cells in enumerate(answers)})


def test_clinical_columns_are_one_question_that_condition_answers():
    sheet = create_clinical_sheet()
    with pytest.raises(gc.InputError, match="\n  --condition diagnosis\n") as raised:
        read_sheet(sheet)
    assert all(f'"{name}"' in str(raised.value) for name in sheet.columns[3:])
    dates = [f"2024-03-{day % 20 + 1:02}" for day in range(24)]
    sheet = sheet.assign(sex=["F", "M", ""] * 8, outcome=["failed", "cured"] * 12, date=dates)
    design = read_sheet(sheet, condition="diagnosis").design
    assert (
        design.describe() == "3 times (0, 4, 8 wk) × 4 paired replicates × 2 conditions (ill, well)"
    )
    assert not design.covariates


def test_one_message_has_every_question_and_a_command_that_answers_them(write_file):
    sheet = create_clinical_sheet().rename(columns={"patient": "study code", "week": "visit"})
    sheet["visit"] = sheet["visit"].map({0: "screening", 4: "mid term", 8: "end"})
    sheet["exclude"] = ["no"] * 23 + ["yes"]
    table = write_file(create_table(sheet["sample"]).to_csv(), "my table.csv")
    arguments = [
        "inspect",
        str(table),
        "--samples",
        str(write_file(sheet.to_csv(index=False), "s.csv")),
    ]
    failure = CliRunner().invoke(program, arguments, prog_name="genecourse")
    assert failure.exit_code == 1
    success = CliRunner().invoke(program, shlex.split(failure.stderr.splitlines()[-1])[1:])
    assert (
        "Design: 3 times (screening, mid term, end) × 3 to 4 paired replicates × 2 conditions "
        "(ill, well)" in success.stdout
    )


def test_blanks_pools_and_dropped_samples_are_named_and_left_out():
    sheet = create_sheet(Time=["0", "1", "2", "3"], mouse=list("abc"))
    extra = [["blank"] * 3, ["blank"] * 3, ["toss"] * 3, ["QC_1", "", "pool"]]
    table = create_table([*sheet["sample"], "blank", "blank_0901", "QC_1"])
    course = gc.read(
        table, pd.concat([pd.DataFrame(extra, columns=sheet.columns), sheet], ignore_index=True)
    )
    assert course.design.describe() == "4 times (0, 1, 2, 3) × 3 paired replicates"
    np.testing.assert_array_equal(course.values, table.iloc[:, :12])
    assert '"blank", "toss", "QC_1"' in course.table.notes[0]


@pytest.mark.parametrize(
    ("name", "labels", "arguments"),
    [
        ("type", ["sample"] * 8 + ["QC"], "--where 'type!=QC'"),
        ("keep", ["y"] * 8 + ["n"], "--where 'keep!=n'"),
        ("time", [0, 0, 0, 2, 2, 2, 6, 6, "standard"], "--where 'time!=standard'"),
        ("time", [0, 0, 0, 2, 2, 2, 6, "", ""], "--ignore S08 --ignore S09"),
        ("library_pool", ["Pool1", "Pool2", "Pool2"] * 3, "--batch library_pool"),
    ],
)
def test_question_suggests_the_option_that_fits(name, labels, arguments):
    with pytest.raises(gc.InputError, match=f"\n  {arguments}\n"):
        read_sheet(create_sheet(time=[0, 2, 6], rep=[1, 2, 3]).assign(**{name: labels}))


def test_time_of_day_in_names_does_not_contradict_elapsed_time():
    sheet = create_sheet(time=range(0, 48, 6))
    course = read_sheet(sheet.assign(sample=[f"ZT{t % 24}_{t // 24 + 1}" for t in sheet["time"]]))
    assert (course.design.times.tolist(), course.table.notes) == (sheet["time"].tolist(), ())


def test_control_group_called_blank_is_kept():
    design = read_sheet(create_sheet(group=["Blank", "LPS"], time=[0, 6], rep=[1, 2])).design
    assert design.conditions == ("Blank",) * 4 + ("LPS",) * 4


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ("tissue=liver", "tissue == 'liver'"),
        ("Tissue=LIVER,lung", "tissue != 'brain'"),
        (["tissue!=liver,lung", "time!=2.0"], "tissue == 'brain' and time != 2"),
        ("sample!=S01", "sample != 'S01'"),
    ],
)
def test_where_selects_rows(where, query):
    sheet = create_sheet(tissue=["liver", "lung", "brain"], time=[0, 2, 6], rep=[1, 2])
    table = create_table(sheet["sample"])
    data = anndata.AnnData(table.to_numpy().T, sheet.set_index("sample"))
    expected = table[sheet.query(query)["sample"]]
    np.testing.assert_array_equal(gc.read(table, sheet, where=where).values, expected)
    np.testing.assert_array_equal(gc.read(data, where=where).values, expected)


def test_where_applies_to_fields_of_sample_names():
    names = create_named_sheet()["sample"]
    assert gc.read(create_table(names), where="condition=ko").design.samples == tuple(names[8:])


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("tissue", "COL=VALUE"),
        ("organ=liver", 'no column "organ"'),
        ("tissue!=livr", 'no value "livr".*"liver", "lung"'),
        (["tissue=liver", "tissue=lung"], "No row"),
    ],
)
def test_invalid_where_is_rejected(where, message):
    with pytest.raises(gc.GenecourseError, match=message):
        read_sheet(create_sheet(tissue=["liver", "lung"], time=[0, 2]), where=where)


@pytest.mark.parametrize("layout", ["columns", "rows", "rows of counts", "rows with option"])
def test_sheet_without_sample_ids_is_matched_in_order(layout):
    sheet = create_sheet(id=[1, 2, 3, 4], age=[6, 12, 24])
    sheet["onset"] = [np.nan] * 6 + [-4, 2, 14] * 2
    table = create_table(sheet.pop("sample"), 50).rename(index={"g0": "Fos"})
    table = (table * 1000).round() if layout == "rows of counts" else table
    frame = table if layout == "columns" else table.T.reset_index(drop=True)
    course = gc.read(frame, sheet, transpose=layout == "rows with option")
    assert course.design.describe() == "3 times (6, 12, 24) × 4 paired replicates"
    assert course.genes.tolist() == table.index.tolist()
    np.testing.assert_array_equal(course.values, table)


def test_sheet_with_other_ids_is_not_matched_in_order():
    sheet = create_sheet(time=[0, 2, 6], rep=[1, 2]).rename(columns={"sample": "tube"})
    with pytest.raises(gc.InputError, match="names none of the samples"):
        gc.read(create_table("ABCDEF"), sheet)


@pytest.mark.parametrize("has_shared_start", [False, True])
def test_masigpro_design_matrix_gives_conditions(has_shared_start):
    sheet = create_sheet(group=["Control", "Cold", "Heat"], Time=[3, 9, 27], copy=[1, 2, 3])
    matrix = pd.get_dummies(sheet["group"], dtype=int).assign(
        Time=sheet["Time"], Replicate=sheet.index // 3 + 1
    )
    expected = sheet["group"].tolist()
    if has_shared_start:
        matrix.loc[:2, ["Time", "Control", "Cold", "Heat"]] = [0, 1, 1, 1]
        expected[:3] = ["none"] * 3
    design = gc.read(
        create_table(sheet["sample"]), matrix.set_axis(sheet["sample"].tolist())
    ).design
    assert (list(design.conditions), design.paired) == (expected, False)


@pytest.mark.parametrize(
    ("label", "header"),
    [("S-{}", "S.{}.bam"), ("S-{}", "out/S{}.sorted.bam"), ("1-{}", "X1.{}.bam")],
)
def test_sheet_ids_match_headers_that_r_rewrote(label, header):
    numbers = ["1", "1-2", "2", "12"]
    table = create_table([header.format(number.replace("-", ".")) for number in numbers])
    sheet = pd.DataFrame({"sample": map(label.format, numbers), "time": [0, 1, 2, 3]})
    assert gc.read(table, sheet[::-1]).design.times.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("times", [("early", "late"), ("ctrl", "2h", "4h"), ("0", "10", "100")])
def test_suggested_sheet_has_the_conditions_of_ambiguous_names(times):
    sheet = create_sheet(strain=["WT", "hog1"], time=times, rep=["rep1", "rep2"])
    with pytest.raises(gc.InputError) as raised:
        gc.read(create_table(sheet["strain"] + "_" + sheet["time"] + "_" + sheet["rep"]))
    assert raised.value.sheet["condition"].tolist() == sheet["strain"].tolist()
    assert raised.value.sheet["replicate"].tolist() == sheet["rep"].str[-1].tolist()


def test_inspect_prints_numeric_covariates(write_file):
    sheet = create_sheet(time=[0, 6], rep=[1, 2, 3]).assign(weight=[20.5, 22, 19, 25, 21, 23.25])
    table = write_file(create_table(sheet["sample"]).to_csv())
    samples = write_file(sheet.to_csv(index=False), "sheet.csv")
    arguments = ["inspect", str(table), "--samples", str(samples), "--covariate", "weight"]
    assert "23.25" in CliRunner().invoke(program, arguments).stdout


LAYOUTS = ["wide", "sheet", "long", "long with sheet", "stacked", "transposed", "files", "anndata"]
CSV_OPTIONS = [
    {},
    {"sep": "\t", "lineterminator": "\r\n"},
    {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"},
    {"sep": "\t", "encoding": "utf-16", "na_rep": "NA"},
]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_design_and_values(tmp_path, layout, seed):
    rng = np.random.default_rng(seed)
    times = np.sort(rng.choice([0, 1, 2, 4, 6, 12, 24, 48], rng.integers(3, 6), replace=False))
    sheet = create_sheet(
        condition=["wt", "ko"], time=[f"{time}h" for time in times], replicate=["1", "2"]
    )
    if layout in ("wide", "files"):
        sheet["sample"] = sheet["condition"] + "_" + sheet["time"] + "_rep" + sheet["replicate"]
    table = create_table(sheet["sample"], rng.integers(8, 40), seed)
    table = table.mask(rng.random(table.shape) < 0.03)
    annotated = table.reset_index().assign(
        family=rng.choice(["kinase", "channel"], len(table)),
        length=rng.integers(200, 9000, len(table)),
        padj=rng.random(len(table)).round(4),
    )
    long = annotated.melt(["gene", "family", "length", "padj"], var_name="sample")

    def write_shuffled(frame, name):
        frame = frame.iloc[rng.permutation(len(frame)), rng.permutation(frame.shape[1])]
        options = CSV_OPTIONS[seed % len(CSV_OPTIONS)]
        with (tmp_path / name).open(
            "w", encoding=options.get("encoding", "utf-8"), newline=""
        ) as file:
            file.write("Supplementary table 1\n" * (seed >= len(CSV_OPTIONS)))
            frame.to_csv(file, index=False, **options)
        return tmp_path / name

    samples = write_shuffled(sheet, "sheet.csv") if "sheet" in layout else None
    design_long = long.merge(sheet).drop(columns="sample")
    match layout:
        case "wide" | "sheet":
            source = write_shuffled(annotated, "table.csv")
        case "long":
            source = write_shuffled(design_long, "table.csv")
        case "long with sheet":
            source = write_shuffled(long, "table.csv")
        case "stacked":
            keys = design_long.columns.drop(["time", "value"]).tolist()
            stacked = design_long.pivot(index=keys, columns="time", values="value")
            source = write_shuffled(stacked.reset_index(), "table.csv")
        case "transposed":
            source = write_shuffled(sheet.join(table.T, on="sample"), "table.csv")
        case "files":
            source = [
                write_shuffled(
                    annotated[["gene", "family", name]].rename(columns={name: "value"}),
                    f"{name}.csv",
                )
                for name in rng.permutation(table.columns)
            ]
        case _:
            source = anndata.AnnData(table.to_numpy().T, sheet.set_index("sample"), table[[]])
    course = gc.read(source, samples, transpose=layout == "transposed")
    design = course.design
    keys = zip(design.conditions, map("{:g}h".format, design.times), design.replicates, strict=True)
    names = sheet.set_index(["condition", "time", "replicate"]).loc[list(keys), "sample"]
    assert (course.values.shape, design.time_unit) == (table.shape, "h")
    np.testing.assert_array_equal(course.values, table.loc[course.genes, names])
