"""The text form of DARTS architectures: `darts:CELL[:CELL]:DEPTH@WIDTH[:STEM]`.

A published name, or the `Genotype(...)` that the DARTS code prints, can replace `darts:CELL`.
"""

import re
from dataclasses import replace

from evocell.core.errors import UsageError, make_unknown_name_error
from evocell.spaces.blocks import format_blocks, parse_block
from evocell.spaces.darts.arch import DartsArch, NetworkSize
from evocell.spaces.darts.cell import (
    OPERATIONS,
    PUBLISHED_CELLS,
    Branch,
    Cell,
    Genotype,
    make_cell,
    parse_genotype,
)

MIN_DEPTH = 2
MAX_DEPTH = 48
MAX_WIDTH = 256
_SHORT_OPERATIONS = ("maxpool3", "avgpool3", "skip", "sep3", "sep5", "dil3", "dil5")
SHORT_NAMES = dict(zip(OPERATIONS, _SHORT_OPERATIONS, strict=True))
_PREFIX = "darts:"


def is_darts_text(text: str) -> bool:
    """Return whether `text` starts like a DARTS architecture."""
    return text.strip().lower().startswith((_PREFIX, "cate", "genotype("))


def parse_arch(text: str) -> DartsArch:
    """Parse `text`, ignoring case. A single CELL is both the normal and the reduction cell."""
    cell_text, *fields = text.strip().lower().removeprefix(_PREFIX).split(":")
    if "+" in cell_text:
        normal = _parse_blocks(cell_text)
        has_reduction_cell = bool(fields) and "+" in fields[0]
        genotype = Genotype(normal, _parse_blocks(fields.pop(0)) if has_reduction_cell else normal)
    elif cell_text in PUBLISHED_CELLS or cell_text.startswith("genotype("):
        genotype = parse_genotype(cell_text)
    else:
        raise make_unknown_name_error("directory or published cell", cell_text, PUBLISHED_CELLS)
    return DartsArch(genotype, parse_size(":".join(fields)) if fields else NetworkSize())


def parse_size(text: str) -> NetworkSize:
    """Parse `text` as `DEPTH@WIDTH` with an optional stem, as in `14@48:imagenet`."""
    size = NetworkSize()
    for field in text.strip().lower().split(":"):
        if match := re.fullmatch(r"(\d{1,9})@(\d{1,9})", field):
            size = replace(size, depth=int(match[1]), width=int(match[2]))
        elif field in ("cifar", "imagenet"):
            size = replace(size, stem="cifar" if field == "cifar" else "imagenet")
        else:
            raise UsageError(
                f"{field!r} is not a size or a stem; use DEPTH@WIDTH, as in 20@36, optionally "
                "followed by :cifar or :imagenet."
            )
    if not (MIN_DEPTH <= size.depth <= MAX_DEPTH and 2 <= size.width <= MAX_WIDTH):
        raise UsageError(
            f"Network size {size.depth}@{size.width} is out of range; use {MIN_DEPTH} to "
            f"{MAX_DEPTH} cells and a width from 2 to {MAX_WIDTH}."
        )
    return size


def format_arch(arch: DartsArch) -> str:
    """Serialize the canonical `arch`, using the name of its cell if that is a published one."""
    size = arch.size
    stem_option = f":{size.stem}" if size.stem else ""
    size_text = f"{size.depth}@{size.width}{stem_option}"
    for name, cell in PUBLISHED_CELLS.items():
        if arch.genotype == Genotype(cell, cell):
            return f"{name}:{size_text}"
    distinct_cells = dict.fromkeys(arch.genotype)
    cells_text = ":".join(format_blocks(abbreviate_operations(cell)) for cell in distinct_cells)
    return f"{_PREFIX}{cells_text}:{size_text}"


def abbreviate_operations(cell: Cell) -> list[list[Branch]]:
    """Return the blocks of `cell` with the short operation names of the text form."""
    return [[(SHORT_NAMES[operation], source) for operation, source in block] for block in cell]


def _parse_blocks(text: str) -> Cell:
    branches = [
        (OPERATIONS[_SHORT_OPERATIONS.index(short_name)], source)
        for block_text in text.split("/")
        for short_name, source in parse_block(block_text, _SHORT_OPERATIONS, "sep3.0+skip.1")
    ]
    return make_cell(branches)
