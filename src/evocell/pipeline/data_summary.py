"""The short summary of a data set that `search`, `train` and `inspect` print."""

from math import sqrt

import numpy as np

from evocell.data.split_names import list_names
from evocell.data.splits import SplitDataset

# Scores on fewer held-out images than this get a warning.
_MIN_RELIABLE_IMAGE_COUNT = 100
# A class needs one image for each split.
_MIN_CLASS_IMAGE_COUNT = 3
_MAX_LISTED_CLASSES = 20


def summarize_splits(data: SplitDataset) -> list[str]:
    """Return lines with the warnings, input shape, split sizes and class names of `data`."""
    classes = data.dataset.classes
    _, height, width, channel_count = data.dataset.pixels.shape
    return [
        *collect_warnings(data),
        f"{len(classes):,} classes at {height}x{width}, {format_channels(channel_count)}: "
        f"{len(data.train_indices):,} training, {len(data.valid_indices):,} validation and "
        f"{len(data.test_indices):,} test images.",
        f"Classes: {list_names(classes, _MAX_LISTED_CLASSES)}",
    ]


def collect_warnings(data: SplitDataset) -> list[str]:
    """Return the warnings from reading and splitting `data`, and for small classes and splits."""
    return [
        *data.dataset.warnings,
        *_warn_about_small_classes(data),
        *_warn_about_small_splits(data),
    ]


def format_channels(channel_count: int) -> str:
    """Return "grayscale", "color", or for any other `channel_count`, text such as "13 bands"."""
    return {1: "grayscale", 3: "color"}.get(channel_count, f"{channel_count} bands")


def _warn_about_small_classes(data: SplitDataset) -> list[str]:
    classes = data.dataset.classes
    image_counts = np.bincount(data.dataset.labels, minlength=len(classes))
    descriptions = [
        f"{name} ({image_count})"
        for name, image_count in zip(classes, image_counts, strict=True)
        if 0 < image_count < _MIN_CLASS_IMAGE_COUNT
    ]
    if not descriptions:
        return []
    return [
        f"Classes with fewer than {_MIN_CLASS_IMAGE_COUNT} images cannot be both validated and "
        f"tested: {list_names(descriptions, _MAX_LISTED_CLASSES)}. Add images, or correct or "
        "remove these labels if they are typos or stray files."
    ]


def _warn_about_small_splits(data: SplitDataset) -> list[str]:
    image_counts = {"test": len(data.test_indices), "validation": len(data.valid_indices)}
    split_name = min(image_counts, key=image_counts.__getitem__)
    image_count = image_counts[split_name]
    if image_count >= _MIN_RELIABLE_IMAGE_COUNT:
        return []
    # The half-width of the 95% confidence interval at an accuracy of 50%, where it is widest.
    margin = 100 / sqrt(image_count)
    return [
        f"The {split_name} split has only {image_count} images, so its accuracy has a sampling "
        f"error of up to {margin:.0f} percentage points."
    ]
