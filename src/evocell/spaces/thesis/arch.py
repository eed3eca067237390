"""A thesis architecture: a cell and the size of the network that stacks it."""

from dataclasses import dataclass
from math import ceil
from typing import Literal

from evocell.core.types import Task
from evocell.spaces.thesis.cell import Cell

Stem = Literal["patch", "conv"]


def get_default_patch_size(task: Task) -> int:
    """Return the patch size for the images of `task`: 4 below 64 pixels, 8 below 128, else 16."""
    resolution = (task.height * task.width) ** 0.5
    if resolution < 64:
        return 4
    return 8 if resolution < 128 else 16


@dataclass(frozen=True, slots=True)
class NetworkSize:
    """The options of a network other than its cell.

    Attributes:
        depth: The number of cells.
        width: The number of channels per token.
        stem: "patch" for a linear patch embedding, "conv" for a stack of convolutions.
        patch_size: The stem's total stride. With None, it depends on the image size.
    """

    depth: int = 3
    width: int = 256
    stem: Stem = "patch"
    patch_size: int | None = None

    def get_patch_size(self, task: Task) -> int:
        """Return `patch_size`, or the default for `task` if it is None."""
        return self.patch_size or get_default_patch_size(task)

    def get_grid_size(self, task: Task) -> tuple[int, int]:
        """Return the rows and columns of patches for `task`. Partial patches are padded."""
        patch_size = self.get_patch_size(task)
        return ceil(task.height / patch_size), ceil(task.width / patch_size)

    def list_stem_convolutions(self, task: Task) -> list[tuple[int, int, int]]:
        """Return (in_channels, out_channels, stride) of the `conv` stem's four 3x3 convolutions."""
        # The published width / 8, width / 4 and width / 2 are too few channels in a narrow network.
        hidden_widths = (
            max(16, self.width // 8),
            max(32, self.width // 4),
            max(32, self.width // 2),
        )
        widths = [task.channels, *(min(width, self.width) for width in hidden_widths), self.width]
        strided_count = self.get_patch_size(task).bit_length() - 1
        strided_indices = (0, 2, 3, 1)[:strided_count]
        return [
            (widths[index], widths[index + 1], 2 if index in strided_indices else 1)
            for index in range(4)
        ]


@dataclass(frozen=True, slots=True)
class ThesisArch:
    """A stem, `size.depth` copies of `cell`, and a linear head on the class token."""

    cell: Cell
    size: NetworkSize = NetworkSize()

    @property
    def widths(self) -> tuple[int, ...]:
        """The stem's output width twice, then each cell's. Cell i reads entries i and i + 1."""
        multiplier = len(self.cell.outputs) if self.cell.combiner == "concat" else 1
        return (self.size.width,) * 2 + (self.size.width * multiplier,) * self.size.depth

    @property
    def active_cell_indices(self) -> range:
        """The cells that affect the logits: every second one if the cell reads only state 0."""
        step = 1 if 1 in self.cell.inputs else 2
        return range((self.size.depth - 1) % step, self.size.depth, step)
