"""The likeliest label errors among the images of a frozen model, from the features of its fit."""

from evocell.data.splits import SplitDataset
from evocell.pipeline.audit import list_label_errors
from evocell.pipeline.frozen_model import FrozenResult
from evocell.pipeline.label_check import ERROR_THRESHOLD, check_labels, fit_feature_classifiers
from evocell.pipeline.thumbnails import encode_thumbnails
from evocell.storage.label_errors import StoredLabelError, StoredLabelErrors

_LANDMARK_COUNT = 1_024
_MAX_STORED_COUNT = 12


def find_label_errors(result: FrozenResult, data: SplitDataset) -> StoredLabelErrors:
    """Check the labels of the training and validation images that `result` has features of."""
    indices = result.feature_indices
    labels = data.dataset.labels[indices]
    group_ids = data.group_ids[indices]
    chunks = ([[chunk]] for chunk in result.features.split(_LANDMARK_COUNT))
    scores = check_labels(fit_feature_classifiers(chunks, group_ids), labels, group_ids)
    errors = list_label_errors(data.dataset, indices, scores)
    error_count = sum(error.score >= ERROR_THRESHOLD for error in errors)
    stored_count = min(error_count, _MAX_STORED_COUNT)
    stored_indices = indices[scores.rank_suspects(labels)[:stored_count]]
    thumbnails = encode_thumbnails(data.dataset, stored_indices, source=None)
    return StoredLabelErrors(
        image_count=len(indices),
        error_count=error_count,
        label_errors=[
            StoredLabelError(error.path, error.label, error.suggested_label, error.score, thumbnail)
            for error, thumbnail in zip(errors[:stored_count], thumbnails, strict=True)
        ],
    )
