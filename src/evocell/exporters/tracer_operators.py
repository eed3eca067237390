"""Translations from torch functions to ONNX nodes, for `exporters.tracer`.

A translation takes the `GraphBuilder`, the result that torch computed, and then the arguments of
the torch function under torch's own parameter names. It returns the name of each ONNX output.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt
from typing import Any

import numpy as np
import onnx
from torch import Tensor

# The name of an ONNX value, a tensor, a float32 scalar, int64 values, or an omitted input.
type Operand = str | Tensor | float | Sequence[int] | None
type IntOrPair = int | Sequence[int]


class GraphBuilder:
    """Collects the nodes and initializers of an ONNX graph."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        # Keyed by `id`. The reference to each tensor prevents the reuse of its id.
        self._activations: dict[int, tuple[Tensor, str]] = {}

    def register_activation(self, tensor: Tensor, name: str) -> None:
        """Record that `tensor` depends on the input and is the ONNX value `name`."""
        self._activations[id(tensor)] = (tensor, name)

    def is_activation(self, tensor: Tensor) -> bool:
        return id(tensor) in self._activations

    def add_node(
        self, operator: str, *inputs: Operand, output_name: str | None = None, **attributes: Any
    ) -> str:
        """Append a node with one output, and return the name of that output."""
        input_names = [self.resolve_operand(operand) for operand in inputs]
        output_name = output_name or f"value_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def resolve_operand(self, operand: Operand) -> str:
        """Return the ONNX name of `operand`. A constant is added as an initializer."""
        if operand is None or isinstance(operand, str):
            return operand or ""
        if isinstance(operand, Tensor):
            if self.is_activation(operand):
                return self._activations[id(operand)][1]
            array = operand.numpy(force=True)
        else:
            array = np.array(operand, np.int64 if isinstance(operand, Sequence) else np.float32)
        name = f"constant_{len(self.initializers)}"
        self.initializers.append(onnx.numpy_helper.from_array(array, name))
        return name


def _expand_to_pair(value: IntOrPair) -> list[int]:
    return [value, value] if isinstance(value, int) else list(value)


def _translate_identity(
    builder: GraphBuilder, _: Tensor, input: Tensor, *_args: Any, **_kwargs: Any
) -> str:
    return builder.resolve_operand(input)


def _translate_unary(
    operator: str, builder: GraphBuilder, _: Tensor, input: Tensor, inplace: bool = False
) -> str:
    return builder.add_node(operator, input)


def _translate_binary(
    operator: str, builder: GraphBuilder, _: Tensor, input: Tensor, other: Tensor | float
) -> str:
    return builder.add_node(operator, input, other)


def _translate_silu(builder: GraphBuilder, _: Tensor, input: Tensor, inplace: bool = False) -> str:
    return builder.add_node("Mul", input, builder.add_node("Sigmoid", input))


def _translate_relu6(builder: GraphBuilder, _: Tensor, input: Tensor, inplace: bool = False) -> str:
    return builder.add_node("Clip", input, 0.0, 6.0)


def _translate_hard_sigmoid(
    builder: GraphBuilder, _: Tensor, input: Tensor, inplace: bool = False
) -> str:
    return builder.add_node("HardSigmoid", input, alpha=1 / 6)


def _translate_gelu(
    builder: GraphBuilder, _: Tensor, input: Tensor, approximate: str = "none"
) -> str:
    if approximate != "none":
        raise NotImplementedError(f"GELU with approximate={approximate!r} has no translation.")
    erf = builder.add_node("Erf", builder.add_node("Div", input, sqrt(2)))
    gate = builder.add_node("Add", erf, 1.0)
    return builder.add_node("Mul", builder.add_node("Mul", input, gate), 0.5)


def _translate_convolution(
    builder: GraphBuilder,
    _: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> str:
    parameters = [weight] if bias is None else [weight, bias]
    return builder.add_node(
        "Conv",
        input,
        *parameters,
        strides=_expand_to_pair(stride),
        pads=2 * _expand_to_pair(padding),
        dilations=_expand_to_pair(dilation),
        group=groups,
    )


def _translate_linear(
    builder: GraphBuilder, _: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None = None
) -> str:
    if input.ndim == 2:
        return builder.add_node("Gemm", input, weight, bias, transB=1)
    product = builder.add_node("MatMul", input, weight.T)
    return product if bias is None else builder.add_node("Add", product, bias)


def _translate_attention(
    builder: GraphBuilder, _: Tensor, query: Tensor, key: Tensor, value: Tensor
) -> str:
    """Translate attention on tensors of shape (batch, head, token, feature)."""
    scale = query.shape[-1] ** -0.25
    transposed_key = builder.add_node("Transpose", key, perm=[0, 1, 3, 2])
    scaled_query = builder.add_node("Mul", query, scale)
    scaled_key = builder.add_node("Mul", transposed_key, scale)
    scores = builder.add_node("MatMul", scaled_query, scaled_key)
    return builder.add_node("MatMul", builder.add_node("Softmax", scores, axis=-1), value)


def _translate_layer_norm(
    builder: GraphBuilder,
    _: Tensor,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor,
    bias: Tensor,
    eps: float,
) -> str:
    axis = -len(normalized_shape)
    return builder.add_node("LayerNormalization", input, weight, bias, axis=axis, epsilon=eps)


def _translate_batch_norm(
    builder: GraphBuilder,
    _: Tensor,
    input: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    **_training_options: Any,
) -> str:
    inputs = (input, weight, bias, running_mean, running_var)
    return builder.add_node("BatchNormalization", *inputs, epsilon=eps)


def _translate_max_pool(
    builder: GraphBuilder,
    _: Tensor,
    input: Tensor,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> str:
    return builder.add_node(
        "MaxPool",
        input,
        **_make_window_attributes(kernel_size, stride, padding),
        dilations=_expand_to_pair(dilation),
        ceil_mode=int(ceil_mode),
    )


def _translate_average_pool(
    builder: GraphBuilder,
    _: Tensor,
    input: Tensor,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: None = None,
) -> str:
    return builder.add_node(
        "AveragePool",
        input,
        **_make_window_attributes(kernel_size, stride, padding),
        ceil_mode=int(ceil_mode),
        count_include_pad=int(count_include_pad),
    )


def _make_window_attributes(
    kernel_size: IntOrPair, stride: IntOrPair | None, padding: IntOrPair
) -> dict[str, Any]:
    """Return the ONNX attributes of a pooling window. `stride` defaults to `kernel_size`."""
    return {
        "kernel_shape": _expand_to_pair(kernel_size),
        "strides": _expand_to_pair(stride or kernel_size),
        "pads": 2 * _expand_to_pair(padding),
    }


def _translate_mean(
    builder: GraphBuilder, _: Tensor, input: Tensor, dim: IntOrPair, keepdim: bool = False
) -> str:
    axes = [dim] if isinstance(dim, int) else dim
    return builder.add_node("ReduceMean", input, axes, keepdims=int(keepdim))


def _translate_global_pool(
    builder: GraphBuilder, _: Tensor, input: Tensor, output_size: IntOrPair
) -> str:
    if _expand_to_pair(output_size) != [1, 1]:
        raise NotImplementedError(f"Pooling to output_size={output_size} has no translation.")
    return builder.add_node("GlobalAveragePool", input)


def _translate_interpolate(
    builder: GraphBuilder, result: Tensor, input: Tensor, *_: Any, mode: str, **_options: Any
) -> str:
    if mode != "bilinear":
        raise NotImplementedError(f"Interpolation with mode={mode!r} has no translation.")
    batch_and_channels = builder.add_node("Shape", input, end=2)
    sizes = builder.add_node("Concat", batch_and_channels, result.shape[2:], axis=0)
    return builder.add_node("Resize", input, None, None, sizes, mode="linear")


def _translate_pad(
    builder: GraphBuilder,
    _: Tensor,
    input: Tensor,
    pad: Sequence[int],
    mode: str = "constant",
    value: float | None = None,
) -> str:
    # torch lists (before, after) from the last axis; ONNX lists all befores, then all afters.
    all_axes = [*pad, *[0] * (2 * input.ndim - len(pad))]
    pads = [*reversed(all_axes[0::2]), *reversed(all_axes[1::2])]
    return builder.add_node("Pad", input, pads, value or 0.0, mode=mode)


def _translate_reshape(builder: GraphBuilder, result: Tensor, input: Tensor, *_: Any) -> str:
    return builder.add_node("Reshape", input, [-1, *result.shape[1:]])


def _translate_axis_operator(
    operator: str, builder: GraphBuilder, _: Tensor, input: Tensor, dim: int
) -> str:
    return builder.add_node(operator, input, [dim])


def _translate_permute(builder: GraphBuilder, _: Tensor, input: Tensor, *dims: int) -> str:
    return builder.add_node("Transpose", input, perm=dims)


def _translate_transpose(
    builder: GraphBuilder, _: Tensor, input: Tensor, dim0: int, dim1: int
) -> str:
    axes = list(range(input.ndim))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return builder.add_node("Transpose", input, perm=axes)


def _translate_concatenate(
    builder: GraphBuilder, _: Tensor, tensors: Sequence[Tensor], dim: int = 0
) -> str:
    """Translate `torch.cat`. A constant, such as a class token, is repeated for each image."""
    activation = next(filter(builder.is_activation, tensors))
    inputs: list[Operand] = []
    for tensor in tensors:
        if builder.is_activation(tensor):
            inputs.append(tensor)
            continue
        batch_size = builder.add_node("Shape", activation, end=1)
        shape = builder.add_node("Concat", batch_size, tensor.shape[1:], axis=0)
        inputs.append(builder.add_node("Expand", tensor, shape))
    return builder.add_node("Concat", *inputs, axis=dim)


def _translate_unbind(
    builder: GraphBuilder, result: Sequence[Tensor], input: Tensor, dim: int = 0
) -> list[str]:
    slices = (
        builder.add_node("Slice", input, [index], [index + 1], [dim])
        for index in range(len(result))
    )
    return [builder.add_node("Squeeze", name, [dim]) for name in slices]


def _translate_getitem(builder: GraphBuilder, _: Tensor, input: Tensor, key: Any) -> str:
    """Translate indexing by integers, slices and an ellipsis."""
    indices = list(key) if isinstance(key, tuple) else [key]
    if ... in indices:
        position = indices.index(...)
        indices[position : position + 1] = [slice(None)] * (input.ndim - len(indices) + 1)
    name = builder.resolve_operand(input)
    removed_axis_count = 0
    for input_axis, index in enumerate(indices):
        axis = input_axis - removed_axis_count
        if isinstance(index, int):
            name = builder.add_node("Gather", name, input.new_tensor(index).long(), axis=axis)
            removed_axis_count += 1
        elif index != slice(None):
            start, stop, step = index.indices(input.shape[input_axis])
            name = builder.add_node("Slice", name, [start], [stop], [axis], [step])
    return name


# Keyed by the name of the torch function or tensor method.
TRANSLATIONS: dict[str, Callable[..., str | list[str]]] = {
    "adaptive_avg_pool2d": _translate_global_pool,
    "add": partial(_translate_binary, "Add"),
    "avg_pool2d": _translate_average_pool,
    "batch_norm": _translate_batch_norm,
    "cat": _translate_concatenate,
    "conv2d": _translate_convolution,
    "div": partial(_translate_binary, "Div"),
    "dropout": _translate_identity,
    "flatten": _translate_reshape,
    "gelu": _translate_gelu,
    "getitem": _translate_getitem,
    "hardsigmoid": _translate_hard_sigmoid,
    "hardswish": partial(_translate_unary, "HardSwish"),
    "interpolate": _translate_interpolate,
    "layer_norm": _translate_layer_norm,
    "linear": _translate_linear,
    "max_pool2d": _translate_max_pool,
    "mean": _translate_mean,
    "mT": partial(_translate_transpose, dim0=-2, dim1=-1),
    "mul": partial(_translate_binary, "Mul"),
    "pad": _translate_pad,
    "permute": _translate_permute,
    "relu": partial(_translate_unary, "Relu"),
    "relu6": _translate_relu6,
    "reshape": _translate_reshape,
    "scaled_dot_product_attention": _translate_attention,
    "sigmoid": partial(_translate_unary, "Sigmoid"),
    "silu": _translate_silu,
    "squeeze": partial(_translate_axis_operator, "Squeeze"),
    "sub": partial(_translate_binary, "Sub"),
    "transpose": _translate_transpose,
    "unbind": _translate_unbind,
    "unflatten": _translate_reshape,
    "unsqueeze": partial(_translate_axis_operator, "Unsqueeze"),
    "view": _translate_reshape,
}
