"""Conversion between splits and the form in which runs and checkpoints store them."""

import numpy as np
from numpy.typing import NDArray

from evocell.data.dataset import ImageDataset
from evocell.data.splits import SplitDataset, sort_by_digest

# One row per image. `provided_split` and `split` are split codes.
ASSIGNMENT_DTYPE = np.dtype(
    [
        ("digest", "<u8"),
        ("label", "<u4"),
        ("provided_split", "S1"),
        ("split", "S1"),
        ("group_id", "<u4"),
    ]
)
_IDENTIFYING_FIELDS = ["digest", "label", "provided_split"]
# A split's code is its index among train, valid and test.
_SPLIT_CODES = (b"0", b"1", b"2")
_EXCLUDED_CODE = b"-"

type SplitAssignment = NDArray[np.void]


def encode_splits(data: SplitDataset) -> str:
    """Return the split code of every image, in the order of the data set."""
    codes = np.full(len(data.dataset.labels), _EXCLUDED_CODE)
    split_indices = (data.train_indices, data.valid_indices, data.test_indices)
    for code, indices in zip(_SPLIT_CODES, split_indices, strict=True):
        codes[indices] = code
    return codes.tobytes().decode()


def decode_splits(dataset: ImageDataset, codes: str, group_ids: NDArray[np.int64]) -> SplitDataset:
    """Split `dataset` by `codes`, a result of `encode_splits` for images in the same order."""
    code_array = np.frombuffer(codes.encode(), "S1")
    train_indices, valid_indices, test_indices = (
        sort_by_digest(dataset, np.flatnonzero(code_array == code)) for code in _SPLIT_CODES
    )
    return SplitDataset(
        dataset=dataset,
        train_indices=train_indices,
        valid_indices=valid_indices,
        test_indices=test_indices,
        group_ids=group_ids,
    )


def make_assignment(data: SplitDataset) -> SplitAssignment:
    """Return the split and the group of every image of `data`, identified by its content."""
    assignment = _identify_images(data.dataset)
    assignment["split"] = np.frombuffer(encode_splits(data).encode(), "S1")
    assignment["group_id"] = data.group_ids
    return assignment


def apply_assignment(dataset: ImageDataset, assignment: SplitAssignment) -> SplitDataset | None:
    """Split `dataset` as in `assignment`, whatever the names and order of its images.

    Returns:
        None if the images, their labels or their provided splits differ from the stored ones.
    """
    images = _identify_images(dataset)
    order = _sort_images(images)
    stored = assignment[_sort_images(assignment)]
    if not np.array_equal(images[order][_IDENTIFYING_FIELDS], stored[_IDENTIFYING_FIELDS]):
        return None
    images[order] = stored
    codes = images["split"].tobytes().decode()
    return decode_splits(dataset, codes, images["group_id"].astype(np.int64))


def _identify_images(dataset: ImageDataset) -> SplitAssignment:
    images = np.zeros(len(dataset.labels), ASSIGNMENT_DTYPE)
    images["digest"] = dataset.fingerprints["digest"]
    images["label"] = dataset.labels
    conditions = [dataset.provided_splits == "valid", dataset.provided_splits == "test"]
    images["provided_split"] = np.select(conditions, _SPLIT_CODES[1:], _SPLIT_CODES[0])
    return images


def _sort_images(images: SplitAssignment) -> NDArray[np.intp]:
    return np.lexsort([images[name] for name in _IDENTIFYING_FIELDS])
