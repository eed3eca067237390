import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from evocell.core.types import Task
from evocell.data.dataset import load_images
from evocell.data.pixels import read_image
from evocell.data.readers.registry import open_source
from evocell.inference.input_decoder import InputDecoder
from evocell.inference.inputs import InputImage
from evocell.storage.preprocessing import Preprocessing

MID_GRAY = 128


def read_pixels(image, channels, height, width):
    decoder = InputDecoder(Task(channels, height, width), Preprocessing())
    return decoder.decode_input(InputImage(image)).pixels


@pytest.fixture
def edge_case_directory(shared_data):
    """Image files with unusual orientations, bit depths, color modes and formats."""
    return shared_data / "images" / "odd"


@pytest.fixture
def read_edge_case(edge_case_directory):
    return lambda name: np.asarray(read_image(edge_case_directory / name).content, float)


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_applies_exif_orientation(read_edge_case, orientation):
    difference = read_edge_case(f"Landscape_{orientation}.jpg") - read_edge_case("Landscape_1.jpg")
    assert np.abs(difference).mean() < 4


@pytest.mark.parametrize(
    ("name", "expected_means"),
    [
        ("basn0g01.png", 0.49 * 255),
        ("basn0g16.png", 0.564 * 65535),
        ("basn2c16.png", [0.5 * 65535, 0.5 * 65535, 0.172 * 65535]),
        ("basn3p08.png", [135, 135, 111]),
        ("pil_sample_cmyk.jpg", [30, 5, 7]),
        ("16bit.cropped.tif", 384.1),
        ("hopper.bmp", [90, 80, 95]),
        ("hopper_gray.jpg", 85),
    ],
)
def test_channel_means_match_reference(read_edge_case, name, expected_means):
    means = read_edge_case(name).mean(axis=(0, 1))
    assert means == pytest.approx(expected_means, abs=2, rel=0.01)


@pytest.mark.parametrize("name", ["hopper.webp", "hopper.avif", "hopper_progressive.jpg"])
def test_lossy_formats_are_close_to_bitmap(read_edge_case, name):
    assert np.abs(read_edge_case(name) - read_edge_case("hopper.bmp")).mean() < 5


@pytest.mark.parametrize(
    ("name", "reference_name"),
    [("16bit.MM.cropped.tif", "16bit.cropped.tif"), ("basn6a08_lossless.webp", "basn6a08.png")],
)
def test_lossless_encodings_give_equal_pixels(read_edge_case, name, reference_name):
    np.testing.assert_array_equal(read_edge_case(name), read_edge_case(reference_name))


def test_reads_interlaced_png(read_edge_case):
    assert read_edge_case("basi2c08.png").mean() == pytest.approx(191.25)


@pytest.mark.parametrize(
    ("name", "expected_shape"), [("sugarshack.mpo", (480, 640, 3)), ("star.gif", (159, 159, 3))]
)
def test_reads_one_frame_of_multi_frame_file(read_edge_case, name, expected_shape):
    assert read_edge_case(name).shape == expected_shape


def test_transparent_palette_entries_become_mid_gray(read_edge_case):
    assert (read_edge_case("tbbn3p08.png") == MID_GRAY).all(axis=2).sum() == 454
    assert read_edge_case("star.gif")[0, 0].tolist() == [MID_GRAY] * 3


@pytest.mark.parametrize("name", ["basn6a08.png", "basn4a08.png"])
def test_alpha_channel_is_composited_on_mid_gray(read_edge_case, name):
    # Alpha increases from 0 in the first column to 255 in the last.
    pixels = read_edge_case(name)
    np.testing.assert_array_equal(pixels[:, 0], MID_GRAY)
    assert np.ptp(pixels[:, -1]) > 240


@pytest.mark.parametrize("channels", [1, 3])
def test_training_and_prediction_read_equal_pixels(edge_case_directory, channels):
    files = [file for file in edge_case_directory.iterdir() if read_image(file).dtype == "uint8"]
    source = open_source([(file, 0) for file in files])
    training_pixels = load_images(source, height=24, width=40, channels=channels).pixels
    prediction_pixels = [read_pixels(file, channels, height=24, width=40) for file in files]
    np.testing.assert_array_equal(training_pixels, prediction_pixels)


@pytest.fixture(scope="module")
def large_jpeg(make_images):
    """A JPEG that is decoded at a reduced scale, with an EXIF rotation of 90 degrees."""
    images, _ = make_images(1, resolution=30)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    buffer = io.BytesIO()
    Image.fromarray(images[0]).resize((1203, 901)).save(buffer, "JPEG", exif=exif)
    return buffer.getvalue()


def load_encoded_image(content, resolution):
    return load_images(open_source([(content, 0)]), resolution, resolution)


@pytest.mark.parametrize("resolution", [32, 64, 128, 512])
def test_large_jpeg_is_close_to_documented_resize(large_jpeg, resolution):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(large_jpeg)))
    expected = np.asarray(upright.resize((resolution, resolution), Image.BILINEAR), float)
    (pixels,) = load_encoded_image(large_jpeg, resolution).pixels
    assert np.abs(pixels - expected).mean() < 2
    prediction_pixels = read_pixels(large_jpeg, channels=3, height=resolution, width=resolution)
    np.testing.assert_array_equal(pixels, prediction_pixels)


@pytest.mark.parametrize("resolution", [64, 128, 512])
def test_large_jpeg_fingerprint_is_independent_of_resolution(large_jpeg, resolution):
    expected = load_encoded_image(large_jpeg, 32).fingerprints
    assert load_encoded_image(large_jpeg, resolution).fingerprints.tobytes() == expected.tobytes()


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "AVIF"])
def test_truncated_file_is_unreadable(sample, image_format):
    buffer = io.BytesIO()
    Image.fromarray(sample.images[0]).save(buffer, image_format)
    content = buffer.getvalue()
    assert read_image(content).shape == (32, 32, 3)
    lengths = range(0, len(content) * 3 // 4, 37)
    assert [length for length in lengths if read_image(content[:length])] == []
