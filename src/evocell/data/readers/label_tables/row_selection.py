"""Selection of the table rows that have one label and an image, with a reason for every other."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from evocell.core.errors import UsageError
from evocell.data.readers.label_tables.label_extraction import TableLabels
from evocell.data.source import exceeds_missing_limit

NO_LABEL = "no label"
NO_IMAGE = "no image"
SEVERAL_LABELS = "several labels"
CONFLICTING_LABELS = "annotations that disagree"
_SEVERAL_VALUES_PATTERN = re.compile(r"\[.*\]|\{.*\}|.*\n.*", re.DOTALL)


class RowSelection(NamedTuple):
    """Indices of the rows to use, one per image and split, and of the excluded rows by reason."""

    indices: list[int]
    excluded_indices: dict[str, list[int]]


def select_rows(table_labels: TableLabels) -> RowSelection:
    """Select the rows of a table.

    Raises:
        UsageError: Too many images are missing, or an image has several labels. Annotation tools
            allow that, so a few such images are excluded from their exports instead.
    """
    table, labels, column, _ = table_labels
    excluded_indices = defaultdict(list)
    indices_by_file: dict[Path, list[int]] = defaultdict(list)
    for index, (file, label) in enumerate(zip(table.image_files, labels, strict=True)):
        if not label:
            excluded_indices[NO_LABEL].append(index)
        elif file is None:
            excluded_indices[NO_IMAGE].append(index)
        elif _SEVERAL_VALUES_PATTERN.fullmatch(label):
            excluded_indices[SEVERAL_LABELS].append(index)
        else:
            indices_by_file[file].append(index)

    labeled_count = sum(map(bool, labels))
    _check_missing_images(table_labels, excluded_indices.get(NO_IMAGE, []), labeled_count)
    if multilabel_indices := excluded_indices.get(SEVERAL_LABELS):
        is_tolerated = column is None or table.is_tool_export or table.file.suffix == ".txt"
        if not is_tolerated or exceeds_missing_limit(len(multilabel_indices), labeled_count):
            raise table.make_row_error(
                table.rows[multilabel_indices[0]],
                problem=f"several values in {column}" if column else "several classes",
                hint="provide one class per image, or rename a class that consists of others",
            )

    selected_indices: list[int] = []
    for indices in indices_by_file.values():
        if _have_conflicting_labels(table_labels, indices):
            excluded_indices[CONFLICTING_LABELS] += indices
        else:
            # An image that is listed in two splits is kept in both, to be reported as a leak.
            indices_by_split = {table.row_splits[index]: index for index in reversed(indices)}
            selected_indices += indices_by_split.values()
    return RowSelection(sorted(selected_indices), dict(excluded_indices))


def _check_missing_images(
    table_labels: TableLabels, missing_indices: list[int], labeled_count: int
) -> None:
    table = table_labels.table
    if missing_indices and exceeds_missing_limit(len(missing_indices), labeled_count):
        row = table.rows[missing_indices[0]]
        raise UsageError(
            f"{table.file} lists {len(missing_indices):,} images that are not in "
            f"{table.resolver.root}, such as {row.get_cell(table.file_column_index)!r} on "
            f"{table.locate_row(row)}; set images (--images) to their directory, or remove those "
            "rows."
        )


def _have_conflicting_labels(table_labels: TableLabels, indices: list[int]) -> bool:
    """Return whether annotators disagree in the rows at `indices`, which list one image.

    Raises:
        UsageError: The labels differ, and the rows are not annotations of one Label Studio task.
    """
    table, labels, *_ = table_labels
    first_row = table.rows[indices[0]]
    first_label = labels[indices[0]]
    other_index = next((index for index in indices if labels[index] != first_label), None)
    if other_index is None:
        return False
    names = {table.rows[index].get_cell(table.file_column_index) for index in indices}
    if table.is_label_studio_export and len(names) == 1:
        return True
    row = table.rows[other_index]
    raise table.make_row_error(
        row,
        problem=(
            f"the label {labels[other_index]!r} for {row.get_cell(table.file_column_index)}, but "
            f"{table.locate_row(first_row)} has {first_label!r}"
        ),
        hint="provide one class per image",
    )
