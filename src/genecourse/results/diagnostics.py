"""What the stages assumed, corrected or detected, as typed values.

The class of a diagnostic is its code and the fields are its values. `messages.format_diagnostic`
turns it into text, so that no computation builds a sentence.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, dataclass_transform

type NoiseSource = Literal["replicates", "adjacent_times", "other_genes"]


@dataclass(frozen=True)
class Transform:
    """How the input was converted to the scale of the analysis.

    Attributes
    ----------
    value_type : str
        One of `options.VALUE_TYPES` other than "auto", or "untransformed" for method "cgr".
    pseudocount : float
        The constant that was added before taking log2.
    sample_offsets_removed : bool
        Whether an offset per sample was subtracted from log values.
    log_base : {"2", "e", "10"} or None
        The base of the input, if it holds logs.
    may_be_log10 : bool
        Whether base 2 is only assumed, and base 10 is plausible too.
    count_recovery : {"exact", "estimated"} or None
        How the counts were recovered, if the input holds scaled counts or their logs.
    pseudocount_row_count : int
        If not 0, `pseudocount` was added only to this many rows, which have a zero.
    controls : str or None
        The kind of rows on which the samples were normalised, if not on all genes.
    """

    value_type: str
    pseudocount: float = 0.0
    sample_offsets_removed: bool = False
    log_base: str | None = None
    may_be_log10: bool = False
    count_recovery: str | None = None
    pseudocount_row_count: int = 0
    controls: str | None = None

    @property
    def uses_size_factors(self) -> bool:
        """Whether the samples were divided by size factors."""
        return self.value_type in ("counts", "intensities")


@dataclass_transform(frozen_default=True)
class Diagnostic:
    """The base class of all diagnostics. Each subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


# Values and genes.


class ValuesTransformed(Diagnostic):
    """The values were transformed according to a type that was detected, or else declared."""

    transform: Transform
    detected: bool


class FilledCellsTreatedAsMissing(Diagnostic):
    """Cells that hold their row's minimum over `divisor` were replaced by NaN."""

    cell_count: int
    divisor: int


class ImpossibleValuesTreatedAsMissing(Diagnostic):
    """A few cells outside the range of `value_type` were replaced by NaN."""

    cell_count: int
    value_type: str


class ZScoreInput(Diagnostic):
    """The input holds z-scores, from which no fold change can be computed."""


class NoBaselineSample(Diagnostic):
    """The values are log ratios to a baseline that has no column."""


class ZerosTreatedAsMissing(Diagnostic):
    """Zeros far below all other values were replaced by NaN."""

    zero_count: int


class DecoysExcluded(Diagnostic):
    """Rows that the input marks as decoys or contaminants were excluded."""

    row_count: int


class GeneListMatched(Diagnostic):
    """The gene list was matched to an annotation `column`, or to the ids if that is None."""

    listed_count: int
    column: str | None
    unmatched_genes: Collection[str]
    role: str = "listed"


# Samples and design.


class QuestionAnswered(Diagnostic):
    """One of several possible questions about the conditions was answered.

    `unmatched_times` lists the times that the reference lacks, or is empty.
    """

    profile: str
    references: Mapping[str, str]
    unmatched_times: str
    has_common_times: bool


class SharedBaselines(Diagnostic):
    """Conditions without the first time start from that of another condition."""

    baselines: Mapping[str, str]


class IrregularVisits(Diagnostic):
    """Samples do not share their times, so a spline was fitted and evaluated on a grid."""

    spline_column_count: int
    grid_time_count: int


class PairingEstimated(Diagnostic):
    """The replicate labels were tested for a correlation; `grouping` is that of `Pairing`."""

    grouping: str
    correlation: float


class OutlierCountsOmitted(Diagnostic):
    """Single counts that their replicates contradict were omitted from the model."""

    gene_count: int


class RhythmsFitted(Diagnostic):
    """A cosine was fitted, and was significant in this many genes of each condition."""

    period: float
    time_unit: str
    fdr: float
    rhythmic_counts: Mapping[str, int]


class NoReplicates(Diagnostic):
    """The design has no residual degrees of freedom."""

    noise_source: NoiseSource


class SwappedSamples(Diagnostic):
    """Each of two samples matches the other's replicates."""

    first_sample: str
    second_sample: str


class PossibleSwap(Diagnostic):
    """Two samples resemble each other's replicates, too weakly to be excluded."""

    first_sample: str
    second_sample: str


class DyeSwapCorrected(Diagnostic):
    """The log ratios of these replicates mirrored the others, and were negated."""

    replicates: Sequence[str]


class OutlierSample(Diagnostic):
    """One sample is far from replicates that agree with each other."""

    sample: str
    relative_noise: float


class NoisySamples(Diagnostic):
    """Samples are noisy, but not enough to be excluded."""

    samples: Sequence[str]


class FailedSamplesExcluded(Diagnostic):
    """Outlier or swapped samples were excluded."""

    samples: Sequence[str]


class EmptySamplesExcluded(Diagnostic):
    """Samples with no value for any analysable gene were excluded."""

    samples: Sequence[str]


# Size factors.


class SharedResponseRetained(Diagnostic):
    """The time trend of the size factors was treated as a response and not removed."""

    gene_count: int
    log2_range: float


class SizeFactorsCorrected(Diagnostic):
    """The size factors were biased, and were corrected on the flat `reference_fraction`."""

    log2_range: float
    reference_fraction: float


class ControlsApplied(Diagnostic):
    """The samples were normalised on `used_count` of the `row_count` control rows."""

    kind: str
    used_count: int
    row_count: int


class SpikeInsExcluded(Diagnostic):
    """Spike-ins were excluded, and did not change the normalisation."""

    row_count: int


class SampleOffsetsRemoved(Diagnostic):
    """Log values were not normalised, so an offset per sample was subtracted."""

    log2_range: float
    response_retained: bool


# Reasons why no gene was selected for clustering.


class ListedGenesTooSparse(Diagnostic):
    """Every listed gene has too many missing values."""


class OnlyOtherChanges(Diagnostic):
    """No gene answers the question; `other_count` genes would answer the other one."""

    question: QuestionAnswered
    other_count: int
    uncertain_count: int


class OnlyDiscordantGenes(Diagnostic):
    """More genes are discordant than chance explains, and no other gene changes."""

    discordant_count: int


class OnlyUncertainGenes(Diagnostic):
    """Many genes have a large change, but none is significant."""

    uncertain_count: int
    tested_count: int
    replicated: bool


class TooFewSignificantGenes(Diagnostic):
    """A few genes are marginally significant, as can happen under the null hypothesis."""

    significant_count: int
    tested_count: int


class NoSignificantGenes(Diagnostic):
    """No gene meets both `fdr` and `min_change`."""

    tested_count: int
    fdr: float
    min_change: float
    value_type: str


# Gene sets.


class GeneSetsMatched(Diagnostic):
    """The gene sets were matched to the background genes by the identifiers in `column`."""

    column: str
    matched_count: int
    background_count: int
    tested_set_count: int
    set_count: int
    min_set_size: int


class FewGenesMatched(Diagnostic):
    """The table and the gene sets appear to use different identifiers."""

    table_genes: Collection[str]
    set_genes: Collection[str]
