"""Write the four standard figures of a result to files."""

import warnings
from collections.abc import Iterable
from pathlib import Path

from matplotlib.figure import Figure

from genecourse.errors import GenecourseWarning, check_choice
from genecourse.options import FIGURE_FORMATS
from genecourse.plotting.canvas import use_figure_style
from genecourse.plotting.diagnostics import plot_dendrogram, plot_validation
from genecourse.plotting.overview import plot_overview
from genecourse.plotting.profiles import plot_profiles
from genecourse.plotting.scores import build_score_curves
from genecourse.results.result import Result, resolve_result
from genecourse.runtime.atomic_write import OverwritePolicy, PathLike, open_output

# Omitting the timestamp makes the files reproducible byte for byte.
_METADATA_BY_FORMAT = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
_MISSING_GLYPHS_MESSAGE = (
    "The figure font has no glyph for some characters in the labels, so PDF and PNG files cannot "
    "show them. Use the SVG format, which keeps them as text."
)


def save_figures(
    result: Result | PathLike,
    folder: PathLike,
    formats: str | Iterable[str] = "svg",
    *,
    genes: Iterable[str] | None = None,
    time_axis: str = "linear",
) -> list[Path]:
    """Write the overview, profiles, dendrogram and validation figures to a directory.

    A figure is skipped if the result has no data for it: the first three need clusters, and the
    last needs validation scores.

    Parameters
    ----------
    result : Result or path-like
        A result, or the directory in which one is saved.
    folder : path-like
        Output directory, created if necessary. If it is the ``figures`` directory of a saved
        result, the files become part of that result.
    formats : str or iterable of str, default "svg"
        One or more of ``"svg"``, ``"pdf"`` and ``"png"``.
    genes : iterable of str, optional
        Ids or symbols of the genes to label in the overview; see `plot_overview`.
    time_axis : {"linear", "even"}, default "linear"
        Whether time points are spaced in proportion to time, or evenly.

    Returns
    -------
    list of pathlib.Path
        The files written, named ``<figure>.<format>``.

    Warns
    -----
    GenecourseWarning
        If a PDF or PNG figure has characters that the font lacks.

    Examples
    --------
    >>> import genecourse as gc
    >>> from tempfile import TemporaryDirectory
    >>> course, _ = gc.simulate("S24")
    >>> result = gc.cluster(course, k=4, method="cgr")
    >>> with TemporaryDirectory() as directory:
    ...     [path.name for path in gc.save_figures(result, directory)]
    ['overview.svg', 'profiles.svg', 'dendrogram.svg', 'validation.svg']
    """
    formats = [formats] if isinstance(formats, str) else list(dict.fromkeys(formats))
    for file_format in formats:
        check_choice("Figure format", file_format, FIGURE_FORMATS)
    result = resolve_result(result)
    figures = {}
    if result.k:
        figures["overview"] = plot_overview(result, genes=genes, time_axis=time_axis)
        figures["profiles"] = plot_profiles(result, time_axis=time_axis)
        figures["dendrogram"] = plot_dendrogram(result)
    if build_score_curves(result):
        figures["validation"] = plot_validation(result)

    paths, has_missing_glyphs = [], False
    for name, figure in figures.items():
        for file_format in formats:
            path = Path(folder) / f"{name}.{file_format}"
            has_missing_glyphs |= _write_figure(figure, path, file_format, OverwritePolicy.ATTACH)
            paths.append(path)
    if has_missing_glyphs:
        warnings.warn(_MISSING_GLYPHS_MESSAGE, GenecourseWarning, stacklevel=2)
    return paths


def save_figure(
    figure: Figure, path: Path, overwrite: OverwritePolicy = OverwritePolicy.REPLACE
) -> None:
    """Write `figure` in the format of the extension of `path`, and warn of missing glyphs."""
    if _write_figure(figure, path, path.suffix.lower()[1:], overwrite):
        warnings.warn(_MISSING_GLYPHS_MESSAGE, GenecourseWarning, stacklevel=2)


def _write_figure(figure: Figure, path: Path, file_format: str, overwrite: OverwritePolicy) -> bool:
    """Write `figure` to `path` atomically, and return whether the file has missing glyphs."""
    with (
        open_output(path, overwrite=overwrite) as temporary_path,
        use_figure_style(),  # Its lock also guards the warning filters, which are global too.
        warnings.catch_warnings(record=True) as caught_warnings,
    ):
        warnings.filterwarnings("always", "Glyph .* missing")
        figure.savefig(temporary_path, metadata=_METADATA_BY_FORMAT[file_format])
    # An SVG viewer renders the text with its own fonts.
    return file_format != "svg" and any("Glyph" in str(item.message) for item in caught_warnings)
