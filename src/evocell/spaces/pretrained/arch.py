"""`PretrainedArch`: a sub-network of a backbone."""

from dataclasses import dataclass, replace
from math import prod, sqrt
from typing import Self

from evocell.spaces.pretrained.curated_layouts import read_curated_layouts
from evocell.spaces.pretrained.layout import KEEP, SKIP, Layout, TransformerLayout


@dataclass(frozen=True, slots=True)
class PretrainedArch:
    """The first layers of a backbone, each with an edit, at an input size of its own.

    Attributes:
        layout: The backbone.
        size: The input height and width.
        edits: One of `layout.list_edits` for each layer up to the truncation point.
        pool_index: In a ViT, the layer before which each 2x2 patch tokens are averaged into one.
    """

    layout: Layout
    size: tuple[int, int]
    edits: tuple[str, ...]
    pool_index: int | None = None

    @property
    def depth(self) -> int:
        """The number of layers up to the truncation point, including skipped ones."""
        return len(self.edits)

    @property
    def depth_fraction(self) -> float:
        return self.depth / self.layout.layer_count

    @property
    def resolution(self) -> float:
        """The side of a square with the area of the input."""
        return sqrt(prod(self.size))

    @property
    def is_edited(self) -> bool:
        """Whether it differs from its backbone by more than input size and truncation."""
        return self.pool_index is not None or any(edit != KEEP for edit in self.edits)

    def truncate(self, depth: int) -> Self:
        """Return the canonical network of the first `depth` layers."""
        edits = self.edits[:depth]
        if isinstance(self.layout, TransformerLayout):
            while len(edits) > 1 and edits[-1] == SKIP:
                edits = edits[:-1]
        pool_index = self.pool_index
        # Pooling before a skipped layer is the same as pooling after it.
        while pool_index is not None and edits[pool_index : pool_index + 1] == (SKIP,):
            pool_index += 1
        if pool_index is not None and pool_index >= len(edits):
            pool_index = None
        return replace(self, edits=edits, pool_index=pool_index)


def get_layout(name: str) -> Layout:
    """Return the layout of the backbone `name`. Any but a curated one imports timm, slowly."""
    if layout := read_curated_layouts().get(name):
        return layout
    from evocell.spaces.pretrained.tracing import trace_layout

    return trace_layout(name)
