from importlib import resources

import numpy as np
import pytest

import genecourse as gc
from genecourse.simulation.profiles import load_paper_profiles, read_profile_file


def test_bundled_profile_file_matches_paper_profiles():
    profiles = read_profile_file(str(resources.files("genecourse.simulation") / "profiles.tsv"))
    assert np.array_equal(profiles.means, load_paper_profiles().means)
    assert profiles.kinds.tolist() == load_paper_profiles().kinds.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "group,0,2,8\n007,0,1.5,3\nNA,2,2,2\n",
        "\ufeffName;0 h;2 h;8 h;\r\n007;0;1,5;3;\r\nNA;2;2;2;\r\n",
        "\tt0\tt2\tt8\n007\t0\t1.5\t3\n\nNA\t2\t2\t2",
    ],
)
def test_reads_common_delimiters_and_time_formats(text, tmp_path):
    (tmp_path / "profiles.txt").write_bytes(text.encode())
    means, kinds, names, times = read_profile_file(tmp_path / "profiles.txt", replicates=1)
    assert means.tolist() == [[[0, 1.5, 3]], [[2, 2, 2]]]
    assert (list(kinds), list(names), times) == (["pattern", "constant"], ["007", "NA"], (0, 2, 8))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("group,0h,2h\na,1,high\nb,1,2\n", 'line 2, column "2h"'),
        ("group,0h,0h\na,1,2\nb,1,2\n", "same time"),
        ("group,0h,2h,size\na,1,2,50\nb,1,2,50\n", "size"),
        ("group,0h,2h\na,1,2\n,1,2\n", "empty group"),
    ],
)
def test_invalid_file_error_identifies_cause(text, message, tmp_path):
    (tmp_path / "profiles.csv").write_text(text)
    with pytest.raises(gc.InputError, match=message):
        read_profile_file(tmp_path / "profiles.csv")
