"""Deciding whether a large frozen backbone would beat the fine-tuned finalists."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from evocell.data.fingerprints import Indices
from evocell.evaluation.metrics import SmoothScores
from evocell.execution.executor import Job, run_job
from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.pretrained.frozen import count_head_images, select_frozen_arch
from evocell.nas.pretrained.predictions import (
    estimate_prior_weight,
    is_familiar_data,
    predict_head_log_error,
    to_log_error,
)
from evocell.nas.pretrained.priors import get_published_error, predict_frozen_log_error
from evocell.nas.pretrained.probing import sample_probe_indices
from evocell.nas.pretrained.results import Probe
from evocell.pipeline.training_context import TrainingContext
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.storage.records import FinalRecord
from evocell.training.probe import probe_whole_network

# Fitting a head takes this multiple of the planned forward passes.
FROZEN_TIME_MARGIN = 1.15
# The parts of the time for large frozen backbones, if they are predicted to beat fine-tuning.
_TIME_FRACTIONS = (0.68, 0.16)
# A frozen model must be predicted to lower the log error of the next cheaper one by this much.
_MIN_GAIN = 0.1
# On images like those of the pre-training, a fitted head leaves a long fine-tuning little to gain,
# and its log error is this much above the extrapolation.
_FAMILIAR_DATA_TUNING_SHORTFALL = 0.35
# The probe of the best backbone gets at most this fraction of the time.
_MAX_PROBE_FRACTION = 0.05
_MIN_PROBE_IMAGE_COUNT = 256
_PROBE_IMAGES_PER_CLASS = 7
# A smaller input says little about a larger one, and a larger one adds little.
_PROBE_RESOLUTION_RANGE = (80, 160)


@dataclass(frozen=True, kw_only=True)
class LargeFrozenSelector:
    """Chooses frozen backbones for the `seconds` of the final stage.

    Attributes:
        probes: The results of the probe stage, on `probe_image_count` images.
        valid_image_count: The number of images on which a model will be scored.
    """

    context: PretrainedContext
    probes: Collection[Probe]
    probe_image_count: int
    valid_image_count: int
    seconds: float

    def select_archs(self, tuned_log_error: float) -> dict[PretrainedArch, float]:
        """Return those predicted to beat `tuned_log_error` with their errors, the best first."""
        if is_familiar_data(self.probes) and (log_errors := self._select_by_prior(tuned_log_error)):
            return log_errors
        return self._select_by_probe(tuned_log_error)

    def _select_by_prior(self, max_log_error: float) -> dict[PretrainedArch, float]:
        """Extrapolate from the error of the best frozen model or whole probe so far."""
        context = self.context
        references = [
            (to_log_error(final.score), arch)
            for final in context.run.journal.get_records(FinalRecord)
            if final.trial is None and final.score is not None
            if isinstance(arch := context.candidates.from_text(final.arch), PretrainedArch)
        ]
        image_ratio = count_head_images(context) / self.probe_image_count
        references += [
            (predict_head_log_error(probe.score, image_ratio), probe.arch)
            for probe in self.probes
            if probe.arch.depth_fraction == 1 and not probe.arch.is_edited
        ]
        if not references:
            return {}
        reference_log_error, reference = min(references, key=lambda pair: pair[0])
        max_log_error += _FAMILIAR_DATA_TUNING_SHORTFALL
        max_log_error = min(max_log_error, reference_log_error - _MIN_GAIN)
        log_errors = {
            arch: reference_log_error + self._predict_difference(arch, reference)
            for fraction in _TIME_FRACTIONS
            if (arch := self._select_affordable(fraction, context.candidates.unedited_archs))
        }
        return {arch: error for arch, error in log_errors.items() if error < max_log_error}

    def _select_by_probe(self, max_log_error: float) -> dict[PretrainedArch, float]:
        """Probe the best backbone, which is usually too slow for the probe stage.

        Other backbones do not predict its error: self-supervised features can suit images on which
        the last layers of supervised networks gain nothing.
        """
        context = self.context
        space = context.candidates.pretrained
        whole_archs = space.list_whole_networks(min(space.layouts, key=get_published_error))
        class_count = len(context.data.dataset.classes)
        indices = sample_probe_indices(
            context, max(_MIN_PROBE_IMAGE_COUNT, _PROBE_IMAGES_PER_CLASS * class_count)
        )
        min_resolution, max_resolution = _PROBE_RESOLUTION_RANGE
        max_seconds_per_image = _MAX_PROBE_FRACTION * self.seconds / len(indices)
        whole_archs = [arch for arch in whole_archs if arch.resolution >= min_resolution]
        if (arch := self._select_affordable(_TIME_FRACTIONS[0], whole_archs)) is None:
            return {}
        quick_archs = [
            other
            for other in whole_archs
            if other.resolution <= min(max_resolution, arch.resolution)
            and context.speed.predict_inference(other) <= max_seconds_per_image
        ]
        if not quick_archs:
            return {}
        reference = quick_archs[-1]
        context.observer.start_stage(f"Probing {arch.layout.name}")
        job = Job(
            partial(_probe, context.get_training_context(reference), reference, indices),
            expected_heartbeat_interval=len(indices) * max_seconds_per_image,
        )
        score = run_job(context.executor, job).score
        log_error = predict_head_log_error(score, count_head_images(context) / len(indices))
        log_error += self._predict_difference(arch, reference)
        return {arch: log_error} if log_error < max_log_error - _MIN_GAIN else {}

    def _select_affordable(
        self, time_fraction: float, archs: list[PretrainedArch]
    ) -> PretrainedArch | None:
        return select_frozen_arch(
            self.context,
            archs,
            valid_image_count=self.valid_image_count,
            total_seconds=time_fraction * self.seconds / FROZEN_TIME_MARGIN,
        )

    def _predict_difference(self, arch: PretrainedArch, reference: PretrainedArch) -> float:
        """Return the log error of a head on `arch`, less that of one on `reference`."""
        difference = predict_frozen_log_error(arch) - predict_frozen_log_error(reference)
        return estimate_prior_weight(self.probes) * difference


def _probe(context: TrainingContext, arch: PretrainedArch, indices: Indices) -> SmoothScores:
    trainer = context.create_trainer()
    network = context.build_inherited_network(trainer, arch, indices)
    return probe_whole_network(trainer, network, indices)
