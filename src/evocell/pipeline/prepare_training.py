"""The second step of the pipeline: choose the metric and the recipe from the data."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from evocell.core.progress import ProgressObserver
from evocell.core.time_budget import TimeBudget
from evocell.core.types import Fidelity, Metric, Task
from evocell.core.units import format_quantity
from evocell.data.fingerprints import Indices
from evocell.data.source import Source
from evocell.data.splits import SplitDataset
from evocell.distillation.targets import compute_distillation_targets
from evocell.distillation.teacher import Teacher
from evocell.evaluation.metrics import select_default_metric
from evocell.execution.executor import Executor, Job, run_job
from evocell.execution.messages import report_progress
from evocell.pipeline.training_context import DeviceRequest, TrainingContext
from evocell.settings.schema import SearchSettings, TrainingSettings
from evocell.spaces.hybrid.baselines import BaselineFamily, narrow_to_macs
from evocell.training.distillation_targets import DistillationTargets
from evocell.training.flip_probe import should_disable_flip
from evocell.training.job import TrainingJob
from evocell.training.recipes import RECIPES, Recipe

# With fewer validation images in a class, per-class metrics get a warning.
_MIN_RELIABLE_CLASS_SIZE = 30
# The flip probe's network size, and its length as a function of the command's budget.
_PROBE_MACS = 1e6
_PROBE_STEPS_PER_BUDGET_SECOND = 0.125
_PROBE_STEP_RANGE = (64, 1000)
_MAX_PROBE_TIME_FRACTION = 0.1


@dataclass(frozen=True)
class TrainingSetup:
    """The result of `prepare_training`: everything that is independent of the architecture."""

    data: SplitDataset
    context: TrainingContext
    recipe: Recipe
    distillation_targets: DistillationTargets | None


def prepare_training(
    data: SplitDataset,
    task: Task,
    *,
    settings: TrainingSettings,
    source: Source,
    teacher: Teacher | None,
    stored_targets: DistillationTargets | None,
    executor: Executor,
    expected_seconds: float,
    time_budget: TimeBudget,
    observer: ProgressObserver,
    probes_flip: bool = True,
) -> TrainingSetup:
    """Share the images with the workers, choose the metric and the recipe, and run any teacher.

    Args:
        data: The splits, from `prepare_data`.
        task: Their task.
        settings: To reuse the decisions of an interrupted command, set its `metric` and `flip`.
        source: The original images, which a teacher sees at full resolution.
        teacher: The distillation teacher, if any.
        stored_targets: An interrupted command's distillation targets, used in place of `teacher`.
        executor: Where training will run.
        expected_seconds: The command's approximate duration, even if it has no time limit.
        time_budget: The command's time limit.
        observer: Receives progress and the decisions made.
        probes_flip: False if the caller decides on flips itself.
    """
    pixels = executor.share_array(data.dataset.pixels)
    # Use the shared copy from here on, so that the original can be freed.
    data = replace(data, dataset=replace(data.dataset, pixels=pixels()))
    context = TrainingContext(
        pixels=pixels,
        labels=executor.share_array(data.dataset.labels),
        task=task,
        device_request=DeviceRequest(settings.device, settings.precision),
        seed=settings.seed,
        metric=_select_metric(data, settings.metric, observer),
    )

    recipe = settings.get_recipe(len(data.train_indices))
    if probes_flip and settings.flip is None and not recipe.published:
        probe = _create_flip_probe(data, task, expected_seconds, time_budget)
        recipe = recipe.with_flip(_decide_flip(context, probe, data, executor, observer))

    targets = stored_targets
    if teacher and not targets:
        # A search's trials validate on the training images that `valid_share` moves.
        valid_fraction = settings.valid_share if isinstance(settings, SearchSettings) else None
        targets = compute_distillation_targets(
            teacher,
            source=source,
            data=data,
            fit_indices=data.with_valid_fraction(valid_fraction or 0).train_indices,
            time_budget=time_budget,
            observer=observer,
        )
    if targets:
        context = context.with_distillation_targets(targets, executor)
    return TrainingSetup(data=data, context=context, recipe=recipe, distillation_targets=targets)


def _select_metric(
    data: SplitDataset, requested_metric: Metric | None, observer: ProgressObserver
) -> Metric:
    labels = data.dataset.labels
    metric = requested_metric or select_default_metric(labels[data.train_indices])
    if metric == "accuracy":
        return metric
    if requested_metric is None:
        observer.log_message("The classes are imbalanced, so the metric is balanced accuracy.")
    min_class_size = np.unique(labels[data.valid_indices], return_counts=True)[1].min()
    if min_class_size < _MIN_RELIABLE_CLASS_SIZE:
        images = format_quantity(int(min_class_size), "validation image", "validation images")
        observer.log_message(f"The rarest class has {images}, so the scores are noisy.")
    return metric


def _create_flip_probe(
    data: SplitDataset, task: Task, expected_seconds: float, time_budget: TimeBudget
) -> TrainingJob:
    """Return a short training of a small baseline, to test horizontal flips on."""
    baseline = BaselineFamily().scale_to_macs(_PROBE_MACS, task)
    recipe = RECIPES["fast"].for_image_count(len(data.train_indices))
    step_count = int(np.clip(_PROBE_STEPS_PER_BUDGET_SECOND * expected_seconds, *_PROBE_STEP_RANGE))
    max_seconds = max(_MAX_PROBE_TIME_FRACTION * expected_seconds, 1)
    return TrainingJob(
        arch=narrow_to_macs(baseline, task, _PROBE_MACS),
        recipe=recipe,
        budget=Fidelity(
            image_count=step_count * recipe.batch_size,
            seconds=None if time_budget.total_seconds is None else max_seconds,
        ),
        train_indices=data.train_indices,
    )


def _decide_flip(
    context: TrainingContext,
    probe: TrainingJob,
    data: SplitDataset,
    executor: Executor,
    observer: ProgressObserver,
) -> bool:
    """Run `probe` on `executor`, and return whether to augment with horizontal flips."""
    observer.start_stage("Testing horizontal flips")
    job = Job(
        partial(_run_flip_probe, context, probe, data.sample_valid_indices()),
        on_progress=observer.report_progress,
    )
    if run_job(executor, job, max_concurrency=executor.slot_count):
        observer.log_message("Flipped images scored worse on validation, so flips are disabled.")
        return False
    observer.log_message("Flipped images scored as well on validation, so flips are enabled.")
    return True


def _run_flip_probe(context: TrainingContext, probe: TrainingJob, valid_indices: Indices) -> bool:
    return should_disable_flip(
        context.create_trainer(), probe, valid_indices=valid_indices, on_progress=report_progress
    )
