"""Resolve ``--profile`` and ``--reference``. Only the design decides, never the values."""

from typing import NamedTuple

from genecourse.data.conditions import match_references
from genecourse.data.design import Design, Timepoints
from genecourse.errors import InputError
from genecourse.models.design_matrix import Hypothesis, is_irregular
from genecourse.results.diagnostics import QuestionAnswered
from genecourse.text import format_names

_SELECTING_HYPOTHESES: dict[str, Hypothesis] = {
    "difference": "condition",
    "time": "time",
    "joint": "any",
}


class Question(NamedTuple):
    """What is tested and clustered.

    Attributes
    ----------
    profile : {"difference", "time", "joint"}
    references : dict of str to str
        The condition that each is compared with; a reference maps to itself. May be empty.
    diagnostic : QuestionAnswered or None
        None with one condition, where there is only one question.
    """

    profile: str
    references: dict[str, str]
    diagnostic: QuestionAnswered | None

    @property
    def hypothesis(self) -> Hypothesis:
        """The test that selects genes."""
        return _SELECTING_HYPOTHESES[self.profile]


def resolve_question(design: Design, profile: str, reference: str | None) -> Question:
    """Choose the profile for `design`, and match each condition to its reference."""
    names = sorted(set(design.conditions))
    if len(names) == 1:
        if reference is not None:
            raise InputError(
                f'--reference "{reference}" needs at least two conditions, and the design has one. '
                "Name the column of conditions with --condition."
            )
        return Question("time", {}, None)
    try:
        references = _find_references(design, names, reference)
    except InputError:
        # Several controls matter only if the differences from them are to be clustered.
        if reference is not None or profile in ("auto", "difference"):
            raise
        references = {}
    if profile == "difference" and not references:
        raise InputError(
            f"--profile difference needs a reference, and none of {format_names(names)} is named "
            "like an untreated control. Name one with --reference."
        )
    common_times, unmatched_times = _match_times(design, references)
    if profile == "difference" and not common_times:
        raise InputError(
            "--profile difference needs times at which both a condition and its reference were "
            f"sampled, and {format_names(dict.fromkeys(references.values()))} has none. "
            "Pass --profile time."
        )
    if profile == "auto":
        profile = "difference" if common_times and not unmatched_times else "time"
    diagnostic = QuestionAnswered(
        profile, references, design.format_times(sorted(unmatched_times)), bool(common_times)
    )
    return Question(profile, references, diagnostic)


def _find_references(design: Design, names: list[str], reference: str | None) -> dict[str, str]:
    """Match the references. A baseline that was sampled once is no rival of a control series."""
    if reference is None and (references := match_references(list(Timepoints(design).courses))):
        return references
    return match_references(names, reference)


def _match_times(design: Design, references: dict[str, str]) -> tuple[set[float], set[float]]:
    """Return the times of the other conditions that their reference has, and those it lacks."""
    if not references:
        return set(), set()
    if is_irregular(design):  # Fitted curves can be compared at any time.
        return set(design.times.tolist()), set()
    points = Timepoints(design)
    times = {name: set(points.times[course].tolist()) for name, course in points.courses.items()}
    own_times = {
        name: set(points.times[indices].tolist())
        for name, indices in points.points_by_condition.items()
    }
    common: set[float] = set()
    unmatched: set[float] = set()
    for name, reference in references.items():
        if name != reference:
            common |= own_times[name] & own_times[reference]
            # The reference may itself start from this condition's baseline.
            unmatched |= own_times[name] - times.get(reference, own_times[reference])
    return common, unmatched
