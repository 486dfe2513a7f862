"""Test the design, its time points and the conversion of input values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import genecourse as gc
from genecourse.arrays import convert_to_matrix
from genecourse.data.design import Timepoints


@pytest.mark.parametrize(
    ("arguments", "description"),
    [
        (([0, 2],), "2 times (0, 2) × 1 replicate"),
        (([0, 0, 2, 2],), "2 times (0, 2) × 2 unpaired replicates"),
        (([0, 0, 2, 2], "abcd"), "2 times (0, 2) × 2 unpaired replicates"),
        (([0, 0, 2], "aba"), "2 times (0, 2) × 1 to 2 paired replicates"),
        (([0, 2, 0, 2], "aaaa", "xxyy"), "2 times (0, 2) × 1 replicate × 2 conditions (x, y)"),
        (
            ([0, 1, 2, 0, 2], None, "xxxyy"),
            "3 times (0, 1, 2) × 1 replicate × 2 conditions (x, y), without y at 1",
        ),
    ],
)
def test_description_reports_times_pairing_and_conditions(arguments, description):
    assert gc.Design(*arguments).describe() == description


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["0h", "2h"],), "one number per sample"),
        (([0, np.nan],), "finite"),
        (([0, 1], "abc"), "2 times but 3 replicates"),
        (([0, 1], ["a", None]), "missing value for sample 2"),
        (([0, 1], 3), "one label per sample"),
        (([0, 1], None, "xy"), "one time only"),
    ],
)
def test_invalid_design_raises(arguments, message):
    with pytest.raises(gc.InputError, match=message):
        gc.Design(*arguments)


def test_timepoints_are_sorted_by_condition_and_time():
    timepoints = Timepoints(gc.Design([2, 0, 2, 0, 2], conditions="yyxxy"))
    assert_array_equal(timepoints.sample_points, [3, 2, 1, 0, 3])
    assert_array_equal(timepoints.compute_means(np.array([[1.0, 2, 3, 4, 5]])), [[4, 3, 2, 3]])


@pytest.mark.parametrize(
    "values",
    [
        [[1, None]],
        pd.DataFrame([[1, pd.NA]], dtype="Int64"),
        np.ma.masked_equal([[1, -99]], -99),
    ],
)
def test_missing_value_markers_become_nan(values):
    assert_array_equal(convert_to_matrix(values), [[1, np.nan]])


def test_read_only_input_is_copied():
    read_only = np.ones((2, 2))
    read_only.flags.writeable = False
    course = gc.TimeCourse(read_only, [0, 1])
    course.values[0, 0] = 2
    assert (course.values.sum(), read_only.sum()) == (5, 4)


SAMPLE_NAMES = ["a0", "a6", "b0", "b6"]
NAMED_FRAME = pd.DataFrame(np.arange(8.0).reshape(2, 4), columns=SAMPLE_NAMES)
INDEXED_SHEET = pd.DataFrame(
    {"time": [0, 6, 0, 6], "replicate": list("aabb"), "rin": [7.0, 8, 9, 6]}, index=SAMPLE_NAMES
)


@pytest.mark.parametrize("convert", [pd.Series, dict])
def test_labelled_arguments_are_aligned_with_the_columns(convert):
    sheet = INDEXED_SHEET.copy()
    sheet.loc["unused"] = [9, "c", 1.0]
    course = gc.TimeCourse(
        NAMED_FRAME,
        convert(sheet["time"].iloc[::-1]),
        convert(sheet["replicate"].iloc[[2, 0, 3, 1]]),
        covariates={"batch": convert(sheet["replicate"].iloc[::-1])},
        numeric_covariates={"rin": convert(sheet["rin"].sort_values())},
    )
    assert course.design.times.tolist() == [0, 6, 0, 6]
    assert course.design.replicates == course.design.covariates["batch"] == tuple("aabb")
    assert course.design.numeric_covariates["rin"].tolist() == [7, 8, 9, 6]


@pytest.mark.parametrize(
    "index", [["a0", "a6", "b0", "B6"], ["a0", "a0", "b0", "b6"], list("wxyz"), [3, 1, 0, 2]]
)
def test_unmatched_series_index_raises_input_error(index):
    with pytest.raises(gc.InputError, match=r"The index of times .* \.to_numpy\(\)"):
        gc.TimeCourse(NAMED_FRAME, pd.Series([0, 6, 0, 6], index))


@pytest.mark.parametrize("index", [range(4), [0, 2, 5, 9]])
def test_series_with_row_numbers_is_read_in_order(index):
    course = gc.TimeCourse(NAMED_FRAME, pd.Series([6, 0, 0, 6], index))
    assert course.design.times.tolist() == [6, 0, 0, 6]


def test_series_are_aligned_with_each_other_without_column_names():
    times, replicates = INDEXED_SHEET["time"], INDEXED_SHEET["replicate"].iloc[::-1]
    assert gc.TimeCourse(NAMED_FRAME.to_numpy(), times, replicates).design.replicates == (*"aabb",)
    design = gc.Design(times, replicates)
    assert (design.samples, design.replicates) == (tuple(SAMPLE_NAMES), tuple("aabb"))
    course = gc.TimeCourse.from_design(NAMED_FRAME.iloc[:, ::-1], design)
    assert course.values.tolist() == NAMED_FRAME.to_numpy().tolist()


def test_columns_of_one_sorted_sheet_are_read_in_order():
    sheet = INDEXED_SHEET.reset_index().iloc[::-1]
    assert gc.Design(sheet["time"], samples=sheet["index"]).times.tolist() == [6, 0, 6, 0]


DURATIONS = pd.to_timedelta([0, 6, 36], unit="h")


@pytest.mark.parametrize(
    "times",
    [
        DURATIONS,
        DURATIONS.to_numpy().astype("timedelta64[ns]"),
        DURATIONS.to_numpy().astype("timedelta64[m]"),
        DURATIONS.to_pytimedelta(),
        pd.Series(pd.Timestamp("2024-03-30 20:00", tz="Europe/Paris") + DURATIONS),
        (pd.Timestamp("2024-02-28 08:00") + DURATIONS).to_numpy(),
    ],
)
def test_durations_and_dates_are_converted_to_a_unit(times):
    design = gc.TimeCourse(np.eye(3), times).design
    assert (design.times.tolist(), design.time_unit) == ([0, 6, 36], "h")
    assert gc.Design(times, time_unit="days").times.tolist() == [0, 0.25, 1.5]
    sheet = pd.DataFrame({"sample": list("abc"), "time": list(times)})
    design = gc.read(pd.DataFrame(np.eye(3), list("xyz"), list("abc")), sheet).design
    assert design.times * {"h": 1, "d": 24}[design.time_unit] == pytest.approx([0, 6, 36])


@pytest.mark.parametrize(
    "times", [[DURATIONS[1], pd.NaT], [DURATIONS[1], 3], np.array([0, "NaT"], "timedelta64[h]")]
)
def test_missing_or_mixed_durations_raise_input_error(times):
    with pytest.raises(gc.InputError, match="times must"):
        gc.Design(times)
