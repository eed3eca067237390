"""Scoring labels by out-of-fold predictions on frozen features, for `audit` and `search`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evocell.evaluation.label_errors import LabelScores, fit_label_noise_model
from evocell.training.kernel_ridge import KernelFeatureMap, LeaveGroupOutRidge

# Sets of feature blocks, each block of shape (image_count, feature_count). A set has one kernel.
type FeatureSets = Sequence[Sequence[Tensor]]

# From this probability, a label counts as wrong.
ERROR_THRESHOLD = 0.5
_NEIGHBOR_COUNT = 10
# These bound the class scores that are in memory at once, and those that fit the noise model.
_MAX_CHUNK_SCORE_COUNT = 2**20
_MAX_CHUNK_IMAGE_COUNT = 4_096


class FeatureClassifier(NamedTuple):
    """A kernel ridge on one feature set, and each image's mean distance to its neighbors there."""

    ridge: LeaveGroupOutRidge
    neighbor_distances: NDArray[np.float32]


def fit_feature_classifiers(
    chunks: Iterable[FeatureSets], group_ids: NDArray[np.int64]
) -> list[FeatureClassifier]:
    """Return a classifier for each feature set.

    Args:
        chunks: The features of consecutive images. The first chunk supplies the landmarks. If they
            end early, the classifiers cover only their images.
        group_ids: The group of every image. No image is predicted by, or a neighbor of, its group.
    """
    groups = torch.from_numpy(group_ids)
    feature_maps: list[KernelFeatureMap] = []
    end = 0
    for feature_sets in chunks:
        start, end = end, end + len(feature_sets[0][0])
        if not feature_maps:
            landmark_count = end
            feature_maps = [KernelFeatureMap(blocks) for blocks in feature_sets]
            inputs = [torch.empty(len(groups), landmark_count + 1) for _ in feature_sets]
            neighbor_distances = torch.empty(len(feature_sets), len(groups))
        is_same_group = groups[start:end, None] == groups[:landmark_count]
        for index, feature_map in enumerate(feature_maps):
            distances = feature_map.compute_distances(feature_sets[index])
            inputs[index][start:end] = feature_map.transform(distances)
            distances.masked_fill_(is_same_group, torch.inf)
            nearest = distances.topk(min(_NEIGHBOR_COUNT, landmark_count), largest=False).values
            neighbor_distances[index, start:end] = nearest.mean(dim=1)
    return [
        FeatureClassifier(LeaveGroupOutRidge(rows[:end], groups[:end]), distances[:end].numpy())
        for rows, distances in zip(inputs, neighbor_distances, strict=True)
    ]


def check_labels(
    classifiers: Sequence[FeatureClassifier],
    labels: NDArray[np.int64],
    group_ids: NDArray[np.int64],
) -> LabelScores:
    """Score `labels`, and score them again after moving the suspects' targets to their predictions.

    An image whose class is in no other group cannot be predicted, and is never a suspect.
    """
    is_checkable = mark_checkable_images(labels, group_ids)
    label_scores = LabelScores(labels.copy(), np.zeros(len(labels)))
    if not is_checkable.any():
        return label_scores
    class_frequencies = np.bincount(labels) / len(labels)
    chunk_size = min(_MAX_CHUNK_IMAGE_COUNT, _MAX_CHUNK_SCORE_COUNT // len(class_frequencies))
    chunks = _split_into_chunks(group_ids, chunk_size)
    sample = np.random.default_rng(0).permutation(np.flatnonzero(is_checkable))[:chunk_size]
    is_sampled = np.isin(np.arange(len(labels)), sample)

    for _ in range(2):
        targets = _create_targets(labels, label_scores)
        sample_scores, sample_labels = [], []
        for indices, scores in _iterate_class_scores(classifiers, targets, chunks):
            sample_scores.append(scores[:, is_sampled[indices]])
            sample_labels.append(labels[indices[is_sampled[indices]]])
        model = fit_label_noise_model(
            np.concatenate(sample_scores, axis=1), np.concatenate(sample_labels), class_frequencies
        )
        for indices, scores in _iterate_class_scores(classifiers, targets, chunks):
            rows = indices[is_checkable[indices]]
            chunk_scores = model.score_labels(scores[:, is_checkable[indices]], labels[rows])
            label_scores.predicted_labels[rows] = chunk_scores.predicted_labels
            label_scores.error_probabilities[rows] = chunk_scores.error_probabilities
    return label_scores


def mark_checkable_images(
    labels: NDArray[np.int64], group_ids: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Return a mask of the images whose class has images in more than one group."""
    distinct_pairs = np.unique(np.column_stack([labels, group_ids]), axis=0)
    return np.asarray(np.bincount(distinct_pairs[:, 0])[labels] > 1)


def _create_targets(labels: NDArray[np.int64], scores: LabelScores) -> Tensor:
    """Return sparse targets that divide each image between its label and its prediction."""
    rows = np.tile(np.arange(len(labels)), 2)
    columns = np.concatenate([labels, scores.predicted_labels])
    values = np.concatenate([1 - scores.error_probabilities, scores.error_probabilities])
    return torch.sparse_coo_tensor(
        torch.from_numpy(np.stack([rows, columns])),
        torch.from_numpy(values).float(),
        check_invariants=True,
    ).coalesce()


def _split_into_chunks(group_ids: NDArray[np.int64], chunk_size: int) -> list[NDArray[np.intp]]:
    """Return the indices in chunks of whole groups, with about `chunk_size` images in each."""
    order = np.argsort(group_ids, kind="stable")
    sorted_ids = group_ids[order]
    starts = np.unique(np.searchsorted(sorted_ids, sorted_ids[::chunk_size]))
    return np.split(order, starts[1:])


def _iterate_class_scores(
    classifiers: Sequence[FeatureClassifier], targets: Tensor, chunks: Sequence[NDArray[np.intp]]
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float32]]]:
    """Yield each chunk, and its scores of shape (classifier_count, image_count, class_count)."""
    fits = [(ridge, ridge.fit_coefficients(targets)) for ridge, _ in classifiers]
    for chunk in chunks:
        indices = torch.from_numpy(chunk)
        chunk_targets = targets.index_select(0, indices).to_dense()
        scores = [
            ridge.predict_left_out(coefficients, indices, chunk_targets)
            for ridge, coefficients in fits
        ]
        yield chunk, torch.stack(scores).numpy()
