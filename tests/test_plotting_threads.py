"""Check that drawing leaves matplotlib's global state alone."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib

import genecourse as gc
from genecourse.plotting.canvas import use_figure_style


def test_concurrent_drawing_gives_identical_files_and_restores_settings(tmp_path):
    result = gc.cluster(gc.TimeCourse([[0, 1], [0, 2], [9, 1], [9, 0]], [0, 6]), k=2, method="cgr")
    expected = [path.read_bytes() for path in gc.save_figures(result, tmp_path / "serial")]
    settings, filters = matplotlib.rcParams.copy(), list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(lambda name: gc.save_figures(result, tmp_path / name), "abc"))
    assert dict.__eq__(matplotlib.rcParams.copy(), settings)
    assert warnings.filters == filters
    for paths in outputs:
        assert [path.read_bytes() for path in paths] == expected


def test_setting_changed_during_drawing_is_kept():
    with matplotlib.rc_context():
        with use_figure_style():
            matplotlib.rcParams["lines.markersize"] = 17
        assert matplotlib.rcParams["lines.markersize"] == 17
