"""Making a `PretrainedPlan` from the time, the data, the constraints and the workers' speed."""

from math import sqrt
from statistics import median

import numpy as np

from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.pretrained.first_model import plan_first_model
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.storage.plan import PretrainedPlan
from evocell.storage.records import FinalRecord

# The fractions of the available time.
PROBE_FRACTION = 0.11
_CONTEST_FRACTION = 0.18
_MAX_TEST_FRACTION = 0.15
# The final training of the largest bucket gets about this fraction of the time.
LARGEST_FINALIST_FRACTION = 0.42
_CONSTRAINED_LARGEST_FINALIST_FRACTION = 0.52
# A network is worth fine-tuning if it can see this many epochs, within these image counts.
_MIN_TUNING_EPOCHS = 10
_TUNING_IMAGE_COUNT_RANGE = (6_000, 40_000)
# With less time than this, it sees fewer images, down to this count, rather than being smaller.
_FULL_TUNING_SECONDS = 120.0
_MIN_TUNING_IMAGE_COUNT = 2_000
# Further time is divided evenly between a larger network and more images.
_TUNING_IMAGES_PER_ROOT_SECOND = 900

_DEFAULT_BUCKET_COUNT = 4
# Each further bucket needs this much time to repay its export and test.
_SECONDS_PER_BUCKET = 22.0
_BUCKET_COST_RATIO = 4.0
# Other sizes are rarely the best of their cost, so they do not define the largest bucket.
_TYPICAL_RESOLUTION_RANGE = (64, 160)
_MIN_TYPICAL_DEPTH_FRACTION = 0.5

_MAX_CONTENDER_COUNT = 8
# The worker time at which the largest bucket has one contender; the count grows with its root.
_SECONDS_FOR_ONE_CONTENDER = 7.0
# Shorter trainings rank no better than probes, and take time from the final ones.
_MIN_CONTENDER_SECONDS = 6.0

_PROBE_IMAGE_COUNT_RANGE = (256, 768)
_PROBE_IMAGES_PER_SECOND = 2
_MIN_PROBES_PER_WORKER = 9
_VALID_IMAGE_COUNT_RANGE = (400, 2_000)
_VALID_IMAGES_PER_SECOND = 3


def count_probe_images(seconds: float) -> int:
    return int(np.clip(_PROBE_IMAGES_PER_SECOND * seconds, *_PROBE_IMAGE_COUNT_RANGE))


def create_plan(
    context: PretrainedContext, seconds: float, first_plan: PretrainedPlan | None
) -> PretrainedPlan:
    """Plan `seconds`. The samples of any `first_plan` are kept, so that scores are comparable."""
    if first_plan:
        probe_image_count = first_plan.probe_image_count
        valid_image_count = first_plan.valid_image_count
    elif context.speed.plans_for_gpu:
        probe_image_count = _PROBE_IMAGE_COUNT_RANGE[1]
        valid_image_count = _VALID_IMAGE_COUNT_RANGE[1]
    else:
        probe_image_count = count_probe_images(seconds)
        valid_image_count = int(
            np.clip(_VALID_IMAGES_PER_SECOND * seconds, *_VALID_IMAGE_COUNT_RANGE)
        )
    first_model, first_model_seconds = None, 0.0
    if not context.run.journal.get_records(FinalRecord):
        first_model, first_model_seconds = plan_first_model(
            context,
            seconds,
            valid_image_count=len(context.data.sample_valid_indices(valid_image_count)),
            test_seconds=_MAX_TEST_FRACTION * seconds,
        )

    max_tuning_work, max_cost = _size_largest_bucket(context, seconds)
    bucket_count = context.settings.finalists or int(
        np.clip(1 + seconds / _SECONDS_PER_BUCKET, 1, _DEFAULT_BUCKET_COUNT)
    )
    bucket_ratio = _BUCKET_COST_RATIO ** min(1, _DEFAULT_BUCKET_COUNT / bucket_count)
    contender_counts, contender_seconds = _plan_contest(context, seconds, bucket_count)

    probe_seconds = PROBE_FRACTION * seconds
    seconds_per_probe_image = (
        probe_seconds / _MIN_PROBES_PER_WORKER / probe_image_count / context.speed.contention_factor
    )
    probe_works = (
        context.candidates.estimate_work(arch)
        for arch in context.candidates.unedited_archs
        if context.speed.predict_inference(arch) <= seconds_per_probe_image
    )
    return PretrainedPlan(
        seconds=seconds,
        first_model=context.candidates.to_text(first_model) if first_model else None,
        first_model_seconds=first_model_seconds,
        probe_seconds=probe_seconds,
        max_probe_work=max(max_tuning_work, *probe_works, 0),
        max_tuning_work=max_tuning_work,
        bucket_costs=[max_cost / bucket_ratio**index for index in range(bucket_count)],
        contender_counts=contender_counts,
        contender_seconds=contender_seconds,
        probe_image_count=probe_image_count,
        valid_image_count=valid_image_count,
        scratch_size=(
            context.candidates.scratch.task.height,
            context.candidates.scratch.task.width,
        ),
        quarter_turns=context.symmetries.quarter_turns,
    )


def _size_largest_bucket(context: PretrainedContext, seconds: float) -> tuple[float, float]:
    """Return the work and the cost of the largest networks that are worth fine-tuning."""
    candidates = context.candidates
    speed = context.speed
    if candidates.constraints:
        training_seconds = _CONSTRAINED_LARGEST_FINALIST_FRACTION * seconds
    else:
        training_seconds = LARGEST_FINALIST_FRACTION * seconds
    image_count = np.clip(
        _MIN_TUNING_EPOCHS * len(context.train_indices), *_TUNING_IMAGE_COUNT_RANGE
    ) * min(1, training_seconds / _FULL_TUNING_SECONDS)
    image_count = min(image_count, _TUNING_IMAGES_PER_ROOT_SECOND * sqrt(training_seconds))
    image_count = max(image_count, _MIN_TUNING_IMAGE_COUNT)
    feasible_archs = list(filter(candidates.is_feasible, candidates.unedited_archs))
    feasible_archs = feasible_archs or candidates.unedited_archs
    cheapest = min(feasible_archs, key=candidates.estimate_work)

    def is_tunable(arch: PretrainedArch) -> bool:
        test_seconds = len(context.data.test_indices) * speed.predict_testing(arch)
        return bool(
            image_count * speed.predict_training(arch) <= training_seconds
            and test_seconds <= _MAX_TEST_FRACTION * seconds
        )

    def list_typical_tunable() -> list[PretrainedArch]:
        tunable_archs = list(filter(is_tunable, feasible_archs)) or [cheapest]
        min_resolution, max_resolution = _TYPICAL_RESOLUTION_RANGE
        typical_archs = [
            arch
            for arch in tunable_archs
            if min_resolution <= arch.resolution <= max_resolution
            and arch.depth_fraction >= _MIN_TYPICAL_DEPTH_FRACTION
        ]
        return sorted(typical_archs or tunable_archs, key=candidates.estimate_work)

    speed.select_measured(lambda: list_typical_tunable()[-1], for_training=True)
    archs = list_typical_tunable()
    works = map(candidates.estimate_work, filter(is_tunable, candidates.unedited_archs))
    max_work = max(candidates.estimate_work(archs[-1]), *works, 0)
    # The most expensive of them is an outlier that trains unusually fast for its cost.
    cost_per_work = median(
        candidates.get_cost_value(arch) / candidates.estimate_work(arch) for arch in archs
    )
    return max_work, min(cost_per_work * max_work, max(map(candidates.get_cost_value, archs)))


def _plan_contest(
    context: PretrainedContext, seconds: float, bucket_count: int
) -> tuple[list[int], list[float]]:
    """Return the number and the length of the short trainings in each bucket."""
    stage_seconds = _CONTEST_FRACTION * seconds
    worker_seconds = stage_seconds * context.executor.slot_count
    largest_count = round(sqrt(worker_seconds / _SECONDS_FOR_ONE_CONTENDER))
    largest_count = int(np.clip(largest_count, 2, _MAX_CONTENDER_COUNT))
    counts = [largest_count] + [max(2, largest_count - 1)] * (bucket_count - 1)
    # Each bucket gets a fraction of the time of the one above it.
    decay = 0.4 if context.candidates.constraints else 0.55
    weights = decay ** np.sqrt(np.arange(bucket_count) * 1.5)
    lengths = np.minimum(worker_seconds * weights / weights.sum() / counts, stage_seconds / 2)
    if lengths[0] < _MIN_CONTENDER_SECONDS and not context.settings.trial_epochs:
        return [0] * bucket_count, [0.0] * bucket_count
    return counts, lengths.round(2).tolist()
