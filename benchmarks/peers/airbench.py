# /// script
# dependencies = ["numpy", "torch"]
# ///
"""A network and recipe in the style of cifar10-airbench (Jordan, 2024), scaled for a CPU.

It has a frozen whitening stem, three pooled pairs of convolutions with identity initialization,
batch norm without a scale, Muon on renormalized filters, and flips that alternate by epoch. Like
evocell's models, it is scored without test-time augmentation.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.peers.clock import get_elapsed_seconds
from benchmarks.peers.curve import Candidate, compute_curve, serialize_curve
from benchmarks.peers.harness import (
    HAS_BFLOAT16,
    MAX_VALID_IMAGE_COUNT,
    Split,
    autocast,
    compute_accuracy,
    count_macs,
    create_parser,
    flip_horizontally,
    initialize_process,
    load_splits,
    translate_randomly,
)

PUBLISHED_BATCH_SIZE = 2000
WHITENING_IMAGE_COUNT = 1000
MUON_MOMENTUM = 0.6
NEWTON_SCHULZ_STEP_COUNT = 3
MAX_EPOCHS_WITHOUT_TRANSLATION = 4
STEM_BIAS_TRAINING_FRACTION = 1 / 8
PIXEL_MEAN = 120
PIXEL_STD = 64


def normalize_pixels(pixels: Tensor) -> Tensor:
    """Convert uint8 `pixels` to floats of shape (image_count, channel_count, height, width)."""
    return pixels.permute(0, 3, 1, 2).float().sub_(PIXEL_MEAN).div_(PIXEL_STD)


def build_whitening_stem(images: Tensor) -> nn.Conv2d:
    """Return a convolution onto both signs of the whitened principal components of 2x2 patches."""
    patches = F.unfold(images, 2).mT.flatten(0, 1)
    variances, components = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (components / (variances + 5e-4).sqrt()).T
    stem = nn.Conv2d(images.shape[1], 2 * len(filters), 2)
    stem.weight.requires_grad_(False).copy_(torch.cat([filters, -filters]).view_as(stem.weight))
    return stem


def build_block(in_channels: int, out_channels: int, *, pool: bool) -> list[nn.Module]:
    convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
    nn.init.dirac_(convolution.weight[:in_channels])
    pooling = [nn.MaxPool2d(2)] if pool else []
    batch_norm = nn.BatchNorm2d(out_channels, eps=1e-12, momentum=0.4)
    batch_norm.weight.requires_grad_(False)
    return [convolution, *pooling, batch_norm, nn.GELU()]


class Network(nn.Module):
    """The airbench network, with a stem that whitens `sample_images` and one stage per width."""

    def __init__(self, sample_images: Tensor, widths: list[int], class_count: int) -> None:
        super().__init__()
        self.stem = build_whitening_stem(sample_images)
        self.body = nn.Sequential(nn.GELU())
        for in_channels, out_channels in pairwise([self.stem.out_channels, *widths]):
            self.body.extend(build_block(in_channels, out_channels, pool=True))
            self.body.extend(build_block(out_channels, out_channels, pool=False))
        self.head = nn.Linear(widths[-1], class_count, bias=False)
        self.head.weight.data /= self.head.weight.std().item()

    def forward(self, images: Tensor) -> Tensor:
        features = self.body(self.stem(images)).amax(dim=(2, 3))
        return self.head(features) / self.head.in_features


def orthogonalize_update(update: Tensor) -> Tensor:
    """Approximately orthogonalize the filters of `update` by Newton-Schulz iteration."""
    matrix = F.normalize(update.flatten(), dim=0).view(len(update), -1)
    if HAS_BFLOAT16:
        matrix = matrix.bfloat16()
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix.view_as(update)


@torch.no_grad()
def apply_muon_step(weight: Tensor, momentum_buffer: Tensor, learning_rate: float) -> None:
    """Renormalize `weight`, and update it with its orthogonalized Nesterov momentum."""
    gradient = weight.grad
    assert gradient is not None
    momentum_buffer.mul_(MUON_MOMENTUM).add_(gradient)
    update = gradient.add_(momentum_buffer, alpha=MUON_MOMENTUM)
    weight.mul_(len(weight) ** 0.5 / weight.norm())
    weight.sub_(orthogonalize_update(update), alpha=learning_rate)


def build_sgd(network: Network, batch_size: int) -> torch.optim.SGD:
    """Return the optimizer of the biases and the head. Each group has a `peak_learning_rate`."""
    biases = [parameter for name, parameter in network.named_parameters() if name.endswith("bias")]
    batch_scale = batch_size / PUBLISHED_BATCH_SIZE
    groups = [
        {
            "params": parameters,
            "peak_learning_rate": learning_rate,
            "weight_decay": 0.004 * batch_scale / learning_rate,
        }
        for parameters, learning_rate in (
            (biases, 0.053 * batch_size),
            ([network.head.weight], 0.67 * batch_size),
        )
    ]
    return torch.optim.SGD(groups, momentum=0.85, nesterov=True, fused=True)


def train_network(
    network: Network, split: Split, *, epochs: float, batch_size: int, muon_learning_rate: float
) -> None:
    """Train `network` in place, with learning rates that decay linearly to zero."""
    sgd = build_sgd(network, batch_size)
    filters = [parameter for parameter in network.body.parameters() if parameter.ndim == 4]
    momentum_buffers = [torch.zeros_like(weight) for weight in filters]
    image_count = len(split.labels)
    flip_mask = torch.rand(image_count) < 0.5
    steps_per_epoch = image_count // batch_size
    step_count = round(epochs * steps_per_epoch)
    for step in range(step_count):
        epoch, batch_index = divmod(step, steps_per_epoch)
        if batch_index == 0:
            batches = torch.randperm(image_count).split(batch_size)
        indices = batches[batch_index]
        # Once the stem's bias is frozen too, the first convolution needs no input gradient.
        trains_stem_bias = step < STEM_BIAS_TRAINING_FRACTION * step_count
        network.stem.get_parameter("bias").requires_grad_(trains_stem_bias)

        images = normalize_pixels(split.pixels[indices])
        images = flip_horizontally(images, flip_mask[indices] ^ bool(epoch % 2))
        with autocast():
            if epochs > MAX_EPOCHS_WITHOUT_TRANSLATION:
                images = translate_randomly(images, max_offset=2)
            logits = network(images)
        F.cross_entropy(logits.float(), split.labels[indices], label_smoothing=0.2).backward()

        learning_rate_factor = 1 - step / step_count
        for group in sgd.param_groups:
            group["lr"] = group["peak_learning_rate"] * learning_rate_factor
        sgd.step()
        for weight, momentum_buffer in zip(filters, momentum_buffers, strict=True):
            apply_muon_step(weight, momentum_buffer, muon_learning_rate * learning_rate_factor)
        network.zero_grad()


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--widths", type=int, nargs=3, default=[32, 64, 128])
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--muon-learning-rate", type=float, default=0.18)
    arguments = parser.parse_args()

    initialize_process()
    train, valid, test = load_splits(arguments.splits_file)
    sample_images = normalize_pixels(train.pixels[:WHITENING_IMAGE_COUNT])
    network = Network(sample_images, arguments.widths, class_count=train.class_count)
    network.to(memory_format=torch.channels_last)
    train_network(
        network,
        train,
        epochs=arguments.epochs,
        batch_size=arguments.batch_size,
        muon_learning_rate=arguments.muon_learning_rate,
    )
    network.eval()

    def score_split(split: Split) -> float:
        resolution = split.pixels.shape[1]
        return compute_accuracy(lambda pixels: network(normalize_pixels(pixels)), split, resolution)

    candidate = Candidate(
        seconds=get_elapsed_seconds(),
        description=f"airbench at widths {arguments.widths}",
        macs=count_macs(lambda: network(normalize_pixels(train.pixels[:1]))),
        valid_accuracy=score_split(valid.sample(MAX_VALID_IMAGE_COUNT)),
        compute_test_accuracy=lambda: score_split(test),
    )
    print(serialize_curve(compute_curve([candidate])))


if __name__ == "__main__":
    main()
