"""Summary tables of the missing-values study: the paper's tables, with standard errors."""

import numpy as np
import pandas as pd

from genecourse.studies.missing.jobs import KNN_OFFSETS, NO_IMPUTATION, SCORE_COLUMNS

_SETTING_COLUMNS = ["pattern", "share", "clusterer", "treatment"]
_GROUP_COLUMNS = [*_SETTING_COLUMNS, "measure"]
_BASELINES = (NO_IMPUTATION, "zero", "knn")
_BIN_EDGES = [step / 10 for step in range(11)]


def summarise_by_rate(runs: pd.DataFrame) -> pd.DataFrame:
    """Compute each score's mean and standard error at each rate: the paper's Figure 3."""
    return _aggregate_runs(_melt_scores(runs), _GROUP_COLUMNS, "value")


def summarise_over_rates(runs: pd.DataFrame) -> pd.DataFrame:
    """Average each score over the rates: the paper's Table 2."""
    return _pool_rates(summarise_by_rate(runs), _GROUP_COLUMNS)


def compare_treatments(runs: pd.DataFrame) -> pd.DataFrame:
    """Compare each treatment with no imputation, zero and kNN, paired by run.

    `better` is the paper's fraction of runs that improved. `worse` is given because runs can tie.
    """
    scores = _melt_scores(runs)
    baselines = scores[scores["treatment"].isin(_BASELINES)]
    pairs = scores.merge(
        baselines.rename(columns={"treatment": "baseline", "value": "baseline_value"})
    )
    # A baseline is compared only with earlier baselines, so that each pair appears once.
    ranks = {name: index for index, name in enumerate(_BASELINES)}
    pairs = pairs[pairs["treatment"].map(ranks).fillna(len(ranks)) > pairs["baseline"].map(ranks)]
    pairs = pairs[~pairs["treatment"].isin(KNN_OFFSETS) | (pairs["baseline"] == "knn")]
    change = pairs["value"] - pairs["baseline_value"]
    pairs = pairs.assign(change=change, better=change > 0, worse=change < 0)
    group_columns = [*_SETTING_COLUMNS, "baseline", "measure"]
    table = _pool_rates(_aggregate_runs(pairs, group_columns, "change"), group_columns)
    fractions = pairs.groupby(group_columns, sort=False)[["better", "worse"]].mean()
    return table.rename(columns={"mean": "difference"}).join(fractions, on=group_columns)


def select_optimal_k(errors: pd.DataFrame) -> pd.DataFrame:
    """Select the row with the lowest RMSE, k_opt, for each subset: the paper's Table 3."""
    optima = errors.loc[errors.groupby("subset")["rmse"].idxmin()[::-1]]
    return optima.rename(columns={"k": "k_opt"}).reset_index(drop=True)


def compute_magnitude_histogram(imputed: pd.DataFrame, centres: pd.Series) -> pd.DataFrame:
    """Bin the true and imputed values by their distance from `centres`: the paper's Figure 4."""
    is_first_imputer = imputed["imputer"] == imputed["imputer"].iloc[0]
    magnitudes = {"true": (imputed["true"] - centres)[is_first_imputer].abs()}
    by_imputer = (imputed["filled"] - centres).abs().groupby(imputed["imputer"], sort=False)
    magnitudes |= dict(list(by_imputer))
    tables = []
    for name, values in magnitudes.items():
        fractions = np.histogram(values, [*_BIN_EDGES, np.inf])[0] / len(values)
        columns = {
            "values": name,
            "from": _BIN_EDGES,
            "to": [*_BIN_EDGES[1:], None],
            "share": fractions,
            "se": np.sqrt(fractions * (1 - fractions) / len(values)),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def compute_imputation_errors(
    imputed: pd.DataFrame, centres: pd.Series, extreme_threshold: float
) -> pd.DataFrame:
    """Compute each imputer's error on all values, those within 1 of `centres`, and extreme ones."""
    magnitudes = (imputed["true"] - centres).abs()
    residuals = imputed["filled"] - imputed["true"]
    errors = pd.DataFrame({"absolute": residuals.abs(), "square": residuals**2})
    masks = {
        "all": magnitudes >= 0,
        "within 1": magnitudes <= 1,
        "extreme": magnitudes > extreme_threshold,
    }
    tables = []
    for name, mask in masks.items():
        grouped = errors[mask].groupby(imputed["imputer"][mask], sort=False)
        mean, se = grouped.mean(), grouped.sem()
        rmse = np.sqrt(mean["square"])
        columns = {
            "values": name,
            "cells": grouped.size(),
            "rmse": rmse,
            "rmse_se": se["square"] / (2 * rmse),
            "mae": mean["absolute"],
            "mae_se": se["absolute"],
        }
        tables.append(pd.DataFrame(columns).reset_index())
    return pd.concat([table for table in tables if len(table)], ignore_index=True)


def _melt_scores(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.melt([*_SETTING_COLUMNS, "rate", "run"], list(SCORE_COLUMNS), "measure").dropna()


def _aggregate_runs(
    scores: pd.DataFrame, group_columns: list[str], value_column: str
) -> pd.DataFrame:
    grouped = scores.groupby([*group_columns, "rate"], sort=False)[value_column]
    return grouped.agg(runs="count", mean="mean", se="sem").reset_index()


def _pool_rates(by_rate: pd.DataFrame, group_columns: list[str]) -> pd.DataFrame:
    # Rates are fixed, not sampled, so only the variance within each contributes to the error.
    grouped = by_rate.assign(variance=by_rate["se"] ** 2).groupby(group_columns, sort=False)
    se = np.sqrt(grouped["variance"].sum(min_count=1)) / grouped.size()
    return grouped.agg(runs=("runs", "sum"), mean=("mean", "mean")).assign(se=se).reset_index()
