"""The teacher outputs that a student learns in knowledge distillation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class DistillationTargets:
    """Precomputed targets for some or all of the training images.

    Attributes:
        indices: The data set indices of the images, shape (image_count,).
        logits: Logits over the student's classes, shape (image_count, class_count).
        features: One embedding per image, shape (image_count, feature_count).
        feature_maps: Spatial features, shape (image_count, feature_count, height, width).
        view_logits: Logits for the augmented views of `training.teacher_views`, shape
            (view_count, image_count, class_count). They require `logits`.

    `features` and `feature_maps` are scaled to a mean square of 1.
    """

    indices: NDArray[np.intp]
    logits: NDArray[np.float32] | None = None
    features: NDArray[np.float32] | None = None
    feature_maps: NDArray[np.float16] | None = None
    view_logits: NDArray[np.float32] | None = None

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the fields that are not None, by name, without copying them."""
        return {name: array for name, array in vars(self).items() if array is not None}
