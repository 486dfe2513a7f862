"""The 32 scenarios of the CGR paper's simulation study, and data sets drawn from them."""

from collections.abc import Iterable
from itertools import product
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from genecourse.arrays import Floats, Ints
from genecourse.data.table import TimeCourse
from genecourse.errors import OptionError
from genecourse.runtime.resources import require_memory
from genecourse.simulation.profiles import (
    Profiles,
    build_profiles,
    load_paper_profiles,
    validate_times,
)

# Each replicate of a gene is its group mean plus a random walk. The start and the steps of the walk
# are uniform within these bounds.
_WALK_START_BOUND = 0.85
_WALK_STEP_BOUND = 0.35


class Scenario(NamedTuple):
    """One row of the paper's Table 2."""

    number: int
    group_size: int
    unequal_times: bool
    unequal_sizes: bool
    few_dissimilar: bool
    many_constant: bool

    @property
    def name(self) -> str:
        """The paper's name, such as ``S24``."""
        return f"S{self.number}"

    @property
    def code(self) -> str:
        """The paper's abbreviation, such as ``US_H_VS_CL_ET``."""
        return "_".join(
            [
                "US" if self.unequal_sizes else "ES",
                "H" if self.group_size == 50 else "L",
                "VS" if self.few_dissimilar else "VL",
                "CL" if self.many_constant else "CS",
                "UT" if self.unequal_times else "ET",
            ]
        )

    def get_times(self, profiles: Profiles) -> tuple[float, ...]:
        """Return `profiles.times`, or 1, 2, 3... if the scenario has equally spaced times."""
        return profiles.times if self.unequal_times else tuple(range(1, len(profiles.times) + 1))


SCENARIOS = tuple(
    Scenario(number, group_size, *flags)
    for number, (group_size, flags) in enumerate(
        product((20, 50), product((False, True), repeat=4)), start=1
    )
)


class Simulation(NamedTuple):
    """A simulated time course and its ground truth.

    Attributes
    ----------
    course : TimeCourse
        The simulated values and their design.
    truth : DataFrame of shape (n_genes, 3)
        The columns `gene`, `group` and `kind`, in the row order of `course`.
    """

    course: TimeCourse
    truth: pd.DataFrame


class Noise(NamedTuple):
    """The noise that is added to the group means.

    Attributes
    ----------
    walk_scale : float
        The amplitude of the random walk, as a multiple of the study's.
    sd : float
        The standard deviation of independent normal errors.
    """

    walk_scale: float = 1.0
    sd: float = 0.0


def simulate(
    scenario: int | str | Scenario = 1,
    seed: Any = 0,
    genes: int | None = None,
    *,
    scatter_constants: bool = False,
    profiles: Any = None,
    sizes: int | Iterable[int] | None = None,
    times: Iterable[float] | None = None,
    noise: float = 1.0,
    sd: float = 0.0,
) -> Simulation:
    """Simulate one data set of a scenario, with paired replicates and genes in random order.

    Parameters
    ----------
    scenario : int or str, default 1
        A number from 1 to 32, a name such as ``"S24"`` or a code such as ``"US_H_VS_CL_ET"``. It
        determines `sizes` and `times` unless they are given.
    seed : int or numpy.random.Generator, default 0
        A non-negative seed, or a generator.
    genes : int, optional
        Scale the group sizes proportionally to this total.
    scatter_constants : bool, default False
        Distribute the constant genes uniformly over the range of the data instead of four levels,
        as the paper does to test its validation scores.
    profiles : array-like or DataFrame of shape (n_rows, n_times), optional
        User-defined group means instead of the paper's. A `group` column, or else the index, names
        the groups. A group has one row, or one per replicate, in order or with a `replicate`
        column. A `kind` column overrides the kinds inferred from the means. Numeric column names
        are the times.
    sizes : int or iterable of int, optional
        The number of genes: one value for all groups, or one per group.
    times : iterable of float, optional
        One time per column of the profiles.
    noise : float, default 1.0
        The amplitude of each replicate's random walk, as a multiple of the study's.
    sd : float, default 0.0
        The standard deviation of independent normal errors added to the walk.

    Returns
    -------
    course : TimeCourse
        Values of shape (n_genes, n_replicates * n_times).
    truth : DataFrame of shape (n_genes, 3)
        `gene`, `group` (from 1, or the names in `profiles`) and `kind` ("pattern", "dissimilar" or
        "constant").

    Examples
    --------
    >>> course, truth = simulate("S1")
    >>> course
    TimeCourse(460 genes; 4 times (1, 2, 3, 4) × 3 paired replicates)
    >>> simulate(profiles=[[0, 1, 2], [2, 1, 0]], sizes=[5, 9], times=[0, 2, 24]).course
    TimeCourse(14 genes; 3 times (0, 2, 24) × 3 paired replicates)
    """
    scenario, rng = find_scenario(scenario), create_rng(seed)
    group_profiles = load_paper_profiles() if profiles is None else build_profiles(profiles)
    if times is None:
        times = scenario.get_times(group_profiles) if profiles is None else group_profiles.times
    times = validate_times(times, len(group_profiles.times))
    check_noise(noise, sd)
    if sizes is None:
        group_sizes = draw_group_sizes(scenario, group_profiles, rng)
    else:
        group_sizes = _validate_sizes(sizes, len(group_profiles.means))
    if genes is not None and (not isinstance(genes, Integral) or genes < len(group_sizes)):
        raise OptionError(
            f"genes must be an integer >= {len(group_sizes)}, the number of groups; got {genes!r}."
        )
    gene_count = int(genes) if genes else sum(group_sizes.tolist())
    require_memory(
        gene_count * (32 * group_profiles.means[0].size + 100),
        f"Simulating {gene_count:,} genes",
        "Reduce genes or sizes.",
    )
    if genes:
        group_sizes = _rescale_sizes(group_sizes, gene_count)
    values, groups = draw_values(
        group_profiles, group_sizes, rng, Noise(noise, sd), scatter_constants
    )
    id_width = len(str(gene_count))
    gene_ids = pd.Index([f"g{row:0{id_width}}" for row in range(1, gene_count + 1)], name="gene")
    kinds = group_profiles.kinds.astype(object)[groups]
    truth = pd.DataFrame({"gene": gene_ids, "group": group_profiles.names[groups], "kind": kinds})
    return Simulation(build_course(values, times, gene_ids), truth)


def find_scenario(scenario: int | str | Scenario) -> Scenario:
    """Look up a scenario by number, name or code, ignoring case."""
    if isinstance(scenario, Scenario):
        return scenario
    for candidate in SCENARIOS:
        if str(scenario).strip().upper() in (str(candidate.number), candidate.name, candidate.code):
            return candidate
    raise OptionError(
        f"scenario must be S1 to S32, or a code such as US_H_VS_CL_ET; got {scenario!r}."
    )


def create_rng(seed: Any) -> np.random.Generator:
    """Return ``numpy.random.default_rng(seed)``, raising OptionError for an invalid `seed`."""
    try:
        return np.random.default_rng(seed)
    except TypeError, ValueError:
        raise OptionError(f"seed must be an integer >= 0; got {seed!r}.") from None


def check_noise(noise: object, sd: object) -> None:
    """Raise OptionError unless `noise` and `sd` are numbers from 0 to 1e100."""
    for name, value in (("noise", noise), ("sd", sd)):
        if not isinstance(value, Real) or value < 0 or not value <= 1e100:
            raise OptionError(f"{name} must be a number from 0 to 1e100; got {value!r}.")


def draw_group_sizes(scenario: Scenario, profiles: Profiles, rng: np.random.Generator) -> Ints:
    """Draw the number of genes in each group, according to the paper's Table 1."""
    kinds = profiles.kinds
    max_deviation = 10 if scenario.unequal_sizes else 0
    sizes = scenario.group_size + rng.integers(-max_deviation, max_deviation + 1, len(kinds))
    if scenario.few_dissimilar:
        is_dissimilar = kinds == "dissimilar"
        sizes[is_dissimilar] = np.round(sizes[is_dissimilar] / 10)
    is_constant = kinds == "constant"
    if scenario.many_constant and is_constant.any():
        # The paper specifies only their total; an equal split reproduces its Table 3.
        weights = np.ones(is_constant.sum(), np.int64)
        total = max(int(sizes[~is_constant].sum()), len(weights))
        sizes[is_constant] = _rescale_sizes(weights, total)
    return sizes


def draw_values(
    profiles: Profiles,
    sizes: Ints,
    rng: np.random.Generator,
    noise: Noise,
    scatter_constants: bool = False,
) -> tuple[Floats, Ints]:
    """Draw the values, with columns grouped by replicate, and each gene's 0-based group index."""
    means = profiles.means
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    step_count = means.shape[2] - 1
    bounds = noise.walk_scale * np.array([_WALK_START_BOUND] + [_WALK_STEP_BOUND] * step_count)
    values = rng.uniform(-bounds, bounds, (len(groups), *means.shape[1:])).cumsum(axis=2)
    if noise.sd:
        values += rng.normal(0, noise.sd, values.shape)
    if scatter_constants:
        constant_groups = np.flatnonzero(profiles.kinds == "constant")
        if not len(constant_groups):
            raise OptionError("scatter_constants needs a constant group in the profiles. Add one.")
        is_constant = np.isin(groups, constant_groups)
        levels = rng.uniform(means.min(), means.max(), is_constant.sum())
        offsets = levels[:, None] - means[constant_groups, 0, 0]
        nearest = np.abs(offsets).argmin(axis=1)
        groups[is_constant] = constant_groups[nearest]
        values[is_constant] += offsets[np.arange(len(levels)), nearest, None, None]
    values += means[groups]
    return values.reshape(len(groups), -1), groups


def build_course(
    values: Floats, times: tuple[float, ...], gene_ids: pd.Index | None = None
) -> TimeCourse:
    """Wrap the values from `draw_values` in a TimeCourse, with their design and sample names."""
    samples = list(product(range(1, values.shape[1] // len(times) + 1), times))
    sample_names = [
        f"t{np.format_float_positional(time, trim='-')}_rep{replicate}"
        for replicate, time in samples
    ]
    frame = pd.DataFrame(values, index=gene_ids, columns=sample_names, copy=False)
    return TimeCourse(frame, [time for _, time in samples], [replicate for replicate, _ in samples])


def _validate_sizes(sizes: int | Iterable[int], group_count: int) -> Ints:
    size_list = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if len(size_list) not in (1, group_count) or not all(
        isinstance(size, Integral) and 1 <= size < 2**40 for size in size_list
    ):
        raise OptionError(
            f"sizes must be one integer >= 1, or one for each of the {group_count} groups; "
            f"got {', '.join(map(str, size_list))}."
        )
    return np.broadcast_to(np.array(size_list, np.int64), group_count)


def _rescale_sizes(sizes: Ints, total: int) -> Ints:
    """Return positive integers that sum to `total` and are roughly proportional to `sizes`."""
    boundaries = np.round(sizes.cumsum() / sizes.sum() * total).astype(np.int64)
    rescaled = np.maximum(np.diff(boundaries, prepend=0), 1)
    for _ in range(rescaled.sum() - total):
        rescaled[rescaled.argmax()] -= 1
    return rescaled
