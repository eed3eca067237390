"""The parser of every label table format, by file suffix."""

from collections.abc import Callable
from pathlib import Path

from evocell.data.readers.label_tables.formats.cvat import parse_cvat_xml
from evocell.data.readers.label_tables.formats.delimited_text import parse_delimited_text
from evocell.data.readers.label_tables.formats.json_records import parse_json, parse_json_lines
from evocell.data.readers.label_tables.formats.parquet_metadata import parse_parquet_metadata
from evocell.data.readers.label_tables.formats.workbook import parse_workbook
from evocell.data.readers.label_tables.rows import ParsedTable

PARSERS: dict[str, Callable[[Path], ParsedTable]] = {
    ".csv": parse_delimited_text,
    ".tsv": parse_delimited_text,
    ".txt": parse_delimited_text,
    ".jsonl": parse_json_lines,
    ".json": parse_json,
    ".labels": parse_json,
    ".xml": parse_cvat_xml,
    ".xlsx": parse_workbook,
    ".xlsm": parse_workbook,
    ".parquet": parse_parquet_metadata,
}


def parse_table(file: Path) -> ParsedTable:
    """Parse `file` according to its suffix; raise UsageError if it is too large or malformed."""
    return PARSERS[file.suffix.lower()](file)
