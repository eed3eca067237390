"""The behavior of local workers that Windows depends on."""

import os
import subprocess
import sys
from functools import partial
from unittest.mock import Mock

from evocell.execution.backend import WorkerSlot
from evocell.execution.local import LocalBackend, LocalWorker

CREATE_NEW_PROCESS_GROUP = 0x200


def test_windows_worker_starts_in_a_new_process_group(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(subprocess, "Popen", Mock())
    monkeypatch.setattr(
        subprocess, "CREATE_NEW_PROCESS_GROUP", CREATE_NEW_PROCESS_GROUP, raising=False
    )
    LocalWorker(tmp_path, {})
    assert subprocess.Popen.call_args.kwargs["creationflags"] == CREATE_NEW_PROCESS_GROUP


def test_stdin_of_a_job_is_the_null_device(tmp_path):
    worker = LocalBackend(tmp_path).start_worker(WorkerSlot("0", 0))
    try:
        worker.send(partial(os.fstat, 0))
        stdin_status = worker.receive().value
    finally:
        worker.stop()
    assert os.path.samestat(stdin_status, os.stat(os.devnull))  # noqa: PTH116
