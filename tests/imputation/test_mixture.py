import numpy as np
import pandas as pd
import pytest

import genecourse as gc
from genecourse.imputation import mixture


def compute_coverage(completion, truth):
    lower, upper = completion.interval(0.9)
    return ((lower <= truth) & (truth <= upper))[completion.filled].mean()


@pytest.mark.parametrize(
    ("gene_count", "sample_count", "missing_rate"), [(1500, 8, 0.03), (1500, 14, 0.3)]
)
def test_mixture_outperforms_other_methods_on_grouped_genes(
    simulate_table, compute_rmse, gene_count, sample_count, missing_rate
):
    truth, values = simulate_table(gene_count, sample_count, missing_rate)
    best_other_rmse = min(
        compute_rmse(gc.impute(values, method), truth, values) for method in ("knn", "bpca")
    )
    assert compute_rmse(gc.impute(values), truth, values) < best_other_rmse


def test_gaussian_data_give_near_optimal_means_and_calibrated_errors(compute_rmse):
    rng = np.random.default_rng(0)
    covariance = 0.8 ** np.abs(np.subtract.outer(range(8), range(8)))
    truth = rng.multivariate_normal(np.zeros(8), covariance, 3000)
    values = np.where(rng.random(truth.shape) < 0.15, np.nan, truth)
    precision = np.linalg.inv(covariance)
    expected_means, expected_errors = values.copy(), np.zeros(truth.shape)
    for gene, missing in enumerate(np.isnan(values)):
        conditional_covariance = np.linalg.inv(precision[missing][:, missing])
        expected_means[gene, missing] = (
            -conditional_covariance @ precision[missing][:, ~missing] @ values[gene, ~missing]
        )
        expected_errors[gene, missing] = np.sqrt(np.diag(conditional_covariance))
    completion = gc.complete(values)
    baseline_rmse = compute_rmse(expected_means, truth, values)
    assert compute_rmse(completion.values, truth, values) < 1.02 * baseline_rmse
    ratios = completion.standard_errors[completion.filled] / expected_errors[completion.filled]
    assert np.median(ratios) == pytest.approx(1, abs=0.1)
    assert not completion.standard_errors[~completion.filled].any()
    assert 0.87 < compute_coverage(completion, truth) < 0.93


@pytest.mark.parametrize(
    ("gene_count", "sample_count", "missing_rate"),
    [(50, 80, 0.1), (40, 420, 0.02), (800, 90, 0.02), (150, 100, 0.7)],
)
def test_wide_and_sparse_tables_are_imputed_accurately(
    simulate_table, compute_rmse, gene_count, sample_count, missing_rate
):
    truth, values = simulate_table(gene_count, sample_count, missing_rate)
    completion = gc.complete(values)
    assert compute_rmse(completion.values, truth, values) < 0.5 * truth.std()
    assert compute_coverage(completion, truth) > 0.8


def test_collinear_and_constant_columns_are_imputed_exactly(simulate_table):
    truth = simulate_table(800, 5)[0]
    truth = np.column_stack([truth, truth[:, 0], truth[:, 1] - 2 * truth[:, 2], np.full(800, 3.0)])
    values = truth.copy()
    values[np.arange(90), 5 + np.arange(90) % 3] = np.nan
    np.testing.assert_allclose(gc.impute(values), truth, atol=0.05)


def test_duplicate_columns_do_not_reduce_accuracy(simulate_table, compute_rmse):
    truth, values = simulate_table(800)
    imputed = gc.impute(np.column_stack([values, values[:, :3]]))
    np.testing.assert_allclose(imputed[:, 8:], imputed[:, :3], atol=1e-3)
    baseline_rmse = compute_rmse(gc.impute(values), truth, values)
    assert compute_rmse(imputed[:, :8], truth, values) < 1.1 * baseline_rmse


@pytest.mark.parametrize("zero_fraction", [0.25, 0.9])
def test_counts_with_thousands_of_zero_rows_are_imputed_accurately(zero_fraction):
    rng = np.random.default_rng(0)
    means = rng.lognormal(4, 2.5, (15_000, 1)) * (rng.random((15_000, 1)) > zero_fraction)
    counts = rng.poisson(means, (15_000, 20))
    completion = gc.complete(np.where(rng.random(counts.shape) < 0.03, np.nan, counts))
    assert np.isfinite(completion.standard_errors).all()
    assert not completion.settings["censored"]
    assert completion.values[means[:, 0] == 0].max() < 0.5
    np.testing.assert_allclose(
        completion.values[means[:, 0] > 1000], counts[means[:, 0] > 1000], 0.3
    )


def test_zero_rows_do_not_bias_other_genes(simulate_table, compute_rmse):
    truth, values = simulate_table(500, 16)
    zero_rows = np.where(np.random.default_rng(0).random((5000, 16)) < 0.1, np.nan, 0)
    imputed = gc.impute(np.vstack([values, zero_rows]))[:500]
    baseline_rmse = compute_rmse(gc.impute(values), truth, values)
    assert compute_rmse(imputed, truth, values) < 1.05 * baseline_rmse


def test_missing_replicate_is_imputed_from_the_other(simulate_table, compute_rmse):
    noise = np.random.default_rng(1).normal(0, 0.1, (600, 12))
    truth = np.tile(simulate_table(600, 6)[0], 2) + noise
    values = truth.copy()
    values[:100, :6] = values[100:200, 6:] = np.nan
    assert compute_rmse(gc.impute(values), truth, values) < 0.17


def test_training_subsample_covers_a_nearly_empty_sample(simulate_table, compute_rmse, monkeypatch):
    truth, values = simulate_table(3000)
    values[3:, 0] = np.nan
    baseline_rmse = compute_rmse(gc.impute(values)[:, 1:], truth[:, 1:], values[:, 1:])
    monkeypatch.setattr(mixture, "_MAX_TRAINING_GENES", 1000)
    monkeypatch.setattr(mixture, "_CHUNK_CELLS", 4000)
    imputed = gc.impute(values)
    assert np.isfinite(imputed).all()
    assert compute_rmse(imputed[:, 1:], truth[:, 1:], values[:, 1:]) < 1.1 * baseline_rmse


def test_draws_match_standard_errors_and_correlate_replicates(simulate_table):
    noise = np.random.default_rng(1).normal(0, 0.05, (300, 8))
    truth = np.tile(simulate_table(300, 4)[0], 2) + noise
    values = truth.copy()
    values[:20, [0, 4]] = np.nan
    completion, rng = gc.complete(values), np.random.default_rng(2)
    deviations = np.zeros((300, *values.shape))
    deviations[:, completion.filled] = (
        completion.draw_cells(300, rng) - completion.values[completion.filled]
    )
    np.testing.assert_allclose(deviations.std(axis=0), completion.standard_errors, rtol=0.2)
    assert np.corrcoef(deviations[:, 0, 0], deviations[:, 0, 4])[0, 1] > 0.8
    np.testing.assert_array_equal(
        gc.complete(values[::-1, ::-1]).draw(5)[::-1, ::-1], completion.draw(5)
    )


def test_other_methods_have_no_intervals(simulate_table):
    completion = gc.complete(simulate_table()[1], "bpca")
    assert completion.standard_errors is None
    with pytest.raises(gc.OptionError, match="Intervals require method='mixture'"):
        completion.interval()


def test_leave_one_out_prediction_is_independent_of_training_order():
    """A log transform changes the row hashes, so `fit_mixture` can receive rows in any order."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 12)).cumsum(axis=1)
    values[rng.random(values.shape) < 0.05] = np.nan
    first, second = (mixture.fit_mixture(rows, None, None) for rows in (values, values[::-1]))
    np.testing.assert_array_equal(first.impute_rows(values), second.impute_rows(values))


def test_intensities_are_imputed_on_a_log_scale(simulate_table, compute_rmse):
    log_truth, log_values = simulate_table()
    completion = gc.complete(1000 * 2**log_values)
    assert completion.settings["log"]
    assert not gc.complete(log_values + 20).settings["log"]
    rmse = compute_rmse(np.log2(completion.values / 1000), log_truth, log_values)
    assert rmse < 1.05 * compute_rmse(gc.impute(log_values), log_truth, log_values)
    assert (completion.interval()[0] > 0).all()


@pytest.mark.parametrize("series_count", [1, 2])
def test_centring_on_observed_values_does_not_bias_towards_zero(
    simulate_table, compute_rmse, series_count
):
    truth, values = simulate_table(1500, 16, 0.03)
    means = np.repeat(
        np.nanmean(values.reshape(1500, series_count, -1), axis=2), 16 // series_count, axis=1
    )
    completion = gc.complete((values - means).round(2))
    baseline_rmse = compute_rmse(gc.impute(values), truth, values)
    assert compute_rmse(completion.values, truth - means, values) < 1.5 * baseline_rmse
    assert compute_coverage(completion, truth - means) > 0.85


def test_mixture_outperforms_knn_and_bpca_on_real_ratios(shared_directory, compute_rmse):
    path = shared_directory / "data" / "courses" / "eng2010_heat_shock.tsv"
    truth = pd.read_csv(path, sep="\t", index_col=0).dropna(axis=1, how="all").dropna().to_numpy()
    values = np.where(np.random.default_rng(7).random(truth.shape) < 0.04, np.nan, truth)
    completion = gc.complete(values)
    best_other_rmse = min(
        compute_rmse(gc.impute(values, method), truth, values) for method in ("knn", "bpca")
    )
    assert compute_rmse(completion.values, truth, values) < 0.95 * best_other_rmse
    assert 0.87 < compute_coverage(completion, truth) < 0.93
