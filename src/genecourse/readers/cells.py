"""Grids of unparsed cells, and the conversion of cells to numbers and text."""

import functools
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from datetime import datetime, time, timedelta
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from genecourse.arrays import Floats, Ints
from genecourse.readers.options import ReadOptions

# Placeholder for a workbook formula that has no cached result.
UNCALCULATED_FORMULA = "#FORMULA"
UNCALCULATED_MESSAGE = (
    "a formula has no saved result. Open the workbook in a spreadsheet and save it."
)

_MISSING_VALUES = (
    *("", "NA", "N/A", "N.A.", "NaN", "-NaN", "<NA>", "null", "None", "missing", "Filtered"),
    *("-", "--", "–", "—", ".", "?", "#N/A", "#NUM!", "#DIV/0!", "#VALUE!"),
    # What qPCR instruments write for a well that did not amplify.
    *("Undetermined", "No Ct", "No Cq"),
    # The same error values in German, French, Spanish, Italian and Dutch Excel.
    *("#NV", "#ZAHL!", "#WERT!", "#NOMBRE!", "#VALEUR!", "#N/D", "#¡NUM!", "#¡DIV/0!", "#¡VALOR!"),
    *("#VALORE!", "#N/B", "#GETAL!", "#DEEL/0!", "#WAARDE!"),
)
_COMMON_SENTINELS = (-999, -9999, -99999)
_ORIGINAL_FILE_HINT = "Use the file as it was before a spreadsheet opened it."
_SPREADSHEET_DATE = re.compile(
    r"\d{4}-\d\d-\d\d|\d\d?(\. ?|-)[A-Z][a-zä]{2}|[A-Z][a-zä]{2}[ -]\d\d"
)
# Deliberately permissive: a column of "<0.5" or "(1.2)" is a sample with invalid cells, not an
# annotation.
_NUMBER_LIKE = re.compile(
    r"[<>~≤≥(\s]*[-+−–]?([.,]?\d[\d.,'’\s]*([eE][-+−]?\d+)?|inf(inity)?)[%)*-]?", re.IGNORECASE
)
_DIGIT_GROUP_SPACING = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))")
_OTHER_SEPARATOR = {".": ",", ",": "."}
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# Both are keyed by the decimal separator.
_GROUPED_NUMBER = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{thousands}\d{{3}})+(\{decimal}\d*)?")
    for decimal, thousands in _OTHER_SEPARATOR.items()
}
_DECIMAL_NUMBER = {
    decimal: re.compile(rf"[-+]?\d*\{decimal}\d+([eE][-+]?\d+)?") for decimal in _OTHER_SEPARATOR
}


class NumberFormat(NamedTuple):
    """The number format of one file.

    Attributes
    ----------
    missing : frozenset of str
        Cell contents that denote a missing value.
    decimal : str
        Decimal separator. Empty if it is ambiguous, as in a file that has only ``1,234``.
    has_thousands_separator : bool
        Whether the other one of "." and "," is known to separate thousands.
    observed_missing : frozenset of str
        Subset of `missing` that is known to occur in the file.
    """

    missing: frozenset[str]
    decimal: str = "."
    has_thousands_separator: bool = False
    observed_missing: frozenset[str] = frozenset()

    @classmethod
    def from_cells(cls, cells: Iterable[str], options: ReadOptions) -> NumberFormat:
        """Infer the format from a sample of the file's numeric `cells`."""
        missing, distinct = list_missing_values(options), set(cells)
        if options.decimal:
            return cls(missing, options.decimal, True, missing & distinct)
        normalised = [_normalise_digits(cell) for cell in distinct]
        ambiguous = {cell for cell in normalised if _AMBIGUOUS_NUMBER.fullmatch(cell)}
        unambiguous = [cell for cell in normalised if cell not in ambiguous and not cell.isdigit()]
        grouped_counts, match_counts = {}, {}
        for decimal, thousands in _OTHER_SEPARATOR.items():
            grouped_counts[decimal] = sum(
                thousands in cell and bool(_GROUPED_NUMBER[decimal].fullmatch(cell))
                for cell in unambiguous
            )
            match_counts[decimal] = grouped_counts[decimal] + sum(
                bool(_DECIMAL_NUMBER[decimal].fullmatch(cell)) for cell in unambiguous
            )
        decimal = max(match_counts, key=match_counts.__getitem__)
        # In many locales, 1.234 in a file that also has 567 is an integer.
        max_digits = max((len(cell) for cell in normalised if cell.isdigit()), default=0)
        has_short_integers = max_digits in (2, 3)
        if not match_counts[decimal] and any(
            has_short_integers or "," in cell for cell in ambiguous
        ):
            return cls(missing, "")
        return cls(missing, decimal, grouped_counts[decimal] > 0, missing & distinct)

    def parse_column(self, cells: np.ndarray) -> tuple[Floats, tuple[int, str] | None]:
        """Return `cells` as floats, and the row and message of the first invalid cell, if any."""
        if cells.dtype == object:
            normalised = np.array([self._normalise_cell(cell) for cell in cells], dtype=object)
            values = pd.to_numeric(normalised, errors="coerce").astype(np.float64)
            is_invalid = np.isnan(values) & ~pd.isna(normalised)
        else:
            values, is_invalid = cells, np.zeros(len(cells), dtype=bool)
        if sentinels := _parse_sentinels(self.missing):
            values = np.where(np.isin(values, sentinels), np.nan, values)
        is_invalid |= np.isinf(values)
        minimum = np.fmin.reduce(values, initial=0)
        if minimum in _COMMON_SENTINELS and not ((minimum < values) & (values < minimum / 5)).any():
            is_invalid |= values == minimum
        if not is_invalid.any():
            return values, None
        row = int(is_invalid.argmax())
        return values, (row, self._describe_invalid_cell(str(cells[row]).strip(), values[row]))

    def _normalise_cell(self, cell: Any) -> Any:
        """Return `cell` in the syntax of `pandas.to_numeric`, or None for a missing value.

        A cell that does not match the format becomes a string that fails to parse.
        """
        if type(cell) in (float, int):
            return cell
        if (text := str(cell).strip()) in self.missing:
            return None
        text = _normalise_digits(text)
        if not self.decimal:
            return "ambiguous" if _AMBIGUOUS_NUMBER.fullmatch(text) else text
        if (thousands := _OTHER_SEPARATOR[self.decimal]) in text:
            if not (self.has_thousands_separator and _GROUPED_NUMBER[self.decimal].fullmatch(text)):
                return "invalid"
            text = text.replace(thousands, "")
        return text.replace(",", ".")

    def _describe_invalid_cell(self, cell: str, value: float) -> str:
        excerpt = cell[:60]
        if cell == UNCALCULATED_FORMULA:
            return UNCALCULATED_MESSAGE
        if np.isinf(value):
            return (
                f'"{excerpt}" is infinite. If it is the log of zero, add a pseudocount before '
                f'taking logs, or pass --na="{excerpt}" to read it as missing.'
            )
        if value in _COMMON_SENTINELS:
            return (
                f"{value:g} is far below the other values and may be a missing-value code. If it "
                f"is, pass --na={value:g}."
            )
        if _SPREADSHEET_DATE.fullmatch(cell):
            return (
                f'"{cell}" is a date, which a spreadsheet may have converted from a number. '
                f"{_ORIGINAL_FILE_HINT}"
            )
        if _AMBIGUOUS_NUMBER.fullmatch(normalised := _normalise_digits(cell)):
            return (
                f'"{cell}" may contain a decimal separator or a thousands separator. Specify the '
                'decimal separator with --decimal "," or --decimal ".".'
            )
        if self.decimal and _DECIMAL_NUMBER[_OTHER_SEPARATOR[self.decimal]].fullmatch(normalised):
            return (
                f'"{excerpt}" does not use the decimal separator "{self.decimal}" of the other '
                "cells. Correct the cell, or set the separator with --decimal."
            )
        return f'"{excerpt}" is not a number. If it marks a missing value, pass --na "{excerpt}".'


class Grid(ABC):
    """The non-blank rows of a text file or worksheet.

    Attributes
    ----------
    name : str
        Name of the file or worksheet, for messages.
    line_numbers : ndarray of shape (n_rows,)
        1-based number of each row in the file.
    row_noun : {"line", "row"}
        Term for a row in messages.
    separator : str
        Field separator. Empty for a worksheet.
    """

    name: str
    line_numbers: Ints
    row_noun: str
    separator = ""

    def __len__(self) -> int:
        return len(self.line_numbers)

    @abstractmethod
    def get_row(self, index: int) -> list[str]:
        """Return the cells of row `index` as text."""

    def read_categories(self, width: int, indices: Collection[int]) -> list[pd.Categorical[Any]]:
        """Return the columns at ascending `indices` of every row, as unstripped text."""
        columns = self.read_columns(
            range(len(self)), width, range(width), NumberFormat(frozenset())
        )
        return [pd.Categorical(list(map(format_cell, columns[index]))) for index in indices]

    def get_line(self, index: int) -> str:
        """Return row `index` without splitting it into cells."""
        return " ".join(self.get_row(index))

    @abstractmethod
    def count_cells(self, index: int) -> int:
        """Return the number of cells in row `index`."""

    @abstractmethod
    def read_columns(
        self, rows: range, width: int, text_indices: Collection[int], number_format: NumberFormat
    ) -> list[np.ndarray]:
        """Return `rows` by column: floats for a column that is entirely numeric, else its cells.

        Columns in `text_indices` are never converted. More than `width` columns are returned if a
        row is longer.
        """


def format_cell(cell: Any) -> str:
    """Format `cell` as a spreadsheet displays it: the id 7 is "7", not "7.0"."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, float | np.floating):
        return "" if cell != cell else str(cell).removesuffix(".0")
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    if isinstance(cell, timedelta):
        return f"{cell / timedelta(hours=1):.12g}h"
    return str(cell.date() if isinstance(cell, datetime) and cell.time() == time() else cell)


def is_number_like(cell: str) -> bool:
    """Return whether `cell` was intended as a number, even if it does not parse as one."""
    return cell == UNCALCULATED_FORMULA or _NUMBER_LIKE.fullmatch(cell) is not None


def list_missing_values(options: ReadOptions) -> frozenset[str]:
    """Return the default and user-defined missing-value strings, in each letter case."""
    strings = (*_MISSING_VALUES, *(string.strip() for string in options.na))
    case_functions = (str, str.lower, str.upper, str.title)
    return frozenset(convert_case(string) for string in strings for convert_case in case_functions)


def find_lost_decimal_point(cells: np.ndarray) -> tuple[int, str] | None:
    """Return the row and message for a number whose decimal point Excel removed, if any.

    In a decimal-comma locale, Excel converts 7.555 to 7555 and leaves 7.55 as text.
    """
    if cells.dtype != object:
        return None
    numbers = np.array([cell if type(cell) in (float, int) else 0 for cell in cells], dtype=float)
    decimal_strings = (
        cell for cell in cells if isinstance(cell, str) and _DECIMAL_NUMBER["."].fullmatch(cell)
    )
    if (numbers % 1 > 0).any() or 2 * np.sum(abs(numbers) >= 1000) <= np.count_nonzero(numbers):
        return None
    row, example = int(np.argmax(abs(numbers) >= 1000)), next(decimal_strings, None)
    message = (
        f'{numbers[row]:.0f} may have lost its decimal point, since "{example}" is stored as text.'
    )
    return (row, f"{message} {_ORIGINAL_FILE_HINT}") if example else None


def _normalise_digits(cell: str) -> str:
    """Convert full-width characters and minus signs to ASCII, and remove digit group spacing."""
    if not cell.isascii():
        # Superscripts are not normalised: 10² must not become 102.
        characters = (
            unicodedata.normalize("NFKC", char) if char.isspace() or char >= "！" else char
            for char in cell
        )
        cell = "".join(characters).replace("−", "-").replace("–", "-")
    return cell if cell.replace(".", "").isdigit() else _DIGIT_GROUP_SPACING.sub("", cell)


@functools.lru_cache
def _parse_sentinels(missing: frozenset[str]) -> list[float]:
    """Return the numeric entries of `missing`, such as -999."""
    return [float(text) for text in missing if re.fullmatch(r"(?i)[-+]?(\d+\.?\d*|inf)", text)]
