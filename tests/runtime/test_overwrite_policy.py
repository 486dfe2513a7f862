"""Overwrite rules for an output file that the user names."""

import hashlib

import pytest

import genecourse as gc
from genecourse.runtime.atomic_write import OverwritePolicy, check_output, open_output


@pytest.fixture
def output_path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "out.tsv"


def write_output(path, content, force=False, **inputs):
    overwrite = OverwritePolicy.from_force(force)
    check_output(path, None, overwrite=overwrite, **inputs)
    with open_output(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(content)
    return path.read_text()


def test_modified_file_requires_force(output_path):
    output_path.touch()
    assert [write_output(output_path, content) for content in "ab"] == ["a", "b"]
    output_path.write_text("edited")
    with pytest.raises(gc.InputError, match="--force"):
        write_output(output_path, "c")
    assert output_path.read_text() == "edited"
    assert write_output(output_path, "c", force=True) == "c"
    assert write_output(output_path, "d") == "d"


def test_open_output_enforces_policy_without_prior_check(output_path):
    output_path.write_text("user")
    with (
        pytest.raises(gc.InputError, match="--force"),
        open_output(output_path, overwrite=OverwritePolicy.IF_UNMODIFIED),
    ):
        pass


def test_input_is_protected_under_any_name(output_path):
    write_output(output_path, "old")
    (link := output_path.with_name("link.tsv")).hardlink_to(output_path)
    with pytest.raises(gc.OptionError, match="is the input"):
        write_output(output_path, "new", force=True, inputs=[None, link])
    checksum = hashlib.sha256(b"old").hexdigest()
    with pytest.raises(gc.OptionError, match="is the input"):
        write_output(output_path, "new", force=True, input_checksums={checksum})
    assert output_path.read_text() == "old"


def test_duplicate_outputs_are_rejected(output_path):
    with pytest.raises(gc.OptionError, match="same file"):
        check_output(output_path, str(output_path))


def test_file_without_recorded_checksum_requires_force(output_path):
    output_path.with_name("state").touch()  # The state directory cannot be created.
    assert write_output(output_path, "a") == "a"
    with pytest.raises(gc.InputError, match="--force"):
        write_output(output_path, "b")
