import pytest
import torch

from evocell.training.augmentation import apply_mixup, augment_batch, get_augmentation_strength
from evocell.training.recipes import RECIPES, Augmentation

RAMPED = Augmentation(ramp_epochs=(2, 200))


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def make_coordinate_grid(height, width):
    """Return a batch whose two channels hold each pixel's y and x, from 0 to 1."""
    axes = ((torch.arange(size) + 0.5) / size for size in (height, width))
    return torch.stack(torch.meshgrid(*axes, indexing="ij")).expand(32, -1, -1, -1)


@pytest.mark.parametrize("strength", [0.0, 1.0])
def test_empty_augmentation_leaves_images_unchanged(generator, strength):
    images = torch.rand(64, 3, 12, 16, generator=generator)
    augmented, _ = augment_batch(
        images, Augmentation(flip=False), strength=strength, generator=generator
    )
    assert torch.equal(augmented, images)


@pytest.mark.parametrize("strength", [0.0, 1.0])
def test_flip_applies_to_about_half_of_the_images(generator, strength):
    images = torch.rand(64, 3, 12, 16, generator=generator)
    augmented, _ = augment_batch(images, Augmentation(), strength=strength, generator=generator)
    is_unchanged = (augmented == images).flatten(1).all(dim=1)
    is_flipped = (augmented == images.flip(3)).flatten(1).all(dim=1)
    assert torch.equal(is_flipped, ~is_unchanged)
    assert 16 < is_flipped.sum() < 48


@pytest.mark.parametrize("strength", [0.0, 1.0])
def test_feature_maps_get_the_same_transformation_as_images(generator, strength):
    original_maps = make_coordinate_grid(16, 24)
    images, feature_maps = augment_batch(
        make_coordinate_grid(48, 72),
        Augmentation(translation=0.1, rotation_degrees=20, zoom=0.2),
        strength=strength,
        generator=generator,
        feature_maps=original_maps,
    )
    assert (feature_maps - original_maps).abs().mean() > 0.08
    assert (torch.nn.functional.avg_pool2d(images, 3) - feature_maps).abs().mean() < 0.01


def test_darts_cutout_erases_16_of_32_pixels_per_side(generator):
    images = torch.rand(200, 1, 32, 32, generator=generator)
    cutout = Augmentation(flip=False, cutout=RECIPES["darts"].augmentation.cutout)
    augmented, _ = augment_batch(images, cutout, strength=1, generator=generator)
    erased_pixel_counts = ((augmented - images).abs() > 1e-6).sum(dim=(1, 2, 3))
    assert erased_pixel_counts.max() == 16 * 16
    assert erased_pixel_counts.min() >= 8 * 8


@pytest.mark.parametrize(("epochs", "expected"), [(0, 0), (2, 0), (20, 0.5), (999, 1)])
def test_strength_grows_with_training_length(epochs, expected):
    strength = get_augmentation_strength(RAMPED, epochs=epochs, progress=0, fade_out_epochs=2)
    assert strength == pytest.approx(expected)


@pytest.mark.parametrize(
    ("fade_out_epochs", "progress", "expected"),
    [
        (999, 0.7, 1),
        (999, 0.85, 0.5),
        (999, 0.96, 0),
        (10, 0.98, 1),
        (10, 0.994, 0.5),
        (10, 0.999, 0),
    ],
)
def test_strength_fades_out_at_end_of_training(fade_out_epochs, progress, expected):
    strength = get_augmentation_strength(
        RAMPED, epochs=1000, progress=progress, fade_out_epochs=fade_out_epochs
    )
    assert strength == pytest.approx(expected)


@pytest.mark.parametrize(
    ("mixup_alpha", "cutmix_alpha", "expected_methods"),
    [(1.0, 0.0, {"mixup"}), (0.0, 1.0, {"cutmix"}), (0.4, 1.0, {"mixup", "cutmix"})],
)
def test_mix_ratio_is_weight_of_previous_image(mixup_alpha, cutmix_alpha, expected_methods):
    colors = torch.eye(3)
    images = colors[:, :, None, None].repeat(1, 1, 10, 14)
    methods = set()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        for _ in range(20):
            mixed, ratio = apply_mixup(images, mixup_alpha=mixup_alpha, cutmix_alpha=cutmix_alpha)
            expected_colors = (1 - ratio) * colors + ratio * colors[[2, 0, 1]]
            torch.testing.assert_close(mixed.mean(dim=(2, 3)), expected_colors)
            methods.add("cutmix" if set(mixed.unique().tolist()) == {0, 1} else "mixup")
    assert methods == expected_methods


@pytest.mark.parametrize(("width", "expected_count"), [(6, 8), (9, 4)])
def test_quarter_turns_give_every_symmetry_of_the_image_shape(generator, width, expected_count):
    image = torch.rand(2, 6, width, generator=generator)
    augmented, _ = augment_batch(
        image.repeat(64, 1, 1, 1), Augmentation(quarter_turns=True), strength=0, generator=generator
    )
    symmetries = [
        view.rot90(count, (1, 2)) for view in (image, image.flip(2)) for count in range(4)
    ]
    expected = torch.stack([view for view in symmetries if view.shape == image.shape])
    assert len(expected) == expected_count
    assert torch.equal(augmented.unique(dim=0), expected.unique(dim=0))
