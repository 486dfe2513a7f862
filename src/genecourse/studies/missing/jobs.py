"""The jobs of the missing-values study: mask values, impute, recluster and score the clusters."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from genecourse.arrays import Bools, Floats, Ints
from genecourse.data.table import TimeCourse
from genecourse.errors import InputError
from genecourse.hierarchy.fits import hclust
from genecourse.hierarchy.partitions import (
    CPP_F_MAX_CLUSTERS,
    K_ALGO_GENE_FRACTION,
    ContingencyTable,
    compute_cpp_f,
    find_cluster_nodes,
    k_algo,
    validate_linkage,
)
from genecourse.imputation.api import complete
from genecourse.studies.journal import JobOutput
from genecourse.studies.methods import (
    DEFAULT_VARIANTS,
    UserFunction,
    call_user_function,
    run_default_analysis,
    validate_labels,
)
from genecourse.studies.missing.datasets import hide_values, representative_subset
from genecourse.studies.missing.neighbours import knn_errors
from genecourse.studies.runner import derive_rng

# The treatment in which the clusterer receives the missing values.
NO_IMPUTATION = "left"

# The sensitivity analyses: offsets from k_opt by treatment name, and the fractions of genes in the
# ten largest clusters that define K^algo.
KNN_OFFSETS = {"knn k-10": -10, "knn k+10": 10}
K_ALGO_FRACTIONS = (0.7, K_ALGO_GENE_FRACTION, 0.9)

SCORE_COLUMNS = ("cpp", "cpp_f", "adjusted_rand")
RUN_COLUMNS = ("pattern", "rate", "run", "gaps", "clusterer", "treatment", "share", *SCORE_COLUMNS)
IMPUTED_COLUMNS = ("round", "imputer", "row", "column", "true", "filled")

_IMPUTATION_TEST_RATE = 0.2


class SubsetPlan(NamedTuple):
    """The inputs common to the `evaluate_subset` jobs. `values` is the entire reference set."""

    seed: int
    values: Floats
    max_masked_cells: int


class ReferenceClustering(NamedTuple):
    """The clusters of the unmasked table. An excluded gene has a negative label."""

    k: int
    labels: Ints


# By clusterer, then by the fraction of genes that defined K^algo.
type ReferenceClusterings = dict[str, dict[float, ReferenceClustering]]


@dataclass(frozen=True)
class PerturbationPlan:
    """The inputs common to the jobs on the selected subset.

    Attributes
    ----------
    design : dict
        The keyword arguments that make a TimeCourse of `values`.
    is_extreme : ndarray of shape (n_genes, n_samples)
        The cells that the pattern "extreme" may mask.
    missing_per_gene : int
        The number of values per gene that the pattern "several" masks.
    references : ReferenceClusterings
        Empty until the `cluster_reference` jobs have run.
    """

    seed: int
    values: Floats
    design: dict[str, Any]
    is_extreme: Bools
    missing_per_gene: int
    k_opt: int
    imputers: tuple[str, ...]
    user_imputers: dict[str, UserFunction]
    linkages: tuple[str, ...]
    user_clusterers: dict[str, UserFunction]
    references: ReferenceClusterings = field(default_factory=dict)

    def mask_values(self, pattern: str, rate: float, run: int) -> tuple[Floats, int]:
        """Return the masked table of one run, and a seed for user-defined imputers."""
        rng = derive_rng(self.seed, pattern, rate, run)
        per_gene = self.missing_per_gene if pattern == "several" else 1
        maskable = self.is_extreme if pattern == "extreme" else None
        values = hide_values(self.values, rate, rng, per_gene=per_gene, among=maskable)
        return values, int(rng.integers(2**31))


def evaluate_subset(plan: SubsetPlan, tuple_size: int) -> JobOutput:
    """Select the 1/`tuple_size` subset, and compute the kNN errors on it."""
    rows = representative_subset(plan.values, tuple_size)
    rng = derive_rng(plan.seed, "knn", tuple_size)
    errors = knn_errors(plan.values[rows], plan.max_masked_cells, rng)
    error_rows = errors.astype(object).to_numpy().tolist()
    return {
        "rows": [rows.tolist()],
        "knn_errors": [[tuple_size, len(rows), *row] for row in error_rows],
    }


def cluster_reference(plan: PerturbationPlan, clusterer: str) -> JobOutput:
    """Cluster the unmasked subset. A clusterer that returns no tree uses Ward's K^algo."""
    ward_k = k_algo(hclust(plan.values, "ward.D"))
    if clusterer in DEFAULT_VARIANTS:
        try:
            labels = run_default_analysis(clusterer, TimeCourse(plan.values, **plan.design), ward_k)
        except InputError as error:
            return {"refusals": [[clusterer, str(error)]]}
        if labels.max() < 1:
            return {"refusals": [[clusterer, "It finds fewer than 2 clusters."]]}
        return {
            "references": [
                [clusterer, K_ALGO_GENE_FRACTION, int(labels.max()) + 1, labels.tolist()]
            ]
        }
    clustering = _run_clusterer(plan, clusterer, plan.values, ward_k)
    if clustering.ndim == 1:
        return {"references": [[clusterer, K_ALGO_GENE_FRACTION, ward_k, clustering.tolist()]]}
    k_by_fraction = {fraction: k_algo(clustering, fraction) for fraction in K_ALGO_FRACTIONS}
    return {
        "references": [
            [clusterer, fraction, k, find_cluster_nodes(clustering, k).tolist()]
            for fraction, k in k_by_fraction.items()
        ]
    }


def run_perturbations(
    plan: PerturbationPlan, pattern: str, rate: float, first_run: int, last_run: int
) -> JobOutput:
    """Score every clusterer and treatment on an inclusive range of runs at one rate.

    The sensitivity analyses run only for the pattern "anywhere", and vary one setting at a time.
    """
    test_sensitivity = pattern == "anywhere"
    rows = []
    for run in range(first_run, last_run + 1):
        values, seed = plan.mask_values(pattern, rate, run)
        run_fields = [pattern, rate, run, int(np.isnan(values).sum())]
        tables = {NO_IMPUTATION: values} | dict(_run_imputers(plan, values, seed, test_sensitivity))
        for clusterer in (*plan.linkages, *plan.user_clusterers):
            references, function = plan.references[clusterer], plan.user_clusterers.get(clusterer)
            accepts_missing = not function or getattr(function, "takes_gaps", False)
            for treatment, table in tables.items():
                if treatment == NO_IMPUTATION and not accepts_missing:
                    continue
                clustering = _run_clusterer(
                    plan, clusterer, table, references[K_ALGO_GENE_FRACTION].k
                )
                vary_fraction = test_sensitivity and treatment not in KNN_OFFSETS
                for fraction in references if vary_fraction else [K_ALGO_GENE_FRACTION]:
                    scores = _score_clustering(references[fraction], clustering)
                    rows.append([*run_fields, clusterer, treatment, fraction, *scores])
    return {"runs": rows}


def run_default_perturbation(
    plan: PerturbationPlan, variant: str, pattern: str, rate: float, run: int
) -> JobOutput:
    """Score the default analysis, which imputes internally, on its reference clusters' genes."""
    values, _ = plan.mask_values(pattern, rate, run)
    k, reference_labels = plan.references[variant][K_ALGO_GENE_FRACTION]
    labels = run_default_analysis(variant, TimeCourse(values, **plan.design), k)
    # A newly excluded gene becomes a singleton, so that it counts as having left its cluster.
    labels = np.where(labels < 0, labels.max() + 1 + np.arange(len(labels)), labels)
    is_scored = reference_labels >= 0
    reference = ReferenceClustering(k, reference_labels[is_scored])
    scores = _score_clustering(reference, labels[is_scored])
    run_fields = [pattern, rate, run, int(np.isnan(values).sum())]
    return {"runs": [[*run_fields, variant, NO_IMPUTATION, K_ALGO_GENE_FRACTION, *scores]]}


def compare_imputed_values(plan: PerturbationPlan, round_number: int) -> JobOutput:
    """Mask one value in 20% of the genes, and list the true value and each imputer's estimate."""
    values, seed = plan.mask_values("filled", _IMPUTATION_TEST_RATE, round_number)
    cells = np.argwhere(np.isnan(values)).tolist()
    rows = []
    for imputer, imputed in _run_imputers(plan, values, seed, include_offsets=False):
        for row, column in cells:
            true_value, estimate = float(plan.values[row, column]), float(imputed[row, column])
            rows.append([round_number, imputer, row, column, true_value, estimate])
    return {"filled": rows}


def _run_imputers(
    plan: PerturbationPlan, values: Floats, seed: int, include_offsets: bool
) -> Iterator[tuple[str, Floats]]:
    """Yield each imputer's name and imputed table, optionally including kNN at `KNN_OFFSETS`."""
    for name in plan.imputers:
        yield name, complete(values, name, k=plan.k_opt if name == "knn" else None).values
    if include_offsets and "knn" in plan.imputers:
        for name, offset in KNN_OFFSETS.items():
            yield name, complete(values, "knn", k=max(plan.k_opt + offset, 1)).values
    for name, function in plan.user_imputers.items():
        imputed = np.asarray(call_user_function(name, function, seed, values.copy()))
        is_numeric_table = imputed.shape == values.shape and imputed.dtype.kind in "fiu"
        if not is_numeric_table or not np.isfinite(imputed).all():
            raise InputError(
                f'The imputer "{name}" must return an array of shape {values.shape} with a '
                "finite number in every cell."
            )
        yield name, np.where(np.isnan(values), imputed, values)


def _run_clusterer(plan: PerturbationPlan, clusterer: str, values: Floats, k: int) -> Any:
    """Return a linkage matrix, or 0-based labels."""
    if clusterer in plan.linkages:
        return hclust(values, clusterer).linkage
    # All runs use the same seed, so that only the missing values can change the clusters.
    function = plan.user_clusterers[clusterer]
    clustering = call_user_function(clusterer, function, plan.seed, values.copy(), k)
    if np.shape(getattr(clustering, "linkage", clustering)) == (len(values) - 1, 4):
        return validate_linkage(clustering)
    return validate_labels(clusterer, clustering, len(values))


def _score_clustering(reference: ReferenceClustering, clustering: Any) -> list[float | None]:
    """Compute `SCORE_COLUMNS`. CPP_f is None unless `clustering` is a linkage matrix."""
    is_tree = clustering.ndim == 2
    labels = find_cluster_nodes(clustering, reference.k) if is_tree else clustering
    overlaps = ContingencyTable.from_codes(reference.labels, labels)
    cpp_f = (
        compute_cpp_f(overlaps, clustering, reference.k, CPP_F_MAX_CLUSTERS) if is_tree else None
    )
    return [overlaps.compute_cpp(), cpp_f, overlaps.compute_adjusted_rand()]
