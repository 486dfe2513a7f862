"""The description and the sort key of a cluster, derived from its mean profile.

Neither depends on the other clusters, so a cluster keeps its description and its relative order at
every k. The report's k slider therefore agrees with `recut`.
"""

from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

import numpy as np

from genecourse.arrays import Floats
from genecourse.data.design import Design, Timepoints, compute_observed_mean
from genecourse.results.schema import Units

# The minimum distance between turning points, as a fraction of the profile's range.
_MIN_PROMINENCE = 0.3
# A change starts, or ends, within this fraction of its amplitude from its first or last value.
_ONSET_FRACTION = 0.2
# A profile is flat if its range is below this fraction of the within-gene standard deviation.
_FLAT_RANGE_IN_SDS = 0.5
_MAX_FLAT_RANGE_LOG2 = 0.3
# Conditions are equivalent if they never differ by more than this fraction of the range.
_CONDITION_TOLERANCE = 0.2
# A condition differs from its reference where it reaches this fraction of its largest difference.
_DIFFERENCE_FRACTION = 0.25
# A difference of this size is reported, however large those at other times or conditions are.
_EVIDENT_DIFFERENCE_LOG2 = 1.0
_MAX_LISTED_INTERVALS = 3
_COMPARISON = " than the reference"
_NO_DIFFERENCE = "no difference"


class Trend(IntEnum):
    """The direction of a profile's first change. The values define the order of clusters."""

    UP = 0
    DOWN = 1
    FLAT = 2


class Shape(NamedTuple):
    """A cluster's description, and a `key` that sorts by `Trend` and then by turning time."""

    key: tuple[float, ...]
    description: str


class _Response(NamedTuple):
    """The shape of a profile in one condition."""

    trend: Trend
    turning_time: float
    amplitude: float
    description: str


class ShapeClassifier:
    """Derives the `Shape` of mean profiles, relative to the variation in the clustered genes.

    Parameters
    ----------
    values : ndarray of shape (n_genes, n_samples)
        All clustered genes.
    design : Design
    units : Units
    """

    def __init__(self, values: Floats, design: Design, units: Units) -> None:
        self._design, self._units = design, units
        self._timepoints = timepoints = Timepoints(design)
        # A difference has its own origin: it needs neither a baseline nor a second time.
        self._courses = timepoints.points_by_condition
        if timepoints.courses and not units.difference:
            self._courses = timepoints.courses
        self._evident_difference = (
            _EVIDENT_DIFFERENCE_LOG2 if units.difference and units.log2 else np.inf
        )
        levels = (
            np.zeros(len(values)) if units.has_origin else compute_observed_mean(values, axis=1)
        )
        within_gene_sd = float(np.sqrt(compute_observed_mean((values - levels[:, None]) ** 2)))
        self._min_amplitude = float(f"{_FLAT_RANGE_IN_SDS * within_gene_sd:.6g}") or 1.0
        if units.log2:
            self._min_amplitude = min(self._min_amplitude, _MAX_FLAT_RANGE_LOG2)
        self._decimal_exponent = int(np.floor(np.log10(self._min_amplitude)))
        self._levels_differ = bool(levels.std() > within_gene_sd)

    def classify_means(self, means: Floats) -> list[Shape]:
        """Return the shape of each row of `means`, which is clusters × samples."""
        # Rounding keeps the order of summation from breaking ties.
        decimals = 8 - self._decimal_exponent
        means = means.round(decimals)
        profiles = self._timepoints.compute_means(means).round(decimals)
        return [
            self._classify_cluster(sample_means, profile)
            for sample_means, profile in zip(means, profiles, strict=True)
        ]

    def _classify_cluster(self, sample_means: Floats, profile: Floats) -> Shape:
        responses = self._classify_conditions(profile)
        phrases = [
            *_describe_conditions(responses),
            *self._describe_offset(profile),
            *self._describe_discordance(sample_means, profile),
        ]
        if self._levels_differ:
            decimals = max(0, -self._decimal_exponent)
            phrases.append(f"level {float(compute_observed_mean(profile)):,.{decimals}f}")
        if self._units.log2 and (amplitude := self._compute_range(profile)) >= self._min_amplitude:
            phrases.append(_format_fold_change(amplitude))
        strongest = max(responses.values(), key=lambda response: response.amplitude)
        key = (strongest.trend, strongest.turning_time, -strongest.amplitude)
        head, comparison, tail = "; ".join(phrases).partition(_COMPARISON)
        description = head + comparison + tail.replace(_COMPARISON, "")
        return Shape((*key, *np.nan_to_num(profile).tolist()), description)

    def _classify_conditions(self, profile: Floats) -> dict[str, _Response]:
        """Return the response in each condition."""
        times, courses = self._timepoints.times, self._courses
        multiple_conditions = len(courses) > 1
        if multiple_conditions and (common_response := self._find_common_response(profile)):
            return dict.fromkeys(courses, common_response)
        # A change is flat if it is small relative to the response in another condition.
        threshold = max(self._min_amplitude, _CONDITION_TOLERANCE * self._compute_range(profile))
        threshold = min(threshold, self._evident_difference)
        return {
            condition: self._classify_response(
                times[points], profile[points], threshold, concise=multiple_conditions
            )
            for condition, points in courses.items()
        }

    def _find_common_response(self, profile: Floats) -> _Response | None:
        """Return the mean response if all conditions have the same times and are equivalent."""
        times, courses = self._timepoints.times, list(self._courses.values())
        if len({tuple(times[points]) for points in courses}) > 1:
            return None
        by_condition = profile[np.array(courses)]
        tolerance = _CONDITION_TOLERANCE * self._compute_range(profile)
        if not np.ptp(by_condition, axis=0).max() <= tolerance:  # Also true for NaN.
            return None
        return self._classify_response(
            times[courses[0]], by_condition.mean(axis=0), self._min_amplitude, concise=False
        )

    def _classify_response(
        self, times: Floats, profile: Floats, min_amplitude: float, concise: bool
    ) -> _Response:
        times, profile = times[~np.isnan(profile)], profile[~np.isnan(profile)]
        is_difference = self._units.difference
        if self._units.from_zero:
            times, profile = np.append(0, times), np.append(0, profile)
        amplitude = self._compute_range(profile) if len(profile) else 0.0
        if amplitude < min_amplitude:
            return _Response(Trend.FLAT, 0, 0, _NO_DIFFERENCE if is_difference else "flat")
        time_labels = [self._format_time(time) for time in times]
        if is_difference:
            threshold = max(_DIFFERENCE_FRACTION * np.abs(profile).max(), self._min_amplitude / 2)
            signs = np.sign(profile) * (np.abs(profile) >= min(threshold, self._evident_difference))
            if signs[0]:
                index, description = _describe_initial_difference(profile, signs, time_labels)
                trend = Trend.UP if signs[0] > 0 else Trend.DOWN
                return _Response(trend, times[index], amplitude, description)
            # So that "returns" means to the reference, not to the noise of the first time.
            profile = np.append(0, profile[1:])
        extrema = _find_turning_points(profile, _MIN_PROMINENCE * float(np.ptp(profile)))
        rising = bool(profile[extrema[1]] > profile[extrema[0]])
        if len(extrema) == 2:
            progress = (profile - profile[0]) / (profile[extrema[1]] - profile[0])
            turning_index, description = _describe_monotonic(progress, time_labels, rising, concise)
        else:
            heights = (profile - profile[0]) / amplitude * (1 if rising else -1)
            turning_index = extrema[1]
            overshoot = "past its start"
            if is_difference:
                overshoot = f"{'below' if rising else 'above'} the reference"
            description = _describe_transient(
                heights, extrema, time_labels, rising, concise, overshoot
            )
        trend = Trend.UP if rising else Trend.DOWN
        return _Response(trend, times[turning_index], amplitude, description)

    def _describe_offset(self, profile: Floats) -> list[str]:
        """Name a condition that is above, or below, all others at every time, if there is one."""
        timepoints = self._timepoints
        if timepoints.shared_baselines or self._units.difference:
            return []
        entries_by_time: dict[float, list[tuple[float, str]]] = {}
        for time, value, condition in zip(
            timepoints.times, profile, timepoints.conditions, strict=True
        ):
            if not np.isnan(value):
                entries_by_time.setdefault(time, []).append((value, condition))
        rankings = [sorted(entries) for entries in entries_by_time.values() if len(entries) > 1]
        for comparative, first, second in (("higher", -1, -2), ("lower", 0, 1)):
            conditions = {ranking[first][1] for ranking in rankings}
            margins = [abs(ranking[first][0] - ranking[second][0]) for ranking in rankings]
            if len(conditions) == 1 and min(margins) > self._min_amplitude:
                return [f"{comparative} in {conditions.pop()} throughout"]
        return []

    def _describe_discordance(self, sample_means: Floats, profile: Floats) -> list[str]:
        """Report a paired replicate whose residuals span over 75% of the profile's range."""
        if not self._design.paired:
            return []
        residuals = sample_means.copy()
        for value, columns in zip(profile, self._timepoints.columns, strict=True):
            residuals[columns] -= value
        max_residual_range = max(
            _compute_nan_range(residuals[np.ravel(series)])
            for series in self._design.group_columns_by_series()
        )
        threshold = max(2 * self._min_amplitude, 0.75 * _compute_nan_range(profile))
        return ["replicates disagree"] if max_residual_range > threshold else []

    def _compute_range(self, profile: Floats) -> float:
        """Return the range of `profile`, including 0 for ratios and differences."""
        return _compute_nan_range(np.append(profile, 0) if self._units.has_origin else profile)

    def _format_time(self, time: float) -> str:
        if label := self._design.time_labels.get(time):
            return label
        unit = self._design.time_unit
        return f"{time:g} {unit}" if unit else f"t = {time:g}"


def _describe_conditions(responses: dict[str, _Response]) -> list[str]:
    """Return a phrase per group of conditions with the same description, by falling amplitude."""
    max_amplitude = max(response.amplitude for response in responses.values())
    weak_conditions = [
        condition
        for condition, response in responses.items()
        if 0 < response.amplitude < max_amplitude / 2
    ]
    phrases = list({response.description for response in responses.values()})
    if len(phrases) == 1:
        if weak_conditions:
            phrases.append(f"weaker in {' and '.join(weak_conditions)}")
        return phrases
    groups: dict[str, list[str]] = {}
    for condition, response in sorted(responses.items(), key=lambda item: -item[1].amplitude):
        suffix = " (weakly)" if condition in weak_conditions else ""
        groups.setdefault(response.description + suffix, []).append(condition)
    for description in ("flat", _NO_DIFFERENCE):
        if len(groups.get(description, ())) > 1:
            groups[description] = ["others"]
    return [
        f"{' and '.join(sorted(conditions))}: {description}"
        for description, conditions in groups.items()
    ]


def _describe_initial_difference(
    profile: Floats, signs: Floats, time_labels: list[str]
) -> tuple[int, str]:
    """Describe a profile that already differs from the reference at its first time.

    `signs` is 1 or -1 where it differs, and otherwise 0. The returned index is that of the largest
    difference in the first interval of one sign, or 0 if the difference is constant there.
    """
    last_index = len(profile) - 1
    intervals = [
        list(indices) for sign, indices in groupby(range(len(signs)), signs.__getitem__) if sign
    ]
    magnitudes = np.abs(profile[intervals[0]])
    has_peak = np.ptp(magnitudes) > _MIN_PROMINENCE * magnitudes.max()
    peak = int(magnitudes.argmax()) if has_peak else 0
    if len(intervals) > _MAX_LISTED_INTERVALS:
        if signs.min() < 0 < signs.max():
            return peak, f"alternately higher and lower{_COMPARISON}"
        return peak, f"intermittently {'higher' if signs[0] > 0 else 'lower'}{_COMPARISON}"
    phrases: list[str] = []
    previous_sign = 0
    for indices in intervals:
        start, stop = indices[0], indices[-1]
        if start == stop:
            period = f"at {time_labels[start]}"
        elif start == 0:
            period = "throughout" if stop == last_index else f"until {time_labels[stop]}"
        else:
            period = f"from {time_labels[start]}"
            period += f" to {time_labels[stop]}" if stop < last_index else ""
        if signs[start] == previous_sign:
            phrases[-1] += f" and {period}"
        else:
            phrases.append(f"{'higher' if signs[start] > 0 else 'lower'}{_COMPARISON} {period}")
        previous_sign = signs[start]
    if len(intervals) == 1 and has_peak:
        phrases.append(f"most at {time_labels[peak]}")
    if len(intervals) == 1 and not signs[-1]:
        phrases.append("then returns")
    return peak, ", ".join(phrases)


def _describe_monotonic(
    progress: Floats, time_labels: list[str], rising: bool, concise: bool
) -> tuple[int, str]:
    """Return the index at which a rise or fall ends, and its description.

    `progress` is the profile rescaled to 0 at its start and 1 at its extremum.
    """
    linear = np.linspace(0, 1, len(progress))
    # The plateau starts where the remaining change is under a third of a linear trend's.
    plateau = int(np.argmax(1 - progress <= np.minimum(_ONSET_FRACTION, (1 - linear) / 3)))
    onset = int(np.argmax(progress > np.minimum(_ONSET_FRACTION, linear / 2))) - 1
    phrase = "rises" if rising else "falls"
    if onset > 0:
        phrase += f" after {time_labels[onset]}"
    if plateau < len(progress) - 1:
        phrase += f" until {time_labels[plateau]}, then stays {'high' if rising else 'low'}"
    elif onset <= 0:
        phrase += " throughout"
        two_thirds_index = int(np.argmax(progress > 2 / 3))
        if linear[two_thirds_index] <= 0.5 and not concise:
            phrase += f", mostly by {time_labels[two_thirds_index]}"
    return plateau, phrase


def _describe_transient(
    heights: Floats,
    extrema: list[int],
    time_labels: list[str],
    rising: bool,
    concise: bool,
    overshoot: str,
) -> str:
    """Describe a profile that changes direction.

    `heights` is the change from the start in the initial direction, as a fraction of the range.
    `overshoot` describes an end on the other side of the start.
    """
    if len(extrema) > 4:
        peak_times = ", ".join(time_labels[index] for index in extrema[int(rising) :: 2])
        return f"oscillates, with peaks at {peak_times}"
    direction, reverse_direction = ("rises", "falls") if rising else ("falls", "rises")
    first_extremum, second_extremum = ("peaks", "dips") if rising else ("dips", "peaks")
    peak = extrema[1]
    phrase = f"{first_extremum} at {time_labels[peak]}"
    if len(extrema) == 4:
        return f"{phrase}, {second_extremum} at {time_labels[extrema[2]]}, then {direction} again"
    onset = int(np.argmax(heights > _ONSET_FRACTION * heights[peak])) - 1
    if onset > 0 and not concise:
        phrase = f"{direction} after {time_labels[onset]}, {phrase}"
    if heights[-1] < -_MIN_PROMINENCE:
        return f"{phrase}, then {reverse_direction} {overshoot}"
    if heights[-1] > _MIN_PROMINENCE:
        return f"{phrase}, then partly returns"
    if concise:
        return f"{phrase}, then returns"
    baseline_threshold = max(_MIN_PROMINENCE * heights[peak], heights[-1])
    return_index = peak + 1 + int(np.argmax(heights[peak + 1 :] <= baseline_threshold))
    return f"{phrase}, then returns by {time_labels[return_index]}"


def _find_turning_points(profile: Floats, min_prominence: float) -> list[int]:
    """Return the indices of alternating minima and maxima at least `min_prominence` apart.

    The first and the last are the extrema at the two ends of the profile.
    """
    cumulative_ranges = np.maximum.accumulate(profile) - np.minimum.accumulate(profile)
    first_change = int(np.argmax(cumulative_ranges >= min_prominence))
    sign = 1 if profile[first_change] > profile[:first_change].max() else -1
    extrema = [int(np.argmin(sign * profile[:first_change])), first_change]
    for index in range(first_change + 1, len(profile)):
        change = sign * (profile[index] - profile[extrema[-1]])
        if change > 0:
            extrema[-1] = index
        elif change <= -min_prominence:
            extrema.append(index)
            sign = -sign
    return extrema


def _format_fold_change(log2_range: float) -> str:
    if log2_range >= 20:
        return f"range {log2_range:.0f}"
    fold_change = float(f"{2**log2_range:.2g}")
    return f"{fold_change:,g}-fold"


def _compute_nan_range(values: Floats) -> float:
    """Return the range of `values`, ignoring NaN, without a warning if all are NaN."""
    return float(np.fmax.reduce(values) - np.fmin.reduce(values))
