"""Components of both studies' reports: the HTML page, tables of estimates and panel layouts."""

import base64
import warnings
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from genecourse._version import __version__
from genecourse.plotting.canvas import (
    FIGURE_WIDTH,
    SMALL_FONT_SIZE,
    FixedLayoutFigure,
    measure_text_width,
    replace_unprintable,
    truncate_text,
)
from genecourse.plotting.scales import GRID_COLOUR, SERIES_COLOURS
from genecourse.report.html import bundle_styles, format_settings

PRIMARY_COLOUR = SERIES_COLOURS[0]
_METHOD_ROW_INCHES = 0.19


class FigureBlock(NamedTuple):
    """A captioned figure, which is also saved as ``figures/<name>.svg``."""

    name: str
    caption: str
    figure: Figure


class TableBlock(NamedTuple):
    """A captioned table of text. The index of `cells` is rendered as the leading columns."""

    caption: str
    cells: pd.DataFrame
    collapsed: bool = False


class Section(NamedTuple):
    """A heading and a paragraph, followed by figures and tables."""

    title: str
    text: str
    blocks: Sequence[FigureBlock | TableBlock]


class Page(NamedTuple):
    """The content of a study's report.html, which page.html renders."""

    title: str
    headline: str
    summary: str
    notes: Sequence[str]
    sections: Sequence[Section]
    settings: dict[str, Any]

    @property
    def figures(self) -> dict[str, Figure]:
        """The matplotlib figures by name, in page order."""
        blocks = (block for section in self.sections for block in section.blocks)
        return {block.name: block.figure for block in blocks if isinstance(block, FigureBlock)}

    def write_files(self, directory: Path) -> None:
        """Write figures/*.svg, and a report.html that embeds them and so works offline."""
        (directory / "figures").mkdir()
        encoded_images = {}
        for name, figure in self.figures.items():
            path = directory / "figures" / f"{name}.svg"
            with warnings.catch_warnings():
                # The SVG viewer renders the text, so matplotlib's font does not matter.
                warnings.filterwarnings("ignore", "Glyph .* missing")
                figure.savefig(path, metadata={"Date": None})
            encoded_images[name] = base64.b64encode(path.read_bytes()).decode()
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        template = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
        html = environment.from_string(template).render(
            page=self,
            images=encoded_images,
            style=bundle_styles(),
            settings=format_settings(self.settings, nested_placeholder="see study.json"),
            version=__version__,
        )
        (directory / "report.html").write_text(html, encoding="utf-8", errors="replace")


def tabulate_estimates(
    table: pd.DataFrame,
    rows: str | list[str],
    columns: str,
    value_column: str = "mean",
    *,
    se_column: str = "se",
    scale: float = 1,
    digits: int = 3,
) -> pd.DataFrame:
    """Pivot a tidy table into cells such as ``0.155 ± 0.002``, in order of first appearance."""
    cells = [
        format_estimate(scale * mean, scale * se, digits)
        for mean, se in zip(table[value_column], table[se_column], strict=True)
    ]
    rows = [rows] if isinstance(rows, str) else rows
    pivoted = table.assign(cell=cells).pivot(index=rows, columns=columns, values="cell")
    row_order = table.set_index(rows).index.unique()
    return pivoted.reindex(index=row_order, columns=table[columns].unique()).fillna("")


def format_estimate(mean: float, se: float, digits: int) -> str:
    """Format ``mean ± se``, omitting `se` if it is NaN, and both if `mean` is."""
    if pd.isna(mean):
        return ""
    text = f"{mean:z.{digits}f}".replace("-", "−")
    return text if pd.isna(se) else f"{text} ± {se:.{digits}f}"


def assign_colours(names: Iterable[str]) -> dict[str, str]:
    """Map each distinct name to a line colour, in order of first appearance."""
    return {
        name: SERIES_COLOURS[index % len(SERIES_COLOURS)]
        for index, name in enumerate(dict.fromkeys(names))
    }


def format_label(name: str) -> str:
    """Make a method name printable and truncate it to the width of a legend."""
    return truncate_text(replace_unprintable(name), 1.1, SMALL_FONT_SIZE)


def create_panel_row(
    titles: Sequence[str],
    height: float,
    left_margin: float = 0.5,
    spacing: float = 0.55,
    right_margin: float = 0.1,
) -> tuple[FixedLayoutFigure, list[Axes]]:
    """Create a figure with one row of titled panels. All lengths are in inches."""
    figure = FixedLayoutFigure(FIGURE_WIDTH, height + 0.62)
    panels = []
    step = (FIGURE_WIDTH - left_margin - right_margin + spacing) / len(titles)
    for index, title in enumerate(titles):
        left = left_margin + index * step
        figure.add_text(left, 0.12, title, weight="bold")
        panels.append(figure.add_panel(left, 0.25, step - spacing, height))
    return figure, panels


def create_method_panels(
    titles: Sequence[str],
    method_names: Sequence[str],
    row_height: float = _METHOD_ROW_INCHES,
    right_margin: float = 0.1,
) -> tuple[FixedLayoutFigure, list[Axes]]:
    """Create panels with one y position per method, top down, labelled on the first panel only."""
    labels = list(map(format_label, method_names))
    left_margin = max(measure_text_width(label, SMALL_FONT_SIZE) for label in labels) + 0.15
    height = row_height * max(len(labels), 2)
    figure, panels = create_panel_row(titles, height, left_margin, 0.2, right_margin)
    for axes in panels:
        axes.set_yticks(range(len(labels)), labels if axes is panels[0] else [""] * len(labels))
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.grid(axis="x", color=GRID_COLOUR, lw=0.3)
        axes.set_axisbelow(True)
    return figure, panels


def add_legend(axes: Axes) -> None:
    """Add a legend to the right of `axes`."""
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=SMALL_FONT_SIZE, frameon=False)
