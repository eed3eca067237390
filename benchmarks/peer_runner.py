"""Running a script of `peers/` in its environment, on the splits that evocell uses."""

import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from benchmarks.common import time_command
from benchmarks.environments import prepare_interpreter
from benchmarks.peers.curve import CurvePoint, parse_curve, serialize_curve
from evocell.core.units import format_count
from evocell.data.dataset import load_images
from evocell.data.pixels import read_image
from evocell.data.readers.registry import open_source
from evocell.data.splits import split_dataset

# No peer has a larger input.
MAX_RESOLUTION = 224
# The splits do not depend on the size at which the images are decoded.
SPLITTING_RESOLUTION = 32


class PeerRun(NamedTuple):
    """A peer's curve, and the `seconds` of its whole process, which include testing."""

    seconds: float
    curve: list[CurvePoint]


def write_splits(data: Path, splits_file: Path, resolution: int | None = None) -> None:
    """Split the 8-bit images of `data` as evocell does, and write their center crops in RGB.

    Args:
        data: The data set, in any layout.
        splits_file: The `.npz` file to write.
        resolution: The side of the crops. By default the images' own, up to `MAX_RESOLUTION`.
    """
    source = open_source(data)
    splits = split_dataset(load_images(source, SPLITTING_RESOLUTION, SPLITTING_RESOLUTION))
    dataset = splits.dataset
    shorter_sides = dataset.original_shapes[:, :2].min(axis=1)
    side = resolution or min(MAX_RESOLUTION, int(shorter_sides.max()))
    pixels = np.empty((len(dataset.labels), side, side, 3), np.uint8)
    for index, original in dataset.iterate_originals(source, np.arange(len(pixels))):
        content = read_image(original).content
        image = content if isinstance(content, Image.Image) else Image.fromarray(content.squeeze())
        pixels[index] = ImageOps.fit(image.convert("RGB"), (side, side))

    indices_by_split = {
        "train": splits.train_indices,
        "val": splits.valid_indices,
        "test": splits.test_indices,
    }
    arrays: dict[str, Any] = {}
    for split, indices in indices_by_split.items():
        arrays[f"{split}_images"] = pixels[indices]
        arrays[f"{split}_labels"] = dataset.labels[indices]
    np.savez(splits_file, **arrays)


def run_peer(name: str, splits_file: Path, *options: object) -> PeerRun:
    """Run `peers/{name}.py`. Preparing its environment is not timed."""
    module_name = f"benchmarks.peers.{name}"
    python = prepare_interpreter(module_name)
    seconds, stdout = time_command(python, "-m", module_name, splits_file, *options)
    return PeerRun(seconds, parse_curve(stdout))


def load_or_run_peer(
    name: str, data: Path, *, seconds: float, output_directory: Path
) -> list[CurvePoint]:
    """Return the curve of the peer `name`, from `output_directory` if it is stored there."""
    curve_file = output_directory / f"{data.name}-{name}-{seconds:g}s.json"
    if curve_file.exists():
        print(f"Reusing {curve_file}", file=sys.stderr)
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            splits_file = Path(temporary_directory, "splits.npz")
            write_splits(data, splits_file)
            run = run_peer(name, splits_file, f"--seconds={seconds}")
        output_directory.mkdir(parents=True, exist_ok=True)
        curve_file.write_text(serialize_curve(run.curve), "utf-8")
    return parse_curve(curve_file.read_text("utf-8"))


def format_result(*, accuracy: float, macs: int, seconds: float) -> str:
    return f"{accuracy:.1%} at {format_count(macs)}, in {seconds:.0f} s"
