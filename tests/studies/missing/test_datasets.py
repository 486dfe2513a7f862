from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import genecourse as gc
from genecourse.studies.missing.datasets import iterate_closest_tuples


def find_tuples_exhaustively(values, t):
    remaining = set(range(len(values)))
    while len(remaining) >= t:
        best = min(
            combinations(sorted(remaining), t), key=lambda rows: pdist(values[list(rows)]).sum()
        )
        remaining -= set(best)
        yield list(best)


def test_reference_set_notes_count_exclusions():
    rows = [[1, 2, np.nan], [2, np.nan, np.nan], [3, 5, 4], [7, 7, 7]]
    frame = pd.DataFrame(rows, index=list("abcd"), columns=list("xyz"))
    assert list(gc.reference_set(frame).genes) == ["c"]
    relaxed = gc.reference_set(frame, max_sample_gaps=1)
    assert relaxed.to_frame().to_dict("index") == {"a": {"x": 1, "y": 2}, "c": {"x": 3, "y": 5}}
    assert "with missing values: 1; constant genes: 1; samples" in relaxed.notes[0]
    with pytest.raises(gc.InputError, match="at least 2 usable samples"):
        gc.reference_set(frame, max_sample_gaps=0)


def test_gasch_reference_set_sizes_match_paper(shared_directory):
    frame = pd.read_csv(shared_directory / "data/courses/gasch2000.tsv.gz", sep="\t", index_col=0)
    heat, peroxide = gc.reference_set(frame.iloc[:, :8]), gc.reference_set(frame.iloc[:, 35:45])
    assert (heat.values.shape, peroxide.values.shape) == ((3643, 8), (5007, 10))
    assert gc.reference_set(frame, max_sample_gaps=80).values.shape == (5191, 71)
    assert [len(gc.representative_subset(table, 7)) for table in (heat, peroxide)] == [523, 717]


def test_closest_pairs_match_exhaustive_search():
    values = np.random.default_rng(0).normal(size=(31, 4))
    actual = [members.tolist() for members in iterate_closest_tuples(values, 2)]
    assert actual == list(find_tuples_exhaustively(values, 2))


@pytest.mark.parametrize("t", [3, 4])
def test_larger_tuples_approximate_exhaustive_search(t):
    values = np.random.default_rng(t).normal(size=(17, 4))
    actual, expected = (
        list(iterate_closest_tuples(values, t)),
        list(find_tuples_exhaustively(values, t)),
    )
    assert len(np.unique(actual)) == 17 // t * t
    assert actual[0].tolist() == expected[0]
    totals = [sum(pdist(values[rows]).sum() for rows in tuples) for tuples in (actual, expected)]
    assert totals[0] < 1.05 * totals[1]


@pytest.mark.parametrize("t", range(2, 8))
def test_subset_keeps_central_genes_and_remainder(t):
    rng = np.random.default_rng(t)
    groups = rng.normal(0, 100, (9, 1, 3)) + rng.normal(size=(9, t, 3))
    distances = np.linalg.norm(groups - groups.mean(axis=1, keepdims=True), axis=2)
    central_rows = np.arange(9) * t + distances.round(9).argmin(axis=1)
    values = np.vstack([groups.reshape(-1, 3), [[1e4, 0, 0]]])
    assert gc.representative_subset(values, t).tolist() == [*central_rows, 9 * t]


def test_subset_handles_duplicate_genes_and_small_tables():
    assert len(gc.representative_subset(np.ones((100, 2)), 7)) == 14 + 2
    assert gc.representative_subset([[1, 2], [3, 4]], 3).tolist() == [0, 1]
    with pytest.raises(gc.InputError, match="reference_set"):
        gc.representative_subset([[1, np.nan]], 2)


@pytest.mark.parametrize(("rate", "genes"), [(0.001, 1), (0.05, 10), (1, 200)])
@pytest.mark.parametrize("per_gene", [1, 3])
def test_hide_values_masks_per_gene_values_in_fraction_of_genes(rate, genes, per_gene):
    values = np.random.default_rng(0).normal(size=(200, 5))
    masked = gc.hide_values(values, rate, per_gene=per_gene)
    is_missing = np.isnan(masked)
    assert sorted(is_missing.sum(axis=1)) == [0] * (200 - genes) + [per_gene] * genes
    assert np.array_equal(masked[~is_missing], values[~is_missing])
    assert not np.isnan(values).any()


def test_hide_values_masks_uniformly_among_allowed_cells():
    values = np.random.default_rng(0).normal(size=(4000, 4))
    assert np.isnan(gc.hide_values(values, 1)).sum(axis=0).min() > 920
    extreme = np.abs(values) > 1.5
    is_missing = np.isnan(gc.hide_values(values, 0.5, per_gene=2, among=extreme))
    assert not is_missing[~extreme].any()
    assert is_missing.any(axis=1).sum() == round(extreme.any(axis=1).sum() / 2)


def test_knn_errors_match_naive_implementation():
    values = np.random.default_rng(0).normal(size=(25, 4))
    errors = []
    for gene, sample in np.ndindex(values.shape):
        others = np.delete(values, gene, axis=0)
        distances = np.linalg.norm(np.delete(others - values[gene], sample, axis=1), axis=1)
        neighbours = distances.argsort()
        weights = 1 / distances[neighbours]
        predictions = np.cumsum(weights * others[neighbours, sample]) / np.cumsum(weights)
        errors.append(predictions - values[gene, sample])
    table, rmse = gc.knn_errors(values), np.sqrt(np.mean(np.square(errors), axis=0))
    assert table["k"].tolist() == list(range(1, 25))
    np.testing.assert_allclose(table["rmse"], rmse)
    np.testing.assert_allclose(table["nrmse"], rmse / values.std())
    np.testing.assert_allclose(table["mae"], np.abs(errors).mean(axis=0))
    np.testing.assert_allclose(table["rmse_se"], np.square(errors).std(axis=0, ddof=1) / 20 / rmse)
