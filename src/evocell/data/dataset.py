"""A decoded data set: one uint8 array, in memory or memory-mapped from the cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError
from evocell.data.chunk_decoder import DecodedImages, Records
from evocell.data.decoding import Decoder, ParallelMap
from evocell.data.fingerprints import Fingerprints, Indices, attach_labels
from evocell.data.labels import sort_classes
from evocell.data.pixels import Fit, describe_fit, describe_unused_frames
from evocell.data.source import (
    MAX_IN_MEMORY_BYTES,
    Example,
    Exclusion,
    Source,
    exceeds_missing_limit,
)
from evocell.storage.preprocessing import DEFAULT_PREPROCESSING, Preprocessing

# From this size, `pixels` is an `np.memmap`, which consumers read in batches and never copy whole.
MIN_MEMMAP_BYTES = 2 * 2**30
# Sources are cached from this pixel count, which takes about 3 seconds to decode.
MIN_CACHED_PIXEL_COUNT = 10**8
# Opening a file takes as long as decoding this many pixels.
_OVERHEAD_PIXELS_PER_FILE = 64 * 64
_MAX_NAMES_PER_WARNING = 10


@dataclass(frozen=True)
class ImageDataset:
    """The readable images of a source, resized to one shape.

    Attributes:
        name: Identifies the data set in messages.
        pixels: Shape (image_count, height, width, channel).
        labels: Indices into `classes`, shape (image_count,).
        classes: Class names.
        fingerprints: Shape (image_count,), with labels attached.
        provided_splits: "train", "valid", "test", or "" for an image without a split.
        groups: The provided group ID of every image, or -1 for an image without a group.
        names: The name of every image.
        source_indices: The index of every image among all examples of the source.
        original_shapes: The height, width and band count of every image before conversion.
        original_dtypes: The sample type of every image, such as "uint16".
        is_deep: Whether each image has values that need an intensity scale.
        fits: The `Fit` of every image to `preprocessing`.
        preprocessing: How `pixels` were computed.
        skipped_names: Names of the unreadable examples.
        exclusions: Those of the source, and the unreadable examples.
        warnings: Messages for the user.
    """

    name: str
    pixels: NDArray[np.uint8]
    labels: NDArray[np.int64]
    classes: tuple[str, ...]
    fingerprints: Fingerprints
    provided_splits: NDArray[np.str_]
    groups: NDArray[np.int64]
    names: list[str]
    source_indices: Indices
    original_shapes: NDArray[np.uint32]
    original_dtypes: NDArray[np.str_]
    is_deep: NDArray[np.bool_]
    fits: NDArray[np.uint8]
    preprocessing: Preprocessing
    skipped_names: tuple[str, ...]
    exclusions: tuple[Exclusion, ...] = ()
    warnings: tuple[str, ...] = ()

    def get_provided_test_indices(self) -> Indices:
        """Return the provided test split or, without one, the provided validation split.

        The result is empty if there is neither, or if that split is the whole data set.
        """
        indices = np.flatnonzero(self.provided_splits == "test")
        if not len(indices):
            indices = np.flatnonzero(self.provided_splits == "valid")
        return indices if len(indices) < len(self.labels) else indices[:0]

    def with_warning(self, message: str) -> ImageDataset:
        return replace(self, warnings=(*self.warnings, message))

    def iterate_originals(self, source: Source, indices: Indices) -> Iterator[tuple[int, Any]]:
        """Yield the index and undecoded image for `indices`, in the order of `source`."""
        source_indices = self.source_indices[indices].tolist()
        index_by_source_index = dict(zip(source_indices, indices.tolist(), strict=True))
        for source_index, example in enumerate(source.iterate_examples(1)):
            if source_index in index_by_source_index:
                yield index_by_source_index[source_index], example.image


def load_images(
    source: Source,
    height: int,
    width: int,
    channels: int | None = None,
    on_progress: Callable[[float], None] = lambda progress: None,
    preprocessing: Preprocessing | None = None,
    *,
    map_in_workers: ParallelMap | None = None,
) -> ImageDataset:
    """Decode the images of `source`, and resize them to `height` x `width`.

    Args:
        source: The examples to decode. Unreadable ones are skipped with a warning.
        height: Output height in pixels.
        width: Output width in pixels.
        channels: By default, the band count of multi-band images, 1 if every image is grayscale,
            and otherwise 3.
        on_progress: Called after every chunk with the fraction decoded so far.
        preprocessing: By default, 8-bit images are converted and deep ones get provisional pixels;
            see `scale_estimation`. Fingerprints do not depend on its scale.
        map_in_workers: Decodes many small files, for which threads gain nothing.

    Raises:
        UsageError: Too many images are unreadable, an image is too large or has other bands than
            the rest, or the images fit in neither memory nor the cache.
    """
    if preprocessing and preprocessing.scale:
        channels = len(preprocessing.scale.low)
    decoder = Decoder(
        source=source,
        height=height,
        width=width,
        channels=channels,
        preprocessing=preprocessing or DEFAULT_PREPROCESSING,
        on_progress=on_progress,
        map_in_workers=map_in_workers,
    )
    decoded = _decode_source(decoder)
    is_readable = decoded.records["is_readable"]
    examples = list(compress(decoded.examples, is_readable))
    skipped_examples = list(compress(decoded.examples, ~is_readable))
    skipped_names = tuple(example.name for example in skipped_examples)
    originals = decoded.records["original"][is_readable]
    classes = sort_classes((example.label for example in examples), source.classes)
    class_indices = {name: index for index, name in enumerate(classes)}
    labels = np.array([class_indices[example.label] for example in examples], np.int64)
    dataset = ImageDataset(
        name=source.name,
        pixels=decoded.pixels,
        labels=labels,
        classes=classes,
        fingerprints=attach_labels(decoded.records["fingerprint"][is_readable], labels, classes),
        provided_splits=np.array([example.split or "" for example in examples]),
        groups=_encode_groups(examples),
        names=[example.name for example in examples],
        source_indices=np.flatnonzero(is_readable),
        original_shapes=originals["shape"],
        original_dtypes=originals["dtype"].astype(str),
        is_deep=originals["is_deep"],
        fits=originals["fit"],
        preprocessing=_add_decoders(decoder.preprocessing, originals),
        skipped_names=skipped_names,
        exclusions=(*source.exclusions, *(Exclusion(name, "unreadable") for name in skipped_names)),
        warnings=tuple(source.warnings),
    )
    if skipped_names:
        names = _format_names(skipped_names)
        dataset = dataset.with_warning(f"Skipped {len(skipped_names):,} unreadable: {names}")
    if lost_classes := {example.label for example in skipped_examples} - set(classes):
        dataset = dataset.with_warning(
            "These classes are excluded, because none of their images is readable: "
            f"{_format_names(sorted(lost_classes))}"
        )
    if multi_frame_names := list(compress(dataset.names, originals["has_unused_frames"])):
        message = describe_unused_frames(len(multi_frame_names), multi_frame_names[0])
        dataset = dataset.with_warning(message)
    return dataset


def check_image_fits(dataset: ImageDataset) -> list[str]:
    """Return warnings about the images of `dataset` that do not suit its preprocessing.

    Raises:
        UsageError: More than a few images have another bit depth.
    """
    warnings = []
    for fit in (Fit.WRONG_DEPTH, Fit.OUT_OF_RANGE, Fit.NO_DATA):
        indices = np.flatnonzero(dataset.fits == fit)
        if not len(indices):
            continue
        problem = describe_fit(fit, dataset.original_dtypes[indices[0]], dataset.preprocessing)
        message = (
            f"{dataset.names[indices[0]]} ({len(indices):,} of {len(dataset.fits):,} images in "
            f"{dataset.name}) {problem}"
        )
        if fit is Fit.WRONG_DEPTH and exceeds_missing_limit(len(indices), len(dataset.fits)):
            raise UsageError(message)
        warnings.append(message)
    return warnings


def map_array(file: str, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """Memory-map `file` as a plain array of `dtype` and `shape`.

    The mapping is copy-on-write because torch requires writable arrays; nothing writes to it.
    """
    return np.asarray(np.memmap(file, dtype, mode="c", shape=shape))


def _format_names(names: Sequence[str]) -> str:
    ending = ", ..." if len(names) > _MAX_NAMES_PER_WARNING else "."
    return ", ".join(names[:_MAX_NAMES_PER_WARNING]) + ending


def _add_decoders(preprocessing: Preprocessing, originals: Records) -> Preprocessing:
    decoders = np.unique(originals["decoder"]).astype(str).tolist()
    return replace(preprocessing, decoders=tuple(sorted({*preprocessing.decoders, *decoders})))


def _encode_groups(examples: list[Example]) -> NDArray[np.int64]:
    """Return an integer ID for the group of every example, or -1 if it has none."""
    distinct_groups = dict.fromkeys(example.group for example in examples)
    group_ids = {group: index if group else -1 for index, group in enumerate(distinct_groups)}
    return np.array([group_ids[example.group] for example in examples], np.int64)


def _decode_source(decoder: Decoder) -> DecodedImages:
    """Decode through the cache if that is worthwhile and possible, and otherwise into memory."""
    source = decoder.source
    output_pixel_count = decoder.height * decoder.width
    pixels_per_image = max(
        output_pixel_count, source.native_shape.pixel_count, _OVERHEAD_PIXELS_PER_FILE
    )
    cause = f"the limit for data in memory is {MAX_IN_MEMORY_BYTES // 2**30} GiB"
    hint = "provide them as image files"
    if source.origin and len(source) * pixels_per_image >= MIN_CACHED_PIXEL_COUNT:
        # Slow to import.
        from evocell.data.cache import DecodedImageCache
        from evocell.data.cache_directory import CACHE_VARIABLE, get_cache_directory

        try:
            decoded = DecodedImageCache(decoder).load_images()
        except OSError as error:
            cause = f"{get_cache_directory()} cannot store them ({error.strerror or error})"
            hint = f"set {CACHE_VARIABLE} to a writable directory with enough space"
        else:
            memmap: Any = decoded.pixels
            if memmap.nbytes >= MIN_MEMMAP_BYTES:
                return decoded
            pixels = map_array(memmap.filename, memmap.dtype.str, memmap.shape)
            return decoded._replace(pixels=pixels)
    byte_count = len(source) * output_pixel_count * decoder.expected_channels
    if byte_count > MAX_IN_MEMORY_BYTES:
        raise UsageError(
            f"{len(source):,} images of {decoder.height}x{decoder.width} need "
            f"{byte_count / 2**30:.0f} GiB and {cause}; {hint}, or reduce size (--size)."
        )
    return decoder.run_with_color_fallback(decoder.decode_into_memory)
