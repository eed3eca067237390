"""Runs the seeds of an experiment in parallel on local workers."""

import pickle
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from uuid import UUID, uuid4

import cloudpickle
import numpy as np

from evocell.core.errors import TrainingFailedError, UsageError
from evocell.execution.executor import Executor, Job, SharedArray, as_completed
from evocell.execution.numpy_pool import count_numpy_cores, open_numpy_pool
from evocell.research.experiment import Experiment, SeedRun

# Fewer queries than this take less time than starting the workers.
_MIN_PARALLEL_QUERY_COUNT = 500

# In a worker, the experiment of the latest job.
_loaded_experiments: dict[UUID, Experiment] = {}


def select_worker_count(*, seed_count: int, query_count: int) -> int:
    """Return the number of workers for `query_count` queries per seed; 0 for none."""
    if seed_count * query_count < _MIN_PARALLEL_QUERY_COUNT:
        return 0
    worker_count = min(seed_count, count_numpy_cores())
    return worker_count if worker_count > 1 else 0


def open_seed_pool(worker_count: int) -> AbstractContextManager[Executor | None]:
    """Return a context with `worker_count` workers, or with None if that is 0."""
    return open_numpy_pool(worker_count) if worker_count else nullcontext()


def run_seeds(experiment: Experiment, executor: Executor | None) -> Iterator[SeedRun]:
    """Yield the run of each seed of `experiment`, in order of completion.

    Raises:
        UsageError: If `experiment` cannot be pickled, or a run raises it.
        TrainingFailedError: If a run on a worker raises another exception.
    """
    if executor is None:
        yield from map(experiment.run_seed, experiment.seeds)
        return
    try:
        # Unlike pickle, cloudpickle can send the classes of a script or a notebook.
        payload = cloudpickle.dumps(experiment)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"The table or the strategy cannot be sent to a worker ({error}); "
            "set workers (--workers) to 0."
        ) from error
    shared_payload = executor.share_array(np.frombuffer(payload, np.uint8))
    run_seed = partial(_run_seed_in_worker, uuid4(), shared_payload)
    jobs = [Job(partial(run_seed, seed)) for seed in experiment.seeds]
    for job in as_completed(executor, jobs):
        if isinstance(job.error, UsageError):
            raise job.error
        if job.result is None:
            raise TrainingFailedError(
                f"The strategy {experiment.name!r} failed with {job.error}; "
                "set workers (--workers) to 0 for a traceback."
            )
        yield pickle.loads(job.result)


def _run_seed_in_worker(experiment_id: UUID, payload: SharedArray, seed: int) -> bytes:
    if experiment_id not in _loaded_experiments:
        _loaded_experiments.clear()
        _loaded_experiments[experiment_id] = pickle.loads(payload().data)
    pickled_run: bytes = cloudpickle.dumps(_loaded_experiments[experiment_id].run_seed(seed))
    return pickled_run
