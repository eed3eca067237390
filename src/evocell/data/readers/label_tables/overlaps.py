"""Selection among label tables that list the same images."""

from pathlib import Path

from evocell.core.errors import UsageError
from evocell.data.readers.label_tables.columns import normalize_column_name
from evocell.data.readers.label_tables.label_extraction import TableLabels
from evocell.data.readers.label_tables.table import LabelTable


def remove_redundant_tables(results: list[TableLabels]) -> list[TableLabels]:
    """Omit the tables whose labels another repeats, such as a second export of one project.

    Raises:
        UsageError: Two tables are alternative labelings, not parts of one data set.
    """
    if len(results) < 2:
        return results
    other_results = [result for result in results if not _is_trainval_table(result.table)]
    if {"train", "valid"} <= {result.table.split for result in other_results}:
        results = other_results

    labels_by_file = {result.table.file: _index_labels(result) for result in results}
    distinct_results: dict[object, list[TableLabels]] = {}
    for result in results:
        labels = labels_by_file[result.table.file]
        similar_results = distinct_results.setdefault((result.table.split, frozenset(labels)), [])
        if not any(_covers(labels_by_file[other.table.file], labels) for other in similar_results):
            similar_results.append(result)
    results = [result for similar in distinct_results.values() for result in similar]

    # A table of all images, next to one table per split.
    for result in results:
        parts = [other.table for other in results if other is not result]
        labels = labels_by_file[result.table.file]
        are_splits = all(part.split for part in parts) and any(
            part.split != "train" for part in parts
        )
        if (
            result.table.split is None
            and are_splits
            and all(_covers(labels, labels_by_file[part.file]) for part in parts)
        ):
            return [result]
    _check_tables_are_disjoint([result.table for result in results])
    return results


def _is_trainval_table(table: LabelTable) -> bool:
    return "trainval" in normalize_column_name(table.file.stem)


def _index_labels(result: TableLabels) -> dict[Path, str]:
    pairs = zip(result.table.image_files, result.labels, strict=True)
    return {file: label for file, label in pairs if file and label}


def _covers(labels: dict[Path, str], other_labels: dict[Path, str]) -> bool:
    """Return whether `labels` has every image of `other_labels`, in a corresponding class."""
    if not other_labels.keys() <= labels.keys():
        return False
    pairs = {(labels[file], label) for file, label in other_labels.items()}
    names = {name for name, _ in pairs}
    other_names = {name for _, name in pairs}
    if names & other_names:
        return all(name == other_name for name, other_name in pairs)
    return len(pairs) == len(names) == len(other_names)


def _check_tables_are_disjoint(tables: list[LabelTable]) -> None:
    """Raise UsageError if two `tables` conflict.

    They do if they have the same directory and split, or if they list the same image without
    belonging to two different splits.
    """
    tables_by_key: dict[object, LabelTable] = {}
    for table in tables:
        for key in ((table.file.parent, table.split), *filter(None, table.image_files)):
            other_table = tables_by_key.setdefault(key, table)
            splits = {other_table.split, table.split}
            if other_table is not table and (len(splits) == 1 or None in splits):
                raise UsageError(
                    f"Both {other_table.file} and {table.file} label images; pass the path of one."
                )
