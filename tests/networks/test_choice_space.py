"""User-defined spaces. tests/test_plugins.py covers their use as plugins."""

import pytest
from torch import nn

from evocell.core.errors import UsageError
from evocell.core.types import Task
from evocell.networks.choice_space import ChoiceSpace
from evocell.networks.registry import build_network
from evocell.spaces.base import PairingConfig


class ConvolutionSpace(ChoiceSpace):
    name = "convolution"
    options = {"width": (4, 8), "kernel_size": ((1, 3), (3, 3))}  # noqa: RUF012

    def body(self, width, kernel_size):
        convolution = nn.Conv2d(self.task.channels, width, kernel_size)
        return nn.Sequential(convolution, nn.AdaptiveAvgPool2d(1), nn.Flatten())


SPACE = ConvolutionSpace()
ARCH = SPACE.from_text("convolution:kernel_size=(1, 3), width=8")


def test_subclass_inherits_protocol_defaults():
    assert SPACE.surrogate_encoding == "features+cost"
    assert SPACE.pairing == PairingConfig()
    assert SPACE.resize(ARCH, "3@256") == ARCH


def test_network_disables_cuda_graphs_and_batch_norm_folding():
    network = build_network(ARCH, SPACE.task)
    assert not network.supports_cuda_graphs
    assert not network.supports_bn_folding


def test_baseline_families_increment_options_in_both_orders():
    families = [[arch.genome for arch in family] for family in SPACE.get_baseline_families()]
    assert families == [[(0, 0), (1, 0), (1, 1)], [(0, 0), (0, 1), (1, 1)]]


def test_compute_cost_reports_body_that_fails_on_task():
    with pytest.raises(UsageError, match="fails on images of 1x1"):
        ConvolutionSpace(Task(3, 1, 1)).compute_cost(ARCH)
