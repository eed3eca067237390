"""The time of every command on a small and a large data set, with a cold and a warm start.

    python -m benchmarks.commands SMALL LARGE

A cold start is a new process, and a warm start is the Python call in this process. SMALL is a
directory of JPEG files, which `predict` labels with the models of both data sets.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import evocell
from benchmarks.common import EVOCELL_COMMAND, print_header, print_row, time_command

BUDGET_SECONDS = 30
DESCRIBED_ARCH = "nsga-vit:3@256"
# A measurement is repeated until it reaches either limit.
MAX_REPEAT_SECONDS = 2
MAX_REPEAT_COUNT = 7


def measure_median_seconds(function: Callable[[], object]) -> float:
    durations: list[float] = []
    while sum(durations) < MAX_REPEAT_SECONDS and len(durations) < MAX_REPEAT_COUNT:
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return median(durations)


def measure_commands(
    data: str, image_directory: Path, output_directory: Path
) -> Iterator[tuple[str, str]]:
    """Yield the row title and the formatted seconds of each command.

    Args:
        data: The data set to search, train, evaluate and export on.
        image_directory: The JPEG files for `predict`.
        output_directory: Receives the run and the fine-tuned model.
    """
    run = output_directory / "run"
    image_file = next(image_directory.rglob("*.jpg"))

    training_options = [data, f"--time={BUDGET_SECONDS}s", "--quiet"]
    seconds, _ = time_command(*EVOCELL_COMMAND, "search", *training_options, "--out", run)
    yield f"`search --time {BUDGET_SECONDS}s`", f"{seconds:.1f}"
    seconds, _ = time_command(
        *EVOCELL_COMMAND, "train", run, *training_options, "--out", output_directory / "model"
    )
    yield f"`train --time {BUDGET_SECONDS}s`", f"{seconds:.1f}"

    # Each command line, and the equivalent Python call.
    cases: dict[str, tuple[list[object], Callable[[], object] | None]] = {
        "`--help`": (["--help"], None),
        "`show`": (["show", run], lambda: evocell.show(run).front),
        "`describe --no-latency`": (
            ["describe", DESCRIBED_ARCH, "--no-latency"],
            lambda: evocell.describe(DESCRIBED_ARCH, latency=False),
        ),
        "`describe`": (["describe", DESCRIBED_ARCH], lambda: evocell.describe(DESCRIBED_ARCH)),
        "`predict`, one image": (
            ["predict", run, image_file],
            lambda: evocell.predict(run, image_file),
        ),
        "`predict`, a directory": (
            ["predict", run, image_directory],
            lambda: evocell.predict(run, image_directory),
        ),
        "`evaluate`": (
            ["evaluate", run, data, "--quiet"],
            lambda: evocell.evaluate(run, data, quiet=True),
        ),
        "`export --int8`": (
            ["export", run, data, "--int8", "--quiet"],
            lambda: evocell.export(run, data, int8=True, quiet=True),
        ),
        "`report`": (["report", run], lambda: evocell.report(run)),
    }
    for title, (command, python_call) in cases.items():
        cold_seconds = measure_median_seconds(partial(time_command, *EVOCELL_COMMAND, *command))
        warm_text = f" ({measure_median_seconds(python_call):.2f})" if python_call else ""
        yield title, f"{cold_seconds:.2f}{warm_text}"
    check_predict_imports(run, image_file)


def check_predict_imports(run: Path, image_file: Path) -> None:
    """Assert that `evocell predict` does not import torch."""
    command = [sys.executable, "-X", "importtime", "-m", "evocell", "predict"]
    process = subprocess.run(
        [*command, run, image_file], capture_output=True, text=True, check=True
    )
    assert "torch" not in process.stderr.split(), "predict imported torch"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("small", type=Path)
    parser.add_argument("large")
    arguments = parser.parse_args()

    cells_by_title = defaultdict(list)
    for data in (str(arguments.small), arguments.large):
        with tempfile.TemporaryDirectory() as output_directory:
            for title, cell in measure_commands(data, arguments.small, Path(output_directory)):
                cells_by_title[title].append(cell)
    print_header("Seconds", "Small data", "Large data")
    for title, cells in cells_by_title.items():
        print_row(title, *cells)


if __name__ == "__main__":
    main()
