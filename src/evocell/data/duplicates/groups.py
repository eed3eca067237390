"""Groups of images that must share a split: copies, frames of one clip, and provided groups."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evocell.data.dataset import ImageDataset
from evocell.data.duplicates.alignment import DetailComparer
from evocell.data.duplicates.content_links import find_content_links
from evocell.data.duplicates.graph import (
    NO_LINKS,
    ComponentIds,
    Links,
    find_components,
    get_component_sizes,
    link_equal_keys,
)
from evocell.data.duplicates.layouts import compute_layouts
from evocell.data.duplicates.name_families import NameIndex
from evocell.data.duplicates.name_links import FamilyVerifier, link_families

# A larger set of matching images may be distinct shots of one scene, as from a fixed camera.
_MAX_BURST_SIZE = 12
# It is a scene if it has this fraction of a class, or if this fraction of its links join classes.
_MIN_SCENE_FRACTION = 0.45
_MIN_MIXED_LINK_FRACTION = 0.1
# A smaller set is a scene if it has more than this fraction of a class.
_MAX_SMALL_GROUP_FRACTION = 0.6


class DuplicateGroups(NamedTuple):
    """The result of `find_duplicate_groups`. Each array has shape (image_count,).

    Attributes:
        group_ids: Equal for the images that must stay in one split.
        copy_ids: Equal for copies of one image. These ignore provided groups and named clips.
        is_in_scene: Marks the shots of a fixed scene, of which only close copies are grouped.
    """

    group_ids: ComponentIds
    copy_ids: ComponentIds
    is_in_scene: NDArray[np.bool_]


def find_duplicate_groups(dataset: ImageDataset) -> DuplicateGroups:
    """Group the images of `dataset` by content, file name and provided group.

    The groups depend on neither the order of the images nor the size of `dataset.pixels`.
    """
    image_count = len(dataset.labels)
    name_index = NameIndex(dataset.names, dataset.labels.tolist())
    exact_links = link_equal_keys(np.arange(image_count), dataset.fingerprints["digest"])
    named_links = link_families(name_index.list_certain_copies())
    clip_links = link_families(name_index.list_certain_clips())
    grouped_indices = np.flatnonzero(dataset.groups >= 0)
    provided_links = link_equal_keys(grouped_indices, dataset.groups[grouped_indices])

    close_links, loose_links = _find_similarity_links(dataset, name_index, exact_links)
    is_in_scene = _find_scenes(dataset, exact_links, loose_links)
    is_in_close_scene = _find_scenes(dataset, exact_links, close_links)
    copy_links = (
        exact_links,
        named_links,
        close_links[:, ~is_in_close_scene[close_links[0]]],
        loose_links[:, ~is_in_scene[loose_links[0]]],
    )
    return DuplicateGroups(
        group_ids=find_components(image_count, *copy_links, clip_links, provided_links),
        copy_ids=find_components(image_count, *copy_links),
        is_in_scene=is_in_scene,
    )


def _find_similarity_links(
    dataset: ImageDataset, name_index: NameIndex, exact_links: Links
) -> tuple[Links, Links]:
    """Return the close and the loose links, as in `ContentLinks`, with confirmed names added."""
    digests = dataset.fingerprints["digest"]
    order = np.lexsort((dataset.labels, digests))
    distinct_digests, first_positions = np.unique(digests[order], return_index=True)
    if len(distinct_digests) < 2:
        return NO_LINKS, NO_LINKS
    distinct_indices = order[first_positions]
    thumbnails = dataset.fingerprints["thumbnail"][distinct_indices]
    layouts = compute_layouts(thumbnails)
    comparer = DetailComparer(thumbnails)
    links = find_content_links(layouts, comparer, dataset.labels[distinct_indices])
    close_links = distinct_indices[links.close]
    loose_links = distinct_indices[links.loose]

    # Matching content confirms no name within a scene, where all content matches.
    is_outside_scene = ~_find_scenes(dataset, exact_links, loose_links)[loose_links[0]]
    verifier = FamilyVerifier(
        name_index=name_index,
        labels=dataset.labels,
        content_ids=np.searchsorted(distinct_digests, digests),
        layouts=layouts,
        comparer=comparer,
        components=find_components(len(digests), exact_links, loose_links[:, is_outside_scene]),
    )
    confirmed_links = map(verifier.find_links, name_index.list_possible_families())
    probable_links = verifier.check_resemblance(name_index.list_probable_copies())
    return close_links, np.concatenate([loose_links, probable_links, *confirmed_links], axis=1)


def _find_scenes(dataset: ImageDataset, exact_links: Links, links: Links) -> NDArray[np.bool_]:
    """Return a mask of the images whose component is a fixed scene, not a set of copies."""
    labels = dataset.labels
    components = find_components(len(labels), exact_links, links)
    is_large = get_component_sizes(components) > _MAX_BURST_SIZE
    _, part_ids = np.unique(components * len(dataset.classes) + labels, return_inverse=True)
    # The number of images that have both the component and the label of each image.
    part_sizes = get_component_sizes(part_ids)
    class_fractions = part_sizes / np.bincount(labels)[labels]
    fills_class = (part_sizes > _MAX_BURST_SIZE) & (class_fractions > _MIN_SCENE_FRACTION)
    fills_class |= (part_sizes > 2) & (class_fractions > _MAX_SMALL_GROUP_FRACTION)
    link_components = components[links[0]]
    link_counts = np.bincount(link_components, minlength=len(labels))
    joins_classes = labels[links[0]] != labels[links[1]]
    joining_counts = np.bincount(link_components[joins_classes], minlength=len(labels))
    is_mixed = (joining_counts > _MIN_MIXED_LINK_FRACTION * link_counts)[components]

    # Provided splits that share most of a class's scenes were made from fixed cameras on purpose.
    is_held_out = np.isin(dataset.provided_splits, ("valid", "test"))
    is_shared = is_large & _mark_components(components, is_held_out)
    is_shared &= _mark_components(components, ~is_held_out)
    shared_fractions = np.bincount(labels, is_shared)[labels] / np.bincount(labels)[labels]
    is_camera = is_shared & (shared_fractions > _MIN_SCENE_FRACTION)
    return _mark_components(components, fills_class | (is_large & is_mixed) | is_camera)


def _mark_components(components: ComponentIds, is_marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return a mask of the images whose component has any image that `is_marked`."""
    return np.bincount(components, is_marked)[components] > 0
