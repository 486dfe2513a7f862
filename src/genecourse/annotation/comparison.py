"""Compare the clusters of two results: their overlaps, overall agreement and time lags."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from genecourse.annotation.enrichment import ENRICHMENT_FDR
from genecourse.arrays import Floats, Ints
from genecourse.data.design import Timepoints, compute_observed_mean
from genecourse.data.identifiers import NameIndex, convert_to_names, list_name_columns, split_names
from genecourse.errors import InputError
from genecourse.hierarchy.partitions import adjusted_rand, cpp
from genecourse.readers.times import SECONDS_PER_UNIT
from genecourse.results.delimited_text import write_delimited_text
from genecourse.results.result import Result, resolve_result
from genecourse.runtime.atomic_write import OutputKind, PathLike, open_output
from genecourse.stats.significance import adjust_p_values, compute_hypergeometric_tail
from genecourse.text import format_example_names

# A column with fewer distinct values per row, such as the biotype, does not identify genes.
_MIN_DISTINCT_FRACTION = 0.2
_MIN_LAG_GENES = 3
# A lag, an offset and a scale are fitted, so fewer points leave no residual.
_MIN_LAG_POINTS = 4
_MIN_LAG_CORRELATION = 0.8
_LAG_STEP_COUNT = 240
# Dropping the points before the earlier course starts must keep this many, and divide the error by
# this factor, because any two short pieces of smooth curves are correlated.
_MIN_TRUNCATED_POINTS = 6
_TRUNCATION_PENALTY = 4


class Course(NamedTuple):
    """The mean profile of some genes in one condition, with times in the unit of result A."""

    condition: str
    times: Floats
    values: Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ResultComparison:
    """The output of `compare_results`.

    Attributes
    ----------
    overlap : DataFrame
        One row per pair of clusters, the most significant first: cluster_a, cluster_b, overlap,
        size_a, size_b, expected, jaccard, p_value, adjusted_p, lag, correlation. The sizes count
        the genes that both results cluster. `lag` is positive if B is later.
    genes : DataFrame
        One row per matched gene: gene_a, gene_b, status_a, status_b, cluster_a, cluster_b.
    cpp, adjusted_rand : float
        The agreement on the genes that both results cluster. A is the reference of CPP.
    matched_columns : tuple of str
        The columns of the two `Result.genes` on which genes were matched.
    result_a, result_b : Result
    rows_a, rows_b : ndarray of shape (n_matched,)
        The input rows of each matched gene.
    """

    overlap: pd.DataFrame
    genes: pd.DataFrame
    cpp: float
    adjusted_rand: float
    matched_columns: tuple[str, str]
    result_a: Result
    result_b: Result
    rows_a: Ints
    rows_b: Ints

    @property
    def significant_pairs(self) -> pd.DataFrame:
        """The rows of `overlap` with an adjusted p-value of at most 0.05."""
        return self.overlap[self.overlap["adjusted_p"] <= ENRICHMENT_FDR]

    def compute_courses(self, cluster_a: int, cluster_b: int) -> tuple[list[Course], list[Course]]:
        """Return, for A and for B, the mean profiles of the genes that the two clusters share."""
        is_shared = (self.result_a.labels[self.rows_a] == cluster_a) & (
            self.result_b.labels[self.rows_b] == cluster_b
        )
        time_factor = compute_time_factor(self.result_a, self.result_b)
        return (
            _compute_mean_courses(self.result_a, self.rows_a[is_shared], 1),
            _compute_mean_courses(self.result_b, self.rows_b[is_shared], time_factor or 1),
        )

    def format_summary(self) -> str:
        """Return the numbers of matched and of clustered genes, and the agreement."""
        in_a, in_b = (self.genes[name].notna() for name in ("cluster_a", "cluster_b"))
        return (
            f'{len(self.genes):,} genes match, by "{self.matched_columns[0]}" in A and '
            f'"{self.matched_columns[1]}" in B: {(in_a & in_b).sum():,} are clustered in both, '
            f"{(in_a & ~in_b).sum():,} only in A and {(in_b & ~in_a).sum():,} only in B.\n"
            f"Adjusted Rand index {self.adjusted_rand:.2f}; CPP {self.cpp:.2f}. "
            f"{len(self.significant_pairs):,} of {len(self.overlap):,} pairs of clusters share "
            "more genes than expected."
        )

    def save(self, folder: PathLike) -> Path:
        """Write overlap.tsv, genes.tsv and summary.tsv to the directory `folder`, and return it."""
        with open_output(folder, OutputKind.COMPARISON) as temporary_directory:
            self.write_tables(temporary_directory)
        return Path(folder).expanduser()

    def write_tables(self, directory: Path) -> None:
        """Write the tables of `save` into the existing `directory`."""
        summary = {
            "matched_genes": len(self.genes),
            "clustered_in_both": self.overlap["overlap"].sum(),
            "cpp": self.cpp,
            "adjusted_rand": self.adjusted_rand,
            "lag_unit": self.result_a.design.time_unit or "",
        }
        tables = {"overlap": self.overlap, "genes": self.genes, "summary": pd.DataFrame([summary])}
        for name, table in tables.items():
            write_delimited_text(table, directory / f"{name}.tsv")

    def __repr__(self) -> str:
        return self.format_summary()


def compare_results(result_a: Result | PathLike, result_b: Result | PathLike) -> ResultComparison:
    """Compare the clusters of two results, such as RNA and protein, or two strains.

    Genes are matched on the pair of id or annotation columns that matches most. Each pair of
    clusters gets a one-sided hypergeometric test among the genes that both results cluster, so
    responding in both experiments is by itself no evidence. P-values are adjusted over all pairs.

    The lag of a pair is the shift in time that best aligns the mean profiles of its shared genes.
    It is NaN for fewer than 3 genes or 4 times, or if the best correlation is under 0.8.

    Parameters
    ----------
    result_a, result_b : Result or path-like
        Results, or the directories of saved ones.

    Returns
    -------
    ResultComparison

    Raises
    ------
    InputError
        If no gene matches, or none is clustered in both results.

    Examples
    --------
    >>> import genecourse as gc
    >>> course, _ = gc.simulate("S24")
    >>> result = gc.cluster(course, k=4, method="cgr")
    >>> comparison = gc.compare_results(result, gc.recut(result, 5))
    >>> len(comparison.overlap), len(comparison.significant_pairs)
    (20, 5)
    """
    result_a, result_b = resolve_result(result_a), resolve_result(result_b)
    columns, rows_a, rows_b = _match_genes(result_a, result_b)
    labels_a, labels_b = result_a.labels[rows_a], result_b.labels[rows_b]
    in_both = (labels_a > 0) & (labels_b > 0)
    if not in_both.any():
        raise InputError(
            f"No gene is clustered in both results: of the {len(rows_a):,} that match, A clusters "
            f"{np.count_nonzero(labels_a):,} and B {np.count_nonzero(labels_b):,}. Cluster the "
            "same genes in both, with --genes or --keep-all."
        )
    labels_a, labels_b = labels_a[in_both], labels_b[in_both]
    sides = (("a", result_a, rows_a), ("b", result_b, rows_b))
    comparison = ResultComparison(
        overlap=_test_overlaps(labels_a, labels_b, result_a.k, result_b.k),
        genes=pd.DataFrame(
            {
                f"{name}_{side}": result.genes[name].array.take(rows)
                for name in ("gene", "status", "cluster")
                for side, result, rows in sides
            }
        ),
        cpp=cpp(labels_a, labels_b),
        adjusted_rand=adjusted_rand(labels_a, labels_b),
        matched_columns=columns,
        result_a=result_a,
        result_b=result_b,
        rows_a=rows_a,
        rows_b=rows_b,
    )
    comparison.overlap[["lag", "correlation"]] = _estimate_pair_lags(comparison)
    return comparison


def compute_time_factor(result_a: Result, result_b: Result) -> float | None:
    """Return the factor from B's times to A's, or None if the two are not on one scale."""
    design_a, design_b = result_a.design, result_b.design
    if design_a.time_labels or design_b.time_labels:
        return 1 if design_a.time_labels == design_b.time_labels else None
    if not (design_a.time_unit and design_b.time_unit) or design_a.time_unit == design_b.time_unit:
        return 1
    if {design_a.time_unit, design_b.time_unit} <= SECONDS_PER_UNIT.keys():
        return SECONDS_PER_UNIT[design_b.time_unit] / SECONDS_PER_UNIT[design_a.time_unit]
    return None


def pair_courses(courses_a: list[Course], courses_b: list[Course]) -> list[tuple[Course, Course]]:
    """Pair the conditions of the same name, or else a single condition with each of the others."""
    pairs = list(product(courses_a, courses_b))
    namesakes = [pair for pair in pairs if pair[0].condition == pair[1].condition]
    return namesakes or (pairs if 1 in (len(courses_a), len(courses_b)) else [])


def _match_genes(result_a: Result, result_b: Result) -> tuple[tuple[str, str], Ints, Ints]:
    """Return the matched columns, and one row of each result per matched gene."""
    ids_a, ids_b = (convert_to_names(result.genes["gene"]) for result in (result_a, result_b))
    if ids_a == ids_b:
        return ("gene", "gene"), np.arange(len(ids_a)), np.arange(len(ids_a))
    indexes_a, indexes_b = _index_rows(result_a), _index_rows(result_b)
    columns = ("gene", "gene")
    row_pairs: dict[int, int] = {}
    for column_b, row_by_name_b in indexes_b.items():
        row_by_part = {
            part: row for name, row in reversed(row_by_name_b.items()) for part in split_names(name)
        }
        index = NameIndex(row_by_part | row_by_name_b)
        for column_a, row_by_name_a in indexes_a.items():
            matches = index.match_names(row_by_name_a)
            # In reverse, so that of several rows with one partner the preferred one remains.
            pairs = {
                matches[name]: row
                for name, row in reversed(row_by_name_a.items())
                if name in matches
            }
            if len(pairs) > len(row_pairs):
                columns, row_pairs = (column_a, column_b), pairs
    if not row_pairs:
        raise InputError(
            f"The results have no gene in common: A has ids such as {format_example_names(ids_a)}, "
            f"and B has {format_example_names(ids_b)}. Add a column of shared names to one with "
            "`genecourse report DIR --annotations FILE`."
        )
    rows_b, rows_a = np.array(sorted(row_pairs.items(), key=lambda pair: pair[1])).T
    return columns, rows_a, rows_b


def _index_rows(result: Result) -> dict[str, dict[str, int]]:
    """Map each column that names genes to the row of each name.

    Of several rows, such as probes, the clustered one with the highest confidence is taken.
    """
    confidence = result.genes["confidence"].to_numpy(float, na_value=0)
    order = np.lexsort((-confidence, result.labels == 0)).tolist()
    indexes = {}
    for column in list_name_columns(result.genes, result.annotation_columns):
        names = convert_to_names(result.genes[column])
        row_by_name: dict[str, int] = {}
        for row in order:
            if names[row]:
                row_by_name.setdefault(names[row], row)
        if len(row_by_name) >= _MIN_DISTINCT_FRACTION * sum(map(bool, names)):
            indexes[column] = row_by_name
    return indexes


def _test_overlaps(labels_a: Ints, labels_b: Ints, k_a: int, k_b: int) -> pd.DataFrame:
    counts = np.bincount((labels_a - 1) * k_b + labels_b - 1, minlength=k_a * k_b).reshape(k_a, k_b)
    sizes_a, sizes_b, total = counts.sum(axis=1), counts.sum(axis=0), len(labels_a)
    p_values = np.concatenate(
        [compute_hypergeometric_tail(row, sizes_b, int(row.sum()), total) for row in counts]
    )
    index_a, index_b = np.indices(counts.shape).reshape(2, -1)
    overlap, size_a, size_b = counts.ravel(), sizes_a[index_a], sizes_b[index_b]
    table = pd.DataFrame(
        {
            "cluster_a": index_a + 1,
            "cluster_b": index_b + 1,
            "overlap": overlap,
            "size_a": size_a,
            "size_b": size_b,
            "expected": size_a * size_b / total,
            "jaccard": overlap / np.maximum(size_a + size_b - overlap, 1),
            "p_value": p_values,
            "adjusted_p": adjust_p_values(p_values),
        }
    )
    return table.iloc[np.lexsort((-overlap, p_values))].reset_index(drop=True)


def _compute_mean_courses(result: Result, rows: Ints, time_factor: float) -> list[Course]:
    profiles = result.gene_profiles
    timepoints = Timepoints(profiles.design)
    means = compute_observed_mean(timepoints.compute_means(profiles.values[rows]), axis=0)
    courses = []
    for condition, points in timepoints.courses.items():
        if len(observed := points[~np.isnan(means[points])]) > 1:
            courses.append(
                Course(condition, timepoints.times[observed] * time_factor, means[observed])
            )
    return courses


def _estimate_pair_lags(comparison: ResultComparison) -> Floats:
    """Return the lag and the correlation of each row of `comparison.overlap`."""
    estimates = np.full((len(comparison.overlap), 2), np.nan)
    if compute_time_factor(comparison.result_a, comparison.result_b) is None:
        return estimates
    counts = comparison.overlap[["cluster_a", "cluster_b", "overlap"]].to_numpy()
    for row in np.flatnonzero(counts[:, 2] >= _MIN_LAG_GENES):
        if pairs := pair_courses(*comparison.compute_courses(*counts[row, :2])):
            estimates[row] = _estimate_lag(pairs)
    return estimates


def _estimate_lag(pairs: list[tuple[Course, Course]]) -> tuple[float, float]:
    """Return the delay of the second courses that correlates them best with the first ones.

    A delayed response starts from the baseline, so the earlier course is extended to the left with
    its first value. That is wrong for a running oscillation, so the fit without those points
    competes. Lags of up to half the time span are tried.
    """
    times = np.concatenate([course.times for pair in pairs for course in pair])
    shifts = np.linspace(0, np.ptp(times) / 2, _LAG_STEP_COUNT + 1)
    candidates = []
    for sign, ordered_pairs in ((1, pairs), (-1, [pair[::-1] for pair in pairs])):
        for is_truncated in (False, True):
            correlations, point_counts = _correlate_courses(ordered_pairs, shifts, is_truncated)
            min_count = _MIN_TRUNCATED_POINTS if is_truncated else _MIN_LAG_POINTS
            is_valid = (point_counts >= min_count) & ~np.isnan(correlations)
            errors = (1 - correlations) * point_counts / np.maximum(point_counts - 3, 1)
            # Rounding makes the smallest of equally good lags win.
            errors = errors.round(9) * (_TRUNCATION_PENALTY if is_truncated else 1)
            if is_valid.any():
                best = np.where(is_valid, errors, np.inf).argmin()
                candidates.append((errors[best], shifts[best], sign, correlations[best]))
    if not candidates:
        return np.nan, np.nan
    _, shift, sign, correlation = min(candidates)
    lag = float(f"{sign * shift:z.2g}") if correlation >= _MIN_LAG_CORRELATION else np.nan
    return lag, round(correlation, 4)


def _correlate_courses(
    pairs: list[tuple[Course, Course]], shifts: Floats, is_truncated: bool
) -> tuple[Floats, Ints]:
    """Correlate each later course with the earlier one delayed by `shifts`, and count the points.

    Each condition is centred separately. `is_truncated` omits the points that precede the delayed
    course.
    """
    from scipy.interpolate import PchipInterpolator

    products, point_counts = np.zeros((3, len(shifts))), np.zeros(len(shifts), np.int64)
    for earlier, later in pairs:
        times = later.times - shifts[:, None]
        start, stop = earlier.times[[0, -1]]
        tolerance = 1e-9 * (stop - start)
        # Times that precede the earlier course even without a shift have no counterpart.
        is_used = (times <= stop + tolerance) & (
            (times if is_truncated else later.times) >= start - tolerance
        )
        delayed = PchipInterpolator(earlier.times, earlier.values)(times.clip(start, stop))
        counts = is_used.sum(axis=1)
        x, y = (
            (values - ((values * is_used).sum(axis=1) / counts.clip(1))[:, None]) * is_used
            for values in (delayed, later.values)
        )
        products += np.sum([x * y, x * x, y * y], axis=2)
        point_counts += counts
    norms = np.sqrt(products[1] * products[2])
    return products[0] / np.where(norms > 1e-12, norms, np.nan), point_counts
