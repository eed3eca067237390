"""Messages from a running job to the process that submitted it."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ProgressMessage:
    """The completed fraction of a job, from 0 to 1."""

    fraction: float


@dataclass(frozen=True)
class CheckpointMessage:
    """State from which a job can resume, sent so that workers need no shared file system."""

    state: Mapping[str, Any]


@dataclass(frozen=True)
class JobResult:
    """The last message of a job.

    Attributes:
        value: The return value of the job's function, unless it raised.
        error: The exception that failed the job.
        needs_restart: Whether the worker must be replaced, because the error may have left it
            with leaked memory or a broken CUDA context.
    """

    value: Any = None
    error: Exception | None = None
    needs_restart: bool = False


# Sent while a job runs. Every such message also serves as a heartbeat.
type StatusMessage = ProgressMessage | CheckpointMessage
type WorkerMessage = StatusMessage | JobResult
type MessageHandler = Callable[[StatusMessage], None]

_MESSAGE_HANDLER: ContextVar[MessageHandler | None] = ContextVar("message_handler", default=None)


def report_progress(fraction: float) -> None:
    """Send `fraction` to the running job's `on_progress` callback. No-op outside a job."""
    _send_message(ProgressMessage(fraction))


def report_checkpoint(state: Mapping[str, Any]) -> None:
    """Send `state` to the running job's `on_checkpoint` callback. No-op outside a job."""
    _send_message(CheckpointMessage(state))


def run_with_message_handler[Result](
    function: Callable[[], Result], on_message: MessageHandler
) -> Result:
    """Call `function`, passing the progress and checkpoints that it reports to `on_message`."""
    context = copy_context()
    context.run(_MESSAGE_HANDLER.set, on_message)
    return context.run(function)


def _send_message(message: StatusMessage) -> None:
    if on_message := _MESSAGE_HANDLER.get():
        on_message(message)
