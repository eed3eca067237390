"""Resolving the ARCH argument of `train` and `describe`."""

from collections.abc import Hashable
from typing import Any

from evocell.core.types import Task
from evocell.inference.model import Model
from evocell.pipeline.arch_backbone import names_backbone, replace_directory
from evocell.spaces.base import ImageSpace
from evocell.spaces.registry import detect_space_name, open_space


def resolve_architecture(
    model_or_text: Model | str, task: Task, *, overrides_size: bool = True
) -> tuple[ImageSpace[Any], Hashable]:
    """Return the space and the architecture that `model_or_text` denotes for `task`.

    A model keeps its patch size and stem at any resolution, so that its weights still fit. Without
    `overrides_size`, an input size in the text takes precedence over that of `task`.
    """
    size = (task.height, task.width)
    if isinstance(model_or_text, str):
        text = replace_directory(model_or_text) if names_backbone(model_or_text) else model_or_text
        space = open_space(detect_space_name(text), task)
        arch = space.from_text(text)
        return space, space.with_input_size(arch, size) if overrides_size else arch
    model = model_or_text
    original_space = open_space(model.metadata.space, model.task)
    explicit_arch = original_space.resolve_defaults(original_space.from_text(model.arch))
    space = open_space(model.metadata.space, task)
    return space, space.with_input_size(space.from_text(space.to_text(explicit_arch)), size)
