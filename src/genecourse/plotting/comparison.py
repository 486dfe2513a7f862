"""The figure of a comparison: the overlaps of two results' clusters, and the paired profiles."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from genecourse.annotation.comparison import ResultComparison, compute_time_factor, pair_courses
from genecourse.annotation.enrichment import ENRICHMENT_FDR
from genecourse.plotting.canvas import (
    FIGURE_WIDTH,
    SMALL_FONT_SIZE,
    FixedLayoutFigure,
    apply_figure_style,
    build_rectangle,
    compute_ticks,
    format_tick,
    truncate_text,
)
from genecourse.plotting.labels import format_time_title
from genecourse.plotting.scales import MUTED_COLOUR, SERIES_COLOURS, TEXT_COLOUR
from genecourse.text import format_count

_COLOUR_MAP = LinearSegmentedColormap.from_list("overlap", ["#D1E5F0", "#4393C3", "#053061"])
_INSIGNIFICANT_COLOUR = "#F3F4F6"
_MATRIX_SIZE = 2.9
# A smaller cell, in inches, has no room for its count.
_MIN_LABELLED_CELL = 0.17
_MAX_PANELS = 15
_PANEL_COLUMN_COUNT = 3
_PANEL_ROW_HEIGHT = 1.02
_TOP = 0.62


@apply_figure_style
def plot_comparison(comparison: ResultComparison, names: tuple[str, str] = ("A", "B")) -> Figure:
    """Plot the genes shared by each pair of clusters, and the profiles of the significant pairs.

    Parameters
    ----------
    comparison : ResultComparison
        The output of `compare_results`.
    names : tuple of str
        The names of the two results.

    Returns
    -------
    matplotlib.figure.Figure
        The overlap matrix, and a panel for each of up to 15 pairs. Pairs in which one cluster is
        the other's best partner come first.

    Examples
    --------
    >>> import genecourse as gc
    >>> course, _ = gc.simulate("S24")
    >>> result = gc.cluster(course, k=4, method="cgr")
    >>> len(gc.plot_comparison(gc.compare_results(result, result)).axes)
    5
    """
    pairs = comparison.significant_pairs
    is_secondary = pairs.duplicated("cluster_a") & pairs.duplicated("cluster_b")
    pairs = pairs.iloc[np.argsort(is_secondary, kind="stable")[:_MAX_PANELS]]
    pairs = pairs.sort_values(["cluster_a", "cluster_b"])
    k_a, k_b = comparison.result_a.k, comparison.result_b.k
    cell_size = min(0.4, _MATRIX_SIZE / max(k_a, k_b))
    panels_bottom = _TOP + _PANEL_ROW_HEIGHT * np.ceil(len(pairs) / _PANEL_COLUMN_COUNT)
    height = max(_TOP + k_a * cell_size + 0.85, panels_bottom + 0.3)
    figure = FixedLayoutFigure(FIGURE_WIDTH, height)
    figure.add_text(
        0.1,
        0.14,
        f"{format_count(comparison.overlap['overlap'].sum(), 'gene')} clustered in both; adjusted "
        f"Rand index {comparison.adjusted_rand:.2f}; CPP {comparison.cpp:.2f}",
        weight="bold",
    )
    for index, (side, name) in enumerate(zip("AB", names, strict=True)):
        x = 0.1 + 2.4 * index
        figure.add_lines([[(x, 0.33), (x + 0.16, 0.33)]], SERIES_COLOURS[index], 1.3)
        figure.add_text(
            x + 0.2, 0.33, truncate_text(side if name == side else f"{side}: {name}", 2.1)
        )
    _draw_matrix(figure, comparison, cell_size)

    left = 0.5 + k_b * cell_size + 0.25
    cell_width = (FIGURE_WIDTH - left) / _PANEL_COLUMN_COUNT
    for index, pair in enumerate(pairs.to_dict("records")):
        row, column = divmod(index, _PANEL_COLUMN_COUNT)
        x, y = left + column * cell_width, _TOP + row * _PANEL_ROW_HEIGHT
        figure.add_text(
            x, y + 0.04, f"A{pair['cluster_a']} and B{pair['cluster_b']}", weight="bold"
        )
        details = format_count(pair["overlap"], "gene")
        if pd.notna(pair["lag"]):
            details += (
                f"; lag {format_tick(pair['lag'])} {comparison.result_a.design.time_unit or ''}"
            )
        figure.add_text(x, y + 0.16, details, SMALL_FONT_SIZE, color=MUTED_COLOUR)
        axes = figure.add_panel(x, y + 0.25, cell_width - 0.18, 0.55)
        _draw_pair(axes, comparison, pair["cluster_a"], pair["cluster_b"])
    if len(pairs):
        has_common_times = compute_time_factor(comparison.result_a, comparison.result_b) is not None
        title = (
            format_time_title(comparison.result_a.design) if has_common_times else "Own time scales"
        )
        figure.add_text((left + FIGURE_WIDTH) / 2, panels_bottom + 0.03, title, ha="center")
        caption = "Standardised means of the shared genes. A positive lag means that B is later."
    else:
        caption = "No pair of clusters shares more genes than expected."
    figure.add_text(left, panels_bottom + 0.18, caption, SMALL_FONT_SIZE, color=MUTED_COLOUR)
    return figure


def _draw_matrix(figure: FixedLayoutFigure, comparison: ResultComparison, cell_size: float) -> None:
    """Draw the count of each pair, coloured by its adjusted p-value if that is significant."""
    k_a, k_b = comparison.result_a.k, comparison.result_b.k
    table = comparison.overlap.sort_values(["cluster_a", "cluster_b"])
    counts, adjusted_p = (
        table[name].to_numpy().reshape(k_a, k_b) for name in ("overlap", "adjusted_p")
    )
    significance = -np.log10(adjusted_p.clip(1e-300))
    low, high = -np.log10(ENRICHMENT_FDR), np.clip(np.ceil(significance.max()), 5, 50)
    levels = (significance - low) / (high - low)
    axes = figure.add_panel(0.5, _TOP, k_b * cell_size, k_a * cell_size)
    axes.pcolormesh(
        np.arange(k_b + 1) + 0.5,
        np.arange(k_a + 1) + 0.5,
        levels,
        cmap=_COLOUR_MAP.with_extremes(under=_INSIGNIFICANT_COLOUR),
        vmin=0,
        vmax=1,
        edgecolors="white",
        linewidth=2 * cell_size,
    )
    if cell_size >= _MIN_LABELLED_CELL:
        for row, column in np.argwhere(counts):
            colour = "white" if levels[row, column] > 0.4 else TEXT_COLOUR
            style = {"ha": "center", "va": "center_baseline", "size": SMALL_FONT_SIZE}
            axes.text(column + 1, row + 1, str(counts[row, column]), style, color=colour)
    stride = int(np.ceil(0.14 / cell_size))
    axes.set(xticks=range(1, k_b + 1, stride), yticks=range(1, k_a + 1, stride))
    axes.set(xlabel="Cluster of B", ylabel="Cluster of A", ylim=(k_a + 0.5, 0.5))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)

    y, edges = _TOP + k_a * cell_size + 0.5, np.linspace(0.5, 1.3, 33)
    figure.add_text(0.5, y - 0.07, "Adjusted p", SMALL_FONT_SIZE)
    swatches = [build_rectangle(x, y, edges[-1], y + 0.08) for x in edges[:-1]]
    figure.add_polygons(swatches, _COLOUR_MAP(np.linspace(0, 1, len(swatches))))
    for x, label in ((edges[0], f"{ENRICHMENT_FDR:g}"), (edges[-1], f"≤ {format_tick(10**-high)}")):
        figure.add_text(x, y + 0.16, label, SMALL_FONT_SIZE, ha="center")


def _draw_pair(axes: Axes, comparison: ResultComparison, cluster_a: int, cluster_b: int) -> None:
    """Draw the shared genes' mean profiles, standardised because the results' units may differ."""
    courses_a, courses_b = comparison.compute_courses(cluster_a, cluster_b)
    pairs = pair_courses(courses_a, courses_b)
    sides = zip(*pairs, strict=True) if pairs else (courses_a, courses_b)
    for colour, courses in zip(SERIES_COLOURS, sides, strict=False):
        values = np.concatenate([[], *(course.values for course in courses)])
        for index, course in enumerate(courses):
            axes.plot(
                course.times,
                (course.values - values.mean()) / (values.std() or 1),
                color=colour,
                ls=("-", "--", ":", "-.")[index % 4],
                lw=1,
                marker="o" if len(course.times) <= 12 else "",
                markersize=2.2,
                markeredgewidth=0,
            )
    ticks = compute_ticks(*axes.get_xlim(), 4)
    design = comparison.result_a.design
    if design.time_labels:
        ticks = design.times[[design.times.argmin(), design.times.argmax()]]
    labels = [
        truncate_text(design.time_labels.get(tick) or format_tick(tick), 0.4) for tick in ticks
    ]
    axes.set_xticks(ticks, labels)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
