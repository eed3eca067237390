"""Conversion of a torch network to ONNX with `torch.export` and torch's ONNX exporter.

Importing this module takes seconds, so `exporters.onnx` imports it lazily.
"""

import onnx
import onnx_ir
import onnxscript.optimizer
import torch
import torch.fx.config
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.export import ExportedProgram

from evocell.exporters.translations import CUSTOM_TRANSLATIONS
from evocell.inference.runtime import BATCH_AXIS_NAME, INPUT_NAME, OPSET_VERSION, OUTPUT_NAME


def convert_network(network: nn.Module, example_images: Tensor) -> onnx.ModelProto:
    """Convert any network that `torch.onnx.export` supports.

    Args:
        network: A network in evaluation mode. It is not modified.
        example_images: Shape (batch, channel, height, width). The batch needs at least 2 images,
            because `torch.export` treats an axis of size 1 as static.
    """
    program = torch.onnx.export(
        _capture_program(network, example_images),
        opset_version=OPSET_VERSION,
        dynamo=True,
        custom_translation_table=CUSTOM_TRANSLATIONS,
        optimize=False,
        verbose=False,
    )
    assert program is not None
    return _finalize_model(program.model)


def _capture_program(network: nn.Module, example_images: Tensor) -> ExportedProgram:
    """Trace `network` with a dynamic batch axis."""
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
    # Collecting a stack trace for each node takes a fifth of the time.
    previous_setting = getattr(torch.fx.config, "do_not_emit_stack_traces", False)
    torch.fx.config.do_not_emit_stack_traces = True
    try:
        return torch.export.export(network, (example_images,), dynamic_shapes=dynamic_shapes)
    finally:
        torch.fx.config.do_not_emit_stack_traces = previous_setting


def _finalize_model(model: onnx_ir.Model) -> onnx.ModelProto:
    """Fold constants, name the input, output and batch axis, and remove debugging metadata."""
    # A second iteration finds only what onnxruntime simplifies when it loads the file.
    onnxscript.optimizer.optimize(model, num_iterations=1)
    # The metadata of nodes can include the paths of local source files.
    ClearMetadataAndDocStringPass()(model)
    (images,) = model.graph.inputs
    (logits,) = model.graph.outputs
    for value, name in ((images, INPUT_NAME), (logits, OUTPUT_NAME)):
        assert value.shape is not None
        value.name = name
        value.shape = onnx_ir.Shape([BATCH_AXIS_NAME, *value.shape[1:]])
        value.metadata_props.clear()
    proto = onnx_ir.to_proto(model)
    # These shapes use the exporter's name for the batch axis, and runtimes infer them again.
    del proto.graph.value_info[:]
    return proto
