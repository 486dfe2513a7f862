"""Classify the columns of a raw table as gene ids, samples or gene annotations."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from datetime import date
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from genecourse.errors import InputError
from genecourse.readers.cells import (
    UNCALCULATED_FORMULA,
    UNCALCULATED_MESSAGE,
    format_cell,
    is_number_like,
)
from genecourse.readers.labels import (
    ANNOTATION,
    FOLD_CHANGE,
    ID,
    NAME,
    NORMALISED,
    P_VALUE,
    contains_words,
    find_name_index,
    is_annotation_name,
    mask_numbers,
    normalise_name,
)
from genecourse.readers.options import ReadOptions
from genecourse.readers.raw_table import Column, RawTable
from genecourse.readers.times import find_time_tokens
from genecourse.text import format_names

_MIN_ROWS_FOR_QUARTILES = 20
_MAX_LOG_VALUE = 40
_MAX_STATUS_CODE_COUNT = 8
_PROBABILITY_WORDS = {
    *("p", "q", "pv", "pvals", "pvalues", "qvals", "bh", "by", "holm", "bonferroni", "bonf", "adj"),
    *("fwer", "lfsr", "lfdr", "pep", "prob", "probability", "sig", "significance", "detection"),
}
_STATUS_WORDS = {"status", "flag", "flags", "call", "code", "detected", "imputed", "significant"}
_SCORE_WORDS = {"score", "scores", "mz"}
# The estimated counts that nf-core/rnaseq writes, such as salmon.merged.gene_counts.tsv.
_MERGED_COUNTS_FILE = re.compile(r"\.merged\.(gene|transcript)_counts")
_LOCATION_STATISTICS = {"mean", "avg", "average", "median"}
_DISPERSION_STATISTICS = {"sem", "std", "stdev", "stderr"}
# These count only next to a location statistic: SD may also be a medium or short days.
_AMBIGUOUS_DISPERSION_STATISTICS = {"sd", "se", "cv", "var"}
# Column names of DESeq2, edgeR and limma.
_TEST_STATISTICS = {"stat", "F", "LR", "t", "B"}
_POSSIBLE_SAMPLE_NAME = re.compile(
    r"c(on)?t(ro?)?l|mock|untreat|uninf|unstim|naive|basal|baseline|before|after|input|veh|dmso|sham"
    r"|initial|final|overnight|zero|\b(pre|post|wt|ko|ref|ut|nt|o n|on|adult)\b|\d"
)


def assign_column_roles(table: RawTable, options: ReadOptions) -> None:
    """Set the id and sample columns of `table`, unless its format has defined them."""
    if options.id or table.id is None:
        id_column = find_id_column(table, options)
        if id_column and not options.id:
            id_column = _prefer_unique_ids(table, id_column)
        table.id = id_column
        is_guessed = (
            id_column
            and id_column.name
            and not options.id
            and not is_annotation_name(id_column.name)
        )
        if id_column and is_guessed and is_numeric_column(table, id_column):
            table.add_warning(
                f'{table.name}: the numbers under "{id_column.name}" are read as gene ids.'
            )
    _check_workbook_ids(table)
    if not table.samples:
        non_samples = {
            table.id,
            *_find_row_number_columns(table),
            *_find_test_statistic_columns(table),
        }
        candidates = [
            column
            for column in table.columns
            if column not in non_samples and not is_annotation_name(column.name)
        ]
        if options.quantity:
            candidates = _filter_by_quantity(table, candidates, options.quantity)
        numeric = {column for column in candidates if is_numeric_column(table, column)}
        # A text column named like the samples is an invalid sample, not an annotation.
        templates = {
            mask_numbers(column.name) for column in numeric if "#" in mask_numbers(column.name)
        }
        for column in candidates:
            if column in numeric or mask_numbers(column.name) in templates:
                table.parse_sample(column)
        # Fold changes are annotations, unless there are no other samples.
        fold_changes = [column for column in table.columns if column.name in FOLD_CHANGE]
        if len(fold_changes) > len(table.samples) == 0:
            for column in fold_changes:
                table.parse_sample(column)
    for column in table.samples:
        if not column.name and not column.error:
            row = int(np.argmax(column.to_strings() != ""))
            column.error = (
                f"{table.format_location(row)} has a value in a column with no name. "
                "Name the column in the header, or remove the extra values."
            )
    if not table.samples:
        raise InputError(
            f"{table.name} has no column of numbers that could be a sample, among "
            f"{format_names(table.names)}. Check that it is the table of expression values."
        )
    if table.id is None:
        table.add_warning(f"{table.name} has no column of ids, so its rows are numbered from 1.")
    else:
        _check_concatenated_tables(table, table.id)


def find_id_column(
    table: RawTable, options: ReadOptions, candidates: list[Column] | None = None
) -> Column | None:
    """Return the first column if it can be ids, else the best match by name or content."""
    if options.id:
        column = table.columns[find_name_index(options.id, table.names, table.name, "--id")]
        column.values = None
        return column
    columns = [
        column
        for column in candidates or table.columns
        if column.values is None and column.name not in ANNOTATION
    ]
    if not columns:
        return None
    first = columns[0]
    if first is table.columns[0] and first.name in ID and any(map(format_cell, first.cells)):
        return first
    text_columns = [column for column in columns if not is_numeric_column(table, column)]
    known_columns = [
        column
        for pattern in (ID, NAME)
        for column in columns
        if column.name in pattern and any(column.to_strings())
    ]
    ids = first.to_strings()
    are_integers = all(map(str.isdigit, filter(None, ids)))
    if not first.name:
        # Row names are ids, unless they are the default index of a data frame.
        is_row_index = are_integers and ids[:2].tolist() in (["0", "1"], ["1", "2"])
        alternatives = (
            (known_columns or text_columns)
            if is_row_index
            else [column for column in known_columns if are_integers and column.name in ID]
        )
        return (alternatives or [first])[0]
    if first is table.columns[0] and first in known_columns:
        return first
    if known_columns or text_columns:
        return (known_columns or text_columns)[0]
    is_named_like_others = (
        sum(mask_numbers(column.name) == mask_numbers(first.name) for column in columns) > 1
    )
    if is_named_like_others or find_time_tokens(first.name) or first.name.isdigit():
        return None
    is_numeric = all(is_number_like(cell) for cell in set(ids) - table.number_format.missing)
    return first if not is_numeric or (are_integers and _resemble_numeric_ids(ids)) else None


def _prefer_unique_ids(table: RawTable, id_column: Column) -> Column:
    """Return a column that identifies the rows if `id_column` only classifies them."""
    row_count = len(id_column.cells)
    # Symbols repeat where a gene has several probes, so a column named as ids may repeat more.
    min_fraction = 0.1 if id_column.name in ID or id_column.name in NAME else 0.9
    distinct_count = len(pd.unique(id_column.cells))
    if distinct_count > max(min_fraction * row_count, 1) or row_count == 1:
        return id_column
    for column in table.columns:
        if column.values is not None or column.name in ANNOTATION:
            continue
        if is_annotation_name(column.name) or not is_numeric_column(table, column):
            count = len(pd.unique(column.cells))
            if count == row_count > distinct_count or count >= max(
                0.9 * row_count, 2 * distinct_count
            ):
                table.add_note(
                    f'{table.name}: the ids are "{column.name}", because "{id_column.name}" '
                    "repeats (--id)."
                )
                return column
    return id_column


def is_numeric_column(table: RawTable, column: Column) -> bool:
    """Return whether at least half of the distinct non-missing cells are number-like.

    Counting distinct cells keeps a sample with many ``n.d.`` cells numeric.
    """
    if column.cells.dtype != object:
        return True
    step = len(column.cells) // 2000 + 1
    for cells in (column.cells[::step], column.cells):
        distinct = {format_cell(cell) for cell in cells} - table.number_format.missing
        if len(distinct) > 3:
            break
    return 2 * sum(map(is_number_like, distinct)) >= len(distinct)


def select_samples(table: RawTable, options: ReadOptions) -> None:
    """Apply --annotation and --columns, and reclassify empty samples as annotations."""
    for name in options.annotation:
        table.columns[find_name_index(name, table.names, table.name, "--annotation")].values = None
    if options.columns:
        samples, kept = table.samples, set()
        for pattern in options.columns:
            matching = [column for column in samples if _matches_pattern(column.name, pattern)]
            if not matching:
                raise InputError(
                    f'{table.name} has no sample matching "{pattern}" for --columns. '
                    f"Its samples are {format_names(column.name for column in samples)}."
                )
            kept.update(matching)
        table.drop_columns([column for column in samples if column not in kept])
    _reclassify_quality_columns(table)
    empty = [column for column in table.samples if column.is_empty_sample()]
    if len(empty) == len(table.samples):
        raise InputError(f"{table.name} contains no values: every sample is empty or excluded.")
    if empty:
        for column in empty:
            column.values = None
        names = format_names(column.name for column in empty)
        table.add_warning(f"{table.name}: columns with no values are not read as samples: {names}.")


def infer_value_hint(table: RawTable) -> None:
    """Set `table.value_hint` from the file name and headers, and drop one that values refute."""
    if table.value_hint is None:
        shared_words = set.intersection(
            *(set(normalise_name(column.name).split()) for column in table.samples)
        )
        is_count_table = bool(
            _MERGED_COUNTS_FILE.search(table.name)
            or (not shared_words.isdisjoint({"count", "counts"}))
            or {"Geneid", "Chr", "Strand", "Length"} <= set(table.names)
        )
        if is_count_table and not any(word in NORMALISED for word in shared_words):
            table.value_hint = "counts"
    # A table that was transformed after export keeps its headers.
    if table.value_hint in ("counts", "intensities") and not has_linear_range(table):
        table.value_hint = None


def has_linear_range(table: RawTable) -> bool:
    """Return whether the values are non-negative, and some exceed the range of logarithms."""
    step = len(table.line_numbers) // 2000 + 1
    values = np.array([column.values[::step] for column in table.samples])  # type: ignore[index]
    return bool((values > _MAX_LOG_VALUE).any() and not (values < 0).any())


def drop_ignored_samples(
    table: RawTable, options: ReadOptions, metadata_names: Collection[str] = ()
) -> ReadOptions:
    """Drop the samples that --ignore names; return `options` with its remaining values."""
    ignored: set[Column] = set()
    unmatched = []
    for value in options.ignore:
        for name in [value] if value in (*metadata_names, *table.names) else value.split(","):
            matches = {
                column
                for column in table.samples
                if name in (column.name, column.metadata.get("title"))
            }
            matches = matches or {
                column for column in table.samples if _matches_pattern(column.name, name)
            }
            if matches and normalise_name(name) not in map(normalise_name, metadata_names):
                ignored |= matches
            else:
                unmatched.append(name)
    if len(ignored) == len(table.samples):
        raise InputError(f"--ignore excludes every sample of {table.name}. Pass fewer names.")
    if ignored:
        names = format_names((column.name for column in table.samples if column in ignored), 12)
        table.add_note(f"{table.name}: excluded by --ignore: {names}.")
        table.drop_columns(ignored)
    return replace(options, ignore=tuple(unmatched))


def reclassify_non_sample_columns(table: RawTable) -> None:
    """Reclassify numeric columns that are not samples as annotations, when there is no sheet.

    An example is ``tm_score`` among samples named by time. A column that may be a control, or whose
    distribution resembles that of a sample, remains a sample.
    """
    _reclassify_statistics(table)
    _reclassify_normalised_copies(table)
    samples = table.samples
    timed_samples = {
        column
        for column in samples
        if column.metadata or find_time_tokens(column.name) or re.search(r"\d", column.name)
    }
    if len(timed_samples) == len(samples) or 3 * len(timed_samples) < 2 * len(samples):
        return
    sample_words = {
        word
        for column in timed_samples
        for word in re.findall(r"[^\W\d]+", normalise_name(column.name))
    }
    name_counts = Counter(column.name for column in samples)
    non_sample_columns = [
        column
        for column in samples
        if column not in timed_samples
        and name_counts[column.name] == 1
        and len(column.name) > 1
        and sample_words.isdisjoint(normalise_name(column.name).split())
        and not _POSSIBLE_SAMPLE_NAME.search(normalise_name(column.name))
        and not _has_similar_quartiles(column, timed_samples)
    ]
    _reclassify_as_annotations(
        table, non_sample_columns, "because their names differ from the sample names"
    )


def _reclassify_as_annotations(table: RawTable, columns: list[Column], reason: str) -> None:
    for column in columns:
        column.values = None
    if columns:
        table.add_warning(
            f"{table.name}: read as annotations, {reason}: "
            f"{format_names(column.name for column in columns)}. A sample sheet can list them as "
            "samples."
        )


def _reclassify_quality_columns(table: RawTable) -> None:
    """Reclassify per-sample p-values, status codes and scores, such as ``6h_bh`` next to ``6h``.

    P and BH may also label samples, so the values must agree with the name.
    """
    words = {
        column: set(re.findall(r"[^\W\d]+", normalise_name(column.name)))
        for column in table.samples
    }

    def is_probability(values: Any) -> bool:
        return not ((values < 0) | (values > 1)).any()

    def is_code(values: Any) -> bool:
        return not (values % 1 > 0).any() and len(pd.unique(values)) <= _MAX_STATUS_CODE_COUNT

    for marker_words, has_expected_values in (
        (_PROBABILITY_WORDS, is_probability),
        (_STATUS_WORDS, is_code),
        (_SCORE_WORDS, None),
    ):
        marked = [
            column
            for column in table.samples
            if words[column] & marker_words and "z" not in words[column]
        ]
        others = [column for column in table.samples if column not in marked] if marked else []
        if has_expected_values:
            # If the other columns have such values too, the values are no evidence.
            others = [column for column in others if not has_expected_values(column.values)]
            marked = [column for column in marked if has_expected_values(column.values)]
        if marked and len(others) > 1:
            for column in marked:
                column.values = None
            table.add_note(
                f"{table.name}: read as annotations, because they are p-values, codes or scores: "
                f"{format_names(column.name for column in marked)}."
            )


def _reclassify_statistics(table: RawTable) -> None:
    """Reclassify columns such as ``2h_mean`` and ``2h_sd`` next to ``2h_1`` and ``2h_2``."""
    words = {column: set(normalise_name(column.name).split()) for column in table.samples}
    location_columns = [column for column in words if words[column] & _LOCATION_STATISTICS]
    dispersion_words = (
        _DISPERSION_STATISTICS | _AMBIGUOUS_DISPERSION_STATISTICS
        if location_columns
        else _DISPERSION_STATISTICS
    )
    dispersion_columns = [column for column in words if words[column] & dispersion_words]
    derived = (
        location_columns + dispersion_columns
        if len({*location_columns, *dispersion_columns}) < len(words)
        else dispersion_columns
    )
    if 0 < len(derived) < len(words):
        _reclassify_as_annotations(table, derived, "because they are summary statistics")


def _reclassify_normalised_copies(table: RawTable) -> None:
    """Reclassify columns such as TPM if each sample also has counts, which determine the noise."""
    copies = [
        column
        for column in table.samples
        if any(word in NORMALISED for word in normalise_name(column.name).split())
    ]
    other_values = [column.values for column in table.samples if column not in copies]
    if (
        copies
        and other_values
        and len(copies) % len(other_values) == 0
        and not (np.mod(np.array(other_values), 1) > 0).any()
    ):
        _reclassify_as_annotations(table, copies, "because the table also has counts")


def _has_similar_quartiles(column: Column, samples: Collection[Column]) -> bool:
    """Return whether both quartiles of `column` are within IQR / 4 of those of some sample."""
    if len(column.cells) < _MIN_ROWS_FOR_QUARTILES or column.error:
        return False
    step = len(column.cells) // 2000 + 1
    values = pd.DataFrame([member.values[::step] for member in (column, *samples)]).T  # type: ignore[index]
    quartiles = values.quantile([0.25, 0.75]).to_numpy()
    column_quartiles, sample_quartiles = quartiles[:, :1], quartiles[:, 1:]
    return bool(
        (abs(column_quartiles - sample_quartiles) <= np.diff(sample_quartiles, axis=0) / 4)
        .all(axis=0)
        .any()
    )


def _filter_by_quantity(table: RawTable, columns: list[Column], quantity: str) -> list[Column]:
    """Return the columns whose names contain `quantity`, as ``6h_TPM`` contains TPM."""
    if matches := [column for column in columns if contains_words(column.name, quantity)]:
        return matches
    raise InputError(
        f'{table.name} has no column of "{quantity}" for --quantity, among '
        f"{format_names(table.names)}."
    )


def _find_row_number_columns(table: RawTable) -> list[Column]:
    """Return the index columns that round trips through R or pandas add, such as X or ``...1``."""
    before_id = table.columns[: table.columns.index(table.id) if table.id else 0]
    named = [
        column
        for column in before_id
        if re.fullmatch(r"(X(\.\d)?|\.\.\.\d|Unnamed: [\d.]+)?", column.name)
    ]
    return named + [column for column in table.columns[:1] if not column.name]


def _find_test_statistic_columns(table: RawTable) -> list[Column]:
    """Return the columns of test statistics, such as ``F_6h`` and ``B_6h`` next to ``padj_6h``.

    F and B are sample labels if M or A, respectively, also occurs. ``t_6h`` is a sample if there is
    also a ``t_0h`` without a p-value.
    """
    words_by_column = {column: set(re.findall(r"[^\W_]+", column.name)) for column in table.columns}
    p_value_words = [words for column, words in words_by_column.items() if column.name in P_VALUE]
    statistics = _TEST_STATISTICS - {
        statistic
        for peer, statistic in ("AB", "MF")
        if any(peer in words for words in words_by_column.values())
    }
    tested = {
        column
        for column, words in words_by_column.items()
        if any(words - statistics < test_words for test_words in p_value_words)
    }
    statistics -= {
        word
        for column, words in words_by_column.items()
        if column not in tested and len(words) > 1
        for word in words
    }
    return [
        column
        for column, words in words_by_column.items()
        if words & statistics and column in tested
    ]


def _check_concatenated_tables(table: RawTable, id_column: Column) -> None:
    """Raise InputError for side-by-side tables with different ids, or for a repeated header."""
    for column in table.columns:
        is_second_id = column is not id_column and column.name == id_column.name != ""
        if is_second_id and (differs := column.to_strings() != id_column.to_strings()).any():
            raise InputError(
                f"{table.format_location(int(differs.argmax()))} has two different ids under "
                f'"{id_column.name}". Save each table as a separate file, and pass them all.'
            )
    last_sample = table.samples[-1]
    for row in np.flatnonzero(id_column.cells == id_column.name).tolist() if id_column.name else ():
        if format_cell(last_sample.cells[row]) == last_sample.name:
            raise InputError(f"{table.format_location(row)} repeats the header. Remove it.")


def _resemble_numeric_ids(ids: np.ndarray) -> bool:
    """Return whether integers resemble ids rather than counts, which repeat and are often 0."""
    return 10 * len(set(ids)) >= 9 * len(ids) and "0" not in ids[1:]


def _matches_pattern(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name.casefold(), pattern.casefold())


def _check_workbook_ids(table: RawTable) -> None:
    """Reject uncalculated ids, and format those that Excel made dates (SEPT8) as ``8-Sep``."""
    if table.id is None or table.row_noun != "row":
        return
    cells = table.id.cells
    if UNCALCULATED_FORMULA in cells.tolist():
        raise InputError(f"{table.name}, among the ids: {UNCALCULATED_MESSAGE}")
    if date_rows := [row for row, cell in enumerate(cells) if isinstance(cell, date)]:
        table.id.cells = cells = cells.copy()
        cells[date_rows] = [f"{cells[row].day}-{cells[row]:%b}" for row in date_rows]
        table.add_warning(
            f"{table.name}: ids that a spreadsheet converted to dates are read as displayed: "
            f"{format_names(cells[date_rows])}."
        )
