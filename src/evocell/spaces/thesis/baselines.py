"""Baseline cells and network sizes that train well in minutes; the published ones take days."""

from evocell.core.types import Task
from evocell.spaces.thesis.arch import NetworkSize, Stem
from evocell.spaces.thesis.text import PUBLISHED_CELLS, parse_cell

# `nsga-vit` with an identity residual path, and fewer heads so they stay wide in a narrow network.
DEFAULT_CELL = parse_cell("conv3.1+skip.1/sep11.2+skip.2/ffn.3+skip.3/attn4.4+skip.4/ffn.5+skip.5")
BASELINE_CELLS = (
    DEFAULT_CELL,
    parse_cell("skip.1+skip.1/ffn.2+skip.2/attn4.3+skip.3/gelu.4+skip.4/ffn.5+skip.5"),
    PUBLISHED_CELLS["nsga-vit"],
)

_MAX_PATCH_SIZE = 16
# Depth, width, stem, and the patch size as a multiple of the one that gives about 4 x 4 tokens.
# In short training, few tokens and one wide cell outperform many tokens and several narrow cells.
_SIZE_TEMPLATES: tuple[tuple[int, int, Stem, float], ...] = (
    (1, 16, "patch", 2),
    (1, 16, "patch", 1),
    (1, 32, "patch", 1),
    (1, 16, "conv", 1),
    (1, 32, "conv", 1),
    (1, 64, "conv", 1),
    (1, 96, "conv", 1),
    (1, 128, "conv", 1),
    (1, 192, "conv", 1),
    (1, 256, "conv", 1),
    (2, 256, "conv", 1),
    (2, 192, "conv", 0.5),
    (3, 256, "conv", 0.5),
    (4, 384, "conv", 0.5),
    (6, 512, "conv", 0.5),
)


def list_default_sizes(task: Task) -> tuple[NetworkSize, ...]:
    """Return distinct network sizes for `task`, from tens of thousands of MACs to billions."""
    base_patch_size = _get_base_patch_size(task)
    sizes = (
        NetworkSize(
            depth=depth,
            width=width,
            stem=stem,
            patch_size=min(_MAX_PATCH_SIZE, int(base_patch_size * multiplier)),
        )
        for depth, width, stem, multiplier in _SIZE_TEMPLATES
    )
    return tuple(dict.fromkeys(sizes))


def _get_base_patch_size(task: Task) -> int:
    """Return the power of two from 4 to 32 that divides the images of `task` nearest to 4 x 4."""
    resolution = (task.height * task.width) ** 0.5
    for resolution_limit, patch_size in ((23, 4), (46, 8), (91, 16)):
        if resolution < resolution_limit:
            return patch_size
    return 32
