"""Stratified training, validation and test splits without data leakage.

Splits depend on image content and on names that mark copies, never on a seed or on file order.
"""

import hashlib
import re
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError
from evocell.data.dataset import ImageDataset
from evocell.data.duplicates.graph import link_equal_keys
from evocell.data.duplicates.groups import DuplicateGroups, find_duplicate_groups
from evocell.data.duplicates.signatures import Signatures, compute_signatures
from evocell.data.fingerprints import Indices
from evocell.data.source import Exclusion, Source

HELD_OUT_FRACTION = 0.15
MAX_VALID_IMAGE_COUNT = 5_000
MAX_TEST_IMAGE_COUNT = 10_000
MAX_CLASS_COUNT = 20_000
# With many classes, this raises the two maximum image counts above.
_HELD_OUT_IMAGES_PER_CLASS = 10
_MAX_SPELLING_CHECKS = 100
_MAX_CLASSES_PER_WARNING = 5
_MAX_CONFLICTS_PER_WARNING = 3
_LEAK_REASON = "duplicates a held-out image or shares its group"


@dataclass(frozen=True)
class SplitDataset:
    """A data set and the indices of its splits, which `split_dataset` sorts by digest.

    Attributes:
        group_ids: Shape (image_count,). Images with the same ID must stay in one split.
    """

    dataset: ImageDataset
    train_indices: Indices
    valid_indices: Indices
    test_indices: Indices
    group_ids: NDArray[np.int64]

    @cached_property
    def seen_signatures(self) -> tuple[Signatures, Signatures]:
        """The signatures of the training and the validation images, which every model stores."""
        train = self.dataset.fingerprints[self.train_indices]
        valid = self.dataset.fingerprints[self.valid_indices]
        # They are computed together, because the splits share their scenes.
        signatures = compute_signatures(np.concatenate([train, valid]))
        return (
            signatures[np.isin(signatures["digest"], train["digest"])],
            signatures[np.isin(signatures["digest"], valid["digest"])],
        )

    def compute_content_hash(self) -> str:
        """Hash the images and their labels, ignoring their order and splits."""
        content = np.sort(self.dataset.fingerprints[["digest", "label"]].astype("<u8,<u4"))
        return hashlib.sha256(content.tobytes()).hexdigest()[:32]

    def compute_split_hash(self) -> str:
        """Hash the image, label and split at every index."""
        arrays = (
            self.dataset.fingerprints["digest"],
            self.dataset.labels,
            self.train_indices,
            self.valid_indices,
            self.test_indices,
        )
        return hashlib.sha256(b" ".join(array.tobytes() for array in arrays)).hexdigest()[:32]

    def sample_valid_indices(self, count: int = 2_000) -> Indices:
        """Return the first `count` validation indices, plus more for underrepresented classes.

        Where available, every class gets at least a quarter of `count / class_count` images.
        """
        labels = self.dataset.labels[self.valid_indices]
        positions = np.arange(len(labels))
        order = np.argsort(labels, kind="stable")
        rank_in_class = np.empty_like(order)
        rank_in_class[order] = positions - np.searchsorted(labels[order], labels[order])
        min_images_per_class = count / len(self.dataset.classes) / 4
        return self.valid_indices[(positions < count) | (rank_in_class < min_images_per_class)]

    def with_valid_fraction(self, fraction: float) -> SplitDataset:
        """Move training images to validation until it holds `fraction` of the two splits."""
        train_count = len(self.train_indices)
        valid_count = len(self.valid_indices)
        move_count = fraction * (train_count + valid_count) - valid_count
        if move_count <= 0:
            return self
        train_indices, moved_indices = _split_stratified(
            self.dataset, self.train_indices, self.group_ids, fraction=move_count / train_count
        )
        valid_indices = np.concatenate([self.valid_indices, moved_indices])
        return replace(self, train_indices=train_indices, valid_indices=valid_indices)


def check_classes(dataset_name: str, classes: tuple[str, ...]) -> None:
    """Raise UsageError if there is only one class, or more than `MAX_CLASS_COUNT`."""
    if len(classes) == 1:
        raise UsageError(
            f"{dataset_name} has one class ({classes[0]}); provide at least two, as class "
            "directories or as distinct labels."
        )
    if len(classes) > MAX_CLASS_COUNT:
        raise UsageError(
            f"{dataset_name} has {len(classes):,} classes and the limit is {MAX_CLASS_COUNT:,}; "
            "check that its labels are class names."
        )


def estimate_split_sizes(source: Source) -> tuple[int, int]:
    """Estimate the training and validation image counts of `source` without decoding it."""
    sizes = source.split_sizes
    available_count = sizes.get("train", 0) + sizes.get(None, 0) or len(source)
    if "valid" in sizes and "test" in sizes:
        return available_count, sizes["valid"]

    def estimate_held_out_count(max_count: int) -> int:
        fraction = _compute_held_out_fraction(available_count, max_count, len(source.classes))
        return round(available_count * fraction)

    valid_count = estimate_held_out_count(MAX_VALID_IMAGE_COUNT)
    has_provided_test = "valid" in sizes or "test" in sizes
    test_count = 0 if has_provided_test else estimate_held_out_count(MAX_TEST_IMAGE_COUNT)
    return max(1, available_count - valid_count - test_count), max(1, valid_count)


def split_dataset(dataset: ImageDataset) -> SplitDataset:
    """Keep the provided splits of `dataset`, and take missing ones from its training images.

    Duplicates and provided groups stay in one split. Training images that would leak into a
    provided held-out split are excluded.

    Raises:
        UsageError: There are too few images or classes, or a class name differs between splits.
    """
    check_classes(dataset.name, dataset.classes)
    train_indices, valid_indices, test_indices = get_provided_indices(dataset)
    held_out_indices = np.concatenate([valid_indices, test_indices])
    dataset = _check_held_out_classes(dataset, train_indices, held_out_indices)
    groups = find_duplicate_groups(dataset)
    dataset = _warn_about_scenes(dataset, groups)
    dataset = _warn_about_conflicting_labels(dataset, groups)
    is_leak = np.isin(groups.group_ids[train_indices], groups.group_ids[held_out_indices])
    return complete_splits(
        SplitDataset(
            dataset=_exclude_leaking_images(dataset, train_indices, is_leak),
            train_indices=train_indices[~is_leak],
            valid_indices=valid_indices,
            test_indices=test_indices,
            group_ids=groups.group_ids,
        )
    )


def get_provided_indices(dataset: ImageDataset) -> tuple[Indices, Indices, Indices]:
    """Return the provided training, validation and test indices; the last two may be empty."""
    test_indices = dataset.get_provided_test_indices()
    valid_indices = np.setdiff1d(np.flatnonzero(dataset.provided_splits == "valid"), test_indices)
    if not len(test_indices):
        valid_indices = valid_indices[:0]
    held_out_indices = np.concatenate([valid_indices, test_indices])
    train_indices = np.setdiff1d(np.arange(len(dataset.labels)), held_out_indices)
    if not len(train_indices):
        raise UsageError(f"{dataset.name} has no training images; add a split named train.")
    return train_indices, valid_indices, test_indices


def complete_splits(data: SplitDataset) -> SplitDataset:
    """Take the empty held-out splits of `data` from its training images, and sort every split."""
    dataset = data.dataset
    group_ids = data.group_ids
    train_indices = data.train_indices
    valid_indices = data.valid_indices
    test_indices = data.test_indices
    available_count = len(train_indices)
    class_count = len(dataset.classes)
    if not len(test_indices):
        fraction = _compute_held_out_fraction(available_count, MAX_TEST_IMAGE_COUNT, class_count)
        train_indices, test_indices = _split_stratified(
            dataset, train_indices, group_ids, fraction=fraction
        )
    if not len(valid_indices):
        fraction = _compute_held_out_fraction(available_count, MAX_VALID_IMAGE_COUNT, class_count)
        fraction_of_remainder = fraction * available_count / len(train_indices)
        train_indices, valid_indices = _split_stratified(
            dataset, train_indices, group_ids, fraction=fraction_of_remainder
        )
    train_class_count = len(np.unique(dataset.labels[train_indices]))
    if not len(valid_indices) or not len(test_indices) or train_class_count < 2:
        raise UsageError(
            f"{dataset.name} has too few distinct images or groups for training, validation and "
            "test splits; provide at least three per class."
        )
    return SplitDataset(
        dataset=dataset,
        train_indices=sort_by_digest(dataset, train_indices),
        valid_indices=sort_by_digest(dataset, valid_indices),
        test_indices=sort_by_digest(dataset, test_indices),
        group_ids=group_ids,
    )


def _compute_held_out_fraction(available_count: int, max_count: int, class_count: int) -> float:
    max_count = max(max_count, _HELD_OUT_IMAGES_PER_CLASS * class_count)
    return min(HELD_OUT_FRACTION, max_count / available_count)


def sort_by_digest(dataset: ImageDataset, indices: Indices) -> Indices:
    """Sort `indices` by digest, then by label."""
    return indices[np.lexsort((dataset.labels[indices], dataset.fingerprints["digest"][indices]))]


def _check_held_out_classes(
    dataset: ImageDataset, train_indices: Indices, held_out_indices: Indices
) -> ImageDataset:
    """Return `dataset` with a warning about any classes that have no training image.

    Raises:
        UsageError: Such a class appears to be a misspelled training class.
    """
    train_classes, held_out_classes = (
        {dataset.classes[label] for label in np.unique(dataset.labels[indices])}
        for indices in (train_indices, held_out_indices)
    )
    held_out_only = sorted(held_out_classes - train_classes)
    if not held_out_only:
        return dataset
    train_only = {name.lower(): name for name in train_classes - held_out_classes}
    for name in held_out_only[:_MAX_SPELLING_CHECKS]:
        for similar_name in get_close_matches(name.lower(), train_only, n=1, cutoff=0.8):
            # Names that differ in a number, such as class_1 and class_2, are not misspellings.
            if re.findall(r"\d+", name) == re.findall(r"\d+", similar_name):
                raise UsageError(
                    f"{dataset.name} has the class {train_only[similar_name]!r} in training but "
                    f"{name!r} in a held-out split; use the same class name in every split."
                )
    names = ", ".join(held_out_only[:_MAX_CLASSES_PER_WARNING])
    return dataset.with_warning(
        f"There are no training images of {names}, so their held-out images count as errors."
    )


def _warn_about_scenes(dataset: ImageDataset, groups: DuplicateGroups) -> ImageDataset:
    """Return `dataset` with a warning about any classes that mostly show a fixed scene."""
    scene_counts = np.bincount(dataset.labels, groups.is_in_scene)
    labels = np.flatnonzero(scene_counts > np.bincount(dataset.labels) / 2)
    if not len(labels):
        return dataset
    names = ", ".join(dataset.classes[label] for label in labels[:_MAX_CLASSES_PER_WARNING])
    return dataset.with_warning(
        f"Most images of {names} are nearly alike, as from a fixed camera, and count as distinct "
        "shots; if they show only a few subjects or videos, set group (--group)."
    )


def _warn_about_conflicting_labels(dataset: ImageDataset, groups: DuplicateGroups) -> ImageDataset:
    """Return `dataset` with a warning that names copies of one image with different labels."""
    first, second = link_equal_keys(np.arange(len(dataset.labels)), groups.copy_ids)
    conflicts = first[dataset.labels[first] != dataset.labels[second]]
    _, first_positions = np.unique(groups.copy_ids[conflicts], return_index=True)
    if not len(first_positions):
        return dataset

    def describe_image(index: int) -> str:
        return f"{dataset.names[index]} ({dataset.classes[dataset.labels[index]]})"

    examples = "; ".join(
        f"{describe_image(second[index])} and {describe_image(index)}"
        for index in conflicts[first_positions[:_MAX_CONFLICTS_PER_WARNING]]
    )
    count = len(first_positions)
    subject = "1 image has" if count == 1 else f"{count:,} images have"
    ending = "; ..." if count > _MAX_CONFLICTS_PER_WARNING else "."
    return dataset.with_warning(f"{subject} copies with different labels: {examples}{ending}")


def _exclude_leaking_images(
    dataset: ImageDataset, train_indices: Indices, is_leak: NDArray[np.bool_]
) -> ImageDataset:
    """Return `dataset` with exclusions and a warning for the `train_indices` that are leaks.

    Held-out splits are never changed, so that scores stay comparable with other results on them.
    """
    if is_leak.all():
        raise UsageError(
            f"Every training image of {dataset.name} duplicates a held-out image or shares its "
            "group; provide the images without split directories to have them split automatically."
        )
    if not is_leak.any():
        return dataset
    leaks = [Exclusion(dataset.names[index], _LEAK_REASON) for index in train_indices[is_leak]]
    return replace(dataset, exclusions=(*dataset.exclusions, *leaks)).with_warning(
        f"Excluded {len(leaks):,} training images that duplicate a held-out image or share its "
        "group."
    )


def _split_stratified(
    dataset: ImageDataset, indices: Indices, group_ids: NDArray[np.int64], *, fraction: float
) -> tuple[Indices, Indices]:
    """Hold out about `fraction` of every class in `indices`, without dividing a group.

    A group is represented by its image with the lowest digest, which sets the group's class and
    its order within that class.

    Returns:
        The remaining indices and the held-out indices.
    """
    indices = sort_by_digest(dataset, indices)
    _, first_positions, group_sizes = np.unique(
        group_ids[indices], return_index=True, return_counts=True
    )
    order = np.lexsort((first_positions, dataset.labels[indices[first_positions]]))
    representatives = indices[first_positions[order]]
    class_starts = np.flatnonzero(np.diff(dataset.labels[representatives])) + 1
    is_selected = np.concatenate(
        [_select_groups(sizes, fraction) for sizes in np.split(group_sizes[order], class_starts)]
    )
    is_held_out = np.isin(group_ids[indices], group_ids[representatives[is_selected]])
    return indices[~is_held_out], indices[is_held_out]


def _select_groups(group_sizes: NDArray[np.intp], fraction: float) -> NDArray[np.bool_]:
    """Return a mask of one class's groups that together hold about `fraction` of its images.

    At least one group is left unselected and, if there are several, at least one is selected.
    """
    is_selected = np.zeros(len(group_sizes), np.bool_)
    needed_count = fraction * group_sizes.sum()
    for index, size in enumerate(group_sizes[:-1]):
        # Select the group only if that brings the total closer to the target.
        if size < 2 * needed_count:
            is_selected[index] = True
            needed_count -= size
    if len(group_sizes) > 1 and not is_selected.any():
        is_selected[group_sizes.argmin()] = True
    return is_selected
