"""Group mean profiles to simulate genes from: the CGR paper's, or user-defined ones.

The paper's figure of its 23 profiles is not available, so profiles.tsv reconstructs them from its
text: 16 patterns, 3 groups with dissimilar replicates and 4 constant levels.
"""

import functools
from collections.abc import Iterable
from importlib import resources
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genecourse.arrays import Floats, convert_to_matrix
from genecourse.errors import InputError, OptionError
from genecourse.text import format_names

GROUP_KINDS = ("pattern", "dissimilar", "constant")
LABEL_COLUMNS = ("group", "kind", "replicate")
DEFAULT_REPLICATE_COUNT = 3

_MAX_REPLICATE_COUNT = 1000
_PAPER_UNEQUAL_TIMES = (1, 4, 16, 48)


class Profiles(NamedTuple):
    """The mean profile of each group of genes.

    Attributes
    ----------
    means : ndarray of shape (n_groups, n_replicates, n_times)
        Expected values.
    kinds : ndarray of shape (n_groups,)
        One of `GROUP_KINDS` per group.
    names : ndarray of shape (n_groups,)
        Group names.
    times : tuple of float
        The time points.
    """

    means: Floats
    kinds: NDArray[np.str_]
    names: NDArray[Any]
    times: tuple[float, ...]


@functools.cache
def load_paper_profiles() -> Profiles:
    """Load the 23 profiles common to all scenarios, with the paper's unequally spaced times."""
    with (resources.files(__package__) / "profiles.tsv").open() as file:
        return build_profiles(pd.read_csv(file, sep="\t"), _PAPER_UNEQUAL_TIMES)


def read_profile_file(path: str | PathLike[str], replicates: int | None = None) -> Profiles:
    """Read profiles from a table with a column of group names, then one column per time point."""
    # Imported here so that `simulate` does not load the readers.
    from genecourse.readers import files
    from genecourse.readers.headers import read_grid
    from genecourse.readers.options import ReadOptions
    from genecourse.readers.parsers import iterate_grids

    # `read_table` would mistake groups with one row per replicate for a table in long format.
    file, options = files.load_file(path), ReadOptions()
    grid = (
        next(iterate_grids(file, options), None)
        if file.container_type in ("text", "workbook")
        else None
    )
    if grid is None:
        raise InputError(f"{path} contains no table of profiles. Pass a text file or a workbook.")
    raw_table = read_grid(grid, options)
    label_columns = {
        column.name.lower(): column
        for column in raw_table.columns
        if column.name.lower() in LABEL_COLUMNS
    }
    label_columns.setdefault("group", raw_table.columns[0])
    mean_columns = [
        column
        for column in raw_table.columns
        if column not in label_columns.values() and not column.get_blank_mask().all()
    ]
    raw_table.set_samples(mean_columns)
    raw_table.validate_samples()
    labels = pd.DataFrame({name: column.to_strings() for name, column in label_columns.items()})
    means = pd.DataFrame(dict(enumerate(column.values for column in mean_columns)))
    try:
        times = _parse_time_headers([column.name for column in mean_columns])
        return build_profiles(labels.mask(labels == "").join(means), times, replicates)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def build_profiles(
    table: Any, times: Iterable[float] | None = None, replicates: int | None = None
) -> Profiles:
    """Validate a table of group means and convert it to `Profiles`.

    Parameters
    ----------
    table : array-like or DataFrame of shape (n_rows, n_times), or Profiles
        A `group` column, or else the index, names the groups. A group whose replicates differ has
        one row per replicate, in order or with a `replicate` column. A `kind` column overrides the
        kinds inferred from the means.
    times : iterable of float, optional
        By default the column names if they are numeric, and otherwise 1, 2, 3...
    replicates : int, optional
        The number of replicates. By default the largest number of rows of a group, or 3 if every
        group has one row.

    Examples
    --------
    >>> build_profiles(pd.DataFrame({0: [1, 2], 6: [3, 2]}, index=["up", "flat"])).kinds.tolist()
    ['pattern', 'constant']
    """
    if isinstance(table, Profiles):
        return table
    if not isinstance(table, pd.DataFrame):
        table = (
            pd.DataFrame(convert_to_matrix(table)).rename(index=lambda row: row + 1).add_prefix("t")
        )
    if "group" not in table:
        table = table.assign(group=table.index)
    if table[table.columns.intersection(LABEL_COLUMNS)].isna().any(axis=None):
        raise InputError(
            "A row of the profiles has an empty group, replicate or kind. Set it in every row."
        )
    mean_table = table.drop(columns=list(LABEL_COLUMNS), errors="ignore")
    values = convert_to_matrix(mean_table)
    if np.isnan(values).any():
        group = table["group"].iloc[int(np.isnan(values).any(axis=1).argmax())]
        raise InputError(
            f'The profile of group "{group}" has a missing value. Give a mean at every time point.'
        )
    group_codes, group_names = pd.factorize(table["group"].to_numpy())
    means = _stack_replicates(table, values, group_codes, group_names, replicates)
    if "kind" in table:
        kinds = table["kind"].to_numpy(str)[np.unique(group_codes, return_index=True)[1]]
        if unknown_kinds := sorted(set(kinds.tolist()) - set(GROUP_KINDS)):
            raise InputError(
                f'kind must be one of {", ".join(GROUP_KINDS)}; got "{unknown_kinds[0]}".'
            )
    else:
        is_dissimilar = np.ptp(means, axis=1).any(axis=1)
        is_constant = ~np.ptp(means, axis=2).any(axis=1)
        kinds = np.select([is_dissimilar, is_constant], ["dissimilar", "constant"], "pattern")
    if times is None:
        headers = pd.to_numeric(pd.Series(mean_table.columns), errors="coerce")
        times = headers if headers.notna().all() else range(1, len(headers) + 1)
    return Profiles(means, kinds, group_names, validate_times(times, values.shape[1]))


def validate_times(times: Iterable[float], time_count: int) -> tuple[float, ...]:
    """Return `times` as floats, or raise unless they are `time_count` distinct finite numbers."""
    times = tuple(times)
    numbers = pd.to_numeric(pd.Series(times, dtype=object), errors="coerce").astype(float)
    if time_count < 2:
        raise InputError(
            f"A profile needs at least 2 time points, one per column; got {time_count}."
        )
    if len(times) != time_count or not np.isfinite(numbers).all() or numbers.duplicated().any():
        raise OptionError(
            f"times must be {time_count} distinct numbers, one per column of the profiles; "
            f"got {', '.join(map(str, times))}."
        )
    return tuple(numbers.tolist())


def _stack_replicates(
    table: pd.DataFrame, values: Floats, group_codes: Any, group_names: Any, replicates: int | None
) -> Floats:
    """Arrange the rows as groups × replicates × times, repeating the row of a one-row group."""
    row_counts = np.bincount(group_codes)
    if replicates is None:
        replicates = int(row_counts.max()) if row_counts.max() > 1 else DEFAULT_REPLICATE_COUNT
    if not isinstance(replicates, Integral) or not 1 <= replicates <= _MAX_REPLICATE_COUNT:
        raise OptionError(
            f"replicates must be an integer from 1 to {_MAX_REPLICATE_COUNT}; got {replicates!r}."
        )
    if (is_invalid := (row_counts != 1) & (row_counts != replicates)).any():
        index = is_invalid.argmax()
        raise InputError(
            f'Group "{group_names[index]}" has {row_counts[index]} rows of profiles. Give each '
            f"group one row, or one for each of the {replicates} replicates."
        )
    replicate_order = np.arange(len(table))
    if "replicate" in table:
        if table.duplicated(["group", "replicate"]).any():
            raise InputError("Two rows of the profiles have the same group and replicate.")
        replicate_order = pd.factorize(table["replicate"], sort=True)[0]
    blocks = np.split(values[np.lexsort((replicate_order, group_codes))], row_counts.cumsum()[:-1])
    return np.stack([np.broadcast_to(block, (replicates, values.shape[1])) for block in blocks])


def _parse_time_headers(headers: list[str]) -> list[float]:
    from genecourse.readers.times import parse_times

    try:
        times = parse_times(headers).values
    except InputError:
        raise InputError(
            "Every column except group, replicate and kind must be named by a time, such as 0, "
            f"30min or Day8; got {format_names(headers)}."
        ) from None
    if len(set(times)) < len(times):
        raise InputError("Two columns have the same time. Put each replicate in a separate row.")
    return times
