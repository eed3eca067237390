"""The `darts` space for benchmark tables and encoders: cells at a fixed network size."""

from dataclasses import dataclass
from itertools import batched
from typing import ClassVar

from evocell.core.types import Cost, Task
from evocell.spaces.base import Genome, Grammar, Graph, PairingConfig, Space
from evocell.spaces.darts.arch import DartsArch, NetworkSize
from evocell.spaces.darts.cell import (
    BLOCK_COUNT,
    BLOCK_STATES,
    OPERATIONS,
    Cell,
    Genotype,
    format_genotype,
    list_branches,
    make_cell,
    parse_genotype,
)
from evocell.spaces.darts.cost import count_network_operations

# For each block: an operation, its source, a second operation, and one of the remaining sources.
_CELL_GENES = tuple(
    value_count
    for state in BLOCK_STATES
    for value_count in (len(OPERATIONS), state, len(OPERATIONS), state - 1)
)


@dataclass(frozen=True)
class DartsCellSpace(Space[Genotype]):
    """DARTS genotypes, with the cost of a CIFAR-10 network of `depth` cells and `width` channels.

    The default size is that of NAS-Bench-301. With `one_cell`, the normal and reduction cells are
    equal, as in CATE's search.
    """

    name: ClassVar[str] = "darts"
    grammar: ClassVar[Grammar] = Grammar.from_blocks(
        OPERATIONS,
        block_count=BLOCK_COUNT,
        max_paths=2 ** (BLOCK_COUNT + 1) - 2,
        identity="skip_connect",
    )
    # As published for CATE.
    pairing: ClassVar[PairingConfig] = PairingConfig(
        cost="macs", partner_count=1, max_cost_difference=5e6
    )
    depth: int = 8
    width: int = 32
    one_cell: bool = False

    @property
    def genes(self) -> tuple[int, ...]:
        return _CELL_GENES if self.one_cell else _CELL_GENES * 2

    def from_genome(self, genome: Genome) -> Genotype:
        gene_count = len(_CELL_GENES)
        return Genotype(_decode_cell(genome[:gene_count]), _decode_cell(genome[-gene_count:]))

    def to_genome(self, arch: Genotype) -> Genome:
        """Encode `arch`. A block that reads one state twice gets the genes of a similar block."""
        genome: list[int] = []
        for cell in self._get_searched_cells(arch):
            for (left_operation, left_source), (right_operation, right_source) in cell:
                genome += [OPERATIONS.index(left_operation), left_source]
                genome += [OPERATIONS.index(right_operation), max(right_source - 1, 0)]
        return tuple(genome)

    def canonicalize(self, arch: Genotype) -> Genotype:
        return Genotype(*(make_cell(list_branches(cell)) for cell in arch))

    def get_graphs(self, arch: Genotype) -> tuple[Graph, ...]:
        return tuple(
            Graph.from_blocks(cell, BLOCK_STATES) for cell in self._get_searched_cells(arch)
        )

    def compute_cost(self, arch: Genotype) -> Cost:
        size = NetworkSize(self.depth, self.width)
        return count_network_operations(DartsArch(arch, size), Task()).cost

    def to_text(self, arch: Genotype) -> str:
        return format_genotype(arch)

    def from_text(self, text: str) -> Genotype:
        return parse_genotype(text)

    def _get_searched_cells(self, arch: Genotype) -> tuple[Cell, ...]:
        return (arch.normal,) if self.one_cell else arch


def _decode_cell(cell_genome: Genome) -> Cell:
    branches = []
    for left_gene, left_source, right_gene, source_gene in batched(cell_genome, 4):
        # `source_gene` indexes the states other than `left_source`.
        right_source = source_gene + 1 if source_gene >= left_source else source_gene
        branches += [(OPERATIONS[left_gene], left_source), (OPERATIONS[right_gene], right_source)]
    return make_cell(branches)
