"""Spaces restricted to a list of architectures."""

import pytest

from evocell.spaces.darts.space import DartsCellSpace
from evocell.spaces.hybrid.space import HybridSpace
from evocell.spaces.listed import ListedSpace
from evocell.spaces.nasbench201 import NasBench201

BASE_SPACE = NasBench201()
ARCHS = BASE_SPACE.list_architectures()[::97]


def find_nearest(target, candidates):
    """Return the first of `candidates` with the least Hamming distance to `target`."""

    def count_differences(candidate):
        return sum(left != right for left, right in zip(candidate, target, strict=True))

    return min(candidates, key=count_differences)


@pytest.mark.parametrize("arch", ARCHS[:10], ids=str)
def test_neighbours_are_nearest_listed_architectures(arch):
    others = [other for other in ARCHS if other != arch]
    expected = {find_nearest(neighbour, others) for neighbour in BASE_SPACE.neighbours(arch)}
    assert set(ListedSpace(BASE_SPACE, ARCHS).neighbours(arch)) == expected


def test_surrogate_encoding_and_pairing_come_from_base_space():
    assert ListedSpace(HybridSpace(), []).surrogate_encoding == "cost"
    assert ListedSpace(DartsCellSpace(), []).pairing.partner_count == 1
