"""Having the best affordable model label the training images for the remaining finalists."""

from collections.abc import Collection, Hashable, Mapping
from functools import partial
from typing import NamedTuple

from torch import Tensor

from evocell.data.fingerprints import Indices
from evocell.execution.executor import Job, run_job
from evocell.execution.messages import report_progress
from evocell.exporters.onnx import build_inference_network
from evocell.exporters.weights import load_network
from evocell.inference.model import Model
from evocell.nas.pretrained.context import PretrainedContext
from evocell.pipeline.training_context import TrainingContext
from evocell.training.distillation_targets import DistillationTargets
from evocell.training.recipes import Augmentation
from evocell.training.teacher_views import compute_teacher_targets

_MAX_VIEW_COUNT = 6
# Logits for fewer of the training images are not worth their time.
_MIN_IMAGE_FRACTION = 0.3
_MAX_LOGIT_COUNT = 10**8


class TeacherNetwork(NamedTuple):
    arch: Hashable
    weights: Mapping[str, Tensor]


def find_front_teacher(
    context: PretrainedContext, student_names: Collection[str], *, min_score: float, seconds: float
) -> TeacherNetwork | None:
    """Return the best other model above `min_score` that can label enough images in `seconds`."""
    for final in reversed(context.run.get_front(excluded_names=student_names)):
        arch = context.candidates.from_text(final.arch)
        if (final.score or 0) > min_score and _select_images(context, arch, seconds) is not None:
            model = Model(context.run.get_model_directory(final.name))
            return TeacherNetwork(arch, load_network(model).state_dict())
    return None


def distill_teacher(context: PretrainedContext, teacher: TeacherNetwork, seconds: float) -> None:
    """Add the logits of `teacher` to the targets, with as many views as `seconds` allow."""
    if (indices := _select_images(context, teacher.arch, seconds)) is None:
        return
    seconds_per_image = context.speed.predict_inference(teacher.arch)
    pass_count = min(
        int(seconds / seconds_per_image / len(indices)),
        _MAX_LOGIT_COUNT // len(indices) // len(context.data.dataset.classes),
    )
    context.observer.start_stage("Distilling the best model into the others")
    function = partial(
        _compute_targets,
        context.get_training_context(teacher.arch),
        teacher,
        indices,
        view_count=min(_MAX_VIEW_COUNT, max(0, pass_count - 1)),
        augmentation=context.get_recipe(teacher.arch).augmentation,
    )
    job = Job(
        function,
        on_progress=context.observer.report_progress,
        expected_heartbeat_interval=seconds / 50,
    )
    context.training_context = context.training_context.with_distillation_targets(
        run_job(context.executor, job), context.executor
    )


def _select_images(context: PretrainedContext, arch: Hashable, seconds: float) -> Indices | None:
    """Return the training images that `arch` can label in `seconds`, unless they are too few."""
    image_count = min(
        int(seconds / context.speed.predict_inference(arch)),
        _MAX_LOGIT_COUNT // len(context.data.dataset.classes),
    )
    # The logits must cover the same images as any external teacher's features.
    if get_indices := context.training_context.distillation_arrays.get("indices"):
        return get_indices() if len(get_indices()) <= image_count else None
    if image_count < _MIN_IMAGE_FRACTION * len(context.train_indices):
        return None
    return context.train_indices[:image_count]


def _compute_targets(
    context: TrainingContext,
    teacher: TeacherNetwork,
    indices: Indices,
    *,
    view_count: int,
    augmentation: Augmentation,
) -> DistillationTargets:
    return compute_teacher_targets(
        context.create_trainer(),
        build_inference_network(teacher.arch, context.task, teacher.weights),
        indices,
        view_count=view_count,
        augmentation=augmentation,
        on_progress=report_progress,
    )
