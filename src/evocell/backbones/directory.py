"""Backbones in local directories, in the layout that timm saves and the hub serves."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from safetensors import SafetensorError, safe_open

from evocell.backbones.backbone import UNKNOWN, WEIGHTS_FILENAME, Backbone
from evocell.backbones.hub import WeightsFile
from evocell.backbones.names import check_architecture
from evocell.core.errors import UsageError

CONFIG_FILENAME = "config.json"
_PICKLE_SUFFIXES = {".bin", ".ckpt", ".pt", ".pth"}
# timm saves `global_pool`, and a transformer's `img_size`, even if they are the defaults. Position
# embeddings are resampled on loading, and the others affect only the head or training.
_IGNORED_MODEL_ARGUMENTS = {"img_size", "global_pool", "num_classes", "drop_rate", "drop_path_rate"}


class _PretrainedConfig(BaseModel):
    mean: Annotated[tuple[FiniteFloat, ...], Field(min_length=3, max_length=3)]
    std: Annotated[
        tuple[Annotated[FiniteFloat, Field(gt=0)], ...], Field(min_length=3, max_length=3)
    ]
    license: str | None = None


class _Config(BaseModel):
    architecture: str = Field(pattern=r"^\w+(\.[\w.-]+)?$")
    pretrained_cfg: _PretrainedConfig
    model_args: dict[str, Any] | None = None


def is_backbone_directory(path: Path | str) -> bool:
    """Return whether `path` is a directory with a timm configuration, valid or not."""
    try:
        config = json.loads((Path(path).expanduser() / CONFIG_FILENAME).read_bytes())
    except OSError, ValueError:
        return False
    return isinstance(config, dict) and not {"architecture", "pretrained_cfg"}.isdisjoint(config)


def open_backbone_directory(directory: Path) -> Backbone:
    """Return the backbone in `directory`.

    Raises:
        UsageError: The configuration or the weights are missing or invalid.
    """
    config = _read_config(directory / CONFIG_FILENAME)
    weights = _read_weights(directory)
    architecture = config.architecture.partition(".")[0]
    check_architecture(architecture)
    return Backbone(
        name=f"{architecture}.local-{weights.sha256[:8]}",
        weights_file=weights.path.absolute(),
        sha256=weights.sha256,
        mean=config.pretrained_cfg.mean,
        std=config.pretrained_cfg.std,
        license=config.pretrained_cfg.license or UNKNOWN,
        pretraining_data=UNKNOWN,
    )


def _read_config(path: Path) -> _Config:
    if not path.is_file():
        raise UsageError(
            f"{path.parent} has no {CONFIG_FILENAME}; save the model with "
            "timm.models.save_for_hf(model, directory, safe_serialization=True)."
        )
    try:
        config = _Config.model_validate_json(path.read_bytes())
    except ValidationError as error:
        detail = error.errors()[0]
        location = ".".join(map(str, detail["loc"])) or "top level"
        raise UsageError(
            f"{path} is not a valid timm configuration ({location}: {detail['msg']})."
        ) from error
    if arguments := sorted(set(config.model_args or ()) - _IGNORED_MODEL_ARGUMENTS):
        raise UsageError(
            f"{path} sets {', '.join(arguments)} in model_args, but only timm's unmodified "
            "architectures are supported."
        )
    return config


def _read_weights(directory: Path) -> WeightsFile:
    path = directory / WEIGHTS_FILENAME
    if not path.is_file():
        if any(file.suffix in _PICKLE_SUFFIXES for file in directory.iterdir()):
            raise UsageError(
                f"{directory} has only a pickle checkpoint, which can run code when loaded; "
                f"convert it to {WEIGHTS_FILENAME} with safetensors.torch.save_file."
            )
        raise UsageError(f"{directory} has no {WEIGHTS_FILENAME}.")
    try:
        with safe_open(path, framework="numpy"):
            return WeightsFile.read(path)
    except SafetensorError as error:
        raise UsageError(f"{path} is not a valid safetensors file ({error}).") from error
