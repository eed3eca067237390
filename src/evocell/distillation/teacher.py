"""The interface of a teacher: an image model that is used as a feature extractor."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evocell.distillation.normalization import InputNormalization
from evocell.storage.preprocessing import IntensityScale

DEFAULT_RESOLUTION = 224
DEFAULT_BATCH_SIZE = 16
GPU_BATCH_SIZE = 64


class TeacherOutputs(NamedTuple):
    """A teacher's outputs for a batch of images.

    Attributes:
        features: Shape (image, feature).
        feature_maps: Shape (image, row, column, feature); None unless
            `Teacher.enable_feature_map_output` found one.
    """

    features: NDArray[np.float32]
    feature_maps: NDArray[np.float32] | None


class Teacher(ABC):
    """Runs a model, adapting images to its input format.

    Attributes:
        name: The model's path or timm name, for messages.
        channel_count: The input's number of channels.
        input_scale: The intensity scale in the graph of an evocell model that takes raw values.
        input_size: The required height and width, or None if the model declares dynamic ones.
        candidate_normalizations: The normalizations that the model may expect, the most likely one
            first. There is only one if it is known.
        is_on_gpu: Whether the model runs on a GPU, where the first batch is much the slowest.
    """

    name: str
    channel_count: int
    input_scale: IntensityScale | None
    input_size: tuple[int, int] | None
    candidate_normalizations: list[InputNormalization]
    is_on_gpu = False

    @abstractmethod
    def enable_feature_map_output(self, image_size: tuple[int, int]) -> None:
        """Make `compute_outputs` return feature maps, if the model has one at `image_size`."""

    @abstractmethod
    def compute_outputs(
        self, pixels: NDArray[np.uint8], normalization: InputNormalization | None = None
    ) -> TeacherOutputs:
        """Run the model.

        Args:
            pixels: Any number of images, shape (image, height, width, channel).
            normalization: Defaults to the first of `candidate_normalizations`.

        Raises:
            UsageError: If the model fails on these images.
        """
