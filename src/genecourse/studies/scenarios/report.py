"""The report of the simulation study: its text, tables and the CGR paper's Figures 2 to 7."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator, PercentFormatter

from genecourse.arrays import Floats
from genecourse.plotting.canvas import (
    FIGURE_WIDTH,
    SMALL_FONT_SIZE,
    FixedLayoutFigure,
    apply_figure_style,
    build_rectangle,
    replace_unprintable,
    truncate_text,
)
from genecourse.plotting.scales import GRID_COLOUR, HIGHLIGHT_COLOUR, MUTED_COLOUR, TEXT_COLOUR
from genecourse.studies.report import (
    PRIMARY_COLOUR,
    FigureBlock,
    Page,
    Section,
    TableBlock,
    create_method_panels,
    create_panel_row,
    format_estimate,
    tabulate_estimates,
)
from genecourse.studies.runner import Study
from genecourse.studies.scenarios.jobs import DETECTED_KINDS
from genecourse.text import format_count

_MAX_GENES_PER_GROUP = 30
_MAX_PANELS = 60
_MEASURE_LABELS = {
    "misclustering": "misclustering",
    "misclustering_shape": "by shape alone",
    "adjusted_rand": "adjusted Rand index",
}
_CRITERION_LABELS = {
    "all_groups_found": "Smallest k at which every non-constant group has a cluster",
    "suggested": "Suggested by genecourse",
    "lowest_vd1": "Lowest VD1",
    "lowest_vd2": "Lowest VD2",
    "largest_decrease_vd1": "Largest decrease of VD1",
    "largest_decrease_vd2": "Largest decrease of VD2",
}


def build_page(study: Study) -> Page:
    """Build the report of a `study_scenarios` result."""
    settings, overall = study.settings, study["overall"]
    rates = overall[overall["measure"] == "misclustering"].set_index("method")["mean"]
    best_methods = rates.index[rates.round(4) == rates.round(4).min()]
    sections = [_build_misclustering_section(study), _build_detection_section(overall)]
    if len(study["comparisons"]):
        sections.append(_build_factor_section(study["comparisons"]))
    if "validation" in study.tables:
        sections.append(_build_validation_section(study))
    return Page(
        title="The simulation study of Algorithm CGR",
        headline=f"Lowest misclustering: {rates.min():.2%}, by {' and '.join(best_methods[:3])}",
        summary=(
            f"{format_count(len(settings['scenarios']), 'scenario')} × "
            f"{format_count(settings['sets'], 'data set')}, {format_count(len(rates), 'method')}. "
            "Values are means ± standard errors."
        ),
        notes=study.notes,
        sections=sections,
        settings=settings,
    )


def _build_misclustering_section(study: Study) -> Section:
    summary, overall = study["summary"], study["overall"]
    means = tabulate_estimates(overall, "method", "measure", digits=4)[list(_MEASURE_LABELS)]
    means = means.rename(columns=_MEASURE_LABELS)
    means["clusters"] = tabulate_estimates(overall, "method", "measure", digits=1)["clusters"]
    rates = summary[summary["measure"] == "misclustering"]
    is_cgr = rates["method"].str.startswith("cgr w=")
    tables = {
        "Misclustering at each weight (the paper's Table 3)": rates[is_cgr],
        "Misclustering of the other methods in each scenario": rates[~is_cgr],
    }
    non_empty_tables = [(caption, table) for caption, table in tables.items() if len(table)]
    return Section(
        "Misclustering",
        "A gene is misclustered if it does not belong to its cluster's majority group. By shape "
        "alone, groups that differ only in level are merged, and so are all groups with dissimilar "
        "replicates. That score applies to the default analysis, which centres genes, excludes "
        "flat and discordant genes and selects k. All other methods receive the true number of "
        "groups, and “default, all genes” also keeps every gene and its level.",
        [
            FigureBlock(
                "methods",
                "Range, quartiles and median over the scenarios (the paper's Figure 7)",
                _plot_misclustering(summary),
            ),
            TableBlock("Means over the scenarios", means),
            *(
                TableBlock(
                    caption,
                    tabulate_estimates(table, ["scenario", "code"], "method"),
                    collapsed=index > 0,
                )
                for index, (caption, table) in enumerate(non_empty_tables)
            ),
        ],
    )


def _build_detection_section(overall: pd.DataFrame) -> Section:
    cells = tabulate_estimates(overall, "method", "measure", digits=4)
    captions = ("Constant genes", "Genes with dissimilar replicates")
    blocks = []
    for kind, caption in zip(DETECTED_KINDS, captions, strict=True):
        table = cells.filter(like=f"{kind}_")
        headers = [name.removeprefix(f"{kind}_").replace("_", " ") for name in table.columns]
        blocks.append(TableBlock(caption, table.set_axis(headers, axis="columns")))
    return Section(
        "Detection",
        "A gene is classified as constant, or as dissimilar, if its cluster's majority group is.",
        blocks,
    )


def _build_factor_section(comparisons: pd.DataFrame) -> Section:
    def tabulate_differences(measure: str) -> pd.DataFrame:
        table = comparisons[comparisons["measure"] == measure]
        texts = [
            format_estimate(100 * difference, 100 * se, 2) + (" *" if p_value < 0.05 else "")
            for difference, se, p_value in table[["difference", "se", "p"]].to_numpy()
        ]
        factors = table["factor"] + ": " + table["second"] + " − " + table["first"]
        cells = table.assign(cell=texts, factor=factors).set_index(["method", "factor"])["cell"]
        return cells.unstack().reindex(index=table["method"].unique(), columns=factors.unique())

    return Section(
        "Factors",
        "Differences in percentage points between scenarios that differ in one factor; * marks "
        "an unadjusted p < 0.05 in a paired t-test. Group sizes are equal (ES) or not (US); groups "
        "have 20 genes (L) or 50 (H); dissimilar genes are many (VL) or few (VS); constant genes "
        "are few (CS) or many (CL); times are equally spaced (ET) or not (UT).",
        [
            TableBlock("Misclustering", tabulate_differences("misclustering")),
            *(
                TableBlock(
                    f"{kind.capitalize()} genes: {rate}",
                    tabulate_differences(f"{kind}_{rate}"),
                    collapsed=True,
                )
                for kind in DETECTED_KINDS
                for rate in ("sensitivity", "specificity")
            ),
        ],
    )


def _build_validation_section(study: Study) -> Section:
    genes, choices = study["scattered"], study["choices"]
    k_values = study["cuts"]["k"].unique()
    values = genes.iloc[:, 2 + len(k_values) :].to_numpy()
    time_count = len(study.settings["times"])
    selected_ks = choices[list(_CRITERION_LABELS)].rename(columns=_CRITERION_LABELS).astype(float)
    quartiles = selected_ks.describe().T[["count", "25%", "50%", "75%"]]
    quartiles.columns = pd.Index(["sets", "lower quartile", "median", "upper quartile"])
    cells = quartiles.map("{:g}".format).replace("nan", "").rename_axis("k")
    return Section(
        "Number of clusters",
        "Data sets of scenario S24 with the constant genes distributed over the range of the data, "
        "clustered at w = 0.5. The figures show the first data set. Each panel shows the "
        "replicates side by side, and the gene count at its top right.",
        [
            FigureBlock(
                "scattered",
                "The true groups (the paper's Figure 2)",
                _plot_profile_panels(genes, values, time_count, "group"),
            ),
            FigureBlock(
                "validation",
                "The validation scores, with the cuts below shaded (Figure 3)",
                _plot_validation_scores(study["validation"], k_values[0]),
            ),
            TableBlock(
                f"The k selected by each criterion, over {format_count(len(choices), 'data set')}",
                cells,
            ),
            *(
                FigureBlock(
                    f"cut-{k}",
                    f"{k} clusters; orange genes are not in the majority group (Figure {number})",
                    _plot_profile_panels(genes, values, time_count, f"k{k}"),
                )
                for number, k in enumerate(k_values, 4)
            ),
        ],
    )


@apply_figure_style
def _plot_misclustering(summary: pd.DataFrame) -> Figure:
    """Draw a box plot per method of the scenarios' mean misclustering rates."""
    titles = {"misclustering": "By true group", "misclustering_shape": "By shape alone"}
    methods = list(summary["method"].unique())
    figure, panels = create_method_panels(list(titles.values()), methods)
    for axes, measure in zip(panels, titles, strict=True):
        means = summary[summary["measure"] == measure].groupby("method")["mean"]
        for row, method in enumerate(methods):
            rates = means.get_group(method)
            minimum, q1, median, q3, maximum = rates.quantile([0, 0.25, 0.5, 0.75, 1])
            axes.plot(
                [minimum, maximum],
                [row, row],
                color=MUTED_COLOUR,
                lw=0.6,
                marker="|",
                ms=3,
                mew=0.6,
            )
            axes.barh(
                row, q3 - q1, 0.6, left=q1, color="#CFE3F1", ec=PRIMARY_COLOUR, lw=0.5, zorder=3
            )
            axes.plot([median] * 2, [row - 0.3, row + 0.3], color=TEXT_COLOUR, lw=1, zorder=4)
        x_max = max(axes.get_xlim()[1], 0.01)
        axes.set(xlabel="Genes misclustered", xlim=(-0.02 * x_max, x_max))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@apply_figure_style
def _plot_validation_scores(validation: pd.DataFrame, group_count: int) -> Figure:
    """Plot VD1 and VD2 against k, shading k from `group_count` to `group_count + 2`."""
    figure, panels = create_panel_row(["VD1", "VD2"], 1.6, left_margin=0.7, spacing=0.7)
    for axes, score in zip(panels, ["vd1", "vd2"], strict=True):
        values = validation[score].where(validation[score].between(0, np.inf, inclusive="neither"))
        axes.axvspan(group_count - 0.5, group_count + 2.5, color=HIGHLIGHT_COLOUR, alpha=0.15, lw=0)
        axes.plot(validation["k"], values, color=PRIMARY_COLOUR, lw=1, marker="o", ms=2, mew=0)
        if values.max() > 30 * values.min():
            axes.set_yscale("log")
            axes.yaxis.set_minor_locator(NullLocator())
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.12g}"))
        axes.set_xlabel("Number of clusters, k")
    return figure


@apply_figure_style
def _plot_profile_panels(
    genes: pd.DataFrame, values: Floats, time_count: int, key_column: str
) -> Figure:
    """Draw one panel per value of `key_column`, with the replicates side by side.

    Genes outside a panel's majority group are highlighted. All constant groups count as one.
    """
    by_group = key_column == "group"
    group_names = genes["group"].astype(str).where(genes["kind"] != "constant", "constant")
    keys = group_names if by_group else genes[key_column]
    panel_keys = list(keys.unique() if by_group else np.unique(keys))[:_MAX_PANELS]
    column_count, height = 5, 0.5
    x_step, y_step = (FIGURE_WIDTH - 0.1) / column_count, height + 0.24
    width = x_step - 0.1
    figure = FixedLayoutFigure(
        FIGURE_WIDTH, math.ceil(len(panel_keys) / column_count) * y_step + 0.04
    )

    # Coordinates as fractions of a panel, measured from its top left corner.
    series = values.reshape(len(values), -1, time_count)
    replicate_count = series.shape[1]
    time_offsets = np.linspace(0, 1, time_count)
    x = (np.arange(replicate_count)[:, None] + 0.08 + 0.84 * time_offsets) / replicate_count
    y = 0.96 - 0.92 * (series - values.min()) / (np.ptp(values) or 1)

    for index, key in enumerate(panel_keys):
        left, top = 0.1 + index % column_count * x_step, 0.2 + index // column_count * y_step
        counts = group_names[keys == key].value_counts(sort=False).sort_values(ascending=False)
        title = f"Group {key}" if by_group else f"C{key}: {' + '.join(counts.index)}"
        title = "Constant genes" if key == "constant" else replace_unprintable(title)
        figure.add_text(
            left,
            top - 0.08,
            truncate_text(title, width - 0.3, SMALL_FONT_SIZE, True),
            SMALL_FONT_SIZE,
            weight="bold",
        )
        figure.add_text(
            left + width,
            top - 0.08,
            f"{counts.sum():,}",
            SMALL_FONT_SIZE,
            ha="right",
            color=MUTED_COLOUR,
        )
        corners = build_rectangle(left, top, left + width, top + height)
        figure.add_lines([[*corners, corners[0]]], GRID_COLOUR)
        for rank, group_name in enumerate(counts.index):
            rows = np.flatnonzero((keys == key) & (group_names == group_name))
            rows = rows[:: math.ceil(len(rows) / _MAX_GENES_PER_GROUP)]
            points = np.stack(np.broadcast_arrays(left + x * width, top + y[rows] * height))
            lines = np.moveaxis(points, 0, -1).reshape(-1, time_count, 2)
            figure.add_lines(lines, HIGHLIGHT_COLOUR if rank else PRIMARY_COLOUR, 0.35, alpha=0.5)
    return figure
