"""Tests of the publication figures and their layout functions."""

import itertools
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import genecourse as gc
from genecourse.plotting.canvas import (
    compute_ticks,
    measure_text_width,
    separate_positions,
    wrap_text,
)

PLOT_FUNCTIONS = (gc.plot_overview, gc.plot_profiles, gc.plot_dendrogram, gc.plot_validation)


def read_svg_texts(path):
    return [node.text for node in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def find_layout_errors(figure):
    """Return the texts that are drawn outside `figure`, and the pairs of texts that overlap."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    texts = []
    renderer.draw_text = lambda *_, mtext, **__: texts.append(mtext)
    figure.draw(renderer)
    boxes = [(text.get_text(), text.get_window_extent(renderer).padded(-1.5)) for text in texts]
    assert boxes
    clipped = [
        text
        for text, box in boxes
        if not (figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max))
    ]
    pairs = itertools.combinations(boxes, 2)
    return clipped + [(a, b) for (a, first), (b, second) in pairs if first.overlaps(second)]


@pytest.mark.parametrize("k", [3, 40])
def test_figure_text_has_no_overlap_or_clipping(demo_result, k):
    result = gc.recut(demo_result, k)
    for plot in PLOT_FUNCTIONS:
        assert find_layout_errors(plot(result)) == [], plot.__name__


def test_profiles_plot_means_on_linear_or_even_time_axis(demo_result):
    figure = gc.plot_profiles(demo_result, clusters=[2])
    assert isinstance(figure, Figure)
    expected = demo_result.profiles.query("cluster == 2 and condition == 'control'")
    np.testing.assert_allclose(figure.axes[0].lines[0].get_xydata(), expected[["time", "mean"]])
    even_figure = gc.plot_profiles(demo_result, clusters=[2], time_axis="even")
    assert even_figure.axes[0].lines[0].get_xdata().tolist() == list(range(7))


def test_overview_labels_requested_genes_and_top_terms(demo_result):
    with pytest.warns(gc.GenecourseWarning, match='in no plotted cluster: "unknown"'):
        figure = gc.plot_overview(
            demo_result, genes=["hsp3", demo_result.genes["gene"][demo_result.rows[0]], "unknown"]
        )
    gene_labels = {text.get_text() for text in figure.texts if text.get_style() == "italic"}
    assert gene_labels == {"HSP3", demo_result.genes["gene"][demo_result.rows[0]]}
    assert {"ribosome biogenesis", "response to heat"} <= {text.get_text() for text in figure.texts}


def test_special_names_remain_editable_text_and_do_not_affect_paths(
    special_names_result, special_names, tmp_path
):
    initial_rc_params = dict(matplotlib.rcParams.copy())
    paths = gc.save_figures(
        special_names_result, tmp_path / "out", ["svg", "pdf"], genes=special_names
    )
    assert sorted(path for path in tmp_path.rglob("*") if path.is_file()) == sorted(paths)
    assert {path.stem for path in paths} == {"overview", "profiles", "dendrogram", "validation"}
    texts = read_svg_texts(tmp_path / "out/overview.svg")
    assert set(special_names) <= set(texts)
    # Each of these names a gene, a condition and a gene set.
    assert all(texts.count(name) >= 3 for name in special_names[:3])
    pdf = (tmp_path / "out/overview.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert dict(matplotlib.rcParams.copy()) == initial_rc_params


def test_saved_figures_are_reproducible(special_names_result, tmp_path):
    first, second = (gc.save_figures(special_names_result, tmp_path / name) for name in "ab")
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]


def test_invalid_option_errors_list_valid_values(demo_result, tmp_path):
    with pytest.raises(gc.OptionError, match="svg, pdf, png"):
        gc.save_figures(demo_result, tmp_path, "../x")
    with pytest.raises(gc.OptionError, match=f"from 1 to {demo_result.k}"):
        gc.plot_overview(demo_result, clusters=[0])


def test_ticks_include_zero_when_in_range():
    for low, high in np.random.default_rng(0).uniform(0.1, 9, (100, 2)) * [-1, 1]:
        for max_count in (2, 3, 5):
            ticks = compute_ticks(low, high, max_count)
            assert 0 in ticks
            assert low <= ticks[0] < ticks[-1] <= high


def test_wrap_text_keeps_time_and_unit_on_one_line():
    assert wrap_text("at 3 h t = 5", measure_text_width("t = 5")) == ["at", "3 h", "t = 5"]


@pytest.mark.parametrize("seed", range(20))
def test_separate_positions_respects_spacing_and_bounds(seed):
    positions = np.sort(np.random.default_rng(seed).beta(0.3, 0.3, 1 + seed))
    separated = separate_positions(positions, 0.04, 0, 1)
    assert np.diff(separated).min(initial=1) >= 0.04 - 1e-12
    assert -1e-12 <= separated[0] <= separated[-1] <= 1 + 1e-12


@pytest.mark.parametrize(
    "fixture_name", ["difference_result", "single_time_result", "irregular_result"]
)
def test_figures_of_fitted_profiles_have_no_overlap_or_clipping(request, fixture_name):
    result = request.getfixturevalue(fixture_name)
    for plot_function in PLOT_FUNCTIONS:
        assert not find_layout_errors(plot_function(result))


def test_figures_of_differences_have_their_origin_at_zero(difference_result):
    figure = gc.plot_overview(difference_result, clusters=[2])
    (image,) = figure.axes[0].images
    expected = difference_result.gene_profiles.values[difference_result.labels == 2]
    np.testing.assert_allclose(np.sort(image.get_array(), axis=0), np.sort(expected, axis=0))
    assert image.norm(0) == 0.5
    assert "log2 fold change of heat against control" in [text.get_text() for text in figure.texts]
    for axes in gc.plot_profiles(difference_result).axes:
        assert list(axes.lines[-1].get_ydata()) == [0, 0]


def test_overview_wraps_long_gene_set_names(demo_result):
    name = "nuclear-transcribed mRNA catabolic process, deadenylation-dependent decay"
    result = gc.recut(demo_result, 3)
    figure = gc.plot_overview(gc.enrich(result, {name: result.genes["gene"][result.labels == 1]}))
    texts = [text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))]
    assert name not in texts
    assert name in " ".join(texts)
