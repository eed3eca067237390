"""Code that runs inside a worker: the job loop, and the entry point of a local worker process."""

import os
import pickle
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

from evocell.execution.executor import make_picklable_error
from evocell.execution.messages import (
    JobResult,
    ProgressMessage,
    StatusMessage,
    WorkerMessage,
    run_with_message_handler,
)

_MIN_PROGRESS_INTERVAL_SECONDS = 0.5
_STDIN_DESCRIPTOR = 0
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2


def serve_jobs(
    receive_function: Callable[[], Callable[[], Any]],
    send_message: Callable[[WorkerMessage], None],
) -> NoReturn:
    """Run jobs one after another, forever.

    Args:
        receive_function: Blocks until the function of the next job arrives.
        send_message: Sends a message to the pool. Progress messages are throttled; checkpoints
            and results are always sent.
    """
    last_send_time = 0.0

    def forward_message(message: StatusMessage) -> None:
        nonlocal last_send_time
        now = time.monotonic()
        is_too_soon = now - last_send_time <= _MIN_PROGRESS_INTERVAL_SECONDS
        if isinstance(message, ProgressMessage) and is_too_soon:
            return
        last_send_time = now
        send_message(message)

    while True:
        try:
            # Not bound to variables, so that an idle worker holds no function and no result.
            send_message(JobResult(run_with_message_handler(receive_function(), forward_message)))
        except Exception as error:
            needs_restart = not isinstance(error, ArithmeticError | ValueError)
            send_message(JobResult(error=make_picklable_error(error), needs_restart=needs_restart))


def run_with_torch_threads(thread_count: int, function: Callable[[], Any]) -> Any:
    """Call `function` with torch limited to `thread_count` threads."""
    # Imported here so that the parent can start a worker first; both then import in parallel.
    import torch

    torch.set_num_threads(thread_count)
    return function()


def run_local_worker() -> NoReturn:
    """Serve jobs over stdin and stdout until the parent process exits.

    `sys.argv[1]` is the parent's temporary directory. The worker deletes it on exit, because a
    parent that was killed cannot.
    """
    # Only the parent handles these signals. Otherwise an interrupted job would count as failed.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    # Make Linux's out-of-memory killer choose this process before the parent.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Reserve the stdout pipe for messages, and redirect whatever a job prints to stderr.
    message_pipe = os.fdopen(os.dup(_STDOUT_DESCRIPTOR), "wb")
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    # Move the job pipe off stdin too. On Windows, the DLLs of torch and SciPy query stdin as they
    # load, and that query blocks for as long as another thread is blocked reading from it.
    job_pipe = os.fdopen(os.dup(_STDIN_DESCRIPTOR), "rb")
    with Path(os.devnull).open("rb") as null_device:
        os.dup2(null_device.fileno(), _STDIN_DESCRIPTOR)
    pickled_functions = SimpleQueue[bytes]()

    def exit_worker() -> NoReturn:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        os._exit(0)

    def read_job_pipe() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                pickled_functions.put(pickle.load(job_pipe))
        exit_worker()

    def send_message(message: WorkerMessage) -> None:
        try:
            message_pipe.write(pickle.dumps(message))
            message_pipe.flush()
        except OSError:
            exit_worker()

    # A separate thread reads the jobs, so that the parent's exit is detected during a job too.
    threading.Thread(target=read_job_pipe, daemon=True).start()
    serve_jobs(lambda: pickle.loads(pickled_functions.get()), send_message)
