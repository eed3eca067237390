import pytest

from evocell.core.types import Task
from evocell.networks.registry import build_network
from evocell.pipeline.transfer_learning import adapt_fine_tuning_recipe
from evocell.spaces.pretrained.space import PretrainedSpace
from evocell.training.recipes import FINE_TUNING_RECIPE


@pytest.mark.parametrize(
    ("depth", "image_count", "trains_first_layer"),
    [(9, 5_000, False), (9, 50_000, True), (13, 50_000, False)],
)
def test_only_a_long_training_of_a_truncation_updates_early_layers(
    depth, image_count, trains_first_layer
):
    arch = PretrainedSpace(Task()).from_text(f"mobilenetv3_small_050 size=32 depth={depth}")
    network = build_network(arch, Task())
    recipe = adapt_fine_tuning_recipe(FINE_TUNING_RECIPE, arch, image_count, {})
    network.freeze_prefix(recipe.frozen_fraction)

    def is_trained(module):
        return any(parameter.requires_grad for parameter in module.parameters())

    assert not is_trained(network.trunk.stem)
    assert is_trained(network.trunk.layers[0]) == trains_first_layer


@pytest.mark.parametrize(
    ("size", "image_count", "expected"),
    [(96, 2_000, 32), (96, 6_000, 64), (64, 100_000, 128), (128, 100_000, 64), (224, 100_000, 32)],
)
def test_batch_size_grows_with_the_training_within_a_pixel_limit(size, image_count, expected):
    arch = PretrainedSpace(Task()).from_text(f"mobilenetv3_small_050 size={size}")
    assert (
        adapt_fine_tuning_recipe(FINE_TUNING_RECIPE, arch, image_count, {}).batch_size == expected
    )
    overrides = {"batch_size": 8}
    assert (
        adapt_fine_tuning_recipe(FINE_TUNING_RECIPE, arch, image_count, overrides).batch_size == 8
    )


@pytest.mark.parametrize(("quarter_turns", "trains_middle_layer"), [(False, False), (True, True)])
def test_deep_network_freezes_more_layers_only_for_upright_images(
    quarter_turns, trains_middle_layer
):
    arch = PretrainedSpace(Task()).from_text("mobilenetv3_small_050 size=32")
    recipe = FINE_TUNING_RECIPE.with_quarter_turns(quarter_turns)
    network = build_network(arch, Task())
    network.freeze_prefix(adapt_fine_tuning_recipe(recipe, arch, 5_000, {}).frozen_fraction)
    parameters = network.trunk.layers[5].parameters()
    assert any(parameter.requires_grad for parameter in parameters) == trains_middle_layer
