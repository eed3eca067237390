"""Local search (White, Nolen and Savani, 2021)."""

from collections.abc import Hashable, Iterable, Iterator
from heapq import heappop, heappush
from itertools import islice

from evocell.core.types import Trial
from evocell.strategies.base import StrategyContext
from evocell.strategies.batch import BatchStrategy

# With an encoding, a neighborhood has the size of that of a NAS-Bench-201 cell.
_NEAREST_NEIGHBOR_COUNT = 24


class LocalSearch[Arch: Hashable](BatchStrategy[Arch]):
    """Evaluates the neighbors of the best architecture that still has unvisited ones."""

    def __init__(self, context: StrategyContext[Arch]) -> None:
        super().__init__(context)
        self._remaining_neighbors: dict[Arch, Iterator[Arch]] = {}
        # A min-heap of (negated score, index in `trials`).
        self._trial_heap: list[tuple[float, int]] = []

    def tell(self, trial: Trial[Arch]) -> None:
        if trial.score is not None:
            heappush(self._trial_heap, (-trial.score, len(self.trials)))
        super().tell(trial)

    def propose_batch(self) -> Iterable[Arch | None]:
        while self._trial_heap:
            _, best_index = self._trial_heap[0]
            arch = self.trials[best_index].arch
            if arch not in self._remaining_neighbors:
                self._remaining_neighbors[arch] = iter(self._find_neighbors(arch))
            neighbor = self.deduplicator.reserve_first(self._remaining_neighbors[arch])
            if neighbor is not None:
                return [neighbor]
            heappop(self._trial_heap)
        return []

    def _find_neighbors(self, arch: Arch) -> list[Arch]:
        if self.encoder:
            return list(islice(self.encoder.find_nearest(arch, self.rng), _NEAREST_NEIGHBOR_COUNT))
        return self.get_shuffled_neighbors(arch)
