"""Recording the loss and the validation accuracy of a training, at little cost."""

import torch

from evocell.core.types import CurvePoint
from evocell.networks.classifier import Classifier
from evocell.training.batches import TrainingSet, to_tensor
from evocell.training.device import DeviceConfig
from evocell.training.inference import compute_logits
from evocell.training.job import TrainingJob

_MAX_POINT_COUNT = 16
_MIN_STEPS_PER_POINT = 24
# Validation images per training image since the last point; about 1% of the training time.
_SAMPLE_FRACTION = 0.03
_MIN_SAMPLE_SIZE = 128
_MAX_SAMPLE_SIZE = 1_000


class LearningCurve:
    """Evaluates `network` on samples of the validation images of `job`, if it has any.

    Attributes:
        points: Those recorded so far.
        loss_sum: The caller adds the loss of each image. It is reset at each point.
    """

    def __init__(
        self,
        network: Classifier,
        training_set: TrainingSet,
        job: TrainingJob,
        device_config: DeviceConfig,
    ) -> None:
        self._network = network
        self._training_set = training_set
        self._job = job
        self._device_config = device_config
        self.points: list[CurvePoint] = []
        self.loss_sum = torch.zeros((), device=device_config.device)

    def read_mean_loss(self, images_seen: int) -> float:
        """Return the mean loss since the last point. This synchronizes with the GPU."""
        return self.loss_sum.item() / self._count_new_images(images_seen)

    def add_point_if_due(self, images_seen: int, *, progress: float, mean_loss: float) -> None:
        """Record a point if one is due at `progress`, and leave the network in training mode."""
        new_image_count = self._count_new_images(images_seen)
        if self._job.validation_indices is None or not self._is_due(new_image_count, progress):
            return
        sample_size = round(_SAMPLE_FRACTION * new_image_count)
        sample_size = min(_MAX_SAMPLE_SIZE, max(_MIN_SAMPLE_SIZE, sample_size))
        indices = to_tensor(self._job.validation_indices[:sample_size], self._device_config.device)
        logits = compute_logits(
            self._network, self._training_set.pixels, indices, device_config=self._device_config
        )
        is_correct = logits.argmax(dim=1) == self._training_set.labels[indices]
        accuracy = is_correct.float().mean().item()
        self.points.append(CurvePoint(images_seen, round(mean_loss, 4), round(accuracy, 4)))
        self.loss_sum.zero_()
        self._network.train()

    def _count_new_images(self, images_seen: int) -> int:
        return images_seen - (self.points[-1].image_count if self.points else 0)

    def _is_due(self, new_image_count: int, progress: float) -> bool:
        if progress == 1:
            return True
        next_point_progress = (len(self.points) + 1) / _MAX_POINT_COUNT
        is_near_end = progress >= 1 - 0.5 / _MAX_POINT_COUNT
        has_enough_steps = new_image_count >= _MIN_STEPS_PER_POINT * self._job.recipe.batch_size
        return progress >= next_point_progress and has_enough_steps and not is_near_end
