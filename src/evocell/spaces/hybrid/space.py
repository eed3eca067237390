"""The `hybrid` space: the input size, and the entry, width, depth and cell of each stage."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log2, prod
from typing import ClassVar, Self

import numpy as np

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
from evocell.spaces.hybrid.arch import ENTRIES, OPERATIONS, HybridArch, Stage, canonicalize_stage
from evocell.spaces.hybrid.baselines import BASELINE_FAMILIES, list_baselines, narrow_to_macs
from evocell.spaces.hybrid.cost import count_network_operations
from evocell.spaces.hybrid.genome import (
    GENES,
    MAX_BLOCKS,
    MAX_SEARCH_STAGES,
    decode_genome,
    encode_arch,
)
from evocell.spaces.hybrid.sampling import sample_full_width_arch
from evocell.spaces.hybrid.summary import build_cell_graph, summarize_network
from evocell.spaces.hybrid.text import format_arch, is_hybrid_text, parse_arch
from evocell.spaces.thesis.arch import get_default_patch_size

# The memory of attention is quadratic in the token count.
MAX_ATTENTION_TOKENS = 1024
_MAX_SEARCH_ATTENTION_TOKENS = 256
# `get_features` counts the operations of each group together.
_OPERATION_GROUPS = (
    ("conv3", "basic"),
    ("inverted", "sep3", "sep5", "light3"),
    ("ffn1", "ffn2", "ffn4"),
    ("attn",),
)


@dataclass(frozen=True)
class HybridSpace(BuiltInImageSpace[HybridArch]):
    """Hybrid networks for `task`, with samples and baselines from `min_macs` to `max_macs`.

    A genome that would exceed `max_macs` decodes to a narrower network.
    """

    name: ClassVar[str] = "hybrid"
    # The scalar features already summarize the cells; counts from five graphs would dominate them.
    surrogate_encoding: ClassVar[str] = "cost"
    genes: ClassVar[tuple[int, ...]] = GENES
    grammar: ClassVar[Grammar] = Grammar(
        inputs=("input",),
        operations=OPERATIONS,
        max_nodes=2 + 3 * MAX_BLOCKS,
        max_edges=1 + 5 * MAX_BLOCKS,
        max_paths=3**MAX_BLOCKS,
        max_path_operations=MAX_BLOCKS,
    )
    task: Task = Task()  # noqa: RUF009
    min_macs: float = 2e3
    max_macs: float = 4e9

    @classmethod
    def create(cls, task: Task, sizes: Sequence[str] = (), combiner: Combiner = "add") -> Self:
        return cls(task)

    @classmethod
    def matches_text(cls, text: str) -> bool:
        return is_hybrid_text(text)

    def sample(self, rng: np.random.Generator) -> HybridArch:
        """Draw a random architecture with `rng` and narrow it to a log-uniform MAC target."""
        arch = self._apply_search_limits(sample_full_width_arch(self.task, rng))
        target_macs = np.exp(rng.uniform(*np.log([self.min_macs, self.max_macs])))
        return narrow_to_macs(arch, self.task, target_macs)

    def from_genome(self, genome: Genome) -> HybridArch:
        arch = self._apply_search_limits(decode_genome(genome))
        if self.compute_cost(arch).macs > self.max_macs:
            return narrow_to_macs(arch, self.task, self.max_macs)
        return arch

    def to_genome(self, arch: HybridArch) -> Genome:
        return encode_arch(arch)

    def canonicalize(self, arch: HybridArch) -> HybridArch:
        return replace(arch, stages=tuple(map(canonicalize_stage, arch.stages)))

    def get_graphs(self, arch: HybridArch) -> tuple[Graph, ...]:
        """Return the cells of `arch`, starting with the last stage and padded with empty cells."""
        cells = [stage.blocks for stage in reversed(arch.stages)] + [()] * MAX_SEARCH_STAGES
        return tuple(map(build_cell_graph, cells[:MAX_SEARCH_STAGES]))

    def get_features(self, arch: HybridArch) -> tuple[float, ...]:
        counts = self.count_operations(arch)
        token_counts = [prod(grid_size) for _, grid_size in arch.iterate_stages(self.task)]
        widths = [stage.width for stage in arch.stages]
        entries = [ENTRIES[stage.entry] for stage in arch.stages]
        operations = [name for stage in arch.stages for name in stage.operations * stage.depth]
        pooling_stage_count = sum(entry.pool_size > 1 for entry in entries)
        patch_stage_count = sum(entry.kernel_size == entry.stride for entry in entries)
        return (
            log2(arch.input_percent),
            log2(token_counts[0]),
            log2(token_counts[-1]),
            log2(widths[0]),
            log2(widths[len(widths) // 2]),
            log2(widths[-1]),
            log2(counts.layer_count),
            log2(counts.activation_count),
            log2(1 + len(operations)),
            float(len(arch.stages)),
            float(pooling_stage_count),
            float(patch_stage_count),
            log2(entries[0].stride),
            counts.dense_macs / counts.macs,
            counts.strided_macs / counts.macs,
            counts.matmul_macs / counts.macs,
            log2(min(widths)),
            *(sum(map(operations.count, group)) ** 0.5 for group in _OPERATION_GROUPS),
        )

    def count_operations(self, arch: HybridArch) -> OperationCounts:
        return count_network_operations(arch, self.task)

    def compute_cost(self, arch: HybridArch) -> Cost:
        return self.count_operations(arch).cost

    def to_text(self, arch: HybridArch) -> str:
        return format_arch(self.canonicalize(arch))

    def from_text(self, text: str) -> HybridArch:
        arch = self.canonicalize(parse_arch(text))
        for index, (stage, grid_size) in enumerate(arch.iterate_stages(self.task)):
            if "attn" in stage.operations and prod(grid_size) > MAX_ATTENTION_TOKENS:
                raise UsageError(
                    f"Stage {index} applies attn to {prod(grid_size):,} tokens and the limit is "
                    f"{MAX_ATTENTION_TOKENS:,}; use a smaller size (--size), or pool before attn."
                )
        return arch

    def get_baseline_families(self) -> Sequence[Sequence[HybridArch]]:
        families = (
            list_baselines(family, self.task, min_macs=self.min_macs, max_macs=self.max_macs)
            for family in BASELINE_FAMILIES
        )
        return [list(map(self._apply_search_limits, baselines)) for baselines in families]

    def get_warm_start(self) -> Genome:
        """Return the genome of a ViT with the depth, width and patch size of NSGA-ViT's."""
        stage = Stage(
            entry=f"patch{get_default_patch_size(self.task)}",
            width=256,
            blocks=((Branch("attn", 0),), (Branch("ffn4", 1),)),
            depth=3,
        )
        return self.to_genome(HybridArch((stage,)))

    def restrict_macs(self, min_macs: float, max_macs: float) -> Self:
        return replace(self, min_macs=min_macs, max_macs=max_macs)

    def get_summary(self, arch: HybridArch) -> Sequence[LayerSummary]:
        return summarize_network(arch, self.task)

    def get_design_choices(self, arch: HybridArch) -> set[str]:
        stem, *later_stages = arch.stages
        choices = {
            *(f"uses {operation}" for stage in arch.stages for operation in stage.operations),
            *(f"starts a later stage with {stage.entry}" for stage in later_stages),
            f"starts with {stem.entry}",
            f"has {len(arch.stages)} stages" if later_stages else "has 1 stage",
        }
        if arch.input_percent < 100:
            choices.add("downsamples the image")
        return choices

    def _apply_search_limits(self, arch: HybridArch) -> HybridArch:
        """Canonicalize `arch` after removing attention from stages with too many tokens."""
        stages = []
        for stage, grid_size in arch.iterate_stages(self.task):
            if prod(grid_size) > _MAX_SEARCH_ATTENTION_TOKENS:
                blocks = tuple(
                    tuple(branch for branch in block if branch.operation != "attn")
                    for block in stage.blocks
                )
                stage = replace(stage, blocks=blocks)
            stages.append(canonicalize_stage(stage))
        return HybridArch(tuple(stages), arch.input_percent)
