"""Recording which data and splits a run used, finding them again, and verifying the data."""

import hashlib
import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from evocell.core.errors import UsageError
from evocell.core.types import Task
from evocell.data.dataset import ImageDataset
from evocell.data.format_1_migration import iterate_format_1_splits
from evocell.data.splits import SplitDataset, split_dataset
from evocell.data.stored_splits import (
    ASSIGNMENT_DTYPE,
    SplitAssignment,
    apply_assignment,
    make_assignment,
)
from evocell.storage.files import write_atomically
from evocell.storage.run_directory import RunDirectory
from evocell.storage.run_metadata import DatasetSummary

_MAX_SKIPPED_NAMES = 1_000
_MAX_LISTED_CLASSES = 5


def get_data_paths(data: Any, run_directory: Path) -> list[str] | None:
    """Return the value of `RunMetadata.data_paths` for the `data` argument of a search."""
    if data is None:
        return []
    if not isinstance(data, str | os.PathLike):
        return None
    paths = [str(Path(data).expanduser().absolute())]
    with suppress(ValueError):  # On Windows, there is no relative path to another drive.
        paths.append(Path(os.path.relpath(paths[0], run_directory.resolve())).as_posix())
    return paths


def locate_data(run: RunDirectory) -> Path | None:
    """Return where the run's data is now, or None if it is the packaged sample.

    The original path is tried first, then the same position relative to the run directory.
    """
    stored_paths = run.metadata.data_paths
    if stored_paths is None:
        raise UsageError(
            f"The images of {run.path} were passed in memory; pass them again as data."
        )
    # Symbolic links stay unresolved, because a link's own name and location affect how it is read.
    paths = [Path(os.path.normpath(run.path.resolve() / path)) for path in stored_paths]
    existing_path = next((path for path in paths if path.exists()), None)
    if paths and existing_path is None:
        raise UsageError(
            f"The images are no longer at {paths[0]}; pass their new path as data, after the run."
        )
    return existing_path


def write_splits(run: RunDirectory, data: SplitDataset) -> None:
    """Store the splits of `data`, so that `run` keeps them if a later release would split anew."""
    buffer = io.BytesIO()
    np.save(buffer, make_assignment(data))
    write_atomically(run.splits_file, buffer.getvalue())


def split_run_dataset(run: RunDirectory, dataset: ImageDataset) -> SplitDataset:
    """Return the splits with which `run` started, or new ones if it has none for `dataset`.

    For a run that has started, `check_dataset_unchanged` rejects new splits and names the change.
    """
    stored = run.metadata.dataset
    if stored is None:
        return split_dataset(dataset)
    if run.splits_file.exists():
        return apply_assignment(dataset, _read_splits(run)) or split_dataset(dataset)

    for data in iterate_format_1_splits(dataset):
        if _compute_order_independent_split_hash(data) == stored.split_hash:
            return data
    version = run.metadata.versions.get("evocell", "of that time")
    raise UsageError(
        f"{dataset.name} does not give the images, labels and splits with which {run.path} "
        f"started, because it has changed or evocell {version} read it differently; finish the run "
        "with the original data and that release, or start a new search."
    )


def summarize_dataset(data: SplitDataset, task: Task) -> DatasetSummary:
    dataset = data.dataset
    splits = {"train": data.train_indices, "valid": data.valid_indices, "test": data.test_indices}
    image_counts = {name: len(indices) for name, indices in splits.items()}
    image_count = len(dataset.labels)
    group_sizes = np.bincount(data.group_ids)[data.group_ids]
    return DatasetSummary(
        name=dataset.name,
        content_hash=data.compute_content_hash(),
        split_hash=_compute_order_independent_split_hash(data),
        classes=list(dataset.classes),
        shape=(task.channels, task.height, task.width),
        image_counts=image_counts,
        class_counts={
            name: np.bincount(dataset.labels[indices], minlength=task.class_count).tolist()
            for name, indices in splits.items()
        },
        skipped_count=len(dataset.skipped_names),
        skipped_names=list(dataset.skipped_names[:_MAX_SKIPPED_NAMES]),
        exact_duplicate_count=image_count - len(np.unique(dataset.fingerprints["digest"])),
        grouped_count=int((group_sizes > 1).sum()),
        excluded_count=image_count - sum(image_counts.values()),
        warnings=list(dataset.warnings),
    )


def check_dataset_unchanged(stored: DatasetSummary, current: DatasetSummary) -> None:
    """Raise `UsageError` if `current` has other images, labels or splits than `stored`."""
    if current.classes != stored.classes:
        change = "different classes"
    elif current.content_hash != stored.content_hash:
        change = f"different images or labels{_format_class_size_changes(stored, current)}"
    elif current.split_hash != stored.split_hash:
        change = "its images in different splits"
    else:
        return
    raise UsageError(
        f"The data has changed since the run started: {current.name} has {change}; restore it, or "
        "start a new search."
    )


def _read_splits(run: RunDirectory) -> SplitAssignment:
    try:
        # Mapping checks the shape in the header against the file's size, before any allocation.
        stored = np.lib.format.open_memmap(run.splits_file, mode="r")
        return np.array(stored.astype(ASSIGNMENT_DTYPE, casting="no")).ravel()
    except (ValueError, TypeError) as error:
        raise UsageError(f"{run.splits_file} is corrupt; start a new search.") from error


def _format_class_size_changes(stored: DatasetSummary, current: DatasetSummary) -> str:
    old_sizes = np.sum(list(stored.class_counts.values()), axis=0)
    new_sizes = np.sum(list(current.class_counts.values()), axis=0)
    changes = [
        f"{current.classes[label]} from {old_sizes[label]:,} to {new_sizes[label]:,}"
        for label in np.flatnonzero(old_sizes != new_sizes)[:_MAX_LISTED_CLASSES]
    ]
    return f" ({', '.join(changes)})" if changes else ""


def _compute_order_independent_split_hash(data: SplitDataset) -> str:
    """Hash each split's digests and labels, which do not depend on file names or listing order."""
    digests = data.dataset.fingerprints["digest"]
    parts = (
        array[indices].tobytes()
        for indices in (data.train_indices, data.valid_indices, data.test_indices)
        for array in (digests, data.dataset.labels)
    )
    return hashlib.sha256(b" ".join(parts)).hexdigest()[:32]
