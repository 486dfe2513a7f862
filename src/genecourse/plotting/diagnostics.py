"""The figures that support the choice of k: the dendrogram and the validation scores."""

import math
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from genecourse.arrays import Floats
from genecourse.errors import InputError
from genecourse.plotting.canvas import (
    FIGURE_WIDTH,
    LINE_HEIGHT,
    SMALL_FONT_SIZE,
    SMALL_LINE_HEIGHT,
    FixedLayoutFigure,
    apply_figure_style,
    build_rectangle,
    format_tick,
    separate_positions,
)
from genecourse.plotting.profiles import format_cluster_size, select_clusters, wrap_descriptions
from genecourse.plotting.scales import (
    HIGHLIGHT_COLOUR,
    MUTED_COLOUR,
    TEXT_COLOUR,
    get_cluster_colour,
)
from genecourse.plotting.scores import ScoreCurve, build_score_curves
from genecourse.plotting.tree_layout import TreeLayout
from genecourse.results.result import Result, resolve_result
from genecourse.runtime.atomic_write import PathLike

_MAX_BRANCHES = 250
_HEIGHT_AXIS_SCALE = 1.04  # The axis limit, as a multiple of the largest merge height.
_CURVE_COLOUR = "#17507F"
# Key of `Result.choice`: (legend label, matplotlib marker).
_CRITERION_MARKERS = {"lowest": ("Lowest", "o"), "largest_decrease": ("Largest decrease", "v")}


@apply_figure_style
def plot_dendrogram(result: Result | PathLike) -> Figure:
    """Plot the tree that the clusters were cut from, with the cut and a label per cluster.

    The top 250 branches are drawn (or k, if larger), and the subtree under each is collapsed to a
    wedge. Merge heights are on a square-root scale. At most the 100 largest clusters are labelled.

    Parameters
    ----------
    result : Result or path-like
        A result, or the directory in which one is saved.

    Returns
    -------
    matplotlib.figure.Figure
        A figure with one axes. It is not registered with pyplot.

    Raises
    ------
    InputError
        If `result` has no clusters.

    Examples
    --------
    >>> import genecourse as gc
    >>> course, _ = gc.simulate("S24")
    >>> result = gc.cluster(course, k=4, method="cgr")
    >>> gc.plot_dendrogram(result).axes[0].get_xlabel()
    'Merge height (square-root scale)'
    """
    result = resolve_result(result)
    clusters = select_clusters(result, None)
    layout = TreeLayout(result)
    descriptions = dict(
        zip(clusters, wrap_descriptions(result, clusters, 2.5, max_lines=3), strict=True)
    )
    line_count = max(map(len, descriptions.values()))
    label_height = LINE_HEIGHT + SMALL_LINE_HEIGHT * max(line_count - 1, 0)
    top, height = 0.2, max(3.6, 1.25 * label_height * len(clusters))
    left, right = 0.2, FIGURE_WIDTH - (3.85 if line_count else 1.2)
    figure = FixedLayoutFigure(FIGURE_WIDTH, top + height + 0.42)
    axes = figure.add_panel(left, top, right - left, height)

    leaf_count = len(layout.rows)
    node_heights = np.concatenate([np.zeros(leaf_count), np.maximum(result.tree[:, 2], 0)])
    max_height = node_heights.max() or 1.0
    _draw_branches(axes, result, layout, node_heights)
    _configure_tree_axes(axes, max_height, leaf_count)
    if result.k > 1:
        # Midway, on the axis, between the last merge that is kept and the first that is undone.
        adjacent_heights = node_heights[-result.k : len(node_heights) - result.k + 2]
        cut_height = _compute_signed_sqrt(adjacent_heights).mean() ** 2
        axes.axvline(cut_height, color=MUTED_COLOUR, lw=0.6, ls="--")
        x = right - (right - left) * np.sqrt(cut_height / max_height / _HEIGHT_AXIS_SCALE)
        figure.add_text(x, top - 0.08, f"k = {result.k}", SMALL_FONT_SIZE, ha="center")
    _draw_cluster_labels(
        figure,
        result,
        layout,
        descriptions,
        left=right,
        top=top,
        height=height,
        label_height=label_height,
    )
    return figure


@apply_figure_style
def plot_validation(result: Result | PathLike) -> Figure:
    """Plot each validation score against the number of clusters, one panel per score.

    Every panel marks the k of the result. Those of VD1 and VD2 also mark the k with the lowest
    score and the k with the largest decrease.

    Parameters
    ----------
    result : Result or path-like
        A result, or the directory in which one is saved.

    Returns
    -------
    matplotlib.figure.Figure
        A figure with one axes per score. It is not registered with pyplot.

    Raises
    ------
    InputError
        If too few genes were clustered to compute any score.

    Examples
    --------
    >>> import genecourse as gc
    >>> course, _ = gc.simulate("S24")
    >>> result = gc.cluster(course, k=4, method="cgr")
    >>> gc.plot_validation(result).axes[0].get_xlabel()
    'Number of clusters, k'
    """
    result = resolve_result(result)
    if not (curves := build_score_curves(result)):
        raise InputError(
            "Cannot draw the figure: the result has no validation scores, because too few genes "
            f"were clustered ({len(result.rows):,})."
        )
    cell_width, cell_height = FIGURE_WIDTH / 2, 2.2
    figure = FixedLayoutFigure(
        cell_width * min(len(curves), 2), cell_height * math.ceil(len(curves) / 2)
    )
    for index, curve in enumerate(curves):
        row, column = divmod(index, 2)
        left, top = column * cell_width + 0.58, row * cell_height + 0.2
        axes = figure.add_panel(left, top, cell_width - 0.72, cell_height - 0.57)
        _draw_score_curve(axes, result, curve)
    return figure


def _draw_branches(axes: Axes, result: Result, layout: TreeLayout, node_heights: Floats) -> None:
    """Draw the top merges as lines, and each subtree under them as a wedge."""
    leaf_count, labels = len(layout.rows), result.labels

    def get_node_colour(node: int) -> str:
        is_above_cut = node >= 2 * leaf_count - result.k
        return (
            TEXT_COLOUR
            if is_above_cut
            else get_cluster_colour(labels[layout.rows[layout.start[node]]])
        )

    subtrees = layout.find_cut_nodes(min(leaf_count, max(_MAX_BRANCHES, result.k))).tolist()
    node_y = {node: layout.start[node] + layout.size[node] / 2 for node in subtrees}
    merge_nodes = range(2 * leaf_count - len(subtrees), 2 * leaf_count - 1)
    lines = []
    for node in merge_nodes:
        first, second = layout.children[node - leaf_count].tolist()
        node_y[node] = (node_y[first] + node_y[second]) / 2
        lines.append(
            [
                (node_heights[first], node_y[first]),
                (node_heights[node], node_y[first]),
                (node_heights[node], node_y[second]),
                (node_heights[second], node_y[second]),
            ]
        )
    wedges = [
        [
            (node_heights[node], node_y[node]),
            (0, layout.start[node]),
            (0, layout.start[node] + layout.size[node]),
        ]
        for node in subtrees
    ]
    line_colours = [get_node_colour(node) for node in merge_nodes]
    wedge_colours = [get_node_colour(node) for node in subtrees]
    axes.add_collection(LineCollection(lines, colors=line_colours, lw=0.6))
    axes.add_collection(PolyCollection(wedges, facecolors=wedge_colours, lw=0, alpha=0.6))


def _configure_tree_axes(axes: Axes, max_height: float, leaf_count: int) -> None:
    """Set a square-root height axis with the root on the left, and the first leaf at the top."""
    axes.set_xscale("function", functions=(_compute_signed_sqrt, lambda x: x * np.abs(x)))
    ticks = _compute_height_ticks(max_height)
    axes.set_xticks(ticks, [format_tick(tick) for tick in ticks])
    axes.set(xlim=(max_height * _HEIGHT_AXIS_SCALE, 0), ylim=(leaf_count, 0), yticks=[])
    axes.set_xlabel("Merge height (square-root scale)")
    axes.spines["left"].set_visible(False)
    axes.spines["bottom"].set_position(("outward", 3))


def _compute_height_ticks(max_height: float) -> list[float]:
    """Return descending round heights that are at least 12% of a square-root axis apart."""
    max_exponent = math.floor(math.log10(max_height))
    ticks = [float(f"{int(max_height / 10**max_exponent)}e{max_exponent}")]
    for exponent in range(max_exponent, max_exponent - 4, -1):
        for mantissa in (5, 2, 1):
            tick = float(f"{mantissa}e{exponent}")
            spacing = min(math.sqrt(ticks[-1]) - math.sqrt(tick), math.sqrt(tick))
            if spacing >= 0.12 * math.sqrt(max_height):
                ticks.append(tick)
    return [*ticks, 0]


def _compute_signed_sqrt(x: np.ndarray) -> np.ndarray:
    return np.sign(x) * np.sqrt(np.abs(x))


def _draw_cluster_labels(
    figure: FixedLayoutFigure,
    result: Result,
    layout: TreeLayout,
    descriptions: dict[int, list[str]],
    *,
    left: float,
    top: float,
    height: float,
    label_height: float,
) -> None:
    """Draw a colour strip beside the leaves, and label the clusters in `descriptions`."""
    leaf_count = len(layout.rows)
    starts = layout.start[layout.find_cut_nodes(result.k)]
    clusters = result.labels[layout.rows[starts]]
    edges = top + height * np.append(starts, leaf_count) / leaf_count
    strip = [
        build_rectangle(left + 0.03, start + 0.003, left + 0.11, stop)
        for start, stop in pairwise(edges)
    ]
    figure.add_polygons(strip, [get_cluster_colour(cluster) for cluster in clusters])

    is_labelled = np.isin(clusters, list(descriptions))
    centres = ((edges[:-1] + edges[1:]) / 2)[is_labelled]
    label_y = separate_positions(
        centres, label_height, top + label_height / 2, top + height - label_height / 2
    )
    leader_lines = [
        [(left + 0.12, centre), (left + 0.36, y)]
        for centre, y in zip(centres, label_y, strict=True)
    ]
    figure.add_lines(leader_lines, MUTED_COLOUR, 0.4)
    for cluster, y in zip(clusters[is_labelled], label_y, strict=True):
        figure.add_text(left + 0.54, y, str(cluster), weight="bold", ha="right")
        size_label = format_cluster_size(result, cluster)
        figure.add_text(left + 1.15, y, size_label, SMALL_FONT_SIZE, ha="right", color=MUTED_COLOUR)
        lines = descriptions[cluster]
        for index, line in enumerate(lines):
            line_y = y + SMALL_LINE_HEIGHT * (index - (len(lines) - 1) / 2)
            figure.add_text(left + 1.2, line_y, line, SMALL_FONT_SIZE)


def _draw_score_curve(axes: Axes, result: Result, curve: ScoreCurve) -> None:
    """Draw one score against k, marking the result's k and the k that each criterion selects."""
    axes.plot(curve.k_values, curve.values, color=_CURVE_COLOUR, lw=1, marker="o", ms=2, mew=0)
    axes.axvline(result.k, color=HIGHLIGHT_COLOUR, lw=0.8, ls="--", label=f"Used: k = {result.k}")
    selected_ks = {
        "lowest": result.choice.get("lowest", {}),
        "largest_decrease": result.choice.get("largest_decrease", {}),
    }
    for criterion, (label, marker) in _CRITERION_MARKERS.items():
        if (k := selected_ks[criterion].get(curve.name)) is not None:
            score = curve.values[curve.k_values == k]
            axes.plot(
                k,
                score,
                marker,
                label=f"{label}: k = {k}",
                ms=5.5,
                mfc="none",
                mec=TEXT_COLOUR,
                mew=0.7,
            )
    if curve.log_ticks:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(FixedLocator(curve.log_ticks))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_tick(value)))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    y_title = f"{curve.title} (log scale)" if curve.log_ticks else curve.title
    axes.set(xlabel="Number of clusters, k", ylabel=y_title)
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        borderaxespad=0,
        fontsize=SMALL_FONT_SIZE,
        labelcolor=MUTED_COLOUR,
        frameon=False,
        columnspacing=0.8,
        handlelength=1.2,
        handletextpad=0.4,
    )
