"""Whether more time or more images is likely to improve a model most.

The rules read only how the model was trained and its validation score.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from evocell.backbones.catalog import CURATED_BACKBONES
from evocell.storage.model_directory import FROZEN_RECIPE_NAME, ModelMetadata

# From about this many epochs, twice the images in the same time gain more than twice the time.
_SUFFICIENT_FINE_TUNING_EPOCHS = 10
_SUFFICIENT_EPOCHS_FROM_SCRATCH = 30
# A linear head that was fitted on a smaller fraction of the training images ran out of time.
_MIN_HEAD_IMAGE_FRACTION = 0.8
# From this accuracy, a validation split has too few errors to show a gain.
_SATURATED_ACCURACY = 0.995


class Advice(NamedTuple):
    """The `resource` that is likely to help most, and the `reason` as a sentence."""

    resource: Literal["time", "images"]
    reason: str


def select_advice(
    model: ModelMetadata, train_image_count: int, allowed_backbones: Sequence[str] = ()
) -> Advice:
    """Return the advice for `model`.

    Args:
        model: The metadata of a trained model.
        train_image_count: The size of its training split.
        allowed_backbones: Backbones that only the time budget kept a search from using.
    """
    images = f"{train_image_count:,} training images"
    if (model.valid_accuracy or 0) >= _SATURATED_ACCURACY:
        return Advice(
            "images",
            "The model makes few or no errors on the validation images, so only more or harder "
            "images can show what to improve.",
        )
    epochs = model.images_seen / train_image_count
    if model.recipe == FROZEN_RECIPE_NAME:
        if epochs < _MIN_HEAD_IMAGE_FRACTION:
            return Advice(
                "time", f"The model learned from only {model.images_seen:,} of the {images}."
            )
        if model.backbone and _has_larger_backbone(model.backbone.name, allowed_backbones):
            return Advice("time", "The time was too short to use the largest pretrained network.")
        return Advice(
            "images",
            f"Only the last layer of an already trained network was fitted to the {images}; "
            "fitting it for longer would add nothing.",
        )
    is_fine_tuned = model.backbone or model.from_weights
    sufficient_epochs = (
        _SUFFICIENT_FINE_TUNING_EPOCHS if is_fine_tuned else _SUFFICIENT_EPOCHS_FROM_SCRATCH
    )
    passes = f"{epochs:,.0f}" if epochs >= 10 else f"{epochs:.1f}"
    evidence = f"Training made {passes} passes over the {images}"
    if epochs < sufficient_epochs:
        return Advice(
            "time", f"{evidence}, and such a network needs about {sufficient_epochs} to learn them."
        )
    return Advice(
        "images",
        f"{evidence}; after about {sufficient_epochs}, new images help more than repetition.",
    )


def _has_larger_backbone(name: str, allowed_backbones: Sequence[str]) -> bool:
    ascending_names = [other for other in CURATED_BACKBONES if other in allowed_backbones]
    return name in ascending_names[:-1]
