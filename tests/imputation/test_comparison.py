import numpy as np
import pandas as pd
import pytest

import genecourse as gc


def test_scores_predict_the_error_on_missing_values(simulate_table, compute_rmse):
    truth, values = simulate_table(2000, 10)
    scores = gc.compare_imputers(values).scores
    assert scores.index[0] == "mixture"
    for method, score in scores["rmse"].items():
        assert score == pytest.approx(
            compute_rmse(gc.impute(values, method), truth, values), rel=0.25
        )
    assert scores.loc["zero", "extreme_rmse"] > max(1.5, scores.loc["zero", "rmse"])


def test_held_out_cells_follow_the_missingness_pattern():
    values = np.tile([1.0, 1.0, 5.0, 5.0], (50, 1)) + np.arange(50)[:, None]
    values[:5, 2:] = np.nan
    comparison = gc.compare_imputers(values, ["row-mean"], log=False)
    assert comparison.scores.loc["row-mean", "rmse"] == pytest.approx(4)


def test_scores_of_a_complete_table_are_independent_of_order(simulate_table):
    truth, methods = simulate_table(100)[0], ["knn", "svd"]
    first, second = (gc.compare_imputers(table, methods) for table in (truth, truth[::-1, ::-1]))
    pd.testing.assert_frame_equal(first.scores, second.scores)
    assert first.cell_count == 200


def test_centring_does_not_leak_held_out_values():
    noise = np.random.default_rng(0).normal(size=(1000, 6))
    scores = gc.compare_imputers(
        noise - noise.mean(axis=1, keepdims=True), ["mixture", "bpca"]
    ).scores
    assert scores["nrmse"].min() > 0.95


def test_intensities_are_scored_on_a_log_scale(simulate_table):
    values = simulate_table()[1]
    linear, logarithmic = (
        gc.compare_imputers(table, "row-mean") for table in (1000 * 2**values, values)
    )
    assert linear.scores["rmse"].item() == pytest.approx(logarithmic.scores["rmse"].item(), rel=0.1)
    assert "log2" in linear.describe()


def test_options_are_passed_to_the_methods_that_accept_them(simulate_table):
    values, methods = simulate_table()[1], ["knn", "svd"]
    selected_k_scores, single_neighbour_scores = (
        gc.compare_imputers(values, methods, k=k).scores["rmse"] for k in (None, 1)
    )
    assert single_neighbour_scores["knn"] > selected_k_scores["knn"]
    assert single_neighbour_scores["svd"] == selected_k_scores["svd"]


def test_too_small_table_raises():
    with pytest.raises(gc.InputError, match="too few observed values"):
        gc.compare_imputers([[1.0], [2.0]])
