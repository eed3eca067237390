"""The base class of small spaces in which an architecture is its genome."""

from collections.abc import Sequence
from itertools import product

from evocell.spaces.base import Genome, Space


class GenomeSpace(Space[Genome]):
    """Every combination of gene values is a distinct architecture."""

    def list_architectures(self) -> Sequence[Genome]:
        return list(product(*map(range, self.genes)))

    def from_genome(self, genome: Genome) -> Genome:
        return tuple(genome)

    def to_genome(self, arch: Genome) -> Genome:
        return arch
