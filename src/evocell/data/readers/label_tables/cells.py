"""Interpretation of cell values that were typed by hand or reformatted by a spreadsheet."""

import re
from collections import Counter
from collections.abc import Iterable
from statistics import median

from evocell.data.text import REPLACEMENT_CHARACTER, normalize_number, normalize_text

# The missing-value markers of pandas, R, databases and spreadsheets. `none` is omitted because it
# is often a class name.
_MISSING_VALUE_PATTERN = re.compile(r"|nan|<?na>?|#?n/a|null|\\n|\?|-|#[a-z/0]+[!?]")
# Markers that are also words, codes or symbols.
_POSSIBLE_CLASSES = {"-", "?", "NA", "Na", "na", "Nan", "nan", "Null", "null"}
# Programs do not write these spellings.
_CAPITALIZED_MARKERS = {"Na", "Nan", "Null"}
# A marker is rare below this fraction of the median class size.
_RARE_MARKER_FRACTION = 0.25
# Classes are balanced if the largest is at most this many times the smallest.
_MAX_BALANCED_RATIO = 1.15
_MIN_BALANCED_COUNT = 3
_MAX_CODE_LENGTH = 2


def is_missing_value(cell: str) -> bool:
    """Return whether `cell` is empty or a missing-value marker, regardless of context."""
    return bool(_MISSING_VALUE_PATTERN.fullmatch(cell.lower()))


def is_garbled(cell: str, code_page: str | None) -> bool:
    """Return whether `cell` has undecodable bytes, or is UTF-8 decoded as `code_page`."""
    if REPLACEMENT_CHARACTER in cell:
        return True
    if code_page is None or cell.isascii():
        return False
    content = cell.encode(code_page, "replace")
    is_utf8 = REPLACEMENT_CHARACTER not in content.decode(errors="replace")
    # Characters of two bytes, as in GBK, are often valid UTF-8 by chance.
    return is_utf8 and len(content) == len(cell)


def normalize_cell(cell: str) -> str:
    """Return a comparison key that is equal for `Cat` and `cat`, and for `7`, `007` and `7.0`."""
    return normalize_number(normalize_text(cell))


def find_missing_markers(cells: Iterable[str]) -> set[str]:
    """Return the `cells` of a label column that mean "no label".

    A marker is a class instead if it resembles the other classes and is not rare, as `Na` beside
    `K` and `-` beside `+` do, or if all classes including it have the same size.
    """
    counts = Counter(cells)
    markers = set(filter(is_missing_value, counts))
    class_counts = {label: count for label, count in counts.items() if label not in markers}
    if not class_counts:
        return markers
    return {
        marker
        for marker in markers
        if marker not in _POSSIBLE_CLASSES or not _is_class(marker, counts[marker], class_counts)
    }


def _is_class(marker: str, count: int, class_counts: dict[str, int]) -> bool:
    if marker == "-" and any(not label.strip("+") for label in class_counts):
        return True
    is_rare = count < _RARE_MARKER_FRACTION * median(class_counts.values())
    resembles_classes = _resembles_classes(marker, list(class_counts))
    if marker in _CAPITALIZED_MARKERS:
        return resembles_classes or not is_rare
    if resembles_classes:
        return not is_rare
    sizes = [count, *class_counts.values()]
    is_balanced = min(sizes) >= _MIN_BALANCED_COUNT and max(sizes) <= _MAX_BALANCED_RATIO * min(
        sizes
    )
    # R writes `NA` for any number of unlabeled rows.
    return is_balanced and marker != "NA"


def _resembles_classes(marker: str, labels: list[str]) -> bool:
    """Return whether `labels` are symbols or short codes of the same kind as `marker`."""
    if not marker.isalpha():
        if any(not re.search(r"\w", label) for label in labels):
            return True
        similar_labels = [label for label in labels if len(label) == 1 and label.isalpha()]
    else:
        similar_labels = [
            label
            for label in labels
            if len(label) <= _MAX_CODE_LENGTH
            and label.isalpha()
            and label.isupper() == marker.isupper()
        ]
        if len(marker) > _MAX_CODE_LENGTH:
            return False
    return 2 * len(similar_labels) >= len(labels)
