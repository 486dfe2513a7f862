"""Read the inputs (files, data frames or AnnData) into one raw table."""

from pathlib import Path
from typing import Any

from genecourse.errors import InputError
from genecourse.readers import files, frames
from genecourse.readers.column_roles import assign_column_roles
from genecourse.readers.formats import read_format
from genecourse.readers.labels import (
    COMPUTED,
    REFERENCE,
    UNTREATED,
    VALUE,
    is_replicate_label,
    mask_numbers,
    normalise_name,
)
from genecourse.readers.options import ReadOptions
from genecourse.readers.parsers import iterate_grids
from genecourse.readers.quantifiers import ReadSummaryError, check_assembled_ids, sum_transcripts
from genecourse.readers.raw_table import RawTable, join_tables
from genecourse.readers.reshaping import reshape_table
from genecourse.readers.times import is_time_label
from genecourse.text import format_count, format_names


def read_inputs(inputs: list[Any], options: ReadOptions) -> RawTable:
    """Read `inputs` and join them by id, then apply --tx2gene."""
    tables, summary_errors = [], []
    for item in inputs:
        try:
            tables.append(read_input(item, options))
        except ReadSummaryError as error:
            summary_errors.append(error)
    if not tables:
        raise summary_errors[0]
    if len(tables) > 1:
        check_assembled_ids(tables)
    table = join_tables(tables) if len(tables) > 1 else tables[0]
    if summary_errors:
        table.add_note(
            f"Skipped {format_count(len(summary_errors), 'featureCounts .summary file')}."
        )
    if options.tx2gene:
        sum_transcripts(table, options.tx2gene)
    return table


def read_input(table: Any, options: ReadOptions) -> RawTable:
    """Read `table` with the reader for its container type, and assign the column roles."""
    if not frames.is_path(table):
        return _reshape_and_assign_roles(frames.convert_object(table, options), options)
    path = Path(table)
    if path.suffix in (".gtr", ".atr") and path.with_suffix(".cdt").exists():
        # TreeView stores the values of a tree in the .cdt file of the same name.
        table = path.with_suffix(".cdt")
    file = files.load_file(table)
    if file.container_type == "parquet":
        raw_table = _reshape_and_assign_roles(frames.read_parquet(file, options), options)
    elif file.container_type == "h5ad":
        raw_table = _reshape_and_assign_roles(frames.read_h5ad(file, options), options)
    else:
        raw_table = _read_text_or_workbook(file, options)
    raw_table.sources.append(file.source)
    return raw_table


def _reshape_and_assign_roles(table: RawTable, options: ReadOptions) -> RawTable:
    table = reshape_table(table, options)
    assign_column_roles(table, options)
    return table


def _read_text_or_workbook(file: files.InputFile, options: ReadOptions) -> RawTable:
    """Read a text file, or select and read the worksheets of a workbook.

    Worksheets are joined if --sheet names them or if they form one experiment. Otherwise the first
    table of values is read, skipping those under a quarter of the size of the largest.
    """
    tables, failures = [], []
    for grid in iterate_grids(file, options):
        try:
            tables.append(_reshape_and_assign_roles(read_format(grid, options), options))
        except InputError as error:
            if options.sheet:
                raise
            failures.append((len(grid), error))
    sizes = [len(table.line_numbers) * len(table.samples) for table in tables]
    # An error in the largest worksheet must not cause a fallback to a smaller one.
    failed_row_count, largest_error = max(
        failures, key=lambda failure: failure[0], default=(0, None)
    )
    if not tables or (
        largest_error and failed_row_count > max(len(table.line_numbers) for table in tables) + 1
    ):
        raise largest_error or InputError(
            f"{file.name} has no visible sheet. Name one with --sheet."
        )
    if not options.sheet:
        tables = [
            table for table, size in zip(tables, sizes, strict=True) if 4 * size >= max(sizes)
        ]
    sheet_names = [table.name.removeprefix(f"{file.name}, sheet ")[1:-1] for table in tables]
    if len(sheet_names) > 1 and (options.sheet or _is_single_experiment(sheet_names, tables)):
        # Headers that differ only in their numbers need the worksheet name as a prefix.
        joined = join_tables(
            tables,
            sheet_names,
            force_prefix=_have_same_header_templates(tables)
            and len(set(map(mask_numbers, sheet_names))) > 1,
        )
        joined.name = file.name
        joined.add_note(f"{file.name}: the sheets {format_names(sheet_names)} are joined by id.")
        return joined
    if other_sheets := format_names(sheet_names[1:]):
        example = " ".join(f'--sheet "{name}"' for name in sheet_names[:2])
        tables[0].add_warning(
            f"Read {tables[0].name}. To read {other_sheets} instead, pass --sheet; to join sheets, "
            f"name each, as in {example}."
        )
    return tables[0]


def _is_single_experiment(sheet_names: list[str], tables: list[RawTable]) -> bool:
    """Return whether the worksheets form one experiment.

    Rep1 and Rep2, 0h and 6h, or WT and KO do; Counts and TPM do not.
    """
    if all(is_replicate_label(name) or is_time_label(name) for name in sheet_names):
        return True
    has_control = any(name in REFERENCE or name in UNTREATED for name in sheet_names)
    names_quantity = any(
        word in VALUE or word in COMPUTED or word == "vs"
        for name in sheet_names
        for word in normalise_name(name).split()
    )
    return has_control and not names_quantity and _have_same_header_templates(tables)


def _have_same_header_templates(tables: list[RawTable]) -> bool:
    return (
        len({frozenset(mask_numbers(column.name) for column in table.samples) for table in tables})
        == 1
    )
