from dataclasses import asdict

import pytest

from evocell.core.errors import UsageError
from evocell.spaces.registry import SPACES
from evocell.strategies.base import StrategyContext, StrategyParameters
from evocell.strategies.registry import (
    STRATEGIES,
    create_strategy,
    get_strategy_settings,
    open_strategy_encoder,
)

SPACE = SPACES["darts"]()


class RecordingParameters:
    """Stands in for `StrategyParameters`, and records which fields are read."""

    def __init__(self, parameters):
        self.values = asdict(parameters)
        self.accessed_fields = set()

    def __getattr__(self, name):
        self.accessed_fields.add(name)
        return self.values[name]


@pytest.mark.parametrize("name", STRATEGIES)
def test_declared_settings_are_the_parameters_that_strategy_reads(run_strategy, name):
    parameters = RecordingParameters(StrategyParameters(population=2, initial=2))
    encoder = open_strategy_encoder(name, None, SPACE)
    strategy = create_strategy(name, StrategyContext(SPACE, parameters=parameters, atlas=encoder))
    run_strategy(strategy, lambda arch: 1 / SPACE.compute_cost(arch).macs, trial_count=3)
    # NSGA-II replaces the base class's `initial` with the size of its first generation.
    overridden_fields = {"initial"} if name == "nsga2" else set()
    assert get_strategy_settings(name) == parameters.accessed_fields - overridden_fields


def test_plugin_has_no_declared_settings():
    assert get_strategy_settings("climber") is None


def test_surrogate_strategy_requires_encoder():
    with pytest.raises(UsageError, match="needs an encoding"):
        create_strategy("gp", StrategyContext(SPACE))
