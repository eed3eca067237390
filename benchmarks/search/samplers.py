"""Optuna's samplers as multi-objective evocell strategies."""

from collections.abc import Callable, Hashable
from functools import partial
from math import log
from typing import Any

import optuna

import evocell

SAMPLERS: dict[str, Callable[..., optuna.samplers.BaseSampler]] = {
    "GPSampler": optuna.samplers.GPSampler,
    "TPESampler": optuna.samplers.TPESampler,
    "NSGAIISampler": partial(optuna.samplers.NSGAIISampler, population_size=20),
}
# A gene with more values than this is a width, so it is sampled as an ordered integer.
MAX_CATEGORY_COUNT = 12
MAX_ATTEMPTS_PER_PROPOSAL = 50

optuna.logging.set_verbosity(optuna.logging.ERROR)


class OptunaStrategy:
    """Maximizes the score and minimizes log MACs with the sampler `SAMPLERS[sampler_name]`.

    It starts from the same genomes as the built-in strategies. An architecture that is repeated or
    violates a constraint does not use a trial.
    """

    def __init__(self, sampler_name: str, context: evocell.StrategyContext[Any]) -> None:
        sampler = SAMPLERS[sampler_name](seed=context.seed)
        self._study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)
        self._context = context
        self._objectives_by_arch: dict[Hashable, tuple[float, float]] = {}
        self._pending_trials: dict[Hashable, optuna.Trial] = {}
        for genome in context.starts:
            self._study.enqueue_trial({str(index): gene for index, gene in enumerate(genome)})

    def ask(self) -> evocell.Proposal[Any] | None:
        is_allowed = self._context.allowed
        for _ in range(MAX_ATTEMPTS_PER_PROPOSAL):
            optuna_trial = self._study.ask()
            arch = self._suggest_arch(optuna_trial)
            if arch in self._objectives_by_arch:
                self._study.tell(optuna_trial, self._objectives_by_arch[arch])
            elif is_allowed and not is_allowed(arch):
                self._study.tell(optuna_trial, state=optuna.trial.TrialState.FAIL)
            else:
                self._pending_trials[arch] = optuna_trial
                return evocell.Proposal(arch)
        return None

    def tell(self, trial: evocell.Trial[Any]) -> None:
        objectives = (trial.score or 0.0, log(trial.cost.macs))
        self._objectives_by_arch[trial.arch] = objectives
        self._study.tell(self._pending_trials.pop(trial.arch), objectives)

    def _suggest_arch(self, optuna_trial: optuna.Trial) -> Hashable:
        space = self._context.space
        genome = tuple(
            optuna_trial.suggest_int(str(index), 0, value_count - 1)
            if value_count > MAX_CATEGORY_COUNT
            else optuna_trial.suggest_categorical(str(index), range(value_count))
            for index, value_count in enumerate(space.genes)
        )
        return space.from_genome(genome)
