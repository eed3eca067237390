"""`evocell.predict`. This module does not import torch, so that the command starts quickly."""

from typing import Any

from evocell.api.load import load
from evocell.api.run import Run
from evocell.core.types import PathLike
from evocell.inference.model import Model
from evocell.inference.prediction import Prediction
from evocell.storage.csv_file import write_records
from evocell.storage.files import check_new_file


def predict(
    model: Model | Run | PathLike,
    *images: Any,
    top_k: int = 1,
    min_precision: float | None = None,
    csv: PathLike | None = None,
) -> list[Prediction]:
    """Classify images with a trained model.

    Args:
        model: A model, a run or an export, in any form that `load` accepts.
        *images: Each is a file, a directory (searched recursively), a zip or tar archive, a
            Pillow image, an array, or a batch or list of those.
        top_k: The number of most probable classes to list in each prediction.
        min_precision: The fraction of correct predictions to ensure among those that do not have
            `needs_review`. If the model's test images cannot establish it, all have.
        csv: A file that does not exist yet, to which the predictions are written.

    Returns:
        One prediction per image, in order. An image gets a warning and no label if it cannot be
        decoded, is too large, or has another bit depth or band count than the training images.

    Raises:
        UsageError: A path does not exist or contains no images, no image can be used, `top_k` or
            `min_precision` is out of range, or `csv` already exists.
    """
    csv_file = None if csv is None else check_new_file(csv, "csv")
    predictions = load(model).predict(*images, top_k=top_k, min_precision=min_precision)
    if csv_file is not None:
        write_records(csv_file, list(map(_make_csv_record, predictions)))
    return predictions


def _make_csv_record(prediction: Prediction) -> dict[str, object]:
    record: dict[str, object] = {
        "path": prediction.path,
        "label": prediction.label,
        "probability": prediction.probability,
        "novelty_score": prediction.novelty_score,
        "is_unknown": prediction.is_unknown,
    }
    if prediction.needs_review is not None:
        record["needs_review"] = prediction.needs_review
    for rank, entry in enumerate(prediction.top_k[1:], start=2):
        record |= {f"label_{rank}": entry.label, f"probability_{rank}": entry.probability}
    return record
