"""What the search expects of a sub-network before it has seen the data."""

from math import log

from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.layout import Layout
from evocell.spaces.pretrained.space import PRETRAINING_RESOLUTION

# The published ImageNet top-1 error at 224 pixels. DINOv2's linear probe has 0.19, but its
# self-supervised features transfer better than supervised ones of equal error (Oquab et al., 2024).
_ERROR_BY_ARCHITECTURE = {
    "mobilenetv3_small_050": 0.421,
    "mobilenetv3_small_100": 0.323,
    "mobilenetv4_conv_small": 0.262,
    "mobilenetv3_large_100": 0.242,
    "efficientnet_b0": 0.223,
    "vit_tiny_patch16_224": 0.245,
    "vit_small_patch14_dinov2": 0.15,
}
_DEFAULT_ERROR = 0.25
# In log error. On three data sets, these fell short of others with equal probe scores.
_PENALTY_BY_ARCHITECTURE = {"mobilenetv4_conv_small": 0.35, "mobilenetv3_small_050": 0.1}
# The log error is a polynomial in the logarithm of the factor by which the resolution is reduced.
_LINEAR_RESOLUTION_PENALTY = 0.5
_QUADRATIC_RESOLUTION_PENALTY = 1.2
# The increase in log error if the last layer is dropped, and if all the others are too.
_LAST_LAYER_PENALTY = 0.2
_TRUNCATION_PENALTY = 3.0


def get_published_error(layout: Layout) -> float:
    return _ERROR_BY_ARCHITECTURE.get(layout.architecture, _DEFAULT_ERROR)


def get_fine_tuning_penalty(arch: PretrainedArch) -> float:
    """Return how much less `arch` gains from fine-tuning than others with its probe's score."""
    return _PENALTY_BY_ARCHITECTURE.get(arch.layout.architecture, 0.0)


def predict_frozen_log_error(arch: PretrainedArch) -> float:
    """Return the log error of a linear head on `arch`, up to a constant for each data set."""
    reduction = max(0.0, log(PRETRAINING_RESOLUTION / arch.resolution))
    return (
        log(get_published_error(arch.layout))
        + _LINEAR_RESOLUTION_PENALTY * reduction
        + _QUADRATIC_RESOLUTION_PENALTY * reduction**2
        + _LAST_LAYER_PENALTY * (arch.depth_fraction < 1)
        + _TRUNCATION_PENALTY * (1 - arch.depth_fraction)
    )
