"""Imputed values are finite and near the observed range, even for pathological tables."""

import numpy as np
import pytest

import genecourse as gc
from genecourse.imputation import low_rank, mixture
from genecourse.imputation.api import fit_imputer
from genecourse.options import IMPUTATION_METHODS


def generate_pathological_table(seed):
    """Generate a table of random shape with up to three corruptions and non-random missingness."""
    rng = np.random.default_rng(seed)
    gene_count, sample_count = rng.choice([2, 3, 6, 15, 40, 300]), rng.choice([2, 3, 5, 12, 30, 80])
    values = rng.normal(size=(gene_count, 2)) @ rng.normal(size=(2, sample_count))
    values += rng.choice([0, 1e-7, 0.3]) * rng.normal(size=values.shape)
    affected = rng.random(values.shape) < rng.choice([0.003, 0.05, 0.6])
    corruptions = [
        lambda x: np.exp(x.clip(-9, 9) * rng.choice([1, 5])),
        lambda x: x.round(),
        lambda x: x + 1e12,
        lambda x: np.where(affected, 0, x),
        lambda x: np.where(affected, rng.choice([-9999, 1e9, 1e30]), x),
        lambda x: np.where(affected[:, :1], x[0], x),
        lambda x: np.where(affected[0], x[:, :1], x),
        lambda x: x * 10.0 ** rng.integers(-8, 9, sample_count),
        lambda x: x * 10.0 ** rng.integers(-8, 9, (gene_count, 1)),
        lambda x: x - x.mean(axis=1, keepdims=True),
    ]
    for index in rng.permutation(len(corruptions))[: rng.integers(4)]:
        values = corruptions[index](values)
    if rng.random() < 0.2:
        values = (
            values / (np.abs(values).max() or 1) * rng.choice([1e-310, 1e-200, 1e200, 1.79e308])
        )
    missing = rng.random(values.shape) < rng.choice([0.02, 0.3, 0.8])
    missing |= values.argsort(axis=0).argsort(axis=0) < gene_count * rng.choice([0, 0, 0.3])
    missing[0, 0], missing[-1, -1] = True, False
    return np.where(missing, np.nan, values)


def assert_within_bounds(completion, values):
    low, high = np.nanmin(values) / 4, np.nanmax(values) / 4  # Dividing by 4 prevents overflow.
    tables = [completion.values]
    if completion.standard_errors is not None:
        tables += [*completion.interval(0.999), completion.draw(0)]
        assert np.isfinite(completion.standard_errors).all()
        assert (completion.standard_errors >= 0).all()
    margin = (high - low) * 1.001 + 1e-12 * abs(high) + 1e-322
    for table in tables:
        cells = table[completion.filled] / 4
        assert ((low - margin <= cells) & (cells <= high + margin)).all()


@pytest.mark.parametrize(
    "options",
    [{"method": method} for method in IMPUTATION_METHODS if method != "zero"]
    + [{"censored": True}, {"log": True}, {"log": False}],
    ids=str,
)
def test_imputed_values_intervals_and_draws_are_bounded(options):
    for seed in range(30):
        values = generate_pathological_table(seed)
        assert_within_bounds(gc.complete(values, **options), values)


def test_overview_and_comparison_do_not_overflow(simulate_table):
    values = simulate_table(100)[1]
    unit = 1.7e308 / np.nanmax(np.abs(values))
    expected_fraction = gc.overview(values).low_quartile_fraction
    assert gc.overview(values * unit).low_quartile_fraction == expected_fraction
    large, unscaled = (gc.compare_imputers(values * magnitude, ["zero"]) for magnitude in (unit, 1))
    assert large.scores["rmse"].item() / unit == pytest.approx(unscaled.scores["rmse"].item(), 0.2)


@pytest.mark.parametrize("method", ["mixture", "knn", "bpca", "svd", "row-mean"])
@pytest.mark.parametrize("unit", [2.0**-1000, 2.0**1000])
def test_accuracy_is_independent_of_the_unit(simulate_table, compute_rmse, method, unit):
    truth, values = simulate_table(200)
    scaled = gc.impute(values * unit, method) / unit
    unscaled_rmse = compute_rmse(gc.impute(values, method), truth, values)
    assert compute_rmse(scaled, truth, values) == pytest.approx(unscaled_rmse, 0.05)


@pytest.mark.parametrize("training_count", [600, 100])
@pytest.mark.parametrize("outlier", [-9999, 1e9, 1e60])
def test_outlier_cell_does_not_bias_its_gene_or_sample(
    simulate_table, compute_rmse, monkeypatch, outlier, training_count
):
    monkeypatch.setattr(mixture, "_MAX_TRAINING_GENES", training_count)
    truth, values = simulate_table()
    corrupted = values.copy()
    corrupted[np.flatnonzero(np.isnan(values[:, 0]) & ~np.isnan(values[:, 1]))[:3], 1] = outlier
    baseline_rmse = compute_rmse(gc.impute(values), truth, values)
    assert compute_rmse(gc.impute(corrupted), truth, values) < 1.2 * baseline_rmse


def test_sample_in_another_unit_does_not_bias_the_others(simulate_table, compute_rmse):
    truth, values = simulate_table()
    units = np.r_[1e8, np.ones(7)]
    imputed = gc.impute(values * units, log=False) / units
    baseline_rmse = compute_rmse(gc.impute(values), truth, values)
    assert compute_rmse(imputed, truth, values) < 1.05 * baseline_rmse


@pytest.mark.parametrize("magnitude", [1e3, 1e40])
def test_new_gene_outside_the_training_range_is_imputed_at_its_level(magnitude):
    rng = np.random.default_rng(0)
    imputer = fit_imputer(rng.normal(size=(300, 1)) + rng.normal(0, 0.1, (300, 6)))
    imputed = imputer.complete([[magnitude] * 5 + [np.nan]]).values
    assert imputed[0, -1] == pytest.approx(magnitude, 0.2)


def test_excessive_magnitude_error_names_the_row_and_column(simulate_table):
    values = simulate_table()[1]
    values[4, 2] = 1e300
    with pytest.raises(gc.InputError, match=r"Row 5, column 3 .* 1e\+300"):
        gc.impute(values)


def test_non_finite_model_output_raises_despite_the_bounds(simulate_table, monkeypatch):
    def impute_infinity(self, rows):
        return np.full(np.isnan(rows).sum(), np.inf), None

    monkeypatch.setattr(low_rank.LowRankModel, "impute_rows", impute_infinity)
    with pytest.raises(FloatingPointError):
        gc.impute(simulate_table(30)[1], "bpca")


def test_values_with_minimum_zero_are_imputed_non_negative(simulate_table):
    assert gc.impute(simulate_table()[1].clip(0), log=False).min() == 0
