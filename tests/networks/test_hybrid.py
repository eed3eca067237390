"""Hybrid networks: costs, equivalence of implementations, gradients and the residual path."""

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from evocell.core.types import Task
from evocell.exporters.onnx import export_onnx
from evocell.inference.runtime import OnnxRunner
from evocell.networks.layers import Kernels
from evocell.networks.registry import build_network
from evocell.spaces.hybrid.arch import ENTRIES, OPERATIONS
from evocell.spaces.hybrid.space import HybridSpace

TASKS = [Task(), Task(1, 28, 28, 2), Task(3, 21, 67, 7), Task(3, 224, 224, 100), Task(1, 1, 3, 2)]
# Uses input downsampling, every entry and every operation.
ALL_LAYERS_TEXT = "hybrid:in37:" + ":".join(
    f"{entry}@{64 + 4 * index},{OPERATIONS[index]},{OPERATIONS[index + 3]}+conv3.0,x2"
    for index, entry in enumerate(ENTRIES)
)


def make_archs(task, sample_count):
    """Return `ALL_LAYERS_TEXT`, `sample_count` samples and as many decoded random genomes."""
    space = HybridSpace(task, min_macs=1e5, max_macs=3e7)
    rng = np.random.default_rng(task.width)
    genomes = rng.integers(space.genes, size=(sample_count, len(space.genes))).tolist()
    return [
        space.from_text(ALL_LAYERS_TEXT),
        *(space.sample(rng) for _ in range(sample_count)),
        *(space.from_genome(tuple(genome)) for genome in genomes),
    ]


@pytest.mark.parametrize("task", TASKS, ids=str)
def test_cost_matches_torch(task):
    for arch in make_archs(task, sample_count=8):
        network = build_network(arch, task).eval()
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as flop_counter:
            network(torch.zeros(1, task.channels, task.height, task.width))
        cost = HybridSpace(task).compute_cost(arch)
        assert 2 * cost.macs == flop_counter.get_total_flops()
        assert cost.params == sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize("task", TASKS, ids=str)
def test_alternative_kernels_and_onnx_match_reference_logits(task):
    images = torch.rand(3, task.channels, task.height, task.width, generator=torch.manual_seed(0))
    for arch in make_archs(task, sample_count=1):
        reference = build_network(arch, task).eval()
        # Undo the small initialization, so that every branch affects the logits.
        for parameter in reference.parameters():
            if parameter.ndim > 1:
                parameter.data *= 4
        alternative = build_network(arch, task, Kernels("convolution", "matmul")).eval()
        alternative.load_state_dict(reference.state_dict())

        expected = reference(images).detach().numpy()
        tolerance = 1e-4 * np.abs(expected).max()
        onnx_logits = OnnxRunner(export_onnx(reference, task, ())).run(images.numpy())
        assert np.abs(onnx_logits - expected).max() < tolerance
        assert np.abs(alternative(images).detach().numpy() - expected).max() < tolerance


def test_all_parameters_get_gradients_from_smaller_inputs():
    task = Task(3, 96, 96, 4)
    network = build_network(HybridSpace(task).from_text(ALL_LAYERS_TEXT), task)
    network.head(network.extract_features(torch.rand(4, 3, 26, 26))).square().sum().backward()
    unused = [name for name, parameter in network.named_parameters() if not parameter.grad.any()]
    assert unused == []


def test_cell_with_zero_weights_is_identity():
    space = HybridSpace()
    without_cells = build_network(space.from_text("hybrid:patch4@32"), space.task).eval()
    arch = space.from_text("hybrid:patch4@32,basic+ffn2,sep3.0,x3")
    with_cells = build_network(arch, space.task).eval()
    for parameter in with_cells.parameters():
        parameter.data.zero_()
    with_cells.load_state_dict(without_cells.state_dict(), strict=False)
    images = torch.rand(2, 3, 32, 32)
    assert torch.equal(with_cells(images), without_cells(images))
