"""The `thesis` space: cells of five blocks, at one or more network sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log2, prod
from typing import ClassVar, Self

from evocell.core.errors import UsageError
from evocell.core.types import Cost, Task
from evocell.spaces.base import (
    BuiltInImageSpace,
    Genome,
    Grammar,
    Graph,
    LayerSummary,
    OperationCounts,
)
from evocell.spaces.blocks import Branch, Combiner
from evocell.spaces.thesis.arch import NetworkSize, ThesisArch, get_default_patch_size
from evocell.spaces.thesis.baselines import BASELINE_CELLS, DEFAULT_CELL, list_default_sizes
from evocell.spaces.thesis.cell import OPERATIONS, TOKENWISE_OPERATIONS, Cell, canonicalize_cell
from evocell.spaces.thesis.cost import compute_network_cost
from evocell.spaces.thesis.summary import summarize_network
from evocell.spaces.thesis.text import format_arch, parse_arch, parse_size

BLOCK_COUNT = 5
MAX_PATCHES = 1024
# The thesis's warm start: a block of two skips, then the ViT cell.
WARM_START: Genome = (0, 1, 0, 1, 9, 2, 0, 2, 11, 3, 0, 3, 9, 4, 0, 4, 11, 5, 0, 5)
# The operation and the source state of both branches of each block.
_CELL_GENES = tuple(
    value_count for block in range(BLOCK_COUNT) for value_count in (len(OPERATIONS), block + 2) * 2
)


@dataclass(frozen=True)
class ThesisSpace(BuiltInImageSpace[ThesisArch]):
    """The search space of NSGA-ViT (Becker, 2023).

    The genome is the thesis's 20 integers. With several `sizes`, a 21st gene selects one.
    """

    name: ClassVar[str] = "thesis"
    supported_settings: ClassVar[frozenset[str]] = frozenset(
        {"network", "final_network", "combiner"}
    )
    grammar: ClassVar[Grammar] = Grammar.from_blocks(
        OPERATIONS, block_count=BLOCK_COUNT, max_paths=2**BLOCK_COUNT, identity="skip"
    )
    task: Task = Task()  # noqa: RUF009
    sizes: tuple[NetworkSize, ...] = (NetworkSize(),)
    combiner: Combiner = "add"

    @classmethod
    def create(cls, task: Task, sizes: Sequence[str] = (), combiner: Combiner = "add") -> Self:
        parsed_sizes = tuple(dict.fromkeys(map(parse_size, sizes)))
        return cls(task, parsed_sizes or list_default_sizes(task), combiner)

    @property
    def genes(self) -> tuple[int, ...]:
        return (*_CELL_GENES, len(self.sizes)) if len(self.sizes) > 1 else _CELL_GENES

    def from_genome(self, genome: Genome) -> ThesisArch:
        if len(genome) != len(self.genes) or not all(
            0 <= gene < value_count for gene, value_count in zip(genome, self.genes, strict=True)
        ):
            raise ValueError(f"genome={genome} is outside the bounds genes={self.genes}.")
        branches = [
            Branch(OPERATIONS[genome[index]], genome[index + 1])
            for index in range(0, len(_CELL_GENES), 2)
        ]
        cell = Cell(tuple(zip(branches[::2], branches[1::2], strict=True)), self.combiner)
        size_index = genome[-1] if len(self.sizes) > 1 else 0
        return self.canonicalize(ThesisArch(cell, self.sizes[size_index]))

    def to_genome(self, arch: ThesisArch) -> Genome:
        sizes = [self._canonicalize_size(size) for size in self.sizes]
        size = self._canonicalize_size(arch.size)
        if len(arch.cell.blocks) != BLOCK_COUNT or size not in sizes:
            raise ValueError(
                f"arch={self.to_text(arch)} has no genome; it needs {BLOCK_COUNT} blocks and one "
                "of the space's sizes."
            )
        cell_genome = [
            gene
            for operation, source in _get_stackable_cell(arch).branches
            for gene in (OPERATIONS.index(operation), source)
        ]
        return (*cell_genome, sizes.index(size))[: len(self.genes)]

    def canonicalize(self, arch: ThesisArch) -> ThesisArch:
        cell = canonicalize_cell(arch.cell, symmetric_inputs=arch.size.depth == 1)
        return ThesisArch(cell, self._canonicalize_size(arch.size))

    def get_graphs(self, arch: ThesisArch) -> tuple[Graph, ...]:
        return (Graph.from_blocks(arch.cell.blocks, arch.cell.outputs),)

    def get_features(self, arch: ThesisArch) -> tuple[float, ...]:
        size = arch.size
        return (
            float(size.depth),
            log2(size.width),
            log2(size.get_patch_size(self.task)),
            float(size.stem == "conv"),
            float(arch.cell.combiner == "concat"),
        )

    def compute_cost(self, arch: ThesisArch) -> Cost:
        return compute_network_cost(arch, self.task)

    def to_text(self, arch: ThesisArch) -> str:
        return format_arch(self.canonicalize(arch))

    def from_text(self, text: str) -> ThesisArch:
        return self.canonicalize(parse_arch(text))

    def count_operations(self, arch: ThesisArch) -> OperationCounts:
        """Return exact MACs and parameters, with estimated layer and activation counts."""
        cost = self.compute_cost(arch)
        size = arch.size
        operation_count = sum(branch.operation != "skip" for branch in arch.cell.branches)
        layer_count = size.depth * (4 + operation_count)
        return OperationCounts(
            layer_count=layer_count,
            matmul_macs=cost.macs,
            activation_count=4 * layer_count * size.width * prod(size.get_grid_size(self.task)),
            parameter_count=cost.params,
        )

    def get_baseline_families(self) -> Sequence[Sequence[ThesisArch]]:
        sizes = sorted(
            self.sizes, key=lambda size: self.compute_cost(ThesisArch(DEFAULT_CELL, size)).macs
        )
        return [
            [self.canonicalize(ThesisArch(cell, size)) for size in sizes] for cell in BASELINE_CELLS
        ]

    def get_warm_start(self) -> Genome:
        return (*WARM_START, 0)[: len(self.genes)]

    def restrict_macs(self, min_macs: float, max_macs: float) -> Self:
        """Keep the sizes at which the default baseline has `min_macs` to `max_macs`."""
        sizes = tuple(
            baseline.size
            for baseline in self.get_baseline_families()[0]
            if min_macs <= self.compute_cost(baseline).macs <= max_macs
        )
        return replace(self, sizes=sizes)

    def resize(self, arch: ThesisArch, size: str) -> ThesisArch:
        return self.canonicalize(ThesisArch(_get_stackable_cell(arch), parse_size(size)))

    def depends_on_input(self, arch: ThesisArch) -> bool:
        return any(branch.operation not in TOKENWISE_OPERATIONS for branch in arch.cell.branches)

    def resolve_defaults(self, arch: ThesisArch) -> ThesisArch:
        size = replace(arch.size, patch_size=arch.size.get_patch_size(self.task))
        return replace(arch, size=size)

    def get_summary(self, arch: ThesisArch) -> Sequence[LayerSummary]:
        return summarize_network(arch, self.task)

    def get_design_choices(self, arch: ThesisArch) -> set[str]:
        choices = {f"uses {branch.operation}" for branch in arch.cell.branches}
        choices.add(f"has patch size {arch.size.get_patch_size(self.task)}")
        if 0 in arch.cell.inputs:
            choices.add("reads the output of cell i-2")
        if arch.size.stem == "conv":
            choices.add("has a convolutional stem")
        return choices

    def _canonicalize_size(self, size: NetworkSize) -> NetworkSize:
        """Check the patch count of `size`, and clear a patch size that equals the default."""
        patch_count = prod(size.get_grid_size(self.task))
        if patch_count > MAX_PATCHES:
            raise UsageError(
                f"Patch size {size.get_patch_size(self.task)} gives {patch_count:,} patches per "
                f"image and the limit is {MAX_PATCHES:,}; use a smaller size (--size) or a larger "
                "patch size."
            )
        is_default = size.patch_size == get_default_patch_size(self.task)
        return replace(size, patch_size=None) if is_default else size


def _get_stackable_cell(arch: ThesisArch) -> Cell:
    """Return the cell of `arch` in a form that keeps all cells active at any depth.

    At depth 1, the canonical form of a cell with one input reads state 0. In a deeper network that
    would bypass every second cell, so the result reads state 1 instead.
    """
    cell = arch.cell
    if arch.size.depth > 1 or cell.inputs != (0,):
        return cell
    blocks = (
        [Branch(operation, 1 if source == 0 else source) for operation, source in block]
        for block in cell.blocks
    )
    return replace(cell, blocks=tuple((left, right) for left, right in blocks))
