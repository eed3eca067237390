"""Estimates of training time from a network's operation counts."""

from dataclasses import dataclass, field
from math import inf
from operator import mul

import numpy as np

from evocell.core.types import Fidelity
from evocell.spaces.base import OperationCounts

# Training seconds for one unit of each field of `OperationCounts`, on two cores with AVX-512.
_SECONDS_PER_OPERATION = (5e-7, 2.7e-11, 4.5e-11, 1.7e-10, 4e-11, 8e-10, 8e-11)
_OVERHEAD_SECONDS_PER_IMAGE = 2e-5
# The same on a GPU, estimated from an H100's peak FLOP/s and memory bandwidth. Dense layers gain
# far more than depthwise ones and activations do, so no multiple of the CPU's times would fit.
_GPU_SECONDS_PER_OPERATION = (4e-8, 2e-14, 6e-14, 2e-12, 6e-14, 6e-12, 3e-13)
_GPU_OVERHEAD_SECONDS_PER_IMAGE = 3e-6


def estimate_seconds_per_image(operations: OperationCounts, device: str = "cpu") -> float:
    """Return the nominal time to train on one image, for decisions that must be reproducible."""
    if device == "cuda":
        overhead_seconds, unit_seconds = _GPU_OVERHEAD_SECONDS_PER_IMAGE, _GPU_SECONDS_PER_OPERATION
    else:
        overhead_seconds, unit_seconds = _OVERHEAD_SECONDS_PER_IMAGE, _SECONDS_PER_OPERATION
    return overhead_seconds + sum(map(mul, operations, unit_seconds, strict=True))


def estimate_image_count(budget: Fidelity, operations: OperationCounts) -> float:
    """Return the number of images that a training of `budget` sees at the nominal speed."""
    seconds = inf if budget.seconds is None else budget.seconds
    return min(budget.image_count or inf, seconds / estimate_seconds_per_image(operations))


@dataclass
class ThroughputModel:
    """Corrects the nominal training time on `device` by `measurements`, in seconds per image.

    Without any, it is scaled by `default_ratio`.
    """

    default_ratio: float = 1.0
    measurements: dict[OperationCounts, float] = field(default_factory=dict)
    device: str = "cpu"

    def has_measurement_near(self, operations: OperationCounts, max_ratio: float) -> bool:
        """Return whether a measured network's nominal time is within `max_ratio` of this one's."""
        seconds = self._estimate_seconds(operations)
        return any(
            1 / max_ratio <= self._estimate_seconds(measured) / seconds <= max_ratio
            for measured in self.measurements
        )

    def predict_seconds_per_image(self, operations: OperationCounts) -> float:
        """Scale the nominal time by the measured ratio, interpolated in log space."""
        nominal_seconds = self._estimate_seconds(operations)
        if not self.measurements:
            return self.default_ratio * nominal_seconds
        pairs = sorted(
            (self._estimate_seconds(measured_operations), seconds)
            for measured_operations, seconds in self.measurements.items()
        )
        log_nominal, log_measured = np.log(pairs).T
        log_ratio = np.interp(np.log(nominal_seconds), log_nominal, log_measured - log_nominal)
        return nominal_seconds * float(np.exp(log_ratio))

    def _estimate_seconds(self, operations: OperationCounts) -> float:
        return estimate_seconds_per_image(operations, self.device)
