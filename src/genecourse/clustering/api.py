"""The clustering stage: build a tree over the selected profiles, and choose k."""

import numpy as np

from genecourse.clustering.cgr_method import run_cgr_method
from genecourse.clustering.types import Clustering
from genecourse.hierarchy.distances import EuclideanSpace
from genecourse.hierarchy.validation import compute_validation_scores
from genecourse.models.profiles import ScaledProfiles
from genecourse.models.selection import GeneSelection
from genecourse.options import AnalysisOptions
from genecourse.results.diagnostics import Diagnostic
from genecourse.results.messages import format_diagnostic


def cluster_profiles(
    profiles: ScaledProfiles, selection: GeneSelection, options: AnalysisOptions
) -> Clustering:
    """Cluster the selected genes with `options.method`."""
    if selection.empty_reason is not None:
        return _build_empty_clustering(selection.empty_reason)
    validation_ks = _list_validation_ks(len(selection.rows), options)
    if options.method == "cgr":
        return run_cgr_method(profiles, selection, validation_ks, options)
    from genecourse.clustering.stable_method import (
        run_stable_method,
    )  # Imports the k-means kernels.

    return run_stable_method(profiles, selection, validation_ks, options)


def _list_validation_ks(gene_count: int, options: AnalysisOptions) -> list[int]:
    """List the rows of validation.tsv: k from 2 to `max_k`, and the requested k if it is larger."""
    max_k = min(options.max_k, gene_count)
    return [*range(2, max_k + 1), *([options.k] if options.k and options.k > max_k else [])]


def _build_empty_clustering(reason: Diagnostic) -> Clustering:
    tree = np.empty((0, 4))
    return Clustering(
        rows=np.empty(0, np.int64),
        tree=tree,
        k=0,
        # Scoring a single point at no k gives a table with the usual columns and no rows.
        validation=compute_validation_scores(EuclideanSpace(np.zeros((1, 1)), 2), tree, []),
        choice={"suggested": 0, "clear": True, "reason": format_diagnostic(reason)},
    )
