import numpy as np
import pytest

from evocell.core.errors import UsageError


@pytest.mark.parametrize(
    ("images_key", "labels_key"), [("x_{}", "y_{}"), ("X_{}", "Y_{}"), ("{}_x", "{}_y")]
)
@pytest.mark.parametrize(
    "convert_images",
    [
        pytest.param(lambda images: images.astype(np.int64), id="int64"),
        pytest.param(lambda images: images.astype(np.float32), id="float32"),
        pytest.param(lambda images: images.transpose(0, 3, 1, 2) / 255, id="channels_first"),
    ],
)
def test_reads_keras_keys_with_one_hot_labels(sample, images_key, labels_key, convert_images):
    one_hot_labels = np.eye(3)[np.arange(12) % 3]
    arrays = {"classes": ["blue", "green", "red"], "unused_objects": np.array([{}])}
    for split, indices in (("train", slice(9)), ("test", slice(9, 12))):
        arrays[images_key.format(split)] = convert_images(sample.images[indices])
        arrays[labels_key.format(split)] = one_hot_labels[indices]
    file = sample.root / "arrays.npz"
    np.savez(file, **arrays)
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_splits(file) == ["train"] * 9 + ["test"] * 3


def test_excludes_unlabeled_test_images_with_warning(sample):
    np.savez(sample.root / "arrays.npz", x=sample.images, y=sample.labels, x_test=sample.images[:2])
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_dataset().warnings == ("Excluded x_test, which has no labels.",)


def test_rejects_object_arrays_without_unpickling(sample, tmp_path):
    marker_file = tmp_path / "unpickled"

    class CreatesMarkerFile:
        def __reduce__(self):
            return open, (str(marker_file), "w")

    np.savez(sample.root / "arrays.npz", images=np.array([CreatesMarkerFile()]), labels=[0])
    with pytest.raises(UsageError, match="Python objects"):
        sample.read_dataset(sample.root / "arrays.npz")
    assert not marker_file.exists()


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_one_based_labels_index_class_names(sample, dtype):
    labels = (np.arange(12) % 3 + 1).astype(dtype)
    np.savez(sample.root / "a.npz", images=sample.images, labels=labels, classes=sample.labels[:3])
    assert sample.read_pairs() == sample.expected_pairs


def test_rejects_labels_outside_class_names(sample):
    np.savez(sample.root / "a.npz", images=sample.images, labels=np.arange(12), classes=["a", "b"])
    with pytest.raises(UsageError, match="labels from 0 to 11 but 2 class names"):
        sample.read_dataset()


def test_array_of_split_names_gives_splits(sample):
    splits = ["train", "train", "test"] * 4
    np.savez(sample.root / "a.npz", images=sample.images, labels=sample.labels, stage=splits)
    assert sample.read_splits() == splits


def test_concatenates_files_of_one_split(sample):
    for index, name in enumerate(("train-0", "train-1", "holdout")):
        rows = slice(4 * index, 4 * index + 4)
        np.savez(sample.root / f"{name}.npz", x=sample.images[rows], y=sample.labels[rows])
    assert sample.read_splits() == ["train"] * 8 + ["test"] * 4
