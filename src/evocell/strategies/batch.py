"""The base class of the built-in strategies."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Iterable

import numpy as np

from evocell.core.types import Proposal, Trial
from evocell.strategies.base import StrategyContext
from evocell.strategies.deduplicator import Deduplicator


class BatchStrategy[Arch: Hashable](ABC):
    """A `Strategy` that proposes a batch of architectures at a time, and none of them twice.

    Generation 0 consists of `context.starts`, followed by random architectures up to
    `initial_trial_count`. Each later generation is the result of one call to `propose_batch`, or
    one random architecture if that is empty.

    Attributes:
        encoder: The encoder of the space, if the search has an encoding.
        trials: Completed trials, in the order of the calls to `tell`.
        queue: Reserved architectures that `ask` has not returned yet.
        pending: Architectures that `ask` has returned and whose trials are not complete.
    """

    # The default for `StrategyParameters.initial`.
    initial_trial_count = 10

    def __init__(self, context: StrategyContext[Arch]) -> None:
        self.context = context
        self.space = context.space
        self.encoder = context.atlas
        self.rng = np.random.default_rng(context.seed)
        self.deduplicator = Deduplicator(context, self.rng)
        self.initial_trial_count = context.parameters.initial or self.initial_trial_count
        self.trials: list[Trial[Arch]] = []
        start_archs = map(self.space.from_genome, context.starts)
        self.queue = deque(filter(self.deduplicator.reserve, start_archs))
        self.pending: set[Arch] = set()
        self._generation = 0

    @abstractmethod
    def propose_batch(self) -> Iterable[Arch | None]:
        """Return the next architectures, reserved with `deduplicator`. A None is ignored."""

    def ask(self) -> Proposal[Arch] | None:
        if not self.queue and len(self.trials) + len(self.pending) >= self.initial_trial_count:
            if self.context.lockstep and self.pending:
                return None
            self._generation += 1
            self.queue.extend(arch for arch in self.propose_batch() if arch is not None)
        arch = self.queue.popleft() if self.queue else self.deduplicator.reserve_random()
        if arch is None:
            return None
        self.pending.add(arch)
        return Proposal(arch, generation=self._generation)

    def tell(self, trial: Trial[Arch]) -> None:
        # After a resume, `trial` may be one that this instance never proposed.
        self.deduplicator.mark_visited(trial.arch)
        self.pending.discard(trial.arch)
        self._generation = max(self._generation, trial.generation)
        if trial.arch in self.queue:
            self.queue.remove(trial.arch)
        self.trials.append(trial)

    def get_shuffled_neighbors(self, arch: Arch) -> list[Arch]:
        neighbors = self.space.neighbours(arch)
        return [neighbors[index] for index in self.rng.permutation(len(neighbors)).tolist()]


def rank_architectures[Arch: Hashable](trials: Iterable[Trial[Arch]]) -> list[Arch]:
    """Return the architectures of the successful `trials`, by descending score."""
    successful_trials = (trial for trial in trials if trial.status == "ok")
    ranked_trials = sorted(successful_trials, key=lambda trial: -(trial.score or 0))
    return [trial.arch for trial in ranked_trials]
