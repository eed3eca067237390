"""A search with hundreds of simulated workers: their utilization, and the time to resume.

    python -m benchmarks.workers.simulation [--workers 256] [--trials 10000] [--strategy auto]

Only the executor is simulated; the search, strategy and journal are real. A trial takes about a
minute on a clock that skips idle time but counts all the time that the search itself uses.
"""

import argparse
import heapq
import math
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import evocell
from benchmarks.common import print_header, print_row, time_command
from evocell.core.types import Task, ValidationScores
from evocell.execution.executor import InlineExecutor, Job
from evocell.nas import lifecycle
from evocell.spaces.hybrid.arch import HybridArch
from evocell.spaces.hybrid.space import HybridSpace

# The task of the packaged sample.
SPACE = HybridSpace(Task(channels=1, height=28, width=28, class_count=10))
MEDIAN_TRIAL_SECONDS = 60
# Identified by name, because importing it would import torch before `resume` does.
TRIAL_FUNCTION = "evocell.nas.training_evaluator._train_and_validate"


def simulate_accuracy(arch: HybridArch) -> float:
    """Return an accuracy that depends on the MACs and the last stage's tokens, with some noise."""
    noise = zlib.crc32(repr(arch).encode()) / 2**32
    log_token_count = SPACE.get_features(arch)[2]
    token_factor = 1.5 + 0.3 * math.tanh(log_token_count - 3)
    error = SPACE.compute_cost(arch).macs ** -0.15 * token_factor
    return max(0.1, 1 - error * (1 + 0.05 * noise))


def get_trial_arch(job: Job[Any]) -> HybridArch | None:
    """Return the architecture that `job` evaluates, or None if it is not a trial."""
    if not isinstance(job.function, partial):
        return None
    function = job.function.func
    if f"{function.__module__}.{function.__name__}" != TRIAL_FUNCTION:
        return None
    _, training_job, _ = job.function.args
    return training_job.arch


class SimulatedExecutor(InlineExecutor):
    """Simulates trials, and runs all other jobs inline.

    Args:
        worker_count: The number of trials that run in parallel.
        max_trial_count: Submitting a trial beyond this count interrupts the search.

    Attributes:
        start_times: When each trial started, on the simulated clock.
        end_times: When each trial ends, on the simulated clock.
        overhead_seconds: The real time that the search used before submitting each trial.
    """

    def __init__(self, worker_count: int, max_trial_count: int) -> None:
        super().__init__()
        self.slot_count = worker_count
        self.start_times: list[float] = []
        self.end_times: list[float] = []
        self.overhead_seconds: list[float] = []
        self._max_trial_count = max_trial_count
        self._rng = np.random.default_rng(0)
        # A heap of (end time, sequence number, job).
        self._running_trials: list[tuple[float, int, Job[Any]]] = []
        self._skipped_seconds = 0.0
        self._last_submit_time = time.monotonic()

    def submit(self, job: Job[Any]) -> None:
        if (arch := get_trial_arch(job)) is None:
            super().submit(job)
            return
        now = time.monotonic()
        self.overhead_seconds.append(now - self._last_submit_time)
        self._last_submit_time = now
        if len(self.start_times) == self._max_trial_count:
            raise KeyboardInterrupt

        accuracy = simulate_accuracy(arch)
        job.result = ValidationScores(accuracy=accuracy, score=accuracy)
        job.elapsed_seconds = MEDIAN_TRIAL_SECONDS * self._rng.lognormal(0, 0.3)
        start_time = now + self._skipped_seconds
        end_time = start_time + job.elapsed_seconds
        self.start_times.append(start_time)
        self.end_times.append(end_time)
        heapq.heappush(self._running_trials, (end_time, len(self.end_times), job))

    def wait(self) -> Job[Any]:
        if self._pending_jobs:
            return super().wait()
        end_time, _, job = heapq.heappop(self._running_trials)
        self._skipped_seconds = max(self._skipped_seconds, end_time - time.monotonic())
        return job

    def compute_utilization(self) -> float:
        """Return the fraction of worker time in trials, between the first and the last start."""
        first_start_time = self.start_times[0]
        last_start_time = self.start_times[-1]
        busy_seconds = (np.minimum(self.end_times, last_start_time) - self.start_times).sum()
        return busy_seconds / self.slot_count / (last_start_time - first_start_time)


@contextmanager
def use_executor(executor: SimulatedExecutor) -> Iterator[None]:
    """Make searches use `executor`, and suppress the interruption that it raises."""
    with (
        mock.patch.object(lifecycle, "open_executor", lambda _: nullcontext(executor)),
        suppress(evocell.Stopped),
    ):
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=256)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--strategy", default="auto")
    parser.add_argument("--resume", help="only resume this run, up to its first new trial")
    arguments = parser.parse_args()
    if arguments.resume:
        with use_executor(SimulatedExecutor(arguments.workers, max_trial_count=0)):
            evocell.resume(arguments.resume, quiet=True)
        return

    executor = SimulatedExecutor(arguments.workers, arguments.trials + arguments.workers)
    with tempfile.TemporaryDirectory() as run_directory:
        with use_executor(executor):
            evocell.search(
                out=run_directory,
                space="hybrid",
                strategy=arguments.strategy,
                time="10h",
                trials=10**6,
                max_macs="5M",
                flip=False,
                quiet=True,
            )
        trials = evocell.show(run_directory).trials
        resume_seconds, _ = time_command(
            sys.executable, "-m", __spec__.name, *sys.argv[1:], "--resume", run_directory
        )

    # The first interval is the search's startup.
    overhead_seconds = np.array(executor.overhead_seconds[1:])
    overhead_text = ", ".join(
        f"{1000 * tenth.mean():.0f}" for tenth in np.array_split(overhead_seconds, 10)
    )
    distinct_count = len({trial.arch for trial in trials})
    print_header(f"{arguments.workers} simulated workers", "Result")
    print_row("Trials, and distinct architectures", f"{len(trials):,} and {distinct_count:,}")
    print_row("Worker utilization", f"{executor.compute_utilization():.1%}")
    print_row("Overhead per trial in each tenth of the run, ms", overhead_text)
    print_row("Longest interval between two submissions", f"{overhead_seconds.max():.1f} s")
    print_row("From process start to the first trial of `resume`", f"{resume_seconds:.1f} s")


if __name__ == "__main__":
    main()
