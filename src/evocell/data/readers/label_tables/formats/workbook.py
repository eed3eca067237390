"""Parser of Excel workbooks. Formulas give their saved results, and macros are not run."""

import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

from evocell.core.errors import UsageError
from evocell.data.readers.label_tables.rows import ParsedTable, Row, format_cell, make_limit_error

MAX_WORKBOOK_XML_BYTES = 128 * 2**20
MAX_WORKBOOK_ELEMENT_COUNT = 5_000_000
# Includes the empty cells that precede a used one.
MAX_WORKBOOK_CELL_COUNT = 10_000_000
_MERGED_RANGE_PATTERN = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
# A formula whose saved result is an empty string has the type `str`.
_UNSAVED_FORMULA_PATTERN = re.compile(
    rb'<c (?![^<>]*t="str")[^<>]*><f[^<>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)


def parse_workbook(file: Path) -> ParsedTable:
    """Return the rows of every visible worksheet of `file`."""
    try:
        _check_uncompressed_size(file)
        with warnings.catch_warnings():
            # openpyxl warns about features that it would lose on saving.
            warnings.simplefilter("ignore")
            rows = _read_rows(file)
    except UsageError, MemoryError:
        raise
    except Exception as error:  # openpyxl has no exception type for malformed files.
        cause = str(error).partition("\n")[0]
        raise UsageError(
            f"{file} is not a readable Excel workbook ({cause}); save it again as .xlsx without a "
            "password, or as CSV."
        ) from None
    return ParsedTable(rows, row_unit="row")


def has_unsaved_formulas(file: Path) -> bool:
    """Return whether the workbook `file`, which was parsed, has a formula without a result."""
    with zipfile.ZipFile(file) as archive:
        names = [
            name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/\w+\.xml", name)
        ]
        return any(_UNSAVED_FORMULA_PATTERN.search(archive.read(name)) for name in names)


def _check_uncompressed_size(file: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if "/media/" not in member.filename]
        if sum(member.file_size for member in members) > MAX_WORKBOOK_XML_BYTES:
            raise make_limit_error(file, f"{MAX_WORKBOOK_XML_BYTES // 2**20} MiB, uncompressed")
        element_count = 0
        for member in members:
            with archive.open(member) as stream:
                content = stream.read(member.file_size)
            element_count += content.count(b"<") - content.count(b"</")
    if element_count > MAX_WORKBOOK_ELEMENT_COUNT:
        raise make_limit_error(file, f"{MAX_WORKBOOK_ELEMENT_COUNT:,} XML elements")


def _read_rows(file: Path) -> list[Row]:
    import openpyxl  # Slow to import.

    # Cells share strings, so formatting each only once bounds the memory.
    format_text = cache(format_cell)
    cell_count = 0
    rows = []
    workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with closing(workbook):
        sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            sheet.reset_dimensions()  # The declared dimensions are often wrong.
            sheet_name = sheet.title if len(sheets) > 1 else ""
            sheet_rows = []
            for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
                cell_count += max(len(values), 1)
                _check_cell_count(file, cell_count)
                cells = ["" if value is None else format_text(str(value)) for value in values]
                if any(cells):
                    sheet_rows.append(Row(number, cells, sheet_name))
            for column_index, merged_rows in _iterate_merged_ranges(sheet, sheet_rows):
                cell_count += len(merged_rows) * (column_index + 1)
                _check_cell_count(file, cell_count)
                for row in merged_rows[1:]:
                    row.cells.extend([""] * (column_index + 1 - len(row.cells)))
                    row.cells[column_index] = merged_rows[0].get_cell(column_index)
            rows += sheet_rows
    return rows


def _check_cell_count(file: Path, cell_count: int) -> None:
    if cell_count > MAX_WORKBOOK_CELL_COUNT:
        raise make_limit_error(file, f"{MAX_WORKBOOK_CELL_COUNT:,} cells")


def _iterate_merged_ranges(sheet: Any, rows: list[Row]) -> Iterator[tuple[int, list[Row]]]:
    """Yield the first column index and the `rows` of every merged range of `sheet`."""
    from openpyxl.utils import column_index_from_string

    # In read-only mode, openpyxl does not expose merged ranges.
    with sheet._get_source() as source:
        content = source.read()
    numbers = [row.number for row in rows]
    for match in _MERGED_RANGE_PATTERN.finditer(content):
        start = bisect_left(numbers, int(match[2]))
        stop = bisect_right(numbers, int(match[3]))
        yield column_index_from_string(match[1].decode()) - 1, rows[start:stop]
