"""The structure of a backbone as plain values, from which sub-networks are counted and built.

A layout is a stem and a sequence of layers. Each layer accepts some of these edits: `KEEP`, `SKIP`,
a fraction of its inner width, or one of NSGA-ViT's operations in its place.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

KEEP = "keep"
SKIP = "skip"
WIDTH_FRACTIONS = {"75%": 0.75, "50%": 0.5, "25%": 0.25}
# The thesis's other operations are the layer itself, no cheaper, or have no linear output to fit.
REPLACEMENTS = ("conv1", "conv3", "sep3", "sep5", "sep7", "sep9", "sep11")
EDITS = (KEEP, *WIDTH_FRACTIONS, SKIP, *REPLACEMENTS)

# Vector instructions process this many channels at once.
_CHANNEL_MULTIPLE = 8


class Convolution(NamedTuple):
    """A convolution with "same" padding, then an optional batch norm and activation.

    Attributes:
        source: The module's name in the backbone's state dict.
        norm_source: Likewise for the batch norm, if there is one.
        activation: The name of a class in `torch.nn`.
    """

    source: str
    in_channels: int
    out_channels: int
    kernel_size: int
    stride: int
    is_depthwise: bool
    has_bias: bool
    norm_source: str | None = None
    norm_epsilon: float = 1e-5
    activation: str | None = None


class SqueezeExcitation(NamedTuple):
    """A channel gate (Hu et al., 2018). `activation` and `gate` name classes in `torch.nn`."""

    source: str
    channels: int
    reduced_channels: int
    activation: str
    gate: str


type Unit = Convolution | SqueezeExcitation


@dataclass(frozen=True)
class ConvolutionBlock:
    """A sequence of `units`. With `is_pooled`, it starts with global average pooling."""

    units: tuple[Unit, ...]
    is_residual: bool = False
    is_pooled: bool = False

    @cached_property
    def expansion_index(self) -> int | None:
        """The index of the unit that computes the inner channels, if the block has any."""
        dense_indices = [
            index
            for index, unit in enumerate(self.units)
            if isinstance(unit, Convolution) and not unit.is_depthwise
        ]
        is_bottleneck = len(dense_indices) == 2 and dense_indices[1] == len(self.units) - 1
        return dense_indices[0] if is_bottleneck else None

    @property
    def out_channels(self) -> int:
        return _get_out_channels(self.units[-1])

    def narrow(self, edit: str) -> "ConvolutionBlock":
        """Return the block with the inner width of `edit`, or itself for any other edit."""
        if edit not in WIDTH_FRACTIONS or (start := self.expansion_index) is None:
            return self
        width = scale_width(_get_out_channels(self.units[start]), edit)
        units = list(self.units)
        for index, unit in enumerate(self.units[start:], start):
            if isinstance(unit, SqueezeExcitation):
                units[index] = unit._replace(channels=width)
            else:
                units[index] = unit._replace(
                    in_channels=unit.in_channels if index == start else width,
                    out_channels=unit.out_channels if index == len(units) - 1 else width,
                )
        return ConvolutionBlock(tuple(units), self.is_residual)


@dataclass(frozen=True)
class _NamedLayout:
    """The layout of the backbone `name`, "ARCHITECTURE.TAG", which identifies it."""

    name: str

    @property
    def architecture(self) -> str:
        return self.name.partition(".")[0]


@dataclass(frozen=True)
class ConvolutionLayout(_NamedLayout):
    """A MobileNet or EfficientNet, whose layers are its blocks."""

    stem: ConvolutionBlock = field(compare=False, repr=False)
    blocks: tuple[ConvolutionBlock, ...] = field(compare=False, repr=False)
    size_multiple = 8

    @property
    def layer_count(self) -> int:
        return len(self.blocks)

    def list_edits(self, index: int) -> tuple[str, ...]:
        block = self.blocks[index]
        widths = () if block.expansion_index is None else tuple(WIDTH_FRACTIONS)
        return (KEEP, *widths, SKIP) if block.is_residual else (KEEP, *widths)

    def get_neck(self, depth: int) -> ConvolutionBlock | None:
        """Return what follows the first `depth` blocks in a network that is truncated there.

        A block's output is a narrow linear bottleneck, and a poor input for a linear head. So the
        network also keeps the next block's expansion, if that block has one.
        """
        if depth == len(self.blocks) or (index := self.blocks[depth].expansion_index) is None:
            return None
        return ConvolutionBlock(self.blocks[depth].units[: index + 1])


@dataclass(frozen=True)
class TransformerLayout(_NamedLayout):
    """A ViT with a class token, whose layers alternate between attention and FFN."""

    patch_size: int = field(compare=False)
    width: int = field(compare=False)
    head_count: int = field(compare=False)
    hidden_width: int = field(compare=False)
    layer_count: int = field(compare=False)
    norm_epsilon: float = field(compare=False)

    @property
    def size_multiple(self) -> int:
        return self.patch_size

    def list_edits(self, index: int) -> tuple[str, ...]:
        # With few heads, two fractions can give one width, of which the first is listed.
        edit_by_width: dict[int, str] = {}
        for edit in (KEEP, *WIDTH_FRACTIONS):
            edit_by_width.setdefault(self.get_inner_width(index, edit), edit)
        return (*edit_by_width.values(), SKIP, *REPLACEMENTS)

    def get_inner_width(self, index: int, edit: str) -> int:
        """Return the total width of the heads, or the hidden width, of layer `index`."""
        if not is_attention(index):
            return scale_width(self.hidden_width, edit)
        head_count = max(1, round(self.head_count * WIDTH_FRACTIONS.get(edit, 1)))
        return head_count * (self.width // self.head_count)


@dataclass(frozen=True)
class OpaqueLayout(_NamedLayout):
    """Any other timm model. Its layers are the stages that timm can return features from.

    Attributes:
        has_fixed_size: Whether the model must be told its input size when it is created.
    """

    layer_count: int = field(compare=False)
    has_fixed_size: bool = field(compare=False)
    size_multiple: int = field(compare=False)

    def list_edits(self, index: int) -> tuple[str, ...]:
        return (KEEP,)


type Layout = ConvolutionLayout | TransformerLayout | OpaqueLayout


def is_attention(index: int) -> bool:
    """Return whether layer `index` of a `TransformerLayout` is attention, and not an FFN."""
    return index % 2 == 0


def scale_width(width: int, edit: str) -> int:
    """Return the inner width that `edit` leaves of `width`."""
    if edit not in WIDTH_FRACTIONS:
        return width
    group_count = round(width * WIDTH_FRACTIONS[edit] / _CHANNEL_MULTIPLE)
    return min(width, max(1, group_count) * _CHANNEL_MULTIPLE)


def _get_out_channels(unit: Unit) -> int:
    return unit.out_channels if isinstance(unit, Convolution) else unit.channels
