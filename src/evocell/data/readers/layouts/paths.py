"""Queries on the relative paths of images.

A wrapper is a directory that is the only one at its level and names neither a split nor a class,
such as the top directory of an archive.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from evocell.data.split_names import Split, split_words
from evocell.data.text import normalize_text

# The components of a relative path, ending with the file name.
PathParts = tuple[str, ...]
# The image paths in each of several sibling directories, relative to that directory.
DirectoryContents = dict[str, list[PathParts]]

# Words in the names of directories that hold unlabeled images.
_UNLABELED_WORD_PATTERN = re.compile("unlabell?ed|unknown|pred(ict(ions?)?)?|inference|images")
# Words for how, when or from where images were acquired.
_CONDITION_WORD_PATTERN = re.compile(
    "(day|night|morning|noon|afternoon|evening|daytime|nighttime|spring|summer|autumn|winter"
    "|indoor|outdoor|front|back|rear|left|right|top|bottom|side|near|far|bright|dark"
    "|cam|camera|sensor|device|scanner|phone|view|angle|site|line|shift|week|month|year"
    "|session|batch|part|fold|lot|run|take|scene|seq|sequence|clip|video|patient|subject|source"
    "|image|img|photo|raw|original|augmented|processed|cropped|resized|thumbnail|rgb|ir|depth"
    "|jpe?g|png|tiff?|old|new)s?"
)
# Matches years, dates, serial numbers and magnifications.
_CONDITION_NUMBER_PATTERN = re.compile(r"[1-9]\d{3}[\d_.-]*|\d+[xX]")


class Assignment(NamedTuple):
    """The class and split of an image, where its path gives them."""

    label: str | None
    split: Split | None


def count_wrapper_levels(paths: list[PathParts]) -> int:
    """Return the number of nested wrappers above the splits or classes of `paths`."""
    depth = 0
    while len(list_directory_names(paths, depth)) == 1:
        # A single directory whose images are mostly its direct children is a class.
        if not are_mostly_nested(paths, depth + 1):
            break
        depth += 1
    return depth


def are_mostly_nested(paths: list[PathParts], depth: int) -> bool:
    """Return whether most `paths` have a directory, and not their file name, at index `depth`."""
    return 2 * sum(len(path) > depth + 1 for path in paths) > len(paths)


def group_by_directory(paths: list[PathParts]) -> DirectoryContents:
    """Return the contents of the top-level directories of `paths`."""
    contents = defaultdict(list)
    for path in paths:
        if len(path) > 1:
            contents[path[0]].append(path[1:])
    return dict(contents)


def list_directory_names(paths: list[PathParts], depth: int) -> set[str]:
    return {path[depth] for path in paths if len(path) > depth + 1}


def list_class_keys(paths: list[PathParts]) -> set[str]:
    """Return the normalized names of the directories below the wrappers of `paths`."""
    return set(map(normalize_text, list_directory_names(paths, count_wrapper_levels(paths))))


def is_unlabeled_directory(name: str) -> bool:
    return any(map(_UNLABELED_WORD_PATTERN.fullmatch, split_words(name)))


def are_condition_names(names: Collection[str]) -> bool:
    """Return whether most `names` describe acquisition, as `night`, `camera2` and `2024` do."""
    return 2 * sum(map(_is_condition_name, names)) > len(names)


def _is_condition_name(name: str) -> bool:
    has_word = any(map(_CONDITION_WORD_PATTERN.fullmatch, split_words(name)))
    return has_word or bool(_CONDITION_NUMBER_PATTERN.fullmatch(name))
