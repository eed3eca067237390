"""The size space of NATS-Bench (Dong et al., 2021): the widths of five layers of one network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

from evocell.core.errors import UsageError
from evocell.core.types import Cost
from evocell.spaces.base import Genome
from evocell.spaces.genome_space import GenomeSpace
from evocell.spaces.options import OptionSpace

_WIDTHS = (8, 16, 24, 32, 40, 48, 56, 64)
_LAYER_NAMES = ("cell1", "reduction1", "cell2", "reduction2", "cell3")


@dataclass(frozen=True)
class NatsSizeSpace(GenomeSpace, OptionSpace[Genome]):
    """An architecture is its genome, and its text lists the widths, as in "8:8:40:32:40".

    Three cells alternate with two downsampling residual blocks. Costs are for `class_count`
    outputs, at `resolution`.
    """

    name: ClassVar[str] = "nats-size"
    options: ClassVar[Mapping[str, Sequence[int]]] = dict.fromkeys(_LAYER_NAMES, _WIDTHS)
    class_count: int = 10
    resolution: int = 32

    def compute_cost(self, arch: Genome) -> Cost:
        """Count as the benchmark does: with the head's bias as MACs."""
        widths = [_WIDTHS[gene] for gene in arch]
        stem_weights = 9 * 3 * widths[0]
        head_params = (widths[-1] + 1) * self.class_count
        macs = self.resolution**2 * stem_weights + head_params
        params = stem_weights + 2 * (widths[0] + widths[-1]) + head_params
        for index, (input_width, width) in enumerate(pairwise([widths[0], *widths])):
            if index % 2:
                # Two 3x3 convolutions, and a 1x1 shortcut without normalization.
                weight_count = (9 + 1) * input_width * width + 9 * width**2
                norm_count = 2
            else:
                # Five 3x3 convolutions, two of them on the input. The skip connection is a 1x1
                # convolution if it changes the width.
                projection_count = int(input_width != width)
                weight_count = (18 + projection_count) * input_width * width + 27 * width**2
                norm_count = 5 + projection_count
            macs += (self.resolution >> ((index + 1) // 2)) ** 2 * weight_count
            params += weight_count + 2 * width * norm_count
        return Cost(macs, params)

    def to_text(self, arch: Genome) -> str:
        return ":".join(str(_WIDTHS[gene]) for gene in arch)

    def from_text(self, text: str) -> Genome:
        width_texts = list(map(str, _WIDTHS))
        parts = text.strip().split(":")
        if len(parts) != len(_LAYER_NAMES) or not set(parts) <= set(width_texts):
            raise UsageError(
                f"{text[:200]!r} is not in NATS-Bench's size space; use five multiples of 8 up to "
                "64, as in 8:8:40:32:40."
            )
        return tuple(map(width_texts.index, parts))
