"""Kill real processes during a study, while a user-defined method blocks on a lock file."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest

import genecourse as gc

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")

BLOCKING_METHOD_SOURCE = """
import os, pathlib, time

MODULE_DIRECTORY = pathlib.Path(__file__).parent
call_count = 0

def cluster_by_level(course, k):
    global call_count
    call_count += 1
    if call_count > 4 and (MODULE_DIRECTORY / "block.lock").exists():
        (MODULE_DIRECTORY / f"{os.getpid()}.blocked").touch()
        while (MODULE_DIRECTORY / "block.lock").exists():
            time.sleep(0.02)
    return course.values.mean(axis=1).argsort().argsort() * k // len(course.values)
"""
STUDY_ARGUMENTS = [
    *("genecourse", "study", "scenarios", "--sets", "2", "--weights", "0,1", "--no-report"),
    *("--scenarios", "1,2,3,4,5,6,7,8,9,10,11,12", "--methods", "cgr,blocking:cluster_by_level"),
]
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def module_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("modules")
    (directory / "blocking.py").write_text(BLOCKING_METHOD_SOURCE)
    return directory


@pytest.fixture(scope="module")
def expected_tables(module_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("expected") / "study"
    command = [sys.executable, "-m", *STUDY_ARGUMENTS, "--workers", "1", "-o", directory]
    subprocess.run(
        command, env=build_environment(module_directory), check=True, capture_output=True
    )
    assert len(read_tables(directory)) == 8
    return read_tables(directory)


@pytest.fixture
def lock_file(module_directory, expected_tables):
    (module_directory / "block.lock").touch()
    yield module_directory / "block.lock"
    for path in [module_directory / "block.lock", *module_directory.glob("*.blocked")]:
        path.unlink(missing_ok=True)


@pytest.fixture
def start_process(module_directory, tmp_path):
    """Yield a function that starts `python -m ...` with a log file. Teardown kills the process."""
    with ExitStack() as stack:

        def start_module(*arguments, log="study.log"):
            process = subprocess.Popen(
                [sys.executable, "-m", *arguments],
                env=build_environment(module_directory),
                cwd=tmp_path,
                stdout=stack.enter_context((tmp_path / log).open("w")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_module


def build_environment(module_directory):
    paths = [str(module_directory), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def read_tables(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.tsv")}


def count_finished_jobs(directory):
    journal = directory / "journal.jsonl"
    return journal.read_bytes().count(b"\n") if journal.exists() else 0


def wait_until(condition, *processes):
    deadline = time.monotonic() + 600
    while not condition():
        assert all(process.poll() is None for process in processes), "a process exited early"
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_until_workers_block(lock_file, directory, *processes):
    """Wait until both workers block in a job and 2 jobs have finished. Return the workers' PIDs."""
    wait_until(lambda: len(list(lock_file.parent.glob("*.blocked"))) == 2, *processes)
    wait_until(lambda: count_finished_jobs(directory) >= 2, *processes)
    return [int(path.stem) for path in lock_file.parent.glob("*.blocked")]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_dask_study_with_killed_worker_matches_local_tables(
    lock_file, start_process, expected_tables, tmp_path
):
    pytest.importorskip("distributed")
    scheduler_file, directory = tmp_path / "scheduler.json", tmp_path / "study"
    scheduler = start_process(
        "dask",
        "scheduler",
        *LOOPBACK_OPTIONS,
        "--port",
        "0",
        "--scheduler-file",
        scheduler_file,
        log="scheduler.log",
    )
    wait_until(
        lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"), scheduler
    )
    address = json.loads(scheduler_file.read_text())["address"]
    assert address.startswith("tcp://127.0.0.1:")
    options = [*LOOPBACK_OPTIONS, "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path]
    workers = [
        start_process("dask", "worker", address, *options, log=f"{name}.log") for name in "ab"
    ]
    study = start_process(*STUDY_ARGUMENTS, "--scheduler", address, "-o", directory)

    blocked_pids = wait_until_workers_block(lock_file, directory, study, *workers)
    assert sorted(blocked_pids) == sorted(worker.pid for worker in workers)
    workers[0].kill()
    workers[0].wait()
    assert count_finished_jobs(directory) < 12
    lock_file.unlink()

    assert study.wait(600) == 0, (tmp_path / "study.log").read_text()
    assert read_tables(directory) == expected_tables


@pytest.mark.parametrize("stop_method", ["killed", "interrupted"])
def test_stopped_study_terminates_workers_and_resumes(
    stop_method, lock_file, start_process, expected_tables, tmp_path
):
    directory, log = tmp_path / "study", tmp_path / "study.log"
    study = start_process(*STUDY_ARGUMENTS, "--workers", "2", "-o", directory)
    workers = list(map(psutil.Process, wait_until_workers_block(lock_file, directory, study)))
    if stop_method == "killed":
        study.kill()
        study.wait()
    else:
        os.killpg(study.pid, signal.SIGINT)
        assert study.wait(600) == 130
        assert log.read_text().endswith("Interrupted.\n")
        assert "Traceback" not in log.read_text()
    wait_until(lambda: all(map(has_exited, workers)))
    finished_count = count_finished_jobs(directory)
    assert not read_tables(directory)
    with (directory / "journal.jsonl").open("ab") as journal:
        journal.write(b'\n["cluster_sets S12 1 2",{"runs":[["S12",1,"cg')
    lock_file.unlink()

    resumed = start_process(*STUDY_ARGUMENTS, "--workers", "1", "-o", directory, log="resumed.log")
    assert resumed.wait(600) == 0
    resumed_log = (tmp_path / "resumed.log").read_text()
    assert f"{finished_count} of 14 jobs were already done" in resumed_log
    assert count_finished_jobs(directory) == 14 + 1
    assert read_tables(directory) == expected_tables


def test_unreachable_scheduler_error_names_address():
    pytest.importorskip("distributed")
    import dask

    with (
        socket.socket() as unconnected_socket,
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
    ):
        unconnected_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unconnected_socket.getsockname()[1]}"
        with pytest.raises(gc.InputError, match=f"Cannot connect to a Dask scheduler at {address}"):
            gc.study_scenarios(scenarios=1, sets=1, methods="euclidean", scheduler=address)


def test_worker_exits_when_the_watched_process_does():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as parent:
        script = (
            "import time; from genecourse.studies.runner import _initialise_worker; "
            f"_initialise_worker({parent.pid}); print(flush=True); time.sleep(60)"
        )
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as worker:
            worker.stdout.readline()
            assert worker.poll() is None
            parent.kill()
            assert worker.wait(timeout=30) == 1
