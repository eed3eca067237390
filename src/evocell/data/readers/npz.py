"""Reader for NumPy `.npz` files of images and labels. Nothing is unpickled."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from evocell.core.errors import UsageError, make_unknown_name_error
from evocell.data.labels import format_label
from evocell.data.readers.array_source import ArrayDataset, check_array_size, make_array_source
from evocell.data.readers.base import ReaderInput, ReadOptions, reject_option
from evocell.data.readers.shards.names import assign_shard_splits, select_matching_roles
from evocell.data.readers.shards.split_column import MAX_SPLIT_VALUE_COUNT, read_split_column
from evocell.data.readers.unused_files import format_relative_path, report_unused_files
from evocell.data.source import Exclusion, Source
from evocell.data.split_names import (
    Split,
    check_assigned_names,
    find_role_hint,
    resolve_split_roles,
)

# The keys of a split's images, labels and groups, in MedMNIST's, Keras's and reversed styles.
# Without a split, they are `images` and `labels`, or `x` and `y`.
_KEY_TEMPLATES = (
    ("{split}_images", "{split}_labels", "{split}_{group}"),
    ("x_{split}", "y_{split}", "{group}_{split}"),
    ("{split}_x", "{split}_y", "{split}_{group}"),
    ("images_{split}", "labels_{split}", "{group}_{split}"),
)
_CLASS_NAME_KEYS = ("classes", "class_names", "label_names")


@dataclass(frozen=True)
class _Part:
    """Parallel arrays of images, labels and optionally groups, and the split name in their keys."""

    file: Path
    split_name: str
    arrays: list[NDArray[Any]]
    split: Split | None = None

    def select_rows(self, is_selected: NDArray[np.bool_]) -> _Part:
        return replace(self, arrays=[array[is_selected] for array in self.arrays])


@dataclass(frozen=True)
class _FileContent:
    parts: list[_Part]
    class_names: tuple[str, ...]
    unlabeled_keys: list[str]


def accepts_input(data: ReaderInput, options: ReadOptions) -> bool:
    """Accept one `.npz` file, or several that are named after splits, without image files."""
    if options.requires_label_table or data.image_files:
        return False
    names = [format_relative_path(file, data.path) for file in data.find_files(".npz")]
    if len(names) < 2:
        return bool(names)
    return bool(options.split_roles) or any(map(find_role_hint, names))


def read_source(data: ReaderInput, options: ReadOptions) -> Source:
    """Load the arrays into memory. `options.group` and `options.split_column` name arrays."""
    reject_option(data.path, "label", options.label)
    files = data.find_files(".npz")
    location = files[0] if len(files) == 1 else data.path
    check_array_size(location, sum(map(_get_uncompressed_size, files)))
    contents = [_read_file(file, options) for file in files]
    parts = [part for content in contents for part in content.parts]
    unlabeled_keys = [key for content in contents for key in content.unlabeled_keys]
    if not parts:
        raise UsageError(f"{location} has {unlabeled_keys[0]} but no labels; add that array.")
    declared_classes = {content.class_names for content in contents} - {()}
    if len(declared_classes) > 1:
        raise UsageError(
            f"The files in {location} have different classes arrays; pass a directory that "
            "contains only one data set."
        )
    class_names = next(iter(declared_classes), ())

    warnings = [f"Excluded {key}, which has no labels." for key in unlabeled_keys]
    exclusions = [Exclusion(key, "no label") for key in unlabeled_keys]
    parts = _assign_splits(data.path, location, parts, options)
    parts, class_names = _align_labels(location, parts, class_names)
    parts_by_split = defaultdict(list)
    for part in parts:
        parts_by_split[part.split].append(part)
    datasets = {
        split: ArrayDataset.from_arrays(_concatenate_parts(split_parts), class_names)
        for split, split_parts in parts_by_split.items()
    }
    source = make_array_source(str(location), datasets, class_names)
    source = replace(source, warnings=warnings, exclusions=exclusions)
    return report_unused_files(source, data, files)


@contextmanager
def _convert_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:  # A subclass of ValueError.
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(
            f"{file} is corrupt, is too large for memory or contains Python objects; save numeric "
            "or string arrays with numpy.savez."
        ) from error


def _get_uncompressed_size(file: Path) -> int:
    with _convert_errors(file), zipfile.ZipFile(file) as zip_file:
        return sum(member.file_size for member in zip_file.infolist())


def _read_file(file: Path, options: ReadOptions) -> _FileContent:
    """Load the arrays whose keys match `_KEY_TEMPLATES`, ignoring case."""
    parts = []
    unlabeled_keys = []
    with (
        _convert_errors(file),
        file.open("rb") as stream,
        NpzFile(stream, allow_pickle=False) as arrays,
    ):
        keys = {key.lower(): key for key in arrays}
        for split_name, required_keys in _match_keys(keys, options.group).items():
            images_key, labels_key = required_keys[:2]
            missing_keys = [key for key in required_keys if key not in keys]
            hint = find_role_hint(split_name or file.stem)
            may_lack_labels = hint in ("test", "eval", "holdout") or (split_name and not hint)
            if labels_key in missing_keys and may_lack_labels:
                unlabeled_keys.append(images_key if split_name else file.name)
            elif missing_keys:
                raise UsageError(
                    f"{file} has {images_key} but no {missing_keys[0]}; add that array."
                )
            else:
                parts.append(_Part(file, split_name, [arrays[keys[key]] for key in required_keys]))
        if not parts and not unlabeled_keys:
            raise UsageError(
                f"{file} contains {', '.join(keys) or 'no arrays'}; name its arrays images and "
                "labels, or x_train, y_train, x_test and y_test."
            )
        if len(parts) == 1:
            parts = _divide_by_split_array(parts[0], arrays, options)
        else:
            reject_option(file, "split_column", options.split_column)
        names_keys = [keys[key] for key in _CLASS_NAME_KEYS if key in keys]
        class_names = (
            tuple(map(format_label, np.ravel(arrays[names_keys[0]]))) if names_keys else ()
        )
    return _FileContent(parts, class_names, unlabeled_keys)


def _match_keys(keys: dict[str, str], group: str | None) -> dict[str, list[str]]:
    """Return the keys of the images, the labels and any groups, by split name."""
    matches: dict[str, list[str]] = {}
    for templates in _KEY_TEMPLATES:
        pattern = re.compile(templates[0].format(split="(.*)"))
        for key in keys:
            match = pattern.fullmatch(key) or pattern.fullmatch(f"_{key}")
            match = match or pattern.fullmatch(f"{key}_")
            if not match:
                continue
            names = [
                template.format(split=match[1], group=group).lower().strip("_")
                for template in templates
            ]
            # Without `y`, an array such as `x` or `center_x` may just as well hold coordinates.
            is_coordinate = "images" not in key and not find_role_hint(key)
            if names[0] == key and (names[1] in keys or not is_coordinate):
                matches.setdefault(match[1], names if group else names[:2])
    return matches


def _divide_by_split_array(part: _Part, arrays: NpzFile, options: ReadOptions) -> list[_Part]:
    """Return one part per split if an array assigns the rows of `part` to splits."""
    labels = part.arrays[1]
    columns = {}
    for key in arrays:
        if _is_reserved_key(key):
            continue
        try:
            values = arrays[key]
        except ValueError:  # An unused array of Python objects.
            continue
        has_value_per_row = np.ndim(values) == 1 and np.shape(values) == labels.shape[:1]
        if has_value_per_row and len(np.unique(values)) <= MAX_SPLIT_VALUE_COUNT:
            columns[key] = values.tolist()
    if options.split_column and options.split_column not in columns:
        raise make_unknown_name_error("array of splits", options.split_column, columns or ["none"])
    result = read_split_column(part.file, columns, options)
    if result is None or len({array.shape[:1] for array in part.arrays}) > 1:
        return [part]
    splits = result[1]
    return [
        replace(part.select_rows(np.array(splits, object) == split), split=split or "train")
        for split in dict.fromkeys(splits)
    ]


def _is_reserved_key(key: str) -> bool:
    words = set(key.lower().split("_"))
    return key.lower() in _CLASS_NAME_KEYS or not words.isdisjoint({"images", "labels", "x", "y"})


def _assign_splits(
    root: Path, location: Path, parts: list[_Part], options: ReadOptions
) -> list[_Part]:
    """Take splits from a split array, else from the keys, else from the file names."""
    has_split_array = any(part.split for part in parts)
    files = list(dict.fromkeys(part.file for part in parts))
    key_names = list(dict.fromkeys(part.split_name for part in parts))
    if any(key_names):
        if len(key_names) == 1 and not find_role_hint(key_names[0]):
            return parts
        check_assigned_names(filter(None, key_names), options.split_roles, location=location)
        roles = resolve_split_roles(filter(None, key_names), options.split_roles, location=location)
        splits = [roles.get(part.split_name) for part in parts]
    elif len(files) > 1:
        names = [format_relative_path(part.file, root) for part in parts]
        if has_split_array:
            options = replace(options, split_roles=select_matching_roles(names, options))
        splits = assign_shard_splits(names, options, location)
    else:
        if not has_split_array:
            check_assigned_names((), options.split_roles, location=location)
        return parts
    return [
        replace(part, split=split or part.split) if part.split in (None, "train") else part
        for part, split in zip(parts, splits, strict=True)
    ]


def _align_labels(
    location: Path, parts: list[_Part], class_names: tuple[str, ...]
) -> tuple[list[_Part], tuple[str, ...]]:
    """Return `parts` with integer labels that index the returned class names, if there are any.

    Raises:
        UsageError: The labels neither index `class_names`, from 0 or from 1, nor equal them.
    """
    label_arrays = [part.arrays[1] for part in parts]
    are_numbers = all(
        labels.dtype.kind in "iuf" and labels.ndim and labels.size == len(labels) > 0
        for labels in label_arrays
    )
    if not class_names or not are_numbers:
        return parts, class_names
    values = np.unique(np.concatenate([labels.ravel() for labels in label_arrays]))
    # Fractions are rejected with the other malformed labels.
    if (values % 1 != 0).any() or (values[0] >= 0 and values[-1] < len(class_names)):
        return parts, class_names
    if set(map(format_label, values)) <= set(class_names):
        return parts, ()
    if values[0] < 1 or values[-1] > len(class_names):
        raise UsageError(
            f"{location} has labels from {values[0]:g} to {values[-1]:g} but {len(class_names):,} "
            "class names; give one name for every label, counting from 0 or from 1."
        )
    shifted_parts = [
        replace(part, arrays=[part.arrays[0], part.arrays[1] - 1, *part.arrays[2:]])
        for part in parts
    ]
    return shifted_parts, class_names


def _concatenate_parts(parts: list[_Part]) -> list[NDArray[Any]]:
    if len(parts) == 1:
        return parts[0].arrays
    for part in parts:
        ArrayDataset.from_arrays(part.arrays)  # Validates the lengths.
    try:
        return [
            np.concatenate(arrays, casting="same_kind")
            for arrays in zip(*(part.arrays for part in parts), strict=True)
        ]
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"The arrays of the {parts[0].split} split, in {parts[0].file} and elsewhere, differ "
            "in shape or type; save all of them alike."
        ) from error
