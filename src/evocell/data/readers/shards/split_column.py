"""Splits from a column of records, by the rule of label tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evocell.data.labels import format_label
from evocell.data.readers.base import ReadOptions
from evocell.data.readers.label_tables.layout import TableLayout
from evocell.data.readers.label_tables.rows import Row
from evocell.data.readers.label_tables.split_columns import find_split_column, read_split_names
from evocell.data.split_names import Split, resolve_split_roles

# A column with more distinct values than this is no candidate for the split column.
MAX_SPLIT_VALUE_COUNT = 20


def read_split_column(
    location: Path, columns: Mapping[str, Sequence[Any]], options: ReadOptions
) -> tuple[str, list[Split | None]] | None:
    """Return the name of the split column among `columns` and every row's split, if there is one.

    Raises:
        UsageError: The column or the role of one of its values is ambiguous.
    """
    names = list(columns)
    # Equal records share one row, since there are few distinct ones.
    rows_by_values: dict[tuple[Any, ...], Row] = {}
    rows: list[Row] = []
    for values in zip(*columns.values(), strict=True):
        if values not in rows_by_values:
            cells = ["" if value is None else format_label(value).strip() for value in values]
            rows_by_values[values] = Row(len(rows) + 1, cells)
        rows.append(rows_by_values[values])
    layout = TableLayout(columns=names, data_rows=rows, file_column_index=-1)
    index = find_split_column(location, layout, options)
    if index is None:
        return None
    split_names = read_split_names(layout, index, options)
    roles = resolve_split_roles(
        dict.fromkeys(filter(None, split_names)),
        options.split_roles,
        location=f"The column {names[index]} of {location}",
    )
    return names[index], [roles.get(name) for name in split_names]
