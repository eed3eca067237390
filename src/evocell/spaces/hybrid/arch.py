"""Hybrid architectures as immutable values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from evocell.core.types import Task
from evocell.spaces.blocks import Branch


class EntrySpec(NamedTuple):
    """The first layers of a stage: a convolution, then max pooling if `pool_size` is above 1."""

    kernel_size: int
    stride: int
    pool_size: int


# Similar operations are adjacent, because mutation moves a gene to a nearby value.
OPERATIONS = (
    *("conv3", "basic", "inverted", "sep3", "sep5", "light3"),
    *("ffn1", "ffn2", "ffn4", "attn"),
)
ENTRIES = {
    "keep": EntrySpec(kernel_size=3, stride=1, pool_size=1),
    "max": EntrySpec(kernel_size=3, stride=1, pool_size=2),
    "conv": EntrySpec(kernel_size=3, stride=2, pool_size=1),
    **{
        f"patch{patch_size}": EntrySpec(kernel_size=patch_size, stride=patch_size, pool_size=1)
        for patch_size in (2, 4, 8, 16)
    },
}
INVERTED_EXPANSION_RATIO = 2
_TARGET_HEAD_WIDTH = 32

Block = tuple[Branch, ...]
# The rows and columns of an image or a feature map.
GridSize = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Stage:
    """An `entry` that outputs `width` channels, followed by `depth` copies of the cell `blocks`.

    State 0 is the cell's input. Block b adds its one or two branches to state b to give state
    b + 1, so every cell has an identity residual path.
    """

    entry: str
    width: int
    blocks: tuple[Block, ...] = ()
    depth: int = 1

    @property
    def operations(self) -> list[str]:
        """The operation of every branch of the cell, in execution order."""
        return [branch.operation for block in self.blocks for branch in block]


@dataclass(frozen=True, slots=True)
class HybridArch:
    """A sequence of stages, of which the first is the stem.

    The network first downsamples the image to `input_percent` percent of its height and width.
    """

    stages: tuple[Stage, ...]
    input_percent: int = 100

    def get_input_size(self, task: Task) -> GridSize:
        """Return the height and width to which the network downsamples the images of `task`."""
        height = max(1, task.height * self.input_percent // 100)
        width = max(1, task.width * self.input_percent // 100)
        return height, width

    def iterate_stages(self, task: Task) -> Iterator[tuple[Stage, GridSize]]:
        """Yield each stage with its feature map size on `task`. Partial windows are padded."""
        row_count, column_count = self.get_input_size(task)
        for stage in self.stages:
            _, stride, pool_size = ENTRIES[stage.entry]
            reduction = stride * pool_size
            row_count = (row_count + reduction - 1) // reduction
            column_count = (column_count + reduction - 1) // reduction
            yield stage, (row_count, column_count)


def canonicalize_stage(stage: Stage) -> Stage:
    """Remove the empty blocks of `stage` and sort the branches of the others."""
    new_state_indices = [0]
    blocks: list[Block] = []
    for block in stage.blocks:
        if block:
            branches = (Branch(operation, new_state_indices[source]) for operation, source in block)
            blocks.append(tuple(sorted(branches)))
        new_state_indices.append(len(blocks))
    return replace(stage, blocks=tuple(blocks), depth=stage.depth if blocks else 1)


def get_head_count(width: int) -> int:
    """Return the largest divisor of `width` that gives heads of 32 or more channels, or else 1."""
    max_head_count = max(1, width // _TARGET_HEAD_WIDTH)
    return next(count for count in range(max_head_count, 0, -1) if width % count == 0)
