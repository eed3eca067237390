"""One of NSGA-ViT's operations, fitted to the pretrained layer that it replaces."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evocell.networks.layers import Kernels
from evocell.networks.pretrained.fitting import fit_linear_map
from evocell.networks.thesis_operations import build_operation

# Shifted by this many standard deviations, nearly all values pass a ReLU unchanged.
_RELU_MARGIN = 3.0


class Replacement(nn.Module):
    """The thesis's operation `name` on tokens of `width` channels, and a bias."""

    def __init__(self, name: str, width: int, kernels: Kernels) -> None:
        super().__init__()
        self._name = name
        self.operation: Any = build_operation(name, width, kernels)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, tokens: Tensor) -> Tensor:
        output: Tensor = self.operation(tokens) + self.bias
        return output

    def fit(
        self,
        norm: nn.LayerNorm,
        tokens: Tensor,
        targets: Tensor,
        *,
        projection: tuple[Tensor, Tensor],
        mixes_tokens: bool,
    ) -> None:
        """Set the weights so that `self(norm(tokens))` approximates `targets`.

        Args:
            norm: The norm that precedes this module. Its bias may be changed.
            tokens: Shape (batch, token, channel).
            targets: The replaced operation's outputs, of the same shape.
            projection: The weight and bias of that operation's most useful inner channels.
            mixes_tokens: Whether that operation is attention.
        """
        inputs = norm(tokens)
        if self._name == "conv1":
            weight, bias = fit_linear_map(inputs, targets)
            self.operation.load_state_dict({"weight": weight, "bias": torch.zeros_like(bias)})
        elif self._name == "conv3":
            windows = F.pad(inputs, (0, 0, 1, 1)).unfold(1, 3, 1).flatten(2)
            weight, bias = fit_linear_map(windows, targets)
            self.operation.weight.copy_(weight.view_as(self.operation.weight))
        else:
            features = self._initialize_separable(norm, tokens, projection, mixes_tokens)
            weight, bias = fit_linear_map(features, targets)
            self.operation[1][2].weight.copy_(weight)
        self.bias.copy_(bias)

    def _initialize_separable(
        self,
        norm: nn.LayerNorm,
        tokens: Tensor,
        projection: tuple[Tensor, Tensor],
        mixes_tokens: bool,
    ) -> Tensor:
        """Set all layers before the last pointwise one, and return that one's input.

        For an FFN, they compute its most useful hidden units, with a ReLU in place of its GELU.
        For attention, they compute a moving average of its values.
        """
        (_, first_depthwise, pointwise, batch_norm), (_, second_depthwise, _, _) = self.operation
        weight, bias = projection
        shift = _get_relu_shift(norm(tokens))
        norm.bias.add_(shift)
        for depthwise in (first_depthwise, second_depthwise):
            depthwise.weight.zero_()
            depthwise.weight[:, :, depthwise.kernel_size[0] // 2] = 1
        pointwise.weight.zero_()[: len(weight)] = weight
        hidden = self.operation[0][:3](norm(tokens))
        if mixes_tokens:
            second_depthwise.weight.fill_(1 / second_depthwise.kernel_size[0])
            batch_norm.bias.add_(_get_relu_shift(hidden))
        else:
            batch_norm.bias[: len(weight)] += bias - weight @ shift
        features: Tensor = self.operation[1][:2](batch_norm(hidden))
        return features


def _get_relu_shift(values: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(values, dim=(0, 1))
    return _RELU_MARGIN * deviation - mean
