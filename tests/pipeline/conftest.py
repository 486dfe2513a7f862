import pytest
from planted import COURSE

import genecourse as gc


@pytest.fixture(scope="module")
def result():
    return gc.cluster(COURSE)
