"""Jobs, the `Executor` protocol, and the executor that runs jobs in the calling process."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from math import inf
from typing import Any, Protocol, cast

from numpy.typing import NDArray

from evocell.core.errors import TrainingFailedError, UsageError
from evocell.execution.messages import (
    CheckpointMessage,
    ProgressMessage,
    StatusMessage,
    run_with_message_handler,
)

# A handle that returns its array in whichever process calls it.
SharedArray = Callable[[], NDArray[Any]]

_MAX_ERROR_LENGTH = 300


@dataclass(eq=False)
class Job[Result]:
    """A function for an executor to run, and its outcome once it has completed.

    Only `function` is sent to a worker, so only it must be picklable. The callbacks run in the
    process that submitted the job.

    Attributes:
        function: The work to run.
        on_progress: Receives each fraction that `function` passes to `report_progress`.
        on_checkpoint: Receives each state that `function` passes to `report_checkpoint`.
        expected_heartbeat_interval: Approximate maximum seconds between two reports on a laptop.
            A much longer interval is treated as a hang.
        max_concurrency: Upper bound on the number of jobs that run at the same time as this one,
            itself included. A lower value gives the job more threads.
        retry_factory: Returns the function to run after the job's worker is lost, typically one
            that resumes from the last checkpoint. Setting it allows at least one retry.
        result: The return value of `function`, if it succeeded.
        error: The cause of failure, if it failed.
        elapsed_seconds: Wall-clock duration of the last attempt.
    """

    function: Callable[[], Result]
    _: KW_ONLY
    on_progress: Callable[[float], None] | None = None
    on_checkpoint: Callable[[Mapping[str, Any]], None] | None = None
    expected_heartbeat_interval: float = 0.0
    max_concurrency: float = inf
    retry_factory: Callable[[], Callable[[], Result]] | None = None
    result: Result | None = field(default=None, init=False)
    error: Exception | None = field(default=None, init=False)
    elapsed_seconds: float = field(default=0.0, init=False)

    def dispatch_message(self, message: StatusMessage) -> None:
        """Pass the content of `message` to the matching callback, if one is set."""
        match message:
            case ProgressMessage(fraction) if self.on_progress:
                self.on_progress(fraction)
            case CheckpointMessage(state) if self.on_checkpoint:
                self.on_checkpoint(state)


class Executor(Protocol):
    """Runs jobs. A job that fails sets its own `error` and does not affect other jobs."""

    @property
    def slot_count(self) -> int:
        """The number of jobs that can currently run in parallel."""

    @property
    def device_count(self) -> int:
        """The number of GPUs or machines that the slots are distributed over."""

    def share_array(self, array: NDArray[Any]) -> SharedArray:
        """Return a handle to `array` that jobs can carry in place of a copy of its data."""

    def submit(self, job: Job[Any]) -> None:
        """Queue `job` without waiting for it."""

    def wait(self) -> Job[Any]:
        """Block until a submitted job completes, and return it."""


class JobFailedError(TrainingFailedError):
    """A job failed. The message starts with the type name of the original exception."""


class InlineExecutor:
    """Runs one job at a time inside `wait`. A crash or a hang affects the whole process."""

    slot_count = 1
    device_count = 1

    def __init__(self) -> None:
        self._pending_jobs: list[Job[Any]] = []

    def share_array(self, array: NDArray[Any]) -> SharedArray:
        return lambda: array

    def submit(self, job: Job[Any]) -> None:
        self._pending_jobs.append(job)

    def wait(self) -> Job[Any]:
        job = self._pending_jobs.pop(0)
        start_time = time.monotonic()
        callback_errors: list[Exception] = []

        def dispatch_message(message: StatusMessage) -> None:
            try:
                job.dispatch_message(message)
            except Exception as error:
                callback_errors.append(error)
                raise

        try:
            job.result = run_with_message_handler(job.function, dispatch_message)
        except Exception as error:
            job.error = make_picklable_error(error)
        if callback_errors:
            # As in a pool, a callback's error, such as a full disk, is not a job failure.
            raise callback_errors[0]
        job.elapsed_seconds = time.monotonic() - start_time
        return job


def make_picklable_error(error: Exception) -> Exception:
    """Convert `error` to a one-line `JobFailedError`; return a `UsageError` unchanged."""
    if isinstance(error, UsageError):
        return error
    message = " ".join(f"{type(error).__name__}: {error}".split())
    return JobFailedError(message[:_MAX_ERROR_LENGTH].removesuffix(":"))


def as_completed(executor: Executor, jobs: Iterable[Job[Any]]) -> Iterator[Job[Any]]:
    """Submit all `jobs` immediately and return an iterator over them in order of completion.

    `executor` must have no other unfinished jobs: its threads are divided among `jobs` alone.
    """
    batch = list(jobs)
    for job in batch:
        job.max_concurrency = min(job.max_concurrency, len(batch))
        executor.submit(job)
    return (executor.wait() for _ in batch)


def run_job[Result](executor: Executor, job: Job[Result], *, max_concurrency: float = 1) -> Result:
    """Run `job` and return its result, or raise its error. Restart it if its worker is lost.

    Args:
        executor: An executor with no other unfinished jobs.
        job: The job to run.
        max_concurrency: The job gets the threads that it would have as one of this many parallel
            jobs. The default gives it every core of its device.
    """
    job.max_concurrency = max_concurrency
    job.retry_factory = lambda: job.function
    executor.submit(job)
    executor.wait()
    if job.error:
        raise job.error
    return cast("Result", job.result)
