"""Run a study's jobs and hold its tables.

Jobs run in the calling process, in local worker processes or on a Dask cluster, with identical
results.
"""

import functools
import hashlib
import json
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from genecourse._version import __version__
from genecourse.errors import GenecourseError, InputError, OptionError, check_integer
from genecourse.readers.files import import_optional_module
from genecourse.runtime import resources
from genecourse.runtime.atomic_write import OutputKind, OverwritePolicy, PathLike, open_output
from genecourse.runtime.resources import (
    get_thread_count,
    require_memory,
    thread_limit,
    track_progress,
)
from genecourse.studies.journal import JobOutput, Journal, initialise_directory

if TYPE_CHECKING:
    from genecourse.studies.report import Page

logger = logging.getLogger(__name__)

_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)
_BYTES_PER_RUN = 20_000
_RESUME_HINT = "Finished jobs are saved in the output directory; rerun the study to resume."

type _JobExecutor = Callable[[Job], tuple[str, JobOutput]]
type _KeyedOutputs = Generator[tuple[str, JobOutput]]


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The result of `study_scenarios` or `study_missing`.

    ``study["summary"]`` is short for ``study.tables["summary"]``.

    Attributes
    ----------
    settings : dict
        Everything that the tables depend on, as saved in study.json.
    tables : dict of str to DataFrame
        Tidy tables by name.
    notes : tuple of str
        The assumptions that the study made and the parts that it skipped.

    Examples
    --------
    >>> import genecourse as gc
    >>> study = gc.study_scenarios(scenarios="S1", methods="euclidean", sets=2, workers=1)
    >>> study
    Study(scenarios; tables: summary, overall, comparisons, runs)
    >>> study["runs"]["set"].tolist()
    [1, 2]
    """

    settings: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    notes: tuple[str, ...]
    _page_builder: Callable[[Study], Page]

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.tables[name]

    def __repr__(self) -> str:
        return f"Study({self.settings['study']}; tables: {', '.join(self.tables)})"

    def build_page(self) -> Page:
        """Build the content of report.html.

        Returns
        -------
        Page
            The text and tables. Its attribute `figures` maps names to matplotlib figures.
        """
        return self._page_builder(self)

    def save(self, folder: PathLike, report: bool = True) -> None:
        """Write study.json and one .tsv file per table.

        Parameters
        ----------
        folder : path-like
            The output directory. It must be new, empty, or a study with the same settings.
        report : bool, default True
            Whether to also write report.html and figures/*.svg.
        """
        initialise_directory(folder, self.settings)
        with open_output(folder, OutputKind.STUDY, OverwritePolicy.MERGE) as temporary_directory:
            for name, table in self.tables.items():
                table.to_csv(
                    temporary_directory / f"{name}.tsv",
                    sep="\t",
                    index=False,
                    float_format="%.6g",
                    lineterminator="\n",
                )
        if report:
            page = self.build_page()
            with open_output(
                folder, OutputKind.STUDY, OverwritePolicy.MERGE
            ) as temporary_directory:
                page.write_files(temporary_directory)


class Job(NamedTuple):
    """One unit of work: the call ``function(plan, *arguments)``.

    Attributes
    ----------
    name : str
        The job type. It is saved in journal.jsonl, so changing it prevents resuming.
    function : callable
        Computes the job's output.
    arguments : tuple
        Strings and numbers that identify the job among those of the same `name`.
    """

    name: str
    function: Callable[..., JobOutput]
    arguments: tuple[str | float, ...]

    @property
    def key(self) -> str:
        """The job's key in the journal, such as ``cluster_sets S1 1 10``."""
        return " ".join([self.name, *map(str, self.arguments)])


class Runner(ExitStack):
    """A context manager for a study's workers, which start on first use and stop on exit.

    Parameters
    ----------
    workers : int, optional
        The number of local processes; by default one per core.
    scheduler : str or distributed.Client, optional
        The address of a Dask scheduler, or a Dask client.
    """

    def __init__(self, workers: int | None = None, scheduler: Any = None) -> None:
        super().__init__()
        if workers is not None:
            check_integer("workers", workers, minimum=1)
        if scheduler is not None:
            if workers is not None:
                raise OptionError("workers and scheduler are mutually exclusive. Pass only one.")
            if isinstance(scheduler, str) and not scheduler.strip():
                raise OptionError("scheduler is empty. Pass an address such as tcp://host:8786.")
            import_optional_module("distributed", "dask", "A Dask scheduler")
        self._worker_count = workers or get_thread_count()
        self._scheduler = scheduler

    def run_jobs(
        self, label: str, plan: Any, jobs: Sequence[Job], journal: Journal
    ) -> list[JobOutput]:
        """Run the jobs that are not in `journal`, and return all outputs in the order of `jobs`."""
        pending_jobs = [job for job in jobs if job.key not in journal.outputs]
        if finished_count := len(jobs) - len(pending_jobs):
            logger.info(
                "%s: %s of %s jobs were already done.",
                label,
                f"{finished_count:,}",
                f"{len(jobs):,}",
            )
        if pending_jobs:
            execute_job = functools.partial(_execute_job, __version__, plan)
            with (
                track_progress(label, len(jobs)) as advance_progress,
                closing(self._dispatch_jobs(execute_job, pending_jobs)) as outputs,
            ):
                advance_progress(finished_count)
                for key, output in outputs:
                    journal.record_output(key, output)
                    advance_progress(1)
        return [journal.outputs[job.key] for job in jobs]

    def _dispatch_jobs(self, execute_job: _JobExecutor, jobs: Sequence[Job]) -> _KeyedOutputs:
        """Yield each job's key and output, in order of completion."""
        if self._scheduler is not None:
            yield from self._run_on_cluster(execute_job, jobs)
        elif self._worker_count == 1:
            yield from map(execute_job, jobs)
        else:
            yield from self._run_in_processes(execute_job, jobs)

    def _run_in_processes(self, execute_job: _JobExecutor, jobs: Sequence[Job]) -> _KeyedOutputs:
        try:
            for future in as_completed([self._pool.submit(execute_job, job) for job in jobs]):
                yield future.result()
        except BrokenExecutor as error:
            raise GenecourseError(
                "A worker process terminated or could not unpickle its job. If it ran out of "
                f"memory, reduce workers. {_RESUME_HINT}"
            ) from error

    def _run_on_cluster(self, execute_job: _JobExecutor, jobs: Sequence[Job]) -> _KeyedOutputs:
        import distributed

        # Jobs are self-contained, so the scheduler can reassign those of a lost worker.
        futures = self._client.map(execute_job, jobs, key="genecourse", pure=False)
        try:
            for future in distributed.as_completed(futures, loop=self._client.loop):
                yield future.result()
                future.release()
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise GenecourseError(
                f"The Dask cluster aborted a job: {error} {_RESUME_HINT}"
            ) from error
        finally:
            for future in futures:
                future.release()

    @functools.cached_property
    def _pool(self) -> Any:
        # Unlike the standard library's pool, loky can pickle lambdas and notebook functions.
        from loky import ProcessPoolExecutor

        pool = ProcessPoolExecutor(
            self._worker_count,
            initializer=_initialise_worker,
            initargs=(os.getpid(),),
            env=_SINGLE_THREAD_ENVIRONMENT,
        )
        self.callback(pool.shutdown, kill_workers=True)
        return pool

    @functools.cached_property
    def _client(self) -> Any:
        from distributed import Client

        client = self._scheduler
        if not isinstance(client, Client):
            try:
                client = self.enter_context(Client(self._scheduler, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(
                    f"Cannot connect to a Dask scheduler at {self._scheduler} ({error}). "
                    "Pass the address that `dask scheduler` printed."
                ) from None
        if not client.nthreads():
            logger.info("The Dask scheduler has no workers yet; waiting for them.")
        return client


def derive_rng(*key: str | float) -> np.random.Generator:
    """Return a generator that depends only on `key`, not on the worker or the order of jobs."""
    digest = hashlib.sha256(json.dumps(key).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16], "little"))


def check_run_count(run_count: int, hint: str) -> None:
    """Raise TooLargeError, ending in `hint`, if the outputs of `run_count` runs exceed memory."""
    require_memory(run_count * _BYTES_PER_RUN, f"A study of {run_count:,} runs", hint)


def collect_table(outputs: Sequence[JobOutput], name: str, columns: Sequence[str]) -> pd.DataFrame:
    """Concatenate the rows that the jobs contributed to the table `name`."""
    rows = [row for output in outputs for row in output.get(name, [])]
    return pd.DataFrame(rows, columns=list(columns))


def _execute_job(client_version: str, plan: Any, job: Job) -> tuple[str, JobOutput]:
    if client_version != __version__:
        raise GenecourseError(
            f"A worker has genecourse {__version__}, but the study runs {client_version}. "
            "Install the same version on every worker."
        )
    with thread_limit(1):
        return job.key, job.function(plan, *job.arguments)


def _initialise_worker(parent_pid: int) -> None:
    """Disable SIGINT and progress bars, which the parent handles, and exit when the parent does."""
    import psutil

    def exit_when_orphaned() -> None:
        # os.getppid() would not do: on Windows it keeps returning the id of a dead parent.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    resources.PROGRESS_DELAY_SECONDS = np.inf
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_when_orphaned, daemon=True).start()
