"""Updating a model for an added class in a quarter of the time, compared with a new search.

    python -m benchmarks.update DATA [--sets pets bloodcells flowers] [--time 5m]

Each set is a directory of image files in DATA. The first search lacks its last class, and the full
set has 15% more images of the other classes. The update and the new search get the full set, with
the same splits, and are tested on all classes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import evocell
from benchmarks.common import get_test_accuracy, print_header, print_row
from benchmarks.timed_command import measure_model
from evocell.core.units import parse_time
from evocell.storage.csv_file import write_csv

IMAGE_GROWTH = 1.15
UPDATE_TIME_FRACTION = 0.25


def write_label_tables(directory: Path, old_file: Path, new_file: Path) -> None:
    """Write the images of `directory` to `new_file`, and a subset of them to `old_file`."""
    inspection = evocell.inspect(directory, quiet=True)
    rows = [(image.path, image.label, image.split) for image in inspection.images]
    is_old = np.random.default_rng(0).random(len(rows)) < 1 / IMAGE_GROWTH
    old_rows = [
        row for index, row in enumerate(rows) if is_old[index] and row[1] != inspection.classes[-1]
    ]
    write_csv(old_file, [("path", "label", "split"), *old_rows])
    write_csv(new_file, [("path", "label", "split"), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=["pets", "bloodcells", "flowers"])
    parser.add_argument("--time", default="5m")
    arguments = parser.parse_args()
    seconds = parse_time(arguments.time)

    print_header("Update", "Step", "Time", "Test accuracy", "Recipe", "Architecture")
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            old_file, new_file = directory / "old.csv", directory / "new.csv"
            write_label_tables(arguments.data / name, old_file, new_file)
            images = f"--images={arguments.data / name}"
            full_time = f"--time={seconds}"
            update_time = f"--time={UPDATE_TIME_FRACTION * seconds}"
            first = measure_model("search", old_file, images, full_time, parent_directory=directory)
            results = {
                "first search, without the class": first,
                "update": measure_model(
                    "train",
                    first[1].path,
                    new_file,
                    images,
                    update_time,
                    parent_directory=directory,
                ),
                "new search": measure_model(
                    "search", new_file, images, full_time, parent_directory=directory
                ),
            }
            for step, (elapsed_seconds, model) in results.items():
                accuracy = f"{get_test_accuracy(model):.1%}"
                recipe = model.metadata.recipe
                print_row(name, step, f"{elapsed_seconds:.0f} s", accuracy, recipe, model.arch)


if __name__ == "__main__":
    main()
