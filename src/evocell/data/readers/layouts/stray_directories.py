"""Detection of class directories beside unrelated images, as `images/cat/` beside `docs/`."""

import re

from evocell.data.readers.layouts.paths import (
    DirectoryContents,
    are_condition_names,
    are_mostly_nested,
    list_class_keys,
)
from evocell.data.split_names import is_split_name, split_words

# Matches the names of directories that contain the classes and are not a class themselves.
_CONTAINER_NAME_PATTERN = re.compile(
    "(all|raw|my)?(image|img|photo|picture|data|dataset)s?|classes"
)
# Matches the names of directories with a project's documentation and outputs.
_AUXILIARY_NAME_PATTERN = re.compile(
    "(doc|documentation|plot|fig|figure|asset|result|output|run|log|checkpoint|notebook|report"
    "|screenshot|example|preview|static|visualization)s?"
)
# A directory with at most this many images is too small to be a class with three splits.
_MAX_STRAY_IMAGE_COUNT = 2
# The classes have at least this many images for each stray image.
_MIN_IMAGES_PER_STRAY_IMAGE = 5


def find_class_parent(contents: DirectoryContents) -> str | None:
    """Return the directory whose subdirectories are the classes, if its siblings are unrelated.

    `defect/scratch/` and `defect/dent/` beside a populated `good/` remain two classes.
    """
    candidates = [name for name in contents if not _is_auxiliary_name(name)]
    if len(contents) < 2 or not candidates:
        return None
    parent = max(candidates, key=lambda name: len(contents[name]))
    paths = contents[parent]
    classes = list_class_keys(paths)
    if len(classes) < 2 or not are_mostly_nested(paths, 0):
        return None
    siblings = [name for name in contents if name != parent]
    # A directory with the same classes may be a split.
    if any(classes & list_class_keys(contents[name]) for name in siblings):
        return None
    sizes = [len(contents[name]) for name in siblings if not _is_auxiliary_name(name)]
    if _CONTAINER_NAME_PATTERN.fullmatch("".join(split_words(parent))):
        return parent if sum(sizes) < len(paths) else None
    if are_condition_names(classes) or all(map(is_split_name, classes)):
        return None
    are_siblings_small = all(size <= _MAX_STRAY_IMAGE_COUNT for size in sizes)
    stray_count = sum(len(contents[name]) for name in siblings)
    is_dominant = len(paths) >= _MIN_IMAGES_PER_STRAY_IMAGE * stray_count
    return parent if are_siblings_small and is_dominant else None


def _is_auxiliary_name(name: str) -> bool:
    return bool(_AUXILIARY_NAME_PATTERN.fullmatch("".join(split_words(name))))
