"""Shared benchmark code: Markdown output, subprocess timing and the machine's peak FLOP rate."""

import compileall
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace

import evocell
from evocell.training.recipes import RECIPES, Recipe

EVOCELL_COMMAND = (sys.executable, "-m", "evocell")
# The forward pass takes 2 FLOPs per MAC, and the backward pass twice that.
TRAINING_FLOPS_PER_MAC = 6
_PEAK_REPEAT_COUNT = 12

# Precompile, as pip does. Otherwise a clone under PYTHONDONTWRITEBYTECODE would be compiled again
# by every timed process.
compileall.compile_dir(evocell.__path__[0], quiet=1)


def print_header(*titles: object) -> None:
    """Print the header and the delimiter row of a Markdown table."""
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def time_command(*command: object) -> tuple[float, str]:
    """Run `command`; return its wall-clock seconds, including process startup, and its stdout."""
    start_time = time.perf_counter()
    stdout = subprocess.check_output(list(map(str, command)), text=True)
    return time.perf_counter() - start_time, stdout


def get_test_accuracy(model: evocell.Model) -> float:
    """Return the test accuracy of `model`; raise ValueError if it was not tested."""
    if model.test_accuracy is None:
        raise ValueError(f"{model.path} has no test accuracy; finish its search or training.")
    return model.test_accuracy


def create_full_cost_recipe() -> Recipe:
    """Return the `fast` recipe without the schedules that make some of its steps cheaper."""
    recipe = RECIPES["fast"]
    return replace(
        recipe,
        low_resolution_fraction=0,
        batch_norm_warmup=False,
        augmentation=replace(recipe.augmentation, ramp_epochs=None),
    )


def measure_peak_gflops() -> float:
    """Return the float32 GFLOP/s of a large matmul or of a large 3x3 convolution, if higher."""
    import torch

    from evocell.training.device import disable_malloc_trim

    disable_malloc_trim()
    matrix = torch.randn(2048, 2048)
    images = torch.randn(32, 256, 32, 32).contiguous(memory_format=torch.channels_last)
    kernel = torch.randn(256, 256, 3, 3).contiguous(memory_format=torch.channels_last)
    matmul_flop_count = 2 * 2048**3
    convolution_flop_count = 2 * images.numel() * 256 * 9
    return max(
        _measure_best_gflops(lambda: matrix @ matrix, matmul_flop_count),
        _measure_best_gflops(
            lambda: torch.conv2d(images, kernel, padding=1), convolution_flop_count
        ),
    )


def _measure_best_gflops(operation: Callable[[], object], flop_count: int) -> float:
    """Return the GFLOP/s of the fastest of several calls of `operation`."""
    durations = []
    for _ in range(_PEAK_REPEAT_COUNT):
        start_time = time.perf_counter()
        operation()
        durations.append(time.perf_counter() - start_time)
    return flop_count / min(durations) / 1e9
