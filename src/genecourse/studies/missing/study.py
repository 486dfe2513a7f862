"""`gc.study_missing`: validate the settings, run the stages and assemble the tables."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import product
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from genecourse.arrays import Bools, Ints
from genecourse.data.table import Table, TimeCourse
from genecourse.errors import InputError, OptionError, check_choice, check_integer
from genecourse.options import (
    FULL_MISSING,
    IMPUTATION_METHODS,
    QUICK_MISSING,
    R_LINKAGES,
    STUDY_DEFAULT_METHOD,
    STUDY_EXTREME_THRESHOLD,
    STUDY_IMPUTERS,
    STUDY_LINKAGES,
    STUDY_MAX_GENES,
    STUDY_PATTERNS,
    STUDY_SUBSETS,
)
from genecourse.runtime.atomic_write import PathLike
from genecourse.runtime.resources import split_range
from genecourse.studies.journal import Journal
from genecourse.studies.methods import DEFAULT_VARIANTS, MethodSet, MethodSpec, resolve_methods
from genecourse.studies.missing.datasets import (
    MIN_GENE_COUNT,
    StudyDataset,
    check_rate,
    check_tuple_size,
    prepare_dataset,
    select_rows,
)
from genecourse.studies.missing.jobs import (
    IMPUTED_COLUMNS,
    KNN_OFFSETS,
    NO_IMPUTATION,
    RUN_COLUMNS,
    PerturbationPlan,
    ReferenceClustering,
    ReferenceClusterings,
    SubsetPlan,
    cluster_reference,
    compare_imputed_values,
    evaluate_subset,
    run_default_perturbation,
    run_perturbations,
)
from genecourse.studies.missing.neighbours import KNN_ERROR_COLUMNS
from genecourse.studies.missing.summaries import (
    compare_treatments,
    compute_imputation_errors,
    compute_magnitude_histogram,
    select_optimal_k,
    summarise_by_rate,
    summarise_over_rates,
)
from genecourse.studies.runner import Job, Runner, Study, check_run_count, collect_table

if TYPE_CHECKING:
    from genecourse.studies.report import Page

_BUILT_IN_IMPUTERS = tuple(dict.fromkeys([*STUDY_IMPUTERS, *IMPUTATION_METHODS]))
_BUILT_IN_CLUSTERERS = tuple(dict.fromkeys([*STUDY_LINKAGES, *R_LINKAGES, STUDY_DEFAULT_METHOD]))
_RESERVED_IMPUTER_NAMES = (NO_IMPUTATION, "true", *KNN_OFFSETS)
_MIN_DEFAULT_SUBSET_GENES = 300
_DEFAULT_MISSING_PER_GENE = 3
_RUNS_PER_JOB = 5
_MAX_IMPUTATION_ROUNDS = 20


def study_missing(
    values: Any,
    folder: PathLike | None = None,
    *,
    full: bool = False,
    runs: int | None = None,
    default_runs: int | None = None,
    rates: Iterable[float] | None = None,
    patterns: Iterable[str] = STUDY_PATTERNS,
    per_gene: int | None = None,
    extreme: float = STUDY_EXTREME_THRESHOLD,
    subset: int | None = None,
    genes: int = STUDY_MAX_GENES,
    max_sample_gaps: int | None = None,
    imputers: MethodSpec = STUDY_IMPUTERS,
    clusterers: MethodSpec = (*STUDY_LINKAGES, STUDY_DEFAULT_METHOD),
    seed: int = 0,
    workers: int | None = None,
    scheduler: Any = None,
    report: bool = True,
) -> Study:
    """Measure how missing values, and methods of imputing them, change the clusters of a table.

    Parameters
    ----------
    values : array-like, DataFrame, Table or TimeCourse of shape (n_genes, n_samples)
        Expression values. The study uses their `reference_set`.
    folder : path-like, optional
        The output directory, which also records finished jobs. A study in it is resumed. By
        default nothing is written.
    full : bool, default False
        Use the paper's 100 runs at each of 11 rates instead of 10 runs at each of 5.
    runs : int, optional
        The number of runs at each rate; overrides `full`.
    default_runs : int, optional
        How many of those include the slower default analysis: by default 2, or 10 if `full`.
    rates : iterable of float, optional
        The fractions τ of genes with missing values; overrides `full`.
    patterns : str or iterable of str, optional
        Which values of a gene are masked: any one ("anywhere"), one extreme value ("extreme"), or
        any `per_gene` values ("several"). By default all three.
    per_gene : int, optional
        The number of values that "several" masks. It must be less than half of the samples, and
        is by default 3, or the largest valid number if that is smaller.
    extreme : float, default 1.5
        The absolute value above which a value is extreme.
    subset : int, optional
        Study the representative 1/`subset` of the genes. By default 7, or less if necessary to
        keep 300 genes.
    genes : int, default 7000
        A larger reference set is first reduced to a random sample of this many genes.
    max_sample_gaps : int, optional
        As in `reference_set`.
    imputers : str, callable, iterable or mapping, default ("zero", "knn", "mixture")
        Methods of `impute`, and user-defined functions ``imputer(values) -> values``, directly or
        as ``{name: function}``. Clustering without imputation is always included.
    clusterers : str, callable, iterable or mapping, optional
        R's linkages, "default", and user-defined functions ``clusterer(values, k)`` that return
        labels or a tree. By default the paper's seven linkages and "default". A user-defined
        clusterer receives missing values only if it has the attribute ``takes_gaps = True``. An
        imputer or clusterer with a `seed` parameter receives a seed.
    seed, workers, scheduler, report
        As in `study_scenarios`.

    Returns
    -------
    Study
        The tables `summary`, `rates`, `comparisons`, `runs`, `clusters`, `k_opt`, `knn_errors` and
        `subset`; with any imputer, also `filled`, `filled_errors` and `filled_sizes`.

    Examples
    --------
    >>> values = np.random.default_rng(0).normal(size=(40, 4))
    >>> study = study_missing(
    ...     values, runs=2, rates=[0.1], imputers="zero", clusterers="average", workers=1
    ... )
    >>> study["summary"]["treatment"].unique().tolist()
    ['left', 'zero']
    """
    preset = FULL_MISSING if full else QUICK_MISSING
    runs = preset.runs if runs is None else runs
    default_runs = preset.default_runs if default_runs is None else default_runs
    check_integer("runs", runs, minimum=1)
    check_integer("default_runs", default_runs, minimum=0)
    check_integer("genes", genes, minimum=MIN_GENE_COUNT)
    check_integer("seed", seed, minimum=0)
    if not isinstance(extreme, Real) or not 0 < float(extreme) < np.inf:
        raise OptionError(f"extreme must be a finite number > 0; got {extreme!r}.")
    imputer_set = resolve_methods("imputers", imputers, _BUILT_IN_IMPUTERS, _RESERVED_IMPUTER_NAMES)
    clusterer_set = resolve_methods(
        "clusterers", clusterers, _BUILT_IN_CLUSTERERS, DEFAULT_VARIANTS
    )
    if not (clusterer_set.built_in or clusterer_set.user_defined):
        raise OptionError("clusterers is empty. Pass at least one clusterer.")
    has_default = STUDY_DEFAULT_METHOD in clusterer_set.built_in
    runner = Runner(workers, scheduler)
    dataset = prepare_dataset(values, max_sample_gaps, int(genes), int(seed))
    settings: dict[str, Any] = {
        "study": "missing",
        "table": _compute_checksum(dataset),
        "seed": int(seed),
        "runs": int(runs),
        "default_runs": int(min(default_runs, runs)) if has_default else 0,
        "rates": _validate_rates(preset.rates if rates is None else rates),
        "patterns": _validate_patterns(patterns),
        "per_gene": _resolve_per_gene(per_gene, len(dataset.table.samples)),
        "extreme": float(extreme),
        "subset": _resolve_subset(subset, len(dataset.table.values)),
        "trial_cells": preset.knn_validation_cells,
        "imputers": imputer_set.list_identifiers(),
        "clusterers": clusterer_set.list_identifiers(),
    }
    run_count = settings["runs"] * len(settings["rates"]) * len(settings["patterns"])
    check_run_count(run_count, "Reduce runs, rates or patterns.")
    if settings["default_runs"] and not isinstance(values, TimeCourse):
        dataset.notes.append(
            "No times were given, so the default analysis treated the samples as equally spaced "
            "time points."
        )
    with runner:
        pipeline = _StudyPipeline(runner, Journal(folder, settings), settings, dataset)
        tables = pipeline.compute_tables(imputer_set, clusterer_set)
    study = Study(settings, tables, (*dataset.notes, *pipeline.notes), _build_page)
    if folder is not None:
        study.save(folder, report)
    return study


@dataclass
class _StudyPipeline:
    """The three stages of the study: subsets, reference clusterings, then perturbation runs.

    `notes` collects the parts of the study that had to be skipped.
    """

    runner: Runner
    journal: Journal
    settings: dict[str, Any]
    dataset: StudyDataset
    notes: list[str] = field(default_factory=list)

    def compute_tables(self, imputers: MethodSet, clusterers: MethodSet) -> dict[str, pd.DataFrame]:
        """Run all stages, and return the study's tables by name."""
        settings = self.settings
        rows, knn_errors = self._evaluate_subsets()
        optimal_k = select_optimal_k(knn_errors)
        subset, centres = select_rows(self.dataset.table, rows), self.dataset.centres[rows]
        plan = PerturbationPlan(
            seed=settings["seed"],
            values=subset.values,
            design=self.dataset.design,
            is_extreme=np.abs(subset.values - centres[:, None]) > settings["extreme"],
            missing_per_gene=settings["per_gene"],
            k_opt=int(optimal_k.set_index("subset")["k_opt"][settings["subset"]]),
            imputers=imputers.built_in,
            user_imputers=imputers.user_defined,
            linkages=tuple(name for name in clusterers.built_in if name != STUDY_DEFAULT_METHOD),
            user_clusterers=clusterers.user_defined,
        )
        plan = replace(plan, references=self._cluster_references(plan))
        outputs = self.runner.run_jobs(
            "Masking values", plan, self._create_jobs(plan), self.journal
        )
        runs = collect_table(outputs, "runs", RUN_COLUMNS).astype({"cpp_f": float})
        if runs.empty:
            raise InputError(" ".join(["The study has no runs.", *self.notes]))
        tables = {
            "summary": summarise_over_rates(runs),
            "rates": summarise_by_rate(runs),
            "comparisons": compare_treatments(runs),
            "runs": runs,
            "clusters": _tabulate_references(plan.references),
            "k_opt": optimal_k,
            "knn_errors": knn_errors,
            "subset": subset.to_frame().reset_index(names="gene", allow_duplicates=True),
        }
        imputed = collect_table(outputs, "filled", IMPUTED_COLUMNS)
        if len(imputed):
            cell_centres = pd.Series(centres[imputed["row"]])
            tables |= {
                "filled": _label_cells(imputed, subset),
                "filled_errors": compute_imputation_errors(
                    imputed, cell_centres, settings["extreme"]
                ),
                "filled_sizes": compute_magnitude_histogram(imputed, cell_centres),
            }
        return tables

    def _evaluate_subsets(self) -> tuple[Ints, pd.DataFrame]:
        """Return the row indices of the selected subset, and the kNN errors of all subsets."""
        values, selected_size = self.dataset.table.values, self.settings["subset"]
        valid_sizes = (size for size in STUDY_SUBSETS if len(values) // size >= MIN_GENE_COUNT)
        tuple_sizes = sorted({selected_size, *valid_sizes})
        plan = SubsetPlan(self.settings["seed"], values, self.settings["trial_cells"])
        jobs = [Job("examine_subset", evaluate_subset, (size,)) for size in tuple_sizes]
        outputs = self.runner.run_jobs("Selecting subsets", plan, jobs, self.journal)
        errors = collect_table(outputs, "knn_errors", ("subset", "genes", *KNN_ERROR_COLUMNS))
        return np.array(outputs[tuple_sizes.index(selected_size)]["rows"][0]), errors

    def _cluster_references(self, plan: PerturbationPlan) -> ReferenceClusterings:
        variants = DEFAULT_VARIANTS if self.settings["default_runs"] else ()
        clusterers = (*plan.linkages, *plan.user_clusterers, *variants)
        jobs = [Job("cluster_reference", cluster_reference, (name,)) for name in clusterers]
        references: ReferenceClusterings = {}
        for output in self.runner.run_jobs("Clustering the subset", plan, jobs, self.journal):
            for name, fraction, k, labels in output.get("references", []):
                references.setdefault(name, {})[fraction] = ReferenceClustering(k, np.array(labels))
            for name, reason in output.get("refusals", []):
                self.notes.append(f'The clusterer "{name}" was skipped. {reason}')
        return references

    def _create_jobs(self, plan: PerturbationPlan) -> list[Job]:
        run_count, default_run_count = self.settings["runs"], self.settings["default_runs"]
        variants = [name for name in DEFAULT_VARIANTS if name in plan.references]
        jobs: list[Job] = []
        for pattern, rate in product(
            self._select_patterns(plan.is_extreme), self.settings["rates"]
        ):
            if plan.linkages or plan.user_clusterers:
                jobs += [
                    Job("disturb", run_perturbations, (pattern, rate, start + 1, stop))
                    for start, stop in split_range(run_count, _RUNS_PER_JOB)
                ]
            jobs += [
                Job("disturb_default", run_default_perturbation, (variant, pattern, rate, run))
                for variant, run in product(variants, range(1, default_run_count + 1))
            ]
        if variants and default_run_count < run_count:
            self.notes.append(
                f"The default analysis is slower, and was included in {default_run_count:,} of "
                f"the {run_count:,} runs at each rate."
            )
        return jobs + [
            Job("compare_filled", compare_imputed_values, (round_number,))
            for round_number in range(1, min(run_count, _MAX_IMPUTATION_ROUNDS) + 1)
        ]

    def _select_patterns(self, is_extreme: Bools) -> list[str]:
        """Return the requested patterns that are applicable to this table."""
        patterns = list(self.settings["patterns"])
        extreme_fraction = is_extreme.any(axis=1).mean()
        if "extreme" in patterns and not extreme_fraction:
            patterns.remove("extreme")
            self.notes.append(
                f'No value exceeds ±{self.settings["extreme"]:g}, so the pattern "extreme" was '
                "skipped. Decrease --extreme to include it."
            )
        elif "extreme" in patterns:
            self.notes.append(
                f"{extreme_fraction:.1%} of the genes have an extreme value. For the pattern "
                '"extreme", the rate is a fraction of those genes.'
            )
        if "several" in patterns and self.settings["per_gene"] == 1:
            patterns.remove("several")
            self.notes.append('The pattern "several" was skipped, because per_gene is 1.')
        return patterns


def _compute_checksum(dataset: StudyDataset) -> str:
    values = dataset.table.values
    metadata = json.dumps([values.shape, dataset.design]).encode()
    # Single precision, because the last bit of a logarithm differs between processors.
    return hashlib.sha256(metadata + values.astype("<f4").tobytes()).hexdigest()[:16]


def _validate_rates(rates: Iterable[float]) -> list[float]:
    requested: list[Any] = list(rates) if isinstance(rates, Iterable) else [rates]
    for rate in requested or [None]:
        check_rate(rate)
    return sorted({float(f"{rate:.6g}") for rate in requested})


def _validate_patterns(patterns: Iterable[str]) -> list[str]:
    requested = [patterns] if isinstance(patterns, str) else list(patterns)
    for pattern in requested or [""]:
        check_choice("patterns", pattern, STUDY_PATTERNS)
    return [pattern for pattern in STUDY_PATTERNS if pattern in requested]


def _resolve_per_gene(per_gene: int | None, sample_count: int) -> int:
    max_per_gene = (sample_count - 1) // 2
    if per_gene is None:
        per_gene = max(min(_DEFAULT_MISSING_PER_GENE, max_per_gene), 1)
    check_integer("per_gene", per_gene, minimum=1)
    if per_gene > max_per_gene:
        raise InputError(
            f"per_gene must be less than half of the {sample_count} samples, or two genes may have "
            f"no observed sample in common; got {per_gene}."
        )
    return int(per_gene)


def _resolve_subset(subset: int | None, gene_count: int) -> int:
    if subset is None:
        return max(min(max(STUDY_SUBSETS), gene_count // _MIN_DEFAULT_SUBSET_GENES), 1)
    check_tuple_size(subset)
    if gene_count // subset < MIN_GENE_COUNT:
        raise InputError(
            f"1/{subset} of {gene_count:,} genes is fewer than the minimum of {MIN_GENE_COUNT}. "
            f"Decrease --subset to {gene_count // MIN_GENE_COUNT} or less."
        )
    return int(subset)


def _tabulate_references(references: ReferenceClusterings) -> pd.DataFrame:
    rows = [
        [name, fraction, k, (labels >= 0).sum(), np.bincount(labels[labels >= 0]).max()]
        for name, by_fraction in references.items()
        for fraction, (k, labels) in by_fraction.items()
    ]
    return pd.DataFrame(rows, columns=["clusterer", "share", "k", "genes", "largest_cluster"])


def _label_cells(imputed: pd.DataFrame, subset: Table) -> pd.DataFrame:
    """Replace the row and column indices by gene ids and sample names."""
    table = imputed.rename(columns={"row": "gene", "column": "sample"})
    samples = np.array(subset.samples, dtype=object)[imputed["column"]]
    return table.assign(gene=subset.genes[imputed["row"].to_numpy()], sample=samples)


def _build_page(study: Study) -> Page:
    # Imported here so that a study without a report does not load matplotlib.
    from genecourse.studies.missing.report import build_page

    return build_page(study)
