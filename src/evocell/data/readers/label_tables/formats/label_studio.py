"""Label Studio's exports. CSV and JSON-MIN are ordinary tables with some bookkeeping columns."""

import json
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

from evocell.data.readers.label_tables.rows import (
    ParsedTable,
    check_table_size,
    format_cell,
    tabulate_records,
)

BOOKKEEPING_COLUMNS = {
    *("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time"),
    *("agreement", "was_cancelled", "ground_truth"),
}
# Earlier versions call annotations completions.
_ANNOTATION_KEYS = ("annotations", "completions")


def is_flat_export(columns: Collection[str]) -> bool:
    """Return whether `columns` are those of a CSV, TSV or JSON-MIN export."""
    return "annotation_id" in columns and "annotator" in columns


def is_task_list(document: Any) -> bool:
    """Return whether the parsed JSON `document` is a full export."""
    return isinstance(document, list) and any(
        isinstance(task, dict) and "data" in task and not task.keys().isdisjoint(_ANNOTATION_KEYS)
        for task in document
    )


def tabulate_tasks(file: Path, tasks: list[dict[str, Any]]) -> ParsedTable:
    """Return one row per annotation, with the task's data and one column per choice control.

    Skipped annotations and model predictions are ignored. Annotations that are marked as ground
    truth replace the others.
    """
    records = []
    label_columns: dict[str, None] = {}
    for number, task in enumerate(tasks, start=1):
        annotations = [
            annotation
            for key in _ANNOTATION_KEYS
            for annotation in task.get(key) or []
            if not annotation.get("was_cancelled") and not annotation.get("skipped")
        ]
        ground_truth = [annotation for annotation in annotations if annotation.get("ground_truth")]
        all_choices = list(filter(None, map(_collect_choices, ground_truth or annotations)))
        for choices in all_choices or [{}]:
            label_columns |= dict.fromkeys(choices)
            records.append((number, task["data"], choices))
    unset_labels = dict.fromkeys(label_columns or ["label"])
    cell_count = sum(len(data) + len(unset_labels) for _, data, _ in records)
    check_table_size(file, row_count=len(records), cell_count=cell_count)
    return tabulate_records(
        file,
        ((number, data | unset_labels | choices) for number, data, choices in records),
        row_unit="task",
        label_columns=unset_labels,
    )


def unwrap_choices(cell: str) -> str:
    """Return the choices in a `cell` of a flat export, which may be JSON that holds them."""
    if not cell.startswith(("{", "[{")):
        return cell
    try:
        value = json.loads(cell)
        values = value if isinstance(value, list) else [value]
        return format_cell([choice for value in values for choice in _list_choices(value)])
    except ValueError, AttributeError, TypeError, RecursionError:
        return cell


def _collect_choices(annotation: dict[str, Any]) -> dict[str, list[str]]:
    """Return the selected choices by control name, except those that describe a region."""
    choices_by_control: dict[str, list[str]] = defaultdict(list)
    for result in annotation.get("result") or []:
        value = result.get("value") or {}
        is_region = "x" in value or "points" in value
        if not is_region and (choices := _list_choices(value)):
            choices_by_control[result.get("from_name", "label")] += choices
    return choices_by_control


def _list_choices(value: dict[str, Any]) -> list[str]:
    taxonomy_paths = ["/".join(path) for path in value.get("taxonomy", [])]
    return [*value.get("choices", []), *taxonomy_paths]
