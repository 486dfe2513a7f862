"""Comparisons with stored output of R 4.2.2: hclust, and the authors' cgr package."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import genecourse as gc

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


def read_reference(name):
    return json.loads((DATA_DIRECTORY / f"{name}.json").read_text())


def read_cases(name):
    return [
        pytest.param(
            case, id="-".join(str(case[key]) for key in ("metric", "linkage", "w") if key in case)
        )
        for case in read_reference(name)["cases"]
    ]


def read_values(path):
    return pd.read_csv(path, sep="\t", index_col=0).to_numpy()


def assert_fit_matches_case(fit, case):
    tree = fit.to_r()
    assert_array_equal(tree.merge, case["merge"])
    assert_allclose(tree.height, case["height"], rtol=1e-9)
    assert_array_equal(fit.cut(case["k"]), case["labels"])
    if "validation" in case:
        expected = pd.DataFrame(case["validation"])
        pd.testing.assert_frame_equal(fit.validation(expected["k"]), expected, rtol=1e-9, atol=0)


def assert_cgr_matches_case(values, design, case):
    times, replicates = np.array(design["times"]), np.array(design["replicates"])
    for columns in (np.arange(len(times)), np.random.default_rng(0).permutation(len(times))):
        options = {"w": case["w"], "linkage": case["linkage"]}
        assert_fit_matches_case(
            gc.cgr(values[:, columns], times[columns], replicates[columns], **options), case
        )


@pytest.mark.parametrize("case", read_cases("cgr_small"))
def test_cgr_matches_r(case, algorithm):
    assert_cgr_matches_case(
        read_values(DATA_DIRECTORY / "small.tsv"), read_reference("cgr_small"), case
    )


def test_cgr_matches_r_on_fruit_fly(shared_directory, algorithm):
    expected = json.loads((shared_directory / "reference/cgr_fruitfly.json").read_text())
    for case in expected["cases"]:
        assert_cgr_matches_case(
            read_values(shared_directory / "data/courses/fruitfly.tsv"), expected, case
        )


@pytest.mark.parametrize("case", read_cases("hclust_gaps"))
def test_hclust_matches_r_with_missing_values(case):
    assert_fit_matches_case(
        gc.hclust(read_values(DATA_DIRECTORY / "small_gaps.tsv"), case["linkage"]), case
    )


@pytest.mark.parametrize("case", read_cases("hclust_metrics"))
def test_hclust_matches_r_for_each_metric(case, algorithm):
    values = read_values(DATA_DIRECTORY / "small.tsv")
    assert_fit_matches_case(gc.hclust(values, case["linkage"], case["metric"], p=case["p"]), case)
