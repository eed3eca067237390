import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from evocell.storage.liveness import LIVENESS_FILE, has_live_writer
from evocell.storage.locking import lock_output_directory

fcntl = pytest.importorskip("fcntl")

WRITER_SCRIPT = """
import sys
from pathlib import Path
from evocell.storage.locking import lock_output_directory

with lock_output_directory(Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def test_killed_writer_is_not_live(tmp_path):
    command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert has_live_writer(tmp_path)
        writer.kill()
    assert not has_live_writer(tmp_path)


def test_writer_starts_while_a_reader_holds_its_lock(tmp_path):
    with (tmp_path / LIVENESS_FILE).open("wb") as stale_file:
        fcntl.flock(stale_file, fcntl.LOCK_SH)
        with lock_output_directory(tmp_path):
            assert has_live_writer(tmp_path)


def test_concurrent_readers_see_no_writer(tmp_path):
    (tmp_path / LIVENESS_FILE).touch()
    with ThreadPoolExecutor(4) as executor:
        assert not any(executor.map(has_live_writer, [tmp_path] * 500))


def test_writer_and_reader_leave_no_files(tmp_path):
    with lock_output_directory(tmp_path):
        pass
    assert not has_live_writer(tmp_path)
    assert list(tmp_path.iterdir()) == []
