"""The spaces of a search behind one interface, so that their architectures can be compared."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import cycle
from typing import Any

from evocell.core.types import Cost, Task
from evocell.latency.cost_meter import CostMeter
from evocell.latency.cost_model import CostModel
from evocell.nas.constraints import Constraints
from evocell.pipeline.throughput import estimate_seconds_per_image
from evocell.settings.schema import SearchSettings
from evocell.spaces.base import ImageSpace, OperationCounts
from evocell.spaces.hybrid.space import HybridSpace
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.space import PretrainedSpace
from evocell.spaces.pretrained.text import is_pretrained_text
from evocell.spaces.registry import AUTO_SPACE
from evocell.training.probe import MIN_TRUNCATION_DEPTH

_CALIBRATION_MACS = (1e6, 4e6, 2e7, 1e8)
_CALIBRATION_BACKBONE_COUNT = 5


class Candidates:
    """The `pretrained` space and, for `space="auto"`, the `hybrid` space of `scratch_task`."""

    def __init__(
        self,
        pretrained: PretrainedSpace,
        scratch_task: Task,
        settings: SearchSettings,
        meter: CostMeter,
    ) -> None:
        self.pretrained = pretrained
        self.scratch = HybridSpace(scratch_task)
        self.includes_scratch = settings.space == AUTO_SPACE
        self.constraints = Constraints.from_settings(settings)
        self.meter = meter
        self._cost_name = settings.cost
        self._cost_models = {
            space.name: CostModel(space, meter) for space in (self.pretrained, self.scratch)
        }

    @cached_property
    def unedited_archs(self) -> list[PretrainedArch]:
        """Every truncation of every backbone at every size."""
        return [
            whole.truncate(depth)
            for layout in self.pretrained.layouts
            for whole in self.pretrained.list_whole_networks(layout)
            for depth in range(min(MIN_TRUNCATION_DEPTH, whole.depth), whole.depth + 1)
        ]

    def get_space(self, arch: Hashable) -> ImageSpace[Any]:
        return self.pretrained if isinstance(arch, PretrainedArch) else self.scratch

    def get_input_task(self, arch: Hashable) -> Task:
        return self.get_space(arch).get_input_task(arch)

    def to_text(self, arch: Hashable) -> str:
        return self.get_space(arch).to_text(arch)

    def from_text(self, text: str) -> Hashable:
        return (self.pretrained if is_pretrained_text(text) else self.scratch).from_text(text)

    def count_operations(self, arch: Hashable) -> OperationCounts:
        return self.get_space(arch).count_operations(arch)

    def estimate_work(self, arch: Hashable) -> float:
        """Return the nominal training time per image, which depends on no measurement."""
        return estimate_seconds_per_image(self.count_operations(arch))

    def estimate_cost(self, arch: Hashable) -> Cost:
        return self._cost_models[self.get_space(arch).name].estimate_cost(arch)

    def measure_cost(self, arch: Hashable) -> Cost:
        """Return the cost with any measured values. No job may be running."""
        return self._cost_models[self.get_space(arch).name].measure_cost(arch)

    def prefetch(self, archs: Iterable[PretrainedArch]) -> None:
        """Start to measure the first new one of `archs`, if a remote device is idle."""
        self._cost_models[self.pretrained.name].prefetch(archs)

    def get_cost_value(self, arch: Hashable) -> float:
        """Return the cost that the search trades against the score."""
        return self.estimate_cost(arch).get_value(self._cost_name)

    def is_feasible(self, arch: Hashable) -> bool:
        """Check the constraints against the estimated cost."""
        return self.constraints.is_satisfied_by(self.estimate_cost(arch))

    def verify_feasible(self, arch: Hashable) -> bool:
        """Check the constraints against the measured cost. No job may be running."""
        return self.constraints.is_satisfied_by(self.measure_cost(arch))

    def calibrate_costs(self) -> None:
        """Fit the estimates of any measured costs to a few networks of each space."""
        pretrained_model, scratch_model = self._cost_models.values()
        if not pretrained_model.has_measured_costs:
            return
        # The smaller backbones are the likeliest to meet a limit.
        families = [
            [arch for arch in self.unedited_archs if arch.layout == layout]
            for layout in self.pretrained.layouts[:_CALIBRATION_BACKBONE_COUNT]
        ]
        pretrained_model.calibrate(
            min(family, key=lambda arch: abs(self.count_operations(arch).macs - macs))
            for macs, family in zip(_CALIBRATION_MACS, cycle(families))
        )
        # The estimates matter most near the limits.
        pretrained_model.calibrate(filter(None, map(self._find_largest_feasible, families)))
        if self.includes_scratch:
            family = self.scratch.restrict_macs(1e5, 1e7).get_baseline_families()[0]
            scratch_model.calibrate([family[0], family[len(family) // 2], family[-1]])

    def _find_largest_feasible(self, archs: list[PretrainedArch]) -> PretrainedArch | None:
        """Return the one with the most MACs that is estimated to be feasible and quick to time."""
        macs = {arch: self.count_operations(arch).macs for arch in filter(self.is_feasible, archs)}
        quick_archs = (arch for arch in macs if macs[arch] <= max(_CALIBRATION_MACS))
        return max(quick_archs, key=macs.__getitem__, default=None)
