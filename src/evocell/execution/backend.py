"""The protocols through which a `WorkerPool` starts and controls its workers."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from evocell.execution.executor import SharedArray
from evocell.execution.messages import WorkerMessage


class WorkerSlot(NamedTuple):
    """Capacity for one worker on a `device`, which is a GPU or the CPU of a machine.

    `number` distinguishes the slots of one device.
    """

    device: str
    number: int


class WorkerLostError(Exception):
    """A worker died or became unreachable. The message gives the cause."""


class Worker(Protocol):
    """The pool's handle to a worker. `send` and `receive` block and raise `WorkerLostError`."""

    def send(self, function: Callable[[], Any]) -> None:
        """Send `function` for the worker to run."""

    def receive(self) -> WorkerMessage:
        """Return the worker's next message."""

    def stop(self) -> None:
        """Kill the worker."""


class WorkerBackend(Protocol):
    """Starts workers, either on this machine or on a cluster."""

    # A job fails once it has lost this many workers.
    max_attempts: int

    def get_slots(self) -> Mapping[WorkerSlot, int]:
        """Map each available slot to the core count that all slots of its device share."""

    def start_worker(self, slot: WorkerSlot) -> Worker:
        """Start a worker in `slot` without waiting for it to be ready."""

    def share_array(self, array: NDArray[Any]) -> SharedArray:
        """Return a picklable handle through which every worker can read `array`."""
