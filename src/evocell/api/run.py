"""`Run`: the result of a search."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from evocell.core.types import PathLike
from evocell.inference.model import Model
from evocell.storage.liveness import has_live_writer
from evocell.storage.records import EndRecord, TrialRecord
from evocell.storage.run_directory import REPORT_FILE, RunDirectory


class Run:
    """A snapshot of a search's directory. The search may be running, stopped or finished.

    In a notebook, it displays its Pareto front as a table and a chart.

    Attributes:
        path: The run directory.
        trials: The completed trials, by ID, with the fields of the journal's `trial` events.
        seconds: The search's total wall-clock time, or None if it has not finished.
        status: "finished"; "running" while a process works on the search; or "stopped" if that
            process was interrupted, was killed or failed.
        report_file: The path of `report.html`.
    """

    def __init__(self, path: PathLike) -> None:
        # Checked before the journal is read, so that a search that ends meanwhile is not "stopped".
        was_running = has_live_writer(Path(path).expanduser())
        self._directory = RunDirectory(path)
        self.path = self._directory.path
        self.metadata = self._directory.metadata
        self.journal = self._directory.journal
        self.report_file = self.path / REPORT_FILE
        self.trials = sorted(self.journal.get_records(TrialRecord), key=lambda trial: trial.id)
        end = self.journal.get_current_record(EndRecord)
        self.seconds = end.seconds if end else None
        self.status: Literal["running", "stopped", "finished"]
        if end:
            self.status = "finished"
        else:
            self.status = "running" if was_running else "stopped"

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, trials={len(self.trials)}, front={len(self.front)})"

    @property
    def finished(self) -> bool:
        """Whether the search has completed its latest budget."""
        return self.seconds is not None

    @cached_property
    def front(self) -> list[Model]:
        """The Pareto front: cheapest first, each with a higher validation score than the last."""
        directory = self._directory
        return [Model(directory.get_model_directory(final.name)) for final in directory.get_front()]

    @property
    def best(self) -> Model:
        """The model with the highest validation score. Raises `UsageError` if there is none."""
        return self.front[-1] if self.front else Model(self._directory.get_best_model_directory())

    def records(self) -> list[dict[str, Any]]:
        """Return one dictionary for each trial, as `pandas.DataFrame` accepts them."""
        return [
            trial.model_dump(exclude={"event", "at", "format_version"}) for trial in self.trials
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints: the run's state, trials and Pareto front."""
        return {
            "path": str(self.path),
            "status": self.status,
            "finished": self.finished,
            "seconds": self.seconds,
            "metric": self.metadata.metric,
            "trials": self.records(),
            "front": [model.to_dict() for model in self.front],
        }

    def write_report(self) -> Path:
        """Write `report.html` and return its path."""
        from evocell.reporting.page import render_page, write_page  # Slow to import.

        return write_page(self.report_file, render_page(self))

    def _repr_html_(self) -> str:
        from evocell.reporting.page import render_front

        return render_front(self)


class Stopped(KeyboardInterrupt):
    """Raised when a search is interrupted by Ctrl-C.

    Attributes:
        run: The run so far, which `resume` accepts.
    """

    def __init__(self, run: Run) -> None:
        super().__init__(f"{run.path} keeps the completed work; call resume to continue")
        self.run = run
