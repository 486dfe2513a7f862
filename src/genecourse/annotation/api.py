"""The annotation stage: cut the tree, then number, describe and score the clusters."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from genecourse.annotation.summaries import summarise_clusters
from genecourse.arrays import Bools, Floats, Ints
from genecourse.clustering.types import Clustering
from genecourse.data.design import compute_group_means
from genecourse.hierarchy.partitions import cut_tree
from genecourse.results.schema import GeneProfiles


@dataclass(frozen=True, eq=False, kw_only=True)
class ClusterSummaries:
    """The output of `annotate_clusters`. Each array has shape (n_genes,), in input order.

    Attributes
    ----------
    labels : ndarray
        Each gene's cluster, numbered by shape from 1; 0 if it was not clustered.
    confidence : ndarray
        NaN for unclustered genes, and for method "cgr".
    nearest_labels : ndarray or None
        `labels`, with the nearest cluster for each other complete gene. None for method "cgr".
    clusters, profiles : DataFrame
        The tables of clusters.tsv and profiles.tsv.
    """

    labels: Ints
    confidence: Floats
    nearest_labels: Ints | None
    clusters: pd.DataFrame
    profiles: pd.DataFrame


def annotate_clusters(
    clustering: Clustering, profiles: GeneProfiles, imputed: Bools, seed: int
) -> ClusterSummaries:
    """Summarise the clusters of `clustering.tree` at `clustering.k`.

    `profiles` are those that were clustered, and `imputed` marks the imputed samples.
    """
    rows, k, values = clustering.rows, clustering.k, profiles.values
    tree_labels = cut_tree(clustering.tree, k) if k else np.empty(0, np.int64)
    partition = summarise_clusters(values[rows], tree_labels, profiles.design, profiles.units)
    labels = np.zeros(len(values), np.int64)
    labels[rows] = partition.labels
    clusters, confidence, nearest_labels = partition.clusters, np.full(len(values), np.nan), None
    if not k:
        clusters, nearest_labels = clusters.assign(mean_confidence=np.nan), labels.copy()
    elif clustering.embedding and clustering.noise_model and clustering.refinement:
        # Imports the k-means kernels, which method "cgr" does not need.
        from genecourse.clustering.assignment import find_nearest_clusters, score_assignments

        # The simulation depends on the order of the labels, so it follows the numbering by shape.
        confidence, stability = score_assignments(
            values,
            imputed,
            labels,
            clustering.embedding,
            clustering.noise_model,
            clustering.refinement,
            seed,
        )
        nearest_labels = find_nearest_clusters(values, labels, k, clustering.embedding)
        mean_confidence = compute_group_means(confidence[:, None], labels, k)[:, 0].round(3)
        clusters = clusters.assign(stability=stability, mean_confidence=mean_confidence)
    return ClusterSummaries(
        labels=labels,
        confidence=confidence,
        nearest_labels=nearest_labels,
        clusters=clusters,
        profiles=partition.profiles,
    )
