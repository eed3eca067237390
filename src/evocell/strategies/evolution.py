"""Regularized evolution (Real et al., 2019)."""

from collections.abc import Hashable, Iterable

from evocell.strategies.base import StrategyContext
from evocell.strategies.batch import BatchStrategy, rank_architectures

_DEFAULT_POPULATION_SIZE = 20
# The fraction of the population that enters a tournament.
_TOURNAMENT_FRACTION = 0.5


class RegularizedEvolution[Arch: Hashable](BatchStrategy[Arch]):
    """Mutates the winner of a tournament. The population is the latest trials, not the best.

    A mutation is a neighbor in the space or, with an encoding, a perturbation of the vector.
    """

    def __init__(self, context: StrategyContext[Arch]) -> None:
        super().__init__(context)
        self._population_size = context.parameters.population or _DEFAULT_POPULATION_SIZE
        self.initial_trial_count = context.parameters.initial or self._population_size

    def propose_batch(self) -> Iterable[Arch | None]:
        population = self.trials[-self._population_size :]
        tournament_size = round(_TOURNAMENT_FRACTION * self._population_size)
        tournament_indices = self.rng.permutation(len(population))[:tournament_size]
        # If the winner has no unvisited mutation, the runner-up becomes the parent.
        for parent in rank_architectures(population[index] for index in tournament_indices):
            child = self.deduplicator.reserve_first(self._generate_mutations(parent))
            if child is not None:
                return [child]
        return []

    def _generate_mutations(self, parent: Arch) -> Iterable[Arch]:
        if self.encoder:
            return self.encoder.perturb_architecture(parent, self.rng)
        return self.get_shuffled_neighbors(parent)
