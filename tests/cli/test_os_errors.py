import errno
import os
from unittest.mock import Mock

import pytest

import evocell


def make_error(number, *file_name):
    return OSError(number, os.strerror(number), *file_name)


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_line"),
    [
        (make_error(errno.EACCES, "a"), 2, "Permission denied for a; change its permissions."),
        (make_error(errno.EACCES), 2, "Permission denied; change its permissions."),
        (make_error(errno.EISDIR, b"a"), 2, "Is a directory for a; pass a file."),
        (make_error(errno.ENOSPC), 1, "No space left on device; free some space."),
        (OSError(errno.ENOSPC, "Disk full; resume run."), 1, "Disk full; resume run."),
        (OSError("first\nsecond"), 1, "first second."),
    ],
)
def test_os_error_is_one_line(run_cli, monkeypatch, error, expected_status, expected_line):
    monkeypatch.setattr(evocell, "show", Mock(side_effect=error))
    status, _, stderr = run_cli("show", "run")
    assert stderr == f"{expected_line}\n"
    assert status == expected_status


def test_error_on_a_temporary_file_names_its_directory(run_cli, monkeypatch, tmp_path):
    error = make_error(errno.EROFS, ".a.csv.7.partial")
    monkeypatch.setattr(evocell, "show", Mock(side_effect=error))
    assert f" for {tmp_path}; " in run_cli("show", "run")[2]
