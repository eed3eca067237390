"""CUDA graph capture of a training step.

For small networks, Python launches kernels more slowly than the GPU runs them. Replaying a
captured graph removes that overhead.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

# A float in eager mode; a zero-dimensional tensor during capture.
Scalar = Tensor | float
# Capture costs about as much as a few calls, so it is delayed until the work has repeated.
_WARMUP_CALL_COUNT = 4
# The batch norm momentum in every graph. It is the usual one, which needs no correction.
_CAPTURED_MOMENTUM = 0.1


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    static_inputs: list[Tensor | None]
    static_output: Tensor


class CudaGraphRunner:
    """Calls `function`, replaying a CUDA graph while the shapes of its inputs are unchanged.

    Args:
        function: Must not synchronize with the GPU. During capture, it receives float inputs as
            tensors. Any other Python value that it reads is a constant of the graph.
        enabled: If False, every call runs eagerly.
    """

    def __init__(self, function: Callable[..., Tensor], *, enabled: bool) -> None:
        self._function = function
        self._enabled = enabled
        self._input_shapes: object = None
        self._call_count = 0
        self._captured: _CapturedGraph | None = None

    def __call__(self, *inputs: Scalar | None) -> Tensor:
        """Return `function(*inputs)`. The next call may overwrite the returned tensor.

        Args:
            inputs: The values that are copied into the graph before each replay.
        """
        shapes = [value.shape if isinstance(value, Tensor) else value is None for value in inputs]
        if shapes != self._input_shapes:
            self._input_shapes = shapes
            self._call_count = 0
            self._captured = None
        self._call_count += 1
        if not self._enabled or self._call_count <= _WARMUP_CALL_COUNT:
            return self._function(*inputs)
        if self._captured is None:
            return self._run_and_capture([_make_static_input(value) for value in inputs])

        for static_input, value in zip(self._captured.static_inputs, inputs, strict=True):
            if static_input is None or value is None:
                continue
            if isinstance(value, Tensor):
                static_input.copy_(value)
            else:
                static_input.fill_(value)
        self._captured.graph.replay()
        return self._captured.static_output

    @contextmanager
    def use_momentum(self, batch_norms: Sequence[Any], momentum: float) -> Iterator[None]:
        """Make one call update the running statistics of `batch_norms` with `momentum`.

        A graph's momentum is a constant. The update is proportional to it, so another momentum is
        applied by rescaling the update after the call.
        """
        applied_momentum = _CAPTURED_MOMENTUM if self._enabled else momentum
        for batch_norm in batch_norms:
            batch_norm.momentum = applied_momentum
        if applied_momentum == momentum:
            yield
            return
        statistics = [
            statistic
            for batch_norm in batch_norms
            if batch_norm.training and batch_norm.running_mean is not None
            for statistic in (batch_norm.running_mean, batch_norm.running_var)
        ]
        previous_values = [statistic.clone() for statistic in statistics]
        yield
        if statistics:
            torch._foreach_lerp_(statistics, previous_values, 1 - momentum / applied_momentum)

    def close(self) -> None:
        """Release the graph; garbage-collecting it later could invalidate another capture."""
        self._captured = None

    def _run_and_capture(self, static_inputs: list[Tensor | None]) -> Tensor:
        """Run `function` eagerly on the capture stream, then capture it.

        Capture executes no kernels. The eager call does this step's work and warms up the stream.
        """
        stream = _get_capture_stream(torch.cuda.current_device())
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            output = self._function(*static_inputs)
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                static_output = self._function(*static_inputs)
        self._captured = _CapturedGraph(graph, static_inputs, static_output)
        return output


def _make_static_input(value: Scalar | None) -> Tensor | None:
    if isinstance(value, Tensor):
        return value.clone()
    return None if value is None else torch.tensor(float(value), device="cuda")


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return the cached stream of `device_index`; cuBLAS allocates a workspace per stream."""
    return torch.cuda.Stream(device_index)
