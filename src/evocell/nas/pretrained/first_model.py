"""Sizing the frozen model that precedes the trials, and is usable within seconds."""

from math import log

from evocell.core.types import Fidelity
from evocell.execution.executor import run_job
from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.pretrained.evaluators import ProbeEvaluator
from evocell.nas.pretrained.frozen import select_frozen_arch
from evocell.nas.pretrained.predictions import to_log_error
from evocell.nas.pretrained.probing import sample_probe_indices
from evocell.spaces.pretrained.arch import PretrainedArch

# Fine-tuning will usually replace the model, so it gets this fraction of the time.
_FRACTION = 0.02
_SECONDS_RANGE = (1.5, 10.0)
# If a frozen backbone suits the images, it may stay the best model of a short search.
_SUITABLE_SECONDS = 8.0
_MAX_SUITABLE_FRACTION = 0.45
# It suits them if the layers beyond this fraction of its depth lower the log error by this much.
_TRUNCATED_FRACTION = 0.7
_MIN_LAST_LAYERS_GAIN = 0.05
_PROBE_MACS = 2e7
_PROBE_IMAGE_COUNT = 256
_EXPORT_SECONDS = 0.5


def plan_first_model(
    context: PretrainedContext, seconds: float, *, valid_image_count: int, test_seconds: float
) -> tuple[PretrainedArch | None, float]:
    """Return the network, if any is affordable, and the time for fitting its head.

    Args:
        context: The search.
        seconds: The available time.
        valid_image_count: The number of images on which it will be scored.
        test_seconds: The most time that testing it may take.
    """
    min_seconds, max_seconds = _SECONDS_RANGE
    fitting_seconds = min(max_seconds, max(min_seconds, _FRACTION * seconds))
    suitable_seconds = min(_SUITABLE_SECONDS, _MAX_SUITABLE_FRACTION * seconds)
    if suitable_seconds > fitting_seconds and _has_useful_last_layers(context):
        fitting_seconds = suitable_seconds
    arch = select_frozen_arch(
        context,
        context.candidates.unedited_archs,
        valid_image_count=valid_image_count,
        fitting_seconds=fitting_seconds,
        total_seconds=fitting_seconds + test_seconds + _EXPORT_SECONDS,
    )
    return arch, fitting_seconds


def _has_useful_last_layers(context: PretrainedContext) -> bool:
    """Probe a small whole network, and compare it with its truncations."""
    candidates = context.candidates
    arch = min(
        (arch for arch in candidates.unedited_archs if arch.depth_fraction == 1),
        key=lambda arch: abs(log(candidates.count_operations(arch).macs / _PROBE_MACS)),
    )
    evaluator = ProbeEvaluator(context, sample_probe_indices(context, _PROBE_IMAGE_COUNT))
    job = evaluator.create_job(arch, Fidelity(_PROBE_IMAGE_COUNT))
    result = run_job(context.executor, job, max_concurrency=context.executor.slot_count)
    evaluator.close()
    truncated_scores = (
        scores.expected_score
        for depth, scores in result.scores_by_depth.items()
        if depth <= _TRUNCATED_FRACTION * arch.depth
    )
    gain = to_log_error(max(truncated_scores, default=0)) - to_log_error(result.expected_score)
    return gain >= _MIN_LAST_LAYERS_GAIN
