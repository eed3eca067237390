from functools import partial

import pytest
import torch
from torch import nn

from evocell.training.optimizers import (
    SGD,
    AdamW,
    Muon,
    compute_patch_whitening,
    orthogonalize_matrices,
)


def make_generator():
    return torch.Generator().manual_seed(0)


def run_optimizer(make_optimizer):
    """Return two parameters after six steps; the second has no gradient in even steps."""
    parameters = [nn.Parameter(torch.ones(24, 8)) for _ in range(2)]
    optimizer = make_optimizer(parameters)
    generator = make_generator()
    for step in range(6):
        for parameter in parameters[: 1 + step % 2]:
            parameter.grad = torch.randn(24, 8, generator=generator)
        optimizer.step()
        optimizer.zero_grad()
    return torch.stack(parameters)


@pytest.mark.parametrize(
    ("make_optimizer", "make_reference"),
    [
        (
            partial(AdamW, learning_rate=0.01, weight_decay=0.1, betas=(0.8, 0.9)),
            partial(torch.optim.AdamW, lr=0.01, weight_decay=0.1, betas=(0.8, 0.9)),
        ),
        (
            partial(SGD, learning_rate=0.01, weight_decay=0.1),
            partial(torch.optim.SGD, lr=0.01, weight_decay=0.1, momentum=0.9),
        ),
    ],
    ids=["adamw", "sgd"],
)
def test_optimizer_matches_torch(make_optimizer, make_reference):
    assert torch.allclose(run_optimizer(make_optimizer), run_optimizer(make_reference), atol=1e-6)


def test_muon_matches_torch_up_to_bfloat16_rounding():
    actual = run_optimizer(partial(Muon, learning_rate=0.02, weight_decay=0.1))
    expected = run_optimizer(
        partial(torch.optim.Muon, lr=0.02, weight_decay=0.1, momentum=0.9, ns_steps=3)
    )
    assert (actual - expected).norm() < 0.05 * (expected - 1).norm()


def test_muon_stores_momentum_by_name_in_parameter_shape():
    unused, kernel = (
        nn.Parameter(torch.ones(4, 3, 2, 2).to(memory_format=torch.channels_last)) for _ in range(2)
    )
    optimizer = Muon([unused, kernel], learning_rate=0.02, weight_decay=0)
    kernel.grad = torch.randn(4, 3, 2, 2, generator=make_generator())
    optimizer.step()
    state = optimizer.state_dict({unused: "unused", kernel: "kernel"})
    torch.testing.assert_close(state, {"kernel.momentum_buffer": 0.1 * kernel.grad})


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_orthogonalization_approximates_polar_factor(shape):
    matrices = torch.randn(3, *shape, generator=make_generator())
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    errors = torch.linalg.matrix_norm(orthogonalize_matrices(matrices) - left @ right, ord=2)
    assert errors.max() < 0.35


def test_whitening_decorrelates_channels_last_patches():
    noise = torch.randn(200, 3, 12, 12, generator=make_generator())
    images = noise + noise.roll(1, 3) / 2 + noise.roll(1, 1) / 3
    kernels = compute_patch_whitening(images, 2).view(12, 2, 2, 3).permute(0, 3, 1, 2)
    responses = torch.conv2d(images, kernels, stride=2).transpose(0, 1).flatten(1)
    assert (responses.cov() - torch.eye(12)).abs().max() < 0.1
