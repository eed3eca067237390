"""DARTS networks: costs against torch and published figures, and a search on images."""

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import evocell
from evocell.core.types import Task
from evocell.networks.registry import build_network
from evocell.spaces.darts.image_space import DartsImageSpace

# The second-order cell, as the DARTS code prints it.
DARTS_V2 = (
    "Genotype(normal=[('sep_conv_3x3', 0), ('sep_conv_3x3', 1), ('sep_conv_3x3', 0), "
    "('sep_conv_3x3', 1), ('sep_conv_3x3', 1), ('skip_connect', 0), ('skip_connect', 0), "
    "('dil_conv_3x3', 2)], normal_concat=[2, 3, 4, 5], reduce=[('max_pool_3x3', 0), "
    "('max_pool_3x3', 1), ('skip_connect', 2), ('max_pool_3x3', 1), ('max_pool_3x3', 0), "
    "('skip_connect', 2), ('skip_connect', 2), ('max_pool_3x3', 1)], reduce_concat=[2, 3, 4, 5])"
)
CIFAR10 = Task(3, 32, 32, 10)
IMAGENET = Task(3, 224, 224, 1000)


@pytest.mark.parametrize(
    ("text", "task", "expected_params"),
    [
        ("cate-small:20@36", CIFAR10, 3.5e6),
        ("cate-large:20@36", CIFAR10, 4.1e6),
        pytest.param(f"{DARTS_V2}:20@36", CIFAR10, 3.3e6, id="darts-v2-cifar10"),
        ("cate-small:14@48", IMAGENET, 5.0e6),
        ("cate-large:14@48", IMAGENET, 5.8e6),
        pytest.param(f"{DARTS_V2}:14@48", IMAGENET, 4.7e6, id="darts-v2-imagenet"),
    ],
)
def test_parameter_count_matches_published(text, task, expected_params):
    with torch.device("meta"):
        network = build_network(DartsImageSpace(task).from_text(text), task)
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    description = evocell.describe(text, size=task.height, classes=task.class_count, latency=False)
    assert parameter_count == pytest.approx(expected_params, abs=5e4)
    assert description.params == parameter_count


@pytest.mark.parametrize("seed", range(8))
def test_cost_matches_torch(seed):
    task = Task(channels=3 if seed % 2 else 1, height=9 + 5 * seed, width=22, class_count=7)
    space = DartsImageSpace.create(task, ["2@3", "4@6:imagenet", "5@4"])
    arch = space.sample(np.random.default_rng(seed))
    network = build_network(arch, task).eval()
    with FlopCounterMode(display=False) as flop_counter:
        network(torch.zeros(1, task.channels, task.height, task.width))
    cost = space.compute_cost(arch)
    assert 2 * cost.macs == flop_counter.get_total_flops()
    assert cost.params == sum(parameter.numel() for parameter in network.parameters())


def test_cate_preset_searches_darts_space(image_directory, quick_settings, tmp_path):
    run = evocell.search(
        image_directory,
        preset="cate",
        space="darts",
        network="2@4:imagenet",
        final_network="3@8:imagenet",
        initial=3,
        batch=1,
        trials=5,
        out=tmp_path,
        **quick_settings,
    )
    assert [trial.status for trial in run.trials] == ["ok"] * 5
    assert run.best.arch.endswith(":3@8:imagenet")
    assert run.best.test_accuracy > 0.85
