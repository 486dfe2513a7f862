import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import genecourse as gc
from genecourse.simulation.profiles import build_profiles, load_paper_profiles
from genecourse.simulation.scenarios import SCENARIOS, find_scenario


def test_scenario_names_and_codes_match_paper(data_directory):
    table = pd.read_csv(data_directory / "misclustering.tsv", sep="\t")
    assert [[s.name, s.code] for s in SCENARIOS] == table[["scenario", "code"]].values.tolist()
    assert {find_scenario(name).number for name in (24, "24", "s24", "us_h_vs_cl_et")} == {24}


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.code)
def test_group_sizes_and_times_match_scenario_code(scenario):
    course, truth = gc.simulate(scenario.code, seed=3)
    sizes = truth["group"].value_counts().sort_index().to_numpy()
    patterns, dissimilar, constant = sizes[:16], sizes[16:19], sizes[19:]
    size_balance, size, rate, constants, spacing = scenario.code.split("_")
    base_size, max_deviation = {"L": 20, "H": 50}[size], {"ES": 0, "US": 10}[size_balance]
    assert len(sizes) == 23
    assert np.abs(patterns - base_size).max() <= max_deviation
    assert (np.ptp(patterns) > 0) == (size_balance == "US")
    assert np.abs(dissimilar * {"VL": 1, "VS": 10}[rate] - base_size).max() <= max_deviation
    assert (constant.sum() == sizes[:19].sum()) == (constants == "CL")
    assert constants == "CS" or np.ptp(constant) <= 1
    assert list(course.design.times[:4]) == {"ET": [1, 2, 3, 4], "UT": [1, 4, 16, 48]}[spacing]


def test_noise_is_bounded_random_walk_around_group_mean():
    course, truth = gc.simulate("S24", genes=5000)
    noise = course.values.reshape(-1, 3, 4) - load_paper_profiles().means[truth["group"] - 1]
    assert 0.84 < np.abs(noise[..., 0]).max() <= 0.85
    assert 0.34 < np.abs(np.diff(noise)).max() <= 0.35


@pytest.mark.parametrize("genes", [23, 24, 100, 12_345])
def test_rescaling_gene_count_keeps_all_groups(genes):
    course, truth = gc.simulate(24, genes=genes)
    assert course.values.shape == (genes, 12)
    assert truth["group"].nunique() == 23


def test_seed_determines_values():
    first, repeated, other = (gc.simulate(1, seed).course.values for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_simulate_does_not_import_readers():
    script = "import sys, genecourse as gc; gc.simulate(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "genecourse.simulation.profiles" in modules
    assert "genecourse.readers" not in modules


def test_scattered_constants_cover_value_range():
    course, truth = gc.simulate(24, scatter_constants=True)
    levels = course.values[truth["kind"] == "constant"].mean(axis=1)
    assert np.histogram(levels, bins=9, range=(2, 11))[0].min() > 50


@pytest.mark.parametrize(
    "options",
    [
        {"scenario": "S33"},
        {"genes": 5},
        {"seed": -1},
        {"noise": -1},
        {"sizes": 0},
        {"times": [1, 1, 2, 3]},
    ],
)
def test_invalid_option_error_names_option(options):
    with pytest.raises(gc.OptionError, match=next(iter(options))):
        gc.simulate(**{"scenario": 1, **options})


def test_noise_scales_random_walk_and_sd_adds_errors():
    options = {"profiles": [[0, 0, 0, 0, 0]], "sizes": 4000}
    walk = gc.simulate(noise=2, **options).course.values.reshape(-1, 3, 5)
    assert 1.69 < np.abs(walk[..., 0]).max() <= 1.7
    assert 0.69 < np.abs(np.diff(walk)).max() <= 0.7
    errors = gc.simulate(noise=0, sd=0.5, **options).course.values
    np.testing.assert_allclose(np.cov(errors.T), 0.25 * np.eye(15), atol=0.02)


def test_group_kinds_are_inferred_from_means():
    means, kinds, *_ = load_paper_profiles()
    table = pd.DataFrame(means.reshape(-1, 4), index=np.repeat(range(23), 3))
    assert build_profiles(table).kinds.tolist() == kinds.tolist()


@pytest.mark.parametrize(
    ("profiles", "message"),
    [
        ([[1, np.nan]], 'group "1" has a missing value'),
        ([[1], [2]], "at least 2 time points"),
        (pd.DataFrame(np.eye(5), index=list("aaabb")), 'Group "b" has 2 rows'),
        (pd.DataFrame({"kind": ["odd"], 0: [1], 1: [2]}), 'got "odd"'),
    ],
)
def test_invalid_profiles_error_identifies_cause(profiles, message):
    with pytest.raises(gc.InputError, match=message):
        gc.simulate(profiles=profiles)
