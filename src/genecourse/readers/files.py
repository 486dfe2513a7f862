"""Load, decompress and decode input files, and enforce the size limits."""

import bz2
import codecs
import gzip
import hashlib
import io
import logging
import lzma
import sys
import zlib
from collections.abc import Callable
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from bs4 import UnicodeDammit

from genecourse.data.table import Source
from genecourse.errors import GenecourseError, InputError, TooLargeError
from genecourse.runtime.atomic_write import STANDARD_STREAM
from genecourse.runtime.resources import require_memory
from genecourse.text import escape_surrogates

MAX_BYTES = 2_000_000_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 100_000
MAX_LINE_LENGTH = 10_000_000
MAX_EMPTY_CELLS = 10_000_000

_LIBRARY_BY_EXTRA = {
    "anndata": "anndata",
    "dask": "distributed",
    "parquet": "pyarrow",
    "sklearn": "scikit-learn",
}
_SIZE_HINT = "Keep only the genes and samples that you need."
_BLOCK_BYTES = 2**25
_PEAK_COPY_COUNT = 4
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_CONTAINER_TYPES = {
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"PAR1": "parquet",
    b"\x89HDF": "h5ad",
}
_R_DATA_MESSAGE = (
    "is an R data file. In R, open it with {}, then save the table with "
    'write.csv(x, "table.csv"). Of a DESeq2 or SummarizedExperiment object, save assay(x), and '
    "colData(x) for --samples; of a DGEList, x$counts and x$samples."
)
# Magic numbers of formats that cannot be read, with the message for each.
_UNSUPPORTED_FORMATS = {
    (b"X\n\0\0\0", b"B\n\2\0", b"B\n\3\0"): _R_DATA_MESSAGE.format("x <- readRDS(file)"),
    (b"RDX2\n", b"RDX3\n", b"RDA2\n", b"RDA3\n"): _R_DATA_MESSAGE.format("load(file)"),
    (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"): "is a Python pickle. Save its table as CSV.",
    (b"ARROW1",): "is a Feather file. Save its table as Parquet or CSV.",
    (b"%PDF-",): "is a PDF. Use the spreadsheet or text file that it was generated from.",
}

type FilePath = str | PathLike[str]

# UnicodeDammit logs a warning about replacement characters, for files that `to_utf8` rejects.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


class MissingExtraError(GenecourseError, ImportError):
    """An optional dependency is not installed."""


class InputFile(NamedTuple):
    """The decompressed content of a file, with its name and checksum."""

    name: str
    content: bytes
    source: Source

    @property
    def container_type(self) -> str:
        """Container type, detected from the content: text, workbook, parquet or h5ad."""
        return _CONTAINER_TYPES.get(self.content[:4], "text")

    def to_utf8(self, encoding: str | None = None) -> bytes:
        """Return the content as UTF-8 with LF line endings."""
        encodings = [codecs.lookup(encoding).name] if encoding else ["utf-8", "cp1252"]
        decoded = UnicodeDammit(self.content, user_encodings=encodings)
        is_guessed = decoded.original_encoding not in (
            *encodings,
            decoded.detector.sniffed_encoding,
        )
        if (
            is_guessed
            or decoded.contains_replacement_characters
            or "\0" in (text := str(decoded.unicode_markup))
        ):
            raise InputError(
                f"{self.name} is not text in "
                f"{encoding or 'UTF-8, Windows-1252 or UTF-16 with a BOM'}: it contains NUL or "
                "undecodable bytes. Save it as CSV in UTF-8, or specify its encoding, as in "
                "--encoding utf-16-le."
            )
        return (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).encode()


def load_file(path: FilePath) -> InputFile:
    """Read a file, or standard input for ``-``, decompressing gzip, bzip2 or xz."""
    is_standard_input = str(path) == STANDARD_STREAM
    name = "standard input" if is_standard_input else escape_surrogates(str(path))
    try:
        if is_standard_input:
            content = _read_within_limits(name, sys.stdin.buffer) if sys.stdin else b""
        else:
            with Path(path).expanduser().open("rb") as stream:
                check_size(name, Path(stream.name).stat().st_size)
                content = _read_within_limits(name, stream)
    except (OSError, RuntimeError) as error:
        # Windows raises PermissionError for a directory.
        if isinstance(error, OSError) and Path(path).expanduser().is_dir():
            raise InputError(
                f"{name} is a directory. Pass its files, as in {Path(name, '*')}."
            ) from None
        reason = getattr(error, "strerror", error)
        raise InputError(f"{name} cannot be read: {reason}. Check the path.") from None
    source = Source(escape_surrogates(str(path)), hashlib.sha256(content).hexdigest())
    for magic_number, decompress in _DECOMPRESSORS.items():
        if content.startswith(magic_number):
            try:
                content = _read_within_limits(name, decompress(io.BytesIO(content)))
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise InputError(
                    f"{name} is corrupt or truncated ({error}). Download or compress it again."
                ) from None
    if not content and is_standard_input:
        raise InputError(
            'Standard input is empty. Check the pipe, and pass "-" for one input only.'
        )
    if not content:
        raise InputError(f"{name} is empty. Export or download it again.")
    for magic_numbers, message in _UNSUPPORTED_FORMATS.items():
        if content.startswith(magic_numbers):
            raise InputError(f"{name} {message}")
    return InputFile(name, content, source)


def check_limit(name: str, count: int, limit: int, unit: str) -> None:
    """Raise TooLargeError if `count`, in `unit`, exceeds `limit` for the input `name`."""
    if count > limit:
        raise TooLargeError(f"{name} exceeds the limit of {limit:,} {unit}. {_SIZE_HINT}")


def check_size(name: str, byte_count: int) -> None:
    """Raise TooLargeError if `byte_count` exceeds `MAX_BYTES` or the available memory."""
    check_limit(name, byte_count, MAX_BYTES, "bytes, after decompression")
    require_memory(_PEAK_COPY_COUNT * byte_count, f"Reading {name}", _SIZE_HINT)


def check_shape(name: str, row_count: int, column_count: int, cell_bytes: int = 24) -> None:
    """Raise TooLargeError if a table of this shape exceeds a limit or the available memory."""
    check_limit(name, row_count, MAX_ROWS, "rows")
    check_limit(name, column_count, MAX_COLUMNS, "columns")
    require_memory(row_count * (column_count * cell_bytes + 200), f"Reading {name}", _SIZE_HINT)


def import_optional_module(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or raise MissingExtraError naming the library of its `extra`."""
    try:
        return import_module(module)
    except ImportError:
        raise MissingExtraError(
            f"{purpose} requires {module.partition('.')[0]}. "
            f"Install it with: pip install {_LIBRARY_BY_EXTRA[extra]}"
        ) from None


def _read_within_limits(name: str, stream: Any) -> bytes:
    """Read `stream` in blocks, checking the limits after each one."""
    blocks: list[bytes] = []
    while block := stream.read(_BLOCK_BYTES):
        blocks.append(block)
        check_size(name, sum(map(len, blocks)))
        is_binary = blocks[0].startswith((*_CONTAINER_TYPES, *_DECOMPRESSORS))
        if not is_binary and b"\n" not in block and b"\r" not in block:
            check_limit(name, len(block), MAX_LINE_LENGTH, "characters in a line")
    return b"".join(blocks)
