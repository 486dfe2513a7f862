"""Split sample names into fields, and classify each as a replicate, condition or identifier.

The time and the explicitly marked parts, such as ``rep2``, are removed beforehand.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from genecourse.errors import InputError
from genecourse.readers.labels import (
    COMPUTED,
    CONDITION,
    REFERENCE,
    SAMPLE,
    SEPARATORS,
    VALUE,
    SampleMetadata,
    contains_words,
    determines_labels,
    has_replicate_labels,
    is_counting_sequence,
    is_same_partition,
    normalise_name,
    parse_ordinal,
)
from genecourse.readers.times import MONTH, NEGATIVE_TIME_WORDS, TIME_OF_DAY
from genecourse.text import format_names

# The label at one position of the names, for each sample.
type Field = list[str]

WELL = re.compile(r"[A-P]\d\d?")
# Unlike the ASCII hyphen, U+2010 is not in SEPARATORS.
_PROTECTED_HYPHEN = "\N{HYPHEN}"
_NUMBERED_WORD = re.compile(r"(?<![^\W_])[^\W\d_][^\W_]*(?:[-.#]\d+(?![^\W_]))+")
_WORD_AND_NUMBER = re.compile(r"(.*\D)(\d{1,6})")
DOSE_UNIT = re.compile(
    r"[ _]?(?:[mnuμ]M|[mnuμ]?[gL]|[nuμ]m|[mnuμ]l|°?C|Gy|ppm|%|pct|[xX]|I?U)(?![^\W_])"
)
_DOSE = re.compile(rf"\d{DOSE_UNIT.pattern}")
_DATE = re.compile(rf"(20)?[0-3]\d(0[1-9]|1[0-2])[0-3]\d|\d*(?i:{MONTH})\d*")
_PHASES = {"am", "pm", "recovery", "washout", "release", "chase"}


class NameContext(NamedTuple):
    """Per-sample information that is determined before the fields are classified.

    Attributes
    ----------
    times : list of float
        Time of each sample.
    specimen_keys : list
        Keys that are equal for the lanes and technical replicates of one sample.
    replicate_suffixes : list of str
        Text after the replicate marker, such as ``_L1`` in ``6h_rep2_L1``.
    roles : mapping of str to str
        User-defined role of the field that contains each normalised label.
    """

    times: list[float]
    specimen_keys: list[object]
    replicate_suffixes: list[str]
    roles: Mapping[str, str]


class _Subfield(NamedTuple):
    """A field, or only its alphabetic or numeric part.

    Attributes
    ----------
    labels : Field
        Label of each sample.
    example : str
        Label by which an option can refer to the field.
    is_resolved : bool
        Whether it is known to be a condition.
    """

    labels: Field
    example: str
    is_resolved: bool


def split_into_fields(
    fragments: list[str], original_names: Sequence[str], times: list[float]
) -> list[Field]:
    """Split `fragments`, the text on one side of the time, into fields aligned across the names."""
    if all("_" in name or " " in name for name in original_names):
        # With these separators, the hyphen of daf-2 is part of a word.
        fragments = [
            _NUMBERED_WORD.sub(lambda match: re.sub("[-.#]", _PROTECTED_HYPHEN, match[0]), fragment)
            for fragment in fragments
        ]
    rows = [
        [word.replace(_PROTECTED_HYPHEN, "-") for word in SEPARATORS.split(fragment) if word]
        for fragment in fragments
    ]
    if len(set(map(len, rows))) > 1:
        rows = _remove_phase_words(rows, times)
    if len(set(map(len, rows))) == 1:
        return [list(field) for field in zip(*rows, strict=True)]
    fields_by_end: dict[int, list[Field]] = {-1: [], 0: []}
    for end, fields in fields_by_end.items():
        _check_extra_numbers(rows, original_names)
        while all(rows) and _form_field([row[end] for row in rows]):
            fields.append([row.pop(end) for row in rows])
            _check_extra_numbers(rows, original_names)
    return [*fields_by_end[0], ["_".join(row) for row in rows], *fields_by_end[-1][::-1]]


def check_competing_time_fields(
    fields: list[Field], original_names: Sequence[str], context: NameContext
) -> None:
    """Raise InputError if a numeric field could also be the time."""
    for field in fields:
        is_grouping = 1 < len(set(field)) < len(field) and not _get_user_defined_role(
            field, context
        )
        if (
            is_grouping
            and _is_numeric_field(field)
            and not _is_counting_field(field)
            and not _is_name_suffix(field, fields)
        ):
            raise InputError(f'In "{original_names[-1]}", "{field[-1]}" could also be the time.')


def classify_fields(fields: list[Field], context: NameContext, metadata: SampleMetadata) -> None:
    """Classify `fields`, and add the replicate, batch, date and condition columns to `metadata`.

    A field that only identifies individual samples is ignored.
    """
    metadata |= {
        role: field
        for field in fields
        if (role := _get_user_defined_role(field, context)) in ("replicate", "batch")
    }
    fields = [
        field for field in fields if _get_user_defined_role(field, context) in ("", "condition")
    ]
    has_replicates = has_replicate_labels(metadata)
    subfields: list[_Subfield] = []
    for full_field in fields:
        if _get_user_defined_role(full_field, context):
            subfields.append(_Subfield(full_field, "", is_resolved=True))
            continue
        for field in _split_numbered_field(full_field, fields, context, has_replicates):
            if _is_grouping_field(field, context, metadata):
                is_resolved = _is_name_suffix(field, fields)
                subfields.append(_Subfield(field, next(filter(None, full_field)), is_resolved))
    follows_replicate = [
        _follows_replicate_marker(subfield.labels, context) for subfield in subfields
    ]
    if not has_replicates and (replicate := _find_replicate_subfield(subfields)):
        metadata["replicate"] = replicate.labels
        trailing = subfields[subfields.index(replicate) :]
        subfields = [
            subfield
            for subfield in subfields
            if not is_same_partition(subfield.labels, replicate.labels)
        ]
        follows_replicate = [subfield in trailing for subfield in subfields]
    if subfields:
        joined = zip(*(subfield.labels for subfield in subfields), strict=True)
        metadata["condition"] = ["_".join(filter(None, words)) or "none" for words in joined]
    leading_labels = [
        subfield.labels
        for subfield, is_trailing in zip(subfields, follows_replicate, strict=True)
        if not is_trailing
    ]
    is_redundant = _identify_specimens(
        [*(metadata[role] for role in metadata if role != "condition"), *leading_labels], context
    )
    for subfield, is_trailing in zip(subfields, follows_replicate, strict=True):
        if not subfield.is_resolved:
            _check_condition_subfield(subfield, is_trailing, is_redundant, context, metadata)


def format_role_options(label: str) -> str:
    """Format the two options that would assign a role to the field containing `label`."""
    return f'--replicate "{label}" or --condition "{label}"'


def _remove_phase_words(rows: list[list[str]], times: list[float]) -> list[list[str]]:
    """Remove words that only mark the treatment phase, as LPS in ``wt_0h, wt_LPS_2h``."""
    is_after_start = [time > min(times) for time in times]
    words = {word for row in dict(zip(is_after_start, rows, strict=True)).values() for word in row}
    phases = {
        word
        for word in words
        if not word.isdigit() and is_same_partition([word in row for row in rows], is_after_start)
    }
    return [[word for word in row if word not in phases] for row in rows]


def _form_field(words: Field) -> bool:
    """Return whether `words`, one per name, can be aligned as one field."""
    all_have_digits = all(re.search(r"\d", word) for word in words)
    return all_have_digits or all(map(parse_ordinal, words)) or len(set(words)) == len(words)


def _check_extra_numbers(rows: list[list[str]], original_names: Sequence[str]) -> None:
    """Raise InputError if two names differ only by an extra number.

    The 2 of ``daf_2`` is part of the name, unless ``daf`` also occurs.
    """
    distinct_rows = set(map(tuple, rows))
    for name, row in zip(original_names, rows, strict=True):
        for index, word in enumerate(row):
            if word.isdigit() and (*row[:index], *row[index + 1 :]) in distinct_rows:
                raise InputError(f'"{name}" has a number that other names lack.')


def _find_replicate_subfield(subfields: list[_Subfield]) -> _Subfield | None:
    """Return the subfield that numbers the replicates, if any. Digits take precedence."""
    counting = [
        subfield
        for subfield in subfields
        if _is_counting_field(subfield.labels) and not subfield.is_resolved
    ]
    candidates = [subfield for subfield in counting if subfield.labels[0].isdigit()] or counting
    for candidate in candidates:
        if not is_same_partition(candidate.labels, candidates[-1].labels):
            first, last = candidate.example, candidates[-1].example
            hint = f' If "{first}" is a condition, pass --condition "{first}".' * (first != last)
            raise InputError(f'Either of "{first}" and "{last}" could be the replicate.{hint}')
    return candidates[-1] if candidates else None


def _get_user_defined_role(field: Field, context: NameContext) -> str:
    return next(
        (context.roles[label] for label in map(normalise_name, field) if label in context.roles), ""
    )


def _is_numeric_field(field: Field) -> bool:
    return all(re.fullmatch(r"[\d.]+", label) for label in field)


def _is_counting_field(field: Field) -> bool:
    return is_counting_sequence([parse_ordinal(label) for label in field])


def _is_name_suffix(field: Field, fields: list[Field]) -> bool:
    """Return whether the preceding field determines this number, as in ``Col_0`` and ``Ws_2``."""
    previous = next((left for left, right in pairwise(fields) if right is field), None)
    if previous is None or _is_numeric_field(previous) or not _is_numeric_field(field):
        return False
    return determines_labels(previous, field) and len(set(previous)) < len(previous)


def _follows_replicate_marker(field: Field, context: NameContext) -> bool:
    return all(
        contains_words(suffix, label)
        for label, suffix in zip(field, context.replicate_suffixes, strict=True)
    )


def _split_numbered_field(
    field: Field, fields: list[Field], context: NameContext, has_replicates: bool
) -> list[Field]:
    """Split `field` into words and numbers if the numbers are replicates or identifiers.

    ``WT1, WT2, KO1, KO2`` are two fields; ``msn2, hog1`` and ``dose1, dose2`` are one.
    """
    matches = [match for label in field if (match := _WORD_AND_NUMBER.fullmatch(label))]
    if len(matches) < len(field):
        return [field]
    words, numbers = [match[1].rstrip("-") for match in matches], [match[2] for match in matches]
    number_counts = Counter(word for word, _ in set(zip(words, numbers, strict=True)))
    if min(number_counts.values()) < 2 and not all(map(WELL.fullmatch, field)):
        return [field]
    others = [other for other in fields if other is not field]
    has_counter = has_replicates or any(
        _is_counting_field(other) and not determines_labels(other, context.specimen_keys)
        for other in others
    )
    if determines_labels(field, context.specimen_keys):
        # The numbers identify animals or wells.
        are_wells = len(number_counts) > (2 if has_counter else 3) and all(
            map(WELL.fullmatch, field)
        )
        return [] if are_wells or min(number_counts.values()) < 2 else [words]
    is_condition_word = words[0] in CONDITION or words[0].casefold() == "cond"
    if (
        has_replicates
        or is_condition_word
        or min(number_counts.values()) < 2
        or not is_counting_sequence([float(number) for number in numbers])
    ):
        return [field]
    # Th1 and Th2 are rarely replicates; m1 and m2, or WT1 and WT2, often are.
    word = words[0]
    is_replicate_prefix = len(word) == 1 or word in SAMPLE or word in REFERENCE
    if (
        len(number_counts) == 1
        and not is_replicate_prefix
        and (has_counter or len(word) > 2 or number_counts[word] == 2)
    ):
        return [field]
    return [words, numbers]


def _is_grouping_field(field: Field, context: NameContext, metadata: SampleMetadata) -> bool:
    """Return whether `field` defines groups beyond the time, date and sample identity.

    A field of dates is stored in `metadata`.
    """
    folded, times = [label.casefold() for label in field], context.times
    if len(set(field)) > 1 and all(map(_DATE.fullmatch, field)):
        metadata["date"] = field
        return False
    if determines_labels(times, folded):
        # Either a control precedes the treatment (mock_0h, LPS_2h), or each time has a label.
        later_labels = {
            label for label, time in zip(folded, times, strict=True) if time > min(times)
        }
        if len(later_labels) > 1 and not determines_labels(folded, times):
            metadata["condition"] = field
            raise InputError(
                f"{format_names(dict.fromkeys(field))} could be conditions, or phases of one "
                "course."
            )
        return False
    measures = {label for label in folded if label in VALUE or label in COMPUTED}
    if len(measures) >= min(2, len({*folded} - {""})):
        raise InputError(
            f"{format_names(filter(None, dict.fromkeys(field)))} appear to be different measures "
            'of the same samples. Choose one with --columns, as in --columns "*count*", or with a '
            "sample sheet."
        )
    return not determines_labels(folded, context.specimen_keys)


def _check_condition_subfield(
    subfield: _Subfield,
    follows_replicate: bool,
    is_redundant: bool,
    context: NameContext,
    metadata: SampleMetadata,
) -> None:
    """Raise InputError if a presumed condition has another plausible interpretation.

    `is_redundant` is true if the fields up to the replicate already identify every sample.
    """
    field, example = subfield.labels, subfield.example
    labels = list(dict.fromkeys(filter(None, field)))
    folded = {label.casefold() for label in labels}
    has_replicates = has_replicate_labels(metadata)
    identifies_specimens = _identify_specimens(list(metadata.values()), context)
    is_counter = _is_counting_field(field) and (
        follows_replicate or field[0].islower() or field[0].isdigit()
    )
    stem = labels[0].rstrip("0123456789")
    has_letter_suffixes = all(re.fullmatch(r"\d[a-c]", label) for label in folded)
    hint = f'If they are conditions, pass --condition "{example}"'
    has_time_of_day = any(map(TIME_OF_DAY.fullmatch, labels))
    if has_time_of_day or (
        folded & (NEGATIVE_TIME_WORDS | _PHASES) and not folded & {"plus", "pos"}
    ):
        ambiguity = f"could be conditions, or part of the time. {hint}"
    elif follows_replicate and is_redundant:
        ambiguity = f'could be conditions or comments. {hint}; if not, --ignore "{example}"'
    elif has_letter_suffixes or (
        has_replicates
        and (
            is_counter
            or (
                follows_replicate
                and _is_counting_field([label.removeprefix(stem) for label in labels])
            )
        )
    ):
        ambiguity = f"could be technical replicates or conditions. {hint}"
    elif not has_replicates and (
        _is_numeric_field(field) or (identifies_specimens and _resemble_serial_labels(labels))
    ):
        ambiguity = (
            f"could be replicates or conditions. Specify which with {format_role_options(example)}"
        )
    else:
        return
    raise InputError(f"{format_names(labels)} {ambiguity}.")


def _identify_specimens(fields: list[Field], context: NameContext) -> bool:
    """Return whether the combination of `fields` identifies each specimen."""
    return determines_labels(list(zip(*fields, strict=True)), context.specimen_keys)


def _resemble_serial_labels(labels: list[str]) -> bool:
    """Return whether `labels` other than doses form a series: ``P03, P07`` or ``RA, RB, RC``."""
    labels = [label for label in labels if not _DOSE.search(label)]
    template_counts = Counter(re.sub(r"\d+", "#", label) for label in labels)
    prefix_counts = Counter(label[:-1] for label in labels)
    stems = [label.rstrip("0123456789") for label in labels]
    if len(set(stems)) > 2 and _is_counting_field(stems):
        return True
    return (
        max(template_counts.values(), default=0) > 1 or max(prefix_counts.values(), default=0) > 2
    )
