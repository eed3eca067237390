"""Decoding a whole source, one chunk at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np

from evocell.core.errors import UsageError
from evocell.data.chunk_decoder import ChunkDecoder, ColorImageFoundError, DecodedImages
from evocell.data.pixels import MIN_THREADED_PIXEL_COUNT
from evocell.data.source import Source, exceeds_missing_limit
from evocell.storage.preprocessing import Preprocessing

# (image_count, height, width, channel)
PixelShape = tuple[int, int, int, int]
# Like the built-in `map`, but in worker processes.
type ParallelMap = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

# Fewer small images take less time to decode than workers save after starting.
MIN_WORKER_IMAGE_COUNT = 10_000
_IMAGES_PER_JOB = 512


@dataclass(frozen=True)
class Decoder:
    """A source and the parameters for decoding it, which `dataset.load_images` documents."""

    source: Source
    height: int
    width: int
    channels: int | None
    preprocessing: Preprocessing
    on_progress: Callable[[float], None]
    map_in_workers: ParallelMap | None = None

    @property
    def cache_key(self) -> tuple[object, ...]:
        """The source's origin and every parameter that affects the decoded pixels."""
        preprocessing = self.preprocessing
        return (
            self.source.origin,
            (self.height, self.width, self.channels),
            # The band count of the sample decides whether a fourth band is alpha.
            self._get_max_channels(),
            self.source.array_maximum,
            (preprocessing.scale, preprocessing.dtypes) if preprocessing.scale else None,
            (preprocessing.scales_each_image, preprocessing.uses_pillow_only),
        )

    @property
    def expected_channels(self) -> int:
        """`channels` if set, and otherwise the channel count of a sample of the source."""
        if self.preprocessing.scales_each_image:
            # The sample was decoded differently, so start with grayscale.
            return self.channels or 1
        return self.channels or self.source.native_shape.channels

    def run_with_color_fallback(
        self, decode: Callable[[PixelShape], DecodedImages]
    ) -> DecodedImages:
        """Call `decode` with `expected_channels`, and again with 3 if it finds a color image.

        Args:
            decode: Takes the shape that the pixels have if every image is readable.
        """
        leading_shape = (len(self.source), self.height, self.width)
        try:
            return decode((*leading_shape, self.expected_channels))
        except ColorImageFoundError:
            return decode((*leading_shape, 3))

    def decode_into_memory(self, shape: PixelShape) -> DecodedImages:
        """Decode the whole source into a new array of at most `shape`."""
        pixels = np.empty(shape, np.uint8)
        readable_count = 0
        examples = []
        record_chunks = []
        for chunk in self.decode_chunks(channels=shape[3]):
            pixels[readable_count : readable_count + len(chunk.pixels)] = chunk.pixels
            readable_count += len(chunk.pixels)
            examples += chunk.examples
            record_chunks.append(chunk.records)
        return DecodedImages(examples, np.concatenate(record_chunks), pixels[:readable_count])

    def decode_chunks(
        self, channels: int, cached: DecodedImages | None = None
    ) -> Iterator[DecodedImages]:
        """Decode the source in order, and yield one chunk at a time.

        Args:
            channels: Channel count of the output.
            cached: An earlier result. Examples whose signature it contains are copied from it.

        Raises:
            UsageError: Too many images are unreadable.
        """
        source = self.source
        decoded_count = 0
        unreadable_names: list[str] = []
        for chunk in self._iterate_chunks(channels, cached):
            examples = chunk.examples
            unreadable_indices = np.flatnonzero(~chunk.records["is_readable"])
            unreadable_names += [examples[index].name for index in unreadable_indices]
            if exceeds_missing_limit(len(unreadable_names), len(source)):
                raise UsageError(
                    f"Too many images in {source.name} are unreadable, such as "
                    f"{unreadable_names[0]}; remove them, or convert them to JPEG or PNG."
                )
            yield chunk
            decoded_count += len(examples)
            self.on_progress(decoded_count / len(source))

    def _get_max_channels(self) -> int:
        """Return the channel count of the output if any image has color."""
        return self.channels or (3 if self.expected_channels == 1 else self.expected_channels)

    def _iterate_chunks(
        self, channels: int, cached: DecodedImages | None
    ) -> Iterator[DecodedImages]:
        source = self.source
        decoder = ChunkDecoder(
            height=self.height,
            width=self.width,
            channels=channels,
            max_channels=self._get_max_channels(),
            array_maximum=source.array_maximum,
            native_pixel_count=source.native_shape.pixel_count,
            preprocessing=self.preprocessing,
        )
        examples = source.iterate_examples(1)
        # Threads suit large images. Arrays in memory, which have no origin, are decoded in batches.
        repays_workers = (
            source.origin
            and max(source.native_shape.pixel_count, self.height * self.width)
            < MIN_THREADED_PIXEL_COUNT
            and len(source) >= MIN_WORKER_IMAGE_COUNT
        )
        if self.map_in_workers is None or cached is not None or not repays_workers:
            yield from decoder.iterate_chunks(examples, cached)
            return
        jobs = batched(examples, _IMAGES_PER_JOB, strict=False)
        for chunks in self.map_in_workers(decoder.list_chunks, jobs):
            yield from chunks
