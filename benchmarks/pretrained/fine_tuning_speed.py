"""`evocell train` compared with a plain PyTorch loop: the time to the same validation accuracy.

    python -m benchmarks.pretrained.fine_tuning_speed DATA [--sets NAME...] [--images 8000]

Both fine-tune the same sub-network. The target is the plain loop's accuracy after `--images`
images, at the best of its learning rates. Each side then halves or doubles its epochs until two
runs bracket the target. Every time is that of a whole command, which reads the same `.npz` file.
"""

import argparse
import tempfile
from functools import cache, partial
from math import inf
from pathlib import Path

import numpy as np

from benchmarks.common import print_header, print_row
from benchmarks.peer_comparison import DATASETS
from benchmarks.peer_runner import run_peer, write_splits
from benchmarks.time_to_accuracy import (
    Measurement,
    format_runs,
    format_seconds,
    measure_time_to_target,
)
from benchmarks.timed_command import measure_model


def compare_on_dataset(splits_file: Path, arguments: argparse.Namespace) -> list[str]:
    """Return the cells of one row."""
    arch = f"{arguments.backbone} size={arguments.size} depth={arguments.depth}"
    mac_counts = set()

    @cache
    def train_plain_loop(learning_rate: float, epochs: float) -> Measurement:
        network = [f"--backbone={arguments.backbone}", f"--depth={arguments.depth}"]
        recipe = [f"--epochs={epochs}", f"--learning-rate={learning_rate}"]
        run = run_peer("plain_loop", splits_file, *network, *recipe)
        mac_counts.add(run.curve[-1].macs)
        return Measurement(run.seconds, run.curve[-1].valid_accuracy)

    def train_evocell(epochs: float) -> Measurement:
        command = ["train", arch, splits_file, f"--epochs={epochs}"]
        seconds, model = measure_model(*command, parent_directory=splits_file.parent)
        if mac_counts != {model.macs}:
            raise ValueError(f"{arch} has {model.macs} MACs, but {mac_counts} in the plain loop.")
        return Measurement(seconds, model.valid_accuracy)

    epochs = arguments.images / len(np.load(splits_file)["train_labels"])
    learning_rate = max(
        arguments.learning_rates, key=lambda rate: train_plain_loop(rate, epochs).accuracy
    )
    target_accuracy = train_plain_loop(learning_rate, epochs).accuracy
    measure_time = partial(
        measure_time_to_target,
        target_accuracy=target_accuracy,
        epoch_multiplier=2,
        max_run_count=arguments.max_runs,
    )
    plain_seconds, plain_runs = measure_time(
        partial(train_plain_loop, learning_rate), initial_epochs=epochs
    )
    seconds, runs = measure_time(train_evocell, initial_epochs=epochs / 2)
    return [
        f"{target_accuracy:.1%}",
        f"{format_seconds(plain_seconds)} ({format_runs(plain_runs)}; rate {learning_rate:g})",
        f"{format_seconds(seconds)} ({format_runs(runs)})",
        "" if seconds == inf else f"{plain_seconds / seconds:.2f}x",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="contains the data sets")
    parser.add_argument("--sets", nargs="+", default=DATASETS)
    parser.add_argument("--backbone", default="mobilenetv3_large_100.ra_in1k")
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--depth", type=int, default=12)
    parser.add_argument("--images", type=int, default=8000)
    parser.add_argument("--learning-rates", type=float, nargs="+", default=[1e-3, 3e-3])
    parser.add_argument("--max-runs", type=int, default=4, help="of each side")
    arguments = parser.parse_args()

    print_header("Fine-tuning", "Validation", "Plain loop: seconds", "evocell: seconds", "Speedup")
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as temporary_directory:
            splits_file = Path(temporary_directory, "splits.npz")
            write_splits(arguments.data / name, splits_file, arguments.size)
            title = f"{name}, `size={arguments.size} depth={arguments.depth}`"
            print_row(title, *compare_on_dataset(splits_file, arguments))


if __name__ == "__main__":
    main()
