"""Construction of a `Source` from arrays and map-style data sets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError
from evocell.data.labels import format_label, sort_classes
from evocell.data.source import MAX_IN_MEMORY_BYTES, Example, Source
from evocell.data.split_names import Split


@dataclass(frozen=True)
class ArrayDataset:
    """Parallel arrays as a map-style data set of `(image, label)`."""

    images: Any
    labels: list[str]
    groups: list[Any] | None

    @classmethod
    def from_arrays(cls, arrays: Sequence[Any], class_names: tuple[str, ...] = ()) -> ArrayDataset:
        """Validate `arrays`, and convert the labels to class names.

        Args:
            arrays: Images, labels and optionally groups, of equal length. Labels are names,
                integers or one-hot rows.
            class_names: Names of the integer labels 0, 1, 2 and so on.
        """
        images = arrays[0]
        if hasattr(images, "iloc"):
            # A pandas Series is indexed by label, which differs from position after a shuffle.
            images = images.to_numpy()
        labels = np.asarray(arrays[1])
        groups = np.asarray(arrays[2]).ravel().tolist() if len(arrays) > 2 else None
        if labels.ndim == 0 or getattr(images, "ndim", 1) == 0:
            raise make_unsupported_data_error(arrays)
        if _is_one_hot(labels):
            labels = labels.argmax(axis=1)
        has_fractions = labels.dtype.kind == "f" and (labels % 1 != 0).any()
        if labels.size != len(labels) or has_fractions:
            raise UsageError(
                f"Labels of shape {labels.shape} and dtype {labels.dtype} are not classes; "
                "provide one name or integer per image."
            )
        for name, values in (("labels", labels), ("groups", groups)):
            if values is not None and len(values) != len(images):
                raise UsageError(
                    f"There are {len(images):,} images and {len(values):,} {name}; provide one "
                    "per image."
                )
        label_names = [format_label(label, class_names) for label in labels.ravel().tolist()]
        return cls(images, label_names, groups)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, str]:
        return self.images[index], self.labels[index]


def make_array_source(
    name: str, datasets: Mapping[Split | None, Any], class_names: tuple[str, ...] = ()
) -> Source:
    """Return a source of in-memory images, which is never cached.

    Args:
        name: Identifies the data in messages.
        datasets: An `ArrayDataset`, or another map-style data set of `(image, label)`, by split.
        class_names: Names of the integer labels 0, 1, 2 and so on.
    """

    def iterate_examples(step: int) -> Iterator[Example]:
        for split, dataset in datasets.items():
            groups = dataset.groups if isinstance(dataset, ArrayDataset) else None
            for index in range(0, len(dataset), step):
                item = dataset[index]
                if not _is_labeled_image(item):
                    raise make_unsupported_data_error(dataset)
                yield Example(
                    image=item[0],
                    label=format_label(item[1], class_names),
                    name=f"{split or 'image'} {index}",
                    split=split,
                    group=str(groups[index]) if groups else None,
                )

    split_sizes = {split: len(dataset) for split, dataset in datasets.items() if len(dataset)}
    if not split_sizes:
        raise UsageError(f"There are no images in {name}; provide at least three per class.")
    classes = class_names
    if all(isinstance(dataset, ArrayDataset) for dataset in datasets.values()):
        labels = (label for dataset in datasets.values() for label in dataset.labels)
        classes = sort_classes(labels, class_names)
    return Source(
        name=name, split_sizes=split_sizes, iterate_examples=iterate_examples, classes=classes
    )


def check_array_size(path: Path, byte_count: int) -> None:
    """Raise UsageError if the `byte_count` bytes of arrays in `path` exceed the memory limit."""
    if byte_count > MAX_IN_MEMORY_BYTES:
        raise UsageError(
            f"{path} contains {byte_count / 2**30:,.1f} GiB of arrays and the limit is "
            f"{MAX_IN_MEMORY_BYTES // 2**30} GiB; provide the images as image files."
        )


def make_unsupported_data_error(data: Any) -> UsageError:
    return UsageError(
        f"data of type {type(data).__name__} does not contain labeled images; pass a path, a "
        "tuple (images, labels), or a data set whose items are (image, label)."
    )


def _is_one_hot(labels: NDArray[Any]) -> bool:
    if labels.ndim != 2 or labels.shape[1] < 2:
        return False
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def _is_labeled_image(item: Any) -> bool:
    """Return whether `item` is a sequence that starts with an image and a scalar label."""
    return isinstance(item, tuple | list) and len(item) >= 2 and prod(np.shape(item[1])) == 1
