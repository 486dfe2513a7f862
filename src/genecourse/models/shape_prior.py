"""Raise the power of an F test with the response shapes that significant genes share.

An F test weights all directions of the effect space equally, but responders occupy few of them.
Under the null hypothesis, the direction of a gene's whitened effects is uniform and independent of
its F statistic. So the direction, at the length that gives the same p-value, is a standard normal
vector, and any statistic of it has a known null distribution. The statistic here is the likelihood
ratio of a mixture with one component along each of the other significant genes.

The sizes of their responses also tell at which precision a borderline p-value is most credible.

Only genes that pass the plain test teach shapes. A table without responders is therefore tested as
before, even if a latent factor moves many of its genes together.
"""

import numpy as np
from scipy.special import chdtri

from genecourse.arrays import Bools, Floats, Floats32, Ints
from genecourse.runtime.resources import map_in_parallel, split_range
from genecourse.stats.significance import adjust_p_values

_TRAINING_FDR = 0.05
_MIN_TRAINING_GENES = 30
_MAX_COMPONENTS = 256
# The distance of a component from the origin, in standard errors: about the limit of detection.
_COMPONENT_LENGTH = 4.0
# The fraction of the error rate kept for the plain test, which finds responses of a rare shape.
_PLAIN_FRACTION = 0.1
_BORDERLINE_P_VALUE = 0.01
_SIZE_BANDWIDTH = 0.3
# Narrow, so that each gene's own p-value stays close to valid, and not only their average.
_WEIGHT_BOUNDS = (0.4, 1.4)
_CALIBRATION_DRAWS = 8192
_GENES_PER_BLOCK = 1024


def apply_shape_prior(
    p_values: Floats,
    effects: Floats,
    eligible: Bools,
    *,
    precisions: Floats | None = None,
    directions: Floats | None = None,
) -> Floats:
    """Return p-values that favour common shapes, and are still valid under the null hypothesis.

    Parameters
    ----------
    p_values : ndarray of shape (genes,)
        Of the plain F test.
    effects : ndarray of shape (genes, df)
        The tested effects, uncorrelated and in standard errors.
    eligible : ndarray of bool, of shape (genes,)
        The genes in which every effect is estimable. The others keep their p-value.
    precisions : ndarray of shape (genes,), optional
        The inverse standard error that each gene's abundance implies, on the log scale.
    directions : ndarray of shape (genes, df), optional
        A robust version of `effects`, of any length, which is compared with the shapes instead.
    """
    dimension = effects.shape[1]
    lengths = np.sqrt(np.square(effects).sum(axis=1))
    rows = np.flatnonzero(eligible & (lengths > 0))
    plain = p_values[rows]
    training = np.flatnonzero(adjust_p_values(plain) <= _TRAINING_FDR)
    if dimension < 2 or len(training) < max(_MIN_TRAINING_GENES, 2 * dimension):
        return p_values
    radii = np.sqrt(chdtri(dimension, np.maximum(plain, 1e-300)))
    scores = _rescale_rows((effects if directions is None else directions)[rows], radii)
    training = training[np.argsort(plain[training], kind="stable")]
    components = _estimate_components(_rescale_rows(effects[rows[training]], radii[training]))
    kept = np.unique(np.linspace(0, len(training) - 1, _MAX_COMPONENTS).round().astype(np.int64))
    components = components[kept]
    own_component = np.full(len(rows), -1)
    own_component[training[kept]] = np.arange(len(kept))

    log_ratios = _compute_log_ratios(scores, components, own_component)
    shaped = _compute_tail_probabilities(log_ratios, components)
    # Šidák's rule, weighted. It is valid because the two tests are positively dependent.
    with np.errstate(divide="ignore"):
        exponents = np.maximum(
            np.log1p(-shaped) / (1 - _PLAIN_FRACTION), np.log1p(-plain) / _PLAIN_FRACTION
        )
    if precisions is not None:
        sizes = (lengths / precisions)[rows[training[kept]]]
        exponents /= _weight_by_precision(precisions[rows], sizes, dimension)
    combined = p_values.copy()
    combined[rows] = -np.expm1(exponents)
    return combined


def _rescale_rows(vectors: Floats, lengths: Floats) -> Floats:
    return vectors * (lengths / np.maximum(np.linalg.norm(vectors, axis=1), 1e-300))[:, None]


def _weight_by_precision(precisions: Floats, response_sizes: Floats, dimension: int) -> Floats:
    """Share the error rate among genes, with weights that average 1 (Genovese et al. 2006).

    A gene gets more if responses of the usual sizes would be borderline at its precision. In a
    precisely measured gene they are unmistakable, so a borderline p-value there is likely noise.
    """
    log_precisions = np.log(precisions)
    lowest, highest = np.quantile(log_precisions, [0.005, 0.995])
    knots = np.linspace(lowest, highest, 32)
    borderline = np.sqrt(chdtri(dimension, _BORDERLINE_P_VALUE))
    distances = (knots[:, None] + np.log(response_sizes / borderline)) / _SIZE_BANDWIDTH
    weights = np.interp(log_precisions, knots, np.exp(-(distances**2) / 2).mean(axis=1) + 1e-9)
    weights = np.clip(weights / weights.mean(), *_WEIGHT_BOUNDS)
    return weights / weights.mean()


def _estimate_components(scores: Floats) -> Floats32:
    """Return each gene's shape with a Wiener filter applied, scaled to `_COMPONENT_LENGTH`."""
    squared_lengths = np.square(scores).sum(axis=1)
    # Each gene has the same say in the filter, however strong its response.
    directions = scores / np.sqrt(squared_lengths)[:, None]
    variances, axes = np.linalg.eigh(directions.T @ directions / len(scores))
    signal = np.maximum(variances - np.mean(1 / squared_lengths), 1e-3 * variances[-1])
    gains = signal / (signal + 1 / squared_lengths[:, None])
    shapes = (directions @ axes * gains) @ axes.T
    shapes *= _COMPONENT_LENGTH / np.linalg.norm(shapes, axis=1, keepdims=True)
    return shapes.astype(np.float32)


def _compute_log_ratios(scores: Floats, components: Floats32, own_component: Ints) -> Floats:
    """Return the log likelihood ratio of the mixture, without each gene's own component."""

    def compute_block(span: tuple[int, int]) -> Floats:
        projections = scores[slice(*span)].astype(np.float32) @ components.T
        own = own_component[slice(*span)]
        projections[own >= 0, own[own >= 0]] = -np.inf
        largest = projections.max(axis=1, keepdims=True)
        projections -= largest
        totals = np.exp(projections, out=projections).sum(axis=1)
        return largest[:, 0] + np.log(totals / (len(components) - (own >= 0)))

    blocks = map_in_parallel(compute_block, split_range(len(scores), _GENES_PER_BLOCK))
    return np.concatenate(blocks) - _COMPONENT_LENGTH**2 / 2


def _compute_tail_probabilities(log_ratios: Floats, components: Floats32) -> Floats:
    """Return the null probability of so large a ratio, by importance sampling.

    Half of the draws come from the null and half from the mixture, which reaches the far tail.
    """
    draws = np.random.default_rng(0).standard_normal((_CALIBRATION_DRAWS, components.shape[1]))
    half = _CALIBRATION_DRAWS // 2
    draws[:half] += components[np.arange(half) * len(components) // half]
    drawn = np.sort(_compute_log_ratios(draws, components, np.full(len(draws), -1)))
    tails = np.cumsum(1 / (1 + np.exp(drawn[::-1])))[::-1]
    reliable = slice(len(drawn) - 20)
    log_tails = np.interp(log_ratios, drawn[reliable], np.log(tails[reliable] / tails[0]))
    # Beyond the draws, the tail falls at least as fast as the ratio grows.
    return np.exp(log_tails - np.maximum(log_ratios - drawn[reliable][-1], 0))
