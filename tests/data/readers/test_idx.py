import gzip
import struct

import numpy as np
import pytest

from evocell.core.errors import UsageError

LABELS = np.arange(12, dtype=np.uint8) % 3 * 3


def encode_idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx_files(sample, separator="-", suffix=""):
    """Write the first channel of 9 training and 3 test images, gzipped if `suffix` is `.gz`."""
    arrays = {f"images{separator}idx3": sample.images[..., 0], f"labels{separator}idx1": LABELS}
    for prefix, indices in (("train", slice(9)), ("t10k", slice(9, 12))):
        for name, array in arrays.items():
            content = encode_idx(array[indices])
            file = sample.root / f"{prefix}-{name}-ubyte{suffix}"
            file.write_bytes(gzip.compress(content) if suffix else content)


@pytest.mark.parametrize(
    ("separator", "suffixes"), [("-", [""]), (".", [""]), ("-", [".gz"]), ("-", ["", ".gz"])]
)
def test_reads_directory_of_idx_files(sample, separator, suffixes):
    for suffix in suffixes:
        write_idx_files(sample, separator, suffix)
    expected_pairs = zip(map(str, LABELS), map(bytes, sample.images[..., 0]), strict=True)
    assert sample.read_pairs() == sorted(expected_pairs)
    assert sorted(sample.read_dataset().provided_splits) == ["test"] * 3 + ["train"] * 9


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_single_file_selects_its_pair(sample, suffix):
    write_idx_files(sample, suffix=suffix)
    dataset = sample.read_dataset(sample.root / f"t10k-labels-idx1-ubyte{suffix}")
    np.testing.assert_array_equal(dataset.pixels, sample.images[9:, :, :, :1])


def test_rejects_truncated_file(sample):
    write_idx_files(sample)
    file = sample.root / "t10k-labels-idx1-ubyte"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(UsageError, match="is corrupt"):
        sample.read_dataset()


@pytest.mark.parametrize("option", ["label", "group"])
def test_rejects_column_options(sample, option):
    write_idx_files(sample)
    with pytest.raises(UsageError, match=rf"{option} \(--{option}\) is 'digit'"):
        sample.read_dataset(**{option: "digit"})


def test_transposes_emnist_images(sample):
    images = sample.images[..., 0]
    stored_images = np.stack([image.T for image in images])
    (sample.root / "emnist-digits-train-images-idx3-ubyte").write_bytes(encode_idx(stored_images))
    (sample.root / "emnist-digits-train-labels-idx1-ubyte").write_bytes(encode_idx(LABELS))
    np.testing.assert_array_equal(sample.read_dataset().pixels[..., 0], images)


@pytest.mark.parametrize(("label", "expected_classes"), [(None, "036"), ("2", "45")])
def test_selects_one_of_several_label_columns(sample, label, expected_classes):
    columns = np.stack([LABELS, LABELS % 2 + 4, np.arange(12, dtype=np.uint8)], axis=1)
    (sample.root / "qmnist-train-images-idx3-ubyte").write_bytes(encode_idx(sample.images[..., 0]))
    (sample.root / "qmnist-train-labels-idx2-int").write_bytes(encode_idx(columns))
    assert sample.read_dataset(label=label).classes == tuple(expected_classes)
