"""How a search uses its baselines: as the strategy's first trials, and as incumbents."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from evocell.nas.constraints import Constraints
from evocell.nas.planning.candidates import CandidateSet
from evocell.nas.planning.plan import Plan
from evocell.nas.planning.rules import CONVERGED_SCALING_EXPONENT
from evocell.nas.strategy_context import build_strategy_context
from evocell.settings.schema import SearchSettings
from evocell.spaces.base import Genome
from evocell.strategies.base import StrategyContext

# The fraction of the trials that baselines may take before the strategy proposes any.
_BASELINE_TRIAL_FRACTION = 0.6


def create_strategy_context(
    settings: SearchSettings, candidates: CandidateSet, plan: Plan
) -> StrategyContext[Any]:
    """Return the context of a strategy that searches `candidates` under the constraints."""
    constraints = Constraints.from_settings(settings)
    estimate_cost = candidates.cost_model.estimate_cost

    def is_allowed(arch: Hashable) -> bool:
        is_feasible = constraints.is_satisfied_by(estimate_cost(arch))
        return is_feasible and candidates.contains(arch, settings.cost)

    return build_strategy_context(
        settings,
        candidates.space,
        is_allowed=is_allowed,
        starts=_get_initial_genomes(settings, candidates, plan),
        estimate_cost=estimate_cost,
        parameters=replace(settings.get_strategy_parameters(), population=plan.population_size),
        lockstep=bool(settings.preset),
    )


def select_initial_baselines(
    settings: SearchSettings, candidates: CandidateSet, plan: Plan
) -> list[Hashable]:
    """Return the baselines to try first, in order.

    The default baselines come first, then the other families' in turn. Under a constraint, the
    whole of the most expensive bucket follows the default baselines.
    """
    defaults = candidates.default_baselines
    largest_bucket = candidates.baselines[0] if Constraints.from_settings(settings) else []
    by_family = (arch for family in zip_longest(*candidates.baselines) for arch in family if arch)
    baselines = list(dict.fromkeys([*defaults, *largest_bucket, *by_family]))
    if settings.has_custom_strategy:
        min_count = len(defaults)
    else:
        min_count = 2 * len(defaults) if plan.promotions_per_bucket else len(baselines)
    return baselines[: max(min_count, round(_BASELINE_TRIAL_FRACTION * plan.expected_trial_count))]


def get_incumbents(settings: SearchSettings, candidates: CandidateSet, plan: Plan) -> set[Hashable]:
    """Return the baselines that promotion prefers to other trials.

    The default family is the best when training is short. When it is long enough to overfit, the
    second family is as likely to be.
    """
    if settings.start != "designs":
        return set()
    family_count = 2 if plan.scaling_exponent <= CONVERGED_SCALING_EXPONENT else 1
    return {arch for bucket in candidates.baselines for arch in bucket[:family_count]}


def _get_initial_genomes(
    settings: SearchSettings, candidates: CandidateSet, plan: Plan
) -> list[Genome]:
    match settings.start:
        case "cold":
            return []
        case "warm":
            return [candidates.space.get_warm_start()]
        case "designs":
            baselines = select_initial_baselines(settings, candidates, plan)
            return [candidates.space.to_genome(arch) for arch in baselines]
