"""Configuration and fixtures for all tests."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure():
    # A shell starts background jobs with SIGINT ignored, but some tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    """Store the checksums of written files outside the user's home directory."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def shared_directory():
    """Return the directory of real data sets and R's results, which is outside the repository."""
    directory = os.environ.get("GENECOURSE_SHARED")
    if not directory:
        pytest.skip("set GENECOURSE_SHARED to the directory that contains data/ and reference/")
    return Path(directory)


@pytest.fixture(scope="session")
def data_directory():
    """Return the directory of the small reference files in the repository."""
    return Path(__file__).parent / "data"
