"""Which conditions are controls, and which control each condition is compared with."""

import pytest

import genecourse as gc
from genecourse.data.conditions import is_untreated, match_references
from genecourse.data.design import Timepoints


@pytest.mark.parametrize(
    "name",
    ["BY273.ctrl", "Control", "siCtrl", "WT_DMSO", "vehicle control", "non-infected", "Mock2"],
)
def test_untreated_names_are_recognised(name):
    assert is_untreated(name)


@pytest.mark.parametrize("name", ["wt", "NC", "hammock", "Ctrb1", "treated", "infected", "0"])
def test_other_names_are_not_untreated(name):
    assert not is_untreated(name)


@pytest.mark.parametrize(
    ("names", "reference", "expected"),
    [
        (["cold", "control", "heat"], None, {"cold": "control", "heat": "control"}),
        (["liver", "kidney"], None, {}),
        (["ctrl_liver", "ctrl_kidney"], None, {}),
        (["mock_infected", "virus"], None, {"virus": "mock_infected"}),
        (["A_drug", "A_mock", "B_drug", "B_mock"], None, {"A_drug": "A_mock", "B_drug": "B_mock"}),
        (["A_drug", "A_mock", "B_drug", "B_mock"], "A", {"B_drug": "A_drug", "B_mock": "A_mock"}),
        (["A_0", "A_0.5", "B_0", "B_0.5"], "0", {"A_0.5": "A_0", "B_0.5": "B_0"}),
        (["A_x", "A_y", "B_x"], "A_x", {"A_y": "A_x", "B_x": "A_x"}),
        (["WT", "ko"], "wt", {"ko": "WT"}),
        (
            ["p53+/+_LPS", "p53+/+_PBS", "p53-/-_LPS", "p53-/-_PBS"],
            None,
            {"p53+/+_LPS": "p53+/+_PBS", "p53-/-_LPS": "p53-/-_PBS"},
        ),
    ],
)
def test_conditions_are_matched_within_other_factors(names, reference, expected):
    references = match_references(names, reference)
    assert {name: control for name, control in references.items() if name != control} == expected


@pytest.mark.parametrize(
    "names",
    [
        ["drug", "mock", "vehicle"],
        ["mock", "vehicle"],
        ["ctrl_A", "ctrl_B", "drug"],
        ["control_drug", "control_mock", "KO_drug", "KO_mock"],
    ],
)
def test_two_candidate_references_raise_input_error(names):
    with pytest.raises(gc.InputError, match="--reference"):
        match_references(names)


def test_unknown_reference_lists_conditions():
    with pytest.raises(gc.InputError, match='"a", "b"'):
        match_references(["a", "b"], "c")


def test_each_genotype_starts_from_its_own_baseline():
    names = ["WT_mock", "WT_mock", "KO_mock", "KO_mock", "WT_drug", "KO_drug"]
    timepoints = Timepoints(gc.Design([0, 6, 0, 6, 6, 6], conditions=names))
    assert timepoints.shared_baselines == {"KO_drug": "KO_mock", "WT_drug": "WT_mock"}
