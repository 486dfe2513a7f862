import numpy as np
import pytest


@pytest.fixture(scope="session")
def simulate_table():
    """Return a function that simulates (truth, truth with missing values).

    The genes form four groups, each with a rank-2 covariance plus noise.
    """

    def simulate_groups(gene_count=600, sample_count=8, missing_rate=0.08, seed=0):
        rng = np.random.default_rng(seed)
        groups = rng.integers(4, size=gene_count)
        axes, means = rng.normal(size=(4, 2, sample_count)), rng.normal(size=(4, sample_count))
        scores = rng.normal(size=(gene_count, 2))
        truth = means[groups] + np.einsum("nk,nkd->nd", scores, axes[groups])
        truth += rng.normal(0, 0.3, truth.shape)
        missing = rng.random(truth.shape) < missing_rate
        return truth, np.where(missing & ~missing.all(axis=1, keepdims=True), np.nan, truth)

    return simulate_groups


@pytest.fixture(scope="session")
def compute_rmse():
    """Return a function that computes the RMSE of `imputed` on the missing cells of `values`."""
    return lambda imputed, truth, values: np.sqrt(np.mean((imputed - truth)[np.isnan(values)] ** 2))
