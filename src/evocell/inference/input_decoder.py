"""Conversion of the images passed to `predict` to a model's input."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evocell.core.types import Task
from evocell.data.decoders.arrays import apply_shared_maximum
from evocell.data.decoders.registry import suppress_decoder_messages
from evocell.data.native_image import ImageError
from evocell.data.pixels import (
    Fit,
    canonicalize_image,
    convert_image,
    convert_to_channels,
    describe_fit,
    map_in_chunks,
    read_image,
)
from evocell.data.resizing import resize_batch, stack_small_arrays
from evocell.inference.inputs import InputImage, iterate_images
from evocell.storage.preprocessing import Preprocessing


class DecodedInput(NamedTuple):
    """One image as the network's 8-bit input.

    Attributes:
        pixels: Shape (height, width, channel), or None if the image cannot be used.
        problem: A message about an image that is intact but refused, or is out of range.
        has_unused_frames: Whether `pixels` are the first of several pages or frames.
    """

    pixels: NDArray[np.uint8] | None
    problem: str | None = None
    has_unused_frames: bool = False


@dataclass(frozen=True)
class InputDecoder:
    """Decodes images for a model with the given `task` and `preprocessing`."""

    task: Task
    preprocessing: Preprocessing

    def decode_chunks(self, images: Any) -> Iterator[tuple[list[InputImage], list[DecodedInput]]]:
        """Expand `images` as `iterate_images` does, and yield one decoded chunk at a time."""
        remaining_inputs = iterate_images(images, self.task.channels)
        first_inputs = list(islice(remaining_inputs, 2))
        # Threads pay off only for several large images; the first image estimates their size.
        pixel_count = self._count_pixels(first_inputs[0]) if len(first_inputs) > 1 else 0
        return map_in_chunks(
            self.decode_input,
            chain(first_inputs, remaining_inputs),
            pixel_count,
            decode_batch=self._decode_batch,
        )

    def decode_input(self, input_image: InputImage) -> DecodedInput:
        task = self.task
        name = input_image.path or "An image"
        try:
            image = read_image(input_image.image, max(task.height, task.width), self.preprocessing)
            if image is None:
                return DecodedInput(None)
            if input_image.batch_maximum:
                image = apply_shared_maximum(image, input_image.batch_maximum)
            image = canonicalize_image(image, task.channels)
            shape = (task.height, task.width, task.channels)
            pixels, fit = convert_image(image, shape, self.preprocessing)
        except ImageError as error:
            return DecodedInput(None, str(error.with_name(name)))
        pixels = convert_to_channels(pixels, task.channels)
        if fit is Fit.GOOD:
            return DecodedInput(pixels, has_unused_frames=image.has_unused_frames)
        problem = f"{name} {describe_fit(fit, image.dtype, self.preprocessing)}"
        if fit is Fit.OUT_OF_RANGE:
            return DecodedInput(pixels, problem, image.has_unused_frames)
        return DecodedInput(None, problem)

    def _decode_batch(self, inputs: list[InputImage]) -> list[DecodedInput] | None:
        batch = stack_small_arrays([input_image.image for input_image in inputs])
        if batch is None or batch.shape[3] != self.task.channels or self.preprocessing.graph_scale:
            return None
        return list(map(DecodedInput, resize_batch(batch, self.task.height, self.task.width)))

    def _count_pixels(self, input_image: InputImage) -> int:
        """Return the size of `input_image`. One that cannot be decoded counts as large."""
        with suppress(ImageError), suppress_decoder_messages():
            if image := read_image(input_image.image, 1, self.preprocessing):
                height, width, _ = image.shape
                return height * width
        return 2**20
