"""Splits of class directories from lists of file names, such as `testlist01.txt`."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from evocell.core.errors import UsageError
from evocell.data.readers.base import ReaderInput, ReadOptions
from evocell.data.readers.class_directories import ClassDirectories
from evocell.data.readers.label_tables.path_resolver import ImagePathResolver, has_image_suffix
from evocell.data.readers.label_tables.table import LabelTable
from evocell.data.readers.unused_files import format_relative_path
from evocell.data.split_names import (
    Split,
    find_role_hint,
    get_assigned_role,
    is_split_name,
    list_names,
    resolve_split_roles,
    split_words,
)
from evocell.data.text import read_text

_LINE_LIST_SUFFIXES = {".txt", ".lst", ".list"}
_LIST_SUFFIXES = {*_LINE_LIST_SUFFIXES, ".json", ".jsonl", ".csv", ".tsv", ".xlsx"}
# Matches what may accompany the split in a list's name. `test_errors.txt` is not the test split.
_LIST_WORD_PATTERN = re.compile("(file)?(lists?|names|paths)|ids$|fold(?!er)")
_SPLIT_WORDS = {"split", "splits", "partition", "partitions"}
# A file larger than this plus 1 MiB is not parsed as a list.
_MAX_LIST_BYTES_PER_IMAGE = 500


def apply_split_lists(
    directories: ClassDirectories, data: ReaderInput, tables: list[LabelTable], options: ReadOptions
) -> ClassDirectories:
    """Give the examples without a split the one of their list, and warn of unused lists.

    Args:
        directories: The class directories of `data`, with any splits from `tables`.
        data: The reader's input.
        tables: The label tables of `data` that list images.
        options: The user's options.

    Raises:
        UsageError: A role is ambiguous, or the lists define several folds.
    """
    if options.has_top_level_classes or options.split_column:
        return directories
    files = find_split_files(data, options)
    images = {example.image for example in directories.examples}
    tables_by_file = {table.file: table for table in tables if table.file in files}
    if not all(example.split for example in directories.examples):
        lists = _read_lists(files, data, tables_by_file, options)
        splits = _assign_splits(lists, options, location=data.path)
        if any(split != "train" and image in images for image, split in splits.items()):
            directories = directories.with_splits(splits)
    if any(example.split in ("valid", "test") for example in directories.examples):
        return directories
    # A table of all images, or of unlabeled ones, holds out nothing.
    unused_names = [
        format_relative_path(file, data.path)
        for file in files
        if file not in tables_by_file or _get_table_images(tables_by_file[file]) < images
    ]
    if not unused_names:
        return directories
    warning = (
        f"No held-out split was read from {list_names(unused_names)}, so the images are split "
        "automatically; to provide splits, list one image path per line in train.txt and test.txt."
    )
    return replace(directories, warnings=[*directories.warnings, warning])


def find_split_files(data: ReaderInput, options: ReadOptions) -> list[Path]:
    """Return the text files with a split word in their name, except per-image annotations."""
    files = [file for file in data.files if file.suffix.lower() in _LIST_SUFFIXES]
    image_stems = {file.stem for file in data.image_files} if files else set()
    return [
        file
        for file in files
        if file.stem not in image_stems
        and "submission" not in file.stem.lower()
        and (
            find_role_hint(file.stem)
            or _is_list_name(file.stem, options)
            or not _SPLIT_WORDS.isdisjoint(split_words(file.stem))
        )
    ]


def _remove_list_words(name: str) -> str:
    return _LIST_WORD_PATTERN.sub("", "".join(split_words(name)))


def _is_list_name(name: str, options: ReadOptions) -> bool:
    return name in options.split_roles or is_split_name(_remove_list_words(name))


def _get_table_images(table: LabelTable) -> set[Path]:
    return {image for image in table.image_files if image}


def _read_lists(
    files: list[Path], data: ReaderInput, tables: Mapping[Path, LabelTable], options: ReadOptions
) -> dict[str, set[Path]]:
    """Return the images of those `files` that list a split, by the name of the list."""
    resolver = ImagePathResolver(data.path, data.image_files)
    max_bytes = _MAX_LIST_BYTES_PER_IMAGE * len(data.image_files) + 2**20
    lists: dict[str, set[Path]] = {}
    for file in files:
        if file in tables:
            if _is_list_name(file.stem, options):
                lists.setdefault(file.stem, set()).update(_get_table_images(tables[file]))
        elif file.is_file() and file.stat().st_size <= max_bytes:
            for list_name, names in _parse_lists(file).items():
                if not _is_list_name(list_name, options):
                    continue
                matches = resolver.with_base(file.parent).resolve_names(file, names, None)
                images = [image for image in matches if image]
                if 2 * len(images) > len(names):
                    lists.setdefault(list_name, set()).update(images)
    return lists


def _parse_lists(file: Path) -> dict[str, list[str]]:
    """Return the file names in `file` by list name: its stem, or the keys of a JSON object."""
    if file.suffix.lower() in _LINE_LIST_SUFFIXES:
        return {file.stem: [line.strip() for line in read_text(file).splitlines() if line.strip()]}
    if file.suffix.lower() == ".json":
        with suppress(ValueError, RecursionError):  # The caller warns of an unused file.
            document = json.loads(read_text(file))
            if isinstance(document, dict) and not is_split_name(_remove_list_words(file.stem)):
                return {key: _collect_names(value) for key, value in document.items()}
            return {file.stem: _collect_names(document)}
    return {}


def _collect_names(value: Any) -> list[str]:
    """Return the strings in the arrays of a JSON `value`, and any others with an image suffix."""
    if isinstance(value, list):
        if all(isinstance(item, str) for item in value):
            return value
        return [name for item in value for name in _collect_names(item)]
    if isinstance(value, dict):
        return [name for item in (*value, *value.values()) for name in _collect_names(item)]
    return [value] if isinstance(value, str) and has_image_suffix(value) else []


def _assign_splits(
    lists: dict[str, set[Path]], options: ReadOptions, *, location: Path
) -> dict[Path, Split]:
    """Return the split of every listed image. One that is also listed for training is held out."""
    assigned_roles = {
        name: role for name in lists if (role := get_assigned_role(name, options.split_roles))
    }
    # If the user names lists, the other folds of those lists are not used.
    assigned_keys = set(map(_remove_list_words, assigned_roles))
    keys = {name: key for name in lists if (key := _remove_list_words(name)) not in assigned_keys}
    names_by_key: dict[str, list[str]] = {}
    for name, key in keys.items():
        names_by_key.setdefault(key, []).append(name)
    for key, names in names_by_key.items():
        if find_role_hint(key) != "train" and any(lists[name] != lists[names[0]] for name in names):
            raise UsageError(
                f"{location} has several lists of one split ({list_names(names)}), which may be "
                f"folds; set splits (--splits) to select one, as in '{names[0]}=test', or to "
                "'none' to ignore them."
            )
    roles_by_key = resolve_split_roles(names_by_key, options.split_roles, location=location)
    roles = {name: roles_by_key[key] for name, key in keys.items()} | assigned_roles
    splits: dict[Path, Split] = {}
    for split in ("train", "valid", "test"):
        for name, role in roles.items():
            if role == split:
                splits |= dict.fromkeys(lists[name], role)
    return splits
