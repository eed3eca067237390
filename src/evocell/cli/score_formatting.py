"""Formats the results of `evaluate` and `predict` as plain text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from evocell.cli.tables import format_table
from evocell.core.units import format_quantity, sanitize_text

if TYPE_CHECKING:
    from evocell import OperatingPoint, Prediction, Scores

_MAX_CONFUSION_MATRIX_CLASSES = 20
_MAX_LISTED_CLASSES = 100


def format_scores(scores: Scores, baseline_name: str = "the baseline") -> str:
    """Format the metrics in `scores`, and the confusion matrix unless it is too wide."""
    lines = [
        f"Accuracy {scores.accuracy:.2%}, balanced accuracy {scores.balanced_accuracy:.2%} "
        f"and F1 {scores.f1:.3f} on {scores.images:,} images."
    ]
    if scores.unknown_count is not None:
        lines.append(
            f"Expected calibration error {scores.calibration_error:.3f}; "
            f"{scores.unknown_count / scores.images:.1%} of the images are marked unknown."
        )
    if scores.comparison:
        from evocell.evaluation.comparison import describe_comparison  # Imports NumPy.

        lines.append(describe_comparison(scores.comparison, sanitize_text(baseline_name)))
    if scores.operating_point:
        lines.append(_format_operating_point(scores.operating_point))
    if scores.left_out:
        images = format_quantity(scores.left_out, "image", "images")
        lines.append(f"Excluded {images} that the model was trained or validated on.")
    lines += [*map(sanitize_text, scores.notes), "", _format_class_table(scores), ""]
    if len(scores.classes) > _MAX_CONFUSION_MATRIX_CLASSES:
        lines.append("Use --json for the confusion matrix.")
    else:
        lines.append(_format_confusion_matrix(scores))
    return "\n".join(lines)


def format_predictions(predictions: Sequence[Prediction]) -> str:
    """Format one tab-separated line per prediction: path, labels with probabilities, and marks."""
    lines = []
    for prediction in predictions:
        cells = [sanitize_text(prediction.path or "")]
        for entry in prediction.top_k:
            cells += [sanitize_text(entry.label), f"{entry.probability:.3f}"]
        marks = {
            "(no label)": prediction.label is None,
            "(unknown)": prediction.is_unknown,
            "(needs review)": prediction.needs_review,
        }
        lines.append("\t".join([*cells, *filter(marks.get, marks)]))
    return "\n".join(lines)


def format_csv_summary(predictions: Sequence[Prediction], csv_path: str) -> str:
    unlabeled_count = sum(prediction.label is None for prediction in predictions)
    counts = {
        "unreadable or rejected images, listed without a label": unlabeled_count,
        "unknown images": sum(bool(prediction.is_unknown) for prediction in predictions),
        "images that need review": sum(bool(prediction.needs_review) for prediction in predictions),
    }
    clauses = [f"Wrote {len(predictions) - unlabeled_count:,} predictions to {csv_path}"]
    clauses += [f"{name}: {count:,}" for name, count in counts.items() if count]
    return f"{'; '.join(clauses)}."


def _format_operating_point(point: OperatingPoint) -> str:
    prefix = f"For a precision of at least {100 * point.min_precision:g}%"
    if point.precision is None:
        return f"{prefix}, every prediction needs review."
    return (
        f"{prefix}, {point.coverage:.1%} of the predictions are accepted, and "
        f"{point.precision:.2%} of those are correct; the others need review."
    )


def _format_class_table(scores: Scores) -> str:
    """Format the precision and recall of each class or, of many classes, of the worst."""
    entries = [entry for entry in scores.by_class if entry.images or entry.precision is not None]
    title = "Class"
    if len(entries) > _MAX_LISTED_CLASSES:
        entries.sort(key=lambda entry: 1 if entry.recall is None else entry.recall)
        title = f"The {_MAX_LISTED_CLASSES} classes of lowest recall"
    rows = [
        [
            sanitize_text(entry.label),
            *(
                "-" if value is None else f"{value:.1%}"
                for value in (entry.precision, entry.recall)
            ),
            f"{entry.images:,}",
        ]
        for entry in entries[:_MAX_LISTED_CLASSES]
    ]
    return format_table([title, "Precision", "Recall", "Images"], rows)


def _format_confusion_matrix(scores: Scores) -> str:
    """Format one row per true class. Columns are numbered, unless class names are numbers."""
    class_names = [sanitize_text(name) for name in scores.classes]
    if all(name.isdecimal() for name in class_names):
        column_labels = class_names
        row_labels = class_names
    else:
        column_labels = [str(index + 1) for index in range(len(class_names))]
        row_labels = [f"{index + 1:>2} {name}" for index, name in enumerate(class_names)]
    rows = [
        [label, *map(str, counts)]
        for label, counts in zip(row_labels, scores.confusion, strict=True)
    ]
    return format_table(["True \\ predicted", *column_labels], rows)
