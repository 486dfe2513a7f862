"""The thread pool and its limit."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import genecourse as gc
from genecourse.runtime import resources
from genecourse.runtime.resources import get_thread_count, map_in_parallel, thread_limit

VALUES = np.random.default_rng(0).normal(size=(4000, 6))


def test_results_keep_input_order_and_nested_calls_are_serial():
    with thread_limit(4):
        assert map_in_parallel(lambda item: (item, get_thread_count()), range(50)) == [
            (item, 1) for item in range(50)
        ]
        assert get_thread_count() == 4


def test_cgroup_cpu_quota_limits_thread_count(monkeypatch):
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda _: 1)
    monkeypatch.setattr(resources, "_count_cores", resources._count_cores.__wrapped__)
    assert get_thread_count() == 1


@pytest.mark.parametrize("exception_type", [ZeroDivisionError, KeyboardInterrupt])
def test_exception_stops_other_threads(exception_type):
    started_items, failed = [], threading.Event()

    def process_item(item):
        started_items.append(item)
        if item == 0:
            failed.set()
            raise exception_type
        failed.wait()
        np.linalg.inv(np.eye(100))  # Releases the GIL, so that the failing thread can run.

    with thread_limit(2), pytest.raises(exception_type):
        map_in_parallel(process_item, range(100_000))
    assert len(started_items) < 100_000


@pytest.mark.parametrize("limit", [0, -1, 1.5])
def test_invalid_thread_limit_raises(limit):
    with pytest.raises(gc.OptionError, match="threads must be"), thread_limit(limit):
        pass


def test_linkage_is_thread_safe():
    with ThreadPoolExecutor(4) as pool:
        trees = list(pool.map(gc.linkage, [VALUES] * 4, ["ward"] * 4))
    for tree in trees:
        assert_array_equal(tree, gc.linkage(VALUES, "ward"))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_linkage_works_after_fork():
    with thread_limit(2):
        expected = gc.linkage(VALUES, "ward")
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert_array_equal(pool.apply_async(gc.linkage, (VALUES, "ward")).get(120), expected)
