"""The cell of the thesis space and its canonical form."""

from collections.abc import Iterator
from dataclasses import dataclass

from evocell.spaces.blocks import Branch, Combiner

# The index of an operation is its gene value.
OPERATIONS = (
    *("skip", "conv1", "conv3"),
    *("sep3", "sep5", "sep7", "sep9", "sep11"),
    *("attn4", "attn8", "attn16"),
    *("ffn", "gelu"),
)
# These transform each token independently, so they move no image data into the class token.
TOKENWISE_OPERATIONS = ("skip", "conv1", "ffn", "gelu")
FFN_RATIO = 4

Block = tuple[Branch, Branch]


@dataclass(frozen=True, slots=True)
class Cell:
    """Blocks of two branches, whose unread results are joined by `combiner`.

    In cell i, state 0 is the output of cell i - 2, state 1 is the output of cell i - 1, and state
    b + 2 is the result of block b.
    """

    blocks: tuple[Block, ...]
    combiner: Combiner = "add"

    @property
    def branches(self) -> tuple[Branch, ...]:
        return tuple(branch for block in self.blocks for branch in block)

    @property
    def inputs(self) -> tuple[int, ...]:
        """The input states, of 0 and 1, that at least one block reads."""
        return tuple(sorted({branch.source for branch in self.branches} & {0, 1}))

    @property
    def outputs(self) -> tuple[int, ...]:
        """The block states that no block reads."""
        sources = {branch.source for branch in self.branches}
        return tuple(state for state in range(2, len(self.blocks) + 2) if state not in sources)


def canonicalize_cell(cell: Cell, *, symmetric_inputs: bool = False) -> Cell:
    """Return the same value for every ordering of the blocks and branches of `cell`.

    Args:
        cell: The cell to canonicalize.
        symmetric_inputs: Treat states 0 and 1 as interchangeable. They are in a network of depth 1,
            where both are the stem's output.
    """
    input_mappings = [{0: 0, 1: 1}, {0: 1, 1: 0}] if symmetric_inputs else [{0: 0, 1: 1}]
    orderings = (
        ordering
        for state_mapping in input_mappings
        for ordering in _generate_orderings(cell.blocks, state_mapping)
    )
    combiner = cell.combiner if len(cell.outputs) > 1 else "add"
    return Cell(min(orderings), combiner)


def _generate_orderings(
    blocks: tuple[Block, ...], state_mapping: dict[int, int]
) -> Iterator[tuple[Block, ...]]:
    """Yield the topological orders of `blocks` that always take the smallest ready block next.

    `state_mapping` holds the new index of every state that is already ordered. A block is ready
    when both of its sources are in it. Ties between equal blocks yield several orders.
    """
    ready_blocks: dict[int, Block] = {}
    for state, block in enumerate(blocks, start=2):
        if state not in state_mapping and all(branch.source in state_mapping for branch in block):
            left, right = sorted(
                Branch(operation, state_mapping[source]) for operation, source in block
            )
            ready_blocks[state] = (left, right)
    if not ready_blocks:
        yield ()
        return
    smallest_block = min(ready_blocks.values())
    for state, block in ready_blocks.items():
        if block == smallest_block:
            extended_mapping = {**state_mapping, state: len(state_mapping)}
            for remaining_blocks in _generate_orderings(blocks, extended_mapping):
                yield (block, *remaining_blocks)
