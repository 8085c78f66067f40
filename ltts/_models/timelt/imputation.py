"""Imputing the features that read a missing channel, from the features of the other channels."""

import torch
from torch import Tensor

from ltts._models.timelt.config import ImputationConfig
from ltts._models.timelt.features import FeatureExtractor
from ltts._models.timelt.kernel_head import KernelHead


def impute_features(
    config: ImputationConfig,
    extractor: FeatureExtractor,
    head: KernelHead,
    features: Tensor,
    missing_channels: Tensor,
) -> None:
    """Overwrite the entries of `features` that depend on the `missing_channels` (cases, channels)."""
    patterns, pattern_numbers = missing_channels.unique(dim=0, return_inverse=True)
    pattern_rows = pattern_numbers.argsort(stable=True).split_with_sizes(pattern_numbers.bincount().tolist())
    for pattern, rows, has_missing in zip(patterns, pattern_rows, patterns.any(1).tolist(), strict=True):
        if not has_missing:
            continue
        masks = extractor.find_dependent_features(pattern)
        axes = head.get_reconstruction_axes()[: len(masks)]
        observed_axes = [group_axes * ~mask[:, None] for group_axes, mask in zip(axes, masks, strict=True)]
        groups = head.split_groups(head.standardize(features[rows]))
        points = _estimate_points(
            config,
            torch.cat(list(map(torch.mm, groups, observed_axes)), 1),
            torch.block_diag(*(group_axes.T @ group_axes for group_axes in observed_axes)),
            head.support[: len(masks)].transpose(0, 1).flatten(1),
        ).chunk(len(masks), 1)
        values = torch.cat([part @ group_axes.T for part, group_axes in zip(points, axes, strict=True)], 1)
        size = values.shape[1]
        estimates = values / head.gain[:size] + head.mean[:size]
        features[rows, :size] = estimates.where(torch.cat(masks), features[rows, :size])


def _estimate_points(
    config: ImputationConfig, projections: Tensor, metric: Tensor, support: Tensor
) -> Tensor:
    """Return the posterior mean of the principal components z, given the observed features f = A z + noise.

    `projections` is A'f and `metric` is A'A. The prior has the covariance of the `support` points, and the
    mean of those that are nearest in the observed features.
    """
    squared_distances = torch.linalg.vecdot(support @ metric, support) - 2 * projections @ support.T
    prior_mean = (-squared_distances / config.temperature).softmax(1) @ support
    covariance = (support.T @ support / len(support)).double()
    system = covariance @ metric.double()
    system.diagonal().add_(config.noise)
    gain = torch.linalg.solve_ex(system, covariance).result.float()
    return prior_mean + (projections - prior_mean @ metric) @ gain
