"""Class names for the integer labels of `path label` lists, from a file such as `synsets.txt`."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from evocell.core.errors import UsageError
from evocell.data.readers.label_tables.formats.path_list import count_image_paths
from evocell.data.readers.label_tables.rows import MAX_ROW_COUNT, format_cell, make_limit_error
from evocell.data.split_names import list_names
from evocell.data.text import read_text

_CLASS_LIST_NAMES = (
    *("classes.txt", "synsets.txt", "synset_words.txt", "class_names.txt", "classnames.txt"),
    *("labels.txt", "label_list.txt", "classes.names", "wnids.txt"),
)
_INDEXED_NAME_PATTERNS = (
    re.compile(r"(?P<index>[0-9]{1,9})[\s:,]+(?P<name>.+)"),
    re.compile(r"(?P<name>.*[^\s:,])[\s:,]+(?P<index>[0-9]{1,9})"),
)
_WORDNET_ID_PATTERN = re.compile(r"n[0-9]{8}\b")


def read_class_names(
    table_files: list[Path], labels: Collection[str]
) -> tuple[dict[str, str], list[str]]:
    """Return the class name of each of the `labels` of `table_files`, if a class list has them.

    Returns:
        The names, which are empty unless all `labels` are integers, and a warning if the labels
        may count from either 0 or 1.

    Raises:
        UsageError: The class list lacks one of the `labels`.
    """
    if not all(re.fullmatch("[0-9]{1,9}", label) for label in labels):
        return {}, []
    indices = set(map(int, labels))
    for file in (table_files[0].with_name(name) for name in _CLASS_LIST_NAMES):
        if file in table_files or not file.is_file():
            continue
        text = read_text(file)
        if text.count("\n") > MAX_ROW_COUNT:
            raise make_limit_error(file, f"{MAX_ROW_COUNT:,} rows")
        lines = list(filter(None, map(format_cell, text.split("\n"))))
        if not lines or count_image_paths(lines):
            continue
        names = _index_names(lines, indices)
        if unknown_indices := indices - names.keys():
            raise UsageError(
                f"{file} names {len(names):,} classes, but not the label {min(unknown_indices)} of "
                f"{table_files[0].name}; add its name, or move {file.name} out of the directory."
            )
        # ImageNet has two classes named `crane`.
        name_counts = Counter(names.values())
        unique_names = {
            index: name if name_counts[name] == 1 else f"{name} ({index})"
            for index, name in names.items()
        }
        warnings = []
        has_written_indices = (
            any(pattern.fullmatch(lines[0]) for pattern in _INDEXED_NAME_PATTERNS)
            and names.get(0) != lines[0]
        )
        if 0 in names and 0 not in indices and not has_written_indices:
            mapping = list_names(f"{index}={unique_names[index]}" for index in sorted(indices))
            warnings.append(
                f"No image has the label 0, but {file.name} was read as counting from 0 "
                f"({mapping}); if it counts from 1, start each of its lines with the label, as in "
                f"'1 {names[0]}'."
            )
        return {label: unique_names[int(label)] for label in labels}, warnings
    return {}, []


def _index_names(lines: list[str], used_indices: set[int]) -> dict[int, str]:
    """Return the names in `lines` by their written index or, without one, by their position."""
    for pattern in _INDEXED_NAME_PATTERNS:
        matches = filter(None, map(pattern.fullmatch, lines))
        names = {int(match["index"]): match["name"] for match in matches}
        # In `grade 1` and `grade 2`, the number is part of the name.
        are_names_distinct = len(set(names.values())) > len(names) / 2
        if len(names) == len(lines) and used_indices <= names.keys() and are_names_distinct:
            return names
    is_one_based = 0 not in used_indices and len(lines) in used_indices
    return {
        index: match[0] if (match := _WORDNET_ID_PATTERN.match(line)) else line
        for index, line in enumerate(lines, start=1 if is_one_based else 0)
    }
