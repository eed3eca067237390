from dataclasses import replace
from math import inf

import pytest

from evocell.core.types import Task
from evocell.pipeline.gpu_batches import BatchScaler
from evocell.training.device import select_device
from evocell.training.recipes import FINE_TUNING_RECIPE, RECIPES

CPU = select_device("cpu")
LARGE_GPU = replace(CPU, device="cuda", gpu_memory_bytes=80 * 2**30)
SMALL_GPU = replace(LARGE_GPU, gpu_memory_bytes=8 * 2**30)
FAST = RECIPES["fast"].for_image_count(45_000)


@pytest.mark.parametrize(
    ("recipe", "device_config", "resolution", "train_image_count", "image_count", "expected"),
    [
        pytest.param(FAST, CPU, 32, 45_000, inf, 128, id="cpu"),
        pytest.param(FAST, LARGE_GPU, 32, 45_000, inf, 512, id="gpu"),
        pytest.param(FAST, LARGE_GPU, 32, 3_000, inf, 128, id="few_images"),
        pytest.param(FAST, LARGE_GPU, 32, 45_000, 200_000, 256, id="short_training"),
        pytest.param(RECIPES["darts"], LARGE_GPU, 32, 45_000, inf, 96, id="published"),
        pytest.param(FINE_TUNING_RECIPE, LARGE_GPU, 224, 45_000, inf, 128, id="large_images"),
        pytest.param(FINE_TUNING_RECIPE, SMALL_GPU, 224, 45_000, inf, 32, id="little_memory"),
    ],
)
def test_batch_size(recipe, device_config, resolution, train_image_count, image_count, expected):
    scaler = BatchScaler(device_config, train_image_count, overrides={})
    scaled = scaler.scale_recipe(recipe, Task(3, resolution, resolution), image_count)
    assert scaled.batch_size == expected


def test_weight_decay_follows_the_batch_size_unless_either_is_set():
    def scale(**overrides):
        scaler = BatchScaler(LARGE_GPU, 45_000, overrides)
        recipe = scaler.scale_recipe(FAST.with_settings(overrides), Task())
        return recipe.batch_size, recipe.weight_decay

    assert scale() == (512, 4 * FAST.weight_decay)
    assert scale(weight_decay=0.01) == (512, 0.01)
    assert scale(batch_size=64) == (64, FAST.weight_decay)
