"""Atomic replacement of files and directories, and preservation of user files."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from genecourse import InputError
from genecourse.runtime.atomic_write import MANIFEST, OutputKind, OverwritePolicy, open_output


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def write_directory(path, files, kind=OutputKind.RESULT, overwrite=OverwritePolicy.REPLACE):
    with open_output(path, kind, overwrite) as temporary_directory:
        write_files(temporary_directory, files)


def list_names(directory):
    return [path.name for path in directory.iterdir()]


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_text()
        for path in directory.rglob("*")
        if path.is_file() and path.name != MANIFEST
    }


def test_rerun_replaces_outputs_and_keeps_user_files(tmp_path):
    output = tmp_path / "nested" / "out"
    write_directory(output, {"genes.tsv": "1", "clusters.tsv": "1", "stale.tsv": "1"})
    write_directory(
        output, {"figures/a.svg": "1", "old/b.svg": "1"}, overwrite=OverwritePolicy.MERGE
    )
    user_files = {"notes.txt": "n", "figures/user.svg": "u", "clusters.yours.tsv": "earlier"}
    write_files(output, user_files | {"clusters.tsv": "edited"})
    new_files = {"genes.tsv": "2", "clusters.tsv": "2", "figures/c.svg": "2"}
    write_directory(output, new_files)
    assert read_files(output) == user_files | new_files | {"clusters.yours1.tsv": "edited"}
    assert list_names(output.parent) == ["out"]
    assert not (output / "old").exists()


def test_merge_renames_conflicting_user_file(tmp_path):
    output = tmp_path / "out"
    write_directory(output, {})
    write_files(output, {"report.html": "user"})
    for text in "12":
        write_directory(output, {"report.html": text}, overwrite=OverwritePolicy.MERGE)
    assert read_files(output) == {"report.html": "2", "report.yours.html": "user"}


def test_merge_requires_directory_kind(tmp_path):
    with pytest.raises(ValueError, match="requires a directory"):
        write_directory(tmp_path / "out", {}, OutputKind.FILE, OverwritePolicy.MERGE)


def test_attached_outputs_are_deleted_with_their_result(tmp_path):
    output = tmp_path / "out"
    write_directory(output, {})
    for name in ("report.html", "figures/a.svg", "other.html"):
        with open_output(output / name, overwrite=OverwritePolicy.ATTACH) as temporary_path:
            temporary_path.write_text("1")
    for name in ("exports", "other"):
        write_directory(output / name, {"a": "1"}, OutputKind.EXPORT, OverwritePolicy.ATTACH)
    unattached_names = {"other.html", "other/a"}
    attached_names = {"report.html", "figures/a.svg", "exports/a"}
    assert set(read_files(output)) == attached_names | unattached_names
    write_directory(output, {})
    assert set(read_files(output)) == unattached_names


@pytest.mark.parametrize("name", ["thesis.docx", "run.json", MANIFEST])
def test_directory_without_valid_manifest_is_rejected(tmp_path, name):
    write_files(tmp_path / "out", {name: "{}"})
    with pytest.raises(InputError, match="was not modified"):
        write_directory(tmp_path / "out", {"genes.tsv": "1"})
    assert list_names(tmp_path / "out") == [name]


def test_directory_of_another_kind_is_rejected(tmp_path):
    write_directory(tmp_path / "out", {"table.tsv": "1"}, OutputKind.STUDY)
    with pytest.raises(InputError, match="not a genecourse result directory"):
        write_directory(tmp_path / "out", {})


def test_file_and_working_directory_are_rejected(tmp_path, monkeypatch):
    write_files(tmp_path, {"file": "user"})
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    for path, message in [("../file", "is a file"), ("../file/out", "is a file"), (".", "in use")]:
        with pytest.raises(InputError, match=message):
            write_directory(path, {})
    assert read_files(tmp_path) == {"file": "user"}


def test_symlinks_and_permissions_are_preserved(tmp_path):
    (tmp_path / "real").mkdir(mode=0o700)
    (tmp_path / "link").symlink_to("real")
    write_directory(tmp_path / "link", {"a": "1"})
    assert (tmp_path / "link").is_symlink()
    assert read_files(tmp_path / "real") == {"a": "1"}
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o700


@pytest.mark.parametrize("failing_call", [1, 2, 3])
def test_interrupted_rename_leaves_consistent_directory(tmp_path, monkeypatch, failing_call):
    output = tmp_path / "out"
    write_directory(output, {"a": "1", "b": "1"})
    write_files(output, {"notes": "user"})
    original_rename, calls = Path.rename, []

    def rename_or_interrupt(source, target):
        calls.append(source)
        if len(calls) == failing_call:
            raise KeyboardInterrupt
        return original_rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_directory(output, {"a": "2", "b": "2"})
    assert read_files(output)["a"] == read_files(output)["b"]
    assert [path.read_text() for path in tmp_path.glob("out*/notes")] == ["user"]


def test_killed_process_leaves_no_output(tmp_path):
    script = (
        "import os, sys\n"
        "from genecourse.runtime.atomic_write import OutputKind, open_output\n"
        "with open_output(sys.argv[1], OutputKind.RESULT) as directory:\n"
        "    (directory / 'genes.tsv').write_text('partial')\n"
        "    os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out"]).returncode == 9
    assert not (tmp_path / "out").exists()


def test_failed_write_keeps_existing_file(tmp_path):
    write_files(tmp_path, {"a.tsv": "old"})

    def write_to_full_disk():
        with open_output(tmp_path / "a.tsv") as temporary_path:
            temporary_path.write_text("partial")
            raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match=r"a\.tsv"):
        write_to_full_disk()
    assert list_names(tmp_path) == ["a.tsv"]
    assert read_files(tmp_path) == {"a.tsv": "old"}


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_sigint_during_cleanup_keeps_user_files(tmp_path, monkeypatch):
    output, original_unlink, interrupted_paths = tmp_path / "out", Path.unlink, []
    write_directory(output, {"a": "1", "b": "1"})
    write_files(output, {"notes.txt": "user"})

    def interrupt_first_unlink(path, **options):
        if not interrupted_paths:
            interrupted_paths.append(path)
            os.kill(os.getpid(), signal.SIGINT)
        original_unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", interrupt_first_unlink)
    with pytest.raises(KeyboardInterrupt):
        write_directory(output, {"a": "2"})
    assert list_names(tmp_path) == ["out"]
    assert read_files(output) == {"a": "2", "notes.txt": "user"}


def test_merge_fails_if_another_run_replaced_directory(tmp_path):
    output = tmp_path / "out"
    write_directory(output, {"genes.tsv": "first"})

    def merge_during_second_run():
        with open_output(output, OutputKind.RESULT, OverwritePolicy.MERGE) as temporary_directory:
            write_files(temporary_directory, {"report.html": "first"})
            write_directory(output, {"genes.tsv": "second"})

    with pytest.raises(InputError, match="Another run has replaced"):
        merge_during_second_run()
    assert read_files(output) == {"genes.tsv": "second"}


def test_concurrent_runs_leave_consistent_directory(tmp_path):
    output = tmp_path / "out"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run: write_directory(output, dict.fromkeys("abc", run)), "12345678"))
    assert list_names(tmp_path) == ["out"]
    files = read_files(output)
    assert files == dict.fromkeys("abc", files["a"])


def test_modified_output_is_renamed_even_without_conflict(tmp_path):
    output = tmp_path / "out"
    write_directory(output, {"figures/a.svg": "old"})
    write_files(output, {"figures/a.svg": "edited"})
    write_directory(output, {})
    assert list_names(output / "figures") == ["a.yours.svg"]


def test_only_stale_temporary_directories_are_removed(tmp_path):
    write_directory(tmp_path / "out", {})
    for name in (".genecourse-draft-old", "out/.genecourse-draft-old", ".genecourse-draft-new"):
        (tmp_path / name).mkdir()
        if name.endswith("old"):
            os.utime(tmp_path / name, (0, 0))
    write_directory(tmp_path / "out", {})
    remaining_names = [path.name for path in tmp_path.rglob(".genecourse-draft-*")]
    assert remaining_names == [".genecourse-draft-new"]


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="requires /dev/fd")
def test_pipe_is_written_directly():
    read_descriptor, write_descriptor = os.pipe()
    with (
        os.fdopen(read_descriptor) as reader,
        os.fdopen(write_descriptor, "w"),
        open_output(f"/dev/fd/{write_descriptor}") as path,
    ):
        path.write_text("a\n")
        assert reader.readline() == "a\n"
