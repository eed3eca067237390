"""Each decoder returns the values that another library wrote."""

import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, ImageOps

from evocell.core.errors import UsageError
from evocell.data.dataset import load_images
from evocell.data.files import is_image
from evocell.data.pixels import read_image
from evocell.data.readers.registry import open_source

# Written by pillow-heif: 64 x 48, red on the left and blue on the right, with a clockwise rotation.
HEIC_FILE = Path(__file__).parents[2] / "fixtures" / "rotated.heic"


def make_values(shape, dtype=np.uint16, high=4000):
    return np.random.default_rng(0).uniform(1, high, shape).astype(dtype)


def read_values(image):
    return np.squeeze(np.asarray(read_image(image).content))


def encode_tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


def encode_dicom(values, interpretation="MONOCHROME2", syntax=None, **attributes):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, interpretation, min(12, 8 * values.itemsize))
    dataset.update(attributes)
    if syntax and syntax.is_compressed:
        dataset.compress(syntax)
    elif syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def encode_jpeg(**options):
    buffer = io.BytesIO()
    Image.fromarray(make_values((40, 56, 3), np.uint8, 255)).save(buffer, "JPEG", **options)
    return buffer.getvalue()


@pytest.mark.parametrize("band_count", [2, 3, 4, 13])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("layout", ["contig", "separate", "pages"])
def test_tiff_keeps_all_bands_and_bits(band_count, dtype, layout):
    values = make_values((20, 24, band_count), dtype, 255 if dtype == np.uint8 else 4000)
    content = encode_tiff(
        values if layout == "contig" else values.transpose(2, 0, 1),
        photometric="minisblack",
        planarconfig=None if layout == "pages" else layout,
        compression="lzw",
    )
    np.testing.assert_array_equal(read_values(content), values)


def test_white_is_zero_tiff_is_inverted():
    values = make_values((8, 8))
    content = encode_tiff(values, photometric="miniswhite")
    np.testing.assert_array_equal(read_values(content), 65535 - values)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_tiff_has_the_orientation_of_pillow(orientation):
    values = make_values((6, 9), np.uint8, 255)
    tags = [(274, "H", 1, orientation)]
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(encode_tiff(values, extratags=tags))))
    actual = read_values(encode_tiff(np.uint16(values), extratags=tags))
    np.testing.assert_array_equal(actual, expected)


def test_declared_no_data_becomes_nan():
    values = make_values((8, 8), np.float32)
    values[2, 3] = -1.1
    content = encode_tiff(values, extratags=[(42113, "s", 0, "-1.1")])
    assert np.argwhere(np.isnan(read_values(content))).tolist() == [[2, 3]]


@pytest.mark.parametrize(("fourth_band", "expected_channels"), [("mask", 3), ("infrared", 4)])
@pytest.mark.parametrize("encode", [encode_tiff, np.asarray])
def test_fourth_band_is_alpha_only_if_it_looks_like_opacity(encode, fourth_band, expected_channels):
    values = make_values((8, 8, 4), np.uint8, 255)
    if fourth_band == "mask":
        values[:, :, 3] = np.where(values[:, :, 3] > 99, 255, 0)
    dataset = load_images(open_source([(encode(values), 0)]), 8, 8)
    assert dataset.pixels.shape[3] == expected_channels


def test_mixed_band_counts_are_rejected():
    examples = [(encode_tiff(make_values((count, 20, 20))), 0) for count in (6, 6, 5)]
    with pytest.raises(UsageError, match="image 2 has a band count of 5 where 6 is expected"):
        load_images(open_source(examples), 8, 8)


def test_color_png_keeps_16_bits():
    values = make_values((8, 9, 3))
    np.testing.assert_array_equal(read_values(imagecodecs.png_encode(values)), values)


def test_heic_is_upright():
    values = read_values(HEIC_FILE)
    assert values.shape == (64, 48, 3)
    assert values[8, 24].argmax() == 0
    assert values[56, 24].argmax() == 2


@pytest.mark.parametrize(
    "syntax", [None, pydicom.uid.RLELossless, pydicom.uid.DeflatedExplicitVRLittleEndian]
)
def test_dicom_is_rescaled_without_its_padding(syntax):
    stored = make_values((8, 8))
    stored[0] = 0
    content = encode_dicom(
        stored, syntax=syntax, RescaleSlope=2, RescaleIntercept=-1024, PixelPaddingValue=0
    )
    expected = np.where(stored == 0, np.nan, 2.0 * stored - 1024)
    np.testing.assert_array_equal(read_values(content), expected)


def test_monochrome1_dicom_is_inverted():
    stored = make_values((8, 8))
    np.testing.assert_array_equal(read_values(encode_dicom(stored, "MONOCHROME1")), 4095 - stored)


def test_dicom_without_suffix_is_an_image(tmp_path):
    file = tmp_path / "IM0001"
    file.write_bytes(encode_dicom(make_values((8, 8))))
    assert is_image(file)


def test_dicom_without_codec_names_the_extra():
    if pydicom.pixels.get_decoder(pydicom.uid.JPEGLSLossless).is_available:
        pytest.skip("a JPEG-LS codec is installed")
    dataset = pydicom.dcmread(io.BytesIO(encode_dicom(make_values((8, 8)))))
    dataset.compress(pydicom.uid.RLELossless)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLSLossless
    buffer = io.BytesIO()
    dataset.save_as(buffer)
    with pytest.raises(UsageError, match=r"evocell\[dicom\]"):
        read_image(buffer.getvalue())


def make_oversized_tiff():
    buffer = io.BytesIO(encode_tiff(make_values((8, 8, 13)), planarconfig="contig"))
    with tifffile.TiffFile(buffer) as file:
        file.pages.first.tags["ImageWidth"].overwrite(10_000)
        file.pages.first.tags["ImageLength"].overwrite(10_000)
    return buffer.getvalue()


def make_oversized_png():
    content = bytearray(imagecodecs.png_encode(make_values((8, 8, 3))))
    content[16:24] = struct.pack(">II", 20_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


def make_oversized_dicom():
    return encode_dicom(make_values((8, 8)), Rows=60_000, Columns=60_000)


@pytest.mark.parametrize("encode", [make_oversized_tiff, make_oversized_png, make_oversized_dicom])
def test_declared_size_is_checked_before_decoding(encode):
    with pytest.raises(UsageError, match="limit"):
        read_image(encode())


def test_inflated_size_of_dicom_is_limited(monkeypatch):
    monkeypatch.setattr("evocell.data.decoders.dicom.MAX_INFLATED_BYTES", 10_000)
    syntax = pydicom.uid.DeflatedExplicitVRLittleEndian
    with pytest.raises(UsageError, match="deflated"):
        read_image(encode_dicom(np.zeros((99, 99), np.uint16), syntax=syntax))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_jpeg_without_end_marker_is_complete(options):
    content = encode_jpeg(**options)
    np.testing.assert_array_equal(read_values(content[:-2]), Image.open(io.BytesIO(content)))


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 2}])
def test_jpeg_truncated_at_any_byte_is_unreadable(options):
    content = encode_jpeg(**options)
    lengths = range(len(content) - 400, len(content) - 8)
    assert [length for length in lengths if read_image(content[:length])] == []


@pytest.mark.parametrize(
    "entries",
    [
        pytest.param([(274, 3, 1, b"\6\0\0\0"), (282, 2, 3, b"72\0\0")], id="text-resolution"),
        pytest.param([(274, 4, 1, b"\6\0\0\0")], id="long-orientation"),
        pytest.param([(274, 1, 1, b"\6\0\0\0")], id="byte-orientation"),
        pytest.param([(274, 2, 2, b"6\0\0\0")], id="text-orientation"),
        pytest.param([(274, 3, 1, b"\6\0\0\0"), (270, 2, 99, b"\0\1\0\0")], id="corrupt-offset"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_unusual_exif_tags_keep_the_orientation(entries):
    directory = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + directory + bytes(4)
    dataset = load_images(open_source([(encode_jpeg(exif=exif), 0)]), 56, 40)
    expected = np.rot90(Image.open(io.BytesIO(encode_jpeg())), -1)
    np.testing.assert_array_equal(dataset.pixels[0], expected)


def test_class_without_readable_images_is_named():
    examples = [(encode_jpeg(), "bolt")] * 3 + [(b"corrupt", "washer")]
    dataset = load_images(open_source(examples), 8, 8)
    assert dataset.warnings[-1].endswith("none of their images is readable: washer.")
    assert dataset.exclusions == (("image 3", "unreadable"),)
