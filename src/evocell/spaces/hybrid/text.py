"""The text form of hybrid architectures: `hybrid[:inPERCENT]:STAGE[:STAGE...]`.

A STAGE is `ENTRY@WIDTH[,BLOCK...][,xDEPTH]`, as in `hybrid:max@16:max@48:max@96,conv3`. No
character needs shell quoting.
"""

import re
from difflib import get_close_matches

from evocell.core.errors import UsageError, make_unknown_name_error
from evocell.spaces.blocks import Branch
from evocell.spaces.hybrid.arch import ENTRIES, OPERATIONS, Block, HybridArch, Stage
from evocell.spaces.hybrid.genome import MAX_BLOCKS

MAX_STAGES = 8
MAX_DEPTH = 48
MAX_WIDTH = 2048
_EXAMPLE = "hybrid:max@16:max@48:max@96,conv3"


def is_hybrid_text(text: str) -> bool:
    """Return whether `text` starts with `hybrid`, a misspelling of it, a stage or `inPERCENT`."""
    prefix = text.partition(":")[0].strip().lower()
    return bool(
        re.match(r"(max|conv|keep|patch\d+)@|in\d", prefix) or get_close_matches(prefix, ["hybrid"])
    )


def parse_arch(text: str) -> HybridArch:
    """Parse `text`, ignoring case and whitespace. The result is not canonicalized."""
    prefix, *fields = (field.strip() for field in text.lower().split(":"))
    input_percent = 100
    if fields and (match := re.fullmatch(r"in(\d{1,9})", fields[0])):
        input_percent = int(match[1])
        fields = fields[1:]
    if prefix != "hybrid" or not 1 <= len(fields) <= MAX_STAGES:
        raise UsageError(
            f"{text[:200]!r} is not a hybrid architecture; use 'hybrid' followed by 1 to "
            f"{MAX_STAGES} stages, as in {_EXAMPLE}."
        )
    if not 1 <= input_percent <= 100:
        raise UsageError(f"Input percentage in{input_percent} is out of range; use in1 to in100.")
    return HybridArch(tuple(map(_parse_stage, fields)), input_percent)


def format_arch(arch: HybridArch) -> str:
    """Serialize `arch`, omitting the values that are defaults."""
    fields = ["hybrid"]
    if arch.input_percent != 100:
        fields.append(f"in{arch.input_percent}")
    fields += map(_format_stage, arch.stages)
    return ":".join(fields)


def _format_stage(stage: Stage) -> str:
    fields = [f"{stage.entry}@{stage.width}"]
    for state, block in enumerate(stage.blocks):
        branches = (
            operation if source == state else f"{operation}.{source}" for operation, source in block
        )
        fields.append("+".join(branches))
    if stage.depth > 1:
        fields.append(f"x{stage.depth}")
    return ",".join(fields)


def _parse_stage(text: str) -> Stage:
    entry_text, *block_texts = (field.strip() for field in text.split(","))
    match = re.fullmatch(r"(\w+)@(\d{1,9})", entry_text)
    if not match:
        raise UsageError(f"{text!r} is not a stage; start it with ENTRY@WIDTH, as in {_EXAMPLE}.")
    entry = match[1]
    width = int(match[2])
    if entry not in ENTRIES:
        raise make_unknown_name_error("entry", entry, ENTRIES)
    depth = 1
    if block_texts and re.fullmatch(r"x\d{1,9}", block_texts[-1]):
        depth = int(block_texts.pop().removeprefix("x"))
    if not (1 <= depth <= MAX_DEPTH and 1 <= width <= MAX_WIDTH and len(block_texts) <= MAX_BLOCKS):
        raise UsageError(
            f"Stage {text!r} is out of range; use a width of 1 to {MAX_WIDTH}, up to {MAX_BLOCKS} "
            f"blocks, and x1 to x{MAX_DEPTH}."
        )
    blocks = tuple(_parse_block(block_text, state) for state, block_text in enumerate(block_texts))
    return Stage(entry, width, blocks=blocks, depth=depth)


def _parse_block(text: str, state: int) -> Block:
    """Parse `text` as `OPERATION[.SOURCE]`, once or twice; SOURCE defaults to `state`."""
    matches = [re.fullmatch(r"(\w+)(?:\.(\d{1,9}))?", field.strip()) for field in text.split("+")]
    block = tuple(Branch(match[1], int(match[2] or state)) for match in matches if match)
    if len(block) != len(matches) or len(block) > 2:
        raise UsageError(f"{text!r} is not a block; use one or two operations, as in attn+sep3.")
    for operation, source in block:
        if operation not in OPERATIONS:
            raise make_unknown_name_error("operation", operation, OPERATIONS)
        if source > state:
            raise UsageError(
                f"Block {text!r} reads state {source} before it is computed; use at most {state}."
            )
    return block
