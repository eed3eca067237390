from types import SimpleNamespace

import pytest

from evocell.core.progress import ProgressObserver
from evocell.core.time_budget import TimeBudget
from evocell.core.types import Fidelity, Trial, ValidationScores
from evocell.execution.executor import InlineExecutor, Job
from evocell.latency.cost_model import CostModel
from evocell.nas.constraints import Constraints
from evocell.nas.context import SearchContext
from evocell.nas.promotion import FinalistSelector
from evocell.spaces.hybrid.space import HybridSpace
from evocell.storage.journal import Journal

SPACE = HybridSpace()
# SMALL is alone in the cheaper of two cost buckets.
SMALL = SPACE.from_text("hybrid:conv@4:conv@8")
BASELINE = SPACE.from_text("hybrid:max@16:max@32:max@64")
CHALLENGER = SPACE.from_text("hybrid:max@16:max@32:conv@256")
RUNNER_UP = SPACE.from_text("hybrid:max@16:conv@64:conv@128")
SLOW = SPACE.from_text("hybrid:keep@16,sep5,x3:patch8@16")


class LookupEvaluator:
    def __init__(self, scores):
        self._scores = scores

    def create_job(self, arch, fidelity):
        return Job(lambda: ValidationScores(self._scores[arch], self._scores[arch]))


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "trials.jsonl")


@pytest.fixture
def select_finalists(journal):
    def select(trial_scores, promotion_scores=None, scaling_exponent=0.0, constraints=None):
        plan = SimpleNamespace(
            finalist_count=2,
            promotions_per_bucket=2 if promotion_scores else 0,
            scaling_exponent=scaling_exponent,
            trial_image_count=100,
            promotion_image_count=400,
            final_image_count=1000,
            final_training_seconds=0,
        )
        context = SearchContext(
            run=SimpleNamespace(journal=journal),
            plan=plan,
            cost_model=CostModel(SPACE),
            constraints=constraints or Constraints(),
            cost_name="macs",
            time_budget=TimeBudget(None),
            executor=InlineExecutor(),
            observer=ProgressObserver(),
        )
        trials = [
            Trial(trial_id, arch, SPACE.compute_cost(arch), score, Fidelity(100))
            for trial_id, (arch, score) in enumerate(({SMALL: 0.9} | trial_scores).items())
        ]
        selector = FinalistSelector(
            context,
            LookupEvaluator(promotion_scores),
            valid_image_count=2000,
            incumbents={BASELINE},
        )
        return [trial.arch for trial in selector.select_finalists(trials)]

    return select


@pytest.mark.parametrize(("challenger_score", "expected"), [(0.705, BASELINE), (0.74, CHALLENGER)])
def test_baseline_loses_only_by_more_than_the_noise(select_finalists, challenger_score, expected):
    assert select_finalists({BASELINE: 0.70, CHALLENGER: challenger_score}) == [SMALL, expected]


@pytest.mark.parametrize(
    ("promotion_scores", "expected"),
    [
        ({BASELINE: 0.8, CHALLENGER: 0.75}, BASELINE),
        ({BASELINE: 0.75, CHALLENGER: 0.8}, CHALLENGER),
    ],
)
def test_baseline_is_promoted_with_the_best_trial_and_the_promotion_decides(
    select_finalists, journal, promotion_scores, expected
):
    trial_scores = {BASELINE: 0.5, CHALLENGER: 0.7, RUNNER_UP: 0.65}
    assert select_finalists(trial_scores, promotion_scores) == [SMALL, expected]
    assert [record.id for record in journal.records] == [2, 1]
    assert [record.images for record in journal.records] == [400, 400]


@pytest.mark.parametrize(("scaling_exponent", "expected"), [(0.0, SLOW), (0.2, BASELINE)])
def test_slow_network_is_penalized_when_training_time_is_scarce(
    select_finalists, scaling_exponent, expected
):
    scores = {BASELINE: 0.70, SLOW: 0.73}
    assert select_finalists(scores, scaling_exponent=scaling_exponent) == [SMALL, expected]


def test_trial_that_violates_a_constraint_is_replaced_by_the_next_best(select_finalists):
    constraints = Constraints(max_params=SPACE.compute_cost(BASELINE).params)
    scores = {BASELINE: 0.6, CHALLENGER: 0.8}
    assert select_finalists(scores, constraints=constraints) == [SMALL, BASELINE]
