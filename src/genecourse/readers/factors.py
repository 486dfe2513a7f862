"""Assign each sample metadata column its role: time, replicate, condition or covariate."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

import pandas as pd

from genecourse.errors import InputError
from genecourse.readers.cells import is_number_like
from genecourse.readers.labels import (
    BATCH,
    CONDITION,
    DATE,
    MISSING_LABELS,
    NON_DESIGN,
    NON_SAMPLE,
    PROCESSING,
    REPLICATE,
    SAMPLE,
    SUBJECT,
    TECHNICAL,
    TIME,
    TIME_UNIT,
    NamePattern,
    SampleMetadata,
    determines_labels,
    find_name_index,
    group_times_by_label,
    is_same_partition,
    normalise_name,
)
from genecourse.readers.options import OpenQuestionError, ReadOptions
from genecourse.readers.raw_table import RawTable
from genecourse.readers.times import (
    ParsedTimes,
    UnparsedTimesError,
    is_time_label,
    parse_times,
    parse_unit,
)
from genecourse.text import format_names

# In a sheet, these are subjects if their labels recur over time.
_GENERIC_ID = NamePattern("p?id|(study|person) id")
_LIKELY_CONDITION = NamePattern(".*(diagnosis|group|arm|cohort|status|treat|disease|respon).*")
_LIKELY_BATCH = NamePattern(".*(pool|site|cent(er|re)|operator|technician|kit|instrument).*")
# Columns that flag samples, and the labels that mean yes and no.
_EXCLUSION_FLAG = NamePattern(
    "(is |to )?(excluded?|drop(ped)?|removed?|omit|outlier|failed|discard)"
)
_INCLUSION_FLAG = NamePattern("(is |to )?(included?|keep|used?|qc pass(ed)?|pass(ed)?( qc)?)")
_SAMPLE_TYPE = NamePattern(
    "(sample )?(type|class|role|quality|notes?|comments?)|.*qc.*|sample status"
)
_YES, _NO = NamePattern("y(es)?|t(rue)?|1|x"), NamePattern("no?|f(alse)?|0")


class Factors(NamedTuple):
    """The design of all columns, before technical replicates are merged.

    Attributes
    ----------
    times : ParsedTimes
        Time of each column.
    replicates, conditions : list of str or None
        Label of each column, or None if the design has no such factor.
    covariates : SampleMetadata
        Labels of each categorical covariate.
    numeric_covariates : dict of str to list of float
    specimen_keys : sequence
        Keys that are equal for the technical replicates of one sample.
    """

    times: ParsedTimes
    replicates: list[str] | None
    conditions: list[str] | None
    covariates: SampleMetadata
    numeric_covariates: dict[str, list[float]]
    specimen_keys: Sequence[object]


def find_time_column(metadata: SampleMetadata, source: str, options: ReadOptions) -> str | None:
    """Return the name of the time column, identified by its name or else by its values."""
    if options.time:
        return list(metadata)[find_name_index(options.time, list(metadata), source, "--time")]
    varying = [name for name, labels in metadata.items() if len(set(labels)) > 1]
    candidates = [name for name in varying if name in TIME]
    # An age is the time only if there is no other candidate.
    non_ages = [name for name in candidates if not normalise_name(name).startswith("age")]
    candidates = non_ages or candidates
    candidates = candidates or [name for name in varying if all(map(is_time_label, metadata[name]))]
    if not candidates:
        return next((name for name in metadata if name in TIME), None)
    best = max(
        candidates,
        key=lambda name: (not _are_time_indices(metadata[name]), is_number_like(metadata[name][0])),
    )
    if not all(is_same_partition(metadata[best], metadata[name]) for name in candidates):
        raise OpenQuestionError(
            f"{source}: any of {format_names(candidates)} could be the time. Name one with --time.",
            ("time", min(candidates, key=lambda name: _count_unusable_times(metadata[name]))),
        )
    return best


def assign_factor_roles(
    metadata: SampleMetadata,
    samples: Sequence[str],
    time_column: str,
    source: str,
    options: ReadOptions,
    table: RawTable,
) -> Factors:
    """Classify the `metadata` columns as time, replicate, condition, covariate or unused."""
    roles = _FactorRoles(metadata, samples, time_column, source, options)
    roles.check_flagged_samples(options)
    unused = roles.assign_remaining_columns(has_explicit_conditions=bool(options.condition))
    if not options.condition:
        roles.check_conditions()
    if not options.replicate:
        unused = roles.prefer_subjects(unused)
        roles.check_replicates()
    roles.resolve_replicates()
    specimen_keys = roles.compute_specimen_keys()
    if len(set(specimen_keys)) == len(samples):
        unused += roles.technical
    # The model stops if one of these makes the selecting test inestimable.
    roles.batches += filter(roles.is_confounded_batch, unused)
    unused = [name for name in metadata if name in unused and name not in roles.batches]
    if unused := [name for name in unused if name not in SAMPLE]:
        table.add_note(
            f"{source}: not used in the design: {format_names(unused, 12)}. To adjust for a "
            "column, pass it to --covariate."
        )
    if roles.batches:
        table.add_note(
            f"{source}: read as covariates, not as conditions: {format_names(roles.batches)}."
        )
    if roles.numeric_covariates:
        table.add_note(
            f"{source}: adjusted for as numbers: {format_names(roles.numeric_covariates)}. For "
            "numbered groups, use --batch instead."
        )
    covariates = {name: roles.get_labels(name) for name in roles.batches}
    replicates, conditions = roles.join_labels(roles.replicate), roles.join_labels(roles.conditions)
    if replicates and 0 < 2 * roles.count_longitudinal_samples() < len(samples):
        table.add_note(
            f"{source}: few of the labels in {format_names(roles.replicate)} recur, so replicates "
            "are unpaired."
        )
        replicates = None
    return Factors(
        roles.times, replicates, conditions, covariates, roles.numeric_covariates, specimen_keys
    )


class _FactorRoles:
    """The metadata columns assigned to each role, initialised from the options.

    Attributes
    ----------
    replicate, conditions, batches, technical, unassigned : list of str
        Names of the columns in each role.
    """

    def __init__(
        self,
        metadata: SampleMetadata,
        samples: Sequence[str],
        time_column: str,
        source: str,
        options: ReadOptions,
    ) -> None:
        self.metadata = {name: _unify_spellings(labels) for name, labels in metadata.items()}
        self.samples, self.source = samples, source
        self._requested = {
            options.replicate,
            *options.batch,
            *options.covariate,
            *options.condition,
        }
        labels = self.get_labels(time_column)
        unit_columns = [
            name for name in metadata if name in TIME_UNIT and any(map(parse_unit, metadata[name]))
        ][:1]
        for name in unit_columns:
            labels = [
                f"{label} {unit}" if is_number_like(label) else label
                for label, unit in zip(labels, metadata[name], strict=True)
            ]
        try:
            self.times = parse_times(
                labels, f"{options.time_unit or ''} {time_column}", options.stages
            )
        except UnparsedTimesError as error:
            stages = list(dict.fromkeys(labels))
            # Words among numbers are more likely standards or dropped samples than stages.
            if (
                all(map(is_number_like, set(stages) - set(error.labels)))
                and len(stages) > len(error.labels) + 1
            ):
                raise OpenQuestionError(
                    f'{source}, column "{time_column}": {error} To omit the rows, use --where.',
                    *[("where", f"{time_column}!={label}") for label in error.labels],
                ) from None
            raise OpenQuestionError(
                f'{source}, column "{time_column}": {error}', ("stages", ",".join(stages))
            ) from None
        except InputError as error:
            raise InputError(f'{source}, column "{time_column}": {error}') from None
        self.conditions = self._resolve_columns("--condition", options.condition)
        self._label_shared_baseline()
        self.batches = self._resolve_columns("--batch", options.batch)
        self.numeric_covariates: dict[str, list[float]] = {}
        for name in self._resolve_columns("--covariate", options.covariate):
            if (numbers := self._parse_numbers(name)) is not None:
                self.numeric_covariates[name] = numbers
            elif name not in self.batches:
                self.batches.append(name)
        self.replicate = self._resolve_columns(
            "--replicate", list(filter(None, [options.replicate]))
        )
        technical = self._resolve_columns("--technical", list(filter(None, [options.technical])))
        assigned = [
            *technical,
            time_column,
            *unit_columns,
            *self.conditions,
            *self.replicate,
            *self.numeric_covariates,
            *self._resolve_columns("--ignore", options.ignore),
        ]
        unassigned = [
            name
            for name in metadata
            if name not in assigned and {*map(str.casefold, metadata[name])} - MISSING_LABELS
        ]
        for pattern in (REPLICATE, SUBJECT):
            self.replicate = self.replicate or [name for name in unassigned if name in pattern][:1]
        if not options.replicate and not any(name in SUBJECT for name in unassigned):
            groups = [name for name in unassigned if name in CONDITION or name in TECHNICAL]
            self.replicate = [
                name
                for name in unassigned
                if name in _GENERIC_ID and self._is_longitudinal(name, *groups)
            ][:1] or self.replicate
        unassigned = [name for name in unassigned if name not in self.replicate + self.batches]
        self.technical = technical + [name for name in unassigned if name in TECHNICAL]
        self._is_technical_explicit = bool(technical) or any(
            normalise_name(name).startswith("tech") for name in self.technical
        )
        self.unassigned = [name for name in unassigned if name not in self.technical]

    def get_labels(self, name: str) -> list[str]:
        """Return the labels of column `name`, or raise InputError if one is missing."""
        pairs = zip(self.samples, self.metadata[name], strict=True)
        if samples := [sample for sample, label in pairs if label.casefold() in MISSING_LABELS]:
            subject = "sample {} has" if len(samples) == 1 else "samples {} have"
            # An incomplete batch or subject costs less to omit than its samples do.
            is_optional = (name in BATCH or name in SUBJECT) and name not in self._requested
            raise OpenQuestionError(
                f'{self.source}: {subject.format(format_names(samples))} no "{name}". Enter a '
                f"value, or omit the samples{' or the column' * is_optional} with --ignore.",
                *[("ignore", value) for value in ([name] if is_optional else samples)],
            )
        return self.metadata[name]

    def join_labels(self, names: list[str]) -> list[str] | None:
        """Join each sample's labels in the columns `names`. Return None if `names` is empty."""
        return ["_".join(parts) for parts in zip(*map(self.get_labels, names), strict=True)] or None

    def get_design_cells(self, *names: str) -> list[tuple[object, ...]]:
        """Return each sample's time, conditions and labels in the columns `names`."""
        columns = (self.metadata[name] for name in (*self.conditions, *names))
        return list(zip(self.times.values, *columns, strict=True))

    def assign_remaining_columns(self, has_explicit_conditions: bool) -> list[str]:
        """Assign a role to each column that defines new groups, and return the other columns."""

        def get_priority(name: str) -> tuple[bool, bool, int, str]:
            # Conventional names first, then fewer levels first, so that a combined label such as
            # "wt_15" is found to be redundant.
            level_count = len(set(self.metadata[name]))
            return name not in CONDITION, name not in BATCH, level_count, name

        unused, unknown = [], []
        for name in sorted(self.unassigned, key=get_priority):
            labels = self.metadata[name]
            has_condition_name = name in CONDITION
            is_determined = determines_labels(self.get_design_cells(), labels)
            if (
                has_condition_name
                and is_determined
                and not self.conditions
                and self._are_interleaved(labels)
            ):
                is_determined = False
            if (
                is_determined
                or _are_unique(labels)
                or name in NON_DESIGN
                or self._is_sampling_date(name)
                or (not has_condition_name and self._is_descriptive(name))
            ) or (has_explicit_conditions and not self._is_complete(name)):
                unused.append(name)
            elif name in BATCH or name in SUBJECT or "batch" in name.casefold():
                self.batches.append(name)
            elif has_condition_name and not determines_labels(labels, self.times.values):
                (self.batches if has_explicit_conditions else self.conditions).append(name)
            else:
                unknown.append(name)
        self._check_unknown_columns(unknown, unused, has_explicit_conditions)
        return unused + unknown

    def check_flagged_samples(self, options: ReadOptions) -> None:
        """Raise OpenQuestionError if a column marks samples as blanks, failed or excluded."""
        filtered = {normalise_name(expression.partition("=")[0]) for expression in options.where}
        for name in self.unassigned:
            is_flag = any(
                name in names for names in (_EXCLUSION_FLAG, _INCLUSION_FLAG, _SAMPLE_TYPE)
            )
            if normalise_name(name) in filtered or not is_flag:
                continue
            pattern = (
                _YES if name in _EXCLUSION_FLAG else _NO if name in _INCLUSION_FLAG else NON_SAMPLE
            )
            levels = dict.fromkeys(self.metadata[name])
            flags = [label for label in levels if label in pattern]
            if 0 < len(flags) < len(levels):
                samples = compress(self.samples, (label in flags for label in self.metadata[name]))
                raise OpenQuestionError(
                    f'{self.source}: column "{name}" marks {format_names(samples)} as '
                    f"{format_names(flags)}. Omit them with --where, or keep them with "
                    f'--ignore "{name}".',
                    *[("where", f"{name}!={label}") for label in flags],
                )

    def _check_unknown_columns(
        self, unknown: list[str], unused: list[str], has_explicit_conditions: bool
    ) -> None:
        """Raise one OpenQuestionError for all columns that may be subjects or conditions."""
        unknown = [name for name in self.metadata if name in unknown]
        lines, answers = [], []
        subject = None if self.replicate else self._find_subject_column(unknown, unused)
        if subject:
            lines.append(
                f'column "{subject}" has labels that recur over time '
                f"({format_names(dict.fromkeys(self.metadata[subject]), 3)}). Pass --replicate "
                f'"{subject}" if they are subjects, --condition "{subject}" for a separate time '
                f'course per label, or --ignore "{subject}".'
            )
            answers.append(("replicate", subject))
        # The user who names the conditions has answered for the other columns.
        groups = [name for name in unknown if name != subject and not has_explicit_conditions]
        if groups:
            lines.append(self._describe_groups(groups))
            batches = [
                name
                for name in groups
                if (name in PROCESSING or name in _LIKELY_BATCH) and self._is_complete(name)
            ]
            groups = [name for name in groups if name not in batches]
            conditions = self.conditions + self._suggest_conditions(groups, subject)
            answers += [("batch", name) for name in batches]
            answers += [("condition", name) for name in conditions]
            answers += [("ignore", name) for name in groups if not conditions]
        if lines:
            raise OpenQuestionError("\n".join(f"{self.source}: {line}" for line in lines), *answers)

    def _describe_groups(self, names: list[str]) -> str:
        """Describe the columns `names`, and the options that assign them a role."""
        levels = {name: format_names(dict.fromkeys(self.metadata[name]), 3) for name in names}
        if len(names) == 1:
            value = f'"{names[0]}"'
            text = f"column {value} splits the samples into groups ({levels[names[0]]}). "
        else:
            value = "COL"
            text = f"{len(names)} columns split the samples into groups:\n"
            text += "".join(f'  "{name}": {labels}\n' for name, labels in levels.items())
        return (
            f"{text}Pass --condition {value} for a separate time course per group, --batch {value} "
            f"to remove an offset between them, --covariate {value} to adjust for a measurement, "
            f"or --ignore {value} to treat them as replicates."
            + f" If the labels are subjects, pass --replicate {value}." * (not self.replicate)
            + " With --condition, the columns that no option names are ignored." * (len(names) > 1)
        )

    def _find_subject_column(self, unknown: list[str], unused: list[str]) -> str | None:
        """Return the column most likely to identify subjects that are sampled repeatedly."""
        candidates = []
        for name in self.metadata:
            labels = self.metadata[name]
            is_numeric = all(map(is_number_like, labels))
            # Measurements recur by chance, so numbers count only if they were found to be groups.
            if (name in unknown or (name in unused and not is_numeric)) and (
                not (name in NON_DESIGN or name in PROCESSING or name in TIME)
                and _resemble_subject_ids(labels)
                and self._is_longitudinal(name)
            ):
                candidates.append((is_numeric, name))
        return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None

    def _suggest_conditions(self, names: list[str], subject: str | None) -> list[str]:
        """Return the one of `names` that is evidently a condition, if there is one."""
        subjects = [self.metadata[name] for name in ([subject] if subject else self.replicate)]
        candidates = [
            name
            for name in names
            if self._is_complete(name)
            and min(map(len, group_times_by_label(self.metadata[name], self.times.values).values()))
            > 1
        ]
        nested = [
            name
            for name in candidates
            if all(determines_labels(labels, self.metadata[name]) for labels in subjects)
        ]
        named = [name for name in candidates if name in _LIKELY_CONDITION]
        return next((found for found in (named, nested, candidates) if len(found) == 1), [])

    def _is_complete(self, name: str) -> bool:
        return MISSING_LABELS.isdisjoint(map(str.casefold, self.metadata[name]))

    def _is_longitudinal(self, name: str, *group_columns: str) -> bool:
        """Return whether the labels of `name` recur over time, but never within a design cell."""
        labels = self.metadata[name]
        return (
            self._is_complete(name)
            and not determines_labels(labels, self.times.values)
            and _are_unique(self.get_design_cells(name, *group_columns))
        )

    def is_confounded_batch(self, name: str) -> bool:
        """Return whether column `name` has processing batches that follow time or condition."""
        labels = self.metadata[name]
        return (
            name in PROCESSING
            and 1 < len(set(labels)) <= len(labels) / 2
            and self._is_complete(name)
            and (
                determines_labels(self.get_design_cells(), labels)
                or determines_labels(labels, self.times.values)
            )
            and not self._is_sampling_date(name)
        )

    def _is_sampling_date(self, name: str) -> bool:
        """Return whether column `name` has dates that only restate the times."""
        labels = self.metadata[name]
        if name not in DATE:
            return False
        if determines_labels(labels, self.times.values) or 2 * len(set(labels)) > len(labels):
            return True
        if not determines_labels(self.get_design_cells(), labels):
            return False
        # Several times share a date. They are sampling dates if they span no more than the times.
        duration = max(self.times.values) - min(self.times.values)
        duration_in_days = duration if self.times.unit == "d" else duration / 24
        for condition in set(conditions := self.join_labels(self.conditions) or [""] * len(labels)):
            own = list(compress(labels, (other == condition for other in conditions)))
            spans = (
                (dates.max() - dates.min()).days
                for is_day_first in (False, True)
                for dates in [
                    pd.to_datetime(
                        own, errors="coerce", format="mixed", dayfirst=is_day_first, utc=True
                    )
                ]
            )
            if not any(span <= duration_in_days + 1 for span in spans):
                return False
        return True

    def check_conditions(self) -> None:
        """Raise InputError for a condition with one non-baseline time only: a likely typo."""
        start = min(self.times.values)
        for name in self.conditions:
            times_by_label = group_times_by_label(self.get_labels(name), self.times.values)
            for label, times in times_by_label.items():
                if len(times) == 1 and start not in times:
                    raise OpenQuestionError(
                        f'{self.source}: the {name} "{label}" occurs at one time only. Correct it, '
                        f'or pass --condition "{name}" if it is intended.',
                        *[("condition", condition) for condition in self.conditions],
                    )

    def check_replicates(self) -> None:
        """Raise InputError if replicate labels such as WT1, WT2, KO1, KO2 contain groups."""
        for name in filter(REPLICATE.__contains__, self.replicate):
            parts = {
                tuple(re.split(r"[\W_]*(?=\d+$)", label, maxsplit=1))
                for label in self.metadata[name]
            }
            group_sizes = Counter(part[0] for part in parts)
            groups = [label.rstrip("0123456789") for label in self.metadata[name]]
            if min(group_sizes.values()) > 1 and not determines_labels(
                self.get_design_cells(*self.batches), groups
            ):
                raise OpenQuestionError(
                    f'{self.source}: column "{name}" appears to contain the groups '
                    f'{format_names(group_sizes)}. Give them a column "condition", or pass '
                    f'--replicate "{name}" to pool them.',
                    ("replicate", name),
                )

    def prefer_subjects(self, unused: list[str]) -> list[str]:
        """Prefer a subject column to replicate numbers for pairing; return the unused columns."""
        for name in unused:
            if (
                name in SUBJECT
                and self._is_complete(name)
                and _are_unique(self.get_design_cells(name))
            ):
                replaced, self.replicate = self.replicate, [name]
                return [other for other in unused if other != name] + replaced
        return unused

    def count_longitudinal_samples(self) -> int:
        """Return the number of samples whose replicate also occurs at another time."""
        series = self.join_labels(self.conditions + self.replicate) or []
        times = group_times_by_label(series, self.times.values)
        return sum(len(times[label]) > 1 for label in series)

    def resolve_replicates(self) -> None:
        """Use a batch as the replicate if there is none, and nest replicates within batches."""
        if not self.replicate:
            # A batch with one sample at each time is a replicate series.
            candidates = [
                name for name in self.batches if normalise_name(name) not in ("sex", "gender")
            ]
            self.replicate = [
                name for name in candidates if _are_unique(self.get_design_cells(name))
            ][:1]
        if self.replicate:
            # Replicate 1 of the males is not replicate 1 of the females.
            replicate_cells = self.get_design_cells(*self.replicate)
            self.replicate[:0] = [
                name
                for name in self.batches
                if not determines_labels(replicate_cells, self.metadata[name])
            ]

    def compute_specimen_keys(self) -> Sequence[object]:
        """Return keys that are equal for technical replicates.

        A lane or run column defines them only together with a replicate column; a column named
        "technical" always does.
        """
        if self.technical and (self.replicate or self._is_technical_explicit):
            return self.get_design_cells(*self.replicate, *self.batches)
        return range(len(self.samples))

    def _parse_numbers(self, name: str) -> list[float] | None:
        """Return column `name` as numbers, or None if it holds labels."""
        labels, numbers = self.get_labels(name), []
        for label in labels:
            # A sheet has no thousands separators, so a comma is a decimal separator.
            with suppress(ValueError):
                numbers.append(float(label.replace(",", ".").replace("−", "-")))
                continue
            if 2 * sum(map(is_number_like, labels)) > len(labels):
                raise InputError(
                    f'{self.source}: the covariate "{name}" is numeric, but has the value '
                    f'"{label}". Correct it, or pass --batch "{name}" if the values are groups.'
                )
            return None
        return numbers

    def _label_shared_baseline(self) -> None:
        """Use the condition "none" if exactly the samples at the first time have no condition."""
        is_baseline = [time == min(self.times.values) for time in self.times.values]
        for name, labels in self.metadata.items():
            missing_mask = [label.casefold() in MISSING_LABELS for label in labels]
            if missing_mask == is_baseline and (name in CONDITION or name in self.conditions):
                self.metadata[name] = [
                    "none" if is_missing else label
                    for label, is_missing in zip(labels, missing_mask, strict=True)
                ]

    def _resolve_columns(self, option: str, requested: Sequence[str]) -> list[str]:
        """Return the columns named by the values of `option`, which may be comma-separated."""
        names = list(self.metadata)
        requested_names = [
            part for name in requested for part in ([name] if name in names else name.split(","))
        ]
        noun = "column or sample" if option == "--ignore" else "column"
        return [
            names[find_name_index(name, names, self.source, option, noun)]
            for name in requested_names
        ]

    def _are_interleaved(self, labels: list[str]) -> bool:
        """Return whether the groups' times alternate, as for strains sampled on different days."""
        time_sets = [
            times
            for times in group_times_by_label(labels, self.times.values).values()
            if len(times) > 1
        ]
        return any(
            min(first) < min(second) < max(first) for first in time_sets for second in time_sets
        )

    def _is_descriptive(self, name: str) -> bool:
        """Return whether a column is a measurement (RIN) or duplicates a replicate or batch."""
        labels = self.metadata[name]
        if name in BATCH:
            return False
        if name in SUBJECT:
            return not self.replicate or _are_unique(self.get_design_cells(*self.replicate))
        if any(
            is_same_partition(self.metadata[other], labels)
            for other in self.replicate + self.batches
        ):
            return True
        if min(map(len, group_times_by_label(labels, self.times.values).values())) > 1:
            return False
        is_numeric = all(
            is_number_like(label) or label.casefold() in MISSING_LABELS for label in labels
        )
        observed = [
            pair
            for pair in zip(labels, self.times.values, strict=True)
            if pair[0].casefold() not in MISSING_LABELS
        ]
        if (
            is_numeric
            and len(observed) < len(labels)
            and determines_labels(*zip(*observed, strict=True))
        ):
            return True
        level_count = len(set(labels))
        return 2 * level_count > len(labels) or (
            is_numeric and level_count > max(len(labels) / 3, 3)
        )


def _resemble_subject_ids(labels: list[str]) -> bool:
    """Return whether `labels` are serial or numerous, unlike doses and names of drugs."""
    levels = set(labels)
    if all(map(is_number_like, levels)):
        are_ids = all(label.isdecimal() and int(label) for label in levels)
        return are_ids and sum(int(label) % 5 > 0 for label in levels) > 2
    return len(levels) > (2 if all(label[-1:].isdigit() for label in levels) else 5)


def _count_unusable_times(labels: list[str]) -> int:
    """Count the labels that are missing or occur once, as those of a subject's age do."""
    counts = Counter(labels)
    return sum(label.casefold() in MISSING_LABELS or counts[label] == 1 for label in labels)


def _are_time_indices(labels: list[str]) -> bool:
    """Return whether `labels` are indices, such as 1, 2, 3 or T0, T1, T2, without spacing."""
    numbers = {re.sub(r"(?i)^t[a-z]* ?", "", label) for label in labels}
    return numbers <= set(map(str, range(len(numbers) + 1)))


def _unify_spellings(labels: list[str]) -> list[str]:
    """Replace the variants of each label, such as WT and wt, by the most frequent one."""

    def normalise_label(label: str) -> str:
        return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")

    counts = Counter(labels)
    spellings = {
        normalise_label(label): label
        for label in sorted(counts, key=lambda label: (counts[label], label))
    }
    return [spellings[normalise_label(label)] for label in labels]


def _are_unique(keys: Sequence[object]) -> bool:
    return len(set(keys)) == len(keys)
