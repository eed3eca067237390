"""Trials per minute, by the number of single-threaded workers.

    python -m benchmarks.workers.scaling [DATA] [--workers 1 2] [--trials 60]

Every worker count runs the same random trials. The time is from the plan to the last trial.
"""

import argparse
import os
import subprocess
import tempfile

import evocell
from benchmarks.common import EVOCELL_COMMAND, print_header, print_row
from evocell.storage.records import PlanRecord

SEARCH_OPTIONS = [
    "--strategy=random",
    "--max-macs=3M",
    "--set=trial_epochs=0.5",
    "--set=finalists=1",
    "--set=final_epochs=0.01",
    "--no-flip",
    "--quiet",
]


def run_search(data: str | None, worker_count: int, trial_count: int) -> evocell.Run:
    """Search `data`, or the packaged sample. Only the journal of the result remains readable."""
    data_arguments = [data] if data else []
    options = [*SEARCH_OPTIONS, f"--workers={worker_count}", f"--trials={trial_count}"]
    with tempfile.TemporaryDirectory() as run_directory:
        subprocess.check_output(
            [*EVOCELL_COMMAND, "search", *data_arguments, "--out", run_directory, *options],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )
        return evocell.show(run_directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--trials", type=int, default=60)
    arguments = parser.parse_args()

    rates = []
    print_header("Workers", "Trials per minute", "Speedup", "Utilization")
    for worker_count in arguments.workers:
        run = run_search(arguments.data, worker_count, arguments.trials)
        plan = run.journal.get_records(PlanRecord)[0]
        seconds = max(trial.at for trial in run.trials) - plan.at
        rates.append(60 * len(run.trials) / seconds)
        speedup = rates[-1] / rates[0]
        utilization = sum(trial.seconds for trial in run.trials) / worker_count / seconds
        print_row(worker_count, f"{rates[-1]:.1f}", f"{speedup:.2f}x", f"{utilization:.0%}")


if __name__ == "__main__":
    main()
