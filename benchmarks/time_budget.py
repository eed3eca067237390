"""The fraction of `--time` that a command takes, on an idle machine and beside busy processes.

    python -m benchmarks.time_budget DATA [--times 30s 2m 10m] [--processes 0 2] [--train ARCH]

Each time is that of the whole command, with an empty image cache. Other options are passed to it.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

from benchmarks.busy_processes import DEFAULT_BUSY_PROCESS_COUNT, run_busy_processes
from benchmarks.common import get_test_accuracy, print_header, print_row
from benchmarks.timed_command import measure_model
from evocell.core.units import format_count, parse_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("--times", nargs="+", default=["30s", "2m", "10m"])
    parser.add_argument("--processes", type=int, nargs="+", default=[0, DEFAULT_BUSY_PROCESS_COUNT])
    parser.add_argument("--train", metavar="ARCH", help="train this instead of searching")
    arguments, other_options = parser.parse_known_args()

    command = ["train", arguments.train] if arguments.train else ["search"]
    print_header("Command", "Wall clock", "Fraction of `--time`", "Test accuracy at MACs")
    for budget, process_count in product(arguments.times, arguments.processes):
        options = ["--time", budget, *other_options]
        with tempfile.TemporaryDirectory() as directory, run_busy_processes(process_count):
            seconds, model = measure_model(
                *command, arguments.data, *options, parent_directory=Path(directory)
            )
        load = f"{process_count} busy processes" if process_count else "idle"
        print_row(
            f"{arguments.data.name}, `{' '.join(command + options)}`, {load}",
            f"{seconds:.1f} s",
            f"{seconds / parse_time(budget):.1%}",
            f"{get_test_accuracy(model):.1%} at {format_count(model.macs)}",
        )


if __name__ == "__main__":
    main()
