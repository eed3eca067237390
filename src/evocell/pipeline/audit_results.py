"""What `audit` returns. This module does not import torch."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

AUDIT_CSV_FILE = "audit.csv"
AUDIT_PAGE_FILE = "audit.html"


@dataclass(frozen=True, slots=True)
class LabelError:
    """An image whose out-of-fold prediction differs from its label.

    Attributes:
        path: Its path relative to the data or, if it is not a file, its position in the data.
        label: Its class name.
        suggested_label: The predicted class name.
        score: The estimated probability that `label` is wrong.
    """

    path: str
    label: str
    suggested_label: str
    score: float


@dataclass(frozen=True, slots=True)
class Outlier:
    """An image that is unlike the others.

    Attributes:
        path: As in `LabelError`.
        label: Its class name.
        score: The robust z-score of its mean distance to its nearest neighbors.
    """

    path: str
    label: str
    score: float


@dataclass(frozen=True, slots=True)
class DuplicateSet:
    """The exact or near copies of one image.

    Attributes:
        paths: As in `LabelError`.
        labels: The class name of each copy.
        splits: The split that the data assigns to each copy, or None.
    """

    paths: list[str]
    labels: list[str]
    splits: list[str | None]

    @property
    def has_conflicting_labels(self) -> bool:
        """Whether the copies have different labels."""
        return len(set(self.labels)) > 1

    @property
    def spans_splits(self) -> bool:
        """Whether the data assigns the copies to different splits."""
        return len(set(self.splits)) > 1


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The likely label errors, outliers and duplicates of a data set.

    Attributes:
        name: The path of the data, or a description of data in memory.
        path: The output directory, which has `audit.csv` and `audit.html`.
        image_count: The number of readable images, in all splits.
        checked_count: The number of those whose labels were checked.
        features: The networks whose features were used, each with its input size.
        likely_error_count: The number of `label_errors` with a score of at least 0.5.
        label_errors: Every image whose prediction differs from its label, likeliest error first.
        outliers: The most unusual first.
        duplicates: Those with conflicting labels first, then those that span splits.
        warnings: Messages about the data, and about what could not be checked.
    """

    name: str
    path: Path
    image_count: int
    checked_count: int
    features: list[str]
    likely_error_count: int
    label_errors: list[LabelError] = field(repr=False)
    outliers: list[Outlier] = field(repr=False)
    duplicates: list[DuplicateSet] = field(repr=False)
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return asdict(self) | {"path": str(self.path)}
