"""Predicting the error that a candidate will have in the end, from a probe or a short training."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from math import log
from statistics import linear_regression

import numpy as np

from evocell.encodings.space_encoder import SpaceEncoder
from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.pretrained.priors import get_fine_tuning_penalty, predict_frozen_log_error
from evocell.nas.pretrained.results import Probe
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.storage.records import EvaluationRecord

# From a short training to the final one, the error falls with about this power of the time.
_PRETRAINED_TIME_EXPONENT = 0.28
# From scratch, it falls faster while the network underfits, and more slowly once it fits the
# training images and has no further knowledge to draw on: at these short-training scores.
_SCRATCH_SCORES = (0.6, 0.85)
_SCRATCH_TIME_EXPONENTS = (0.33, 0.19)
# The error of a linear head falls with this power of its training images.
_HEAD_IMAGE_EXPONENT = 0.3
# A probe compares networks at equal images, but a training at equal time.
_WORK_EXPONENT = 0.2
# A probe favors a backbone's last layers, for their many features, but fine-tuning gains less from
# them. This is the log error for each fraction of the backbone that is kept beyond the threshold.
_DEPTH_PENALTY = 0.9
_DEPTH_THRESHOLD = 0.72
# In log error. Their many features alone give those layers nearly this gain on any images.
_MIN_LAST_LAYERS_GAIN = 0.35
# Keeps the logarithm of a perfect score finite: about one image in a validation sample.
_ERROR_FLOOR = 0.003
# For images like those of the pre-training, the probes' log errors have this slope in the prior's.
_FULL_PRIOR_SLOPE = 0.55
_PRIOR_WEIGHT_RANGE = (0.25, 1.0)
_MIN_SLOPE_DEPTH_FRACTION = 0.5
_MIN_CORRECTION_COUNT = 3
_CORRECTION_NOISE = 0.3


def to_log_error(score: float) -> float:
    """Return the log odds of an error, which unlike its log also separate scores near chance."""
    return log((1 - score + _ERROR_FLOOR) / (score + _ERROR_FLOOR))


def extrapolate_log_error(arch: Hashable, score: float, time_ratio: float) -> float:
    """Return the log error after `time_ratio` times the training that gave `score`."""
    if isinstance(arch, PretrainedArch):
        exponent = _PRETRAINED_TIME_EXPONENT
    else:
        exponent = float(np.interp(score, _SCRATCH_SCORES, _SCRATCH_TIME_EXPONENTS))
    return to_log_error(score) - exponent * log(max(1.0, time_ratio))


def predict_head_log_error(probe_score: float, image_ratio: float) -> float:
    """Return the log error of a head on `image_ratio` times the images of a probe."""
    return to_log_error(probe_score) - _HEAD_IMAGE_EXPONENT * log(max(1.0, image_ratio))


def estimate_prior_weight(probes: Iterable[Probe]) -> float:
    """Return how much of a difference in `predict_frozen_log_error` applies to the data.

    Deeper layers and more pixels help a frozen network on photographs of objects, but hardly on
    satellite or microscope images.
    """
    points = {
        predict_frozen_log_error(probe.arch): to_log_error(probe.expected_score)
        for probe in probes
        if not probe.arch.is_edited and probe.arch.depth_fraction >= _MIN_SLOPE_DEPTH_FRACTION
    }
    if len(points) < _MIN_CORRECTION_COUNT:
        return 1.0
    slope = linear_regression(list(points), list(points.values())).slope
    return float(np.clip(slope / _FULL_PRIOR_SLOPE, *_PRIOR_WEIGHT_RANGE))


def is_familiar_data(probes: Iterable[Probe]) -> bool:
    """Return whether `probes` show that the images are like those of the pre-training."""
    return estimate_prior_weight(probes) == 1


def depends_on_last_layers(probes: Collection[Probe]) -> bool:
    """Return whether the best of `probes` is far better than every shallow truncation."""
    shallow_scores = [
        probe.expected_score for probe in probes if probe.arch.depth_fraction <= _DEPTH_THRESHOLD
    ]
    if not shallow_scores:
        return False
    best_score = max(probe.expected_score for probe in probes)
    return to_log_error(max(shallow_scores)) - to_log_error(best_score) >= _MIN_LAST_LAYERS_GAIN


def predict_tuned_log_errors(
    context: PretrainedContext,
    probes: Sequence[Probe],
    short_trainings: Mapping[Hashable, EvaluationRecord],
) -> list[float]:
    """Return the log error of each of `probes` after a short fine-tuning, up to a constant.

    A probe misses what fine-tuning gains, which differs between networks and between data sets.
    So a Gaussian process learns the difference from the `short_trainings` so far.
    """
    log_errors = np.array(
        [
            to_log_error(probe.expected_score)
            + _WORK_EXPONENT * log(context.candidates.estimate_work(probe.arch))
            + get_fine_tuning_penalty(probe.arch)
            + _DEPTH_PENALTY * max(0, probe.arch.depth_fraction - _DEPTH_THRESHOLD)
            for probe in probes
        ]
    )
    trained = {
        index: to_log_error(record.expected_score)
        for index, probe in enumerate(probes)
        if (record := short_trainings.get(probe.arch)) and record.expected_score is not None
    }
    if len(trained) < _MIN_CORRECTION_COUNT:
        return list(log_errors)
    # SciPy takes a second to import, which would delay the first model.
    from evocell.strategies.surrogates.gaussian_process import GaussianProcess

    encoder = SpaceEncoder(context.candidates.pretrained, [], with_cost=True)
    vectors = encoder.encode([probe.arch for probe in probes])
    differences = np.array(list(trained.values())) - log_errors[list(trained)]
    scale = differences.std() + 1e-6
    process = GaussianProcess(vectors.std(axis=0), _CORRECTION_NOISE)
    process.fit(vectors[list(trained)], (differences - differences.mean()) / scale)
    return list(log_errors + scale * process.predict(vectors)[0])
