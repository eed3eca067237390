"""DICOM images in modality units, such as Hounsfield units, with white as the highest value."""

import zlib
from dataclasses import replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from evocell.data.native_image import ImageError, NativeImage, check_image_size, make_native_image

MAX_INFLATED_BYTES = 256 * 2**20
# A file without a preamble starts with a little-endian tag of group 2 or 8.
_FIRST_TAG_GROUPS = (b"\x02\x00", b"\x08\x00")
_DEFLATED_SYNTAX_UID = b"1.2.840.10008.1.2.1.99"
# The preamble, the prefix, and the element that gives the length of the other file meta elements.
_FIXED_HEADER_BYTE_COUNT = 144
_INFLATE_CHUNK_BYTES = 2**14


def has_preamble(header: bytes) -> bool:
    return header[128:132] == b"DICM"


def accepts_header(header: bytes) -> bool:
    return has_preamble(header) or header.startswith(_FIRST_TAG_GROUPS)


def decode_stream(stream: IO[bytes]) -> NativeImage:
    """Decode the first frame in `stream`. Padding pixels become no data."""
    import pydicom  # Slow to import.

    _check_inflated_size(stream)
    dataset = pydicom.dcmread(stream, force=True)
    dataset.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    check_image_size(dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)
    image = _convert_frame(_decode_first_frame(dataset), dataset)
    return replace(image, has_unused_frames=int(dataset.get("NumberOfFrames") or 1) > 1)


def _convert_frame(stored: NDArray[Any], dataset: Any) -> NativeImage:
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colors = apply_color_lut(stored, dataset)
        return make_native_image(colors[:, :, :3], decoder="dicom")

    values = stored
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        values = (-1 if dataset.PixelRepresentation else 2**dataset.BitsStored - 1) - stored
    values = apply_modality_lut(values, _get_rescale_attributes(dataset))
    if stored.dtype == np.uint8 and np.array_equal(values, values.astype(np.uint8)):
        return make_native_image(values.astype(np.uint8), decoder="dicom")
    return make_native_image(
        values,
        decoder="dicom",
        dtype="float32" if stored.dtype == np.uint8 else stored.dtype.name,
        is_missing=_find_padding(stored, dataset),
    )


def _check_inflated_size(stream: IO[bytes]) -> None:
    """Raise `ImageError` for a deflated file that is too large; pydicom inflates it whole."""
    header = stream.read(_FIXED_HEADER_BYTE_COUNT)
    file_meta = stream.read(min(int.from_bytes(header[-4:], "little"), _INFLATE_CHUNK_BYTES))
    if _DEFLATED_SYNTAX_UID in file_meta:
        decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
        byte_count = 0
        while chunk := stream.read(_INFLATE_CHUNK_BYTES):
            byte_count += len(decompressor.decompress(chunk))
            if byte_count > MAX_INFLATED_BYTES:
                raise ImageError(
                    f"exceeds the limit of {MAX_INFLATED_BYTES // 2**20} MiB for a deflated DICOM "
                    "file; save it uncompressed, or remove it."
                )
    stream.seek(0)


def _decode_first_frame(dataset: Any) -> NDArray[Any]:
    from pydicom import uid
    from pydicom.pixels.decoders.base import get_decoder
    from pydicom.pixels.utils import pixel_array

    syntax = dataset.file_meta.TransferSyntaxUID
    plugins = get_decoder(syntax).available_plugins
    # Only pylibjpeg-libjpeg decodes 12-bit JPEG. The extra omits it because of its GPL license.
    is_12_bit_jpeg = syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8
    has_codec = "pylibjpeg" in plugins if is_12_bit_jpeg else bool(plugins)
    if syntax.is_compressed and not has_codec:
        packages = "pylibjpeg-libjpeg 'evocell[dicom]'" if is_12_bit_jpeg else "'evocell[dicom]'"
        raise ImageError(
            f"is a DICOM file compressed as {syntax.name}; install its codec with "
            f"pip install {packages}."
        )
    return pixel_array(dataset, index=0)


def _get_rescale_attributes(dataset: Any) -> Any:
    """Return the data set that has the rescale slope and intercept; enhanced DICOM nests it."""
    for keyword in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        groups = dataset.get(keyword)
        if groups and (transformations := groups[0].get("PixelValueTransformationSequence")):
            return transformations[0]
    return dataset


def _find_padding(stored: NDArray[Any], dataset: Any) -> NDArray[np.bool_] | None:
    padding_value = dataset.get("PixelPaddingValue")
    if padding_value is None:
        return None
    # The cast corrects a signed value that was written as unsigned.
    limits = np.array([padding_value, dataset.get("PixelPaddingRangeLimit", padding_value)])
    limits = limits.astype(stored.dtype)
    return np.asarray((stored >= limits.min()) & (stored <= limits.max()))
