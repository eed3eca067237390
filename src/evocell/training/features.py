"""Forward passes through frozen sub-networks."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from evocell.data.fingerprints import Indices
from evocell.networks.classifier import Classifier
from evocell.networks.pretrained.base import PretrainedClassifier
from evocell.networks.pretrained.builder import (
    BackboneWeights,
    build_pretrained_network,
    inherit_weights,
)
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.training.batches import to_network_input, to_tensor
from evocell.training.class_imbalance import interleave_classes
from evocell.training.device import disable_malloc_trim
from evocell.training.linear_head import LinearHead, fit_logistic_head
from evocell.training.thread_group import open_thread_group, reduce_torch_threads
from evocell.training.trainer import Trainer

# On a CPU, batches of this size keep most activations in each core's cache.
_CPU_PIXELS_PER_BATCH = 16 * 96 * 96
_GPU_PIXELS_PER_BATCH = 128 * 224 * 224
_MIN_BATCH_SIZE = 4
# Edited layers are fitted on this many pixels.
_FITTING_PIXEL_COUNT = 96 * 128 * 128
_FITTING_IMAGE_COUNT_RANGE = (48, 192)
_HEAD_IMAGES_PER_CLASS = 25
_HEAD_IMAGE_COUNT_RANGE = (320, 1_500)


@reduce_torch_threads()
def build_inherited_network(
    trainer: Trainer, arch: PretrainedArch, backbone: BackboneWeights, train_indices: Indices
) -> PretrainedClassifier:
    """Return `arch` with the weights of `backbone` and a zero head, on the trainer's device.

    Its edited layers are fitted on the first images of `train_indices`.
    """
    disable_malloc_trim()
    config = trainer.device_config
    with torch.random.fork_rng([]):
        network = build_pretrained_network(arch, trainer.task, kernels=config.kernels)
    network.to(config.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    min_count, max_count = _FITTING_IMAGE_COUNT_RANGE
    image_count = min(max_count, max(min_count, _FITTING_PIXEL_COUNT // _count_pixels(trainer)))
    indices = to_tensor(train_indices[: image_count if arch.is_edited else 1], config.device)
    inherit_weights(network, backbone, to_network_input(trainer.pixels[indices]))
    for parameter in network.head.parameters():
        parameter.data.zero_()
    return network


def split_into_batches(trainer: Trainer, indices: Indices) -> tuple[Tensor, ...]:
    """Split `indices` into inference batches for the trainer's device and input size."""
    device = trainer.device_config.device
    pixel_count = _CPU_PIXELS_PER_BATCH if device == "cpu" else _GPU_PIXELS_PER_BATCH
    batch_size = max(_MIN_BATCH_SIZE, pixel_count // _count_pixels(trainer))
    return torch.split(to_tensor(indices, device), batch_size)


def iterate_features(
    trainer: Trainer,
    network: PretrainedClassifier,
    indices: Indices,
    transform: Callable[[Tensor], Tensor] = lambda images: images,
) -> Iterator[Tensor]:
    """Yield the trunk's float32 features for each batch of the images at `indices`."""

    def extract_features(images: Tensor) -> Tensor:
        features: Tensor = network.trunk(network.normalize(transform(images)))
        return features.float()

    return iterate_outputs(trainer, network, indices, extract_features)


def iterate_outputs[Output](
    trainer: Trainer, network: Classifier, indices: Indices, forward: Callable[[Tensor], Output]
) -> Iterator[Output]:
    """Yield what `forward`, which runs `network`, returns for each batch of images at `indices`."""

    def run_batch(batch: Tensor) -> Output:
        images = to_network_input(trainer.pixels[batch])
        with torch.no_grad(), trainer.device_config.autocast():
            return forward(images)

    batches = split_into_batches(trainer, indices)
    with open_thread_group(network, trainer.device_config, len(batches)) as threads:
        yield from threads.map(run_batch, batches)


def initialize_head(
    trainer: Trainer, network: PretrainedClassifier, train_indices: Indices
) -> None:
    """Fit the head on a small sample, so that fine-tuning does not distort the features."""
    class_count = trainer.task.class_count
    image_count = np.clip(_HEAD_IMAGES_PER_CLASS * class_count, *_HEAD_IMAGE_COUNT_RANGE)
    indices = interleave_classes(train_indices, trainer.get_labels(train_indices))[:image_count]
    features = torch.cat(list(iterate_features(trainer, network, indices)))
    labels = to_tensor(trainer.get_labels(indices), features.device)
    install_head(network, fit_logistic_head(features, labels, class_count=class_count), features)


@torch.no_grad()
def install_head(network: PretrainedClassifier, head: LinearHead, features: Tensor) -> None:
    """Make `network` compute `head`, also with the batch statistics that fine-tuning uses."""
    norm = network.feature_norm
    variance, mean = torch.var_mean(features, dim=0, correction=0)
    norm.get_buffer("running_mean").copy_(mean)
    norm.get_buffer("running_var").copy_(variance)
    network.head.weight.copy_(head.weight * (variance + norm.eps).sqrt())
    network.head.bias.copy_(head.compute_logits(mean))


def _count_pixels(trainer: Trainer) -> int:
    return trainer.task.height * trainer.task.width
