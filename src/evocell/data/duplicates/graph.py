"""Undirected graphs whose nodes are image indices."""

import numpy as np
from numpy.typing import NDArray

from evocell.data.fingerprints import Indices

# Shape (2, link_count): the two images of every link.
type Links = NDArray[np.intp]
type ComponentIds = NDArray[np.int64]

NO_LINKS: Links = np.empty((2, 0), np.intp)


def link_equal_keys(indices: Indices, keys: NDArray[np.integer]) -> Links:
    """Return a link from every one of `indices` to the first that has the same key."""
    _, first_occurrences, key_ids = np.unique(keys, return_index=True, return_inverse=True)
    return np.stack([indices, indices[first_occurrences[key_ids]]])


def find_components(node_count: int, *link_sets: Links) -> ComponentIds:
    """Return the connected component ID of every node in the union of `link_sets`."""
    from scipy.sparse import coo_array, csgraph  # Slow to import.

    first, second = np.concatenate(link_sets, axis=1)
    weights = np.ones(len(first), np.bool_)
    graph = coo_array((weights, (first, second)), shape=(node_count, node_count))
    _, components = csgraph.connected_components(graph, directed=False)
    return np.asarray(components, np.int64)


def get_component_sizes(components: ComponentIds) -> Indices:
    """Return the size of every node's component."""
    return np.bincount(components)[components]
