"""Labels from tables for flat split directories beside class directories, as in ImageNet."""

from dataclasses import replace
from pathlib import Path

from evocell.core.errors import UsageError
from evocell.data.labels import match_labels
from evocell.data.readers.base import ReadOptions
from evocell.data.readers.class_directories import ClassDirectories
from evocell.data.readers.label_tables.examples import make_table_source
from evocell.data.readers.label_tables.table import LabelTable
from evocell.data.source import Example
from evocell.data.split_names import (
    find_role_hint,
    is_split_name,
    list_names,
    resolve_split_roles,
)


def label_flat_directories(
    directories: ClassDirectories, tables: list[LabelTable], options: ReadOptions
) -> tuple[ClassDirectories, list[LabelTable]]:
    """Label the images outside class directories by the `tables` that list them.

    Returns:
        `directories` with those images among its examples, and the tables that were used.

    Raises:
        UsageError: A table of a held-out split has labels, but none of them is a class.
    """
    used_tables = []
    for table in tables:
        candidates = _select_candidates(directories, table)
        if not candidates:
            continue
        classes = {
            example.label for example in directories.examples if example.image not in candidates
        }
        labels = _read_labels(directories.root, table, classes, options)
        labels = {file: label for file, label in labels.items() if file in candidates}
        class_names = match_labels(set(labels.values()), classes)
        if class_names:
            table_splits = dict(zip(table.image_files, table.row_splits, strict=True))
            examples = {}
            for file, label in labels.items():
                # A split column outranks the directory, which outranks the table's file name.
                splits = [candidates[file].split, table_splits[file]]
                if table.split_column_index is not None:
                    splits.reverse()
                examples[file] = candidates[file]._replace(
                    label=class_names.get(label, label), split=splits[0] or splits[1]
                )
            directories = _replace_examples(directories, examples)
            used_tables.append(table)
        elif len(set(labels.values())) > 1 and _labels_held_out_split(table, candidates):
            raise UsageError(
                f"{table.file} has the labels {list_names(labels.values())}, but the class "
                f"directories are {list_names(sorted(classes))}; use the same names in both, or "
                "select another column with label (--label)."
            )
    return directories, used_tables


def _labels_held_out_split(table: LabelTable, candidates: dict[Path, Example]) -> bool:
    has_label_column = table.has_column(table.options.label) or bool(table.named_label_column)
    return has_label_column and all(
        example.split in ("valid", "test") for example in candidates.values()
    )


def _select_candidates(directories: ClassDirectories, table: LabelTable) -> dict[Path, Example]:
    """Return the images of `table` that have no class, or whose class is a held-out split."""
    listed_files = set(table.image_files)
    candidates = {
        example.image: example
        for example in directories.unlabeled_examples
        if example.image in listed_files
    }
    listed_examples = [example for example in directories.examples if example.image in listed_files]
    names = {example.label for example in listed_examples}
    if names and all(is_split_name(name) and find_role_hint(name) != "train" for name in names):
        roles = resolve_split_roles(names, table.options.split_roles, location=directories.root)
        for example in listed_examples:
            candidates[example.image] = example._replace(split=roles[example.label])
    return candidates


def _read_labels(
    root: Path, table: LabelTable, classes: set[str], options: ReadOptions
) -> dict[Path, str]:
    """Return the labels of `table`, from the column that names the most `classes` by default."""
    candidates = table.list_label_candidates(options.group)
    if not candidates:
        return {}
    column = options.label if table.has_column(options.label) else None
    if options.label and not column:
        return {}
    if not column:
        counts = {name: _count_matches(table.get_column(name), classes) for name in candidates}
        best_columns = [name for name in counts if counts[name] == max(counts.values()) > 0]
        if len(best_columns) == 1:
            column = best_columns[0]
        elif table.named_label_column:
            column = table.named_label_column
    table_options = replace(options, label=column, group=None, split_column=None)
    try:
        source = make_table_source(root, [table], table_options)
    except UsageError:
        if any(_count_matches(table.get_column(name), classes) for name in candidates):
            raise
        # The table has no labels, as Kaggle's test.csv.
        return {}
    return {example.image: example.label for example in source.iterate_examples(1)}


def _count_matches(cells: list[str], classes: set[str]) -> int:
    matches = match_labels(set(cells), classes)
    return sum(cell in matches for cell in cells)


def _replace_examples(
    directories: ClassDirectories, examples: dict[Path, Example]
) -> ClassDirectories:
    def omit_replaced(others: list[Example]) -> list[Example]:
        return [example for example in others if example.image not in examples]

    return replace(
        directories,
        examples=[*omit_replaced(directories.examples), *examples.values()],
        unlabeled_examples=omit_replaced(directories.unlabeled_examples),
    )
