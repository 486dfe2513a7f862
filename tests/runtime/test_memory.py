"""Detection of the available memory."""

import sys

import pytest

import genecourse as gc
from genecourse.runtime import resources


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups require Linux")
@pytest.mark.parametrize(
    ("membership", "directory", "limit_file", "usage"),
    [
        ("0::/job/step", "job", "memory.max", "anon 100\nfile 5000\n"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss 100\n"),
    ],
)
def test_memory_limit_of_parent_cgroup_applies(
    membership, directory, limit_file, usage, tmp_path, monkeypatch
):
    (tmp_path / directory / "step").mkdir(parents=True)
    (tmp_path / directory / limit_file).write_text("100000100\n")
    (tmp_path / directory / "memory.stat").write_text(usage)
    (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{membership}\n")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    assert resources.get_available_memory() == 10**8
    resources.require_memory(10**8, "This", "")
    with pytest.raises(gc.TooLargeError, match=r"This needs 0\.20 GB .* 0\.10 GB is available"):
        resources.require_memory(2 * 10**8, "This", "")
