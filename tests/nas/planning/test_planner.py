from dataclasses import replace
from itertools import pairwise

import pytest

from evocell.core.time_budget import TimeBudget
from evocell.core.types import Task
from evocell.execution.executor import InlineExecutor
from evocell.nas.planning.planner import Planner
from evocell.pipeline import training_context
from evocell.settings.schema import SearchSettings
from evocell.spaces.hybrid.arch import HybridArch
from evocell.spaces.hybrid.space import HybridSpace
from evocell.spaces.thesis.space import ThesisSpace
from evocell.training.device import select_device

MACS_PER_SECOND = 25e9
CPU = select_device("cpu")
GPU = replace(CPU, device="cuda", gpu_memory_bytes=80 * 2**30)


@pytest.fixture(autouse=True)
def _simulate_throughput(monkeypatch):
    def measure_seconds_per_image(arch, task, *_):
        space = HybridSpace(task) if isinstance(arch, HybridArch) else ThesisSpace(task)
        return 1e-4 + space.compute_cost(arch).macs / MACS_PER_SECOND

    monkeypatch.setattr(training_context, "measure_seconds_per_image", measure_seconds_per_image)


def plan_search(seconds, image_count, device_config=CPU, **options):
    settings = SearchSettings.load(None, options)
    if settings.space == "auto":
        settings = settings.model_copy(update={"space": "hybrid"})
    planner = Planner(settings, device_config, InlineExecutor(), TimeBudget(seconds))
    candidates = planner.select_candidates(Task(), image_count)
    return candidates, planner.create_plan(candidates, image_count, image_count // 9)


def test_gpu_plan_follows_the_speed_measured_in_large_batches(monkeypatch):
    batch_sizes = set()

    def plan_with_speed(macs_per_second):
        def measure_seconds_per_image(arch, task, recipe, _):
            batch_sizes.add(recipe.batch_size)
            return 2e-6 + HybridSpace(task).compute_cost(arch).macs / macs_per_second

        monkeypatch.setattr(
            training_context, "measure_seconds_per_image", measure_seconds_per_image
        )
        return plan_search(120, 45_000, GPU)[1]

    slow, fast = plan_with_speed(1e12), plan_with_speed(25e12)
    assert batch_sizes == {512}
    # The best size grows with the square root of the speed.
    assert 3 < fast.max_macs / slow.max_macs < 7
    assert fast.trial_image_count >= 64 * 512


def test_plan_for_a_trial_count_is_the_same_on_a_gpu():
    assert plan_search(None, 45_000, GPU, trials=20)[1] == plan_search(None, 45_000, trials=20)[1]


def test_thesis_preset_plans_the_published_search():
    candidates, plan = plan_search(1e9, 45_000, preset="thesis-cold")
    assert plan.population_size == 40
    assert plan.max_trial_count == 2000
    assert plan.max_macs is None
    assert plan.trial_image_count == 20 * 25_000
    assert plan.trial_valid_image_count == 25_000
    assert plan.promotions_per_bucket == 0
    assert plan.finalist_count == 1
    assert plan.final_network == "6@512"
    assert plan.final_image_count == 200 * 45_000
    assert len(candidates.space.genes) == 20
    assert candidates.space.to_text(candidates.default_baselines[0]).endswith(":3@256")


def test_more_time_plans_larger_networks_and_more_and_longer_trials():
    plans = [plan_search(seconds, 45_000)[1] for seconds in (60, 3600, 100_000)]
    for shorter, longer in pairwise(plans):
        assert shorter.max_macs < longer.max_macs
        assert shorter.expected_trial_count < longer.expected_trial_count
        assert shorter.trial_image_count < longer.trial_image_count
    assert plans[0].population_size < plans[-1].population_size


def test_small_dataset_limits_the_network_size():
    _, small_plan = plan_search(100_000, 200)
    _, large_plan = plan_search(100_000, 45_000)
    assert small_plan.max_macs < large_plan.max_macs / 10


def test_large_dataset_spends_its_time_on_final_training():
    _, plan = plan_search(600, 45_000)
    assert plan.final_training_seconds > 520
    assert plan.promotions_per_bucket < 2


def test_small_dataset_spends_time_on_promotions():
    _, plan = plan_search(600, 1_000)
    assert plan.final_training_seconds < 400
    assert plan.promotions_per_bucket >= 2


def test_constraint_gives_most_of_the_time_to_a_baseline_just_below_it():
    candidates, plan = plan_search(600, 45_000, max_macs="18M")
    baselines = candidates.default_baselines
    assert [candidates.contains(arch, "macs") for arch in baselines] == [True] * 5
    assert 0.75 < plan.final_training_seconds * plan.largest_finalist_fraction / 600 <= 0.8
    assert 16e6 < candidates.space.compute_cost(baselines[0]).macs <= plan.max_macs <= 18e6


@pytest.mark.parametrize("cost_name", ["macs", "params"])
def test_parameter_limit_selects_the_family_with_the_most_macs_per_parameter(cost_name):
    candidates, _ = plan_search(600, 45_000, max_params="30k", cost=cost_name)
    cost = candidates.space.compute_cost(candidates.default_baselines[0])
    assert cost.params <= 30_000
    assert cost.macs > 1.5e6
    assert len(candidates.baselines) == 5
