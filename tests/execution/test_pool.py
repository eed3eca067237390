"""`WorkerPool` with real local processes. The jobs do not import torch, so workers start fast."""

import os
import signal
import sys
import time
from contextlib import closing
from functools import partial
from importlib import import_module

import numpy as np
import psutil
import pytest

from evocell.core.errors import TrainingFailedError
from evocell.execution.executor import Job, as_completed, run_job
from evocell.execution.local import LocalBackend
from evocell.execution.pool import WorkerPool

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

# Functions are pickled by name, so they must be in a module that the workers can import.
WORKER_FUNCTIONS_SOURCE = """
import os
import time

from evocell.execution.messages import report_checkpoint, report_progress

def run_with_recorded_threads(thread_count, function):
    os.environ["THREAD_COUNT"] = str(thread_count)
    return function()

def import_missing_module(thread_count, function):
    import no_such_module

def get_environment_variable(name):
    time.sleep(0.1)
    return os.environ.get(name)

def send_signal_to_self(signal_number):
    os.kill(os.getpid(), signal_number)
    return "survived"

def report_checkpoints_slowly():
    print("Output on stdout must not corrupt the message pipe.")
    for step in range(5):
        time.sleep(0.3)
        report_checkpoint({"step": step})
    return "done"

def report_progress_rapidly():
    for step in range(100):
        report_progress(step / 100)

def exhaust_memory():
    return bytearray(2**62)

def sum_shared_array(shared_array):
    array = shared_array()
    assert not array.flags.owndata, "expected a memory map, got a copy"
    return int(array.sum())
"""


@pytest.fixture
def functions(tmp_path, monkeypatch):
    (tmp_path / "worker_functions.py").write_text(WORKER_FUNCTIONS_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    return import_module("worker_functions")


def open_pool(backend, run_with_threads, heartbeat_timeout=9.0):
    return closing(WorkerPool(backend, heartbeat_timeout, run_with_threads=run_with_threads))


@pytest.fixture
def pool(functions, tmp_path):
    """Two workers that share 8 cores, with a heartbeat timeout of 1 second."""
    backend = LocalBackend(tmp_path, worker_count=2, core_count=8)
    with open_pool(backend, functions.run_with_recorded_threads, heartbeat_timeout=1.0) as pool:
        yield pool
    children = psutil.Process().children()
    leaked_workers = [child for child in children if "run_local_worker" in str(child.cmdline())]
    assert not leaked_workers


def test_crash_timeout_and_memory_error_fail_only_their_own_job(pool, functions):
    checkpoints = []
    killed_job = Job(partial(functions.send_signal_to_self, signal.SIGKILL))
    slow_job = Job(functions.report_checkpoints_slowly, on_checkpoint=checkpoints.append)
    hung_job = Job(partial(functions.send_signal_to_self, signal.SIGSTOP))
    oversized_job = Job(functions.exhaust_memory)
    exiting_job = Job(partial(os._exit, 3))
    sigterm_job = Job(partial(functions.send_signal_to_self, signal.SIGTERM))
    jobs = [killed_job, slow_job, hung_job, oversized_job, exiting_job, sigterm_job]

    assert set(as_completed(pool, jobs)) == set(jobs)
    assert "SIGKILL, possibly out of memory" in str(killed_job.error)
    assert "timed out" in str(hung_job.error)
    assert "MemoryError" in str(oversized_job.error)
    assert "exited with status 3" in str(exiting_job.error)
    assert sigterm_job.result == "survived"
    assert slow_job.result == "done"
    assert checkpoints == [{"step": step} for step in range(5)]


def test_progress_messages_are_throttled(pool, functions):
    fractions = []
    run_job(pool, Job(functions.report_progress_rapidly, on_progress=fractions.append))
    assert 1 <= len(fractions) < 10


def test_job_with_retry_factory_is_retried_once_after_losing_its_worker(pool, functions):
    kill_worker = partial(functions.send_signal_to_self, signal.SIGKILL)
    recovering_job = Job(kill_worker, retry_factory=lambda: int)
    failing_job = Job(kill_worker, retry_factory=lambda: kill_worker)
    list(as_completed(pool, [recovering_job, failing_job]))
    assert recovering_job.result == 0
    assert recovering_job.error is None
    assert "SIGKILL" in str(failing_job.error)


def test_worker_killed_while_idle_fails_no_job(pool):
    process = psutil.Process(run_job(pool, Job(os.getpid)))
    process.kill()
    while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
        time.sleep(0.001)
    assert [job.result for job in as_completed(pool, [Job(int), Job(int)])] == [0, 0]


def test_cores_are_divided_among_concurrent_jobs(pool, functions):
    get_thread_count = partial(functions.get_environment_variable, "THREAD_COUNT")
    assert run_job(pool, Job(get_thread_count)) == "8"
    jobs = [Job(get_thread_count) for _ in range(3)]
    assert [job.result for job in as_completed(pool, jobs)] == ["4", "4", "4"]


def test_each_worker_is_assigned_one_visible_gpu(functions, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    backend = LocalBackend(tmp_path, worker_count=2, core_count=2, gpu_count=2)
    get_visible_gpus = partial(functions.get_environment_variable, "CUDA_VISIBLE_DEVICES")
    observed_gpus = set()
    with open_pool(backend, functions.run_with_recorded_threads) as pool:
        for job in as_completed(pool, [Job(get_visible_gpus) for _ in range(20)]):
            observed_gpus.add(job.result)
            if len(observed_gpus) == 2:
                break
    assert observed_gpus == {"3", "5"}


def test_workers_memory_map_noncontiguous_shared_array(pool, functions):
    array = np.arange(24, dtype=np.int16).reshape(2, 3, 4).transpose(2, 0, 1)
    shared_array = pool.share_array(array)
    np.testing.assert_array_equal(shared_array(), array)
    assert run_job(pool, Job(partial(functions.sum_shared_array, shared_array))) == array.sum()


def test_memory_mapped_array_is_shared_without_copy(pool, functions, tmp_path):
    cache_path = tmp_path / "cache.pixels"
    cache_path.write_bytes(bytes(range(10)))
    array = np.memmap(cache_path, np.uint8, "r", shape=(2, 4))
    paths_before = set(tmp_path.iterdir())
    shared_array = pool.share_array(array)
    assert set(tmp_path.iterdir()) == paths_before
    assert run_job(pool, Job(partial(functions.sum_shared_array, shared_array))) == array.sum()


def test_worker_keeps_cache_file_open_after_deletion(functions, tmp_path):
    cache_path = tmp_path / "cache.pixels"
    np.ones(10, np.uint8).tofile(cache_path)
    with open_pool(LocalBackend(tmp_path), functions.run_with_recorded_threads) as pool:
        shared_array = pool.share_array(np.memmap(cache_path, np.uint8, "r"))
        sum_array = partial(functions.sum_shared_array, shared_array)
        assert run_job(pool, Job(sum_array)) == 10
        cache_path.unlink()
        assert run_job(pool, Job(sum_array)) == 10


def test_startup_failure_reports_its_cause(functions, tmp_path):
    with (
        open_pool(LocalBackend(tmp_path), functions.import_missing_module) as pool,
        pytest.raises(TrainingFailedError, match=r"No worker could start.*no_such_module"),
    ):
        run_job(pool, Job(int))
