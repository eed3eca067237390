"""What editing a ViT's layers gains over choosing its resolution and truncation alone.

    python -m benchmarks.pretrained.vit_edits DATA [--backbone NAME] [--seconds 120]

The search probes the backbone for `--seconds`, and every unedited size and truncation in the range
is probed too. At each limit on MACs, the best probe with and without edits gets a linear head and
is scored on the validation images, which no probe has seen.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import print_header, print_row
from benchmarks.image_data import ImageData
from benchmarks.pretrained.probes import Point, run_probes
from evocell.backbones.loader import open_backbone
from evocell.core.progress import ProgressObserver
from evocell.core.types import Fidelity
from evocell.core.units import format_count
from evocell.execution.executor import InlineExecutor
from evocell.pipeline.frozen_model import fit_frozen_model
from evocell.pipeline.shared_backbones import SharedBackbone
from evocell.pipeline.training_context import DeviceRequest, TrainingContext
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.space import PRETRAINING_RESOLUTION, PretrainedSpace
from evocell.training.class_imbalance import interleave_classes
from evocell.training.probe import Prober

MAC_LIMITS = (40e6, 80e6, 160e6)
PROBE_IMAGE_COUNT = 768


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--backbone", default="vit_tiny_patch16_224")
    parser.add_argument("--seconds", type=float, default=120)
    arguments = parser.parse_args()

    searched = run_probes(
        arguments.data,
        seconds=arguments.seconds,
        backbone=arguments.backbone,
        max_macs=int(max(MAC_LIMITS)),
        finalists=2,
    )
    data = ImageData.load(str(arguments.data), PRETRAINING_RESOLUTION)
    splits, executor = data.splits, InlineExecutor()
    backbone = open_backbone(arguments.backbone, ProgressObserver())
    space = PretrainedSpace(data.task, (backbone.name,))
    context = TrainingContext(
        pixels=executor.share_array(splits.dataset.pixels),
        labels=executor.share_array(splits.dataset.labels),
        task=data.task,
        device_request=DeviceRequest("auto", "auto"),
        seed=0,
        metric="accuracy",
        backbones={backbone.name: SharedBackbone.share(backbone, executor)},
    )

    labels = splits.dataset.labels[splits.train_indices]
    prober = Prober(interleave_classes(splits.train_indices, labels)[:PROBE_IMAGE_COUNT])
    unedited = []
    for whole in space.list_whole_networks(space.layouts[0]):
        truncations = map(whole.truncate, range(1, whole.depth + 1))
        within = [arch for arch in truncations if space.compute_cost(arch).macs <= max(MAC_LIMITS)]
        if len(within) > 1:
            trainer = replace(context, task=space.get_input_task(whole)).create_trainer()
            scores = prober.probe(trainer, within[-1], context.load_backbone(whole))
            for depth, depth_scores in scores.items():
                arch = whole.truncate(depth)
                unedited.append(Point(0, arch, space.compute_cost(arch).macs, depth_scores.score))

    def describe_best(points: list[Point], limit: float) -> str:
        best = max((point for point in points if point.macs <= limit), key=lambda p: p.score)
        options = space.to_text(best.arch).partition(" ")[2]
        return f"{validate(best.arch):.1%}, `{options}`"

    def validate(arch: PretrainedArch) -> float:
        result = fit_frozen_model(
            replace(context, task=space.get_input_task(arch)),
            arch,
            train_indices=splits.train_indices,
            valid_indices=splits.valid_indices,
            budget=Fidelity(1_200),
            on_progress=lambda fraction: None,
        )
        return result.scores.accuracy if result.scores else np.nan

    edited = [point for point in searched if point.arch.is_edited]
    print_header("ViT within", "Best resolution and truncation", "Best with edits")
    for limit in MAC_LIMITS:
        cells = (describe_best(points, limit) for points in (unedited, edited))
        print_row(f"{arguments.data.name}, {format_count(limit)} MACs", *cells)


if __name__ == "__main__":
    main()
