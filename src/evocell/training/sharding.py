"""Data parallelism within a process: each thread computes the gradient of a shard of the batch."""

import torch
from torch import Tensor

from evocell.training.device import DeviceConfig
from evocell.training.loss import TrainingLoss
from evocell.training.recipes import Recipe
from evocell.training.thread_group import ThreadGroup

# Batch norm computes its statistics for each shard, and needs this many images.
_MIN_SHARD_SIZE = 16


def get_max_shard_count(recipe: Recipe, device_config: DeviceConfig, batch_size: int) -> int:
    """Return into how many shards a batch of `batch_size` images may be split."""
    # Threads would draw from the global generator in any order, and a seed would not repeat a run.
    is_random = recipe.dropout or recipe.drop_path_rate
    mixes_images = recipe.mixup_alpha or recipe.cutmix_alpha
    scales_loss = device_config.precision == "float16"
    if is_random or mixes_images or scales_loss or recipe.published:
        return 1
    return max(1, batch_size // _MIN_SHARD_SIZE)


class ShardedLoss:
    """Runs `model` in one of `threads`, and a replica that shares its weights in each other."""

    def __init__(
        self, model: TrainingLoss, threads: ThreadGroup, device_config: DeviceConfig
    ) -> None:
        self._models = [model, *(model.replicate() for _ in range(threads.size - 1))]
        self._parameters = [
            [parameter for parameter in replica.parameters() if parameter.requires_grad]
            for replica in self._models
        ]
        self._batch_norms = [
            [
                module
                for module in replica.modules()
                if module.training and hasattr(module, "running_mean")
            ]
            for replica in self._models
        ]
        self._threads = threads
        self._device_config = device_config

    def compute_gradients(
        self,
        images: Tensor,
        indices: Tensor,
        dropout_mask: Tensor | None,
        target_feature_maps: Tensor | None,
    ) -> Tensor:
        """Set the gradients of `model` to those of the batch's mean loss, and return that loss."""
        batch_size = len(images)
        for batch_norm, *copies in zip(*self._batch_norms, strict=True):
            for copy in copies:
                copy.momentum = batch_norm.momentum

        def run_shard(
            model: TrainingLoss,
            images: Tensor,
            indices: Tensor,
            dropout_mask: Tensor | None,
            feature_maps: Tensor | None,
        ) -> Tensor:
            with self._device_config.autocast():
                loss: Tensor = model(images, indices, None, feature_maps, dropout_mask)
            loss = loss * (len(images) / batch_size)
            torch.autograd.backward(loss)
            return loss.detach()

        tensors = (images, indices, dropout_mask, target_feature_maps)
        shards = map(self._threads.split_batch, tensors)
        losses = list(self._threads.map(run_shard, self._models, *shards))
        for parameter, *replicas in zip(*self._parameters, strict=True):
            for replica in replicas:
                if parameter.grad is not None and replica.grad is not None:
                    parameter.grad += replica.grad
                replica.grad = None
        self._average_running_statistics()
        return torch.stack(losses).sum()

    def _average_running_statistics(self) -> None:
        for batch_norms in zip(*self._batch_norms, strict=True):
            for name in ("running_mean", "running_var"):
                buffers = [batch_norm.get_buffer(name) for batch_norm in batch_norms]
                torch._foreach_copy_(buffers, [torch.stack(buffers).mean(dim=0)] * len(buffers))
