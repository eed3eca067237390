"""NAS-Bench-201 (Dong and Yang, 2020): one of five operations on each edge between four nodes."""

import re
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evocell.core.errors import UsageError
from evocell.core.types import Cost
from evocell.spaces.base import Genome, Grammar, Graph
from evocell.spaces.genome_space import GenomeSpace

OPERATIONS = ("none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3")
# The (source, target) edge whose operation each gene selects.
_EDGES = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))
_TEXT_TEMPLATE = "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|"
_TEXT_PATTERN = re.compile(re.escape(_TEXT_TEMPLATE).replace(r"\{\}", f"({'|'.join(OPERATIONS)})"))
# `Graph` labels nodes, so it holds the line graph of the cell, with input and output edges added.
_LINE_GRAPH_NODES = ((-1, 0), *_EDGES, (3, 4))
_ADJACENCY = np.array(
    [[target == source for source, _ in _LINE_GRAPH_NODES] for _, target in _LINE_GRAPH_NODES]
)
_STAGE_WIDTHS = (16, 32, 64)
_CELLS_PER_STAGE = 5


@dataclass(frozen=True)
class NasBench201(GenomeSpace):
    """The NAS-Bench-201 space, in which an architecture is its genome.

    Many cells compute the same function, but they stay distinct: the benchmark has results for all.
    Costs are for the benchmark's network with `class_count` outputs, at `resolution`.
    """

    name: ClassVar[str] = "nasbench201"
    surrogate_encoding: ClassVar[str] = "cate-plus+cost"
    genes: ClassVar[tuple[int, ...]] = (len(OPERATIONS),) * len(_EDGES)
    grammar: ClassVar[Grammar] = Grammar(
        inputs=("input",),
        operations=OPERATIONS,
        max_nodes=8,
        max_edges=10,
        max_paths=4,
        max_path_operations=3,
        identity="skip_connect",
        null="none",
    )
    class_count: int = 10
    resolution: int = 32

    def get_graphs(self, arch: Genome) -> tuple[Graph, ...]:
        return (Graph(_ADJACENCY, ("input", *(OPERATIONS[gene] for gene in arch), "output")),)

    def compute_cost(self, arch: Genome) -> Cost:
        """Count as the benchmark does: with unreachable edges, and the head's bias as MACs."""
        conv1x1_count = arch.count(OPERATIONS.index("nor_conv_1x1"))
        conv3x3_count = arch.count(OPERATIONS.index("nor_conv_3x3"))
        stem_weights = 9 * 3 * _STAGE_WIDTHS[0]
        head_params = (_STAGE_WIDTHS[-1] + 1) * self.class_count
        stem_and_head_norm_params = 2 * (_STAGE_WIDTHS[0] + _STAGE_WIDTHS[-1])
        macs = self.resolution**2 * stem_weights + head_params
        params = stem_weights + stem_and_head_norm_params + head_params
        for stage, width in enumerate(_STAGE_WIDTHS):
            weight_count = _CELLS_PER_STAGE * (conv1x1_count + 9 * conv3x3_count) * width**2
            norm_count = _CELLS_PER_STAGE * (conv1x1_count + conv3x3_count)
            if stage > 0:
                # The downsampling residual block: two 3x3 convolutions and a 1x1 shortcut.
                weight_count += (9 + 18 + 1) * width**2 // 2
                norm_count += 2
            macs += (self.resolution >> stage) ** 2 * weight_count
            params += weight_count + 2 * width * norm_count
        return Cost(macs, params)

    def to_text(self, arch: Genome) -> str:
        return _TEXT_TEMPLATE.format(*(OPERATIONS[gene] for gene in arch))

    def from_text(self, text: str) -> Genome:
        match = _TEXT_PATTERN.fullmatch(text.strip())
        if not match:
            example = self.to_text((3, 0, 3, 1, 2, 4))
            raise UsageError(f"{text[:200]!r} is not a NAS-Bench-201 cell; use the form {example}.")
        return tuple(map(OPERATIONS.index, match.groups()))
