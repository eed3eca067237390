"""Links between images whose content shows that they are copies or frames of one clip.

No fixed threshold suits both photographs and look-alikes such as digits or X-rays. A pair is
therefore linked only if it is also much closer than the other neighbors of both images.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evocell.data.duplicates.alignment import DetailComparer, Pairs
from evocell.data.duplicates.graph import Links, find_components, get_component_sizes
from evocell.data.duplicates.layouts import select_symmetries
from evocell.data.duplicates.neighbors import MAX_EXHAUSTIVE_COUNT, Neighbors, find_neighbors
from evocell.data.duplicates.transforms import Floats
from evocell.data.fingerprints import Indices

NEIGHBOR_COUNT = 10

# Distances are those of `alignment`. Copies are at most this far apart.
_MAX_COPY_DISTANCE = 0.25
# The nearest neighbor beyond that distance is at least this many times as far as any copy.
_MIN_NON_COPY_RATIO = 2.5
# The distances to an image's neighbors jump by this factor between its copies and unrelated images.
_MIN_GAP_RATIO = 4.0
_MIN_UNRELATED_DISTANCE = 1.0
# Differences below this are rounding noise, so that their ratios mean nothing.
_DISTANCE_FLOOR = 0.005
# A large group has no gap to observe, and alignment brings look-alikes closer, hence this limit.
_MAX_ALIGNED_CLUSTER_DISTANCE = 0.15
# Of the neighbor relations of a large group, at most this fraction lead to look-alikes outside it.
_MAX_LOOK_ALIKE_FRACTION = 0.02

# Alignment is slow, so it proceeds in rounds from the most promising images, for as long as a
# round finds a copy of at least this fraction of its images.
_MIN_ROUND_YIELD = 0.03
_MIN_QUICK_ROUND_YIELD = 0.2
_MIN_ROUND_SIZE = 64
_MAX_ROUND_COUNT = 200
_MAX_CLUSTER_SIZE = 500
# A large data set is first searched quickly. If alignment then links this fraction of its images,
# the data set has been augmented, and is searched again thoroughly.
_QUICK_LEAF_SIZE = 256
_MIN_AUGMENTED_FRACTION = 0.1


class ContentLinks(NamedTuple):
    """The result of `find_content_links`.

    Attributes:
        close: Links between copies that match without alignment, apart from a symmetry.
        loose: All links, including crops, rotations, bursts and frames.
    """

    close: Links
    loose: Links


def find_content_links(
    layouts: Floats, comparer: DetailComparer, labels: NDArray[np.int64]
) -> ContentLinks:
    """Link copies among at least two images, none of which are identical."""
    image_count = len(labels)

    def search(max_leaf_size: int, min_round_yield: float) -> ContentLinks:
        neighbors = find_neighbors(
            layouts, labels, count=NEIGHBOR_COUNT, max_leaf_size=max_leaf_size
        )
        return _NeighborGraph(neighbors, layouts, comparer).find_links(labels, min_round_yield)

    if image_count > MAX_EXHAUSTIVE_COUNT:
        links = search(_QUICK_LEAF_SIZE, _MIN_QUICK_ROUND_YIELD)
        if len(np.setdiff1d(links.loose, links.close)) < _MIN_AUGMENTED_FRACTION * image_count:
            return links
    return search(MAX_EXHAUSTIVE_COUNT, _MIN_ROUND_YIELD)


class _NeighborGraph:
    """The distance from every image to each of its `neighbors`, which alignment refines."""

    def __init__(self, neighbors: Neighbors, layouts: Floats, comparer: DetailComparer) -> None:
        self._neighbors = neighbors
        self._comparer = comparer
        self._image_count, neighbor_count = neighbors.indices.shape
        first = np.arange(self._image_count).repeat(neighbor_count)
        second = neighbors.indices.ravel()
        self._pairs = Pairs(first, second, select_symmetries(layouts, first, second))
        self._distances = comparer.compare(self._pairs).reshape(neighbors.indices.shape)
        self._prefer_upright_matches()
        self._is_aligned = np.zeros(self._image_count, np.bool_)

    def find_links(self, labels: NDArray[np.int64], min_round_yield: float) -> ContentLinks:
        is_close = self._find_isolated_pairs()
        is_loose = is_close | self._find_isolated_clusters(_MAX_COPY_DISTANCE)
        self._align_promising_images(is_close, min_round_yield)
        self._align_images(self._find_clustered_images(labels))
        is_loose |= self._find_isolated_pairs()
        is_loose |= self._find_isolated_clusters(_MAX_ALIGNED_CLUSTER_DISTANCE)
        return ContentLinks(self._get_links(is_close), self._get_links(is_loose))

    def _prefer_upright_matches(self) -> None:
        """Drop the symmetry of a pair that matches better without it.

        Layouts choose a wrong symmetry for two shots of a scene with objects at mirrored positions,
        and the large distance would then pass for a gap.
        """
        has_match = (self._distances < _MIN_UNRELATED_DISTANCE).any(axis=1)
        first, second, symmetries = self._pairs
        positions = np.flatnonzero(has_match[first] & (symmetries != 0))
        upright_pairs = Pairs(first[positions], second[positions], np.zeros_like(positions))
        upright_distances = self._comparer.compare(upright_pairs)
        distances = self._distances.ravel()
        is_better = upright_distances < distances[positions]
        symmetries[positions[is_better]] = 0
        distances[positions[is_better]] = upright_distances[is_better]

    def _get_links(self, is_linked: NDArray[np.bool_]) -> Links:
        return np.stack([self._pairs.first, self._pairs.second])[:, is_linked.ravel()]

    def _find_isolated_pairs(self) -> NDArray[np.bool_]:
        """Return a mask of the neighbors that are within the copy radius of both images."""
        radii = _compute_copy_radii(self._distances)
        # Alignment is not exactly symmetric, so the neighbor's radius gets a margin.
        neighbor_radii = 2 * radii[self._neighbors.indices]
        return np.asarray(self._distances <= np.minimum(radii[:, None], neighbor_radii))

    def _find_isolated_clusters(self, max_distance: float) -> NDArray[np.bool_]:
        """Return a mask of the close neighbors in groups that have no look-alikes outside them.

        Such a group may be too large for its images to have any other neighbors.
        """
        is_close = self._distances <= max_distance
        components = find_components(self._image_count, self._get_links(is_close))
        is_outside = components[:, None] != components[self._neighbors.indices]
        look_alikes = self._get_links(is_outside & (self._distances < _MIN_UNRELATED_DISTANCE))
        sizes = np.bincount(components)
        look_alike_counts = np.bincount(components[look_alikes.ravel()], minlength=len(sizes))
        is_isolated = look_alike_counts <= _MAX_LOOK_ALIKE_FRACTION * NEIGHBOR_COUNT * sizes
        return np.asarray(is_close & (is_isolated & (sizes > NEIGHBOR_COUNT))[components, None])

    def _find_clustered_images(self, labels: NDArray[np.int64]) -> Indices:
        """Return the images in clusters of mutual neighbors, such as the frames of a clip."""
        indices = self._neighbors.indices
        is_mutual = (indices[indices] == np.arange(self._image_count)[:, None, None]).any(axis=2)
        components = find_components(self._image_count, self._get_links(is_mutual))
        sizes = get_component_sizes(components)
        max_sizes = np.minimum(np.bincount(labels)[labels] / 2, _MAX_CLUSTER_SIZE)
        is_inside = components[:, None] == components[indices]
        inside_fractions = np.bincount(components, is_inside.mean(axis=1))[components] / sizes
        is_clustered = (sizes > NEIGHBOR_COUNT) & (sizes <= max_sizes) & (inside_fractions > 0.8)
        return np.flatnonzero(is_clustered)

    def _align_promising_images(self, is_linked: NDArray[np.bool_], min_round_yield: float) -> None:
        """Align images in rounds, first those with an unlinked neighbor that stands out."""
        layout_distances = self._neighbors.distances + 1e-3
        nearest_distances = np.where(is_linked, np.inf, layout_distances).min(axis=1)
        order = np.argsort(nearest_distances / layout_distances[:, -1], kind="stable")
        round_size = max(_MIN_ROUND_SIZE, self._image_count // _MAX_ROUND_COUNT)
        for start in range(0, self._image_count, round_size):
            indices = order[start : start + round_size]
            self._align_images(indices)
            distances = self._distances[indices]
            is_copy = distances <= _compute_copy_radii(distances)[:, None]
            is_new_copy = is_copy & ~is_linked[indices]
            # A link needs the radii of both of its images.
            self._align_images(np.unique(self._neighbors.indices[indices][is_new_copy]))
            if is_new_copy.any(axis=1).mean() < min_round_yield:
                return

    def _align_images(self, indices: Indices) -> None:
        """Lower the distances from the images at `indices` to their neighbors by alignment."""
        indices = indices[~self._is_aligned[indices]]
        self._is_aligned[indices] = True
        distances = self._distances.ravel()
        neighbor_count = self._distances.shape[1]
        positions = (indices[:, None] * neighbor_count + np.arange(neighbor_count)).ravel()
        aligned_distances = self._comparer.align_and_compare(self._pairs.select(positions))
        distances[positions] = np.minimum(distances[positions], aligned_distances)


def _compute_copy_radii(distances: Floats) -> Floats:
    """Return, for every row, the largest distance that precedes a gap, or -1 if there is none."""
    # The last column stands for the unrelated images that a tiny data set lacks.
    missing_count = NEIGHBOR_COUNT - distances.shape[1]
    padded = np.pad(distances, ((0, 0), (0, missing_count)), constant_values=np.inf)
    ordered = np.sort(padded, axis=1) + _DISTANCE_FLOOR
    precedes_gap = ordered[:, 1:] > _MIN_GAP_RATIO * ordered[:, :-1]
    is_related = ordered[:, :-1] < _MIN_UNRELATED_DISTANCE
    radii = np.where(precedes_gap & is_related, ordered[:, :-1], -1).max(axis=1)
    non_copy_distances = np.where(ordered > _MAX_COPY_DISTANCE, ordered, np.inf).min(axis=1)
    max_radii = np.minimum(non_copy_distances / _MIN_NON_COPY_RATIO, _MAX_COPY_DISTANCE)
    return np.asarray(np.minimum(radii, max_radii))
