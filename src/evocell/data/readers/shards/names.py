"""The splits and configurations that the paths of shards denote."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from evocell.data.readers.base import ReadOptions
from evocell.data.split_names import (
    Split,
    check_assigned_names,
    filter_split_roles,
    find_role_hint,
    get_assigned_role,
    is_split_name,
    parse_split_name,
    resolve_split_roles,
    split_words,
)

# Hugging Face names shards SPLIT-00000-of-00002, or SPLIT/data-00000-of-00002.
_HUGGING_FACE_PATTERN = re.compile(r"-\d{5}-of-\d{5}")
_SHARD_NUMBER_PATTERN = re.compile(r"-\d{5}-of-\d{5}.*|[-_.]?\d+$")
_SUFFIX_PATTERN = re.compile(r"(\.tar)?\.[A-Za-z][A-Za-z0-9]*$")
_GENERIC_STEMS = {"", "data", "dataset", "part", "shard", "chunk"}


def assign_shard_splits(
    paths: Sequence[str], options: ReadOptions, location: Path
) -> list[Split | None]:
    """Return the split of each of the relative `paths` of one data set's shards.

    Raises:
        UsageError: The role of a split is ambiguous, or `options` assign one to an unknown name.
    """
    components = [_list_components(path) for path in paths]
    # In `test_run/train-0.tar` and `test_run/extra-0.tar`, the directory is not a split.
    while all(len(parts) > 1 and parts[0] == components[0][0] for parts in components):
        if len(set(components)) == 1:
            break
        components = [parts[1:] for parts in components]
    names = [
        _find_assigned_stem(path, options) or _select_split_name(parts, options)
        for path, parts in zip(paths, components, strict=True)
    ]
    distinct_names = list(dict.fromkeys(names))
    check_assigned_names(distinct_names, options.split_roles, location=location)
    if not options.split_roles:
        if len(distinct_names) == 1:
            return [parse_split_name(name) for name in names]
        are_splits = all(map(_HUGGING_FACE_PATTERN.search, paths))
        if not are_splits and not any(map(find_role_hint, distinct_names)):
            return [None] * len(paths)
    roles = resolve_split_roles(distinct_names, options.split_roles, location=location)
    return [roles[name] for name in names]


def get_configuration_name(path: str) -> str:
    """Return the relative `path` of a shard without its split and number."""
    words = [re.split(r"[\W_]+", component) for component in _list_components(path)]
    names = ("-".join(word for word in group if not is_split_name(word)) for group in words)
    return "/".join(filter(None, names))


def select_matching_roles(paths: Sequence[str], options: ReadOptions) -> dict[str, Split]:
    """Return the entries of `options.split_roles` that apply to a shard in `paths`."""
    names = {
        _find_assigned_stem(path, options) or _select_split_name(_list_components(path), options)
        for path in paths
    }
    return filter_split_roles(names, options.split_roles)


def _list_components(path: str) -> tuple[str, ...]:
    """Return the directories and the stem of `path`, without a shard number or a generic stem."""
    *directories, file_name = PurePosixPath(path).parts
    stem = _SHARD_NUMBER_PATTERN.sub("", _SUFFIX_PATTERN.sub("", file_name))
    if directories and stem.lower() in _GENERIC_STEMS:
        return tuple(directories)
    return (*directories, stem or "data")


def _find_assigned_stem(path: str, options: ReadOptions) -> str | None:
    """Return the stem of `path` with its number, as in `fold3`, if the user gave that a role."""
    stem = _SUFFIX_PATTERN.sub("", PurePosixPath(path).name)
    roles = _get_specific_roles(options)
    return stem if get_assigned_role(stem, roles) else None


def _select_split_name(components: tuple[str, ...], options: ReadOptions) -> str:
    """Return the last component or word that denotes a split, or else the last component."""
    roles = _get_specific_roles(options)
    for component in reversed(components):
        if get_assigned_role(component, roles) or is_split_name(component):
            return component
        words = split_words(component)[::-1]
        for word in words:
            if get_assigned_role(word, roles) or parse_split_name(word):
                return word
        if broad_name := next(filter(is_split_name, words), None):
            return broad_name
    return components[-1]


def _get_specific_roles(options: ReadOptions) -> dict[str, Split]:
    """Return the user's roles except that of `*`, which would match any part of a path."""
    return {pattern: role for pattern, role in options.split_roles.items() if pattern != "*"}
