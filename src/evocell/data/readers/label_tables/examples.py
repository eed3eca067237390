"""Conversion of label tables, such as Kaggle's CSVs and Hugging Face's metadata, to a `Source`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from evocell.core.errors import make_unknown_name_error
from evocell.data.readers.base import ReadOptions
from evocell.data.readers.file_source import assign_groups_by_pattern, make_file_source
from evocell.data.readers.label_tables.label_extraction import TableLabels, extract_labels
from evocell.data.readers.label_tables.overlaps import remove_redundant_tables
from evocell.data.readers.label_tables.row_selection import NO_IMAGE, NO_LABEL, select_rows
from evocell.data.readers.label_tables.table import LabelTable
from evocell.data.readers.label_tables.table_splits import (
    assign_splits_by_directory,
    assign_table_splits,
    check_table_roles,
    collect_splits,
)
from evocell.data.readers.label_tables.unused_splits import describe_unused_splits
from evocell.data.source import Example, Exclusion, Source
from evocell.data.split_names import check_assigned_names
from evocell.data.text import decode_file_name

_MAX_LABELS_PER_WARNING = 3


def make_table_source(
    path: Path, tables: list[LabelTable], options: ReadOptions, *, image_files: Sequence[Path] = ()
) -> Source:
    """Combine the labeled rows of `tables` into a source.

    Args:
        path: The table or directory that the user passed.
        tables: One or more tables that list images. Those without labels may provide splits.
        options: `group` is a column name or, if no table has that column, a regular expression.
        image_files: The images found with the tables. Unlisted ones are counted in a warning.
    """
    tables = assign_table_splits(tables, options)
    results = remove_redundant_tables(extract_labels(tables, options))
    labeled_tables = [result.table for result in results]
    has_group_column = any(table.has_column(options.group) for table in labeled_tables)

    examples: list[Example] = []
    warnings = list(dict.fromkeys(warning for result in results for warning in result.warnings))
    exclusions: list[Exclusion] = []
    for result in results:
        root = path if path.is_dir() else result.table.resolver.root
        selection = select_rows(result)
        examples += _iterate_examples(
            result,
            selection.indices,
            group_column=options.group if has_group_column else None,
            root=root,
        )
        table_name = _format_table_name(result.table, path)
        warnings += _describe_code_page(result, table_name)
        warnings += describe_unused_splits(result, table_name)
        for reason, indices in selection.excluded_indices.items():
            warnings.append(_describe_excluded_rows(result, indices, reason, table_name))
            names = dict.fromkeys(_format_row_name(result.table, index, root) for index in indices)
            exclusions += (Exclusion(name, reason) for name in names)

    # An image may have a labeled row besides its excluded one.
    used_names = {example.name for example in examples}
    exclusions = [exclusion for exclusion in exclusions if exclusion.name not in used_names]

    if options.group and not has_group_column:
        grouped_examples = assign_groups_by_pattern(examples, options.group)
        if grouped_examples is None:
            columns = filter(None, labeled_tables[0].columns)
            raise make_unknown_name_error("column", options.group, columns)
        examples = grouped_examples

    if len(tables) > len(labeled_tables) and not all(example.split for example in examples):
        splits = collect_splits(tables, options)
        examples = [
            example._replace(split=example.split or splits.get(example.image))
            for example in examples
        ]
    distinct_splits = {example.split for example in examples}
    if distinct_splits == {None} or (len(labeled_tables) == 1 and len(distinct_splits) == 1):
        examples = assign_splits_by_directory(examples, options, location=path)
    check_table_roles(labeled_tables, examples, location=path)
    if not any(example.split for example in examples):
        check_assigned_names([], options.split_roles, location=path)

    listed_files = {file for table in labeled_tables for file in table.image_files}
    unlisted_names = [
        _format_image_name(file, path) for file in image_files if file not in listed_files
    ]
    if unlisted_names:
        warnings.append(_describe_unlisted_images(unlisted_names))
        exclusions += (Exclusion(name, "not in a label table") for name in unlisted_names)
    return make_file_source(path, examples, warnings, exclusions)


def _iterate_examples(
    table_labels: TableLabels, indices: list[int], *, group_column: str | None, root: Path
) -> Iterator[Example]:
    """Yield the example of the row at each of `indices`, named relative to `root`."""
    table = table_labels.table
    groups = table.get_groups(group_column) if group_column else None
    for index in indices:
        yield Example(
            image=table.image_files[index],
            label=table_labels.labels[index],
            name=_format_row_name(table, index, root),
            split=table.row_splits[index],
            group=groups[index] if groups else None,
        )


def _describe_code_page(table_labels: TableLabels, table_name: str) -> list[str]:
    """Return a warning if the class names depend on a code page, which no file declares."""
    table = table_labels.table
    labels = [label for label in dict.fromkeys(table_labels.labels) if not label.isascii()]
    if table.content.code_page is None or not labels:
        return []
    return [
        f"Read {table_name} as {table.content.code_page}, which gives labels such as "
        f"{', '.join(labels[:_MAX_LABELS_PER_WARNING])}; if they look wrong, save it as UTF-8."
    ]


def _describe_excluded_rows(
    table_labels: TableLabels, indices: list[int], reason: str, table_name: str
) -> str:
    """Return a warning about the rows at `indices`, which are excluded for `reason`."""
    table = table_labels.table
    first_row = table.rows[indices[0]]
    first_position = table.locate_row(first_row)
    if reason == NO_IMAGE:
        first_position = f"{first_row.get_cell(table.file_column_index)!r} on {first_position}"
    elif reason == NO_LABEL and table_labels.column is not None:
        cells = table.get_column(table_labels.column)
        if markers := dict.fromkeys(repr(cells[index]) for index in indices if cells[index]):
            first_position += f" (read as missing: {', '.join(markers)})"
    if len(indices) == 1:
        return f"Excluded 1 row of {table_name} that has {reason}: {first_position}."
    return (
        f"Excluded {len(indices):,} rows of {table_name} that have {reason}, such as "
        f"{first_position}."
    )


def _describe_unlisted_images(names: list[str]) -> str:
    if len(names) == 1:
        return f"Excluded 1 image that no table labels: {names[0]}."
    return f"Excluded {len(names):,} images that no table labels, such as {names[0]}."


def _format_table_name(table: LabelTable, root: Path) -> str:
    """Return the path of `table` relative to `root` or, if it is not inside, its file name."""
    return _format_image_name(table.file, root if root in table.file.parents else table.file.parent)


def _format_row_name(table: LabelTable, index: int, root: Path) -> str:
    """Return the name of the image in the row at `index` or, without one, the row's position."""
    if file := table.image_files[index]:
        return _format_image_name(file, root)
    return f"{_format_table_name(table, root)}, {table.locate_row(table.rows[index])}"


def _format_image_name(file: Path, root: Path) -> str:
    """Return the path of `file` with forward slashes, relative to `root` if it is inside."""
    root_length = len(root.parts)
    is_inside_root = file.parts[:root_length] == root.parts
    name = "/".join(file.parts[root_length:]) if is_inside_root else file.as_posix()
    return decode_file_name(name)
