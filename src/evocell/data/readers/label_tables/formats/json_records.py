"""Parsers of JSON and JSON Lines files."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from evocell.core.errors import UsageError
from evocell.data.readers.label_tables.formats import edge_impulse, label_studio
from evocell.data.readers.label_tables.rows import (
    ParsedTable,
    check_table_size,
    make_limit_error,
    tabulate_records,
)
from evocell.data.text import decode_text_file

# A parsed value takes about 100 bytes, even if it is 3 in the file.
MAX_JSON_VALUE_COUNT = 20_000_000


def parse_json(file: Path) -> ParsedTable:
    """Parse an export of Label Studio or Edge Impulse, a list of records, or a name-label map."""
    text, code_page = decode_text_file(file)
    _check_value_count(file, text)
    try:
        table = _tabulate_document(file, json.loads(text))
    except UsageError:
        raise
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid JSON ({error}); fix or export it again.") from None
    except (AttributeError, LookupError, TypeError) as error:
        raise UsageError(
            f"{file} is not a well-formed export ({type(error).__name__}: {error}); export it "
            "again."
        ) from None
    return replace(table, code_page=code_page)


def parse_json_lines(file: Path) -> ParsedTable:
    """Parse a file with one JSON object per line."""
    text, code_page = decode_text_file(file)
    check_table_size(file, row_count=text.count("\n"), cell_count=0)
    _check_value_count(file, text)
    records = []
    for line_number, line in enumerate(text.replace("\0", "").split("\n"), start=1):
        line = line.strip().strip("\ufeff\x1a")
        if not line:
            continue
        try:
            # Unpacking raises TypeError for any JSON value but an object.
            records.append((line_number, {**json.loads(line)}))
        except ValueError, TypeError, RecursionError:
            raise UsageError(
                f"Line {line_number} of {file} is not a JSON object; write one per line, such as "
                '{"file_name": "1.jpg", "label": "cat"}.'
            ) from None
    return replace(tabulate_records(file, records, row_unit="line"), code_page=code_page)


def _check_value_count(file: Path, text: str) -> None:
    if sum(map(text.count, ",[{")) > MAX_JSON_VALUE_COUNT:
        raise make_limit_error(file, f"{MAX_JSON_VALUE_COUNT:,} JSON values")


def _tabulate_document(file: Path, document: Any) -> ParsedTable:
    if label_studio.is_task_list(document):
        return label_studio.tabulate_tasks(file, document)
    if edge_impulse.is_label_file(document):
        return edge_impulse.tabulate_files(file, document)
    records = []
    if isinstance(document, list):
        records = [record for record in document if isinstance(record, dict)]
    elif isinstance(document, dict):
        records = [{"file": name, "label": label} for name, label in document.items()]
    return tabulate_records(file, enumerate(records, start=1))
