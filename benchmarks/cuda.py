"""Training throughput on a CUDA GPU, with eager steps and with CUDA graphs.

    python -m benchmarks.cuda [ARCH ...]

It trains on random pixels of CIFAR-10's shape. A step includes resizing, augmentation at full
strength and the optimizer, and counts as 6 FLOPs per MAC. A sub-network is fine-tuned from random
weights; its frozen layers need fewer FLOPs than are counted.
"""

import argparse
import time
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks.common import (
    TRAINING_FLOPS_PER_MAC,
    create_full_cost_recipe,
    print_header,
    print_row,
)
from evocell.core.types import Fidelity, Task
from evocell.core.units import format_count
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.registry import detect_space_name, open_space
from evocell.training.device import DeviceConfig, select_device
from evocell.training.job import TrainingJob
from evocell.training.loop import CHECK_INTERVAL_STEPS
from evocell.training.recipes import FINE_TUNING_RECIPE
from evocell.training.trainer import Trainer


class Variant(NamedTuple):
    """One column of the table."""

    title: str
    uses_cuda_graphs: bool
    batch_size: int


DEFAULT_ARCHS = [
    "hybrid:max@24:max@32:max@96,conv3",
    "hybrid:max@32:max@64,basic:max@144,basic",
    "hybrid:max@128,basic:max@256,basic:max@512,basic",
    "nsga-vit:3@256",
    "mobilenetv3_large_100 size=96",
    "vit_small_patch14_dinov2 size=112",
]
VARIANTS = [
    Variant("Eager, batch 128", uses_cuda_graphs=False, batch_size=128),
    Variant("CUDA graph, batch 128", uses_cuda_graphs=True, batch_size=128),
    Variant("CUDA graph, batch 512", uses_cuda_graphs=True, batch_size=512),
]
IMAGE_COUNT = 8192
# The trainer synchronizes with the GPU and reports progress after step 1 and then at every check
# interval, so the second report ends the warmup and the last one ends the timed steps.
WARMUP_STEP_COUNT = 1 + CHECK_INTERVAL_STEPS
TIMED_STEP_COUNT = 8 * CHECK_INTERVAL_STEPS


def measure_images_per_second(trainer: Trainer, arch: Hashable, variant: Variant) -> float:
    """Return the training throughput of `arch` under `variant`, excluding the warmup steps."""
    recipe = create_full_cost_recipe()
    if isinstance(arch, PretrainedArch):
        augmentation = replace(FINE_TUNING_RECIPE.augmentation, ramp_epochs=None)
        recipe = replace(FINE_TUNING_RECIPE, augmentation=augmentation)
    job = TrainingJob(
        arch=arch,
        recipe=replace(recipe, batch_size=variant.batch_size),
        budget=Fidelity(image_count=(WARMUP_STEP_COUNT + TIMED_STEP_COUNT) * variant.batch_size),
        train_indices=np.arange(IMAGE_COUNT),
    )
    report_times: list[float] = []
    with mock.patch.object(DeviceConfig, "uses_cuda_graphs", variant.uses_cuda_graphs):
        trainer.train(job, on_progress=lambda _: report_times.append(time.perf_counter()))
    return TIMED_STEP_COUNT * variant.batch_size / (report_times[-1] - report_times[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("archs", nargs="*", default=DEFAULT_ARCHS)
    arguments = parser.parse_args()

    task = Task()
    pixels = np.random.default_rng(0).integers(256, size=(IMAGE_COUNT, 32, 32, 3), dtype=np.uint8)
    labels = np.arange(IMAGE_COUNT) % task.class_count
    device_config = select_device("cuda")
    titles = [variant.title for variant in VARIANTS]
    print_header(f"Images per second on {device_config.name}", "MACs", *titles, "TFLOP/s")
    for arch_text in arguments.archs:
        space = open_space(detect_space_name(arch_text), task)
        arch = space.from_text(arch_text)
        trainer = Trainer(
            pixels, labels, task=space.get_input_task(arch), device_config=device_config, seed=0
        )
        macs = space.compute_cost(arch).macs
        throughputs = [measure_images_per_second(trainer, arch, variant) for variant in VARIANTS]
        teraflops = TRAINING_FLOPS_PER_MAC * macs * throughputs[-1] / 1e12
        cells = [f"{throughput:,.0f}" for throughput in throughputs]
        print_row(f"`{arch_text}`", format_count(macs), *cells, f"{teraflops:.0f}")


if __name__ == "__main__":
    main()
