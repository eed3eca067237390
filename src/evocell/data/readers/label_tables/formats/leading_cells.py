"""Handling of a cell before the path: a label, or a row name from R's `write.table`."""

from collections.abc import Iterator
from dataclasses import replace

from evocell.data.readers.label_tables.formats.path_list import count_image_paths
from evocell.data.readers.label_tables.rows import ParsedTable, Row


def align_header_with_row_names(rows: list[Row]) -> list[Row]:
    """Prepend an empty cell to the header if it omits a column of row numbers, as R's does."""
    if len(rows) < 2:
        return rows
    header, *data_rows = rows
    has_row_names = (
        len(header.cells) > 1
        and not count_image_paths(header.cells)
        and all(len(row.cells) == len(header.cells) + 1 for row in data_rows)
        and all(row.cells[0].isdecimal() for row in data_rows)
        and len({row.cells[0] for row in data_rows}) == len(data_rows)
        # An empty last cell is a trailing delimiter.
        and any(row.cells[-1] for row in data_rows)
    )
    return [header._replace(cells=["", *header.cells]), *data_rows] if has_row_names else rows


def iterate_label_first_tables(content: ParsedTable) -> Iterator[ParsedTable]:
    """Yield the readings of a path list as `label path`: with spaces in the label, or the path."""
    if content.row_unit != "line" or content.columns is not None:
        return
    first_cells = [row.cells[0] for row in content.rows if " " in row.cells[0]]
    if 2 * count_image_paths(first_cells) <= len(content.rows):
        return
    for split_cell in (str.rsplit, str.split):
        rows = [
            row._replace(cells=[*split_cell(row.cells[0], None, 1), *filter(None, row.cells[1:])])
            for row in content.rows
        ]
        yield replace(content, rows=align_header_with_row_names(rows))
