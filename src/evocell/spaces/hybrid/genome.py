"""The searchable ranges of the hybrid space, and its genome layout.

Gene 0 selects the input size. The stages follow from last to first, so that crossover aligns
stages at the same distance from the head. A stage has genes for its entry, width and depth, then
two branches for each block. A branch has genes for its operation and for how many states back it
reads. An entry or operation gene of 0 omits the stage or branch.
"""

from evocell.spaces.base import Genome
from evocell.spaces.blocks import Branch
from evocell.spaces.hybrid.arch import OPERATIONS, HybridArch, Stage

# oneDNN and onnxruntime process channels in blocks of 16, so other widths waste part of a block.
WIDTHS = (4, 8, 12, 16, 24, *range(32, 192, 16), *range(192, 384, 32), *range(384, 769, 64))
INPUT_PERCENTS = (6, 12, 18, 25, 37, 50, 75, 100)
MAX_SEARCH_STAGES = 5
MAX_SEARCH_DEPTH = 6
MAX_BLOCKS = 3

_ENTRY_VALUES = (None, "max", "conv", "patch2", "keep", "patch4", "patch8", "patch16")
_OPERATION_VALUES = (None, *OPERATIONS)
_GENES_PER_BLOCK = 4
_CELL_GENES = tuple(
    value_count
    for state in range(MAX_BLOCKS)
    for value_count in (len(_OPERATION_VALUES), state + 1) * 2
)
_STAGE_GENES = (len(_ENTRY_VALUES), len(WIDTHS), MAX_SEARCH_DEPTH, *_CELL_GENES)
GENES = (len(INPUT_PERCENTS), *_STAGE_GENES * MAX_SEARCH_STAGES)


def decode_genome(genome: Genome) -> HybridArch:
    """Decode `genome` without canonicalizing it. If it omits all stages, use one `max` stage."""
    gene_count = len(_STAGE_GENES)
    decoded_stages = [
        _decode_stage(genome[start : start + gene_count])
        for start in range(1, len(genome), gene_count)
    ]
    stages = [stage for stage in reversed(decoded_stages) if stage is not None]
    if not stages:
        last_width_gene = genome[2]
        stages = [Stage("max", WIDTHS[last_width_gene])]
    return HybridArch(tuple(stages), INPUT_PERCENTS[genome[0]])


def encode_arch(arch: HybridArch) -> Genome:
    """Return the genome of `arch`, whose widths and input size must be searchable values."""
    genome = [INPUT_PERCENTS.index(arch.input_percent)]
    for stage in reversed(arch.stages):
        genome += _encode_stage(stage)
    # An omitted stage gets the stem's width, which applies if a mutation enables it.
    omitted_stage = [0, WIDTHS.index(arch.stages[0].width), 0, *[0] * len(_CELL_GENES)]
    genome += omitted_stage * (MAX_SEARCH_STAGES - len(arch.stages))
    return tuple(genome)


def _decode_stage(stage_genome: Genome) -> Stage | None:
    entry = _ENTRY_VALUES[stage_genome[0]]
    if entry is None:
        return None
    _, width_gene, depth_gene, *cell_genome = stage_genome
    blocks = tuple(
        tuple(
            Branch(OPERATIONS[cell_genome[index] - 1], state - cell_genome[index + 1])
            for index in (_GENES_PER_BLOCK * state, _GENES_PER_BLOCK * state + 2)
            if cell_genome[index]
        )
        for state in range(MAX_BLOCKS)
    )
    return Stage(entry, WIDTHS[width_gene], blocks=blocks, depth=depth_gene + 1)


def _encode_stage(stage: Stage) -> list[int]:
    cell_genome = [0] * len(_CELL_GENES)
    for state, block in enumerate(stage.blocks):
        for branch_index, (operation, source) in enumerate(block):
            index = _GENES_PER_BLOCK * state + 2 * branch_index
            cell_genome[index] = _OPERATION_VALUES.index(operation)
            cell_genome[index + 1] = state - source
    entry_gene = _ENTRY_VALUES.index(stage.entry)
    return [entry_gene, WIDTHS.index(stage.width), stage.depth - 1, *cell_genome]
