"""Detection of split directories above the classes, by name and by their common classes."""

from pathlib import Path
from typing import NamedTuple

from evocell.core.errors import UsageError
from evocell.data.readers.base import ReadOptions
from evocell.data.readers.layouts.paths import (
    DirectoryContents,
    are_condition_names,
    count_wrapper_levels,
    is_unlabeled_directory,
    list_class_keys,
    list_directory_names,
)
from evocell.data.split_names import (
    Split,
    check_assigned_names,
    filter_split_roles,
    find_role_hint,
    get_assigned_role,
    is_split_name,
    list_names,
    resolve_split_roles,
)
from evocell.data.text import normalize_text

# More sibling directories than this are classes, unless their names say otherwise.
_MAX_SPLIT_COUNT = 4
# A training split is at least this many times as large as the next largest split.
_MIN_TRAIN_SIZE_RATIO = 1.5


class SplitDirectory(NamedTuple):
    """A directory's split, and the depth of its class directories (0 if it is a class itself)."""

    split: Split
    class_depth: int


def detect_split_directories(
    contents: DirectoryContents, options: ReadOptions, root: Path
) -> dict[str, SplitDirectory]:
    """Return the directories of `contents` that are splits, if their names indicate any.

    The result is empty if the directories are classes, even if one is named `train`.

    Raises:
        UsageError: The role of a directory with the training classes is ambiguous.
    """
    if directories := _detect_splits_among_classes(contents, options, root):
        return directories
    names = _select_by_options(contents, options)
    names = names or _select_by_whole_name(contents) or _select_by_words(contents)
    if not names:
        return {}
    names += _find_siblings_with_same_classes(contents, names)
    check_assigned_names(names, options.split_roles, location=root)
    # A directory without classes is labeled by a table or excluded, so it competes for no role.
    labeled_names = [name for name in names if list_class_keys(contents[name])]
    roles = {name: _get_default_role(name, options) for name in names}
    try:
        roles |= resolve_split_roles(names, options.split_roles, location=root)
    except UsageError:
        roles |= resolve_split_roles(labeled_names, options.split_roles, location=root)
    return _locate_classes(roles, contents)


def detect_unnamed_split_directories(
    contents: DirectoryContents, root: Path
) -> dict[str, SplitDirectory]:
    """Return the directories of `contents` that are splits by their structure alone.

    `A/x`, `A/y`, `B/x` and `B/y` may be two splits of the classes x and y, or the classes A and B
    under two conditions. Names and sizes decide where they can.

    Raises:
        UsageError: The directories may be splits, and their roles are unknown.
    """
    sizes = {name: len(paths) for name, paths in contents.items()}
    names_by_size = sorted(sizes, key=sizes.__getitem__, reverse=True)
    if len(names_by_size) < 2:
        return {}
    largest_name = names_by_size[0]
    classes = list_class_keys(contents[largest_name])
    if len(classes) < 2:
        return {}
    names = [largest_name, *_find_siblings_with_same_classes(contents, [largest_name])]
    is_largest_train = find_role_hint(largest_name) == "train"
    if len(names) == 1:
        has_flat_siblings = not any(list_class_keys(contents[name]) for name in names_by_size[1:])
        is_majority = 2 * sizes[largest_name] > sum(sizes.values())
        if is_largest_train and is_majority and has_flat_siblings:
            raise _make_ambiguous_layout_error(root, names_by_size, classes)
        return {}
    if 2 * sum(sizes[name] for name in names) <= sum(sizes.values()):
        return {}

    second_size = max(sizes[name] for name in names[1:])
    has_split_sizes = sizes[largest_name] >= _MIN_TRAIN_SIZE_RATIO * second_size
    if are_condition_names(classes):
        is_ambiguous = is_largest_train and has_split_sizes and len(names) == 2
    elif are_condition_names(names):
        is_ambiguous = True
    else:
        if has_split_sizes and all(_is_held_out_name(name) for name in names[1:]):
            return _locate_classes(resolve_split_roles(names, {}, location=root), contents)
        has_split_word = any(map(find_role_hint, names))
        resembles_splits = has_split_sizes or has_split_word or len(classes) >= len(names)
        is_ambiguous = len(names) <= _MAX_SPLIT_COUNT and resembles_splits
    if is_ambiguous:
        ranked_names = sorted(names, key=lambda name: _rank_as_train(name, sizes[name]))
        raise _make_ambiguous_layout_error(root, ranked_names, classes)
    return {}


def _rank_as_train(name: str, image_count: int) -> tuple[int, int]:
    """Return a sort key that puts the likeliest training split first: by name, then by size."""
    hint = find_role_hint(name)
    name_rank = 0 if hint == "train" else 1 if hint is None else 2
    return name_rank, -image_count


def _make_ambiguous_layout_error(root: Path, names: list[str], classes: set[str]) -> UsageError:
    assignment = f"{names[0]}=train,{names[1]}=test" if len(names) == 2 else f"{names[-1]}=test"
    if len(names) > 2:
        assignment += ",*=train"
    return UsageError(
        f"The directories {list_names(names)} in {root} may be classes, or splits of the classes "
        f"{list_names(sorted(classes))}; set splits (--splits) to their roles, as in "
        f"'{assignment}', or to 'none' if they are classes."
    )


def _is_held_out_name(name: str) -> bool:
    # `valid` is also a common class name, beside `invalid`.
    return is_split_name(name) and find_role_hint(name) != "train" and name.lower() != "valid"


def _get_default_role(name: str, options: ReadOptions) -> Split:
    hint = get_assigned_role(name, options.split_roles) or find_role_hint(name)
    return hint if hint == "train" or hint == "valid" else "test"


def _detect_splits_among_classes(
    contents: DirectoryContents, options: ReadOptions, root: Path
) -> dict[str, SplitDirectory]:
    """Detect held-out splits beside the training classes, as in `cat/`, `dog/` and `test/cat/`."""
    top_level_keys = set(map(normalize_text, contents))
    held_out_names = []
    for name, paths in contents.items():
        classes = list_class_keys(paths)
        shared_count = sum(key in top_level_keys and not is_split_name(key) for key in classes)
        is_named = get_assigned_role(name, options.split_roles) or _is_held_out_name(name)
        if (is_named or name.lower() == "valid") and 2 * shared_count > len(classes):
            held_out_names.append(name)
    has_training_directory = any(
        find_role_hint(name) == "train" and len(list_class_keys(paths)) > 1
        for name, paths in contents.items()
    )
    if not held_out_names or has_training_directory:
        return {}
    check_assigned_names(held_out_names, options.split_roles, location=root)
    roles = resolve_split_roles(held_out_names, options.split_roles, location=root)
    directories = dict.fromkeys(contents, SplitDirectory("train", class_depth=0))
    for name, split in roles.items():
        directories[name] = SplitDirectory(split, count_wrapper_levels(contents[name]) + 1)
    return directories


def _select_by_options(contents: DirectoryContents, options: ReadOptions) -> list[str]:
    """If the user's roles are for these directories, return those with a role or a split name."""
    assigned_names = {name for name in contents if get_assigned_role(name, options.split_roles)}
    if (
        not assigned_names
        or filter_split_roles(contents, options.split_roles) != options.split_roles
    ):
        return []
    return [name for name in contents if name in assigned_names or find_role_hint(name)]


def _select_by_whole_name(contents: DirectoryContents) -> list[str]:
    """Return directories such as `train` and `dev`, if they have at least two roles."""
    names = [name for name in contents if is_split_name(name)]
    if len(set(map(find_role_hint, names))) < 2:
        return []
    has_subdirectories = any(len(path) > 1 for name in names for path in contents[name])
    return names if has_subdirectories or len(names) == len(contents) else []


def _select_by_words(contents: DirectoryContents) -> list[str]:
    """Return split directories whose names only contain a split name.

    `seg_train` and `test_set` are splits, but `train station` and `test tube` are classes. Splits
    are recognized by having class directories in common.
    """
    hints = {name: hint for name in contents if (hint := find_role_hint(name))}
    has_several_splits = len(set(hints.values())) > 1
    other_names = [
        name for name in contents if name not in hints and not is_unlabeled_directory(name)
    ]
    if "train" not in hints.values() or (other_names and not has_several_splits):
        return []

    roles: dict[str, Split] = {
        name: "train" if hint == "train" else "test" for name, hint in hints.items()
    }
    train_classes: set[str] = set()
    held_out_class_sets = []
    for name, (split, class_depth) in _locate_classes(roles, contents).items():
        classes = set(map(normalize_text, list_directory_names(contents[name], class_depth - 1)))
        if split == "train":
            train_classes |= classes
        elif classes:
            held_out_class_sets.append(classes)

    if not train_classes and not held_out_class_sets:
        # `train_images` and `test_images` are splits without labels, not two classes.
        is_split_layout = has_several_splits and not other_names
    elif are_condition_names(train_classes) and _find_siblings_with_same_classes(
        contents, list(hints)
    ):
        is_split_layout = False
    else:
        is_split_layout = (
            len(train_classes) > 1
            and all(classes & train_classes for classes in held_out_class_sets)
            and (bool(held_out_class_sets) or not other_names)
        )
    return list(hints) if is_split_layout else []


def _find_siblings_with_same_classes(contents: DirectoryContents, names: list[str]) -> list[str]:
    """Return the other directories, most of whose classes also occur in those of `names`."""
    known_classes = {key for name in names for key in list_class_keys(contents[name])}
    excluded_names = set(names)
    siblings = []
    for name, paths in contents.items():
        if name in excluded_names:
            continue
        classes = {key for key in list_class_keys(paths) if not is_unlabeled_directory(key)}
        if 2 * len(classes & known_classes) > len(classes):
            siblings.append(name)
    return siblings


def _locate_classes(
    splits: dict[str, Split], contents: DirectoryContents
) -> dict[str, SplitDirectory]:
    """Find the depth of the class directories in every directory of `splits`.

    The only subdirectory of a split, as in `test/test/`, is a wrapper unless it is also a training
    class.
    """
    wrapper_depths = {name: count_wrapper_levels(contents[name]) for name in splits}
    train_classes: set[str] = set()
    for name, split in splits.items():
        if split == "train":
            train_classes |= list_directory_names(contents[name], wrapper_depths[name])

    def count_held_out_wrappers(name: str) -> int:
        depth = 0
        while len(children := list_directory_names(contents[name], depth)) == 1:
            (child,) = children
            has_wrapper_name = find_role_hint(child) or is_unlabeled_directory(child)
            if child in train_classes or (depth >= wrapper_depths[name] and not has_wrapper_name):
                break
            depth += 1
        return depth

    directories = {}
    for name, split in splits.items():
        depth = wrapper_depths[name] if split == "train" else count_held_out_wrappers(name)
        directories[name] = SplitDirectory(split, class_depth=depth + 1)
    return directories
