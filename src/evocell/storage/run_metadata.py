"""The schema of `run.json`."""

from typing import Any

from pydantic import BaseModel, Field

from evocell.core.types import CostName, Metric
from evocell.storage.plan import StoredPlan
from evocell.storage.preprocessing import Preprocessing
from evocell.storage.versioning import VersionedModel

RUN_METADATA_FILE = "run.json"


class DatasetSummary(BaseModel):
    """A run's data set. Dictionaries are keyed by split: `train`, `valid` and `test`."""

    name: str
    # Of the images and labels, whatever their order and splits.
    content_hash: str
    # Of the assignment of images to splits, whatever the files' names and order.
    split_hash: str
    classes: list[str]
    # Channels, height and width.
    shape: tuple[int, int, int]
    image_counts: dict[str, int]
    class_counts: dict[str, list[int]]
    # Unreadable files. `skipped_names` may list only the first ones.
    skipped_count: int
    skipped_names: list[str]
    exact_duplicate_count: int
    # Images that share a group or a duplicate group, and therefore a split, with another image.
    grouped_count: int
    # Training images that were dropped because they would leak a held-out image.
    excluded_count: int
    warnings: list[str]


class StoredDevice(BaseModel):
    """The training device, as the first worker reported it."""

    device: str
    name: str
    thread_count: int
    precision: str
    kernels: dict[str, Any]
    gpu_count: int


class RunMetadata(VersionedModel):
    """The content of `run.json`.

    It is first written before the images are read, and again with the first plan. Until then
    `plan`, `dataset` and `machine` are None, and `metric`, `chance_score` and `flip` are defaults.
    """

    kind = "run"

    cost: CostName
    metric: Metric = "accuracy"
    # The validation score of always predicting the most frequent class.
    chance_score: float = -1
    flip: bool = True
    settings: dict[str, Any]
    plan: StoredPlan | None = None
    dataset: DatasetSummary | None = None
    # How pixels are converted; None until the images have been read.
    preprocessing: Preprocessing | None = None
    # The names of the backbones of a pretrained search, which has its plans only in the journal.
    backbones: list[str] = Field(default=[], exclude_if=lambda names: not names)
    machine: StoredDevice | None = None
    versions: dict[str, str]
    # The data's absolute path, then its path relative to the run directory. The list is empty for
    # the packaged sample, and None for images that were passed in memory.
    data_paths: list[str] | None
