import shutil
from pathlib import Path

import pytest

from evocell.storage.locking import lock_output_directory

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture
def unfinished_run(tmp_path):
    return shutil.copytree(FIXTURES / "stopped-run", tmp_path / "run")


def test_run_with_a_writer_is_running(run_cli, unfinished_run):
    with lock_output_directory(unfinished_run, resume_file="run.json"):
        _, stdout, _ = run_cli("show", "run")
        _, result, _ = run_cli("show", "run", "--json")
    assert result["status"] == "running"
    assert ", running\n" in stdout
    assert "evocell resume" not in stdout


def test_run_without_a_writer_is_stopped(run_cli, unfinished_run):
    assert run_cli("show", "run", "--json")[1]["status"] == "stopped"
    assert "evocell resume run" in run_cli("show", "run")[1]


def test_complete_run_is_finished(run_cli):
    assert run_cli("show", FIXTURES / "finished-run", "--json")[1]["status"] == "finished"
