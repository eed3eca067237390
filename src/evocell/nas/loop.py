"""The ask-and-tell search loop, shared by every space, strategy, evaluator and executor."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from evocell.core.types import Cost, Fidelity, Trial
from evocell.execution.executor import Executor, InlineExecutor, Job
from evocell.nas.evaluator import Evaluator
from evocell.strategies.base import Strategy

# Results told in proposal order keep the workers busy only if this many each may be pending.
_PENDING_TRIALS_PER_WORKER = 3


def get_reproducible_max_pending(executor: Executor) -> int:
    """Return a `max_pending` for `run_trials` that keeps the workers of `executor` busy."""
    return _PENDING_TRIALS_PER_WORKER * executor.slot_count if executor.slot_count > 1 else 1


def run_trials[Arch: Hashable](
    strategy: Strategy[Arch],
    evaluator: Evaluator[Arch],
    *,
    fidelity: Fidelity,
    get_cost: Callable[[Arch], Cost],
    should_start: Callable[[int], bool],
    executor: Executor | None = None,
    max_pending: float | None = None,
    past_trials: Iterable[Trial[Arch]] = (),
    first_id: int = 0,
) -> Iterator[Trial[Arch]]:
    """Start a trial in each free slot of the executor, and yield the trials as they complete.

    A trial is pending from the strategy's `ask` until the corresponding `tell`.

    Args:
        strategy: Proposes architectures and receives their results.
        evaluator: Creates the job that scores an architecture.
        fidelity: The training budget for proposals that specify none.
        get_cost: Returns the cost to record for an architecture.
        should_start: Given the number of trials so far, including pending and past ones, returns
            whether to start another.
        executor: Runs the jobs. The default runs them in this process.
        max_pending: With None, each result is told as soon as it completes. Otherwise results are
            told in proposal order, and only when this many trials are pending or the strategy
            cannot propose without one. The trials are then independent of the completion order.
        past_trials: Completed trials of an interrupted search; they are not run or yielded again.
            With `max_pending`, they are replayed as the strategy proposes them again, which
            restores the strategy's state exactly. Without it, they are all told first.
        first_id: The id of the search's first trial.
    """
    executor = executor or InlineExecutor()
    tracker = _TrialTracker(
        strategy, past_trials=past_trials, is_ordered=max_pending is not None, first_id=first_id
    )
    running_trials: dict[Job[Any], Trial[Arch]] = {}
    while True:
        is_at_pending_limit = len(tracker.pending_ids) == max_pending
        has_capacity = len(running_trials) < executor.slot_count and not is_at_pending_limit
        should_ask = has_capacity and (
            bool(tracker.trials_to_replay) or should_start(tracker.trial_count)
        )
        if should_ask and (proposal := strategy.ask()):
            trial_id = tracker.register_proposal(proposal.arch)
            if trial_id is not None:
                trial_fidelity = proposal.fidelity or fidelity
                job = evaluator.create_job(proposal.arch, trial_fidelity)
                running_trials[job] = Trial(
                    id=trial_id,
                    arch=proposal.arch,
                    cost=get_cost(proposal.arch),
                    valid_accuracy=None,
                    fidelity=trial_fidelity,
                    generation=proposal.generation,
                )
                executor.submit(job)
            continue

        # If `should_ask` is true here, the strategy had no proposal and may need a result first.
        should_tell = should_ask or is_at_pending_limit or not running_trials
        if should_tell and tracker.tell_next_result():
            continue
        if not running_trials:
            return

        job = executor.wait()
        trial = complete_trial(running_trials.pop(job), job)
        yield trial
        tracker.add_result(trial)


def complete_trial[Arch: Hashable](trial: Trial[Arch], job: Job[Any]) -> Trial[Arch]:
    """Return a copy of `trial` with the scores, error and duration of the completed `job`.

    A score that is NaN or outside [0, 1] fails the trial.
    """
    accuracy, score = job.result[:2] if job.result else (None, None)
    error = str(job.error) if job.error else None
    if score is not None and not 0 <= score <= 1:
        error = f"ValueError: the evaluator returned score={score}, expected a value from 0 to 1"
        accuracy = None
        score = None
    return replace(
        trial, valid_accuracy=accuracy, valid_score=score, error=error, seconds=job.elapsed_seconds
    )


class _TrialTracker[Arch: Hashable]:
    """Assigns trial ids and tells results to the strategy, in proposal order if `is_ordered`.

    Attributes:
        pending_ids: Ids of the trials that were proposed but not yet told, in proposal order.
        trials_to_replay: Past trials that were neither proposed again nor told, by id.
    """

    def __init__(
        self,
        strategy: Strategy[Arch],
        *,
        past_trials: Iterable[Trial[Arch]],
        is_ordered: bool,
        first_id: int,
    ) -> None:
        self.pending_ids = deque[int]()
        self.trials_to_replay = {trial.id: trial for trial in past_trials}
        self._strategy = strategy
        self._is_ordered = is_ordered
        self._past_archs = {trial.arch for trial in self.trials_to_replay.values()}
        self._buffered_results: dict[int, Trial[Arch]] = {}
        self._told_ids: set[int] = set()
        self._free_ids = (
            trial_id for trial_id in count(first_id) if trial_id not in self._told_ids
        )
        if not is_ordered:
            self._flush_past_trials()

    @property
    def trial_count(self) -> int:
        """The number of told, pending and past trials."""
        return len(self._told_ids) + len(self.pending_ids) + len(self.trials_to_replay)

    def register_proposal(self, arch: Arch) -> int | None:
        """Return the id of a new pending trial for `arch`, or None if a past trial evaluated it."""
        trial_id = next(self._free_ids)
        past_trial = self.trials_to_replay.get(trial_id)
        if past_trial is not None and past_trial.arch == arch:
            self._buffered_results[trial_id] = self.trials_to_replay.pop(trial_id)
            self.pending_ids.append(trial_id)
            return None
        if past_trial is not None or arch in self._past_archs:
            # The proposals have diverged from the interrupted search, for example because the
            # worker count or the machine differs, so exact replay is impossible.
            self._flush_past_trials()
            if arch in self._past_archs:
                return None
            trial_id = next(self._free_ids)
        self.pending_ids.append(trial_id)
        return trial_id

    def add_result(self, trial: Trial[Arch]) -> None:
        """Buffer the completed `trial` in ordered mode; otherwise tell it immediately."""
        if self._is_ordered:
            self._buffered_results[trial.id] = trial
        else:
            self.pending_ids.remove(trial.id)
            self._tell_result(trial)

    def tell_next_result(self) -> bool:
        """Tell the oldest pending trial if it is complete, or the past trials if none is pending.

        Returns:
            Whether any trial was told.
        """
        if self.pending_ids and self.pending_ids[0] in self._buffered_results:
            self._tell_result(self._buffered_results.pop(self.pending_ids.popleft()))
            return True
        if self.trials_to_replay and not self.pending_ids:
            self._flush_past_trials()
            return True
        return False

    def _flush_past_trials(self) -> None:
        """Tell every remaining past trial in id order, which ends the replay."""
        for trial_id in sorted(self.trials_to_replay):
            self._tell_result(self.trials_to_replay.pop(trial_id))

    def _tell_result(self, trial: Trial[Arch]) -> None:
        self._told_ids.add(trial.id)
        self._strategy.tell(trial)
