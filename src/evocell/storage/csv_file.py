"""CSV output that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evocell.storage.files import write_atomically

_DECIMAL_COUNT = 6


def write_csv(file: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write `rows` to `file` in UTF-8, with the byte-order mark that Excel needs to detect it."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_escape_formula(cell) for cell in row] for row in rows)
    write_atomically(file, buffer.getvalue().encode("utf-8-sig", "backslashreplace"))


def write_records(file: Path, records: Sequence[Mapping[str, object]]) -> None:
    """Write a header of the keys of `records`, and one row for each, with floats rounded."""
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = ([_round_float(record.get(key)) for key in header] for record in records)
    write_csv(file, [header, *rows])


def _round_float(cell: object) -> object:
    return round(cell, _DECIMAL_COUNT) if isinstance(cell, float) else cell


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate, except signed numbers."""
    if isinstance(cell, str) and not re.fullmatch(r"[-+]\d+\.?\d*", cell):
        return re.sub(r"^(?=\s*[-+=@]|[\t\r])", "'", cell)
    return cell
