"""Blocks, the unit that cells are made of, and their text form.

A cell computes a sequence of tensors called states. The first states are the cell's inputs. Each
block appends a state: the sum of its branches, each an operation applied to an earlier state.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from evocell.core.errors import UsageError, make_unknown_name_error

# How a cell joins its output states.
Combiner = Literal["add", "concat"]
Branches = Iterable[tuple[str, int]]


class Branch(NamedTuple):
    """An `operation` applied to the state with index `source`."""

    operation: str
    source: int


def parse_block(text: str, operations: Sequence[str], example: str) -> Iterator[Branch]:
    """Yield the two branches of a block.

    Args:
        text: The block, as `OPERATION.STATE+OPERATION.STATE`.
        operations: The valid operation names.
        example: A valid block to show in the error message.
    """
    match = re.fullmatch(r"(\w+)\.(\d{1,9})\+(\w+)\.(\d{1,9})", text)
    if not match:
        raise UsageError(
            f"{text!r} is not a block; use OPERATION.STATE+OPERATION.STATE, as in {example}."
        )
    for operation, source in (match.group(1, 2), match.group(3, 4)):
        if operation not in operations:
            raise make_unknown_name_error("operation", operation, operations)
        yield Branch(operation, int(source))


def format_blocks(blocks: Iterable[Branches]) -> str:
    """Serialize `blocks`, as in `conv3.1+skip.1/ffn.2+skip.2`."""
    return "/".join(
        "+".join(f"{operation}.{source}" for operation, source in block) for block in blocks
    )


def format_block_expression(block: Branches) -> str:
    """Format `block` for a network summary, as in `conv3(s1) + skip(s1)`."""
    return " + ".join(f"{operation}(s{source})" for operation, source in block)
