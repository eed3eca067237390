from collections import Counter

import numpy as np
from pymoo.indicators.hv import HV

from evocell.spaces.thesis.space import WARM_START, ThesisSpace
from evocell.strategies.base import StrategyContext, StrategyParameters
from evocell.strategies.nsga2 import NSGA2
from evocell.strategies.random import RandomSearch

SPACE = ThesisSpace()


def count_operations(arch):
    return Counter(operation for operation, _ in arch.cell.branches)


def get_attention_fraction(arch):
    return sum(operation.startswith("attn") for operation, _ in arch.cell.branches) / 10


def test_cold_start_fills_every_generation(run_strategy):
    context = StrategyContext(SPACE, parameters=StrategyParameters(population=10, generations=4))
    trials = run_strategy(NSGA2(context), get_attention_fraction, trial_count=999)
    assert Counter(trial.generation for trial in trials) == {0: 10, 1: 10, 2: 10, 3: 10}


def test_warm_start_from_identical_genomes_produces_distinct_similar_offspring(run_strategy):
    context = StrategyContext(
        SPACE, starts=[WARM_START] * 40, parameters=StrategyParameters(generations=3)
    )
    trials = run_strategy(NSGA2(context), get_attention_fraction, trial_count=999)
    archs = [trial.arch for trial in trials]
    assert archs[0] == SPACE.from_genome(WARM_START)
    assert len(archs) == 1 + 40 + 40
    assert len(set(archs)) == len(archs)
    inherited_counts = [
        (count_operations(child) & count_operations(archs[0])).total() for child in archs[1:41]
    ]
    assert min(inherited_counts) >= 7


def test_nsga2_reaches_higher_hypervolume_than_random_search(run_strategy):
    def measure_hypervolume(strategy_class, seed):
        context = StrategyContext(SPACE, seed, parameters=StrategyParameters(population=20))
        trials = run_strategy(strategy_class(context), get_attention_fraction, trial_count=400)
        points = [(1 - trial.score, trial.cost.macs / 1e9) for trial in trials]
        return HV(ref_point=np.ones(2))(np.array(points))

    worst_nsga2 = min(measure_hypervolume(NSGA2, seed) for seed in range(3))
    best_random = max(measure_hypervolume(RandomSearch, seed) for seed in range(3))
    assert worst_nsga2 > best_random
