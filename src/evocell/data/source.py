"""The output of every reader: a stream of examples whose images are not yet decoded."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from statistics import median, mode
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from evocell.data.decoders.arrays import infer_shared_maximum, summarize_range
from evocell.data.decoders.registry import read_native_image, suppress_decoder_messages
from evocell.data.native_image import ImageError, NativeImage
from evocell.data.pixels import canonicalize_image, get_8_bit_content
from evocell.data.split_names import Split

MAX_IN_MEMORY_BYTES = 8 * 2**30
MAX_MISSING_FRACTION = 0.1
_ALWAYS_TOLERATED_MISSING_COUNT = 3
_SHAPE_SAMPLE_SIZE = 16


class Example(NamedTuple):
    """One labeled image.

    Attributes:
        image: Any value that `pixels.read_image` accepts.
        label: Class name.
        name: Identifies the example in messages and reports, such as its relative path.
        split: The split that the data assigns to the example, if any.
        group: Examples with the same group are kept in one split.
        signature: A 64-bit value that changes whenever the image does. Required if the source
            has an `origin`, because the cache uses it to detect stale images.
    """

    image: Any
    label: str
    name: str
    split: Split | None = None
    group: str | None = None
    signature: int = 0


class Exclusion(NamedTuple):
    """A file or table row that is not used.

    Attributes:
        name: Its relative path, or its table and line.
        reason: A short phrase that all exclusions of its kind share, such as "unreadable".
    """

    name: str
    reason: str


class NativeShape(NamedTuple):
    """The shape of an image before resizing."""

    height: int
    width: int
    channels: int

    @property
    def pixel_count(self) -> int:
        return self.height * self.width


_FALLBACK_SHAPE = NativeShape(height=32, width=32, channels=3)


class _SampleSummary(NamedTuple):
    shape: NativeShape
    array_maximum: float | None


@dataclass(frozen=True)
class Source:
    """A data set that has been listed but not decoded.

    Attributes:
        name: Identifies the data set in messages.
        split_sizes: Example count by split. The key None counts examples without a split.
        iterate_examples: Takes a `step` and yields every `step`-th example, in a fixed order.
        classes: Class names in label order. Empty if they are unknown before iteration.
        warnings: Messages for the user, such as which images were excluded.
        origin: Absolute path of the data, used as a cache key. Empty disables caching.
        exclusions: Every image, row or unrecognized file that the reader left out.
    """

    name: str
    split_sizes: dict[Split | None, int]
    iterate_examples: Callable[[int], Iterator[Example]]
    classes: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)
    origin: str = ""
    exclusions: list[Exclusion] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(self.split_sizes.values())

    def select_examples(self, indices: Collection[int]) -> Source:
        """Return a source of the examples at `indices`, in the order of this one."""
        selected = frozenset(indices)

        def iterate_selected(step: int) -> Iterator[Example]:
            examples = enumerate(self.iterate_examples(1))
            return islice(
                (example for index, example in examples if index in selected), 0, None, step
            )

        subset = Source(self.name, {None: len(selected)}, iterate_selected, self.classes)
        # The subset must be decoded by what is known of the whole.
        vars(subset)["_sample_summary"] = self._sample_summary
        return subset

    @property
    def native_shape(self) -> NativeShape:
        """The median height and width, and the channel count, of an evenly spaced sample."""
        return self._sample_summary.shape

    @property
    def array_maximum(self) -> float | None:
        """The value of white in the arrays of that sample, if they hold 8-bit images."""
        return self._sample_summary.array_maximum

    @cached_property
    def _sample_summary(self) -> _SampleSummary:
        step = max(1, len(self) // _SHAPE_SAMPLE_SIZE)
        shapes = []
        array_ranges = []
        for example in self.iterate_examples(step):
            # Decoding the whole source reports the error, with the image's name.
            with suppress(ImageError), suppress_decoder_messages():
                if image := read_native_image(example.image):
                    shapes.append(_get_shape(image))
                    if image.array_maximum:
                        array_ranges.append(summarize_range(image))
        if not shapes:
            return _SampleSummary(_FALLBACK_SHAPE, array_maximum=None)
        heights, widths, band_counts = zip(*shapes, strict=True)
        channels = mode(band_counts)
        if channels == 1 and 3 in band_counts:
            channels = 3
        shape = NativeShape(int(median(heights)), int(median(widths)), channels)
        return _SampleSummary(shape, infer_shared_maximum(array_ranges))


def _get_shape(image: NativeImage) -> NativeShape:
    """Return the shape of `image`, without a fourth band whose values look like opacity."""
    height, width, band_count = image.shape
    if image.may_have_alpha:
        band = np.asarray(image.content)[:, :, 3]
        opaque_value = image.array_maximum or (255 if image.dtype == "uint8" else 65535)
        is_opaque = band == opaque_value
        if not is_opaque.any() or np.mean(is_opaque | (band == 0)) < 0.5:
            return NativeShape(height, width, band_count)
    image = canonicalize_image(image, channels=3)
    content = get_8_bit_content(image)
    if isinstance(content, Image.Image):
        return NativeShape(height, width, len(content.getbands()))
    return NativeShape(*image.shape)


def exceeds_missing_limit(missing_count: int, total_count: int) -> bool:
    """Return whether too many of `total_count` images are missing or unreadable to continue."""
    tolerated_count = max(_ALWAYS_TOLERATED_MISSING_COUNT, MAX_MISSING_FRACTION * total_count)
    return missing_count > min(total_count - 1, tolerated_count)
