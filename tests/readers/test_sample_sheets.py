"""Inference of the design from a sample sheet."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import genecourse as gc

NAMES = [f"S{number}" for number in range(1, 9)]
TABLE = pd.DataFrame([range(1, 9), range(11, 19)], index=["a", "b"], columns=NAMES)
TIMES = [0, 0, 8, 8] * 2
STRAINS = ["wt"] * 4 + ["ko"] * 4


def read_with_sheet(options=(), **columns):
    sheet = pd.DataFrame({"sample": NAMES, "time": TIMES} | columns).dropna(axis=1, how="all")
    return gc.read(TABLE, sheet, **dict(options))


@pytest.mark.parametrize(
    "labels",
    [
        ["Day0", "Day8"],
        ["day 0", "D8"],
        ["0", "8 days"],
        ["0 dpi", "8dpi"],
        ["0,0d", "8,0d"],
    ],
)
def test_time_notations_are_parsed(labels):
    design = read_with_sheet(time=[labels[time > 0] for time in TIMES]).design
    assert (design.times.tolist(), design.time_unit) == (TIMES, "d")


def test_column_name_gives_time_unit():
    assert read_with_sheet(time=None, **{"Time (min)": TIMES}).design.time_unit == "min"


def test_time_unit_option_applies_only_to_unitless_times():
    assert read_with_sheet({"time_unit": "minutes"}).design.time_unit == "min"
    assert read_with_sheet({"time_unit": "min"}, time=["0h", "2h"] * 4).design.time_unit == "h"
    with pytest.raises(gc.OptionError, match="time_unit must be"):
        read_with_sheet({"time_unit": "moons"})


def test_unit_column_gives_time_units():
    design = read_with_sheet(time=[30, 1, 2, 4] * 2, unit=["min", "h", "h", "h"] * 2).design
    assert (design.times.tolist(), design.time_unit) == ([0.5, 1, 2, 4] * 2, "h")


def test_conditions_are_taken_from_names_if_sheet_has_none():
    names = [
        f"{strain}_{t}h_{index % 2 + 1}"
        for index, (strain, t) in enumerate(zip(STRAINS, TIMES, strict=True))
    ]
    course = gc.read(TABLE.set_axis(names, axis=1), pd.DataFrame({"sample": names, "time": TIMES}))
    assert course.design.conditions == tuple(STRAINS)
    pooled = pd.DataFrame({"sample": names, "time": TIMES, "condition": "all"})
    assert len(set(gc.read(TABLE.set_axis(names, axis=1), pooled).design.conditions)) == 1


@pytest.mark.parametrize("time", [None, TIMES])
def test_combined_strain_and_time_column_is_split(time):
    groups = [f"{strain}_{hour}h" for strain, hour in zip(STRAINS, TIMES, strict=True)]
    design = read_with_sheet(time=time, group=groups).design
    assert (design.times.tolist(), design.conditions) == (TIMES, tuple(STRAINS))


@pytest.mark.parametrize(
    "columns",
    [
        {"time": ["baseline", "baseline", "8", "8"] * 2},
        {"time": ["Untreated", "untreated", "8 h", "8h"] * 2},
        {"time": ["2024-02-25", "2024-02-25", "2024-03-04", "2024-03-04"] * 2},
        {"time": None, "group": ["T0", "T0", "T8", "T8"] * 2},
        {"time": ["0h", "0h", "6-8h", "6-8 h"] * 2},
        {"time": None, "time:ch1": TIMES},
        {"time": None, "Factor Value[time]": TIMES},
        {"time": [1, 1, 2, 2] * 2, "hours": TIMES},
        {"time": ["T0", "T0", "T1", "T1"] * 2, "day": ["0 d", "0 d", "8 d", "8 d"] * 2},
        {"notes": ["", "low yield", *[""] * 6], "RIN": [8, 9] * 4},
    ],
)
def test_alternative_time_columns_are_parsed(columns):
    design = read_with_sheet(**columns).design
    assert (design.times.tolist(), set(design.conditions)) == (TIMES, {""})


def test_times_in_names_override_time_like_groups():
    names = [f"{time}h_{index}" for index, time in enumerate(TIMES, 1)]
    sheet = pd.DataFrame({"sample": names, "treatment": ["T1"] * 4 + ["T2"] * 4})
    design = gc.read(TABLE.set_axis(names, axis=1), sheet).design
    assert (design.times.tolist(), set(design.conditions)) == (TIMES, {"T1", "T2"})


def test_baseline_label_with_time_zero_is_rejected():
    with pytest.raises(gc.InputError, match='"baseline" cannot be read'):
        read_with_sheet(time=["baseline", "0h", "2h", "8h"] * 2)


def test_shared_baseline_needs_no_treatment_label():
    treatments = ["", "", *["mock", "LPS"] * 3]
    design = read_with_sheet(time=[0, 0, 1, 1, 2, 2, 4, 4], treatment=treatments).design
    assert design.conditions == ("none", "none", *treatments[2:])


def test_groups_in_replicate_labels_are_not_pooled_silently():
    labels = ["wt1", "wt2"] * 2 + ["ko1", "ko2"] * 2
    with pytest.raises(gc.InputError, match="appears to contain the groups"):
        read_with_sheet(replicate=labels)
    assert read_with_sheet({"replicate": "replicate"}, replicate=labels).design.replicates == tuple(
        labels
    )
    assert read_with_sheet(replicate=labels, strain=STRAINS).design.conditions == tuple(STRAINS)


def test_sheet_may_lack_header_and_list_extra_samples(write_file):
    rows = [f"{name} {time}h" for name, time in zip([*NAMES, "S9"], [*TIMES, 8], strict=True)]
    course = gc.read(TABLE, write_file(rows))
    assert course.design.times.tolist() == TIMES
    assert 'lacks: "S9"' in course.table.notes[0]


def test_stages_are_ordered():
    design = read_with_sheet(time=None, stage=["P0", "E18", "P10", "P3"] * 2).design
    assert design.times.tolist() == [2, 1, 4, 3] * 2
    assert design.describe().startswith("4 times (E18, P0, P3, P10)")
    stage_columns = {"time": ["pupa", "larva"] * 4}
    with pytest.raises(gc.InputError, match="--stages"):
        read_with_sheet(**stage_columns)
    assert (
        read_with_sheet({"stages": ["larva", "pupa"]}, **stage_columns).design.times.tolist()
        == [2, 1] * 4
    )


def test_condition_spellings_are_unified():
    design = read_with_sheet(
        Strain=["wt", "wt", "WT", "wt.", "k o", "k o", "k\xa0o", "ｋ ｏ"]
    ).design
    assert design.conditions == ("wt",) * 4 + ("k o",) * 4


@pytest.mark.parametrize("labels", [STRAINS, [0, 1, 0, 1, 10, 100, 10, 100]])
def test_unknown_grouping_column_is_not_pooled_silently(labels):
    with pytest.raises(gc.InputError, match='"kind" splits the samples into groups'):
        read_with_sheet(kind=labels)
    expected = tuple(map(str, labels))
    assert read_with_sheet({"condition": "KIND"}, kind=labels).design.conditions == expected
    assert read_with_sheet({"batch": "kind"}, kind=labels).design.covariates == {"kind": expected}
    assert set(read_with_sheet({"ignore": "kind"}, kind=labels).design.conditions) == {""}


def test_second_grouping_column_becomes_covariate():
    design = read_with_sheet({"condition": "strain"}, strain=STRAINS, diet=["a", "b"] * 4).design
    assert (design.conditions, list(design.covariates)) == (tuple(STRAINS), ["diet"])


def test_interleaved_strains_stay_separate_conditions():
    assert read_with_sheet(
        time=[0, 2, 4, 6, 1, 3, 5, 7], strain=STRAINS
    ).design.conditions == tuple(STRAINS)


def test_uninformative_columns_are_ignored_and_reported():
    course = read_with_sheet(
        tissue="liver",
        infection=["none", "none", "flu", "flu"] * 2,
        RIN=[9.1, 8.7, 9.1, 7.5, 8.8, 9.9, 9.0, 8.1],
    )
    assert course.design.describe() == "2 times (0, 8) × 4 unpaired replicates"
    assert '"tissue", "infection", "RIN"' in course.table.notes[0]


@pytest.mark.parametrize("column_name", ["batch", "Run", "lane", "PlateID", "seq_batch"])
@pytest.mark.parametrize("batches", ["11221122", "11223344", "11112222"])
def test_confounded_batch_becomes_covariate(column_name, batches):
    course = read_with_sheet(
        strain=STRAINS, infection=["none", "none", "flu", "flu"] * 2, **{column_name: list(batches)}
    )
    assert course.design.covariates == {column_name: tuple(batches)}


@pytest.mark.parametrize("batches", [[1] * 8, range(8)])
def test_constant_or_unique_batch_is_no_covariate(batches):
    assert not read_with_sheet(strain=STRAINS, batch=batches).design.covariates


@pytest.mark.parametrize(
    ("early", "late", "is_batch"),
    [("batch1", "batch2", True), ("20230115", "20230301", True), ("20230115", "20230116", False)],
)
def test_date_in_names_is_batch_unless_times_explain_it(early, late, is_batch):
    names = [
        f"{late if time > 6 else early}_{time}h_r{r}" for time in (0, 2, 6, 24) for r in (1, 2)
    ]
    assert bool(gc.read(TABLE.set_axis(names, axis=1)).design.covariates) == is_batch


@pytest.mark.parametrize("column_name", ["date", "sampling date", "RNA_date"])
@pytest.mark.parametrize("days", ["11991199", "12891289"])
def test_date_that_restates_time_is_no_covariate(column_name, days):
    dates = [f"2024-03-0{day}" for day in days]
    assert not read_with_sheet(strain=STRAINS, **{column_name: dates}).design.covariates


def test_batch_nested_in_time_stops_only_the_test_that_it_confounds():
    sheet = pd.DataFrame(
        [(time, group) for time in (0, 2, 6, 24) for group in ("mock", "drug") for _ in range(3)],
        columns=["time", "treatment"],
    )
    sheet = sheet.assign(sample=[f"S{i}" for i in sheet.index], batch=sheet["time"] > 2)
    values = np.random.default_rng(0).normal(8, 0.2, (200, len(sheet)))
    course = gc.read(pd.DataFrame(values, columns=sheet["sample"]), sheet)
    assert gc.fit_linear_models(course) is not None
    with pytest.raises(gc.InputError, match=r'"batch" is confounded.*--ignore "batch"'):
        gc.fit_linear_models(course, profile="time")


@pytest.mark.parametrize(
    ("names", "options"),
    [(("brep", "trep"), {}), (("pot", "well"), {"replicate": "pot", "technical": "well"})],
)
def test_long_qpcr_table_averages_technical_replicates(names, options):
    rows = [
        (f"tgt{gene}", 20 + gene + day + replicate + 2 * well, replicate, well, day)
        for gene in range(3)
        for day in (0, 1, 3)
        for replicate in (1, 2)
        for well in (0, 1)
    ]
    course = gc.read(pd.DataFrame(rows, columns=["gene", "Cq", *names, "dpi"]), **options)
    assert course.table.value_hint == "ct"
    assert course.values[0].tolist() == [22, 23, 23, 24, 25, 26]


@pytest.mark.parametrize(
    ("file_name", "scale", "hint", "factor"),
    [("lanes.csv", 1, "counts", 2), ("fpkm.csv", 1, None, 1), ("lanes.csv", 0.002, None, 1)],
)
def test_lanes_of_estimated_counts_are_summed(write_file, file_name, scale, hint, factor):
    names = [f"{time}h_rep{r}_L00{lane}" for time in (0, 6) for r in (1, 2) for lane in (1, 2)]
    levels = scale * np.geomspace(10.25, 90_000.25, 30)
    frame = pd.DataFrame(dict.fromkeys(names, levels)).rename(index="g{}".format)
    course = gc.read(write_file(frame.to_csv(), file_name))
    assert course.table.value_hint == hint
    np.testing.assert_allclose(course.values[:, 0], factor * levels)


@pytest.mark.parametrize(
    ("file_name", "value", "hint"),
    [
        ("salmon.merged.gene_counts_length_scaled.tsv", 512.5, "counts"),
        ("salmon.merged.gene_counts.log.tsv", 9.5, None),
        ("salmon.merged.gene_tpm.tsv", 512.5, None),
    ],
)
def test_file_name_of_merged_counts_gives_value_hint(write_file, file_name, value, hint):
    path = write_file(["gene_id 0h 6h", f"a {value} 3.5", "b 7.5 2.5"], file_name)
    assert gc.read_table(path).value_hint == hint


@pytest.mark.parametrize(
    ("columns", "paired"),
    [
        ({"replicate": [1, 2, 1, 2, 3, 4, 3, 4]}, True),
        ({"donor": list("ababcdcd")}, True),
        ({"mouse": range(8)}, False),
        ({"mouse": range(8), "replicate": [1, 2, 1, 2, 3, 4, 3, 4]}, False),
        ({"mouse": [1, 2, 1, 4, 5, 6, 7, 8]}, False),
    ],
)
def test_replicates_are_paired_if_labels_recur(columns, paired):
    assert read_with_sheet(**columns).design.paired == paired


def test_technical_replicates_are_summed_if_counts_else_averaged():
    sheet = pd.DataFrame(
        {"sample": NAMES, "time": TIMES, "rep": [1] * 4 + [2] * 4, "lane": [1, 2] * 4}
    )
    assert gc.read(TABLE, sheet).values[0].tolist() == [3, 7, 11, 15]
    course = gc.read(TABLE / 2, sheet)
    assert course.values[0].tolist() == [0.75, 1.75, 2.75, 3.75]
    assert course.design.describe() == "2 times (0, 8) × 2 paired replicates"


def test_sheet_selects_columns_in_any_order_and_case(write_file):
    course = gc.read(TABLE, write_file("Hours;Library\n2;s3\n0,5;s8\n0;S1\n"))
    assert course.design.samples == ("S1", "S3", "S8")
    assert course.design.times.tolist() == [0, 2, 0.5]
    assert course.values[0].tolist() == [1, 3, 8]
    assert '"S2", "S4", "S5", "S6", "S7"' in course.table.notes[0]


def test_options_select_unconventional_columns():
    columns = {"time": None, "when": TIMES, "who": list("abababab"), "what": STRAINS}
    design = read_with_sheet(
        {"time": "when", "replicate": "who", "condition": "what"}, **columns
    ).design
    assert design.describe() == "2 times (0, 8) × 2 paired replicates × 2 conditions (wt, ko)"


def test_names_match_within_paths_but_not_within_numbers():
    table = TABLE.iloc[:, :3].set_axis(["bam/S1.bam", "bam/S10.bam", "X2.b"], axis=1)
    sheet = pd.DataFrame({"sample": ["2-b", "S10", "S1"], "time": [3, 2, 1]})
    assert gc.read(table, sheet).design.times.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("sample,time\nS1,0\nS22,8\n", 'line 3: "S22" is not a column of'),
        ("sample,time\nx,0\ny,8\n", 'names none of the samples.*"x".*"S1"'),
        ("sample,time\nS1,0\nS2,8\nS1,4\n", 'line 4: "S1" is listed twice'),
        ("sample,time\nS1,0\nS2,\nS3,4\n", '"S2" has no "time"'),
        ("sample,time\nS1,4\nS2,4\n", "at least two times"),
        ("sample,time\nS1,2h\nS2,30\nS3,5min\n", '"30" has a missing or ambiguous unit'),
        ("sample,time\nS1,wt 0h\nS2,wt 2h\nS3,ko 0h\nS4,ko 2h\n", "differ in more than time"),
        ("sample,day,hour\nS1,0,0\nS2,0,6\nS3,1,0\nS4,1,6\n", "could be the time.*--time"),
        ('sample,time\nS1,30\nS2,"1,440"\n', "decimals or thousands"),
        ("sample,time\nS1,22:00\nS2,02:00\n", "times of day"),
        ("sample,time\nS1,2h before\nS2,4h after\n", "with a minus"),
        ("sample,note\nS1,a\nS2,b\n", "no column of times.*--time"),
        ("sample,time,rep\nS1,0,1\nS2,0,1\nS3,8,1\n", '"S1" and "S2" are both replicate'),
        ("sample,time,strain\nS1,0,wt\nS2,8,wt\nS3,0,wt\nS4,8,tw\n", '"tw" occurs at one time'),
    ],
)
def test_invalid_sheet_error_names_file_and_cause(write_file, sheet, message):
    with pytest.raises(gc.InputError, match=rf"sheet\.csv.*{message}"):
        gc.read(TABLE, write_file(sheet, "sheet.csv"))


COLUMN_NAMES = ["time", "day", "replicate", "mouse", "strain", "sex", "lane", "batch", "other", ""]
CELLS = ["0", "1", "2", "2h", "Day8", "E15", "P0", "wt", "ko", "NA", "", "1,5", "0:30", "S1"]


@given(
    st.dictionaries(
        st.sampled_from(COLUMN_NAMES),
        st.lists(st.sampled_from(CELLS), min_size=2, max_size=4).flatmap(
            lambda levels: st.lists(st.sampled_from(levels), min_size=8, max_size=8)
        ),
        max_size=4,
    ),
    st.permutations(range(8)),
)
@settings(max_examples=150)
def test_arbitrary_sheet_gives_input_error_or_order_independent_design(columns, order):
    sheet = pd.DataFrame({"sample": NAMES, "time": TIMES} | columns)
    try:
        course = gc.read(TABLE, sheet)
    except gc.InputError:
        return
    shuffled = gc.read(TABLE, sheet.iloc[order].reset_index(drop=True))
    pd.testing.assert_frame_equal(shuffled.design.to_frame(), course.design.to_frame())
    np.testing.assert_array_equal(shuffled.values, course.values)
