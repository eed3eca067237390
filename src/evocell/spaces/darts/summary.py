"""The layer summary of a DARTS network."""

from evocell.core.types import Task
from evocell.spaces.base import Graph, LayerSummary
from evocell.spaces.blocks import format_block_expression
from evocell.spaces.darts.arch import DartsArch
from evocell.spaces.darts.cell import BLOCK_STATES, Cell
from evocell.spaces.darts.text import abbreviate_operations


def summarize_network(arch: DartsArch, task: Task) -> list[LayerSummary]:
    """Describe the input, stem, distinct cells and head of `arch` on `task`."""
    size = arch.size
    normal, reduce = arch.genotype
    reduction_text = "halve the resolution and double the width"
    if normal == reduce:
        cells = [_summarize_cell("cell", f"x {size.depth}, of which 2 {reduction_text}", normal)]
    else:
        cells = [
            _summarize_cell("normal", f"x {size.depth - 2}", normal),
            _summarize_cell("reduction", f"x 2, which {reduction_text}", reduce),
        ]
    channels, height, width = arch.list_stem_shapes(task)[-1]
    feature_count = list(arch.iterate_cells(task))[-1].output_shape.channels
    return [
        LayerSummary("image", f"{task.channels} x {task.height} x {task.width}"),
        LayerSummary("stem", f"{size.get_stem(task)}, to {height} x {width} of width {channels}"),
        *cells,
        LayerSummary("head", f"linear on the mean, {feature_count} to {task.class_count} classes"),
    ]


def _summarize_cell(name: str, text: str, cell: Cell) -> LayerSummary:
    blocks = abbreviate_operations(cell)
    lines = [
        f"s{state} = {format_block_expression(block)}"
        for state, block in enumerate(blocks, start=2)
    ]
    lines.append("out = concat(s2, s3, s4, s5)")
    return LayerSummary(name, text, graph=Graph.from_blocks(blocks, BLOCK_STATES), lines=lines)
