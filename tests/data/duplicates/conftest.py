"""Synthetic photographs, and a way to split them under any file names."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from evocell.data.dataset import load_images
from evocell.data.readers.registry import open_source


def make_photos(count, seed=0, resolution=48):
    """Return distinct RGB images with structure at several scales, like photographs."""
    rng = np.random.default_rng(seed)
    photos = []
    for _ in range(count):
        layers = [
            Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)).resize(
                (resolution, resolution)
            )
            for side in (3, 6, 12)
        ]
        photos.append(Image.fromarray(np.mean(layers, axis=0).astype(np.uint8)))
    return photos


def load_named_images(images, labels, names=None, splits=None):
    dataset = load_images(open_source((list(images), list(labels))), 8, 8)
    if names is not None:
        dataset = replace(dataset, names=list(names))
    if splits is not None:
        dataset = replace(dataset, provided_splits=np.array(splits))
    return dataset


def list_partition(ids):
    """Return the sets of indices that have equal `ids`."""
    return {frozenset(np.flatnonzero(np.asarray(ids) == value).tolist()) for value in set(ids)}


@pytest.fixture(name="make_photos", scope="session")
def make_photos_fixture():
    return make_photos


@pytest.fixture(name="load_named_images", scope="session")
def load_named_images_fixture():
    return load_named_images


@pytest.fixture(name="list_partition", scope="session")
def list_partition_fixture():
    return list_partition


@pytest.fixture(scope="session")
def make_shots():
    """A function that photographs one scene with sensor noise; class 1 has a small dark spot."""
    scene = np.asarray(make_photos(1, resolution=32)[0].convert("L"))

    def make(count, seed=0):
        rng = np.random.default_rng(seed)
        shots = (scene + rng.normal(0, 4, (count, 32, 32))).astype(np.uint8)
        for shot in shots[1::2]:
            row, column = rng.integers(0, 29, 2)
            shot[row : row + 3, column : column + 3] = 0
        return [Image.fromarray(shot) for shot in shots], np.arange(count) % 2

    return make
