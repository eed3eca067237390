"""A timm model with pretrained weights, used as a feature extractor."""

from contextlib import nullcontext
from textwrap import shorten
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from timm.models import PretrainedCfg, get_pretrained_cfg, is_model_in_modules, list_pretrained
from torch import Tensor, nn

from evocell.backbones.backbone import Backbone
from evocell.core.errors import UsageError
from evocell.distillation.feature_maps import to_feature_map
from evocell.distillation.normalization import InputNormalization
from evocell.distillation.teacher import (
    DEFAULT_BATCH_SIZE,
    GPU_BATCH_SIZE,
    Teacher,
    TeacherOutputs,
)
from evocell.training.device import DeviceConfig


class TimmTeacher(Teacher):
    """Computes the pooled features of `backbone` with torch, on `gpu` or else on the CPU.

    Raises:
        UsageError: If the weights do not match the architecture.
    """

    def __init__(self, backbone: Backbone, gpu: DeviceConfig | None = None) -> None:
        self.name = backbone.name
        self.is_on_gpu = gpu is not None
        self._device = gpu.device if gpu else "cpu"
        self._autocast = gpu.autocast if gpu else nullcontext
        self.channel_count = 3
        self.input_scale = None
        self.candidate_normalizations = [
            InputNormalization("normalized as in its configuration", backbone.mean, backbone.std)
        ]
        # Only a plain transformer resamples its position embeddings for every input size.
        is_transformer = is_model_in_modules(backbone.architecture, ["vision_transformer"])
        try:
            self._model = _create_model(backbone, dynamic_size=is_transformer)
        except (RuntimeError, KeyError) as error:
            raise self._make_error(
                "has weights that do not match its architecture", error
            ) from error
        self._model.to(self._device)
        config: Any = self._model.pretrained_cfg
        has_fixed_size = config.get("fixed_input_size") and not is_transformer
        self.input_size = tuple(config["input_size"][1:]) if has_fixed_size else None
        self._feature_map_modules: list[nn.Module] = []

    def enable_feature_map_output(self, image_size: tuple[int, int]) -> None:
        pixels = np.zeros((2, *image_size, self.channel_count), np.uint8)
        _, module = self._run_batch(
            self.candidate_normalizations[0].apply(pixels), list(self._model.modules())
        )
        self._feature_map_modules = [module] if module else []

    def compute_outputs(
        self, pixels: NDArray[np.uint8], normalization: InputNormalization | None = None
    ) -> TeacherOutputs:
        normalization = normalization or self.candidate_normalizations[0]
        batch_size = GPU_BATCH_SIZE if self.is_on_gpu else DEFAULT_BATCH_SIZE
        outputs = [
            self._run_batch(normalization.apply(batch), self._feature_map_modules)[0]
            for batch in np.split(pixels, range(batch_size, len(pixels), batch_size))
        ]
        maps = [output.feature_maps for output in outputs if output.feature_maps is not None]
        features = np.concatenate([output.features for output in outputs])
        return TeacherOutputs(features, np.concatenate(maps) if maps else None)

    def _run_batch(
        self, images: NDArray[np.float32], modules: list[nn.Module]
    ) -> tuple[TeacherOutputs, nn.Module | None]:
        """Return the outputs, with the last feature map from `modules`, and that map's module."""
        last_map: NDArray[np.float32] | None = None
        last_module: nn.Module | None = None

        def record_feature_map(module: nn.Module, _inputs: object, output: object) -> None:
            nonlocal last_map, last_module
            if isinstance(output, Tensor):
                feature_map = to_feature_map(_to_array(output), len(images), images.shape[1:3])
                if feature_map is not None:
                    last_map, last_module = feature_map, module

        hooks = [module.register_forward_hook(record_feature_map) for module in modules]
        try:
            with torch.inference_mode(), self._autocast():
                inputs = torch.from_numpy(images).to(self._device)
                features = self._model(inputs.permute(0, 3, 1, 2))
        except (RuntimeError, AssertionError) as error:  # timm asserts valid image sizes.
            raise self._make_error(f"fails on images of shape {images.shape}", error) from error
        finally:
            for hook in hooks:
                hook.remove()
        return TeacherOutputs(_to_array(features.flatten(1)), last_map), last_module

    def _make_error(self, reason: str, cause: Exception) -> UsageError:
        detail = shorten(str(cause), 160, placeholder="...")
        return UsageError(f"teacher (--teacher) {self.name} {reason} ({detail}).")


def _to_array(output: Tensor) -> NDArray[Any]:
    """Copy `output` to the host. NumPy lacks bfloat16, so floats are converted to float32."""
    return (output.float() if output.is_floating_point() else output).cpu().numpy()


def _create_model(backbone: Backbone, *, dynamic_size: bool) -> nn.Module:
    """Return `backbone` in evaluation mode, without its classifier."""
    is_published = backbone.name in list_pretrained(backbone.name)
    name = backbone.name if is_published else backbone.architecture
    classifier = (get_pretrained_cfg(name) or PretrainedCfg()).classifier or ()
    classifier_names = (classifier,) if isinstance(classifier, str) else classifier
    # If timm removes the classifier itself, it also accepts any other missing weight.
    weights = {
        key: tensor
        for key, tensor in load_file(backbone.weights_file).items()
        if key.rpartition(".")[0] not in classifier_names
    }
    options: dict[str, Any] = {"dynamic_img_size": True} if dynamic_size else {}
    # Initialization must not advance the generator that training uses.
    with torch.random.fork_rng(devices=[]):
        model = timm.create_model(
            name,
            pretrained=True,
            # The empty sources keep timm from downloading other weights if `weights` is empty.
            pretrained_cfg_overlay={
                "state_dict": weights,
                "hf_hub_id": None,
                "url": None,
                "num_classes": 0,
                "label_offset": 0,
            },
            num_classes=0,
            **options,
        )
    return model.eval()
