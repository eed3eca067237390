"""The splits of label tables, from their file names, split columns and images' directories."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from evocell.core.errors import make_unknown_name_error
from evocell.data.readers.base import ReadOptions
from evocell.data.readers.label_tables.split_columns import is_known_split
from evocell.data.readers.label_tables.table import LabelTable
from evocell.data.source import Example
from evocell.data.split_names import (
    Split,
    find_role_hint,
    get_assigned_role,
    parse_split_name,
    resolve_split_roles,
)


def assign_table_splits(tables: list[LabelTable], options: ReadOptions) -> list[LabelTable]:
    """Resolve the roles of tables such as `dev.csv` and `eval.csv`, which depend on each other.

    Raises:
        UsageError: A role is ambiguous, or no table has `options.split_column`.
    """
    if options.split_column and not any(table.has_column(options.split_column) for table in tables):
        columns = filter(None, tables[0].columns)
        raise make_unknown_name_error("column", options.split_column, columns)
    names = [_find_split_name(table, options) for table in tables]
    distinct_names = list(dict.fromkeys(filter(None, names)))
    if len(tables) < 2 or not distinct_names:
        return tables
    location = str(tables[0].file.parent)
    roles = resolve_split_roles(distinct_names, options.split_roles, location=location)
    return [
        replace(table, split=roles[name]) if name and roles[name] != table.split else table
        for table, name in zip(tables, names, strict=True)
    ]


def collect_splits(tables: list[LabelTable], options: ReadOptions) -> dict[Path, Split]:
    """Return the split of every image that `tables` assign one, with or without a label.

    The result is empty unless they define two splits or more, have a split column, or include
    a list that is named after a held-out split, such as `test.txt`.

    Raises:
        UsageError: A split's role is ambiguous.
    """
    splits: dict[Path, Split] = {}
    for table in assign_table_splits(tables, options) if tables else []:
        for file, split in zip(table.image_files, table.row_splits, strict=True):
            # An image that is also listed for training stays held out.
            if file and split and splits.get(file) in (None, "train"):
                splits[file] = split
    is_explicit = any(
        table.split_column_index is not None
        or parse_split_name(table.file.stem) in ("valid", "test")
        for table in tables
    )
    return splits if is_explicit or len(set(splits.values())) > 1 else {}


def assign_splits_by_directory(
    examples: list[Example], options: ReadOptions, *, location: Path
) -> list[Example]:
    """Take splits from the images' directories, if those name a training split and another."""

    @cache
    def find_hint(directory: str) -> str | None:
        return get_assigned_role(directory, options.split_roles) or find_role_hint(directory)

    names = []
    for example in examples:
        # The directory of a class named `train` is not a split.
        directories = [part for part in example.name.split("/")[:-1] if part != example.label]
        names.append(next(filter(find_hint, reversed(directories)), None))
    distinct_names = list(dict.fromkeys(filter(None, names)))
    hints = set(map(find_hint, distinct_names))
    if "train" not in hints or len(hints) < 2:
        return examples
    roles = resolve_split_roles(distinct_names, options.split_roles, location=location)
    return [
        example._replace(split=roles[name] if name else None)
        for example, name in zip(examples, names, strict=True)
    ]


def check_table_roles(tables: list[LabelTable], examples: list[Example], *, location: Path) -> None:
    """Raise UsageError if a table without a split may be the held-out part of a training table."""
    if {example.split for example in examples} != {"train", None}:
        return
    training_files = [table.file for table in tables if table.split == "train"]
    for table in tables:
        if training_files and not any(table.row_splits):
            is_adjacent = table.file.parent == training_files[0].parent
            name = table.file.stem if is_adjacent else table.file.parent.name
            resolve_split_roles(["train", name], {}, location=location)


def _find_split_name(table: LabelTable, options: ReadOptions) -> str | None:
    """Return the split name in the file name of `table` or, failing that, its directory's name."""
    if table.split_column_index is not None and all(table.row_splits):
        return None
    stem = table.file.stem
    directory_name = table.file.parent.name
    is_root = table.file.parent == table.resolver.root
    for text in (stem,) if is_root else (stem, directory_name):
        if is_known_split(text, options):
            return text
    return table.split
