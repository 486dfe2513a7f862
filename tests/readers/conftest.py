"""Fixtures of the reader tests."""

import pytest


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes `content` to a temporary file and returns its path.

    `content` is text, bytes or a list of rows, in which spaces become tabs and ~ an empty cell.
    """

    def write_content(content, name="table.txt"):
        if isinstance(content, list):
            content = "".join("\t".join(row.split()).replace("~", "") + "\n" for row in content)
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content
