import pytest

from evocell.backbones.catalog import CURATED_BACKBONES
from evocell.reporting.advice import select_advice
from evocell.storage.model_directory import FROZEN_RECIPE_NAME, BackboneCredit

SMALLEST, *_, LARGEST = CURATED_BACKBONES


@pytest.mark.parametrize(
    ("recipe", "backbone", "epochs", "allowed_backbones", "accuracy", "expected_resource"),
    [
        ("fast", None, 10, (), 0.9, "time"),
        ("fast", None, 200, (), 0.9, "images"),
        ("fast", None, 10, (), 1.0, "images"),
        ("fast", None, 10, (), 0.999, "images"),
        ("fast", None, 10, (), 0.99, "time"),
        ("fine-tuning", SMALLEST, 1, (), 0.9, "time"),
        ("fine-tuning", SMALLEST, 30, (), 0.9, "images"),
        (FROZEN_RECIPE_NAME, LARGEST, 0.4, (), 0.9, "time"),
        (FROZEN_RECIPE_NAME, SMALLEST, 1, (LARGEST, SMALLEST), 0.9, "time"),
        (FROZEN_RECIPE_NAME, LARGEST, 1, (LARGEST, SMALLEST), 0.9, "images"),
        (FROZEN_RECIPE_NAME, SMALLEST, 1, (), 0.9, "images"),
    ],
)
def test_advice_names_the_resource_that_limited_the_model(
    finished_run, recipe, backbone, epochs, allowed_backbones, accuracy, expected_resource
):
    fields = {
        "recipe": recipe,
        "backbone": backbone and BackboneCredit(name=backbone, license="", pretraining_data=""),
        "images_seen": round(1000 * epochs),
        "valid_accuracy": accuracy,
    }
    metadata = finished_run.best.metadata.model_copy(update=fields)
    assert select_advice(metadata, 1000, allowed_backbones).resource == expected_resource
