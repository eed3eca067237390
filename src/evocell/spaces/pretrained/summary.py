"""Descriptions of a sub-network for `describe`, the report and the encodings."""

from itertools import pairwise

from evocell.spaces.base import Graph, LayerSummary
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.cost import count_features
from evocell.spaces.pretrained.layout import (
    KEEP,
    REPLACEMENTS,
    SKIP,
    WIDTH_FRACTIONS,
    ConvolutionLayout,
    Layout,
    TransformerLayout,
    is_attention,
)

# Path encodings grow exponentially with a graph's depth, so a network is cut into cells.
CELL_LAYER_COUNT = 4
_CELL_COUNT = 6
_LAYER_TYPES = ("block", "attention", "ffn", "stage")
GRAPH_OPERATIONS = (
    *_LAYER_TYPES,
    *(f"{layer_type} {edit}" for layer_type in _LAYER_TYPES[:3] for edit in WIDTH_FRACTIONS),
    *REPLACEMENTS,
    "pool",
    SKIP,
)


def get_layer_type(layout: Layout, index: int) -> str:
    if isinstance(layout, TransformerLayout):
        return "attention" if is_attention(index) else "ffn"
    return "block" if isinstance(layout, ConvolutionLayout) else "stage"


def build_cell_graphs(arch: PretrainedArch) -> tuple[Graph, ...]:
    """Return a chain for each `CELL_LAYER_COUNT` layers. A residual is a part of its layer."""
    cells: list[list[str]] = [[] for _ in range(_CELL_COUNT)]
    for index, edit in enumerate(arch.edits[: _CELL_COUNT * CELL_LAYER_COUNT]):
        operations = cells[index // CELL_LAYER_COUNT]
        if index == arch.pool_index:
            operations.append("pool")
        layer_type = get_layer_type(arch.layout, index)
        if edit in WIDTH_FRACTIONS:
            operations.append(f"{layer_type} {edit}")
        else:
            operations.append(layer_type if edit == KEEP else edit)
    return tuple(
        Graph.from_edges(
            ["input", *operations, "output"], list(pairwise(range(len(operations) + 2)))
        )
        for operations in cells
    )


def summarize_network(arch: PretrainedArch, channels: int, class_count: int) -> list[LayerSummary]:
    layout = arch.layout
    rows = [
        LayerSummary("input", f"{channels} x {arch.size[0]} x {arch.size[1]}"),
        LayerSummary("backbone", f"{layout.name}: {arch.depth} of {layout.layer_count} layers"),
    ]
    for index, edit in enumerate(arch.edits):
        if index == arch.pool_index:
            rows.append(LayerSummary(f"before {index}", "2x2 average pooling of the tokens"))
        if edit != KEEP:
            name = f"{get_layer_type(layout, index)} {index}"
            rows.append(LayerSummary(name, _describe_edit(edit)))
    feature_count = count_features(arch, channels)
    return [*rows, LayerSummary("head", f"{feature_count} pooled features, {class_count} classes")]


def list_design_choices(arch: PretrainedArch) -> set[str]:
    choices = {f"uses {arch.layout.name.partition('.')[0]}"}
    if arch.depth < arch.layout.layer_count:
        choices.add("is truncated")
    if arch.pool_index is not None:
        choices.add("pools tokens")
    for edit in set(arch.edits) - {KEEP}:
        verb = "narrows" if edit in WIDTH_FRACTIONS else "skips" if edit == SKIP else "replaces"
        choices.add(f"{verb} a layer")
    return choices


def _describe_edit(edit: str) -> str:
    if edit in WIDTH_FRACTIONS:
        return f"narrowed to {edit} of its inner width"
    return "skipped" if edit == SKIP else f"replaced by {edit}"
