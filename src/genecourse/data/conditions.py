"""Read from the names of conditions which are untreated, and which control belongs to which.

The name of a factorial condition joins its levels, as in ``KO_mock``. So a level is a run of words,
and two conditions are in the same stratum if their other words agree.
"""

import re
from collections.abc import Collection, Sequence

from genecourse.errors import InputError

_UNTREATED = {
    "cntl", "cntrl", "control", "controls", "ctl", "ctr", "ctrl", "dmso", "mock", "nodrug", "none",
    "noninfected", "nonstimulated", "nontreated", "notreatment", "pbs", "placebo", "saline", "sham",
    "unexposed", "uninduced", "uninfected", "uninjured", "unstim", "unstimulated", "unstressed",
    "untr", "untreated", "veh", "vehicle",
}  # fmt: skip
# A number, a word of camelCase, any other run of letters, or a sign, as in p53+/-.
_WORD = re.compile(r"\d+(?:\.\d+)?|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+|\+|-(?![^\W_])")

type Words = tuple[str, ...]


def split_words(name: str) -> Words:
    """Return the lower-case words of a condition's name.

    >>> split_words("BY273.siCtrl_0.5uM")
    ('by', '273', 'si', 'ctrl', '0.5', 'u', 'm')
    """
    return tuple(word.casefold() for word in _WORD.findall(name))


def is_untreated(name: str) -> bool:
    """Return whether a word of `name` marks it as a control, such as ``mock`` or ``vehicle``."""
    return _remove_level(split_words(name), _UNTREATED) is not None


def match_references(conditions: Sequence[str], reference: str | None = None) -> dict[str, str]:
    """Map each condition to the one that it is compared with; a reference maps to itself.

    Parameters
    ----------
    conditions : sequence of str
        The distinct names.
    reference : str, optional
        A condition, or a level of one factor. By default, the untreated conditions; the result is
        empty if there is none.

    Raises
    ------
    InputError
        If `reference` matches no condition, or if several could be the reference of one.

    Examples
    --------
    >>> match_references(["KO_drug", "KO_mock", "WT_drug", "WT_mock"])["KO_drug"]
    'KO_mock'
    """
    if reference is not None and reference in conditions:
        return dict.fromkeys(conditions, reference)
    words = {name: split_words(name) for name in conditions}
    levels = _UNTREATED if reference is None else {"".join(split_words(reference))}
    strata = {
        name: stratum
        for name in conditions
        if (stratum := _remove_level(words[name], levels)) is not None
    }
    quoted = ", ".join(f'"{name}"' for name in conditions)
    if reference is not None and not 0 < len(strata) < len(conditions):
        raise InputError(
            f'--reference "{reference}" matches {"all" if strata else "none"} of the conditions '
            f"{quoted}. Name one condition, or one level of a factor."
        )
    # If every condition is the control of its own stratum, there is nothing to compare.
    if len(set(strata.values())) in (0, len(conditions)):
        return {}
    references = {name: name for name in strata}
    for name in conditions:
        scores = {
            candidate: len(stratum) if _contains(words[name], stratum) else -1
            for candidate, stratum in strata.items()
        }
        if (best := _get_unique_best(scores)) is None:
            candidates = ", ".join(f'"{candidate}"' for candidate in strata)
            raise InputError(
                f"Any of the conditions {candidates} could be the reference. Name one with "
                "--reference, or pass --profile time to cluster each condition's change over time."
            )
        references.setdefault(name, best)
    return references


def match_baseline(name: str, candidates: Sequence[str]) -> str | None:
    """Return the condition among `candidates` from whose first time `name` starts, if any.

    It is the only candidate, or else the one that shares the most words with `name`. An untreated
    one wins a tie.
    """
    words = set(split_words(name))
    return _get_unique_best(
        {
            candidate: 2 * len(words.intersection(split_words(candidate))) + is_untreated(candidate)
            for candidate in candidates
        }
    )


def _remove_level(words: Words, levels: Collection[str]) -> Words | None:
    """Return `words` without the runs that spell one of `levels`, or None if no run does."""
    matched = {
        index
        for stop in range(len(words) + 1)
        for start in range(stop)
        if "".join(words[start:stop]) in levels
        for index in range(start, stop)
    }
    return tuple(word for i, word in enumerate(words) if i not in matched) if matched else None


def _contains(words: Words, part: Words) -> bool:
    remaining = iter(words)
    return all(word in remaining for word in part)


def _get_unique_best(scores: dict[str, int]) -> str | None:
    best = [name for name, score in scores.items() if score == max(scores.values())]
    return best[0] if len(best) == 1 else None
