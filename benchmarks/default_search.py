"""The default search: its wall-clock time, memory, Pareto front and CPU time by phase.

    python -m benchmarks.default_search DATA [--out RUN] [any option of search]

The search runs as a command with an empty cache, so process startup, exit and image decoding count.
Memory is the proportional set size (PSS) of all its processes, which requires Linux.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import evocell
from benchmarks import phase_profiler
from benchmarks.common import print_header, print_row
from benchmarks.timed_command import measure_command
from evocell.core.units import format_count
from evocell.execution.resources import get_usable_core_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--out", help="the run directory; by default, a temporary one")
    arguments, search_options = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = arguments.out or Path(temporary_directory, "run")
        profiler_command = [sys.executable, "-m", phase_profiler.__name__, temporary_directory]
        search_command = ["search", arguments.data, "--out", run_directory, *search_options]
        seconds, peak_bytes = measure_command(*search_command, program=profiler_command)
        seconds_by_phase = phase_profiler.read_profiles(temporary_directory)
        front = evocell.show(run_directory).front

    title = f"{Path(arguments.data).name} `{' '.join(search_options)}`"
    front_text = ", ".join(
        f"{format_count(model.macs)} {model.test_accuracy:.1%}" for model in front
    )
    print_header("Search", "Wall clock", "Peak memory", "Front: MACs and test accuracy")
    print_row(title, f"{seconds:,.1f} s", f"{peak_bytes / 1e9:.2f} GB", front_text)

    core_seconds = seconds * get_usable_core_count()
    fractions = [seconds_by_phase[phase] / core_seconds for phase in phase_profiler.PHASE_NAMES]
    idle_fraction = 1 - sum(fractions)
    print()
    print_header("Search", *phase_profiler.PHASE_NAMES, "Idle")
    print_row(title, *(f"{fraction:.1%}" for fraction in (*fractions, idle_fraction)))


if __name__ == "__main__":
    main()
