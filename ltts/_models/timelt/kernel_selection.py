"""Choosing the kernel weights and the regularization of a kernel head."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ltts._models.timelt import solvers
from ltts._models.timelt.calibration import CalibrationLoss
from ltts._models.timelt.folds import Support
from ltts._models.timelt.kernel_head import KernelHead, KernelInputs, convert_to_similarity

MAX_SELECTION_CASES = 512
MIN_KERNEL_WEIGHT = 0.02  # a kernel below it is not computed
GROUP_NOISE, GROUP_EFFECT = 0.3, 0.2  # the stronger regularization for grouped cases
BASELINE_GROUP_EFFECT = 0.5  # replaces GROUP_EFFECT in a baseline head
RELATIVE_LOSS_SCALE = 0.1  # a kernel whose out-of-fold loss is this much higher gets 1 / e of the weight
TRANSFER_FRACTION = 0.5  # of the kernel weights that follow the out-of-fold losses, in one candidate
SLOPES = (2.0, 3.0, 4.5, 6.5, 9.0, 13.0)  # candidates that stand in for the calibration


class KernelChoice(NamedTuple):
    """One choice, or a batch of them along a leading axis."""

    weights: Tensor
    noise: Tensor
    group_effect: Tensor  # the variance of a group's own decision function, relative to the shared one

    def add_group_effect(self, gram: Tensor, groups: Tensor | None) -> Tensor:
        """Let each group deviate from the shared function, which then fits what the groups have in common."""
        if groups is None:
            return gram
        return gram.addcmul_(gram, self.group_effect[..., None, None] * (groups[:, None] == groups))


def select_kernel(
    head: KernelHead,
    inputs: KernelInputs,
    support: Support,
    noise_factors: Tensor,
    generator: torch.Generator,
    is_baseline_head: bool,
) -> tuple[KernelChoice, Tensor]:
    """Return the choice of the marginal likelihood or, with groups, a variant that transfers better.

    A baseline head always gets the stronger regularization. Also returns the loss of each iteration on the
    marginal likelihood.
    """
    sample = solvers.draw_balanced_sample(support.y, MAX_SELECTION_CASES, generator)
    grams = _compute_grams(head, KernelInputs(inputs.values[sample], inputs.points[:, sample]))
    targets = F.one_hot(support.y[sample], len(head.bias)).float()
    weights, noise, losses = solvers.fit_kernel_weights(grams, targets)
    choice = KernelChoice(weights, noise, torch.zeros_like(noise))
    if is_baseline_head:
        choice = KernelChoice(
            weights, noise.clamp(min=GROUP_NOISE), torch.full_like(noise, BASELINE_GROUP_EFFECT)
        )
    elif support.groups is not None:
        choice = _select_on_left_out_groups(
            choice, grams, targets, support.take(sample), noise_factors[sample]
        )
    weights = choice.weights.view_as(head.kernel_weights)
    is_kept = weights > MIN_KERNEL_WEIGHT
    is_kept[1] |= weights[1] == weights[1].max()  # the novelty score needs a similarity
    return choice._replace(weights=weights.clamp(min=MIN_KERNEL_WEIGHT) * is_kept), losses


def _compute_grams(head: KernelHead, inputs: KernelInputs) -> Tensor:
    """Return every kernel's Gram matrix, in the order of `kernel_weights`."""
    values, points = inputs
    grams = values.new_empty(*head.kernel_weights.shape, len(values), len(values))
    for gram, group in zip(grams[0], head.split_groups(values), strict=True):
        torch.mm(group, group.T, out=gram)
    squares = points.square().sum(2, keepdim=True)
    torch.baddbmm(squares + head.config.distance_offset, points, points.mT, alpha=-2, out=grams[1])
    convert_to_similarity(grams[1].add_(squares.mT))
    if head.has_static:
        torch.mul(grams[1], grams[1, -1], out=grams[2])
    return grams.flatten(0, 1)


def _select_on_left_out_groups(
    choice: KernelChoice, grams: Tensor, targets: Tensor, support: Support, noise_factors: Tensor
) -> KernelChoice:
    calibration_loss = CalibrationLoss(support.y, support.weights, targets.shape[1])
    noise_factors = noise_factors * (1 / noise_factors).mean()
    targets = targets - (1 / noise_factors) @ targets / len(targets)

    def compute_losses(grams: Tensor, choices: KernelChoice) -> Tensor:
        grams = choices.add_group_effect(grams, support.groups)
        scores = solvers.solve_ridge(grams, targets, choices.noise[..., None] * noise_factors, support.folds)[
            1
        ]
        return torch.stack([calibration_loss(slope * scores) for slope in SLOPES]).amin(0)

    regularized = KernelChoice(
        choice.weights, choice.noise.clamp(min=GROUP_NOISE), choice.group_effect + GROUP_EFFECT
    )
    losses = compute_losses(grams.clone(), regularized)
    transfer_weights = (-losses / (RELATIVE_LOSS_SCALE * losses.min() + 1e-9)).softmax(0).float()
    candidates = [
        candidate._replace(weights=weights)
        for candidate in (regularized, choice)
        for weights in (choice.weights, choice.weights.lerp(transfer_weights, TRANSFER_FRACTION))
    ]
    batch = KernelChoice(*map(torch.stack, zip(*candidates, strict=True)))
    return candidates[int(compute_losses(torch.tensordot(batch.weights, grams, 1), batch).argmin())]
