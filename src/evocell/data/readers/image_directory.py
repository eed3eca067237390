"""Reader for a directory of image files, labeled by class directories or by label tables."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evocell.core.errors import UsageError
from evocell.data.readers.base import ARCHIVE_ENDINGS, ReaderInput, ReadOptions, reject_option
from evocell.data.readers.class_directories import ClassDirectories
from evocell.data.readers.held_out_tables import label_flat_directories
from evocell.data.readers.label_tables.cells import is_missing_value, normalize_cell
from evocell.data.readers.label_tables.discovery import find_table_files, is_tool_export
from evocell.data.readers.label_tables.examples import make_table_source
from evocell.data.readers.label_tables.path_resolver import ImagePathResolver
from evocell.data.readers.label_tables.table import (
    LabelTable,
    infer_table_split,
    make_no_file_column_error,
    read_label_table,
)
from evocell.data.readers.label_tables.table_splits import collect_splits
from evocell.data.readers.split_lists import apply_split_lists, find_split_files
from evocell.data.readers.unused_files import report_classes_without_images, report_unused_files
from evocell.data.source import Source
from evocell.data.split_names import check_assigned_names, find_split_in_text, is_split_name

# Next to class directories, a table larger than this plus 1 MiB is assumed to be unrelated.
_MAX_TABLE_BYTES_PER_IMAGE = 2_000
# Matches text files that list images with their authors.
_CREDITS_PATTERN = re.compile(r"(licen[sc]e|readme|credit|attribution).*\.txt", re.IGNORECASE)


def accepts_input(data: ReaderInput, options: ReadOptions) -> bool:
    """Accept a directory that contains image files or tables."""
    return data.path.is_dir() and bool(data.image_files or _find_table_files(data))


def read_source(data: ReaderInput, options: ReadOptions) -> Source:
    """Take labels from class directories, unless there are under two or `options` need a table."""
    table_files = _find_table_files(data)
    if options.requires_label_table or options.label:
        source = _read_with_required_tables(data, options, table_files)
    else:
        source = _read_with_detected_labels(data, options, table_files)
    used_files = [*data.image_files, *table_files, *find_split_files(data, options)]
    if options.images_directory:
        # The archive that `images` names may be in the directory too.
        used_files += data.find_files(*ARCHIVE_ENDINGS)
    return report_unused_files(source, data, used_files, reason="not supported images")


def _find_table_files(data: ReaderInput) -> list[Path]:
    """Return the tables. Parquet files reach this reader only if they have no image column."""
    files = dict.fromkeys(find_table_files(data) + data.find_files(".parquet"))
    return [file for file in files if not _CREDITS_PATTERN.fullmatch(file.name)]


def _read_with_required_tables(
    data: ReaderInput, options: ReadOptions, table_files: list[Path]
) -> Source:
    """Take labels from tables, and from class directories if no table lists their images."""
    tables = _read_tables(data, options, table_files)
    if not tables and table_files:
        raise make_no_file_column_error(table_files[0], options.images_directory or data.path)
    if not tables:
        raise UsageError(
            "label (--label), file_column (--file-column) and images (--images) apply to label "
            f"tables, and {data.path} has none; omit them."
        )
    directories = None
    if not options.images_directory:
        with suppress(UsageError):  # An ambiguous layout is irrelevant if tables give the labels.
            directories = ClassDirectories.from_image_files(data.path, data.image_files, options)
    if directories:
        listed_files = {file for table in tables for file in table.image_files}
        listed_classes = {
            example.label for example in directories.examples if example.image in listed_files
        }
        unlisted_classes = directories.class_names - listed_classes
        if len(unlisted_classes) > 1 and all(map(is_split_name, listed_classes)):
            labeled_directories, used_tables = label_flat_directories(directories, tables, options)
            if used_tables:
                return _make_directory_source(data, options, labeled_directories, tables)
    return make_table_source(data.path, tables, options, image_files=data.image_files)


def _read_with_detected_labels(
    data: ReaderInput, options: ReadOptions, table_files: list[Path]
) -> Source:
    """Take labels from a tool's export, else from class directories, else from any table."""
    export_files = [file for file in table_files if is_tool_export(file)]
    export_tables = _read_tables(data, options, export_files)
    has_overriding_table = any(table.overrides_directories for table in export_tables)
    try:
        directories = ClassDirectories.from_image_files(data.path, data.image_files, options)
    except UsageError:
        if not has_overriding_table:
            raise
        return make_table_source(data.path, export_tables, options, image_files=data.image_files)

    other_files = [file for file in table_files if file not in export_files]
    if len(directories.class_names) < 2:
        if tables := export_tables + _read_tables(data, options, other_files):
            return make_table_source(data.path, tables, options, image_files=data.image_files)
        if table_files and not directories.examples:
            raise make_no_file_column_error(table_files[0], data.path)
        return _make_directory_source(data, options, directories, [])

    listed_files = {file for table in export_tables for file in table.image_files}
    if has_overriding_table and any(
        example.image in listed_files for example in directories.examples
    ):
        return make_table_source(data.path, export_tables, options, image_files=data.image_files)
    max_bytes = _MAX_TABLE_BYTES_PER_IMAGE * len(data.image_files) + 2**20
    other_files = [file for file in other_files if file.stat().st_size < max_bytes]
    tables = export_tables + _read_tables(data, options, other_files, are_optional=True)
    return _read_with_class_directories(data, options, directories=directories, tables=tables)


def _read_with_class_directories(
    data: ReaderInput,
    options: ReadOptions,
    *,
    directories: ClassDirectories,
    tables: list[LabelTable],
) -> Source:
    """Read class directories, with `tables` for groups, splits and the images outside them.

    Raises:
        UsageError: A table contradicts the directories.
    """
    # `train_images` and `test_images` are detected as classes if there is a third directory.
    directory_splits = {find_split_in_text(name) for name in directories.class_names}
    if tables and {"train", "test"} <= directory_splits:
        return make_table_source(data.path, tables, options, image_files=data.image_files)

    directories, used_tables = label_flat_directories(directories, tables, options)
    other_tables = [table for table in tables if not any(table is used for used in used_tables)]
    for table in other_tables:
        _check_labels_agree(table, directories)
    source = _make_directory_source(data, options, directories, tables)
    has_group_column = any(table.has_column(options.group) for table in tables)
    labeled_tables = [table for table in other_tables if table.list_label_candidates(None)]
    if not labeled_tables or has_group_column:
        return source
    warning = (
        f"Labels come from the directory names; to use those in {labeled_tables[0].file.name}, "
        "set label (--label)."
    )
    return replace(source, warnings=[*source.warnings, warning])


def _make_directory_source(
    data: ReaderInput, options: ReadOptions, directories: ClassDirectories, tables: list[LabelTable]
) -> Source:
    """Return the source of `directories`, with any groups and splits that `tables` provide."""
    if not tables:
        reject_option(data.path, "split_column", options.split_column)
    if options.split_column or not all(example.split for example in directories.examples):
        directories = directories.with_splits(collect_splits(tables, options))
    directories = apply_split_lists(directories, data, tables, options)
    if not tables and not any(example.split for example in directories.examples):
        check_assigned_names((), options.split_roles, location=data.path)
    groups_by_image = _collect_groups(tables, options.group) if options.group else {}
    source = directories.make_source(groups_by_image or options.group)
    return report_classes_without_images(source, data, directories.list_directories())


def _read_tables(
    data: ReaderInput, options: ReadOptions, files: list[Path], *, are_optional: bool = False
) -> list[LabelTable]:
    """Read those of `files` that list images.

    If `are_optional`, malformed tables are skipped instead of raising UsageError.
    """
    if options.images_directory:
        resolver = ImagePathResolver(options.images_directory)
    else:
        resolver = ImagePathResolver(data.path, data.image_files)
    tables = []
    for file in files:
        try:
            table = read_label_table(
                file,
                split=infer_table_split(file.relative_to(data.path)),
                resolver=resolver if options.images_directory else resolver.with_base(file.parent),
                options=options,
            )
        except UsageError:
            if are_optional:
                continue
            raise
        if table:
            tables.append(table)
    # If image files are numbered, a short table of classes or epochs appears to list some of them.
    max_row_count = max((len(table.rows) for table in tables), default=0)
    expected_row_count = len(data.image_files) if are_optional else max_row_count
    return [
        table
        for table in tables
        if table.split or 2 * len(table.rows) > expected_row_count or not table.has_numeric_names
    ]


def _collect_groups(tables: list[LabelTable], column: str) -> dict[Path, str | None]:
    """Return the group of every image file that is listed in a table with `column`."""
    return {
        image_file: group
        for table in tables
        if table.has_column(column)
        for image_file, group in zip(table.image_files, table.get_groups(column), strict=True)
        if image_file
    }


def _check_labels_agree(table: LabelTable, class_directories: ClassDirectories) -> None:
    """Raise UsageError if `table` shows that the directories, such as `part_1`, are not classes.

    A table whose labels are all directory names is accepted, since it may hold wrong predictions.
    """
    if table.named_label_column is None:
        return
    column_index = table.columns.index(table.named_label_column)
    cells = (row.get_cell(column_index) for row in table.rows)
    labels = ["" if is_missing_value(cell) else normalize_cell(cell) for cell in cells]
    directory_names = {normalize_cell(name) for name in class_directories.class_names}
    if directory_names.issuperset(filter(None, labels)):
        return
    directories_by_image = {example.image: example.label for example in class_directories.examples}
    labels_by_directory = defaultdict(set)
    for image_file, label in zip(table.image_files, labels, strict=True):
        if label and image_file in directories_by_image:
            labels_by_directory[directories_by_image[image_file]].add(label)
    if any(len(distinct_labels) > 1 for distinct_labels in labels_by_directory.values()):
        raise UsageError(
            f"{table.file} and the directories of {class_directories.root} define different "
            "classes; pass the table's path to use it, or move it out of the directory."
        )
