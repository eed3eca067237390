"""Files with several pages or frames: the first plane is used, with one warning."""

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from evocell.data.dataset import load_images
from evocell.data.decoders.registry import read_native_image
from evocell.data.native_image import ImageError
from evocell.data.readers.registry import open_source

FRAMES = np.random.default_rng(0).integers(0, 256, (5, 16, 24), np.uint8)


def write_frames(file, image_format):
    if image_format == "DICOM":
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        dataset.set_pixel_data(FRAMES, "MONOCHROME2", 8)
        dataset.save_as(file, enforce_file_format=True)
    else:
        first, *others = map(Image.fromarray, FRAMES)
        first.save(file, image_format, save_all=True, append_images=others, lossless=True)


@pytest.mark.parametrize("image_format", ["TIFF", "GIF", "PNG", "WEBP", "DICOM"])
def test_multi_frame_files_get_one_warning_with_a_count(tmp_path, image_format):
    files = [tmp_path / name for name in ("a", "b", "single")]
    write_frames(files[0], image_format)
    write_frames(files[1], image_format)
    Image.fromarray(FRAMES[0]).save(files[2], "GIF")
    dataset = load_images(open_source([(file, 0) for file in files]), 16, 24)
    (warning,) = dataset.warnings
    assert "first page or frame is used of 2 multi-frame images" in warning
    np.testing.assert_array_equal(dataset.pixels[0, :, :, 0], FRAMES[0])


def test_mpo_previews_are_not_frames(tmp_path):
    write_frames(tmp_path / "a", "MPO")
    assert not read_native_image(tmp_path / "a").has_unused_frames


@pytest.mark.parametrize("subfiletype", [0, 1])
def test_tiff_pyramid_levels_are_not_frames(tmp_path, subfiletype):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(FRAMES[0], metadata=None)
        writer.write(FRAMES[0, ::2, ::2], subfiletype=subfiletype, metadata=None)
    assert not read_native_image(tmp_path / "a.tif").has_unused_frames


@pytest.mark.parametrize(
    ("axes", "flavor"),
    [("CYX", "imagej"), ("ZCYX", "imagej"), ("TZCYX", "imagej"), ("TCZYX", "ome")],
)
def test_hyperstack_keeps_all_channels_of_the_first_plane(tmp_path, axes, flavor):
    sizes = {"T": 3, "Z": 5, "C": 2, "Y": 16, "X": 24}
    values = np.random.default_rng(0).integers(0, 4000, [sizes[axis] for axis in axes], np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", values, metadata={"axes": axes}, **{flavor: True})
    expected = values[tuple(0 if axis in "TZ" else slice(None) for axis in axes)]
    image = read_native_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(image.content, expected.transpose(1, 2, 0))
    assert image.has_unused_frames == (axes != "CYX")


def test_channel_stack_above_the_band_limit_is_rejected(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((300, 8, 8), np.uint16), imagej=True)
    with pytest.raises(ImageError, match="300 bands"):
        read_native_image(tmp_path / "a.tif")


def test_complex_tiff_error_names_the_dtype(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES[0].astype(np.complex64))
    with pytest.raises(ImageError, match="dtype complex64"):
        read_native_image(tmp_path / "a.tif")
