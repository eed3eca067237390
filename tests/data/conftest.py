"""Fixtures for writing a small data set in any format and reading it back."""

import numpy as np
import pytest
from PIL import Image

from evocell.data.dataset import load_images
from evocell.data.readers.registry import open_source

CLASS_NAMES = ("blue", "green", "red")


def make_noise_images(image_count, seed=0, resolution=16):
    """Return random RGB images, no two of them near duplicates, and labels cycling by index."""
    shape = (image_count, resolution, resolution, 3)
    images = np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)
    return images, np.resize(CLASS_NAMES, image_count)


class SampleData:
    """Twelve 32 x 32 images in three classes, and a directory `root` to write them to.

    Attributes:
        expected_pairs: What `read_pairs` returns if every image is read with the correct label.
    """

    def __init__(self, root):
        self.root = root
        self.images, labels = make_noise_images(12, resolution=32)
        self.labels = labels.tolist()
        self.expected_pairs = sorted(zip(self.labels, map(bytes, self.images), strict=True))

    def write_images(self, template):
        """Write every image as a PNG, and return the paths relative to `root`.

        Args:
            template: A format string with `{index}` and `{label}`, or a function of the two.
        """
        format_path = template if callable(template) else template.format
        paths = []
        for index, (image, label) in enumerate(zip(self.images, self.labels, strict=True)):
            path = format_path(index=index, label=label)
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(self.root / path, "PNG")
            paths.append(path)
        return paths

    def write_table(self, name, header, template, indices=range(12)):
        """Write `header` and one row per image in `indices`; `template` is as in `write_images`."""
        format_row = template if callable(template) else template.format
        rows = [format_row(index=index, label=self.labels[index]) for index in indices]
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join([header, *rows]) + "\n", "utf-8")
        return file

    def read_dataset(self, data=None, **options):
        """Decode `data`, which defaults to `root`, with the `options` of `open_source`."""
        return load_images(open_source(self.root if data is None else data, **options), 32, 32)

    def read_pairs(self, data=None, **options):
        """Return the sorted `(class name, pixel bytes)` pairs of `data`."""
        dataset = self.read_dataset(data, **options)
        labels = [dataset.classes[label] for label in dataset.labels]
        return sorted(zip(labels, map(bytes, dataset.pixels), strict=True))

    def read_splits(self, data=None, **options):
        """Return the provided split of every image, in the order of `images`."""
        dataset = self.read_dataset(data, **options)
        splits = dict(zip(map(bytes, dataset.pixels), dataset.provided_splits, strict=True))
        return [splits[bytes(image)] for image in self.images]


@pytest.fixture(name="make_noise_images", scope="session")
def make_noise_images_fixture():
    return make_noise_images


@pytest.fixture
def sample(tmp_path):
    root = tmp_path / "data"
    root.mkdir()
    return SampleData(root)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """A cache for one test, whose parent directory does not exist yet."""
    directory = tmp_path / "nested" / "cache"
    monkeypatch.setenv("EVOCELL_CACHE", str(directory))
    return directory
