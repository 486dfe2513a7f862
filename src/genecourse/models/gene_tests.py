"""The testing stage: fit the per-gene model, and give each gene its tests, contrasts and status."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genecourse.arrays import Floats
from genecourse.data.design import Timepoints
from genecourse.data.table import TimeCourse
from genecourse.models.calls import LARGE_CHANGE, ChangeCalls, call_changes, shortlist_genes
from genecourse.models.contrasts import build_contrasts
from genecourse.models.design_matrix import Hypothesis, ModelDesign
from genecourse.models.gene_model import GeneModel, build_gene_model
from genecourse.models.replicates import find_discordant_genes
from genecourse.models.rhythms import build_rhythm_table, resolve_period
from genecourse.options import AnalysisOptions
from genecourse.preprocessing.api import NormalisedData
from genecourse.preprocessing.missing_values import ImputedData
from genecourse.results.contrasts import ContrastMatrices
from genecourse.results.diagnostics import (
    Diagnostic,
    IrregularVisits,
    NoiseSource,
    NoReplicates,
    OutlierCountsOmitted,
    PairingEstimated,
    RhythmsFitted,
    SharedBaselines,
)
from genecourse.runtime.resources import get_thread_count, map_in_parallel
from genecourse.stats.significance import round_p_values

_REPORTED_HYPOTHESES: tuple[Hypothesis, ...] = ("time", "condition", "interaction")
# Per profile: the test of the question that was not asked, and the status of the genes that pass.
_OTHER_QUESTIONS: dict[str, tuple[Hypothesis, str]] = {
    "difference": ("time", "shared_response"),
    "time": ("condition", "constant_difference"),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneTests:
    """The output of `run_gene_tests`.

    Each array has shape (n_genes,), in input order. Genes that were not analysed have NaN, an
    empty string, or a `selection_probability` of 0.

    Attributes
    ----------
    model : GeneModel
    test_status : ndarray
        "changed", "flat", "uncertain", "discordant", "shared_response" or "constant_difference".
    columns : dict of str to ndarray
        The columns that the tests add to genes.tsv, rounded as they are written.
    selection_probability, plain_probability : ndarray
        The probability that a repeated experiment would call the gene changed, with and without
        the shape prior.
    large_change_count : int
        The number of genes whose fitted values span twofold, significantly or not.
    noise_source : NoiseSource
        What the noise was estimated from.
    contrasts : ContrastMatrices
    period : float or None
    rhythms : DataFrame or None
        The table of rhythms.tsv, if there is a `period`.
    diagnostics : tuple of Diagnostic
    """

    model: GeneModel
    test_status: NDArray[np.object_]
    columns: dict[str, np.ndarray]
    selection_probability: Floats
    plain_probability: Floats
    large_change_count: int
    noise_source: NoiseSource
    contrasts: ContrastMatrices
    period: float | None
    rhythms: pd.DataFrame | None
    diagnostics: tuple[Diagnostic, ...]

    @property
    def replicated(self) -> bool:
        """Whether the noise was estimated from replicates."""
        return self.noise_source == "replicates"

    def count_status(self, test_status: str) -> int:
        """Count the genes that have `test_status`."""
        return int(np.count_nonzero(self.test_status == test_status))


def run_gene_tests(
    course: TimeCourse, data: NormalisedData, imputed: ImputedData, options: AnalysisOptions
) -> GeneTests:
    """Test the analysed genes. Imputed values contribute to `change`, but not to any p-value."""
    model = build_gene_model(data, imputed, options)
    design, question, gene_count = model.design, model.question, len(model.noise_sd)
    period = resolve_period(model.tester, options.period)
    reported = _REPORTED_HYPOTHESES if question.diagnostic else ()
    input_rows = data.rows[model.tested_rows]
    analysed_rows = input_rows[:gene_count]
    hypotheses = list(dict.fromkeys((question.hypothesis, *reported)))
    *f_tests, contrasts = _run_jobs(
        *(
            partial(
                model.tester.run_test, h, options.shape_prior and h != "interaction", gene_count
            )
            for h in hypotheses
        ),
        partial(build_contrasts, model.tester, analysed_rows, model.censored),
    )
    tests = dict(zip(hypotheses, f_tests, strict=True))

    observed = np.where(model.outliers, np.nan, data.values[imputed.analysed])
    fitted = model.completed_values @ model.grid_projection
    point_error = model.noise_sd * np.sqrt(design.effects.shape[1] / np.isfinite(observed).sum(1))

    def call_genes(hypothesis: Hypothesis) -> ChangeCalls:
        change = _compute_change(fitted, design, hypothesis)
        error = point_error * (2**0.5 if hypothesis == "condition" else 1)
        return call_changes(tests[hypothesis], change, error, options.fdr, options.min_change)

    calls = call_genes(question.hypothesis)
    discordance = find_discordant_genes(observed, data, model.pairing, options.min_change)
    change = _compute_change(fitted, design, question.hypothesis)
    is_switched = imputed.crosses_limit[imputed.analysed]
    if is_switched.any():
        # Only a switch that answers the question counts: over time, or against the reference.
        undetected = np.isnan(data.model.compute_point_means(observed))[:, data.model.sample_points]
        switches = _compute_change(undetected @ model.grid_projection, design, question.hypothesis)
        is_switched &= switches > 0.5
    candidates = (calls.uncertain | is_switched) & ~(calls.changed | discordance.discordant)
    statuses = {
        "discordant": discordance.discordant,
        "changed": calls.changed,
        "uncertain": shortlist_genes(candidates, tests[question.hypothesis].p_value, change),
    }
    if reported and question.profile in _OTHER_QUESTIONS:
        other_hypothesis, other_status = _OTHER_QUESTIONS[question.profile]
        statuses[other_status] = call_genes(other_hypothesis).changed

    def expand_to_input(column: np.ndarray, fill_value: float | str = np.nan) -> np.ndarray:
        expanded = np.full(len(data.rows), fill_value, dtype=column.dtype)
        expanded[input_rows[: len(column)]] = column
        return expanded

    status = np.select(list(statuses.values()), list(statuses), "flat").astype(object)
    columns = {
        "test": expand_to_input(status, ""),
        "change": expand_to_input(calls.shrunk_change.round(3)),
    }
    for suffix, hypothesis in [("", question.hypothesis), *((f"_{h}", h) for h in reported)]:
        columns[f"p_value{suffix}"] = expand_to_input(round_p_values(tests[hypothesis].p_value))
        adjusted_p = round_p_values(tests[hypothesis].adjusted_p)
        columns[f"adjusted_p{suffix}"] = expand_to_input(adjusted_p)
    columns["discordance"] = expand_to_input(discordance.score.round(3))
    columns["odd_replicate"] = expand_to_input(discordance.outlier_replicate, "")
    if data.counts is not None:
        names = np.array(design.design.samples, dtype=object)[model.outliers.argmax(axis=1)]
        names[~model.outliers.any(axis=1)] = ""
        columns["outlier_sample"] = expand_to_input(names, "")

    diagnostics, rhythms = _collect_diagnostics(model), None
    if period is not None:
        rhythms = build_rhythm_table(model.tester, period, course.genes, analysed_rows)
        is_rhythmic = rhythms["adjusted_p"] <= options.fdr
        counts = {
            name: int(is_rhythmic[rhythms["condition"] == name].sum())
            for name in sorted(set(course.design.conditions))
        }
        diagnostics.append(RhythmsFitted(period, design.design.time_unit, options.fdr, counts))
    return GeneTests(
        model=model,
        test_status=columns["test"],
        columns=columns,
        selection_probability=expand_to_input(calls.selection_probability, 0),
        plain_probability=expand_to_input(calls.plain_probability, 0),
        large_change_count=int(np.count_nonzero(change >= max(LARGE_CHANGE, options.min_change))),
        noise_source=_get_noise_source(design),
        contrasts=contrasts,
        period=period,
        rhythms=rhythms,
        diagnostics=tuple(diagnostics),
    )


def _run_jobs(*jobs: Callable[[], Any]) -> list[Any]:
    """Run `jobs` side by side if they can occupy every thread, and otherwise each on all threads.

    Side by side, their serial parts overlap.
    """
    if len(jobs) >= 2 * get_thread_count():
        return map_in_parallel(call, jobs)
    return [job() for job in jobs]


def _compute_change(fitted: Floats, design: ModelDesign, hypothesis: Hypothesis) -> Floats:
    """Return the range, in log2 units, of the part of `fitted` that `hypothesis` tests."""
    grid = Timepoints(design.grid)
    if hypothesis == "condition" and design.references:
        points, controls = design.pair_with_references()
        return _compute_range(fitted[:, points] - fitted[:, controls], include_zero=True)
    if hypothesis == "condition":
        groups = [np.flatnonzero(grid.times == time) for time in np.unique(grid.times)]
    else:
        groups = list(grid.courses.values()) if hypothesis == "time" else [np.arange(len(grid))]
    include_zero = design.against_zero and hypothesis != "condition"
    ranges = np.array([_compute_range(fitted[:, points], include_zero) for points in groups])
    return ranges.max(axis=0)


def _compute_range(profiles: np.ndarray, include_zero: bool) -> Floats:
    if include_zero:
        return profiles.max(axis=1, initial=0) - profiles.min(axis=1, initial=0)
    return np.ptp(profiles, axis=1)


def _get_noise_source(design: ModelDesign) -> NoiseSource:
    if design.replicated:
        return "replicates"
    return "adjacent_times" if design.time_bases[0].shape[1] > 2 else "other_genes"


def _collect_diagnostics(model: GeneModel) -> list[Diagnostic]:
    design, pairing = model.design, model.pairing
    diagnostics: list[Diagnostic] = []
    if design.irregular:
        grid_time_count = len(np.unique(design.grid.times))
        diagnostics.append(IrregularVisits(design.time_bases[0].shape[1], grid_time_count))
    elif baselines := Timepoints(design.grid).shared_baselines:
        diagnostics.append(SharedBaselines(baselines))
    if not np.isnan(pairing.correlation):
        diagnostics.append(PairingEstimated(pairing.grouping, pairing.correlation))
    if not design.replicated:
        diagnostics.append(NoReplicates(_get_noise_source(design)))
    if model.outliers.any():
        diagnostics.append(OutlierCountsOmitted(int(model.outliers.sum())))
    if model.question.diagnostic:
        diagnostics.append(model.question.diagnostic)
    return diagnostics
