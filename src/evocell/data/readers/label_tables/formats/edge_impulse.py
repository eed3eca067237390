"""Edge Impulse's `info.labels`."""

from pathlib import Path
from typing import Any

from evocell.data.readers.label_tables.rows import ParsedTable, tabulate_records


def is_label_file(document: Any) -> bool:
    """Return whether the parsed JSON `document` is an `info.labels` file."""
    return isinstance(document, dict) and isinstance(document.get("files"), list)


def tabulate_files(file: Path, document: dict[str, Any]) -> ParsedTable:
    """Return one row per sample, with its path, label and split, and its metadata as columns."""
    records = []
    for sample in document["files"]:
        label = sample.get("label") or {}
        category = sample.get("category")
        record = {
            "path": sample["path"],
            "label": label.get("label"),
            # The category `split` leaves the choice to the importer.
            "split": None if category == "split" else category,
        }
        records.append((sample.get("metadata") or {}) | record)
    return tabulate_records(file, enumerate(records, start=1), label_columns=["label"])
