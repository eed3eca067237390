"""Conversion of a torch network to ONNX by recording one eager forward pass.

This takes milliseconds. `torch.export` takes 3 s to import and 1 to 3 s for each network, and a
search times dozens of networks and exports several. Only the functions of the built-in spaces and
a few common layers have a translation; `exporters.conversion` handles any other network.
"""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from evocell.exporters.tracer_operators import TRANSLATIONS, GraphBuilder
from evocell.inference.runtime import BATCH_AXIS_NAME, INPUT_NAME, OPSET_VERSION, OUTPUT_NAME

# Any other function that returns no tensor could make the forward pass depend on the pixels.
_METADATA_FUNCTIONS = frozenset(
    {
        "device",
        "dim",
        "dtype",
        "is_contiguous",
        "is_cpu",
        "len",
        "ndim",
        "requires_grad",
        "shape",
        "size",
    }
)


def trace_network(network: nn.Module, example_images: Tensor) -> onnx.ModelProto:
    """Record the forward pass of `network` as an ONNX model with a dynamic batch axis.

    The translations assume that the batch is the first axis of every activation, so the caller
    must verify the result.

    Args:
        network: A network in evaluation mode. It is not modified.
        example_images: Shape (batch, channel, height, width). Only the first image is used.

    Raises:
        NotImplementedError: The network calls a function that has no translation.
    """
    image = example_images[:1]
    builder = GraphBuilder()
    builder.register_activation(image, INPUT_NAME)
    with torch.no_grad(), _TracingMode(builder):
        logits = network(image)
    builder.add_node("Identity", logits, output_name=OUTPUT_NAME)
    graph = onnx.helper.make_graph(
        builder.nodes,
        name="classifier",
        inputs=[_make_value_info(INPUT_NAME, image)],
        outputs=[_make_value_info(OUTPUT_NAME, logits)],
        initializer=builder.initializers,
    )
    opset = onnx.helper.make_opsetid("", OPSET_VERSION)
    return onnx.helper.make_model(graph, opset_imports=[opset])


class _TracingMode(TorchFunctionMode):
    """Translates each call that depends on the input. All other results become constants."""

    def __init__(self, builder: GraphBuilder) -> None:
        super().__init__()
        self._builder = builder

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        outputs = _list_tensors(result)
        inputs = _list_tensors([*args, *kwargs.values()])
        # A property, such as `mT`, is called through its descriptor.
        named: Any = getattr(func, "__self__", func) if func.__name__ == "__get__" else func
        # In-place functions (`add_`) and operators (`__add__`) share the plain translation.
        function_name = named.__name__.strip("_")
        if function_name in _METADATA_FUNCTIONS or not any(
            map(self._builder.is_activation, inputs)
        ):
            return result
        if function_name not in TRANSLATIONS:
            raise NotImplementedError(f"The function {function_name} has no translation.")
        translation = TRANSLATIONS[function_name](self._builder, result, *args, **kwargs)
        output_names = [translation] if isinstance(translation, str) else translation
        for output, name in zip(outputs, output_names, strict=True):
            self._builder.register_activation(output, name)
        return result


def _list_tensors(value: Any) -> list[Tensor]:
    """Return the tensors in a value that may be a nested list or tuple."""
    if isinstance(value, list | tuple):
        return [tensor for element in value for tensor in _list_tensors(element)]
    return [value] if isinstance(value, Tensor) else []


def _make_value_info(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    shape: list[str | int] = [BATCH_AXIS_NAME, *tensor.shape[1:]]
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
