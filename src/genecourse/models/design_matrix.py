"""Build the design matrices of the per-gene model, and of the null hypothesis of each test."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from genecourse.arrays import Floats, Ints
from genecourse.data.design import Design, Timepoints
from genecourse.models.splines import build_spline_basis

type Hypothesis = Literal["time", "condition", "interaction", "any"]

# With more times than this, a test per time spends so many degrees of freedom that a spline helps.
_MAX_SHORT_COURSE_TIMES = 12
_LONG_COURSE_SPLINE_COLUMNS = 5
_MIN_IRREGULAR_TIMES = 10
_IRREGULAR_SPLINE_COLUMNS = (3, 8)
_SAMPLES_PER_SPLINE_COLUMN = 10
_GRID_TIMES = 9
_RANK_TOLERANCE = 1e-9


class ContrastPlan(NamedTuple):
    """The contrasts of a design: grid point `points` minus `controls`, or `matrix` × effects."""

    definitions: pd.DataFrame
    points: Ints
    controls: Ints
    matrix: Floats


@dataclass(frozen=True, kw_only=True)
class ModelDesign:
    """A design as nested linear models. Matrices have one row per sample.

    Attributes
    ----------
    design : Design
    references : mapping of str to str
        The condition that each is compared with. Empty without a reference.
    time_bases : tuple of ndarray
        The functions of time that a condition's course may follow: first the finest (a mean per
        time, or a spline if `irregular`), then any smoother one that is tested too.
    grid : Design
        One entry per condition and time at which effects are reported.
    grid_rows : ndarray of shape (len(grid), columns of `effects`)
        The fitted value at each of them, as a combination of the coefficients.
    covariates : mapping of str to ndarray
        The columns of each batch or numeric covariate.
    strata : ndarray
        Indicators of the sets of conditions that the condition test compares.
    levels : ndarray
        Indicators of the conditions, with those that share a baseline merged.
    against_zero : bool
        Whether the values are ratios to a baseline that has no sample.
    irregular : bool
        Whether samples do not share their times, so that there are no means per time.
    """

    design: Design
    references: Mapping[str, str]
    time_bases: tuple[Floats, ...]
    grid: Design
    grid_rows: Floats
    covariates: Mapping[str, Floats]
    strata: Floats
    levels: Floats
    against_zero: bool
    irregular: bool

    @cached_property
    def effects(self) -> Floats:
        """The columns of the finest model of time within each condition."""
        return self.build_effects(self.time_bases[0])

    @property
    def covariate_columns(self) -> Floats:
        return np.hstack([np.empty((len(self.design), 0)), *self.covariates.values()])

    @cached_property
    def replicated(self) -> bool:
        """Whether the finest model leaves residual degrees of freedom."""
        return compute_rank(self.effects, self.covariate_columns) < len(self.design)

    @cached_property
    def contrasts(self) -> ContrastPlan:
        """Every condition and time against its baseline, then against its reference."""
        grid = Timepoints(self.grid)
        pairs = [(point, course[0]) for course in grid.courses.values() for point in course[1:]]
        versus = ["baseline"] * len(pairs)
        pairs += zip(*self.pair_with_references(), strict=True)
        points, controls = np.array(pairs).T
        definitions = {
            "condition": [grid.conditions[point] for point in points],
            "time": grid.times[points],
            "versus": versus + ["reference"] * (len(pairs) - len(versus)),
        }
        matrix = self.grid_rows[points] - self.grid_rows[controls]
        return ContrastPlan(pd.DataFrame(definitions), points, controls, matrix)

    def build_effects(self, time_basis: Floats) -> Floats:
        return cross_columns(encode_levels(self.design.conditions), time_basis)

    def build_error_model(self) -> Floats:
        """Return the richest model of time that leaves a residual from which to estimate noise."""
        if self.replicated:
            return self.effects
        smooth = self.build_effects(self.time_bases[-1])
        has_residual = compute_rank(smooth, self.covariate_columns) < len(smooth)
        return smooth if has_residual else self.build_null("any", self.time_bases[0])

    def pair_with_references(self) -> tuple[Ints, Ints]:
        """Return the grid points whose reference has the same time, and those of the references."""
        keys = list(zip(self.grid.conditions, self.grid.times.tolist(), strict=True))
        indices = {key: index for index, key in enumerate(keys)}
        controls = np.array(
            [indices.get((self.references.get(name, name), time), -1) for name, time in keys]
        )
        points = np.flatnonzero((controls >= 0) & (controls != np.arange(len(keys))))
        return points, controls[points]

    def build_null(self, hypothesis: Hypothesis, time_basis: Floats) -> Floats:
        """Return the columns that remain of `build_effects` if `hypothesis` has no effect."""
        if hypothesis == "condition":
            return cross_columns(self.strata, time_basis)
        if hypothesis == "interaction":
            return np.hstack([cross_columns(self.strata, time_basis), self.levels])
        if self.against_zero:
            return np.empty((len(self.design), 0))
        return self.levels if hypothesis == "time" else np.ones((len(self.design), 1))


def build_model_design(
    design: Design, references: Mapping[str, str], against_zero: bool, common_times_only: bool
) -> ModelDesign:
    """Choose the functions of time that `design` supports, and build its matrices.

    Parameters
    ----------
    common_times_only : bool
        Compare conditions only at the times that their reference has.
    """
    points, irregular = Timepoints(design), is_irregular(design)
    strata = [references.get(name, "") for name in design.conditions]
    first_condition = dict(zip(design.conditions, design.conditions, strict=True))
    covariates = {name: encode_offsets(labels) for name, labels in design.covariates.items()}
    for name, values in design.numeric_covariates.items():
        covariates[name] = ((values - values.mean()) / (values.std() or 1))[:, None]
    if irregular:
        time_bases, grid, grid_rows = _build_irregular_bases(design)
    else:
        point_columns = encode_levels(points.sample_points.tolist())
        replicated = compute_rank(point_columns, *covariates.values()) < len(design)
        time_bases = _build_regular_bases(design, replicated)
        grid = design.with_points(points.times, points.conditions)
        grid_rows = np.eye(len(points))
        first_condition |= points.shared_baselines
        if common_times_only:
            sampled = set(zip(points.conditions, points.times, strict=True))
            strata = [
                stratum if (stratum, time) in sampled else name
                for stratum, name, time in zip(strata, design.conditions, design.times, strict=True)
            ]
    return ModelDesign(
        design=design,
        references=references,
        time_bases=time_bases,
        grid=grid,
        grid_rows=grid_rows,
        covariates={name: columns for name, columns in covariates.items() if columns.any()},
        strata=encode_levels(strata),
        levels=encode_levels(first_condition[name] for name in design.conditions),
        against_zero=against_zero,
        irregular=irregular,
    )


def is_irregular(design: Design) -> bool:
    """Return whether samples were taken on their own days rather than on a common schedule.

    That is so if there are many times, and either subjects are followed through a minority of them,
    or most times have a single sample and either are unevenly spaced or fall to different
    conditions.
    """
    times, sample_counts = np.unique(design.times, return_counts=True)
    column_count = len(set(design.conditions)) * _IRREGULAR_SPLINE_COLUMNS[0]
    if len(times) < _MIN_IRREGULAR_TIMES or len(design) < 2 * column_count:
        return False
    if design.paired:
        return bool(
            np.mean([len(series) for series in design.group_columns_by_series()]) < len(times) / 2
        )
    intervals = np.unique(np.diff(times).round(9))
    unscheduled = len(times) > 2 * _MAX_SHORT_COURSE_TIMES and len(intervals) > np.sqrt(len(times))
    has_conditions = len(set(design.conditions)) > 1
    return bool(np.median(sample_counts) == 1 and (unscheduled or has_conditions))


def encode_levels(labels: Iterable[Hashable]) -> Floats:
    """Return one indicator column per distinct label, in sorted order."""
    listed: list = list(labels)
    indices = {label: index for index, label in enumerate(sorted(set(listed)))}
    return np.eye(len(indices))[[indices[label] for label in listed]]


def encode_offsets(labels: Iterable[Hashable]) -> Floats:
    """Return sum-to-zero contrasts of a factor, which leave the overall level to other columns."""
    indicators = encode_levels(labels)
    return indicators[:, 1:] - indicators[:, :1]


def cross_columns(indicators: Floats, basis: Floats) -> Floats:
    """Return `basis` separately for each level of `indicators`, without all-zero columns."""
    levels, columns = np.nonzero(indicators.T @ (basis != 0))
    return indicators[:, levels] * basis[:, columns]


def compute_rank(*blocks: Floats) -> int:
    matrix = np.hstack(blocks)
    return int(np.linalg.matrix_rank(matrix, rtol=_RANK_TOLERANCE)) if matrix.size else 0


def _build_regular_bases(design: Design, replicated: bool) -> tuple[Floats, ...]:
    per_time = encode_levels(design.times.tolist())
    time_count = per_time.shape[1]
    if replicated and time_count <= _MAX_SHORT_COURSE_TIMES:
        return (per_time,)
    # Sampling is dense where change is fast, so smoothness is judged on the ranks of the times.
    ranks = per_time.argmax(axis=1).astype(np.float64)
    # Without replicates, what the slower half of the degrees of freedom leaves is the noise.
    column_count = _LONG_COURSE_SPLINE_COLUMNS if replicated else time_count // 2 + 1
    return per_time, build_spline_basis(ranks, ranks, column_count)


def _build_irregular_bases(design: Design) -> tuple[tuple[Floats, ...], Design, Floats]:
    names, conditions = sorted(set(design.conditions)), encode_levels(design.conditions)
    smooth_count, max_count = _IRREGULAR_SPLINE_COLUMNS
    supported = int(conditions.sum(axis=0).min()) // _SAMPLES_PER_SPLINE_COLUMN
    counts = sorted({min(max(supported, smooth_count), max_count), smooth_count}, reverse=True)
    bases = tuple(build_spline_basis(design.times, design.times, count) for count in counts)

    # No curve is extrapolated, so the grid covers the range that all conditions share, if any.
    spans = np.array([np.quantile(design.times[member > 0], [0, 1]) for member in conditions.T])
    shared = design.times[(design.times >= spans[:, 0].max()) & (design.times <= spans[:, 1].min())]
    covered = np.unique(shared if len(np.unique(shared)) > 1 else design.times)
    times = np.unique(np.quantile(covered, np.linspace(0, 1, _GRID_TIMES), method="nearest"))
    grid = design.with_points(np.tile(times, len(names)), np.repeat(names, len(times)).tolist())
    rows: np.ndarray = np.kron(
        np.eye(len(names)), build_spline_basis(times, design.times, counts[0])
    )
    return bases, grid, rows[:, (conditions.T @ (bases[0] != 0)).ravel() > 0]
