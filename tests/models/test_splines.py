"""The spline basis, against SciPy's natural cubic splines."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline

from genecourse.models.splines import build_spline_basis


@given(st.lists(st.integers(-50, 400), min_size=2, max_size=40, unique=True), st.integers(2, 10))
def test_basis_matches_scipy_natural_spline(days, column_count):
    observed_times = np.array(days, float)
    knots = np.quantile(observed_times, np.linspace(0, 1, column_count))
    times = np.r_[observed_times, knots, np.linspace(knots[0], knots[-1], 50)]
    expected = CubicSpline(knots, np.eye(column_count), bc_type="natural")(times)
    assert_allclose(build_spline_basis(times, observed_times, column_count), expected, atol=1e-9)


@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (86_400, 1e9)])
def test_basis_is_independent_of_time_unit_and_origin(scale, shift):
    times = np.array([0, 0.5, 1, 2, 4, 8, 24, 72])
    converted = scale * times + shift
    expected = build_spline_basis(times, times, 5)
    assert_allclose(build_spline_basis(converted, converted, 5), expected, atol=1e-9)


def test_replicated_times_do_not_move_knots():
    times = np.arange(10.0)
    replicated = np.r_[times, np.zeros(20)]
    assert_array_equal(
        build_spline_basis(times, replicated, 4), build_spline_basis(times, times, 4)
    )


def test_single_column_is_constant():
    times = np.arange(3.0)
    assert_array_equal(build_spline_basis(times, times, 1), np.ones((3, 1)))
