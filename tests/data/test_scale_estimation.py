import imagecodecs
import numpy as np
import pytest

from evocell.core.errors import UsageError
from evocell.core.progress import ProgressObserver
from evocell.core.types import Task
from evocell.data import dataset as dataset_module
from evocell.data.dataset import load_images
from evocell.data.readers.registry import open_source
from evocell.data.splits import split_dataset
from evocell.pipeline.prepare_data import prepare_data
from evocell.storage.preprocessing import IntensityScale

IMAGE_COUNT = 40
LABELS = np.arange(IMAGE_COUNT) % 2


def make_temperatures(seed=0):
    """Return noise from 1000 to 1100 for class 0, and from 1300 to 1400 for class 1."""
    noise = np.random.default_rng(seed).uniform(1000, 1100, (IMAGE_COUNT, 16, 16))
    return np.float32(noise + 300 * LABELS[:, None, None])


def prepare(data, resolution=16, **options):
    task = Task(1, resolution, resolution)
    return prepare_data(open_source(data), task, observer=ProgressObserver(), **options)[0]


def get_range(data):
    scale = data.dataset.preprocessing.scale
    return [*scale.low, *scale.high]


@pytest.mark.parametrize(
    ("dtype", "factor", "offset"),
    [("u2", 1, 0), ("i2", 1, -2000), ("i4", 1000, 0), ("f4", 1e-9, 0), ("f8", 0.005, 31)],
)
def test_all_images_share_one_linear_scale(dtype, factor, offset):
    temperatures = make_temperatures()
    values = (np.float64(temperatures) * factor + offset).astype(dtype)
    pixels = prepare((values, LABELS)).dataset.pixels[..., 0]
    np.testing.assert_allclose(pixels, (temperatures - 1000) / 400 * 255, atol=1.5)


@pytest.mark.parametrize("no_data", [np.nan, np.inf, -3.4e38, 9.96921e36, -9999, -999, 0, 65535])
@pytest.mark.parametrize("row_count", [1, 10])
def test_no_data_does_not_affect_the_scale(no_data, row_count):
    values = make_temperatures()
    values[:, :row_count] = no_data
    assert get_range(prepare((values, LABELS))) == pytest.approx([1000, 1400], abs=1)


def test_no_data_does_not_spread_when_resizing():
    values = make_temperatures()
    values[:, ::3, ::3] = np.nan
    pixels = prepare((values, LABELS), resolution=4).dataset.pixels
    assert pixels[LABELS == 1].min() > 190


def test_hot_pixels_and_an_outlier_image_do_not_affect_the_scale():
    values = make_temperatures()
    values[:, 3, 5] = np.linspace(30_000, 60_000, IMAGE_COUNT)
    values[:2] *= 20
    assert get_range(prepare((values, LABELS))) == pytest.approx([1000, 1400], abs=1)


def test_small_bright_objects_are_not_clipped():
    values = make_temperatures()
    values[:, 4:6, 4:6] = 5000 + 3000 * LABELS[:, None, None]
    assert get_range(prepare((values, LABELS))) == pytest.approx([1000, 8000], abs=1)


def test_held_out_images_do_not_affect_the_scale():
    data = {
        "train": (make_temperatures(), LABELS),
        "val": (make_temperatures(seed=1) - 50, LABELS),
        "test": (make_temperatures(seed=2) + 50, LABELS),
    }
    assert get_range(prepare(data)) == pytest.approx([1000, 1400], abs=1)


def test_splits_do_not_depend_on_the_scale():
    data = (make_temperatures(), LABELS)
    expected = split_dataset(load_images(open_source(data), 8, 8)).test_indices
    np.testing.assert_array_equal(prepare(data).test_indices, expected)


def test_bands_with_different_units_have_their_own_ranges():
    factors = np.array([1, 0.001, 10, 2, 3])
    values = make_temperatures()[..., None] * factors
    expected = [*1000 * factors, *1400 * factors]
    assert get_range(prepare((values, LABELS))) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("maximum", "overshoot"), [(1, 1.01), (1, -0.05), (255, 256)])
def test_float_arrays_of_8_bit_images_need_no_scale(make_images, maximum, overshoot):
    images, labels = make_images(30)
    images[7] = images[7] > 128
    values = np.float32(images) * (maximum / 255)
    values[3, 0, 0] = overshoot
    dataset = prepare((values, labels)).dataset
    assert dataset.preprocessing.scale is None
    np.testing.assert_array_equal(dataset.pixels[:, 1:], images[:, 1:])


@pytest.mark.parametrize("white", [4095, 65535])
def test_mixed_bit_depths_get_equal_brightness(make_images, white):
    images, labels = make_images(30)
    deep_images = np.uint16(np.rint(images * (white / 255)))
    contents = map(imagecodecs.png_encode, [*images[:15], *deep_images[15:]])
    dataset = prepare(list(zip(contents, labels, strict=True))).dataset
    np.testing.assert_array_equal(dataset.pixels, images)


def test_deep_types_with_different_units_are_rejected():
    values = make_temperatures()
    images = [*np.uint16(values[:20]), *values[20:] / 65535]
    with pytest.raises(UsageError, match=r"mixes float32 .* uint16"):
        prepare((images, LABELS))


@pytest.mark.parametrize(("inherited_high", "expected_high"), [(1500, 1500), (1200, 1400)])
def test_inherited_scale_is_kept_if_it_covers_the_images(inherited_high, expected_high):
    scale = IntensityScale(low=(1000,), high=(inherited_high,))
    data = prepare((make_temperatures(), LABELS), inherited_scale=scale)
    assert get_range(data) == pytest.approx([1000, expected_high], abs=1)


def test_cache_gives_the_same_scaled_pixels(write_class_directories, tmp_path, monkeypatch):
    root = write_class_directories(tmp_path, np.uint16(make_temperatures()), LABELS)
    expected = prepare(root).dataset.pixels
    monkeypatch.setattr(dataset_module, "MIN_CACHED_PIXEL_COUNT", 0)
    prepare(root)
    np.testing.assert_array_equal(prepare(root).dataset.pixels, expected)
