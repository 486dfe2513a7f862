"""Write output files and directories atomically, without overwriting the user's files.

`open_output` writes every output. `check_output` raises the same errors in advance, so that a
command can fail before a long computation.

A file counts as *unmodified* if its SHA-256 checksum is the one recorded when genecourse wrote it.
A directory records the checksums of its files in a manifest. The checksum of a single file is
recorded in the user's state directory. Any other file is a *user file*.
"""

import hashlib
import json
import logging
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from enum import Enum, StrEnum, auto
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TextIO

from genecourse.errors import InputError, OptionError
from genecourse.options import FIGURES_DIRECTORY, REPORT_FILE

logger = logging.getLogger(__name__)

type PathLike = str | os.PathLike[str]

MANIFEST = ".genecourse.json"
EXPORTS_DIRECTORY = "exports"
STANDARD_STREAM = "-"

_TEMPORARY_PREFIX = ".genecourse-draft-"
_STALE_AGE_SECONDS = 3600
_LOCK_ATTEMPTS = 100
_LOCK_RETRY_SECONDS = 0.05

_reserved_stdout: ContextVar[TextIO | None] = ContextVar("reserved_stdout", default=None)


class OutputKind(StrEnum):
    """A single file, or a kind of directory, whose value is saved in the manifest."""

    FILE = "file"
    RESULT = "result"
    EXPORT = "export"
    STUDY = "study"
    COMPARISON = "comparison"


class OverwritePolicy(Enum):
    """How `open_output` treats an existing destination.

    Under every policy, a directory keeps its user files. One whose name is needed, or that is a
    modified output, is renamed: ``genes.tsv`` becomes ``genes.yours.tsv``.

    Attributes
    ----------
    REPLACE
        Replace any file. Replace a directory only if it is empty or of the same kind.
    IF_UNMODIFIED
        Replace a file only if it is empty or unmodified, and record the new checksum. For files
        that the user names, without ``--force``.
    FORCE
        Replace any file, and record the new checksum. For the same files, with ``--force``.
    MERGE
        Add files to a directory and to its manifest. For directories only.
    ATTACH
        If the path is ``report.html``, ``figures/*`` or ``exports`` in a result directory, merge
        it into that result, so that it is deleted when a new run replaces the result. Otherwise
        the same as `REPLACE`.
    """

    REPLACE = auto()
    IF_UNMODIFIED = auto()
    FORCE = auto()
    MERGE = auto()
    ATTACH = auto()

    @classmethod
    def from_force(cls, force: bool) -> OverwritePolicy:
        """Return the policy for a file that the user names, given the value of ``--force``."""
        return cls.FORCE if force else cls.IF_UNMODIFIED


_RECORDING_POLICIES = (OverwritePolicy.IF_UNMODIFIED, OverwritePolicy.FORCE)


class _Manifest(NamedTuple):
    kind: str | None  # None if the directory has no valid manifest.
    checksums: dict[str, str]  # By relative POSIX path.


@contextmanager
def open_output(
    path: PathLike,
    kind: OutputKind = OutputKind.FILE,
    overwrite: OverwritePolicy = OverwritePolicy.REPLACE,
) -> Iterator[Path]:
    """Yield a temporary path to write, and move it to `path` if the block succeeds.

    If the block raises or the process is killed, `path` is unchanged. Parent directories are
    created, and symbolic links and permissions are preserved.

    Parameters
    ----------
    path
        The destination. ``-`` is standard output, for a file.
    kind
        Whether the destination is a file or a directory, and which kind of directory.
    overwrite
        How to treat an existing destination.

    Yields
    ------
    Path
        For a file, a path with the same file name; for a directory, an empty directory. A pipe or
        a device cannot be replaced, so its own path is yielded.

    Raises
    ------
    InputError
        If `check_output` rejects `path`, or another run replaces the directory during a merge.

    Examples
    --------
    >>> with TemporaryDirectory() as parent:
    ...     path = Path(parent, "results")
    ...     with open_output(path, OutputKind.RESULT) as directory:
    ...         (directory / "genes.tsv").touch()
    ...     with open_output(path / "report.html", overwrite=OverwritePolicy.ATTACH) as file:
    ...         file.touch()
    ...     sorted(entry.name for entry in path.iterdir())
    ['.genecourse.json', 'genes.tsv', 'report.html']
    """
    is_file = kind is OutputKind.FILE
    if is_file and str(path) == STANDARD_STREAM:
        with TemporaryDirectory() as directory:
            yield (buffer_path := Path(directory, "table.tsv"))
            stream = _reserved_stdout.get() or sys.stdout
            stream.flush()
            with buffer_path.open("rb") as file:
                shutil.copyfileobj(file, stream.buffer)
            stream.flush()
        return
    merge_directory, merge_entry = _find_merge_directory(path, kind, overwrite)
    destination = merge_directory or path
    target = _resolve_path(destination)

    def check_target() -> None:
        check_output(path, kind=kind, overwrite=overwrite)

    if merge_directory:
        initial_checksums = _read_manifest(target).checksums
        parent, entry = target, merge_entry
    elif is_file:
        check_target()
        if Path(path).exists() and not target.is_file():
            yield Path(path)
            return
        parent, entry = target.parent, Path(Path(path).name)
    else:
        _run_with_lock(target.parent, check_target)
        parent, entry = target.parent, Path()

    with _create_temporary_directory(parent, destination) as temporary_directory:
        temporary_path = temporary_directory / entry
        (temporary_path.parent if is_file else temporary_path).mkdir(exist_ok=True)
        yield temporary_path

        if merge_directory:
            _run_with_lock(
                target.parent,
                lambda: _merge_files(temporary_directory, destination, initial_checksums),
            )
        elif is_file:
            _replace_file(temporary_path, target)
            if overwrite in _RECORDING_POLICIES:
                _record_checksum(target)
        else:
            _write_manifest(temporary_path, kind, _compute_checksums(temporary_path))
            # The target is checked again because it may have changed while the block ran.
            _run_with_lock(
                target.parent, check_target, lambda: _replace_directory(temporary_path, target)
            )


@contextmanager
def reserve_standard_output() -> Iterator[None]:
    """Reserve standard output for the path ``-``: anything printed goes to standard error."""
    with _reserved_stdout.set(_reserved_stdout.get() or sys.stdout), redirect_stdout(sys.stderr):
        yield


def check_output(
    *paths: PathLike | None,
    kind: OutputKind = OutputKind.FILE,
    overwrite: OverwritePolicy = OverwritePolicy.REPLACE,
    inputs: Collection[PathLike | None] = (),
    input_checksums: Collection[str] = (),
) -> None:
    """Raise unless `open_output` may write all of `paths` and none of them is an input.

    Parameters
    ----------
    *paths
        The destinations of one command. None is ignored.
    kind, overwrite
        As for `open_output`.
    inputs
        Input files, which no policy may overwrite under any name. None is ignored.
    input_checksums
        SHA-256 checksums of input files whose current paths are unknown.

    Raises
    ------
    OptionError
        If two of `paths` are the same file, or one of them is an input.
    InputError
        If `overwrite` does not allow a destination to be replaced, or it cannot be written.
    """
    destinations = [path for path in paths if path]
    targets = [_resolve_path(path) for path in destinations]
    input_files = [file for path in inputs if path and (file := _resolve_path(path)).is_file()]
    for path, target in zip(destinations, targets, strict=True):
        if targets.count(target) > 1:
            raise OptionError(f"Two outputs name the same file, {path}. Use distinct paths.")
        if str(path) == STANDARD_STREAM:
            if kind is OutputKind.FILE:
                continue
            raise OptionError(
                f'The {kind} is a directory, so it cannot go to standard output ("-"). Specify a '
                "path."
            )
        if target.is_file() and (
            any(map(target.samefile, input_files))
            or (input_checksums and _compute_checksum(target) in input_checksums)
        ):
            raise OptionError(
                f"{path} is the input, which is never overwritten. Choose another output path."
            )
        if _find_merge_directory(path, kind, overwrite)[0]:
            continue
        if kind is not OutputKind.FILE:
            _check_directory(path, target, kind)
        elif overwrite in _RECORDING_POLICIES:
            _check_file(path, target, overwrite)


def _check_file(path: PathLike, target: Path, overwrite: OverwritePolicy) -> None:
    if target.is_dir():
        raise InputError(f"{path} is a directory, but the output is a file. Choose another path.")
    if (
        overwrite is OverwritePolicy.IF_UNMODIFIED
        and target.is_file()
        and target.stat().st_size
        and not _matches_recorded_checksum(target)
    ):
        raise InputError(
            f"{path} exists and is not an unmodified genecourse output. "
            "Choose another path, or overwrite it with --force."
        )


def _check_directory(path: PathLike, target: Path, kind: OutputKind) -> None:
    hint = f"Specify a new directory, such as {Path(path) / kind}."
    if target.exists():
        if not target.is_dir():
            raise InputError(
                f"{path} is a file, but the output is a directory. Choose another path."
            )
        if any(target.iterdir()) and _read_manifest(target).kind != kind:
            raise InputError(
                f"{path} is not empty and is not a genecourse {kind} directory, so it was not "
                f"modified. {hint}"
            )
        if os.path.ismount(target) or Path.cwd().is_relative_to(target):
            raise InputError(
                f"{path} is in use as the working directory or a mount point, so it cannot be "
                f"replaced atomically. {hint}"
            )
    ancestor = next(parent for parent in target.parents if parent.exists())
    if not ancestor.is_dir():
        raise InputError(f"{path} cannot be created, because {ancestor} is a file.")
    _check_writable(path, [ancestor, target])
    if target.exists():
        output_names = [*_read_manifest(target).checksums, f"{FIGURES_DIRECTORY}/*"]
        output_directories = {target / name for file in output_names for name in Path(file).parents}
        # A read-only directory of the user's is moved into the new result, if its mode can be set.
        blocked = (
            entry
            for entry in filter(_is_read_only_directory, target.iterdir())
            if entry not in output_directories and not _is_owned(entry)
        )
        _check_writable(path, [*sorted(output_directories), *blocked])


def _check_writable(path: PathLike, directories: Iterable[Path]) -> None:
    for directory in filter(_is_read_only_directory, directories):
        raise InputError(
            f"{path} cannot be written: {directory} is read-only. Make it writable, or choose "
            "another path."
        )


def _is_read_only_directory(path: Path) -> bool:
    return path.is_dir(follow_symlinks=False) and not os.access(path, os.W_OK | os.X_OK)


def _is_owned(path: Path) -> bool:
    """Return whether the user may change the mode of `path`."""
    try:
        path.chmod(path.stat().st_mode)
    except OSError:
        return False
    return True


def _find_merge_directory(
    path: PathLike, kind: OutputKind, overwrite: OverwritePolicy
) -> tuple[PathLike | None, Path]:
    """Return the directory that the output is merged into, if any, and its relative path there."""
    if overwrite is OverwritePolicy.MERGE:
        if kind is OutputKind.FILE:
            raise ValueError("OverwritePolicy.MERGE requires a directory; got OutputKind.FILE.")
        return Path(path), Path()
    if overwrite is OverwritePolicy.ATTACH:
        absolute = Path(path).expanduser().absolute()
        if kind is OutputKind.FILE:
            entry = absolute.parent if absolute.parent.name == FIGURES_DIRECTORY else absolute
            is_reserved = entry.name in (REPORT_FILE, FIGURES_DIRECTORY)
        else:
            entry, is_reserved = absolute, absolute.name == EXPORTS_DIRECTORY
        if is_reserved and _read_manifest(entry.parent).kind == OutputKind.RESULT:
            return entry.parent, absolute.relative_to(entry.parent)
    return None, Path()


def _resolve_path(path: PathLike) -> Path:
    # Path.expanduser raises if there is no home directory.
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


@contextmanager
def _create_temporary_directory(parent: Path, destination: PathLike) -> Iterator[Path]:
    """Yield a new directory in `parent`. An OSError inside it is reported for `destination`."""
    # tempfile.mkdtemp would set mode 0o700 regardless of the umask.
    directory = parent / f"{_TEMPORARY_PREFIX}{os.urandom(4).hex()}"
    _remove_stale_directories(parent)
    try:
        directory.mkdir(parents=True)
        yield directory
    except OSError as error:
        if error.errno and (not error.filename or directory.name in str(error.filename)):
            error.filename = str(destination)
        raise
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _remove_stale_directories(parent: Path) -> None:
    """Remove the temporary directories of killed runs. Recent ones may still be in use."""
    with suppress(OSError):
        for directory in parent.glob(f"{_TEMPORARY_PREFIX}*"):
            if time.time() - directory.stat().st_mtime > _STALE_AGE_SECONDS:
                shutil.rmtree(directory)


def _run_with_lock(directory: Path, *operations: Callable[[], None]) -> None:
    """Run short operations while `directory` is locked, deferring Ctrl-C until they finish."""

    def run_operations() -> None:
        with ExitStack() as stack:
            # Windows and some network file systems cannot lock a directory.
            with suppress(ImportError, OSError):
                import fcntl

                descriptor = os.open(directory, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                # The wait times out because the calling script may itself hold the lock.
                for _ in range(_LOCK_ATTEMPTS):
                    with suppress(BlockingIOError):
                        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(_LOCK_RETRY_SECONDS)
            for operation in operations:
                operation()

    # KeyboardInterrupt is raised only in the main thread, which joins the worker on exit.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(bool).result()  # A thread that is still starting would not be joined.
        pool.submit(run_operations).result()


def _replace_file(source: Path, target: Path) -> None:
    if target.exists():
        shutil.copymode(target, source)
    source.replace(target)


def _replace_directory(source: Path, target: Path) -> None:
    """Rename `source` to `target`, and move the user files of the old `target` into it."""
    if not target.exists():
        source.rename(target)
        return
    _remove_stale_directories(target)
    checksums = _read_manifest(target).checksums
    # Iterate over the directory, because a tampered manifest could name files outside it.
    unmodified_names = [
        name for name in _list_files(target) if _is_unmodified(target / name, checksums.get(name))
    ]
    shutil.copymode(target, source)
    # The backup is not hidden, so that the user files can be found if the process is killed.
    backup = target.with_name(f"{target.name[:100]}.previous-{os.urandom(4).hex()}")
    try:
        target.rename(backup)
        source.rename(target)
    finally:
        if not target.exists():
            backup.rename(target)
        elif backup.exists():
            for name in [*unmodified_names, MANIFEST]:
                (backup / name).unlink(missing_ok=True)
                for subdirectory in Path(name).parents[:-1]:
                    with suppress(OSError):
                        (backup / subdirectory).rmdir()
            _move_user_files(backup, target, {backup / name for name in checksums})


def _merge_files(source: Path, directory: PathLike, initial_checksums: dict[str, str]) -> None:
    """Move the files of `source` into `directory`, which must still have `initial_checksums`."""
    target = _resolve_path(directory)
    added_checksums = _compute_checksums(source)
    kind, checksums = _read_manifest(target)
    if any(checksums.get(name, initial) != initial for name, initial in initial_checksums.items()):
        raise InputError(
            f"Another run has replaced {directory}. Use a separate output directory for each run."
        )
    _check_writable(directory, ((target / name).parent for name in added_checksums))
    for name in added_checksums:
        file = target / name
        if os.path.lexists(file) and not _is_unmodified(file, checksums.get(name)):
            _rename_user_file(file, file)
        file.parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(file)
    if kind:
        _write_manifest(target, kind, checksums | added_checksums)


def _move_user_files(source: Path, target: Path, previous_outputs: set[Path]) -> None:
    """Move the contents of `source` into `target`, renaming on conflict, and remove `source`.

    A file in `previous_outputs` is always renamed, or it would be mistaken for a new output.
    """

    def has_conflict(entry: Path) -> bool:
        return entry in previous_outputs or os.path.lexists(target / entry.name)

    # Entries without a conflict move first, so that a renamed file cannot take their names.
    for entry in sorted(source.iterdir(), key=has_conflict):
        destination = target / entry.name
        is_directory = entry.is_dir() and not entry.is_symlink()
        if (
            is_directory
            and not destination.is_file()
            and any(entry in path.parents for path in previous_outputs)
        ):
            destination.mkdir(exist_ok=True)
        if not has_conflict(entry):
            _move_entry(entry, destination)
        elif is_directory and destination.is_dir():
            _move_user_files(entry, destination, previous_outputs)
        else:
            _rename_user_file(entry, destination)
    source.rmdir()


def _move_entry(source: Path, target: Path) -> None:
    """Rename `source`. Moving a directory rewrites its ``..`` entry, so it must be writable."""
    if not _is_read_only_directory(source):
        source.rename(target)
        return
    mode = source.stat().st_mode
    source.chmod(mode | stat.S_IRWXU)
    try:
        source = source.rename(target)
    finally:
        source.chmod(mode)


def _rename_user_file(file: Path, reserved_path: Path) -> None:
    """Move `file` to the first unused ``.yours`` variant of `reserved_path`."""
    stems = (f"{reserved_path.stem}.yours{number or ''}" for number in count())
    new_path = next(p for p in map(reserved_path.with_stem, stems) if not os.path.lexists(p))
    _move_entry(file, new_path)
    logger.info("Your version of %s is kept as %s.", reserved_path.name, new_path)


def _list_files(directory: Path) -> list[str]:
    paths = (Path(root, name) for root, _, names in os.walk(directory) for name in names)
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _compute_checksums(directory: Path) -> dict[str, str]:
    names = [name for name in _list_files(directory) if name != MANIFEST]
    return {name: _compute_checksum(directory / name) for name in names}


def _is_unmodified(path: Path, expected_checksum: str | None) -> bool:
    if not expected_checksum or not path.is_file() or path.is_symlink():
        return False
    return _compute_checksum(path) == expected_checksum


def _read_manifest(directory: Path) -> _Manifest:
    try:
        manifest = json.loads((directory / MANIFEST).read_bytes())
        return _Manifest(manifest["kind"], dict(manifest["files"]))
    except OSError, ValueError, KeyError, TypeError:
        return _Manifest(None, {})


def _write_manifest(directory: Path, kind: str, checksums: dict[str, str]) -> None:
    with open_output(directory / MANIFEST) as temporary_path:
        temporary_path.write_text(json.dumps({"kind": kind, "files": checksums}, indent=1) + "\n")


def _get_record_path(target: Path) -> Path:
    """Return the file in the user's state directory that stores the checksum of `target`."""
    state_directory = _resolve_path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    return state_directory / "genecourse" / "written" / hashlib.sha256(bytes(target)).hexdigest()


def _record_checksum(target: Path) -> None:
    with suppress(OSError):
        record_path = _get_record_path(target)
        record_path.parent.mkdir(parents=True, exist_ok=True)
        record_path.write_text(_compute_checksum(target))


def _matches_recorded_checksum(target: Path) -> bool:
    with suppress(OSError):
        return _get_record_path(target).read_bytes() == _compute_checksum(target).encode()
    return False
