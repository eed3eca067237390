"""An exponential moving average (EMA) of a network's weights."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class ExponentialMovingAverage:
    """Averages the floating-point parameters and buffers of `network`.

    Args:
        network: The network to track.
        decay: The weight of the old average in each update. With 0, nothing is tracked.
    """

    def __init__(self, network: nn.Module, decay: float) -> None:
        state = network.state_dict() if decay else {}
        self.names = [name for name, tensor in state.items() if tensor.is_floating_point()]
        self._decay = decay
        self._network_tensors = [state[name] for name in self.names]
        self._averages = [tensor.clone() for tensor in self._network_tensors]

    def update_averages(self, step: int) -> None:
        """Move the averages toward the network's values after the zero-based `step`."""
        if self._averages:
            # The decay warms up; otherwise a short run would retain its random initial weights.
            decay = min(self._decay, step / (step + 9))
            torch._foreach_lerp_(self._averages, self._network_tensors, 1 - decay)

    def copy_to_network(self) -> None:
        """Overwrite the network's parameters and buffers with their averages."""
        for tensor, average in zip(self._network_tensors, self._averages, strict=True):
            tensor.copy_(average)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the averages, keyed like the network's state dict."""
        return dict(zip(self.names, self._averages, strict=True))

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the averages from `state`, a result of `state_dict`."""
        for name, average in self.state_dict().items():
            average.copy_(state[name])
