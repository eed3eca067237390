"""The cores and memory available to this process, including container limits, and worker counts."""

import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

# Small networks leave a GPU idle while Python runs, so a second process increases throughput.
WORKERS_PER_GPU = 2

# A worker needs memory for torch and for activations. The latter is for the largest default network
# at 32 x 32 pixels; it grows linearly with the resolution, because networks downsample early.
_WORKER_BASE_BYTES = 0.45e9
_ACTIVATION_BYTES_AT_32_PIXELS = 0.3e9
_MAIN_PROCESS_BYTES = 0.6e9

# Many of the scheduler's time slices.
_SLOWDOWN_SAMPLE_SECONDS = 0.1
_MIN_CPU_SHARE = 0.1
_IDLE_CPU_SHARE = 0.9

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
# By controller name, which is empty in cgroup v2 and "memory" in cgroup v1.
_MEMORY_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def get_usable_core_count() -> int:
    """Return the number of cores that this process may use.

    torch counts physical cores or reads `OMP_NUM_THREADS`; joblib applies container CPU quotas.
    """
    import joblib
    import torch

    return min(torch.get_num_threads(), int(joblib.cpu_count()))


def measure_cpu_slowdown() -> float:
    """Return how many times longer work on all usable cores takes than on an idle machine."""
    shares = [_measure_cpu_share()]
    if shares[0] < _IDLE_CPU_SHARE:  # A brief burst of other work must not count as a busy machine.
        shares += [_measure_cpu_share(), _measure_cpu_share()]
    return 1 / min(1, max(_MIN_CPU_SHARE, median(shares)))


def _measure_cpu_share() -> float:
    core_count = get_usable_core_count()
    deadline = time.monotonic() + _SLOWDOWN_SAMPLE_SECONDS
    content = bytes(2**20)

    def measure_cpu_seconds(_: int) -> float:
        start_time = time.thread_time()
        while time.monotonic() < deadline:
            zlib.crc32(content)  # Releases the interpreter lock.
        return time.thread_time() - start_time

    with ThreadPoolExecutor(core_count) as pool:
        cpu_seconds = sum(pool.map(measure_cpu_seconds, range(core_count)))
    return cpu_seconds / core_count / _SLOWDOWN_SAMPLE_SECONDS


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Temporarily limit torch to the usable cores, for training in this process."""
    import torch

    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(get_usable_core_count())
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)


def get_usable_memory() -> int:
    """Return the available system memory in bytes, capped by this process's cgroup limits."""
    import psutil

    return min([int(psutil.virtual_memory().available), *_read_cgroup_memory_limits()])


def _read_cgroup_memory_limits() -> list[int]:
    """Return the memory limits in bytes of this process's cgroup and of its ancestors."""
    try:
        lines = _PROCESS_CGROUP_FILE.read_text().splitlines()
    except OSError:
        return []
    limits = []
    for line in lines:
        _, controller, cgroup_name = line.split(":", 2)
        if controller not in _MEMORY_LIMIT_FILES:
            continue
        own_cgroup = Path(cgroup_name.lstrip("/"))
        for cgroup in (own_cgroup, *own_cgroup.parents):
            limit_path = _CGROUP_ROOT / controller / cgroup / _MEMORY_LIMIT_FILES[controller]
            # An unlimited cgroup contains "max", which raises ValueError.
            with suppress(OSError, ValueError):
                limits.append(int(limit_path.read_text()))
    return limits


def get_default_worker_count(
    device: str, *, gpu_count: int, pixels_per_image: int, dataset_bytes: int
) -> int:
    """Return the number of local workers with the highest throughput that fit in memory.

    On a CPU that is one per core: single-threaded workers train more images per second in total
    than one worker that uses every core.

    Args:
        device: "cpu", "cuda" or "mps".
        gpu_count: Number of CUDA devices.
        pixels_per_image: Height times width of the network's input.
        dataset_bytes: Size of the decoded images, which all workers share.
    """
    core_count = get_usable_core_count()
    if device == "cpu":
        target_count = core_count
    elif device == "cuda":
        target_count = max(gpu_count, min(core_count, WORKERS_PER_GPU * gpu_count))
    else:
        target_count = 1
    resolution_scale = max(1, pixels_per_image / 32**2) ** 0.5
    bytes_per_worker = _WORKER_BASE_BYTES + _ACTIVATION_BYTES_AT_32_PIXELS * resolution_scale
    free_bytes = get_usable_memory() - _MAIN_PROCESS_BYTES - dataset_bytes
    return max(1, min(target_count, int(free_bytes / bytes_per_worker)))
