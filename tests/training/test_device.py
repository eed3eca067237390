import pytest
import torch

from evocell.core.errors import UsageError
from evocell.training.device import select_device


@pytest.mark.parametrize(
    ("capability", "expected"),
    [("avx2", "float32"), ("avx512_bf16", "bfloat16"), ("amx_bf16", "bfloat16")],
)
def test_cpu_uses_bfloat16_only_with_native_instructions(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {capability: True})
    assert select_device("cpu").precision == expected


def test_unavailable_device_raises_usage_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UsageError, match=r"device \(--device\) is 'cuda'"):
        select_device("cuda")
