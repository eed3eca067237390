"""The full description of a data set that `inspect` returns. This module does not import torch."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError
from evocell.core.progress import ProgressObserver
from evocell.data.dataset import ImageDataset
from evocell.data.duplicates.groups import find_duplicate_groups
from evocell.data.source import Source
from evocell.data.splits import SplitDataset, split_dataset
from evocell.pipeline.data_summary import collect_warnings
from evocell.pipeline.prepare_data import infer_task, prepare_data

SPLIT_NAMES = ("train", "valid", "test")
# Splits do not depend on the resolution. This one is the lowest that `search` selects.
_DECODING_RESOLUTION = 32


@dataclass(frozen=True, slots=True)
class InspectedImage:
    """An image that is used.

    Attributes:
        path: Its path relative to the data or, if it is not a file, its position in the data.
        label: Its class name.
        split: "train", "valid" or "test". None only if the data cannot be split and assigns no
            split to this image.
    """

    path: str
    label: str
    split: str | None


@dataclass(frozen=True, slots=True)
class ExcludedImage:
    """A file or table row that is not used.

    Attributes:
        path: Its path relative to the data, or its table and line.
        reason: A phrase that all exclusions of its kind share, such as "unreadable".
    """

    path: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """A data set as `search` and `train` read and split it.

    Attributes:
        name: The path of the data, or a description of data in memory.
        classes: The class names, in the order of a model's outputs.
        images: The images that are used.
        excluded: The files and table rows that are not used.
        sizes: The number of images of each original size, "HEIGHTxWIDTH", most common first.
        bands: The number of images with each number of bands, most common first.
        bit_depths: The number of images of each sample type, such as "uint16", most common first.
        duplicate_groups: The paths of each group of images that stay in one split because they
            are duplicates or share a value of `group`, largest group first.
        warnings: The warnings that `search` and `train` print for this data.
        error: The reason why `search` and `train` reject this data, or None if they accept it.
    """

    name: str
    classes: tuple[str, ...]
    images: list[InspectedImage] = field(repr=False)
    excluded: list[ExcludedImage] = field(repr=False)
    sizes: dict[str, int] = field(repr=False)
    bands: dict[str, int] = field(repr=False)
    bit_depths: dict[str, int] = field(repr=False)
    duplicate_groups: list[list[str]] = field(repr=False)
    warnings: list[str]
    error: str | None

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """The number of images by split and class, as in `counts["train"]["cat"]`."""
        counts = {split: dict.fromkeys(self.classes, 0) for split in SPLIT_NAMES}
        for image in self.images:
            if image.split:
                counts[image.split][image.label] += 1
        return counts

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return asdict(self) | {"classes": list(self.classes), "counts": self.counts}


class _StageObserver(ProgressObserver):
    """Forwards stages and progress to `observer`, but not messages, which the result repeats."""

    def __init__(self, observer: ProgressObserver) -> None:
        self._observer = observer

    def start_stage(self, text: str) -> None:
        self._observer.start_stage(text)

    def report_progress(self, fraction: float) -> None:
        self._observer.report_progress(fraction)


def inspect_source(source: Source, observer: ProgressObserver) -> Inspection:
    """Prepare `source` as for training, and describe it. A failure after decoding sets `error`."""
    task = infer_task(source, None, _DECODING_RESOLUTION)
    decoded_datasets = []

    def record_and_split(dataset: ImageDataset) -> SplitDataset:
        decoded_datasets.append(dataset)
        return split_dataset(dataset)

    try:
        data, _ = prepare_data(
            source, task, split_function=record_and_split, observer=_StageObserver(observer)
        )
    except UsageError as error:
        if not decoded_datasets:
            raise
        dataset = decoded_datasets[0]
        return _describe_dataset(
            dataset,
            splits=[split or None for split in dataset.provided_splits.tolist()],
            group_ids=find_duplicate_groups(dataset).group_ids,
            warnings=list(dataset.warnings),
            error=str(error),
        )
    return _describe_dataset(
        data.dataset,
        splits=_list_image_splits(data),
        group_ids=data.group_ids,
        warnings=collect_warnings(data),
        error=None,
    )


def _list_image_splits(data: SplitDataset) -> list[str | None]:
    """Return the split of every image of `data`, or None for an image that is in no split."""
    splits: list[str | None] = [None] * len(data.dataset.labels)
    split_indices = (data.train_indices, data.valid_indices, data.test_indices)
    for split, indices in zip(SPLIT_NAMES, split_indices, strict=True):
        for index in indices.tolist():
            splits[index] = split
    return splits


def _describe_dataset(
    dataset: ImageDataset,
    *,
    splits: Sequence[str | None],
    group_ids: NDArray[np.int64],
    warnings: list[str],
    error: str | None,
) -> Inspection:
    """Describe `dataset`. Unless there is an `error`, images without a split are excluded."""
    used_indices = [index for index, split in enumerate(splits) if split or error]
    excluded = [ExcludedImage(name, reason) for name, reason in dataset.exclusions]
    labels = [dataset.classes[label] for label in dataset.labels.tolist()]
    shapes = dataset.original_shapes[used_indices].tolist()
    return Inspection(
        name=dataset.name,
        classes=dataset.classes,
        images=[
            InspectedImage(dataset.names[index], labels[index], splits[index])
            for index in used_indices
        ],
        excluded=excluded,
        sizes=_count_values([f"{height}x{width}" for height, width, _ in shapes]),
        bands=_count_values([str(band_count) for _, _, band_count in shapes]),
        bit_depths=_count_values(dataset.original_dtypes[used_indices].tolist()),
        duplicate_groups=_list_groups(dataset.names, group_ids),
        warnings=warnings,
        error=error,
    )


def _count_values(values: Sequence[str]) -> dict[str, int]:
    return dict(Counter(values).most_common())


def _list_groups(names: Sequence[str], group_ids: NDArray[np.int64]) -> list[list[str]]:
    """Return the `names` of every group with several images, largest group first."""
    names_by_group = defaultdict[int, list[str]](list)
    for name, group_id in zip(names, group_ids.tolist(), strict=True):
        names_by_group[group_id].append(name)
    groups = [group for group in names_by_group.values() if len(group) > 1]
    return sorted(groups, key=len, reverse=True)
