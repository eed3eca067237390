"""The time of `evocell train --epochs` on an idle machine, and beside busy processes.

    python -m benchmarks.contention DATA [--archs ARCH...] [--epochs 3] [--processes 2]

Each time is that of the whole command, with an empty image cache.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.busy_processes import DEFAULT_BUSY_PROCESS_COUNT, run_busy_processes
from benchmarks.common import print_header, print_row
from benchmarks.timed_command import measure_model

DEFAULT_ARCHS = (
    "mobilenetv3_large_100 size=96 depth=12",
    "hybrid:max@16:max@32:max@64,basic",
)


def measure_training_seconds(arch: str, data: Path, *, epochs: float, process_count: int) -> float:
    with tempfile.TemporaryDirectory() as directory, run_busy_processes(process_count):
        command = ["train", arch, data, f"--epochs={epochs}"]
        seconds, _ = measure_model(*command, parent_directory=Path(directory))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--archs", nargs="+", default=DEFAULT_ARCHS)
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--processes", type=int, default=DEFAULT_BUSY_PROCESS_COUNT)
    arguments = parser.parse_args()

    print_header("`train`", "Idle", f"Beside {arguments.processes} busy processes", "Ratio")
    for arch in arguments.archs:
        idle_seconds, busy_seconds = (
            measure_training_seconds(
                arch, arguments.data, epochs=arguments.epochs, process_count=process_count
            )
            for process_count in (0, arguments.processes)
        )
        print_row(
            f"{arguments.data.name}, `{arch}`, `--epochs {arguments.epochs:g}`",
            f"{idle_seconds:.1f} s",
            f"{busy_seconds:.1f} s",
            f"{busy_seconds / idle_seconds:.2f}",
        )


if __name__ == "__main__":
    main()
