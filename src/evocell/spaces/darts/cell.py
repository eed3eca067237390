"""DARTS cells, and the `Genotype(...)` text that the DARTS code prints."""

import re
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

from evocell.core.errors import UsageError

OPERATIONS = (
    *("max_pool_3x3", "avg_pool_3x3", "skip_connect"),
    *("sep_conv_3x3", "sep_conv_5x5", "dil_conv_3x3", "dil_conv_5x5"),
)
BLOCK_COUNT = 4
# States 0 and 1 are the cell's inputs. The cell's output concatenates the others.
BLOCK_STATES = range(2, BLOCK_COUNT + 2)

# An operation and the state that it reads; a plain tuple, as in the `Genotype(...)` text.
Branch = tuple[str, int]
Cell = tuple[tuple[Branch, Branch], ...]

_BRANCH_PATTERN = re.compile(r"""['"](\w+)['"]\s*,\s*(\d{1,9})""")

# The cells found by CATE (Yan et al., 2021); each is both the normal and the reduction cell.
PUBLISHED_CELLS: dict[str, Cell] = {
    "cate-small": (
        (("max_pool_3x3", 0), ("sep_conv_3x3", 0)),
        (("sep_conv_3x3", 1), ("skip_connect", 1)),
        (("sep_conv_3x3", 0), ("sep_conv_3x3", 2)),
        (("dil_conv_3x3", 2), ("dil_conv_3x3", 4)),
    ),
    "cate-large": (
        (("skip_connect", 0), ("sep_conv_3x3", 1)),
        (("sep_conv_3x3", 0), ("dil_conv_3x3", 2)),
        (("sep_conv_3x3", 1), ("sep_conv_3x3", 2)),
        (("sep_conv_3x3", 1), ("sep_conv_3x3", 3)),
    ),
}


class Genotype(NamedTuple):
    """The normal cell and the reduction cell of a network."""

    normal: Cell
    reduce: Cell


def make_cell(branches: Sequence[Branch]) -> Cell:
    """Pair consecutive `branches` into a canonical cell, with each block sorted by source.

    A block may read one state twice, as in `cate-small`, although DARTS and searches never do.

    Raises:
        UsageError: If `branches` are not eight known operations on earlier states.
    """
    blocks = [
        sorted(block, key=lambda branch: (branch[1], branch[0])) for block in batched(branches, 2)
    ]
    if (
        len(branches) != 2 * BLOCK_COUNT
        or any(operation not in OPERATIONS for operation, _ in branches)
        or any(source >= state for state, (_, (_, source)) in enumerate(blocks, start=2))
    ):
        raise UsageError(
            f"{str(branches)[:300]} is not a DARTS cell; use {BLOCK_COUNT} blocks that each apply "
            f"two of {', '.join(OPERATIONS)} to earlier states."
        )
    return tuple((left, right) for left, right in blocks)


def list_branches(cell: Cell) -> list[Branch]:
    """Flatten the blocks of `cell`."""
    return [branch for block in cell for branch in block]


def parse_cell(text: str) -> Cell:
    """Parse the eight (operation, source) pairs in `text`, in Python or JSON syntax."""
    pairs = _BRANCH_PATTERN.findall(text)
    return make_cell([(operation, int(source)) for operation, source in pairs])


def parse_genotype(text: str) -> Genotype:
    """Parse `text` as the name of a published cell or as `Genotype(normal=..., reduce=...)`."""
    name = text.strip().lower()
    if name in PUBLISHED_CELLS:
        return Genotype(PUBLISHED_CELLS[name], PUBLISHED_CELLS[name])
    normal_text, _, reduce_text = text.partition("reduce")
    return Genotype(parse_cell(normal_text), parse_cell(reduce_text))


def format_genotype(genotype: Genotype) -> str:
    """Serialize `genotype` as the DARTS code does."""
    concat = list(BLOCK_STATES)
    return (
        f"Genotype(normal={list_branches(genotype.normal)}, normal_concat={concat}, "
        f"reduce={list_branches(genotype.reduce)}, reduce_concat={concat})"
    )
