"""The output of every table parser: rows of strings."""

import json
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from evocell.core.errors import UsageError

MAX_ROW_COUNT = 5_000_000
MAX_CELL_COUNT = 50_000_000
# NUL, the DOS end-of-file mark, the zero-width space and the byte order mark.
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\x1a\u200b\ufeff"))


class Row(NamedTuple):
    """The cells of one row.

    Attributes:
        number: The 1-based number of its first line, or of its record or spreadsheet row.
        cells: The text of every cell, as cleaned by `format_cell`.
        sheet: Name of its worksheet, if the file has several.
    """

    number: int
    cells: list[str]
    sheet: str = ""

    def get_cell(self, column_index: int) -> str:
        """Return the cell at `column_index`, or an empty string if the row is shorter."""
        return self.cells[column_index] if column_index < len(self.cells) else ""

    def count_nonempty_cells(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class ParsedTable:
    """The content of a table file, before any column has a role.

    Attributes:
        rows: The nonempty rows. Unless `columns` is set, they include any title and header.
        columns: Column names, if the format declares them.
        label_columns: The columns that the format declares to contain labels.
        row_unit: What `Row.number` counts, for messages.
        code_page: The detected code page of a text file that is not Unicode.
    """

    rows: list[Row]
    columns: list[str] | None = None
    label_columns: tuple[str, ...] = ()
    row_unit: str = "line"
    code_page: str | None = None


def format_cell(value: Any) -> str:
    """Return `value` as NFC text without surrounding spaces. A list of one value is that value."""
    while isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if value is None:
        return ""
    text = json.dumps(value, default=str) if isinstance(value, list | dict) else str(value)
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE_CHARACTERS))
        # JSON can hold unpaired surrogates, which cannot be printed or stored.
        text = text.encode(errors="replace").decode()
    return text.strip()


def tabulate_records(
    file: Path,
    numbered_records: Iterable[tuple[int, Mapping[str, Any]]],
    *,
    row_unit: str = "record",
    label_columns: Iterable[str] = (),
) -> ParsedTable:
    """Return a table with one column per key, and one row per `(number, record)` pair."""
    records = list(numbered_records)
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    check_table_size(file, row_count=len(records), cell_count=len(records) * len(keys))
    rows = [
        Row(number, [format_cell(record.get(key)) for key in keys]) for number, record in records
    ]
    return ParsedTable(
        rows=[row for row in rows if any(row.cells)],
        columns=[format_cell(key) for key in keys],
        label_columns=tuple(map(format_cell, label_columns)),
        row_unit=row_unit,
    )


def check_table_size(file: Path, *, row_count: int, cell_count: int) -> None:
    """Raise UsageError if `file` exceeds `MAX_ROW_COUNT` or `MAX_CELL_COUNT`."""
    if row_count > MAX_ROW_COUNT:
        raise make_limit_error(file, f"{MAX_ROW_COUNT:,} rows")
    if cell_count > MAX_CELL_COUNT:
        raise make_limit_error(file, f"{MAX_CELL_COUNT:,} cells")


def make_limit_error(file: Path, limit: str) -> UsageError:
    return UsageError(
        f"{file} exceeds the limit of {limit}; save only the file names and labels, as CSV."
    )
