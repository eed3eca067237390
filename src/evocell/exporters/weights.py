"""Loading a model directory's weights into a torch network."""

import safetensors.torch

from evocell.exporters.onnx import build_inference_network
from evocell.inference.model import Model
from evocell.networks.classifier import Classifier
from evocell.spaces.registry import open_space
from evocell.storage.model_directory import WEIGHTS_FILE, make_corrupt_file_error


def load_network(model: Model) -> Classifier:
    """Build the torch network of `model` with its uncalibrated weights, in evaluation mode.

    Raises:
        UsageError: The weights file is missing, corrupt, or does not match the architecture.
    """
    weights_file = model.path / WEIGHTS_FILE
    arch = open_space(model.metadata.space, model.task).from_text(model.arch)
    try:
        weights = safetensors.torch.load(weights_file.read_bytes())
        return build_inference_network(arch, model.task, weights)
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise make_corrupt_file_error(weights_file) from error


def load_calibrated_network(model: Model) -> Classifier:
    """Return the result of `load_network`, with the temperature folded into its head."""
    network = load_network(model)
    for parameter in network.head.parameters():
        parameter.data /= model.metadata.temperature
    return network
