"""Option types and option groups that several commands share, including the input options."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import click

from genecourse.runtime.atomic_write import STANDARD_STREAM, reserve_standard_output

if TYPE_CHECKING:
    from genecourse.data.table import Table, TimeCourse

type Callback = Callable[..., None]
type Decorator = Callable[[Callback], Callback]


class _OutputFile(click.Path):
    """An output file. With ``-`` for standard output, the command prints to standard error."""

    @override
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if value == STANDARD_STREAM and ctx:
            ctx.with_resource(reserve_standard_output())
        return super().convert(value, param, ctx)


PATH_TYPE = click.Path(path_type=Path)
FILE_TYPE = _OutputFile(path_type=Path, dir_okay=False, allow_dash=True)
POSITIVE_INTEGER = click.IntRange(min=1)

# Prefixed to the parameter names of the input options, to distinguish them from a command's own.
_INPUT_PREFIX = "input_"

tables_argument = click.argument(
    "tables", metavar="TABLE...", nargs=-1, required=True, type=PATH_TYPE
)
force_option = click.option(
    "--force", is_flag=True, help="Overwrite a file that is not an unmodified genecourse output."
)
threads_option = click.option(
    "--threads", type=POSITIVE_INTEGER, metavar="N", help="Number of threads. Default: all cores."
)
output_directory_option = click.option(
    "-o",
    "--output",
    "output_directory",
    required=True,
    metavar="DIR",
    type=PATH_TYPE,
    help="Output directory.",
)
no_report_option = click.option(
    "--no-report", is_flag=True, help="Write only the tables, without the report and figures."
)


class CommaSeparatedList(click.ParamType):
    """A comma-separated list of values of one type."""

    name = "list"

    def __init__(self, item_type: type) -> None:
        self.item_type = click.types.convert_type(item_type)

    @override
    def convert(self, value: Any, param: Any, ctx: Any) -> list[Any]:
        return [self.item_type.convert(item.strip(), param, ctx) for item in value.split(",")]


def create_list_option(flag: str, item_type: type, metavar: str, help: str) -> Decorator:
    """Return an option for which ``--x A,B`` equals ``--x A --x B``. Its default is None."""

    def flatten_lists(_ctx: Any, _param: Any, lists: tuple[list[Any], ...]) -> list[Any] | None:
        return [item for items in lists for item in items] or None

    return click.option(
        flag,
        type=CommaSeparatedList(item_type),
        multiple=True,
        callback=flatten_lists,
        metavar=metavar,
        help=help,
    )


def _require_single_path(_ctx: Any, _param: Any, paths: tuple[Path, ...]) -> Path | None:
    if len(set(paths)) > 1:
        raise click.BadParameter(
            f"it takes one file; got {len(set(paths))}. Combine them, or run once for each."
        )
    return paths[0] if paths else None


# Settings of an option that rejects a second file. By default, click silently keeps the last one.
SINGLE_FILE: dict[str, Any] = {
    "type": PATH_TYPE,
    "multiple": True,
    "callback": _require_single_path,
}


def add_options(callback: Callback, options: Sequence[Decorator]) -> Callback:
    """Apply `options` to a command's callback. The help lists them in the given order."""
    for option in reversed(options):
        callback = option(callback)
    return callback


def add_option_group(
    callback: Callback,
    options: Sequence[Decorator],
    parameter_name: str,
    extract_group: Callable[[dict[str, Any]], object],
) -> Callback:
    """Apply `options`, and pass their values to `callback` as one object, `parameter_name`.

    `extract_group` receives all parameter values of the command. It removes those of `options`, and
    returns the object.
    """

    @functools.wraps(callback)
    def run_callback(**values: Any) -> None:
        values[parameter_name] = extract_group(values)
        callback(**values)

    return add_options(run_callback, options)


def list_given_arguments(directory: str) -> list[str | Path]:
    """Return the current command line, with `directory` as each result directory.

    Options are in declaration order, without those that affect no output file's content.
    """
    context = click.get_current_context()
    arguments: list[str | Path] = ["genecourse", str(context.command.name)]
    output_arguments = []
    for parameter in context.command.params:
        name = str(parameter.name)
        flags = [max(parameter.opts, key=len)] if isinstance(parameter, click.Option) else []
        value = context.params.get(name)
        if name in ("output_directory", "result_directory"):
            if flags:
                output_arguments = ["-o", directory]
            else:
                arguments.append(directory)
        elif (
            name in ("threads", "no_report")
            or context.get_parameter_source(name) is not click.ParameterSource.COMMANDLINE
        ):
            continue
        elif isinstance(parameter, click.Option) and parameter.is_flag:
            arguments += flags if value else parameter.secondary_opts[:1]
        else:
            for item in value if isinstance(value, list | tuple) else [value]:
                text = ",".join(map(str, item)) if isinstance(item, list) else str(item)
                arguments += [*flags, item if isinstance(item, Path) else text]
    return [*arguments, *output_arguments]


def drop_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` without the None values, so that the library's defaults apply."""
    return {name: value for name, value in options.items() if value is not None}


@dataclass(frozen=True)
class InputOptions:
    """The input options that were specified.

    Attributes
    ----------
    read_options : dict
        Keyword arguments of `ReadOptions`.
    sample_sheet : str or None
        The path given with ``--samples``.
    """

    read_options: dict[str, Any]
    sample_sheet: str | None = None

    def read_course(self, paths: Path | Sequence[Path]) -> TimeCourse:
        """Read `paths` as a time course."""
        from genecourse.readers.api import build_time_course, read_raw_table
        from genecourse.readers.options import ReadOptions

        options = ReadOptions.from_keywords(**self.read_options)
        return build_time_course(read_raw_table(paths, options), self.sample_sheet, options)

    def read_table(self, paths: Path | Sequence[Path]) -> Table:
        """Read `paths` as a table without a design."""
        from genecourse.readers.api import read_table_with_options
        from genecourse.readers.options import ReadOptions

        return read_table_with_options(paths, ReadOptions.from_keywords(**self.read_options))

    def to_record(self) -> dict[str, Any]:
        """Return the options as they are saved in run.json."""
        return ({"samples": self.sample_sheet} if self.sample_sheet else {}) | self.read_options


def _create_input_option(flag: str, metavar: str, help: str, **settings: Any) -> Decorator:
    parameter_name = _INPUT_PREFIX + flag.removeprefix("--").replace("-", "_")
    return click.option(flag, parameter_name, metavar=metavar, help=help, **settings)


_create_repeatable_option = functools.partial(_create_input_option, multiple=True)

_DESIGN_OPTIONS = (
    _create_input_option(
        "--samples", "SHEET", "Sample sheet. Default: parse the sample names.", **SINGLE_FILE
    ),
    _create_input_option("--time", "COL", "Sample sheet column of time points."),
    _create_input_option("--time-unit", "UNIT", "Unit of times that have none, such as min or h."),
    _create_input_option("--replicate", "COL", "Sample sheet column of replicates."),
    _create_input_option("--technical", "COL", "Column that numbers technical replicates."),
    _create_repeatable_option(
        "--condition", "COL", "Column whose levels are separate time courses."
    ),
    _create_repeatable_option("--batch", "COL", "Column whose levels differ only by an offset."),
    _create_repeatable_option("--covariate", "COL", "Column to adjust for, numeric or not."),
    _create_repeatable_option("--ignore", "NAME", "Sample, or sample sheet column, to exclude."),
    _create_repeatable_option(
        "--where", "COL=A,B", "Use only these sheet rows; COL!=A omits rows."
    ),
    _create_repeatable_option("--stages", "A,B,C", "Order of non-numeric time points."),
)
_TABLE_OPTIONS = (
    _create_repeatable_option("--na", "TEXT", "Additional text that marks a missing value."),
    _create_repeatable_option("--sheet", "NAME", "Worksheet to read. Several are joined."),
    _create_input_option("--id", "COL", "Column of gene ids."),
    _create_repeatable_option("--annotation", "COL", "Numeric column that is not a sample."),
    _create_repeatable_option("--columns", "PATTERN", 'Use only matching samples, as in "alpha*".'),
    _create_input_option("--quantity", "NAME", "Value column, MaxQuant intensity or h5ad layer."),
    _create_input_option(
        "--tx2gene", "FILE", "Sum transcripts into genes, by this table.", **SINGLE_FILE
    ),
    _create_input_option("--transpose", "", "The table has samples in rows.", is_flag=True),
    _create_input_option("--separator", "CHAR", 'Field separator, such as ";" or tab.'),
    _create_input_option("--decimal", "CHAR", 'Decimal mark, "." or ",".'),
    _create_input_option("--encoding", "NAME", "Text encoding, such as cp1251."),
)


def add_table_options(callback: Callback) -> Callback:
    """Add the options for reading a table, which `callback` receives as `inputs`."""
    return add_option_group(callback, _TABLE_OPTIONS, "inputs", _extract_input_options)


def add_course_options(callback: Callback) -> Callback:
    """Add the options for reading a table and its design, which `callback` receives as `inputs`."""
    options = _DESIGN_OPTIONS + _TABLE_OPTIONS
    return add_option_group(callback, options, "inputs", _extract_input_options)


def _extract_input_options(values: dict[str, Any]) -> InputOptions:
    read_options = {}
    # Declaration order, so that run.json does not depend on the order of the arguments.
    for parameter in click.get_current_context().command.params:
        name = parameter.name or ""
        if name.startswith(_INPUT_PREFIX) and (value := values.pop(name)):
            key = name.removeprefix(_INPUT_PREFIX)
            value = str(value) if isinstance(value, Path) else value
            read_options[key] = list(value) if isinstance(value, tuple) else value
    sample_sheet = str(read_options.pop("samples", "")) or None
    return InputOptions(read_options, sample_sheet)
