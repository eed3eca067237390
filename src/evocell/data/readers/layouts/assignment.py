"""Selection of the layout that explains a set of image paths."""

from pathlib import Path

from evocell.data.readers.base import ReadOptions
from evocell.data.readers.layouts.nested_splits import (
    detect_splits_below_classes,
    detect_splits_in_class_names,
    detect_splits_in_file_names,
    find_nested_dataset,
)
from evocell.data.readers.layouts.paths import (
    Assignment,
    PathParts,
    count_wrapper_levels,
    group_by_directory,
)
from evocell.data.readers.layouts.split_directories import (
    SplitDirectory,
    detect_split_directories,
    detect_unnamed_split_directories,
)
from evocell.data.readers.layouts.stray_directories import find_class_parent

_UNASSIGNED = Assignment(label=None, split=None)


def assign_labels_and_splits(
    paths: list[PathParts], options: ReadOptions, root: Path
) -> list[Assignment]:
    """Return the class directory and the split of each of `paths`, which are relative to `root`.

    Raises:
        UsageError: The layout or the role of a split is ambiguous.
    """
    wrapper_depth = count_wrapper_levels(paths)
    paths = [path[wrapper_depth:] for path in paths]
    contents = group_by_directory(paths)
    may_have_top_level_splits = not options.has_top_level_classes

    if may_have_top_level_splits:
        if assignments := detect_splits_in_class_names(paths, options, root):
            return assignments
        if directories := detect_split_directories(contents, options, root):
            return [_assign_by_split_directory(path, directories) for path in paths]
    name = find_nested_dataset(contents, options, root)
    if name is None and may_have_top_level_splits:
        name = find_class_parent(contents)
    if name:
        nested = iter(assign_labels_and_splits(contents[name], options, root / name))
        return [next(nested) if path[0] == name else _UNASSIGNED for path in paths]
    if assignments := detect_splits_below_classes(paths, options, root):
        return assignments
    if may_have_top_level_splits and (
        directories := detect_unnamed_split_directories(contents, root)
    ):
        return [_assign_by_split_directory(path, directories) for path in paths]
    if assignments := detect_splits_in_file_names(paths, options, root):
        return assignments
    return [Assignment(path[0], None) if len(path) > 1 else _UNASSIGNED for path in paths]


def _assign_by_split_directory(
    path: PathParts, directories: dict[str, SplitDirectory]
) -> Assignment:
    if len(path) == 1 or path[0] not in directories:
        return _UNASSIGNED
    split, class_depth = directories[path[0]]
    return Assignment(path[class_depth] if class_depth < len(path) - 1 else None, split)
