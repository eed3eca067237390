"""Running independent pieces of work on a CPU's cores, each in a thread of its own.

torch's own threads divide every operation, and wait for each other at its end. If another process
takes a core, each of a step's hundreds of operations then waits for the scheduler, and training
becomes 4 to 10 times slower. Threads that divide a batch wait for each other a few times in a step.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from evocell.networks.classifier import Classifier
from evocell.training.device import DeviceConfig

# More Python threads would wait for the interpreter lock, so each gets several of torch's instead.
_MAX_SIZE = 4


@dataclass(frozen=True)
class ThreadGroup:
    """`size` threads. They do not inherit the caller's gradient mode or autocast."""

    size: int = 1
    _pool: ThreadPoolExecutor | None = None

    def map[Result](
        self, function: Callable[..., Result], *arguments: Iterable[Any]
    ) -> Iterator[Result]:
        """Return the results in order, like the built-in `map`."""
        return (self._pool.map if self._pool else map)(function, *arguments)

    def split_batch(self, tensor: Tensor | None, dim: int = 0) -> Sequence[Tensor | None]:
        """Return one shard of `tensor` for each thread, as an argument of `map`."""
        return [None] * self.size if tensor is None else tensor.tensor_split(self.size, dim)


SINGLE_THREAD = ThreadGroup()


@contextmanager
def reduce_torch_threads() -> Iterator[None]:
    """Leave most cores unused, for many small operations that a busy CPU would slow a lot."""
    with _use_torch_threads(max(1, torch.get_num_threads() // _MAX_SIZE)):
        yield


@contextmanager
def open_thread_group(
    network: Classifier, device_config: DeviceConfig, max_size: int
) -> Iterator[ThreadGroup]:
    """Divide the threads of `device_config` evenly among at most `max_size` Python threads.

    Until the context exits, the calling thread has the same share. On a GPU, or if `network` does
    not support sharding, the group consists of the calling thread.
    """
    is_divisible = device_config.device == "cpu" and network.supports_sharding
    thread_count = device_config.thread_count if is_divisible else 1
    # The size that minimizes the number of unused threads; the largest of those.
    sizes = range(max(1, min(max_size, thread_count, _MAX_SIZE)), 1, -1)
    size = min(sizes, key=lambda size: thread_count % size, default=1)
    if size == 1:
        yield SINGLE_THREAD
        return
    share = thread_count // size
    pool = ThreadPoolExecutor(size, initializer=torch.set_num_threads, initargs=(share,))
    with _use_torch_threads(share):
        try:
            yield ThreadGroup(size, pool)
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _use_torch_threads(thread_count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
