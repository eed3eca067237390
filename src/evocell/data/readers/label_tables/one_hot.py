"""Decoding of tables with one column per class, such as Roboflow's `_classes.csv`."""

from evocell.data.readers.label_tables.cells import normalize_cell
from evocell.data.readers.label_tables.rows import format_cell
from evocell.data.readers.label_tables.table import LabelTable
from evocell.data.source import exceeds_missing_limit

_FLAGS = {"1": True, "true": True, "x": True, "0": False, "false": False, "": False}
_ROBOFLOW_FILE_NAME = "_classes.csv"
_ROBOFLOW_UNLABELED_COLUMN = "Unlabeled"


def decode_one_hot_labels(table: LabelTable, columns: list[str]) -> list[str] | None:
    """Return the label of every row, or None if `columns` have many values other than flags.

    The label is empty for a row with no set flag or another value, and a JSON list for a row
    with several set flags.
    """
    if _is_roboflow_table(table):
        columns = [name for name in columns if name != _ROBOFLOW_UNLABELED_COLUMN]
    set_columns: list[list[str]] = [[] for _ in table.rows]
    invalid_indices = set()
    for name in columns:
        cells = table.get_column(name)
        flags = {cell: _FLAGS.get(normalize_cell(cell)) for cell in set(cells)}
        for row_index, cell in enumerate(cells):
            if flags[cell] is None:
                invalid_indices.add(row_index)
            elif flags[cell]:
                set_columns[row_index].append(name)
        if exceeds_missing_limit(len(invalid_indices), len(table.rows)):
            return None
    return [
        "" if row_index in invalid_indices else format_cell(names)
        for row_index, names in enumerate(set_columns)
    ]


def is_one_hot_table(table: LabelTable, columns: list[str]) -> bool:
    """Return whether `columns` are classes, and not independent binary attributes."""
    labels = decode_one_hot_labels(table, columns) if len(columns) > 1 else None
    if labels is None:
        return False
    class_names = set(columns)
    irregular_count = sum(label not in class_names for label in labels)
    return _is_roboflow_table(table) or not exceeds_missing_limit(irregular_count, len(labels))


def _is_roboflow_table(table: LabelTable) -> bool:
    return table.file.name.lower() == _ROBOFLOW_FILE_NAME
