import numpy as np
import pytest
from PIL import Image

from evocell.data.dataset import load_images
from evocell.data.readers.registry import open_source


@pytest.mark.parametrize("shape", [(28, 28), (13, 40, 3), (9, 5, 3)])
@pytest.mark.parametrize(("height", "width"), [(8, 8), (32, 20), (13, 7), (28, 40)])
def test_batches_of_arrays_equal_single_pillow_images(shape, height, width):
    images = np.random.default_rng(0).integers(0, 256, (300, *shape), np.uint8)
    images[5] = images[5, ..., :1]
    labels = np.arange(len(images)) % 2
    batched = load_images(open_source((images, labels)), height, width)
    single = load_images(open_source((list(map(Image.fromarray, images)), labels)), height, width)
    np.testing.assert_array_equal(batched.pixels, single.pixels)
    assert batched.fingerprints.tobytes() == single.fingerprints.tobytes()


@pytest.mark.parametrize("is_grayscale", [False, True])
def test_channels_first_floats_equal_8_bit_arrays(make_images, is_grayscale):
    images, labels = make_images(12)
    if is_grayscale:
        images[:] = images[..., :1]
    expected = load_images(open_source((images, labels)), 9, 9)
    actual = load_images(open_source((images.transpose(0, 3, 1, 2) / 255, labels)), 9, 9)
    np.testing.assert_array_equal(actual.pixels, expected.pixels)
    assert actual.fingerprints.tobytes() == expected.fingerprints.tobytes()
