"""Deciding with a frozen sub-network which flips and rotations to augment with."""

from collections.abc import Hashable, Iterable
from functools import partial
from math import log

from evocell.core.progress import ProgressObserver
from evocell.core.types import Task
from evocell.data.fingerprints import Indices
from evocell.execution.executor import Executor, Job, run_job
from evocell.pipeline.training_context import TrainingContext
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.layout import ConvolutionLayout
from evocell.spaces.pretrained.space import PretrainedSpace
from evocell.training.symmetry_probe import Symmetries, detect_symmetries

PROBE_IMAGE_COUNT = 512
# The best network for the test is about this large and deep, at about this resolution.
_PROBE_MACS = 6e6
_PROBE_DEPTH_FRACTION = 0.8
_PROBE_RESOLUTION = 80
_EXPECTED_SECONDS = 2.0


def select_symmetry_arch(space: PretrainedSpace, archs: Iterable[PretrainedArch]) -> PretrainedArch:
    """Return the one of `archs` that is best suited to `decide_symmetries`."""

    def get_distance(arch: PretrainedArch) -> float:
        macs_ratio = space.count_operations(arch).macs / _PROBE_MACS
        resolution_ratio = arch.resolution / _PROBE_RESOLUTION
        depth_difference = arch.depth_fraction - _PROBE_DEPTH_FRACTION
        return abs(log(macs_ratio)) + 3 * abs(log(resolution_ratio)) + abs(depth_difference)

    return min(archs, key=get_distance)


def create_symmetry_arch(arch: Hashable, task: Task) -> PretrainedArch | None:
    """Return a small network of the backbone of `arch`, unless it has none that runs quickly."""
    if not (isinstance(arch, PretrainedArch) and isinstance(arch.layout, ConvolutionLayout)):
        return None
    space = PretrainedSpace(task, (arch.layout.name,))
    depth = round(_PROBE_DEPTH_FRACTION * arch.layout.layer_count)
    archs = [whole.truncate(depth) for whole in space.list_whole_networks(arch.layout)]
    return select_symmetry_arch(space, archs) if archs else None


def decide_symmetries(
    context: TrainingContext,
    arch: PretrainedArch,
    indices: Indices,
    *,
    executor: Executor,
    observer: ProgressObserver,
) -> Symmetries:
    """Run `detect_symmetries` with `arch` on the training images at `indices`, and log it."""
    observer.start_stage("Testing flips and rotations")
    job = Job(
        partial(_detect, context, arch, indices), expected_heartbeat_interval=_EXPECTED_SECONDS
    )
    symmetries = run_job(executor, job, max_concurrency=executor.slot_count)
    if not symmetries.flip:
        observer.log_message("Flipped images scored worse, so flips are disabled.")
    elif symmetries.quarter_turns:
        observer.log_message("Flipped and rotated images scored as well, so both are enabled.")
    else:
        observer.log_message("Flipped images scored as well, so horizontal flips are enabled.")
    return symmetries


def _detect(context: TrainingContext, arch: PretrainedArch, indices: Indices) -> Symmetries:
    trainer = context.create_trainer()
    return detect_symmetries(
        trainer, context.build_inherited_network(trainer, arch, indices), indices
    )
