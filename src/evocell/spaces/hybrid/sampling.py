"""Random hybrid architectures whose stages widen as the feature map gets smaller."""

from dataclasses import replace

import numpy as np

from evocell.core.types import Task
from evocell.spaces.blocks import Branch
from evocell.spaces.hybrid.arch import ENTRIES, OPERATIONS, Block, HybridArch, Stage
from evocell.spaces.hybrid.baselines import round_width
from evocell.spaces.hybrid.genome import (
    INPUT_PERCENTS,
    MAX_BLOCKS,
    MAX_SEARCH_DEPTH,
    MAX_SEARCH_STAGES,
    WIDTHS,
)

_MIN_INPUT_RESOLUTION = 12
_SECOND_BRANCH_PROBABILITY = 0.25


def sample_full_width_arch(task: Task, rng: np.random.Generator) -> HybridArch:
    """Draw an architecture for `task` whose last stage has the maximum width.

    Stages are added until the resolution falls to a random target of 2 to 6 tokens. The result is
    not canonical, and the caller scales its widths to a cost.
    """
    resolution = (task.height * task.width) ** 0.5
    valid_percents = [
        percent for percent in INPUT_PERCENTS if resolution * percent / 100 >= _MIN_INPUT_RESOLUTION
    ]
    input_percent = int(rng.choice(valid_percents or [100]))
    resolution = resolution * input_percent / 100
    final_resolution = rng.uniform(2, 6)

    stages: list[Stage] = []
    while not stages or (resolution > final_resolution and len(stages) < MAX_SEARCH_STAGES):
        entry = _sample_entry(resolution, rng)
        resolution /= ENTRIES[entry].stride * ENTRIES[entry].pool_size
        mean_block_count = 1.5 if resolution <= 8 else 0.4
        block_count = min(MAX_BLOCKS, rng.poisson(mean_block_count))
        blocks = tuple(_sample_block(state, rng) for state in range(block_count))
        depth = min(MAX_SEARCH_DEPTH, int(rng.geometric(0.7)))
        stages.append(Stage(entry, width=0, blocks=blocks, depth=depth))

    width_ratios = rng.uniform(1, 2.8, len(stages) - 1)
    widths = WIDTHS[-1] / np.cumprod([1, *width_ratios])[::-1]
    sized_stages = (
        replace(stage, width=round_width(width))
        for stage, width in zip(stages, widths, strict=True)
    )
    return HybridArch(tuple(sized_stages), input_percent)


def _sample_entry(resolution: float, rng: np.random.Generator) -> str:
    """Draw an entry whose stride suits `resolution`, with extra weight on `max` and `conv`."""
    max_stride = max(2, resolution / 3)
    valid_entries = [name for name, spec in ENTRIES.items() if spec.stride <= max_stride]
    return str(rng.choice([*valid_entries, "max", "max", "conv"]))


def _sample_block(state: int, rng: np.random.Generator) -> Block:
    """Draw a branch that reads `state`, and sometimes a second that reads any state up to it."""
    has_second_branch = rng.random() < _SECOND_BRANCH_PROBABILITY
    first_branch = Branch(str(rng.choice(OPERATIONS)), state)
    if not has_second_branch:
        return (first_branch,)
    return first_branch, Branch(str(rng.choice(OPERATIONS)), int(rng.integers(state + 1)))
