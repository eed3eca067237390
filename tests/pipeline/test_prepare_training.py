"""The decisions that follow from the data: horizontal flips, and the metric."""

import numpy as np
import pytest

import evocell


def make_line_images(image_count, *, flip_changes_class):
    """Return noise with one line: either of the two diagonals, or else horizontal or vertical."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 120, (image_count, 16, 16), dtype=np.uint8)
    labels = np.arange(image_count) % 2
    origins = rng.integers(8, size=(image_count, 2))
    offsets = np.arange(8)
    for image, label, (row, column) in zip(images, labels, origins, strict=True):
        if flip_changes_class:
            image[row + offsets, column + (offsets if label else 7 - offsets)] = 255
        else:
            image[row + offsets * label, column + offsets * (1 - label)] = 255
    return images, labels


@pytest.mark.parametrize("flip_changes_class", [True, False])
def test_search_disables_flips_only_if_they_change_the_class(
    tmp_path, quick_settings, flip_changes_class
):
    data = make_line_images(300, flip_changes_class=flip_changes_class)
    run = evocell.search(data, trials=1, out=tmp_path, finalists=1, **quick_settings)
    assert run.metadata.flip is not flip_changes_class
    assert run.best.test_accuracy > 0.9


def test_train_disables_harmful_flips_unless_they_are_requested(tmp_path):
    data = make_line_images(300, flip_changes_class=True)
    options = {"epochs": 8, "quiet": True}
    default = evocell.train("hybrid:max@8:max@16", data, out=tmp_path / "a", **options)
    flipped = evocell.train("hybrid:max@8:max@16", data, out=tmp_path / "b", flip=True, **options)
    assert default.scores.accuracy > 0.9
    assert flipped.scores.accuracy < 0.7


@pytest.fixture(scope="module")
def imbalanced_data():
    """One image in twenty has a stronger grating, by 1.2 standard deviations.

    That class is almost never the more probable one. The best possible balanced accuracy is the
    normal distribution function at 0.6, which is 72.6%.
    """
    rng = np.random.default_rng(0)
    image_count = 4000
    labels = (np.arange(image_count) % 20 == 0).astype(int)
    grating = np.sin(np.linspace(0, 4 * np.pi, 8, endpoint=False) + 0.7)[None, :, None]

    def make_split():
        amplitudes = 40 + 10 * (rng.normal(size=image_count) + 1.2 * labels)
        noise = rng.normal(0, 10, (image_count, 8, 8))
        return (128 + amplitudes[:, None, None] * grating + noise).astype(np.uint8), labels

    return {name: make_split() for name in ("train", "val", "test")}


@pytest.fixture
def search_imbalanced_data(imbalanced_data, tmp_path, quick_settings):
    options = quick_settings | {"batch_size": 128, "trial_epochs": 1, "final_epochs": 3}
    return lambda **settings: evocell.search(
        imbalanced_data, trials=2, out=tmp_path, flip=False, max_macs="100k", **options, **settings
    )


def test_imbalanced_classes_select_balanced_accuracy(imbalanced_data, search_imbalanced_data):
    run = search_imbalanced_data()
    scores = evocell.evaluate(run, imbalanced_data, quiet=True)
    assert run.to_dict()["metric"] == "balanced"
    assert run.best.metric == "balanced"
    assert run.best.test_score == scores.balanced_accuracy
    assert run.best.test_accuracy == scores.accuracy
    assert scores.balanced_accuracy > 0.6


def test_requested_accuracy_metric_favors_the_majority_class(
    imbalanced_data, search_imbalanced_data
):
    run = search_imbalanced_data(metric="Accuracy")
    assert run.best.test_accuracy > 0.94
    assert evocell.evaluate(run, imbalanced_data, quiet=True).balanced_accuracy < 0.58
