import pytest
import torch

from evocell.training.recipes import RECIPE_SETTINGS, RECIPES

FAST = RECIPES["fast"]


@pytest.mark.parametrize(("image_count", "expected"), [(200, 32), (700, 64), (45_000, 128)])
def test_batch_size_grows_with_image_count(image_count, expected):
    assert FAST.for_image_count(image_count).batch_size == expected


def test_small_data_set_gets_more_weight_decay():
    assert FAST.for_image_count(200).weight_decay > 4 * FAST.for_image_count(45_000).weight_decay


@pytest.mark.parametrize(("image_count", "expected"), [(200, 0.4), (45_000, 0)])
def test_head_dropout_applies_only_if_network_can_overfit(image_count, expected):
    assert FAST.get_head_dropout(100_000, image_count) == expected


def test_published_recipe_is_not_adapted_to_image_count():
    assert RECIPES["thesis"].for_image_count(200) == RECIPES["thesis"]


@pytest.mark.parametrize("key", sorted(RECIPE_SETTINGS))
def test_each_setting_overrides_a_field(key):
    assert FAST.with_settings({key: 0.123}) != FAST


def test_fine_tuning_scales_muon_learning_rate():
    assert FAST.for_fine_tuning(4000, 1000, {}).muon_learning_rate == FAST.muon_learning_rate / 2


def test_fine_tuning_does_not_scale_overrides():
    recipe = FAST.for_fine_tuning(4000, 1000, {"weight_decay": 0.3, "muon_rate": 0.1})
    assert recipe.weight_decay == 0.3
    assert recipe.muon_learning_rate == 0.1


@pytest.mark.parametrize(
    ("parameter_count", "image_count", "expected_epochs"),
    [(550_000, 45_000, 2), (10_000, 45_000, 90), (550_000, 1_280, 12)],
    ids=["can_overfit", "underfits", "minimum_of_120_steps"],
)
def test_fade_out_depends_on_parameters_per_image(parameter_count, image_count, expected_epochs):
    assert FAST.get_fade_out_epochs(parameter_count, image_count) == expected_epochs


def test_thesis_schedule_matches_torch_cosine_annealing():
    recipe = RECIPES["thesis"]
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=20)
    for step in range(20):
        learning_rate = recipe.learning_rate * recipe.get_learning_rate_factor(step / 20)
        assert learning_rate == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize("epoch_count", [100, 300])
def test_imagenet_recipe_warms_up_for_ten_epochs(epoch_count):
    recipe = RECIPES["thesis-imagenet"].with_epochs(epoch_count)
    factors = [recipe.get_learning_rate_factor(epoch / epoch_count) for epoch in range(epoch_count)]
    assert factors.index(max(factors)) == 10
