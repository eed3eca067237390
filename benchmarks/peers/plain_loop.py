# /// script
# dependencies = ["timm"]
# ///
"""Fine-tune the first blocks of a timm MobileNet or EfficientNet, in a plain loop with AdamW."""

from typing import Any

import torch
from torch import nn

from benchmarks.peers import harness
from benchmarks.peers.curve import compute_curve, serialize_curve
from benchmarks.peers.fine_tuner import FineTuner, Recipe
from benchmarks.peers.timm_model import TimmModel


def truncate_network(network: Any, *, depth: int, class_count: int) -> nn.Sequential:
    """Return the first `depth` blocks, the expansion of the next block, and a linear head."""
    blocks = [block for stage in network.blocks for block in stage]
    if depth >= len(blocks) or not hasattr(blocks[depth], "conv_pwl"):
        raise ValueError(f"depth={depth} must be the index of an inverted residual block.")
    expansion = blocks[depth].conv_pw
    head = nn.Linear(expansion.out_channels, class_count)
    return nn.Sequential(
        network.conv_stem,
        network.bn1,
        *blocks[:depth],
        expansion,
        blocks[depth].bn1,
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        head,
    ).to(memory_format=torch.channels_last)


def main() -> None:
    parser = harness.create_parser(__doc__)
    parser.add_argument("--backbone", required=True)
    parser.add_argument("--depth", type=int, required=True)
    parser.add_argument("--epochs", type=float, required=True)
    parser.add_argument("--learning-rate", type=float, required=True)
    arguments = parser.parse_args()

    harness.initialize_process()
    train, valid, test = harness.load_splits(arguments.splits_file)
    model = TimmModel.load(arguments.backbone, resolution=train.pixels.shape[1], class_count=0)
    model.network = truncate_network(
        model.network, depth=arguments.depth, class_count=train.class_count
    )
    recipe = Recipe(
        learning_rate=arguments.learning_rate,
        weight_decay=0.01,
        batch_size=32,
        max_epochs=arguments.epochs,
    )
    candidates = FineTuner(model, recipe, train=train, valid=valid, test=test).fit()
    print(serialize_curve(compute_curve(candidates)))


if __name__ == "__main__":
    main()
