"""Options of the readers, and their validation."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from genecourse.errors import InputError, OptionError, check_choice
from genecourse.readers.times import parse_unit


class OpenQuestionError(InputError):
    """The input has several readings, and options can select one.

    Attributes
    ----------
    answers : list of (str, str)
        Name and value of the options that select the most likely reading.
    arguments : str
        The `answers` as they end the message, if they are known to settle every question.
    """

    arguments = ""

    def __init__(self, message: str, *answers: tuple[str, str]) -> None:
        super().__init__(message)
        self.answers = list(answers)


@dataclass(frozen=True)
class ReadOptions:
    """Validated keywords of `read` and `read_table`. Unset options are inferred from the input.

    Attributes
    ----------
    na : sequence of str
        Additional cell contents that denote a missing value.
    sheet : sequence of str
        Worksheets, by name or 1-based number. Several are joined by gene id.
    id : str or None
        Column of gene ids.
    annotation : sequence of str
        Numeric columns that are not samples.
    columns : sequence of str
        Glob patterns of the samples to keep.
    quantity : str or None
        Value column, AnnData layer or intensity type to read.
    tx2gene : str or None
        Path of a table that assigns transcripts to genes.
    transpose : bool
        Whether the rows are samples.
    separator, decimal, encoding : str or None
        Field separator, decimal separator and encoding of a text file.
    time, replicate, technical : str or None
        Sample sheet columns. Without a sheet, `replicate`, `condition` and `batch` accept a label
        from the sample names, such as ``"P03"``, and apply to the field that contains it.
    time_unit : str or None
        Unit of times that have none.
    condition : sequence of str
        Columns whose levels each have a separate time course.
    batch : sequence of str
        Columns whose levels differ only by an offset.
    covariate : sequence of str
        Columns to adjust for: by regression if they are numeric, and otherwise like `batch`.
    ignore : sequence of str
        Samples to exclude, by name or pattern, or sample sheet columns to ignore.
    stages : sequence of str
        Order of named time points.
    where : sequence of str
        Filters on the sample sheet: ``COL=A,B`` or ``COL!=A,B``.
    """

    na: Sequence[str] = ()
    sheet: Sequence[str] = ()
    id: str | None = None
    annotation: Sequence[str] = ()
    columns: Sequence[str] = ()
    quantity: str | None = None
    tx2gene: str | None = None
    transpose: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    time: str | None = None
    replicate: str | None = None
    technical: str | None = None
    time_unit: str | None = None
    condition: Sequence[str] = ()
    batch: Sequence[str] = ()
    covariate: Sequence[str] = ()
    ignore: Sequence[str] = ()
    stages: Sequence[str] = ()
    where: Sequence[str] = ()

    @classmethod
    def from_keywords(cls, **keywords: Any) -> ReadOptions:
        """Validate `keywords`, wrapping a scalar in a tuple where a sequence is expected."""
        defaults = {field.name: field.default for field in fields(cls)}
        values: dict[str, Any] = {}
        for name, value in keywords.items():
            check_choice("A reading option", name, defaults)
            if value is None:
                continue
            if defaults[name] == ():
                items = [value] if isinstance(value, str | int | float) else value
                values[name] = tuple(str(item) for item in items)
            else:
                values[name] = str(value) if defaults[name] is None else value
        if "stages" in values:
            stages = (stage.strip() for stage in ",".join(values["stages"]).split(","))
            values["stages"] = tuple(filter(None, stages))
        if values.get("separator") in ("tab", "\\t"):
            values["separator"] = "\t"
        return cls(**values)

    def add_answers(self, answers: Sequence[tuple[str, str]]) -> ReadOptions:
        """Return these options as if `answers` had been appended to the command line."""
        options = self
        for name, text in answers:
            value = getattr(ReadOptions.from_keywords(**{name: text}), name)
            changes = {
                name: (*getattr(options, name), *value) if isinstance(value, tuple) else value
            }
            options = replace(options, **changes)  # type: ignore[arg-type]
        return options

    def __post_init__(self) -> None:
        if self.time_unit is not None and not parse_unit(self.time_unit):
            raise OptionError(
                f"time_unit must be s, min, h, d, weeks, months or years; got {self.time_unit!r}."
            )
        for expression in self.where:
            if "=" not in expression[1:]:
                raise OptionError(f"where must be COL=VALUE or COL!=VALUE; got {expression!r}.")
        if self.decimal not in (None, ".", ","):
            raise OptionError(f'decimal must be "." or ","; got {self.decimal!r}.')
        if self.separator is not None and self.separator not in list("\t,;|: "):
            raise OptionError(
                f'separator must be "tab", a space or one of , ; | :; got {self.separator!r}.'
            )
        try:
            b"a".decode(codecs.lookup(self.encoding or "utf-8").name, "ignore")
        except LookupError:
            raise OptionError(
                f"encoding must be a name such as cp1251 or shift_jis; got {self.encoding!r}."
            ) from None
