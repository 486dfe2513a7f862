import numpy as np
import pytest

import genecourse as gc
from genecourse.annotation.summaries import summarise_clusters
from genecourse.results.schema import Units

TIMES = [0, 1, 2, 4, 8]
PROFILES_BY_DESCRIPTION = {
    "peaks at 1 h, then returns by 4 h": [0, 3, 1, 0, 0],
    "peaks at 1 h, then returns by 2 h": [0, 2.5, 0, 0, 0],
    "rises until 2 h, then stays high": [0, 2, 3, 3, 3],
    "peaks at 4 h, then partly returns": [0, 1, 2, 3, 1.5],
    "rises after 2 h, peaks at 4 h, then returns by 8 h": [0, 0, 0, 2, 0],
    "rises throughout, mostly by 2 h": [0, 2, 3, 3.5, 4],
    "rises after 2 h": [0, 0, 0, 1, 3],
    "dips at 1 h, peaks at 4 h, then falls again": [0, -2, 0, 2, 0],
    "falls throughout": [0, -1, -2, -3, -4],
    "flat": [0, 0.1, 0, 0.1, 0],
}


def test_descriptions_and_numbering_are_independent_of_input_labels():
    values = np.array(list(PROFILES_BY_DESCRIPTION.values()))
    values -= values.mean(axis=1, keepdims=True)
    labels = np.random.default_rng(0).permutation(len(PROFILES_BY_DESCRIPTION)) + 1
    partition = summarise_clusters(values, labels, gc.Design(TIMES, time_unit="h"), Units())
    assert partition.clusters["description"].tolist() == list(PROFILES_BY_DESCRIPTION)
    assert partition.labels.tolist() == sorted(labels)


@pytest.mark.parametrize("time_count", [2, 3, 6, 12, 50])
def test_linear_rise_has_no_onset_or_plateau(time_count):
    values = np.linspace([-1], [1], time_count, axis=1)
    partition = summarise_clusters(values, np.array([1]), gc.Design(range(time_count)), Units())
    assert partition.clusters["description"][0] == "rises throughout"


@pytest.mark.parametrize(
    ("design", "values", "expected"),
    [
        ({"conditions": "aaabbb"}, [0, 1, 2, 0, 0, 0], "a: rises throughout; b: flat"),
        ({"conditions": "aaabbb"}, [0, 0, 0, 2, 2, 2], "flat; higher in b throughout"),
        ({"replicates": "aaabbb"}, [0, 1, 2, 2, 1, 0], "flat; replicates disagree"),
        ({"replicates": "aaabbb"}, [0, 1, 2, 0, np.nan, 2], "rises throughout"),
    ],
)
def test_description_reports_conditions_and_replicates(design, values, expected):
    partition = summarise_clusters(
        np.array([values], float), np.array([1]), gc.Design([0, 1, 2] * 2, **design), Units()
    )
    assert partition.clusters["description"][0] == expected


def test_profiles_match_pandas_groupby():
    course, truth = gc.simulate("S9")
    partition = summarise_clusters(course.values, truth["group"].to_numpy(), course.design, Units())
    gene_profiles = course.table.to_frame().T.groupby(course.design.times).mean().T
    groups = gene_profiles.groupby(partition.labels)
    np.testing.assert_allclose(partition.profiles["mean"], groups.mean().to_numpy().ravel())
    np.testing.assert_allclose(partition.profiles["sd"], groups.std().to_numpy().ravel())


def test_empty_input_gives_empty_tables():
    partition = summarise_clusters(
        np.empty((0, 5)), np.empty(0, dtype=int), gc.Design(TIMES), Units()
    )
    assert partition.clusters.empty
    assert partition.profiles.empty


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 3, 0, 0, 1, 0], "peaks at t = 1, then returns; weaker in b; 8-fold"),
        ([0, 3, 0.7, 0, 3, 1.0], "peaks at t = 1, then returns by t = 2; 8-fold"),
        ([0, 3, 0, 0, 0.4, 0], "a: peaks at t = 1, then returns; b: flat; 8-fold"),
    ],
)
def test_conditions_are_distinguished_only_above_the_tolerance(values, expected):
    design = gc.Design([0, 1, 2] * 2, conditions="aaabbb")
    partition = summarise_clusters(
        np.array([values], float), np.array([1]), design, Units(log2=True)
    )
    assert partition.clusters["description"][0] == expected


@pytest.mark.parametrize("baseline_condition", ["none", "mock"])
def test_treatments_start_from_a_common_baseline(baseline_condition):
    design = gc.Design(
        [0, 1, 2, 1, 2], conditions=[baseline_condition, "mock", "mock", "LPS", "LPS"]
    )
    values = np.array([[-2, 0, 1, 0, 1], [1, 1, 1, -1, -1.0]])
    partition = summarise_clusters(values, np.array([1, 2]), design, Units(log2=True))
    assert partition.clusters["description"].tolist() == [
        "rises throughout; 8-fold",
        "LPS: falls until t = 1, then stays low; mock: flat; 4-fold",
    ]


def describe_difference(values, times, conditions):
    design = gc.Design([0, 1], time_unit="h").with_points(times, conditions)
    units = Units(log2=True, difference=True)
    partition = summarise_clusters(np.array([values], float), np.array([1]), design, units)
    return partition.clusters["description"][0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2, 2.1, 1.9, 2], "higher than the reference throughout; 4.3-fold"),
        ([-1, -1, -3, -2], "lower than the reference throughout, most at 2 h; 8-fold"),
        ([1, 5, 5, 5], "higher than the reference throughout, most at 1 h; 32-fold"),
        ([2, 2, 0, 0], "higher than the reference until 1 h, then returns; 4-fold"),
        ([1, 0, -1, -1], "higher than the reference at 0 h, lower from 2 h; 4-fold"),
        ([1, 0, 1, 0], "higher than the reference at 0 h and at 2 h; 2-fold"),
        ([1, -1, 1, -1], "alternately higher and lower than the reference; 4-fold"),
        ([0.2, 2, 2, 2], "rises until 1 h, then stays high; 4-fold"),
        ([0, 2, 0, -2], "peaks at 1 h, then falls below the reference; 16-fold"),
        ([0, 0, 0, 0], "no difference"),
        ([-1], "lower than the reference at 0 h; 2-fold"),
    ],
)
def test_difference_is_described_relative_to_zero(values, expected):
    assert describe_difference(values, range(len(values)), ["drug"] * len(values)) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 2, 0, 2, 0, 2], "rises throughout; 4-fold"),
        (
            [2, 2, 0, 0, 0, 0],
            "a: higher than the reference throughout; others: no difference; 4-fold",
        ),
        (
            [2, 2, -1, -1, 0, 0],
            "a: higher than the reference throughout; b: lower throughout; c: no difference; "
            "8-fold",
        ),
        ([6, 6, 1, 1, 6, 6], "higher than the reference throughout; weaker in b; 64-fold"),
    ],
)
def test_each_treatment_is_described(values, expected):
    assert describe_difference(values, [0, 1] * 3, "aabbcc") == expected


def test_difference_does_not_start_from_another_treatment():
    assert describe_difference([0, 2, 2], [0, 1, 1], "aab") == (
        "a: rises throughout; b: higher than the reference at 1 h; 4-fold"
    )


def test_factorial_design_with_shared_baselines(shared_directory):
    case = shared_directory / "cases/shared-baseline"
    result = gc.cluster(gc.read(case / "table.csv", samples=case / "samples.csv"))
    assert [text.partition(";")[0] for text in result.clusters["description"]] == [
        "peaks at t = 6, then returns by t = 24",
        "rises until t = 6, then stays high",
    ]
