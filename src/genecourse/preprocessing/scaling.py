"""Make profiles comparable: remove replicate and batch offsets, scale genes and space the times."""

import numpy as np

from genecourse.arrays import Floats
from genecourse.data.design import Design, Timepoints
from genecourse.stats.linear_model import ModelMatrix, build_offset_estimator


def build_centring_matrix(design: Design, on_first_time: bool, per_condition: bool) -> Floats:
    """Return the samples × samples map that subtracts a gene's level.

    The level is the mean over time points, or over those at the first time. With `per_condition`,
    each condition has its own, except that conditions that share a baseline share their level.
    """
    points = Timepoints(design)
    names = [points.shared_baselines.get(name, name) for name in points.conditions]
    groups = np.unique(names, return_inverse=True)[1] * per_condition
    identity = np.eye(len(design))
    point_means, centring = points.compute_means(identity), identity.copy()
    for group in np.unique(groups):
        is_member = in_level = groups == group
        if on_first_time:
            in_level = is_member & (points.times == points.times[is_member].min())
        level = point_means[:, in_level].mean(axis=1, keepdims=True)
        centring[:, is_member[points.sample_points]] -= level
    return centring


def scale_genes(values: Floats, projection: Floats, standardise: bool) -> tuple[Floats, Floats]:
    """Return ``values @ projection``, divided by its SD if `standardise`, and those divisors.

    A missing value counts as the gene's mean.
    """
    divisors, missing = np.ones(len(values)), np.isnan(values)
    if np.array_equal(projection, np.eye(len(projection))):
        return values.copy(), divisors
    means = np.where(missing, 0, values).sum(axis=1) / np.maximum((~missing).sum(axis=1), 1)
    # Subtracting the mean first keeps a constant gene exactly constant.
    scaled = np.where(missing, 0, values - means[:, None]) @ projection
    if (level_gains := projection.sum(axis=0).round(9)).any():
        scaled += means[:, None] * level_gains
    if standardise:
        sds = np.sqrt(np.square(scaled).sum(axis=1) / max(scaled.shape[1] - 1, 1))
        divisors = np.where(sds > 1e-9, sds, 1)
        scaled /= divisors[:, None]
    return scaled, divisors


def remove_offsets(values: Floats, model: ModelMatrix) -> Floats:
    """Subtract each gene's fitted replicate and batch offsets. `values` must not contain NaN."""
    if not model.nuisance.size:
        return values
    estimator = build_offset_estimator(model.point_indicators, model.nuisance)
    return values - (values @ estimator) @ model.nuisance.T


def compute_adjusted_means(values: Floats, model: ModelMatrix) -> Floats:
    """Average the replicates after removing offsets, giving shape (n_rows, n_points)."""
    return model.compute_point_means(remove_offsets(values, model))


def map_times_to_axis(times: Floats, time_axis: str) -> Floats:
    """Map `times` to positions on the `time_axis` along which slopes are measured.

    The log axis starts one first interval before the first time, because that time may be zero.

    >>> map_times_to_axis(np.array([0, 1, 3, 7.0]), "log")
    array([0., 1., 2., 3.])
    """
    distinct_times, ranks = np.unique(times, return_inverse=True)
    if time_axis == "rank" or len(distinct_times) == 1:
        return ranks.astype(np.float64)
    if time_axis == "log":
        return np.log2(1 + (times - distinct_times[0]) / (distinct_times[1] - distinct_times[0]))
    return times
