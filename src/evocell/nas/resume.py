"""The state machine that decides where a search continues. A new search is an unplanned run."""

from dataclasses import dataclass
from enum import Enum, auto

from evocell.core.time_budget import TimeBudget
from evocell.nas.checkpoint_store import CheckpointStore
from evocell.settings.schema import SearchSettings
from evocell.storage.journal import Journal
from evocell.storage.records import BudgetRecord, DeadlineRecord, EndRecord, FinalistsRecord
from evocell.storage.run_directory import RunDirectory

DEFAULT_SEARCH_SECONDS = 600.0
# A run that is past its deadline still needs a positive time limit.
_MIN_REMAINING_SECONDS = 1e-3


class RunStage(Enum):
    """How far a run has come under its latest plan, according to its journal."""

    UNPLANNED = auto()
    TRIALS = auto()
    FINAL_TRAINING = auto()
    FINISHED = auto()


class NewBudget(Enum):
    """What the caller added."""

    NONE = auto()
    TIME = auto()
    # With or without time.
    TRIALS = auto()


class Action(Enum):
    """What the search does next."""

    # Make the first plan, for what is left of the original budget.
    START = auto()
    # Follow the stored plan, for what is left of its budget.
    CONTINUE = auto()
    # Finish training the stored finalists by a new deadline.
    EXTEND_DEADLINE = auto()
    # Make a plan for the new budget, building on any trials and models so far.
    REPLAN = auto()
    # Only clean up and write the report.
    REPORT = auto()


_TRANSITIONS = {
    (RunStage.UNPLANNED, NewBudget.NONE): Action.START,
    (RunStage.UNPLANNED, NewBudget.TIME): Action.REPLAN,
    (RunStage.UNPLANNED, NewBudget.TRIALS): Action.REPLAN,
    (RunStage.TRIALS, NewBudget.NONE): Action.CONTINUE,
    (RunStage.TRIALS, NewBudget.TIME): Action.REPLAN,
    (RunStage.TRIALS, NewBudget.TRIALS): Action.REPLAN,
    (RunStage.FINAL_TRAINING, NewBudget.NONE): Action.CONTINUE,
    (RunStage.FINAL_TRAINING, NewBudget.TIME): Action.EXTEND_DEADLINE,
    (RunStage.FINAL_TRAINING, NewBudget.TRIALS): Action.REPLAN,
    (RunStage.FINISHED, NewBudget.NONE): Action.REPORT,
    (RunStage.FINISHED, NewBudget.TIME): Action.REPLAN,
    (RunStage.FINISHED, NewBudget.TRIALS): Action.REPLAN,
}


@dataclass(frozen=True, kw_only=True)
class Continuation:
    """Everything that follows from an `Action`.

    Attributes:
        action: The action.
        plan_record: The stored plan to follow, or None if a plan must be made.
        settings: The settings, with the trial budget that applies.
        time_budget: The time limit of this process.
    """

    action: Action
    plan_record: BudgetRecord | None
    settings: SearchSettings
    time_budget: TimeBudget

    @property
    def has_new_budget(self) -> bool:
        return self.action in (Action.EXTEND_DEADLINE, Action.REPLAN)


def get_run_stage(journal: Journal) -> RunStage:
    if journal.get_current_record(EndRecord):
        return RunStage.FINISHED
    if journal.get_current_record(FinalistsRecord):
        return RunStage.FINAL_TRAINING
    return RunStage.TRIALS if journal.get_current_record(BudgetRecord) else RunStage.UNPLANNED


def select_action(journal: Journal, *, adds_time: bool, adds_trials: bool) -> Action:
    """Return the action for the run of `journal`, given the budget that the caller adds."""
    if adds_trials:
        new_budget = NewBudget.TRIALS
    else:
        new_budget = NewBudget.TIME if adds_time else NewBudget.NONE
    return _TRANSITIONS[get_run_stage(journal), new_budget]


def create_continuation(
    run: RunDirectory, action: Action, settings: SearchSettings, start_time: float
) -> Continuation:
    """Derive the plan, settings and time limit of `action`.

    Args:
        run: The run to continue.
        action: Any action but `REPORT`.
        settings: The run's settings, with any new budget in place of the original one.
        start_time: The value of `time.monotonic` when the command started.
    """
    time_budget = _create_time_budget(run, action, settings, start_time)
    follows_stored_plan = action in (Action.CONTINUE, Action.EXTEND_DEADLINE)
    plan_record = run.journal.get_current_record(BudgetRecord) if follows_stored_plan else None
    if plan_record:
        settings = settings.model_copy(update={"trials": plan_record.trials})
    is_later_budget = plan_record.first_trial > 0 if plan_record else action is Action.REPLAN
    if settings.trials and is_later_budget:
        # Added trials continue past the last generation.
        settings = settings.model_copy(update={"generations": None})
    return Continuation(
        action=action, plan_record=plan_record, settings=settings, time_budget=time_budget
    )


def _create_time_budget(
    run: RunDirectory, action: Action, settings: SearchSettings, start_time: float
) -> TimeBudget:
    journal = run.journal
    elapsed_seconds = max(journal.elapsed_seconds, CheckpointStore(run).read_elapsed_seconds())
    seconds = settings.time or (None if settings.trials else DEFAULT_SEARCH_SECONDS)
    if action in (Action.START, Action.CONTINUE):
        record = journal.get_current_record(DeadlineRecord) or journal.get_current_record(
            BudgetRecord
        )
        deadline = record.deadline if record else seconds
        if deadline is None:
            seconds = None
        else:
            seconds = max(deadline - elapsed_seconds, _MIN_REMAINING_SECONDS)
    return TimeBudget(seconds, start_time=start_time, offset_seconds=elapsed_seconds)
