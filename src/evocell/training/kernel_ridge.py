"""Kernel ridge regression on frozen features, with leave-one-group-out predictions in closed form.

The Nyström approximation (Williams and Seeger, 2001) makes time and memory linear in the images.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from evocell.training.linear_head import fit_scaling

# These apply to features whose mean squared norm is 1.
KERNEL_GAMMA = 0.2
RIDGE_PENALTY = 0.1
# Keeps the kernel matrix of duplicate landmarks positive definite in float32.
_JITTER = 1e-3
_CHUNK_ROW_COUNT = 4_096


class KernelFeatureMap:
    """Maps features to vectors whose dot products approximate an RBF kernel plus 1.

    Args:
        landmarks: The features of a sample of images, as blocks of shape (landmark_count,
            feature_count). Every block gets the same weight in the kernel.
    """

    def __init__(self, landmarks: Sequence[Tensor]) -> None:
        self._scalings = [fit_scaling(block) for block in landmarks]
        self._landmarks = self._standardize(landmarks)
        kernel = _compute_kernel(self.compute_distances(landmarks))
        kernel.diagonal().add_(_JITTER)
        self._factor = torch.linalg.cholesky(kernel).T

    def compute_distances(self, features: Sequence[Tensor]) -> Tensor:
        """Return the distances from `features`, in blocks, to every landmark."""
        return torch.cdist(self._standardize(features), self._landmarks)

    def transform(self, distances: Tensor) -> Tensor:
        """Return the vectors, shape (image_count, landmark_count + 1), for `distances`."""
        vectors = _divide_by_factor(_compute_kernel(distances), self._factor)
        return torch.cat([vectors, vectors.new_ones(len(vectors), 1)], dim=1)

    def _standardize(self, blocks: Sequence[Tensor]) -> Tensor:
        pairs = zip(blocks, self._scalings, strict=True)
        scaled_blocks = [(block - mean) * scale for block, (mean, scale) in pairs]
        return torch.cat(scaled_blocks, dim=1).div_(len(blocks) ** 0.5)


class LeaveGroupOutRidge:
    """Ridge regression that predicts every image from the images of all other groups.

    The expensive part of the fit does not depend on the targets, so new targets are cheap.

    Args:
        inputs: Shape (image_count, input_count). It is overwritten.
        group_ids: Shape (image_count,).
    """

    def __init__(self, inputs: Tensor, group_ids: Tensor) -> None:
        chunks = inputs.split(_CHUNK_ROW_COUNT)
        gram = RIDGE_PENALTY * torch.eye(inputs.shape[1], dtype=torch.float64)
        for chunk in chunks:
            gram += chunk.T @ chunk
        factor = torch.linalg.cholesky(gram).T.to(inputs.dtype)
        for chunk in chunks:
            chunk.copy_(_divide_by_factor(chunk, factor))
        # The hat matrix is `basis @ basis.T`.
        self._basis = inputs
        self._group_ids = group_ids

    def fit_coefficients(self, targets: Tensor) -> Tensor:
        """Fit all images to `targets`, a sparse matrix of shape (image_count, class_count)."""
        return targets.T @ self._basis

    def predict_left_out(self, coefficients: Tensor, indices: Tensor, targets: Tensor) -> Tensor:
        """Return the predictions for `indices`, each under a fit without its group.

        Args:
            coefficients: The result of `fit_coefficients`.
            indices: Whole groups, with the images of each group adjacent.
            targets: The dense rows of the fit's targets at `indices`.
        """
        basis = self._basis[indices]
        residuals = targets - basis @ coefficients.T
        _, sizes = self._group_ids[indices].unique_consecutive(return_counts=True)
        image_group_sizes = sizes.repeat_interleave(sizes)
        for size in sizes.unique().tolist():
            positions = (image_group_sizes == size).nonzero().view(-1, size)
            residuals[positions] = _solve_left_out(basis[positions], residuals[positions])
        return targets - residuals


def _solve_left_out(basis: Tensor, residuals: Tensor) -> Tensor:
    """Return (I - basis basis^T)^-1 residuals, for a batch of groups of one size."""
    _, group_size, input_count = basis.shape
    basis, residuals = basis.double(), residuals.double()
    identity = torch.eye(min(group_size, input_count), dtype=basis.dtype)
    solution: Tensor
    if group_size <= input_count:
        solution = torch.linalg.solve(identity - basis @ basis.mT, residuals)
    else:  # The Woodbury identity avoids a matrix that is quadratic in the group's size.
        projection = torch.linalg.solve(identity - basis.mT @ basis, basis.mT @ residuals)
        solution = residuals + basis @ projection
    return solution.float()


def _compute_kernel(distances: Tensor) -> Tensor:
    return distances.square().mul_(-KERNEL_GAMMA).exp_()


def _divide_by_factor(rows: Tensor, upper_factor: Tensor) -> Tensor:
    quotient: Tensor = torch.linalg.solve_triangular(upper_factor, rows, upper=True, left=False)
    return quotient
