"""Per-image data for duplicate detection, independent of the training resolution.

A fingerprint has four fields:

- `digest`: 64 bits of the SHA-256 of the pixels, which identifies exact duplicates.
- `label`: the CRC-32 of the class name, which is never 0.
- `sketch`: a perceptual hash, the signs of the 128 lowest DCT coefficients after the constant
  term. It is robust to resizing, compression and noise.
- `thumbnail`: the image in grayscale at 32x32. Runs and models never store it.
"""

import hashlib
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evocell.data.resizing import resize_batch

Fingerprints = NDArray[np.void]
Indices = NDArray[np.intp]
Sketches = NDArray[np.uint8]
Thumbnails = NDArray[np.uint8]

THUMBNAIL_SIDE = 32
FINGERPRINT_DTYPE = np.dtype(
    [
        ("digest", "<u8"),
        ("label", "<u4"),
        ("sketch", "u1", (16,)),
        ("thumbnail", "u1", (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
    ]
)

_SKETCH_SIDE = 16
_POSITIONS = np.arange(_SKETCH_SIDE)
_DCT_BASIS = np.cos(np.pi / _SKETCH_SIDE * _POSITIONS[:, None] * (_POSITIONS + 0.5))
_LOW_FREQUENCIES = np.argsort(np.add.outer(_POSITIONS, _POSITIONS).ravel(), kind="stable")[1:129]
# Larger than rounding error, so that a constant image has the same sketch on every machine.
_SIGN_THRESHOLD = 1e-6


class ImageSummary(NamedTuple):
    """The per-image input of `compute_fingerprints`."""

    digest: int
    sketch_pixels: bytes
    thumbnail: bytes


def summarize_image(image: Image.Image) -> ImageSummary:
    """Return the digest of `image`, and its grayscale pixels at two small sizes.

    Pass the image before resizing, so that its fingerprint is independent of the training size.
    """
    grayscale = image.convert("L")
    sketch_pixels, thumbnail = (
        grayscale.resize((side, side), Image.Resampling.BILINEAR).tobytes()
        for side in (_SKETCH_SIDE, THUMBNAIL_SIDE)
    )
    digest = compute_digest(image.mode, image.size, image.tobytes())
    return ImageSummary(digest, sketch_pixels, thumbnail)


def summarize_batch(
    pixels: NDArray[np.uint8], is_grayscale: NDArray[np.bool_]
) -> list[ImageSummary]:
    """Apply `summarize_image` to small `pixels`, of shape (image, height, width, 1 or 3)."""
    image_count, height, width, channel_count = pixels.shape
    grayscale = pixels
    if channel_count == 3:
        joined = Image.fromarray(pixels.reshape(-1, width, 3)).convert("L")
        grayscale = np.asarray(joined).reshape(image_count, height, width, 1)
    sketch_pixels, thumbnails = (
        np.ascontiguousarray(resize_batch(grayscale, side, side))
        for side in (_SKETCH_SIDE, THUMBNAIL_SIDE)
    )
    summaries = []
    for index, is_gray in enumerate(is_grayscale):
        mode, content = ("L", grayscale[index]) if is_gray else ("RGB", pixels[index])
        digest = compute_digest(mode, (width, height), content.tobytes())
        summaries.append(
            ImageSummary(digest, sketch_pixels[index].tobytes(), thumbnails[index].tobytes())
        )
    return summaries


def compute_fingerprints(summaries: Sequence[ImageSummary]) -> Fingerprints:
    """Return the fingerprints of `summaries`, with `label` set to 0."""
    pixels = _stack_images([summary.sketch_pixels for summary in summaries], _SKETCH_SIDE)
    fingerprints = np.zeros(len(summaries), FINGERPRINT_DTYPE)
    fingerprints["digest"] = [summary.digest for summary in summaries]
    fingerprints["sketch"] = compute_sketches(pixels)
    thumbnails = [summary.thumbnail for summary in summaries]
    fingerprints["thumbnail"] = _stack_images(thumbnails, THUMBNAIL_SIDE)
    return fingerprints


def compute_sketches(pixels: NDArray[np.uint8] | NDArray[np.float32]) -> Sketches:
    """Return the sketches, shape (count, 16), of grayscale `pixels`, shape (count, 16, 16)."""
    coefficients = (_DCT_BASIS @ pixels @ _DCT_BASIS.T).reshape(-1, _SKETCH_SIDE**2)
    return np.packbits(coefficients[:, _LOW_FREQUENCIES] > _SIGN_THRESHOLD, axis=1)


def attach_labels(
    fingerprints: Fingerprints, labels: NDArray[np.int64], classes: Sequence[str]
) -> Fingerprints:
    """Return a copy of `fingerprints` with the `label` field set; `labels` index `classes`."""
    checksums = np.array([zlib.crc32(name.encode(errors="replace")) or 1 for name in classes])
    labeled = fingerprints.copy()
    labeled["label"] = checksums[labels]
    return labeled


def compute_digest(pixel_type: str, size: tuple[int, ...], content: bytes | memoryview) -> int:
    """Hash `content` with its Pillow mode and size, or with its NumPy dtype and shape."""
    hasher = hashlib.sha256(f"{pixel_type}{size}".encode())
    hasher.update(content)
    return int.from_bytes(hasher.digest()[:8])


def _stack_images(contents: Sequence[bytes], side: int) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join(contents), np.uint8).reshape(-1, side, side)
