"""Creating the strategy of a space, and numbering its trials after the other space's."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.strategy_context import build_strategy_context
from evocell.spaces.base import ImageSpace
from evocell.storage.records import TrialRecord
from evocell.strategies.base import Strategy
from evocell.strategies.registry import create_strategy

_REFERENCE_POINT_MARGIN = 0.4


def create_space_strategy(
    context: PretrainedContext,
    space: ImageSpace[Any],
    *,
    starts: Sequence[Hashable],
    is_allowed: Callable[[Any], bool],
) -> Strategy[Any]:
    """Return the user's strategy for `space`. It first proposes `starts`."""
    strategy_context = build_strategy_context(
        context.settings,
        space,
        is_allowed=is_allowed,
        starts=[space.to_genome(arch) for arch in starts],
        estimate_cost=context.candidates.estimate_cost,
        reference_point_margin=_REFERENCE_POINT_MARGIN,
    )
    return create_strategy(context.settings.strategy, strategy_context)


def get_next_trial_id(context: PretrainedContext) -> int:
    return max((trial.id for trial in context.run.journal.get_records(TrialRecord)), default=-1) + 1
