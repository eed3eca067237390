"""Warnings about columns and worksheets that are named like splits, but are not used as such."""

from evocell.data.readers.label_tables.columns import (
    SPLIT_COLUMN_NAMES,
    find_column_indices,
    normalize_column_name,
)
from evocell.data.readers.label_tables.label_extraction import TableLabels
from evocell.data.split_names import find_role_hint, is_split_name, split_words

_SPLIT_WORDS = {"split", "splits", "partition", "subset", "fold", "kfold"}


def describe_unused_splits(table_labels: TableLabels, table_name: str) -> list[str]:
    """Return a warning for each unused column or worksheet with a split word in its name."""
    table = table_labels.table
    if table.options.has_top_level_classes:  # The user set `splits` to "none".
        return []
    used_indices = {
        table.file_column_index,
        table.split_column_index,
        *find_column_indices(table_labels.column, table.columns),
        *find_column_indices(table.options.group, table.columns),
    }
    # The columns of a one-hot table are classes.
    has_unused_columns = table_labels.column is not None and not table.options.split_column
    warnings = [
        f"Ignored the column {name!r} of {table_name}; if it holds splits, set split_column "
        "(--split-column) and splits (--splits)."
        for index, name in enumerate(table.columns)
        if has_unused_columns
        and index not in used_indices
        and _has_split_word(name)
        and len({row.get_cell(index) for row in table.rows}) > 1
    ]
    unused_sheets = {row.sheet for row in table.content.rows} - {row.sheet for row in table.rows}
    warnings += [
        f"Ignored the sheet {sheet!r} of {table_name}; if it is a split, list its images under "
        "the same header as the other sheets."
        for sheet in sorted(filter(find_role_hint, unused_sheets))
    ]
    return warnings


def _has_split_word(name: str) -> bool:
    return normalize_column_name(name) in SPLIT_COLUMN_NAMES or any(
        word in _SPLIT_WORDS or is_split_name(word) for word in split_words(name)
    )
