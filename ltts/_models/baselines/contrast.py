"""DGMSCL's contrastive losses. Views have the shape (cases, views, time, features)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

TEMPORAL_WEIGHT, INTER_CLASS_WEIGHT, INTRA_CLASS_WEIGHT = 0.34, 0.33, 0.33
MAX_CONTRASTED_STEPS = 128  # the temporal loss is quadratic in the length


def encode_overlapping_views(encode: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Encode three random crops of `x` (cases, channels, time), and return the steps that they share.

    `encode` returns (cases, time, features). The crops have the same lengths in all cases, at random offsets.
    """
    length = x.shape[2]
    n_shared = int(torch.randint(2, length + 1, ()))
    start = int(torch.randint(length - n_shared + 1, ()))
    stop = start + n_shared
    outer_start, inner_start = sorted(torch.randint(start + 1, (2,)).tolist())
    inner_stop, outer_stop = sorted(torch.randint(stop, length + 1, (2,)).tolist())
    offsets = torch.randint(-outer_start, length - outer_stop + 1, (len(x), 1, 1), device=x.device)
    views = []
    for crop_start, crop_stop in (outer_start, stop), (inner_start, inner_stop), (start, outer_stop):
        crop = x.take_along_dim(offsets + torch.arange(crop_start, crop_stop, device=x.device), 2)
        views.append(encode(crop).narrow(1, start - crop_start, n_shared))
    return torch.stack(views, 1)


def compute_hierarchical_loss(views: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    """Return the mean of `compute_level_loss` over the resolutions, halving time down to one step."""
    while views.shape[2] > MAX_CONTRASTED_STEPS:
        views = _pool_steps(views)
    losses = [compute_level_loss(views, y, weights)]
    while views.shape[2] > 1:
        views = _pool_steps(views)
        losses.append(compute_level_loss(views, y, weights))
    return torch.stack(losses).mean()


def compute_level_loss(views: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted sum of three contrasts, in which a case's anchors count by its entry in `weights`.

    The temporal contrast tells a step from the case's other steps. At each step, the inter-class contrast
    tells a class from the other classes, and the intra-class contrast a case from the others of its class.
    """
    n_cases, n_views, n_steps, _ = views.shape
    by_step = views.flatten(0, 1).transpose(0, 1)
    cases = torch.arange(n_cases, device=y.device).repeat_interleave(n_views)
    inter_class = _compute_anchor_losses(by_step, y[cases])
    loss = INTER_CLASS_WEIGHT * (inter_class * weights[cases]).mean()
    if n_steps == 1:
        return loss
    steps = torch.arange(n_steps, device=y.device).repeat(n_views)
    temporal = _compute_anchor_losses(views.flatten(1, 2), steps)
    loss = loss + TEMPORAL_WEIGHT * (temporal * weights[:, None]).mean()
    for label in y.unique():
        is_member = y[cases] == label
        intra_class = _compute_anchor_losses(by_step[:, is_member], cases[is_member])
        loss = loss + INTRA_CLASS_WEIGHT * (intra_class * weights[cases[is_member]]).mean(0).sum() / len(
            cases
        )
    return loss


def _compute_anchor_losses(z: Tensor, keys: Tensor) -> Tensor:
    """Return each anchor's mean negative log-probability (sets, anchors) of the others with its key.

    `z` has the shape (sets, anchors, features). The softmax is over the other anchors of the same set.
    """
    is_self = torch.eye(len(keys), dtype=torch.bool, device=z.device)
    is_positive = (keys[:, None] == keys) & ~is_self
    log_probabilities = torch.baddbmm(is_self * -1e30, z, z.mT).log_softmax(2)
    return -(log_probabilities * (is_positive / is_positive.sum(1, keepdim=True))).sum(2)


def _pool_steps(views: Tensor) -> Tensor:
    return F.max_pool2d(views, (2, 1))
