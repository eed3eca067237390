"""Detection of splits below the top level: `cat/train/`, `cat_train/` and `cat/train_1.jpg`."""

import re
from collections import defaultdict
from pathlib import Path

from evocell.core.errors import UsageError
from evocell.data.readers.base import ReadOptions
from evocell.data.readers.layouts.paths import (
    Assignment,
    DirectoryContents,
    PathParts,
    are_condition_names,
    count_wrapper_levels,
    group_by_directory,
    list_class_keys,
)
from evocell.data.split_names import (
    check_assigned_names,
    find_role_hint,
    get_assigned_role,
    is_split_name,
    list_names,
    resolve_split_roles,
)

_SEPARATORS = "_-. "
# Each matches a directory name that consists of a class and a split.
_COMBINED_NAME_PATTERNS = (
    re.compile(r"(?P<label>.+)[_. -](?P<split>[^_. -]+)"),
    re.compile(r"(?P<split>[^_. -]+)[_. -](?P<label>.+)"),
)
# These capture the first and the last word of a file's stem.
_FILE_NAME_PATTERNS = (
    re.compile(r"^([^\W\d_]+)"),
    re.compile(r"(?<![^\W\d_])([^\W\d_]+)[\W\d_]*$"),
)
_MAX_UNNAMED_FILE_FRACTION = 0.2


def find_nested_dataset(
    contents: DirectoryContents, options: ReadOptions, root: Path
) -> str | None:
    """Return the only directory that has both splits and classes, as `data` beside `docs`.

    Raises:
        UsageError: Several directories have splits with their own classes.
    """
    names = [name for name, paths in contents.items() if _has_splits_of_classes(paths)]
    if options.has_top_level_classes or not names:
        return None
    if len(names) > 1:
        raise UsageError(
            f"{root} contains several data sets with their own splits and classes "
            f"({list_names(names)}); pass one of them, or set splits (--splits) to 'none' if they "
            "are the classes."
        )
    has_other_splits = any(
        is_split_name(directory)
        for name, paths in contents.items()
        if name != names[0]
        for directory in group_by_directory(paths)
    )
    return None if has_other_splits else names[0]


def detect_splits_below_classes(
    paths: list[PathParts], options: ReadOptions, root: Path
) -> list[Assignment] | None:
    """Return the assignments of `CLASS/.../SPLIT/.../IMAGE` paths, or None for another layout.

    Raises:
        UsageError: The role of a split is ambiguous.
    """
    directories = dict.fromkeys(path[:-1] for path in paths if len(path) > 2)
    # The names of the subdirectories of every directory in a class, and of the class itself.
    children: dict[PathParts, set[str]] = defaultdict(set)
    for directory in directories:
        for depth in range(1, len(directory)):
            children[directory[:depth]].add(directory[depth])

    def get_hint(name: str) -> str | None:
        return get_assigned_role(name, options.split_roles) or find_role_hint(name)

    def is_held_out(name: str) -> bool:
        is_named = is_split_name(name) or get_assigned_role(name, options.split_roles)
        return bool(is_named) and get_hint(name) != "train"

    # Beside a training and a held-out directory, every directory is a split.
    split_names: dict[PathParts, set[str]] = {}
    for parent, names in children.items():
        hints = set(map(get_hint, names)) - {None}
        if "train" in hints and len(hints) > 1:
            split_names[parent] = names
    if not split_names:
        classes = {path[0] for path in paths if len(path) > 1}
        split_classes = {
            parent[0] for parent, names in children.items() if any(map(is_held_out, names))
        }
        if 2 * len(split_classes) <= len(classes):
            split_names = _find_training_directories(children, len(classes))
            if not split_names:
                return None
    known_names = {name for names in split_names.values() for name in names}
    known_hints = set(map(get_hint, known_names)) - {None}
    for parent, names in children.items():
        if parent not in split_names:
            split_names[parent] = {
                name
                for name in names
                if name in known_names or is_held_out(name) or get_hint(name) in known_hints
            } | {name for name in names if is_split_name(name)}

    all_names = sorted({name for names in split_names.values() for name in names})
    check_assigned_names(all_names, options.split_roles, location=root)
    roles = resolve_split_roles(all_names, options.split_roles, location=root)

    def assign_path(path: PathParts) -> Assignment:
        depths = range(1, len(path) - 1)
        splits = (
            roles[path[depth]] for depth in depths if path[depth] in split_names[path[:depth]]
        )
        return Assignment(path[0] if len(path) > 1 else None, next(splits, None))

    return list(map(assign_path, paths))


def detect_splits_in_class_names(
    paths: list[PathParts], options: ReadOptions, root: Path
) -> list[Assignment] | None:
    """Return the assignments of `CLASS_SPLIT/IMAGE` paths, or None for another layout."""
    names = {path[0] for path in paths if len(path) > 1}
    for pattern in _COMBINED_NAME_PATTERNS:
        matches = {
            name: (match["label"].strip(_SEPARATORS), match["split"])
            for name in names
            if (match := pattern.fullmatch(name)) and is_split_name(match["split"])
        }
        train_labels = {
            label for label, name in matches.values() if find_role_hint(name) == "train"
        }
        labels = {label for label, _ in matches.values()}
        is_complete = len(matches) == len(names) > len(labels) > 1 and labels == train_labels
        # `train_images` and `train_labels` do not name classes.
        if is_complete and not are_condition_names(labels) and "images" not in labels:
            split_names = sorted({name for _, name in matches.values()})
            roles = resolve_split_roles(split_names, options.split_roles, location=root)
            assignments = {
                directory: Assignment(label, roles[name])
                for directory, (label, name) in matches.items()
            }
            return [assignments.get(path[0], Assignment(None, None)) for path in paths]
    return None


def detect_splits_in_file_names(
    paths: list[PathParts], options: ReadOptions, root: Path
) -> list[Assignment] | None:
    """Return the assignments if nearly all file names start or end with a split.

    Examples are `test_0001.jpg` and `0001_test.jpg`. The other files get no split.
    """
    for pattern in _FILE_NAME_PATTERNS:
        names = [_match_split_name(pattern, path[-1]) for path in paths]
        if names.count(None) > _MAX_UNNAMED_FILE_FRACTION * len(paths):
            continue
        hints_by_class = defaultdict(set)
        for path, name in zip(paths, names, strict=True):
            if name:
                hints_by_class[path[0]].add(find_role_hint(name))
        if any("train" in hints and len(hints) > 1 for hints in hints_by_class.values()):
            split_names = sorted(set(filter(None, names)))
            roles = resolve_split_roles(split_names, options.split_roles, location=root)
            return [
                Assignment(path[0] if len(path) > 1 else None, roles[name] if name else None)
                for path, name in zip(paths, names, strict=True)
            ]
    return None


def _match_split_name(pattern: re.Pattern[str], file_name: str) -> str | None:
    match = pattern.search(file_name.rpartition(".")[0] or file_name)
    return match[1] if match and is_split_name(match[1]) else None


def _find_training_directories(
    children: dict[PathParts, set[str]], class_count: int
) -> dict[PathParts, set[str]]:
    """Return the subdirectories of the classes if most have `train` beside an unknown name."""
    split_names = {
        parent: names
        for parent, names in children.items()
        if len(names) > 1
        and any(is_split_name(name) and find_role_hint(name) == "train" for name in names)
    }
    split_class_count = len({parent[0] for parent in split_names})
    return split_names if 2 * split_class_count > class_count else {}


def _has_splits_of_classes(paths: list[PathParts]) -> bool:
    """Return whether `paths` have a training and a held-out directory with common classes."""
    wrapper_depth = count_wrapper_levels(paths)
    train_classes: set[str] = set()
    held_out_classes: set[str] = set()
    for name, split_paths in group_by_directory([path[wrapper_depth:] for path in paths]).items():
        if hint := find_role_hint(name):
            classes = train_classes if hint == "train" else held_out_classes
            classes.update(list_class_keys(split_paths))
    shared_classes = train_classes & held_out_classes
    return len(shared_classes) > 1 and not are_condition_names(shared_classes)
