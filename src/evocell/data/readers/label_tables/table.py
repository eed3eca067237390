"""A parsed label table, with access to its columns, splits and image files."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from evocell.core.errors import UsageError
from evocell.data.readers.base import ReadOptions
from evocell.data.readers.label_tables.cells import is_garbled, is_missing_value, normalize_cell
from evocell.data.readers.label_tables.columns import (
    NOTE_COLUMN_NAMES,
    find_column_indices,
    get_column_index,
    is_label_column_name,
    normalize_column_name,
)
from evocell.data.readers.label_tables.discovery import is_tool_export
from evocell.data.readers.label_tables.formats import label_studio
from evocell.data.readers.label_tables.formats.leading_cells import iterate_label_first_tables
from evocell.data.readers.label_tables.formats.registry import parse_table
from evocell.data.readers.label_tables.layout import TableLayout, detect_layout
from evocell.data.readers.label_tables.path_resolver import ImagePathResolver
from evocell.data.readers.label_tables.rows import ParsedTable, Row
from evocell.data.readers.label_tables.split_columns import (
    find_split_column,
    is_known_split,
    read_split_names,
    suggest_split_roles,
)
from evocell.data.readers.label_tables.worksheets import detect_workbook_layout, find_split_sheets
from evocell.data.split_names import (
    Split,
    find_split_in_text,
    parse_split_name,
    resolve_split_roles,
)


@dataclass(frozen=True)
class LabelTable:
    """A table with one column of image file names.

    Attributes:
        file: Path of the table.
        split: The split of the rows that do not name their own.
        content: The output of the file's parser.
        layout: Its columns, and its rows without the title and header.
        resolver: Maps file names to image files.
        options: The user's options.
    """

    file: Path
    split: Split | None
    content: ParsedTable
    layout: TableLayout
    resolver: ImagePathResolver
    options: ReadOptions

    @property
    def columns(self) -> list[str]:
        return self.layout.columns

    @property
    def rows(self) -> list[Row]:
        return self.layout.data_rows

    @property
    def file_column_index(self) -> int:
        return self.layout.file_column_index

    @cached_property
    def split_column_index(self) -> int | None:
        return find_split_column(self.file, self.layout, self.options)

    @cached_property
    def is_tool_export(self) -> bool:
        return is_tool_export(self.file)

    @cached_property
    def is_label_studio_export(self) -> bool:
        return self.content.row_unit == "task" or label_studio.is_flat_export(self.columns)

    @property
    def overrides_directories(self) -> bool:
        """Whether a tool wrote labels to this table, which then outrank directory names."""
        if not self.is_tool_export:
            return False
        if self.file.stem.lower() == "metadata":
            return bool(self.named_label_column or self.content.label_columns)
        return any(any(self.get_column(name)) for name in self.list_label_candidates(None))

    @property
    def has_numeric_names(self) -> bool:
        """Whether every file name is an integer."""
        return all(row.get_cell(self.file_column_index).isdecimal() for row in self.rows)

    @property
    def named_label_column(self) -> str | None:
        """The first column with a conventional name for labels, if any."""
        return next(filter(is_label_column_name, self.columns), None)

    @cached_property
    def row_splits(self) -> list[Split | None]:
        """The split of every row, from the split column, its worksheet or the table."""
        if self.split_column_index is None:
            split_sheets = find_split_sheets(self.rows, self.options)
            names = [row.sheet if row.sheet in split_sheets else "" for row in self.rows]
        else:
            self._get_cells(self.split_column_index)  # Rejects malformed rows.
            names = read_split_names(self.layout, self.split_column_index, self.options)
        distinct_names = list(dict.fromkeys(filter(None, names)))
        for name in distinct_names:
            if not is_known_split(name, self.options):
                raise self.make_row_error(
                    self.rows[names.index(name)],
                    problem=f"the unknown split {name!r}",
                    hint="use train, val or test, or give the roles in splits (--splits), as in "
                    f"'{suggest_split_roles(names, self.options)}'",
                )
        if not distinct_names:
            return [self.split] * len(self.rows)
        roles = resolve_split_roles(
            distinct_names, self.options.split_roles, location=str(self.file)
        )
        return [roles[name] if name else self.split for name in names]

    @cached_property
    def image_files(self) -> list[Path | None]:
        """The image file of every row, or None where there is no such image."""
        names = self._get_cells(self.file_column_index)
        indices_by_split = defaultdict(list)
        for index, split in enumerate(self.row_splits):
            indices_by_split[split].append(index)
        files_by_index: dict[int, Path | None] = {}
        for split, indices in indices_by_split.items():
            split_names = [names[index] for index in indices]
            files = self.resolver.resolve_names(self.file, split_names, split)
            files_by_index.update(zip(indices, files, strict=True))
        return [files_by_index[index] for index in range(len(names))]

    def has_column(self, name: str | None) -> bool:
        return bool(find_column_indices(name, self.columns))

    def get_column(self, name: str) -> list[str]:
        """Return the cells of the column `name`; raise UsageError if it is missing or malformed."""
        return self._get_cells(get_column_index(self.file, name, self.columns))

    def get_groups(self, column: str) -> list[str | None]:
        """Return the normalized cells of `column`, with None for missing values."""
        cells = self.get_column(column)
        return [None if is_missing_value(cell) else normalize_cell(cell) for cell in cells]

    def list_label_candidates(self, group_column: str | None) -> list[str]:
        """Return the names of the columns that may contain labels.

        This excludes the file name, split and group columns, the unnamed index column that pandas
        and R write, Label Studio's bookkeeping columns, and empty columns without a conventional
        name for labels. If the format declares label columns, only those are candidates.
        A column of notes or dates is a candidate only if there is no other.
        """
        reserved_indices = {
            self.file_column_index,
            self.split_column_index,
            *find_column_indices(group_column, self.columns),
        }
        declared_names = self.content.label_columns
        ignored_names = label_studio.BOOKKEEPING_COLUMNS if self.is_label_studio_export else ()
        names = [
            name
            for index, name in enumerate(self.columns)
            if index not in reserved_indices
            and name
            and name not in ignored_names
            and (name in declared_names or not declared_names)
            and not normalize_column_name(name).startswith("unnamed:")
            and (is_label_column_name(name) or self._has_content(index))
        ]
        return [
            name for name in names if normalize_column_name(name) not in NOTE_COLUMN_NAMES
        ] or names

    def locate_row(self, row: Row) -> str:
        """Return the position of `row` for a message, such as "line 7"."""
        position = f"{self.content.row_unit} {row.number}"
        return f"{position} in sheet {row.sheet}" if row.sheet else position

    def make_row_error(self, row: Row, *, problem: str, hint: str) -> UsageError:
        position = self.locate_row(row)
        return UsageError(
            f"{position[0].upper()}{position[1:]} of {self.file} has {problem}; {hint}."
        )

    def _has_content(self, column_index: int) -> bool:
        """Return whether a column is neither empty nor a repetition of the table's split."""
        cells = (row.get_cell(column_index) for row in self.rows)
        return any(
            cell and (not self.split or parse_split_name(cell) != self.split) for cell in cells
        )

    def _get_cells(self, column_index: int) -> list[str]:
        """Return one column, rejecting undecodable cells in it and rows with extra cells."""
        for row in self.rows:
            if is_garbled(row.get_cell(column_index), self.content.code_page):
                raise self.make_row_error(
                    row,
                    problem="text in an unknown or mixed encoding",
                    hint="check it, and save the file as UTF-8",
                )
            if any(row.cells[len(self.columns) :]) and self.content.row_unit == "line":
                raise self.make_row_error(
                    row,
                    problem="more cells than the header",
                    hint="quote any cell that contains the delimiter",
                )
        return [row.get_cell(column_index) for row in self.rows]


def read_label_table(
    file: Path, *, split: Split | None, resolver: ImagePathResolver, options: ReadOptions
) -> LabelTable | None:
    """Parse `file`, or return None if no column contains names that `resolver` can resolve."""
    content = parse_table(file)
    has_sheets = any(row.sheet for row in content.rows[:1])
    detect = detect_workbook_layout if has_sheets else detect_layout
    for candidate in chain([content], iterate_label_first_tables(content)):
        if layout := detect(file, candidate, resolver=resolver, options=options):
            return LabelTable(
                file=file,
                split=split,
                content=candidate,
                layout=layout,
                resolver=resolver,
                options=options,
            )
    return None


def infer_table_split(relative_path: Path) -> Split | None:
    """Return the split in a table's file name or, failing that, in its directory's name."""
    return find_split_in_text(relative_path.stem) or find_split_in_text(relative_path.parent.name)


def make_no_file_column_error(file: Path, images_directory: Path) -> UsageError:
    if not file.stat().st_size:
        return UsageError(f"{file} is empty; list file names and labels in it.")
    return UsageError(
        f"No column of {file} names an image in {images_directory}; list file names and labels "
        "in it, and set images (--images) to the directory or archive of the images."
    )
