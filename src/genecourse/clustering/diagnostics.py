"""The typed outcome of `k_selection`, and the sentence that reports it to the user."""

import math
from dataclasses import dataclass
from enum import Enum, auto

from genecourse.results.schema import KChoice
from genecourse.text import format_count


class KCriterion(Enum):
    """The rule that determined k."""

    DISTINCT_PROFILES = auto()  # The data have exactly k distinct profiles.
    TOO_FEW_GENES = auto()  # Separation cannot be estimated, so each shape is a cluster.
    SINGLE_SHAPE = auto()
    SEPARATED_GROUPS = auto()
    SEPARATED_GROUPS_AT_MAX_K = auto()  # There may be more groups than were tested.
    # The profiles form a continuum, and the criterion is the reason for not increasing k.
    CONTINUUM_NOISE_LEVEL = auto()
    CONTINUUM_SMALL_GAIN = auto()
    CONTINUUM_MAX_K = auto()
    CONTINUUM_GENE_COUNT = auto()


@dataclass(frozen=True)
class KDiagnostic:
    """A suggested number of clusters, with the evidence for it.

    Attributes
    ----------
    k : int
    criterion : KCriterion
    alternative_ks : tuple of int
        Up to two other values worth examining.
    separation : float
        For separated groups, the distance between the closest two, in standard deviations.
    explained, gain : float
        For a continuum, the fraction of variance explained at k, and its increase at k + 1.
    """

    k: int
    criterion: KCriterion
    alternative_ks: tuple[int, ...] = ()
    separation: float = math.nan
    explained: float = math.nan
    gain: float = math.nan

    @property
    def is_clear(self) -> bool:
        """Whether the data determine k."""
        return self.criterion in (
            KCriterion.DISTINCT_PROFILES,
            KCriterion.SINGLE_SHAPE,
            KCriterion.SEPARATED_GROUPS,
        )

    def to_record(self) -> KChoice:
        """Return the entries of `Result.choice`. The keys are part of the saved format."""
        return {
            "suggested": self.k,
            "clear": self.is_clear,
            "reason": format_k_reason(self),
            "runners_up": list(self.alternative_ks),
        }


def format_k_reason(diagnostic: KDiagnostic) -> str:
    """Return the explanation of the suggested k that is printed and saved as `reason`."""
    k = diagnostic.k
    groups = (
        f"The genes form {k} separate groups: the closest two are {diagnostic.separation:.1f} "
        "standard deviations apart"
    )
    continuum = (
        "The profiles form a continuum, so there is no natural number of clusters. "
        f"k = {k} explains {diagnostic.explained:.0%} of the variance"
    )
    match diagnostic.criterion:
        case KCriterion.DISTINCT_PROFILES:
            return f"The genes have only {format_count(k, 'distinct profile')}."
        case KCriterion.TOO_FEW_GENES:
            return "There are too few genes to estimate separation. Each shape is one cluster."
        case KCriterion.SINGLE_SHAPE:
            return "The genes have one profile shape, and differ only in amplitude."
        case KCriterion.SEPARATED_GROUPS:
            return f"{groups}, and a larger k would split a group."
        case KCriterion.SEPARATED_GROUPS_AT_MAX_K:
            return f"{groups}. Try a larger --max-k."
        case KCriterion.CONTINUUM_NOISE_LEVEL:
            return f"{continuum}, and the residual variance is at the noise level."
        case KCriterion.CONTINUUM_SMALL_GAIN:
            return f"{continuum}, and one more cluster would add only {diagnostic.gain:.1%}."
        case KCriterion.CONTINUUM_MAX_K:
            return f"{continuum}, and is the limit set by --max-k."
        case KCriterion.CONTINUUM_GENE_COUNT:
            return f"{continuum}, and there are too few genes for a larger k."
