"""The selection stage: decide which genes are clustered, and give every other gene a status."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from genecourse.arrays import Bools, Floats, Ints
from genecourse.data.table import TimeCourse
from genecourse.errors import InputError
from genecourse.options import DEFAULT_MIN_CHANGE, AnalysisOptions
from genecourse.preprocessing.api import NormalisedData
from genecourse.preprocessing.filtering import check_gene_count
from genecourse.preprocessing.missing_values import ImputedData
from genecourse.results.diagnostics import (
    Diagnostic,
    ListedGenesTooSparse,
    NoSignificantGenes,
    OnlyDiscordantGenes,
    OnlyOtherChanges,
    OnlyUncertainGenes,
    TooFewSignificantGenes,
)

if TYPE_CHECKING:
    from genecourse.models.gene_tests import GeneTests

# The fraction of null genes that one test flags by chance.
_FALSE_POSITIVE_RATE = 0.05
# If this fraction of genes span twofold and none is significant, the noise hides any response.
_NOISY_TABLE_FRACTION = 0.25
# The base is asked for if base 2 selects under this fraction of the genes that base 10 would.
# Log2 ratios are common, and nothing else speaks against them, so they need a larger loss.
_MIN_SELECTED_FRACTION = {"log": 0.6, "ratios": 0.3}
_MIN_LOG10_GENES = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneSelection:
    """The output of `select_genes`. Arrays of shape (n_genes,) are in input order.

    Attributes
    ----------
    rows : ndarray of shape (n_selected,)
        The input indices of the genes to cluster, in the order of `NormalisedData.rows`.
    status : ndarray of shape (n_genes,)
        The column `status` of genes.tsv.
    changed : ndarray of shape (n_genes,)
        True for the genes that the test calls changed, whether or not they are selected.
    selection_probability : ndarray of shape (n_genes,)
        The probability that a repeated experiment would select the gene; 1 unless a test selects.
    plain_probability : ndarray of shape (n_genes,)
        The same without the shape prior.
    empty_reason : Diagnostic or None
        Why no gene was selected, if `rows` is empty.
    """

    rows: Ints
    status: NDArray[np.object_]
    changed: Bools
    selection_probability: Floats
    plain_probability: Floats
    empty_reason: Diagnostic | None


def select_genes(
    course: TimeCourse,
    data: NormalisedData,
    imputed: ImputedData,
    tests: GeneTests | None,
    options: AnalysisOptions,
) -> GeneSelection:
    """Select the genes that change, or all analysed genes that are listed if no test selects."""
    order = data.input_order
    analysed, requested = imputed.analysed[order], (data.listed & ~data.decoys)[order]
    status = assign_statuses(data, imputed, tests)
    selected, selection_probability = analysed & requested, np.ones(len(order))
    plain_probability = selection_probability
    changed, empty_reason = np.zeros(len(order), bool), None
    if tests is not None:
        check_log_base(data, tests, options)
        changed = tests.test_status == "changed"
        if options.selects_by_test:
            selected, selection_probability = changed, tests.selection_probability
            plain_probability = tests.plain_probability
        if selected_count := int(selected.sum()):
            hint = "not selected; see --keep-all"
            check_gene_count(
                course.table, selected_count, options.k, min_count=1, exclusion_hint=hint
            )
        else:
            empty_reason = _diagnose_empty_selection(data, tests, int(analysed.sum()), options)
    status[selected] = "clustered"
    return GeneSelection(
        rows=data.rows[selected[data.rows]],
        status=status,
        changed=changed,
        selection_probability=selection_probability,
        plain_probability=plain_probability,
        empty_reason=empty_reason,
    )


def check_log_base(data: NormalisedData, tests: GeneTests, options: AnalysisOptions) -> None:
    """Raise InputError if base 2 was assumed, and a plausible base 10 selects far more genes."""
    uses_default_threshold = options.selects_by_test and options.min_change == DEFAULT_MIN_CHANGE
    if not (data.transform.may_be_log10 and uses_default_threshold):
        return
    changes = tests.columns["change"][tests.columns["adjusted_p"] <= options.fdr]
    log2_count = np.count_nonzero(changes >= options.min_change)
    log10_count = np.count_nonzero(changes * np.log2(10) >= options.min_change)
    min_fraction = _MIN_SELECTED_FRACTION[data.transform.value_type]
    if log10_count >= _MIN_LOG10_GENES and log2_count < min_fraction * log10_count:
        raise InputError(
            "The values are logs of an unknown base, and vary little for log2: "
            f"{log2_count:,} genes change significantly by 1.5-fold if they are log2, and "
            f"{log10_count:,} if they are log10. Pass --log-base 2, --log-base e or --log-base 10."
        )


def assign_statuses(
    data: NormalisedData, imputed: ImputedData, tests: GeneTests | None
) -> NDArray[np.object_]:
    """Return each input row's test status, or the reason why it has none."""
    order = data.input_order
    status = np.where(data.low_expression[order], "low_expression", "too_many_gaps").astype(object)
    if tests is not None:
        status[imputed.analysed[order]] = tests.test_status[imputed.analysed[order]]
    status[(data.decoys | ~data.listed)[order]] = "not_selected"
    return status


def _diagnose_empty_selection(
    data: NormalisedData, tests: GeneTests, tested_count: int, options: AnalysisOptions
) -> Diagnostic:
    if options.genes is not None:
        return ListedGenesTooSparse()
    question = tests.model.question
    other_count = tests.count_status("shared_response") + tests.count_status("constant_difference")
    if question.diagnostic and (question.profile == "difference" or other_count):
        return OnlyOtherChanges(question.diagnostic, other_count, tests.count_status("uncertain"))
    discordant_count = tests.count_status("discordant")
    if discordant_count > _FALSE_POSITIVE_RATE * tested_count:
        return OnlyDiscordantGenes(discordant_count)
    if tests.large_change_count > _NOISY_TABLE_FRACTION * tested_count:
        return OnlyUncertainGenes(tests.large_change_count, tested_count, tests.replicated)
    significant = tests.columns["adjusted_p"] <= options.fdr
    significant &= tests.columns["change"] >= options.min_change
    if significant_count := np.count_nonzero(significant & (tests.test_status != "discordant")):
        return TooFewSignificantGenes(int(significant_count), tested_count)
    return NoSignificantGenes(
        tested_count, options.fdr, options.min_change, data.transform.value_type
    )
