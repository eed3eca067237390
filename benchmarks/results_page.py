"""Merges the Markdown tables that a benchmark prints into docs/benchmarks.md.

The page has one table for each header and machine, followed by a caption that names the machine.
A row is identified by its first cell, so a new row replaces the old one from any machine.
"""

import re
from dataclasses import dataclass

_PRINTED_TABLE = re.compile(r"^(?P<header>\|.*)\n\|---.*\n(?P<rows>(?:\|.*\n)*)", re.MULTILINE)
# What follows a header on the page: the delimiter row, the rows, and optionally a caption.
_PAGE_TABLE_BODY = (
    r"\n.*\n(?P<rows>(?:\|.*\n)*)(?:\n\*(?P<machine>.*?)(?P<suffix>, float32 .*|\.)\*\n)?"
)


@dataclass
class _MachineTable:
    """One machine's rows by first cell, and the part of its caption after the machine's name."""

    rows: dict[str, str]
    caption_suffix: str


def update_page(page: str, output: str, *, machine: str, peak_gflops: float) -> str:
    """Return `page` with the tables in `output` merged in. A new header is appended at the end.

    Args:
        page: The Markdown text of the page.
        output: A benchmark's stdout.
        machine: The name of the machine that produced `output`.
        peak_gflops: Its float32 peak, for the caption.
    """
    caption_suffix = f", float32 peak {peak_gflops:.0f} GFLOP/s."
    for match in _PRINTED_TABLE.finditer(output):
        new_table = _MachineTable(_index_rows(match["rows"]), caption_suffix)
        page = _merge_table(page, match["header"], machine=machine, new_table=new_table)
    return page


def _merge_table(page: str, header: str, *, machine: str, new_table: _MachineTable) -> str:
    """Replace the tables of `page` that have `header`, at the position of the first one."""
    pattern = re.compile(rf"\n{re.escape(header)}{_PAGE_TABLE_BODY}")
    matches = list(pattern.finditer(page))
    tables = {
        match["machine"]: _MachineTable(_index_rows(match["rows"]), match["suffix"])
        for match in matches
        if match["machine"]
    }
    old_rows = tables[machine].rows if machine in tables else {}
    for table in tables.values():
        table.rows = {key: row for key, row in table.rows.items() if key not in new_table.rows}
    tables[machine] = _MachineTable(old_rows | new_table.rows, new_table.caption_suffix)

    delimiter_row = "|---" * (header.count("|") - 1) + "|"
    text = "".join(
        f"\n{header}\n{delimiter_row}\n{''.join(table.rows.values())}"
        f"\n*{name}{table.caption_suffix}*\n"
        for name, table in tables.items()
        if table.rows
    )
    offset = matches[0].start() if matches else len(page)
    return page[:offset] + text + pattern.sub("", page[offset:])


def _index_rows(text: str) -> dict[str, str]:
    """Return the lines of `text`, keyed by their first cell."""
    return {line.split("|")[1]: line for line in text.splitlines(keepends=True)}
