import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist
from scipy.stats import ttest_rel

import genecourse as gc
from genecourse.simulation.profiles import build_profiles, load_paper_profiles
from genecourse.simulation.scenarios import Noise
from genecourse.studies.scenarios.jobs import (
    SCORE_COLUMNS,
    ScenarioPlan,
    compute_shape_classes,
    score_clustering,
)
from genecourse.studies.scenarios.summaries import compute_rates


@pytest.fixture(scope="module")
def study():
    return gc.study_scenarios(scenarios=range(1, 17), sets=3, default_sets=0, workers=1)


def test_scores_match_worked_example():
    # Groups: 0 rises, 1 is 0 plus an offset, 2 and 3 are constant, 4 has dissimilar replicates.
    rows = [[0, 1], [5, 6], [2, 2], [7, 7], [0, 1], [1, 0]]
    profiles = build_profiles(pd.DataFrame(rows, index=[0, 1, 2, 3, 4, 4]))
    clusters = [[0, 0, 0, 1, 2], [2, 2, 3, 0], [4, 4, 1], [3]]
    groups = np.concatenate(clusters)
    labels = np.repeat(range(4), list(map(len, clusters)))
    counts = score_clustering(groups, labels, profiles, compute_shape_classes(profiles))
    rates = compute_rates(pd.DataFrame([counts], columns=SCORE_COLUMNS)).iloc[0]
    assert rates.drop("adjusted_rand").to_dict() == pytest.approx(
        {
            "misclustering": (2 + 2 + 1) / 13,
            "misclustering_shape": (1 + 1 + 1) / 13,
            "clusters": 4,
            # 1 false negative among 5 constant genes, and 1 false positive among 8 others.
            "constant_accuracy": 11 / 13,
            "constant_sensitivity": 4 / 5,
            "constant_specificity": 7 / 8,
            "constant_false_positive_rate": 1 / 8,
            "dissimilar_accuracy": 12 / 13,
            "dissimilar_sensitivity": 1,
            "dissimilar_specificity": 10 / 11,
            "dissimilar_false_positive_rate": 1 / 11,
        }
    )


@pytest.mark.parametrize("scenario", ["S3", "S14"])
def test_runs_match_scipy_on_same_data_set(study, scenario):
    course, groups, _ = ScenarioPlan(
        0, load_paper_profiles(), Noise(), (), (), {}
    ).simulate_dataset(scenario, 2)
    values = course.values
    slopes = np.diff(values.reshape(-1, 3, 4)) / np.diff(course.design.times[:4])
    level, slope = pdist(values, "sqeuclidean"), pdist(slopes.reshape(-1, 9), "sqeuclidean")
    weights = (0, 0.25, 0.5, 0.75, 1)
    distances = [w * level / level.max() + (1 - w) * slope / slope.max() for w in weights]
    distances += [
        pdist(values, name) for name in ("euclidean", "chebyshev", "cityblock", "canberra")
    ]
    expected = []
    for condensed in [*distances, pdist(values, "minkowski", p=3)]:
        labels = fcluster(linkage(condensed, "ward"), 23, "maxclust")
        expected.append(len(groups) - pd.crosstab(groups, labels).max().sum())
    actual = study["runs"].query("scenario == @scenario and set == 2")
    assert actual["misclustered"].tolist() == expected


def test_summary_tables_are_consistent_with_runs(study):
    table = study["runs"].query("method == 'cgr w=0'")
    rates = (table["misclustered"] / table["genes"]).to_numpy().reshape(16, 3)
    query = "method == 'cgr w=0' and measure == 'misclustering'"
    means, errors = rates.mean(axis=1), rates.std(axis=1, ddof=1) / np.sqrt(3)
    np.testing.assert_allclose(study["summary"].query(query)[["mean", "se"]].T, [means, errors])
    np.testing.assert_allclose(
        study["overall"].query(query)[["mean", "se", "lowest", "highest"]].iloc[0],
        [means.mean(), np.linalg.norm(errors) / 16, means.min(), means.max()],
    )
    tests = study["comparisons"].query(query).set_index("second")
    assert list(tests.index) == ["US", "VS", "CL", "UT"]
    for axis, level in enumerate(["UT", "US", "VS", "CL"]):
        first, second = np.moveaxis(means.reshape(2, 2, 2, 2), axis, 0).reshape(2, 8)
        assert tests.loc[level, ["t", "p"]].tolist() == pytest.approx(ttest_rel(second, first)[:2])
        assert tests.loc[level, "difference"] == pytest.approx(np.mean(second - first))


def test_validation_tables_match_saved_data_set(study):
    genes = study["scattered"]
    fit = gc.cgr(genes.filter(like="_rep"), [1, 2, 3, 4] * 3, np.repeat([1, 2, 3], 4))
    pd.testing.assert_frame_equal(study["validation"], fit.validation())
    for k in (23, 24, 25):
        assert gc.adjusted_rand(fit.cut(k), genes[f"k{k}"]) == 1
        cut = study["cuts"].query("k == @k").set_index(["cluster", "group"])["genes"]
        assert cut.to_dict() == genes.groupby([f"k{k}", "group"]).size().to_dict()
    sufficient_k = study["choices"]["all_groups_found"][0]
    majorities = [
        set(pd.crosstab(genes["group"], fit.cut(k)).idxmax())
        for k in (sufficient_k - 1, sufficient_k)
    ]
    assert [set(range(1, 20)) <= groups for groups in majorities] == [False, True]


def test_user_methods_and_default_analysis_receive_same_data_sets():
    def cluster_by_level(course, k, seed):
        labels = gc.cgr(course, w=1).cut(k)
        course.values[:] = seed  # Must not affect the next method.
        return [f"cluster {label}" for label in labels]

    methods = ["cgr", "default", cluster_by_level, {"duplicate": cluster_by_level}]
    study = gc.study_scenarios(
        scenarios=1, sets=2, default_sets=1, methods=methods, weights=[1], workers=1
    )
    errors = study["runs"].groupby("method")["misclustered"].agg(list)
    assert errors["cluster_by_level"] == errors["duplicate"] == errors["cgr w=1"] != [0, 0]
    first = study["runs"].query("set == 1").set_index("method")
    assert first["clusters"]["default, all genes"] == 23
    assert first["constant_found"]["default"] > 70
    assert "ran on 1 of each scenario's 2 data sets" in study.notes[-1]


def test_user_profiles_need_no_constant_or_dissimilar_groups():
    profiles = pd.DataFrame([[0, 4, 8], [8, 4, 0]], index=["up", "down"], columns=[0, 1, 24])
    study = gc.study_scenarios(
        scenarios=[2, 10], sets=2, methods="cgr", profiles=profiles, workers=1
    )
    means = study["overall"].groupby("measure")["mean"].max()
    assert means["misclustering"] == 0
    assert np.isnan(means["constant_sensitivity"])
    assert list(study.build_page().figures) == [
        "methods",
        "scattered",
        "validation",
        "cut-2",
        "cut-3",
        "cut-4",
    ]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sets": 0}, gc.OptionError, "sets"),
        ({"sets": 10**12}, gc.TooLargeError, "Reduce sets"),
        ({"weights": [2]}, gc.OptionError, "w must"),
        ({"methods": "kmeans"}, gc.OptionError, "among cgr"),
        ({"methods": "absent_module:f"}, gc.OptionError, "cannot be imported"),
        ({"methods": {"maximum": len}}, gc.OptionError, "already in use"),
        ({"methods": []}, gc.OptionError, "no jobs"),
        ({"methods": lambda course, k: [1, 2]}, gc.InputError, "each of the 460 genes"),
        ({"methods": {"custom": lambda course: 0}}, gc.InputError, '"custom" failed: TypeError'),
        ({"profiles": [[1, 2]]}, gc.InputError, "at least 2 groups"),
    ],
)
def test_invalid_option_error_identifies_cause(options, error, message):
    with pytest.raises(error, match=message):
        gc.study_scenarios(**{"scenarios": 1, "sets": 1, "workers": 1, **options})
