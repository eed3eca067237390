"""DARTS architectures as immutable values, and the shapes of their layers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from evocell.core.types import Task
from evocell.spaces.darts.cell import BLOCK_COUNT, Cell, Genotype

Stem = Literal["cifar", "imagenet"]
_MIN_IMAGENET_STEM_RESOLUTION = 128


@dataclass(frozen=True, slots=True)
class NetworkSize:
    """The options of a network other than its cells.

    Attributes:
        depth: The number of cells.
        width: The number of channels of each block before the first reduction cell.
        stem: "cifar" has stride 1 and "imagenet" has stride 8. With None, it depends on the image
            size.
    """

    depth: int = 20
    width: int = 36
    stem: Stem | None = None

    def get_stem(self, task: Task) -> Stem:
        """Return `stem`, or the default for `task` if it is None."""
        is_large_image = task.height * task.width >= _MIN_IMAGENET_STEM_RESOLUTION**2
        return self.stem or ("imagenet" if is_large_image else "cifar")


class FeatureShape(NamedTuple):
    """The shape of a feature map."""

    channels: int
    height: int
    width: int

    @property
    def area(self) -> int:
        return self.height * self.width

    def downsample(self, channels: int) -> "FeatureShape":
        """Return the output shape of a stride-2 layer with `channels` output channels."""
        return FeatureShape(channels, (self.height + 1) // 2, (self.width + 1) // 2)


class CellSpec(NamedTuple):
    """A cell with the shapes that it has at one index of a network.

    Attributes:
        is_reduction: Whether the branches that read an input have stride 2.
        follows_reduction: Whether the first input must be downsampled to match the second.
        input_shapes: The output shapes of the two preceding cells.
        block_shape: The output shape of each block.
    """

    cell: Cell
    is_reduction: bool
    follows_reduction: bool
    input_shapes: tuple[FeatureShape, FeatureShape]
    block_shape: FeatureShape

    @property
    def output_shape(self) -> FeatureShape:
        channels, height, width = self.block_shape
        return FeatureShape(BLOCK_COUNT * channels, height, width)

    def get_stride(self, source: int) -> int:
        """Return the stride of a branch that reads the state `source`."""
        return 2 if self.is_reduction and source < 2 else 1


@dataclass(frozen=True, slots=True)
class DartsArch:
    """A stem, `size.depth` cells of `genotype`, global average pooling and a linear head."""

    genotype: Genotype
    size: NetworkSize = NetworkSize()

    def list_stem_shapes(self, task: Task) -> list[FeatureShape]:
        """Return the output shape of each 3x3 convolution of the stem on `task`."""
        width = self.size.width
        if self.size.get_stem(task) == "cifar":
            return [FeatureShape(3 * width, task.height, task.width)]
        first = FeatureShape(task.channels, task.height, task.width).downsample(width // 2)
        second = first.downsample(width)
        return [first, second, second.downsample(width)]

    def iterate_cells(self, task: Task) -> Iterator[CellSpec]:
        """Yield each cell with its shapes on `task`.

        The reduction cells, at one third and two thirds of the depth, halve the resolution and
        double the channels.
        """
        stem_shapes = self.list_stem_shapes(task)
        depth = self.size.depth
        last_shape = stem_shapes[-1]
        follows_reduction = len(stem_shapes) > 1
        input_shapes = (stem_shapes[-2] if follows_reduction else last_shape, last_shape)
        block_shape = FeatureShape(self.size.width, last_shape.height, last_shape.width)
        for index in range(depth):
            is_reduction = index in (depth // 3, 2 * depth // 3)
            if is_reduction:
                block_shape = block_shape.downsample(2 * block_shape.channels)
            spec = CellSpec(
                cell=self.genotype.reduce if is_reduction else self.genotype.normal,
                is_reduction=is_reduction,
                follows_reduction=follows_reduction,
                input_shapes=input_shapes,
                block_shape=block_shape,
            )
            yield spec
            input_shapes = (input_shapes[1], spec.output_shape)
            follows_reduction = is_reduction
