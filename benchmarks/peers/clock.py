"""The wall-clock time of a peer's process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.peers import START_TIME

_pause_durations: list[float] = []


def get_elapsed_seconds() -> float:
    return time.monotonic() - START_TIME - sum(_pause_durations)


@contextmanager
def pause_clock() -> Iterator[None]:
    """Exclude the `with` block from `get_elapsed_seconds`."""
    start_time = time.monotonic()
    yield
    _pause_durations.append(time.monotonic() - start_time)
