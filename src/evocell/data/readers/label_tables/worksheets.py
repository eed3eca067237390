"""Combination of the worksheets of a workbook into one table."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path

from evocell.core.errors import UsageError
from evocell.data.readers.base import ReadOptions
from evocell.data.readers.label_tables.columns import find_column_indices
from evocell.data.readers.label_tables.layout import TableLayout, detect_layout
from evocell.data.readers.label_tables.path_resolver import ImagePathResolver, has_image_suffix
from evocell.data.readers.label_tables.rows import ParsedTable, Row
from evocell.data.readers.label_tables.split_columns import is_known_split
from evocell.data.split_names import find_role_hint, get_assigned_role


def detect_workbook_layout(
    file: Path, content: ParsedTable, *, resolver: ImagePathResolver, options: ReadOptions
) -> TableLayout | None:
    """Return the rows of all worksheets that list images, in the columns of the longest.

    Raises:
        UsageError: Two such worksheets have no label column in common.
    """
    layouts = {}
    for sheet, rows in groupby(content.rows, key=lambda row: row.sheet):
        sheet_content = replace(content, rows=list(rows))
        layout = detect_layout(file, sheet_content, resolver=resolver, options=options)
        if layout is not None and layout.data_rows:
            layouts[sheet] = layout
    if not layouts:
        return None
    main_sheet = max(layouts, key=lambda sheet: len(layouts[sheet].data_rows))
    main_layout = layouts[main_sheet]
    data_rows = []
    for sheet, layout in layouts.items():
        indices = [find_column_indices(name, layout.columns) for name in main_layout.columns]
        indices[main_layout.file_column_index] = [layout.file_column_index]
        # If images are numbered, a legend of classes appears to list some of them.
        is_legend = not is_known_split(sheet, options) and not any(
            has_image_suffix(row.get_cell(layout.file_column_index)) for row in layout.data_rows
        )
        if layout.columns == main_layout.columns:
            data_rows += layout.data_rows
        elif is_legend:
            continue
        elif len(layout.columns) == 1 or sum(map(bool, indices)) > 1:
            for row in layout.data_rows:
                cells = [row.get_cell(matches[0]) if matches else "" for matches in indices]
                data_rows.append(row._replace(cells=cells))
        else:
            raise UsageError(
                f"The sheets {main_sheet} and {sheet} of {file} list images under different "
                "columns; give them the same header, or hide one."
            )
    return main_layout._replace(data_rows=data_rows)


def find_split_sheets(rows: list[Row], options: ReadOptions) -> set[str]:
    """Return the names of the worksheets of `rows` that are splits, even if of unknown role."""
    sheets = {row.sheet for row in rows if row.sheet}
    known_sheets = {sheet for sheet in sheets if is_known_split(sheet, options)}
    roles = {
        get_assigned_role(sheet, options.split_roles) or find_role_hint(sheet) for sheet in sheets
    }
    if "train" not in roles or options.has_top_level_classes:
        return known_sheets
    # Beside a training sheet, a labeled sheet may be held out, unless it is named after its class.
    return known_sheets | {
        row.sheet
        for row in rows
        if row.count_nonempty_cells() > 1 and row.sheet.lower() not in map(str.lower, row.cells)
    }
