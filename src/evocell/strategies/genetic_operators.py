"""NSGA-II's survival, selection, crossover and mutation, built on pymoo's operators."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.operators.crossover.pntx import TwoPointCrossover
from pymoo.operators.mutation.pm import PolynomialMutation
from pymoo.operators.selection.tournament import TournamentSelection
from pymoo.operators.survival.rank_and_crowding import RankAndCrowding

from evocell.core.types import Trial
from evocell.spaces.base import Genome
from evocell.strategies.base import StrategyContext


class GeneticOperators[Arch: Hashable]:
    """Maintains an NSGA-II population and generates its offspring.

    Attributes:
        genome_by_arch: The genome from which an architecture was created. `space.to_genome`
            returns the canonical form, whose reordered genes would misalign crossover.
    """

    def __init__(
        self, context: StrategyContext[Arch], population_size: int, rng: np.random.Generator
    ) -> None:
        self._context = context
        self._population_size = population_size
        self._rng = rng
        genes = context.space.genes
        self._problem = Problem(len(genes), n_obj=2, xl=0, xu=np.array(genes) - 1)
        # Reversed, so that the first of several equivalent genomes is kept.
        self.genome_by_arch: dict[Arch, Genome] = {
            context.space.from_genome(genome): genome for genome in reversed(context.starts)
        }
        self._survivors: list[Trial[Arch]] = []
        self._processed_trial_count = 0

    def select_survivors(self, trials: Sequence[Trial[Arch]]) -> Population:
        """Update the population by non-dominated rank, then crowding distance, and return it.

        Args:
            trials: All completed trials. The successful ones that were appended since the last
                call compete with the previous survivors.
        """
        new_trials = trials[self._processed_trial_count :]
        self._processed_trial_count = len(trials)
        candidates = self._survivors + [trial for trial in new_trials if trial.score is not None]
        if not candidates:
            return Population()
        population = Population.new(
            X=np.array([self._get_genome(trial.arch) for trial in candidates]),
            F=np.array([self._get_objectives(trial) for trial in candidates]),
        )
        survivor_indices = RankAndCrowding().do(
            self._problem,
            population,
            n_survive=self._population_size,
            random_state=self._rng,
            return_indices=True,
        )
        self._survivors = [candidates[index] for index in survivor_indices]
        return population[survivor_indices]

    def generate_offspring(
        self, parents: Population, pair_count: int, mutation_rate: float
    ) -> Iterator[tuple[Arch, Genome]]:
        """Yield two offspring per pair of parents, in random order, with their genomes.

        Args:
            parents: The result of `select_survivors`.
            pair_count: Number of pairs to select by binary tournament.
            mutation_rate: Mutation probability per gene; values above 1 count as 1.
        """
        parameters = self._context.parameters
        selection = TournamentSelection(_select_tournament_winners)
        crossover = TwoPointCrossover(prob=parameters.crossover)
        mutation = PolynomialMutation(
            prob=1.0, prob_var=min(mutation_rate, 1.0), eta=parameters.eta
        )
        pairs = selection.do(
            self._problem, parents, n_select=pair_count, n_parents=2, random_state=self._rng
        )
        children = crossover.do(self._problem, pairs, random_state=self._rng)
        children = mutation.do(self._problem, children, random_state=self._rng)
        genomes = np.rint(children.get("X")).astype(int)
        for genome in map(tuple, self._rng.permutation(genomes).tolist()):
            yield self._context.space.from_genome(genome), genome

    def _get_genome(self, arch: Arch) -> Genome:
        return self.genome_by_arch.get(arch) or self._context.space.to_genome(arch)

    def _get_objectives(self, trial: Trial[Arch]) -> tuple[float, float]:
        """Return the values to minimize: the negated score and the cost, or 0 without one."""
        cost_name = self._context.cost
        return -(trial.score or 0), trial.cost.get_value(cost_name) if cost_name else 0


def _select_tournament_winners(
    population: Population, pairs: NDArray[np.intp], **_: Any
) -> NDArray[np.intp]:
    """Apply NSGA-II's crowded comparison: lower rank wins, then larger crowding distance.

    `pairs` holds indices into `population`, shape (tournament_count, 2). It is shuffled, so giving
    a tie to the first index breaks it at random.
    """
    ranks = population.get("rank")[pairs].T
    distances = population.get("crowding")[pairs].T
    second_wins = (ranks[1] < ranks[0]) | ((ranks[1] == ranks[0]) & (distances[1] > distances[0]))
    return np.where(second_wins, pairs[:, 1], pairs[:, 0])
