"""A matplotlib figure with a fixed layout, and the text measurement and ticks that it needs.

Lengths are in inches from the top left corner of the figure, and font sizes are in points.
Positioning by measurement is several times faster than matplotlib's layout engines, and lets
labels be truncated or moved until they fit.
"""

import functools
import io
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.ft2font import LoadFlags
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D

from genecourse.arrays import Floats
from genecourse.plotting.scales import MUTED_COLOUR, TEXT_COLOUR

FIGURE_WIDTH = 7.2  # Two journal columns: 183 mm.
FONT_SIZE = 7.0
SMALL_FONT_SIZE = 6.0
LINE_HEIGHT = 0.115
SMALL_LINE_HEIGHT = 0.1
DPI = 300

# An axis with more labels than this shows them at a regular stride.
_MAX_IRREGULAR_LABELS = 12
_LABEL_STRIDES = (1, 2, 3, 4, 5, 10, 20, 25, 50, 100)
_LINE_BREAK_PATTERN = re.compile(r"(?<![\d=])\s+(?!=)")  # No break inside "3 h" or "t = 5".
_UNPRINTABLE_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_FONT_FAMILIES = ["sans-serif", "DejaVu Sans"]
_RC_PARAMS: Any = {
    "font.family": _FONT_FAMILIES,
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": FONT_SIZE,
    "text.color": TEXT_COLOUR,
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "genecourse",
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "savefig.dpi": DPI,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "axes.titley": 1.0,  # Otherwise every draw measures the ticks to position an empty title.
    "axes.grid": False,
    "axes.facecolor": "none",
    "axes.edgecolor": MUTED_COLOUR,
    "axes.labelcolor": TEXT_COLOUR,
    "axes.labelsize": FONT_SIZE,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    **{
        f"{axis}tick.{name}": value
        for axis in "xy"
        for name, value in {
            "color": MUTED_COLOUR,
            "labelcolor": TEXT_COLOUR,
            "labelsize": SMALL_FONT_SIZE,
            "major.size": 2,
            "major.width": 0.5,
            "major.pad": 1.5,
        }.items()
    },
}


# rcParams are global to the process, so only one thread at a time may have the style applied.
_STYLE_LOCK = threading.RLock()


@contextmanager
def use_figure_style() -> Iterator[None]:
    """Apply the project's rcParams during the block, while other threads' figures wait.

    Unlike `matplotlib.rc_context`, it restores only the keys that it set, so it does not undo a
    setting that another thread changes meanwhile.
    """
    with _STYLE_LOCK:
        original_params: Any = {key: matplotlib.rcParams[key] for key in _RC_PARAMS}
        try:
            matplotlib.rcParams.update(_RC_PARAMS)
            yield
        finally:
            matplotlib.rcParams.update(original_params)


class FixedLayoutFigure(Figure):
    """A figure whose elements are positioned in inches from its top left corner.

    It applies the project's rcParams whenever it is drawn or saved, so that its text stays
    editable and is never parsed as mathtext.
    """

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=150, facecolor="white")
        self._inch_transform = (
            Affine2D().scale(1 / width, -1 / height).translate(0, 1) + self.transFigure
        )

    def add_panel(self, left: float, top: float, width: float, height: float) -> Axes:
        """Add and return axes that cover the given rectangle."""
        figure_width, figure_height = self.get_size_inches()
        bottom = 1 - (top + height) / figure_height
        return self.add_axes(
            (left / figure_width, bottom, width / figure_width, height / figure_height)
        )

    def add_text(
        self, x: float, y: float, text: str, size: float = FONT_SIZE, **style: Any
    ) -> None:
        """Add `text` at (`x`, `y`), vertically centred unless `style` sets ``va``."""
        style = {"va": "center_baseline", **style}
        self.text(
            x, y, replace_unprintable(text), fontsize=size, transform=self._inch_transform, **style
        )

    def add_lines(self, lines: Any, colour: Any, width: float = 0.5, **style: Any) -> None:
        """Add polylines, each a sequence of (x, y) vertices. `width` is in points."""
        self.add_artist(
            LineCollection(
                lines, colors=colour, linewidths=width, transform=self._inch_transform, **style
            )
        )

    def add_polygons(self, polygons: Any, colour: Any, **style: Any) -> None:
        """Add filled polygons, each a sequence of (x, y) vertices."""
        self.add_artist(
            PolyCollection(
                polygons, facecolors=colour, lw=0, transform=self._inch_transform, **style
            )
        )

    def draw(self, renderer: Any) -> None:
        with use_figure_style():
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with use_figure_style():
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        """Render the figure for a notebook, without pyplot."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=130)
        return buffer.getvalue()


def apply_figure_style[**P](plot_function: Callable[P, Figure]) -> Callable[P, Figure]:
    """Decorate `plot_function` to run with the project's rcParams, then restore the user's."""

    @functools.wraps(plot_function)
    def plot_with_style(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with use_figure_style():
            return plot_function(*args, **kwargs)

    return plot_with_style


def build_rectangle(
    left: float, top: float, right: float, bottom: float
) -> list[tuple[float, float]]:
    """Return the vertices of a rectangle, clockwise from the top left."""
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def replace_unprintable(text: str) -> str:
    """Replace control characters, surrogates and non-characters in `text` with spaces."""
    return _UNPRINTABLE_PATTERN.sub(" ", text)


def measure_text_width(text: str, size: float = FONT_SIZE, bold: bool = False) -> float:
    """Return the width of `text` in inches, plus 2% in case a viewer substitutes the font."""
    return sum(_measure_glyph_advance(character, bold) for character in text) * size / 72 * 1.02


@functools.cache
def _measure_glyph_advance(character: str, bold: bool) -> float:
    """Return the horizontal advance of `character` as a fraction of the font size."""
    weight = "bold" if bold else "normal"
    properties = font_manager.FontProperties(family=_FONT_FAMILIES, weight=weight)
    font = font_manager.get_font(font_manager.findfont(properties))
    if not font.get_char_index(ord(character)):
        return 1.15
    font.set_size(100, 72)
    glyph = font.load_char(ord(character), flags=LoadFlags.NO_HINTING)
    return glyph.linearHoriAdvance / (100 * 2**16)  # 16.16 fixed point, at a size of 100.


def truncate_text(text: str, width: float, size: float = FONT_SIZE, bold: bool = False) -> str:
    """Truncate `text` with an ellipsis if it is wider than `width`."""
    if measure_text_width(text, size, bold) <= width:
        return text
    prefix_widths = np.cumsum([measure_text_width(character, size, bold) for character in text])
    length = np.searchsorted(prefix_widths, width - measure_text_width("…", size, bold))
    return text[:length].rstrip(" ,;:") + "…"


def wrap_text(text: str, width: float, size: float = FONT_SIZE) -> list[str]:
    """Split `text` into lines of at most `width`, truncating any word that is wider."""
    lines = [""]
    for word in _LINE_BREAK_PATTERN.split(text):
        extended_line = f"{lines[-1]} {word}".strip()
        if lines[-1] and measure_text_width(extended_line, size) > width:
            lines.append(word)
        else:
            lines[-1] = extended_line
    return [truncate_text(line, width, size) for line in lines]


def select_visible_labels(
    positions: Sequence[float] | Floats, labels: Sequence[str], min_spacing: float = 0.04
) -> list[int]:
    """Return the indices of the `labels` that fit along an axis, `min_spacing` apart.

    More than `_MAX_IRREGULAR_LABELS` labels are taken at the smallest stride that fits. Otherwise,
    or if no stride fits, the first and last take precedence and the rest are added greedily.
    """
    half_widths = [measure_text_width(label, SMALL_FONT_SIZE) / 2 for label in labels]

    def are_separated(first: int, second: int) -> bool:
        min_distance = half_widths[first] + half_widths[second] + min_spacing
        return positions[second] - positions[first] >= min_distance

    if len(labels) > _MAX_IRREGULAR_LABELS:
        for stride in _LABEL_STRIDES:
            indices = list(range(0, len(labels), stride))
            if len(indices) > 2 and all(are_separated(*pair) for pair in pairwise(indices)):
                return indices
    indices, last = [0], len(labels) - 1
    for index in range(1, last + 1):
        if are_separated(indices[-1], index) and (index == last or are_separated(index, last)):
            indices.append(index)
    return indices


def separate_positions(positions: Floats, min_spacing: float, low: float, high: float) -> Floats:
    """Move ascending `positions` minimally, to lie `min_spacing` apart within [`low`, `high`].

    With the spacing subtracted this is isotonic regression, solved by pooling adjacent violators.
    """
    offsets = min_spacing * np.arange(len(positions))
    pools: list[list[float]] = []
    for position in positions - offsets:
        pools.append([position])
        while len(pools) > 1 and np.mean(pools[-2]) > np.mean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    fitted = np.array([np.mean(pool) for pool in pools for _ in pool])
    return np.clip(fitted, low, high - offsets.max(initial=0)) + offsets


def compute_ticks(low: float, high: float, max_count: int) -> Floats:
    """Return 2 to `max_count` round ticks within [`low`, `high`], including 0 if it is in range."""
    locator = MaxNLocator(max(max_count, 3), steps=[1, 2, 5, 10], min_n_ticks=2)
    ticks = np.asarray(locator.tick_values(low, high))
    ticks = ticks[(ticks >= low) & (ticks <= high)]
    ticks[np.abs(ticks) < 1e-9 * (high - low)] = 0
    if len(ticks) <= max_count or max_count > 3:
        return ticks
    # Only two ticks fit: 0 and the tick farthest from it, or else the first and the last.
    outer_ticks = ticks[[0, -1]]
    return np.sort([0, max(outer_ticks, key=abs)]) if 0 in ticks else outer_ticks


def round_limits(low: float, high: float) -> Floats:
    """Round `low` down and `high` up, to a step that suits their difference."""
    step = 10 ** np.floor(np.log10(high - low))
    step /= 2 if high - low < 3 * step else 1
    return np.array([np.floor(low / step), np.ceil(high / step)]) * step


def format_tick(value: float) -> str:
    """Format `value` as a tick label, in scientific notation outside [0.001, 10,000).

    >>> [format_tick(value) for value in (-0.0, 0.1 + 0.2, -25, 10250, 2e-5)]
    ['0', '0.3', '−25', '1.025e4', '2e−5']
    """
    value = float(f"{value:z.10g}")
    if value and not 1e-3 <= abs(value) < 1e4:
        text = np.format_float_scientific(value, trim="-", exp_digits=1)
    else:
        text = np.format_float_positional(value, trim="-")
    return text.replace("e+", "e").replace("-", "−")
