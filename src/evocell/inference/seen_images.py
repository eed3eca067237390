"""`seen.npz`: the signatures that let `evaluate` exclude training and validation images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evocell.data.duplicates.signatures import Signatures, find_copies
from evocell.data.fingerprints import Fingerprints, Indices
from evocell.inference.array_files import read_arrays, write_arrays
from evocell.storage.model_directory import SEEN_FILE, make_corrupt_file_error


@dataclass(frozen=True)
class SeenImages:
    """The images that a model, or a model that it was fine-tuned from, has seen.

    Attributes:
        train: Signatures of the training images, stored under the key "learned".
        valid: Signatures of the validation images, stored under the key "validated".
    """

    train: Signatures
    valid: Signatures

    def merge(self, other: SeenImages) -> SeenImages:
        """Return the union with `other`, separately for training and validation."""
        return SeenImages(
            train=np.unique(np.concatenate([self.train, other.train])),
            valid=np.unique(np.concatenate([self.valid, other.valid])),
        )

    def exclude_trained(self, fingerprints: Fingerprints, indices: Indices) -> Indices:
        """Return those `indices` into `fingerprints` that duplicate no training image."""
        return indices[~find_copies(fingerprints[indices], self.train)]

    def exclude_seen(self, fingerprints: Fingerprints, indices: Indices) -> Indices:
        """Return those `indices` that duplicate neither a training nor a validation image."""
        indices = self.exclude_trained(fingerprints, indices)
        return indices[~find_copies(fingerprints[indices], self.valid)]

    def write(self, model_directory: Path) -> None:
        """Write `seen.npz` to `model_directory` atomically."""
        write_arrays(model_directory / SEEN_FILE, {"learned": self.train, "validated": self.valid})

    @classmethod
    def read(cls, model_directory: Path) -> SeenImages:
        """Read `seen.npz` from `model_directory`; raise `UsageError` if it is unreadable."""
        # Not needed to load a model, and slow to import.
        from evocell.data.format_1_migration import migrate_seen_images

        train, valid = read_seen_arrays(model_directory)
        try:
            return cls(*migrate_seen_images(train, valid))
        except TypeError as error:
            raise make_corrupt_file_error(model_directory / SEEN_FILE) from error


def read_seen_arrays(model_directory: Path) -> tuple[NDArray[np.void], NDArray[np.void]]:
    """Return the training and validation arrays of `seen.npz`, in the format that they have."""
    train, valid = read_arrays(model_directory / SEEN_FILE, ("learned", "validated"))
    return train, valid
