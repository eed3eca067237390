import numpy as np
import pytest
import torch
from PIL import Image

from evocell.core.errors import UsageError


def convert_to_tensor(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


def make_torch_dataset(images, labels):
    classes, class_indices = np.unique(labels, return_inverse=True)
    tensors = (convert_to_tensor(images), torch.from_numpy(class_indices))
    dataset = torch.utils.data.TensorDataset(*tensors)
    dataset.classes = classes
    return dataset


def make_torch_subset(images, labels):
    return torch.utils.data.Subset(make_torch_dataset(images, labels), range(len(labels)))


def make_pillow_pairs(images, labels):
    return list(zip(map(Image.fromarray, images), labels, strict=True))


@pytest.mark.parametrize(
    "make_data",
    [
        pytest.param(lambda images, labels: (images, np.array(labels)), id="arrays"),
        pytest.param(lambda images, labels: (convert_to_tensor(images), labels), id="tensor"),
        make_torch_dataset,
        make_torch_subset,
        make_pillow_pairs,
    ],
)
def test_reads_arrays_and_datasets(sample, make_data):
    assert sample.read_pairs(make_data(sample.images, sample.labels)) == sample.expected_pairs


def test_shuffled_pandas_series_is_indexed_by_position(sample):
    class FakeSeries(dict):
        """Indexed by label, as a pandas Series is."""

        iloc = ()

        def to_numpy(self):
            return np.array(list(self.values()))

    order = np.random.default_rng(0).permutation(12)
    series = FakeSeries(zip(order.tolist(), sample.images[order], strict=True))
    assert sample.read_pairs((series, np.array(sample.labels)[order])) == sample.expected_pairs


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((np.zeros((4, 8, 8)), [0, 1]), "4 images and 2 labels"),
        ((np.zeros((2, 8, 8)), [0.5, 1.5]), "not classes"),
        ((np.zeros((2, 8, 8, 300)), [0, 1]), "not an image"),
        ({"trian": (np.zeros((2, 8, 8)), [0, 1])}, "'train'"),
        (dict.fromkeys(("train", "val", "valid"), (np.zeros((2, 8, 8)), [0, 1])), "repeated"),
        (42, "does not contain labeled images"),
    ],
)
def test_rejects_invalid_data(sample, data, message):
    with pytest.raises(UsageError, match=message):
        sample.read_dataset(data)
