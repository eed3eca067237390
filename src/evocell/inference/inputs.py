"""Expansion of the arguments of `predict` into single images."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evocell.core.errors import UsageError
from evocell.data.decoders.arrays import infer_array_maximum
from evocell.data.files import is_image, list_files
from evocell.data.intensity import sample_values

_ARCHIVE_SUFFIXES = {".zip", ".tar", ".tgz", ".tbz2", ".txz"}
_BATCH_SAMPLE_SIZE = 16


class InputImage(NamedTuple):
    """An image that is not yet decoded.

    Attributes:
        image: Any value that `pixels.read_image` accepts.
        path: The file as the user would name it, or None for an image in memory.
        batch_maximum: The `array_maximum` of the batch that the image is part of, if any.
    """

    image: Any
    path: str | None = None
    batch_maximum: float | None = None


def iterate_images(images: Any, channel_count: int) -> Iterator[InputImage]:
    """Yield each image of `images`.

    Args:
        images: A file, a directory, an archive, an image in memory, or a batch, list or tuple of
            those.
        channel_count: The model's number of input channels, which disambiguates 3-D arrays.

    Raises:
        UsageError: A path does not exist or contains no images, or an archive is corrupt.
    """
    if isinstance(images, str | os.PathLike):
        yield from _list_image_files(Path(images).expanduser())
    elif isinstance(images, list | tuple):
        for element in images:
            yield from iterate_images(element, channel_count)
    elif _is_batch(images, channel_count):
        batch = np.asarray(images)
        sample = sample_values(batch, _BATCH_SAMPLE_SIZE)
        maximum = max(map(infer_array_maximum, sample), default=None)
        yield from (InputImage(image, batch_maximum=maximum) for image in batch)
    else:
        yield InputImage(images)


def _list_image_files(path: Path) -> list[InputImage]:
    if not path.exists():
        raise UsageError(f"{path} does not exist; pass the path of an image or a directory.")
    if path.is_dir():
        directory = path
    elif _ARCHIVE_SUFFIXES.isdisjoint(map(str.lower, path.suffixes[-2:])) or is_image(path):
        return [InputImage(path, str(path))]
    else:
        from evocell.data.readers.archives import extract_archive  # Slow to import.

        directory = extract_archive(path)
    files = list(filter(is_image, list_files(directory)))
    if not files:
        raise UsageError(f"{path} contains no images; pass an image or a directory of images.")
    return [InputImage(file, str(path / file.relative_to(directory))) for file in files]


def _is_batch(array: Any, channel_count: int) -> bool:
    """Return whether `array` holds several images.

    A 3-D array is a batch of grayscale images unless it can be one image, with channels last or
    with 1 or `channel_count` channels first.
    """
    shape = tuple(getattr(array, "shape", ()))
    if len(shape) == 3:
        return shape[0] not in (1, channel_count) and shape[2] not in (1, 3, 4, channel_count)
    return len(shape) == 4
