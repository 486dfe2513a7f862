"""A study's output directory, and the journal of finished jobs that lets the study resume.

journal.jsonl has one line per finished job. It is append-only, so a crash can at worst truncate the
last line, and that job is then run again.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from genecourse._version import __version__
from genecourse.errors import InputError
from genecourse.runtime.atomic_write import (
    MANIFEST,
    OutputKind,
    PathLike,
    check_output,
    open_output,
)

SETTINGS_FILE = "study.json"
JOURNAL_FILE = "journal.jsonl"
FORMAT_VERSION = 1

# The rows that a job contributes, by table name. All values are JSON-serialisable.
type JobOutput = dict[str, list[list[Any]]]


class Journal:
    """The outputs of finished jobs, by job key.

    Parameters
    ----------
    directory : path-like or None
        The study directory, which is created or resumed. If None, nothing is written.
    settings : mapping
        Everything that the outputs depend on.
    """

    def __init__(self, directory: PathLike | None, settings: Mapping[str, Any]) -> None:
        self.outputs: dict[str, JobOutput] = {}
        self._path = None
        if directory is not None:
            initialise_directory(directory, settings)
            self._path = Path(directory).expanduser().resolve() / JOURNAL_FILE
            self.outputs = _read_outputs(self._path)

    def record_output(self, key: str, output: JobOutput) -> None:
        """Store the output of a finished job, and append it to the journal file."""
        self.outputs[key] = output
        if self._path:
            try:
                with self._path.open("ab") as file:
                    # The leading newline terminates any line that a crash truncated.
                    file.write(b"\n" + json.dumps([key, output], separators=(",", ":")).encode())
            except OSError as error:
                error.filename = str(self._path)  # ENOSPC from a write has no file name.
                raise


def initialise_directory(path: PathLike, settings: Mapping[str, Any]) -> None:
    """Create a study directory, or check that the existing one has the same `settings`."""
    directory = Path(path).expanduser()
    check_output(directory, kind=OutputKind.STUDY)
    versions = {"format_version": FORMAT_VERSION, "version": __version__}
    settings_json = json.dumps(versions | dict(settings), indent=1) + "\n"
    file_names = {entry.name for entry in directory.iterdir()} if directory.exists() else set()
    # A study that failed before its first job has no results to protect.
    if file_names <= {SETTINGS_FILE, MANIFEST}:
        with open_output(directory, OutputKind.STUDY) as temporary_directory:
            (temporary_directory / SETTINGS_FILE).write_text(settings_json)
    else:
        _check_settings_match(directory, json.loads(settings_json))


def _check_settings_match(directory: Path, requested: dict[str, Any]) -> None:
    try:
        saved = dict(json.loads((directory / SETTINGS_FILE).read_bytes()))
    except FileNotFoundError, ValueError, TypeError:
        raise InputError(
            f"{directory / SETTINGS_FILE} is missing or corrupt, so the study cannot be resumed. "
            "Choose a new output directory."
        ) from None
    changed_keys = [key for key in requested | saved if saved.get(key) != requested.get(key)]
    if changed_keys:
        changes = "; ".join(
            f"{key} was {_format_value(saved.get(key))} "
            f"and is now {_format_value(requested.get(key))}"
            for key in (["study"] if "study" in changed_keys else changed_keys)
        )
        raise InputError(
            f"{directory} contains a study with different settings: {changes}. "
            "Use the saved settings to resume it, or choose a new output directory."
        )


def _format_value(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 120 else f"{text[:60]}…{text[-60:]}"


def _read_outputs(path: Path) -> dict[str, JobOutput]:
    """Read a journal file, skipping empty and truncated lines."""
    outputs = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            key, output = json.loads(line)
        except ValueError, TypeError:
            continue
        outputs[key] = output
    return outputs
