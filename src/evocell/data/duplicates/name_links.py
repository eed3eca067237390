"""Links between images whose names suggest one source, where their content confirms it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from evocell.data.duplicates.alignment import DetailComparer, Pairs
from evocell.data.duplicates.graph import NO_LINKS, ComponentIds, Links
from evocell.data.duplicates.layouts import list_variants, select_symmetries
from evocell.data.duplicates.name_families import Family, NameIndex
from evocell.data.duplicates.transforms import Floats
from evocell.data.fingerprints import Indices

# Two images with related names match if they are within this distance of `alignment`, and if
# most controls, which are random images of the class, are `_MIN_CONTROL_RATIO` times as far.
_MAX_DISTANCE = 0.6
_MIN_CONTROL_RATIO = 2.5
_CONTROL_COUNT = 5
_SAMPLE_SIZE = 48
# If a smaller fraction of a convention's pairs match, the convention does not mark copies here.
_MIN_MATCH_FRACTION = 0.3
# If this fraction match, small families are linked whole, including their heavily altered copies.
_TRUSTED_MATCH_FRACTION = 0.6
_MAX_TRUSTED_FAMILY_SIZE = 32
# How often an image must be closer to its relative than to a control. Chance gives one half.
_MIN_RESEMBLANCE = 0.68
_MAX_RESEMBLANCE_SAMPLE_SIZE = 2_000


def link_families(families: Sequence[Family]) -> Links:
    """Return links between the consecutive members of all `families`."""
    pairs = [pair for family in families for pair in pairwise(family)]
    return np.array(pairs, np.intp).reshape(-1, 2).T


@dataclass(frozen=True, kw_only=True)
class FamilyVerifier:
    """Tests possible families against the content of their images.

    Attributes:
        name_index: The source of the families.
        labels: The class index of every image.
        content_ids: The index of every image into `layouts` and into the images of `comparer`.
        layouts: The layouts of the distinct images.
        comparer: Compares the distinct images.
        components: The groups that are already known. Pairs within one need no test.
    """

    name_index: NameIndex
    labels: NDArray[np.int64]
    content_ids: Indices
    layouts: Floats
    comparer: DetailComparer
    components: ComponentIds

    def find_links(self, families: list[Family]) -> Links:
        """Return the confirmed links within `families`, which follow one convention."""
        links = link_families(families)
        link_count = links.shape[1]
        if (self.components[links[0]] == self.components[links[1]]).all():
            return NO_LINKS
        sample = np.random.default_rng(0).permutation(link_count)[:_SAMPLE_SIZE]
        match_fraction = self._match_pairs(links[:, sample]).mean()
        if match_fraction < _MIN_MATCH_FRACTION:
            return NO_LINKS
        matching_links = links[:, self._match_pairs(links)]
        if match_fraction < _TRUSTED_MATCH_FRACTION:
            return matching_links
        small_families = [family for family in families if self._can_be_trusted(family)]
        trusted_links = link_families(self.name_index.select_numerous(small_families))
        return np.concatenate([matching_links, trusted_links], axis=1)

    def check_resemblance(self, families: list[Family]) -> Links:
        """Return links within all `families` if their layouts are more alike than by chance.

        Unlike alignment, this statistic survives any rotation and a large crop.
        """
        if not families:
            return NO_LINKS
        links = link_families(families)
        first, second = links[:, :: 1 + links.shape[1] // _MAX_RESEMBLANCE_SAMPLE_SIZE]
        similarities = self._measure_similarities(first, second)
        is_closer = [
            similarities >= self._measure_similarities(first, controls)
            for controls in self._sample_controls(first)
        ]
        return links if np.mean(is_closer) >= _MIN_RESEMBLANCE else NO_LINKS

    def _measure_similarities(self, first: Indices, second: Indices) -> Floats:
        first_layouts = self.layouts[self.content_ids[first]].reshape(len(first), -1)
        variants = list_variants(self.layouts[self.content_ids[second]])
        return np.asarray(np.vecdot(first_layouts, np.stack(variants)).max(axis=0))

    def _can_be_trusted(self, family: Family) -> bool:
        """Return whether `family` is small, of one class, and has at most one known group.

        Several known groups in a family are distinct sources that share a name.
        """
        if len(family) > _MAX_TRUSTED_FAMILY_SIZE or len(set(self.labels[family])) > 1:
            return False
        _, group_sizes = np.unique(self.components[family], return_counts=True)
        return bool((group_sizes > 1).sum() <= 1)

    def _match_pairs(self, links: Links) -> NDArray[np.bool_]:
        """Return a mask of the `links` whose images match."""
        is_match = np.asarray(self.components[links[0]] == self.components[links[1]])
        positions = np.flatnonzero(~is_match)
        distances = self._measure_distances(*links[:, positions])
        is_close = distances < _MAX_DISTANCE
        positions = positions[is_close]
        first = links[0, positions]
        min_control_distances = _MIN_CONTROL_RATIO * distances[is_close]
        is_look_alike = [
            (self._measure_distances(first, controls) < min_control_distances)
            & (self.components[first] != self.components[controls])
            for controls in self._sample_controls(first)
        ]
        is_match[positions] = np.sum(is_look_alike, axis=0) < _CONTROL_COUNT / 2
        return is_match

    def _sample_controls(self, indices: Indices) -> Indices:
        """Return random images of the classes at `indices`, shape (control_count, len(indices))."""
        order = np.lexsort((self.content_ids, self.labels))
        class_sizes = np.bincount(self.labels)
        class_starts = np.cumsum(class_sizes) - class_sizes
        labels = self.labels[indices]
        rng = np.random.default_rng(0)
        offsets = rng.integers(class_sizes[labels], size=(_CONTROL_COUNT, len(indices)))
        return order[class_starts[labels] + offsets]

    def _measure_distances(self, first: Indices, second: Indices) -> Floats:
        first = self.content_ids[first]
        second = self.content_ids[second]
        pairs = Pairs(first, second, select_symmetries(self.layouts, first, second))
        distances = self.comparer.align_and_compare(pairs)
        # After a large shift, a symmetry may fit the layouts better by chance.
        retried = np.flatnonzero((pairs.symmetries != 0) & (distances > _MAX_DISTANCE))
        upright_pairs = Pairs(first[retried], second[retried], np.zeros_like(retried))
        distances[retried] = self.comparer.align_and_compare(upright_pairs)
        return distances
