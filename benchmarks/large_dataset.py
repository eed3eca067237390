"""Training on a memory-mapped data set: private memory, and the data loader's fraction of a step.

    python -m benchmarks.large_dataset DIRECTORY [--images 100000] [--seconds 60]

It writes 224-pixel JPEGs and their cache to DIRECTORY (16 GB for 100,000), and trains twice. The
first run decodes them, and the second starts with an empty page cache. It requires Linux.
"""

import argparse
import os
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

import evocell
from evocell.data.cache_directory import CACHE_VARIABLE

ARCH = "hybrid:conv@24:conv@32:conv@64,basic:conv@128,basic:conv@256"
CLASS_COUNT = 100
RESOLUTION = 224
MEMORY_SAMPLE_INTERVAL_SECONDS = 0.05
TIMED_FUNCTIONS = {
    "prepare": "evocell.pipeline.train_session.prepare_data",
    "loader": "evocell.training.batches.BatchIterator.__next__",
    "step": "evocell.training.loop.TrainingLoop._take_step",
}


class MemoryMonitor(threading.Thread):
    """Samples the anonymous resident memory of this process, which excludes mapped files."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.peak_bytes = 0

    def run(self) -> None:
        while True:
            status = Path("/proc/self/status").read_text()
            kibibytes = int(status.partition("RssAnon:")[2].split()[0])
            self.peak_bytes = max(self.peak_bytes, 1024 * kibibytes)
            time.sleep(MEMORY_SAMPLE_INTERVAL_SECONDS)


def write_image(image_directory: Path, index: int) -> None:
    """Write smooth noise with a tint that depends on the class, unless the file exists."""
    label = index % CLASS_COUNT
    file = image_directory / str(label) / f"{index}.jpg"
    if file.exists():
        return
    tint = np.random.default_rng(label).integers(96, size=3)
    noise = np.random.default_rng(index).integers(160, size=(14, 14, 3))
    image = Image.fromarray((noise + tint).astype(np.uint8))
    file.parent.mkdir(parents=True, exist_ok=True)
    image.resize((RESOLUTION, RESOLUTION), Image.Resampling.BILINEAR).save(file)


def evict_from_page_cache(cache_directory: Path) -> None:
    for file in cache_directory.rglob("*.pixels"):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def patch_with_timer(key: str, seconds: dict[str, float]) -> AbstractContextManager[Any]:
    """Patch `TIMED_FUNCTIONS[key]` so that each call adds its duration to `seconds[key]`."""
    function = resolve_name(TIMED_FUNCTIONS[key])

    def time_call(*args: Any, **kwargs: Any) -> Any:
        start_time = time.perf_counter()
        result = function(*args, **kwargs)
        seconds[key] += time.perf_counter() - start_time
        return result

    return mock.patch(TIMED_FUNCTIONS[key], time_call)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()

    image_directory = arguments.directory / "photos"
    cache_directory = arguments.directory / "cache"
    os.environ[CACHE_VARIABLE] = str(cache_directory)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(partial(write_image, image_directory), range(arguments.images)))
    memory_monitor = MemoryMonitor()
    memory_monitor.start()

    budgets: dict[str, Any] = {"first": {"epochs": 0.005}, "second": {"time": arguments.seconds}}
    for run_name, budget in budgets.items():
        evict_from_page_cache(cache_directory)
        seconds = defaultdict[str, float](float)
        with tempfile.TemporaryDirectory() as model_directory, ExitStack() as patches:
            for key in TIMED_FUNCTIONS:
                patches.enter_context(patch_with_timer(key, seconds))
            model = evocell.train(
                ARCH,
                image_directory,
                out=model_directory,
                size=RESOLUTION,
                flip=True,
                quiet=True,
                **budget,
            )
        print(
            f"{run_name} run: reading and splitting {seconds['prepare']:.1f} s; "
            f"{model.metadata.images_seen:,} images at {model.macs / 1e6:.0f} M MACs in "
            f"{seconds['step']:.1f} s, of which the data loader took "
            f"{seconds['loader'] / seconds['step']:.1%}; "
            f"peak private memory {memory_monitor.peak_bytes / 1e9:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main()
