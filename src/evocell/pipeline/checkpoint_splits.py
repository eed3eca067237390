"""The splits with which an interrupted `train` command resumes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError
from evocell.data.dataset import ImageDataset
from evocell.data.format_1_migration import exclude_format_1_inherited, iterate_format_1_splits
from evocell.data.splits import SplitDataset
from evocell.data.stored_splits import decode_splits
from evocell.storage.checkpoints import TrainCheckpointMetadata


@dataclass(frozen=True, kw_only=True)
class CheckpointSplits:
    """Restores the splits of a checkpoint. It is picklable, for the ranks of a distributed job.

    Attributes:
        metadata: The checkpoint's description.
        location: The checkpoint's directory, for messages.
        inherited_arrays: The result of `read_seen_arrays` for the model that is being fine-tuned.
    """

    metadata: TrainCheckpointMetadata
    location: str
    inherited_arrays: tuple[NDArray[np.void], NDArray[np.void]] | None

    def split_dataset(self, dataset: ImageDataset) -> SplitDataset:
        """Return the stored splits; raise `UsageError` if they are of other images or labels."""
        for data in self._iterate_candidates(dataset):
            if data.compute_split_hash() == self.metadata.split_hash:
                return data
        if self.metadata.split_codes is None:
            raise UsageError(
                f"{self.location} has an unfinished training with different images, or an earlier "
                "release of evocell read them differently; finish it with that release, or set "
                "out (--out) to a new directory."
            )
        raise UsageError(
            f"{self.location} has an unfinished training with different images; repeat its command "
            "to resume it, or set out (--out) to a new directory."
        )

    def _iterate_candidates(self, dataset: ImageDataset) -> Iterator[SplitDataset]:
        codes = self.metadata.split_codes
        if codes is None:
            for data in iterate_format_1_splits(dataset):
                arrays = self.inherited_arrays
                yield exclude_format_1_inherited(data, *arrays) if arrays else data
        elif len(codes) == len(dataset.labels):
            # Training divides no split further, so it needs no groups.
            yield decode_splits(dataset, codes, group_ids=np.arange(len(codes)))
