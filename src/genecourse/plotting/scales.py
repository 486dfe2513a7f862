"""Colour schemes for the report and the figures, and the value ranges of colours and axes.

All the schemes were designed for colour-blind readers.
"""

from itertools import cycle
from typing import NamedTuple

import numpy as np

from genecourse.arrays import Floats
from genecourse.data.design import compute_observed_mean
from genecourse.results.result import Result

# Paul Tol's "muted" scheme.
CLUSTER_COLOURS = (
    *("#CC6677", "#332288", "#B8A038", "#117733", "#5AA9D6"),
    *("#882255", "#44AA99", "#77772A", "#AA4499"),
)
# Okabe and Ito's scheme, for conditions and other series.
SERIES_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# Evenly spaced colour stops: ColorBrewer's RdBu reversed, and viridis.
DIVERGING_COLOURS = (
    *("#053061", "#2166AC", "#4393C3", "#92C5DE", "#D1E5F0", "#F7F7F7"),
    *("#FDDBC7", "#F4A582", "#D6604D", "#B2182B", "#67001F"),
)
SEQUENTIAL_COLOURS = ("#440154", "#414487", "#2A788E", "#22A884", "#7AD151", "#FDE725")
MISSING_COLOUR = "#A0A0A0"
TEXT_COLOUR = "#1C2430"
MUTED_COLOUR = "#5B6673"
GRID_COLOUR = "#C9CFD6"
HIGHLIGHT_COLOUR = "#D55E00"

_DASH_PATTERNS: tuple[tuple[float, ...], ...] = ((), (3, 2), (1, 1.6), (5, 1.6, 1, 1.6))
_MAX_QUANTILE_ROWS = 20_000

# The colour and the dash pattern of each condition.
type ConditionStyles = dict[str, tuple[str, tuple[float, ...]]]


class ColourRange(NamedTuple):
    """The values at the two ends of a colour scale. A diverging scale is centred on 0."""

    low: float
    high: float
    is_diverging: bool


def get_cluster_colour(cluster: int) -> str:
    """Return the colour of a 1-based cluster number."""
    return CLUSTER_COLOURS[(cluster - 1) % len(CLUSTER_COLOURS)]


def assign_condition_styles(result: Result) -> ConditionStyles:
    """Map each condition to a colour and a dash pattern, in the order of the input columns.

    Dashes keep overlapping lines visible, and distinguish lines in greyscale print. References
    that have no profile get theirs last, so that the first profile is a solid line.
    """
    names = list(dict.fromkeys(result.design.conditions))
    profiled = set(result.gene_profiles.design.conditions)
    dash_order = sorted(names, key=lambda name: name not in profiled)
    dashes = dict(zip(dash_order, cycle(_DASH_PATTERNS)))
    return {name: (colour, dashes[name]) for name, colour in zip(names, cycle(SERIES_COLOURS))}


def assign_profile_styles(result: Result) -> ConditionStyles:
    """Return the styles of the conditions of `result.gene_profiles`, which may lack references."""
    profiled = set(result.gene_profiles.design.conditions)
    styles = assign_condition_styles(result)
    return {name: style for name, style in styles.items() if name in profiled}


def compute_colour_range(values: Floats, has_origin: bool = False) -> ColourRange:
    """Compute a colour range from the quantiles of `values`, so that outliers do not widen it.

    The range is diverging if 0 means no change (`has_origin`), or values lie on both sides of it.
    """
    subsample = values[:: len(values) // _MAX_QUANTILE_ROWS + 1]
    subsample = subsample[~np.isnan(subsample)]
    if not subsample.any():
        return ColourRange(-1, 1, is_diverging=True)
    low, high = np.quantile(subsample, [0.02, 0.98])
    if not has_origin and min(-low, high) < 0.1 * max(-low, high):
        return ColourRange(float(low), float(high if high > low else low + 1), is_diverging=False)
    limit = float(np.quantile(np.abs(subsample), 0.98) or np.abs(subsample).max())
    step = 10 ** np.floor(np.log10(limit)) / 2
    limit = float(f"{round(limit / step) * step:.3g}")
    return ColourRange(-limit, limit, is_diverging=True)


def compute_min_axis_span(result: Result) -> float:
    """Return the minimum span of a value axis: the median range of the clusters' mean profiles.

    Without a minimum, the axis would magnify the noise of a flat cluster or gene.
    """
    means = result.profiles.groupby("cluster")["mean"]
    lows, highs = means.min().to_numpy(float), means.max().to_numpy(float)
    if result.gene_profiles.units.difference:
        lows, highs = np.minimum(lows, 0), np.maximum(highs, 0)
    return float(np.median(highs - lows)) if result.k else 0.0


def centre_rows(values: Floats) -> Floats:
    """Subtract from each row of `values` its mean, ignoring NaN."""
    return values - compute_observed_mean(values, axis=1)[:, None]
