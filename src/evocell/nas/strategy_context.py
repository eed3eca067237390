"""The context that a search on images gives its strategy."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from evocell.core.types import Cost
from evocell.nas.constraints import Constraints
from evocell.settings.schema import SearchSettings
from evocell.spaces.base import Genome, ImageSpace
from evocell.strategies.base import StrategyContext
from evocell.strategies.registry import open_strategy_encoder

# Under a constraint, the most accurate point counts for as much hypervolume as all the others.
_CONSTRAINED_REFERENCE_POINT_MARGIN = 1.0


def build_strategy_context(
    settings: SearchSettings,
    space: ImageSpace[Any],
    *,
    is_allowed: Callable[[Any], bool],
    starts: Sequence[Genome],
    estimate_cost: Callable[[Any], Cost],
    **fields: Any,
) -> StrategyContext[Any]:
    """Return the context of the strategy in `settings`, with any further `fields` replaced."""
    context = StrategyContext(
        space=space,
        seed=settings.seed,
        cost=settings.cost,
        allowed=is_allowed,
        starts=starts,
        parameters=settings.get_strategy_parameters(),
        atlas=open_strategy_encoder(settings.strategy, settings.encoding, space),
        cost_function=estimate_cost,
    )
    if Constraints.from_settings(settings):
        fields["reference_point_margin"] = _CONSTRAINED_REFERENCE_POINT_MARGIN
    return replace(context, **fields)
