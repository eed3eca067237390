"""Running a finished model on many images with a CUDA GPU, in place of onnxruntime on the CPU."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from evocell.core.types import Task
from evocell.exporters.onnx import measure_export_seconds
from evocell.exporters.weights import load_calibrated_network
from evocell.inference.model import Model
from evocell.inference.runtime import NetworkOutputs, OnnxRunner
from evocell.networks.classifier import Classifier
from evocell.pipeline.model_inputs import estimate_resizing_seconds
from evocell.storage.model_directory import ONNX_FILE
from evocell.training.batches import to_network_input, to_tensor
from evocell.training.device import select_device, select_local_gpu
from evocell.training.throughput import measure_inference_seconds
from evocell.training.trainer import append_embeddings

# A CPU does fewer MACs than this in about the time that it takes to set up the GPU.
_MIN_TOTAL_MACS = 2e11
# The time to build a network and to load its kernels.
_SETUP_SECONDS = 1.0
_PIXELS_PER_BATCH = 32 * 224 * 224
# Far above the rounding error of a logit, also with the GPU's TF32 convolutions.
_MIN_LOGIT_MARGIN = 0.05


class GpuRunner(OnnxRunner):
    """Computes the outputs of `onnx_model` with `network`, which it moves to the GPU.

    Images whose two largest logits are nearly equal are run again with onnxruntime, so that the
    predicted classes are those of the file.

    Args:
        onnx_model: An ONNX file or its content.
        network: The same function in float32, in evaluation mode.
    """

    def __init__(self, onnx_model: Path | bytes, network: Classifier) -> None:
        super().__init__(onnx_model)
        self._network = network.to("cuda", memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _run_batches(
        self, pixels: NDArray[np.uint8], indices: NDArray[np.intp] | None
    ) -> Iterator[NetworkOutputs]:
        if indices is None:
            indices = np.arange(len(pixels))
        batch_size = max(1, _PIXELS_PER_BATCH // (pixels.shape[1] * pixels.shape[2]))
        for batch in np.split(indices, range(batch_size, len(indices), batch_size)):
            with torch.inference_mode(), append_embeddings(self._network):
                outputs = self._network(to_network_input(to_tensor(pixels[batch], "cuda")))
            logits, embeddings = np.hsplit(outputs.cpu().numpy(), [self._network.head.out_features])
            second, first = np.sort(logits, axis=1)[:, -2:].T
            if (is_close := first - second < _MIN_LOGIT_MARGIN).any():
                exact_batches = super()._run_batches(pixels, batch[is_close])
                logits[is_close] = np.concatenate([exact.logits for exact in exact_batches])
            yield NetworkOutputs(logits, embeddings)


class GpuModel(Model):
    """A model that runs on a `GpuRunner`."""

    @cached_property
    def _runner(self) -> OnnxRunner:
        return GpuRunner(self.path / ONNX_FILE, load_calibrated_network(self))


def should_score_on_gpu(device: str, *, macs: int, image_count: int) -> bool:
    """Return whether the setting `device` allows a local GPU, and the work repays its setup."""
    return macs * image_count >= _MIN_TOTAL_MACS and select_local_gpu(device, "float32") is not None


def open_for_scoring(directory: Path, device: str, image_count: int) -> Model:
    """Open the model in `directory` on the device that scores `image_count` images sooner."""
    model = Model(directory)
    if should_score_on_gpu(device, macs=model.macs, image_count=image_count):
        return GpuModel(directory)
    return model


def estimate_gpu_scoring_seconds(task: Task, image_count: int, seconds_per_image: float) -> float:
    """Add the host's work to that of a GPU whose forward pass takes `seconds_per_image`."""
    host_seconds = _SETUP_SECONDS + estimate_resizing_seconds(task, image_count)
    return host_seconds + image_count * seconds_per_image


def measure_gpu_scoring_seconds(arch: Hashable, task: Task, image_count: int) -> float:
    """Estimate the seconds in which a `GpuRunner` of `arch` runs `image_count` images."""
    seconds_per_image = measure_inference_seconds(arch, task, select_device("cuda", "float32"))
    return estimate_gpu_scoring_seconds(task, image_count, seconds_per_image)


def measure_finalizing_seconds(
    arch: Hashable, task: Task, device: str, *, macs: int, image_count: int
) -> float:
    """Estimate the time to export `arch`, and to resize and score `image_count` images."""
    if not should_score_on_gpu(device, macs=macs, image_count=image_count):
        resizing_seconds = estimate_resizing_seconds(task, image_count)
        return resizing_seconds + measure_export_seconds(arch, task, image_count)
    export_seconds = measure_export_seconds(arch, task, image_count=1)
    return export_seconds + measure_gpu_scoring_seconds(arch, task, image_count)
