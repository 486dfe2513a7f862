import numpy as np
import pytest

import genecourse as gc


def impute_brute_force(values, k, weighted=True, complete_donors=True):
    """Apply the formula of de Brevern et al. (2004) to each missing value in turn."""
    imputed, missing = values.copy(), np.isnan(values)
    for gene, sample in np.argwhere(missing):
        donors = values[~missing.any(axis=1) if complete_donors else ~missing[:, sample]]
        squared_differences, observed_count = (donors - values[gene]) ** 2, (~missing[gene]).sum()
        usable = 2 * (~np.isnan(squared_differences)).sum(axis=1) >= observed_count
        distances = np.sqrt(np.nanmean(squared_differences[usable], axis=1))
        nearest = np.argsort(distances)[:k]
        weights = 1 / distances[nearest] if weighted else None
        imputed[gene, sample] = np.average(donors[usable][nearest, sample], weights=weights)
    return imputed


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize(
    ("gene_count", "sample_count", "k"), [(60, 5, 1), (400, 20, 15), (5000, 3, 40)]
)
def test_knn_matches_brute_force(simulate_table, gene_count, sample_count, k, weighted):
    values = simulate_table(gene_count, sample_count, 0.03)[1]
    imputed = gc.impute(values, "knn", k=k, weighted=weighted)
    np.testing.assert_allclose(imputed, impute_brute_force(values, k, weighted), atol=1e-12)


def test_knn_matches_brute_force_with_many_tile_groups(simulate_table):
    values = simulate_table(70_000, 4)[0]
    values[np.arange(40), np.arange(40) % 4] = np.nan
    np.testing.assert_allclose(
        gc.impute(values, "knn", k=5), impute_brute_force(values, 5), atol=1e-12
    )


@pytest.mark.parametrize("complete_count", [0, 3])
def test_incomplete_genes_are_donors_when_few_are_complete(simulate_table, complete_count):
    truth, values = simulate_table(200, 8, 0.15)
    values[np.arange(200), np.arange(200) % 8] = np.nan
    values[:complete_count] = truth[:complete_count]
    completion = gc.complete(values, "knn", k=6)
    np.testing.assert_allclose(
        completion.values, impute_brute_force(values, 6, complete_donors=False), atol=1e-12
    )
    assert "Few genes are complete" in completion.notes[0]


def test_neighbours_at_distance_zero_have_all_the_weight():
    values = [[1, 2, np.nan], [1, 2, 4], [1, 2, 6], [1, 2.001, 100]]
    assert gc.impute(values, "knn", k=3)[0, 2] == 5


def test_sample_mean_is_used_without_neighbours():
    values = [[1, np.nan], [np.nan, 2], [np.nan, 4]]
    assert gc.impute(values, "knn", k=500).tolist() == [[1, 3], [1, 2], [1, 4]]


def test_selected_k_matches_brute_force(simulate_table):
    truth, values = simulate_table(130, 4, 0.02)
    donors, errors = truth[~np.isnan(values).any(axis=1)], np.zeros(100)
    for gene, sample in np.ndindex(donors.shape):
        others = np.delete(donors, gene, axis=0)
        distances = np.linalg.norm(np.delete(others - donors[gene], sample, axis=1), axis=1)
        nearest = np.argsort(distances)[:100]
        weights = 1 / distances[nearest]
        estimates = (weights * others[nearest, sample]).cumsum() / weights.cumsum()
        errors += (estimates - donors[gene, sample]) ** 2
    completion = gc.complete(values, "knn")
    assert completion.settings["k"] == errors.argmin() + 1
    np.testing.assert_allclose(
        completion.values, impute_brute_force(values, errors.argmin() + 1), atol=1e-12
    )
