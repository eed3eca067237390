"""ONNX translations of ATen operators whose default translation is slow.

Each function has the signature of its ATen operator and receives symbolic ONNX values.
"""

from math import sqrt
from typing import Any

import onnxscript
import torch
from onnxscript.function_libs.torch_lib.ops import nn as torchlib_nn

# Typed as Any, because the annotations reject the Python scalars that the operators accept.
_ops: Any = onnxscript.opset18


def _translate_gelu(self: Any, approximate: str = "none") -> Any:
    """Translate GELU as `(x * gate) * 0.5`, which onnxruntime fuses into one kernel.

    The default translation multiplies in another order, which stays five separate kernels.
    """
    if approximate != "none":
        return torchlib_nn.aten_gelu(self, approximate)
    gate = _ops.Add(_ops.Erf(_ops.Div(self, sqrt(2))), 1.0)
    return _ops.Mul(_ops.Mul(self, gate), 0.5)


def _translate_attention(query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    """Translate unmasked attention on tensors of shape (batch, head, token, feature).

    The default translation supports any rank by computing shapes at run time, which adds about
    10% to the latency of a small transformer.
    """
    if args or kwargs or len(query.shape) != 4:
        translate = torchlib_nn.aten_scaled_dot_product_attention
        return translate(query, key, value, *args, **kwargs)
    scale = query.shape[3] ** -0.25
    transposed_key = _ops.Transpose(key, perm=[0, 1, 3, 2])
    scores = _ops.MatMul(_ops.Mul(query, scale), _ops.Mul(transposed_key, scale))
    return _ops.MatMul(_ops.Softmax(scores, axis=-1), value)


CUSTOM_TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten.gelu.default: _translate_gelu,
    torch.ops.aten.scaled_dot_product_attention.default: _translate_attention,
}
