"""Selection of the tables and columns that contain labels."""

from collections import defaultdict
from typing import NamedTuple

from evocell.core.errors import UsageError
from evocell.data.labels import get_spelling_key, is_float_notation
from evocell.data.readers.base import ReadOptions
from evocell.data.readers.label_tables.cells import find_missing_markers, normalize_cell
from evocell.data.readers.label_tables.class_lists import read_class_names
from evocell.data.readers.label_tables.columns import select_label_column
from evocell.data.readers.label_tables.compound_labels import CompoundLabels, find_compound_labels
from evocell.data.readers.label_tables.formats.label_studio import unwrap_choices
from evocell.data.readers.label_tables.formats.workbook import has_unsaved_formulas
from evocell.data.readers.label_tables.measurements import check_column_is_categorical
from evocell.data.readers.label_tables.one_hot import decode_one_hot_labels, is_one_hot_table
from evocell.data.readers.label_tables.rows import format_cell
from evocell.data.readers.label_tables.table import LabelTable
from evocell.data.split_names import Split, list_names


class TableLabels(NamedTuple):
    """The labels of a table.

    Attributes:
        labels: The label of every row: empty if it has none, and in brackets if it has several.
        column: Name of the label column, or None for one-hot columns.
        warnings: Descriptions of the ambiguous labels.
    """

    table: LabelTable
    labels: list[str]
    column: str | None = None
    warnings: tuple[str, ...] = ()


def extract_labels(tables: list[LabelTable], options: ReadOptions) -> list[TableLabels]:
    """Return the labels of those `tables` that have any, with training tables first.

    The label column is selected in one table, and read from every table that has its equivalent.

    Raises:
        UsageError: The labels are missing, ambiguous or not classes.
    """
    tables = sorted(tables, key=lambda table: table.split not in (None, "train"))
    primary_table = _select_primary_table(tables, options)
    candidates = primary_table.list_label_candidates(options.group)
    must_infer_column = not options.label and not primary_table.named_label_column
    if must_infer_column and is_one_hot_table(primary_table, candidates):
        results = _read_one_hot_tables(tables, candidates, options)
    else:
        column = options.label or select_label_column(primary_table.file, candidates)
        results = _name_classes(_read_label_columns(tables, primary_table, column, options))
        if not options.label:
            labels = [label for result in results for label in result.labels if label]
            check_column_is_categorical(primary_table, column, labels)
        results = _mark_compound_labels(results, column, is_selected=bool(options.label))
    results = [result for result in results if any(result.labels)]
    is_workbook = primary_table.file.suffix.lower() in (".xlsx", ".xlsm")
    if not results and is_workbook and has_unsaved_formulas(primary_table.file):
        raise UsageError(
            f"{primary_table.file} has formulas without saved results, and so no labels; open it "
            "in Excel or LibreOffice, and save it again."
        )
    if not results:
        raise UsageError(
            f"{primary_table.file} has no labeled rows; pass the table that contains the labels."
        )
    return results


def _select_primary_table(tables: list[LabelTable], options: ReadOptions) -> LabelTable:
    """Return the first of the `tables` that are most likely to contain labels."""
    preferred_tables = (
        [table for table in tables if table.has_column(options.label)]
        or [table for table in tables if table.named_label_column]
        or [table for table in tables if table.list_label_candidates(options.group)]
        or tables
    )
    return preferred_tables[0]


def _read_one_hot_tables(
    tables: list[LabelTable], class_names: list[str], options: ReadOptions
) -> list[TableLabels]:
    """Decode the `tables` that have flags for any of `class_names`."""
    results = []
    for table in tables:
        columns = table.list_label_candidates(options.group)
        if not any(map(table.has_column, class_names)):
            continue
        if labels := decode_one_hot_labels(table, columns):
            results.append(TableLabels(table, labels))
    return results


def _read_label_columns(
    tables: list[LabelTable], primary_table: LabelTable, column: str, options: ReadOptions
) -> list[TableLabels]:
    """Return the cells of `column`, or of a column with the same classes under another name."""
    primary_keys = set(map(get_spelling_key, set(primary_table.get_column(column))))
    results = []
    for table in tables:
        table_column: str | None = column
        if not table.has_column(column):
            is_other_split = table.split not in (None, primary_table.split)
            table_column = _find_column(table, primary_keys, options) if is_other_split else None
        if table_column is not None:
            cells = table.get_column(table_column)
            if table.is_label_studio_export:
                cells = list(map(unwrap_choices, cells))
            results.append(TableLabels(table, cells, table_column))
    return results


def _find_column(table: LabelTable, class_keys: set[str], options: ReadOptions) -> str | None:
    """Return the label column of `table` if most of its values have one of `class_keys`."""
    candidates = table.list_label_candidates(options.group)
    column = table.named_label_column or (candidates[0] if len(candidates) == 1 else None)
    if column is None:
        return None
    cells = table.get_column(column)
    match_count = sum(get_spelling_key(cell) in class_keys for cell in cells)
    return column if 2 * match_count > len(cells) else None


def _name_classes(results: list[TableLabels]) -> list[TableLabels]:
    """Replace missing-value markers with empty strings, and class indices with class names."""
    # Hugging Face replaces the labels of a hidden test set with -1.
    results = [result for result in results if set(result.labels) != {"-1"}]
    results = _clear_hidden_labels(results)
    cells = [cell for result in results for cell in result.labels]
    markers = find_missing_markers(cells)
    names = {label: label for label in set(cells) - markers}
    # pandas writes a column of integers as floats if a value is missing.
    if all(map(is_float_notation, names)):
        names = {label: normalize_cell(label) for label in names}
    files = [result.table.file for result in results]
    if names and all(file.suffix.lower() == ".txt" for file in files):
        class_names, warnings = read_class_names(files, names.keys())
        names |= class_names
        results = _add_warnings(results, warnings)
    return [
        result._replace(labels=[names.get(cell, "") for cell in result.labels])
        for result in results
    ]


def _clear_hidden_labels(results: list[TableLabels]) -> list[TableLabels]:
    """Remove the labels of a held-out split that has only -1, unless -1 is a training class."""
    hidden_labels = {
        label for result in results for label in set(result.labels) if normalize_cell(label) == "-1"
    }
    if not hidden_labels:
        return results
    labels_by_split: dict[Split | None, set[str]] = defaultdict(set)
    for result in results:
        for split, label in zip(result.table.row_splits, result.labels, strict=True):
            labels_by_split[split].add(label)
    if hidden_labels & (labels_by_split["train"] | labels_by_split[None]):
        return results
    hidden_splits = {
        split for split, labels in labels_by_split.items() if labels <= {"", *hidden_labels}
    }
    return [
        result._replace(
            labels=[
                "" if split in hidden_splits else label
                for split, label in zip(result.table.row_splits, result.labels, strict=True)
            ]
        )
        for result in results
    ]


def _mark_compound_labels(
    results: list[TableLabels], column: str, *, is_selected: bool
) -> list[TableLabels]:
    """Replace the labels that list several classes with JSON lists, and warn of ambiguous ones.

    If the user selected `column`, each combination of classes is a class, with that warning.
    """
    compounds = find_compound_labels(
        {label for result in results for label in result.labels}, column
    )
    if is_selected:
        compounds = CompoundLabels({}, [*compounds.parts_by_label, *compounds.ambiguous_labels])
    lists = {label: format_cell(parts) for label, parts in compounds.parts_by_label.items()}
    results = [
        result._replace(labels=[lists.get(label, label) for label in result.labels])
        for result in results
    ]
    if not compounds.ambiguous_labels:
        return results
    names = list_names(map(repr, compounds.ambiguous_labels))
    warning = (
        f"Treated a label that contains other labels as one class ({names}); if it lists several "
        "classes, provide one class per image."
    )
    return _add_warnings(results, [warning])


def _add_warnings(results: list[TableLabels], warnings: list[str]) -> list[TableLabels]:
    return [result._replace(warnings=(*result.warnings, *warnings)) for result in results]
