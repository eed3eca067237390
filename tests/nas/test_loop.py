import zlib
from itertools import groupby, islice
from math import inf

import numpy as np
import pytest

from evocell.core.types import Fidelity, ValidationScores
from evocell.execution.executor import InlineExecutor, Job
from evocell.nas.loop import run_trials
from evocell.spaces.nasbench201 import NasBench201
from evocell.strategies.base import StrategyContext, StrategyParameters
from evocell.strategies.registry import create_strategy, open_strategy_encoder
from evocell.strategies.surrogates.base import SurrogateStrategy
from evocell.strategies.surrogates.gaussian_process import GaussianProcess

SPACE = NasBench201()
SPACE_ENCODER = open_strategy_encoder("auto", None, SPACE)
POPULATION_SIZE = 6


class RandomOrderExecutor(InlineExecutor):
    """Simulates parallel workers by completing jobs in a random order."""

    def __init__(self, slot_count, seed):
        super().__init__()
        self.slot_count = slot_count
        self.rng = np.random.default_rng(seed)
        self.running_job_counts = []

    def wait(self):
        self.running_job_counts.append(len(self._pending_jobs))
        self.rng.shuffle(self._pending_jobs)
        return super().wait()


class FunctionEvaluator:
    def __init__(self, compute_score):
        self.compute_score = compute_score

    def create_job(self, arch, fidelity):
        return Job(lambda: ValidationScores(0.5, self.compute_score(arch)))


def compute_synthetic_score(arch):
    """Return a deterministic score that increases with the operation indices of `arch`."""
    noise = zlib.crc32(repr(arch).encode()) / 2**32
    return 0.3 + sum(arch) / 50 + noise / 20


def run_search(
    strategy_name,
    trial_count,
    executor=None,
    *,
    compute_score=compute_synthetic_score,
    lockstep=False,
    seed=0,
    **loop_options,
):
    """Return a lazy iterator over the trials of a search in NAS-Bench-201."""
    context = StrategyContext(
        SPACE,
        seed,
        parameters=StrategyParameters(population=POPULATION_SIZE),
        atlas=SPACE_ENCODER if strategy_name == "auto" else None,
        lockstep=lockstep,
    )
    return run_trials(
        create_strategy(strategy_name, context),
        FunctionEvaluator(compute_score),
        fidelity=Fidelity(),
        get_cost=SPACE.compute_cost,
        should_start=lambda started_count: started_count < trial_count,
        executor=executor,
        **loop_options,
    )


def summarize_trials(trials):
    """Return the id, architecture and generation of each trial, sorted by id."""
    return sorted((trial.id, trial.arch, trial.generation) for trial in trials)


def test_exception_or_nan_score_fails_only_its_own_trial():
    score_functions = iter([lambda: 0.5, lambda: 1 / 0, lambda: float("nan"), lambda: 0.25])
    trials = list(run_search("random", 4, compute_score=lambda _: next(score_functions)()))
    assert [trial.status for trial in trials] == ["ok", "failed", "failed", "ok"]
    assert trials[1].error == "ZeroDivisionError: division by zero"


@pytest.mark.parametrize("strategy_name", ["auto", "nsga2", "evolution"])
@pytest.mark.parametrize(("max_pending", "is_reproducible"), [(6, True), (None, False)])
def test_max_pending_makes_trials_independent_of_completion_order(
    strategy_name, max_pending, is_reproducible
):
    first_trials, second_trials = (
        run_search(strategy_name, 24, RandomOrderExecutor(3, seed), max_pending=max_pending)
        for seed in (1, 2)
    )
    assert (summarize_trials(first_trials) == summarize_trials(second_trials)) == is_reproducible


def test_all_slots_stay_busy_across_generation_boundaries():
    executor = RandomOrderExecutor(slot_count=4, seed=0)
    list(run_search("nsga2", 30, executor))
    assert executor.running_job_counts == [4] * 27 + [3, 2, 1]


def test_lockstep_search_with_several_workers_matches_sequential_search():
    executor = RandomOrderExecutor(slot_count=4, seed=0)
    trials = list(run_search("nsga2", 24, executor, lockstep=True, max_pending=inf))
    generations = groupby(trials, lambda trial: trial.generation)
    assert [len(list(group)) for _, group in generations] == [POPULATION_SIZE] * 4
    assert summarize_trials(trials) == summarize_trials(run_search("nsga2", 24))


@pytest.mark.parametrize("strategy_name", ["auto", "nsga2", "local"])
@pytest.mark.parametrize(("slot_count", "max_pending"), [(1, 1), (3, 9)])
def test_resumed_search_matches_uninterrupted_search(strategy_name, slot_count, max_pending):
    def resume_search(past_trials, seed):
        executor = RandomOrderExecutor(slot_count, seed)
        return run_search(
            strategy_name, 20, executor, max_pending=max_pending, past_trials=list(past_trials)
        )

    trials = list(islice(resume_search([], seed=0), 5))
    trials += islice(resume_search(trials, seed=1), 8)
    trials += resume_search(trials, seed=2)
    assert summarize_trials(trials) == summarize_trials(resume_search([], seed=0))


@pytest.mark.parametrize("max_pending", [None, 1, 9])
@pytest.mark.parametrize("seed", [0, 1])
def test_past_trials_are_kept_when_proposals_diverge(max_pending, seed):
    past_trials = list(islice(run_search("nsga2", 30, RandomOrderExecutor(5, seed=3)), 13))
    executor = RandomOrderExecutor(slot_count=2, seed=0)
    new_trials = run_search(
        "nsga2", 30, executor, seed=seed, max_pending=max_pending, past_trials=past_trials
    )
    trials = [*past_trials, *new_trials]
    assert len(trials) == 30
    assert len({trial.arch for trial in trials}) == 30
    assert len({trial.id for trial in trials}) == 30


def test_fantasies_for_pending_trials_diversify_parallel_proposals(monkeypatch):
    def measure_diversity():
        """Return the mean normalized Hamming distance from a proposal to the next three."""
        trials = run_search("auto", 24, RandomOrderExecutor(8, seed=0), max_pending=8)
        archs = np.array([arch for _, arch, _ in summarize_trials(trials)[8:]])
        return np.mean([archs[index] != archs[index + 1 : index + 4] for index in range(13)])

    diversity_with_fantasies = measure_diversity()
    monkeypatch.setattr(SurrogateStrategy, "_get_recent_fantasies", lambda _: [])
    assert diversity_with_fantasies > measure_diversity()


def test_surrogate_subsamples_long_history_and_still_improves_on_it(monkeypatch):
    past_trials = list(run_search("random", 3000))
    training_set_sizes = []
    original_fit = GaussianProcess.fit

    def record_and_fit(surrogate, vectors, targets):
        training_set_sizes.append(len(targets))
        original_fit(surrogate, vectors, targets)

    monkeypatch.setattr(GaussianProcess, "fit", record_and_fit)
    new_trials = list(run_search("auto", 3006, past_trials=past_trials))
    assert max(training_set_sizes) < 310
    past_median = np.median([trial.score for trial in past_trials])
    assert np.median([trial.score for trial in new_trials]) > past_median
