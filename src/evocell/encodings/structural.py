"""The adjacency, path and truncated path encodings of White et al. (2020), in three forms each."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from evocell.encodings.base import GraphBatch, Vectors
from evocell.encodings.paths import count_path_ids, find_paths

# How a set of edges or paths is represented; see `_encode_sets`.
Form = Literal["one-hot", "categorical", "continuous"]

# In a space with more possible paths, the longest ones are hashed into the upper half of these.
_MAX_PATH_SLOT_COUNT = 2_048
# The published truncation keeps the 40 NAS-Bench-101 paths with up to three operations. In other
# spaces, paths are truncated at the length whose count is closest to this, by ratio.
_TRUNCATED_PATH_COUNT = 40


@dataclass(frozen=True)
class AdjacencyEncoding:
    """The upper triangle of the adjacency matrix, followed by each node's operation."""

    form: Form

    @property
    def categorical(self) -> bool:
        return self.form == "categorical"

    def encode(self, graphs: GraphBatch) -> Vectors:
        grammar = graphs.grammar
        sources, targets = np.triu_indices(grammar.max_nodes, 1)
        edges = _encode_sets(graphs.adjacency[:, sources, targets], self.form, grammar.max_edges)
        operations = graphs.operations[:, len(grammar.inputs) : -1]
        labels = (
            operations / len(grammar.vocabulary)
            if self.categorical
            else operations[:, :, None] == np.arange(len(grammar.operations))
        )
        return np.hstack([edges, labels.reshape(len(graphs), -1)], dtype=np.float32)


@dataclass(frozen=True)
class PathEncoding:
    """The set of operation sequences that lead from an input to the output.

    If `truncated`, only the shortest sequences are encoded.
    """

    form: Form
    truncated: bool = False

    @property
    def categorical(self) -> bool:
        return self.form == "categorical"

    def encode(self, graphs: GraphBatch) -> Vectors:
        grammar = graphs.grammar
        graph_indices, path_ids, _ = find_paths(graphs)
        lengths = range(1, grammar.max_path_operations + 1)
        id_counts = [count_path_ids(grammar, length) for length in lengths]
        if self.truncated:
            slot_count = min(
                id_counts, key=lambda count: abs(np.log(count / _TRUNCATED_PATH_COUNT))
            )
            is_short = path_ids < slot_count
            graph_indices = graph_indices[is_short]
            slots = path_ids[is_short]
        else:
            slot_count = min(id_counts[-1], _MAX_PATH_SLOT_COUNT)
            hash_size = _MAX_PATH_SLOT_COUNT // 2
            slots = np.where(path_ids < slot_count, path_ids, hash_size + path_ids % hash_size)
        membership = np.zeros((len(graphs), slot_count), np.bool_)
        membership[graph_indices, slots] = True
        return _encode_sets(membership, self.form, grammar.max_paths)


def _encode_sets(membership: NDArray[np.bool_], form: Form, max_set_size: int) -> Vectors:
    """Encode one set of items per graph.

    Args:
        membership: Whether each set contains each item, shape (graph_count, item_count).
        form: The representation. "one-hot" is `membership` itself.
        max_set_size: An upper bound on the number of items in a set.
    """
    match form:
        case "one-hot":
            return membership.astype(np.float32)
        case "categorical":
            return _encode_categorical(membership, max_set_size)
        case "continuous":
            return _encode_continuous(membership, max_set_size)


def _encode_categorical(membership: NDArray[np.bool_], max_set_size: int) -> Vectors:
    """List each set's item indices, scaled to (0, 1] and padded with zeros to `max_set_size`."""
    graph_count, item_count = membership.shape
    graph_indices, items = np.nonzero(membership)
    positions = np.arange(len(graph_indices)) - np.searchsorted(graph_indices, graph_indices)
    vectors = np.zeros((graph_count, max_set_size), np.float32)
    vectors[graph_indices, positions] = (items + 1) / item_count
    return vectors


def _encode_continuous(membership: NDArray[np.bool_], max_set_size: int) -> Vectors:
    """Give each item a real value, the largest to the members, and append the set's scaled size.

    Any values in that order represent the same graph. These are a pseudorandom function of the
    set, so that the encoding is deterministic.
    """
    graph_count, item_count = membership.shape
    graph_indices, items = np.nonzero(membership)
    item_keys, item_multipliers = np.random.default_rng(0).random((2, item_count))
    set_hashes = 1 + np.bincount(graph_indices, item_keys[items], graph_count)
    noise, _ = np.modf(np.outer(1e3 * set_hashes, item_multipliers))
    set_sizes = membership.sum(axis=1, keepdims=True) / max_set_size
    return np.hstack([(membership + 0.99 * noise) / 2, set_sizes], dtype=np.float32)
