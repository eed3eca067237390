"""Extraction of an intermediate feature map from a teacher.

Spatial features improve a student far more than the teacher's one output vector per image.
"""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from evocell.inference.runtime import open_session

# Pixels per position. Coarser maps are too abstract for a small student. Some vision transformers
# have 14-pixel patches.
_STRIDES = (16, 14)
_MIN_CHANNEL_COUNT = 8
# Class and register tokens, which precede the patch tokens.
_MAX_PREFIX_TOKEN_COUNT = 8
_OUTPUT_NAME = "evocell.feature_map"


def add_feature_map_output(
    path: Path, inputs: dict[str, NDArray[Any]], image_size: tuple[int, int]
) -> bytes | None:
    """Append the model's last intermediate feature map to its outputs.

    The map is identified by running the model once and inspecting the shape of every tensor.

    Args:
        path: The ONNX file, which is not modified.
        inputs: An example batch, keyed by the name of the model's single input.
        image_size: The height and width of the images in that batch.

    Returns:
        The serialized model, or None if `to_feature_map` accepts none of its tensors.
    """
    model = onnx.load(path)
    graph = model.graph
    output_names = {output.name for output in graph.output}
    tensor_names = [name for node in graph.node for name in node.output if name]
    graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in tensor_names if name not in output_names
    )
    tensors = open_session(model.SerializeToString()).run(tensor_names, inputs)
    (batch,) = inputs.values()
    feature_map_names = [
        name
        for name, tensor in zip(tensor_names, tensors, strict=True)
        if to_feature_map(tensor, len(batch), image_size) is not None
    ]
    if not feature_map_names:
        return None
    del graph.output[len(output_names) :]
    graph.node.append(onnx.helper.make_node("Identity", [feature_map_names[-1]], [_OUTPUT_NAME]))
    graph.output.append(onnx.ValueInfoProto(name=_OUTPUT_NAME))
    return bytes(model.SerializeToString())


def is_float_batch(value: Any, batch_size: int) -> bool:
    """Return whether `value` is a floating-point array whose first axis has `batch_size`."""
    return (
        isinstance(value, np.ndarray)
        and value.dtype.kind == "f"
        and value.shape[:1] == (batch_size,)
    )


def to_feature_map(
    value: Any, batch_size: int, image_size: tuple[int, int]
) -> NDArray[np.float32] | None:
    """Convert `value` to shape (image, row, column, feature), if it is a feature map.

    Args:
        value: Any intermediate output. A feature map can be channels-first, channels-last or a
            sequence of tokens.
        batch_size: The number of input images.
        image_size: Their height and width.

    Returns:
        None unless `value` has one position per 16 or 14 pixels and at least 8 channels.
    """
    if not is_float_batch(value, batch_size):
        return None
    for stride in _STRIDES:
        row_count, column_count = (ceil(size / stride) for size in image_size)
        position_count = row_count * column_count
        if value.ndim == 4 and value.shape[2:] == (row_count, column_count):
            feature_map = value.transpose(0, 2, 3, 1)
        elif value.ndim == 4 and value.shape[1:3] == (row_count, column_count):
            feature_map = value
        elif value.ndim == 3 and 0 <= value.shape[1] - position_count <= _MAX_PREFIX_TOKEN_COUNT:
            patch_tokens = value[:, -position_count:]
            feature_map = patch_tokens.reshape(batch_size, row_count, column_count, -1)
        else:
            continue
        if position_count > 1 and feature_map.shape[3] >= _MIN_CHANNEL_COUNT:
            return np.array(feature_map, dtype=np.float32)
    return None
