"""The `genecourse` entry point: command dispatch, logging and exit statuses."""

import atexit
import errno
import gc
import importlib
import io
import logging
import shlex
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, override

import click

from genecourse._version import __version__
from genecourse.errors import GenecourseError, GenecourseWarning, OptionError

# The module of this package that defines each command, as `run_<name>_command`.
COMMAND_MODULES = {
    "demo": "cluster",
    "cluster": "cluster",
    "recut": "results",
    "inspect": "tables",
    "impute": "tables",
    "report": "results",
    "export": "results",
    "compare": "results",
    "plot": "results",
    "simulate": "study",
    "study": "study",
}

EXIT_DATA_ERROR = 1
EXIT_USAGE_ERROR = 2
EXIT_INTERRUPTED = 130


class _LazyGroup(click.Group):
    """A command group that imports each command on demand and handles expected errors."""

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_MODULES)

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMAND_MODULES:
            return None
        module = importlib.import_module(f"genecourse.cli.{COMMAND_MODULES[cmd_name]}")
        return getattr(module, f"run_{cmd_name}_command")

    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command_line"] = shlex.join(["genecourse", *map(str, args)])
        return super().parse_args(ctx, args)

    @override
    def invoke(self, ctx: click.Context) -> Any:
        """Run a command, converting each expected exception to one message and an exit status."""
        try:
            with _log_to_stderr():
                return super().invoke(ctx)
        except OptionError as error:
            status, message = EXIT_USAGE_ERROR, f"Error: {error}"
        except GenecourseError as error:
            status, message = EXIT_DATA_ERROR, f"Error: {error}"
            if arguments := getattr(error, "arguments", ""):
                # Complete the options that answer a reader's questions to a command line.
                message = f"{message.removesuffix(arguments)}{ctx.meta['command_line']} {arguments}"
        except BrokenPipeError:
            raise  # A consumer such as `head` closed the pipe; click exits silently.
        except OSError as error:
            location = f"{error.filename}: " if error.filename else ""
            status, message = EXIT_DATA_ERROR, f"Error: {location}{error.strerror or error}."
        except MemoryError:
            status = EXIT_DATA_ERROR
            message = "Error: out of memory. Use fewer genes, or a machine with more memory."
        except KeyboardInterrupt:
            status, message = EXIT_INTERRUPTED, "Interrupted."
        click.echo(message, err=True)
        raise click.exceptions.Exit(status)


class _StderrHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + record.getMessage(), err=True)


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    """Print the library's log records and warnings to stderr, without source locations."""
    logger, handler = logging.getLogger("genecourse"), _StderrHandler()
    original_level, original_showwarning = logger.level, warnings.showwarning

    def show_warning(
        message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any
    ) -> None:
        if issubclass(category, GenecourseWarning):
            logger.warning("%s", message)
        else:
            original_showwarning(message, category, *args, **kwargs)

    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="default", category=GenecourseWarning):
            warnings.showwarning = show_warning
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(original_level)


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="genecourse")
def program() -> None:
    """Cluster gene-expression time courses with replicates and missing values.

    \b
    Examples:
      genecourse demo
      genecourse cluster counts.tsv -o results
      genecourse cluster counts.csv --samples samples.csv --gene-sets go.gmt -o results

    For the options of a command, run for example: genecourse cluster --help.
    """


class _PipeWriter(io.FileIO):
    """A standard stream that discards its output once a consumer such as `head` has exited.

    The command then still writes its files.
    """

    @override
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports EINVAL.
                raise
            return memoryview(data).nbytes


def _configure_standard_streams() -> None:
    """Make printing survive a closed pipe, and text that the stream's encoding lacks."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            buffer = io.BufferedWriter(_PipeWriter(stream.fileno(), "w", closefd=False))
            setattr(sys, name, stream := io.TextIOWrapper(buffer, stream.encoding))
        if isinstance(stream, io.TextIOWrapper):  # A pipe on Windows cannot encode "TNF-α".
            stream.reconfigure(errors="backslashreplace", line_buffering=True)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the program. Exit with 0, 1 (data or I/O error), 2 (usage error) or 130 (interrupted)."""
    # Imports allocate many long-lived objects. Scanning them costs 0.1 s, and the same at exit.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    _configure_standard_streams()
    program.main(arguments, prog_name="genecourse")
