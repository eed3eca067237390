"""`PretrainedSpace`: the sub-networks of a set of backbones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import log2, prod, sqrt
from typing import ClassVar, Self

import numpy as np

from evocell.backbones.catalog import CURATED_BACKBONES
from evocell.core.errors import UsageError
from evocell.core.types import Cost, Task
from evocell.core.units import MAX_RESOLUTION
from evocell.spaces.base import (
    BuiltInImageSpace,
    Genome,
    Grammar,
    Graph,
    LayerSummary,
    OperationCounts,
)
from evocell.spaces.blocks import Combiner
from evocell.spaces.pretrained.arch import PretrainedArch, get_layout
from evocell.spaces.pretrained.cost import count_features, count_network_operations
from evocell.spaces.pretrained.layout import (
    KEEP,
    REPLACEMENTS,
    SKIP,
    WIDTH_FRACTIONS,
    Layout,
    OpaqueLayout,
    TransformerLayout,
)
from evocell.spaces.pretrained.summary import (
    CELL_LAYER_COUNT,
    GRAPH_OPERATIONS,
    build_cell_graphs,
    list_design_choices,
    summarize_network,
)
from evocell.spaces.pretrained.text import check_size, format_arch, is_pretrained_text, parse_arch

# Smaller images may be enlarged up to the resolution at which the backbones were trained.
PRETRAINING_RESOLUTION = 224
_RESOLUTIONS = (24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 288, 352, 448)
_MIN_TOKENS_PER_SIDE = 3
# Images up to this aspect ratio are resized to a square, which can be rotated.
_MAX_SQUARE_ASPECT_RATIO = 1.6
# The genes before those of the layers: backbone, resolution, depth and token pooling.
_GLOBAL_GENE_COUNT = 4
# The values of a layer's gene. The upper half selects a replacement where there are any.
_EDIT_VALUES = (KEEP, KEEP, *WIDTH_FRACTIONS, SKIP, SKIP, *REPLACEMENTS)
# Most edits are harmful, so a random architecture has few.
_MAX_SAMPLED_EDIT_RATE = 0.4


@dataclass(frozen=True)
class PretrainedSpace(BuiltInImageSpace[PretrainedArch]):
    """Sub-networks of `backbone_names`. The text of any other backbone is also accepted.

    Attributes:
        task: Its aspect ratio is that of every candidate, each of which has its own size.
        has_fixed_size: Whether every candidate has the size of `task`.
    """

    name: ClassVar[str] = "pretrained"
    surrogate_encoding: ClassVar[str] = "cost"
    grammar: ClassVar[Grammar] = Grammar(
        inputs=("input",),
        operations=GRAPH_OPERATIONS,
        max_nodes=CELL_LAYER_COUNT + 3,
        max_edges=CELL_LAYER_COUNT + 2,
        max_paths=1,
        max_path_operations=CELL_LAYER_COUNT + 1,
        identity=SKIP,
    )
    task: Task = Task()  # noqa: RUF009
    backbone_names: tuple[str, ...] = tuple(CURATED_BACKBONES)
    has_fixed_size: bool = False

    @classmethod
    def create(cls, task: Task, sizes: Sequence[str] = (), combiner: Combiner = "add") -> Self:
        return cls(task)

    @classmethod
    def matches_text(cls, text: str) -> bool:
        return is_pretrained_text(text)

    @cached_property
    def layouts(self) -> tuple[Layout, ...]:
        """The backbones that accept an input size of this space."""
        layouts = tuple(map(get_layout, self.backbone_names))
        if usable := tuple(layout for layout in layouts if self.list_sizes(layout)):
            return usable
        raise UsageError(
            f"No backbone accepts {self.task.height}x{self.task.width} pixels; choose another "
            "size (--size) or backbone (--backbone)."
        )

    @cached_property
    def genes(self) -> tuple[int, ...]:
        layer_count = max(layout.layer_count for layout in self.layouts)
        # A gene needs two values for mutation. The lower half of the pooling gene means none.
        return (
            max(2, len(self.layouts)),
            len(_RESOLUTIONS),
            max(2, layer_count),
            2 * layer_count,
            *[len(_EDIT_VALUES)] * layer_count,
        )

    def list_sizes(self, layout: Layout) -> Sequence[tuple[int, int]]:
        """Return the input sizes of the candidates of `layout`, smallest first."""
        if layout not in self._sizes_by_layout:
            sizes = dict.fromkeys(self._get_size(layout, side) for side in _RESOLUTIONS)
            self._sizes_by_layout[layout] = [size for size in sizes if self._accepts(layout, size)]
        return self._sizes_by_layout[layout]

    def list_whole_networks(self, layout: Layout) -> list[PretrainedArch]:
        """Return the unedited backbone at each of its sizes, smallest first."""
        edits = (KEEP,) * layout.layer_count
        return [PretrainedArch(layout, size, edits) for size in self.list_sizes(layout)]

    def sample(self, rng: np.random.Generator) -> PretrainedArch:
        genome = rng.integers(self.genes)
        edit_genes = genome[_GLOBAL_GENE_COUNT:]
        edit_genes *= rng.random(len(edit_genes)) < rng.uniform(0, _MAX_SAMPLED_EDIT_RATE)
        return self.from_genome(tuple(genome.tolist()))

    def from_genome(self, genome: Genome) -> PretrainedArch:
        backbone_gene, size_gene, depth_gene, pool_gene, *edit_genes = genome
        layout = self.layouts[min(backbone_gene, len(self.layouts) - 1)]
        sizes = self.list_sizes(layout)
        depth = 1 + depth_gene * layout.layer_count // self.genes[2]
        edits = tuple(
            _decode_edit(layout.list_edits(index), gene)
            for index, gene in enumerate(edit_genes[:depth])
        )
        pool_index = self.genes[3] - pool_gene
        arch = PretrainedArch(
            layout,
            size=sizes[size_gene * len(sizes) // self.genes[1]],
            edits=edits,
            pool_index=pool_index if isinstance(layout, TransformerLayout) else None,
        )
        return arch.truncate(depth)

    def to_genome(self, arch: PretrainedArch) -> Genome:
        sizes = self.list_sizes(arch.layout)
        edit_genes = [_EDIT_VALUES.index(edit) for edit in arch.edits]
        padding = [0] * (len(self.genes) - _GLOBAL_GENE_COUNT - arch.depth)
        return (
            self.layouts.index(arch.layout),
            -(-sizes.index(arch.size) * self.genes[1] // len(sizes)),
            -(-(arch.depth - 1) * self.genes[2] // arch.layout.layer_count),
            0 if arch.pool_index is None else self.genes[3] - arch.pool_index,
            *edit_genes,
            *padding,
        )

    def canonicalize(self, arch: PretrainedArch) -> PretrainedArch:
        return arch.truncate(arch.depth)

    def get_graphs(self, arch: PretrainedArch) -> tuple[Graph, ...]:
        return build_cell_graphs(arch)

    def get_features(self, arch: PretrainedArch) -> tuple[float, ...]:
        unedited = replace(arch, edits=(KEEP,) * arch.depth, pool_index=None)
        removed_fractions = np.array([_get_removed_fraction(edit) for edit in arch.edits])
        thirds = np.array_split(removed_fractions, 3)
        return (
            *(float(layout == arch.layout) for layout in self.layouts),
            log2(prod(arch.size)) / 2,
            arch.depth_fraction,
            log2(count_features(arch, self.task.channels)),
            log2(self.compute_cost(arch).macs / self.compute_cost(unedited).macs),
            *(float(third.sum()) for third in thirds),
            float(arch.edits.count(SKIP)),
            float(sum(edit in REPLACEMENTS for edit in arch.edits)),
            0.0 if arch.pool_index is None else 1 - arch.pool_index / arch.depth,
        )

    def count_operations(self, arch: PretrainedArch) -> OperationCounts:
        return count_network_operations(arch, self.task.channels, self.task.class_count)

    def compute_cost(self, arch: PretrainedArch) -> Cost:
        return self.count_operations(arch).cost

    def to_text(self, arch: PretrainedArch) -> str:
        return format_arch(arch)

    def from_text(self, text: str) -> PretrainedArch:
        return parse_arch(text, default_size=(self.task.height, self.task.width))

    def get_input_task(self, arch: PretrainedArch) -> Task:
        return replace(self.task, height=arch.size[0], width=arch.size[1])

    def with_input_size(self, arch: PretrainedArch, size: tuple[int, int]) -> PretrainedArch:
        check_size(arch.layout, size)
        return replace(arch, size=size)

    def get_baseline_families(self) -> Sequence[Sequence[PretrainedArch]]:
        """Return each whole backbone at every size."""
        return [self.list_whole_networks(layout) for layout in self.layouts]

    def get_warm_start(self) -> Genome:
        """Return the genome of the last backbone, whole, as NSGA-ViT starts from ViT."""
        return self.to_genome(self.list_whole_networks(self.layouts[-1])[-1])

    def get_summary(self, arch: PretrainedArch) -> Sequence[LayerSummary]:
        return summarize_network(arch, self.task.channels, self.task.class_count)

    def get_design_choices(self, arch: PretrainedArch) -> set[str]:
        return list_design_choices(arch)

    @cached_property
    def _sizes_by_layout(self) -> dict[Layout, list[tuple[int, int]]]:
        return {}

    def _get_size(self, layout: Layout, resolution: int) -> tuple[int, int]:
        """Return the size of about `resolution` squared pixels with the task's aspect ratio."""
        height, width = self.task.height, self.task.width
        if self.has_fixed_size:
            return height, width
        max_resolution = max(PRETRAINING_RESOLUTION, sqrt(height * width))
        resolution = max(side for side in _RESOLUTIONS if side <= min(resolution, max_resolution))
        multiple = layout.size_multiple
        if isinstance(layout, TransformerLayout):
            resolution = max(resolution, _MIN_TOKENS_PER_SIDE * multiple)
        is_square = max(height, width) <= _MAX_SQUARE_ASPECT_RATIO * min(height, width)
        stretch = 1.0 if is_square else sqrt(height / width)
        row_count, column_count = (
            max(1, min(round(side / multiple), MAX_RESOLUTION // multiple))
            for side in (resolution * stretch, resolution / stretch)
        )
        return row_count * multiple, column_count * multiple

    def _accepts(self, layout: Layout, size: tuple[int, int]) -> bool:
        try:
            check_size(layout, size)
            if isinstance(layout, OpaqueLayout):
                self.count_operations(PretrainedArch(layout, size, (KEEP,) * layout.layer_count))
        except UsageError:
            return False
        return True


def _decode_edit(allowed_edits: Sequence[str], gene: int) -> str:
    """Return the edit of `gene`. A layer that does not accept it is skipped or kept."""
    edit = _EDIT_VALUES[gene]
    if edit in REPLACEMENTS and edit not in allowed_edits:
        edit = SKIP
    return edit if edit in allowed_edits else KEEP


def _get_removed_fraction(edit: str) -> float:
    return 0.0 if edit == KEEP else 1 - WIDTH_FRACTIONS.get(edit, 0)
