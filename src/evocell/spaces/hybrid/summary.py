"""The layer summary of a hybrid network, and its cells as graphs."""

from collections.abc import Sequence

from evocell.core.types import Task
from evocell.spaces.base import Graph, LayerSummary
from evocell.spaces.blocks import format_block_expression
from evocell.spaces.hybrid.arch import ENTRIES, Block, GridSize, HybridArch, Stage


def summarize_network(arch: HybridArch, task: Task) -> list[LayerSummary]:
    """Describe the input, each stage and the head of `arch` on `task`."""
    image_text = f"{task.channels} x {task.height} x {task.width}"
    if arch.input_percent < 100:
        height, width = arch.get_input_size(task)
        image_text += f", downsampled to {height} x {width}"
    stages = [
        _summarize_stage(f"stage {index}", stage, grid_size)
        for index, (stage, grid_size) in enumerate(arch.iterate_stages(task))
    ]
    head_text = f"linear on the mean token, {arch.stages[-1].width} to {task.class_count} classes"
    return [LayerSummary("image", image_text), *stages, LayerSummary("head", head_text)]


def build_cell_graph(blocks: Sequence[Block]) -> Graph:
    """Return the graph of the residual cell `blocks`, whose output is its last state."""
    return Graph.from_blocks(blocks, outputs=[len(blocks)], residual=True)


def _summarize_stage(name: str, stage: Stage, grid_size: GridSize) -> LayerSummary:
    kernel_size, stride, pool_size = ENTRIES[stage.entry]
    text = f"{kernel_size} x {kernel_size} convolution"
    if stride > 1:
        text += f" of stride {stride}"
    if pool_size > 1:
        text += " and max-pooling"
    text += f", to {grid_size[0]} x {grid_size[1]} tokens of width {stage.width}"
    if not stage.blocks:
        return LayerSummary(name, text)
    return LayerSummary(
        name,
        f"{text}; then a cell x {stage.depth}",
        graph=build_cell_graph(stage.blocks),
        lines=[
            f"s{state + 1} = s{state} + {format_block_expression(block)}"
            for state, block in enumerate(stage.blocks)
        ],
    )
