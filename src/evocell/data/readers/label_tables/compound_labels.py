"""Detection of cells that join several classes, such as `cat|dog` beside `cat` and `dog`."""

import re
from collections.abc import Collection
from typing import NamedTuple

from evocell.data.readers.label_tables.columns import normalize_column_name
from evocell.data.text import normalize_text

_LIST_SEPARATOR_PATTERN = re.compile(r"\s*[|;,]\s*")
# These also occur in the names of single classes, such as `black and white`.
_AMBIGUOUS_SEPARATOR_PATTERN = re.compile(r"\s*[/+&]\s*| and ")
_DECIMAL_COMMA_PATTERN = re.compile(r"-?[0-9]+,[0-9]+")
_PLURAL_COLUMN_NAMES = {"labels", "classes", "tags", "categories"}


class CompoundLabels(NamedTuple):
    """The labels that consist of other labels.

    Attributes:
        parts_by_label: The classes in every label that is a list.
        ambiguous_labels: The labels that may be either a list or one class.
    """

    parts_by_label: dict[str, list[str]]
    ambiguous_labels: list[str]


def find_compound_labels(labels: Collection[str], column: str) -> CompoundLabels:
    """Return the compound ones of the distinct `labels`, which are from the column `column`."""
    class_keys = {normalize_text(label) for label in labels if re.search(r"\w", label)}

    def is_class(part: str) -> bool:
        return normalize_text(part) in class_keys

    def are_classes(parts: list[str]) -> bool:
        return len(set(parts)) > 1 and all(map(is_class, parts))

    parts_by_label = {}
    words_by_label = {}
    ambiguous_labels = []
    for label in sorted(labels):
        parts = _LIST_SEPARATOR_PATTERN.split(label)
        if _DECIMAL_COMMA_PATTERN.fullmatch(label):
            if are_classes(parts):
                ambiguous_labels.append(label)
        elif are_classes(parts):
            parts_by_label[label] = parts
        elif are_classes(label.split()):
            words_by_label[label] = label.split()
        elif are_classes(_AMBIGUOUS_SEPARATOR_PATTERN.split(label)) or (
            len(parts) > 1 and any(map(is_class, parts))
        ):
            ambiguous_labels.append(label)
    # A single name such as `orange juice` may consist of two other classes by chance.
    if len(words_by_label) > 1 or normalize_column_name(column) in _PLURAL_COLUMN_NAMES:
        parts_by_label |= words_by_label
    else:
        ambiguous_labels += words_by_label
    return CompoundLabels(parts_by_label, ambiguous_labels)
