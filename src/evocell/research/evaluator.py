"""The evaluator that scores architectures by a lookup in a benchmark."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from evocell.core.types import Fidelity, ValidationScores
from evocell.execution.executor import Job
from evocell.research.tables.base import Benchmark


@dataclass(frozen=True)
class BenchmarkEvaluator[Arch: Hashable]:
    """An `Evaluator` that looks up validation accuracies. It never reveals test accuracies.

    Attributes:
        benchmark: The source of the accuracies.
        noise_rng: If set, it samples one training run per architecture instead of the mean.
    """

    benchmark: Benchmark[Arch]
    noise_rng: np.random.Generator | None = None
    # Repeating a query is free, so it must not give a new sample.
    _sampled_accuracies: dict[Arch, float] = field(default_factory=dict, init=False)

    def create_job(self, arch: Arch, fidelity: Fidelity) -> Job[ValidationScores]:
        """Return a job that looks up `arch`. `fidelity` is ignored."""
        return Job(partial(self._look_up_scores, arch))

    def _look_up_scores(self, arch: Arch) -> ValidationScores:
        if self.noise_rng:
            sample = self.benchmark.sample_valid_accuracy(arch, self.noise_rng)
            accuracy = self._sampled_accuracies.setdefault(arch, sample)
        else:
            accuracy = float(self.benchmark.get_valid_accuracies([arch])[0])
        return ValidationScores(accuracy=accuracy, score=accuracy)
