"""Natural cubic splines over time, for long courses and irregular visits."""

import numpy as np

from genecourse.arrays import Floats


def build_spline_basis(times: Floats, observed_times: Floats, column_count: int) -> Floats:
    """Return a basis of natural cubic splines at `times`, of shape (times, `column_count`).

    The knots are quantiles of the distinct `observed_times`. Each column is the spline that is 1 at
    its own knot and 0 at the others, so the basis is well conditioned and its rows add up to 1.

    Examples
    --------
    >>> build_spline_basis(np.array([0, 1, 4.0]), np.array([0, 4.0]), 2)
    array([[1.  , 0.  ],
           [0.75, 0.25],
           [0.  , 1.  ]])
    """
    if column_count == 1:
        return np.ones((len(times), 1))
    knots = np.quantile(np.unique(observed_times), np.linspace(0, 1, column_count))
    widths = np.diff(knots)
    # Continuity of the first derivative gives the second derivatives at the inner knots.
    curvatures = np.zeros((column_count, column_count))
    coupling = np.diag(widths[1:-1], 1)[: column_count - 2, : column_count - 2]
    system = np.diag(2 * (widths[:-1] + widths[1:])) + coupling + coupling.T
    slopes = np.diff(np.eye(column_count), axis=0) / widths[:, None]
    curvatures[1:-1] = np.linalg.solve(system, 6 * np.diff(slopes, axis=0))

    segment = np.clip(np.searchsorted(knots, times) - 1, 0, column_count - 2)
    right = ((times - knots[segment]) / widths[segment])[:, None]
    left, identity = 1 - right, np.eye(column_count)
    bend = (left**3 - left) * curvatures[segment] + (right**3 - right) * curvatures[segment + 1]
    linear = left * identity[segment] + right * identity[segment + 1]
    return linear + bend * widths[segment, None] ** 2 / 6
