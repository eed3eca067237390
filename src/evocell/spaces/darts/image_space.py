"""The `darts` space for searches on images: a cell and a network size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log2
from typing import ClassVar, Self

from evocell.core.types import Cost, Task
from evocell.spaces.base import (
    BuiltInImageSpace,
    Genome,
    Grammar,
    Graph,
    LayerSummary,
    OperationCounts,
    PairingConfig,
)
from evocell.spaces.blocks import Combiner
from evocell.spaces.darts.arch import DartsArch, NetworkSize
from evocell.spaces.darts.cell import PUBLISHED_CELLS, Genotype, list_branches
from evocell.spaces.darts.cost import count_network_operations
from evocell.spaces.darts.space import DartsCellSpace
from evocell.spaces.darts.summary import summarize_network
from evocell.spaces.darts.text import (
    SHORT_NAMES,
    format_arch,
    is_darts_text,
    parse_arch,
    parse_size,
)

_CELL_SPACE = DartsCellSpace(one_cell=True)
_DEFAULT_SIZES = (
    # The ImageNet stem makes a network about 50 times cheaper, so it also serves small images.
    NetworkSize(2, 4, "imagenet"),
    NetworkSize(2, 8, "imagenet"),
    NetworkSize(2, 16, "imagenet"),
    NetworkSize(2, 4),
    NetworkSize(2, 8),
    NetworkSize(3, 8),
    NetworkSize(3, 16),
    NetworkSize(5, 16),
    NetworkSize(8, 16),
    NetworkSize(8, 24),
    NetworkSize(14, 24),
    NetworkSize(14, 36),
    NetworkSize(20, 36),
)


@dataclass(frozen=True)
class DartsImageSpace(BuiltInImageSpace[DartsArch]):
    """DARTS networks for `task` in which, as in CATE, the normal and reduction cells are equal.

    The genome is that of the cell. With several `sizes`, a last gene selects one.
    """

    name: ClassVar[str] = "darts"
    supported_settings: ClassVar[frozenset[str]] = frozenset({"network", "final_network"})
    grammar: ClassVar[Grammar] = _CELL_SPACE.grammar
    pairing: ClassVar[PairingConfig] = _CELL_SPACE.pairing
    task: Task = Task()  # noqa: RUF009
    sizes: tuple[NetworkSize, ...] = _DEFAULT_SIZES

    @classmethod
    def create(cls, task: Task, sizes: Sequence[str] = (), combiner: Combiner = "add") -> Self:
        parsed_sizes = map(parse_size, sizes) if sizes else _DEFAULT_SIZES
        canonical_sizes = (_canonicalize_size(size, task) for size in parsed_sizes)
        return cls(task, tuple(dict.fromkeys(canonical_sizes)))

    @classmethod
    def create_reference(cls) -> DartsCellSpace:
        return DartsCellSpace(depth=20, width=36, one_cell=True)

    @classmethod
    def matches_text(cls, text: str) -> bool:
        return is_darts_text(text)

    @property
    def genes(self) -> tuple[int, ...]:
        return (*_CELL_SPACE.genes, len(self.sizes)) if len(self.sizes) > 1 else _CELL_SPACE.genes

    def from_genome(self, genome: Genome) -> DartsArch:
        genotype = _CELL_SPACE.from_genome(genome[: len(_CELL_SPACE.genes)])
        size_index = genome[-1] if len(self.sizes) > 1 else 0
        return DartsArch(genotype, self.sizes[size_index])

    def to_genome(self, arch: DartsArch) -> Genome:
        cell_genome = _CELL_SPACE.to_genome(arch.genotype)
        return (*cell_genome, self.sizes.index(arch.size))[: len(self.genes)]

    def canonicalize(self, arch: DartsArch) -> DartsArch:
        genotype = _CELL_SPACE.canonicalize(arch.genotype)
        return DartsArch(genotype, _canonicalize_size(arch.size, self.task))

    def get_graphs(self, arch: DartsArch) -> tuple[Graph, ...]:
        return _CELL_SPACE.get_graphs(arch.genotype)

    def get_features(self, arch: DartsArch) -> tuple[float, ...]:
        size = arch.size
        return log2(size.depth), log2(size.width), float(size.get_stem(self.task) == "imagenet")

    def count_operations(self, arch: DartsArch) -> OperationCounts:
        return count_network_operations(arch, self.task)

    def compute_cost(self, arch: DartsArch) -> Cost:
        return self.count_operations(arch).cost

    def to_text(self, arch: DartsArch) -> str:
        return format_arch(self.canonicalize(arch))

    def from_text(self, text: str) -> DartsArch:
        return self.canonicalize(parse_arch(text))

    def get_baseline_families(self) -> Sequence[Sequence[DartsArch]]:
        """Return CATE's two cells at every size, each replaced by the nearest with a genome."""
        families = []
        for cell in PUBLISHED_CELLS.values():
            genotype = _CELL_SPACE.from_genome(_CELL_SPACE.to_genome(Genotype(cell, cell)))
            baselines = (DartsArch(genotype, size) for size in self.sizes)
            families.append(sorted(baselines, key=lambda arch: self.compute_cost(arch).macs))
        return families

    def get_warm_start(self) -> Genome:
        return self.to_genome(self.get_baseline_families()[0][0])

    def restrict_macs(self, min_macs: float, max_macs: float) -> Self:
        """Keep the sizes at which the default baseline has `min_macs` to `max_macs`."""
        sizes = tuple(
            baseline.size
            for baseline in self.get_baseline_families()[0]
            if min_macs <= self.compute_cost(baseline).macs <= max_macs
        )
        return replace(self, sizes=sizes)

    def resize(self, arch: DartsArch, size: str) -> DartsArch:
        return self.canonicalize(replace(arch, size=parse_size(size)))

    def resolve_defaults(self, arch: DartsArch) -> DartsArch:
        return replace(arch, size=replace(arch.size, stem=arch.size.get_stem(self.task)))

    def get_summary(self, arch: DartsArch) -> Sequence[LayerSummary]:
        return summarize_network(arch, self.task)

    def get_design_choices(self, arch: DartsArch) -> set[str]:
        branches = list_branches(arch.genotype.normal)
        choices = {f"uses {SHORT_NAMES[operation]}" for operation, _ in branches}
        if sum(source >= 2 for _, source in branches) >= 3:
            choices.add("has 3 or more edges between blocks")
        if arch.size.get_stem(self.task) == "imagenet":
            choices.add("has the strided stem")
        return choices


def _canonicalize_size(size: NetworkSize, task: Task) -> NetworkSize:
    """Clear the stem of `size` if it equals the default for `task`."""
    default_size = replace(size, stem=None)
    return default_size if default_size.get_stem(task) == size.stem else size
