"""The schema of `label_errors.json`: the likeliest label errors that a search found.

The file contains thumbnails of training and validation images, so it is kept in the run directory.
"""

from pathlib import Path
from typing import NamedTuple

from evocell.storage.versioning import VersionedModel

LABEL_ERRORS_FILE = "label_errors.json"


class StoredLabelError(NamedTuple):
    """An image whose out-of-fold prediction is `suggested_label`. Both labels are class names.

    `score` is the estimated probability that `label` is wrong.
    """

    name: str
    label: str
    suggested_label: str
    score: float
    jpeg_base64: str


class StoredLabelErrors(VersionedModel):
    kind = "label_errors"

    # The number of training and validation images that were checked.
    image_count: int
    # The number of those whose label is more likely wrong than right.
    error_count: int
    # The first of those, in order of descending score.
    label_errors: list[StoredLabelError]


def read_label_errors(run_directory: Path) -> StoredLabelErrors | None:
    """Return the label errors of a run, or None if it has fitted no frozen model."""
    file = run_directory / LABEL_ERRORS_FILE
    return StoredLabelErrors.read(file) if file.exists() else None
