"""The oneDNN workarounds in `SafeConvolution`."""

import ctypes
import platform

import pytest
import torch
from torch.nn import functional as F

from evocell.networks.layers import SafeConvolution

M_PERTURB = -6  # From glibc's malloc.h.


@pytest.fixture
def _poisoned_memory():
    """Fill new allocations with large values, which exposes reads of uninitialized memory."""
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("needs glibc")
    ctypes.CDLL(None).mallopt(M_PERTURB, 1)
    yield
    ctypes.CDLL(None).mallopt(M_PERTURB, 0)


@pytest.mark.usefixtures("_poisoned_memory")
@pytest.mark.parametrize("input_size", [(1, 1), (3, 1), (1, 3), (32, 32)], ids=str)
@pytest.mark.parametrize(
    ("kernel_size", "options"),
    [
        pytest.param(3, {"stride": 2, "padding": 1}, id="strided"),
        pytest.param(5, {"stride": 2, "padding": 2, "groups": 16}, id="strided-depthwise"),
        pytest.param(3, {"padding": 2, "dilation": 2, "groups": 16}, id="dilated-depthwise"),
    ],
)
def test_bfloat16_weight_gradient_matches_float64(input_size, kernel_size, options):
    torch.manual_seed(0)
    layer = SafeConvolution(16, 16, kernel_size, bias=False, **options)
    layer.to(memory_format=torch.channels_last)
    images = torch.randn(32, 16, *input_size).contiguous(memory_format=torch.channels_last)
    float64_output = F.conv2d(images.double(), layer.weight.double(), **options)
    (expected,) = torch.autograd.grad(float64_output.square().sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        (actual,) = torch.autograd.grad(layer(images).float().square().sum(), layer.weight)
    assert (actual - expected).norm() < 0.02 * expected.norm()
