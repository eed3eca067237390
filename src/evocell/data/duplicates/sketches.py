"""Search for similar sketches by Hamming distance."""

import numpy as np
from numpy.typing import NDArray

from evocell.data.fingerprints import Indices, Sketches

# The maximum Hamming distance between the sketches of one photograph saved twice.
DUPLICATE_RADIUS = 10

_NEIGHBOR_WINDOW = 8


def find_similar_sketches(
    sketches: Sketches, radius: int, *, keys: NDArray[np.integer] | None = None
) -> tuple[Indices, Indices, NDArray[np.uint8]]:
    """Find pairs of `sketches` within a Hamming distance of `radius`, and with equal `keys`.

    The search is approximate and takes O(n log n) time: it sorts the sketches by each of their 16
    byte rotations, and compares only sketches that are adjacent within `_NEIGHBOR_WINDOW`.

    Returns:
        The first index, the second index and the Hamming distance of every pair.
    """
    count = len(sketches)
    if keys is None:
        keys = np.zeros(count, np.uint8)
    # A pair is encoded as first_index * count + second_index.
    pair_codes = np.empty(0, np.int64)
    for rotation in range(sketches.shape[1]):
        rotated = np.roll(sketches, -rotation, axis=1)
        order = np.lexsort((rotated.view(">u8")[:, 0], keys))
        low_words, high_words = rotated.view(np.uint64)[order].T.copy()
        sorted_keys = keys[order]
        code_batches = [pair_codes]
        for offset in range(1, _NEIGHBOR_WINDOW + 1):
            distances = np.bitwise_count(low_words[offset:] ^ low_words[:-offset])
            distances += np.bitwise_count(high_words[offset:] ^ high_words[:-offset])
            has_same_key = sorted_keys[offset:] == sorted_keys[:-offset]
            matches = np.flatnonzero((distances <= radius) & has_same_key)
            code_batches.append(order[matches] * count + order[matches + offset])
        # Deduplicate by sorting; np.unique uses a hash table, which is much slower here.
        sorted_codes = np.sort(np.concatenate(code_batches))
        pair_codes = sorted_codes[np.diff(sorted_codes, prepend=-1) > 0]
    first, second = np.divmod(pair_codes, max(count, 1))
    return first, second, compute_hamming_distances(sketches[first], sketches[second])


def compute_hamming_distances(first: Sketches, second: Sketches) -> NDArray[np.uint8]:
    """Return the elementwise distances between two arrays of sketches."""
    return np.asarray(np.bitwise_count(first ^ second).sum(axis=1), np.uint8)
