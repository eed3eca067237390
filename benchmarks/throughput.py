"""Float32 training throughput as a fraction of the machine's peak, and step time by operator.

    python -m benchmarks.throughput DATA [ARCH ...]

A step uses the `fast` recipe at batch size 128 and full resolution, and includes augmentation at
full strength and the optimizer. It counts as 6 FLOPs per MAC of the network as defined.
"""

import argparse
import re
import time
from collections import defaultdict
from dataclasses import replace

import torch

from benchmarks.common import (
    TRAINING_FLOPS_PER_MAC,
    create_full_cost_recipe,
    measure_peak_gflops,
    print_header,
    print_row,
)
from evocell.core.types import Fidelity, Task
from evocell.core.units import format_count
from evocell.data.dataset import load_images
from evocell.data.readers.registry import open_source
from evocell.data.splits import split_dataset
from evocell.spaces.registry import detect_space_name, open_space
from evocell.training.device import select_device
from evocell.training.job import TrainingJob
from evocell.training.trainer import Trainer

DEFAULT_ARCHS = [
    "hybrid:max@24:max@32:max@96,conv3",
    "hybrid:max@32:max@64,basic:max@144,basic",
    "hybrid:max@48:max@96,basic:max@224,basic",
    "nsga-vit:3@256",
    "nsga-vit:2@64",
]
# An operator belongs to the first category whose pattern matches its name. In the hybrid networks,
# only Muon uses matmul, and `fill_` mostly serves the gradient of pooling.
OPERATOR_PATTERNS = {
    "Convolution": "convolution",
    "Matmul": "mm$",
    "Pooling": "pool|fill_",
    "Normalization": "_norm",
    "Activation": "silu|gelu|softmax",
    "Copy": "copy_|cat$",
    "Other": "",
}
WARMUP_STEP_COUNT = 2
PROFILE_SECONDS = 2


def measure_images_per_second(trainer: Trainer, job: TrainingJob) -> float:
    start_time = time.perf_counter()
    images_seen = trainer.train(job).images_seen
    return images_seen / (time.perf_counter() - start_time)


def profile_operators(trainer: Trainer, job: TrainingJob) -> list[float]:
    """Return the fraction of operator time that `job` spends in each of `OPERATOR_PATTERNS`."""
    with torch.profiler.profile() as profile:
        trainer.train(job)
    time_by_category = defaultdict[str, float](float)
    for event in profile.key_averages():
        category = next(
            name for name, pattern in OPERATOR_PATTERNS.items() if re.search(pattern, event.key)
        )
        time_by_category[category] += event.self_cpu_time_total
    total_time = sum(time_by_category.values())
    return [time_by_category[category] / total_time for category in OPERATOR_PATTERNS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("archs", nargs="*", default=DEFAULT_ARCHS)
    parser.add_argument("--seconds", type=float, default=10)
    arguments = parser.parse_args()

    data = split_dataset(load_images(open_source(arguments.data), 32, 32))
    dataset = data.dataset
    task = Task(
        channels=dataset.pixels.shape[3], height=32, width=32, class_count=len(dataset.classes)
    )
    device_config = select_device("cpu", "float32")
    trainer = Trainer(
        dataset.pixels, dataset.labels, task=task, device_config=device_config, seed=0
    )
    recipe = create_full_cost_recipe()

    print_header("Network", "MACs", "Images per second", "Fraction of peak", *OPERATOR_PATTERNS)
    for arch_text in arguments.archs:
        space = open_space(detect_space_name(arch_text), task)
        arch = space.from_text(arch_text)
        macs = space.compute_cost(arch).macs
        warmup_job = TrainingJob(
            arch=arch,
            recipe=recipe,
            budget=Fidelity(image_count=WARMUP_STEP_COUNT * recipe.batch_size),
            train_indices=data.train_indices,
        )
        timed_job = replace(warmup_job, budget=Fidelity(seconds=arguments.seconds))
        profiled_job = replace(warmup_job, budget=Fidelity(seconds=PROFILE_SECONDS))

        trainer.train(warmup_job)
        # Measured again for each network, since the speed of a shared machine drifts.
        peak_gflops = measure_peak_gflops()
        images_per_second = measure_images_per_second(trainer, timed_job)
        gflops = TRAINING_FLOPS_PER_MAC * macs * images_per_second / 1e9
        print_row(
            f"`{arch_text}`",
            format_count(macs),
            f"{images_per_second:,.0f}",
            f"{gflops / peak_gflops:.0%}",
            *(f"{fraction:.0%}" for fraction in profile_operators(trainer, profiled_job)),
        )


if __name__ == "__main__":
    main()
