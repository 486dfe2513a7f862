"""The experimental design, its time points, and means over replicates or groups of genes."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from genecourse.arrays import Floats, Ints
from genecourse.data.conditions import match_baseline
from genecourse.errors import InputError, check_choice
from genecourse.text import format_names

_MAX_LISTED_TIMES = 25
_SECONDS_BY_UNIT = {"d": 86_400, "h": 3600, "min": 60, "s": 1, "weeks": 604_800}
_UNIT_ALIASES = {
    "day": "d",
    "hour": "h",
    "hr": "h",
    "minute": "min",
    "second": "s",
    "week": "weeks",
}


class SlopePairs(NamedTuple):
    """The pairs of samples between which slopes are computed.

    Attributes
    ----------
    earlier, later : ndarray of shape (n_pairs,)
        Column indices of the two samples of each pair.
    interval : ndarray of shape (n_pairs,)
        Time difference between the two samples.
    weight : ndarray of shape (n_pairs,)
        Weight of each pair. The weights of one interval of one series sum to 1.
    """

    earlier: Ints
    later: Ints
    interval: Floats
    weight: Floats


class Design:
    """Store the time, replicate and condition of each sample, in the table's column order.

    A Series or a mapping is aligned with `samples` by label. A Series indexed by increasing row
    numbers, like any other iterable, is read in order.

    Parameters
    ----------
    times : iterable of shape (n_samples,)
        Sampling times: numbers, durations, or dates, which count from the earliest. The spacing may
        be uneven.
    replicates : iterable of shape (n_samples,), optional
        Replicate labels. Within a condition, the samples with the same label form a series, which
        need not include every time. Replicates are unpaired if there are no labels or if no label
        is repeated.
    conditions : iterable of shape (n_samples,), optional
        Condition labels, such as strains or treatments.
    samples : iterable of str, shape (n_samples,), optional
        Sample names. The default is the labels of a Series, or ``sample1``, ``sample2`` and so on.
    covariates : mapping of str to iterable of shape (n_samples,), optional
        Labels of nuisance factors, such as ``{"batch": [...]}``.
    numeric_covariates : mapping of str to iterable of float, optional
        Measurements to adjust for by linear regression, such as ``{"RIN": [...]}``.
    period : float, optional
        The period that the time scale implies, such as 24 for zeitgeber time.
    time_unit : str, optional
        Unit of `times`, used in axis labels and descriptions. Durations and dates are converted to
        it; by default, to the largest of d, h, min and s that gives whole numbers.
    time_labels : mapping of float to str, optional
        Names of times that represent ordered stages, such as ``{0: "E15", 1: "P0"}``.

    Attributes
    ----------
    times : ndarray of shape (n_samples,)
        Sampling times.
    samples : tuple of str
        Sample names.
    replicates, conditions : tuple of str
        One label per sample; empty strings if no labels were given.
    covariates : dict of str to tuple of str
        One label per sample for each covariate.
    numeric_covariates : dict of str to ndarray
        One number per sample for each numeric covariate.
    period : float or None
        The default period of the rhythm that is fitted.
    time_unit : str
        Unit of `times`, or an empty string.
    time_labels : dict of float to str
        Stage names by time.
    paired : bool
        Whether each replicate is a series over time, so that slopes are computed within it.

    Raises
    ------
    InputError
        If an argument does not have one entry per sample or cannot be aligned with `samples`, if a
        paired replicate has two samples at one time, or if no series has at least two times.

    Examples
    --------
    >>> import genecourse as gc
    >>> design = gc.Design([0, 6, 0, 6], replicates=["a", "a", "b", "b"], time_unit="h")
    >>> design
    Design(2 times (0, 6 h) × 2 paired replicates)
    >>> design.samples
    ('sample1', 'sample2', 'sample3', 'sample4')
    """

    def __init__(
        self,
        times: Iterable[Any],
        replicates: Iterable[Any] | None = None,
        conditions: Iterable[Any] | None = None,
        *,
        samples: Iterable[str] | None = None,
        covariates: Mapping[str, Iterable[Any]] | None = None,
        numeric_covariates: Mapping[str, Iterable[float]] | None = None,
        period: float | None = None,
        time_unit: str = "",
        time_labels: Mapping[float, str] | None = None,
    ) -> None:
        covariates, numeric_covariates = covariates or {}, numeric_covariates or {}
        arguments = (
            times,
            replicates,
            conditions,
            *covariates.values(),
            *numeric_covariates.values(),
        )
        aligner = _SampleAligner(samples, arguments)
        self.times, time_unit = _convert_times(aligner.align(times, "times"), time_unit)
        sample_count = len(self.times)

        def convert_labels(labels: Iterable[Any] | None, name: str) -> tuple[str, ...]:
            return _convert_labels(aligner.align(labels, name), sample_count, name)

        names = _create_sample_names(sample_count) if aligner.names is None else aligner.names
        self.samples = _convert_labels(names, sample_count, "sample names")
        self.replicates = convert_labels(replicates, "replicates")
        self.conditions = convert_labels(conditions, "conditions")
        self.covariates = {
            name: convert_labels(labels, f"{name} labels") for name, labels in covariates.items()
        }
        self.numeric_covariates = {
            name: _convert_numbers(
                aligner.align(numbers, name), f'Covariate "{name}"', sample_count
            )
            for name, numbers in numeric_covariates.items()
        }
        self.period = period
        self.time_unit = time_unit
        self.time_labels = dict(time_labels or {})
        series_sizes = Counter(zip(self.conditions, self.replicates, strict=True))
        self.paired = any(self.replicates) and max(series_sizes.values()) > 1
        self._validate_series()

    def __len__(self) -> int:
        return len(self.times)

    def __repr__(self) -> str:
        return f"Design({self.describe()})"

    def argsort_samples(self) -> Ints:
        """Return the column indices sorted by condition, series, time, replicate and sample name.

        Arithmetic in this order gives bit-identical results for any permutation of the columns.
        """
        series_labels = self.replicates if self.paired else [""] * len(self)
        sort_keys = list(
            zip(
                self.conditions,
                series_labels,
                self.times,
                self.replicates,
                self.samples,
                strict=True,
            )
        )
        return np.array(sorted(range(len(self)), key=sort_keys.__getitem__), dtype=np.int64)

    def group_columns_by_series(self) -> list[list[list[int]]]:
        """Return the column indices grouped by series and then by time.

        A paired replicate is a series with one column per time. The unpaired replicates of a
        condition together form one series.
        """
        columns_by_series: dict[tuple[str, str], dict[float, list[int]]] = {}
        for column in self.argsort_samples().tolist():
            key = (self.conditions[column], self.replicates[column] if self.paired else "")
            columns_by_series.setdefault(key, {}).setdefault(self.times[column], []).append(column)
        return [list(columns_by_time.values()) for columns_by_time in columns_by_series.values()]

    def build_slope_pairs(self) -> SlopePairs:
        """Return every pair of samples at consecutive times of a series."""
        pairs = [
            (earlier_column, later_column, 1 / (len(earlier_columns) * len(later_columns)))
            for series in self.group_columns_by_series()
            for earlier_columns, later_columns in pairwise(series)
            for earlier_column in earlier_columns
            for later_column in later_columns
        ]
        earlier, later, weight = (np.array(field) for field in zip(*pairs, strict=True))
        return SlopePairs(earlier, later, self.times[later] - self.times[earlier], weight)

    def to_frame(self) -> pd.DataFrame:
        """Return the design as a sample sheet.

        Returns
        -------
        DataFrame of shape (n_samples, 4 + n_covariates)
            The columns ``sample``, ``time``, ``replicate`` and ``condition``, then the covariates.
        """
        return pd.DataFrame(
            {
                "sample": self.samples,
                "time": self.times,
                "replicate": self.replicates,
                "condition": self.conditions,
                **self.covariates,
                **self.numeric_covariates,
            }
        )

    def format_sample_names(self, columns: Iterable[int]) -> str:
        """Format the names of the samples in `columns`, in column order, for a message."""
        return format_names((self.samples[column] for column in sorted(columns)), max_count=None)

    def describe(self) -> str:
        """Return a one-line summary, such as ``4 times (1, 4, 16, 48 h) × 3 paired replicates``."""
        times = np.unique(self.times)
        replicate_counts = Counter(zip(self.conditions, self.times, strict=True))
        min_count, max_count = min(replicate_counts.values()), max(replicate_counts.values())
        count_range = f"{min_count} to {max_count}" if min_count < max_count else max_count
        pairing = "paired" if self.paired else "unpaired"
        time_list = f"{self.format_times(times)} {self.time_unit}".strip()
        if is_long := len(times) > _MAX_LISTED_TIMES:
            ends = " to ".join(self.format_times([time]) for time in times[[0, -1]])
            time_list = f"{ends} {self.time_unit}".strip()
        factors = [
            f"{len(times)} times ({time_list})",
            f"{count_range} {pairing} replicates" if max_count > 1 else "1 replicate",
        ]
        if len(conditions := dict.fromkeys(self.conditions)) > 1:
            factors.append(f"{len(conditions)} conditions ({', '.join(conditions)})")
        missing_points = [
            f"{name} at {self.format_times(missing_times)}"
            for name in conditions
            if (missing_times := [time for time in times if (name, time) not in replicate_counts])
        ]
        summary = " × ".join(factors)
        return (
            f"{summary}, without {'; '.join(missing_points)}"
            if missing_points and not is_long
            else summary
        )

    def with_points(self, times: Iterable[float], conditions: Iterable[str]) -> Design:
        """Return the design of fitted values: one entry per given time and condition."""
        times, conditions = list(times), list(conditions)
        names = [
            f"{condition} {self.format_times([time])} {self.time_unit}".strip()
            for condition, time in zip(conditions, times, strict=True)
        ]
        return _PointDesign(
            times,
            None,
            conditions,
            samples=names,
            time_unit=self.time_unit,
            time_labels=self.time_labels,
        )

    def drop_pairing(self) -> Design:
        """Return a copy in which replicates are independent samples, whatever their labels."""
        unpaired = copy.copy(self)
        unpaired.paired = False
        return unpaired

    def format_times(self, times: Iterable[float]) -> str:
        """List `times` for a message, by their labels if they are stages."""
        return ", ".join(self.time_labels.get(time, f"{time:g}") for time in times)

    def _validate_series(self) -> None:
        all_series = self.group_columns_by_series()
        duplicates = [columns for series in all_series for columns in series if len(columns) > 1]
        if self.paired and duplicates:
            first, second = duplicates[0][:2]
            raise InputError(
                f'Samples "{self.samples[first]}" and "{self.samples[second]}" are both replicate '
                f'"{self.replicates[first]}" at time {self.times[first]:g}. '
                "Give them different replicate or condition labels."
            )
        if len(np.unique(self.times)) == 1:
            raise InputError(
                f"All samples have time {self.times[0]:g}, but a time course needs at least two "
                "times. Check the sample times."
            )
        if all(len(series) == 1 for series in all_series):
            raise InputError(
                "Each condition was sampled at one time only, but a time course needs at least "
                "two. Check that the condition labels do not encode the times."
            )


class _PointDesign(Design):
    """The columns of fitted profiles. Unlike an experiment, they may have a single time."""

    def _validate_series(self) -> None:
        pass


class Timepoints:
    """Index the distinct (condition, time) points of a design, sorted by condition and time.

    Attributes
    ----------
    conditions : list of str
        Condition of each point.
    times : ndarray of shape (n_points,)
        Time of each point.
    columns : list of list of int
        Column indices of the samples at each point.
    sample_points : ndarray of shape (n_samples,)
        Point index of each sample.
    points_by_condition : dict of str to ndarray
        Point indices of each condition.
    shared_baselines : dict of str to str
        For each condition without the first time, the condition whose first time it starts from,
        as when one untreated sample precedes all treatments.
    courses : dict of str to ndarray
        Point indices of each condition's time course, starting at the shared baseline if there is
        one. Conditions whose course would have a single point are omitted.
    """

    def __init__(self, design: Design) -> None:
        columns_by_point: dict[tuple[str, float], list[int]] = {}
        for column in design.argsort_samples().tolist():
            key = (design.conditions[column], float(design.times[column]))
            columns_by_point.setdefault(key, []).append(column)
        keys = sorted(columns_by_point)
        self.conditions = [condition for condition, _ in keys]
        self.times = np.array([time for _, time in keys])
        self.columns = [columns_by_point[key] for key in keys]
        self.sample_points = np.empty(len(design), np.int64)
        for point, columns in enumerate(self.columns):
            self.sample_points[columns] = point
        self.points_by_condition: dict[str, Ints] = {
            name: np.flatnonzero([condition == name for condition in self.conditions])
            for name in dict.fromkeys(self.conditions)
        }
        initial_points = {
            self.conditions[point]: point
            for point in np.flatnonzero(self.times == self.times.min())
        }
        self.shared_baselines: dict[str, str] = {}
        self.courses: dict[str, Ints] = {}
        for name, points in self.points_by_condition.items():
            if name not in initial_points and (
                (baseline := match_baseline(name, list(initial_points))) is not None
            ):
                self.shared_baselines[name] = baseline
                points = np.append(initial_points[baseline], points)
            if len(points) > 1:
                self.courses[name] = points

    def __len__(self) -> int:
        return len(self.times)

    def compute_means(self, values: Floats) -> Floats:
        """Average genes × samples over replicates, giving genes × points."""
        return compute_replicate_means(values, self.sample_points)


def compute_replicate_means(values: Floats, sample_points: Ints) -> Floats:
    """Average the observed values of the samples that have the same index in `sample_points`.

    Returns genes × points, with NaN where a gene has no observed value at a point.
    """
    indicators, is_missing = build_indicators(sample_points), np.isnan(values)
    if not is_missing.any():
        return values @ indicators / indicators.sum(axis=0)
    with np.errstate(invalid="ignore"):
        return np.where(is_missing, 0, values) @ indicators / (~is_missing @ indicators)


def build_indicators(levels: Ints) -> Floats:
    """Return the one-hot encoding of the zero-based factor `levels`, as samples × levels."""
    return np.eye(levels.max() + 1)[levels]


def compute_observed_mean(values: Floats, axis: int | None = None) -> Floats:
    """Average the observed values like `np.nanmean`, but without a warning for all-NaN slices."""
    is_observed = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(is_observed, values, 0).sum(axis) / is_observed.sum(axis)


def compute_group_means(values: Floats, labels: Ints, k: int) -> Floats:
    """Average the observed values of the rows with each label from 1 to `k`, as k × columns."""
    sums, counts = compute_group_sums(values, labels, k)
    with np.errstate(invalid="ignore"):
        return sums / counts


def compute_group_sums(values: Floats, labels: Ints, k: int) -> tuple[Floats, Floats]:
    """Sum and count the observed values of the rows with each label from 1 to `k`.

    Both arrays are k × columns. Rows with label 0 are ignored.
    """
    sums, counts = np.zeros((2, k, values.shape[1]))
    for index, column in enumerate(values.T):
        is_observed = ~np.isnan(column)
        sums[:, index] = np.bincount(labels, np.where(is_observed, column, 0), k + 1)[1:]
        counts[:, index] = np.bincount(labels, is_observed, k + 1)[1:]
    return sums, counts


class _SampleAligner:
    """Put the labelled arguments of `Design` in the order of its samples.

    Attributes
    ----------
    names : list or None
        The sample names: `samples`, or else the labels of the first labelled argument.
    """

    def __init__(self, samples: Iterable[Any] | None, arguments: Sequence[Any]) -> None:
        indexes = [index for index in map(_get_index, arguments) if index is not None]
        labelled = [index for index in indexes if index.dtype.kind not in "iu"]
        self.names = None if samples is None else list(samples)
        self._labels = list(map(str, self.names or ()))
        # An argument with this index is already in the order of the samples.
        self._ordered_index = _get_index(samples)
        count = len(self._labels)
        are_placeholders = self._labels in (
            _create_sample_names(count),
            list(map(str, range(count))),
        )
        if indexes and are_placeholders:
            first = (labelled or indexes)[0]
            if set(map(str, first)).isdisjoint(self._labels):
                self._ordered_index, self._labels = first, list(map(str, first))
                if samples is None and labelled:
                    self.names = self._labels

    def align(self, values: Any, name: str) -> Any:
        """Return `values` in sample order. `name` identifies the argument in error messages."""
        if (index := _get_index(values)) is None:
            return values
        items = list(values.values() if isinstance(values, Mapping) else values)
        labels = list(map(str, index))
        if labels == self._labels:
            return items
        label_counts = Counter(labels)
        unmatched = [label for label in self._labels if label_counts[label] != 1]
        if not unmatched and len(set(self._labels)) == len(self._labels):
            items_by_label = dict(zip(labels, items, strict=True))
            return [items_by_label[label] for label in self._labels]
        are_row_numbers = index.equals(pd.RangeIndex(len(index))) or (
            index.dtype.kind in "iu"
            and index.is_monotonic_increasing
            and label_counts.keys().isdisjoint(self._labels)
        )
        if are_row_numbers or index.equals(self._ordered_index):
            return items
        cause = (
            f"does not have exactly one entry for {format_names(unmatched, 3)}"
            if unmatched
            else "cannot be matched to sample names that repeat"
        )
        raise InputError(
            f"The index of {name} ({format_names(labels, 3)}) {cause}. Index it by sample name or, "
            "if it is already in the order of the columns, pass a list or its .to_numpy()."
        )


def _get_index(values: Any) -> pd.Index | None:
    if isinstance(values, Mapping):
        return pd.Index(list(values))
    return values.index if isinstance(values, pd.Series) else None


def _create_sample_names(sample_count: int) -> list[str]:
    return [f"sample{column + 1}" for column in range(sample_count)]


def _convert_times(times: Any, time_unit: str) -> tuple[Floats, str]:
    """Return `times` as numbers, and their unit. Dates count from the earliest."""
    items = list(times) if isinstance(times, Iterable) else times
    duration_types, date_types = (timedelta, np.timedelta64), (date, np.datetime64)
    if not isinstance(items, list) or not any(
        isinstance(item, duration_types + date_types) for item in items
    ):
        return _convert_numbers(items, "times"), time_unit
    try:
        if all(isinstance(item, duration_types) for item in items):
            durations = pd.to_timedelta(items)
        elif all(isinstance(item, date_types) for item in items):
            dates = pd.to_datetime(items, utc=True)
            durations = dates - dates.min()
        else:
            raise ValueError("some are missing or of another type")
    except ValueError as error:
        raise InputError(f"times must be all numbers, durations or dates ({error}).") from None
    seconds = _convert_numbers(durations.total_seconds(), "times")
    time_unit = time_unit or next(
        (unit for unit, length in _SECONDS_BY_UNIT.items() if not (seconds % length).any()), "s"
    )
    unit = _UNIT_ALIASES.get(time_unit.removesuffix("s"), time_unit)
    check_choice("With durations or dates, time_unit", unit, _SECONDS_BY_UNIT)
    return seconds / _SECONDS_BY_UNIT[unit], time_unit


def _convert_numbers(numbers: Iterable[float], name: str, count: int | None = None) -> Floats:
    try:
        array = np.array(list(numbers), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must contain one number per sample ({error}).") from None
    if array.shape != (count or array.size,) or not array.size or not np.isfinite(array).all():
        raise InputError(f"{name} must contain one finite number per sample; got {array}.")
    return array


def _convert_labels(labels: Iterable[Any] | None, sample_count: int, name: str) -> tuple[str, ...]:
    """Return one string per sample. `name` identifies the argument in error messages."""
    if labels is None:
        return ("",) * sample_count
    if not isinstance(labels, Iterable):
        raise InputError(f"{name} must contain one label per sample; got {labels!r}.")
    labels = list(labels)
    if len(labels) != sample_count:
        raise InputError(
            f"There are {sample_count} times but {len(labels)} {name}; give one per sample."
        )
    if (is_missing := pd.isna(np.array(labels, dtype=object))).any():
        raise InputError(
            f"{name} have a missing value for sample {is_missing.argmax() + 1}; "
            "give one label per sample."
        )
    return tuple(str(label) for label in labels)
