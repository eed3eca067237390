"""Processes that compete with a benchmark for the CPU."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

DEFAULT_BUSY_PROCESS_COUNT = 2
# The loop also ends if the benchmark is killed.
_BUSY_LOOP = "import os\nwhile os.getppid() == {parent_id}: sum(range(100_000))"


@contextmanager
def run_busy_processes(process_count: int) -> Iterator[None]:
    """Run `process_count` single-threaded, CPU-bound processes during the `with` block."""
    command = [sys.executable, "-c", _BUSY_LOOP.format(parent_id=os.getpid())]
    with ExitStack() as stack:
        for _ in range(process_count):
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.kill)
        yield
