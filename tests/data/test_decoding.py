"""Decoding and resizing in workers and in batches give what one image at a time does."""

import numpy as np
import pytest
from PIL import Image

from evocell.data import decoding
from evocell.data.chunk_decoder import ChunkDecoder
from evocell.data.dataset import load_images
from evocell.data.fingerprints import summarize_batch, summarize_image
from evocell.data.readers.registry import open_source
from evocell.data.resizing import resize_images
from evocell.execution import numpy_pool


def test_workers_decode_the_same_data_set(tmp_path, monkeypatch):
    """One image is unreadable, and one has color, which the sample of the source misses."""
    rng = np.random.default_rng(0)
    for index in range(70):
        file = tmp_path / f"class{index % 2}" / f"{index:02}.png"
        file.parent.mkdir(exist_ok=True)
        shape = (9, 11, 3) if index == 69 else (9, 11)
        Image.fromarray(rng.integers(256, size=shape, dtype=np.uint8)).save(file)
    (tmp_path / "class0" / "10.png").write_bytes(b"corrupt")
    monkeypatch.setattr(decoding, "MIN_WORKER_IMAGE_COUNT", 70)
    monkeypatch.setattr(decoding, "_IMAGES_PER_JOB", 8)
    monkeypatch.setattr(numpy_pool, "count_numpy_cores", lambda: 2)
    channel_counts = []

    def map_and_record(function, items):
        channel_counts.append(function.__self__.channels)
        return numpy_pool.map_in_workers(function, items)

    dataset = load_images(open_source(tmp_path), 8, 8, map_in_workers=map_and_record)

    assert channel_counts == [1, 3]
    assert dataset.skipped_names == ("class0/10.png",)
    for name, expected in vars(load_images(open_source(tmp_path), 8, 8)).items():
        assert np.array_equal(getattr(dataset, name), expected), name


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("RGB", "png"), ("RGB", "jpg"), ("L", "png"), ("RGBA", "png"), ("P", "gif")],
)
@pytest.mark.parametrize("size", [(20, 24), (9, 9), (40, 33)])
def test_small_files_decode_the_same_in_a_batch(tmp_path, monkeypatch, mode, suffix, size):
    pixels = np.random.default_rng(0).integers(256, size=(6, 20, 24, 4), dtype=np.uint8)
    pixels[3] = pixels[3, :, :, :1]
    for index, image in enumerate(pixels):
        file = tmp_path / f"class{index % 2}" / f"{index}.{suffix}"
        file.parent.mkdir(exist_ok=True)
        Image.fromarray(image).convert(mode).save(file)
    with monkeypatch.context() as patch:
        patch.setattr(ChunkDecoder, "_decode_example", None)
        dataset = load_images(open_source(tmp_path), *size)
    monkeypatch.setattr(ChunkDecoder, "_decode_batch", lambda self, examples: None)
    for name, expected in vars(load_images(open_source(tmp_path), *size)).items():
        assert np.array_equal(getattr(dataset, name), expected), name


@pytest.mark.parametrize(
    "shape", [(32, 32, 3), (28, 28, 1), (64, 64, 3), (7, 90, 3), (90, 7, 1), (16, 40, 3), (1, 1, 3)]
)
def test_batch_summaries_equal_those_of_single_images(shape):
    pixels = np.random.default_rng(0).integers(256, size=(5, *shape), dtype=np.uint8)
    pixels[2] = pixels[2, :, :, :1]
    is_grayscale = (np.arange(5) == 2) | (shape[2] == 1)
    expected = [
        summarize_image(Image.fromarray(image[:, :, 0] if is_gray else image))
        for image, is_gray in zip(pixels, is_grayscale, strict=True)
    ]
    assert summarize_batch(pixels, is_grayscale) == expected


@pytest.mark.parametrize("shape", [(32, 32, 3), (28, 20, 1), (70, 66, 3), (70, 66, 1), (8, 8, 5)])
@pytest.mark.parametrize("size", [(96, 80), (12, 12)])
def test_resized_images_equal_pillows(shape, size):
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(50, *shape), dtype=np.uint8)
    indices = rng.permutation(50)[:40]
    expected = [
        np.dstack(
            [
                Image.fromarray(band).resize(size[::-1], Image.Resampling.BILINEAR)
                for band in pixels[index].transpose(2, 0, 1)
            ]
        )
        for index in indices
    ]
    assert np.array_equal(resize_images(pixels, indices, *size), expected)
