"""The text form of thesis architectures, `CELL:DEPTH@WIDTH[:OPTION...]`, and the published cells.

CELL is a published name or a list of blocks, such as `attn8.1+skip.1/ffn.2+skip.2`. No character
needs shell quoting.
"""

import re
from dataclasses import replace

from evocell.core.errors import UsageError, make_unknown_name_error
from evocell.spaces.blocks import Combiner, format_blocks, parse_block
from evocell.spaces.thesis.arch import NetworkSize, ThesisArch
from evocell.spaces.thesis.cell import OPERATIONS, Block, Cell, canonicalize_cell

MAX_BLOCKS = 8
MAX_DEPTH = 48
MAX_WIDTH = 2048
_COMBINER_OPTIONS = ("add", "concat")
_STEM_OPTIONS = ("patch", "conv")
_PATCH_OPTIONS = ("p2", "p4", "p8", "p16")
# This parser receives any text that no space matches, so its error also suggests other spaces.
_OTHER_SPACE_EXAMPLES = ("cate-small", "cate-large", "hybrid:STAGES")


def parse_arch(text: str) -> ThesisArch:
    """Parse `text`, ignoring case. The result is not canonicalized."""
    cell_text, _, options_text = text.strip().lower().partition(":")
    if "+" in cell_text:
        cell = parse_cell(cell_text)
    elif cell_text in PUBLISHED_CELLS:
        cell = PUBLISHED_CELLS[cell_text]
    else:
        raise make_unknown_name_error(
            "directory or published cell", cell_text, [*PUBLISHED_CELLS, *_OTHER_SPACE_EXAMPLES]
        )
    options = options_text.split(":") if options_text else []
    size_options = []
    for option in options:
        if option in _COMBINER_OPTIONS:
            cell = replace(cell, combiner="add" if option == "add" else "concat")
        else:
            size_options.append(option)
    size = parse_size(":".join(size_options)) if size_options else NetworkSize()
    return ThesisArch(cell, size)


def parse_size(text: str) -> NetworkSize:
    """Parse `text` as `DEPTH@WIDTH` with an optional stem and patch size, as in `2@64:conv:p8`."""
    size = NetworkSize()
    for option in text.strip().lower().split(":"):
        if match := re.fullmatch(r"(\d{1,9})@(\d{1,9})", option):
            size = replace(size, depth=int(match[1]), width=int(match[2]))
        elif option in _STEM_OPTIONS:
            size = replace(size, stem="patch" if option == "patch" else "conv")
        elif option in _PATCH_OPTIONS:
            size = replace(size, patch_size=int(option.removeprefix("p")))
        else:
            valid_options = (*_COMBINER_OPTIONS, *_STEM_OPTIONS, *_PATCH_OPTIONS)
            raise UsageError(
                f"{option!r} is not a size or an option; use DEPTH@WIDTH, as in 3@256, "
                f"followed by any of {', '.join(':' + name for name in valid_options)}."
            )
    is_valid_width = 16 <= size.width <= MAX_WIDTH and size.width % 16 == 0
    if not (1 <= size.depth <= MAX_DEPTH and is_valid_width):
        raise UsageError(
            f"Network size {size.depth}@{size.width} is out of range; use 1 to {MAX_DEPTH} cells "
            f"and a width that is a multiple of 16, up to {MAX_WIDTH}."
        )
    return size


def parse_cell(text: str, combiner: Combiner = "add") -> Cell:
    """Parse the `/`-separated blocks in `text` into a cell that joins outputs with `combiner`."""
    blocks: list[Block] = []
    for state, block_text in enumerate(text.split("/"), start=2):
        branches = []
        for branch in parse_block(block_text, OPERATIONS, example="attn8.1+skip.1"):
            if branch.source >= state:
                raise UsageError(
                    f"Block {block_text!r} reads state {branch.source} before it is computed; "
                    f"use 0 to {state - 1}."
                )
            branches.append(branch)
        blocks.append((branches[0], branches[1]))
    if len(blocks) > MAX_BLOCKS:
        raise UsageError(f"The cell has {len(blocks)} blocks; use at most {MAX_BLOCKS}.")
    return Cell(tuple(blocks), combiner)


def format_arch(arch: ThesisArch) -> str:
    """Serialize the canonical `arch`, using the name of its cell if that is a published one."""
    size_text = _format_size(arch.size)
    for name, cell in PUBLISHED_CELLS.items():
        if canonicalize_cell(cell, symmetric_inputs=arch.size.depth == 1) == arch.cell:
            return f"{name}:{size_text}"
    combiner_option = ":concat" if arch.cell.combiner == "concat" else ""
    return f"{format_blocks(arch.cell.blocks)}:{size_text}{combiner_option}"


def _format_size(size: NetworkSize) -> str:
    stem_option = ":conv" if size.stem == "conv" else ""
    patch_option = f":p{size.patch_size}" if size.patch_size else ""
    return f"{size.depth}@{size.width}{stem_option}{patch_option}"


PUBLISHED_CELLS = {
    "vit": parse_cell("attn8.1+skip.1/ffn.2+skip.2/attn8.3+skip.3/ffn.4+skip.4"),
    "nsga-vit": parse_cell(
        "conv3.1+skip.1/sep11.2+conv1.2/ffn.3+skip.1/attn16.4+skip.4/ffn.5+skip.5"
    ),
    "nsga-vit-a": parse_cell(
        "attn4.1+conv1.0/ffn.1+attn16.1/conv3.1+attn4.1/sep11.3+attn4.3/conv3.4+attn8.4", "concat"
    ),
    "nsga-vit-a2": parse_cell(
        "conv3.1+skip.1/attn16.1+ffn.1/sep11.2+skip.2/conv3.4+attn16.2/ffn.0+conv3.1", "concat"
    ),
    "nsga-vit-b2": parse_cell(
        "sep9.1+skip.0/ffn.2+skip.1/attn4.3+skip.3/ffn.4+skip.4/conv3.5+conv3.5"
    ),
}
