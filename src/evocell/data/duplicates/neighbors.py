"""Approximate nearest neighbors among layouts, under all symmetries, in O(n log n) time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evocell.data.duplicates.layouts import list_variants
from evocell.data.duplicates.transforms import Floats, make_chunks, select_largest
from evocell.data.fingerprints import Indices

# Up to this many images, all pairs are compared. More are partitioned into leaves by random
# projection trees, and compared within each leaf.
MAX_EXHAUSTIVE_COUNT = 8_000
# Whether each tree separates the classes first. Most copies have the label of their original.
_TREES_SEPARATE_CLASSES = (True, True, False)


class Neighbors(NamedTuple):
    """The neighbors of every image, nearest first.

    Attributes:
        indices: Shape (image_count, neighbor_count).
        distances: 1 minus the cosine similarity of the layouts, with the shape of `indices`.
    """

    indices: Indices
    distances: Floats


def find_neighbors(
    layouts: Floats, labels: NDArray[np.integer], *, count: int, max_leaf_size: int
) -> Neighbors:
    """Find the `count` nearest other `layouts` of each, or all others if there are fewer.

    Beyond `MAX_EXHAUSTIVE_COUNT` layouts, both the recall and the time grow with `max_leaf_size`.
    """
    image_count = len(layouts)
    if image_count <= MAX_EXHAUSTIVE_COUNT:
        return _select_nearest(_search_exhaustively(layouts, min(count, image_count - 1)), count)

    indices = np.empty((image_count, len(_TREES_SEPARATE_CLASSES), count), np.intp)
    distances = np.empty(indices.shape, np.float32)
    for tree_index, separates_classes in enumerate(_TREES_SEPARATE_CLASSES):
        keys = labels if separates_classes else np.zeros_like(labels)
        for leaf in _iterate_leaves(layouts, keys, max_size=max_leaf_size, seed=tree_index):
            positions, distances[leaf, tree_index] = _search_exhaustively(layouts[leaf], count)
            indices[leaf, tree_index] = leaf[positions]
    candidates = Neighbors(indices.reshape(image_count, -1), distances.reshape(image_count, -1))
    return _select_nearest(candidates, count)


def _iterate_leaves(
    layouts: Floats, keys: NDArray[np.integer], *, max_size: int, seed: int
) -> Iterator[Indices]:
    """Halve the images by `keys`, then by features that no symmetry changes; yield the leaves."""
    # Coefficients of even frequencies keep their signs under mirroring.
    features = np.abs(layouts)
    features[..., ::2, ::2] = layouts[..., ::2, ::2]
    features = (features + features.mT).reshape(len(layouts), -1)
    rng = np.random.default_rng(seed)
    pending = [np.arange(len(layouts))]
    while pending:
        node = pending.pop()
        if len(node) <= max_size:
            yield node
            continue
        first, second = features[rng.choice(node, 2, replace=False)]
        order = np.lexsort((features[node] @ (first - second), keys[node]))
        pending += np.array_split(node[order], 2)


def _search_exhaustively(layouts: Floats, count: int) -> Neighbors:
    """Return the `count` nearest other `layouts` of each."""
    queries, *variants = list_variants(layouts)
    indices = np.empty((len(layouts), count), np.intp)
    distances = np.empty(indices.shape, np.float32)
    for chunk in make_chunks(len(layouts)):
        similarities = queries[chunk] @ queries.T
        for variant in variants:
            np.maximum(similarities, queries[chunk] @ variant.T, out=similarities)
        np.fill_diagonal(similarities[:, chunk], -np.inf)
        indices[chunk], nearest_similarities = select_largest(similarities, count)
        distances[chunk] = 1 - nearest_similarities
    return Neighbors(indices, distances)


def _select_nearest(candidates: Neighbors, count: int) -> Neighbors:
    """Keep the `count` nearest distinct `candidates` of every image, in order."""
    order = np.argsort(candidates.indices, axis=1, kind="stable")
    indices = np.take_along_axis(candidates.indices, order, axis=1)
    distances = np.take_along_axis(candidates.distances, order, axis=1)
    distances[np.diff(indices, axis=1, prepend=-1) == 0] = np.inf
    order = np.argsort(distances, axis=1, kind="stable")[:, :count]
    return Neighbors(
        np.take_along_axis(indices, order, axis=1), np.take_along_axis(distances, order, axis=1)
    )
