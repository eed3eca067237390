"""The `Benchmark` protocol."""

from collections.abc import Hashable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from evocell.spaces.base import Space


class Benchmark[Arch: Hashable](Protocol):
    """A space with precomputed or predicted accuracies, as fractions from 0 to 1."""

    @property
    def space(self) -> Space[Arch]:
        """The architectures that can be queried."""

    @property
    def has_repeated_runs(self) -> bool:
        """Whether `sample_valid_accuracy` can differ from the mean."""

    def get_valid_accuracies(self, archs: Sequence[Arch]) -> NDArray[np.float64]:
        """Return the mean validation accuracy of each of `archs`."""

    def get_test_accuracies(self, archs: Sequence[Arch]) -> NDArray[np.float64]:
        """Return the mean test accuracy of each of `archs`, or NaN if it is unknown."""

    def sample_valid_accuracy(self, arch: Arch, rng: np.random.Generator) -> float:
        """Return the validation accuracy of one random training run of `arch`."""

    def list_reference_archs(self) -> Sequence[Arch]:
        """Return the architectures against which regret is measured."""
