"""The result tables that summarise a partition: genes, clusters and profiles."""

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from genecourse.annotation.shapes import Shape, ShapeClassifier
from genecourse.arrays import Floats, Ints
from genecourse.data.design import Design, Timepoints, compute_group_means, compute_group_sums
from genecourse.data.table import Table, format_gene_ids
from genecourse.results.result import Result
from genecourse.results.schema import Units


class Partition(NamedTuple):
    """One-based labels in `Shape.key` order, with the tables of clusters.tsv and profiles.tsv."""

    labels: Ints
    clusters: pd.DataFrame
    profiles: pd.DataFrame


def summarise_clusters(values: Floats, labels: Ints, design: Design, units: Units) -> Partition:
    """Renumber and describe the clusters of `values`, whose `labels` are 1 to k in any order."""
    _, first_rows = np.unique(labels, return_index=True)
    k = len(first_rows)
    shapes = []
    if k:
        means = compute_group_means(values, labels, k)
        shapes = ShapeClassifier(values, design, units).classify_means(means)
    order = sorted(range(k), key=lambda cluster: (shapes[cluster].key, first_rows[cluster]))
    labels = np.argsort(order)[labels - 1] + 1
    clusters = pd.DataFrame(
        {
            "cluster": np.arange(1, k + 1),
            "size": np.bincount(labels, minlength=k + 1)[1:],
            "stability": np.full(k, np.nan),
            "description": [shapes[cluster].description for cluster in order],
        }
    )
    return Partition(labels, clusters, _build_profile_table(values, labels, k, Timepoints(design)))


def classify_shapes(result: Result, means: Floats) -> list[Shape]:
    """Return the shape of each row of `means`, the mean `gene_profiles` of some clustered genes."""
    profiles = result.gene_profiles
    classifier = ShapeClassifier(profiles.values[result.rows], profiles.design, profiles.units)
    return classifier.classify_means(means)


def build_gene_table(
    table: Table, status: Any, labels: Ints | None, confidence: Any = np.nan, **extra_columns: Any
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Build the table of genes.tsv, and return it with the names of its annotation columns.

    Each argument has one entry per row of `table`. Label 0 means that a gene has no cluster;
    without `labels` there are no cluster columns.
    """
    columns: dict[str, Any] = {"gene": format_gene_ids(table.genes), "status": status}
    if labels is not None:
        columns |= {"cluster": build_cluster_column(labels), "confidence": confidence}
    columns |= {"n_missing": np.isnan(table.values).sum(axis=1), **extra_columns}
    result_column_count = len(columns)
    for name, annotation in table.annotations.items():
        columns[_make_unique_name(str(name), columns)] = annotation.array
    return pd.DataFrame(columns), tuple(columns)[result_column_count:]


def build_cluster_column(labels: Ints) -> pd.arrays.IntegerArray:
    """Convert `labels` to nullable integers, with NA for label 0."""
    return pd.arrays.IntegerArray(labels, labels == 0)


def _make_unique_name(name: str, existing_names: Container[str]) -> str:
    while name in existing_names:
        name = f"input_{name}"
    return name


def _build_profile_table(
    values: Floats, labels: Ints, k: int, timepoints: Timepoints
) -> pd.DataFrame:
    """Tabulate the mean and the SD over each cluster's genes, per condition and time."""
    gene_profiles = timepoints.compute_means(values)
    means = compute_group_means(gene_profiles, labels, k)
    sums_of_squares, counts = compute_group_sums(
        (gene_profiles - means[labels - 1]) ** 2, labels, k
    )
    variances = sums_of_squares / np.where(counts > 1, counts - 1, np.nan)
    return pd.DataFrame(
        {
            "cluster": np.repeat(np.arange(1, k + 1), len(timepoints)),
            "condition": timepoints.conditions * k,
            "time": np.tile(timepoints.times, k),
            "mean": means.ravel(),
            "sd": np.sqrt(variances).ravel(),
        }
    )
