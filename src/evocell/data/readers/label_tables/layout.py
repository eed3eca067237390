"""Detection of a label table's header row and of its column of file names."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from evocell.core.errors import UsageError
from evocell.data.readers.base import ReadOptions
from evocell.data.readers.label_tables.cells import normalize_cell
from evocell.data.readers.label_tables.columns import (
    FILE_COLUMN_NAMES,
    LABEL_COLUMN_NAMES,
    find_column_indices,
    get_column_index,
    is_label_column_name,
    normalize_column_name,
)
from evocell.data.readers.label_tables.path_resolver import ImagePathResolver, has_image_suffix
from evocell.data.readers.label_tables.rows import ParsedTable, Row

_SAMPLED_ROW_COUNT = 100
# The header must be within this many rows of the top.
_HEADER_SEARCH_ROW_COUNT = 30


class TableLayout(NamedTuple):
    """The column names and data rows of a table. Without a header, the names are 1, 2, 3..."""

    columns: list[str]
    data_rows: list[Row]
    file_column_index: int


def detect_layout(
    file: Path, content: ParsedTable, *, resolver: ImagePathResolver, options: ReadOptions
) -> TableLayout | None:
    """Return the layout of the `content` of `file`, or None if no column contains image names.

    Raises:
        UsageError: The file name column is ambiguous, or `options.file_column` does not exist.
    """
    rows = content.rows
    match_counts = _count_image_matches(rows, resolver)
    if not match_counts:
        return None
    likely_file_column = max(match_counts, key=lambda index: match_counts[index])
    if content.columns is not None:
        columns = content.columns
        data_rows = rows
    elif (
        header_index := _find_header_index(
            rows, likely_file_column, resolver=resolver, options=options
        )
    ) is None:
        # A row with a single cell is a title, unless that cell is an image name.
        data_rows = [
            row
            for row in rows
            if row.count_nonempty_cells() > 1 or has_image_suffix(row.get_cell(likely_file_column))
        ] or rows
        column_count = max(len(row.cells) for row in data_rows)
        columns = [str(index + 1) for index in range(column_count)]
    else:
        columns = rows[header_index].cells
        # Concatenated tables repeat their header.
        data_rows = [row for row in rows[header_index + 1 :] if row.cells != columns]
    if options.file_column:
        file_column_index = get_column_index(file, options.file_column, columns)
    else:
        file_column_index = _select_file_column(
            file, match_counts, columns=columns, data_rows=data_rows, label=options.label
        )
    return TableLayout(columns, data_rows, file_column_index)


def _count_image_matches(rows: list[Row], resolver: ImagePathResolver) -> dict[int, int]:
    """Count the distinct image names in a sample of `rows`, by column index, omitting zeros."""
    cells_by_column = defaultdict(set)
    for row in rows[:: 1 + len(rows) // _SAMPLED_ROW_COUNT]:
        for index, cell in enumerate(row.cells):
            cells_by_column[index].add(cell)
    # Exact names come first, because inexact matching lists the whole directory tree.
    for match_name in (resolver.resolve_exact_name, resolver.has_inexact_match):
        match_counts = {
            index: count
            for index, cells in cells_by_column.items()
            if (count := sum(bool(match_name(cell)) for cell in cells))
        }
        if match_counts:
            return match_counts
    return {}


def _find_header_index(
    rows: list[Row], file_column_index: int, *, resolver: ImagePathResolver, options: ReadOptions
) -> int | None:
    """Return the index of the header in `rows`, or None if there is no header."""
    # pandas names unnamed columns 0, 1, 2 and so on.
    first_cells = [cell for cell in rows[0].cells if cell]
    is_numbered = first_cells == [str(index) for index in range(len(first_cells))]
    if is_numbered and has_image_suffix(rows[-1].get_cell(file_column_index)):
        return 0

    def is_data_row(row: Row) -> bool:
        name = row.get_cell(file_column_index)
        return (
            has_image_suffix(name)
            or normalize_cell(name).isdecimal()
            or resolver.resolve_exact_name(name) is not None
            or resolver.has_inexact_match(name)
        )

    header_index = _find_header_by_names(rows, options, is_data_row)
    return _find_header_by_content(rows, is_data_row) if header_index is None else header_index


def _find_header_by_names(
    rows: list[Row], options: ReadOptions, is_data_row: Callable[[Row], bool]
) -> int | None:
    """Return the index of the row with the most conventional or user-specified column names."""
    option_names = {
        normalize_column_name(name)
        for name in (options.label, options.group, options.file_column)
        if name and not name.isdecimal()
    }
    known_names = FILE_COLUMN_NAMES | LABEL_COLUMN_NAMES | option_names
    name_counts = [
        sum(normalize_column_name(cell) in known_names for cell in row.cells)
        for row in rows[:_HEADER_SEARCH_ROW_COUNT]
    ]
    # Try the best rows first, because `is_data_row` may have to list a large directory.
    ranked_indices = sorted(
        range(len(name_counts)), key=lambda index: (-name_counts[index], -len(rows[index].cells))
    )
    for index in ranked_indices:
        if name_counts[index] > 1 or (name_counts[index] == 1 and not is_data_row(rows[index])):
            return index
    return None


def _find_header_by_content(rows: list[Row], is_data_row: Callable[[Row], bool]) -> int | None:
    """Return the index of the last row near the top that does not resemble the data."""
    for index in reversed(range(min(len(rows), _HEADER_SEARCH_ROW_COUNT))):
        row = rows[index]
        rows_below = rows[index + 1 : index + _SAMPLED_ROW_COUNT]
        # A data row whose image is missing has a label that occurs again below.
        has_recurring_cell = any(
            cell and cell == other_row.get_cell(column_index)
            for other_row in rows_below
            if other_row.cells != row.cells
            for column_index, cell in enumerate(row.cells)
        )
        is_title = row.count_nonempty_cells() <= 1
        is_repeated_header = any(other_row.cells == row.cells for other_row in rows[:index])
        # A footer, such as a row of totals, has few rows below it.
        is_footer = len(rows_below) <= index
        if not (
            is_title or has_recurring_cell or is_repeated_header or is_footer or is_data_row(row)
        ):
            return index
    return None


def _select_file_column(
    file: Path,
    match_counts: dict[int, int],
    *,
    columns: list[str],
    data_rows: list[Row],
    label: str | None,
) -> int:
    """Return the index of the file name column.

    If images are numbered, a row index or a numeric label also matches image names. Criteria are
    applied in order, and one that no remaining column meets is skipped.
    """
    max_match_count = max(match_counts.values())
    candidates = [index for index, count in match_counts.items() if 2 * count > max_match_count]
    label_indices = find_column_indices(label, columns)
    names = dict(enumerate(columns))
    sampled_rows = data_rows[:_SAMPLED_ROW_COUNT]
    criteria: tuple[Callable[[int], bool], ...] = (
        lambda index: index not in label_indices and bool(names.get(index)),
        lambda index: any(has_image_suffix(row.get_cell(index)) for row in sampled_rows),
        lambda index: normalize_column_name(names.get(index, "")) in FILE_COLUMN_NAMES,
        lambda index: not is_label_column_name(names.get(index, "")),
    )
    for criterion in criteria:
        candidates = list(filter(criterion, candidates)) or candidates
    if len(candidates) > 1 and len({names.get(index, index) for index in candidates}) == 1:
        raise UsageError(
            f"{file} has {len(candidates)} columns named {names[candidates[0]]}; if they are "
            "tables side by side, put their rows under one header, or else rename all but one."
        )
    if len(candidates) > 1:
        alternatives = " or ".join(names.get(index, "?") for index in candidates)
        raise UsageError(
            f"The file name column of {file} may be {alternatives}; set "
            "file_column (--file-column)."
        )
    return candidates[0]
