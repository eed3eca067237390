"""Measurement of training and inference throughput."""

import time
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import torch

from evocell.core.types import Fidelity, Task
from evocell.networks.registry import build_network
from evocell.training.batches import to_network_input
from evocell.training.device import DeviceConfig, disable_malloc_trim
from evocell.training.features import split_into_batches
from evocell.training.job import TrainingJob
from evocell.training.loop import CHECK_INTERVAL_STEPS
from evocell.training.recipes import Recipe
from evocell.training.thread_group import open_thread_group, reduce_torch_threads
from evocell.training.trainer import Trainer

_INFERENCE_IMAGE_COUNT = 16
_MAX_BATCH_SIZE = 1024
# A shorter run could fit in one time slice of a busy CPU.
_MIN_INFERENCE_SECONDS = 0.1


def measure_seconds_per_image(
    arch: Hashable, task: Task, recipe: Recipe, device_config: DeviceConfig
) -> float:
    """Return the steady-state training time per image of `arch` with `recipe`.

    It times a few steps on random pixels of the shape in `task`, so it needs no data set.
    """
    batch_size = recipe.batch_size
    shape = (batch_size, task.height, task.width, task.channels)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    labels = np.arange(batch_size) % task.class_count
    trainer = Trainer(pixels, labels, task=task, device_config=device_config, seed=0)

    # Warmup steps allocate memory, load kernels and capture the CUDA graph. The counts are chosen
    # so that the last two progress reports enclose exactly the timed steps.
    if device_config.device == "cpu":
        warmup_step_count = 1
        timed_step_count = 2
    else:
        warmup_step_count = 1 + CHECK_INTERVAL_STEPS
        timed_step_count = CHECK_INTERVAL_STEPS
    job = TrainingJob(
        arch=arch,
        recipe=replace(recipe, low_resolution_fraction=0.0, batch_norm_warmup=False),
        budget=Fidelity(image_count=batch_size * (warmup_step_count + timed_step_count)),
        train_indices=np.arange(batch_size),
    )
    report_times: list[float] = []
    trainer.train(job, on_progress=lambda _: report_times.append(time.monotonic()))
    return (report_times[-1] - report_times[-2]) / (batch_size * timed_step_count)


def measure_inference_seconds(arch: Hashable, task: Task, device_config: DeviceConfig) -> float:
    """Return the steady-state time per image of a forward pass of `arch`, on random pixels."""
    shape = (_INFERENCE_IMAGE_COUNT, task.height, task.width, task.channels)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    labels = np.zeros(len(pixels), np.int64)
    trainer = Trainer(pixels, labels, task=task, device_config=device_config, seed=0)
    disable_malloc_trim()
    with torch.random.fork_rng([]), reduce_torch_threads():
        network = build_network(arch, task, device_config.kernels).eval()
        network.to(device_config.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    batch = split_into_batches(trainer, np.arange(_MAX_BATCH_SIZE) % len(pixels))[0]

    def run_batch(_: int) -> None:
        with torch.no_grad(), device_config.autocast():
            network(to_network_input(trainer.pixels[batch])).cpu()

    with open_thread_group(network, device_config, device_config.thread_count) as threads:
        # The first run allocates memory and loads kernels.
        list(threads.map(run_batch, range(threads.size)))
        start_time = time.monotonic()
        image_count = 0
        while (seconds := time.monotonic() - start_time) < _MIN_INFERENCE_SECONDS:
            list(threads.map(run_batch, range(threads.size)))
            image_count += threads.size * len(batch)
    return seconds / image_count
