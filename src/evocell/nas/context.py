"""The state that the stages of a planned search share."""

from dataclasses import dataclass

from evocell.core.progress import ProgressObserver
from evocell.core.time_budget import TimeBudget
from evocell.core.types import CostName
from evocell.execution.executor import Executor
from evocell.latency.cost_model import CostModel
from evocell.nas.constraints import Constraints
from evocell.nas.planning.plan import Plan
from evocell.storage.records import Record
from evocell.storage.run_directory import RunDirectory


@dataclass(kw_only=True)
class RunContext:
    """A run, and the resources of the process that works on it."""

    run: RunDirectory
    time_budget: TimeBudget
    executor: Executor
    observer: ProgressObserver

    def append_record(self, record: Record) -> None:
        """Stamp `record` with the run's elapsed time, and append it to the journal."""
        record.at = self.time_budget.total_elapsed_seconds
        self.run.journal.append(record)


@dataclass(kw_only=True)
class SearchContext(RunContext):
    """The context of a search from scratch. `cost_name` is traded against the score."""

    plan: Plan
    cost_model: CostModel
    constraints: Constraints
    cost_name: CostName
