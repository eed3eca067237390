"""Formats the comparison that ends `train MODEL DATA` as plain text."""

from typing import TYPE_CHECKING

from evocell.core.units import sanitize_text

if TYPE_CHECKING:
    from evocell import UpdateSummary

_MAX_LISTED_CLASSES = 20


def format_update(update: UpdateSummary) -> str:
    """Format the changed classes, and then the new model's accuracy against the old one's."""
    # These import NumPy.
    from evocell.data.split_names import list_names
    from evocell.evaluation.comparison import describe_comparison

    lines = []
    if update.forgotten_classes:
        names = list_names(update.forgotten_classes, _MAX_LISTED_CLASSES)
        lines.append(f"Forgotten classes: {names}")
    if update.added_classes:
        line = f"Added classes: {list_names(update.added_classes, _MAX_LISTED_CLASSES)}"
        if update.added_class_accuracy is not None:
            line += f", with a test accuracy of {update.added_class_accuracy:.2%}"
        lines.append(line)
    if update.comparison:
        lines.append("New against old, on unseen test images of the classes that both have:")
        lines.append(describe_comparison(update.comparison, update.parent))
    else:
        lines.append(f"No test image can be scored by both this model and {update.parent}.")
    return "\n".join(map(sanitize_text, lines))
