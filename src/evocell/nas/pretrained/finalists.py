"""Selecting the final trainings, and dividing the remaining time among them."""

from collections.abc import Hashable
from math import inf
from statistics import fmean
from typing import NamedTuple

from evocell.inference.model import Model
from evocell.nas.pretrained.contest import (
    FINAL_TIME_RATIO,
    compute_size_loss,
)
from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.pretrained.frozen import (
    count_head_images,
    estimate_fitting_seconds,
)
from evocell.nas.pretrained.large_frozen import FROZEN_TIME_MARGIN, LargeFrozenSelector
from evocell.nas.pretrained.planner import LARGEST_FINALIST_FRACTION
from evocell.nas.pretrained.predictions import (
    extrapolate_log_error,
    is_familiar_data,
    predict_head_log_error,
    predict_tuned_log_errors,
    to_log_error,
)
from evocell.nas.pretrained.results import (
    Probe,
    collect_probes,
    collect_short_trainings,
    get_bucket,
)
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.storage.model_directory import FROZEN_RECIPE_NAME
from evocell.storage.plan import PretrainedPlan
from evocell.storage.records import FinalTraining

# The largest finalist's part of the training time. A user with a limit wants the best model.
_LARGEST_FRACTION = 0.7
_CONSTRAINED_LARGEST_FRACTION = 0.8
# The largest bucket's final training has this many times the images of its short one.
_LARGEST_TIME_RATIO = 16.0
# Further epochs gain little, so a faster network soon loses its advantage.
_MAX_USEFUL_EPOCHS = 6
# A short training is noisy, so the probe keeps this weight in the choice between contenders.
_PROBE_WEIGHT = 0.25
_WHOLE_DEPTH_FRACTION = 0.9
# Fine-tuning is at least as accurate as a head on this fraction of its distinct images.
_TUNING_IMAGE_WEIGHT = 0.5
# A baseline from scratch must see this many images in this fraction of the time, at nominal speed.
_BASELINE_IMAGE_COUNT = 15_000
_BASELINE_TIME_FRACTION = 0.055
# A model of an earlier budget is assumed to have had this fraction of its eventual training.
_PARENT_TIME_RATIO = 2.0


class _TuningGains(NamedTuple):
    """In log error, what a brief fine-tuning gains on a probe of either kind of network."""

    truncated: float
    whole: float


_TUNING_GAINS = _TuningGains(truncated=1.2, whole=0.9)
# If the backbone's last layers suit the data, a brief fine-tuning gains nothing on a head.
_FAMILIAR_TUNING_GAINS = _TuningGains(truncated=0.75, whole=0.0)


class _Choice(NamedTuple):
    arch: Hashable
    trial_id: int | None
    log_error: float
    is_frozen: bool = False
    parent: str | None = None


def select_final_trainings(
    context: PretrainedContext, plan: PretrainedPlan, seconds: float
) -> list[FinalTraining]:
    """Return the trainings for `seconds`, with the best predicted one first."""
    judge = _BucketJudge(context, plan)
    winners = judge.select_winners()
    valid_image_count = len(context.data.sample_valid_indices(plan.valid_image_count))
    best_log_error = min((winner.log_error for winner in winners), default=inf)
    selector = LargeFrozenSelector(
        context=context,
        probes=judge.probes.values(),
        probe_image_count=plan.probe_image_count,
        valid_image_count=valid_image_count,
        seconds=seconds,
    )
    frozen = [
        _Choice(arch, None, log_error, is_frozen=True)
        for arch, log_error in selector.select_archs(best_log_error).items()
    ]

    weights: dict[_Choice, float] = {}
    for choice in (*frozen, *winners):
        if choice.is_frozen and isinstance(choice.arch, PretrainedArch):
            fitting_seconds = estimate_fitting_seconds(context, choice.arch, valid_image_count)
            weights[choice] = FROZEN_TIME_MARGIN * fitting_seconds / seconds
    if not judge.is_familiar_data and (
        baseline := _select_untried_baseline(context, plan, seconds)
    ):
        winners.append(baseline)
    tuned = [winner for winner in winners if not winner.is_frozen]
    tuning_fraction = max(0.05, 1 - sum(weights.values()))
    has_constraints = bool(context.candidates.constraints)
    largest_fraction = _CONSTRAINED_LARGEST_FRACTION if has_constraints else _LARGEST_FRACTION
    # On a GPU, frozen models take little time, and fine-tuning is likely to beat them.
    if frozen and not context.speed.plans_for_gpu:
        largest_fraction = 1.5 / (len(tuned) + 0.5)
    for index, winner in enumerate(tuned):
        fraction = (1 - largest_fraction) / (len(tuned) - 1) if index else largest_fraction
        weights[winner] = tuning_fraction * (fraction if len(tuned) > 1 else 1)

    trainings: list[FinalTraining] = []
    for choice in (*frozen, *winners):
        suffix = "frozen" if choice.is_frozen else "baseline"
        name = context.run.create_model_name(
            context.candidates.measure_cost(choice.arch),
            suffix if choice.trial_id is None else f"t{choice.trial_id}",
            reserved_names=[training.name for training in trainings],
        )
        trainings.append(
            FinalTraining(
                name=name,
                trial=choice.trial_id,
                arch=context.candidates.to_text(choice.arch),
                is_frozen=choice.is_frozen,
                time_weight=weights[choice],
                parent=choice.parent,
            )
        )
    return trainings


def _select_untried_baseline(
    context: PretrainedContext, plan: PretrainedPlan, seconds: float
) -> _Choice | None:
    """Return a network to train from scratch, if there was no time to compare one briefly."""
    candidates = context.candidates
    if not candidates.includes_scratch or any(plan.contender_counts):
        return None
    smallest, *others = candidates.scratch.get_baseline_families()[0]
    max_work = _BASELINE_TIME_FRACTION * seconds / _BASELINE_IMAGE_COUNT
    archs = [smallest, *(arch for arch in others if candidates.estimate_work(arch) <= max_work)]
    feasible_archs = filter(candidates.is_feasible, reversed(archs))
    arch = next(filter(candidates.verify_feasible, feasible_archs), None)
    return _Choice(arch, None, inf) if arch else None


class _BucketJudge:
    """Compares the candidates of each bucket by their predicted final errors."""

    def __init__(self, context: PretrainedContext, plan: PretrainedPlan) -> None:
        self._context = context
        self._plan = plan
        self.probes = collect_probes(context)
        self._short_trainings = collect_short_trainings(context)
        self.is_familiar_data = is_familiar_data(self.probes.values())

    def select_winners(self) -> list[_Choice]:
        """Return the best choice of each bucket, most expensive first."""
        winners: list[_Choice] = []
        for bucket in range(len(self._plan.bucket_costs)):
            tuned = self._select_trained(bucket) or self._select_probed(bucket)
            choices = [tuned, self._select_frozen(bucket), self._select_parent(bucket)]
            if available := [choice for choice in choices if choice]:
                winners.append(min(available, key=lambda choice: choice.log_error))
        if tuned and all(winner.is_frozen for winner in winners):
            winners.append(tuned)  # Heads alone would leave time unused.
        return winners

    def _is_in_bucket(self, arch: Hashable, bucket: int) -> bool:
        return get_bucket(self._context, self._plan, arch) == bucket

    def _select_trained(self, bucket: int) -> _Choice | None:
        """Return the winner of the bucket's short trainings."""
        records = {
            arch: record
            for arch, record in self._short_trainings.items()
            if record.expected_score is not None and self._is_in_bucket(arch, bucket)
        }
        probe_errors = {
            arch: to_log_error(self.probes[arch].expected_score)
            for arch in records
            if arch in self.probes
        }
        mean_probe_error = fmean(probe_errors.values() or [0])
        max_image_count = _MAX_USEFUL_EPOCHS * len(self._context.train_indices)

        def get_loss(arch: Hashable) -> float:
            time_ratio = FINAL_TIME_RATIO if bucket else _LARGEST_TIME_RATIO
            if isinstance(arch, PretrainedArch) and (images_seen := records[arch].images):
                time_ratio = min(time_ratio, max_image_count / images_seen)
            return (
                extrapolate_log_error(arch, records[arch].expected_score or 0, time_ratio)
                + _PROBE_WEIGHT * (probe_errors.get(arch, mean_probe_error) - mean_probe_error)
                + compute_size_loss(self._context, arch, bucket)
            )

        if (arch := self._find_feasible(sorted(records, key=get_loss))) is None:
            return None
        log_error = extrapolate_log_error(arch, records[arch].score or 0, FINAL_TIME_RATIO)
        return _Choice(arch, records[arch].id, log_error)

    def _select_probed(self, bucket: int) -> _Choice | None:
        """Return the probe to fine-tune in a bucket that had no short trainings."""
        candidates = self._context.candidates
        probes = [
            probe
            for probe in self.probes.values()
            if self._is_in_bucket(probe.arch, bucket)
            and probe.arch not in self._short_trainings
            and candidates.estimate_work(probe.arch) <= self._plan.max_tuning_work
        ]
        losses = dict(zip(probes, predict_tuned_log_errors(self._context, probes, {}), strict=True))
        is_brief = not (self._context.speed.plans_for_gpu or any(self._plan.contender_counts))
        gains = _FAMILIAR_TUNING_GAINS if self.is_familiar_data else _TUNING_GAINS

        def get_gain(probe: Probe) -> float:
            is_whole = probe.arch.depth_fraction >= _WHOLE_DEPTH_FRACTION
            return (
                gains.whole
                if is_whole and not self._context.speed.plans_for_gpu
                else gains.truncated
            )

        def get_loss(probe: Probe) -> float:
            size_loss = compute_size_loss(self._context, probe.arch, bucket, is_brief=is_brief)
            return losses[probe] + size_loss - (0 if self.is_familiar_data else get_gain(probe))

        ranked = sorted(probes, key=get_loss)
        if (arch := self._find_feasible([probe.arch for probe in ranked])) is None:
            return None
        probe = self.probes[arch]
        log_error = to_log_error(probe.score) - get_gain(probe)
        if bucket == 0:
            log_error = min(log_error, self._predict_log_error_from_image_count(probe))
        return _Choice(arch, probe.trial_id, log_error)

    def _predict_log_error_from_image_count(self, probe: Probe) -> float:
        """Return what fine-tuning achieves merely by seeing more images than the probe did."""
        context, plan = self._context, self._plan
        seconds = LARGEST_FINALIST_FRACTION * plan.seconds
        image_count = min(
            len(context.train_indices), seconds / context.speed.predict_training(probe.arch)
        )
        image_ratio = _TUNING_IMAGE_WEIGHT * image_count / plan.probe_image_count
        return predict_head_log_error(probe.score, image_ratio)

    def _select_frozen(self, bucket: int) -> _Choice | None:
        """Return the bucket's best probe, which needs only a head on more images."""
        ranked = sorted(
            (probe for probe in self.probes.values() if self._is_in_bucket(probe.arch, bucket)),
            key=lambda probe: -probe.expected_score,
        )
        if (arch := self._find_feasible([probe.arch for probe in ranked])) is None:
            return None
        image_ratio = count_head_images(self._context) / self._plan.probe_image_count
        log_error = predict_head_log_error(self.probes[arch].score, image_ratio)
        return _Choice(arch, self.probes[arch].trial_id, log_error, is_frozen=True)

    def _select_parent(self, bucket: int) -> _Choice | None:
        """Return the bucket's best model of an earlier budget, which can be trained further."""
        context = self._context
        for final in reversed(context.run.get_front()):
            arch = context.candidates.from_text(final.arch)
            recipe = Model(context.run.get_model_directory(final.name)).metadata.recipe
            if recipe != FROZEN_RECIPE_NAME and self._is_in_bucket(arch, bucket):
                log_error = extrapolate_log_error(arch, final.score or 0, _PARENT_TIME_RATIO)
                return _Choice(arch, final.trial, log_error, parent=final.name)
        return None

    def _find_feasible(self, archs: list[Hashable]) -> Hashable | None:
        candidates = self._context.candidates
        return next(filter(candidates.verify_feasible, filter(candidates.is_feasible, archs)), None)
