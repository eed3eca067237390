"""Thumbnails of a data set's images, decoded from their original files."""

import base64
import io
import time
from math import inf

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evocell.core.types import Task
from evocell.data.dataset import ImageDataset
from evocell.data.decoders.registry import suppress_decoder_messages
from evocell.data.fingerprints import Indices
from evocell.data.pixels import convert_to_channels
from evocell.data.resizing import resize_bands
from evocell.data.source import Source
from evocell.inference.input_decoder import InputDecoder
from evocell.inference.inputs import InputImage

_MAX_THUMBNAIL_SIDE = 256
_JPEG_QUALITY = 85
# A page enlarges smaller images, and their compression artifacts.
_MAX_ENLARGED_SIDE = 96
_ENLARGED_JPEG_QUALITY = 97


def encode_thumbnails(
    dataset: ImageDataset, indices: Indices, source: Source | None, deadline: float = inf
) -> list[str]:
    """Return a JPEG in base64 for each of `indices`, with the original image's aspect ratio.

    Args:
        dataset: The decoded images, which stand in for originals that cannot be read in time.
        indices: Indices into `dataset`.
        source: What `dataset` was decoded from, or None to read no original.
        deadline: The value of `time.monotonic` after which no original is read.
    """
    originals = {} if source is None else _decode_originals(dataset, indices, source, deadline)
    return [
        _encode_jpeg(
            resize_bands(
                originals.get(index, dataset.pixels[index]), *_get_thumbnail_size(dataset, index)
            )
        )
        for index in indices.tolist()
    ]


def _decode_originals(
    dataset: ImageDataset, indices: Indices, source: Source, deadline: float
) -> dict[int, NDArray[np.uint8]]:
    """Return the thumbnail pixels, by index, of the images that decoding has resized."""
    _, height, width, channels = dataset.pixels.shape
    pending_indices = {
        int(dataset.source_indices[index]): index
        for index in indices.tolist()
        if dataset.original_shapes[index, :2].tolist() != [height, width]
    }
    originals = {}
    for source_index, example in enumerate(source.iterate_examples(1)):
        if not pending_indices or time.monotonic() > deadline:
            break
        index = pending_indices.pop(source_index, None)
        if index is None or example.name != dataset.names[index]:
            continue
        decoder = InputDecoder(
            Task(channels, *_get_thumbnail_size(dataset, index)), dataset.preprocessing
        )
        input_image = InputImage(example.image, batch_maximum=source.array_maximum)
        with suppress_decoder_messages():
            pixels = decoder.decode_input(input_image).pixels
        if pixels is not None:
            originals[index] = pixels
    return originals


def _get_thumbnail_size(dataset: ImageDataset, index: int) -> tuple[int, int]:
    height, width = dataset.original_shapes[index, :2].tolist()
    scale = min(1, _MAX_THUMBNAIL_SIDE / max(height, width))
    return max(1, round(scale * height)), max(1, round(scale * width))


def _encode_jpeg(pixels: NDArray[np.uint8]) -> str:
    image = Image.fromarray(convert_to_channels(pixels, 3))
    buffer = io.BytesIO()
    if max(image.size) <= _MAX_ENLARGED_SIDE:
        image.save(buffer, "JPEG", quality=_ENLARGED_JPEG_QUALITY, subsampling=0)
    else:
        image.save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return base64.b64encode(buffer.getvalue()).decode()
