"""Properties that every built-in strategy has on every built-in space."""

import zlib
from collections import Counter
from functools import cache

import numpy as np
import pytest

from evocell.core.types import Trial
from evocell.encodings import space_encoder
from evocell.spaces.listed import ListedSpace
from evocell.spaces.registry import SPACES
from evocell.strategies.base import StrategyContext, StrategyParameters
from evocell.strategies.registry import STRATEGIES, create_strategy, open_strategy_encoder
from evocell.testing import check_strategy

STRATEGIES_AND_ENCODINGS = [
    *((name, None) for name in STRATEGIES),
    ("random", "adjacency-categorical"),
    ("evolution", "path"),
    ("local", "cate"),
]
pytestmark = pytest.mark.parametrize("space_name", SPACES)


@pytest.fixture(autouse=True)
def reduce_candidate_pool(monkeypatch):
    """Sampling the default pool for each proposal would take most of these tests' time."""
    monkeypatch.setattr(space_encoder, "_RANDOM_CANDIDATE_COUNT", 32)


@cache
def sample_subspace(space_name, sample_count):
    space = SPACES[space_name]()
    rng = np.random.default_rng(0)
    return ListedSpace(space, list(dict.fromkeys(space.sample(rng) for _ in range(sample_count))))


@cache
def get_space(space_name):
    """Return a space, or a sample of it if enumerating it would be slow."""
    if space_name in ("nasbench101", "nasbench201"):
        return sample_subspace(space_name, 500)
    return SPACES[space_name]()


@pytest.fixture(params=STRATEGIES_AND_ENCODINGS, ids=str)
def make_strategy(request):
    name, encoding = request.param

    def make_strategy(space, **context_fields):
        context = StrategyContext(
            space=space,
            parameters=StrategyParameters(population=4, initial=4, batch=4),
            atlas=open_strategy_encoder(name, encoding, space),
            **context_fields,
        )
        return create_strategy(name, context)

    return make_strategy


@pytest.fixture
def search_archs(run_strategy):
    """A function that runs a strategy on pseudorandom scores and returns its architectures."""

    def search_archs(strategy, *, trial_count):
        def get_score(arch):
            checksum = zlib.crc32(repr(arch).encode())
            if checksum % 4 == 0:
                raise MemoryError
            return checksum / 2**32

        trials = run_strategy(strategy, get_score, trial_count=trial_count)
        return [trial.arch for trial in trials]

    return search_archs


@pytest.mark.parametrize(("name", "encoding"), STRATEGIES_AND_ENCODINGS)
def test_strategy_satisfies_contract(space_name, name, encoding):
    check_strategy(f"{name}@{encoding}" if encoding else name, get_space(space_name))


def test_search_ends_after_all_allowed_architectures(space_name, make_strategy, search_archs):
    space = sample_subspace(space_name, 14)
    allowed_archs = space.list_architectures()[2:]
    strategy = make_strategy(space, allowed=allowed_archs.__contains__)
    assert Counter(search_archs(strategy, trial_count=99)) == Counter(allowed_archs)


def test_starts_come_first_and_past_trials_are_skipped(space_name, make_strategy):
    space = sample_subspace(space_name, 14)
    start_arch, past_arch = space.list_architectures()[:2]
    strategy = make_strategy(space, starts=[space.to_genome(start_arch)])
    strategy.tell(Trial(0, past_arch, space.compute_cost(past_arch), valid_accuracy=0.5))
    proposed_archs = [proposal.arch for proposal in iter(strategy.ask, None)]
    assert proposed_archs[0] == start_arch
    assert set(proposed_archs) == set(space.list_architectures()) - {past_arch}
