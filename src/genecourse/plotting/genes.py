"""The figure of chosen genes: every replicate, and a fitted curve with its confidence band."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import stdtrit

from genecourse.arrays import Floats
from genecourse.data.design import Timepoints
from genecourse.errors import GenecourseWarning, InputError, OptionError, check_choice
from genecourse.models.splines import build_spline_basis
from genecourse.options import PLOT_TIME_AXES
from genecourse.plotting.canvas import (
    FIGURE_WIDTH,
    LINE_HEIGHT,
    SMALL_FONT_SIZE,
    FixedLayoutFigure,
    apply_figure_style,
    compute_ticks,
    format_tick,
    measure_text_width,
    replace_unprintable,
    select_visible_labels,
    truncate_text,
    wrap_text,
)
from genecourse.plotting.labels import (
    capitalise_value_label,
    find_gene_rows,
    format_time_title,
    format_times,
    get_gene_ids,
    get_gene_symbols,
    shorten_value_label,
)
from genecourse.plotting.scales import MUTED_COLOUR, ConditionStyles, assign_condition_styles
from genecourse.results.result import Result, resolve_result
from genecourse.runtime.atomic_write import PathLike
from genecourse.text import format_example_names, format_names

_MAX_PANELS = 100
_CONFIDENCE_LEVEL = 0.95
# A course gets a spline if it has this many times, and under two samples per time on average.
_MIN_SPLINE_TIMES = 8
_MAX_SPLINE_COLUMNS = 14
_SPLINE_POINT_COUNT = 100
_MAX_SAMPLED_TICKS = 12
_GUTTER = 0.36


class GeneCurve(NamedTuple):
    """A gene's fit in one condition. The band is `values` ± `margins`, which are NaN if unknown."""

    times: Floats
    values: Floats
    margins: Floats
    is_spline: bool


class _CourseFit(NamedTuple):
    times: Floats
    values: Floats
    # The variance of each fitted value, per unit of residual variance.
    variance_factors: Floats
    sum_of_squares: float
    residual_df: int
    is_spline: bool


@apply_figure_style
def plot_genes(
    result: Result | PathLike, genes: Iterable[str] | str, *, time_axis: str = "linear"
) -> Figure:
    """Plot each of `genes` over time: every replicate, and a curve with a band per condition.

    The points are `result.normalised`, or `result.values` if the result has none. The curve joins
    the means at each time, adjusted for batches and subjects; a long course with few replicates
    gets a spline. The band is a pointwise 95% confidence interval from the gene's own scatter, so
    a short course without replicates has none.

    Parameters
    ----------
    result : Result or path-like
        A result, or the directory in which one is saved.
    genes : iterable of str, or str
        Ids, symbols or other annotated names, of clustered genes or not. Each matching row gets a
        panel, up to 100.
    time_axis : {"linear", "even"}, default "linear"
        Whether time points are spaced in proportion to time, or evenly.

    Returns
    -------
    matplotlib.figure.Figure
        A figure with one axes per row, in the order of `genes`. It is not registered with pyplot.

    Raises
    ------
    InputError
        If none of `genes` is in the result.

    Warns
    -----
    GenecourseWarning
        If some of `genes` are not in the result.

    Examples
    --------
    >>> import genecourse as gc
    >>> course, _ = gc.simulate("S24")
    >>> result = gc.cluster(course, k=4, method="cgr")
    >>> len(gc.plot_genes(result, result.genes["gene"][:3]).axes)
    3
    """
    check_choice("time_axis", time_axis, PLOT_TIME_AXES)
    result = resolve_result(result)
    rows = _select_rows(result, [genes] if isinstance(genes, str) else list(map(str, genes)))
    styles = assign_condition_styles(result)
    column_count = min(len(rows), 2 if len(rows) == 4 else 3 if len(rows) <= 9 else 4)
    cell_width = (FIGURE_WIDTH - 0.25) / max(column_count, 3)
    width, panel_height = 0.25 + column_count * cell_width, 0.72 * (cell_width - _GUTTER)
    legend = _arrange_legend(styles, width - 0.6)
    top = 0.1 + LINE_HEIGHT * (legend[-1][1] + 1 if legend else 0)
    row_height = panel_height + 0.54
    bottom = top + row_height * np.ceil(len(rows) / column_count)
    curves = [fit_gene_curves(result, row) for row in rows]
    value_label = "log2 value, normalised" if _has_log_samples(result) else result.value_label
    caption = wrap_text(
        _format_caption(result, rows, curves, value_label), width - 0.2, SMALL_FONT_SIZE
    )

    figure = FixedLayoutFigure(width, bottom + 0.17 + LINE_HEIGHT * len(caption))
    for offset, line, condition, label in legend:
        (colour, dashes), x, y = styles[condition], 0.2 + _GUTTER + offset, 0.1 + line * LINE_HEIGHT
        figure.add_lines(
            [[(x, y), (x + 0.16, y)]], colour, 1.3, linestyles=[(0, dashes) if dashes else "-"]
        )
        figure.add_text(x + 0.2, y, label)
    titles = zip(
        get_gene_ids(result, np.array(rows)), get_gene_symbols(result, np.array(rows)), strict=True
    )
    panel_width = cell_width - _GUTTER - 0.08
    for index, (row, (gene, symbol)) in enumerate(zip(rows, titles, strict=True)):
        x = 0.2 + _GUTTER + index % column_count * cell_width
        y = top + index // column_count * row_height
        title = f"{symbol} ({gene})" if symbol and symbol != gene else gene
        figure.add_text(x, y + 0.06, truncate_text(title, panel_width, bold=True), weight="bold")
        status = truncate_text(_format_status(result, row), panel_width + 0.2, SMALL_FONT_SIZE)
        figure.add_text(x, y + 0.18, status, SMALL_FONT_SIZE, color=MUTED_COLOUR)
        axes = figure.add_panel(x, y + 0.28, panel_width, panel_height)
        _draw_gene(axes, result, row, curves[index], styles, time_axis)
        _label_time_axis(axes, result, time_axis, panel_width)
    figure.add_text((width + 0.5) / 2, bottom, format_time_title(result.design), ha="center")
    value_title = capitalise_value_label(value_label)
    if measure_text_width(value_title) > bottom - top:
        value_title = truncate_text(shorten_value_label(value_label), bottom - top)
    figure.add_text(0.06, (top + bottom) / 2, value_title, rotation=90, va="center")
    for index, text in enumerate(caption):
        y = bottom + 0.17 + index * LINE_HEIGHT
        figure.add_text(0.1, y, text, SMALL_FONT_SIZE, color=MUTED_COLOUR)
    return figure


def fit_gene_curves(result: Result, row: int) -> dict[str, GeneCurve]:
    """Fit the observed samples of input `row` in each condition that has any.

    The residual variance is pooled over the conditions, and includes the scatter between subjects
    and batches.
    """
    samples, adjusted = _get_samples(result, row), result.values[row]
    is_observed = ~(np.isnan(samples) | result.filled[row])
    # `result.values` has the offsets of batches and subjects removed, but is shifted per gene.
    if result.units.log2 and is_observed.any() and not np.isnan(adjusted[is_observed]).any():
        adjusted = adjusted + np.mean((samples - adjusted)[is_observed])
    else:
        adjusted = samples
    timepoints, fits = Timepoints(result.design), {}
    for condition, points in (timepoints.points_by_condition | timepoints.courses).items():
        if (columns := is_observed & np.isin(timepoints.sample_points, points)).any():
            fits[condition] = _fit_course(
                result.design.times[columns], samples[columns], adjusted[columns]
            )
    margin = np.nan
    if residual_df := sum(fit.residual_df for fit in fits.values()):
        variance = sum(fit.sum_of_squares for fit in fits.values()) / residual_df
        if not any(fit.is_spline for fit in fits.values()):
            # A shared baseline is in several courses, but its samples count once.
            residual_df = is_observed.sum() - len(set(timepoints.sample_points[is_observed]))
        margin = np.sqrt(variance) * stdtrit(residual_df, (1 + _CONFIDENCE_LEVEL) / 2)
    return {
        condition: GeneCurve(
            fit.times, fit.values, margin * np.sqrt(fit.variance_factors), fit.is_spline
        )
        for condition, fit in fits.items()
    }


def _fit_course(times: Floats, samples: Floats, adjusted: Floats) -> _CourseFit:
    """Fit `adjusted` by a mean per time or by a spline, and take the residuals of `samples`."""
    grid, sample_count = np.unique(times), len(times)
    is_spline = len(grid) >= _MIN_SPLINE_TIMES and sample_count < 2 * len(grid)
    if is_spline:

        def compute_corrected_aic(column_count: int) -> float:
            basis = build_spline_basis(times, times, column_count)
            residuals = adjusted - basis @ np.linalg.lstsq(basis, adjusted)[0]
            penalty = 2 * (column_count + 1) / (sample_count - column_count - 2)
            return np.log(max(float(residuals @ residuals), 1e-12)) + penalty

        column_counts = range(3, min(len(grid) // 2, _MAX_SPLINE_COLUMNS) + 1)
        column_count = min(column_counts, key=compute_corrected_aic)
        grid = np.linspace(grid[0], grid[-1], _SPLINE_POINT_COUNT)
        basis, grid_basis = (build_spline_basis(x, times, column_count) for x in (times, grid))
    else:
        basis, grid_basis = np.equal.outer(times, grid).astype(float), np.eye(len(grid))
    inverse = np.linalg.pinv(basis)
    residuals, weights = samples - basis @ (inverse @ samples), grid_basis @ inverse
    return _CourseFit(
        times=grid,
        values=weights @ adjusted,
        variance_factors=(weights**2).sum(axis=1),
        sum_of_squares=float(residuals @ residuals),
        residual_df=sample_count - basis.shape[1],
        is_spline=is_spline,
    )


def _has_log_samples(result: Result) -> bool:
    return result.normalised_values is not None and result.settings["values"] != "z-scores"


def _get_samples(result: Result, row: int) -> Floats:
    return (result.values if result.normalised_values is None else result.normalised_values)[row]


def _select_rows(result: Result, names: list[str]) -> list[int]:
    rows_by_name = find_gene_rows(result, names)
    rows = list(dict.fromkeys(row for name in names for row in rows_by_name.get(name, ())))
    if not rows:
        raise InputError(
            f"None of the genes [{format_names(names)}] is in the result, which has ids such as "
            f"{format_example_names(get_gene_ids(result, slice(100)))}. To use symbols, add them "
            "with `genecourse report DIR --annotations FILE`."
        )
    if len(rows) > _MAX_PANELS:
        raise OptionError(f"genes matches {len(rows):,} rows; the maximum is {_MAX_PANELS}.")
    if unmatched := [name for name in names if name not in rows_by_name]:
        warnings.warn(
            f"Cannot plot genes that are not in the result: {format_names(unmatched)}.",
            GenecourseWarning,
            stacklevel=4,
        )
    return rows


def _arrange_legend(styles: ConditionStyles, width: float) -> list[tuple[float, int, str, str]]:
    """Return the x offset, line, condition and label of each entry. One condition has none."""
    entries, offset, line = [], 0.0, 0
    for condition in styles if len(styles) > 1 else ():
        label = truncate_text(condition, width - 0.2)
        if offset and offset + 0.2 + measure_text_width(label) > width:
            offset, line = 0, line + 1
        entries.append((offset, line, condition, label))
        offset += measure_text_width(label) + 0.34
    return entries


def _format_status(result: Result, row: int) -> str:
    gene, cluster = result.genes.iloc[row], result.labels[row]
    status = f"Cluster {cluster}" if cluster else gene["status"].replace("_", " ").capitalize()
    if "adjusted_p" in result.annotation_columns or np.isnan(gene.get("adjusted_p", np.nan)):
        return status
    return f"{status}; adjusted p = {format_tick(float(f'{gene["adjusted_p"]:.2g}'))}"


def _format_caption(
    result: Result, rows: list[int], curves: list[dict[str, GeneCurve]], value_label: str
) -> str:
    all_curves = [curve for gene_curves in curves for curve in gene_curves.values()]
    caption = f"Points: samples ({value_label})"
    if result.normalised_values is None and result.filled[rows].any():
        caption += "; open if imputed"
    caption += (
        ". Line: spline." if any(curve.is_spline for curve in all_curves) else ". Line: mean."
    )
    if any(np.isfinite(curve.margins).any() for curve in all_curves):
        caption += f" Band: {_CONFIDENCE_LEVEL:.0%} confidence interval."
    return caption


def _compute_positions(result: Result, times: Floats, time_axis: str) -> Floats:
    if time_axis == "linear":
        return times
    distinct_times = np.unique(result.design.times)
    return np.interp(times, distinct_times, np.arange(len(distinct_times)))


def _draw_gene(
    axes: Axes,
    result: Result,
    row: int,
    curves: dict[str, GeneCurve],
    styles: ConditionStyles,
    time_axis: str,
) -> None:
    samples = _get_samples(result, row)
    positions = _compute_positions(result, result.design.times, time_axis)
    span = np.ptp(positions) or 1
    for index, (condition, (colour, dashes)) in enumerate(styles.items()):
        if curve := curves.get(condition):
            x = _compute_positions(result, curve.times, time_axis)
            lower, upper = curve.values - curve.margins, curve.values + curve.margins
            if len(x) == 1:  # A band would have no width.
                axes.vlines(x, lower, upper, color=colour, alpha=0.3, lw=2)
            else:
                axes.fill_between(x, lower, upper, color=colour, alpha=0.16, lw=0)
            axes.plot(x, curve.values, color=colour, lw=1.1, ls=(0, dashes) if dashes else "-")
        columns = (np.array(result.design.conditions) == condition) & ~np.isnan(samples)
        # Conditions are drawn slightly apart, so that equal values stay visible.
        offset = (index - (len(styles) - 1) / 2) * 0.025 * span / len(styles)
        axes.scatter(
            positions[columns] + offset,
            samples[columns],
            s=6,
            edgecolors=colour,
            facecolors=[
                "white" if is_imputed else colour for is_imputed in result.filled[row, columns]
            ],
            linewidths=0.5,
            alpha=0.8,
            zorder=3,
        )
    axes.set_xlim(positions.min() - 0.05 * span, positions.max() + 0.05 * span)
    if not curves:
        axes.text(0.5, 0.5, "No observed values", ha="center", transform=axes.transAxes)
        axes.set_yticks([])
        return
    low, high = axes.get_ylim()
    # A span of at least twofold keeps the noise of a flat gene from looking like a response.
    padding = max(0, (result.units.log2 - (high - low)) / 2)
    axes.set_ylim(low - padding, high + padding)
    ticks = compute_ticks(low - padding, high + padding, 5)
    axes.set_yticks(ticks, [format_tick(tick) for tick in ticks])


def _label_time_axis(axes: Axes, result: Result, time_axis: str, width: float) -> None:
    times = np.unique(result.design.times)
    if len(times) > _MAX_SAMPLED_TICKS and time_axis == "linear" and not result.design.time_labels:
        times = compute_ticks(times[0], times[-1], 6)
    positions = _compute_positions(result, times, time_axis)
    labels = [
        truncate_text(replace_unprintable(label), width / 3, SMALL_FONT_SIZE)
        for label in format_times(result.design, times)
    ]
    visible = select_visible_labels(positions / np.ptp(axes.get_xlim()) * width, labels)
    axes.set_xticks(positions[visible], [labels[index] for index in visible])
