import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import genecourse as gc
from genecourse.imputation.api import fit_imputer
from genecourse.options import IMPUTATION_METHODS

parametrize_methods = pytest.mark.parametrize("method", IMPUTATION_METHODS)
cell_values = st.sampled_from([np.nan, np.nan, 0.0, 1.0]) | st.floats(-1e6, 1e6, width=32)
tables = arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=cell_values)


@pytest.mark.parametrize(
    "options",
    [{"method": method} for method in IMPUTATION_METHODS] + [{"censored": True}, {"log": True}],
    ids=str,
)
@given(values=tables)
def test_only_missing_values_change(options, values):
    original, missing = values.copy(), np.isnan(values)
    completion = gc.complete(values, **options)
    imputable = missing & ~missing.all(axis=1, keepdims=True) & ~missing.all(axis=0)
    np.testing.assert_array_equal(values, original)
    np.testing.assert_array_equal(completion.filled, imputable)
    np.testing.assert_array_equal(completion.values[~imputable], values[~imputable])
    assert np.isfinite(completion.values[imputable]).all()
    assert np.isfinite(completion.draw(0)[imputable]).all()


@parametrize_methods
def test_result_is_independent_of_order_and_thread_count(method, simulate_table):
    values = simulate_table(500, 9, 0.1)[1].round(1)  # Ties, as in real tables.
    values[100:110] = values[:10]
    rng = np.random.default_rng(1)
    rows, columns = rng.permutation(500), rng.permutation(9)
    with gc.thread_limit(1):
        first = gc.complete(values, method)
    with gc.thread_limit(3):
        second = gc.complete(values[np.ix_(rows, columns)], method)
    np.testing.assert_array_equal(first.values[np.ix_(rows, columns)], second.values)
    np.testing.assert_array_equal(first.values[100:110], first.values[:10])


def test_output_type_matches_input_type(simulate_table):
    values = simulate_table(60, 4)[1]
    frame = pd.DataFrame(values, [f"g{n % 50}" for n in range(60)], list("abba"))
    imputed = gc.impute(values)
    pd.testing.assert_frame_equal(
        gc.impute(frame), pd.DataFrame(imputed, frame.index, list("abba"))
    )
    course = gc.TimeCourse(values, [0, 1, 0, 1], "aabb")
    assert gc.impute(course).design is course.design
    for result in (gc.impute(course), gc.impute(course.table)):
        np.testing.assert_array_equal(result.values, imputed)
    assert np.isnan(course.values).any()


@parametrize_methods
def test_empty_genes_and_samples_warn_and_remain_nan(method, simulate_table):
    frame = pd.DataFrame(simulate_table(40, 5)[1], [f"g{n}" for n in range(40)], list("abcde"))
    frame.loc["g7"] = frame["c"] = np.nan
    with pytest.warns(gc.GenecourseWarning) as caught:
        imputed = gc.impute(frame, method)
    assert [str(warning.message) for warning in caught] == [
        "Not imputed: 1 gene with no observed values (g7).",
        "Not imputed: 1 sample with no observed values (c).",
    ]
    assert imputed.isna().sum().sum() == 40 + 5 - 1


def test_zero_and_row_mean_methods():
    values = [[1, np.nan, 4], [np.nan, 2, 3]]
    assert gc.impute(values, "zero").tolist() == [[1, 0, 4], [0, 2, 3]]
    assert gc.impute(values, "row-mean").tolist() == [[1, 2.5, 4], [2.5, 2, 3]]


@pytest.mark.parametrize("method", ["mixture", "knn", "bpca", "svd"])
def test_fitted_imputer_treats_new_genes_independently(method, simulate_table, compute_rmse):
    truth, values = simulate_table(800)
    imputer, truth, new_genes = fit_imputer(values[:600], method), truth[600:], values[600:]
    imputed = imputer.complete(new_genes).values
    baseline_rmse = compute_rmse(gc.impute(new_genes, "row-mean"), truth, new_genes)
    assert compute_rmse(imputed, truth, new_genes) < baseline_rmse
    gene = np.isnan(new_genes).any(axis=1).argmax()
    np.testing.assert_allclose(
        imputer.complete(new_genes[[gene]]).values[0], imputed[gene], atol=1e-4
    )
    with pytest.raises(gc.InputError, match="fitted to 8 samples; got 3"):
        imputer.complete(new_genes[:, :3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mean"}, "must be one of mixture, knn"),
        ({"k": 5}, "k is an option of knn"),
        ({"method": "knn", "k": 0}, "k must be .* 1; got 0"),
        ({"method": "knn", "k": 2.5}, "k must be .* 1; got 2.5"),
        ({"censored": "yes"}, "True, False or None"),
    ],
)
def test_invalid_options_raise_without_missing_values(options, message):
    with pytest.raises(gc.OptionError, match=message):
        gc.impute(np.eye(3), **options)


def test_transposed_table_raises():
    values = np.random.default_rng(0).normal(size=(4, 2001))
    values[0, 0] = np.nan
    with pytest.raises(gc.TooLargeError, match="transpose"):
        gc.impute(values)


@pytest.mark.parametrize("ids", [{}, {"gene": ["a", "b", "c"]}])
def test_polars_frame_is_returned_as_polars(ids):
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame(ids | {"x": [1, 2, 4], "y": [None, 2.0, np.nan], "z": [3.0, 5, 6]})
    expected = ids | {"x": [1, 2, 4], "y": [2, 2, 5], "z": [3, 5, 6]}
    assert gc.impute(frame, "row-mean").to_dict(as_series=False) == expected
