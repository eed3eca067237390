"""Thesis networks: costs, equivalence of implementations, and conformance to the thesis."""

from itertools import product

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from evocell.core.types import Task
from evocell.networks.layers import Kernels
from evocell.networks.registry import build_network
from evocell.networks.thesis_operations import build_operation
from evocell.spaces.thesis.arch import NetworkSize
from evocell.spaces.thesis.cell import OPERATIONS
from evocell.spaces.thesis.space import ThesisSpace

TASK = Task(3, 16, 16, 5)
SPACE = ThesisSpace(TASK)
ALL_KERNELS = [
    Kernels(*options)
    for options in product(("linear", "convolution"), ("fused", "matmul"), (False, True))
]


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


def make_random_case(seed):
    """Return a space, an architecture and three images, all of which vary with `seed`."""
    rng = np.random.default_rng(seed)
    channels = int(rng.choice([1, 3]))
    height, width = rng.integers(5, 30, 2).tolist()
    task = Task(channels, height, width, class_count=int(rng.integers(2, 12)))
    size = NetworkSize(
        depth=seed % 4 + 1,
        width=16 * (seed % 3 + 1),
        stem="conv" if seed % 5 % 2 else "patch",
        patch_size=8 if seed % 2 else 4,
    )
    space = ThesisSpace(task, (size,), combiner="concat" if seed % 7 % 2 else "add")
    return space, space.sample(rng), torch.rand(3, channels, height, width)


def build_first_cell(text, dropout=0.0):
    return build_network(SPACE.from_text(text), TASK, dropout=dropout).body.cells[0]


@pytest.mark.parametrize("seed", range(40))
def test_cost_matches_torch(seed):
    space, arch, images = make_random_case(seed)
    network = build_network(arch, space.task).eval()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as flop_counter:
        network(images[:1])
    cost = space.compute_cost(arch)
    assert 2 * cost.macs == flop_counter.get_total_flops()
    assert cost.params == sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize("seed", range(16))
def test_all_kernels_match_reference_logits_and_gradients(seed):
    space, arch, images = make_random_case(seed)
    reference = build_network(arch, space.task).double()
    expected_logits = reference(images.double())
    expected_logits.square().sum().backward()
    for kernels in ALL_KERNELS:
        network = build_network(arch, space.task, kernels).double()
        network.load_state_dict(reference.state_dict())
        logits = network(images.double())
        logits.square().sum().backward()
        torch.testing.assert_close(logits, expected_logits)
        for actual, expected in zip(network.parameters(), reference.parameters(), strict=True):
            torch.testing.assert_close(actual.grad, expected.grad)


def test_attention_matches_torch_multihead_attention():
    attention = build_operation("attn4", 16, Kernels())
    reference = nn.MultiheadAttention(16, 4, batch_first=True)
    reference.in_proj_weight = attention.qkv.weight
    reference.in_proj_bias = attention.qkv.bias
    reference.out_proj.load_state_dict(attention.out.state_dict())
    tokens = torch.randn(2, 7, 16)
    expected, _ = reference(tokens, tokens, tokens)
    torch.testing.assert_close(attention(tokens), expected)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_depends_on_input_predicts_whether_logits_vary(operation):
    arch = SPACE.from_text(f"{operation}.1+skip.1:2@16")
    first_logits, second_logits = build_network(arch, TASK).eval()(torch.rand(2, 3, 16, 16))
    logits_vary = not torch.allclose(first_logits, second_logits, atol=1e-7)
    assert SPACE.depends_on_input(arch) == logits_vary


# The remaining tests cover behavior in which the authors' code differs from the thesis.
# tests/spaces/test_thesis.py covers their MAC counter.


@pytest.mark.parametrize("operation", OPERATIONS)
def test_block_adds_both_branches(operation):
    cell = build_first_cell(f"attn4.1+{operation}.1:2@16")
    tokens = torch.randn(2, 17, 16)
    state = cell.norm(cell.projections[1](tokens))
    left, right = (branch(state) for branch in cell.branches)
    assert left.abs().max() > 0.1
    assert right.abs().max() > 0.1
    torch.testing.assert_close(cell(None, tokens), left + right)


def test_position_embedding_makes_logits_depend_on_patch_order():
    network = build_network(SPACE.from_text("vit:1@16"), TASK).eval()
    images = torch.rand(2, 3, 16, 16)
    swapped_halves = images.roll(8, dims=3)
    nn.init.normal_(network.body.positions)
    assert (network(images) - network(swapped_halves)).abs().max() > 1e-4
    nn.init.zeros_(network.body.positions)
    assert (network(images) - network(swapped_halves)).abs().max() < 1e-5


def test_combiner_selects_sum_or_concatenation():
    text = "gelu.1+skip.1/skip.1+skip.1:2@16"
    add_cell = build_first_cell(f"{text}:add")
    concat_cell = build_first_cell(f"{text}:concat")
    concat_cell.load_state_dict(add_cell.state_dict())
    tokens = torch.randn(2, 17, 16)
    concatenated = concat_cell(None, tokens)
    assert concatenated.shape == (2, 17, 32)
    torch.testing.assert_close(add_cell(None, tokens), sum(concatenated.chunk(2, dim=2)))


@pytest.mark.parametrize(
    ("dropout", "training", "is_deterministic"),
    [(0.0, True, True), (0.3, True, False), (0.3, False, True)],
)
def test_cell_applies_dropout_only_in_training(dropout, training, is_deterministic):
    cell = build_first_cell("vit:1@16", dropout).train(training)
    tokens = torch.randn(2, 17, 16)
    assert torch.equal(cell(tokens, tokens), cell(tokens, tokens)) == is_deterministic


def test_conv3_padding_preserves_class_token():
    convolution = build_operation("conv3", 16, Kernels())
    tokens = torch.randn(2, 9, 16)
    expected = torch.conv1d(tokens.mT, convolution.weight[:, :, 0], padding=1).mT
    torch.testing.assert_close(convolution(tokens), expected)
    assert convolution(tokens)[:, 0].abs().min() > 0
