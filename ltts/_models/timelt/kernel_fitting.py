"""Solving a kernel head, and adding cases to a solved one."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltts._models.timelt import solvers
from ltts._models.timelt.folds import Support
from ltts._models.timelt.kernel_head import KernelHead, KernelInputs
from ltts._models.timelt.kernel_selection import select_kernel


class Solution(NamedTuple):
    out_of_fold_scores: Tensor
    max_similarity: Tensor  # of each support case to a case of another fold
    selection_losses: Tensor  # one per iteration on the kernel weights


def compute_noise_factors(y: Tensor, weights: Tensor) -> Tensor:
    """Return each case's relative noise variance, which grows with the square root of its class's size.

    Fully balanced classes would fit the noise of the rare ones.
    """
    importance = weights / torch.bincount(y, weights)[y].float().sqrt()
    return importance.mean() / importance


def solve_head(
    head: KernelHead,
    inputs: KernelInputs,
    support: Support,
    generator: torch.Generator,
    is_baseline_head: bool = False,
) -> Solution:
    """Solve `head` for the `inputs` of its support cases."""
    targets = F.one_hot(support.y, len(head.bias)).float()
    noise_factors = compute_noise_factors(support.y, support.weights)
    kernel, selection_losses = select_kernel(
        head, inputs, support, noise_factors, generator, is_baseline_head
    )
    head.kernel_weights = kernel.weights

    gram = head.compute_similarity(inputs.points)
    max_similarity = gram.masked_fill(support.folds[:, None] == support.folds, 0).amax(1)
    gram = kernel.add_group_effect(_add_linear_kernels(head, gram, inputs.values), support.groups)
    target_means = (1 / noise_factors) @ targets / (1 / noise_factors).sum()
    dual, scores = solvers.solve_ridge(
        gram, targets - target_means, kernel.noise * noise_factors, support.folds
    )
    _add_coefficients(head, inputs.values, dual)
    if state := head.solver_state:
        state.y, state.weights, state.out_of_fold_scores = support.y, support.weights, scores
        state.noise, state.target_means = kernel.noise, target_means
    return Solution(scores, max_similarity, selection_losses)


def expand_class_axis(values: Tensor, class_indices: Tensor, n_classes: int) -> Tensor:
    """Return `values` with a last axis of size `n_classes`: its entries at `class_indices`, and 0."""
    return values.new_zeros(*values.shape[:-1], n_classes).index_copy_(-1, class_indices, values)


def expand_buffers(module: nn.Module, names: list[str], class_indices: Tensor, n_classes: int) -> None:
    for name in names:
        setattr(module, name, expand_class_axis(module.get_buffer(name), class_indices, n_classes))


def insert_classes(head: KernelHead, class_indices: Tensor, n_classes: int) -> None:
    """Give `head` `n_classes` outputs, with its current classes at `class_indices`."""
    state = head.solver_state
    assert state is not None
    expand_buffers(head, ["linear", "dual", "bias"], class_indices, n_classes)
    expand_buffers(state, ["out_of_fold_scores", "target_means"], class_indices, n_classes)
    state.y = class_indices[state.y]


def add_support_cases(
    head: KernelHead, inputs: KernelInputs, scores: Tensor, y: Tensor, weights: Tensor
) -> Tensor:
    """Condition `head` on more cases, and return the out-of-fold scores of all of its support cases.

    The update is a ridge regression on the residuals of the current `scores`, which are 0 for the earlier
    support cases. Their features are reconstructed from their principal components.
    """
    state = head.solver_state
    assert state is not None
    residuals = F.pad(F.one_hot(y, len(head.bias)) - state.target_means - scores, (0, 0, len(state.y), 0))
    pairs = zip(head.support, head.get_reconstruction_axes(), strict=True)
    values = torch.cat([torch.cat([points @ axes.T for points, axes in pairs], 1), inputs.values])
    head.set_support(torch.cat([head.support, inputs.points], 1))
    head.dual = F.pad(head.dual, (0, 0, 0, len(y)))
    state.y, state.weights = torch.cat([state.y, y]), torch.cat([state.weights, weights])

    gram = _add_linear_kernels(head, head.compute_similarity(head.support), values)
    noise = state.noise * compute_noise_factors(state.y, state.weights)
    dual, corrections = solvers.solve_ridge(gram, residuals, noise, torch.arange(len(noise), device=y.device))
    _add_coefficients(head, values, dual)
    state.out_of_fold_scores = torch.cat([state.out_of_fold_scores, scores]) + corrections
    return state.out_of_fold_scores


def _add_linear_kernels(head: KernelHead, gram: Tensor, values: Tensor) -> Tensor:
    for group, (linear, *_) in zip(head.split_groups(values), head.host_weights, strict=True):
        if linear:
            gram.addmm_(group, group.T, alpha=linear)
    return gram


def _add_coefficients(head: KernelHead, values: Tensor, dual: Tensor) -> None:
    """Add the regression with the coefficients `dual` on the support cases' `values` to the head's."""
    pairs = zip(head.kernel_weights[0], head.split_groups((dual.T @ values).T, 0), strict=True)
    head.linear = head.linear + torch.cat([weight * coefficients for weight, coefficients in pairs])
    head.dual, head.bias = head.dual + dual, head.bias + dual.sum(0)
