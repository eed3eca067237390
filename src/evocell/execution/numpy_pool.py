"""Local workers that start quickly, for jobs that do not need torch."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from threadpoolctl import threadpool_info, threadpool_limits

from evocell.execution.executor import Executor, Job
from evocell.execution.local import LocalBackend
from evocell.execution.pool import WorkerPool

# One process cannot feed more workers than this with items.
_MAX_MAP_WORKER_COUNT = 8
# This bounds the memory of the items and results that are waiting.
_PENDING_JOBS_PER_WORKER = 3


def count_numpy_cores() -> int:
    """Return the number of usable cores, without importing torch."""
    import joblib

    # The size of NumPy's thread pool reflects `OMP_NUM_THREADS`.
    thread_counts = [library["num_threads"] for library in threadpool_info()]
    core_count = int(joblib.cpu_count())
    return min(core_count, max(thread_counts, default=core_count))


@contextmanager
def open_numpy_pool(worker_count: int) -> Iterator[Executor]:
    """Start `worker_count` workers, and stop them on exit."""
    with TemporaryDirectory(prefix="evocell-", ignore_cleanup_errors=True) as directory:
        backend = LocalBackend(Path(directory), worker_count)
        with closing(WorkerPool(backend, inf, run_with_threads=_call_with_numpy_threads)) as pool:
            yield pool


def map_in_workers[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Like the built-in `map`, with a worker for each core. `items` are consumed lazily."""
    worker_count = min(count_numpy_cores(), _MAX_MAP_WORKER_COUNT)
    if worker_count == 1:
        yield from map(function, items)
        return
    calls = (partial(function, item) for item in items)
    pending_jobs = deque[Job[Result]]()
    completed_jobs: set[Job[Result]] = set()
    with open_numpy_pool(worker_count) as pool:
        while True:
            for call in islice(calls, _PENDING_JOBS_PER_WORKER * worker_count - len(pending_jobs)):
                pending_jobs.append(Job(call))
                pool.submit(pending_jobs[-1])
            if not pending_jobs:
                return
            job = pending_jobs.popleft()
            while job not in completed_jobs:
                completed_jobs.add(pool.wait())
            completed_jobs.remove(job)
            if job.error:
                raise job.error
            yield cast("Result", job.result)


def _call_with_numpy_threads(thread_count: int, function: Callable[[], Any]) -> Any:
    with threadpool_limits(thread_count):
        return function()
