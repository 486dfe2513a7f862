"""Parse times, replicates and conditions from the complete set of sample names.

The names are first cleaned of the changes that pipelines, R and file naming rules make.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from genecourse.errors import InputError
from genecourse.readers.labels import (
    REFERENCE,
    SEPARATORS,
    SampleMetadata,
    contains_words,
    determines_labels,
    has_replicate_labels,
    is_same_partition,
    mask_numbers,
    normalise_name,
)
from genecourse.readers.name_fields import (
    NameContext,
    check_competing_time_fields,
    classify_fields,
    split_into_fields,
)
from genecourse.readers.name_times import (
    extract_unambiguous_time,
    find_stages_in_names,
    find_times_in_names,
    is_weakly_marked,
)
from genecourse.readers.raw_table import count_previous_occurrences
from genecourse.readers.times import (
    CAPITAL_M,
    TIME_OF_DAY,
    WORD_START,
    convert_to_common_unit,
    find_time_tokens,
    parse_unit,
)
from genecourse.text import format_names

_LABEL = r"[ _.#-]?(\d+|(?-i:[IV]{2,3}|[A-Z]|(?<=[ _.-])[a-z])(?![^\W_]))"
_TECHNICAL_MARKERS = [
    ("technical", rf"{WORD_START}(?:tech(?:nical)?[ _.-]?(?:rep[a-z]*)?|(?:tr|inj)(?=\d)){_LABEL}"),
    # A lane with its flow cell id.
    ("lane", r"(?<![^\W_])((?-i:[A-Z\d]{7}X[A-Z\d]_L\d+))"),
    ("lane", rf"{WORD_START}(?:lane|L(?=00\d)){_LABEL}"),
]
_DESIGN_MARKERS = [
    ("replicate", rf"(?<![pt])(?:bio(?:logical)?[ _.-]?)?rep(?:licate?|lica|eat|l)?{_LABEL}"),
    ("replicate", rf"{WORD_START}(?:b?r|biol?)(\d\d?)(?!\d|[a-z]{{2}})"),
    ("replicate", r"(?<![^\W_])(?-i:r([A-H]))(?![^\W_])"),
    ("subject", rf"{WORD_START}(?:mouse|rat|animal|donor|subject|subj|patient|pt|plant){_LABEL}"),
    # A leading "set1" may be the name of a mutant.
    ("batch", rf"{WORD_START}(?!(?-i:^set))(?:set|batch|plex|exp(?:eriment)?|run){_LABEL}"),
]
# Names of the columns that `parse_sample_names` can return.
METADATA_COLUMN_NAMES = {
    "time",
    "condition",
    "date",
    *(role for role, _ in _TECHNICAL_MARKERS + _DESIGN_MARKERS),
}
_MAX_MOLARITY, _MAX_MONTHS = 8, 48
_SECOND_READ = re.compile(r"_R2_001(?!\d)")

# STAR appends its suffix without a separator.
_FILE_SUFFIX = re.compile(
    r"(?-i:Aligned|ReadsPerGene)\..*"
    r"|(\.(cel|bam|sam|cram|fastq|fq|raw|mzml|wiff|txt|tsv|csv|gz|sorted))+$",
    re.IGNORECASE,
)
_DECIMAL = re.compile(r"([^\W\d_]*)(\d+)\.(\d+)")
_COMMON_FRACTIONS = {"0", "00", "25", "33", "5", "50", "67", "75"}
_UNDERSCORED_FRACTION = re.compile(r"(?<![\d.])(\d+)_(5|25|75)(?=[hd]|min)", re.IGNORECASE)
_LETTER_AFTER_NUMBER = re.compile(r"(?<=\d)([ _.-]?)([A-Za-z])(?![^\W_])")
_HALF_DAY = re.compile(r"(?<![^\W_])(E\d+)_([05])(?![^\W_])")


class AmbiguousNamesError(InputError):
    """The sample names do not determine the design. `metadata` has the columns parsed so far."""

    def __init__(self, cause: str, metadata: SampleMetadata | None = None) -> None:
        super().__init__(cause)
        self.metadata = metadata or {}


class NoSuchLabelError(InputError):
    """An option refers to a label that does not identify one field of the sample names."""


def parse_sample_names(
    original_names: Sequence[str],
    stages: Sequence[str] = (),
    assume_times: bool = False,
    roles: Mapping[str, str] | None = None,
) -> SampleMetadata:
    """Parse sample names into sample sheet columns.

    Parameters
    ----------
    original_names : sequence of str
        Sample names as in the input.
    stages : sequence of str
        Order of named time points.
    assume_times : bool
        Whether a unit or a sample sheet has established that unitless numbers are times, not doses.
    roles : mapping of str to str, optional
        Role of the field that contains each label, as in ``{"P03": "replicate"}``.

    Examples
    --------
    >>> parse_sample_names(["wt_30min_r1", "wt_2h_r1", "ko_30min_r1", "ko_2h_r1"])["condition"]
    ['wt', 'wt', 'ko', 'ko']
    """
    _check_ignored_labels(original_names, stages, assume_times, roles or {})
    names = _clean_names(original_names)
    names = names if assume_times or stages else _expand_months(names)
    copy_numbers = count_previous_occurrences([name.casefold() for name in names])
    metadata: SampleMetadata = {}
    try:
        _check_paired_end_reads(names)
        _parse_cleaned_names(names, original_names, stages, assume_times, roles or {}, metadata)
    except NoSuchLabelError:
        raise
    except InputError as error:
        metadata.setdefault("time", [extract_unambiguous_time(name) for name in names])
        raise AmbiguousNamesError(str(error), metadata) from None
    finally:
        if "condition" in metadata:
            # Restore the original spelling if the condition is one word, such as p53-/-.
            original_fields = zip(
                *(re.split("[_ ]+", name) for name in original_names), strict=False
            )
            spellings = (
                list(words)
                for words in original_fields
                if _is_spelling_of(words, metadata["condition"])
            )
            metadata["condition"] = next(spellings, metadata["condition"])
    if copy_numbers.any():
        duplicate_index = int(copy_numbers.argmax())
        if "replicate" in metadata or any(
            _find_markers(pattern, names[duplicate_index]) for _, pattern in _DESIGN_MARKERS[:3]
        ):
            hint = " R converts both + and - to a dot." * (
                original_names[duplicate_index] not in original_names[:duplicate_index]
            )
            raise AmbiguousNamesError(
                f'"{names[duplicate_index]}" names a replicate, and occurs twice.{hint}', metadata
            )
        # If the names have unequal numbers of copies, the pairing is unknown.
        if len(set(Counter(name.casefold() for name in names).values())) == 1:
            metadata["replicate"] = [str(number + 1) for number in copy_numbers]
    return metadata


def suggest_conditions(original_names: Sequence[str]) -> list[str]:
    """Return the words that group names whose times are ambiguous, for a sheet to edit.

    The result is empty unless every name has such a word, and every group has several samples.
    """
    names, _ = _extract_markers(
        _TECHNICAL_MARKERS + _DESIGN_MARKERS, _clean_names(original_names), {}
    )
    rows = []
    for name in (TIME_OF_DAY.sub("/", name) for name in names):
        for token in find_time_tokens(name)[::-1] if extract_unambiguous_time(name) else ():
            name = f"{name[: token.start]}/{name[token.stop :]}"
        rows.append([word for word in SEPARATORS.split(name) if re.match(r"[^\W\d_]{2}", word)])
    counts = Counter(word for row in rows for word in set(row))
    rows = [[word for word in row if 1 < counts[word] < len(rows)] for row in rows]
    if max(map(len, rows)) > 1 and not all(map(extract_unambiguous_time, names)):
        # Some word may be a stage. Only the field of a control is surely not.
        fields = zip(*rows, strict=False)
        controls = (field for field in fields if any(word in REFERENCE for word in field))
        return list(next(controls, ()))
    labels = ["_".join(row) for row in rows]
    return labels if all(labels) and min(Counter(labels).values()) > 1 else []


def _parse_cleaned_names(
    names: list[str],
    original_names: Sequence[str],
    stages: Sequence[str],
    assume_times: bool,
    roles: Mapping[str, str],
    metadata: SampleMetadata,
) -> None:
    """Parse the markers, the time and the remaining fields of `names` into `metadata`."""
    normalised_roles = {normalise_name(label): role for label, role in roles.items()}
    names, _ = _extract_markers(_TECHNICAL_MARKERS, names, metadata)
    specimen_keys: list[object] = [*names] if metadata else [*range(len(names))]
    names, replicate_suffixes = _extract_markers(_DESIGN_MARKERS, names, metadata)
    names = _split_false_decimals(names)
    tokens = (
        find_stages_in_names(names, original_names, stages)
        if stages
        else find_times_in_names(names, original_names, metadata, assume_times, normalised_roles)
    )
    times = convert_to_common_unit(tokens, original_names)
    metadata["time"] = [
        stages[int(time)] if stages else f"{time:.12g}{times.unit}" for time in times.values
    ]
    context = NameContext(times.values, specimen_keys, replicate_suffixes, normalised_roles)
    before = [name[: token.start] for name, token in zip(names, tokens, strict=True)]
    after = [name[token.stop :] for name, token in zip(names, tokens, strict=True)]
    fields = split_into_fields(before, original_names, times.values) + split_into_fields(
        after, original_names, times.values
    )
    for label, role in roles.items():
        if (
            field_count := sum(
                normalise_name(label) in map(normalise_name, field) for field in fields
            )
        ) != 1:
            no_match = "no sample and no field" if role == "ignore" else "no field"
            raise NoSuchLabelError(
                f'"{label}", given to --{role}, matches '
                f"{'more than one field' if field_count else no_match} of the names "
                f"{format_names(original_names, 12)}. Correct it, or pass a sheet with --samples."
            )
    if not stages and is_weakly_marked(tokens, names):
        check_competing_time_fields(fields, original_names, context)
    classify_fields(fields, context, metadata)
    if "lane" in metadata and not has_replicate_labels(metadata):
        numbers = {key: str(number) for number, key in enumerate(dict.fromkeys(specimen_keys), 1)}
        metadata["replicate"] = [numbers[key] for key in specimen_keys]
    if "replicate" in metadata and all(
        re.search(r"(?i)run[ _.#-]?\d", name) for name in original_names
    ):
        other_columns = [labels for role, labels in metadata.items() if role != "batch"]
        if not determines_labels(
            list(zip(*other_columns, strict=True)), metadata.get("batch", metadata["time"])
        ):
            raise InputError("The runs could be technical replicates or experiments.")


def _check_ignored_labels(
    original_names: Sequence[str],
    stages: Sequence[str],
    assume_times: bool,
    roles: Mapping[str, str],
) -> None:
    """Raise NoSuchLabelError if --ignore names a group label.

    ``--ignore KO`` would pool KO with the other samples, whereas the user intends to exclude it.
    """
    for label in (label for label, role in roles.items() if role == "ignore"):
        with suppress(AmbiguousNamesError):
            parse_sample_names(
                original_names,
                stages,
                assume_times,
                {other_label: role for other_label, role in roles.items() if other_label != label},
            )
            if any(contains_words(name, label) for name in original_names):
                raise NoSuchLabelError(
                    f'"{label}" is only part of a name. To exclude the samples that contain it, '
                    f'pass a pattern, such as --ignore "*{label}*".'
                )


def _is_spelling_of(words: Sequence[str], labels: list[str]) -> bool:
    are_equal = list(map(normalise_name, words)) == list(map(normalise_name, labels))
    return are_equal and is_same_partition(words, labels)


def _check_paired_end_reads(names: list[str]) -> None:
    first_reads = (_SECOND_READ.sub("_R1_001", name) for name in names if _SECOND_READ.search(name))
    if not set(first_reads).isdisjoint(names):
        raise InputError(
            '"R1_001" and "R2_001" are the two ends of the same fragments, not replicates. '
            'Keep one, with --columns "*_R1_001*".'
        )


def _extract_markers(
    markers: list[tuple[str, str]], names: list[str], metadata: SampleMetadata
) -> tuple[list[str], list[str]]:
    """Move marked labels, such as ``Rep2``, from `names` to `metadata`.

    A label shared by all names, such as a sequencer's ``R1``, is ignored. Returns the remaining
    names, and the text that follows the replicate marker in each.
    """
    replicate_suffixes = [""] * len(names)
    for role, pattern in markers:
        matches_by_name = [_find_markers(pattern, name) for name in names]
        if role in metadata or not any(matches_by_name):
            continue
        # The first replicate may be unmarked, as in "2h" and "2h_rep2".
        first_may_be_unmarked = "rep" in pattern and role == "replicate"
        candidates: list[Sequence[re.Match[str] | None]] = [
            *zip(*(name_matches[::-1] for name_matches in matches_by_name), strict=False)
        ]
        if (
            not candidates
            and first_may_be_unmarked
            and all(name_matches[0][1] != "1" for name_matches in matches_by_name if name_matches)
        ):
            candidates = [
                [name_matches[0] if name_matches else None for name_matches in matches_by_name]
            ]
        elif (
            not candidates
            and first_may_be_unmarked
            and 2 * sum(map(bool, matches_by_name)) > len(names)
        ):
            unmarked = [
                name
                for name, name_matches in zip(names, matches_by_name, strict=True)
                if not name_matches
            ]
            raise InputError(f"Most names give a replicate, but not {format_names(unmarked)}.")
        for matches in candidates[::-1]:
            labels = [match[1].lstrip("0") or "0" if match else "1" for match in matches]
            if len(set(labels)) > 1:
                metadata[role] = labels
                pairs = list(zip(names, matches, strict=True))
                if role == "replicate":
                    replicate_suffixes = [
                        name[match.end() :] if match else "" for name, match in pairs
                    ]
                names = [
                    f"{name[: match.start()]}/{name[match.end() :]}" if match else name
                    for name, match in pairs
                ]
                break
    return names, replicate_suffixes


def _find_markers(pattern: str, name: str) -> list[re.Match[str]]:
    """Return the matches of `pattern`, except those whose label is a time, as in ``mouse_2h``."""
    return [
        match
        for match in re.finditer(pattern, name, re.IGNORECASE)
        if name[match.start(1) - 1].isalpha()
        or not any(
            time.unit and time.start == match.start(1) and not name[time.stop :][:1].isdigit()
            for time in find_time_tokens(name)
        )
    ]


def _clean_names(original_names: Sequence[str]) -> list[str]:
    """Undo the unambiguous changes that other programs make to sample names."""
    names = [_FILE_SUFFIX.sub("", unicodedata.normalize("NFKC", name)) for name in original_names]
    if not any(name.endswith(".c") for name in names):
        # ".d" is a Bruker directory suffix, unless it is a label, as in 6h.c, 6h.d.
        names = [name.removesuffix(".d") for name in names]
    return _separate_false_units(
        _restore_decimal_points(_remove_repeated_path_parts(_remove_duplicate_suffixes(names)))
    )


def _expand_months(names: list[str]) -> list[str]:
    """Spell out ``6M`` as months if no name has another time and the numbers are not molarities."""
    ages = [float(match[1]) for name in names if (match := CAPITAL_M.search(name))]
    if len(ages) < len(names) or any(map(find_time_tokens, names)):
        return names
    # Numbers that never recur may be those of male animals.
    are_months = _MAX_MOLARITY < max(ages) <= _MAX_MONTHS and 1 < len(set(ages)) < len(ages)
    return [CAPITAL_M.sub(r"\1mo", name, count=1) for name in names] if are_months else names


def _split_false_decimals(names: list[str]) -> list[str]:
    """Replace dots that are separators, as in ``del4.20min`` and R's ``X18.9``, by slashes."""
    matches = [match for name in names if (match := _DECIMAL.search(name))]
    pairs = {(match[2], match[3]) for match in matches}
    integer_parts, fractions = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    if fractions <= _COMMON_FRACTIONS or len(fractions) < 2:
        return names
    is_crossed = (
        len(matches) == len(names)
        and 4 * len(pairs) >= 3 * len(integer_parts) * len(fractions)
        and len(integer_parts) > 1
    )
    words, integers = [match[1] for match in matches], [match[2] for match in matches]
    follows_word = all(len(word) > 1 for word in words) and "0" not in integers
    is_in_word = follows_word and determines_labels(words, integers)
    return (
        [_DECIMAL.sub(r"\1\2/\3", name, count=1) for name in names]
        if is_crossed or is_in_word
        else names
    )


def _remove_duplicate_suffixes(names: list[str]) -> list[str]:
    """Undo the renaming of headers by R and pandas: ``2h, 2h.1``, ``2h...3`` and ``X2h``."""
    names = [re.sub(r"\.\.\.\d+$|_duplicated_\d+$|^X(?=\.?\d)", "", name) for name in names]
    distinct, originals = set(names), {}
    for name in sorted(distinct, key=len):
        copy_number = 1
        while name not in originals and f"{name}.{copy_number}" in distinct:
            originals[f"{name}.{copy_number}"] = name
            copy_number += 1
    # 0, 0.1, 0.5, 1 are times. After a digit, ".1" is a suffix only if most names have it.
    duplicated = set(originals.values())
    if 2 * len(duplicated) > len(distinct) - len(originals) > 1 or not any(
        name[-1:].isdigit() for name in duplicated
    ):
        return [originals.get(name, name) for name in names]
    return names


def _remove_repeated_path_parts(names: list[str]) -> list[str]:
    """Remove directories that only repeat the file name, as in ``wt_6h/wt_6h.bam``."""
    paths = [re.split(r"[/\\]", name) for name in names]
    if len(set(map(len, paths))) > 1:
        return names
    *directories, file_names = zip(*paths, strict=True)
    informative = [
        directory
        for directory in directories
        if not all(
            contains_words(file_name, directory_name)
            for directory_name, file_name in zip(directory, file_names, strict=True)
        )
    ]
    return ["/".join(parts) for parts in zip(*informative, file_names, strict=True)]


def _restore_decimal_points(names: list[str]) -> list[str]:
    """Restore the decimal point in ``E10_5``, and in ``wt_0_5d`` if ``wt_1d`` also occurs."""
    if all(map(_HALF_DAY.search, names)):
        return [_HALF_DAY.sub(r"\1.\2", name) for name in names]
    prefixes = {
        name[: match.start()] for name in names for match in re.finditer(r"(?i)\d+([hd]|min)", name)
    }
    return [
        _UNDERSCORED_FRACTION.sub(
            lambda match: (
                f"{match[1]}.{match[2]}" if match.string[: match.start()] in prefixes else match[0]
            ),
            name,
        )
        for name in names
    ]


def _separate_false_units(names: list[str]) -> list[str]:
    """Separate label letters from numbers: next to ``T4_A``, the D of ``T4_D`` is not a unit."""
    matches = [
        (name[: match.start()], *match.groups())
        for name in names
        for match in _LETTER_AFTER_NUMBER.finditer(name)
    ]
    labelled_prefixes = {
        prefix
        for prefix, separator, letter in matches
        # G12V is one word, but T4A is two.
        if not parse_unit(letter)
        and (separator or any(token.stop == len(prefix) for token in find_time_tokens(prefix)))
    }
    false_units = {
        (mask_numbers(prefix), letter)
        for prefix, _, letter in matches
        if prefix in labelled_prefixes
    }

    def separate_letter(match: re.Match[str]) -> str:
        key = mask_numbers(match.string[: match.start()]), match[2]
        return f"/{match[2]}" if key in false_units and parse_unit(match[2]) else match[0]

    return [_LETTER_AFTER_NUMBER.sub(separate_letter, name) for name in names]
