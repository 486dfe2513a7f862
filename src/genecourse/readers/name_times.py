"""Find the time in each sample name, and reject ambiguous interpretations."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import reduce
from operator import and_

from genecourse.errors import InputError
from genecourse.readers.labels import (
    BASELINE,
    SAMPLE,
    SEPARATORS,
    SampleMetadata,
    has_replicate_labels,
    is_counting_sequence,
    is_same_partition,
    normalise_name,
    parse_ordinal,
)
from genecourse.readers.name_ambiguities import (
    describe_non_time_interpretation,
    find_notation_ambiguities,
)
from genecourse.readers.name_fields import DOSE_UNIT, WELL, format_role_options
from genecourse.readers.times import (
    MONTH,
    NUMBER,
    TIME_OF_DAY,
    TimeToken,
    find_time_tokens,
    is_longer_unit,
    is_stage,
    parse_number,
    sort_stages,
)
from genecourse.text import format_names

_UNITLESS_NUMBER = re.compile(f"({NUMBER})")
_ZERO = re.compile(r"(?<![^\W_])(?<!\d\.)0+(?![^\W_]|\.\d)")
_NON_TIME_PREFIX = re.compile(
    rf"(?<![a-z])(s|gsm|[sed]r[rxs]|lib|id|v|col|well|chip|clone|line|{MONTH})[ _.-]?$",
    re.IGNORECASE,
)
# D1 may be a donor, H9 and CT26 cell lines, and 3D a culture type.
_AMBIGUOUS_TOKEN = re.compile(r"([A-Za-z]|CT)[ _.-]?[\d.]+|\w+[DSWY]")
_DATE = re.compile(
    rf"\d{{4}}-\d\d-\d\d|\d\d?([./])\d\d?\1\d{{4}}|\d\d?[-. ]+({MONTH})",
    re.IGNORECASE,
)
_FRACTION = re.compile(r"(?<![^\W_])(?<![A-Za-z]-)\d+[_/⁄-]\d+\D+$")
_MIN_CONSECUTIVE_TIME_COUNT = 6
_MAX_FIRST_SERIAL_TIME = 100

# One interpretation of the names: the token at the same position in each.
type TimeCandidate = Sequence[TimeToken]


class _AmbiguousUnitError(InputError):
    """The letters that were parsed as units may be condition labels."""


def find_times_in_names(
    names: list[str],
    original_names: Sequence[str],
    metadata: SampleMetadata,
    assume_times: bool,
    non_time_labels: Collection[str],
) -> TimeCandidate:
    """Return the time token of each name, or raise InputError if the time is ambiguous.

    Parameters
    ----------
    names : list of str
        Cleaned sample names, without replicate markers.
    original_names : sequence of str
        Sample names as in the input, for messages.
    metadata : SampleMetadata
        Columns parsed so far. On failure, "time" may be set for the suggested sample sheet.
    assume_times : bool
        Whether unitless numbers are known to be times.
    non_time_labels : collection of str
        Normalised labels to which the user assigned another role.
    """
    _check_times_of_day(names, original_names, metadata)
    candidate = _find_candidate(names, original_names, metadata, assume_times, non_time_labels)
    if ambiguity := next(find_notation_ambiguities(candidate, names, original_names), None):
        metadata["time"] = [""] * len(names)
        raise InputError(ambiguity)
    is_unitless = all(map(_UNITLESS_NUMBER.fullmatch, _get_token_texts(candidate, names)))
    if (
        is_unitless
        and not assume_times
        and (alternative := describe_non_time_interpretation(candidate, names))
    ):
        raise InputError(
            f"The numbers in {format_names(original_names, 3)} could be {alternative}. If they are "
            "times, give their unit, as with --time-unit min."
        )
    return candidate


def find_stages_in_names(
    names: list[str], original_names: Sequence[str], stages: Sequence[str]
) -> TimeCandidate:
    """Return a token for the stage in each name, whose number is its index in `stages`."""
    indices_by_length = sorted(range(len(stages)), key=lambda index: -len(stages[index]))
    # Digits may follow a word, as in larva2, but E1 must not match E15.
    boundaries = [r"(?!\.?\d)" if stage[-1].isdigit() else r"(?![^\W\d_])" for stage in stages]
    pattern = "|".join(
        f"({re.escape(stages[index])}){boundaries[index]}" for index in indices_by_length
    )
    matches = [re.search(rf"(?<![^\W_])(?:{pattern})", name, re.IGNORECASE) for name in names]
    if unmatched := [
        name for name, match in zip(original_names, matches, strict=True) if not match
    ]:
        raise InputError(f"None of --stages occurs in {format_names(unmatched, 3)}.")
    return [
        TimeToken(*match.span(), indices_by_length[(match.lastindex or 1) - 1], "")
        for match in matches
        if match
    ]


def extract_unambiguous_time(name: str) -> str:
    """Return the single unambiguous time in `name`, or "", for a suggested sample sheet."""
    tokens = find_time_tokens(name)
    tokens = [token for token in tokens if _is_unambiguous(token, name)] or [
        token for token in tokens if not _is_inside_word(token, name)
    ]
    if len(tokens) != 1 or tokens[0].has_dash or _FRACTION.search(name, 0, tokens[0].stop):
        return ""
    return f"{tokens[0].number:.12g}{tokens[0].unit}"


def is_weakly_marked(candidate: TimeCandidate, names: list[str]) -> bool:
    """Return whether every token is marked as a time only by an ambiguous letter."""
    return not any(
        _is_unambiguous(token, name) for token, name in zip(candidate, names, strict=True)
    )


def _check_times_of_day(
    names: list[str], original_names: Sequence[str], metadata: SampleMetadata
) -> None:
    times_of_day = [match[0] for name in names if (match := TIME_OF_DAY.search(name))]
    has_other_times = any(find_time_tokens(TIME_OF_DAY.sub("/", name)) for name in names)
    if 2 * len(times_of_day) > len(names) and len(set(times_of_day)) > 1 and not has_other_times:
        metadata["time"] = [""] * len(names)
        raise InputError(
            f"{format_names(dict.fromkeys(times_of_day), 3)} are times of day, which do not "
            "specify the day. Give the hours since the start, such as 4h."
        )


def _is_inside_word(token: TimeToken, name: str) -> bool:
    """Return whether a letter within a word was parsed as a unit, as in T47D, hog1d and H3K27ac."""
    text = name[token.start : token.stop]
    if token.is_detached or re.fullmatch(r"T\d+[A-GI-Z]", text):
        return True
    if text[-1].isdigit():
        return bool(_AMBIGUOUS_TOKEN.fullmatch(text)) and name[token.stop :][:1].isalpha()
    adjoins_letter = name[: token.start][-1:].isalpha() or name[token.stop :][:1].isalpha()
    return adjoins_letter and bool(re.fullmatch(r"\d+[A-Za-gi-z]", text))


def _is_unambiguous(token: TimeToken, name: str) -> bool:
    return not (
        _is_inside_word(token, name) or _AMBIGUOUS_TOKEN.fullmatch(name, token.start, token.stop)
    )


def _find_candidate(
    names: list[str],
    original_names: Sequence[str],
    metadata: SampleMetadata,
    assume_times: bool,
    non_time_labels: Collection[str],
) -> TimeCandidate:
    """Return the marked times if most names have one, and otherwise try unmarked numbers."""
    tokens_by_name, shared_time = _remove_shared_tokens(
        [find_time_tokens(name) for name in names], names
    )
    has_unambiguous_token = any(
        _is_unambiguous(token, name)
        for tokens, name in zip(tokens_by_name, names, strict=True)
        for token in tokens
    )
    marked_error = None
    if 2 * sum(map(bool, tokens_by_name)) > len(names):
        try:
            return _select_marked_times(tokens_by_name, names, original_names, non_time_labels)
        except InputError as error:
            if has_unambiguous_token or (
                all(tokens_by_name) and not isinstance(error, _AmbiguousUnitError)
            ):
                raise
            marked_error = error
    if shared_time and not assume_times:
        raise InputError(f'Every name gives the same time, "{shared_time}".')
    try:
        return _find_unmarked_times(names, original_names, metadata)
    except InputError as error:
        raise marked_error or error from None


def _remove_shared_tokens(
    tokens_by_name: list[list[TimeToken]], names: list[str]
) -> tuple[list[list[TimeToken]], str]:
    """Remove tokens that occur in every name, such as H9 or 8-week-old.

    Returns the remaining tokens, and the text of the first unambiguous shared time or "".
    """
    texts = [
        _get_token_texts(tokens, [name] * len(tokens))
        for tokens, name in zip(tokens_by_name, names, strict=True)
    ]
    shared = reduce(and_, map(Counter, texts))
    shared_times = (
        text
        for text, token in zip(texts[0], tokens_by_name[0], strict=True)
        if shared[text] and _is_unambiguous(token, names[0])
    )
    varying = [
        [
            token
            for index, token in enumerate(tokens)
            if token_texts[: index + 1].count(token_texts[index]) > shared[token_texts[index]]
        ]
        for tokens, token_texts in zip(tokens_by_name, texts, strict=True)
    ]
    return varying, next(shared_times, "")


def _find_unmarked_times(
    names: list[str], original_names: Sequence[str], metadata: SampleMetadata
) -> TimeCandidate:
    """Reject names that are dates or stages, then search for unitless times."""
    if all(map(_DATE.fullmatch, names)):
        raise InputError(
            f"{format_names(original_names, 3)} are dates, not elapsed times. A spreadsheet "
            "converts names such as 2-1 to dates."
        )
    stages = [[part for part in SEPARATORS.split(name) if is_stage(part)] for name in names]
    if all(len(parts) == 1 for parts in stages) and len({parts[0][0] for parts in stages}) > 1:
        metadata["time"] = [parts[0] for parts in stages]
        order = sort_stages(metadata["time"])
        raise InputError(
            f"{format_names(order, 8)} appear to be stages, and the names do not specify their "
            f"spacing. To space them evenly, pass --stages {','.join(order)}."
        )
    return _find_unitless_times(
        names, original_names, has_replicates=has_replicate_labels(metadata)
    )


def _select_marked_times(
    tokens_by_name: list[list[TimeToken]],
    names: list[str],
    original_names: Sequence[str],
    non_time_labels: Collection[str],
) -> TimeCandidate:
    """Select the time among tokens marked by a unit or prefix. Time 0 needs no marker."""
    tokens_by_name = _remove_false_matches(tokens_by_name, names)
    all_positive = all(token.number > 0 for tokens in tokens_by_name for token in tokens)
    for tokens, name in zip(tokens_by_name, names, strict=True):
        words = re.finditer(r"[^\W\d_]+", name) if all_positive else ()
        baseline = next((word for word in words if word[0] in BASELINE), None)
        if not tokens and (zero := _ZERO.search(name) or baseline):
            tokens.append(TimeToken(*zero.span(), 0.0, ""))
    if untimed := [
        name for name, tokens in zip(original_names, tokens_by_name, strict=True) if not tokens
    ]:
        raise InputError(f"Most names give a time, but not {format_names(untimed, 3)}.")
    if len(set(map(len, tokens_by_name))) > 1:
        raise InputError(
            f'"{original_names[tokens_by_name.index(max(tokens_by_name, key=len))]}" contains more '
            "than one time."
        )
    candidates = list(zip(*tokens_by_name, strict=True))
    varying = [
        candidate
        for candidate in candidates
        if len(set(_get_values(candidate))) > 1
        and not any(
            normalise_name(text) in non_time_labels for text in _get_token_texts(candidate, names)
        )
    ]
    if not varying:
        raise InputError(
            "Every name gives the same time, "
            f"{format_names(_get_token_texts(candidates[0], names)[:1])}."
        )
    best = max(
        varying,
        key=lambda candidate: (
            not is_weakly_marked(candidate, names),
            _has_zero(candidate),
            bool(candidate[-1].unit),
        ),
    )
    # In T1_0h, T2_6h, T indexes the times; in D1_0h, D1_6h, D2_0h, D may be a donor or a day.
    for other in varying:
        if not (
            is_same_partition(_get_values(best), _get_values(other))
            or _is_group_label(other, best, names)
        ):
            raise _build_competing_times_error(varying, names, original_names)
    unit_counts = Counter(number for number, _ in {token.value for token in best})
    if is_weakly_marked(best, names) and min(unit_counts.values()) > 1:
        raise _AmbiguousUnitError(
            f"The letters in {format_names(original_names, 3)} could be units or conditions."
        )
    return best


def _remove_false_matches(
    tokens_by_name: list[list[TimeToken]], names: list[str]
) -> list[list[TimeToken]]:
    """Remove tokens such as the strains H1, W303 and hog1d, which occur in only some names."""
    attached = [[token for token in tokens if not token.is_detached] for tokens in tokens_by_name]
    tokens_by_name = attached if 2 * sum(map(bool, attached)) > len(names) else tokens_by_name
    forms_by_name = [
        [_get_token_form(token, name) for token in tokens]
        for tokens, name in zip(tokens_by_name, names, strict=True)
    ]
    shared_forms = set(forms_by_name[0]).intersection(*forms_by_name)
    sole_forms = {name_forms[0] for name_forms in forms_by_name if len(name_forms) == 1}
    kept = []
    for tokens, name_forms, name in zip(tokens_by_name, forms_by_name, names, strict=True):
        likely = [
            token
            for token, form in zip(tokens, name_forms, strict=True)
            if form in shared_forms or _is_unambiguous(token, name)
        ]
        fallback = [
            token for token, form in zip(tokens, name_forms, strict=True) if form in sole_forms
        ]
        kept.append(likely or fallback or tokens)
    return kept


def _is_group_label(other: TimeCandidate, best: TimeCandidate, names: list[str]) -> bool:
    """Return whether `other` labels groups, as H1 and H9 do next to day0.

    Days next to hours do not: they may be components of one time.
    """
    if not is_weakly_marked(other, names) or _has_zero(other):
        return False
    are_hours = all(token.unit == "h" and token.number in range(0, 24, 2) for token in other)
    has_component_unit = are_hours or is_longer_unit(other[0].unit, best[0].unit)
    is_time_component = has_component_unit and not _is_inside_word(other[0], names[0])
    return not is_time_component and (_has_zero(best) or not is_weakly_marked(best, names))


def _has_zero(candidate: TimeCandidate) -> bool:
    return any(token.number == 0 for token in candidate)


def _find_unitless_times(
    names: list[str], original_names: Sequence[str], has_replicates: bool
) -> TimeCandidate:
    """Return the one number in each name that varies like a time and not like a replicate."""
    tokens_by_name = [
        [
            TimeToken(*match.span(), parse_number(match[1]), "")
            for match in _UNITLESS_NUMBER.finditer(name)
        ]
        for name in names
    ]
    # Numbers in strain names come first and vary in count, so align from the end.
    candidates = list(zip(*(tokens[::-1] for tokens in tokens_by_name), strict=False))[::-1]
    varying = [candidate for candidate in candidates if len(set(_get_values(candidate))) > 1]
    possible = [candidate for candidate in varying if _is_plausible_time(candidate, names)]
    likely = [candidate for candidate in possible if not _is_counter(candidate, names)]
    if not likely and len(varying) == len(possible) == 1:
        groups = _group_numbers_by_remainder(possible[0], names)
        time_count = len(set(_get_values(possible[0])))
        # A_01 to C_12 are three series; A_1 to C_3, or wt_1 to ko_12, may be replicates.
        has_letter_groups = is_counting_sequence([parse_ordinal(group) for group in groups])
        has_letter_groups &= not all(map(WELL.fullmatch, names))
        is_series = has_letter_groups and time_count >= max(
            _MIN_CONSECUTIVE_TIME_COUNT, len(groups) + 1
        )
        if is_counting_sequence([token.number for token in possible[0]]) and (
            has_replicates or is_series or [*groups] == [""]
        ):
            likely = possible
    if len(likely) == 1:
        return likely[0]
    if len(remaining := likely or possible) > 1:
        raise _build_competing_times_error(remaining, names, original_names)
    if remaining:
        raise InputError(
            f"The numbers in {format_names(original_names, 3)} could be times or replicates."
        )
    raise InputError(f"No time was found in the names {format_names(original_names, 3)}.")


def _is_plausible_time(candidate: TimeCandidate, names: list[str]) -> bool:
    """Return whether the numbers recur across groups, unlike accession and animal numbers."""
    prefixes = {name[: token.start] for name, token in zip(names, candidate, strict=True)}
    if any(_NON_TIME_PREFIX.search(prefix) or prefix in SAMPLE for prefix in prefixes):
        return False
    if all(text.startswith("000") for text in _get_token_texts(candidate, names)):
        # Zero-padded accession numbers.
        return False
    dose_count = sum(
        bool(DOSE_UNIT.match(name, token.stop))
        for name, token in zip(names, candidate, strict=True)
    )
    if 2 * dose_count >= len(names):
        return False
    groups = _group_numbers_by_remainder(candidate, names)
    numbers = {token.number for token in candidate}
    if len(groups) == 1:
        is_serial = max(numbers) - min(numbers) + 1 == len(numbers) and min(numbers) > 1
        # Bare numbers such as 18, 19, 20 are hourly samples; 101, 102, 103 are ids.
        is_serial &= not (
            all(map(_UNITLESS_NUMBER.fullmatch, names)) and min(numbers) <= _MAX_FIRST_SERIAL_TIME
        )
        return max(numbers) < 10_000 and not (is_serial and len(numbers) == len(names))
    pair_count = sum(map(len, groups.values()))
    return 3 * len(numbers) <= 2 * pair_count and pair_count > len(groups)


def _is_counter(candidate: TimeCandidate, names: list[str]) -> bool:
    """Return whether the numbers are 1, 2, 3, ... overall, or in a group disjoint from the rest."""
    groups = list(_group_numbers_by_remainder(candidate, names).values())
    isolated = [
        group
        for group in groups
        if all(group == other or group.isdisjoint(other) for other in groups) and len(group) > 1
    ]
    return any(is_counting_sequence(list(numbers)) for numbers in (set().union(*groups), *isolated))


def _group_numbers_by_remainder(
    candidate: TimeCandidate, names: list[str]
) -> dict[str, set[float]]:
    """Group the numbers by the remainder of their names, ignoring fields unique to each sample."""
    remainders = [
        SEPARATORS.split(name[: token.start] + "/" + name[token.stop :])
        for name, token in zip(names, candidate, strict=True)
    ]
    if len(set(_get_values(candidate))) < len(names) and len(set(map(len, remainders))) == 1:
        serial_mask = [len(set(words)) == len(names) for words in zip(*remainders, strict=True)]
        remainders = [
            [word for word, is_serial in zip(remainder, serial_mask, strict=True) if not is_serial]
            for remainder in remainders
        ]
    groups = defaultdict(set)
    for remainder, token in zip(remainders, candidate, strict=True):
        groups["".join(remainder)].add(token.number)
    return groups


def _get_values(candidate: TimeCandidate) -> list[tuple[float, str]]:
    """Return the number and unit of each token. Zero has no unit."""
    return [(token.number, token.unit if token.number else "") for token in candidate]


def _get_token_form(token: TimeToken, name: str) -> tuple[str, bool]:
    """Return the token's text with its number masked, and whether it is inside a word."""
    return re.sub(r"[\W\d_]+", "#", name[token.start : token.stop]), _is_inside_word(token, name)


def _get_token_texts(candidate: TimeCandidate, names: list[str]) -> list[str]:
    return [name[token.start : token.stop] for name, token in zip(names, candidate, strict=True)]


def _build_competing_times_error(
    candidates: Sequence[TimeCandidate], names: list[str], original_names: Sequence[str]
) -> InputError:
    texts = list(
        zip(*(_get_token_texts(candidate, names) for candidate in candidates), strict=True)
    )
    example_texts = max(texts, key=lambda name_texts: len(set(name_texts)))
    name = original_names[texts.index(example_texts)]
    message = f'In "{name}", any of {format_names(example_texts)} could be the time.'
    # A unitless number may occur in several fields, so an option cannot refer to it.
    if not any(map(_UNITLESS_NUMBER.fullmatch, example_texts)):
        text = next(filter(_AMBIGUOUS_TOKEN.fullmatch, example_texts), example_texts[0])
        message += f' If "{text}" is not, pass {format_role_options(text)}.'
    return InputError(message)
