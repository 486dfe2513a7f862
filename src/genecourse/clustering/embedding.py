"""Embed expression profiles as points whose squared Euclidean distance is the CGR distance.

The published distance divides its level and slope terms by their maxima, which one extreme gene
determines. Here each term is divided by its mean over the genes, winsorised at the 95th percentile.

Response amplitudes range from 1.5-fold to 100-fold, so least squares would mostly partition the
commonest shape by amplitude. The norm of each point is therefore asinh-transformed.
"""

import copy

import numpy as np

from genecourse.arrays import Floats
from genecourse.data.design import Design, Timepoints
from genecourse.hierarchy.cgr_distance import compute_slopes
from genecourse.preprocessing.scaling import map_times_to_axis

# Centres are fitted on this many principal axes. Further axes of a wide table are mostly noise.
SEARCH_AXES = 32

_WINSORISING_QUANTILE = 0.95
# Relative to the median norm. The transform is nearly linear below it, so noise is not amplified.
_RELATIVE_ASINH_SCALE = 0.35


def build_cgr_projection(values: Floats, design: Design, w: float, time_axis: str) -> Floats:
    """Return the linear map from samples to the principal axes of the scaled CGR distance.

    Parameters
    ----------
    values : ndarray of shape (n_genes, n_samples)
        Scaled profiles, without missing values.
    design : Design
        The design of the samples.
    w : float
        The weight of the level term; the slope term has weight ``1 - w``.
    time_axis : str
        The spacing of time points over which slopes are computed.

    Returns
    -------
    ndarray of shape (n_samples, n_axes)
        The columns of ``values @ projection`` are in order of decreasing variance.
    """
    spaced_design = copy.copy(design)
    spaced_design.times = map_times_to_axis(design.times, time_axis)
    centred = values - values.mean(axis=0)
    level_map = np.eye(len(design))
    quadratic_form = np.zeros_like(level_map)
    for weight, term_map in ((w, level_map), (1 - w, _build_slope_map(spaced_design))):
        gram = term_map @ term_map.T
        term_mean = _compute_winsorised_mean(np.einsum("ij,ij->i", centred @ gram, centred))
        if term_mean > 0:
            quadratic_form += weight / term_mean * gram
    eigenvalues, eigenvectors = np.linalg.eigh(quadratic_form)
    root = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    variances, axes = np.linalg.eigh(root.T @ (centred.T @ centred) @ root)
    rank = max(1, int(np.count_nonzero(variances > 1e-12 * variances[-1])))
    return root @ axes[:, ::-1][:, :rank]


def project_values(values: Floats, projection: Floats, origin: Floats) -> Floats:
    """Return ``(values - origin) @ projection``, with identical points for identical rows."""
    # BLAS may round identical rows differently, depending on their index.
    return np.einsum("ij,jk->ik", values - origin, projection)


def estimate_asinh_scale(points: Floats) -> float:
    """Return the scale of the asinh transform from the points of the significant genes.

    The scale is infinite, which disables the transform, if their median norm is 0.
    """
    return _RELATIVE_ASINH_SCALE * float(np.median(_compute_norms(points))) or np.inf


def compute_asinh_factors(points: np.ndarray, asinh_scale: float) -> np.ndarray:
    """Return a column of factors that map each norm r to s × asinh(r / s), s = `asinh_scale`."""
    relative_norms = np.maximum(_compute_norms(points) / asinh_scale, 1e-9)[:, None]
    return np.arcsinh(relative_norms) / relative_norms


def _compute_norms(points: np.ndarray) -> np.ndarray:
    leading_axes = points[:, :SEARCH_AXES]
    return np.sqrt(np.einsum("ij,ij->i", leading_axes, leading_axes))


def _build_slope_map(design: Design) -> Floats:
    """Return the samples × slopes map, with the slope from a shared baseline to each condition."""
    identity, timepoints = np.eye(len(design)), Timepoints(design)
    if not timepoints.courses:  # A difference at a single time has no slope.
        return np.zeros((len(design), 1))
    slopes = [compute_slopes(identity, design)]
    for course in timepoints.courses.values():
        first, second = course[:2]
        if timepoints.conditions[first] != timepoints.conditions[second]:
            baseline = identity[:, timepoints.columns[first]].mean(axis=1, keepdims=True)
            differences = identity[:, timepoints.columns[second]] - baseline
            interval = timepoints.times[second] - timepoints.times[first]
            replicate_scale = 1 if design.paired else np.sqrt(differences.shape[1])
            slopes.append(differences / interval / replicate_scale)
    return np.hstack(slopes)


def _compute_winsorised_mean(squared_norms: Floats) -> float:
    upper_bound = np.quantile(squared_norms, _WINSORISING_QUANTILE)
    mean = float(np.minimum(squared_norms, upper_bound).mean())
    # If nearly all genes are identical, the winsorised mean is only rounding error.
    return mean if mean > 1e-6 * squared_norms.mean() else float(squared_norms.mean())
