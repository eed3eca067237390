"""From scratch, the time to 85% on CIFAR-10 of `evocell train` and of an airbench-style network.

    python -m benchmarks.airbench_comparison CIFAR10 [--arch ARCH]

Every time is that of a whole command, which reads the same `.npz` file.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import get_test_accuracy, print_header, print_row
from benchmarks.peer_runner import run_peer, write_splits
from benchmarks.time_to_accuracy import (
    Measurement,
    format_runs,
    format_seconds,
    measure_time_to_target,
)
from benchmarks.timed_command import measure_model

EPOCH_MULTIPLIER = 1.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--arch", default="hybrid:max@32:max@64,conv3:max@128,basic")
    parser.add_argument("--accuracy", type=float, default=0.85, help="the target, on test images")
    parser.add_argument("--epochs", type=float, default=2, help="of each side's first run")
    parser.add_argument("--max-runs", type=int, default=6, help="of each side")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        splits_file = Path(temporary_directory, "splits.npz")
        write_splits(arguments.data, splits_file)

        def train_airbench(epochs: float) -> Measurement:
            run = run_peer("airbench", splits_file, f"--epochs={epochs}")
            return Measurement(run.seconds, run.curve[-1].test_accuracy)

        def train_evocell(epochs: float) -> Measurement:
            command = [
                "train",
                arguments.arch,
                splits_file,
                f"--epochs={epochs}",
                "--set=flip=true",
            ]
            seconds, model = measure_model(*command, parent_directory=splits_file.parent)
            return Measurement(seconds, get_test_accuracy(model))

        print_header("Training", f"Seconds to {arguments.accuracy:.0%}", "Runs")
        trainings = {"airbench-style": train_airbench, f"`{arguments.arch}`": train_evocell}
        for title, train in trainings.items():
            seconds, runs = measure_time_to_target(
                train,
                arguments.accuracy,
                initial_epochs=arguments.epochs,
                epoch_multiplier=EPOCH_MULTIPLIER,
                max_run_count=arguments.max_runs,
            )
            print_row(title, format_seconds(seconds), format_runs(runs))


if __name__ == "__main__":
    main()
