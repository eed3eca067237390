import io

import numpy as np
import pytest
from PIL import Image

from evocell.core.errors import UsageError
from evocell.data.dataset import load_images
from evocell.data.readers.registry import open_source
from evocell.data.splits import estimate_split_sizes, split_dataset

SPLIT_NAMES = {"train", "valid", "test"}


def load_and_split(data, resolution=16):
    return split_dataset(load_images(open_source(data), resolution, resolution))


def get_split_indices(splits):
    return {
        "train": splits.train_indices,
        "valid": splits.valid_indices,
        "test": splits.test_indices,
    }


def get_assignments(splits):
    """Return the split name of every image, or "excluded"."""
    assignments = np.full(len(splits.dataset.labels), "excluded")
    for name, indices in get_split_indices(splits).items():
        assignments[indices] = name
    return assignments


def get_digests(splits):
    digests = splits.dataset.fingerprints["digest"]
    return {name: digests[indices].tolist() for name, indices in get_split_indices(splits).items()}


def count_images_per_class(splits):
    return {
        name: np.bincount(splits.dataset.labels[indices], minlength=3).tolist()
        for name, indices in get_split_indices(splits).items()
    }


def count_divided_groups(splits, group_ids):
    """Return the number of groups that have images in more than one split."""
    assignments = get_assignments(splits)
    return sum(len(set(assignments[group_ids == group])) > 1 for group in set(group_ids))


def test_splits_are_stratified_and_cover_all_images(make_noise_images):
    splits = load_and_split(make_noise_images(300))
    expected_counts = {"train": [70] * 3, "valid": [15] * 3, "test": [15] * 3}
    assert count_images_per_class(splits) == expected_counts
    assert set(get_assignments(splits)) == SPLIT_NAMES


def test_splits_are_independent_of_order_and_resolution(make_noise_images):
    images, labels = make_noise_images(120)
    order = np.random.default_rng(0).permutation(120)
    shuffled_splits = load_and_split((images[order], labels[order]), resolution=8)
    assert get_digests(shuffled_splits) == get_digests(load_and_split((images, labels)))


def test_exact_and_near_duplicates_share_a_split(make_noise_images):
    images = []
    for pixels in make_noise_images(80, resolution=12)[0]:
        original = Image.fromarray(pixels).resize((64, 64))
        buffer = io.BytesIO()
        original.resize((48, 48)).save(buffer, "JPEG", quality=80)
        images += [original, original.copy(), Image.open(buffer)]
    original_ids = np.arange(240) // 3
    splits = load_and_split((images, original_ids % 2))
    assert count_divided_groups(splits, original_ids) == 0
    assert set(get_assignments(splits)) == SPLIT_NAMES


def test_provided_group_shares_a_split_across_classes(make_noise_images):
    group_ids = np.arange(200) // 5
    splits = load_and_split((*make_noise_images(200), group_ids))
    assert count_divided_groups(splits, group_ids) == 0
    assert set(get_assignments(splits)) == SPLIT_NAMES


def test_splits_imbalanced_classes_with_photo_bursts():
    rng = np.random.default_rng(0)
    scenes = rng.integers(0, 240, (110, 8, 8), dtype=np.uint8)
    # Class 0 has 100 bursts of four photos; classes 1 and 2 have four and two single photos.
    scene_ids = np.concatenate([np.arange(100).repeat(4), np.arange(100, 106)])
    labels = [0] * 400 + [1] * 4 + [2] * 2
    images = np.array([Image.fromarray(scene).resize((32, 32)) for scene in scenes])[scene_ids]
    images += rng.integers(0, 6, images.shape, dtype=np.uint8)
    splits = load_and_split((images, labels), resolution=8)
    expected_counts = {"train": [280, 2, 1], "valid": [60, 1, 0], "test": [60, 1, 1]}
    assert count_images_per_class(splits) == expected_counts
    assert count_divided_groups(splits, scene_ids) == 0


def test_keeps_provided_splits(make_noise_images):
    data = {
        "train": make_noise_images(30),
        "val": make_noise_images(9, seed=1),
        "test": make_noise_images(6, seed=2),
    }
    assignments = get_assignments(load_and_split(data))
    assert assignments.tolist() == ["train"] * 30 + ["valid"] * 9 + ["test"] * 6


def test_validation_split_becomes_test_split_if_none_is_provided(make_noise_images):
    data = {"train": make_noise_images(60), "val": make_noise_images(9, seed=1)}
    assignments = get_assignments(load_and_split(data))
    assert set(assignments[:60]) == {"train", "valid"}
    assert set(assignments[60:]) == {"test"}


def test_excludes_training_duplicates_of_test_images(make_noise_images):
    images, labels = make_noise_images(60)
    splits = load_and_split({"train": (images, labels), "test": (images[:6], labels[:6])})
    assert set(get_assignments(splits)[:6]) == {"excluded"}
    assert len(splits.test_indices) == 6


def test_with_valid_fraction_moves_training_images(make_noise_images):
    splits = load_and_split(
        {"train": make_noise_images(300), "test": make_noise_images(30, seed=1)}
    )
    halved = splits.with_valid_fraction(0.5)
    assert len(halved.train_indices) == 150
    assert len(halved.valid_indices) == 150
    expected_indices = sorted([*splits.train_indices, *splits.valid_indices])
    assert sorted([*halved.train_indices, *halved.valid_indices]) == expected_indices


@pytest.mark.parametrize("held_out_names", [[], ["val"], ["test"], ["val", "test"]])
def test_estimated_sizes_match_actual_splits(make_noise_images, held_out_names):
    data = {"train": make_noise_images(300)}
    for seed, name in enumerate(held_out_names, start=1):
        data[name] = make_noise_images(30, seed)
    splits = load_and_split(data)
    train_count, valid_count = estimate_split_sizes(open_source(data))
    assert train_count == len(splits.train_indices)
    assert valid_count == len(splits.valid_indices)


def test_rejects_too_few_images(make_noise_images):
    with pytest.raises(UsageError, match="too few"):
        load_and_split(make_noise_images(3))


@pytest.fixture
def split_with_renamed_class(make_noise_images):
    """A function that splits data in which the test split has another name for `green`."""

    def rename_and_split(new_name):
        images, labels = make_noise_images(9, seed=1)
        test_labels = np.where(labels == "green", new_name, labels)
        return load_and_split({"train": make_noise_images(30), "test": (images, test_labels)})

    return rename_and_split


@pytest.mark.parametrize("name", ["greens", "gren"])
def test_rejects_misspelled_held_out_class(split_with_renamed_class, name):
    with pytest.raises(UsageError, match=f"'green' in training but '{name}' in a held-out split"):
        split_with_renamed_class(name)


def test_held_out_class_in_another_letter_case_is_merged(split_with_renamed_class):
    assert split_with_renamed_class("Green").dataset.classes == ("blue", "green", "red")


def test_warns_about_class_without_training_images(split_with_renamed_class):
    (warning,) = split_with_renamed_class("cyan").dataset.warnings
    assert "no training images of cyan" in warning
