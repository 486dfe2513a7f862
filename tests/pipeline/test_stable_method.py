"""Method "stable": its clusters, tree and confidence."""

import numpy as np
import pandas as pd
import pytest
from planted import COURSE, DESIGN, PLAN, RESPONDERS, build_course, mask_values, score_recovery

import genecourse as gc
from genecourse.clustering.assignment import compute_points
from genecourse.hierarchy.partitions import adjusted_rand, cut_tree, misclustering
from genecourse.simulation.experiments import measure, plan_experiment


def embed_rows(result, rows):
    return compute_points(result.values, result.embedding, rows)


@pytest.mark.parametrize("counts", [False, True])
def test_planted_groups_and_flat_and_discordant_genes_are_recovered(counts):
    result = gc.cluster(measure(PLAN, seed=1, counts=counts).course)
    status = result.genes["status"]
    assert result.settings["values"] == ("counts" if counts else "log")
    assert result.choice["clear"]
    assert score_recovery(result) > 0.98
    assert np.mean(status[PLAN.groups == 0] == "flat") > 0.95
    assert np.mean(status[PLAN.groups < 0] == "discordant") >= 0.9
    assert np.mean(status[PLAN.groups >= 0] == "discordant") < 0.01
    assert np.mean(result.genes["confidence"][RESPONDERS] >= 0.9) > 0.9


def test_tree_cut_gives_clusters_and_other_genes_get_nearest_cluster(result):
    assert adjusted_rand(cut_tree(result.tree, result.k), result.labels[result.rows]) == 1
    points = embed_rows(result, np.arange(len(result.genes)))
    means = np.array([points[result.labels == label + 1].mean(0) for label in range(result.k)])
    nearest = np.square(points[:, None] - means).sum(axis=2).argmin(axis=1) + 1
    assert result.genes["nearest_cluster"].tolist() == nearest.tolist()
    assert result.genes["confidence"].notna().tolist() == (result.labels > 0).tolist()


def test_doubling_a_response_adds_a_constant_step_to_its_point():
    values = COURSE.values.copy()
    values[:4] = 8 + np.outer([4, 8, 16, 32], DESIGN.times > 2)
    points = embed_rows(gc.cluster(build_course(values), values="log"), np.arange(4))
    steps = np.diff(points, axis=0)
    np.testing.assert_allclose(np.linalg.norm(steps - steps[-1], axis=1), 0, atol=0.01)


def test_input_order_threads_and_seed_do_not_change_clusters():
    frame = pd.DataFrame(
        mask_values(measure(PLAN, 0.9).course.values, 0.02), columns=DESIGN.samples
    )
    first = gc.cluster(build_course(frame), threads=1)
    rng = np.random.default_rng(0)
    rows, columns = rng.permutation(len(frame)), rng.permutation(18)
    shuffled = gc.cluster(build_course(frame.iloc[rows, columns], columns), threads=3)
    assert shuffled.genes.equals(first.genes.iloc[rows].reset_index(drop=True))
    assert shuffled.clusters.equals(first.clusters)
    reseeded = gc.cluster(build_course(frame), seed=5)
    assert (reseeded.labels == first.labels).all()
    assert not reseeded.genes["confidence"].equals(first.genes["confidence"])


def test_continuum_clusters_are_stable_and_tighter_than_ward():
    rng = np.random.default_rng(0)
    values = 8 + np.tile(rng.normal(size=(1500, 6)).cumsum(axis=1), 3)
    values += rng.normal(0, 0.2, values.shape)
    first, second = (
        gc.cluster(build_course(table), k=7) for table in (values, mask_values(values, 0.005))
    )
    assert not first.choice["clear"]
    assert adjusted_rand(first.labels, second.labels) > 0.9
    points = pd.DataFrame(embed_rows(first, first.rows))
    refined_squares, ward_squares = (
        np.square(points - points.groupby(labels).transform("mean")).to_numpy().sum()
        for labels in (first.labels[first.rows], gc.hclust(points).cut(7))
    )
    assert refined_squares < 0.95 * ward_squares


def test_groups_of_two_genes_are_recovered():
    course, truth = gc.simulate("S4")
    result = gc.cluster(course, k=23, keep_all=True, scale="none")
    assert misclustering(truth["group"], result.labels) == 0
    assert result.clusters["size"].min() == 2


def test_confidence_predicts_independent_repeat():
    plan = plan_experiment(8, seed=3, sizes=(50, 100))
    first, second = (gc.cluster(measure(plan, 0.9, seed).course, k=8) for seed in (1, 2))
    table = pd.crosstab(first.labels, second.labels).drop(columns=0)
    same_cluster = table.idxmax(axis=1)[first.labels].to_numpy() == second.labels
    confidence = first.genes["confidence"]
    assert same_cluster[confidence >= 0.9].mean() > 0.9 > same_cluster[confidence < 0.6].mean()


def test_decisive_imputed_cell_lowers_confidence():
    rng = np.random.default_rng(0)
    shapes = np.array([[0, 3, 3, 3, 0, 0], [0, 3, 3, 3, 0, 4.0]])
    values = 8 + np.tile(np.repeat(shapes, 150, axis=0), 3) + rng.normal(0, 0.2, (300, 18))
    values[:10, [5, 11, 17]] = np.nan
    confidence = gc.cluster(build_course(values), k=2).genes["confidence"]
    assert confidence[:10].mean() < 0.85 < confidence[10:].min()
