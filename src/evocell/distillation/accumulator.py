"""Compression of a teacher's outputs into distillation targets."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from evocell.data.fingerprints import Indices
from evocell.distillation.linear_probe import compute_soft_targets
from evocell.distillation.pca import HalfWhitenedPCA
from evocell.distillation.teacher import TeacherOutputs
from evocell.training.distillation_targets import DistillationTargets

_MAX_STORED_FEATURE_COUNT = 1024
_FEATURE_COMPONENT_COUNT = 128
_FEATURE_MAP_COMPONENT_COUNT = 64
_MAX_FEATURE_MAP_SIZE = 8


class TeacherOutputAccumulator:
    """Collects a teacher's outputs, compressing each batch to bound the memory use.

    Args:
        sample: The outputs for a representative sample of images, to which the feature maps' PCA
            is fitted. If its feature maps are constant or not finite, none are collected.
    """

    def __init__(self, sample: TeacherOutputs) -> None:
        feature_count = sample.features.shape[1]
        self._random_projection: NDArray[np.float32] | None = None
        if feature_count > _MAX_STORED_FEATURE_COUNT:
            # A Gaussian random projection approximately preserves distances.
            self._random_projection = np.random.default_rng(0).standard_normal(
                (feature_count, _MAX_STORED_FEATURE_COUNT), dtype=np.float32
            )
        self._feature_map_pca: HalfWhitenedPCA | None = None
        feature_maps = sample.feature_maps
        if feature_maps is not None and np.isfinite(feature_maps).all() and np.ptp(feature_maps):
            self._feature_map_pca = HalfWhitenedPCA(feature_maps, _FEATURE_MAP_COMPONENT_COUNT)
        self._feature_batches: list[NDArray[np.float32]] = []
        self._feature_map_batches: list[NDArray[np.float16]] = []

    def add_batch(self, outputs: TeacherOutputs) -> None:
        """Compress and store the `outputs` for one batch of images."""
        features = outputs.features
        if self._random_projection is not None:
            features = features @ self._random_projection
        self._feature_batches.append(features)
        if self._feature_map_pca is not None and outputs.feature_maps is not None:
            projected = self._feature_map_pca.transform(outputs.feature_maps)
            feature_maps = torch.from_numpy(projected).permute(0, 3, 1, 2)
            height, width = (min(size, _MAX_FEATURE_MAP_SIZE) for size in feature_maps.shape[2:])
            pooled = F.adaptive_avg_pool2d(feature_maps, (height, width))
            self._feature_map_batches.append(pooled.half().numpy())

    def build_targets(
        self,
        indices: Indices,
        labels: NDArray[np.int64],
        class_count: int,
        *,
        is_fitted: NDArray[np.bool_],
    ) -> DistillationTargets:
        """Return the targets for all added images.

        Args:
            indices: The data set indices of the images, in the order in which they were added.
            labels: Their class indices.
            class_count: The number of classes in the data set.
            is_fitted: Whether each image takes part in fitting the PCA and the classifier.
        """
        features = _concatenate_finite(self._feature_batches)
        features = HalfWhitenedPCA(features[is_fitted], _FEATURE_COMPONENT_COUNT).transform(
            features
        )
        feature_maps = (
            _concatenate_finite(self._feature_map_batches) if self._feature_map_batches else None
        )
        return DistillationTargets(
            indices=indices,
            logits=compute_soft_targets(features, labels, class_count, is_fitted),
            features=features,
            feature_maps=feature_maps,
        )


def _concatenate_finite[Float: np.floating](batches: list[NDArray[Float]]) -> NDArray[Float]:
    """Concatenate `batches`, replacing NaN and infinite values with 0."""
    return np.nan_to_num(np.concatenate(batches), posinf=0, neginf=0)
