import os
import shutil

import numpy as np
import pytest
from PIL import Image

import evocell
from evocell.core.errors import UsageError
from evocell.data import cache, chunk_decoder, dataset
from evocell.data.cache_directory import get_cache_directory
from evocell.data.dataset import load_images
from evocell.data.pixels import read_image
from evocell.data.readers.registry import open_source

IMAGE_COUNT = 60

pytestmark = pytest.mark.usefixtures("cache_directory")


def force_memory_mapped_cache(monkeypatch):
    monkeypatch.setattr(dataset, "MIN_CACHED_PIXEL_COUNT", 0)
    monkeypatch.setattr(dataset, "MIN_MEMMAP_BYTES", 0)


@pytest.fixture
def root(make_noise_images, write_class_directories, tmp_path):
    return write_class_directories(tmp_path / "photos", *make_noise_images(IMAGE_COUNT))


@pytest.fixture
def count_decodes(root, monkeypatch):
    """A function that loads `root` through the cache and returns the number of files decoded.

    It also asserts that the result equals that of loading without the cache.
    """

    def load_and_count(resolution=12, **options):
        decoded_files = []

        def read_and_record(file, *arguments):
            decoded_files.append(file)
            return read_image(file, *arguments)

        with monkeypatch.context() as patch:
            force_memory_mapped_cache(patch)
            patch.setattr(chunk_decoder, "read_image", read_and_record)
            cached = load_images(open_source(root), resolution, resolution, **options)
        uncached = load_images(open_source(root), resolution, resolution)
        assert isinstance(cached.pixels, np.memmap)
        for name, expected in vars(uncached).items():
            assert np.array_equal(getattr(cached, name), expected), name
        return len(decoded_files)

    return load_and_count


def test_decodes_files_once_per_resolution(count_decodes):
    assert count_decodes(resolution=12) == IMAGE_COUNT
    assert count_decodes(resolution=12) == 0
    assert count_decodes(resolution=8) == IMAGE_COUNT
    assert count_decodes(resolution=12) == 0
    assert count_decodes(resolution=8) == 0


def test_detects_change_that_preserves_size_and_modification_time(count_decodes, root):
    file = root / "red" / "2.bmp"
    Image.new("RGB", (16, 16), "red").save(file)
    count_decodes()
    original_status = file.stat()
    Image.new("RGB", (16, 16), "pink").save(file)
    os.utime(file, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
    assert file.stat().st_size == original_status.st_size
    assert count_decodes() == 1


def test_updates_entry_after_move_deletion_and_corruption(count_decodes, root, cache_directory):
    count_decodes()
    (root / "red" / "2.png").rename(root / "blue" / "2.png")
    assert count_decodes() == 1
    (root / "blue" / "0.png").unlink()
    assert count_decodes() == 0
    (root / "blue" / "3.png").write_text("not an image")
    assert count_decodes() == 1
    assert count_decodes() == 0
    assert len(list(cache_directory.rglob("*.pixels"))) == 1


def test_reuses_grayscale_images_when_channel_count_changes(count_decodes, root):
    for file in list(root.rglob("*.png")):
        Image.open(file).convert("L").save(file)
    count_decodes()
    color_file = root / "blue" / "1.png"
    Image.new("RGB", (16, 16), "red").save(color_file)
    # The color image is decoded in the grayscale pass, and again in the color pass.
    assert count_decodes() == 2
    assert count_decodes() == 0
    color_file.unlink()
    assert count_decodes() == 0


@pytest.mark.parametrize("pattern", ["*.pixels", "index.npz"])
def test_rebuilds_corrupt_entry(count_decodes, cache_directory, pattern):
    count_decodes()
    (file,) = cache_directory.rglob(pattern)
    os.truncate(file, 500)
    assert count_decodes() == IMAGE_COUNT
    assert count_decodes() == 0


def test_ignores_entry_of_another_cache_version(count_decodes, monkeypatch):
    count_decodes()
    monkeypatch.setattr(cache, "_CACHE_VERSION", cache._CACHE_VERSION + 1)
    assert count_decodes() == IMAGE_COUNT


def test_keyboard_interrupt_keeps_decoded_chunks(
    count_decodes, root, make_noise_images, write_class_directories
):
    def raise_keyboard_interrupt(progress):
        raise KeyboardInterrupt

    write_class_directories(root, *make_noise_images(300))
    with pytest.raises(KeyboardInterrupt):
        count_decodes(on_progress=raise_keyboard_interrupt)
    chunk_size = 256
    assert count_decodes() == 300 - chunk_size


def test_prunes_expired_entry_when_writing_another(count_decodes):
    count_decodes(resolution=12)
    (entry,) = get_cache_directory().iterdir()
    os.utime(entry, (0, 0))
    count_decodes(resolution=8)
    assert not entry.exists()


@pytest.fixture
def full_disk(root, monkeypatch):
    """Enable the cache, and leave it 999 bytes beyond its reserve of 1 GiB."""
    usage = shutil.disk_usage(root)._replace(free=2**30 + 999)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    force_memory_mapped_cache(monkeypatch)


def test_full_disk_falls_back_to_memory(root, full_disk):
    assert len(load_images(open_source(root), 12, 12).pixels) == IMAGE_COUNT


def test_full_disk_and_memory_fail_before_decoding(root, full_disk, monkeypatch):
    monkeypatch.setattr(dataset, "MAX_IN_MEMORY_BYTES", 999)
    monkeypatch.setattr(chunk_decoder, "read_image", None)
    with pytest.raises(UsageError, match=r"cannot store them .* set EVOCELL_CACHE"):
        load_images(open_source(root), 12, 12)


def test_memory_mapped_images_train_identical_weights(root, tmp_path, cache_directory, monkeypatch):
    def train_weights(output_directory):
        evocell.train("hybrid:max@8", root, out=output_directory, epochs=4, quiet=True)
        return (output_directory / "model.safetensors").read_bytes()

    expected_weights = train_weights(tmp_path / "in_memory")
    force_memory_mapped_cache(monkeypatch)
    assert train_weights(tmp_path / "memory_mapped") == expected_weights
    assert list(cache_directory.rglob("*.pixels"))
