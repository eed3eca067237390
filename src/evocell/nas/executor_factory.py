"""Creation of the executor that a search's settings specify."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from evocell.core.types import Task
from evocell.execution.backend import WorkerBackend
from evocell.execution.executor import Executor, InlineExecutor
from evocell.execution.local import LocalBackend
from evocell.execution.pool import WorkerPool
from evocell.execution.resources import (
    get_default_worker_count,
    get_usable_core_count,
    limit_torch_threads,
)
from evocell.settings.schema import SearchSettings

if TYPE_CHECKING:
    # It imports torch, which must not delay the start of the first worker.
    from evocell.training.device import DeviceConfig

# The default `worker_timeout` is this fraction of the time budget, clamped to these bounds.
_TIMEOUT_BUDGET_FRACTION = 1 / 8
_MIN_TIMEOUT_SECONDS = 15.0
_MAX_TIMEOUT_SECONDS = 60.0


@contextmanager
def open_executor(settings: SearchSettings) -> Iterator[Executor]:
    """Yield the executor selected by `settings.workers` and `settings.ray`, then shut it down.

    A local pool initially has one worker, which starts while this process imports torch. Call
    `scale_workers` to start the rest.
    """
    with ExitStack() as stack:
        if settings.workers == 0:
            stack.enter_context(limit_torch_threads())
            yield InlineExecutor()
            return
        temporary_directory = Path(
            stack.enter_context(TemporaryDirectory(prefix="evocell-", ignore_cleanup_errors=True))
        )
        backend: WorkerBackend
        if settings.ray:
            from evocell.execution.ray import RayBackend
            from evocell.execution.ray_cluster import connect_to_ray

            connection = connect_to_ray(settings.ray, temporary_directory, settings.workers)
            backend = RayBackend(stack.enter_context(connection), settings.device, settings.workers)
        else:
            backend = LocalBackend(temporary_directory)
        yield stack.enter_context(closing(WorkerPool(backend, _get_worker_timeout(settings))))


def scale_workers(
    executor: Executor,
    settings: SearchSettings,
    *,
    device_config: DeviceConfig,
    task: Task,
    image_count: int,
) -> None:
    """Start the remaining workers of a local pool. No-op for other executors.

    Args:
        executor: The executor from `open_executor`.
        settings: `workers` sets the worker count. Its default is capped by `trials`.
        device_config: The hardware that the first worker detected.
        task: The input shape, used to estimate the memory needed.
        image_count: Number of images in the dataset, used for the same estimate.
    """
    if not (isinstance(executor, WorkerPool) and isinstance(executor.backend, LocalBackend)):
        return
    pixels_per_image = task.height * task.width
    default_count = get_default_worker_count(
        device_config.device,
        gpu_count=device_config.gpu_count,
        pixels_per_image=pixels_per_image,
        dataset_bytes=image_count * pixels_per_image * task.channels,
    )
    if settings.trials:
        default_count = min(default_count, settings.trials)
    backend = executor.backend
    backend.worker_count = settings.workers or default_count
    backend.core_count = get_usable_core_count()
    backend.gpu_count = device_config.gpu_count
    executor.start_workers()


def _get_worker_timeout(settings: SearchSettings) -> float:
    """Return `settings.worker_timeout` in seconds, or its default for the time budget."""
    if settings.worker_timeout:
        return settings.worker_timeout
    if not settings.time:
        return _MAX_TIMEOUT_SECONDS
    timeout = _TIMEOUT_BUDGET_FRACTION * settings.time
    return min(_MAX_TIMEOUT_SECONDS, max(_MIN_TIMEOUT_SECONDS, timeout))
