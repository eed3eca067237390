"""Decoding examples into pixels and fingerprints, in this process or in a worker."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evocell.core.errors import UsageError
from evocell.data.decoders.arrays import apply_shared_maximum
from evocell.data.decoders.pillow import FINGERPRINT_RESOLUTION
from evocell.data.fingerprints import (
    FINGERPRINT_DTYPE,
    ImageSummary,
    compute_digest,
    compute_fingerprints,
    summarize_batch,
    summarize_image,
)
from evocell.data.intensity import stretch_contrast
from evocell.data.native_image import NativeImage
from evocell.data.pixels import (
    Fit,
    canonicalize_image,
    convert_image,
    convert_to_channels,
    get_8_bit_content,
    map_in_chunks,
    name_image_errors,
    read_image,
)
from evocell.data.resizing import MAX_BATCH_PIXEL_COUNT, resize_batch, stack_small_arrays
from evocell.data.source import Example
from evocell.storage.preprocessing import Preprocessing

# An image before conversion. It is deep unless its values are those of an 8-bit image.
_ORIGINAL_DTYPE = np.dtype(
    [
        ("shape", "<u4", (3,)),
        ("dtype", "S8"),
        ("decoder", "S6"),
        ("is_deep", "?"),
        ("fit", "u1"),
        ("has_unused_frames", "?"),
    ]
)
# The outcome of decoding one example. The fingerprint has no label attached.
RECORD_DTYPE = np.dtype(
    [
        ("signature", "<u8"),
        ("is_readable", "?"),
        ("is_grayscale", "?"),
        ("original", _ORIGINAL_DTYPE),
        ("fingerprint", FINGERPRINT_DTYPE),
    ]
)
Records = NDArray[np.void]


class DecodedImages(NamedTuple):
    """A decoded source, or one chunk of it.

    Attributes:
        examples: All examples, with `image` set to None to release its memory.
        records: One `RECORD_DTYPE` value per example.
        pixels: The readable examples only, shape (readable_count, height, width, channel).
    """

    examples: list[Example]
    records: Records
    pixels: NDArray[np.uint8]


class _DecodedExample(NamedTuple):
    """A readable image, with either a summary to fingerprint or a cached fingerprint."""

    pixels: NDArray[np.uint8]
    # A value of `_ORIGINAL_DTYPE`.
    original: tuple[object, ...] | np.void
    summary: ImageSummary | None = None
    cached_fingerprint: np.void | None = None


class ColorImageFoundError(UsageError):
    """A color image was found while decoding as grayscale. Workers pass on only `UsageError`s."""


@dataclass(frozen=True, kw_only=True)
class ChunkDecoder:
    """The parameters for decoding. It holds no source, so it can be sent to a worker.

    Attributes:
        channels: The channel count of the output.
        max_channels: What `channels` would be if any image had color.
        array_maximum: That of the source.
        native_pixel_count: The typical size of an image before resizing.
    """

    height: int
    width: int
    channels: int
    max_channels: int
    array_maximum: float | None
    native_pixel_count: int
    preprocessing: Preprocessing

    def iterate_chunks(
        self, examples: Iterable[Example], cached: DecodedImages | None = None
    ) -> Iterator[DecodedImages]:
        """Decode `examples` in order. Those whose signature is in `cached` are copied from it."""
        pixel_count = self.native_pixel_count
        if cached is None:
            chunks = map_in_chunks(
                self._decode_example, examples, pixel_count, decode_batch=self._decode_batch
            )
        else:
            chunks = map_in_chunks(self._make_cached_decode(cached), examples, pixel_count)
        for chunk, results in chunks:
            yield self._assemble_chunk(chunk, results)

    def list_chunks(self, examples: Iterable[Example]) -> list[DecodedImages]:
        return list(self.iterate_chunks(examples))

    def _decode_example(self, example: Example) -> _DecodedExample | None:
        """Decode, resize and summarize the image of `example`; return None if it is unreadable."""
        resolution = max(self.height, self.width)
        shape = (self.height, self.width, self.max_channels)
        with name_image_errors(_get_location(example)):
            image = self._read_image(example, resolution)
            if image is None:
                return None
            content = get_8_bit_content(image)
            # Without a scale, `convert_image` would compute the same content again.
            input_image = image
            if image.array_maximum and content is not None and not self.preprocessing.scale:
                input_image = replace(image, content=content)
            pixels, fit = convert_image(input_image, shape, self.preprocessing)
        if image.undrafted_size and resolution > FINGERPRINT_RESOLUTION:
            # Decode again at a fixed scale, so that the digest is independent of the resolution.
            content = get_8_bit_content(self._read_image(example, FINGERPRINT_RESOLUTION) or image)
        if isinstance(content, Image.Image):
            summary = summarize_image(content)
        else:
            summary = _summarize_bands(np.asarray(image.content if content is None else content))
        original = (
            image.shape,
            image.dtype,
            image.decoder,
            content is None,
            fit,
            image.has_unused_frames,
        )
        return _DecodedExample(pixels, original, summary)

    def _read_image(self, example: Example, resolution: int) -> NativeImage | None:
        image = read_image(example.image, resolution, self.preprocessing)
        if image is None:
            return None
        image = apply_shared_maximum(image, self.array_maximum)
        return canonicalize_image(image, self.max_channels)

    def _decode_batch(self, examples: list[Example]) -> list[_DecodedExample | None] | None:
        """Decode `examples` together if they are small 8-bit images of one shape; else None."""
        if self.preprocessing.scale:
            return None
        images = [example.image for example in examples]
        is_encoded = isinstance(images[0], Path | bytes)
        if is_encoded and not (images := self._read_small_files(examples)):
            return None
        is_unit_range = self.array_maximum == 1 and not self.preprocessing.scales_each_image
        batch = stack_small_arrays(images, is_unit_range)
        if batch is None or self.max_channels not in (3, batch.shape[3]):
            return None
        dtype = np.asarray(images[0]).dtype.name
        return self._convert_batch(batch, dtype=dtype, decoder="pillow" if is_encoded else "array")

    def _read_small_files(self, examples: list[Example]) -> list[NDArray[np.uint8]]:
        """Return the pixels of all `examples`, or of none if any does not suit a batch."""
        if self.native_pixel_count > MAX_BATCH_PIXEL_COUNT or self.max_channels != 3:
            return []
        arrays: list[NDArray[np.uint8]] = []
        for example in examples:
            with name_image_errors(_get_location(example)):
                image = read_image(example.image, max(self.height, self.width), self.preprocessing)
            is_suitable = (
                image is not None
                and (image.decoder, image.dtype) == ("pillow", "uint8")
                and not image.has_unused_frames
                and image.shape[0] * image.shape[1] <= MAX_BATCH_PIXEL_COUNT
                and (not arrays or image.shape == arrays[0].shape)
            )
            if image is None or not is_suitable:
                return []
            arrays.append(np.atleast_3d(np.asarray(image.content)))
        return arrays

    def _convert_batch(
        self, batch: NDArray[np.uint8], *, dtype: str, decoder: str
    ) -> list[_DecodedExample | None]:
        is_grayscale = (batch[..., 1:] == batch[..., :-1]).all(axis=(1, 2, 3))
        resized = resize_batch(batch, self.height, self.width)
        summaries = summarize_batch(batch, is_grayscale)
        results: list[_DecodedExample | None] = []
        for pixels, is_gray, summary in zip(resized, is_grayscale, summaries, strict=True):
            band_count = 1 if is_gray else 3
            # Grayscale in a wider type is recorded with its stored bands, as `read_image` does.
            original_bands = band_count if dtype == "uint8" else batch.shape[3]
            original = ((*batch.shape[1:3], original_bands), dtype, decoder, False, Fit.GOOD, False)
            results.append(_DecodedExample(pixels[:, :, :band_count], original, summary))
        return results

    def _make_cached_decode(
        self, cached: DecodedImages
    ) -> Callable[[Example], _DecodedExample | None]:
        """Return a variant of `_decode_example` that copies unchanged examples from `cached`."""
        records = cached.records[cached.records["is_readable"]]
        signatures = records["signature"].tolist()
        indices_by_signature = {signature: index for index, signature in enumerate(signatures)}

        def decode_example(example: Example) -> _DecodedExample | None:
            index = indices_by_signature.get(example.signature)
            if index is None:
                return self._decode_example(example)
            pixels = cached.pixels[index]
            if records["is_grayscale"][index]:
                pixels = pixels[:, :, :1]
            return _DecodedExample(
                pixels, records["original"][index], cached_fingerprint=records["fingerprint"][index]
            )

        return decode_example

    def _assemble_chunk(
        self, examples: list[Example], results: list[_DecodedExample | None]
    ) -> DecodedImages:
        """Stack the pixels of `results`, and compute their new fingerprints in one batch."""
        readable = {index: result for index, result in enumerate(results) if result is not None}
        records = np.zeros(len(examples), RECORD_DTYPE)
        records["signature"] = [example.signature for example in examples]
        records["is_readable"] = [result is not None for result in results]
        pixels = np.empty((len(readable), self.height, self.width, self.channels), np.uint8)
        summaries = {}
        for output_index, (index, result) in enumerate(readable.items()):
            image_channels = result.pixels.shape[2]
            if image_channels > self.channels:
                raise ColorImageFoundError
            pixels[output_index] = result.pixels
            records["is_grayscale"][index] = image_channels == 1
            if result.summary is None:
                records["fingerprint"][index] = result.cached_fingerprint
            else:
                summaries[index] = result.summary
        originals = [result.original for result in readable.values()]
        records["original"][list(readable)] = np.array(originals, _ORIGINAL_DTYPE)
        records["fingerprint"][list(summaries)] = compute_fingerprints(list(summaries.values()))
        released_examples = [example._replace(image=None) for example in examples]
        return DecodedImages(released_examples, records, pixels)


def _get_location(example: Example) -> Path | str:
    return example.image if isinstance(example.image, Path) else example.name


def _summarize_bands(values: NDArray[Any]) -> ImageSummary:
    """Summarize a deep or multi-band image, independently of any data set's scale.

    The digest covers the raw `values`. The rest describes a preview with the image's own contrast.
    """
    digest = compute_digest(str(values.dtype), values.shape, np.ascontiguousarray(values).data)
    pixels = values if values.dtype == np.uint8 else stretch_contrast(values)
    preview = Image.fromarray(convert_to_channels(pixels, 1)[:, :, 0])
    return summarize_image(preview)._replace(digest=digest)
