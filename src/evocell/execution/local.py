"""Workers as local subprocesses, which memory-map one copy of each shared array.

They use `subprocess` because the children of `multiprocessing` import the user's script again and
cannot start workers of their own.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, cast
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from evocell.data.dataset import map_array
from evocell.execution.backend import WorkerLostError, WorkerSlot
from evocell.execution.executor import SharedArray
from evocell.execution.messages import WorkerMessage

_WORKER_SCRIPT = "from evocell.execution.worker import run_local_worker; run_local_worker()"
_VISIBLE_DEVICES_VARIABLE = "CUDA_VISIBLE_DEVICES"


@dataclass
class LocalBackend:
    """Starts workers on this machine. The counts may be increased while workers are running.

    Attributes:
        temporary_directory: Holds the files of shared arrays.
        worker_count: Number of slots.
        core_count: CPU cores to divide among the workers.
        gpu_count: GPUs to assign to the workers in round-robin order.
    """

    temporary_directory: Path
    worker_count: int = 1
    core_count: int = 1
    gpu_count: int = 0
    max_attempts: int = field(default=1, init=False)

    def get_slots(self) -> dict[WorkerSlot, int]:
        device_count = min(self.worker_count, max(1, self.gpu_count))
        cores_per_device = max(1, self.core_count // device_count)
        return {
            WorkerSlot(device=str(number % device_count), number=number): cores_per_device
            for number in range(self.worker_count)
        }

    def start_worker(self, slot: WorkerSlot) -> LocalWorker:
        environment = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        if self.gpu_count > 1:
            visible_gpus = os.environ.get(_VISIBLE_DEVICES_VARIABLE, "").split(",")
            gpu_id = visible_gpus[int(slot.device)] if visible_gpus[0] else slot.device
            environment[_VISIBLE_DEVICES_VARIABLE] = gpu_id
        return LocalWorker(self.temporary_directory, environment)

    def share_array(self, array: NDArray[Any]) -> SharedArray:
        """Share `array` through a memory-mapped file, reusing its file if it has one.

        POSIX shared memory is not used because Docker limits it to 64 MB by default.
        """
        if isinstance(array, np.memmap):
            return partial(_map_cache_file, str(array.filename), array.dtype.str, array.shape)
        path = self.temporary_directory / uuid4().hex
        try:
            path.write_bytes(np.ascontiguousarray(array).data)
        except OSError as error:
            # Name the directory in the error; the random file name does not help the user.
            raise OSError(error.errno, error.strerror, str(self.temporary_directory)) from error
        return partial(map_array, str(path), array.dtype.str, array.shape)


@lru_cache(maxsize=1)
def _map_cache_file(path: str, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """Memory-map `path` and keep it open, since another command may replace the cache file."""
    return np.memmap(path, dtype, "r", shape=shape)


def _get_process_group_options() -> dict[str, Any]:
    """Return the `Popen` arguments for a new process group; Windows ignores `process_group`."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"process_group": 0}


class LocalWorker:
    """A subprocess that reads pickled functions from stdin and writes messages to stdout."""

    def __init__(self, temporary_directory: Path, environment: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _WORKER_SCRIPT, temporary_directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **environment},
            # In its own process group, it receives no Ctrl-C from the terminal, even at startup.
            **_get_process_group_options(),
        )
        self._job_pipe = cast("IO[bytes]", self._process.stdin)
        self._message_pipe = cast("IO[bytes]", self._process.stdout)

    def send(self, function: Callable[[], Any]) -> None:
        # Pickled twice, so that the worker's reader thread need not import the function's modules.
        payload = pickle.dumps(pickle.dumps(function))
        try:
            self._job_pipe.write(payload)
            self._job_pipe.flush()
        except OSError:
            self.stop()
            raise WorkerLostError(self._describe_exit()) from None

    def receive(self) -> WorkerMessage:
        try:
            return cast("WorkerMessage", pickle.load(self._message_pipe))
        except EOFError, pickle.UnpicklingError:
            self.stop()
            raise WorkerLostError(self._describe_exit()) from None

    def stop(self) -> None:
        self._process.kill()
        # A process that is blocked in a device driver cannot be killed, so the wait has a timeout.
        with suppress(subprocess.TimeoutExpired, OSError):
            self._process.wait(timeout=1)
            self._message_pipe.close()
            self._job_pipe.close()

    def _describe_exit(self) -> str:
        exit_status = self._process.returncode or 0
        if exit_status >= 0:
            return f"the worker exited with status {exit_status}"
        exit_signal = signal.Signals(-exit_status)
        hint = ", possibly out of memory" if exit_signal == signal.SIGKILL else ""
        return f"the worker was killed by {exit_signal.name}{hint}"
