"""The overview figure: a heat map with gene labels, and each cluster's profile and gene sets."""

import re
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from genecourse.arrays import Floats, Ints
from genecourse.data.design import Timepoints, compute_group_means
from genecourse.data.table import normalise_gene_id
from genecourse.errors import GenecourseWarning
from genecourse.plotting.canvas import (
    DPI,
    FIGURE_WIDTH,
    LINE_HEIGHT,
    SMALL_FONT_SIZE,
    SMALL_LINE_HEIGHT,
    FixedLayoutFigure,
    apply_figure_style,
    build_rectangle,
    format_tick,
    measure_text_width,
    select_visible_labels,
    separate_positions,
    truncate_text,
    wrap_text,
)
from genecourse.plotting.labels import (
    Term,
    find_gene_rows,
    format_centred_value_title,
    format_time_title,
    format_times,
    format_value_title,
    get_gene_ids,
    get_gene_symbols,
    select_top_terms,
    shorten_value_label,
)
from genecourse.plotting.profiles import (
    ProfilePlotter,
    format_cluster_size,
    select_clusters,
    wrap_descriptions,
)
from genecourse.plotting.scales import (
    DIVERGING_COLOURS,
    GRID_COLOUR,
    MISSING_COLOUR,
    MUTED_COLOUR,
    SEQUENTIAL_COLOURS,
    ColourRange,
    assign_profile_styles,
    centre_rows,
    compute_colour_range,
    get_cluster_colour,
)
from genecourse.plotting.tree_layout import TreeLayout, compute_response_strength
from genecourse.results.result import Result, resolve_result
from genecourse.runtime.atomic_write import PathLike
from genecourse.text import format_names

# Lengths in inches.
_PAGE_HEIGHT = 8.4
_FOOTER_HEIGHT = 0.66
_MIN_ROW_HEIGHT, _MAX_ROW_HEIGHT = 0.24, 0.95
_BAR_WIDTH = 0.45
_MIN_CONNECTOR_WIDTH = 0.68
_MAX_GENE_LABEL_WIDTH = 1.2

_MAX_TERMS_PER_CLUSTER = 6
_MAX_LABEL_CANDIDATES = 30
# Matches the placeholder symbols of uncharacterised genes, such as LOC105246405 and Gm34945.
_PLACEHOLDER_SYMBOL_PATTERN = re.compile(r"\d{5}")
# The frames are _select_requested_genes, plot_overview, its decorator, and the caller.
_WARNING_STACK_LEVEL = 4


@apply_figure_style
def plot_overview(
    result: Result | PathLike,
    *,
    genes: Iterable[str] | None = None,
    clusters: Iterable[int] | None = None,
    time_axis: str = "linear",
) -> Figure:
    """Plot a heat map of the clustered genes, beside each cluster's profile and top gene sets.

    The heat map shows the profiles that were clustered, averaged over replicates. Unless they are
    differences or ratios, or lie on both sides of 0, each gene is centred on its mean.

    Parameters
    ----------
    result : Result or path-like
        A result, or the directory in which one is saved.
    genes : iterable of str, optional
        Ids or symbols of the genes to label, in any case. By default, the genes with the
        strongest responses in each cluster.
    clusters : iterable of int, optional
        Cluster numbers to draw, from 1 to ``result.k``. By default all, or the 100 largest.
    time_axis : {"linear", "even"}, default "linear"
        Whether the profiles' time points are spaced in proportion to time, or evenly.

    Returns
    -------
    matplotlib.figure.Figure
        The figure. It is not registered with pyplot.

    Raises
    ------
    InputError
        If `result` has no clusters.
    OptionError
        If `clusters` or `time_axis` is invalid.

    Warns
    -----
    GenecourseWarning
        If some of `genes` are in no plotted cluster, or their labels do not all fit.

    Examples
    --------
    >>> import genecourse as gc
    >>> course, _ = gc.simulate("S24")
    >>> result = gc.cluster(course, k=4, method="cgr")
    >>> gene = result.genes["gene"][0]
    >>> figure = gc.plot_overview(result, genes=[gene])
    >>> gene in [text.get_text() for text in figure.texts]
    True
    """
    result = resolve_result(result)
    clusters = select_clusters(result, clusters)
    plotter = ProfilePlotter(result, time_axis)
    ordered_rows = TreeLayout(result).rows
    ordered_labels = result.labels[ordered_rows]
    cluster_rows = [ordered_rows[ordered_labels == cluster] for cluster in clusters]
    rows = np.concatenate(cluster_rows)
    top_terms = select_top_terms(result, cluster_rows)

    # Choose the content that fits the height.
    row_height = _compute_row_height(len(clusters))
    height = row_height * len(clusters)
    if genes is None:
        gene_labels = _select_strongest_genes(result, cluster_rows, height)
    else:
        gene_labels = _select_requested_genes(result, rows, genes, height)
    text_width = 2.4 if any(top_terms) else 1.75
    line_count = int((row_height - 0.14) / SMALL_LINE_HEIGHT + 1e-6)
    reserved_lines = min(max(map(len, top_terms)), 2)
    descriptions = wrap_descriptions(result, clusters, text_width, line_count - reserved_lines)
    terms = [
        _wrap_terms(cluster_terms, text_width - _BAR_WIDTH - 0.04, line_count - len(description))
        for cluster_terms, description in zip(top_terms, descriptions, strict=True)
    ]

    # The columns, from the left: gene labels, heat map, connectors, profile panels, text.
    left = 0.1 + max(
        (measure_text_width(label, SMALL_FONT_SIZE) + 0.25 for label in gene_labels.values()),
        default=0,
    )
    # The aspect ratio is limited, because a wide, low panel makes every profile look flat.
    panel_width = min(1.05 if any(terms) else 1.3, 3.2 * row_height)
    text_right = FIGURE_WIDTH - 0.08
    text_left = text_right - text_width
    panel_left = text_left - 0.12 - panel_width
    right = panel_left - max(_MIN_CONNECTOR_WIDTH, 1.7 - panel_width)
    # A legend of more than two rows spans the figure instead of the text column.
    is_legend_compact = len(plotter.arrange_legend(text_width)) <= 2
    legend_left = text_left if is_legend_compact else 0.1
    legend_rows = len(plotter.arrange_legend(text_right - legend_left))
    top = 0.1 + LINE_HEIGHT * (max(legend_rows, 1) if is_legend_compact else legend_rows + 1.5)
    bottom = top + height
    figure = FixedLayoutFigure(FIGURE_WIDTH, bottom + _FOOTER_HEIGHT)

    _draw_heatmap(figure, result, rows, left=left, top=top, width=right - left, height=height)
    _draw_gene_labels(figure, result, rows, gene_labels, right=left, top=top, height=height)
    edges = top + height * np.cumsum([0, *map(len, cluster_rows)]) / len(rows)
    # A separator would hide a thin block.
    has_separator = np.minimum(np.diff(edges)[:-1], np.diff(edges)[1:]) > 0.02
    separators = [[(left, y), (right + 0.1, y)] for y in edges[1:-1][has_separator]]
    figure.add_lines(separators, "white", 0.7, zorder=3)

    padding = min(0.045, 0.12 * row_height)
    for index, cluster in enumerate(clusters):
        panel_top = top + index * row_height + padding
        panel_bottom = top + (index + 1) * row_height - padding
        colour = get_cluster_colour(cluster)
        strip = build_rectangle(right + 0.02, edges[index], right + 0.09, edges[index + 1])
        figure.add_polygons([strip], colour)
        connector = _build_connector(
            right + 0.09, edges[index : index + 2], panel_left - 0.26, (panel_top, panel_bottom)
        )
        figure.add_polygons([connector], colour, alpha=0.3)
        axes = figure.add_panel(panel_left, panel_top, panel_width, panel_bottom - panel_top)
        plotter.draw_cluster(axes, cluster, compact=row_height < 0.45)
    plotter.label_time_axis(axes)
    panel_centre = panel_left + panel_width / 2
    title = (
        f"{truncate_text(shorten_value_label(result.gene_profiles.value_label), 1.1)}, mean ± SD"
    )
    title_x = min(panel_centre, text_left - 0.12 - measure_text_width(title) / 2)
    figure.add_text(title_x, top - 0.1, title, ha="center")
    figure.add_text(panel_centre, bottom + 0.27, format_time_title(result.design), ha="center")
    plotter.draw_legend(figure, legend_left, 0.06, text_right - legend_left)
    text_bounds = (text_left, top, text_right, bottom)
    _draw_cluster_summaries(figure, result, clusters, descriptions, terms, text_bounds)
    return figure


def _compute_row_height(cluster_count: int) -> float:
    """Return the height per cluster, so that the figure fits `_PAGE_HEIGHT` where possible."""
    height = min(_PAGE_HEIGHT, 2.4 + 0.42 * cluster_count) / cluster_count
    return float(np.clip(height, _MIN_ROW_HEIGHT, max(_MAX_ROW_HEIGHT, 2 / cluster_count)))


def _select_strongest_genes(
    result: Result, cluster_rows: list[Ints], height: float
) -> dict[int, str]:
    """Map the input rows of 1 to 5 strongly responding genes per cluster to their labels.

    Of the `_MAX_LABEL_CANDIDATES` strongest, genes with a symbol come first, then those whose
    name is not a placeholder, then those with confidence >= 0.8 and at most 10% imputed values.
    """
    strength = np.zeros(len(result.genes))
    strength[result.rows] = compute_response_strength(result)
    confidence = result.genes["confidence"].to_numpy(float, na_value=np.nan)
    labels_per_cluster = int(np.clip(height / SMALL_LINE_HEIGHT / 2.5 / len(cluster_rows), 1, 5))
    gene_labels = {}
    for rows in cluster_rows:
        candidates = rows[np.argsort(-strength[rows], kind="stable")[:_MAX_LABEL_CANDIDATES]]
        gene_symbols, gene_ids = (
            get_gene_symbols(result, candidates),
            get_gene_ids(result, candidates),
        )
        names = [symbol or gene_id for symbol, gene_id in zip(gene_symbols, gene_ids, strict=True)]
        lacks_symbol = [not symbol for symbol in gene_symbols]
        is_placeholder = [bool(_PLACEHOLDER_SYMBOL_PATTERN.search(name)) for name in names]
        imputed_fraction = result.gene_profiles.filled[candidates].mean(axis=1)
        is_unreliable = (confidence[candidates] < 0.8) | (imputed_fraction > 0.1)
        row_by_label: dict[str, int] = {}
        for index in np.lexsort(np.array([is_unreliable, is_placeholder, lacks_symbol])):
            row_by_label.setdefault(_truncate_gene_label(names[index]), candidates[index])
        for label, row in list(row_by_label.items())[:labels_per_cluster]:
            gene_labels[row] = label
    return gene_labels


def _select_requested_genes(
    result: Result, rows: Ints, genes: Iterable[str], height: float
) -> dict[int, str]:
    """Map the `rows` whose id or symbol is in `genes` to labels, as many as fit in `height`."""
    names = list(dict.fromkeys(map(str, [genes] if isinstance(genes, str) else genes)))
    rows_by_name, plotted_rows = find_gene_rows(result, names), set(rows.tolist())
    matches: dict[str, dict[int, str]] = {}
    for name in names:
        if matched_rows := [row for row in rows_by_name.get(name, ()) if row in plotted_rows]:
            indices = np.array(matched_rows)
            ids, symbols = get_gene_ids(result, indices), get_gene_symbols(result, indices)
            matches[name] = {
                row: _truncate_gene_label(
                    gene if normalise_gene_id(gene) == normalise_gene_id(name) else symbol or gene
                )
                for row, gene, symbol in zip(matched_rows, ids, symbols, strict=True)
            }
    if unmatched := [name for name in names if name not in matches]:
        warnings.warn(
            f"Cannot label genes that are in no plotted cluster: {format_names(unmatched)}.",
            GenecourseWarning,
            stacklevel=_WARNING_STACK_LEVEL,
        )
    gene_labels = [item for labels in matches.values() for item in labels.items()]
    if len(gene_labels) > (capacity := int(height / SMALL_LINE_HEIGHT)):
        warnings.warn(
            f"The overview figure fits {capacity} gene labels; omitted "
            f"{len(gene_labels) - capacity:,} of the {len(gene_labels):,} requested.",
            GenecourseWarning,
            stacklevel=_WARNING_STACK_LEVEL,
        )
    return dict(gene_labels[:capacity])


def _truncate_gene_label(name: str) -> str:
    return truncate_text(name, _MAX_GENE_LABEL_WIDTH, SMALL_FONT_SIZE)


def _draw_gene_labels(
    figure: FixedLayoutFigure,
    result: Result,
    rows: Ints,
    gene_labels: dict[int, str],
    *,
    right: float,
    top: float,
    height: float,
) -> None:
    """Draw `gene_labels` left of the heat map of `rows`, with leader lines in cluster colours.

    Labels are separated within each cluster first, so that they stay beside it where possible.
    """
    positions = np.flatnonzero(np.isin(rows, list(gene_labels)))
    clusters, gene_height = result.labels[rows], height / len(rows)
    gene_y = top + gene_height * (positions + 0.5)
    label_y = gene_y.copy()
    for cluster in np.unique(clusters[positions]):
        block_edges = np.flatnonzero(clusters == cluster)[[0, -1]] + [0, 1]
        block_top, block_bottom = top + gene_height * block_edges
        in_cluster = clusters[positions] == cluster
        overflow = max(in_cluster.sum() * SMALL_LINE_HEIGHT - (block_bottom - block_top), 0)
        margin = overflow / 2 - SMALL_LINE_HEIGHT / 2
        label_y[in_cluster] = separate_positions(
            gene_y[in_cluster], SMALL_LINE_HEIGHT, block_top - margin, block_bottom + margin
        )
    label_y = separate_positions(label_y, SMALL_LINE_HEIGHT, top + 0.04, top + height - 0.04)
    leader_lines = [
        [(right - 0.23, start_y), (right - 0.2, start_y), (right - 0.04, end_y), (right, end_y)]
        for start_y, end_y in zip(label_y, gene_y, strict=True)
    ]
    figure.add_lines(
        leader_lines, [get_cluster_colour(cluster) for cluster in clusters[positions]], 0.5
    )
    for row, y in zip(rows[positions].tolist(), label_y, strict=True):
        figure.add_text(
            right - 0.25, y, gene_labels[row], SMALL_FONT_SIZE, ha="right", style="italic"
        )


def _draw_heatmap(
    figure: FixedLayoutFigure,
    result: Result,
    rows: Ints,
    *,
    left: float,
    top: float,
    width: float,
    height: float,
) -> None:
    """Draw the replicate means of `rows`, with a block per condition and a column per time."""
    profiles = result.gene_profiles
    timepoints = Timepoints(profiles.design)
    values, value_title = (
        timepoints.compute_means(profiles.values[rows]),
        format_value_title(result),
    )
    colour_range = compute_colour_range(values, profiles.units.has_origin)
    if not colour_range.is_diverging:
        values, value_title = centre_rows(values), format_centred_value_title(result)
        colour_range = compute_colour_range(values)
    image_options = _build_image_options(colour_range)
    values = _downsample_rows(values, int(height * DPI))

    styles = assign_profile_styles(result)
    spacing = min(0.04, 0.2 * width / len(styles))
    column_width = (width - spacing * (len(styles) - 1)) / len(timepoints)
    x, bottom = left, top + height
    for condition, (colour, _) in styles.items():
        points = timepoints.points_by_condition[condition]
        block_width = column_width * len(points)
        axes = figure.add_panel(x, top, block_width, height)
        axes.imshow(values[:, points], interpolation="nearest", **image_options)
        axes.set_axis_off()
        time_labels = format_times(result.design, timepoints.times[points])
        centres = x + column_width * (np.arange(len(points)) + 0.5)
        _draw_column_labels(figure, time_labels, centres, column_width, bottom)
        if len(styles) > 1:
            figure.add_polygons(
                [build_rectangle(x, top - 0.055, x + block_width, top - 0.02)], colour
            )
            label = truncate_text(condition, block_width)
            # Otherwise the colour and the legend identify the condition.
            if label == condition or block_width > 0.5:
                figure.add_text(x + block_width / 2, top - 0.12, label, ha="center")
        x += block_width + spacing
    figure.add_text(left + width / 2, bottom + 0.27, format_time_title(result.design), ha="center")
    _draw_colour_bar(figure, colour_range, left + 0.15, bottom + 0.4)
    figure.add_text(
        left + 1.1, bottom + 0.43, truncate_text(value_title, 3.2, SMALL_FONT_SIZE), SMALL_FONT_SIZE
    )


def _build_image_options(colour_range: ColourRange) -> dict[str, Any]:
    """Return the `imshow` keywords that map `colour_range` to colours."""
    stops = DIVERGING_COLOURS if colour_range.is_diverging else SEQUENTIAL_COLOURS
    colormap = LinearSegmentedColormap.from_list("heatmap", stops).with_extremes(bad=MISSING_COLOUR)
    return {"cmap": colormap, "vmin": colour_range.low, "vmax": colour_range.high, "aspect": "auto"}


def _downsample_rows(values: Floats, max_rows: int) -> Floats:
    """Average adjacent rows of `values` into at most `max_rows`, so that no gene is skipped."""
    if len(values) <= max_rows:
        return values
    return compute_group_means(
        values, np.arange(len(values)) * max_rows // len(values) + 1, max_rows
    )


def _draw_column_labels(
    figure: FixedLayoutFigure, labels: list[str], centres: Floats, column_width: float, y: float
) -> None:
    """Draw all `labels` horizontally if they fit, else rotated, else a subset horizontally."""
    max_width = max(measure_text_width(label, SMALL_FONT_SIZE) for label in labels)
    if max_width + 0.02 > column_width >= 0.09 and max_width <= 0.19:
        for label, x in zip(labels, centres, strict=True):
            figure.add_text(x, y + 0.03, label, SMALL_FONT_SIZE, rotation=90, ha="center", va="top")
        return
    labels = [
        truncate_text(label, max(column_width - 0.02, 0.5), SMALL_FONT_SIZE) for label in labels
    ]
    # A label must not extend into the block of the adjacent condition.
    half_widths = np.array([measure_text_width(label, SMALL_FONT_SIZE) / 2 for label in labels])
    block_left, block_right = centres[0] - column_width / 2, centres[-1] + column_width / 2
    centres = np.clip(centres, block_left + half_widths, block_right - half_widths)
    for index in select_visible_labels(centres, labels, min_spacing=0.02):
        figure.add_text(centres[index], y + 0.08, labels[index], SMALL_FONT_SIZE, ha="center")


def _draw_colour_bar(
    figure: FixedLayoutFigure, colour_range: ColourRange, left: float, top: float
) -> None:
    low, high, is_diverging = colour_range
    axes = figure.add_panel(left, top, 0.8, 0.06)
    gradient = [np.linspace(low, high, 128)]
    axes.imshow(gradient, extent=(low, high, 0, 1), **_build_image_options(colour_range))
    ticks = [low, 0, high] if is_diverging else [low, high]
    low_label, *inner_labels, high_label = (format_tick(float(f"{tick:.3g}")) for tick in ticks)
    axes.set_xticks(ticks, [f"≤ {low_label}", *inner_labels, f"≥ {high_label}"])
    axes.set_yticks([])
    axes.spines[:].set_visible(False)


def _build_connector(
    left: float, left_edges: Floats, right: float, right_edges: tuple[float, float]
) -> Floats:
    """Return the polygon that joins two (top, bottom) intervals with smoothstep curves."""
    fractions = np.linspace(0, 1, 16)
    smoothstep = fractions**2 * (3 - 2 * fractions)
    top_curve, bottom_curve = (
        np.column_stack([left + (right - left) * fractions, start + (stop - start) * smoothstep])
        for start, stop in zip(left_edges, right_edges, strict=True)
    )
    return np.concatenate([top_curve, bottom_curve[::-1]])


def _wrap_terms(terms: list[Term], width: float, line_count: int) -> list[tuple[Term, list[str]]]:
    """Return the top `terms` whose full labels fit in `line_count` lines, each with its lines.

    Only the first label is ever truncated, if it needs more than all the lines.
    """
    lines_by_rank: dict[int, list[str]] = {}
    for term in sorted(terms, key=lambda term: term.rank)[:_MAX_TERMS_PER_CLUSTER]:
        # Names such as MSigDB's join their words with underscores.
        is_long = measure_text_width(term.label, SMALL_FONT_SIZE) > width
        label = term.label.replace("_", " ") if is_long else term.label
        lines = wrap_text(label, width, SMALL_FONT_SIZE)
        if len(lines) > line_count:
            if line_count > 0 and not lines_by_rank:
                last_line = truncate_text(" ".join(lines[line_count - 1 :]), width, SMALL_FONT_SIZE)
                lines_by_rank[term.rank] = [*lines[: line_count - 1], last_line]
            break
        lines_by_rank[term.rank] = lines
        line_count -= len(lines)
    return [(term, lines_by_rank[term.rank]) for term in terms if term.rank in lines_by_rank]


def _draw_cluster_summaries(
    figure: FixedLayoutFigure,
    result: Result,
    clusters: list[int],
    descriptions: list[list[str]],
    terms: list[list[tuple[Term, list[str]]]],
    bounds: tuple[float, float, float, float],
) -> None:
    """Draw each cluster's number, size, stability and description, and a bar per gene set."""
    left, top, right, bottom = bounds
    row_height = (bottom - top) / len(clusters)
    # The bars are on a log scale from 1: one highly significant set, such as the ribosome, would
    # make the others invisible on a linear scale.
    max_significance = max((term.significance for group in terms for term, _ in group), default=0)
    axis_max = 10 if max_significance <= 10 else 100 if max_significance <= 100 else 300
    bar_left = right - _BAR_WIDTH
    for index, (cluster, description, cluster_terms) in enumerate(
        zip(clusters, descriptions, terms, strict=True)
    ):
        row_top = top + index * row_height
        if index:
            figure.add_lines([[(left, row_top), (right, row_top)]], GRID_COLOUR, 0.3)
        line_count = len(description) + sum(len(lines) for _, lines in cluster_terms)
        y = row_top + (row_height - line_count * SMALL_LINE_HEIGHT) / 2
        title = f"Cluster {cluster}"
        figure.add_text(left, y, title, weight="bold")
        subtitle = _format_size_and_stability(result, cluster)
        figure.add_text(
            left + measure_text_width(title, bold=True) + 0.06,
            y,
            subtitle,
            SMALL_FONT_SIZE,
            color=MUTED_COLOUR,
        )
        y += 0.01
        for line in description:
            y += SMALL_LINE_HEIGHT
            figure.add_text(left, y, line, SMALL_FONT_SIZE, color=MUTED_COLOUR)
        y += 0.015 * bool(description)
        for term, lines in cluster_terms:
            bar_y = y + SMALL_LINE_HEIGHT * (len(lines) + 1) / 2
            for line in lines:
                y += SMALL_LINE_HEIGHT
                figure.add_text(left, y, line, SMALL_FONT_SIZE)
            bar_right = bar_left + _BAR_WIDTH * np.log(term.significance) / np.log(axis_max)
            bar = [(bar_left, bar_y), (bar_right, bar_y)]
            figure.add_lines([bar], get_cluster_colour(cluster), 4.5)
    if any(terms):
        _draw_significance_axis(figure, right, bottom, axis_max)


def _format_size_and_stability(result: Result, cluster: int) -> str:
    size_label = format_cluster_size(result, cluster)
    stability = result.clusters["stability"].iloc[cluster - 1]
    return size_label if np.isnan(stability) else f"{size_label}, stability {stability:.2f}"


def _draw_significance_axis(
    figure: FixedLayoutFigure, right: float, y: float, axis_max: int
) -> None:
    """Draw the log axis of the gene set bars, from 1 to `axis_max`."""
    left = right - _BAR_WIDTH
    ticks = [1, 10, axis_max] if axis_max > 10 else [1, 3, 10]
    tick_x = left + _BAR_WIDTH * np.log(ticks) / np.log(axis_max)
    figure.add_lines(
        [[(left, y), (right, y)], *([(x, y), (x, y + 0.03)] for x in tick_x)], MUTED_COLOUR
    )
    for tick, x in zip(ticks, tick_x, strict=True):
        figure.add_text(min(x, right - 0.02), y + 0.09, str(tick), SMALL_FONT_SIZE, ha="center")
    figure.add_text(right + 0.03, y + 0.27, "−log10 adjusted p", ha="right")
