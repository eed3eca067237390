import numpy as np
import pytest

from evocell.core.errors import UsageError


def test_grayscale_images_give_one_channel(sample):
    dataset = sample.read_dataset((sample.images[..., 0], sample.labels))
    assert dataset.pixels.shape == (12, 32, 32, 1)


def test_one_color_image_gives_three_channels(sample):
    grayscale_images = sample.images[:11, :, :, 0]
    color_image = sample.images[11]
    pixels = sample.read_dataset(([*grayscale_images, color_image], sample.labels)).pixels
    np.testing.assert_array_equal(pixels[0], np.dstack([grayscale_images[0]] * 3))
    np.testing.assert_array_equal(pixels[11], color_image)


def test_skips_unreadable_file_with_warning(sample):
    sample.write_images("{label}/{index}.png")
    (sample.root / "red" / ".DS_Store").write_text("not an image")
    (sample.root / "red" / "corrupt.JPG").write_text("not an image")
    assert sample.read_dataset().warnings == ("Skipped 1 unreadable: red/corrupt.JPG.",)


def test_rejects_too_many_unreadable_files(sample):
    sample.write_images("{label}/{index}.png")
    for index in range(4):
        (sample.root / "red" / f"corrupt{index}.jpg").write_text("not an image")
    with pytest.raises(UsageError, match="Too many images"):
        sample.read_dataset()
