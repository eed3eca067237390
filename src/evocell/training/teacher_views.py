"""A teacher's logits for augmented views of the training images, shared by all its students.

A view's augmentation is a function of its number and of the image, and independent of resolution.
So students reproduce the view, and the teacher runs only once for it (Shen and Xing, 2022).
"""

from collections.abc import Callable

import torch

from evocell.data.fingerprints import Indices
from evocell.networks.classifier import Classifier
from evocell.training.augmentation import apply_augmentation, create_view_noise
from evocell.training.batches import to_network_input
from evocell.training.distillation_targets import DistillationTargets
from evocell.training.features import split_into_batches
from evocell.training.recipes import VIEW_AUGMENTATION, Augmentation
from evocell.training.thread_group import open_thread_group
from evocell.training.trainer import Trainer


def compute_teacher_targets(
    trainer: Trainer,
    teacher: Classifier,
    indices: Indices,
    *,
    view_count: int,
    augmentation: Augmentation,
    on_progress: Callable[[float], None],
) -> DistillationTargets:
    """Return the logits of `teacher` for the images at `indices` and `view_count` views of each.

    Args:
        trainer: Holds the images at the teacher's input size.
        teacher: A trained network.
        indices: Training images.
        view_count: The number of augmented views.
        augmentation: The students'; it provides the flips.
        on_progress: Receives the completed fraction.
    """
    device = trainer.device_config.device
    teacher.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    view_augmentation = VIEW_AUGMENTATION.with_symmetries_of(augmentation)
    noise = create_view_noise(view_count, len(indices)).to(device)
    batches = split_into_batches(trainer, indices)

    def label_batch(batch: torch.Tensor, batch_noise: torch.Tensor) -> torch.Tensor:
        images = to_network_input(trainer.pixels[batch])
        views = [
            apply_augmentation(images, view_augmentation, view_noise, strength=1)[0]
            for view_noise in batch_noise
        ]
        with torch.no_grad(), trainer.device_config.autocast():
            return torch.stack([teacher(view) for view in (images, *views)])

    outputs = []
    with open_thread_group(teacher, trainer.device_config, len(batches)) as threads:
        for output in threads.map(label_batch, batches, noise.split(len(batches[0]), dim=2)):
            outputs.append(output)
            on_progress(len(outputs) / len(batches))
    logits = torch.cat(outputs, dim=1).float().cpu().numpy()
    return DistillationTargets(indices, logits[0], view_logits=logits[1:] if view_count else None)
