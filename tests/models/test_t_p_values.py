"""The fast two-sided p-values of Student's t, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from genecourse.models.contrasts import compute_t_p_values


@pytest.mark.parametrize("df", [1, 2.5, 7.99, 8, 8.5, 10, 15, 30, 60, 150, 1000, 1e5])
def test_relative_error_is_below_documented_bound(df):
    t = np.r_[np.linspace(-35, 35, 2801), np.geomspace(1e-8, 1e4, 200)]
    actual = compute_t_p_values(t, np.full(len(t), df))
    assert_allclose(actual, 2 * stats.t.sf(np.abs(t), df), rtol=1e-5, atol=1e-300)


def test_each_statistic_uses_its_own_df():
    rng = np.random.default_rng(0)
    t, df = rng.normal(0, 6, 2000), rng.uniform(1, 40, 2000)
    assert_allclose(compute_t_p_values(t, df), 2 * stats.t.sf(np.abs(t), df), rtol=1e-5)


@pytest.mark.parametrize("df", [3.0, 30.0])
def test_zero_gives_one_and_nan_stays_nan(df):
    assert_array_equal(compute_t_p_values(np.array([0, np.nan]), np.full(2, df)), [1, np.nan])
