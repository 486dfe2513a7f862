"""The report of the missing-values study: its text, and the paper's Figures 3–4 and Tables 2–3."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from genecourse.hierarchy.partitions import CPP_F_MAX_CLUSTERS, K_ALGO_GENE_FRACTION
from genecourse.plotting.canvas import apply_figure_style
from genecourse.plotting.scales import GRID_COLOUR, MUTED_COLOUR, TEXT_COLOUR
from genecourse.studies.missing.jobs import KNN_OFFSETS, NO_IMPUTATION
from genecourse.studies.report import (
    FigureBlock,
    Page,
    Section,
    TableBlock,
    add_legend,
    assign_colours,
    create_method_panels,
    create_panel_row,
    format_estimate,
    format_label,
    tabulate_estimates,
)
from genecourse.studies.runner import Study
from genecourse.text import format_count

_LEGEND_INCHES = 1.3
_ERRORBAR_STYLE: dict[str, Any] = {"ms": 2.5, "mew": 0, "elinewidth": 0.6}
_MAX_SCATTER_POINTS = 1000
_MEASURE_LABELS = {"cpp": "CPP", "cpp_f": "CPP_f", "adjusted_rand": "Adjusted Rand index"}


def build_page(study: Study) -> Page:
    """Build the report of a `study_missing` result."""
    settings, rates = study.settings, _drop_sensitivity_rows(study["rates"])
    curves = _select_first_treatment(rates)
    curves = curves[curves["pattern"] == rates["pattern"].iloc[0]]
    at_min_rate = curves[(curves["measure"] == "cpp") & (curves["rate"] == curves["rate"].min())]
    worst = at_min_rate.sort_values("mean", kind="stable").iloc[0]
    sections = [
        _build_stability_section(study, curves),
        _build_imputation_section(study),
        _build_neighbours_section(study),
    ]
    if "filled" in study.tables:
        sections.append(_build_imputed_values_section(study))
    if (study["summary"]["share"] != K_ALGO_GENE_FRACTION).any():
        sections.append(_build_sensitivity_section(study))
    subset_name = _format_subset(settings["subset"]) + " subset" * (settings["subset"] > 1)
    return Page(
        title="Missing values and the stability of clusters",
        headline=(
            f"Missing values in {100 * worst['rate']:g}% of the genes move up to "
            f"{1 - worst['mean']:.0%} of all genes out of their cluster"
        ),
        summary=(
            f"The maximum is for the clusterer “{worst['clusterer']}”. The {subset_name} has "
            f"{len(study['subset']):,} genes. "
            f"{format_count(settings['runs'], 'run')} at "
            f"{format_count(len(settings['rates']), 'rate')}; values are means ± standard errors."
        ),
        notes=study.notes,
        sections=sections,
        settings=settings,
    )


def _drop_sensitivity_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table[(table["share"] == K_ALGO_GENE_FRACTION) & ~table["treatment"].isin(KNN_OFFSETS)]


def _select_first_treatment(table: pd.DataFrame) -> pd.DataFrame:
    """Select each clusterer's rows without imputation, or else those of its first imputer."""
    return table[table["treatment"] == table.groupby("clusterer")["treatment"].transform("first")]


def _format_pattern_titles(study: Study) -> dict[str, str]:
    return {
        "anywhere": "1 missing value per gene",
        "extreme": f"Missing values beyond ±{study.settings['extreme']:g}",
        "several": f"{study.settings['per_gene']} missing values per gene",
    }


def _format_subset(tuple_size: object) -> str:
    return "full set" if tuple_size == 1 else f"1/{tuple_size}"


def _build_stability_section(study: Study, curves: pd.DataFrame) -> Section:
    clusters = study["clusters"].query(f"share == {K_ALGO_GENE_FRACTION}").set_index("clusterer")
    cells = clusters[["k", "genes", "largest_cluster"]].map("{:,}".format)
    cells.columns = pd.Index(["clusters", "clustered genes", "largest cluster size"])
    pattern_title = _format_pattern_titles(study)[curves["pattern"].iloc[0]]
    return Section(
        "Stability",
        "The complete table is clustered, values are masked, and it is clustered again. CPP is the "
        "fraction of genes in the largest overlap of their cluster with a new cluster. It is high "
        "whenever one cluster contains most genes, so compare it with the adjusted Rand index and "
        "the sizes below. Linkages run without imputation; a clusterer that does not accept "
        "missing values uses the first imputer.",
        [
            FigureBlock(
                "rates",
                f"{pattern_title} (the paper's Figure 3)",
                _plot_scores_by_rate(curves),
            ),
            TableBlock(
                "The reference clusters. A tree is cut at K^algo, where its ten largest "
                f"clusters contain {K_ALGO_GENE_FRACTION:.0%} of the genes",
                cells,
            ),
        ],
    )


def _build_imputation_section(study: Study) -> Section:
    summary, titles = _drop_sensitivity_rows(study["summary"]), _format_pattern_titles(study)
    gains = _drop_sensitivity_rows(study["comparisons"]).query(f"baseline == '{NO_IMPUTATION}'")
    blocks: list[FigureBlock | TableBlock] = []
    if len(gains):
        figure = _plot_gains(gains[gains["measure"] == "cpp"], titles)
        blocks.append(FigureBlock("gains", "Gain over no imputation, ± 2 standard errors", figure))
    for (pattern, measure), table in summary.groupby(["pattern", "measure"], sort=False):
        cells = tabulate_estimates(table, "clusterer", "treatment", scale=100, digits=1)
        table_gains = gains[(gains["pattern"] == pattern) & (gains["measure"] == measure)]
        for treatment, rows in table_gains.set_index("clusterer").groupby("treatment", sort=False):
            cells[f"{treatment} better"] = rows["better"].map("{:.0%}".format)
        caption = f"{titles[str(pattern)]}: {_MEASURE_LABELS[str(measure)]}, %"
        blocks.append(TableBlock(caption, cells.fillna(""), collapsed=measure != "cpp"))
    blocks.sort(key=lambda block: isinstance(block, TableBlock) and block.collapsed)
    return Section(
        "Imputation",
        "Means over all rates, as in the paper's Table 2, and the fraction of runs in which "
        f"imputation scored higher than no imputation (“{NO_IMPUTATION}”). CPP_f also counts genes "
        f"in a branch of up to {CPP_F_MAX_CLUSTERS} clusters around the best match. The default "
        "analysis imputes internally, and is scored on the genes that it clusters. As “default, "
        "all genes” it clusters every gene, at Ward's k.",
        blocks,
    )


def _build_neighbours_section(study: Study) -> Section:
    optima = study["k_opt"]
    cells = pd.DataFrame(
        {
            "subset": optima["subset"].map(_format_subset),
            "genes": optima["genes"].map("{:,}".format),
            "k_opt": optima["k_opt"],
            "RMSE": [
                format_estimate(rmse, se, 3) for rmse, se in optima[["rmse", "rmse_se"]].to_numpy()
            ],
            "normalised RMSE": optima["nrmse"].map("{:.3f}".format),
            "masked values": optima["cells"].map("{:,}".format),
        }
    )
    return Section(
        "Neighbours",
        "Observed values are masked one at a time and predicted by weighted kNN. Where a curve is "
        "flat around its minimum, k_opt is poorly determined.",
        [
            TableBlock("The optimal k (the paper's Table 3)", cells.set_index("subset")),
            FigureBlock("neighbours", "The error at each k", _plot_knn_errors(study["knn_errors"])),
        ],
    )


def _build_imputed_values_section(study: Study) -> Section:
    errors = tabulate_estimates(
        study["filled_errors"], "imputer", "values", "rmse", se_column="rmse_se"
    )
    return Section(
        "Imputed values",
        "An imputer that averages shrinks values towards the mean, so its error is largest for "
        "extreme values.",
        [
            FigureBlock(
                "filled",
                "True and imputed values (the paper's Figure 4)",
                _plot_imputed_values(study["filled"], study["filled_sizes"]),
            ),
            TableBlock("RMSE, by the magnitude of the true value", errors),
        ],
    )


def _build_sensitivity_section(study: Study) -> Section:
    scores = study["summary"].query("pattern == 'anywhere' and measure == 'cpp'")
    cuts = _select_first_treatment(scores).merge(study["clusters"])
    cuts = cuts.sort_values("share", kind="stable")
    cuts = cuts[cuts.groupby("clusterer")["share"].transform("size") > 1]
    cuts = cuts.assign(share=cuts["share"].map("{:.0%}".format))
    cells = tabulate_estimates(cuts, "clusterer", "share", scale=100, digits=1)
    k_values = cuts.pivot(index="clusterer", columns="share", values="k").reindex_like(cells)
    blocks = [
        TableBlock(
            "CPP, %, by the fraction of genes in the ten largest clusters",
            cells + " (k = " + k_values.astype(str) + ")",
        )
    ]
    comparisons = study["comparisons"].query("measure == 'cpp'")
    offsets = comparisons[comparisons["treatment"].isin(KNN_OFFSETS)]
    if len(offsets):
        changes = tabulate_estimates(
            offsets, "clusterer", "treatment", "difference", scale=100, digits=1
        )
        blocks.append(TableBlock("Change in CPP from k_opt, percentage points", changes))
    return Section(
        "Sensitivity", "One setting is varied at a time, with 1 missing value per gene.", blocks
    )


@apply_figure_style
def _plot_scores_by_rate(curves: pd.DataFrame) -> Figure:
    """Plot CPP and the adjusted Rand index against τ, for one treatment of each clusterer."""
    measures = ("cpp", "adjusted_rand")
    titles = [_MEASURE_LABELS[measure] for measure in measures]
    figure, panels = create_panel_row(titles, 2.1, right_margin=_LEGEND_INCHES)
    for axes, measure in zip(panels, measures, strict=True):
        for index, (name, colour) in enumerate(assign_colours(curves["clusterer"]).items()):
            curve = curves[(curves["clusterer"] == name) & (curves["measure"] == measure)]
            axes.errorbar(
                [0, *curve["rate"]],
                [1, *curve["mean"]],
                [0, *curve["se"].fillna(0)],
                fmt="o-" if index < 7 else "s--",
                color=colour,
                lw=0.9,
                label=format_label(name),
                **_ERRORBAR_STYLE,
            )
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xlabel("Genes with a missing value, τ")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    add_legend(panels[-1])
    return figure


@apply_figure_style
def _plot_gains(gains: pd.DataFrame, pattern_titles: dict[str, str]) -> Figure:
    """Plot each imputer's gain in CPP over no imputation, ± 2 standard errors."""
    patterns, clusterers = list(gains["pattern"].unique()), list(gains["clusterer"].unique())
    colours = assign_colours(gains["treatment"])
    figure, panels = create_method_panels(
        [pattern_titles[pattern] for pattern in patterns],
        clusterers,
        row_height=0.1 + 0.06 * len(colours),
        right_margin=_LEGEND_INCHES,
    )
    for axes, pattern in zip(panels, patterns, strict=True):
        axes.axvline(0, color=MUTED_COLOUR, lw=0.6)
        for index, (treatment, colour) in enumerate(colours.items()):
            rows = gains[(gains["pattern"] == pattern) & (gains["treatment"] == treatment)]
            y_offset = 0.7 * ((index + 0.5) / len(colours) - 0.5)
            axes.errorbar(
                100 * rows["difference"],
                rows["clusterer"].map(clusterers.index) + y_offset,
                xerr=200 * rows["se"].fillna(0),
                fmt="o",
                color=colour,
                label=format_label(treatment),
                **_ERRORBAR_STYLE,
            )
        axes.set_xlabel("Gain in CPP, percentage points")
    x_limits = np.array([axes.get_xlim() for axes in panels])
    for axes in panels:
        axes.set_xlim(x_limits.min(), x_limits.max())
    add_legend(panels[-1])
    return figure


@apply_figure_style
def _plot_knn_errors(errors: pd.DataFrame) -> Figure:
    """Plot the kNN error against k for each subset, marking the minimum."""
    figure, (axes,) = create_panel_row(["Root mean square error"], 1.7, right_margin=_LEGEND_INCHES)
    for subset, colour in assign_colours(errors["subset"]).items():
        curve = errors[errors["subset"] == subset].set_index("k")["rmse"]
        axes.plot(curve, color=colour, lw=0.9, label=_format_subset(subset))
        axes.plot(curve.nsmallest(1), "o", color=colour, ms=3.5, mew=0)
    axes.set_xlabel("Number of neighbours, k")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(axes)
    return figure


@apply_figure_style
def _plot_imputed_values(imputed: pd.DataFrame, histogram: pd.DataFrame) -> Figure:
    """Plot the distributions of true and imputed magnitudes, and imputed against true values."""
    figure, (bar_axes, scatter_axes) = create_panel_row(
        ["Distribution", "Individual values"], 2.0, right_margin=_LEGEND_INCHES
    )
    imputer_colours = assign_colours(imputed["imputer"])
    if len(imputer_colours) > 1:
        imputer_colours.pop("zero", None)  # Its single bar of 100% would dominate the y axis.
    bar_colours = {"true": TEXT_COLOUR, **imputer_colours}
    bar_width = 0.085 / len(bar_colours)
    for index, (name, colour) in enumerate(bar_colours.items()):
        bins = histogram[histogram["values"] == name]
        bar_axes.bar(
            bins["from"] + 0.0075 + index * bar_width,
            bins["share"],
            bar_width,
            align="edge",
            color=colour,
            yerr=bins["se"],
            error_kw={"lw": 0.4, "ecolor": MUTED_COLOUR},
        )
    bar_axes.set_xticks([0, 0.2, 0.4, 0.6, 0.8, 1.05], ["0", "0.2", "0.4", "0.6", "0.8", "over 1"])
    bar_axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    bar_axes.set(xlabel="Absolute value", ylabel="Fraction of masked values")

    limits = [imputed["true"].min(), imputed["true"].max()]
    scatter_axes.plot(limits, limits, color=GRID_COLOUR, lw=0.6)
    scatter_axes.plot([], [], "s", ms=3, color=TEXT_COLOUR, label="true")
    for name, colour in imputer_colours.items():
        rows = imputed[imputed["imputer"] == name].head(_MAX_SCATTER_POINTS)
        style: dict[str, Any] = {"color": colour, "alpha": 0.6, "ms": 2, "mew": 0}
        scatter_axes.plot(rows["true"], rows["filled"], "o", label=format_label(name), **style)
    scatter_axes.set(xlabel="True value", ylabel="Imputed value")
    add_legend(scatter_axes)
    return figure
