"""A CUDA device for every machine: the real one, or else a simulation on the CPU.

torch's fake CUDA tensors support neither backward passes nor reading values without a driver.
"""

import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from evocell.training.device import CUDA_GRAPHS_ENV_VAR

CUDA = torch.device("cuda", 0)
# They accept tensors of different devices.
TRANSFERS = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "view_as"}
INDEXING = {"__getitem__", "__setitem__"}


def is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda"))


def get_storage(tensor):
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


class SimulatedCuda(TorchFunctionMode):
    """Computes on the CPU, tracks which storages would be on the GPU, and enforces CUDA's rules."""

    def __init__(self):
        super().__init__()
        self._gpu_storages = weakref.WeakSet()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return self._get_attribute(function, args[0])
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        is_on_gpu = any(map(self._is_on_gpu, tensors))
        device = next(filter(is_device, (*args, *kwargs.values())), None)
        if name == "cpu":
            return self._move(args[0], to_gpu=False)
        if device is not None and name not in ("device", "_parse_to"):
            args = ["cpu" if is_device(value) else value for value in args]
            kwargs = {key: "cpu" if is_device(value) else value for key, value in kwargs.items()}
            return self._move(function(*args, **kwargs), torch.device(device).type == "cuda")
        if not is_on_gpu or name in TRANSFERS:
            return function(*args, **kwargs)

        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        operands = tensors[:1] if name in INDEXING else tensors
        if any(tensor.ndim and not self._is_on_gpu(tensor) for tensor in operands):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        result = function(*args, **kwargs)
        outputs = [value for value in tree_leaves(result) if isinstance(value, Tensor)]
        self._gpu_storages.update(map(get_storage, outputs))
        return result

    def _is_on_gpu(self, tensor):
        return get_storage(tensor) in self._gpu_storages

    def _move(self, tensor, to_gpu):
        if self._is_on_gpu(tensor) != to_gpu:
            tensor = tensor.clone()
            if to_gpu:
                self._gpu_storages.add(get_storage(tensor))
        return tensor

    def _get_attribute(self, getter, tensor):
        value = getter(tensor)
        if not self._is_on_gpu(tensor):
            return value
        if isinstance(value, Tensor):  # Such as `grad`, which the backward pass allocates.
            self._gpu_storages.add(get_storage(value))
        gpu_values = {"device": CUDA, "is_cpu": False, "is_cuda": True}
        return gpu_values.get(getter.__self__.__name__, value)


@pytest.fixture
def cuda(monkeypatch):
    """Make the device "cuda" usable within the test."""
    if torch.cuda.is_available():
        yield
        return

    class CpuGenerator(torch.Generator):
        def __new__(cls, device="cpu"):
            return super().__new__(cls)

        def __init__(self, device="cpu"):
            pass

    properties = SimpleNamespace(name="Simulated GPU", total_memory=80 * 2**30)
    monkeypatch.setenv(CUDA_GRAPHS_ENV_VAR, "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda: properties)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.random, "fork_rng", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "Generator", CpuGenerator)
    with SimulatedCuda():
        yield
