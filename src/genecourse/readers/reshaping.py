"""Reshape long and transposed tables to genes × samples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from genecourse.arrays import Ints
from genecourse.errors import InputError
from genecourse.readers import files
from genecourse.readers.cells import is_number_like
from genecourse.readers.column_roles import find_id_column, is_numeric_column
from genecourse.readers.labels import (
    ANNOTATION,
    ID,
    MELTED,
    NAME,
    OTHER_ID,
    REPLICATE,
    SAMPLE,
    SUBJECT,
    TECHNICAL,
    TIME,
    VALUE,
    find_name_index,
    get_value_hint,
    is_annotation_name,
    is_design_column_name,
    is_replicate_label,
    mask_numbers,
    normalise_name,
)
from genecourse.readers.options import ReadOptions
from genecourse.readers.raw_table import Column, RawTable, count_previous_occurrences
from genecourse.readers.times import find_time_tokens
from genecourse.text import format_names

_MIN_GENE_COUNT = 3


class SampleSheetError(InputError):
    """A sample sheet was passed instead of an expression table."""


def reshape_table(table: RawTable, options: ReadOptions) -> RawTable:
    """Return `table` with one row per gene, pivoting or transposing it if necessary."""
    if table.samples:
        return table
    option_values = (
        options.time,
        options.replicate,
        options.technical,
        *options.condition,
        *options.batch,
        *options.covariate,
    )
    requested_names = {normalise_name(name) for name in option_values if name}
    design_columns = [
        column
        for column in table.columns
        if is_design_column_name(column.name)
        or column.name in TECHNICAL
        or normalise_name(column.name) in requested_names
    ]
    if options.transpose:
        return transpose_table(table, design_columns)
    other_columns = [column for column in table.columns if column not in design_columns]
    sample_key_columns = [
        column
        for column in design_columns
        if column.name in TIME
        or column.name in SAMPLE
        or normalise_name(column.name) in requested_names
    ]
    if not sample_key_columns:
        if not design_columns and (pair := _find_crossed_pair(table, options)):
            gene_column, sample_column = pair
            sample_column.name = "sample"
            gene_codes = _factorize_columns([gene_column])
            return _pivot_long_table(table, gene_column, gene_codes, [sample_column], options)
        return _pivot_if_crossed(table, design_columns, options)
    if _is_corner_header_label(table, design_columns):
        return table
    id_column = find_id_column(table, options, other_columns) if other_columns else None
    if id_column is not None and not options.id and id_column.name not in ID:
        id_column = _find_gene_column(table, id_column, other_columns, sample_key_columns)
    if id_column is not None:
        gene_codes = _factorize_columns([id_column])
        if 3 * (gene_codes.max() + 1) <= 2 * len(gene_codes):
            return _pivot_long_table(table, id_column, gene_codes, design_columns, options)
    lacks_ids = not id_column or (
        is_numeric_column(table, id_column) and not is_annotation_name(id_column.name)
    )
    if not options.id and (lacks_ids or table.columns[0].name in SAMPLE):
        if sum(is_numeric_column(table, column) for column in other_columns) < _MIN_GENE_COUNT:
            raise SampleSheetError(
                f"{table.name} is a sample sheet of {len(table.line_numbers):,} samples, with the "
                f"columns {format_names(table.names, 12)}. Pass it after the table of values, with "
                "--samples."
            )
        raise InputError(
            f'{table.name} has a column "{sample_key_columns[0].name}", so its rows appear to be '
            "samples. If so, pass --transpose; if they are genes, name their column with --id."
        )
    return table


def _find_gene_column(
    table: RawTable, default: Column, candidates: list[Column], sample_keys: list[Column]
) -> Column:
    """Return the text column of a long table that has the most labels that occur in many samples.

    A column whose every label has one time identifies the samples, not the genes.
    """
    label_counts = {}
    for column in candidates:
        if column is default or (
            column.name not in ANNOTATION
            and (is_annotation_name(column.name) or not is_numeric_column(table, column))
        ):
            codes = _factorize_columns([column])
            if column is default and codes.max() + 1 == len(codes) and column.name:
                return default
            if not all(_is_constant_within(key, codes) for key in sample_keys):
                label_counts[column] = codes.max() + 1
    if default in label_counts and default.name in NAME and label_counts[default] > 1:
        return default
    return max(label_counts, key=label_counts.__getitem__, default=default)


def _find_crossed_pair(table: RawTable, options: ReadOptions) -> tuple[Column, Column] | None:
    """Return the gene and sample columns of a long table that has two keys and one value."""
    if len(table.columns) != 3 or any(column.name in MELTED for column in table.columns):
        return None
    keys = [
        column
        for column in table.columns
        if is_annotation_name(column.name) or not is_numeric_column(table, column)
    ]
    if len(keys) != 2:
        return None
    row_count = len(table.line_numbers)
    first_count, second_count = (len(pd.unique(column.cells)) for column in keys)
    if not (
        min(first_count, second_count) > 1
        and 2 * first_count * second_count <= 3 * row_count
        and _factorize_columns(keys).max() + 1 == row_count
    ):
        return None
    if options.id:
        genes = [column for column in keys if column is find_id_column(table, options)]
    else:
        genes = [column for column in keys if column.name in ID or column.name in NAME]
    if len(genes) != 1:
        raise InputError(
            f'{table.name} has a row per "{keys[0].name}" and "{keys[1].name}". Name the one that '
            "holds the genes with --id; the other holds the samples."
        )
    return genes[0], keys[1 - keys.index(genes[0])]


def _pivot_if_crossed(
    table: RawTable, design_columns: list[Column], options: ReadOptions
) -> RawTable:
    """Pivot `table` if its rows cross genes with another key; otherwise return it unchanged.

    This covers a row per gene and replicate with a column per time, and the output of `melt` and
    `pivot_longer`.
    """
    melted_columns = [column for column in table.columns if column.name in MELTED]
    if not any(column.name in VALUE for column in table.columns):
        melted_columns = []
    keys = melted_columns[-1:] or design_columns
    other_columns = [column for column in table.columns if column not in keys]
    if (
        not keys
        or len(other_columns) < 2
        or (id_column := find_id_column(table, options, other_columns)) is None
    ):
        return table
    gene_codes = _factorize_columns([id_column])
    keys = [column for column in keys if not _is_constant_within(column, gene_codes)]
    if not keys:
        return table
    cell_count = (gene_codes.max() + 1) * (_factorize_columns(keys).max() + 1)
    if 2 * cell_count > 3 * len(gene_codes):
        return table
    if melted_columns:
        keys[0].name = "sample"
    return _pivot_long_table(table, id_column, gene_codes, keys, options)


def _is_corner_header_label(table: RawTable, design_columns: list[Column]) -> bool:
    """Return whether the first cell labels the header row, as in ``time,0,5,10``."""
    corner, *others = table.columns
    if design_columns != [corner] or all(
        is_number_like(cell) or find_time_tokens(cell) for cell in corner.to_strings()
    ):
        return False
    allows_unitless = corner.name in TIME
    has_time = [
        find_time_tokens(column.name) or (allows_unitless and is_number_like(column.name))
        for column in others
    ]
    return 2 * sum(map(bool, has_time)) > len(others) > 1


def _factorize_columns(columns: Sequence[Column]) -> Ints:
    """Return a 0-based code for each row's combination of cells, in order of first occurrence."""
    combined = np.zeros(len(columns[0].cells), dtype=np.int64)
    for column in columns:
        codes, cells = pd.factorize(column.cells, use_na_sentinel=False)
        codes = pd.factorize(Column("", cells).to_strings())[0][codes]
        combined = pd.factorize(combined * len(cells) + codes)[0]
    return combined


def _find_first_rows(codes: Ints) -> Ints:
    return np.unique(codes, return_index=True)[1]


def _is_constant_within(column: Column, groups: Ints) -> bool:
    """Return whether `column` has a single value in each of `groups`."""
    codes = pd.factorize(column.cells, use_na_sentinel=False)[0]
    return bool((codes == codes[_find_first_rows(groups)][groups]).all())


def _pivot_long_table(
    table: RawTable, id_column: Column, gene_codes: Ints, keys: list[Column], options: ReadOptions
) -> RawTable:
    """Pivot a long table to one row per gene code and one column per combination of `keys`."""
    others = [
        column
        for column in table.columns
        if column is not id_column and column not in keys and column.name
    ]
    value_columns = _find_value_columns(table, others, gene_codes, options)
    others = [column for column in others if column not in value_columns]
    annotations = [column for column in others if _is_constant_within(column, gene_codes)]
    others = [column for column in others if column not in annotations]
    sample_codes = _factorize_columns(keys)
    # A report with one row per peptide repeats the protein's value on each row.
    cell_codes = pd.factorize(gene_codes * len(gene_codes) + sample_codes)[0]
    cell_sizes = np.bincount(cell_codes)
    has_repeated_values = cell_sizes.mean() > max(int(cell_sizes.min()), 1.5) and all(
        _is_constant_within(column, cell_codes) for column in value_columns
    )
    for column in [] if has_repeated_values else others:
        # A column that distinguishes otherwise duplicate rows is part of the design.
        pairs = gene_codes * len(gene_codes) + sample_codes
        if (
            pd.Index(pairs).has_duplicates
            and 2 * (_factorize_columns([column]).max() + 1) <= np.bincount(gene_codes).max()
        ):
            keys, sample_codes = [*keys, column], _factorize_columns([*keys, column])
    metadata_columns = keys + [
        column
        for column in others
        if column not in keys and _is_constant_within(column, sample_codes)
    ]
    copy_numbers = count_previous_occurrences(gene_codes * len(gene_codes) + sample_codes) * (
        not has_repeated_values
    )
    has_sample_key = any(
        column.name in pattern for column in keys for pattern in (SAMPLE, REPLICATE, SUBJECT)
    )
    if (
        not has_sample_key
        and 2 * len(np.unique(gene_codes[copy_numbers > 0])) > gene_codes.max() + 1
    ):
        # The duplicates are unlabelled replicates.
        sample_codes = pd.factorize(sample_codes * len(gene_codes) + copy_numbers)[0]
    elif copy_numbers.any():
        gene_codes = _separate_duplicates(table, id_column, gene_codes, copy_numbers)
    gene_rows, sample_rows = _find_first_rows(gene_codes), _find_first_rows(sample_codes)
    files.check_shape(table.name, len(gene_rows), len(sample_rows) * len(value_columns))
    columns = [Column(column.name, column.cells[gene_rows]) for column in (id_column, *annotations)]
    metadata = {
        column.name: Column("", column.cells[sample_rows]).to_strings()
        for column in metadata_columns
    }
    for column in keys:
        if column.name in TIME and (lacks_time := metadata[column.name] == "").any():
            raise InputError(
                f"{table.format_location(sample_rows[lacks_time.argmax()])} has no "
                f'"{column.name}". Enter a value, or remove the row.'
            )
    name_keys = [
        column.name
        for column in metadata_columns
        if (
            column.name in SAMPLE
            or (column.name in OTHER_ID and not is_design_column_name(column.name))
        )
        and len(set(metadata[column.name])) == len(sample_rows)
    ]
    name_keys = (
        name_keys[:1]
        or [column.name for column in keys if len(set(metadata[column.name])) > 1]
        or [keys[0].name]
    )
    for column in value_columns:
        table.parse_sample(column)
        values = np.full((len(sample_rows), len(gene_rows)), np.nan)
        values[sample_codes, gene_codes] = column.values
        for index, cells in enumerate(values):
            sample_metadata = {name: labels[index] for name, labels in metadata.items()}
            parts = [sample_metadata[name] for name in name_keys]
            if len(value_columns) > 1:
                sample_metadata["replicate" if is_replicate_label(column.name) else "title"] = (
                    column.name
                )
                parts.append(column.name)
            columns.append(Column("_".join(parts), cells, cells, column.error, sample_metadata))
    wide_table = replace(
        table,
        columns=columns,
        line_numbers=[table.line_numbers[row] for row in gene_rows],
        id=columns[0],
        value_hint=table.value_hint or get_value_hint(value_columns[0].name),
    )
    unused = [column.name for column in others if column not in metadata_columns]
    wide_table.add_note(
        f"{table.name} is a long table, with its values in "
        f"{format_names(column.name for column in value_columns)}."
        + f" Not used: {format_names(unused)}."
        * bool(unused)
    )
    is_present = np.zeros((len(sample_rows), len(gene_rows)), dtype=bool)
    is_present[sample_codes, gene_codes] = True
    if (is_incomplete := ~is_present.all(axis=0)).any():
        ids = format_names(columns[0].to_strings()[is_incomplete], 3)
        wide_table.add_warning(
            f"{table.name}: ids with no row for some samples get missing values: {ids}."
        )
    return wide_table


def _find_value_columns(
    table: RawTable, candidates: list[Column], gene_codes: Ints, options: ReadOptions
) -> list[Column]:
    """Return the columns of a long table that contain the expression values."""
    if options.quantity:
        return [
            table.columns[find_name_index(options.quantity, table.names, table.name, "--quantity")]
        ]
    numeric = [column for column in candidates if is_numeric_column(table, column)]
    varying = [column for column in numeric if not _is_constant_within(column, gene_codes)]
    numeric = varying or numeric
    numeric = [column for column in numeric if column.name in VALUE] or numeric
    if len(numeric) == 1 or (
        numeric and all(is_replicate_label(column.name) for column in numeric)
    ):
        return numeric
    are_times = all(
        find_time_tokens(column.name) or is_number_like(column.name) for column in numeric
    )
    if numeric and are_times and not any(column.name in TIME for column in table.columns):
        return numeric
    raise InputError(
        f"{table.name} is a long table, with a row per gene and sample. Name its column of values "
        "with --quantity, from "
        f"{format_names(column.name for column in numeric or candidates) or 'none'}."
    )


def _separate_duplicates(
    table: RawTable, id_column: Column, gene_codes: Ints, copy_numbers: Ints
) -> Ints:
    """Return new gene codes in which each complete set of rows of an id is a separate gene.

    An id with only some rows duplicated raises InputError.
    """
    new_codes = pd.factorize(gene_codes * len(gene_codes) + copy_numbers)[0]
    sizes = np.bincount(new_codes)[new_codes]
    if (is_incomplete := sizes < sizes[_find_first_rows(gene_codes)][gene_codes]).any():
        row = int(is_incomplete.argmax())
        raise InputError(
            f'{table.format_location(row)} gives "{id_column.to_strings()[row]}" a second value in '
            "one "
            "sample. Remove one, or add a column that distinguishes them."
        )
    return new_codes


def has_row_labels(table: RawTable) -> bool:
    """Return whether the first column of a table with samples in rows names them, or is a gene."""
    first, last = table.columns[0], table.columns[-1]
    if not first.name or is_annotation_name(first.name) or not is_numeric_column(table, first):
        return True
    numbers, last_numbers = (
        table.number_format.parse_column(column.cells)[0] for column in (first, last)
    )
    # Sample numbers are distinct integers. Among counts, only their order distinguishes them.
    return bool(
        (numbers % 1 == 0).all()
        and len(np.unique(numbers)) == len(numbers)
        and mask_numbers(first.name) != mask_numbers(last.name)
        and ((np.diff(numbers) > 0).all() or (last_numbers % 1 > 0).any())
    )


def transpose_table(table: RawTable, design_columns: list[Column]) -> RawTable:
    """Convert rows to samples, and the design and text columns to sample metadata."""
    first = table.columns[0]
    if first not in design_columns and not has_row_labels(table):
        names = [f"sample{number}" for number in range(1, len(first.cells) + 1)]
        first = Column("", np.array(names, dtype=object))
        table.columns.insert(0, first)
    metadata_columns = [
        column
        for column in table.columns
        if column is first or column in design_columns or not is_numeric_column(table, column)
    ]
    gene_columns = [column for column in table.columns if column not in metadata_columns]
    if not gene_columns:
        raise InputError(f"{table.name} has no columns of numbers to read as genes.")
    for column in gene_columns:
        table.parse_sample(column)
    error = next((column.error for column in gene_columns if column.error), "")
    values = np.array([column.values for column in gene_columns]).T
    metadata = {column.name: column.to_strings() for column in metadata_columns}
    name_column = next((column for column in metadata_columns if column.name in SAMPLE), first)
    columns = [Column("gene", np.array([column.name for column in gene_columns], dtype=object))]
    for index, (name, cells) in enumerate(zip(name_column.to_strings(), values, strict=True)):
        columns.append(
            Column(
                name, cells, cells, error, {key: metadata[key][index] for key in metadata if key}
            )
        )
    return replace(
        table, columns=columns, line_numbers=range(1, len(gene_columns) + 1), id=columns[0]
    )
