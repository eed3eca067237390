"""The backbones that `audit` may use. This module does not import torch."""

from collections.abc import Sequence
from contextlib import suppress

from evocell.backbones.backbone import Backbone
from evocell.backbones.hub import WeightsUnavailableError
from evocell.backbones.loader import open_backbone
from evocell.core.progress import ProgressObserver

# A fast convolutional network, and a self-supervised ViT whose errors differ from its errors.
_DEFAULT_BACKBONES = ("mobilenetv3_large_100", "vit_small_patch14_dinov2")


def open_audit_backbones(sources: Sequence[str], observer: ProgressObserver) -> list[Backbone]:
    """Open `sources` or, without any, those of the default backbones that are available."""
    if sources:
        return [open_backbone(source, observer) for source in dict.fromkeys(sources)]
    backbones = []
    for name in _DEFAULT_BACKBONES:
        with suppress(WeightsUnavailableError):
            backbones.append(open_backbone(name, observer))
    return backbones
