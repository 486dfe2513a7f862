"""`gc.recut`: a new k, splits and merges."""

import numpy as np
import pandas as pd
import pytest

import genecourse as gc
from genecourse.hierarchy.partitions import adjusted_rand, cut_tree
from genecourse.simulation.experiments import measure, plan_experiment


@pytest.fixture(scope="module", params=["stable", "cgr"])
def result(request):
    course = measure(plan_experiment(6, seed=1, sizes=(15, 30)), noise=0.6).course
    course.values[::9, 3] = np.nan
    return gc.cluster(course, k=6, method=request.param, max_k=12)


def collect_member_sets(result):
    return {frozenset(np.flatnonzero(result.labels == label + 1)) for label in range(result.k)}


def test_new_k_cuts_same_tree_and_is_reversible(result, tmp_path):
    finer = gc.recut(result.save(tmp_path / "out"), 15)
    assert adjusted_rand(finer.labels[finer.rows], cut_tree(result.tree, 15)) == 1
    assert finer.validation["k"].tolist() == [*range(2, 13), 15]
    restored = gc.recut(finer, 6)
    assert restored.genes.equals(result.genes)
    assert restored.clusters.equals(result.clusters)
    pd.testing.assert_frame_equal(restored.validation[:-1], result.validation)


def test_split_changes_only_one_cluster(result):
    finer = gc.recut(result, split=2)
    (removed,) = collect_member_sets(result) - collect_member_sets(finer)
    first, second = collect_member_sets(finer) - collect_member_sets(result)
    assert removed == first | second == set(np.flatnonzero(result.labels == 2))
    assert collect_member_sets(gc.recut(finer, finer.k)) == collect_member_sets(finer)


def test_merge_changes_only_named_clusters(result):
    coarser = gc.recut(result, merge=[6, 1, 3])
    assert collect_member_sets(coarser) - collect_member_sets(result) == {
        frozenset(np.flatnonzero(np.isin(result.labels, [1, 3, 6])))
    }
    assert coarser.k == 4
    assert coarser.settings["recuts"] == [{"merge": [[1, 3, 6]]}]
    # Merging cannot lower confidence. With method "cgr" it is NaN, which compares as false.
    assert not (coarser.genes["confidence"] < result.genes["confidence"]).any()


def test_several_splits_or_merges_in_one_call(result):
    def find_new_clusters(**options):
        return collect_member_sets(gc.recut(result, **options)) - collect_member_sets(result)

    assert find_new_clusters(split=[5, 2]) == find_new_clusters(split=2) | find_new_clusters(
        split=5
    )
    assert find_new_clusters(merge=[[1, 6], [2, 3, 5]]) == find_new_clusters(
        merge=[1, 6]
    ) | find_new_clusters(merge=[2, 3, 5])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, gc.OptionError, "exactly one"),
        ({"k": 3, "split": 1}, gc.OptionError, "exactly one"),
        ({"k": 5000}, gc.InputError, "smaller k"),
        ({"split": 7}, gc.InputError, "no cluster 7"),
        ({"merge": [2, 2]}, gc.OptionError, "two different"),
        ({"merge": [[1, 2], [2, 3]]}, gc.OptionError, "in two of the groups"),
        ({"split": []}, gc.OptionError, "must be an integer"),
        ({"merge": "12"}, gc.OptionError, "must be an integer"),
    ],
)
def test_invalid_request_raises(result, options, error, message):
    with pytest.raises(error, match=message):
        gc.recut(result, **options)


def test_splitting_off_outliers_keeps_other_confidences():
    result = gc.cluster(measure(plan_experiment(3, seed=2, sizes=(100, 150))).course)
    finer, in_other_clusters = gc.recut(result, split=1), result.labels > 1
    assert finer.genes["confidence"][in_other_clusters].equals(
        result.genes["confidence"][in_other_clusters]
    )
    assert (finer.genes["confidence"] <= result.genes["confidence"])[result.rows].all()
