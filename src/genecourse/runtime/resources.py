"""Resources of a long computation: its threads, its memory and its progress bar.

Parallel work runs on a plain thread pool. Unlike Numba's threading layers, the pool survives a
fork, may be entered from several threads at once, and can be interrupted between work items.
"""

import functools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from time import monotonic

from genecourse.errors import TooLargeError, check_integer

type ProgressCallback = Callable[[int], None]

PROGRESS_DELAY_SECONDS = 2.0

# Up to this size, querying the available memory takes longer than the job itself.
_MAX_UNCHECKED_BYTES = 64 * 2**20

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")

_max_threads: ContextVar[int | None] = ContextVar("thread_limit", default=None)


@contextmanager
def thread_limit(threads: int | None) -> Iterator[None]:
    """Limit the number of threads that genecourse uses inside a ``with`` block.

    Results do not depend on the number of threads.

    Parameters
    ----------
    threads : int or None
        The maximum number of threads, at least 1. None keeps the current limit, which by default
        is the number of cores available to the process.

    Raises
    ------
    OptionError
        If `threads` is neither None nor a positive integer.

    Examples
    --------
    >>> import genecourse as gc
    >>> with gc.thread_limit(1):
    ...     gc.linkage([[0], [1], [5]]).shape
    (2, 4)
    """
    if threads is not None:
        check_integer("threads", threads, minimum=1)
    with _max_threads.set(threads or _max_threads.get()):
        yield


def get_thread_count() -> int:
    """Return the active thread limit, or else the number of cores available to this process."""
    return _max_threads.get() or _count_cores(os.getpid())


def map_in_parallel[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item]
) -> list[Output]:
    """Return ``[function(item) for item in items]``, computed on several threads.

    An interrupt takes effect when the running calls return, so keep each well under a second.
    Nested calls run serially on the thread that makes them.
    """
    pending = deque(enumerate(items))
    if len(pending) <= 1 or (worker_count := min(get_thread_count(), len(pending))) == 1:
        return [function(item) for _, item in pending]
    outputs: dict[int, Output] = {}

    def drain_queue() -> None:
        with thread_limit(1):
            try:
                while True:
                    try:
                        index, item = pending.popleft()
                    except IndexError:
                        return
                    outputs[index] = function(item)
            finally:
                pending.clear()  # After an exception, this stops the other threads too.

    futures = [_get_thread_pool(os.getpid()).submit(drain_queue) for _ in range(worker_count - 1)]
    try:
        drain_queue()
    finally:
        for future in futures:
            if not future.cancel():
                future.result()
    return [outputs[index] for index in range(len(outputs))]


def split_range(count: int, chunk_size: int) -> list[tuple[int, int]]:
    """Split ``range(count)`` into (start, stop) pairs of at most `chunk_size` items."""
    return [(start, min(start + chunk_size, count)) for start in range(0, count, chunk_size)]


@functools.cache
def _count_cores(process_id: int) -> int:
    """Count the usable cores. Unlike `os.process_cpu_count`, loky respects a container's quota."""
    from loky import cpu_count

    return cpu_count()


@functools.cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return one pool per process, because a forked child inherits a pool without its threads."""
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="genecourse")


def require_memory(byte_count: int, purpose: str, hint: str) -> None:
    """Raise TooLargeError unless `byte_count` more bytes are available.

    The error message starts with `purpose` and ends with `hint`.
    """
    if byte_count > _MAX_UNCHECKED_BYTES and byte_count > (
        available_bytes := get_available_memory()
    ):
        raise TooLargeError(
            f"{purpose} needs {byte_count / 1e9:,.2f} GB of memory, "
            f"and {available_bytes / 1e9:,.2f} GB is available. {hint}"
        )


def get_available_memory() -> int:
    """Return the bytes available under the strictest machine, cgroup or process limit."""
    import psutil

    available_by_limit = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        address_space_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space_limit != psutil.RLIM_INFINITY:
            available_by_limit.append(address_space_limit - process.memory_info().vms)
        available_by_limit.extend(_iter_cgroup_available_bytes())
    return max(min(available_by_limit), 0)


def _iter_cgroup_available_bytes() -> Iterator[int]:
    """Yield the bytes available under each memory limit on this process's cgroups (v1 and v2).

    Containers and batch schedulers may set the limit on any ancestor of the process's cgroup.
    """
    if not _CGROUP_MEMBERSHIP_FILE.exists():
        return
    for line in _CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, cgroup_name = line.split(":", 2)
        if not controllers:
            mount_point, limit_file, usage_field = _CGROUP_ROOT, "memory.max", "anon"
        elif "memory" in controllers.split(","):
            mount_point = _CGROUP_ROOT / "memory"
            limit_file, usage_field = "memory.limit_in_bytes", "total_rss"
        else:
            continue
        cgroup_path = Path(cgroup_name.lstrip("/"))
        for directory in (mount_point / path for path in (cgroup_path, *cgroup_path.parents)):
            try:
                limit = (directory / limit_file).read_text().strip()
                tokens = (directory / "memory.stat").read_text().split()
            except OSError:
                continue
            if limit != "max":
                # The usage field excludes the page cache, which is reclaimed on demand.
                statistics = dict(zip(tokens[::2], tokens[1::2], strict=True))
                yield int(limit) - int(statistics.get(usage_field, 0))


@contextmanager
def track_progress(label: str, total_steps: int) -> Iterator[ProgressCallback]:
    """Yield a callback that takes the number of steps completed since its previous call.

    The progress bar is created only after `PROGRESS_DELAY_SECONDS`, so short jobs have no
    overhead. It is shown on a terminal or in a notebook, and never written to a log file.
    """
    display_time = monotonic() + PROGRESS_DELAY_SECONDS
    completed_steps = 0
    progress_bar = None

    def report_progress(step_count: int) -> None:
        nonlocal completed_steps, progress_bar
        completed_steps += step_count
        if progress_bar is not None:
            progress_bar.update(step_count)
        elif monotonic() >= display_time:
            from tqdm import tqdm

            progress_bar = tqdm(
                desc=label,
                total=total_steps,
                initial=completed_steps,
                leave=False,
                # None disables the bar unless stderr is a terminal, which a notebook's is not.
                disable=False if "ipykernel" in sys.modules else None,
                miniters=0,
            )

    try:
        yield report_progress
    finally:
        if progress_bar is not None:
            progress_bar.close()
