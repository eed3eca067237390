"""The second fidelity: short trainings of the most promising candidates in each cost bucket."""

from collections.abc import Hashable
from dataclasses import replace
from math import ceil, inf, log
from typing import Any

from evocell.core.types import Fidelity, Proposal, Trial
from evocell.execution.executor import as_completed
from evocell.nas.loop import complete_trial
from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.pretrained.evaluators import ShortTrainingEvaluator
from evocell.nas.pretrained.predictions import (
    depends_on_last_layers,
    extrapolate_log_error,
    predict_tuned_log_errors,
)
from evocell.nas.pretrained.results import (
    Probe,
    collect_probes,
    collect_short_trainings,
    get_bucket,
    get_weights_key,
)
from evocell.nas.pretrained.strategies import create_space_strategy, get_next_trial_id
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.storage.plan import PretrainedPlan
from evocell.storage.records import EvaluationRecord, PromotionRecord, TrialRecord

# The first round's results correct the predictions from which the second round is chosen.
_ROUND_COUNT = 2
# A final training is about this many times as long as a short one.
FINAL_TIME_RATIO = 8.0
# Networks from scratch start in this many of the cheapest buckets.
_INITIAL_SCRATCH_BUCKET_COUNT = 2
# They advance to larger buckets if their log error is within this of the best pretrained one's.
_SCRATCH_TOLERANCE = 0.05
# In log error. Similar networks have similar errors, so trying another tells more.
_SAME_BACKBONE_PENALTY = 0.2
_SAME_SIZE_PENALTY = 0.1
# The increase in log error that a unit of log cost is equivalent to, below the largest bucket.
_COST_PENALTY = 0.08
# The largest bucket's final training is long, so a network gains from its size more than a short
# training shows. This is the decrease in log error for each unit of log work.
_WORK_REWARD = 0.15
_BRIEF_WORK_REWARD = 0.08
# Likewise for its parameters, up to this count: a narrow network soon stops improving.
_CAPACITY_REWARD = 0.25
_SUFFICIENT_PARAMETER_COUNT = 500_000
# Only the parameters within this depth count. The wide last layers are frozen or barely change.
_CAPACITY_DEPTH_FRACTION = 0.68
# A shallow truncation gains less. This is the log error for each fraction of a backbone it lacks.
_SHALLOWNESS_PENALTY = 0.8
_SUFFICIENT_DEPTH_FRACTION = 0.65
_MAX_VALID_IMAGE_COUNT = 750
# If the images need a backbone's last layers, a training on fewer ranks worse than a probe.
_MIN_INFORMATIVE_IMAGE_COUNT = 1_500
# One worker takes about this multiple of the nominal time per image.
_WORKER_SLOWDOWN = 2.0
# From scratch, a network needs several times the images that a pretrained one does.
SCRATCH_WORK_FRACTION = 0.3


def count_reserved_trials(context: PretrainedContext, trial_count: int) -> int:
    """Return how many of the user's `trial_count` trials are for networks from scratch."""
    return trial_count // 4 if context.candidates.includes_scratch else 0


def compute_size_loss(
    context: PretrainedContext, arch: Hashable, bucket: int, *, is_brief: bool = False
) -> float:
    """Return what to add to the log error of `arch`, to rank it within `bucket`.

    With `is_brief`, the final training is itself short.
    """
    candidates = context.candidates
    if bucket > 0:
        return _COST_PENALTY * log(candidates.get_cost_value(arch))
    depth_fraction = arch.depth_fraction if isinstance(arch, PretrainedArch) else 1
    loss = _SHALLOWNESS_PENALTY * max(0, _SUFFICIENT_DEPTH_FRACTION - depth_fraction)
    log_work = log(candidates.estimate_work(arch))
    if is_brief:
        return loss - _BRIEF_WORK_REWARD * log_work
    return loss - _WORK_REWARD * log_work - _CAPACITY_REWARD * log(_count_capacity(context, arch))


def _count_capacity(context: PretrainedContext, arch: Hashable) -> float:
    """Return the number of parameters of `arch` from which a long training gains."""
    if isinstance(arch, PretrainedArch):
        max_depth = ceil(_CAPACITY_DEPTH_FRACTION * arch.layout.layer_count)
        arch = arch.truncate(min(arch.depth, max_depth))
    parameter_count = context.candidates.count_operations(arch).parameter_count
    return min(parameter_count, _SUFFICIENT_PARAMETER_COUNT)


def is_scratch_competitive(
    bucket: int, scratch_errors: dict[int, float], pretrained_errors: dict[int, float]
) -> bool:
    """Return whether to try a network from scratch in `bucket`, given the log errors by bucket.

    The nearest bucket at or below its cost in which one has been tried decides.
    """
    nearest = min((tried for tried in scratch_errors if tried >= bucket), default=None)
    if nearest is None:
        return False
    rival_errors = [error for other, error in pretrained_errors.items() if other >= nearest]
    if not rival_errors and pretrained_errors:
        rival_errors = [pretrained_errors[max(pretrained_errors)]]
    # For a second one in the same bucket, the first must have been the best.
    tolerance = _SCRATCH_TOLERANCE if nearest > bucket else 0.0
    return scratch_errors[nearest] <= min(rival_errors, default=inf) + tolerance


class Contest:
    """Runs the short trainings that `plan` has time for, and that the journal lacks.

    A pretrained contender is the promotion of a probe. One from scratch is a trial of its own.
    """

    def __init__(
        self, context: PretrainedContext, plan: PretrainedPlan, trial_count: int | None
    ) -> None:
        self._context = context
        self._plan = plan
        self._max_scratch_count = count_reserved_trials(context, trial_count or 10**9)
        valid_count = min(plan.valid_image_count, _MAX_VALID_IMAGE_COUNT)
        self._evaluator = ShortTrainingEvaluator(
            context, context.data.sample_valid_indices(valid_count)
        )
        self._probes = [
            probe
            for probe in collect_probes(context).values()
            if context.candidates.estimate_work(probe.arch) <= plan.max_tuning_work
        ]

    def run(self) -> None:
        """Run the rounds. Each depends only on earlier ones, so a resume selects the same."""
        finished: dict[Hashable, EvaluationRecord] = {}
        for round_number in range(1, _ROUND_COUNT + 1):
            contenders: dict[Hashable, int | None] = {}
            log_errors = predict_tuned_log_errors(self._context, self._probes, finished)
            for bucket, planned_count in enumerate(self._list_contender_counts()):
                tried_archs = [arch for arch in finished if self._get_bucket(arch) == bucket]
                count = ceil(planned_count * round_number / _ROUND_COUNT) - len(tried_archs)
                if count > 0 and self._should_try_scratch(bucket, round_number, finished):
                    scratch_count = sum(trial_id is None for trial_id in contenders.values())
                    if arch := self._propose_scratch(bucket, finished, scratch_count):
                        contenders[arch] = None
                        count -= 1
                for probe in self._select_probes(bucket, count, log_errors, tried_archs):
                    contenders[probe.arch] = probe.trial_id
            records = collect_short_trainings(self._context)
            self._train({arch: contenders[arch] for arch in contenders if arch not in records})
            finished = {
                arch: record
                for arch, record in collect_short_trainings(self._context).items()
                if arch in contenders or arch in finished
            }

    def _list_contender_counts(self) -> list[int]:
        """Return the plan's counts, without the largest bucket's if its probes should decide."""
        context, plan = self._context, self._plan
        image_count = plan.contender_seconds[0] / plan.max_tuning_work / _WORKER_SLOWDOWN
        if (
            image_count < _MIN_INFORMATIVE_IMAGE_COUNT
            and not (context.settings.trial_epochs or context.speed.plans_for_gpu)
            and any(self._get_bucket(probe.arch) == 0 for probe in self._probes)
            and depends_on_last_layers(collect_probes(context).values())
        ):
            return [0, *plan.contender_counts[1:]]
        return plan.contender_counts

    def _get_bucket(self, arch: Hashable) -> int:
        return get_bucket(self._context, self._plan, arch)

    def _select_probes(
        self, bucket: int, count: int, log_errors: list[float], tried_archs: list[Hashable]
    ) -> list[Probe]:
        """Return the `count` most promising and diverse probes in `bucket` that are untried."""
        candidates = self._context.candidates
        losses = {
            probe: log_error + compute_size_loss(self._context, probe.arch, bucket)
            for probe, log_error in zip(self._probes, log_errors, strict=True)
            if self._get_bucket(probe.arch) == bucket and probe.arch not in tried_archs
        }
        compared_archs = [arch for arch in tried_archs if isinstance(arch, PretrainedArch)]

        def get_loss(probe: Probe) -> float:
            return losses[probe] + sum(
                _SAME_BACKBONE_PENALTY * (other.layout == probe.arch.layout)
                + _SAME_SIZE_PENALTY * (other.size == probe.arch.size)
                for other in compared_archs
            )

        selected: list[Probe] = []
        while losses and len(selected) < count:
            probe = min(losses, key=get_loss)
            del losses[probe]
            if candidates.is_feasible(probe.arch) and candidates.verify_feasible(probe.arch):
                selected.append(probe)
                compared_archs.append(probe.arch)
        return selected

    def _should_try_scratch(
        self, bucket: int, round_number: int, finished: dict[Hashable, EvaluationRecord]
    ) -> bool:
        """Start in the cheapest buckets, and continue where those results are competitive."""
        if not any(self._get_bucket(probe.arch) == bucket for probe in self._probes):
            return True
        pretrained_errors = self._get_best_log_errors(finished, is_pretrained=True)
        scratch_errors = self._get_best_log_errors(finished, is_pretrained=False)
        if round_number == 1:
            is_cheap = bucket >= len(self._plan.bucket_costs) - _INITIAL_SCRATCH_BUCKET_COUNT
            return is_cheap and bucket not in scratch_errors
        return is_scratch_competitive(bucket, scratch_errors, pretrained_errors)

    def _get_best_log_errors(
        self, finished: dict[Hashable, EvaluationRecord], *, is_pretrained: bool
    ) -> dict[int, float]:
        """Return the lowest predicted final log error of one space, by bucket."""
        log_errors: dict[int, float] = {}
        for arch, record in finished.items():
            if isinstance(arch, PretrainedArch) == is_pretrained:
                bucket = self._get_bucket(arch)
                error = extrapolate_log_error(arch, record.expected_score or 0, FINAL_TIME_RATIO)
                log_errors[bucket] = min(error, log_errors.get(bucket, inf))
        return log_errors

    def _propose_scratch(
        self, bucket: int, finished: dict[Hashable, EvaluationRecord], pending_count: int
    ) -> Hashable | None:
        """Ask the `hybrid` space's strategy for a network in `bucket`; first, for a baseline."""
        context = self._context
        candidates = context.candidates
        trials = [
            replace(record.to_trial(arch), valid_score=record.expected_score)
            for arch, record in finished.items()
            if isinstance(record, TrialRecord)
        ]
        if len(trials) + pending_count >= self._max_scratch_count:
            return None

        def is_allowed(arch: Hashable) -> bool:
            return (
                self._get_bucket(arch) == bucket
                and candidates.is_feasible(arch)
                and candidates.estimate_work(arch)
                <= self._plan.max_tuning_work * SCRATCH_WORK_FRACTION
            )

        families = candidates.scratch.get_baseline_families()[:2]
        starts = [arch for family in families for arch in list(filter(is_allowed, family))[-1:]]
        if not starts:
            return None
        strategy = create_space_strategy(
            context, candidates.scratch, starts=starts, is_allowed=is_allowed
        )
        for trial in trials:
            strategy.tell(trial)
        proposal: Proposal[Any] | None = strategy.ask()
        return proposal.arch if proposal and candidates.verify_feasible(proposal.arch) else None

    def _train(self, contenders: dict[Hashable, int | None]) -> None:
        """Train and journal `contenders`, each given with the ID of its probe if it has one."""
        context = self._context
        seconds = {
            arch: self._plan.contender_seconds[self._get_bucket(arch)] for arch in contenders
        }
        wall_seconds = sum(seconds.values()) / context.executor.slot_count
        if not contenders or wall_seconds > context.time_budget.remaining_seconds / 2:
            return
        context.observer.start_stage("Comparing candidates by short trainings")
        next_id = get_next_trial_id(context)
        trials = {}
        for arch, probe_id in contenders.items():
            trials[self._evaluator.create_job(arch, Fidelity(seconds=seconds[arch]))] = Trial(
                id=next_id if probe_id is None else probe_id,
                arch=arch,
                cost=context.candidates.estimate_cost(arch),
                valid_accuracy=None,
            )
            next_id += probe_id is None
        for count, job in enumerate(as_completed(context.executor, trials), start=1):
            trial = complete_trial(trials[job], job)
            arch_text = context.candidates.to_text(trial.arch)
            record_type = TrialRecord if contenders[trial.arch] is None else PromotionRecord
            record = record_type.from_trial(trial, arch_text)
            if job.result and not trial.error:
                record.expected_score = round(job.result.expected_score, 5)
                record.images = job.result.images_seen
                # A network from scratch takes another time for the same operations.
                if isinstance(trial.arch, PretrainedArch):
                    context.speed.record_short_training(
                        trial.arch,
                        training_seconds=job.result.training_seconds,
                        inference_seconds=job.result.inference_seconds,
                    )
                elapsed_seconds = context.time_budget.total_elapsed_seconds
                key = get_weights_key(arch_text)
                context.checkpoints.write_state(key, job.result.weights, elapsed_seconds)
            job.result = None  # Frees the weights.
            context.append_record(record)
            context.observer.report_progress(count / len(trials))
