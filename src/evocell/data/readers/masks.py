"""Detection of segmentation masks among the images of a directory.

A mask is named like one, and has the name of another image. Because `mask` is also a common class
of photographs, its pixels must look like a mask's too, unless it lies beside an `images` directory.
"""

import re
import warnings
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from evocell.data.split_names import split_words

_MASK_WORDS = (
    "masks?|segs?|segmentations?|gt|groundtruths?|truth|trimaps?|labels?|labelids|annotations?"
)
_MASK_WORD_PATTERN = re.compile(_MASK_WORDS)
_MASK_AFFIX_PATTERN = re.compile(
    rf"^(?:{_MASK_WORDS})[_. -]|[_. -](?:{_MASK_WORDS})(?:[_-]?\d)?$", re.IGNORECASE
)
_IMAGE_AFFIX_PATTERN = re.compile(r"^(?:image|img)[_. -]|[_. -](?:image|img|rgb)$", re.IGNORECASE)
# With one of these, a name such as `with_mask` or `no_label` describes the image's content.
_CLASS_WORDS = {"with", "without", "no", "not", "non", "face", "wearing"}
_IMAGE_DIRECTORY_NAMES = {"images", "image", "imgs", "img", "jpegimages"}
_MASK_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SAMPLE_FILE_COUNT = 5
_SAMPLE_SIZE = (64, 64)
_MAX_MASK_VALUE_COUNT = 32
# In a JPEG-compressed binary mask, this fraction of pixels is within the tolerance of 0 or 255.
_MIN_BINARY_FRACTION = 0.9
_BINARY_TOLERANCE = 16


def find_masks(root: Path, image_files: list[Path]) -> set[Path]:
    """Return those of the `image_files` below `root` that are segmentation masks of the others."""
    root_length = len(root.parts)
    candidates_by_directory: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    other_files = []
    for file in image_files:
        directories = file.parts[root_length:-1]
        if any(map(_is_mask_directory, directories)) or _MASK_AFFIX_PATTERN.search(file.stem):
            candidates_by_directory[directories].append(file)
        else:
            other_files.append(file)
    if not candidates_by_directory:
        return set()

    images_by_key = {_get_pairing_key(file): file for file in other_files}
    image_parents = {
        file.parts[root_length:depth]
        for file in other_files
        for depth in range(root_length, len(file.parts) - 1)
        if file.parts[depth].lower() in _IMAGE_DIRECTORY_NAMES
    }
    masks = set()
    for directories, files in candidates_by_directory.items():
        images = [image for file in files if (image := images_by_key.get(_get_pairing_key(file)))]
        if 2 * len(images) <= len(files):
            continue
        mask_depths = [depth for depth, name in enumerate(directories) if _is_mask_directory(name)]
        if any(directories[:depth] in image_parents for depth in mask_depths):
            masks.update(files)
        elif _have_mask_pixels(files):
            # A top-level directory of drawings beside others is a class.
            may_be_class = bool(mask_depths) and len(files[0].parts) == len(images[0].parts)
            if not may_be_class or not _have_mask_pixels(images):
                masks.update(files)
    return masks


def is_mask_name(name: str) -> bool:
    """Return whether a word of `name` denotes a mask, as in `seg.png`."""
    return any(map(_MASK_WORD_PATTERN.fullmatch, split_words(name)))


@lru_cache(maxsize=4096)
def _is_mask_directory(name: str) -> bool:
    return is_mask_name(name) and _CLASS_WORDS.isdisjoint(split_words(name))


def _get_pairing_key(file: Path) -> str:
    return _IMAGE_AFFIX_PATTERN.sub("", _MASK_AFFIX_PATTERN.sub("", file.stem)).lower()


def _have_mask_pixels(files: list[Path]) -> bool:
    """Return whether most of an evenly spaced sample of `files` have only a few pixel values."""
    sample = files[:: max(1, len(files) // _SAMPLE_FILE_COUNT)]
    return 2 * sum(map(_has_mask_pixels, sample)) > len(sample)


def _has_mask_pixels(file: Path) -> bool:
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(file, formats=_MASK_FORMATS) as image,
        ):
            values = np.asarray(image.resize(_SAMPLE_SIZE, Image.Resampling.NEAREST))
    except Exception:  # Pillow's plugins raise many exception types for a corrupt file.
        return False
    if len(np.unique(values)) <= _MAX_MASK_VALUE_COUNT:
        return True
    is_binary = (values <= _BINARY_TOLERANCE) | (values >= 255 - _BINARY_TOLERANCE)
    return values.dtype == np.uint8 and bool(is_binary.mean() >= _MIN_BINARY_FRACTION)
