"""`recut`: change the output of the clustering stage, and repeat the annotation stage."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from genecourse.annotation.api import ClusterSummaries, annotate_clusters
from genecourse.annotation.enrichment import build_enrichment_table
from genecourse.annotation.summaries import build_cluster_column
from genecourse.arrays import Floats
from genecourse.clustering.assignment import compute_points
from genecourse.clustering.cgr_method import build_distance_space
from genecourse.clustering.trees import merge_nodes, split_node
from genecourse.clustering.types import Clustering
from genecourse.errors import InputError, OptionError, check_integer
from genecourse.hierarchy.distances import EuclideanSpace, Space
from genecourse.hierarchy.partitions import check_k, find_cluster_nodes
from genecourse.hierarchy.validation import compute_validation_scores
from genecourse.preprocessing.filtering import subset_design
from genecourse.results.provenance import record_call
from genecourse.results.result import Result, resolve_result
from genecourse.results.schema import RecutSettings
from genecourse.runtime.atomic_write import PathLike
from genecourse.runtime.resources import thread_limit
from genecourse.text import format_count


class _TreeEdit(NamedTuple):
    """A tree and the k at which to cut it, with the edit's settings and methods sentence."""

    tree: Floats
    k: int
    settings: RecutSettings
    description: str


@record_call
def recut(
    result: Result | PathLike,
    k: int | None = None,
    *,
    split: int | Iterable[int] | None = None,
    merge: Iterable[int] | Iterable[Iterable[int]] | None = None,
    threads: int | None = None,
) -> Result:
    """Cut a result's tree at another k, split clusters in two, or merge clusters.

    Pass exactly one of `k`, `split` and `merge`. No other gene changes its cluster. The clusters
    are renumbered by shape, and their descriptions, confidence, stability and enrichment are
    recomputed.

    Parameters
    ----------
    result : Result or path-like
        A result, or the directory of a saved one. It is not modified.
    k : int, optional
        The new number of clusters.
    split : int or iterable of int, optional
        The numbers of the clusters to split at their top branch.
    merge : iterable of int, or iterable of such iterables, optional
        The numbers of the clusters to merge, as one group or as several.
    threads : int, optional
        The maximum number of threads. The result does not depend on it.

    Returns
    -------
    Result

    Examples
    --------
    >>> import genecourse as gc
    >>> course = gc.TimeCourse([[0, 1, 2], [0, 1, 3], [2, 1, 0]], times=[0, 1, 2])
    >>> result = gc.cluster(course, k=2, method="cgr")
    >>> gc.recut(result, split=1).k, gc.recut(result, merge=[1, 2]).k
    (3, 1)
    """
    if sum(option is not None for option in (k, split, merge)) != 1:
        raise OptionError("Pass exactly one of k, split and merge.")
    result = resolve_result(result)
    if not result.k:
        raise InputError("The result has no clustered genes, so there is no tree to cut.")
    if k is not None:
        edit = _change_k(result, k)
    elif split is not None:
        edit = _split_clusters(result, _parse_cluster_numbers(result, split))
    else:
        edit = _merge_clusters(result, _parse_merge_groups(result, merge))
    with thread_limit(threads), threadpool_limits(1, "blas"):
        clustering = _restore_clustering(result, edit)
        seed = result.settings["seed"]
        summaries = annotate_clusters(clustering, result.gene_profiles, result.filled, seed)
        return _update_result(result, edit, clustering, summaries)


def _parse_cluster_numbers(result: Result, numbers: Any) -> list[int]:
    clusters = list(numbers) if isinstance(numbers, Iterable) else [numbers]
    for cluster in clusters or [numbers]:
        check_integer("A cluster number", cluster, minimum=1)
        if cluster > result.k:
            raise InputError(f"There is no cluster {cluster}; the clusters are 1 to {result.k}.")
    return sorted(set(map(int, clusters)))


def _parse_merge_groups(result: Result, merge: Any) -> list[list[int]]:
    items = list(merge) if isinstance(merge, Iterable) else [merge]
    is_nested = items and all(isinstance(item, Iterable) for item in items)
    groups = [_parse_cluster_numbers(result, group) for group in (items if is_nested else [items])]
    if min(map(len, groups)) < 2:
        raise OptionError(
            f"merge needs at least two different clusters per group, such as 3,5; got {groups}."
        )
    if len(set().union(*groups)) < sum(map(len, groups)):
        raise OptionError(
            f"A cluster is in two of the groups to merge; got {groups}. Combine those groups."
        )
    return groups


def _change_k(result: Result, k: int) -> _TreeEdit:
    check_k(k, len(result.rows))
    description = f"The tree was then cut into {format_count(k, 'cluster')}."
    return _TreeEdit(result.tree, int(k), {"k": int(k)}, description)


def _split_clusters(result: Result, clusters: list[int]) -> _TreeEdit:
    tree, k = result.tree, result.k
    for cluster in clusters:
        node = _find_cluster_node(result, tree, k, cluster)
        if node <= len(tree):
            raise InputError(f"Cluster {cluster} has one gene, so it cannot be split.")
        tree, k = split_node(tree, k, node), k + 1
    description = f"The top branch of {format_count(len(clusters), 'cluster')} was then split."
    return _TreeEdit(tree, k, {"split": clusters}, description)


def _merge_clusters(result: Result, groups: list[list[int]]) -> _TreeEdit:
    tree, k, sizes = result.tree, result.k, np.bincount(result.labels)
    for group in groups:
        # The smaller clusters move to the position of the largest one in the tree.
        largest, *smaller_clusters = sorted(group, key=lambda cluster: -sizes[cluster])
        for cluster in smaller_clusters:
            target_node = _find_cluster_node(result, tree, k, largest)
            moved_node = _find_cluster_node(result, tree, k, cluster)
            tree, k = merge_nodes(tree, k, target_node, moved_node), k - 1
    description = f"{sum(map(len, groups))} clusters were then merged into {len(groups)}."
    return _TreeEdit(tree, k, {"merge": groups}, description)


def _find_cluster_node(result: Result, tree: Floats, k: int, cluster: int) -> int:
    """Return the node that contains `cluster` of `result` when `tree` is cut at `k`."""
    return int(find_cluster_nodes(tree, k)[np.argmax(result.labels[result.rows] == cluster)])


def _restore_clustering(result: Result, edit: _TreeEdit) -> Clustering:
    """Rebuild the output of the clustering stage from `result`, with `edit` applied."""
    return Clustering(
        rows=result.rows,
        tree=edit.tree,
        k=edit.k,
        validation=_update_validation(result, edit),
        choice=result.choice,
        embedding=result.embedding,
        noise_model=result.noise_model,
        refinement=result.refinement,
    )


def _update_validation(result: Result, edit: _TreeEdit) -> pd.DataFrame:
    """Recompute the scores that depend on the tree, and keep the scores that chose k."""
    previous = result.validation
    ks = sorted({*previous["k"].tolist(), edit.k} - {1})
    if edit.tree is result.tree and len(ks) == len(previous):
        return previous
    scores = compute_validation_scores(_restore_space(result), edit.tree, ks)
    return pd.merge(scores, previous.drop(columns=scores.columns[1:]), how="left", on="k")


def _restore_space(result: Result) -> Space:
    """Rebuild the distances on which the tree of `result` was built."""
    if result.embedding is not None:
        return EuclideanSpace(
            compute_points(result.gene_profiles.values, result.embedding, result.rows), 2
        )
    values, settings = result.values[result.rows], result.settings
    columns = np.flatnonzero(~np.isnan(values).all(axis=0))
    design = subset_design(result.design, columns)
    return build_distance_space(
        values[:, columns], design, settings["metric"], settings["w"], settings["p"]
    )


def _update_result(
    result: Result, edit: _TreeEdit, clustering: Clustering, summaries: ClusterSummaries
) -> Result:
    genes = result.genes.assign(
        cluster=build_cluster_column(summaries.labels), confidence=summaries.confidence
    )
    if summaries.nearest_labels is not None:
        genes = genes.assign(nearest_cluster=build_cluster_column(summaries.nearest_labels))
    enrichment = result.enrichment
    if result.gene_sets is not None:
        enrichment = build_enrichment_table(result.gene_sets, summaries.labels, edit.k)
    recuts = [*result.settings.get("recuts", []), edit.settings]
    return replace(
        result,
        genes=genes,
        clusters=summaries.clusters,
        profiles=summaries.profiles,
        validation=clustering.validation,
        enrichment=enrichment,
        tree=clustering.tree,
        settings=result.settings | {"k": edit.k, "recuts": recuts},
        methods=(*result.methods, edit.description),
    )
