"""Prevention of duplicate trials."""

from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

import numpy as np

from evocell.strategies.base import StrategyContext

_MAX_SAMPLE_ATTEMPTS = 2_000


class Deduplicator[Arch: Hashable]:
    """Reserves each architecture at most once, and only if `context.allowed` accepts it."""

    def __init__(self, context: StrategyContext[Arch], rng: np.random.Generator) -> None:
        self._space = context.space
        self._is_allowed = context.allowed
        self._rng = rng
        self._visited: set[Arch] = set()

    def is_available(self, arch: Arch) -> bool:
        """Return whether `arch` is unvisited and satisfies the constraints."""
        return arch not in self._visited and (not self._is_allowed or self._is_allowed(arch))

    def mark_visited(self, arch: Arch) -> None:
        self._visited.add(arch)

    def reserve(self, arch: Arch) -> bool:
        """Mark `arch` as visited if it is available, and return whether it was."""
        if not self.is_available(arch):
            return False
        self.mark_visited(arch)
        return True

    def reserve_first(self, archs: Iterable[Arch]) -> Arch | None:
        """Reserve and return the first available of `archs`, consuming no later element."""
        return next(filter(self.reserve, archs), None)

    def reserve_random(self) -> Arch | None:
        """Reserve and return a random architecture, or None if none is found.

        If rejection sampling fails, an enumerable space is scanned in order, so that it can be
        searched exhaustively.
        """
        samples = (self._space.sample(self._rng) for _ in range(_MAX_SAMPLE_ATTEMPTS))
        arch = self.reserve_first(samples)
        return self.reserve_first(self._unscanned_archs) if arch is None else arch

    @cached_property
    def _unscanned_archs(self) -> Iterator[Arch]:
        return iter(self._space.list_architectures() or ())
