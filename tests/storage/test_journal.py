import json

import pytest

from evocell.core.errors import UsageError
from evocell.storage.journal import Journal
from evocell.storage.migrations import FORMAT_VERSION
from evocell.storage.records import EndRecord

RECORD = EndRecord(test_accuracy={"a": 0.5}, seconds=1)
LINE = RECORD.model_dump_json() + "\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "trials.jsonl"


def test_truncated_last_line_is_skipped_and_then_overwritten(file):
    file.write_text(LINE + '{"event": "tri')
    assert Journal(file).records == [RECORD]
    Journal(file).append(RECORD)
    assert file.read_text() == 2 * LINE


def test_unknown_event_is_skipped_and_kept_in_the_file(file):
    content = LINE + '{"event": "probe", "at": 2.0, "rank": 7}\n'
    file.write_text(content)
    assert Journal(file).records == [RECORD]
    Journal(file).append(RECORD)
    assert file.read_text() == content + LINE


@pytest.mark.parametrize(
    "line",
    [
        '{"event": "tri',
        '{"at": 1}',
        "[]",
        '{"event": "trial"}',
        '{"event": "finalists", "names": [[0, "../photos"]]}',
    ],
)
def test_corrupt_line_is_reported_by_number(file, line):
    file.write_text(f"{LINE}{line}\n{LINE}")
    with pytest.raises(UsageError, match="Line 2"):
        Journal(file)


def test_record_of_a_newer_format_asks_for_an_upgrade(file):
    file.write_text(json.dumps({"event": "end", "format_version": FORMAT_VERSION + 1}) + "\n")
    with pytest.raises(UsageError, match="upgrade evocell"):
        Journal(file)
