"""Parser of CSV and TSV files, and of text files with a path and a label on each line."""

import csv
import re
from collections import Counter
from io import StringIO
from itertools import islice
from pathlib import Path

from evocell.core.errors import UsageError
from evocell.data.readers.label_tables.formats.leading_cells import align_header_with_row_names
from evocell.data.readers.label_tables.formats.path_list import (
    count_image_paths,
    is_path_list,
    parse_path_list,
)
from evocell.data.readers.label_tables.rows import ParsedTable, Row, check_table_size, format_cell
from evocell.data.text import decode_text_file

# Ties go to the earlier delimiter, which is less likely to occur inside a name.
_DELIMITERS = "\t;|,"
_SAMPLED_LINE_COUNT = 200
# The header that R's `write.table` writes by default.
_QUOTED_HEADER_PATTERN = re.compile(r'"[^"]*"( "[^"]*")+\s*')


def parse_delimited_text(file: Path) -> ParsedTable:
    """Detect the delimiter of `file`, and return its rows."""
    text, code_page = decode_text_file(file)
    text = text.replace("\0", "")
    sampled_lines = [line[0] for line in islice(re.finditer(".+", text), _SAMPLED_LINE_COUNT)]
    header = "".join(sampled_lines[:1])
    is_r_table = _QUOTED_HEADER_PATTERN.fullmatch(header) and not count_image_paths([header])
    delimiter = " " if is_r_table else _detect_delimiter(sampled_lines)
    line_count = text.count("\n")
    check_table_size(file, row_count=line_count, cell_count=line_count + text.count(delimiter))
    if not is_r_table and is_path_list(sampled_lines, delimiter):
        check_table_size(file, row_count=line_count, cell_count=text.count(" "))
        rows = parse_path_list(text)
    else:
        rows = _parse_rows(file, text, delimiter)
    rows = align_header_with_row_names([row for row in rows if any(row.cells)])
    return ParsedTable(rows, code_page=code_page)


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that occurs equally often, outside quotes, on the most `lines`."""
    unquoted_lines = [re.sub(r'"[^"]*"', "", line) for line in lines]

    def count_consistent_lines(delimiter: str) -> int:
        counts = Counter(line.count(delimiter) for line in unquoted_lines if delimiter in line)
        return max(counts.values(), default=0)

    return max(_DELIMITERS, key=count_consistent_lines)


def _parse_rows(file: Path, text: str, delimiter: str) -> list[Row]:
    # Strict mode detects an unclosed quote, but also rejects spaces after a closing quote.
    text = re.sub(rf'" +(?=[{delimiter}\n]|\Z)', '"', text)
    reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    line_number = 1
    try:
        for cells in reader:
            rows.append(Row(line_number, [format_cell(cell) for cell in cells]))
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{file} has an unbalanced quote or an oversized cell on line {line_number} ({error}); "
            "fix that line."
        ) from None
    return rows
