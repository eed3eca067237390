"""The probability that a label is wrong, from the out-of-fold scores of several classifiers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax

type Floats = NDArray[np.floating]

_NOISE_RATE_RANGE = (0.002, 0.5)
_INITIAL_NOISE_RATE = 0.05
_INITIAL_WEIGHT_SUM = 8.0
# The standard deviation of a Gaussian prior, without which separable classes have no optimum.
_WEIGHT_PRIOR_STD = 20.0
# The optimizer sees the noise rate times this, which brings it to the scale of the weights.
_NOISE_RATE_SCALE = 100.0


class LabelScores(NamedTuple):
    """The assessment of each image's label. Both arrays have shape (image_count,).

    Attributes:
        predicted_labels: The out-of-fold predictions.
        error_probabilities: The posterior probability that the label is wrong.
    """

    predicted_labels: NDArray[np.int64]
    error_probabilities: Floats

    def rank_suspects(self, labels: NDArray[np.int64]) -> NDArray[np.intp]:
        """Return the indices whose prediction differs from `labels`, likeliest error first."""
        indices = np.flatnonzero(self.predicted_labels != labels)
        return indices[np.argsort(-self.error_probabilities[indices], kind="stable")]


class LabelNoiseModel(NamedTuple):
    """A model of how labels arise from class scores.

    The true class is drawn from the softmax of the classifiers' weighted scores. With probability
    `noise_rate`, the label is then redrawn from `class_frequencies`. Redrawing in proportion to
    the frequencies keeps a rare class, which is predicted less well, from being called noise.

    Attributes:
        weights: The inverse temperature of each classifier.
        noise_rate: See above.
        class_frequencies: The fraction of all labels that each class has.
    """

    weights: Floats
    noise_rate: float
    class_frequencies: Floats

    def score_labels(self, scores: Floats, labels: NDArray[np.int64]) -> LabelScores:
        """Assess `labels` by `scores`, of shape (classifier_count, image_count, class_count)."""
        probabilities, label_probabilities, likelihoods = self._predict(scores, labels)
        redraw_probabilities = self.noise_rate * self.class_frequencies[labels]
        error_probabilities = redraw_probabilities * (1 - label_probabilities) / likelihoods
        return LabelScores(probabilities.argmax(axis=1), error_probabilities)

    def compute_loss(self, scores: Floats, labels: NDArray[np.int64]) -> tuple[float, Floats]:
        """Return the negative log posterior, and its gradient by `weights` and `noise_rate`."""
        probabilities, label_probabilities, likelihoods = self._predict(scores, labels)
        centered_scores = scores[:, np.arange(len(labels)), labels]
        centered_scores = centered_scores - np.einsum("kic,ic->ki", scores, probabilities)
        responsibilities = (1 - self.noise_rate) * label_probabilities / likelihoods
        prior_gradient = self.weights / _WEIGHT_PRIOR_STD**2
        rate_gradients = (label_probabilities - self.class_frequencies[labels]) / likelihoods
        loss = self.weights @ prior_gradient / 2 - np.log(likelihoods).sum()
        weight_gradient = prior_gradient - centered_scores @ responsibilities
        return float(loss), np.append(weight_gradient, rate_gradients.sum())

    def _predict(self, scores: Floats, labels: NDArray[np.int64]) -> tuple[Floats, Floats, Floats]:
        """Return the probabilities of the true classes, those at `labels`, and the likelihoods."""
        probabilities = softmax(np.einsum("k,kic->ic", self.weights, scores), axis=1)
        label_probabilities = probabilities[np.arange(len(labels)), labels]
        likelihoods = (1 - self.noise_rate) * label_probabilities
        likelihoods += self.noise_rate * self.class_frequencies[labels]
        return probabilities, label_probabilities, likelihoods


def fit_label_noise_model(
    scores: Floats, labels: NDArray[np.int64], class_frequencies: Floats
) -> LabelNoiseModel:
    """Fit the weights and the noise rate to `labels` and their out-of-fold `scores`."""
    classifier_count = len(scores)
    scales = np.append(np.ones(classifier_count), _NOISE_RATE_SCALE)

    def create_model(scaled_parameters: Floats) -> LabelNoiseModel:
        parameters = scaled_parameters / scales
        return LabelNoiseModel(parameters[:-1], float(parameters[-1]), class_frequencies)

    def compute_loss(scaled_parameters: Floats) -> tuple[float, Floats]:
        loss, gradient = create_model(scaled_parameters).compute_loss(scores, labels)
        return loss, gradient / scales

    initial_weights = np.full(classifier_count, _INITIAL_WEIGHT_SUM / classifier_count)
    rate_bounds = tuple(_NOISE_RATE_SCALE * rate for rate in _NOISE_RATE_RANGE)
    solution = minimize(
        compute_loss,
        scales * np.append(initial_weights, _INITIAL_NOISE_RATE),
        jac=True,
        bounds=[*[(0, None)] * classifier_count, rate_bounds],
        tol=1e-6,
    )
    return create_model(solution.x)
