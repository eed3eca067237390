"""Adapt trained weights to another image size or other classes, for fine-tuning."""

from collections.abc import Hashable, Mapping, Sequence

import torch
from torch import Tensor

from evocell.core.types import Task
from evocell.networks.registry import build_network


def resize_weights(
    weights: Mapping[str, Tensor], arch: Hashable, old: Task, new: Task
) -> dict[str, Tensor]:
    """Adapt `weights` from the image size of the task `old` to that of the task `new`.

    Only position embeddings depend on the image size, and they are interpolated. `arch` must be a
    result of `ImageSpace.resolve_defaults`, so that it has the same layers at both sizes.
    """
    with torch.device("meta"):
        network = build_network(arch, new)
    return {**weights, **network.resize_position_embeddings(weights, source_task=old)}


def transfer_head(
    weights: Mapping[str, Tensor], old: Sequence[str], new: Sequence[str]
) -> dict[str, Tensor]:
    """Return the head's weight and bias for the classes `new`, from `weights` for classes `old`.

    Old classes keep their rows. An added class gets the mean of those, so it is not predicted until
    it has been trained. Without any old class, the head is zero, so that the gradients of a random
    head do not damage the pretrained body.
    """
    row_by_class = {name: row for row, name in enumerate(old)}
    kept_rows = [row_by_class[name] for name in new if name in row_by_class]
    rows = [row_by_class.get(name, len(old)) for name in new]
    head = {}
    for key in ("head.weight", "head.bias"):
        added_row = weights[key][kept_rows].sum(dim=0, keepdim=True) / max(1, len(kept_rows))
        head[key] = torch.cat([weights[key], added_row])[rows]
    return head
