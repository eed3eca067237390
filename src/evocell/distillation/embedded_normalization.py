"""Inference of an ONNX teacher's pixel range from the preprocessing in its graph.

Accuracy is weak evidence: a network given a wrong range often scores as well on a small sample. A
graph that rescales its input is strong evidence, because that rescaling suits only one range.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from evocell.core.types import PixelRange
from evocell.distillation.normalization import NORMALIZATIONS, InputNormalization
from evocell.inference.runtime import open_session

# The preprocessing ends at the first of these operators that depends on the images.
_LAYER_OPERATORS = {
    "Conv",
    "FusedConv",
    "MatMul",
    "Gemm",
    "Einsum",
    "QuantizeLinear",
    "DynamicQuantizeLinear",
}
# Preprocessing usually starts from raw pixels. torchvision's Inception starts from "imagenet".
_RANGES_BY_PRIORITY: tuple[PixelRange, ...] = ("0..1", "0..255", "imagenet", "-1..1")
_RELATIVE_TOLERANCE = 0.05
# The distance from black to white after standardization: 2 for -1 to 1, and 4.4 for ImageNet.
_MIN_STANDARDIZED_WIDTH = 1.8
_MAX_STANDARDIZED_WIDTH = 16


def infer_pixel_range(
    path: Path, make_uniform_batch: Callable[[int, InputNormalization], NDArray[Any]]
) -> PixelRange | None:
    """Return the range that the graph's preprocessing maps to a conventional network input.

    Args:
        path: The ONNX file.
        make_uniform_batch: Returns the model's input for a gray level and a normalization.

    Returns:
        None if the graph does not rescale its input, or if no range suits its rescaling.
    """
    if (preprocessing := _extract_preprocessing(onnx.load(path))) is None:
        return None
    session = open_session(preprocessing.SerializeToString())
    input_name = session.get_inputs()[0].name

    def compute_interval(pixel_range: PixelRange) -> tuple[float, float]:
        """Return the preprocessed values of black and white. The median ignores any padding."""
        batches = (make_uniform_batch(level, NORMALIZATIONS[pixel_range]) for level in (0, 255))
        black, white = (np.median(session.run(None, {input_name: batch})[0]) for batch in batches)
        return float(black), float(white)

    if np.allclose(compute_interval("0..1"), (0, 1), rtol=0, atol=_RELATIVE_TOLERANCE):
        return None
    suitable = (key for key in _RANGES_BY_PRIORITY if _is_conventional(*compute_interval(key)))
    return next(suitable, None)


def _extract_preprocessing(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """Truncate `model` in place before its first layer; return None if it has no layer."""
    graph = model.graph
    image_dependent = {value.name for value in graph.input} - {w.name for w in graph.initializer}
    # ONNX requires the nodes to be sorted topologically.
    for index, node in enumerate(graph.node):
        inputs = [name for name in node.input if name in image_dependent]
        if inputs and node.op_type in _LAYER_OPERATORS:
            del graph.node[index:], graph.output[:]
            graph.node.append(onnx.helper.make_node("Identity", inputs[:1], ["evocell.input"]))
            graph.output.append(onnx.ValueInfoProto(name="evocell.input"))
            return model
        if inputs:
            image_dependent.update(node.output)
    return None


def _is_conventional(black: float, white: float) -> bool:
    """Return whether networks are commonly trained on inputs from `black` to `white`."""
    width = white - black
    if any(abs(width / scale - 1) < _RELATIVE_TOLERANCE for scale in (1, 255)):
        # Raw pixels, with or without a mean subtracted.
        return -width < black < _RELATIVE_TOLERANCE * width
    margin = _RELATIVE_TOLERANCE * width
    is_centered = black < -margin and white > margin
    return is_centered and _MIN_STANDARDIZED_WIDTH < width < _MAX_STANDARDIZED_WIDTH
