"""Locate the header and body of a grid, and split it into named columns."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from genecourse.arrays import Ints
from genecourse.errors import InputError
from genecourse.readers import files
from genecourse.readers.cells import Grid, NumberFormat, is_number_like, list_missing_values
from genecourse.readers.labels import (
    FOLD_CHANGE,
    ID,
    NAME,
    is_annotation_name,
    is_design_column_name,
    normalise_name,
)
from genecourse.readers.options import ReadOptions
from genecourse.readers.raw_table import Column, RawTable
from genecourse.text import format_names

_MAX_TITLE_ROWS = 1000
_PREVIEW_CELL_COUNT = 3000
_MISSING_VALUES = list_missing_values(ReadOptions())


class _BodyPreview:
    """Evenly spaced rows of the table body, from which column types are inferred.

    Attributes
    ----------
    rows, columns : list
        The sampled cells, by row and by column.
    nonempty_indices, numeric_indices, text_indices : list of int
        Columns with any content, with at least half numbers, and with a majority of text.
    """

    def __init__(self, grid: Grid, rows: range, options: ReadOptions) -> None:
        if not rows:
            raise InputError(f"{grid.name} has a header but no rows under it. Export it again.")
        files.check_limit(grid.name, len(grid.get_row(rows[-1])), files.MAX_COLUMNS, "columns")
        row_count = max(_PREVIEW_CELL_COUNT // len(grid.get_row(rows[len(rows) // 2])), 20)
        self.rows = [grid.get_row(index) for index in rows[:: len(rows) // row_count + 1]]
        self.columns = list(zip_longest(*self.rows, fillvalue=""))
        files.check_limit(grid.name, len(self.columns), files.MAX_COLUMNS, "columns")
        missing = list_missing_values(options)
        self.nonempty_indices = [index for index, cells in enumerate(self.columns) if any(cells)]
        self.numeric_indices: list[int] = []
        self.text_indices: list[int] = []
        for index, cells in enumerate(self.columns):
            if observed := [cell for cell in cells if cell not in missing]:
                is_numeric = 2 * sum(map(is_number_like, observed)) >= len(observed)
                (self.numeric_indices if is_numeric else self.text_indices).append(index)


def read_grid(grid: Grid, options: ReadOptions, *, as_text: bool = False) -> RawTable:
    """Read a generic table, whose header may follow a title, span rows or lack its first cell.

    With `as_text`, as for a sample sheet, the header is one row and no cell is parsed as a number.
    """
    stop = len(grid)
    while stop and _is_comment_row(grid.get_row(stop - 1)):
        stop -= 1
    if not stop:
        raise InputError(f"{grid.name} contains no table. Check that it is the correct file.")
    body = _BodyPreview(grid, range(min(stop // 2, _MAX_TITLE_ROWS), stop), options)
    header_index = _find_header(grid, body, stop)
    header, start = grid.get_row(header_index), header_index + 1
    body = _BodyPreview(grid, range(start, stop), options)
    if not as_text and _is_data_row(header, body):
        header, start = _create_default_header(grid, header_index, body), header_index
    elif _lacks_first_cell(header, body):
        header = ["", *header]
    elif not as_text:
        header, header_index, start = _merge_header_rows(grid, header_index, stop, body, options)
    table = extract_table(grid, header, range(start, stop), options, as_text=as_text)
    if start - header_index > 1:
        table.add_note(
            f"{grid.name}: "
            f"{_format_line_numbers(grid.row_noun, grid.line_numbers[header_index:start])} are the "
            "header."
        )
    for skipped, side in ((range(header_index), "above"), (range(stop, len(grid)), "below")):
        if skipped:
            location = _format_line_numbers(
                grid.row_noun, [grid.line_numbers[index] for index in skipped]
            )
            text = format_names([" ".join(grid.get_row(skipped[0])).strip()])
            table.add_note(f"{grid.name}: skipped {location} {side} the table ({text}).")
    return table


def extract_table(
    grid: Grid, header: list[str], rows: range, options: ReadOptions, *, as_text: bool = False
) -> RawTable:
    """Split `rows` of `grid` into columns named by `header`.

    Short rows are padded with missing values. A row with extra values raises InputError.
    """
    body = _BodyPreview(grid, rows, options)
    requested_names = {normalise_name(name) for name in (options.id, *options.annotation) if name}
    text_indices = {
        index
        for index, name in enumerate(header)
        if as_text
        or normalise_name(name) in requested_names
        or (is_annotation_name(name) and name not in FOLD_CHANGE)
    }
    numeric_cells = (
        cell
        for index in body.numeric_indices
        if index not in text_indices
        for cell in body.columns[index]
    )
    number_format = NumberFormat.from_cells(numeric_cells, options)
    cells = grid.read_columns(
        rows,
        max(len(header), len(body.columns)),
        {0, *text_indices, *body.text_indices},
        number_format,
    )
    names = header + [""] * (len(cells) - len(header))
    columns = list(map(Column, names, cells, strict=True))
    table = RawTable(
        grid.name, columns, number_format, grid.line_numbers[rows.start : rows.stop], grid.row_noun
    )
    unnamed_masks = {column: ~column.get_blank_mask() for column in columns if not column.name}
    for column in columns[len(header) :]:
        if unnamed_masks[column].any():
            row = int(unnamed_masks[column].argmax())
            raise InputError(
                f"{table.format_location(row)} has {grid.count_cells(rows[row])} cells, but the "
                f"header has {len(header)}. Remove the extra values, or put quotes around text "
                "that contains the separator."
            )
    table.drop_columns(
        [column for column, is_nonblank in unnamed_masks.items() if not is_nonblank.any()]
    )
    header_width = _count_header_cells(header)
    blank_ended_rows = np.flatnonzero(columns[header_width - 1].get_blank_mask()).tolist()
    if short_rows := [
        row for row in blank_ended_rows if grid.count_cells(rows[row]) < header_width
    ]:
        if grid.separator == " ":
            raise InputError(
                f"{table.format_location(short_rows[0])} has "
                f"{grid.count_cells(rows[short_rows[0]])} cells, but the header has "
                f"{header_width}, and with spaces as separators the missing cells cannot be "
                "located. Save the table with tabs."
            )
        location = _format_line_numbers(
            grid.row_noun, [table.line_numbers[row] for row in short_rows]
        )
        verb = "ends early, so its" if len(short_rows) == 1 else "end early, so their"
        table.add_warning(f"{grid.name}: {location} {verb} last cells are read as missing.")
    return table


def _format_line_numbers(row_noun: str, numbers: Sequence[int] | Ints) -> str:
    formatted = format_names(numbers).replace('"', "")
    return f"{row_noun}{'s' * (len(numbers) > 1)} {formatted}"


def _count_nonempty(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _count_header_cells(header: list[str]) -> int:
    """Return the length of `header` without its trailing empty cells."""
    return max((index + 1 for index, name in enumerate(header) if name), default=0)


def _is_comment_row(row: list[str]) -> bool:
    """Return whether `row` is a footnote or comment, as opposed to a gene id without values."""
    return _count_nonempty(row) <= 1 and (
        row[0].startswith(("#", "```", "*")) or row[0].count(" ") > 1
    )


def _is_known_column_name(cell: str) -> bool:
    return cell in ID or cell in NAME or is_design_column_name(cell)


def _is_header_row(row: list[str]) -> bool:
    """Return whether `row` consists of column names.

    A known column name alone is insufficient, because SET, rep and spoT are also genes.
    """
    if numbers := [cell for cell in row if is_number_like(cell)]:
        return _is_known_column_name(row[0]) and _is_time_sequence(numbers)
    return any(map(_is_known_column_name, row)) and any(
        cell not in _MISSING_VALUES for cell in row[1:]
    )


def _find_header(grid: Grid, body: _BodyPreview, stop: int) -> int:
    """Return the index of the first row that spans the table, or of a wider header after it."""
    width = len(body.nonempty_indices)
    if width < 2 and any(
        _count_nonempty(grid.get_row(index)) > 2 for index in range(min(stop, 20))
    ):
        raise InputError(f"{grid.name} contains no values under its header. Export it again.")
    if width < 2:
        raise InputError(
            f"{grid.name} has only one column, {format_names(grid.get_row(0)[:1])}. A table needs "
            "ids and values; if it has both, specify the field separator with --separator, or "
            "split them with a spreadsheet's Text to Columns."
        )
    header_index = None
    for index in range(min(stop, _MAX_TITLE_ROWS)):
        row = grid.get_row(index)
        nonempty_count = _count_nonempty(row)
        if row[0].startswith("#") and (
            nonempty_count != width or grid.get_row(min(index + 1, stop - 1))[0][:1] == "#"
        ):
            continue
        has_empty_corner = width == 2 and nonempty_count == 1 and len(row) > 1 and not row[0]
        if 2 * nonempty_count <= width and not has_empty_corner:
            continue
        if header_index is None:
            header_index = index
        elif _is_header_row(row) or (
            (row[0] in ID or row[0] in NAME)
            and _count_nonempty(grid.get_row(header_index)) < width - 1
        ):
            return index
        if nonempty_count + (not row[0]) >= width or index > header_index + 20:
            break
    if header_index is None:
        # With sparse columns, every row can be less than half full.
        return max(range(min(stop, 20)), key=lambda index: _count_nonempty(grid.get_row(index)))
    return header_index


def _is_data_row(header: list[str], body: _BodyPreview) -> bool:
    """Return whether the presumed `header` is a row of values rather than of unitless times."""
    cells = [
        header[index] for index in body.numeric_indices if index < len(header) and header[index]
    ]
    if not cells or not all(map(is_number_like, cells)) or any(map(_is_known_column_name, header)):
        return False
    if not header[0] or _lacks_first_cell(header, body):
        return False
    resembles_ids = any(cell[:2] == header[0][:2] for cell in body.columns[0])
    return len(cells) == 1 or resembles_ids or not _is_time_sequence(cells)


def _is_time_sequence(cells: list[str]) -> bool:
    """Return whether `cells` are multiples of 0.25 whose distinct values are increasing."""
    try:
        numbers = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return False
    distinct = list(dict.fromkeys(numbers))
    return (
        len(distinct) > 1
        and distinct == sorted(distinct)
        and all(4 * number % 1 == 0 for number in numbers)
    )


def _create_default_header(grid: Grid, first_index: int, body: _BodyPreview) -> list[str]:
    """Name the columns of a headerless file of ids and counts, as written by htseq-count.

    The sample is later named after the file. Any other headerless table raises InputError.
    """
    if len(body.nonempty_indices) == 2:
        return [
            "gene"
            if index == body.nonempty_indices[0]
            else "count" * (index in body.nonempty_indices)
            for index in range(body.nonempty_indices[1] + 1)
        ]
    raise InputError(
        f"{grid.name}, {grid.row_noun} {grid.line_numbers[first_index]} contains values instead of "
        'column names. Add a header; if this is the header, name its id column "gene".'
    )


def _lacks_first_cell(header: list[str], body: _BodyPreview) -> bool:
    """Return whether `header` omits the name of the id column.

    R omits it, and a spreadsheet then pads such a header at the end.
    """
    header_width = _count_header_cells(header)
    if not header[0] or not body.nonempty_indices or header_width != body.nonempty_indices[-1]:
        return False
    modal_width = Counter(map(len, body.rows)).most_common(1)[0][0]
    if modal_width <= header_width:
        return False
    if 3 * _count_nonempty(body.columns[header_width]) <= len(body.rows):
        return False
    if (
        _is_known_column_name(header[0])
        and 0 not in body.numeric_indices
        and 1 in body.numeric_indices
    ):
        return header[0] not in ID and header[0] not in NAME and len(header) < modal_width
    return len(header) < modal_width or (
        header_width in body.numeric_indices and not _is_known_column_name(header[0])
    )


def _merge_header_rows(
    grid: Grid, header_index: int, stop: int, body: _BodyPreview, options: ReadOptions
) -> tuple[list[str], int, int]:
    """Merge the header with adjacent rows of groups or units: ``WT`` above ``2h`` is ``WT 2h``.

    Returns the column names, the index of the first header row and that of the first body row.
    """
    header = grid.get_row(header_index)
    numeric_indices = [
        column_index
        for column_index in body.numeric_indices
        if column_index >= len(header) or not is_annotation_name(header[column_index])
    ]

    def get_sample_cells(index: int) -> list[str]:
        row = grid.get_row(index)
        return [
            row[column_index]
            if column_index < len(row) and normalise_name(row[column_index])
            else ""
            for column_index in numeric_indices
        ]

    def is_header_continuation(index: int) -> bool:
        cells, label = get_sample_cells(index), grid.get_row(index)[0]
        words = [cell for cell in cells if cell not in missing]
        if index + 1 == stop:
            return False
        if not words:
            # Dashes instead of units, or the row in which pandas writes the index name.
            has_dashes = not normalise_name(label) and "-" in grid.get_row(index)
            return not any(cells) and (has_dashes or (label in ID and index > header_index + 1))
        if not any(map(is_number_like, words)):
            has_known_label = _is_known_column_name(label) or normalise_name(label)[:4] == "unit"
            return (
                has_known_label
                or not normalise_name(label)
                or (not header[0] and len(set(words)) > 1)
            )
        has_repeats = len(set(get_sample_cells(header_index))) < len(numeric_indices)
        has_merged_cells = not label and not all(get_sample_cells(header_index))
        return has_repeats and (has_merged_cells or _is_header_row(grid.get_row(index)))

    missing = list_missing_values(options)
    header_start, body_start = header_index, header_index + 1
    while body_start < stop and is_header_continuation(body_start):
        body_start += 1
    while (
        header_start and grid.line_numbers[header_start] - grid.line_numbers[header_start - 1] == 1
    ):
        above = header_start - 1
        if _count_nonempty(get_sample_cells(above)) < 2 or grid.get_row(above)[0].startswith("#"):
            break
        header_start -= 1
    if body_start - header_start == 1:
        return header, header_index, body_start
    header_rows = [grid.get_row(index) for index in range(header_index, body_start)]
    names = [
        next((cell for cell in (*filter(_is_known_column_name, cells), *cells) if cell), "")
        for cells in zip_longest(*header_rows, fillvalue="")
    ]
    levels = []
    for index in range(header_start, body_start):
        cells, label = get_sample_cells(index), grid.get_row(index)[0]
        for column_index in range(1, len(cells)):
            # Forward-fill merged cells.
            cells[column_index] = cells[column_index] or cells[column_index - 1] * (
                index < body_start - 1
            )
        if len(set(cells)) > 1:
            prefix = f"{label} " * is_design_column_name(label)
            levels.append([prefix * is_number_like(cell) + cell for cell in cells])
    names += [""] * (max(numeric_indices, default=0) + 1 - len(names))
    for column_index, parts in zip(numeric_indices, zip(*levels, strict=True), strict=False):
        names[column_index] = " ".join(filter(None, parts))
    return names, header_start, body_start
