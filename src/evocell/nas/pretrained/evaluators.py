"""The `Evaluator`s of the first two fidelities: the probe, and a short training."""

import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple
from uuid import uuid4

import numpy as np
from torch import Tensor

from evocell.core.types import Fidelity
from evocell.data.fingerprints import Indices
from evocell.evaluation.metrics import SmoothScores
from evocell.execution.executor import Job
from evocell.execution.messages import report_progress
from evocell.nas.pretrained.context import PretrainedContext
from evocell.pipeline.train_model import estimate_heartbeat_interval
from evocell.pipeline.training_context import TrainingContext
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.training.job import TrainingJob
from evocell.training.probe import Prober

# Edited layers are fitted, and the heads solved, between two progress reports.
_IMAGES_PER_PROBE_HEARTBEAT = 200


class ProbeResult(NamedTuple):
    """The fields of `SmoothScores`, and the scores of the network's truncations."""

    accuracy: float
    score: float
    expected_score: float
    scores_by_depth: Mapping[int, SmoothScores]


class ShortTrainingResult(NamedTuple):
    """The fields of `SmoothScores`, the seconds per image, and the weights to continue from."""

    accuracy: float
    score: float
    expected_score: float
    images_seen: int
    training_seconds: float
    inference_seconds: float
    weights: Mapping[str, Tensor]


@dataclass
class ProbeEvaluator:
    """Probes on the training images at `indices`, whatever the fidelity.

    Attributes:
        jobs: The latest job of each architecture.
    """

    context: PretrainedContext
    indices: Indices
    jobs: dict[Hashable, Job[ProbeResult]] = field(default_factory=dict)
    # Identifies the images, for the cache in each worker.
    _sample_id: str = field(default_factory=lambda: uuid4().hex)

    def create_job(self, arch: PretrainedArch, fidelity: Fidelity) -> Job[ProbeResult]:
        context = self.context
        function = partial(
            _probe,
            context.get_training_context(arch),
            arch,
            self._sample_id,
            tuple(self.indices.tolist()),
        )
        interval = _IMAGES_PER_PROBE_HEARTBEAT * context.speed.predict_inference(arch)
        self.jobs[arch] = Job(function, expected_heartbeat_interval=interval)
        return self.jobs[arch]

    def close(self) -> None:
        """Free the activations that jobs in this process have cached."""
        _get_prober.cache_clear()


@dataclass
class ShortTrainingEvaluator:
    """Trains for a fidelity's `seconds`, with one worker's share of a device, and validates."""

    context: PretrainedContext
    valid_indices: Indices

    def create_job(self, arch: Hashable, fidelity: Fidelity) -> Job[ShortTrainingResult]:
        context = self.context
        slowdown = context.speed.contention_factor
        seconds = fidelity.seconds or 0.0
        valid_seconds = len(self.valid_indices) * context.speed.predict_inference(arch) * slowdown
        recipe = context.get_recipe(arch, seconds / slowdown)
        job = TrainingJob(
            arch=arch,
            recipe=recipe,
            budget=context.create_training_budget(
                arch, max(seconds - valid_seconds, seconds / 2), slowdown
            ),
            train_indices=context.train_indices,
        )
        if epochs := context.settings.trial_epochs:
            job = replace(job, budget=Fidelity(round(epochs * len(job.train_indices)) or 1))
        return Job(
            partial(_train_briefly, context.get_training_context(arch), job, self.valid_indices),
            expected_heartbeat_interval=estimate_heartbeat_interval(
                context.candidates.count_operations(arch), recipe, len(self.valid_indices)
            ),
        )


@lru_cache(maxsize=1)
def _get_prober(sample_id: str, indices: tuple[int, ...]) -> Prober:
    return Prober(np.array(indices))


def _probe(
    context: TrainingContext, arch: PretrainedArch, sample_id: str, indices: tuple[int, ...]
) -> ProbeResult:
    scores_by_depth = _get_prober(sample_id, indices).probe(
        context.create_trainer(), arch, context.load_backbone(arch), report_progress
    )
    return ProbeResult(*scores_by_depth.pop(arch.depth), scores_by_depth)


def _train_briefly(
    context: TrainingContext, job: TrainingJob, valid_indices: Indices
) -> ShortTrainingResult:
    start_time = time.monotonic()
    _get_prober.cache_clear()
    trainer = context.create_trainer()
    job = context.complete_job(trainer, job)
    if (seconds := job.budget.seconds) is not None:
        seconds = max(seconds - (time.monotonic() - start_time), seconds / 2)
        job = replace(job, budget=replace(job.budget, seconds=seconds))
    training_start_time = time.monotonic()
    result = trainer.train(job, on_progress=report_progress)
    validation_start_time = time.monotonic()
    return ShortTrainingResult(
        *trainer.validate(result, valid_indices),
        images_seen=result.images_seen,
        training_seconds=(validation_start_time - training_start_time) / result.images_seen,
        inference_seconds=(time.monotonic() - validation_start_time) / len(valid_indices),
        weights=result.network.cpu().state_dict(),
    )
