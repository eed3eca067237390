"""Write the packaged sample: the first Fashion-MNIST images of each class, in file order.

apt-get install dataset-fashion-mnist
python scripts/cut_sample.py /usr/share/datasets/fashion-mnist
"""

import argparse
import gzip
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evocell.data.readers.registry import SAMPLE_PATH


class Split(NamedTuple):
    """A split of the sample, and the prefix of the IDX files that it is taken from."""

    name: str
    file_prefix: str
    images_per_class: int


CLASSES = (
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
)
SPLITS = (Split("train", "train", 500), Split("test", "t10k", 100))


def read_idx(file: Path, header_bytes: int) -> np.ndarray:
    """Return the values of a gzipped IDX file as a flat uint8 array."""
    return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains the four gzipped IDX files")
    directory = parser.parse_args().directory

    arrays: dict[str, Any] = {"classes": np.array(CLASSES)}
    for name, file_prefix, images_per_class in SPLITS:
        pixels = read_idx(directory / f"{file_prefix}-images-idx3-ubyte.gz", header_bytes=16)
        labels = read_idx(directory / f"{file_prefix}-labels-idx1-ubyte.gz", header_bytes=8)
        indices = np.concatenate(
            [np.flatnonzero(labels == label)[:images_per_class] for label in range(len(CLASSES))]
        )
        arrays[f"{name}_images"] = pixels.reshape(-1, 28, 28)[indices]
        arrays[f"{name}_labels"] = labels[indices]
    np.savez_compressed(SAMPLE_PATH, **arrays)
    print(f"{SAMPLE_PATH}: {SAMPLE_PATH.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
