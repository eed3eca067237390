"""The probe stage: the strategy proposes sub-networks, and one forward pass scores each."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from math import inf, log

import numpy as np

from evocell.core.errors import UsageError
from evocell.core.pareto import get_pareto_front
from evocell.core.types import Fidelity, Proposal, Trial
from evocell.data.fingerprints import Indices
from evocell.nas.loop import get_reproducible_max_pending, run_trials
from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.pretrained.evaluators import ProbeEvaluator
from evocell.nas.pretrained.priors import predict_frozen_log_error
from evocell.nas.pretrained.results import collect_probes, iterate_probes
from evocell.nas.pretrained.strategies import create_space_strategy
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.space import PRETRAINING_RESOLUTION
from evocell.spaces.pretrained.text import is_pretrained_text
from evocell.storage.records import PretrainedPlanRecord, TrialRecord, Truncation
from evocell.strategies.base import Strategy
from evocell.training.class_imbalance import sample_balanced_indices

# The resolutions of the baselines, in the order in which they are probed.
_BASELINE_RESOLUTIONS = (96, 128, 64, 160, 48)
# The fraction of the stage that baselines may take before the strategy proposes any network.
_BASELINE_FRACTION = 0.5
_SUFFICIENT_DEPTH_FRACTION = 0.7
# In log error: for each later resolution, each unit of log work, and a whole backbone's depth.
_RANK_PENALTY = 0.1
_WORK_PENALTY = 0.35
_DEPTH_REWARD = 2.0
# The ratio of the smallest bucket's upper cost to that of the cheapest network worth a probe.
_SMALLEST_BUCKET_COST_RANGE = 3
# Likewise for the largest bucket, if networks from scratch cover the cheapest ones.
_COST_RANGE = 30
# The surrogate's fit is cubic in its observations.
_MAX_TOLD_TRUNCATION_COUNT = 4


def sample_probe_indices(context: PretrainedContext, image_count: int) -> Indices:
    """Return a class-balanced sample of `image_count` training images."""
    return sample_balanced_indices(context.train_indices, context.data.dataset.labels, image_count)


def run_probe_stage(
    context: PretrainedContext, plan_record: PretrainedPlanRecord, max_count: int | None
) -> None:
    """Probe and journal sub-networks until the stage's time or `max_count` is used."""
    plan = plan_record.plan
    candidates = context.candidates
    space = candidates.pretrained
    journal = context.run.journal
    evaluator = ProbeEvaluator(context, sample_probe_indices(context, plan.probe_image_count))
    past_trials = [
        record.to_trial(space.from_text(record.arch))
        for record in journal.get_records(TrialRecord)
        if is_pretrained_text(record.arch)
    ]
    current_trials = [trial for trial in past_trials if trial.id >= plan_record.first_trial]
    earlier_trials = [trial for trial in past_trials if trial.id < plan_record.first_trial]

    min_cost = (
        plan.bucket_costs[0] / _COST_RANGE
        if candidates.includes_scratch
        else plan.bucket_costs[-1] / _SMALLEST_BUCKET_COST_RANGE
    )

    def is_allowed(arch: PretrainedArch) -> bool:
        return (
            candidates.estimate_work(arch) <= plan.max_probe_work
            and candidates.get_cost_value(arch) >= min_cost
            and candidates.is_feasible(arch)
        )

    baselines = _select_baselines(context, is_allowed, len(evaluator.indices), plan.probe_seconds)
    if max_count:
        baselines = baselines[: max(2, round(_BASELINE_FRACTION * max_count))]
    strategy = _TruncationSharing(
        create_space_strategy(context, space, starts=baselines, is_allowed=is_allowed), context
    )
    for trial in earlier_trials:
        strategy.tell(trial)

    slot_count = context.executor.slot_count
    used_seconds = sum(trial.seconds for trial in current_trials) / slot_count
    deadline = context.time_budget.remaining_seconds - plan.probe_seconds + used_seconds

    def should_start(started_count: int) -> bool:
        if started_count >= (inf if max_count is None else max_count):
            return False
        if not context.speed.is_timed or not (started_count or past_trials):
            return True
        return context.time_budget.remaining_seconds > max(deadline, 0)

    context.observer.start_stage("Probing sub-networks")
    max_pending = get_reproducible_max_pending(context.executor)
    for trial in run_trials(
        strategy,
        evaluator,
        fidelity=Fidelity(len(evaluator.indices)),
        get_cost=candidates.estimate_cost,
        should_start=should_start,
        executor=context.executor,
        max_pending=None if context.speed.is_timed else max_pending,
        past_trials=current_trials,
        first_id=plan_record.first_trial,
    ):
        job = evaluator.jobs.pop(trial.arch)
        if isinstance(job.error, UsageError):
            raise job.error
        record = TrialRecord.from_trial(trial, space.to_text(trial.arch))
        if job.result and not trial.error:
            record.expected_score = round(job.result.expected_score, 5)
            record.truncations = [
                Truncation(
                    depth=depth,
                    valid_score=round(scores.score, 5),
                    expected_score=round(scores.expected_score, 5),
                )
                for depth, scores in sorted(job.result.scores_by_depth.items())
            ]
        context.append_record(record)
        candidates.prefetch(_iterate_front_archs(context))
    evaluator.close()


def _iterate_front_archs(context: PretrainedContext) -> Iterator[PretrainedArch]:
    """Yield the Pareto front of the probes, best first. These are the likeliest finalists."""
    candidates = context.candidates
    trials = [
        Trial(
            probe.trial_id, probe.arch, candidates.estimate_cost(probe.arch), probe.expected_score
        )
        for probe in collect_probes(context).values()
        if candidates.is_feasible(probe.arch)
    ]
    yield from (trial.arch for trial in reversed(get_pareto_front(trials, context.settings.cost)))


def _select_baselines(
    context: PretrainedContext,
    is_allowed: Callable[[PretrainedArch], bool],
    image_count: int,
    stage_seconds: float,
) -> list[PretrainedArch]:
    """Return unedited networks that are as deep as allowed, for their truncations to be scored."""
    if context.settings.start == "cold":
        return []
    deepest: dict[Hashable, PretrainedArch] = {
        (arch.layout, arch.size): arch
        for arch in context.candidates.unedited_archs
        if is_allowed(arch)
    }

    def get_priority(arch: PretrainedArch, rank: int) -> float:
        """Prefer good and fast backbones, little truncation, and the first resolutions."""
        whole = context.candidates.pretrained.list_whole_networks(arch.layout)[0]
        whole = replace(whole, size=(PRETRAINING_RESOLUTION, PRETRAINING_RESOLUTION))
        return (
            predict_frozen_log_error(whole)
            + _WORK_PENALTY * log(context.candidates.estimate_work(whole))
            + _RANK_PENALTY * rank
            - _DEPTH_REWARD * min(arch.depth_fraction, _SUFFICIENT_DEPTH_FRACTION)
        )

    priorities: dict[PretrainedArch, float] = {}
    for layout in context.candidates.pretrained.layouts:
        archs = [arch for arch in deepest.values() if arch.layout == layout]
        for rank, side in enumerate(_BASELINE_RESOLUTIONS if archs else ()):
            nearest = min(archs, key=lambda arch: abs(log(arch.resolution / side)))
            priorities.setdefault(nearest, get_priority(nearest, rank))
    ranked = sorted(priorities, key=priorities.__getitem__)
    speed = context.speed
    seconds = np.cumsum([speed.predict_inference(arch) for arch in ranked]) * image_count
    speedup = context.executor.slot_count / speed.contention_factor
    count = int(np.searchsorted(seconds, _BASELINE_FRACTION * stage_seconds * speedup))
    return ranked[: max(2, count)]


class _TruncationSharing:
    """Tells `strategy` the smooth score of each journaled trial, and of its best truncations."""

    def __init__(self, strategy: Strategy[PretrainedArch], context: PretrainedContext) -> None:
        self._strategy = strategy
        self._context = context
        self._told_archs: set[PretrainedArch] = set()

    def ask(self) -> Proposal[PretrainedArch] | None:
        return self._strategy.ask()

    def tell(self, trial: Trial[PretrainedArch]) -> None:
        context = self._context
        records = context.run.journal.get_records(TrialRecord)
        record = next(record for record in reversed(records) if record.id == trial.id)
        trials = [
            replace(
                trial,
                arch=probe.arch,
                cost=context.candidates.estimate_cost(probe.arch),
                valid_score=probe.expected_score,
            )
            for probe in iterate_probes(record, trial.arch)
        ]
        own_trial = trials.pop() if trials else trial
        front = get_pareto_front(trials, context.settings.cost)[::-1]
        step = 1 + len(front) // (_MAX_TOLD_TRUNCATION_COUNT + 1)
        for truncated in front[::step]:
            if truncated.arch not in self._told_archs:
                self._told_archs.add(truncated.arch)
                self._strategy.tell(truncated)
        self._told_archs.add(trial.arch)
        self._strategy.tell(own_trial)
