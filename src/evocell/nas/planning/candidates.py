"""`CandidateSet`: the part of a space that a search explores."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from evocell.core.types import CostName
from evocell.latency.cost_model import CostModel
from evocell.spaces.base import ImageSpace
from evocell.storage.plan import StoredCandidateSet

# A candidate may cost this factor more than the largest baseline, or less than the smallest.
COST_HEADROOM = 1.3


@dataclass(frozen=True, kw_only=True)
class CandidateSet:
    """The architectures that the budget can train well, with a baseline for each cost bucket.

    Attributes:
        cost_model: The costs of the architectures, and their space.
        baselines: For each cost bucket, most expensive first, the baseline of each family. The
            first in a bucket is its default baseline.
        macs_range: The allowed MACs; None if the user chose the network sizes.
        min_params: The parameter count of the space's smallest baseline.
        space_macs_range: The arguments with which the space was restricted, if it was.
    """

    cost_model: CostModel
    baselines: list[list[Hashable]]
    macs_range: tuple[float, float] | None
    min_params: int
    space_macs_range: tuple[float, float] | None

    @property
    def space(self) -> ImageSpace[Any]:
        return self.cost_model.space

    @property
    def default_baselines(self) -> list[Hashable]:
        """The default baseline of each cost bucket, most expensive first."""
        return [bucket[0] for bucket in self.baselines]

    def contains(self, arch: Hashable, cost_name: CostName) -> bool:
        """Return whether `arch` is in the range of MACs, and not far above it in `cost_name`."""
        if self.macs_range is None:
            return True
        min_macs, max_macs = self.macs_range
        cost = self.cost_model.estimate_cost(arch)
        largest_cost = self.cost_model.estimate_cost(self.baselines[0][0])
        return (
            min_macs <= cost.macs <= max_macs
            and cost.params >= self.min_params
            and cost.get_value(cost_name) <= COST_HEADROOM * largest_cost.get_value(cost_name)
            and self.space.depends_on_input(arch)
        )

    def to_stored(self) -> StoredCandidateSet:
        return StoredCandidateSet(
            baselines=[list(map(self.space.to_text, bucket)) for bucket in self.baselines],
            macs_range=self.macs_range,
            min_params=self.min_params,
            space_macs_range=self.space_macs_range,
        )
