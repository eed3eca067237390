"""An executor that distributes jobs over workers and replaces workers that die or hang."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from math import ceil, inf
from queue import Empty, SimpleQueue
from typing import Any

from numpy.typing import NDArray

from evocell.core.errors import TrainingFailedError
from evocell.execution.backend import Worker, WorkerBackend, WorkerLostError, WorkerSlot
from evocell.execution.executor import Job, JobFailedError, SharedArray
from evocell.execution.messages import JobResult, WorkerMessage
from evocell.execution.worker import run_with_torch_threads

_POLL_INTERVAL_SECONDS = 0.25
# A job times out only after this multiple of its expected heartbeat interval...
_EXPECTED_INTERVAL_FACTOR = 30
# ...and this multiple of the longest interval observed for any job, which adapts to slow machines.
_OBSERVED_INTERVAL_FACTOR = 5
# A slot is no longer used after this many consecutive workers have failed to start in it.
_MAX_STARTUP_FAILURES = 2
_MAX_SECONDS_WITHOUT_WORKERS = 600

type _WorkerEvent = WorkerMessage | WorkerLostError


@dataclass(eq=False)
class _JobState:
    """A submitted job, with the device of each worker that was lost while running it."""

    job: Job[Any]
    failed_devices: list[str] = field(default_factory=list)


@dataclass(eq=False)
class _WorkerState:
    """The pool's record of one worker.

    Attributes:
        is_ready: Whether the worker has completed its startup check.
        is_delivered: Whether the function most recently sent has reached the worker.
        assignment: The job that the worker is running, if any.
        job_start_time: `time.monotonic()` when that job was assigned.
        last_heartbeat: The pool's wait clock at that job's most recent message.
    """

    slot: WorkerSlot
    worker: Worker
    is_ready: bool = False
    is_delivered: bool = False
    assignment: _JobState | None = None
    job_start_time: float = 0.0
    last_heartbeat: float = 0.0


class WorkerPool:
    """An `Executor` with one worker in each slot of a backend.

    Timeouts use a wait clock that advances only while `wait` polls for messages, by a bounded step
    per poll. Time during which the machine sleeps or this process is suspended therefore does not
    make workers time out.

    Args:
        backend: Provides the slots and starts the workers.
        heartbeat_timeout: Minimum seconds without a message before a job is considered hung.
        run_with_threads: Called in the worker with a thread count and a job's function.
    """

    def __init__(
        self,
        backend: WorkerBackend,
        heartbeat_timeout: float,
        *,
        run_with_threads: Callable[[int, Callable[[], Any]], Any] = run_with_torch_threads,
    ) -> None:
        self.backend = backend
        self.heartbeat_timeout = heartbeat_timeout
        self.run_with_threads = run_with_threads

        self._workers: dict[WorkerSlot, _WorkerState] = {}
        self._device_cores_by_slot: dict[WorkerSlot, int] = {}
        self._pending_jobs = deque[_JobState]()
        self._completed_jobs = deque[Job[Any]]()
        self._events = SimpleQueue[tuple[_WorkerState, _WorkerEvent]]()
        self._startup_failures = Counter[WorkerSlot]()
        self._last_failure_cause = "no worker is available"

        # The wait clock in seconds, and values measured on it.
        self._wait_clock = 0.0
        self._last_health_check = 0.0
        self._last_worker_ready = 0.0
        self._max_heartbeat_interval = 0.0

        self.start_workers()

    @property
    def slot_count(self) -> int:
        return max(1, len(self._device_cores_by_slot))

    @property
    def device_count(self) -> int:
        return max(1, len({slot.device for slot in self._device_cores_by_slot}))

    def share_array(self, array: NDArray[Any]) -> SharedArray:
        return self.backend.share_array(array)

    def submit(self, job: Job[Any]) -> None:
        self._pending_jobs.append(_JobState(job))
        self._assign_jobs()

    def wait(self) -> Job[Any]:
        while not self._completed_jobs:
            self._assign_jobs()
            self._poll_events()
            if self._wait_clock - self._last_health_check >= _POLL_INTERVAL_SECONDS:
                self._check_health()
        return self._completed_jobs.popleft()

    def start_workers(self) -> None:
        """Refresh the slots from the backend, and start a worker in each empty one.

        Raises:
            TrainingFailedError: If workers have repeatedly failed to start in every slot.
        """
        available_slots = self.backend.get_slots()
        self._device_cores_by_slot = {
            slot: core_count
            for slot, core_count in available_slots.items()
            if self._startup_failures[slot] < _MAX_STARTUP_FAILURES
        }
        if available_slots and not self._device_cores_by_slot:
            raise TrainingFailedError(f"No worker could start: {self._last_failure_cause}.")
        for slot in sorted(self._device_cores_by_slot.keys() - self._workers.keys()):
            state = _WorkerState(slot, self.backend.start_worker(slot))
            self._workers[slot] = state
            # The startup check: a trivial function that makes the worker import torch.
            self._send_function(state, int, thread_count=1)

    def close(self) -> None:
        """Stop all workers, in parallel."""
        with ThreadPoolExecutor() as thread_pool:
            list(thread_pool.map(lambda state: state.worker.stop(), self._workers.values()))
        self._workers.clear()

    def _assign_jobs(self) -> None:
        """Start pending jobs on idle workers, in submission order."""
        while self._pending_jobs and (state := self._select_worker(self._pending_jobs[0])):
            assignment = self._pending_jobs.popleft()
            job = assignment.job
            if assignment.failed_devices and job.retry_factory:
                function = job.retry_factory()
            else:
                function = job.function
            state.assignment = assignment
            state.job_start_time = time.monotonic()
            state.last_heartbeat = self._wait_clock
            thread_count = self._get_thread_count(state.slot, job.max_concurrency)
            self._send_function(state, function, thread_count=thread_count)

    def _select_worker(self, job_state: _JobState) -> _WorkerState | None:
        """Return the idle worker that should run the job, or None if the job should wait.

        Prefer a device that has not lost this job, then the lowest load, then the highest core
        count. A device that has lost the job may be shutting down, so the job waits if another
        device has a busy worker.
        """
        workers = self._workers.values()
        idle_workers = [state for state in workers if state.is_ready and not state.assignment]
        if not idle_workers:
            return None
        failed_devices = set(job_state.failed_devices)
        running_job_counts = Counter(state.slot.device for state in workers if state.assignment)
        selected = min(
            idle_workers,
            key=lambda state: (
                state.slot.device in failed_devices,
                running_job_counts[state.slot.device],
                -self._device_cores_by_slot.get(state.slot, 0),
            ),
        )
        other_busy_devices = running_job_counts.keys() - failed_devices
        if selected.slot.device in failed_devices and other_busy_devices:
            return None
        return selected

    def _get_thread_count(self, slot: WorkerSlot, max_concurrency: float) -> int:
        """Divide the cores of the device of `slot` among the jobs that can run on it at once."""
        colocated_worker_count = sum(
            other.device == slot.device for other in self._device_cores_by_slot
        )
        parallel_job_count = ceil(min(colocated_worker_count, max_concurrency / self.device_count))
        return max(1, self._device_cores_by_slot.get(slot, 1) // max(1, parallel_job_count))

    def _send_function(
        self, state: _WorkerState, function: Callable[[], Any], *, thread_count: int
    ) -> None:
        """Send `function` to a worker from a new thread, which queues the worker's messages."""
        wrapped_function = partial(self.run_with_threads, thread_count, function)

        def relay_messages() -> None:
            event: _WorkerEvent
            try:
                state.is_delivered = False
                state.worker.send(wrapped_function)
                state.is_delivered = True
                while not isinstance(event := state.worker.receive(), JobResult):
                    self._events.put((state, event))
            except WorkerLostError as error:
                event = error
            except Exception as error:
                event = JobResult(error=error)
            self._events.put((state, event))

        threading.Thread(target=relay_messages, daemon=True).start()

    def _poll_events(self) -> None:
        """Handle at most one event, and advance the wait clock by the time spent blocking."""
        start_time = time.monotonic()
        try:
            state, event = self._events.get(timeout=_POLL_INTERVAL_SECONDS)
        except Empty:
            return
        finally:
            self._wait_clock += min(time.monotonic() - start_time, 2 * _POLL_INTERVAL_SECONDS)
        # Ignore late events from a worker that has been stopped.
        if self._workers.get(state.slot) is state:
            self._handle_event(state, event)

    def _handle_event(self, state: _WorkerState, event: _WorkerEvent) -> None:
        if isinstance(event, WorkerLostError):
            self._handle_lost_worker(state, cause=str(event))
        elif state.assignment:
            self._handle_job_message(state, state.assignment.job, event)
        elif isinstance(event, JobResult):
            # Without an assignment, this is the result of the startup check.
            state.is_ready = not event.error
            if event.error:
                self._handle_lost_worker(state, cause=str(event.error))

    def _handle_job_message(
        self, state: _WorkerState, job: Job[Any], message: WorkerMessage
    ) -> None:
        """Record a heartbeat, then complete `job` or pass `message` to its callbacks."""
        heartbeat_interval = self._wait_clock - state.last_heartbeat
        self._max_heartbeat_interval = max(self._max_heartbeat_interval, heartbeat_interval)
        state.last_heartbeat = self._wait_clock
        if not isinstance(message, JobResult):
            job.dispatch_message(message)
            return
        self._startup_failures[state.slot] = 0
        self._complete_job(state, job, message)
        if message.needs_restart:
            self._stop_worker(state)

    def _handle_lost_worker(self, state: _WorkerState, *, cause: str) -> None:
        """Stop a dead or hung worker, and requeue its job or fail it with `cause`."""
        self._last_failure_cause = cause
        if not (state.is_ready and state.is_delivered):
            self._startup_failures[state.slot] += 1
        if assignment := state.assignment:
            # A worker that died while idle never received the job, so no attempt is counted.
            if state.is_delivered:
                assignment.failed_devices.append(state.slot.device)
            max_attempts = max(self.backend.max_attempts, 2 if assignment.job.retry_factory else 1)
            if len(assignment.failed_devices) < max_attempts:
                self._pending_jobs.appendleft(assignment)
            else:
                error = JobFailedError(f"WorkerLost: {cause}")
                self._complete_job(state, assignment.job, JobResult(error=error))
        self._stop_worker(state)

    def _complete_job(self, state: _WorkerState, job: Job[Any], result: JobResult) -> None:
        job.result = result.value
        job.error = result.error
        job.elapsed_seconds = time.monotonic() - state.job_start_time
        state.assignment = None
        self._completed_jobs.append(job)

    def _stop_worker(self, state: _WorkerState) -> None:
        del self._workers[state.slot]
        state.worker.stop()
        # Force a health check, which starts the replacement.
        self._last_health_check = -inf

    def _check_health(self) -> None:
        """Stop workers that have timed out or lost their slot, and fill the empty slots.

        Raises:
            TrainingFailedError: If no worker has been ready for `_MAX_SECONDS_WITHOUT_WORKERS`.
        """
        for state in list(self._workers.values()):
            if state.assignment:
                heartbeat_age = self._wait_clock - state.last_heartbeat
                if heartbeat_age > self._get_timeout(state.assignment.job):
                    cause = f"the worker timed out after {heartbeat_age:.0f} s without progress"
                    self._handle_lost_worker(state, cause=cause)
            elif state.slot not in self._device_cores_by_slot:
                self._stop_worker(state)
        self.start_workers()
        self._last_health_check = self._wait_clock
        if any(state.is_ready for state in self._workers.values()):
            self._last_worker_ready = self._wait_clock
        elif self._wait_clock - self._last_worker_ready > _MAX_SECONDS_WITHOUT_WORKERS:
            raise TrainingFailedError(
                f"No worker has been ready for {_MAX_SECONDS_WITHOUT_WORKERS} s: "
                f"{self._last_failure_cause}."
            )

    def _get_timeout(self, job: Job[Any]) -> float:
        """Return the seconds without a message after which `job` is considered hung."""
        return max(
            self.heartbeat_timeout,
            _EXPECTED_INTERVAL_FACTOR * job.expected_heartbeat_interval,
            _OBSERVED_INTERVAL_FACTOR * self._max_heartbeat_interval,
        )
