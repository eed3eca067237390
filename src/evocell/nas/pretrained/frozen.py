"""Choosing the frozen models that a budget affords, and creating the jobs that fit them."""

from functools import partial
from math import inf

from evocell.core.types import Fidelity
from evocell.data.fingerprints import Indices
from evocell.execution.executor import Job
from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.pretrained.priors import predict_frozen_log_error
from evocell.pipeline.frozen_model import fit_frozen_model
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.training.job import TrainingResult

# Beyond these counts, a better backbone is worth more than further images for its head.
_SUFFICIENT_IMAGE_COUNT = 1_200
_SUFFICIENT_IMAGES_PER_CLASS = 20
_INFERENCE_BATCH_SIZE = 32


def count_head_images(context: PretrainedContext) -> int:
    """Return the number of training images for which to plan the fit of a head."""
    class_count = len(context.data.dataset.classes)
    sufficient_count = max(_SUFFICIENT_IMAGE_COUNT, _SUFFICIENT_IMAGES_PER_CLASS * class_count)
    return min(len(context.train_indices), sufficient_count)


def estimate_fitting_seconds(
    context: PretrainedContext, arch: PretrainedArch, valid_image_count: int
) -> float:
    return (count_head_images(context) + valid_image_count) * context.speed.predict_inference(arch)


def select_frozen_arch(
    context: PretrainedContext,
    archs: list[PretrainedArch],
    *,
    valid_image_count: int,
    fitting_seconds: float = inf,
    total_seconds: float = inf,
    obeys_constraints: bool = True,
) -> PretrainedArch | None:
    """Return the affordable network of which the most is expected, or None if there is none.

    Args:
        context: The search.
        archs: The networks to choose from.
        valid_image_count: The number of images on which it will be scored.
        fitting_seconds: The time for fitting and scoring it.
        total_seconds: The time for that and for exporting and testing it.
        obeys_constraints: False for a teacher, which is never returned to the user.
    """
    candidates = context.candidates
    ranked_archs = sorted(
        archs,
        key=lambda arch: (predict_frozen_log_error(arch), candidates.estimate_work(arch)),
    )

    def is_affordable(arch: PretrainedArch) -> bool:
        seconds = estimate_fitting_seconds(context, arch, valid_image_count)
        test_seconds = len(context.data.test_indices) * context.speed.predict_testing(arch)
        closing_seconds = context.speed.predict_export(arch) + test_seconds
        return seconds <= fitting_seconds and seconds + closing_seconds <= total_seconds

    def select() -> PretrainedArch | None:
        allowed = filter(is_affordable, ranked_archs)
        if obeys_constraints:
            allowed = filter(candidates.verify_feasible, filter(candidates.is_feasible, allowed))
        return next(allowed, None)

    return context.speed.select_measured(select, for_training=False)


def create_frozen_job(
    context: PretrainedContext, arch: PretrainedArch, *, valid_indices: Indices, seconds: float
) -> Job[TrainingResult]:
    """Return a job that fits a head to `arch` on as many images as `seconds` allow."""
    seconds_per_image = context.speed.predict_inference(arch)
    if context.speed.is_timed:
        budget = Fidelity(seconds=seconds)
    else:
        budget = Fidelity(max(1, round(seconds / seconds_per_image) - len(valid_indices)))
    function = partial(
        fit_frozen_model,
        context.get_training_context(arch),
        arch,
        train_indices=context.train_indices,
        valid_indices=valid_indices,
        budget=budget,
    )
    return Job(
        function,
        on_progress=context.observer.report_progress,
        # Fitting the head reports no progress.
        expected_heartbeat_interval=max(_INFERENCE_BATCH_SIZE * seconds_per_image, seconds / 100),
        retry_factory=lambda: function,
    )
