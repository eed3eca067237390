"""Rule-based families of networks that are accurate for their cost, at any cost and image size."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import lru_cache
from math import log, log2, sqrt

import numpy as np

from evocell.core.types import Task
from evocell.spaces.blocks import Branch
from evocell.spaces.hybrid.arch import HybridArch, Stage
from evocell.spaces.hybrid.cost import count_network_operations
from evocell.spaces.hybrid.genome import INPUT_PERCENTS, MAX_SEARCH_STAGES, WIDTHS

# The approximate ratio between the MAC targets of consecutive baselines.
_SCALING_STEP = 1.12
_WIDTH_MULTIPLIERS = np.geomspace(1 / 256, 1, 120).tolist()
# Each stage is half as wide as the next, down to this fraction of the last stage's width.
_MIN_WIDTH_FRACTION = 0.17
# The best input resolution at each cost; interpolated in log(MACs).
_RESOLUTION_BY_MACS = {2e3: 8, 2e4: 12, 1.5e5: 16, 4e5: 24, 8e5: 32, 1.5e7: 32, 1e8: 64, 1e9: 112}
# Max pooling needs four times the MACs of a strided convolution, and is worth them above this cost.
_MIN_POOLING_MACS = 2.5e6
# The stem has few input channels, so its threshold is lower.
_MIN_STEM_POOLING_MACS = 1.5e5
# From each cost on: the cell of each stage, starting with the last stage, and their depth.
_CELLS_BY_MIN_MACS: dict[float, tuple[tuple[str, ...], int]] = {
    0: ((), 1),
    2.5e6: (("conv3",), 1),
    6e6: (("conv3", "conv3"), 1),
    1e7: (("basic", "conv3"), 1),
    2e7: (("basic", "basic"), 1),
    1.5e8: (("basic", "basic", "basic"), 1),
    5e8: (("basic", "basic", "basic"), 2),
    2e9: (("basic", "basic", "basic"), 3),
}


@dataclass(frozen=True)
class BaselineFamily:
    """A rule that maps a cost to an architecture. The defaults give the default baseline.

    Attributes:
        resolution_scale: A multiplier for the input resolution.
        depth_offset: How many rows further down `_CELLS_BY_MIN_MACS` to take the cells from.
        swap_downsampling: Use strides where the default uses max pooling, and vice versa.
        cells: Replacement cells, starting with the last stage; space-separated operations each.
    """

    resolution_scale: float = 1.0
    depth_offset: int = 0
    swap_downsampling: bool = False
    cells: tuple[str, ...] | None = None

    def scale_to_macs(self, macs: float, task: Task) -> HybridArch:
        """Choose the input size, stages and cells that suit `macs` on `task`.

        The result has the maximum width; pass it to `narrow_to_macs` to meet `macs`.
        """
        uses_pooling = (macs >= _MIN_POOLING_MACS) != self.swap_downsampling
        input_percent, entries = self._select_downsampling(macs, task, uses_pooling)
        cells, depth = self._select_cells(macs)
        if not uses_pooling:
            # The last stage has 2 x 2 tokens, where a cell's kernels would mostly cover padding.
            cells = ("", *cells)

        stages = []
        for index, entry in enumerate(entries):
            operations = cells[index].split() if index < len(cells) else []
            blocks = tuple((Branch(name, state),) for state, name in enumerate(operations))
            width = round(WIDTHS[-1] * max(0.5**index, _MIN_WIDTH_FRACTION))
            stages.append(Stage(entry, width, blocks=blocks, depth=depth if blocks else 1))
        return HybridArch(tuple(reversed(stages)), input_percent)

    def _select_downsampling(
        self, macs: float, task: Task, uses_pooling: bool
    ) -> tuple[int, list[str]]:
        """Return the input percentage and the entry of each stage, starting with the last."""
        resolution = sqrt(task.height * task.width)
        target_resolution = self.resolution_scale * np.interp(
            log(macs), np.log(list(_RESOLUTION_BY_MACS)), list(_RESOLUTION_BY_MACS.values())
        )
        # An extra strided stage at the input keeps detail that resizing would average away.
        has_extra_stage = macs >= _MIN_POOLING_MACS and resolution > 1.7 * target_resolution
        extra_entries = ["conv"] if has_extra_stage else []
        if has_extra_stage:
            resolution /= 2
        input_percent = min(
            INPUT_PERCENTS,
            key=lambda percent: abs(log(resolution * percent / 100 / target_resolution)),
        )

        final_resolution = 4 if uses_pooling else 2
        halving_count = round(log2(resolution * input_percent / 100 / final_resolution) + 0.1)
        stage_count = min(max(halving_count, 2), MAX_SEARCH_STAGES - len(extra_entries))
        stem_entry = "max" if uses_pooling or macs >= _MIN_STEM_POOLING_MACS else "conv"
        later_entries = ["max" if uses_pooling else "conv"] * (stage_count - 1)
        return input_percent, [*later_entries, stem_entry, *extra_entries]

    def _select_cells(self, macs: float) -> tuple[tuple[str, ...], int]:
        """Return the cells for `macs`, starting with the last stage, and their depth."""
        row = bisect_right(list(_CELLS_BY_MIN_MACS), macs) - 1 + self.depth_offset
        row = min(max(row, 0), len(_CELLS_BY_MIN_MACS) - 1)
        default_cells, depth = list(_CELLS_BY_MIN_MACS.values())[row]
        return self.cells or default_cells, depth


BASELINE_FAMILIES = (
    BaselineFamily(),
    BaselineFamily(swap_downsampling=True),
    BaselineFamily(resolution_scale=0.7),
    BaselineFamily(depth_offset=1),
    BaselineFamily(resolution_scale=1.4),
    BaselineFamily(cells=("inverted inverted", "inverted")),
    BaselineFamily(cells=("attn ffn2", "conv3")),
)


@lru_cache(maxsize=64)
def list_baselines(
    family: BaselineFamily, task: Task, min_macs: float, max_macs: float
) -> list[HybridArch]:
    """Return members of `family` for `task` from `min_macs` to `max_macs`, by increasing MACs.

    The first exceeds `max_macs` if even the narrowest member does.
    """
    target_count = 2 + int(log(max_macs / min_macs, _SCALING_STEP))
    baselines = []
    previous_macs = 0
    for target_macs in np.geomspace(min_macs, max_macs, target_count).tolist():
        baseline = narrow_to_macs(family.scale_to_macs(target_macs, task), task, target_macs)
        baseline = _widen_stages_within_macs(baseline, task, target_macs)
        macs = count_network_operations(baseline, task).macs
        if macs > previous_macs:
            baselines.append(baseline)
            previous_macs = macs
    return baselines


def narrow_to_macs(arch: HybridArch, task: Task, macs: float) -> HybridArch:
    """Scale all widths of `arch` by the largest multiplier, up to 1, that meets `macs` on `task`.

    If none does, use the smallest multiplier.
    """

    def scale_widths(multiplier: float) -> HybridArch:
        stages = (
            replace(stage, width=round_width(stage.width * multiplier)) for stage in arch.stages
        )
        return replace(arch, stages=tuple(stages))

    feasible_count = bisect_right(
        _WIDTH_MULTIPLIERS,
        macs,
        key=lambda multiplier: count_network_operations(scale_widths(multiplier), task).macs,
    )
    return scale_widths(_WIDTH_MULTIPLIERS[max(feasible_count - 1, 0)])


def round_width(width: float) -> int:
    """Return the member of `WIDTHS` that is nearest to `width` on a log scale."""
    upper_index = min(max(1, bisect_right(WIDTHS, width)), len(WIDTHS) - 1)
    lower = WIDTHS[upper_index - 1]
    upper = WIDTHS[upper_index]
    return lower if width * width < lower * upper else upper


def _widen_stages_within_macs(arch: HybridArch, task: Task, macs: float) -> HybridArch:
    """Widen each stage of `arch` by one step, last stage first, where that stays within `macs`.

    Widths are discrete, so uniform scaling can leave a third of `macs` unused.
    """
    for index in reversed(range(len(arch.stages))):
        stages = list(arch.stages)
        next_width = next((width for width in WIDTHS if width > stages[index].width), WIDTHS[-1])
        stages[index] = replace(stages[index], width=next_width)
        candidate = replace(arch, stages=tuple(stages))
        if count_network_operations(candidate, task).macs <= macs:
            arch = candidate
    return arch
