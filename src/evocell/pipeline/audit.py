"""The `audit` command: decode every image, and find its label errors, outliers and duplicates."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evocell.backbones.backbone import Backbone
from evocell.core.progress import ProgressObserver
from evocell.core.time_budget import TimeBudget
from evocell.data.dataset import ImageDataset
from evocell.data.duplicates.groups import find_duplicate_groups
from evocell.data.fingerprints import Indices
from evocell.data.source import Source
from evocell.data.split_names import list_names
from evocell.data.splits import check_classes, sort_by_digest
from evocell.evaluation.label_errors import LabelScores
from evocell.evaluation.outliers import OUTLIER_THRESHOLD, compute_outlier_scores
from evocell.execution.resources import limit_torch_threads
from evocell.pipeline.audit_features import PATCH_FEATURES_NAME, FeaturePasses
from evocell.pipeline.audit_results import Audit, DuplicateSet, LabelError, Outlier
from evocell.pipeline.label_check import ERROR_THRESHOLD, check_labels, mark_checkable_images
from evocell.pipeline.prepare_data import decode_without_splits, infer_task
from evocell.spaces.pretrained.space import PRETRAINING_RESOLUTION
from evocell.training.class_imbalance import interleave_classes
from evocell.training.device import select_device

_MAX_LISTED_CLASSES = 5
_MIN_RELIABLE_CLASS_SIZE = 10


def audit_source(
    source: Source,
    backbones: Sequence[Backbone],
    *,
    device: str,
    output_directory: Path,
    time_budget: TimeBudget,
    observer: ProgressObserver,
) -> tuple[Audit, ImageDataset]:
    """Return the findings for all splits of `source`, and its decoded images."""
    task = infer_task(source, None, PRETRAINING_RESOLUTION)
    with limit_torch_threads():
        device_config = select_device(device, "auto")
        dataset = decode_without_splits(source, task, observer)
        check_classes(dataset.name, dataset.classes)
        observer.start_stage("Finding duplicates")
        groups = find_duplicate_groups(dataset)
        # In this order, a prefix is a balanced sample that does not depend on the file order.
        indices = sort_by_digest(dataset, np.arange(len(dataset.labels)))
        indices = interleave_classes(indices, dataset.labels[indices])
        passes = FeaturePasses(
            dataset=dataset,
            indices=indices,
            group_ids=groups.group_ids[indices],
            device_config=device_config,
            time_budget=time_budget,
            observer=observer,
        )
        passes.run(backbones)

        observer.start_stage("Checking the labels")
        distances = passes.neighbor_distances
        indices = indices[: len(distances)]
        labels = dataset.labels[indices]
        group_ids = groups.group_ids[indices]
        scores = check_labels(passes.classifiers, labels, group_ids)

    is_checkable = mark_checkable_images(labels, group_ids)
    label_errors = list_label_errors(dataset, indices, scores)
    audit = Audit(
        name=dataset.name,
        path=output_directory,
        image_count=len(dataset.labels),
        checked_count=int(is_checkable.sum()),
        features=passes.names,
        likely_error_count=sum(error.score >= ERROR_THRESHOLD for error in label_errors),
        label_errors=label_errors,
        outliers=_list_outliers(dataset, indices, compute_outlier_scores(distances)),
        duplicates=_list_duplicates(dataset, groups.copy_ids),
        warnings=_collect_warnings(dataset, passes.names, labels, is_checkable),
    )
    return audit, dataset


def list_label_errors(
    dataset: ImageDataset, indices: Indices, scores: LabelScores
) -> list[LabelError]:
    """Return the suspects among `indices`, whose labels have `scores`, likeliest error first."""
    return [
        LabelError(
            path=dataset.names[indices[position]],
            label=dataset.classes[dataset.labels[indices[position]]],
            suggested_label=dataset.classes[scores.predicted_labels[position]],
            score=float(scores.error_probabilities[position]),
        )
        for position in scores.rank_suspects(dataset.labels[indices])
    ]


def _list_outliers(
    dataset: ImageDataset, indices: Indices, scores: NDArray[np.floating]
) -> list[Outlier]:
    positions = np.argsort(-scores, kind="stable")[: np.sum(scores > OUTLIER_THRESHOLD)]
    return [
        Outlier(dataset.names[index], dataset.classes[dataset.labels[index]], score)
        for index, score in zip(indices[positions], scores[positions].tolist(), strict=True)
    ]


def _list_duplicates(dataset: ImageDataset, copy_ids: NDArray[np.int64]) -> list[DuplicateSet]:
    indices_by_id = defaultdict[int, list[int]](list)
    for index, copy_id in enumerate(copy_ids.tolist()):
        indices_by_id[copy_id].append(index)
    duplicates = [
        DuplicateSet(
            paths=[dataset.names[index] for index in indices],
            labels=[dataset.classes[label] for label in dataset.labels[indices]],
            splits=[split or None for split in dataset.provided_splits[indices].tolist()],
        )
        for indices in indices_by_id.values()
        if len(indices) > 1
    ]
    return sorted(
        duplicates,
        key=lambda copies: (copies.has_conflicting_labels, copies.spans_splits, len(copies.paths)),
        reverse=True,
    )


def _collect_warnings(
    dataset: ImageDataset,
    feature_names: Sequence[str],
    labels: NDArray[np.int64],
    is_checkable: NDArray[np.bool_],
) -> list[str]:
    """Return the warnings of `dataset`, and those on the check of the images with `labels`."""
    warnings = list(dataset.warnings)
    if PATCH_FEATURES_NAME in feature_names:
        warnings.append(
            "No pretrained weights are cached or can be downloaded, so the features are responses "
            "to image patches, which find fewer errors; connect once, or set backbone (--backbone) "
            "to a local directory."
        )
    if len(labels) < len(dataset.labels):
        warnings.append(
            f"The time ran out after {len(labels):,} of {len(dataset.labels):,} images; raise time "
            "(--time) to check the labels of the others."
        )
    if np.bincount(labels).max() < _MIN_RELIABLE_CLASS_SIZE:
        warnings.append(
            f"No class has {_MIN_RELIABLE_CLASS_SIZE} images, so most label errors will be missed."
        )
    if names := [dataset.classes[label] for label in np.unique(labels[~is_checkable])]:
        warnings.append(
            "Classes with a single image or group cannot be checked: "
            f"{list_names(names, _MAX_LISTED_CLASSES)}."
        )
    return warnings
