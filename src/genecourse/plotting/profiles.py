"""The profiles figure, and the per-cluster panels and text that the other figures reuse."""

from collections.abc import Iterable
from itertools import accumulate, batched

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from genecourse.arrays import Floats
from genecourse.data.design import Timepoints
from genecourse.errors import InputError, OptionError, check_choice
from genecourse.options import PLOT_TIME_AXES
from genecourse.plotting.canvas import (
    FIGURE_WIDTH,
    LINE_HEIGHT,
    SMALL_FONT_SIZE,
    SMALL_LINE_HEIGHT,
    FixedLayoutFigure,
    apply_figure_style,
    compute_ticks,
    format_tick,
    measure_text_width,
    replace_unprintable,
    round_limits,
    select_visible_labels,
    truncate_text,
    wrap_text,
)
from genecourse.plotting.labels import (
    capitalise_description,
    format_time_title,
    format_times,
    format_value_title,
    shorten_value_label,
)
from genecourse.plotting.scales import (
    GRID_COLOUR,
    MUTED_COLOUR,
    TEXT_COLOUR,
    assign_profile_styles,
    compute_min_axis_span,
    get_cluster_colour,
)
from genecourse.results.result import Result, resolve_result
from genecourse.runtime.atomic_write import PathLike
from genecourse.text import format_count

_MAX_DEFAULT_CLUSTERS = 100
_MAX_GENE_LINES = 120
_MAX_MARKERS = 20
_TWO_TICK_HEIGHT = 0.33  # Inches. A lower panel fits only two y ticks.


@apply_figure_style
def plot_profiles(
    result: Result | PathLike, *, clusters: Iterable[int] | None = None, time_axis: str = "linear"
) -> Figure:
    """Plot the mean profile of each cluster over time, one panel per cluster.

    The profiles are those that were clustered, such as differences from a reference. With one
    condition, the mean is drawn over a sample of the cluster's genes. With several, each condition
    has a mean and a band of one standard deviation.

    Parameters
    ----------
    result : Result or path-like
        A result, or the directory in which one is saved.
    clusters : iterable of int, optional
        Cluster numbers to draw, from 1 to ``result.k``. By default all, or the 100 largest.
    time_axis : {"linear", "even"}, default "linear"
        Whether time points are spaced in proportion to time, or evenly.

    Returns
    -------
    matplotlib.figure.Figure
        A figure with one axes per cluster. It is not registered with pyplot.

    Raises
    ------
    InputError
        If `result` has no clusters.
    OptionError
        If `clusters` or `time_axis` is invalid.

    Examples
    --------
    >>> import genecourse as gc
    >>> course, _ = gc.simulate("S24")
    >>> result = gc.cluster(course, k=4, method="cgr")
    >>> len(gc.plot_profiles(result, clusters=[1, 3]).axes)
    2
    """
    result = resolve_result(result)
    clusters = select_clusters(result, clusters)
    plotter = ProfilePlotter(result, time_axis)
    count = len(clusters)
    column_count = min(count, 3 if count in (5, 6, 9) else 4 if count <= 24 else 5)
    cell_width, left, gutter = (FIGURE_WIDTH - 0.25) / max(column_count, 3), 0.2, 0.36
    descriptions = wrap_descriptions(result, clusters, cell_width - gutter + 0.15, max_lines=5)
    header_heights = [
        LINE_HEIGHT + SMALL_LINE_HEIGHT * max(map(len, row_descriptions)) + 0.06
        for row_descriptions in batched(descriptions, column_count, strict=False)
    ]
    panel_width, panel_height = cell_width - gutter - 0.05, 0.68 * (cell_width - gutter)
    width = left + column_count * cell_width + 0.05
    top = 0.1 + LINE_HEIGHT * len(plotter.arrange_legend(width - 0.7))
    row_heights = (header_height + panel_height + 0.26 for header_height in header_heights)
    *row_tops, bottom = accumulate(row_heights, initial=top)

    figure = FixedLayoutFigure(width, bottom + 0.26)
    plotter.draw_legend(figure, left + gutter, 0.03, width - 0.7)
    for index, cluster in enumerate(clusters):
        row, column = divmod(index, column_count)
        x, y = left + column * cell_width + gutter, row_tops[row]
        title_y = y + LINE_HEIGHT / 2
        figure.add_text(x - 0.2, title_y, f"Cluster {cluster}", weight="bold")
        size_label = format_cluster_size(result, cluster)
        figure.add_text(
            x + cell_width - gutter - 0.05, title_y, size_label, SMALL_FONT_SIZE, ha="right"
        )
        for line_index, line in enumerate(descriptions[index]):
            line_y = y + LINE_HEIGHT + SMALL_LINE_HEIGHT * (line_index + 0.5)
            figure.add_text(x - 0.2, line_y, line, SMALL_FONT_SIZE, color=MUTED_COLOUR)
        axes = figure.add_panel(x, y + header_heights[row], panel_width, panel_height)
        plotter.draw_cluster(axes, cluster, show_genes=True)
        plotter.label_time_axis(axes)
    time_title = format_time_title(result.design)
    figure.add_text((width + left + gutter) / 2, bottom + 0.04, time_title, ha="center")
    if plotter.draws_genes:
        caption = "Black: mean. Thin lines: a sample of genes."
    else:
        caption = "Mean ± SD of the genes."
    figure.add_text(
        width - 0.1, bottom + 0.17, caption, SMALL_FONT_SIZE, ha="right", color=MUTED_COLOUR
    )
    value_title = format_value_title(result)
    if measure_text_width(value_title) > bottom:
        # The full title may name the reference, so it moves to the caption's line.
        full_title = truncate_text(value_title, width - 2.2, SMALL_FONT_SIZE)
        figure.add_text(0.05, bottom + 0.17, full_title, SMALL_FONT_SIZE, color=MUTED_COLOUR)
        value_title = truncate_text(shorten_value_label(result.gene_profiles.value_label), bottom)
    figure.add_text(0.05, (bottom + 0.16) / 2, value_title, rotation=90, va="center")
    return figure


def select_clusters(result: Result, clusters: Iterable[int] | None) -> list[int]:
    """Validate and deduplicate `clusters`. None selects the `_MAX_DEFAULT_CLUSTERS` largest."""
    if not result.k:
        raise InputError("Cannot draw the figure: the result has no clusters (k = 0).")
    if clusters is None:
        return sorted(result.clusters.nlargest(_MAX_DEFAULT_CLUSTERS, "size")["cluster"].tolist())
    selected = list(dict.fromkeys(clusters if isinstance(clusters, Iterable) else [clusters]))
    if not selected or not set(selected) <= set(range(1, result.k + 1)):
        raise OptionError(f"clusters must be integers from 1 to {result.k}; got {selected}.")
    return selected


def wrap_descriptions(
    result: Result, clusters: list[int], width: float, max_lines: int
) -> list[list[str]]:
    """Wrap the description of each of `clusters` to `width`.

    If any needs more than `max_lines`, all are omitted, because a truncated one would mislead.
    """
    descriptions = [
        wrap_text(capitalise_description(description, result.design), width, SMALL_FONT_SIZE)
        for description in result.clusters["description"].iloc[np.subtract(clusters, 1)]
    ]
    return descriptions if max(map(len, descriptions)) <= max_lines else [[] for _ in clusters]


def format_cluster_size(result: Result, cluster: int) -> str:
    """Return the size of `cluster` as a label, such as "12 genes"."""
    return format_count(result.clusters["size"].iloc[cluster - 1], "gene")


class ProfilePlotter:
    """Draws the profile panels of one result, with common time ticks and condition styles."""

    def __init__(self, result: Result, time_axis: str) -> None:
        check_choice("time_axis", time_axis, PLOT_TIME_AXES)
        self._profiles = result.gene_profiles
        self._labels = result.labels
        self._timepoints = Timepoints(self._profiles.design)
        self._styles = assign_profile_styles(result)
        self.has_one_condition = len(self._styles) == 1
        times, time_indices = np.unique(self._timepoints.times, return_inverse=True)
        self.draws_genes = self.has_one_condition and len(times) > 1
        self._tick_labels = [
            replace_unprintable(label) for label in format_times(result.design, times)
        ]
        self._ticks = times if time_axis == "linear" else np.arange(len(times), dtype=float)
        self._point_x = self._ticks[time_indices]
        self._means, deviations = (
            result.profiles[name].to_numpy(float).reshape(result.k, -1) for name in ("mean", "sd")
        )
        self._deviations = np.nan_to_num(deviations)
        self._min_span = compute_min_axis_span(result) or 1.0

    def draw_cluster(
        self, axes: Axes, cluster: int, *, show_genes: bool = False, compact: bool = False
    ) -> None:
        """Draw the mean of `cluster` in each condition, with a band of one standard deviation.

        If `draws_genes` is true, `show_genes` replaces the band by a sample of the cluster's genes.
        `compact` draws thinner lines without markers.
        """
        mean, deviation = self._means[cluster - 1], self._deviations[cluster - 1]
        lower, upper = mean - deviation, mean + deviation
        low, high = np.nanmin(lower), np.nanmax(upper)
        show_genes = show_genes and self.draws_genes
        if show_genes:
            profiles = self._draw_gene_sample(axes, cluster)
            low, high = min(low, np.nanmin(profiles)), max(high, np.nanmax(profiles))
        for condition, (condition_colour, dashes) in self._styles.items():
            colour = get_cluster_colour(cluster) if self.has_one_condition else condition_colour
            points = self._timepoints.points_by_condition[condition]
            points = points[~np.isnan(mean[points])]
            x = self._point_x[points]
            if len(points) == 1:  # A band would have no width.
                axes.vlines(x, lower[points], upper[points], color=colour, alpha=0.5, lw=1)
            elif not show_genes:
                alpha = 0.22 if self.has_one_condition else 0.3 / len(self._styles)
                axes.fill_between(x, lower[points], upper[points], color=colour, alpha=alpha, lw=0)
            axes.plot(
                x,
                mean[points],
                color=TEXT_COLOUR if show_genes else colour,
                lw=0.9 if compact else 1.1,
                ls=(0, dashes) if dashes else "-",
                marker="" if len(points) > (1 if compact else _MAX_MARKERS) else "o",
                markersize=2.4,
                markeredgewidth=0,
            )
        self._configure_axes(axes, low, high)

    def label_time_axis(self, axes: Axes) -> None:
        """Set the time ticks of `axes`, omitting those whose labels would overlap."""
        width, _ = _get_axes_size(axes)
        labels = [truncate_text(label, width / 2, SMALL_FONT_SIZE) for label in self._tick_labels]
        centres = self._ticks / np.ptp(axes.get_xlim()) * width
        # A long first or last label is aligned inwards, so that it stays under its panel.
        alignments = {}
        for index, direction, alignment in ((0, 1, "left"), (len(labels) - 1, -1, "right")):
            if (half_width := measure_text_width(labels[index], SMALL_FONT_SIZE) / 2) > 0.12:
                centres[index] += direction * half_width
                alignments[index] = alignment
        visible = select_visible_labels(centres, labels)
        axes.set_xticks(self._ticks[visible], [labels[index] for index in visible])
        for index, tick_label in zip(visible, axes.get_xticklabels(), strict=True):
            tick_label.set(horizontalalignment=alignments.get(index, "center"))

    def arrange_legend(self, width: float) -> list[list[tuple[float, str, str]]]:
        """Arrange the legend in rows of (x offset, condition, label). One condition has none."""
        if self.has_one_condition:
            return []
        rows: list[list[tuple[float, str, str]]] = []
        offset = width
        for condition in self._styles:
            label = truncate_text(condition, min(3.0, width - 0.3))
            if offset + 0.2 + measure_text_width(label) > width:
                rows.append([])
                offset = 0
            rows[-1].append((offset, condition, label))
            offset += measure_text_width(label) + 0.34
        return rows

    def draw_legend(self, figure: FixedLayoutFigure, left: float, top: float, width: float) -> None:
        """Draw the legend of the conditions, wrapped to `width`."""
        for row_index, row in enumerate(self.arrange_legend(width)):
            y = top + LINE_HEIGHT * (row_index + 0.5)
            for offset, condition, label in row:
                colour, dashes = self._styles[condition]
                segment = [(left + offset, y), (left + offset + 0.16, y)]
                figure.add_lines(
                    [segment], colour, 1.3, linestyles=[(0, dashes) if dashes else "-"]
                )
                figure.add_text(left + offset + 0.2, y, label)

    def _draw_gene_sample(self, axes: Axes, cluster: int) -> Floats:
        """Draw up to `_MAX_GENE_LINES` genes of `cluster`, and return their replicate means."""
        rows = np.flatnonzero(self._labels == cluster)
        rows = rows[:: len(rows) // _MAX_GENE_LINES + 1]
        profiles = self._timepoints.compute_means(self._profiles.values[rows])
        lines = [
            np.column_stack([self._point_x, profile])[~np.isnan(profile)] for profile in profiles
        ]
        alpha = min(0.6, max(0.16, 4 / len(lines)))
        collection = LineCollection(lines, colors=get_cluster_colour(cluster), lw=0.35, alpha=alpha)
        axes.add_collection(collection, autolim=False)
        return profiles

    def _configure_axes(self, axes: Axes, low: float, high: float) -> None:
        """Set the limits, y ticks and zero line of `axes` for values in [`low`, `high`]."""
        if self._profiles.units.has_origin:
            low, high = min(low, 0), max(high, 0)
        _, height = _get_axes_size(axes)
        padding = max(0, (self._min_span - (high - low)) / 2)
        low, high = low - padding, high + padding
        if height < _TWO_TICK_HEIGHT:
            low, high = ticks = round_limits(low, high)
            margin = 0.12 * (high - low)
        else:
            margin = 0.06 * (high - low)
            ticks = compute_ticks(low - margin, high + margin, int(np.clip(height / 0.17, 2, 5)))
        low, high = low - margin, high + margin
        x_margin = 0.04 * np.ptp(self._ticks) or 1
        x_limits = (self._ticks[0] - x_margin, self._ticks[-1] + x_margin)
        if low < 0 < high:
            colour = MUTED_COLOUR if self._profiles.units.difference else GRID_COLOUR
            axes.plot(x_limits, [0, 0], color=colour, lw=0.5, zorder=0)
        axes.set(xlim=x_limits, ylim=(low, high), xticks=[])
        axes.set_yticks(ticks, [format_tick(tick) for tick in ticks])


def _get_axes_size(axes: Axes) -> tuple[float, float]:
    """Return the width and height of `axes` in inches."""
    position = axes.get_position()
    figure_bounds = axes.figure.bbox_inches  # type: ignore[union-attr]
    return position.width * figure_bounds.width, position.height * figure_bounds.height
