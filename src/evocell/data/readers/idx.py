"""Reader for MNIST's IDX files, uncompressed or gzipped."""

import gzip
import re
import struct
import zlib
from collections import defaultdict
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError
from evocell.data.readers.array_source import ArrayDataset, check_array_size, make_array_source
from evocell.data.readers.base import (
    ReaderInput,
    ReadOptions,
    make_multiple_datasets_error,
    reject_option,
)
from evocell.data.readers.shards.names import assign_shard_splits
from evocell.data.readers.unused_files import report_unused_files
from evocell.data.source import Source
from evocell.data.split_names import Split

_FILE_NAME_PATTERN = re.compile(
    r"(?P<prefix>.*?)[-_.]?(?P<role>images|labels)[-_.]idx\d[-_.][a-z]+(?:\.gz)?", re.IGNORECASE
)
_EMNIST_PATTERN = re.compile("(?<![a-z])emnist", re.IGNORECASE)
# The first of QMNIST's eight label columns is the digit.
_QMNIST_PATTERN = re.compile("qmnist|xnist", re.IGNORECASE)
_ROLES = ("images", "labels")
_DTYPES_BY_CODE = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def accepts_input(data: ReaderInput, options: ReadOptions) -> bool:
    """Accept files named like `train-images-idx3-ubyte`, unless image files accompany them."""
    if options.requires_label_table or data.image_files:
        return False
    return any(_FILE_NAME_PATTERN.fullmatch(file.name) for file in data.files)


def read_source(data: ReaderInput, options: ReadOptions) -> Source:
    """Load the arrays into memory. A single file is read with the other file of its pair."""
    reject_option(data.path, "group", options.group)
    reject_option(data.path, "split_column", options.split_column)
    files = data.files if data.path.is_dir() else _list_files_with_same_prefix(data.path)
    files = [file for file in files if _FILE_NAME_PATTERN.fullmatch(file.name)]
    datasets = {}
    warnings = []
    for split, files_by_role in _pair_files(data.path, files, options).items():
        if missing_roles := [role for role in _ROLES if role not in files_by_role]:
            (file,) = files_by_role.values()
            raise UsageError(
                f"{file} has no matching IDX file of {missing_roles[0]}; add it to the directory."
            )
        images = _read_images(files_by_role["images"])
        labels_file = files_by_role["labels"]
        labels = _read_array(labels_file)
        if _has_several_columns(labels):
            if not options.label and not _QMNIST_PATTERN.search(labels_file.name):
                warnings.append(
                    f"{labels_file.name} has {labels.shape[1]} columns, and the first is used; to "
                    "use another, set label (--label) to its number."
                )
            labels = _select_column(labels, options.label or "1")
        else:
            reject_option(data.path, "label", options.label)
        datasets[split] = ArrayDataset.from_arrays([images, labels])
    source = replace(make_array_source(str(data.path), datasets), warnings=warnings)
    return report_unused_files(source, data, files)


def _read_images(file: Path) -> NDArray[Any]:
    images = _read_array(file)
    # EMNIST stores every image column by column.
    if images.ndim == 3 and _EMNIST_PATTERN.search(file.name):
        return images.transpose(0, 2, 1)
    return images


def _has_several_columns(labels: NDArray[Any]) -> bool:
    """Return whether `labels` has metadata columns, as in QMNIST, and is not one-hot."""
    return labels.ndim == 2 and labels.shape[1] > 1 and bool((labels > 1).any())


def _select_column(labels: NDArray[Any], number: str) -> NDArray[Any]:
    column_count = labels.shape[1]
    if not number.isdecimal() or not 1 <= int(number) <= column_count:
        raise UsageError(
            f"label (--label) is {number!r}, but the columns of an IDX file have no names; pass a "
            f"number from 1 to {column_count}."
        )
    return labels[:, int(number) - 1]


def _parse_prefix(file_name: str) -> str | None:
    match = _FILE_NAME_PATTERN.fullmatch(file_name)
    return match["prefix"] if match else None


def _list_files_with_same_prefix(file: Path) -> list[Path]:
    prefix = _parse_prefix(file.name)
    return [path for path in sorted(file.parent.iterdir()) if _parse_prefix(path.name) == prefix]


def _pair_files(
    root: Path, files: list[Path], options: ReadOptions
) -> dict[Split | None, dict[str, Path]]:
    """Return the IDX files by split and role.

    Downloads often contain a file twice, compressed or in a subdirectory; the shallowest is used.
    """
    pairs: dict[Split | None, dict[str, Path]] = defaultdict(dict)
    prefixes = sorted({_parse_prefix(file.name.lower()) or "" for file in files})
    names = [f"{prefix.replace('t10k', 'test') or 'data'}.idx" for prefix in prefixes]
    splits = dict(zip(prefixes, assign_shard_splits(names, options, root), strict=True))
    for file in sorted(files, key=lambda path: len(path.parts)):
        match = _FILE_NAME_PATTERN.fullmatch(file.name.lower())
        if not match:
            continue
        prefix = match["prefix"]
        selected = pairs[splits[prefix]].setdefault(match["role"], file)
        is_parallel_copy = selected.parent != file.parent and len(selected.parts) == len(file.parts)
        if _parse_prefix(selected.name.lower()) != prefix or is_parallel_copy:
            raise make_multiple_datasets_error(root, selected, file)
    return pairs


def _read_array(file: Path) -> NDArray[Any]:
    """Read one IDX file, checking the size that its header declares before allocating it."""
    corrupt_file_error = UsageError(f"{file} is corrupt or is not an IDX file; download it again.")
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            padding, dtype_code, dimension_count = struct.unpack(">HBB", stream.read(4))
            if padding or dtype_code not in _DTYPES_BY_CODE:
                raise corrupt_file_error
            dtype = np.dtype(_DTYPES_BY_CODE[dtype_code])
            shape = struct.unpack(f">{dimension_count}I", stream.read(4 * dimension_count))
            byte_count = prod(shape) * dtype.itemsize
            check_array_size(file, byte_count)
            # One extra byte detects trailing data.
            content = stream.read(byte_count + 1)
    except (struct.error, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise corrupt_file_error from error
    if len(content) != byte_count:
        raise corrupt_file_error
    return np.frombuffer(content, dtype).reshape(shape)
