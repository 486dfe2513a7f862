"""Complete the metadata from a sample sheet or table with information from the sample names."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from genecourse.arrays import Floats
from genecourse.errors import InputError
from genecourse.readers.factors import find_time_column
from genecourse.readers.labels import (
    AGE,
    CONDITION,
    REFERENCE,
    REPLICATE,
    SUBJECT,
    UNTREATED,
    NamePattern,
    SampleMetadata,
    contains_words,
    determines_labels,
    is_same_partition,
    normalise_name,
)
from genecourse.readers.name_times import extract_unambiguous_time
from genecourse.readers.options import OpenQuestionError, ReadOptions
from genecourse.readers.raw_table import RawTable
from genecourse.readers.sample_names import (
    METADATA_COLUMN_NAMES,
    AmbiguousNamesError,
    parse_sample_names,
)
from genecourse.readers.times import find_time_tokens, parse_times
from genecourse.text import format_names

# As a fraction of the duration, so that 0.33 h in a sheet agrees with 20min in a name.
_TIME_TOLERANCE = 0.005
_POSSIBLE_TIME = NamePattern(".*(time|visit|session|phase|stage|hour|day|week|month).*")


def add_time_column(
    metadata: SampleMetadata,
    names: list[str],
    source: str,
    options: ReadOptions,
    from_sheet: bool,
    roles: Mapping[str, str],
) -> tuple[SampleMetadata, str]:
    """Return `metadata` with a time column, parsed from the names if absent, and its name."""
    if options.time and not metadata:
        raise InputError("--time names a column of a sample sheet. Pass the sheet with --samples.")
    # GEO titles also identify replicates, which its other fields rarely do.
    uses_titles = "title" in metadata and not from_sheet and not options.time
    others = {name: labels for name, labels in metadata.items() if name != "title"}
    time_column = find_time_column(others if uses_titles else metadata, source, options)
    titles = metadata.get("title", names)
    if (
        not options.time
        and time_column
        and _is_descriptive_column(time_column, metadata[time_column], titles)
    ):
        time_column = None
    if time_column and not uses_titles:
        return _split_combined_groups(metadata, time_column, options), time_column
    if not (time_column or _extract_marked_times(titles)):
        # The sheet may have a column of alternative sample names that contain times.
        unique_columns = (labels for labels in metadata.values() if len(set(labels)) == len(labels))
        titles = next(filter(_extract_marked_times, unique_columns), titles)
    try:
        parsed = parse_sample_names(
            titles, options.stages, bool(time_column or options.time_unit), roles
        )
    except AmbiguousNamesError as error:
        if time_column:
            return metadata, time_column
        if "time" in (split_metadata := _split_combined_groups(metadata, None, options)):
            return split_metadata, "time"
        if from_sheet:
            candidates = [name for name in metadata if name in _POSSIBLE_TIME]
            raise OpenQuestionError(
                f"{source} has no column of times among "
                f'{format_names(metadata, 12) or "its names"}. Add one called "time", or name it '
                "with --time.",
                *[("time", name) for name in candidates[:1]],
            ) from None
        cause = f"{source}: the design cannot be inferred from the sample names. {error}"
        raise AmbiguousNamesError(cause, error.metadata) from None
    if time_column:
        del parsed["time"]
    if any(name in REPLICATE for name in metadata):
        parsed.pop("replicate", None)
    return parsed | others | (
        {} if time_column else {"time": parsed["time"]}
    ), time_column or "time"


def extract_label_roles(options: ReadOptions) -> tuple[dict[str, str], ReadOptions]:
    """Return the roles that options assign to labels in the names, and the remaining options.

    Without a sample sheet, ``--replicate P03`` refers to the field of the names that contains P03.
    """
    values_by_role = {
        "replicate": (options.replicate,) if options.replicate else (),
        "condition": options.condition,
        "batch": options.batch,
        "ignore": options.ignore,
    }
    roles = {
        label: role
        for role, values in values_by_role.items()
        for label in values
        if label.casefold() not in METADATA_COLUMN_NAMES
    }
    remaining: dict[str, Any] = {
        role: tuple(name for name in values if name not in roles)
        for role, values in values_by_role.items()
    }
    remaining["replicate"] = next(iter(remaining["replicate"]), None)
    return roles, replace(options, **remaining)


def add_conditions_from_names(
    metadata: SampleMetadata, time_column: str, names: list[str], table: RawTable
) -> SampleMetadata:
    """Add the conditions in the sample names to a sheet that has no condition column.

    The sheet takes precedence, but one that gives only times may have omitted the strain.
    """
    if any(name in CONDITION for name in metadata):
        return metadata
    try:
        parsed, is_unambiguous = parse_sample_names(names, assume_times=True), True
    except AmbiguousNamesError as error:
        parsed, is_unambiguous = error.metadata, False
    conditions = parsed.get("condition")
    if not conditions or not determines_labels(metadata[time_column], parsed["time"]):
        return metadata
    if any(is_same_partition(conditions, labels) for labels in metadata.values()):
        return metadata
    if not is_unambiguous:
        if any(name in REPLICATE or name in SUBJECT for name in metadata):
            return metadata
        table.add_warning(
            f"{table.name}: {format_names(dict.fromkeys(conditions))} in the names are pooled as "
            'replicates. If they are conditions, give the sheet a column "condition".'
        )
        return metadata
    table.add_warning(
        f"{table.name}: the conditions {format_names(dict.fromkeys(conditions))} come from the "
        'sample names. To pool them, give the sheet a column "condition" with one value.'
    )
    return metadata | {"condition": conditions}


def convert_design_matrix(metadata: SampleMetadata, time_column: str) -> SampleMetadata:
    """Convert maSigPro's design, with a 0/1 column per group, to a column of conditions.

    Its "Replicate" column numbers the sets of replicates, so it does not pair samples.
    """
    indicators = {
        name: labels
        for name, labels in metadata.items()
        if name != time_column and name not in REPLICATE and {"1"} <= set(labels) <= {"0", "1"}
    }
    others = [name for name in metadata if name != time_column and name not in indicators]
    if not indicators or len(others) > 1 or not all(name in REPLICATE for name in others):
        return metadata
    times = metadata[time_column]
    groups = [
        list(compress(indicators, map(int, row))) for row in zip(*indicators.values(), strict=True)
    ]
    # The samples of a start that several groups share belong to each of them.
    shared_times = {time for time, names in zip(times, groups, strict=True) if len(names) > 1}
    if not all(groups) or len(shared_times) > 1:
        return metadata
    conditions = [names[0] if len(names) == 1 else "none" for names in groups]
    cells = list(zip(times, conditions, strict=True))
    converted = {time_column: times} | ({"condition": conditions} if len(indicators) > 1 else {})
    return converted | {
        name: metadata[name] for name in others if not is_same_partition(cells, metadata[name])
    }


def reconcile_times(
    metadata: SampleMetadata,
    time_column: str,
    names: list[str],
    source: str,
    options: ReadOptions,
    table: RawTable,
) -> SampleMetadata:
    """Compare the sheet's times with those in `names`, and replace codes such as H0, H1, H2.

    Raises OpenQuestionError if they contradict each other, unless --time selects the sheet's.
    """
    labels = metadata[time_column]
    if options.stages or not _extract_marked_times(names):
        return metadata
    name_labels = [extract_unambiguous_time(name) for name in names]
    try:
        sheet_times, name_times = parse_times(labels, time_column), parse_times(name_labels)
    except InputError:
        return metadata
    sheet_values, name_values = np.array(sheet_times.values), np.array(name_times.values)
    if not (np.ptp(sheet_values) and np.ptp(name_values)):
        return metadata
    # The time of day, another unit or another origin is no contradiction.
    if name_times.unit == "h" and np.array_equal(sheet_values % 24, name_values):
        return metadata
    if np.allclose(_rescale(sheet_values), _rescale(name_values), atol=_TIME_TOLERANCE):
        return metadata
    sheet_ranks, name_ranks = (
        np.unique(values, return_inverse=True)[1] for values in (sheet_values, name_values)
    )
    has_same_order = np.array_equal(sheet_ranks, name_ranks)
    if has_same_order and (_are_codes(name_values) or not name_times.unit):
        return metadata
    is_different = sheet_values != name_values if has_same_order else sheet_ranks != name_ranks
    row = int(is_different.argmax())
    example = f'"{names[row]}" has the time "{labels[row]}" in column "{time_column}"'
    if has_same_order and not options.time and (_are_codes(sheet_values) or sheet_times.is_ordinal):
        table.add_note(
            f"{source}: {example}, which only numbers the times. Those in the sample names are "
            f'used; to use the column, pass --time "{time_column}".'
        )
        return metadata | {time_column: name_labels}
    # Otherwise the names may give another quantity, such as an age.
    is_same_quantity = (
        has_same_order
        or set(sheet_values) == set(name_values)
        or (
            not determines_labels(labels, name_labels)
            and 2 * np.sum(sheet_values == name_values) > len(names)
        )
    )
    if is_same_quantity and name_times.unit and not options.time:
        raise OpenQuestionError(
            f"{source} contradicts the sample names: {example}. If the sheet is right, pass "
            f'--time "{time_column}"; if the names are, correct or remove the column.',
            ("time", time_column),
        )
    table.add_warning(f"{source} differs from the sample names, and is used: {example}.")
    return metadata


def check_condition_labels(
    metadata: SampleMetadata, names: list[str], source: str, options: ReadOptions, table: RawTable
) -> None:
    """Raise OpenQuestionError if the sheet calls a sample KO whose name says WT."""
    columns = [name for name in metadata if name in CONDITION and name not in options.ignore]
    for column in dict.fromkeys([*columns, *filter(metadata.__contains__, options.condition)]):
        labels = list(map(normalise_name, metadata[column]))
        levels = {label for label in labels if len(label) > 1 and not label.isdigit()}
        found = [[level for level in levels if contains_words(name, level)] for name in names]
        if any(len(matches) != 1 for matches in found) or len({*map(tuple, found)}) < 2:
            continue
        if rows := [
            row for row, label in enumerate(labels) if found[row] != [label] and label in levels
        ]:
            example = f'"{names[rows[0]]}" has the {column} "{metadata[column][rows[0]]}"'
            if not options.condition:
                raise OpenQuestionError(
                    f"{source} contradicts the sample names: {example}. If the sheet is right, "
                    f'pass --condition "{column}"; if the names are, correct the column.',
                    *[("condition", name) for name in columns if len(set(metadata[name])) > 1],
                )
            table.add_warning(f"{source} differs from the sample names, and is used: {example}.")


def check_file_labels(table: RawTable, metadata: SampleMetadata) -> None:
    """Raise AmbiguousNamesError if file names contradict the design that the headers give."""
    samples = table.samples
    labels = [column.file_label for column in samples]
    if not all(labels):
        return
    conflicts = []
    for column in samples:
        times = set(map(extract_unambiguous_time, (column.file_label, column.name)))
        if all(time[-1:].isalpha() for time in times) and labels.count(column.file_label) < len(
            labels
        ):
            with suppress(InputError):
                conflicts += [column] * (len(set(parse_times(list(times)).values)) > 1)
    file_conditions = []
    if len(set(labels)) == len(labels):
        with suppress(AmbiguousNamesError):
            file_conditions = parse_sample_names(labels).get("condition", [])
    elif any(label in REFERENCE or label in UNTREATED for label in labels):
        file_conditions = labels
    if file_conditions:
        conditions = metadata.get("condition", [""] * len(labels))
        # A control file that has only the first time is a baseline, not a condition.
        cells = list(zip(conditions, metadata.get("time", conditions), strict=True))
        file_conditions_by_cell = dict(zip(cells, file_conditions, strict=True))
        conflicts += [
            column
            for column, cell, label in zip(samples, cells, file_conditions, strict=True)
            if label != file_conditions_by_cell[cell] or (label != cell[0] and label in conditions)
        ]
    if conflicts:
        raise AmbiguousNamesError(
            f'{table.name}: the file "{conflicts[0].file_label}" has the sample '
            f'"{conflicts[0].name}", so file names and headers give different designs.',
            metadata | {"file": labels},
        )


def _rescale(values: Floats) -> Floats:
    return (values - values.min()) / np.ptp(values)


def _are_codes(values: Floats) -> bool:
    """Return whether `values` are consecutive integers from 0 or 1."""
    return values.min() in (0, 1) and bool((np.diff(np.unique(values)) == 1).all())


def _extract_marked_times(names: Sequence[str]) -> Sequence[object]:
    """Return the marked times of each name; empty unless every name has one and they vary."""
    times = [tuple(token.value for token in find_time_tokens(name)) for name in names]
    return times if all(times) and len(set(times)) > 1 else []


def _is_descriptive_column(column_name: str, labels: list[str], names: Sequence[str]) -> bool:
    """Return whether the times in `names` override a column such as age or tumour stage."""
    if not (name_times := _extract_marked_times(names)):
        return False
    return len(set(labels)) == 1 or (
        column_name in AGE and not determines_labels(labels, name_times)
    )


def _split_combined_groups(
    metadata: SampleMetadata, time_column: str | None, options: ReadOptions
) -> SampleMetadata:
    """Split a column that combines condition and time (WT_6h), as in edgeR and DESeq2 sheets."""
    group_columns = [
        name for name in metadata if name in CONDITION and len(set(metadata[name])) > 1
    ]
    for name in group_columns:
        levels = sorted(set(metadata[name]))
        with suppress(AmbiguousNamesError):
            parsed = parse_sample_names(levels, options.stages, assume_times=True)
            per_sample = {
                key: [parsed[key][levels.index(label)] for label in metadata[name]]
                for key in parsed
            }
            has_marked_times = options.stages or all(map(find_time_tokens, levels))
            if not time_column and has_marked_times and parsed.keys() <= {"time", "condition"}:
                return metadata | {
                    "time": per_sample["time"],
                    name: per_sample.get("condition", metadata[name]),
                }
            if (
                time_column
                and group_columns == [name]
                and "condition" in per_sample
                and is_same_partition(per_sample["time"], metadata[time_column])
            ):
                return metadata | {name: per_sample["condition"]}
    return metadata
