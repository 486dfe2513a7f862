"""Read GEO series matrix and SOFT files, with their sample metadata."""

import re
from collections.abc import Iterator

from genecourse.errors import InputError
from genecourse.readers.cells import Grid
from genecourse.readers.headers import extract_table
from genecourse.readers.options import ReadOptions
from genecourse.readers.raw_table import RawTable, join_tables


def read_series_matrix(grid: Grid, options: ReadOptions) -> RawTable:
    """Read a series matrix, with the title and characteristics of each sample as metadata."""
    table_ranges = [
        rows for section_type, rows in _iterate_sections(grid) if section_type == "table"
    ]
    metadata_rows = [
        grid.get_row(index) for index in range(table_ranges[0].start if table_ranges else len(grid))
    ]
    if not table_ranges or len(table_ranges[0]) < 2:
        raise _build_no_values_error(
            grid,
            [row[1] for row in metadata_rows if row[0] == "!Series_supplementary_file" and row[1:]],
        )
    table = _read_table(grid, table_ranges[0], options)
    table.set_samples(samples := table.columns[1:])
    for key, *labels in metadata_rows:
        for column, label in zip(samples, labels, strict=False):
            _add_metadata(column.metadata, key, label)
    return table


def read_soft(grid: Grid, options: ReadOptions) -> RawTable:
    """Read a SOFT file: a data set (one table, with subsets) or a series (one table per sample)."""
    metadata: dict[str, dict[str, str]] = {}
    tables, supplementary_urls = [], []
    entity = accession = ""
    subset: dict[str, str] = {}
    for section_type, rows in _iterate_sections(grid):
        if section_type == "table" and entity in ("^DATASET", "^SAMPLE") and len(rows) > 1:
            table = _read_table(grid, rows, options)
            if entity == "^SAMPLE":
                table.columns[1:] = [column for column in table.columns if column.name == "VALUE"]
                table.columns[-1].name = accession
            table.set_samples(
                [column for column in table.columns[1:] if re.fullmatch(r"GSM\d+", column.name)]
            )
            tables.append(table)
        elif section_type == "line":
            key, _, value = (
                part.strip() for part in _get_stripped_line(grid, rows.start).partition("=")
            )
            if key.startswith("^"):
                entity, accession, subset = key, value, {}
            elif title := re.match(r"Value for (GSM\d+): (.*?)(; src:|$)", value):
                metadata.setdefault(title[1], {})["title"] = title[2]
            elif entity == "^SAMPLE":
                _add_metadata(metadata.setdefault(accession, {}), key, value)
            elif key == "!Series_supplementary_file":
                supplementary_urls.append(value)
            elif key in ("!subset_description", "!subset_sample_id", "!subset_type"):
                subset[key] = value
                for sample in subset["!subset_sample_id"].split(",") if len(subset) == 3 else ():
                    sample_metadata = metadata.setdefault(sample.strip(), {})
                    sample_metadata[subset["!subset_type"]] = subset["!subset_description"]
    if not tables:
        raise _build_no_values_error(grid, supplementary_urls)
    table = join_tables(tables) if len(tables) > 1 else tables[0]
    table.name = grid.name
    for column in table.samples:
        column.metadata = metadata.get(column.name, {})
    return table


def _get_stripped_line(grid: Grid, index: int) -> str:
    return grid.get_line(index).strip('"\t ')


def _iterate_sections(grid: Grid) -> Iterator[tuple[str, range]]:
    """Yield ("line", rows) for each metadata line and ("table", rows) for each delimited table."""
    table_start = None
    for index in range(len(grid)):
        line = _get_stripped_line(grid, index)
        if line.startswith("!") and re.match(r"!\w+_table_begin", line):
            table_start = index + 1
        elif table_start is None:
            yield "line", range(index, index + 1)
        elif line.startswith("!") and re.match(r"!\w+_table_end", line):
            yield "table", range(table_start, index)
            table_start = None
    if table_start is not None:
        raise InputError(
            f"{grid.name} is truncated: its table has no end marker. Download it again."
        )


def _read_table(grid: Grid, rows: range, options: ReadOptions) -> RawTable:
    return extract_table(grid, grid.get_row(rows.start), rows[1:], options)


def _add_metadata(metadata: dict[str, str], key: str, label: str) -> None:
    """Store the title or a "name: value" characteristic in `metadata`. Ignore other keys."""
    if key == "!Sample_title":
        metadata["title"] = label
    elif key == "!Sample_characteristics_ch1" and ":" in label:
        name, _, value = label.partition(":")
        metadata[name.strip()] = value.strip()


def _build_no_values_error(grid: Grid, supplementary_urls: list[str]) -> InputError:
    url_lines = "".join(f"\n  {url}" for url in supplementary_urls[:10])
    return InputError(
        f"{grid.name} has sample metadata but no values. GEO stores the counts of a sequencing "
        "series in its supplementary files, listed at the bottom of the series page. Download the "
        f"count table and pass that{':' if url_lines else '.'}{url_lines}"
    )
