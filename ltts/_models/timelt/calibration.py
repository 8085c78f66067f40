"""Calibrating and comparing out-of-fold scores."""

from functools import cache

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from ltts._models.timelt.folds import Support

DEFAULT_SLOPE = 6.0  # from a regression on one-hot targets to logits
MAX_ITERATIONS = 30
# Precisions of the Gaussian priors. The shared log slope and the offsets have 1.
SLOPE_PENALTY, GROUPED_SLOPE_PENALTY = 8.0, 30.0  # on a class's own log slope
MIXING_PENALTY_PER_CLASS = 12.0  # on the coefficient of another class's score


class CalibrationLoss:
    """The cross-entropy of uniform-prior logits, with each class weighted by the square root of its size."""

    def __init__(self, y: Tensor, weights: Tensor, n_classes: int) -> None:
        # The only case of a class was scored by a model without that class, so it is excluded.
        weights = weights.double() * (torch.bincount(y)[y] > 1)
        weights = weights / (torch.bincount(y, weights)[y] + 1e-12).sqrt()
        self.y, self.weights = y, weights * weights.sum() / (weights.square().sum() + 1e-12)
        self.log_prior = (torch.bincount(y, self.weights, n_classes) + 1e-9).log()

    def __call__(self, logits: Tensor) -> Tensor:
        """Return the mean loss of `logits` (..., cases, classes), over the last two axes."""
        log_probabilities = (logits + self.log_prior).log_softmax(-1)
        cases = torch.arange(len(self.y), device=self.y.device)
        return -(log_probabilities[..., cases, self.y] @ self.weights) / (self.weights.sum() + 1)


class Calibration(nn.Module):
    """An affine map from scores to logits under a uniform prior."""

    matrix: Tensor
    offsets: Tensor

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.zeros(n_classes, n_classes))
        self.register_buffer("offsets", torch.zeros(n_classes))

    def forward(self, scores: Tensor) -> Tensor:
        return torch.addmm(self.offsets, scores, self.matrix)

    def fit_transform(self, scores: Tensor, support: Support, default_slope: float = DEFAULT_SLOPE) -> Tensor:
        """Fit to the out-of-fold `scores` of `support`, and return their logits.

        Each class gets a positive slope and an offset. Without groups, its logit also depends on the other
        classes' scores; left-out groups are too few to estimate that.
        """
        loss = CalibrationLoss(support.y, support.weights, scores.shape[1])
        columns = default_slope * scores.double(), support.y, loss.weights, loss.log_prior
        matrix, offsets = _minimize_loss(support.groups is not None, *(column.cpu() for column in columns))
        self.matrix, self.offsets = (default_slope * matrix).to(scores), offsets.to(scores)
        return self(scores)


@cache
def _get_thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _minimize_loss(
    has_groups: bool, scores: Tensor, y: Tensor, weights: Tensor, log_prior: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the matrix and the offsets, by L-BFGS. It reads each loss, so the tensors are on the CPU."""
    n_classes = scores.shape[1]
    sizes = [1, n_classes, n_classes, n_classes**2]
    prior_stds = [1, (GROUPED_SLOPE_PENALTY if has_groups else SLOPE_PENALTY) ** -0.5, 1]
    prior_stds.append(0 if has_groups else (MIXING_PENALTY_PER_CLASS * max(4, n_classes)) ** -0.5)
    scales = torch.from_numpy(np.repeat(prior_stds, sizes))
    weighted_targets = torch.zeros_like(scores).scatter_(1, y[:, None], weights[:, None])

    def unpack(parameters: np.ndarray) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        shared, log_slopes, offsets, mixing = (torch.from_numpy(parameters) * scales).split_with_sizes(sizes)
        gain, slopes = shared.exp(), log_slopes.exp()
        return gain * (mixing.view(n_classes, -1) + slopes.diag()), offsets, gain, slopes

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        matrix, offsets, gain, slopes = unpack(parameters)
        log_probabilities = torch.addmm(offsets + log_prior, scores, matrix).log_softmax(1)
        errors = log_probabilities.exp() * weights[:, None] - weighted_targets
        by_matrix = scores.T @ errors
        by_shared, by_slopes = (by_matrix * matrix).sum()[None], gain * slopes * by_matrix.diagonal()
        gradient = torch.cat([by_shared, by_slopes, errors.sum(0), gain * by_matrix.flatten()]) * scales
        loss = parameters @ parameters - float((log_probabilities * weighted_targets).sum())
        return loss, gradient.numpy() + 2 * parameters

    options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-6}
    # BLAS threads would keep spinning after scipy's tiny products, and slow down torch's threads.
    with _get_thread_pools().limit(limits=1, user_api="blas"):
        result = minimize(
            compute_loss_and_gradient, np.zeros(sum(sizes)), jac=True, method="L-BFGS-B", options=options
        )
    return unpack(result.x)[:2]
