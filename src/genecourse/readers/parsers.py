"""Parse delimited text and workbooks (xlsx, xls, ods) into grids."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Buffer, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, cast

import numpy as np
import pandas as pd

from genecourse.errors import InputError, TooLargeError
from genecourse.readers import files
from genecourse.readers.cells import UNCALCULATED_FORMULA, Grid, NumberFormat, format_cell
from genecourse.readers.labels import find_name_index
from genecourse.readers.options import ReadOptions
from genecourse.runtime.resources import map_in_parallel, split_range

# pandas has a fixed cost per column and chunk, so wide tables need a minimum chunk length.
_CELLS_PER_CHUNK = 400_000
_MIN_ROWS_PER_CHUNK = 5000

_WORKSHEET_CELL_BYTES = 80
_ROW_NUMBER = re.compile(rb'<row [^>]*?\br="(\d+)"')
_DISTANT_COLUMN = re.compile(rb' r="([A-Z]{2,})')
_NONEMPTY_CELL_TAG = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')
_ODS_ROW_REPEAT = re.compile(rb'[^>]*number-rows-repeated="(\d+)"')
_ODS_COLUMN_REPEAT = re.compile(rb'number-columns-repeated="(\d+)"')
_FORMULA_TAG_TEMPLATE = (
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v>%s</v>)?</c>'
)


class TextGrid(Grid):
    """Delimited text, stored as byte ranges of UTF-8 `content` with LF line endings.

    Single rows are parsed with `csv`, and whole columns with pandas.
    """

    row_noun = "line"

    def __init__(self, name: str, content: bytes, separator: str | None = None) -> None:
        self.name = name
        self._quoting: Any = csv.QUOTE_MINIMAL
        csv.field_size_limit(max(csv.field_size_limit(), files.MAX_LINE_LENGTH))
        self._index_lines(content)
        indices = range(len(self))
        sampled_indices = [*indices[:20], *indices[20 :: len(indices) // 30 + 1]]
        self.separator = separator or _detect_separator(map(self.get_line, sampled_indices))
        if self.separator == " ":
            self._index_lines(b"\n".join(map(bytes.strip, content.split(b"\n"))))
        if b'"' in content:
            self._join_quoted_lines()
        self._drop_blank_lines()

    def get_line(self, index: int) -> str:
        return self._content[self._starts[index] : self._stops[index]].decode()

    def get_row(self, index: int) -> list[str]:
        return list(map(str.strip, next(self._create_reader([self.get_line(index)]))))

    def count_cells(self, index: int) -> int:
        if '"' in (line := self.get_line(index)) or self.separator == " ":
            return len(next(self._create_reader([line])))
        return line.count(self.separator) + 1

    def read_columns(
        self, rows: range, width: int, text_indices: Collection[int], number_format: NumberFormat
    ) -> list[np.ndarray]:
        files.check_shape(self.name, len(rows), width)
        unconverted = text_indices if number_format.decimal else range(width)
        numeric_indices = [index for index in range(width) if index not in unconverted]
        # A first line of full width makes pandas pad shorter rows and reject longer ones.
        first_line = self.separator.join("0" * width).encode()

        def parse_chunk(span: tuple[int, int]) -> list[np.ndarray]:
            content = b"\n".join([first_line, *self._slice_content(rows[slice(*span)])])
            # Each missing-value string slows pandas, so try the observed ones first.
            for missing in (number_format.observed_missing | {""}, number_format.missing):
                frame = pd.read_csv(
                    io.BytesIO(content),
                    sep=self.separator,
                    quoting=self._quoting,
                    skipinitialspace=b" " in content,
                    skip_blank_lines=False,
                    header=None,
                    decimal=number_format.decimal or ".",
                    dtype=dict.fromkeys(unconverted, object),
                    keep_default_na=False,
                    na_values=cast(Any, dict.fromkeys(numeric_indices, missing)),
                    low_memory=False,
                )
                columns = [column.to_numpy()[1:] for _, column in frame.items()]
                if all(columns[index].dtype != object for index in numeric_indices):
                    break
            return columns

        chunk_length = max(_CELLS_PER_CHUNK // width, _MIN_ROWS_PER_CHUNK)
        try:
            chunks = map_in_parallel(parse_chunk, split_range(len(rows), chunk_length))
        except pd.errors.ParserError as error:
            if (max_width := max(map(self.count_cells, rows))) <= width:
                raise InputError(f"{self.name} cannot be read ({error}). Save it again.") from None
            return self.read_columns(rows, max_width, text_indices, number_format)
        return [
            np.concatenate(
                column_chunks,
                dtype=float
                if all(chunk.dtype.kind in "fiu" for chunk in column_chunks)
                else object,
            )
            for column_chunks in zip(*chunks, strict=True)
        ]

    def read_categories(self, width: int, indices: Collection[int]) -> list[pd.Categorical]:
        files.check_shape(self.name, len(self), len(indices))
        lines: list[Buffer] = [
            self.separator.join(map(str, range(width))).encode(),
            *self._slice_content(range(len(self))),
        ]
        frame = pd.read_csv(
            io.BytesIO(b"\n".join(lines)),
            sep=self.separator,
            quoting=self._quoting,
            header=0,
            usecols=list(indices),
            index_col=False,
            dtype=object,
            na_filter=False,
        )
        return [pd.Categorical.from_codes(*pd.factorize(column)) for _, column in frame.items()]

    def _create_reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=self._quoting,
            skipinitialspace=True,
            strict=strict,
        )

    def _slice_content(self, rows: range) -> list[memoryview]:
        """Return the bytes of `rows`, as contiguous ranges that exclude blank lines."""
        starts, stops = self._starts[rows.start : rows.stop], self._stops[rows.start : rows.stop]
        is_break = starts[1:] > stops[:-1] + 1
        ranges = zip(starts[np.r_[True, is_break]], stops[np.r_[is_break, True]], strict=True)
        return [memoryview(self._content)[start:stop] for start, stop in ranges]

    def _index_lines(self, content: bytes) -> None:
        self._content, self._bytes = content, np.frombuffer(content, dtype=np.uint8)
        is_newline = self._bytes == ord("\n")
        files.check_shape(self.name, int(np.count_nonzero(is_newline)), 1)
        self._stops = np.r_[np.flatnonzero(is_newline), len(content)]
        self._starts = np.r_[0, self._stops[:-1] + 1]
        self.line_numbers = np.arange(1, len(self._stops) + 1)
        max_length = (self._stops - self._starts).max()
        files.check_limit(self.name, max_length, files.MAX_LINE_LENGTH, "characters in a line")
        self._select_rows(self._starts < self._stops)

    def _select_rows(self, rows: np.ndarray) -> None:
        self._starts, self._stops = self._starts[rows], self._stops[rows]
        self.line_numbers = self.line_numbers[rows]

    def _drop_blank_lines(self) -> None:
        """Drop blank lines, decoding only those whose first, middle and last bytes are blank."""
        blank_characters = self.separator + ' \t"\xa0\x1a'
        probes = self._bytes.take(
            [self._starts, (self._starts + self._stops) // 2, self._stops - 1]
        )
        has_blank_probes = np.isin(probes, list(blank_characters.encode())).all(axis=0)
        candidates = np.flatnonzero(has_blank_probes).tolist()
        is_nonblank = np.ones(len(self), dtype=bool)
        is_nonblank[candidates] = [
            bool(self.get_line(index).lstrip(blank_characters)) for index in candidates
        ]
        self._select_rows(is_nonblank)

    def _join_quoted_lines(self) -> None:
        """Join the lines that a quoted cell spans into one row."""
        quote_offsets = np.flatnonzero(self._bytes == ord('"'))
        if not (np.searchsorted(quote_offsets, self._stops) % 2).any():
            return
        reader = self._create_reader(
            (self.get_line(index) + "\n" for index in range(len(self))), strict=True
        )
        row_boundaries = [0]
        try:
            for cells in reader:
                end_indices = {row_boundaries[-1], reader.line_num - 1}
                is_complete_row = (
                    self.get_line(index).count(self.separator) >= len(cells) - 1 > 0
                    for index in end_indices
                )
                if len(end_indices) > 1 and all(is_complete_row):
                    # Two unmatched quotes would merge the rows between them.
                    raise csv.Error
                row_boundaries.append(reader.line_num)
        except csv.Error:
            if self.separator != "\t":
                raise InputError(
                    f'{self.name}, line {self.line_numbers[row_boundaries[-1]]}: a quote (") opens '
                    "a cell and does not close it. Remove the quote, or save the table again from "
                    "a spreadsheet."
                ) from None
            # Most programs write tab-separated files without quoting.
            self._quoting = csv.QUOTE_NONE
            return
        first_indices, last_indices = (
            np.array(row_boundaries[:-1]),
            np.array(row_boundaries[1:]) - 1,
        )
        self._stops[first_indices] = self._stops[last_indices]
        self._select_rows(first_indices)


class WorksheetGrid(Grid):
    """One worksheet, stored as rows of equal length."""

    row_noun = "row"

    def __init__(self, name: str, rows: list[list[Any]]) -> None:
        self.name = name
        self.line_numbers = np.flatnonzero([row.count("") < len(row) for row in rows]) + 1
        self._rows = [rows[number - 1] for number in self.line_numbers]

    def get_row(self, index: int) -> list[str]:
        return [format_cell(cell) for cell in self._rows[index]]

    def count_cells(self, index: int) -> int:
        return len(self._rows[index])

    def read_columns(
        self, rows: range, width: int, text_indices: Collection[int], number_format: NumberFormat
    ) -> list[np.ndarray]:
        cells = np.full((max(width, self.count_cells(0)), len(rows)), "", dtype=object)
        cells[: self.count_cells(0)] = np.array(self._rows[rows.start : rows.stop], dtype=object).T
        return [
            column.astype(np.float64)
            if index not in text_indices and set(map(type, column)) <= {float, int}
            else column
            for index, column in enumerate(cells)
        ]


def iterate_grids(file: files.InputFile, options: ReadOptions) -> Iterator[Grid]:
    """Yield the grid of a text file, or one per requested (default: visible) worksheet."""
    if file.container_type == "text":
        yield TextGrid(file.name, file.to_utf8(options.encoding), options.separator)
        return
    import python_calamine as calamine

    try:
        has_formulas = _scan_worksheets(file)
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(file.content))
        names = workbook.sheet_names
        if options.sheet:
            names = list(
                dict.fromkeys(
                    _resolve_sheet_name(requested, names, file.name) for requested in options.sheet
                )
            )
        else:
            visible = calamine.SheetVisibleEnum.Visible
            names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
        for name in names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False)
            if has_formulas:
                _mark_uncalculated_formulas(file, workbook.sheet_names.index(name), rows)
            yield WorksheetGrid(f'{file.name}, sheet "{name}"', rows)
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{file.name} cannot be opened as a workbook ({error}). "
            "If it is a zip archive, extract it; otherwise save it again as xlsx or CSV."
        ) from None


def _detect_separator(lines: Iterable[str]) -> str:
    """Return the separator that splits the most lines into the same number of cells."""
    sample = [line for line in lines if line.strip() and line[0] not in "#!^"]
    if 2 * sum("\t" in line for line in sample) >= len(sample):
        return "\t"

    def count_consistent_lines(separator: str) -> int:
        rows = (csv.reader([line], delimiter=separator, skipinitialspace=True) for line in sample)
        widths = Counter(len(next(row)) for row in rows)
        del widths[1]
        if 2 * widths.total() < len(sample):
            return 0
        if separator == " ":
            # Penalise the space, which also occurs in titles and descriptions.
            return max(widths.values()) - 1
        return max(widths.values())

    best = max(";,| ", key=count_consistent_lines)
    return (
        best if count_consistent_lines(best) or not any("\t" in line for line in sample) else "\t"
    )


def _resolve_sheet_name(requested: str, names: list[str], file_name: str) -> str:
    """Return the worksheet that `requested` identifies, by name or 1-based number."""
    if requested not in names and requested in map(str, range(1, len(names) + 1)):
        return names[int(requested) - 1]
    return names[find_name_index(requested, names, file_name, "--sheet", "sheet")]


def _mark_uncalculated_formulas(
    file: files.InputFile, sheet_index: int, rows: list[list[Any]]
) -> None:
    """Replace formulas that have no cached result by `UNCALCULATED_FORMULA`, in place.

    Scripts write such formulas, which would otherwise be read as missing values or zeros.
    """
    with zipfile.ZipFile(io.BytesIO(file.content)) as archive, suppress(KeyError):
        xml = archive.read(f"xl/worksheets/sheet{sheet_index + 1}.xml")
        # XlsxWriter stores 0 as every result and requests recalculation on load.
        placeholder = b"0?" * (b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml"))
        for cell in re.finditer(_FORMULA_TAG_TEMPLATE % placeholder, xml) if b"</f>" in xml else ():
            row, column = _compute_dimensions([cell.groups()])
            rows += [[] for _ in range(row - len(rows))]
            rows[row - 1] += [""] * (column - len(rows[row - 1]))
            rows[row - 1][column - 1] = UNCALCULATED_FORMULA
    width = max(map(len, rows), default=0)
    for cells in rows:
        cells += [""] * (width - len(cells))


def _scan_worksheets(file: files.InputFile) -> bool:
    """Check the size of each worksheet of an xlsx or ods file; return whether any has formulas.

    A worksheet is loaded as a dense rectangle, so one distant cell can make it very large. The
    dimensions that a file declares are optional and include empty cells, so they are not used.
    """
    if not file.content.startswith(b"PK"):
        return False
    has_formulas = False
    extents: list[tuple[int, int, int]] = []
    with zipfile.ZipFile(io.BytesIO(file.content)) as archive:
        files.check_size(file.name, sum(member.file_size for member in archive.infolist()))
        for member in archive.namelist():
            if member == "content.xml":
                extents += map(_measure_ods_sheet, archive.read(member).split(b"</table:table>"))
            elif re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
                xml = archive.read(member)
                has_formulas |= b"</f>" in xml
                extents.append(_measure_xlsx_sheet(xml))
    for row_count, column_count, cell_count in extents:
        name = f"{file.name}, whose cells reach row {row_count:,} and column {column_count:,},"
        if row_count * column_count - cell_count > files.MAX_EMPTY_CELLS:
            raise TooLargeError(
                f"{name} exceeds the limit of {files.MAX_EMPTY_CELLS:,} empty cells in a "
                "worksheet. Delete the stray cells outside the table, or save the table as CSV."
            )
        files.check_shape(name, row_count, column_count, _WORKSHEET_CELL_BYTES)
    return has_formulas


def _measure_xlsx_sheet(xml: bytes) -> tuple[int, int, int]:
    """Return the last row, last column and number of non-empty cells; 0 for a small sheet."""
    max_row, max_column = _compute_dimensions(
        [(b"Z", row) for row in _ROW_NUMBER.findall(xml, xml.rfind(b"<row "))]
        + [(letters, b"0") for letters in set(_DISTANT_COLUMN.findall(xml))]
    )
    if max_row and max_row * max_column <= files.MAX_EMPTY_CELLS:
        return 0, 0, 0
    cells = (cell.groups() for cell in _NONEMPTY_CELL_TAG.finditer(xml))
    return *_compute_dimensions(cells), xml.count(b"c>")


def _measure_ods_sheet(xml: bytes) -> tuple[int, int, int]:
    """Return the last row, last column and number of non-empty cells. Tags may have a repeat."""
    row_number = last_row = last_column = 0
    for row in re.split(rb"<table:table-row\b(?!-)", xml)[1:]:
        row_number += int(repeat[1]) if (repeat := _ODS_ROW_REPEAT.match(row)) else 1
        if (offset := row.rfind(b"office:value-type")) >= 0:
            cells = row[: row.find(b">", offset)]
            width = cells.count(b"<table:table-cell") + cells.count(b"<table:covered-table-cell")
            width += sum(int(count) - 1 for count in _ODS_COLUMN_REPEAT.findall(cells))
            last_row, last_column = row_number, max(last_column, width)
    return last_row, last_column, xml.count(b"office:value-type")


def _compute_dimensions(cells: Iterable[tuple[bytes, ...]]) -> tuple[int, int]:
    """Return the maximum row and column numbers of `cells`, given as (letters, row) pairs."""
    row_count, last_column = 0, (0, b"")
    for letters, row in cells:
        row_count, last_column = max(row_count, int(row)), max(last_column, (len(letters), letters))
    return row_count, sum(
        (letter - 64) * 26**exponent for exponent, letter in enumerate(last_column[1][::-1])
    )
