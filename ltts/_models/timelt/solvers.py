"""The linear algebra of the kernel head."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

N_SUBSPACE_ITERATIONS = 2
N_LIKELIHOOD_ITERATIONS = 10  # stopping before convergence shrinks the weights toward equal ones


def draw_balanced_sample(y: Tensor, max_size: int, generator: torch.Generator) -> Tensor:
    """Return up to `max_size` sorted indices into `y`, drawn round-robin so that rare classes stay whole."""
    shuffled = torch.randperm(len(y), generator=generator, device=y.device)
    labels, order = y[shuffled].sort(stable=True)
    rank_in_class = torch.arange(len(y), device=y.device) - torch.searchsorted(labels, labels)
    return shuffled[order][rank_in_class.argsort(stable=True)[:max_size]].sort().values


def compute_principal_axes(features: Tensor, max_rank: int, generator: torch.Generator) -> Tensor:
    """Return an orthonormal (features, rank) basis near the leading principal axes, by subspace iteration."""
    n_features = features.shape[1]
    basis = torch.randn(n_features, min(max_rank, n_features), generator=generator, device=features.device)
    for _ in range(N_SUBSPACE_ITERATIONS):
        basis = torch.linalg.qr(features.T @ (features @ basis) + 1e-3 * basis).Q
    return basis


def _factorize_covariance(gram: Tensor, noise: Tensor) -> Tensor:
    """Return the Cholesky factor of the targets' covariance, with 1 added for the intercept.

    `noise` makes it positive definite, so the status code, which a GPU would have to send to the host, is
    not read. Overwrites `gram`.
    """
    gram.add_(1).diagonal(dim1=-2, dim2=-1).add_(noise)
    return torch.linalg.cholesky_ex(gram).L


def _invert_covariance(factor: Tensor) -> Tensor:
    """Return the inverse of the matrix with the Cholesky `factor`, without a read by the host."""
    if factor.is_cpu:
        return torch.cholesky_inverse(factor)  # the fewest operations, but it reads a status code
    identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    inverse_factor = torch.linalg.solve_triangular(factor, identity, upper=False)
    return inverse_factor.mT @ inverse_factor


class KernelWeights(NamedTuple):
    weights: Tensor  # they sum to 1
    noise: Tensor
    losses: Tensor  # the negative log marginal likelihood per target, before each iteration


def fit_kernel_weights(grams: Tensor, targets: Tensor) -> KernelWeights:
    """Return weights of `grams` and a noise variance that raise the marginal likelihood.

    At its optimum, a'Ka is proportional to trace(inverse @ K) for every kernel K, where
    a = inverse @ targets. Each iteration multiplies a weight by the ratio of the two.
    """
    targets = targets - targets.mean(0)
    flat_grams, losses = grams.flatten(1), []
    weights, noise = grams.new_full([len(grams)], 1 / len(grams)), grams.new_full([], 0.2)
    for _ in range(N_LIKELIHOOD_ITERATIONS):
        factor = _factorize_covariance((weights @ flat_grams).view_as(grams[0]), noise)
        inverse = _invert_covariance(factor)
        dual = inverse @ targets
        variance = (dual * targets).mean() + 1e-12
        losses.append(factor.diagonal().log().mean() + (2 * torch.pi * torch.e * variance).log() / 2)
        data_fit, complexity = flat_grams @ (dual @ dual.T).flatten(), flat_grams @ inverse.mT.flatten()
        weights = weights * (data_fit.clamp(min=0) + 1e-6) / (complexity.clamp(min=0) + 1e-6)
        noise = (noise * dual.square().sum() / inverse.trace() / weights.sum()).clamp(0.02, 100)
        weights = weights / weights.sum()
    return KernelWeights(weights, noise, torch.stack(losses))


def solve_ridge(gram: Tensor, targets: Tensor, noise: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
    """Return the dual coefficients of a kernel ridge regression, and its out-of-fold predictions.

    `gram` and `noise` may have a leading batch axis. `folds` has each case's fold number. A left-out fold's
    residuals are solve(inverse[fold, fold], dual[fold]), so no fold is refitted. Overwrites `gram`.
    """
    inverse = _invert_covariance(_factorize_covariance(gram, noise))
    dual = (targets.T @ inverse).mT  # `inverse` is symmetric, and a product with few rows is faster
    residuals = torch.empty_like(dual)
    for members in _batch_folds_by_size(folds):
        factors = torch.linalg.cholesky_ex(inverse[..., members[:, :, None], members[:, None]]).L
        whitened = torch.linalg.solve_triangular(factors, dual[..., members, :], upper=False)
        residuals[..., members, :] = torch.linalg.solve_triangular(factors.mT, whitened, upper=True)
    return dual, targets - residuals


def _batch_folds_by_size(folds: Tensor) -> list[Tensor]:
    """Return, for each fold size, the indices (folds, size) of the cases."""
    fold_numbers = folds.cpu().numpy()
    case_sizes = np.bincount(fold_numbers)[fold_numbers]
    order = torch.from_numpy(np.lexsort([fold_numbers, case_sizes])).to(folds.device)
    sizes, case_counts = np.unique(case_sizes, return_counts=True)
    batches = order.split_with_sizes(case_counts.tolist())
    return [batch.view(-1, size) for batch, size in zip(batches, sizes.tolist(), strict=True)]
