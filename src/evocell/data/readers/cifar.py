"""Reader for the binary versions of CIFAR-10 and CIFAR-100."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError, make_unknown_name_error
from evocell.data.readers.array_source import ArrayDataset, check_array_size, make_array_source
from evocell.data.readers.base import (
    ReaderInput,
    ReadOptions,
    make_multiple_datasets_error,
    reject_option,
)
from evocell.data.readers.unused_files import report_unused_files
from evocell.data.source import Source
from evocell.data.split_names import Split, check_assigned_names, find_split_in_text
from evocell.data.text import read_text

_FILE_NAME_PATTERN = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin", re.IGNORECASE)
_IMAGE_SHAPE = (3, 32, 32)
# The label bytes of a record, in order: the value of `label` that selects the byte, and the file
# that lists its class names.
_CIFAR_10_LABELS = {"label": "batches.meta.txt"}
_CIFAR_100_LABELS = {"coarse": "coarse_label_names.txt", "fine": "fine_label_names.txt"}


def accepts_input(data: ReaderInput, options: ReadOptions) -> bool:
    """Accept files named like CIFAR batches, unless image files accompany them."""
    if options.requires_label_table or data.image_files:
        return False
    return bool(_find_batch_files(data))


def read_source(data: ReaderInput, options: ReadOptions) -> Source:
    """Load the batches into memory. For CIFAR-100, `options.label` is fine (default) or coarse."""
    reject_option(data.path, "group", options.group)
    reject_option(data.path, "split_column", options.split_column)
    check_assigned_names((), options.split_roles, location=data.path)
    files = _find_batch_files(data)
    for file in files:
        if file.parent != files[0].parent:
            raise make_multiple_datasets_error(data.path, files[0], file)

    class_files = _CIFAR_10_LABELS if "batch" in files[0].name.lower() else _CIFAR_100_LABELS
    label_names = list(class_files)
    label_name = options.label.lower().removesuffix("_label") if options.label else label_names[-1]
    if label_name not in label_names:
        raise make_unknown_name_error("label", str(options.label), label_names)
    class_names = _read_class_names(files[0].with_name(class_files[label_name]))

    check_array_size(data.path, sum(file.stat().st_size for file in files))
    record_dtype = np.dtype([("labels", "u1", (len(label_names),)), ("image", "u1", _IMAGE_SHAPE)])
    batches: dict[Split | None, list[NDArray[np.void]]] = defaultdict(list)
    for file in files:
        if file.stat().st_size % record_dtype.itemsize:
            raise UsageError(f"{file} is truncated or is not a CIFAR batch; download it again.")
        batches[find_split_in_text(file.name) or "train"].append(np.fromfile(file, record_dtype))
    datasets = {}
    for split, split_batches in batches.items():
        records = np.concatenate(split_batches)
        labels = records["labels"][:, label_names.index(label_name)]
        datasets[split] = ArrayDataset.from_arrays([records["image"], labels], class_names)
    source = make_array_source(str(data.path), datasets, class_names)
    return report_unused_files(source, data, files)


def _find_batch_files(data: ReaderInput) -> list[Path]:
    return [file for file in data.files if _FILE_NAME_PATTERN.fullmatch(file.name)]


def _read_class_names(file: Path) -> tuple[str, ...]:
    """Return the nonempty lines of `file`, or no names if it does not exist."""
    lines = read_text(file).split("\n") if file.is_file() else []
    return tuple(name for line in lines if (name := line.strip()))
