"""Linear classifiers on frozen features: ridge regression for probes, logistic for models."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from evocell.training.thread_group import reduce_torch_threads

# Added to each feature's variance, relative to their mean, so that rare features are not inflated.
_VARIANCE_FLOOR = 0.5
# The penalties apply to features whose mean squared norm is 1.
_RIDGE_PENALTY = 2.0
_LOGISTIC_PENALTIES = (0.3, 0.08, 0.02, 0.005)
# A prior already regularizes the known classes, and added classes must move far from it.
_PRIOR_PENALTIES = (0.02,)
_LOGISTIC_ITERATION_COUNT = 40


class LinearHead(NamedTuple):
    """A layer with `weight` of shape (class_count, feature_count), and `bias`."""

    weight: Tensor
    bias: Tensor

    def compute_logits(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)


class RidgeProbe:
    """Ridge regression from `features`, shape (image_count, feature_count), to one-hot `labels`."""

    def __init__(self, features: Tensor, labels: Tensor, class_count: int) -> None:
        self._mean, self._scale = fit_scaling(features)
        self._inputs = (features - self._mean) * self._scale
        # The intercept is a constant feature, so that leaving an image out also updates it.
        kernel = self._inputs @ self._inputs.T + 1
        kernel.diagonal().add_(_RIDGE_PENALTY)
        self._inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        self._targets = F.one_hot(labels, class_count).to(features.dtype)
        self._coefficients = self._inverse @ self._targets

    def predict_left_out(self, features: Tensor | None = None) -> Tensor:
        """Return each image's class scores under a fit to all other images, in closed form.

        Args:
            features: Those of a transformed copy of each image, to predict in its place.
        """
        residuals = self._coefficients / self._inverse.diagonal()[:, None]
        if features is None:
            return self._targets - residuals
        kernel = ((features - self._mean) * self._scale) @ self._inputs.T + 1
        own_influence = (kernel * self._inverse).sum(dim=1, keepdim=True)
        return kernel @ self._coefficients - own_influence * residuals


@reduce_torch_threads()
def fit_logistic_head(
    features: Tensor,
    labels: Tensor,
    *,
    class_count: int,
    validation: tuple[Tensor, Tensor] | None = None,
    prior: LinearHead | None = None,
) -> LinearHead:
    """Fit multinomial logistic regression.

    The L2 penalty is the one of lowest loss on the `validation` features and labels, or else the
    strongest. With `prior`, a fixed penalty applies to the difference from it.
    """
    mean, scale = fit_scaling(features)
    inputs = F.pad((features - mean) * scale, (0, 1), value=1)
    targets = F.one_hot(labels, class_count).to(features.dtype)
    gram = inputs.T @ inputs
    weight = inputs.new_zeros(inputs.shape[1], class_count)
    prior_logits = torch.zeros_like(targets) if prior is None else prior.compute_logits(features)
    best_loss, best_head = float("inf"), None
    for penalty in _LOGISTIC_PENALTIES if prior is None else _PRIOR_PENALTIES:
        weight = _minimize_logistic_loss(
            inputs, targets, gram=gram, offsets=prior_logits, weight=weight, penalty=penalty
        )
        head_weight = weight[:-1].T * scale
        head = LinearHead(head_weight, weight[-1] - head_weight @ mean)
        if prior is not None:
            head = LinearHead(head.weight + prior.weight, head.bias + prior.bias)
        if validation is None:
            return head
        valid_features, valid_labels = validation
        loss = F.cross_entropy(head.compute_logits(valid_features), valid_labels).item()
        if best_head and loss >= best_loss:
            break
        best_loss, best_head = loss, head
    assert best_head is not None
    return best_head


def fit_scaling(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean, and factors that give the centered features a mean squared norm of 1."""
    variance, mean = torch.var_mean(features, dim=0, correction=0)
    precision = 1 / (variance + _VARIANCE_FLOOR * variance.mean() + 1e-12)
    return mean, (precision / (precision @ variance + 1e-12)).sqrt()


def _minimize_logistic_loss(
    inputs: Tensor,
    targets: Tensor,
    *,
    gram: Tensor,
    offsets: Tensor,
    weight: Tensor,
    penalty: float,
) -> Tensor:
    """Run Nesterov's method from `weight`, preconditioned by a bound on the Hessian.

    The bound (Böhning, 1992) makes every step safe without a line search. `offsets` are added to
    the logits.
    """
    bound = gram / 2
    bound.diagonal().add_(penalty)
    preconditioner = torch.cholesky_inverse(torch.linalg.cholesky(bound))
    lookahead = weight
    for step in range(_LOGISTIC_ITERATION_COUNT):
        errors = (offsets + inputs @ lookahead).softmax(dim=1) - targets
        updated = lookahead - preconditioner @ (inputs.T @ errors + penalty * lookahead)
        lookahead = updated + step / (step + 3) * (updated - weight)
        weight = updated
    return weight
