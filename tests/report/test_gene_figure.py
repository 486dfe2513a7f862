"""The figure of chosen genes."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from experiments import build_sheet, read_course, simulate_log_values
from matplotlib.collections import PathCollection
from matplotlib.text import Text
from scipy import stats

import genecourse as gc
from genecourse.cli.main import program
from genecourse.plotting.genes import fit_gene_curves
from genecourse.plotting.labels import find_gene_rows

SHEET = build_sheet()


@pytest.fixture(scope="module")
def result():
    result = gc.cluster(read_course(simulate_log_values(SHEET), SHEET))
    symbols = pd.DataFrame({"symbol": ["dl", "Dl", "Fos", "g0"]}, ["g0", "g1", "g2", "g500"])
    return gc.enrich(result, annotations=symbols)


def get_points(axes):
    collections = [item for item in axes.collections if isinstance(item, PathCollection)]
    return np.concatenate([item.get_offsets()[:, 1] for item in collections])


def test_every_replicate_is_drawn(result):
    figure = gc.plot_genes(result, ["g500", "Fos"])
    for axes, gene in zip(figure.axes, ["g500", "g2"], strict=True):
        np.testing.assert_allclose(np.sort(get_points(axes)), np.sort(result.normalised.loc[gene]))
        assert len(axes.lines) == 2


def test_band_is_the_pooled_t_interval_of_the_means(result):
    groups = result.normalised.iloc[0].groupby(
        [list(result.design.conditions), result.design.times]
    )
    margin = stats.t.ppf(0.975, 16) * np.sqrt(groups.var().mean() / 3)
    for condition, curve in fit_gene_curves(result, 0).items():
        np.testing.assert_allclose(curve.values, groups.mean()[condition])
        np.testing.assert_allclose(curve.margins, margin)


def test_spline_band_covers_the_true_curve():
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 6, 40))
    course = gc.TimeCourse(rng.normal(np.sin(times), 0.3, (60, 40)), times)
    result = gc.cluster(course, k=2, method="cgr")
    curves = [curve for row in range(60) for curve in fit_gene_curves(result, row).values()]
    is_covered = [abs(curve.values - np.sin(curve.times)) <= curve.margins for curve in curves]
    assert 0.85 < np.mean(is_covered) < 0.99


def test_unreplicated_and_unmeasured_genes_have_no_band():
    values = pd.DataFrame([[0, 1, 2], [2, 1, 0], [np.nan] * 3], list("abc"))
    result = gc.cluster(gc.TimeCourse(values, range(3)), k=2, method="cgr")
    assert [len(get_points(axes)) for axes in gc.plot_genes(result, ["a", "c"]).axes] == [3, 0]
    (curve,) = fit_gene_curves(result, 0).values()
    assert np.isnan(curve.margins).all()


def test_names_prefer_ids_and_exact_case(result):
    rows = find_gene_rows(result, ["g0", "Dl", "FOS", "DL", "G7"])
    assert rows == {"g0": [0], "Dl": [1], "FOS": [2], "G7": [7]}


def test_unknown_genes_are_named(result):
    with pytest.warns(gc.GenecourseWarning, match='"Jun"'):
        assert len(gc.plot_genes(result, ["Jun", "g3"]).axes) == 1
    with pytest.raises(gc.InputError, match="--annotations"):
        gc.plot_genes(result, "Jun")


@pytest.mark.parametrize(
    ("extension", "magic"), [("svg", b"<?xml"), ("pdf", b"%PDF"), ("PNG", b"\x89PNG")]
)
def test_command_plots_format_1_result(data_directory, tmp_path, extension, magic):
    path = tmp_path / f"genes.{extension}"
    arguments = ["plot", str(data_directory / "format1"), "--genes", "g1,g2", "-o", str(path)]
    path.write_text("notes")
    assert "--force" in CliRunner().invoke(program, arguments).output
    assert CliRunner().invoke(program, [*arguments, "--force"]).exit_code == 0
    assert path.read_bytes().startswith(magic)


def test_overview_labels_only_the_gene_of_the_requested_case(result):
    texts = {text.get_text() for text in gc.plot_overview(result, genes=["Dl"]).findobj(Text)}
    assert texts & {"dl", "Dl"} == {"Dl"}
