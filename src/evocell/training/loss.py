"""The training loss: cross-entropy, plus optional distillation and auxiliary terms."""

from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evocell.networks.classifier import Classifier
from evocell.training.augmentation import create_view_noise
from evocell.training.batches import TrainingSet, to_tensor
from evocell.training.cuda_graphs import Scalar
from evocell.training.distillation_targets import DistillationTargets
from evocell.training.recipes import Recipe

_DISTILLATION_TEMPERATURE = 2.0
_FEATURE_LOSS_WEIGHT = 2.0
_FEATURE_MAP_LOSS_WEIGHT = 16.0


class TrainingLoss(nn.Module):
    """Runs `network` on a batch and returns the mean loss.

    It owns the `heads` that exist only during training: DARTS's auxiliary classifier, and the
    projections from the student's features to the teacher's.

    Args:
        network: The network to train.
        training_set: Provides the labels.
        recipe: Provides label smoothing, head dropout and the auxiliary loss weight.
        distillation_targets: Teacher outputs; images without any learn from their labels alone.
    """

    def __init__(
        self,
        network: Classifier,
        training_set: TrainingSet,
        *,
        recipe: Recipe,
        distillation_targets: DistillationTargets | None,
    ) -> None:
        super().__init__()
        self.network = network
        self._labels = training_set.labels
        self._recipe = recipe
        parameter_count = sum(parameter.numel() for parameter in network.parameters())
        self._head_dropout = recipe.get_head_dropout(parameter_count, len(training_set.indices))

        device = self._labels.device
        arrays = distillation_targets.to_arrays() if distillation_targets else {}
        self._targets = {name: to_tensor(array, device) for name, array in arrays.items()}
        # Maps a data set index to an index into `_targets`, or to -1 if the teacher skipped it.
        self._target_index_by_image = torch.full_like(self._labels, -1)
        if distillation_targets:
            indices = self._targets["indices"]
            self._target_index_by_image[indices] = torch.arange(len(indices), device=device)

        self.view_count = 0
        if (view_logits := self._targets.pop("view_logits", None)) is not None:
            self.view_count = len(view_logits)
            self._targets["logits"] = torch.cat([self._targets["logits"], *view_logits])
            noise = create_view_noise(self.view_count, len(self._targets["indices"]))
            self._view_noise = noise.to(device)

        self.heads = nn.ModuleDict()
        # For each head, the name of the network's submodule whose output it reads.
        self._head_inputs: dict[str, str] = {}
        self._add_heads()

    def _add_heads(self) -> None:
        network = self.network
        feature_count = network.head.in_features
        if self._recipe.auxiliary_loss_weight and network.auxiliary_input:
            module_name, channel_count = network.auxiliary_input
            self._head_inputs["auxiliary"] = module_name
            self.heads["auxiliary"] = _build_auxiliary_head(
                channel_count, network.head.out_features
            )
        if "features" in self._targets:
            self._head_inputs["features"] = "body"
            self.heads["features"] = nn.Linear(feature_count, self._targets["features"].shape[1])
        if "feature_maps" in self._targets and network.feature_map_module:
            self._head_inputs["feature_maps"] = network.feature_map_module
            self.heads["feature_maps"] = nn.Conv2d(
                feature_count, self._targets["feature_maps"].shape[1], kernel_size=1
            )

    def replicate(self) -> Self:
        """Return a copy that shares the weights and targets, but not the gradients or buffers."""
        tensors = (self._labels, self._target_index_by_image, *self._targets.values())
        shared: dict[int, object] = {id(tensor): tensor for tensor in tensors}
        for parameter in self.parameters():
            shared[id(parameter)] = nn.Parameter(parameter.data, parameter.requires_grad)
        return deepcopy(self, shared)

    def sample_dropout_mask(self, batch_size: int) -> Tensor | None:
        """Return the factors for the head's inputs, from torch's global generator."""
        if not self._head_dropout:
            return None
        head = self.network.head
        return F.dropout(head.weight.new_ones(batch_size, head.in_features), self._head_dropout)

    def select_view(self, indices: Tensor, view: int) -> tuple[Tensor, Tensor]:
        """Return the `indices` for `forward` and the augmentation noise of the teacher's `view`."""
        noise = self._view_noise[view][:, self._target_index_by_image[indices]]
        return indices + (view + 1) * len(self._labels), noise

    def get_target_feature_maps(self, indices: Tensor) -> Tensor | None:
        """Return the teacher's feature maps for `indices`, or None if the loss uses none.

        The caller must transform them like the images before it passes them to `forward`.
        """
        if "feature_maps" not in self.heads:
            return None
        return self._targets["feature_maps"][self._target_index_by_image[indices]].float()

    def forward(
        self,
        images: Tensor,
        indices: Tensor,
        mix_ratio: Scalar | None,
        target_feature_maps: Tensor | None,
        dropout_mask: Tensor | None = None,
    ) -> Tensor:
        """Return the mean loss of a batch.

        Args:
            images: Resized and augmented images, shape (batch, channel, height, width).
            indices: Their data set indices, shape (batch,), or a result of `select_view`.
            mix_ratio: The weight of the previous image after mixup or CutMix; None if unmixed.
            target_feature_maps: The augmented result of `get_target_feature_maps`.
            dropout_mask: A result of `sample_dropout_mask`.
        """
        outputs = self._compute_outputs(images, dropout_mask)
        if target_feature_maps is not None:
            target_feature_maps = F.adaptive_avg_pool2d(
                target_feature_maps,
                outputs["feature_maps"].shape[2:],  # type: ignore[arg-type]
            )
        loss = self._compute_loss(outputs, indices, target_feature_maps)
        if mix_ratio is None:
            return loss
        previous_indices = indices.roll(1)
        previous_maps = None if target_feature_maps is None else target_feature_maps.roll(1, 0)
        previous_image_loss = self._compute_loss(outputs, previous_indices, previous_maps)
        return loss + mix_ratio * (previous_image_loss - loss)

    def _compute_outputs(self, images: Tensor, dropout_mask: Tensor | None) -> dict[str, Tensor]:
        """Return the network's "logits" and the output of each head, in float32."""
        outputs: dict[str, Tensor] = {}

        def run_head(head_name: str, module: nn.Module, inputs: object, output: Tensor) -> None:
            outputs[head_name] = self.heads[head_name](output).float()

        with ExitStack() as hooks:
            for head_name, module_name in self._head_inputs.items():
                module = self.network.get_submodule(module_name)
                hooks.enter_context(module.register_forward_hook(partial(run_head, head_name)))
            features = self.network.extract_features(images)
        if dropout_mask is not None:
            features = features * dropout_mask
        outputs["logits"] = self.network.head(features).float()
        return outputs

    def _compute_loss(
        self, outputs: dict[str, Tensor], indices: Tensor, target_feature_maps: Tensor | None
    ) -> Tensor:
        """Return the mean loss of `outputs` against the labels and targets of `indices`."""
        logits = outputs["logits"]
        view_offsets = indices // len(self._labels)
        indices = indices % len(self._labels)
        labels = self._labels[indices]
        target_indices = self._target_index_by_image[indices]
        has_target = target_indices >= 0
        losses = F.cross_entropy(
            logits, labels, reduction="none", label_smoothing=self._recipe.label_smoothing
        )
        if "logits" in self._targets:
            # Soft targets (Hinton et al., 2015) and labels have equal weight.
            temperature = _DISTILLATION_TEMPERATURE
            rows = view_offsets * len(self._targets["indices"]) + target_indices
            soft_targets = (self._targets["logits"][rows] / temperature).softmax(dim=1)
            soft_losses = F.cross_entropy(logits / temperature, soft_targets, reduction="none")
            losses = torch.where(has_target, (losses + soft_losses * temperature**2) / 2, losses)
        if "features" in outputs:
            errors = outputs["features"] - self._targets["features"][target_indices]
            losses = losses + _FEATURE_LOSS_WEIGHT * has_target * errors.square().mean(dim=1)
        if target_feature_maps is not None:
            errors = outputs["feature_maps"] - target_feature_maps
            squared_errors = errors.square().mean(dim=(1, 2, 3))
            losses = losses + _FEATURE_MAP_LOSS_WEIGHT * has_target * squared_errors
        if "auxiliary" in outputs:
            auxiliary_loss = F.cross_entropy(outputs["auxiliary"], labels)
            losses = losses + self._recipe.auxiliary_loss_weight * auxiliary_loss
        return losses.mean()


class _AuxiliaryPooling(nn.Module):
    """Average pooling to 2x2: DARTS's 5x5 windows on a 7x7 or 8x8 map, scaled to any map size."""

    def forward(self, feature_map: Tensor) -> Tensor:
        sizes = feature_map.shape[2:]
        kernel_size = [round(0.66 * size) for size in sizes]
        stride = [max(1, size - kernel) for size, kernel in zip(sizes, kernel_size, strict=True)]
        return F.avg_pool2d(feature_map, kernel_size, stride).expand(-1, -1, 2, 2)


def _build_auxiliary_head(channel_count: int, class_count: int) -> nn.Module:
    """Build the auxiliary classifier of DARTS (Liu et al., 2019)."""
    return nn.Sequential(
        nn.ReLU(),
        _AuxiliaryPooling(),
        nn.Conv2d(channel_count, 128, kernel_size=1, bias=False),
        nn.BatchNorm2d(128),
        nn.ReLU(),
        nn.Conv2d(128, 768, kernel_size=2, bias=False),
        nn.BatchNorm2d(768),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(768, class_count),
    )
