import numpy as np
import pytest


@pytest.fixture(scope="session")
def log_ratios():
    """Log ratios of 120 genes in 5 noisy groups, at 3 time points × 2 replicates."""
    rng = np.random.default_rng(5)
    return np.tile(rng.normal(0, 1.2, (5, 3)), (24, 2)) + rng.normal(0, 0.4, (120, 6))
