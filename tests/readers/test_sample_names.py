"""Inference of the design from sample names."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import genecourse as gc
from genecourse.readers.api import AmbiguousDesignError


def infer_design(names):
    values = np.arange(2.0 * len(names)).reshape(2, -1) + 0.5
    return gc.read(pd.DataFrame(values, index=["a", "b"], columns=names)).design


@pytest.mark.parametrize(
    ("names", "times", "unit"),
    [
        ("0h 0.5h 3h 12h", [0, 0.5, 3, 12], "h"),
        ("0 30min 1h 2h 1d", [0, 0.5, 1, 2, 24], "h"),
        ("12h 2d 3d 4w", [0.5, 2, 3, 28], "d"),
        ("30m 1h 2h", [0.5, 1, 2], "h"),
        ("1h 1h30min 2h", [1, 1.5, 2], "h"),
        ("0p5h 0,75h 1h", [0.5, 0.75, 1], "h"),
        ("0.25h 0.75h 1.25h 1.75h", [0.25, 0.75, 1.25, 1.75], "h"),
        ("-30min 0min 30min", [-30, 0, 30], "min"),
        ("t-1 t0 t1", [-1, 0, 1], ""),
        ("T-0 T-15 T-30", [0, 15, 30], ""),
        ("wt-0h wt-2h", [0, 2], "h"),
        ("Day8 Day0 day4", [8, 0, 4], "d"),
        ("D0 D3 D7", [0, 3, 7], "d"),
        ("ZT0 ZT4 ZT8", [0, 4, 8], "h"),
        ("24hpi 48hpi", [24, 48], "h"),
        ("0 5 10", [0, 5, 10], ""),
        ("1 2 3 4", [1, 2, 3, 4], ""),
        ("0 0.1 0.5 1", [0, 0.1, 0.5, 1], ""),
        ("X0h X0.5h X2h", [0, 0.5, 2], "h"),
        ("X0 X0.5 X2", [0, 0.5, 2], ""),
        ("alpha0 alpha7 alpha14", [0, 7, 14], ""),
        (" ".join(f"cdc15_{t}" for t in range(10, 170, 20)), list(range(10, 170, 20)), ""),
        ("LPS_0 LPS_2 LPS_6 LPS_24", [0, 2, 6, 24], ""),
        ("heat_0 heat_15 heat_60", [0, 15, 60], ""),
        ("wt_0 wt_10 wt_25", [0, 10, 25], ""),
        ("counts_0 counts_10 counts_25", [0, 10, 25], ""),
        ("bam/0.bam bam/10.bam bam/25.bam", [0, 10, 25], ""),
        ("del4.20min del4.30min del4.120min", [20, 30, 120], "min"),
        ("wt0.5h wt1h wt1.5h", [0.5, 1, 1.5], "h"),
        ("Shock.05.minutes.hs.1 Shock.10.minutes.hs.1", [5, 10], "min"),
        ("H2O2_0.32mM_10min H2O2_0.32mM_20min", [10, 20], "min"),
        ("T1_0h T2_6h T3_24h", [0, 6, 24], "h"),
        ("E10.5 E12.5 E14.5", [10.5, 12.5, 14.5], ""),
        ("GSM101_0h GSM102_6h", [0, 6], "h"),
        ("0_5h 1h 2h", [0.5, 1, 2], "h"),
        ("1h 1h30 2h", [1, 1.5, 2], "h"),
        ("0-2h 2-4h 10-12h", [2, 4, 12], "h"),
        ("Baseline 2h 6h", [0, 2, 6], "h"),
        ("pH5_0h pH5_2h", [0, 2], "h"),
        ("NaCl_t0 NaCl_t10", [0, 10], ""),
    ],
)
def test_times_are_parsed(names, times, unit):
    design = infer_design(names.split())
    assert (design.times.tolist(), design.time_unit) == (times, unit)
    assert set(design.conditions) == {""}


@pytest.mark.parametrize(
    "pattern",
    [
        "{t} Rep{r}",
        "t{t}Rep{r}",
        "t{t}_rep{r}",
        "time{t}_rep{r}",
        "{t}-{r}",
        "{t}.{r}",
        "X{t}.{r}",
        "{t}h_{r}",
        "{t}h.{r}",
        "{t}h{r}",
        "{t}h{letter}",
        "{t} h ({r})",
        "{t}hRep{r}",
        "rep{r}.{t}h",
        "R{r}_{t}min",
        "{letter}_{t}.cel",
        "{t}{letter}",
        "{t}h_{roman}",
        "{t}h_{r}_S{serial}",
        "D:/runs/{t}h_{r}.d",
        "{t}h Rep{roman}",
        "Pt10{r}_wk{t}",
        "2023011{r}_{t}h",
        "mouse{r}_day{t}",
        "Intensity {t}h_Set{r}",
        "/data/run 2/bam/{t}h_rep{r}.sorted.bam",
        "C:\\data\\{t}h\\rep{r}\\quant.sf",
        "{t}min_REP{r}_R1.fastq.gz_quant",
        "{t}h_rep{r}_S{serial}_L001",
        "HeLa, {t} hours, biological replicate {r}",
    ],
)
def test_replicates_are_parsed(pattern):
    layout = [(t, r) for r in (1, 2, 3) for t in (0, 15, 240)]
    names = [
        pattern.format(t=t, r=r, letter="ABC"[r - 1], roman="I" * r, serial=serial)
        for serial, (t, r) in enumerate(layout, 1)
    ]
    design = infer_design(names)
    assert design.times.tolist() == [t for t, _ in layout]
    assert design.group_columns_by_series() == [[[0], [1], [2]], [[3], [4], [5]], [[6], [7], [8]]]
    assert set(design.conditions) == {""}


@pytest.mark.parametrize(
    ("pattern", "conditions"),
    [
        ("{c}_{t}_r{r}", ("wt", "mut")),
        ("{c}_{t}H_{r}", ("Control", "Cold")),
        ("{c}_day{t}_{r}", ("ctrl", "drug")),
        ("{c}_{t}_{r}", ("wt", "ko")),
        ("{c}{r}_{t}h", ("WT", "KO")),
        ("{t}h {c} rep{r}", ("mock", "LPS")),
        ("{c}_{t}h_{r}", ("wt", "msn2_ko")),
        ("{c}_{t}h_{r}", ("A", "B")),
        ("{c}_{t}h_{r}", ("cdc15", "cdc28")),
        ("{c}_{t}h_{r}", ("30", "37")),
        ("{c}_{t}_r{r}", ("mock", "LPS")),
        ("{c}_{t}_r{r}", ("10uM", "50uM")),
        ("{c}_{t}h_r{r}", ("H1", "HeLa")),
        ("{c}.{t}min.r{r}", ("msn2", "msn4")),
        ("{c}.{t}min.r{r}", ("del4", "wt")),
        ("{c}_{t}h_r{r}", ("R", "S")),
        ("{c}_{t}h_{r}", ("Col-0", "phyB")),
        ("{c}_{t}h_{r}", ("Col-0", "phyB-9")),
        ("{c}_{t}h_{r}", ("p53+/+", "p53-/-")),
        ("{c}_{t}h_{r}", ("♂", "♀")),
        ("{c}_{t}h_{r}", ("T47D", "MCF7")),
    ],
)
def test_conditions_are_parsed(pattern, conditions):
    layout = [(c, t, r) for c in conditions for r in (1, 2) for t in (3, 9, 27)]
    design = infer_design([pattern.format(c=c, t=t, r=r) for c, t, r in layout])
    actual = zip(design.conditions, design.times, map(int, design.replicates), strict=True)
    assert list(actual) == layout


@pytest.mark.parametrize(
    "names",
    [
        "0h 2h 0h 2h",
        "0h 2h 0h.1 2h.1",
        "0 2 0.1 2.1",
        "X0 X2 X0.1 X2.1",
        "t0 t2 t0.1 t2.1",
        "0h...2 2h...3 0h...4 2h...5",
        "0h 2h 0h_rep2 2h_rep2",
    ],
)
def test_duplicate_headers_are_replicates(names):
    design = infer_design(names.split())
    assert design.times.tolist() == [0, 2, 0, 2]
    assert design.replicates == ("1", "1", "2", "2")


def test_long_lettered_series_is_parsed_as_times():
    design = infer_design([f"{r}_{t:02}.cel" for r in "ABC" for t in range(1, 13)])
    assert design.describe().startswith("12 times (1, 2,")
    assert set(design.replicates) == {"A", "B", "C"}


@pytest.mark.parametrize(
    "names", ["0h_m11 0h_m12 2h_m13 2h_m14", "0h_1 0h_2 2h_3 2h_4", "0h 0h 0h 2h 2h"]
)
def test_non_recurring_labels_are_unpaired(names):
    design = infer_design(names.split())
    assert not design.paired
    assert set(design.conditions) == {""}


@pytest.mark.parametrize("word", ["LPS_", "dex", "wt_LPS_", "CdCl2_", "pH", "wt_dose", "N"])
def test_possible_doses_require_time_unit(word):
    names = [f"{word}{number}_r{replicate}" for number in (0, 5, 9) for replicate in (1, 2)]
    with pytest.raises(AmbiguousDesignError, match="could be doses"):
        infer_design(names)
    frame = pd.DataFrame([range(6)], index=["a"], columns=names)
    assert gc.read(frame, time_unit="min").design.describe().startswith("3 times (0, 5, 9 min)")


@pytest.mark.parametrize(
    "names",
    [
        "minus2h minus1h 0h 1h 2h",
        "0h_1a 0h_1b 0h_2a 0h_2b 6h_1a 6h_1b 6h_2a 6h_2b",
        "5um_r1 5um_r2 20um_r1 20um_r2",
        "clone3_r1 clone3_r2 clone7_r1 clone7_r2",
        "ENSG00000000003 ENSG00000000005 ENSG00000000419",
        " ".join(f"{row}{column:02}" for row in "ABC" for column in range(1, 13)),
    ],
)
def test_names_resembling_design_are_rejected(names):
    with pytest.raises(AmbiguousDesignError):
        infer_design(names.split())


def test_label_determined_by_time_is_not_condition():
    design = infer_design(
        ["mock_0h_1", "mock_0h_2", "LPS_2h_1", "LPS_2h_2", "LPS_4h_1", "LPS_4h_2"]
    )
    assert design.describe() == "3 times (0, 2, 4 h) × 2 paired replicates"


def test_stages_follow_given_order():
    names = ["E15_r1", "E1_r1", "adult_r1", "E15_r2", "E1_r2", "Adult_r2"]
    design = gc.read(pd.DataFrame([range(6)], columns=names), stages="E1, E15,adult").design
    assert design.times.tolist() == [2, 1, 3, 2, 1, 3]
    assert design.describe() == "3 times (E1, E15, adult) × 2 paired replicates"


def test_summary_statistics_are_not_samples():
    names = [f"{time}_{suffix}" for time in ("0h", "2h") for suffix in ("1", "2", "mean", "SD")]
    assert infer_design(names).samples == ("0h_1", "0h_2", "2h_1", "2h_2")
    assert infer_design(names[2:4] + names[6:]).samples == ("0h_mean", "2h_mean")
    assert infer_design(["SD_0h", "SD_2h", "LD_0h", "LD_2h"]).conditions == ("SD", "SD", "LD", "LD")


def test_fold_changes_are_samples_only_without_other_samples():
    assert infer_design(["log2FC_2h", "padj_2h", "log2FC_6h", "padj_6h"]).times.tolist() == [2, 6]
    assert infer_design(["0h", "2h", "log2FC_2h_vs_0h"]).samples == ("0h", "2h")


def test_lanes_are_summed():
    names = [f"{t}h_r{r}_L00{lane}" for t in (0, 2) for r in (1, 2) for lane in (1, 2)]
    course = gc.read(pd.DataFrame([range(1, 9)], index=["g"], columns=names))
    assert course.values.tolist() == [[3, 7, 11, 15]]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("LPS_0 LPS_10", "could be doses"),
        ("0_LPS 10_LPS 50_LPS", "could be doses"),
        ("LPS_r1_0 LPS_r1_10 LPS_r2_0 LPS_r2_10", "could be doses"),
        ("LPS_0 LPS_10 dex_0 dex_10", "could be doses"),
        ("ctrl_0_r1 LPS_10_r1 LPS_50_r1", "No time"),
        ("wt_0 wt_10 wt_100 ko_0 ko_10 ko_100", "could be doses"),
        ("NaCl_0 NaCl_60 NaCl_120", "could be doses"),
        (" ".join(f"dex_{2**step}" for step in range(9)), "could be doses"),
        ("101 205 310", "animal ids"),
        ("2-Jan 2-Feb 6-Jan 6-Feb", "converts names such as 2-1 to dates"),
        ("2024-01-02 2024-02-02 2024-01-06 2024-02-06", "are dates"),
        ("30min 1.440min", "decimals or thousands"),
        ("wt_3 wt_7 wt_12", "animal ids"),
        ("1-1 1-2 2-1 2-2 3-1 3-2", "could be the time"),
        ("A_1 A_2 A_3 B_1 B_2 B_3", "times or replicates"),
        ("ctrl_1 ctrl_2 ctrl_3 drug_1 drug_2 drug_3", "times or replicates"),
        ("D1_0h D1_6h D2_0h D2_6h", "could be the time"),
        ("sample1 sample2 sample3", "No time"),
        ("S1 S2 S5", "No time"),
        ("GSM11 GSM12 GSM15", "No time"),
        ("wt_5 wt_7 ko_9 ko_12", "No time"),
        ("0uM 5uM 50uM", "No time"),
        ("E15_Set1 P0_Set1 E15_Set2 P0_Set2", "stages"),
        ("control 2h 4h 8h", '"control"'),
        ("0h 0h_2 2h 2h_2", "a number that other names lack"),
        ("0_5h 1_0h 1_5h 2_0h", "replicates or conditions"),
        ("2w 3m 1y", "missing or ambiguous unit"),
        ("clone1_0h clone1_2h clone2_0h clone2_2h", "replicates or conditions"),
        ("0h_1_1 0h_1_2 0h_2_1 0h_2_2 2h_1_1 2h_1_2 2h_2_1 2h_2_2", "could be the replicate"),
        ("24h_wt 24h_ko", "same time"),
        ("D1_0 D1_6 D2_0 D2_6", '"6" could also be the time'),
        ("2D_0_1 2D_12_1 3D_0_1 3D_12_1", '"12" could also be the time'),
        ("0h 05h 1h 2h", "could be 5 or 0.5"),
        ("wt-1h wt0h wt2h", "could be a minus"),
        ("Jan5 Jan20 Feb3", "No time"),
        ("0h_2 0h_7 6h_2 6h_7", "replicates or conditions"),
        ("0h_rep1a 0h_rep1b 6h_rep1a 6h_rep2a", "technical replicates or conditions"),
        ("wt_1h wt_2h ko_3h ko_4h", "conditions, or phases"),
        ("del4.20min del4.30min del4.45min no.pi.del4.sec.max", "not .no.pi"),
        ("0h_count 2h_count 0h_FPKM 2h_FPKM", "measures of the same samples"),
        ("0h_r1 0h_r1 2h_r1", "twice"),
        ("cln3-1 cln3-2 elu0 elu30 alpha0 alpha30 cdc_0 cdc_30", "times or replicates"),
    ],
)
def test_ambiguous_names_raise_error_with_sample_sheet(names, cause):
    with pytest.raises(AmbiguousDesignError, match=cause) as raised:
        infer_design(names.split())
    assert raised.value.sheet["sample"].tolist() == names.split()
    assert "--samples" in str(raised.value)


@given(
    times=st.lists(st.integers(0, 500), min_size=2, max_size=6, unique=True),
    time_template=st.sampled_from(["{}h", "{}min", "t{}", "day{}", "{} hr", "Time{}"]),
    replicate_template=st.sampled_from(["rep{}", "R{}", "Rep {}", "replicate_{}"]),
    conditions=st.lists(st.sampled_from(["wt", "ko", "Cold", "msn2"]), min_size=2, unique=True),
    separator=st.sampled_from("_ -."),
    order=st.permutations([0, 1, 2]),
    rng=st.randoms(use_true_random=False),
)
@settings(max_examples=200)
def test_marked_design_is_recovered_in_any_field_order(
    times, time_template, replicate_template, conditions, separator, order, rng
):
    layout = [(c, t, r) for c in conditions for t in times for r in (1, 2)]
    rng.shuffle(layout)
    parts = [(c, time_template.format(t), replicate_template.format(r)) for c, t, r in layout]
    design = infer_design([separator.join(part[index] for index in order) for part in parts])
    actual = zip(design.conditions, design.times, map(int, design.replicates), strict=True)
    assert list(actual) == layout


NAME_FRAGMENTS = re.findall(
    r"\S+", "0 1 2 15 0.5 h min m d t T rep R _ - . / wt A B E P X L00 set ٣ ² é ( :"
)


@given(
    st.lists(
        st.lists(st.sampled_from([*NAME_FRAGMENTS, " "]), min_size=1, max_size=6).map("".join)
        | st.text(max_size=8),
        min_size=1,
        max_size=6,
    )
)
@settings(max_examples=300)
def test_arbitrary_names_give_design_or_input_error(names):
    try:
        design = infer_design(names)
    except gc.InputError:
        return
    assert len(set(design.times)) > 1


def test_sheet_with_times_resolves_doses_and_keeps_conditions():
    names = ["LPS_0", "LPS_10", "dex_0", "dex_10"]
    sheet = pd.DataFrame({"sample": names, "time": [0, 10, 0, 10]})
    course = gc.read(pd.DataFrame([range(4)], columns=names), sheet)
    assert course.design.conditions == ("LPS", "LPS", "dex", "dex")


def make_frame(names):
    return pd.DataFrame([range(len(names))], index=["g"], columns=names)


def test_ambiguous_make_names_dot_gives_sheet_without_times():
    with pytest.raises(AmbiguousDesignError, match=r"could be a minus.*check\.names") as raised:
        infer_design(["WT_.1h_1", "WT_0h_1", "WT_1h_1"])
    assert set(raised.value.sheet["time"]) == {""}


def test_strain_number_is_not_suggested_as_time():
    with pytest.raises(AmbiguousDesignError) as raised:
        infer_design(["daf-2_egg", "daf-2_day1", "daf-2_day5", "H9_day1", "H9_day5"])
    assert raised.value.sheet["time"].tolist() == ["", "1d", "5d", "1d", "5d"]


@pytest.mark.parametrize("with_sheet", [False, True])
@pytest.mark.parametrize("ignore", ["KO_6h_2", "ko_6*2", ["KO_6h_2", "KO_6h_2"]])
def test_ignore_excludes_sample(ignore, with_sheet):
    names = [f"{c}_{t}h_{r}" for c in ("WT", "KO") for t in (0, 6) for r in (1, 2)]
    frame = make_frame(names).assign(KO_6h_2="failed")
    sheet = pd.DataFrame({"sample": names, "time": [0, 0, 6, 6] * 2}) if with_sheet else None
    course = gc.read(frame, sheet, ignore=ignore)
    assert course.design.samples == tuple(names[:-1])
    assert course.design.conditions == ("WT",) * 4 + ("KO",) * 3
    assert any('excluded by --ignore: "KO_6h_2"' in note for note in course.table.notes)
    assert gc.read_table(frame, ignore=ignore).samples == tuple(names[:-1])
    with pytest.raises(gc.InputError, match=r"KO_6h_3.*--ignore"):
        gc.read(make_frame(names), sheet, ignore="KO_6h_3")
    with pytest.raises(gc.InputError, match="every sample"):
        gc.read(frame, sheet, ignore="*")


def test_error_names_python_keyword_for_flag():
    with pytest.raises(gc.InputError, match="In Python, --transpose is transpose=True"):
        gc.read(pd.DataFrame(np.eye(2, 5), index=["0h_1", "6h_1"], columns=list("abcde")))


def test_ignoring_group_label_does_not_pool_it():
    frame = make_frame(["WT_0h_1", "WT_6h_1", "KO_0h_2", "KO_6h_2"])
    with pytest.raises(gc.InputError, match=r'--ignore "\*KO\*"'):
        gc.read(frame, ignore="KO")
    assert gc.read(frame, ignore="*KO*").design.samples == ("WT_0h_1", "WT_6h_1")


def test_pooled_name_groups_are_reported():
    names = ["cdc15_0h", "cdc15_6h", "cdc28_0h", "cdc28_6h"]
    course = gc.read(make_frame(names), pd.DataFrame({"sample": names, "time": [0, 6, 0, 6]}))
    assert '"cdc15", "cdc28" in the names are pooled' in course.table.notes[-1]


def test_t_prefixed_times_are_not_test_statistics(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,t_0,t_2,t_6,padj_6\nx,1,2,3,0.1\ny,3,2,1,0.2\n")
    assert gc.read_table(path).samples == ("t_0", "t_2", "t_6")
