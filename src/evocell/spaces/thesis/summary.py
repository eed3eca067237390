"""The layer summary of a thesis network, with a text diagram of its cell."""

from evocell.core.types import Task
from evocell.spaces.base import Graph, LayerSummary
from evocell.spaces.blocks import format_block_expression
from evocell.spaces.thesis.arch import ThesisArch
from evocell.spaces.thesis.cell import Cell

_COLUMN_WIDTH = 3


def summarize_network(arch: ThesisArch, task: Task) -> list[LayerSummary]:
    """Describe the input, stem, cell and head of `arch` on `task`."""
    cell = arch.cell
    size = arch.size
    row_count, column_count = size.get_grid_size(task)
    tokens = f"{row_count} x {column_count} tokens and a class token"
    return [
        LayerSummary("image", f"{task.channels} x {task.height} x {task.width}"),
        LayerSummary("stem", f"{size.stem}, to {tokens}, width {size.width}"),
        LayerSummary(
            "cell",
            f"x {size.depth}; s0 and s1 are the outputs of cells i-2 and i-1",
            graph=Graph.from_blocks(cell.blocks, cell.outputs),
            lines=_draw_cell(cell),
        ),
        LayerSummary(
            "head", f"linear on the class token, {arch.widths[-1]} to {task.class_count} classes"
        ),
    ]


def _draw_cell(cell: Cell) -> list[str]:
    """Draw `cell` with a column per state and a row per block; a dot marks a state that is read."""
    sources_by_row = [{branch.source for branch in block} for block in cell.blocks]
    sources_by_row.append(set(cell.outputs))
    labels = [
        f"s{state} = {format_block_expression(block)}"
        for state, block in enumerate(cell.blocks, start=2)
    ]
    outputs = ", ".join(f"s{state}" for state in cell.outputs)
    labels.append(
        f"out = {cell.combiner}({outputs})" if len(cell.outputs) > 1 else f"out = {outputs}"
    )

    input_names = (f"s{state}" if state in cell.inputs else "" for state in (0, 1))
    lines = ["".join(name.ljust(_COLUMN_WIDTH) for name in input_names).rstrip()]
    diagram_width = _COLUMN_WIDTH * (len(sources_by_row) + 2)
    for row, (sources, label) in enumerate(zip(sources_by_row, labels, strict=True)):
        later_sources = set().union(*sources_by_row[row + 1 :])
        diagram = ""
        for state in range(row + 2):
            fill = "─" if state >= min(sources) else " "
            if state in sources:
                symbol = "●"
            elif state in later_sources:
                symbol = "│"
            else:
                symbol = fill
            diagram += symbol.ljust(_COLUMN_WIDTH, fill)
        diagram += "┐" if row < len(cell.blocks) else "▶"
        lines.append(diagram.ljust(diagram_width) + label)
    return lines
