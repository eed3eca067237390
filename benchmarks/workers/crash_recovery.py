"""Kill a search at random times, resume it each time, and compare it with an uninterrupted one.

    python -m benchmarks.workers.crash_recovery [DATA] [--kills 50] [--seed 0] [--pretrained]

Each SIGKILL is sent after a random delay from the start of one of the stages. It requires Unix.
"""

import argparse
import hashlib
import random
import subprocess
import tempfile
import time
from collections import Counter
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

import evocell
from benchmarks.common import EVOCELL_COMMAND
from evocell.exporters.weights import load_network
from evocell.storage.journal import JOURNAL_FILE
from evocell.storage.model_directory import WEIGHTS_FILE
from evocell.storage.run_directory import CHECKPOINT_DIRECTORY, MODELS_DIRECTORY
from evocell.storage.run_metadata import RUN_METADATA_FILE


class Stage(NamedTuple):
    """A stage of a search. It has started once a file that matches `file_pattern` is written."""

    name: str
    file_pattern: str
    max_delay_seconds: float


class RunState(NamedTuple):
    """A run's journal without its timings, and the hash of each model on its Pareto front."""

    records: list[dict[str, Any]]
    weight_hashes: dict[str, str]


STAGES = [
    Stage("loading", RUN_METADATA_FILE, 4.0),
    Stage("trials", JOURNAL_FILE, 1.5),
    Stage("final training", f"{CHECKPOINT_DIRECTORY}/*", 0.3),
    Stage("export", f"{MODELS_DIRECTORY}/*", 0.1),
]
SEARCH_OPTIONS = [
    "--trials=12",
    "--max-macs=300k",
    "--set=trial_epochs=0.5",
    "--set=final_epochs=8",
]
PRETRAINED_OPTIONS = [
    "--backbone=mobilenetv3_small_050",
    "--max-macs=2M",
    "--trials=8",
    "--set=trial_epochs=0.05",
    "--set=final_epochs=0.5",
]
POLL_INTERVAL_SECONDS = 0.005
WORKER_EXIT_TIMEOUT_SECONDS = 0.5


def start_search(run_directory: Path, data: str | None) -> psutil.Popen:
    """Resume `run_directory` if it exists; otherwise search `data`, or the packaged sample."""
    if run_directory.exists():
        command = ["resume", str(run_directory)]
    else:
        data_arguments = [data] if data else []
        command = ["search", *data_arguments, "--out", str(run_directory), *SEARCH_OPTIONS]
    return psutil.Popen(
        [*EVOCELL_COMMAND, *command, "--workers=1", "--quiet"], stdout=subprocess.DEVNULL
    )


def finish_search(run_directory: Path, data: str | None) -> RunState:
    exit_status = start_search(run_directory, data).wait()
    assert exit_status == 0, f"the search exited with status {exit_status}"
    return read_state(run_directory)


def list_file_versions(directory: Path, pattern: str) -> set[tuple[Path, int]]:
    """Return the path and modification time of each match; nothing if one is being deleted."""
    try:
        return {(file, file.stat().st_mtime_ns) for file in directory.glob(pattern)}
    except FileNotFoundError:
        return set()


def kill_during_stage(
    stage: Stage, run_directory: Path, *, data: str | None, rng: random.Random
) -> bool:
    """Start or resume the search and kill it during `stage`; return False if it finished first."""
    # A resumed run starts loading at once, so an existing `run.json` marks that stage too.
    old_versions = (
        set() if stage.name == "loading" else list_file_versions(run_directory, stage.file_pattern)
    )
    process = start_search(run_directory, data)
    while process.poll() is None:
        if list_file_versions(run_directory, stage.file_pattern) - old_versions:
            break
        time.sleep(POLL_INTERVAL_SECONDS)
    time.sleep(rng.uniform(0, stage.max_delay_seconds))
    if process.poll() is not None:
        assert process.returncode == 0, f"the search exited with status {process.returncode}"
        return False

    workers = process.children()
    process.kill()
    process.wait()
    _, remaining_workers = psutil.wait_procs(workers, WORKER_EXIT_TIMEOUT_SECONDS)
    for worker in remaining_workers:
        assert worker.status() == psutil.STATUS_ZOMBIE, f"worker {worker.pid} outlived the search"
    return True


def read_state(run_directory: Path) -> RunState:
    """Return the state of the run, after checking that each model on its front loads and runs."""
    run = evocell.show(run_directory)
    weight_hashes = {}
    for model in run.front:
        load_network(model)
        model.predict(np.zeros((8, 8), np.uint8))
        weights = (model.path / WEIGHTS_FILE).read_bytes()
        weight_hashes[model.path.name] = hashlib.sha256(weights).hexdigest()
    records = [record.model_dump(exclude={"at", "seconds"}) for record in run.journal.records]
    return RunState(records, weight_hashes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pretrained", action="store_true", help="search with a backbone too")
    arguments = parser.parse_args()
    if arguments.pretrained:
        SEARCH_OPTIONS.extend(PRETRAINED_OPTIONS)

    data = arguments.data
    rng = random.Random(arguments.seed)
    kill_counts = Counter[str]()
    with tempfile.TemporaryDirectory() as temporary_directory:
        expected = finish_search(Path(temporary_directory, "uninterrupted"), data)
        for run_number in count(1):
            run_directory = Path(temporary_directory, str(run_number))
            record_count = 0
            for stage in (stage for stage in STAGES for _ in range(rng.randint(2, 4))):
                if kill_counts.total() == arguments.kills:
                    break
                if not kill_during_stage(stage, run_directory, data=data, rng=rng):
                    break
                kill_counts[stage.name] += 1
                records = read_state(run_directory).records
                assert len(records) >= record_count, "a journal record was lost"
                record_count = len(records)
                for record, expected_record in zip(
                    records, expected.records[:record_count], strict=True
                ):
                    assert record == expected_record, f"{record} should be {expected_record}"

            state = finish_search(run_directory, data)
            assert state == expected, f"run {run_number} differs from the uninterrupted run"
            print(
                f"Run {run_number} equals the uninterrupted run. Kills so far: {dict(kill_counts)}",
                flush=True,
            )
            if kill_counts.total() == arguments.kills:
                return


if __name__ == "__main__":
    main()
