"""The migration of format 1's splits and `seen.npz`, which needs the images or their sketches.

A run or checkpoint of format 1 stores only a hash of its splits, so they are computed again by
that format's rules. Those compare sketches within a class, without symmetries or file names.
Nothing here may change the splits that it returns.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError
from evocell.data.dataset import ImageDataset
from evocell.data.duplicates.graph import (
    ComponentIds,
    find_components,
    get_component_sizes,
    link_equal_keys,
)
from evocell.data.duplicates.signatures import NO_RADIUS, SIGNATURE_DTYPE, Signatures
from evocell.data.duplicates.sketches import (
    DUPLICATE_RADIUS,
    compute_hamming_distances,
    find_similar_sketches,
)
from evocell.data.fingerprints import Indices
from evocell.data.splits import SplitDataset, complete_splits, get_provided_indices

_FINGERPRINT_DTYPE = np.dtype([("digest", "<u8"), ("label", "<u4"), ("sketch", "u1", (16,))])

# Either current fingerprints or an array of `_FINGERPRINT_DTYPE`.
type _Fingerprints = NDArray[np.void]

# The `label` of a fingerprint that matches exact duplicates only.
_NO_SKETCH = 0
# Hamming radii, from loose to strict. A class is clustered again at the next radius for as long
# as one of its components has many outliers.
_RADII = (24, 18, 14, 10)
_MAX_OUTLIER_FRACTION = 0.05
_ALWAYS_TOLERATED_OUTLIER_COUNT = 8
_UNIFORM_CLASS_FRACTION = 0.9

# In `migrate_seen_images`, this many sketches that chain within this radius are one scene.
_MIN_SCENE_SIZE = 9
_SCENE_RADIUS = 30
_SCENE_RADIUS_FRACTION = 0.4


def iterate_format_1_splits(dataset: ImageDataset) -> Iterator[SplitDataset]:
    """Yield every way in which format 1 may have split `dataset`, the most likely first.

    Format 1 recognized fewer provided splits, and treated the others as training images.
    """
    provided = dataset.provided_splits
    present_names = {"valid", "test"}.intersection(provided.tolist())
    ignored_name_sets: list[list[str]] = [[]]
    if present_names:
        ignored_name_sets.append(["valid", "test"])
    if len(present_names) == 2:
        ignored_name_sets += [["valid"], ["test"]]
    for ignored_names in ignored_name_sets:
        recognized = np.where(np.isin(provided, ignored_names), "", provided)
        with suppress(UsageError):
            yield _split_dataset(replace(dataset, provided_splits=recognized))


def exclude_format_1_inherited(
    data: SplitDataset, train: _Fingerprints, valid: _Fingerprints
) -> SplitDataset:
    """Drop the held-out images that a parent model had among its `train` and `valid` images."""
    fingerprints = data.dataset.fingerprints
    valid_indices = data.valid_indices[~_find_duplicates(fingerprints[data.valid_indices], train)]
    test_indices = data.test_indices
    for references in (train, valid):
        test_indices = test_indices[~_find_duplicates(fingerprints[test_indices], references)]
    return replace(data, valid_indices=valid_indices, test_indices=test_indices)


def migrate_seen_images(
    train: NDArray[np.void], valid: NDArray[np.void]
) -> tuple[Signatures, Signatures]:
    """Return the two arrays of a `seen.npz` as signatures; raise TypeError for an unknown format.

    Format 1 has no residues, so a fixed scene is recognized, and its radii reduced, by sketches.
    """
    if train.dtype == valid.dtype == SIGNATURE_DTYPE:
        return train, valid
    fingerprints = np.concatenate([train, valid], dtype=_FINGERPRINT_DTYPE, casting="no")
    count = len(fingerprints)
    first, second, distances = find_similar_sketches(fingerprints["sketch"], _SCENE_RADIUS)
    components = find_components(count, np.stack([first, second]))
    nearest_distances = np.full(count, _SCENE_RADIUS)
    for indices in (first, second):
        np.minimum.at(nearest_distances, indices, distances)
    radii = np.full(count, DUPLICATE_RADIUS)
    is_in_scene = get_component_sizes(components) >= _MIN_SCENE_SIZE
    if is_in_scene.any():
        shot_distance = np.quantile(nearest_distances[is_in_scene], 0.1)
        scene_radius = np.ceil(_SCENE_RADIUS_FRACTION * shot_distance) - 1
        radii[is_in_scene] = min(scene_radius, DUPLICATE_RADIUS)

    signatures = np.zeros(count, SIGNATURE_DTYPE)
    signatures["digest"] = fingerprints["digest"]
    signatures["sketch"] = fingerprints["sketch"]
    signatures["sketch_radius"] = np.where(fingerprints["label"] == _NO_SKETCH, NO_RADIUS, radii)
    signatures["residue_radius"] = NO_RADIUS
    return signatures[: len(train)], signatures[len(train) :]


def _split_dataset(dataset: ImageDataset) -> SplitDataset:
    """The content hash covers the `label` fields, so the result keeps those that are disabled."""
    train_indices, valid_indices, test_indices = get_provided_indices(dataset)
    held_out_indices = np.concatenate([valid_indices, test_indices])
    labels = dataset.labels
    fingerprints = dataset.fingerprints.copy()

    def find_leaks() -> NDArray[np.bool_]:
        return _find_duplicates(fingerprints[train_indices], fingerprints[held_out_indices])

    first, second, _ = _find_similar_pairs(fingerprints, _RADII[-1])
    components = find_components(len(labels), np.stack([first, second]))
    class_sizes = np.bincount(labels)
    max_sizes = _compute_max_component_sizes(components, labels, len(class_sizes))
    is_uniform = max_sizes > np.maximum(_UNIFORM_CLASS_FRACTION * class_sizes, 2)
    train_labels = labels[train_indices]
    leak_counts = np.bincount(train_labels, find_leaks(), minlength=len(class_sizes))
    is_uniform |= leak_counts > np.bincount(train_labels, minlength=len(class_sizes)) / 2
    fingerprints["label"][is_uniform[labels]] = _NO_SKETCH

    held_out_groups = dataset.groups[held_out_indices]
    shares_group = np.isin(dataset.groups[train_indices], held_out_groups[held_out_groups >= 0])
    is_leak = find_leaks() | shares_group
    if is_leak.all():
        raise UsageError(f"{dataset.name} has no training images.")
    dataset = replace(dataset, fingerprints=fingerprints)
    return complete_splits(
        SplitDataset(
            dataset=dataset,
            train_indices=train_indices[~is_leak],
            valid_indices=valid_indices,
            test_indices=test_indices,
            group_ids=_cluster_duplicates(dataset),
        )
    )


def _cluster_duplicates(dataset: ImageDataset) -> ComponentIds:
    labels = dataset.labels
    digests = dataset.fingerprints["digest"]
    sketches = dataset.fingerprints["sketch"]
    first, second, distances = _find_similar_pairs(dataset.fingerprints, _RADII[0])
    links = np.stack([first, second])
    class_sizes = np.bincount(labels)
    class_radii = np.full(len(class_sizes), _RADII[0])
    digest_order = np.argsort(digests)
    max_outlier_counts = np.maximum(
        _MAX_OUTLIER_FRACTION * class_sizes, _ALWAYS_TOLERATED_OUTLIER_COUNT
    )
    for stricter_radius in _RADII[1:]:
        components = find_components(len(labels), links[:, distances <= class_radii[labels[first]]])
        # An outlier is beyond the radius from its component's image with the lowest digest.
        members, representatives = link_equal_keys(digest_order, components[digest_order])
        member_distances = compute_hamming_distances(sketches[members], sketches[representatives])
        outliers = members[member_distances > class_radii[labels[members]]]
        outlier_counts = _compute_max_component_sizes(
            components[outliers], labels[outliers], len(class_sizes)
        )
        class_radii[outlier_counts > max_outlier_counts] = stricter_radius

    grouped_indices = np.flatnonzero(dataset.groups >= 0)
    return find_components(
        len(labels),
        links[:, distances <= class_radii[labels[first]]],
        link_equal_keys(np.arange(len(labels)), digests),
        link_equal_keys(grouped_indices, dataset.groups[grouped_indices]),
    )


def _compute_max_component_sizes(
    components: ComponentIds, labels: NDArray[np.int64], class_count: int
) -> NDArray[np.int64]:
    max_sizes = np.zeros(class_count, np.int64)
    np.maximum.at(max_sizes, labels, get_component_sizes(components))
    return max_sizes


def _find_similar_pairs(
    fingerprints: _Fingerprints, radius: int
) -> tuple[Indices, Indices, NDArray[np.uint8]]:
    indices = np.flatnonzero(fingerprints["label"] != _NO_SKETCH)
    indices = indices[np.argsort(fingerprints["digest"][indices], kind="stable")]
    first, second, distances = find_similar_sketches(
        fingerprints["sketch"][indices], radius, keys=fingerprints["label"][indices]
    )
    return indices[first], indices[second], distances


def _find_duplicates(fingerprints: _Fingerprints, references: _Fingerprints) -> NDArray[np.bool_]:
    is_duplicate = np.isin(fingerprints["digest"], references["digest"])
    field_names = ["digest", "label", "sketch"]
    combined = np.concatenate([fingerprints[field_names], references[field_names]])
    first, second, _ = _find_similar_pairs(combined, _RADII[-1])
    spans_both_sets = (first < len(fingerprints)) != (second < len(fingerprints))
    is_duplicate[np.minimum(first, second)[spans_both_sets]] = True
    return is_duplicate
