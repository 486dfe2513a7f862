import numpy as np
import pytest

import genecourse as gc


def simulate_rank_two(noise_sd):
    rng = np.random.default_rng(0)
    axes = rng.normal(size=(2, 10))
    truth = rng.normal(size=(1000, 2)) @ axes + rng.normal(0, noise_sd, (1000, 10))
    return axes, truth, np.where(rng.random(truth.shape) < 0.1, np.nan, truth)


@pytest.mark.parametrize("method", ["svd", "bpca"])
def test_exact_low_rank_table_is_recovered(method, compute_rmse):
    _, truth, values = simulate_rank_two(0)
    assert compute_rmse(gc.impute(values, method, rank=2), truth, values) < 0.01


def test_bpca_selects_the_rank_and_approaches_the_conditional_mean(compute_rmse):
    axes, truth, values = simulate_rank_two(0.5)
    covariance, conditional_means = axes.T @ axes + 0.25 * np.eye(10), values.copy()
    for row, observed in zip(conditional_means, ~np.isnan(values), strict=True):
        row[~observed] = covariance[~observed][:, observed] @ np.linalg.solve(
            covariance[observed][:, observed], row[observed]
        )
    baseline_rmse = compute_rmse(conditional_means, truth, values)
    assert compute_rmse(gc.impute(values, "bpca"), truth, values) < 1.01 * baseline_rmse


def test_svd_is_bounded_when_a_gene_lacks_the_samples_of_an_eigengene():
    rng = np.random.default_rng(0)
    values = np.repeat(rng.normal(size=(500, 2)), 5, axis=1) + rng.normal(0, 0.2, (500, 10))
    values[:100, :5] = np.nan
    assert np.abs(gc.impute(values, "svd")[:100, :5]).max() < 2


def test_rank_equal_to_the_sample_count_raises():
    with pytest.raises(gc.InputError, match="less than the 10 samples"):
        gc.impute(simulate_rank_two(1)[2], "svd", rank=10)
