"""`trials.jsonl`: the append-only log of a run."""

import json
import os
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

from evocell.core.errors import UsageError
from evocell.storage.migrations import get_format_version, migrate_document
from evocell.storage.records import RECORD_TYPES, BudgetRecord, EndRecord, Record
from evocell.storage.versioning import check_format_version

JOURNAL_FILE = "trials.jsonl"


class Journal:
    """The records of a run, as of opening `file`, plus those appended through this object.

    Two kinds of line are skipped: an unknown event, which a later release may have added, and a
    last line without a newline, which is still being written or was truncated by a crash.

    Attributes:
        records: In the order written.
        listeners: Functions to call with each appended record.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        self.records: list[Record] = []
        self.listeners: list[Callable[[Record], None]] = []
        content = file.read_bytes() if file.exists() else b""
        *lines, truncated_line = content.split(b"\n")
        self._truncated_byte_count = len(truncated_line)
        for line_number, line in enumerate(lines, start=1):
            if line.strip() and (record := self._parse_line(line, line_number)):
                self.records.append(record)

    def append(self, record: Record) -> None:
        """Write `record` durably, after removing any truncated last line."""
        with self.file.open("ab") as stream:
            if self._truncated_byte_count:
                stream.truncate(stream.tell() - self._truncated_byte_count)
                self._truncated_byte_count = 0
            stream.write(record.model_dump_json().encode() + b"\n")
            stream.flush()
            os.fsync(stream.fileno())
        self.records.append(record)
        for listener in self.listeners:
            listener(record)

    def get_records[Kind: Record](self, record_type: type[Kind]) -> list[Kind]:
        """Return every record of `record_type`, in the order written."""
        return [record for record in self.records if isinstance(record, record_type)]

    def get_current_record[Kind: Record](self, record_type: type[Kind]) -> Kind | None:
        """Return the last record of `record_type` that belongs to the latest plan, if any."""
        for record in reversed(self.records):
            if isinstance(record, record_type):
                return record
            if isinstance(record, BudgetRecord):
                break
        return None

    def get_current_records[Kind: Record](self, record_type: type[Kind]) -> list[Kind]:
        """Return the records of `record_type` that follow the latest plan, in the order written."""
        current = takewhile(lambda record: not isinstance(record, BudgetRecord), self.records[::-1])
        return [record for record in current if isinstance(record, record_type)][::-1]

    @property
    def elapsed_seconds(self) -> float:
        """The run's elapsed time at its last record."""
        if end := self.get_current_record(EndRecord):
            return end.seconds
        return self.records[-1].at if self.records else 0.0

    def _parse_line(self, line: bytes, line_number: int) -> Record | None:
        try:
            document = json.loads(line)
            if (record_type := RECORD_TYPES.get(document["event"])) is None:
                return None
            check_format_version(get_format_version(document), self.file)
            return record_type.model_validate(migrate_document("journal_record", document))
        except UsageError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(
                f"Line {line_number} of {self.file} is corrupt; restore the file from a backup."
            ) from error
