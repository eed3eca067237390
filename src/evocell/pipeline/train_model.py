"""The third step of the pipeline: train one network, from scratch or by fine-tuning a model."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from evocell.core.types import Fidelity
from evocell.data.fingerprints import Indices
from evocell.execution.messages import report_progress
from evocell.exporters.weights import load_network
from evocell.inference.model import Model
from evocell.networks.transfer import resize_weights, transfer_head
from evocell.pipeline.throughput import estimate_image_count, estimate_seconds_per_image
from evocell.pipeline.training_context import TrainingContext
from evocell.spaces.base import ImageSpace, OperationCounts
from evocell.training.checkpointing import CheckpointWriter
from evocell.training.device import release_free_memory
from evocell.training.distributed import SINGLE_PROCESS, ProcessGroup
from evocell.training.job import TrainingJob, TrainingResult
from evocell.training.loop import CHECK_INTERVAL_STEPS
from evocell.training.recipes import Recipe


def train_model(
    context: TrainingContext,
    job: TrainingJob,
    *,
    logit_adjustment_indices: Indices,
    checkpoint_writer: CheckpointWriter | None,
    process_group: ProcessGroup = SINGLE_PROCESS,
    on_progress: Callable[[float], None] = report_progress,
) -> TrainingResult:
    """Run `job`, and return a network on the CPU that is ready to export.

    Args:
        context: The images, the device and any distillation targets.
        job: What to train, and for how long.
        logit_adjustment_indices: The validation images on which to fit the head's class bias, for
            metrics other than accuracy.
        checkpoint_writer: Saves the training state periodically.
        process_group: The processes of a distributed training.
        on_progress: Receives the completed fraction; by default, the job's executor does.
    """
    trainer = context.create_trainer()
    result = trainer.train(
        context.complete_job(trainer, job),
        checkpoint_writer=checkpoint_writer,
        process_group=process_group,
        on_progress=on_progress,
    )
    trainer.apply_logit_adjustment(result, logit_adjustment_indices)
    if job.scored_indices is not None:
        result = trainer.score(result, job.scored_indices)
    result.network.cpu()
    release_free_memory()
    return result


def configure_fine_tuning(
    job: TrainingJob,
    parent: Model,
    *,
    space: ImageSpace[Any],
    classes: tuple[str, ...],
    expected_budget: Fidelity,
    recipe_overrides: Mapping[str, Any],
) -> TrainingJob:
    """Return `job` changed to fine-tune `parent`: with its weights, and a lower learning rate.

    Args:
        job: A training from scratch of the architecture of `parent`.
        parent: The model to start from. Its resolution and classes may differ from the job's.
        space: The space of `job.arch`, whose task is the job's.
        classes: The job's class names.
        expected_budget: The length of the whole training, which scales the learning rate.
        recipe_overrides: The user's recipe settings, which are never scaled.
    """
    weights = transfer_weights(parent, job.arch, space=space, classes=classes)
    image_count = estimate_image_count(expected_budget, space.count_operations(job.arch))
    recipe = job.recipe.for_fine_tuning(parent.metadata.images_seen, image_count, recipe_overrides)
    return replace(job, recipe=recipe, initial_weights=weights)


def transfer_weights(
    parent: Model, arch: Hashable, *, space: ImageSpace[Any], classes: tuple[str, ...]
) -> dict[str, Tensor]:
    """Return the weights of `parent`, adapted to the input size of `arch` and to `classes`."""
    parent_weights = load_network(parent).state_dict()
    explicit_arch = space.resolve_defaults(arch)
    weights = resize_weights(parent_weights, explicit_arch, parent.task, space.get_input_task(arch))
    return weights | transfer_head(parent_weights, parent.classes, classes)


def estimate_heartbeat_interval(
    operations: OperationCounts, recipe: Recipe, valid_image_count: int
) -> float:
    """Return the longest expected gap, in seconds, between a training's progress reports.

    It reports every few steps, but not while it validates on `valid_image_count` images.
    """
    image_count = CHECK_INTERVAL_STEPS * recipe.batch_size + valid_image_count / 2
    return estimate_seconds_per_image(operations) * image_count
