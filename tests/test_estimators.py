import importlib
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import genecourse as gc
from genecourse.estimators import CourseClustering, GapImputer


@pytest.mark.parametrize(
    "estimator", [CourseClustering(), CourseClustering(method="cgr"), GapImputer()], ids=repr
)
def test_estimator_passes_scikit_learn_checks(estimator):
    check_results = check_estimator(estimator, on_skip=None)
    assert sum(check["status"] == "passed" for check in check_results) > 35


def test_pipeline_matches_impute_and_cluster(data_directory):
    course = gc.read(data_directory / "small_gaps.tsv")
    frame, design = course.table.to_frame(), course.design
    clustering = CourseClustering(
        5, times=design.times, replicates=design.replicates, keep_all=False
    )
    pipeline = make_pipeline(GapImputer("knn", k=7), clustering).set_output(transform="pandas")
    labels = pipeline.fit_predict(frame)
    imputed = gc.impute(frame, "knn", k=7)
    pd.testing.assert_frame_equal(pipeline[0].transform(frame), imputed)
    expected = gc.cluster(gc.TimeCourse(imputed, design.times, design.replicates), k=5)
    np.testing.assert_array_equal(labels + 1, expected.labels)
    assert clustering.result_.genes["gene"].tolist() == frame.index.tolist()


def test_every_gene_is_clustered_by_default(data_directory):
    course = gc.read(data_directory / "small.tsv")
    fitted = CourseClustering(4, times=course.design.times).fit(course.values)
    assert set(fitted.labels_) == {0, 1, 2, 3}
    assert ((fitted.confidence_ >= 0) & (fitted.confidence_ <= 1)).all()


def test_replicates_require_times():
    with pytest.raises(gc.InputError, match="require times"):
        CourseClustering(replicates="aabb").fit(np.eye(4))


def test_import_error_gives_the_scikit_learn_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.delitem(sys.modules, "genecourse.estimators")
    with pytest.raises(ImportError, match="pip install scikit-learn"):
        importlib.import_module("genecourse.estimators")


def test_profile_reference_and_period_select_what_is_clustered():
    values = np.random.default_rng(0).normal(8, 0.2, (300, 24))
    times, doses = np.tile(np.repeat([0, 6, 12, 18], 3), 2), np.repeat([0, 10], 12)
    values[:30, doses == 10] += 2
    values[30:60] += 2 * np.cos(2 * np.pi * times / 24)
    clustering = CourseClustering(1, times=times, conditions=doses, keep_all=False, reference=0)
    assert np.flatnonzero(clustering.fit_predict(values) == 0).tolist() == list(range(30))
    assert clustering.result_.gene_profiles.units.difference
    clustering.set_params(profile="time", period=24).fit(values)
    assert np.flatnonzero(clustering.labels_ == 0).tolist() == list(range(30, 60))
    assert set(clustering.result_.rhythms["period"]) == {24}
