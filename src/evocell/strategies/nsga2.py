"""NSGA-II (Deb et al., 2002), which minimizes validation error and cost."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, islice

from evocell.core.types import Proposal
from evocell.strategies.base import StrategyContext
from evocell.strategies.batch import BatchStrategy
from evocell.strategies.genetic_operators import GeneticOperators

_DEFAULT_POPULATION_SIZE = 40
# Mating repeats until a generation has enough new architectures. The first attempts use the
# configured mutation rate; over the others, it rises linearly to 1.
_MAX_MATING_ATTEMPTS = 40
_CONSTANT_RATE_ATTEMPTS = 20


class NSGA2[Arch: Hashable](BatchStrategy[Arch]):
    """Asynchronous NSGA-II without duplicate trials.

    Generation 0 is the distinct `context.starts` or, if there are none, a random population. The
    next generation is created once all of the current one has been proposed, from the trials that
    are complete at that time.
    """

    def __init__(self, context: StrategyContext[Arch]) -> None:
        super().__init__(context)
        self._population_size = context.parameters.population or _DEFAULT_POPULATION_SIZE
        self._operators = GeneticOperators(context, self._population_size, self.rng)
        self.initial_trial_count = len(self.queue) or self._population_size

    def ask(self) -> Proposal[Arch] | None:
        proposal = super().ask()
        max_generations = self.context.parameters.generations
        if proposal and max_generations and proposal.generation >= max_generations:
            return None
        return proposal

    def propose_batch(self) -> Iterable[Arch | None]:
        random_archs = iter(self.deduplicator.reserve_random, None)
        return islice(chain(self._generate_new_offspring(), random_archs), self._population_size)

    def _generate_new_offspring(self) -> Iterator[Arch]:
        """Yield reserved offspring. Duplicates are discarded, so they cost no trial."""
        parents = self._operators.select_survivors(self.trials)
        if len(parents) == 0:
            return
        ramp_length = _MAX_MATING_ATTEMPTS - _CONSTANT_RATE_ATTEMPTS
        for attempt in range(1, _MAX_MATING_ATTEMPTS + 1):
            rate_increase = max(0, attempt - _CONSTANT_RATE_ATTEMPTS) / ramp_length
            offspring = self._operators.generate_offspring(
                parents,
                pair_count=self._population_size,
                mutation_rate=self.context.parameters.mutation + rate_increase,
            )
            for arch, genome in offspring:
                if self.deduplicator.reserve(arch):
                    self._operators.genome_by_arch[arch] = genome
                    yield arch
