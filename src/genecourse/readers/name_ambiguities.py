"""Detect second interpretations of the times found in sample names.

The notation may be ambiguous (``wt-1h``, ``05h``), and unitless numbers may be doses or animal ids
(``LPS_10``).
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from genecourse.readers.labels import (
    REFERENCE,
    UNTREATED,
    VALUE,
    NamePattern,
    determines_labels,
    is_counting_sequence,
    parse_ordinal,
)
from genecourse.readers.name_fields import DOSE_UNIT
from genecourse.readers.times import SINGULAR_UNIT, TimeToken

_DIGITS = re.compile(r"\d+(?:[.,p]\d+)?")
_MINUS_PREFIX = re.compile(r"((?<![a-z])(minus|neg|pre|m)[ _.]?|-|(?<=_)_|(?<=D)m)$", re.IGNORECASE)
_UNIT_BETWEEN_NUMBERS = re.compile(rf"\d+[ _.-]{SINGULAR_UNIT.pattern}[ _.-]\d", re.IGNORECASE)
_R_SYNTACTIC_NAME = re.compile(r"[^\W\d_][\w.]*")
_CHECK_NAMES_HINT = "R preserves names with check.names = FALSE."

# Terms more often followed by a dose than a time: quantities, and salts such as NaCl and CdCl2.
_DOSED_TERMS = NamePattern(
    r".*dose|conc(entration)?|moi|ph|od|temp(erature)?|salt|h2o2|etoh|peg|..?(cl2?|so4)"
)
# For hours, minutes and days: the period that short times divide, the step of long times, and the
# times characteristic of the schedule.
_SAMPLING_SCHEDULES = [(24, 6, {24, 48, 72}), (120, 15, {60, 120}), (84, 7, {14, 21, 28})]
_MIN_EQUAL_STEP_COUNT = 7


def find_notation_ambiguities(
    candidate: Sequence[TimeToken], names: list[str], original_names: Sequence[str]
) -> Iterator[str]:
    """Yield a message for each time whose notation has a second interpretation."""
    matches = [
        _DIGITS.search(name, *token.span) for name, token in zip(names, candidate, strict=True)
    ]
    prefixes = [
        name[: match.start()] if match else name for name, match in zip(names, matches, strict=True)
    ]
    numbers = [match[0] if match else "" for match in matches]
    unpadded_units = {
        token.unit
        for token, digits in zip(candidate, numbers, strict=True)
        if len(digits) == 1 and token.number
    }
    signs = [_MINUS_PREFIX.search(prefix) for prefix in prefixes]
    sign_depends_on_time = not all(signs) and determines_labels(
        [token.value for token in candidate], list(map(bool, signs))
    )
    for name, token, prefix, digits, sign in zip(
        original_names, candidate, prefixes, numbers, signs, strict=True
    ):
        if (
            re.fullmatch(r"0\d*[1-9]", digits)
            and token.unit in unpadded_units
            and prefix[-1:] != "."
        ):
            yield f'The "{digits}" of "{name}" could be {int(digits)} or 0.{digits[1:]}.'
        may_be_negative = sign and (sign_depends_on_time or prefix[: sign.start()] in prefixes)
        if sign and may_be_negative and token.number > 0 and not token.has_dash:
            yield f'The "{sign[0]}" in "{name}" could be a minus sign.'
    unit_matches = (
        _UNIT_BETWEEN_NUMBERS.match(name, token.start)
        for name, token in zip(names, candidate, strict=True)
    )
    if all(unit_matches) and is_counting_sequence([token.number for token in candidate]):
        yield (
            f'In "{original_names[-1]}", the time could be the number before its unit or the one '
            "after."
        )
    if all(map(_R_SYNTACTIC_NAME.fullmatch, original_names)):
        yield from _find_make_names_ambiguities(candidate, prefixes, numbers, original_names)


def _find_make_names_ambiguities(
    candidate: Sequence[TimeToken],
    prefixes: list[str],
    numbers: list[str],
    original_names: Sequence[str],
) -> Iterator[str]:
    """Yield the ambiguities caused by R's `make.names`, which replaces signs and spaces by dots."""
    numbers_by_prefix = defaultdict(set)
    for prefix, number in zip(prefixes, numbers, strict=True):
        numbers_by_prefix[prefix].add(number.partition(".")[::2])
    for name, token, prefix, digits in zip(
        original_names, candidate, prefixes, numbers, strict=True
    ):
        has_unsigned_prefix = prefix[:-1] in numbers_by_prefix or (
            prefix.endswith("..") and prefix[:-2] in numbers_by_prefix
        )
        if prefix.endswith(".") and (
            has_unsigned_prefix or (0 < token.number < 1 and digits.isdigit())
        ):
            yield (
                f'The dot before "{digits}" in "{name}" could be a minus sign. {_CHECK_NAMES_HINT}'
            )
        pairs = numbers_by_prefix[prefix]
        if len(pairs) > 1 and all(fraction for _, fraction in pairs):
            integer_parts, fractions = zip(*pairs, strict=True)
            # For example, "Col-0 6h" becomes Col.0.6h.
            is_strain = prefix.endswith(".") and len(set(integer_parts)) == 1
            are_intervals = all(int(start) < int(stop) for start, stop in pairs) and not {
                *integer_parts
            }.isdisjoint(fractions)
            if is_strain or are_intervals:
                yield f'The "{digits}" of "{name}" could be one number or two. {_CHECK_NAMES_HINT}'


def describe_non_time_interpretation(candidate: Sequence[TimeToken], names: Sequence[str]) -> str:
    """Return what else the numbers could be, for a message, or "" if they can only be times."""
    numbers = sorted({token.number for token in candidate})
    words = {
        _get_adjacent_word(token, name)
        for token, name in zip(candidate, names, strict=True)
        if token.number
    }
    is_molar = any(
        re.match(r" ?M(?![^\W_])", name[token.stop :])
        for token, name in zip(candidate, names, strict=True)
    )
    if is_molar or any(word in _DOSED_TERMS for word in words):
        return "doses"
    has_letter_groups = len(words) > 1 and is_counting_sequence(
        [parse_ordinal(word) for word in words]
    )
    if _is_sampling_schedule(numbers):
        return ""
    may_be_animal_ids = (
        0 not in numbers
        and len(numbers) == len(names)
        and not any(number % 1 for number in numbers)
    )
    if "" in words or has_letter_groups:
        return "animal ids" * (may_be_animal_ids and numbers[0] > 100)
    are_powers_of_ten = len(numbers) > 2 and all(
        re.fullmatch(r"[0.]*1?0*", f"{number:g}") for number in numbers
    )
    if are_powers_of_ten or not any(map(_excludes_dose, words)):
        return "doses" + " or animal ids" * may_be_animal_ids
    return "animal ids" * may_be_animal_ids


def _get_adjacent_word(token: TimeToken, name: str) -> str:
    """Return the word before `token`, or else after it, ignoring directories and value types."""
    before = re.split(r"(?<=[^\W_])[/\\]", name[: token.start])[-1]
    parts = [*re.findall(r"[^\W_]+", before)[::-1], *re.findall(r"[^\W_]+", name[token.stop :])]
    word = next((part for part in parts if not part.isdigit()), "")
    return "" if word in VALUE else word


def _excludes_dose(word: str) -> bool:
    """Return whether a number next to `word` cannot be a dose."""
    has_dose = word[0].isdigit() and DOSE_UNIT.fullmatch(word.lstrip("0123456789"))
    # Embryonic and postnatal days.
    is_stage_prefix = word.upper() in ("E", "P")
    return bool(has_dose) or is_stage_prefix or word in REFERENCE or word in UNTREATED


def _is_sampling_schedule(numbers: list[float]) -> bool:
    """Return whether `numbers` resemble 0, 2, 6, 24 or 0, 15, 60, or have many equal steps."""
    steps = Counter(later - earlier for earlier, later in pairwise(numbers))
    return max(steps.values()) >= _MIN_EQUAL_STEP_COUNT or any(
        characteristic_times.intersection(numbers)
        and all(number % step == 0 or period % number == 0 for number in numbers)
        for period, step, characteristic_times in _SAMPLING_SCHEDULES
    )
