"""The wall-clock time and memory of an evocell command with an empty image cache.

Memory is the proportional set size (PSS) of all its processes, which requires Linux.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

import evocell
from benchmarks.common import EVOCELL_COMMAND
from evocell.data.cache_directory import CACHE_VARIABLE

MEMORY_SAMPLE_INTERVAL_SECONDS = 5


class CommandCost(NamedTuple):
    """`seconds` include process startup, image decoding and exit."""

    seconds: float
    peak_bytes: int


def measure_peak_memory(process: psutil.Popen) -> int:
    """Wait for `process` to exit, and return the peak PSS in bytes of it and its children."""
    peak_bytes = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            members = (process, *process.children())
            peak_bytes = max(peak_bytes, sum(member.memory_full_info().pss for member in members))
            process.wait(MEMORY_SAMPLE_INTERVAL_SECONDS)
    return peak_bytes


def measure_command(*arguments: object, program: Sequence[str] = EVOCELL_COMMAND) -> CommandCost:
    """Run `program` with `arguments` and `--quiet`; raise CalledProcessError if it fails."""
    command = [*program, *map(str, arguments), "--quiet"]
    with tempfile.TemporaryDirectory() as cache_directory:
        start_time = time.perf_counter()
        process = psutil.Popen(
            command, env=os.environ | {CACHE_VARIABLE: cache_directory}, stdout=subprocess.DEVNULL
        )
        peak_bytes = measure_peak_memory(process)
        seconds = time.perf_counter() - start_time
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return CommandCost(seconds, peak_bytes)


def measure_model(*arguments: object, parent_directory: Path) -> tuple[float, evocell.Model]:
    """Run `search` or `train` on the CPU; return its seconds, and its best model on validation.

    Args:
        *arguments: The command and its arguments, without `--out`.
        parent_directory: The output is a new subdirectory of it.
    """
    output_directory = tempfile.mkdtemp(dir=parent_directory)
    cost = measure_command(*arguments, "--device=cpu", "--out", output_directory)
    return cost.seconds, evocell.load(output_directory)
