"""Test the formatting of name lists in messages."""

import pytest

from genecourse.text import format_names


@pytest.mark.parametrize(
    ("names", "max_count", "expected"),
    [
        ([], 5, ""),
        ([1, 2], 2, '"1", "2"'),
        ("abc", 1, '"a" and 2 more'),
        ("abcdef", None, '"a", "b", "c", "d", "e", "f"'),
        (["x" * 80], 5, f'"{"x" * 80}"'),
        (["x" * 81], 5, f'"{"x" * 77}..."'),
    ],
)
def test_format_names_limits_count_and_length(names, max_count, expected):
    assert format_names(names, max_count) == expected
