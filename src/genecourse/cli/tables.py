"""The `inspect` and `impute` commands, which operate on a table and need no time design."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from genecourse.cli.options import (
    FILE_TYPE,
    PATH_TYPE,
    POSITIVE_INTEGER,
    InputOptions,
    add_course_options,
    add_table_options,
    force_option,
    tables_argument,
    threads_option,
)
from genecourse.errors import InputError, OptionError
from genecourse.options import DEFAULT_IMPUTATION_METHOD, IMPUTATION_METHODS
from genecourse.runtime.atomic_write import OverwritePolicy, check_output
from genecourse.runtime.resources import thread_limit
from genecourse.text import format_count, format_names

if TYPE_CHECKING:
    import pandas as pd

    from genecourse.data.design import Design
    from genecourse.data.table import Table
    from genecourse.readers.raw_table import Column

logger = logging.getLogger(__name__)

_MAX_PRINTED_SAMPLES = 200
_MAX_PRINTED_COLUMNS = 6
_MAX_CELL_WIDTH = 40


@click.command("inspect", short_help="Show how files are parsed, and their missing values.")
@tables_argument
@click.option(
    "--write-samples",
    "sample_sheet_path",
    metavar="FILE",
    type=FILE_TYPE,
    help="Write the inferred design, even if incomplete, as an editable sample sheet.",
)
@force_option
@add_course_options
def run_inspect_command(
    tables: tuple[Path, ...], sample_sheet_path: Path | None, force: bool, inputs: InputOptions
) -> None:
    """Show how the files are parsed, and summarise their missing values. No time design is needed.

    \b
    Examples:
      genecourse inspect counts.tsv
      genecourse inspect counts.csv --samples samples.csv
      genecourse inspect counts.csv --write-samples samples.csv
    """
    from genecourse.imputation.overview import overview
    from genecourse.readers.api import AmbiguousDesignError, build_time_course, read_raw_table
    from genecourse.readers.options import ReadOptions
    from genecourse.writers.tables import write_frame

    options = ReadOptions.from_keywords(**inputs.read_options)
    try:
        raw_table = read_raw_table(tables, options)
    except InputError as error:
        click.echo(_describe_auxiliary_file(tables, error))
        return
    try:
        course = build_time_course(raw_table, inputs.sample_sheet, options)
    except AmbiguousDesignError as error:
        table, sample_sheet = raw_table.build_table(), error.sheet
        design_lines = [
            "No time course: " + error.cause.removeprefix(f"{raw_table.name}: "),
            "To cluster, pass a sample sheet with --samples; --write-samples FILE creates one.",
        ]
    else:
        table, sample_sheet = course.table, _build_sample_sheet(course.design, raw_table.samples)
        design_lines = [f"Design: {course.design.describe()}"]
        if not (course.design.time_unit or course.design.time_labels):
            design_lines.append("The times have no unit; to label the figures, pass --time-unit.")
    table_lines = _describe_table(raw_table.name, table)
    click.echo(
        "\n".join([*table_lines, "", *design_lines, *_format_sample_sheet(sample_sheet), ""])
    )
    click.echo(overview(table).describe())
    if hint := _format_zeros_hint(table):
        click.echo(hint)
    if sample_sheet_path:
        overwrite = OverwritePolicy.from_force(force)
        check_output(sample_sheet_path, overwrite=overwrite, inputs=[*tables, inputs.sample_sheet])
        write_frame(sample_sheet, sample_sheet_path, overwrite=overwrite)
        click.echo(f"Wrote {sample_sheet_path}. Edit it, then pass it with --samples.", err=True)


def _describe_auxiliary_file(paths: tuple[Path, ...], error: InputError) -> str:
    """Describe a sample sheet or a gene set file. For any other input, raise `error`."""
    from genecourse.readers.gene_sets import is_gene_set_file, read_gene_sets
    from genecourse.readers.reshaping import SampleSheetError

    if len(paths) == 1 and isinstance(error, SampleSheetError):
        return str(error)
    if len(paths) > 1 or not paths[0].is_file() or not is_gene_set_file(paths[0]):
        raise error
    gene_sets = read_gene_sets(paths[0])
    genes = frozenset().union(*(gene_set.genes for gene_set in gene_sets))
    return f"{paths[0]}: {len(gene_sets):,} gene sets of {len(genes):,} genes, for --gene-sets."


def _describe_table(name: str, table: Table) -> list[str]:
    """Return lines that summarise the shape, ids, annotations and value range of `table`."""
    import numpy as np

    gene_ids, values = table.genes, table.values
    id_column = f" ({gene_ids.name})" if gene_ids.name else ""
    id_line = f"Ids{id_column}: {format_names(gene_ids[:3])}, ..."
    if duplicate_count := int(gene_ids[gene_ids != ""].duplicated().sum()):
        id_line += f"; {duplicate_count:,} are duplicates and remain separate rows"
    if empty_count := int((gene_ids == "").sum()):
        id_line += f"; {empty_count:,} are empty"
    lines = [f"{name}: {len(gene_ids):,} genes × {len(table.samples)} samples", id_line]
    if len(table.annotations.columns):
        lines.append(f"Annotations: {format_names(table.annotations.columns, 12)}")
    minimum, maximum = np.nanmin(values), np.nanmax(values)
    if (np.floor(values) < values).any():
        lines.append(f"Values: from {minimum:,.6g} to {maximum:,.6g}")
    else:
        lines.append(f"Values: integers from {minimum:,.0f} to {maximum:,.0f}")
    return lines


def _build_sample_sheet(design: Design, columns: list[Column]) -> pd.DataFrame:
    """Return a sample sheet that reads back as `design`, with a row per technical replicate."""
    sheet = design.to_frame()
    labels = design.time_labels
    sheet["time"] = [labels.get(time, f"{time:.12g}{design.time_unit}") for time in design.times]
    if any(column.merged_names for column in columns):
        sheet = sheet.loc[
            sheet.index.repeat([1 + len(column.merged_names) for column in columns])
        ].copy()
        sheet["sample"] = [
            name for column in columns for name in (column.name, *column.merged_names)
        ]
        sheet["technical"] = (sheet.groupby(level=0).cumcount() + 1).astype(str).tolist()
    return sheet


def _format_sample_sheet(sheet: pd.DataFrame) -> list[str]:
    """Return the first rows and non-empty columns of `sheet` as aligned lines."""
    head = sheet.head(_MAX_PRINTED_SAMPLES)
    columns = [[str(name), *map(str, cells)] for name, cells in head.items() if any(cells)]
    columns = columns[:_MAX_PRINTED_COLUMNS]
    columns[1:] = [list(map(_truncate_cell, column)) for column in columns[1:]]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    lines = ["  " + "  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    if omitted_count := len(sheet) - len(head):
        lines.append(f"  and {omitted_count:,} more")
    return lines


def _truncate_cell(cell: str) -> str:
    return cell if len(cell) <= _MAX_CELL_WIDTH else cell[: _MAX_CELL_WIDTH - 3] + "..."


def _format_zeros_hint(table: Table) -> str | None:
    """Return a hint if `cluster` would treat the zeros in `table` as missing values."""
    import numpy as np

    from genecourse.preprocessing.value_types import detect_value_type, has_placeholder_zeros

    zero_count = int(np.count_nonzero(table.values == 0))
    if not zero_count or not has_placeholder_zeros(
        table.values, detect_value_type(table.values, table.samples)
    ):
        return None
    return (
        f"The table has {format_count(zero_count, 'zero')} far below all other values. genecourse "
        "cluster treats such zeros as missing values; to do the same here, pass --na 0."
    )


@click.command("impute", short_help="Impute the missing values of a table.")
@click.argument("table_path", metavar="TABLE", type=PATH_TYPE)
@click.option(
    "-o",
    "--output",
    "output_path",
    type=FILE_TYPE,
    help="Output table: .tsv, .csv, .xlsx or .parquet.",
)
@click.option(
    "--method",
    type=click.Choice(IMPUTATION_METHODS),
    default=DEFAULT_IMPUTATION_METHOD,
    show_default=True,
    help="Imputation method.",
)
@click.option("--compare", is_flag=True, help="Score every method on held-out observed values.")
@click.option(
    "--cells", "cells_path", type=FILE_TYPE, help="Also write the imputed cells and their errors."
)
@click.option(
    "-k",
    "--k",
    type=POSITIVE_INTEGER,
    metavar="N",
    help="knn: number of neighbours. Default: tuned on the table.",
)
@click.option("--weighted/--unweighted", default=None, help="knn: weight by 1/distance (default).")
@click.option("--rank", type=POSITIVE_INTEGER, metavar="N", help="svd, bpca: number of components.")
@click.option(
    "--censored/--not-censored",
    default=None,
    help="mixture: treat all missing values, or none, as below a detection limit. Default: "
    "estimated for each value.",
)
@click.option(
    "--log/--no-log",
    default=None,
    help="Impute on a log scale. Default: only for mixture, on intensities and counts.",
)
@force_option
@threads_option
@add_table_options
def run_impute_command(
    table_path: Path,
    output_path: Path | None,
    method: str,
    compare: bool,
    cells_path: Path | None,
    force: bool,
    threads: int | None,
    inputs: InputOptions,
    **options: Any,
) -> None:
    """Impute the missing values of a table. No time design is needed.

    \b
    Examples:
      genecourse impute proteins.tsv -o imputed.tsv
      genecourse impute ratios.csv -o imputed.csv --method knn -k 15
      genecourse impute ratios.csv --compare

    Ids, annotations, observed values and the order of rows and columns are unchanged.
    """
    if not output_path and (cells_path or not compare):
        raise OptionError("Specify the output table with -o FILE, or use --compare alone.")

    from genecourse.imputation.comparison import compare_imputers
    from genecourse.imputation.imputer import ImputationOptions

    if output_path:
        ImputationOptions(method, **options)  # Validate the options before reading the table.
    overwrite = OverwritePolicy.from_force(force)
    check_output(output_path, cells_path, overwrite=overwrite, inputs=[table_path])
    with thread_limit(threads):
        table = inputs.read_table(table_path)
        if hint := _format_zeros_hint(table):
            logger.warning(hint)
        if compare:
            compare_options = {name: value for name, value in options.items() if name != "censored"}
            click.echo(compare_imputers(table, **compare_options).describe())
        if output_path:
            _impute_and_write(table, method, options, output_path, cells_path, overwrite)


def _impute_and_write(
    table: Table,
    method: str,
    options: dict[str, Any],
    output_path: Path,
    cells_path: Path | None,
    overwrite: OverwritePolicy,
) -> None:
    from genecourse.imputation.api import complete
    from genecourse.writers.tables import write_frame, write_table

    completion = complete(table, method, **options)
    for note in completion.notes:
        logger.info(note)
    write_table(replace(table, values=completion.values), output_path, overwrite=overwrite)
    if cells_path:
        write_frame(completion.tabulate_cells(table), cells_path, overwrite=overwrite)
    if value_count := int(completion.filled.sum()):
        gene_count = int(completion.filled.any(axis=1).sum())
        click.echo(
            f"Imputed {format_count(value_count, 'missing value')} in "
            f"{format_count(gene_count, 'gene')} with {method}."
        )
    else:
        click.echo("There were no missing values to impute.")
    click.echo(f"Wrote {output_path} and {cells_path}" if cells_path else f"Wrote {output_path}")
