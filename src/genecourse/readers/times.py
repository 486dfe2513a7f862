"""Parse time expressions such as ``30min``, ``Day8``, ``t240``, ``1h30m`` and ``E15``."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from genecourse.errors import InputError
from genecourse.readers.labels import BASELINE, UNTREATED, normalise_name
from genecourse.text import format_names

SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "wk": 604_800}
SECONDS_PER_UNIT |= {"mo": 2_629_800, "y": 31_557_600}
_UNIT_PATTERNS = {
    # S1 is a sample number.
    "s": r"seconds?|secs?|s(?!\d)",
    "min": "minutes?|mins?|['′]",
    "h": "hours?|hrs?|h[pa][ifts]|h|zt|ct",
    "d": "days?|dp[iftac]|da[pgsti]|div|d",
    "wk": "weeks?|wks?|wpi|pcw|gw|w",
    "mo": "months?|mos?",
    "y": "years?|yrs?|y",
    # Minutes or months. A capital M is a concentration or a sex.
    "m": "(?-i:m)|mpi",
}
_UNIT = "|".join(_UNIT_PATTERNS.values())
_PREFIX = (
    r"time[ _.-]?point|time|tp|t|visit|zt|ct|days?|div|[dh]pi(?=\d)|d|weeks?|wk|gw|w|hours?|hr|h"
    "|minutes?|min|months?"
)
WORD_START = r"(?:(?<![^\W\d_])|(?-i:(?<=[a-z])(?=[A-Z])))"
_WORD_END = r"(?:(?![^\W\d_])|(?-i:(?<=[a-z])(?=[A-Z])(?<!\dm)|(?<=m)(?=[A-Z][a-z])))"
NUMBER = r"(?:(?<![^ _(=])[-−–+])?(?:\d+(?:[.,p]\d+)?|(?<![^ _])\.\d+)"
_TIME_WITH_SUFFIX = re.compile(
    rf"(?:{WORD_START}(?:time|tp|t)[ _=]?)?(?P<number>{NUMBER})(?:st|nd|rd|th)?"
    rf"[ _.-]?(?P<unit>{_UNIT}){_WORD_END}"
    # In 1h30 the digits are minutes; in 1h3 they are a replicate. Q61H is a mutation.
    r"(?:(?<=[hrs])(?<!\d{3}h)(?<!(?-i:[A-Z]\d\dH))[ _]?(?P<minutes>[0-5]?\d)"
    r"(?: ?(?:min|m)(?![a-z])|(?<=h(?:15|30|45))(?!\d)))?",
    re.IGNORECASE,
)
_TIME_WITH_PREFIX = re.compile(
    # The lookbehinds exclude pH7.
    rf"{WORD_START}(?<!\bp(?=h))(?<!_p(?=h))(?P<unit>{_PREFIX})(?P<separator>[ _.=:+-]?)"
    rf"(?P<number>{NUMBER})",
    re.IGNORECASE,
)
_UNITLESS_NUMBER = re.compile(rf"(?:{NUMBER})(?:e[-+]?\d+)?", re.IGNORECASE)
_CLOCK_TIME = re.compile(r"(?<![\d:.])(\d+):([0-5]\d)(?::([0-5]\d))?(?![\d:])(?: ?h\b)?")
_AMBIGUOUS_THOUSANDS = re.compile(r"(?<![\d.])[1-9]\d{0,2}(,\d{3}|\.\d\d0)(?!\d)")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?")
MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
TIME_OF_DAY = re.compile(
    r"(?<![\d.])(?:1[0-2]|0?[1-9])(?:[:.]?[0-5]\d)?[ _.-]?(?:[ap]m|[AP]M)(?![a-z])"
)
# These units precede their number as often as they follow it.
SINGULAR_UNIT = re.compile(r"(day|week|month)(?![a-z])", re.IGNORECASE)
NEGATIVE_TIME_WORDS = {"before", "pre", "prior", "minus"}
CAPITAL_M = re.compile(r"(?<![^\W_])(\d+(?:\.\d+)?) ?M(?![^\W_])")
_INTERVAL_START = re.compile(r"^[\d.]+ ?[-–] ?(?=[\d.]+ ?[a-z]+$)")
_NUMBERED_STAGE = re.compile(r"([^\W\d_]+)[ _.-]?(\d+(?:\.\d+)?)")


class UnparsedTimesError(InputError):
    """The `labels` of a time column are neither times nor numbered stages."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = list(dict.fromkeys(labels))
        super().__init__(
            f"{format_names(self.labels)} cannot be read as a time. Write times such as 0, 30min "
            "or Day8, or list the stages in order with --stages."
        )


class TimeToken(NamedTuple):
    """A time expression within a name.

    Attributes
    ----------
    start, stop : int
        Character range in the name.
    number : float
        Numeric value, in `unit`.
    unit : str
        Canonical unit. Empty if there is none.
    has_dash : bool
        Whether a dash that may be a minus sign precedes the number, as in ``t-5``.
    is_detached : bool
        Whether the number adjoins a word rather than the unit, as in ``del4.sec``.
    """

    start: int
    stop: int
    number: float
    unit: str
    has_dash: bool = False
    is_detached: bool = False

    @property
    def span(self) -> tuple[int, int]:
        return self.start, self.stop

    @property
    def value(self) -> tuple[float, str]:
        return self.number, self.unit


class ParsedTimes(NamedTuple):
    """The times of all samples, in one unit.

    Attributes
    ----------
    values : list of float
        Time of each sample.
    unit : str
        Canonical unit. Empty if there is none.
    labels : dict of float to str, or None
        Stage name of each time, if the times are stages.
    is_ordinal : bool
        Whether `values` are the ranks of stages, which carry no spacing.
    """

    values: list[float]
    unit: str = ""
    labels: dict[float, str] | None = None
    is_ordinal: bool = False


def find_time_tokens(name: str) -> list[TimeToken]:
    """Return the substrings of `name` that a unit or prefix marks as times, in order."""
    tokens = []
    if clock := _CLOCK_TIME.search(name):
        hours = sum(int(part or 0) / 60**exponent for exponent, part in enumerate(clock.groups()))
        return [TimeToken(*clock.span(), hours, "h")]
    for match in _TIME_WITH_SUFFIX.finditer(name):
        number, unit = parse_number(match["number"]), parse_unit(match["unit"])
        if match["minutes"] and unit == "h":
            tokens.append(TimeToken(*match.span(), number + int(match["minutes"]) / 60, unit))
        else:
            is_detached = name[: match.start()][-1:].isalpha() and match.end(
                "number"
            ) < match.start("unit")
            tokens.append(
                TimeToken(match.start(), match.end("unit"), number, unit, is_detached=is_detached)
            )
    for match in _TIME_WITH_PREFIX.finditer(name):
        token = TimeToken(
            *match.span(),
            parse_number(match["number"]),
            parse_unit(match["unit"]),
            match["separator"] == "-",
        )
        overlapping = [
            other for other in tokens if other.start < token.stop and token.start < other.stop
        ]
        if not overlapping or (
            token.unit and all(_prefers_prefixed_token(other, token, name) for other in overlapping)
        ):
            tokens = [other for other in tokens if other not in overlapping] + [token]
    return sorted(tokens)


def parse_times(
    labels: Sequence[str], column_name: str = "", stages: Sequence[str] = ()
) -> ParsedTimes:
    """Parse `labels` as times in one unit, or as ranks if they are stages.

    A unit in `column_name` applies to labels without one. `stages` gives the order of named stages.
    """
    labels = [unicodedata.normalize("NFKC", label).strip() for label in labels]
    if stages:
        return _rank_stages(labels, stages)
    # An interval such as 2-4h is represented by its end.
    labels = [_INTERVAL_START.sub("", label) for label in labels]
    default_unit = next(filter(None, map(parse_unit, normalise_name(column_name).split())), "")
    labels = _expand_capital_m(labels, default_unit)
    if all(map(_ISO_DATE.fullmatch, labels)):
        return _parse_dates(labels)
    tokens = [_parse_time_label(label) for label in labels]
    baseline_labels = {label for label in labels if label in BASELINE or label in UNTREATED}
    if len(baseline_labels) == 1 and all(token.number > 0 for token in tokens if token):
        zero = TimeToken(0, len(*baseline_labels), 0.0, "")
        tokens = [
            zero if label in baseline_labels else token
            for label, token in zip(labels, tokens, strict=True)
        ]
    if not all(tokens):
        return _parse_numbered_stages(
            labels, [label for label, token in zip(labels, tokens, strict=True) if not token]
        )
    unit_tokens = [token._replace(unit=token.unit or default_unit) for token in tokens if token]
    times = convert_to_common_unit(unit_tokens, labels)
    first_by_time: dict[float, tuple[str, str]] = {}
    for label, token, time in zip(labels, unit_tokens, times.values, strict=True):
        remainder = normalise_name(f"{label[: token.start]} {label[token.stop :]}")
        if token.number > 0 and not NEGATIVE_TIME_WORDS.isdisjoint(remainder.split()):
            raise InputError(f'"{label}" appears to precede time 0. Write it with a minus sign.')
        if first_by_time.setdefault(time, (label, remainder))[1] != remainder:
            raise InputError(
                f'"{first_by_time[time][0]}" and "{label}" differ in more than time. '
                "Move the remaining text to a separate column, such as condition."
            )
    return times


def convert_to_common_unit(tokens: Sequence[TimeToken], labels: Sequence[str]) -> ParsedTimes:
    """Convert `tokens` to the most frequent unit. `labels` are their source strings."""
    all_have_decimals = all("." in label for label in labels)
    if not all_have_decimals and (
        ambiguous := next(filter(None, map(_AMBIGUOUS_THOUSANDS.search, labels)), None)
    ):
        raise InputError(
            f'The separator in "{ambiguous[0]}" may be for decimals or thousands. Remove it.'
        )
    if all(map(_CLOCK_TIME.search, labels)) and all(1 < token.number < 24 for token in tokens):
        raise InputError(
            f"{format_names(dict.fromkeys(labels), 3)} may be times of day, which do not specify "
            "the day. Give the hours since the start, such as 4h."
        )
    if not all(token.has_dash for token in tokens):
        tokens = [
            token._replace(number=-token.number) if token.has_dash else token for token in tokens
        ]
    units = Counter(unit for number, unit in {token.value for token in tokens} if number)
    if len(units) <= 1:
        return ParsedTimes([token.number + 0.0 for token in tokens], next(iter(units), ""))
    spans_weeks = any(
        token.number * SECONDS_PER_UNIT.get(token.unit, 0) >= SECONDS_PER_UNIT["wk"]
        for token in tokens
    )
    m_is_minutes = units.keys() & {"s", "h"} and not spans_weeks
    ambiguous_unit = "" if "" in units else "m" if "m" in units and not m_is_minutes else None
    if ambiguous_unit is not None:
        label = next(
            text
            for text, token in zip(labels, tokens, strict=True)
            if token.unit == ambiguous_unit and token.number
        )
        raise InputError(
            f'"{label}" has a missing or ambiguous unit, unlike the other times. '
            "Give every time a unit, such as min, h, d or months."
        )
    seconds = SECONDS_PER_UNIT | {"m": 60, "": 0}
    common_unit = max(units, key=lambda unit: (units[unit], -seconds[unit]))
    values = [
        round(token.number * seconds[token.unit] / seconds[common_unit], 12) + 0.0
        for token in tokens
    ]
    return ParsedTimes(values, "min" if common_unit == "m" else common_unit)


def parse_number(text: str) -> float:
    """Parse `text`, accepting "," or "p" as the decimal separator and a typographic minus."""
    return float(re.sub("[−–]", "-", re.sub("[,pP]", ".", text)))


@functools.lru_cache
def parse_unit(word: str) -> str:
    """Return the canonical time unit that `word` denotes, or "" if it denotes none."""
    matches = (
        unit for unit, pattern in _UNIT_PATTERNS.items() if re.fullmatch(pattern, word, re.I)
    )
    return next(matches, "")


def is_longer_unit(unit: str, other: str) -> bool:
    """Return whether `unit` is longer than `other`. An unknown unit has length 0."""
    return SECONDS_PER_UNIT.get(unit, 0) > SECONDS_PER_UNIT.get(other, 0)


def is_time_label(label: str) -> bool:
    """Return whether all of `label` is an unambiguous time, such as Day1 or 6h.

    T1 and D1 do not qualify: they may be a treatment and a donor.
    """
    tokens = find_time_tokens(label)
    return len(tokens) == 1 and tokens[0].span == (0, len(label)) and not label[1:].isdigit()


def is_stage(label: str) -> bool:
    """Return whether `label` is an embryonic or postnatal day, such as E15 or P0."""
    return re.fullmatch(r"[EP]\d+(\.\d+)?", label, re.IGNORECASE) is not None


def sort_stages(labels: Sequence[str]) -> list[str]:
    """Return the distinct embryonic and postnatal days in chronological order."""
    return sorted(set(labels), key=lambda label: (label[0].upper(), float(label[1:]), label))


def _prefers_prefixed_token(suffixed: TimeToken, prefixed: TimeToken, name: str) -> bool:
    """Return whether `prefixed` takes precedence over the overlapping token `suffixed`.

    It does in ``day1_h2``, ``week2_D``, ``daf-2_day1`` and ``N2 day 1``, where the first number
    belongs to the preceding word.
    """
    precedes_digit = name[suffixed.stop :][:1].isdigit()
    if prefixed.start < suffixed.start:
        return precedes_digit or (
            suffixed.is_detached and bool(SINGULAR_UNIT.match(name, prefixed.start))
        )
    separator = name[prefixed.start - 1]
    if separator.isdigit():
        return False
    is_in_word = re.search(rf"[^\W_]((?!{re.escape(separator)})[-./])?$", name[: suffixed.start])
    return precedes_digit or bool(is_in_word and SINGULAR_UNIT.match(name, prefixed.start))


def _expand_capital_m(labels: list[str], default_unit: str) -> list[str]:
    """Spell out the unit of ``6M`` in a column of times, where it cannot be a concentration."""
    numbers = [parse_number(match[1]) for label in labels if (match := CAPITAL_M.fullmatch(label))]
    if not numbers:
        return labels
    units = {default_unit, *(token.unit for label in labels for token in find_time_tokens(label))}
    # "m" leaves open whether 15M, 30M and 60M are minutes or months.
    may_be_minutes = units & {"s", "min", "h"} or not any(number % 5 for number in numbers)
    unit = "m" if may_be_minutes and not units & {"wk", "mo", "y"} else "mo"
    unit = "min" if "min" in units else unit
    return [CAPITAL_M.sub(rf"\1{unit}", label) for label in labels]


def _parse_dates(labels: list[str]) -> ParsedTimes:
    """Return the days since the earliest of the ISO dates `labels`."""
    try:
        dates = [datetime.fromisoformat(label) for label in labels]
    except ValueError as error:
        raise InputError(f"a date is not a valid year-month-day ({error}). Correct it.") from None
    return ParsedTimes([(date - min(dates)) / timedelta(days=1) for date in dates], "d")


def _parse_time_label(label: str) -> TimeToken | None:
    """Return the single time in `label`, or None if there is none or another number occurs."""
    if _UNITLESS_NUMBER.fullmatch(label):
        return TimeToken(0, len(label), parse_number(label), "")
    tokens = find_time_tokens(label)
    if len(tokens) == 1 and not re.search(
        r"\d", label[: tokens[0].start] + label[tokens[0].stop :]
    ):
        return tokens[0]
    return None


def _parse_numbered_stages(labels: list[str], unparsed: list[str]) -> ParsedTimes:
    """Parse stages that share one prefix by their numbers, or rank embryonic and postnatal days."""
    matches = [match for label in labels if (match := _NUMBERED_STAGE.fullmatch(label))]
    prefixes = {match[1].casefold() for match in matches}
    if len(matches) == len(labels) and len(prefixes) == 1:
        values = [float(match[2]) for match in matches]
        return ParsedTimes(values, "", dict(zip(values, labels, strict=True)))
    if all(map(is_stage, labels)):
        return _rank_stages(labels, sort_stages(labels))
    raise UnparsedTimesError(unparsed)


def _rank_stages(labels: list[str], order: Sequence[str]) -> ParsedTimes:
    """Convert `labels` to their 1-based ranks in `order`, ignoring case."""
    stages_by_key = {stage.casefold(): stage for stage in order}
    ranks = {stage: float(rank) for rank, stage in enumerate(stages_by_key, 1)}
    if unknown := [label for label in labels if label.casefold() not in ranks]:
        raise InputError(
            f"--stages lacks {format_names(dict.fromkeys(unknown))}. List every stage."
        )
    names = {ranks[stage]: name for stage, name in stages_by_key.items()}
    return ParsedTimes([ranks[label.casefold()] for label in labels], "", names, is_ordinal=True)
