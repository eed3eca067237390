"""Selecting one finalist for each cost bucket, by promoting its best trials to longer trainings."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from math import log, log2
from typing import Any, NamedTuple

import numpy as np

from evocell.core.pareto import bucket_by_cost
from evocell.core.types import Fidelity, Trial
from evocell.execution.executor import as_completed
from evocell.nas.context import SearchContext
from evocell.nas.evaluator import Evaluator
from evocell.nas.loop import complete_trial
from evocell.pipeline.throughput import estimate_seconds_per_image
from evocell.storage.records import PromotionRecord

# The standard deviation of a trial's log error for each doubling that it is short of full training.
_NOISE_STD_PER_DOUBLING = 0.015
# The fraction of the validation sampling variance that is independent between two trials.
_INDEPENDENT_VARIANCE_FRACTION = 0.6
# An incumbent's prior mean lead divided by the prior variance of leads. By Bayes' rule, another
# trial must win by this value times the measurement variance.
_BASELINE_PRIOR_WEIGHT = 12.0
_COST_PENALTY_RANGE = (0.02, 0.3)


class _Bucket(NamedTuple):
    # The trials that compete for the bucket, best first.
    contenders: list[Trial[Any]]
    # The increase in log error that a unit of log cost is equivalent to.
    cost_penalty: float


@dataclass
class FinalistSelector:
    """Compares trials only within a cost bucket, because short trainings favor small networks.

    The best of many noisy trials is mostly the luckiest. So one of the `incumbents`, architectures
    known to train well, is always promoted, and loses only by more than the expected noise.
    """

    context: SearchContext
    evaluator: Evaluator[Any]
    valid_image_count: int = field(kw_only=True)
    incumbents: Collection[Hashable] = field(kw_only=True)

    def select_finalists(self, trials: Sequence[Trial[Any]]) -> list[Trial[Any]]:
        """Return the winning trial of each cost bucket, cheapest first."""
        buckets = self._create_buckets(trials)
        contested = [bucket.contenders for bucket in buckets if len(bucket.contenders) > 1]
        promotions = self._run_promotions(contested)
        return [self._select_winner(bucket, promotions) for bucket in reversed(buckets)]

    def _create_buckets(self, trials: Sequence[Trial[Any]]) -> list[_Bucket]:
        """Return the buckets that have a feasible trial, most expensive first."""
        plan = self.context.plan
        groups = bucket_by_cost(trials, self.context.cost_name, plan.finalist_count)
        leaders = [max(group, key=lambda trial: trial.score or 0) for group in groups]
        slope = self._fit_error_slope(leaders)
        buckets: list[_Bucket] = []
        for group in reversed(groups):
            # The largest model is selected for accuracy alone, and its size repays its slowness.
            cost_penalty = slope if buckets else -plan.scaling_exponent
            if contenders := self._select_contenders(group, cost_penalty):
                buckets.append(_Bucket(contenders, cost_penalty))
        return buckets

    def _select_contenders(self, trials: list[Trial[Any]], cost_penalty: float) -> list[Trial[Any]]:
        ranked = self._rank_trials(trials, cost_penalty)
        contender_count = max(1, self.context.plan.promotions_per_bucket)
        contenders = list(islice(filter(self._is_feasible, ranked), contender_count))
        if len(contenders) > 1 and not any(trial.arch in self.incumbents for trial in contenders):
            incumbents = (
                trial
                for trial in ranked
                if trial.arch in self.incumbents and self._is_feasible(trial)
            )
            contenders[-1] = next(incumbents, contenders[-1])
        return contenders

    def _is_feasible(self, trial: Trial[Any]) -> bool:
        """Check the constraints against a measured latency; trials only had an estimate."""
        constraints = self.context.constraints
        if not constraints:
            return True
        return constraints.is_satisfied_by(self.context.cost_model.measure_cost(trial.arch))

    def _run_promotions(self, groups: list[list[Trial[Any]]]) -> dict[int, Trial[Any]]:
        """Train as many `groups` for longer as the time allows; return the results by trial ID."""
        context = self.context
        plan = context.plan
        fidelity = Fidelity(plan.promotion_image_count)
        records = {
            record.id: record
            for record in context.run.journal.get_records(PromotionRecord)
            if record.images == fidelity.image_count
        }
        promotions = {
            trial.id: records[trial.id].to_trial(trial.arch)
            for group in groups
            for trial in group
            if trial.id in records
        }

        length_ratio = plan.promotion_image_count / plan.trial_image_count
        scheduled: list[Trial[Any]] = []
        for group in groups:
            remaining = [trial for trial in group if trial.id not in promotions]
            # A group may overrun by half of its own time.
            trial_seconds = _sum_seconds(scheduled) + _sum_seconds(remaining) / 2
            seconds = length_ratio * trial_seconds / context.executor.slot_count
            if context.time_budget.remaining_seconds - seconds > plan.final_training_seconds:
                scheduled += remaining

        jobs = {self.evaluator.create_job(trial.arch, fidelity): trial for trial in scheduled}
        for job in as_completed(context.executor, jobs):
            promotion = complete_trial(replace(jobs[job], fidelity=fidelity), job)
            arch_text = context.cost_model.space.to_text(promotion.arch)
            context.append_record(PromotionRecord.from_trial(promotion, arch_text))
            promotions[promotion.id] = promotion
        return promotions

    def _select_winner(self, bucket: _Bucket, promotions: dict[int, Trial[Any]]) -> Trial[Any]:
        """Return the contender with the best promotion or, if none succeeded, the best trial."""
        contenders = {trial.id: trial for trial in bucket.contenders}
        results = [promotions[trial_id] for trial_id in contenders if trial_id in promotions]
        succeeded = [result for result in results if result.status == "ok"]
        if not succeeded:
            return bucket.contenders[0]
        return contenders[self._rank_trials(succeeded, bucket.cost_penalty)[0].id]

    def _rank_trials(self, trials: list[Trial[Any]], cost_penalty: float) -> list[Trial[Any]]:
        """Sort `trials` best first, breaking ties by cost."""

        def get_sort_key(trial: Trial[Any]) -> tuple[float, float]:
            cost = trial.cost.get_value(self.context.cost_name)
            ranking_loss = self._predict_log_error(trial) + cost_penalty * log(cost)
            if trial.arch in self.incumbents:
                ranking_loss -= _BASELINE_PRIOR_WEIGHT * self._estimate_variance(trial)
            return ranking_loss, cost

        return sorted(trials, key=get_sort_key)

    def _estimate_variance(self, trial: Trial[Any]) -> float:
        """Return the variance of the trial's log error, from sampling and from its shortness."""
        error = self._get_smoothed_error(trial)
        sampling_variance = (
            _INDEPENDENT_VARIANCE_FRACTION * max(1 - error, 0) / error / self.valid_image_count
        )
        length_ratio = self.context.plan.final_image_count / (trial.fidelity.image_count or 1)
        return sampling_variance + (_NOISE_STD_PER_DOUBLING * log2(max(2, length_ratio))) ** 2

    def _fit_error_slope(self, trials: list[Trial[Any]]) -> float:
        """Return how fast log error falls with log cost across `trials`."""
        if len(trials) < 2:
            return 0.0
        log_costs = [log(trial.cost.get_value(self.context.cost_name)) for trial in trials]
        log_errors = [self._predict_log_error(trial) for trial in trials]
        slope = -np.polyfit(log_costs, log_errors, 1)[0]
        return float(np.clip(slope, *_COST_PENALTY_RANGE))

    def _predict_log_error(self, trial: Trial[Any]) -> float:
        """Convert the log error at a fixed image count to one at a fixed time, as finalists get."""
        operations = self.context.cost_model.space.count_operations(trial.arch)
        log_seconds = log(estimate_seconds_per_image(operations))
        log_error = log(self._get_smoothed_error(trial))
        return log_error + self.context.plan.scaling_exponent * log_seconds

    def _get_smoothed_error(self, trial: Trial[Any]) -> float:
        """Return the validation error plus one image, so that its logarithm is finite."""
        return 1 - (trial.score or 0) + 1 / self.valid_image_count


def _sum_seconds(trials: list[Trial[Any]]) -> float:
    return sum(trial.seconds for trial in trials)
