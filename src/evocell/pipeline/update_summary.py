"""What `train` reports if it starts from a model. This module does not import torch."""

from dataclasses import dataclass

from evocell.evaluation.comparison import Comparison


@dataclass(frozen=True, kw_only=True)
class UpdateSummary:
    """A new model against the one that it was trained from, on test images that neither has seen.

    Attributes:
        parent: The directory of the old model.
        added_classes: The classes that only the new model has.
        forgotten_classes: The classes that only the old model has.
        comparison: The accuracies on the classes that both have; the old model is the baseline.
            None without such images, or if the old model's intensity scale does not suit them.
        added_class_accuracy: The new model's accuracy on `added_classes`, if they have test images.
    """

    parent: str
    added_classes: tuple[str, ...]
    forgotten_classes: tuple[str, ...]
    comparison: Comparison | None
    added_class_accuracy: float | None
