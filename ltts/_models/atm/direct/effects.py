"""Estimation of the seasonal profiles and of the future covariates' slopes, on scaled windows."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ltts._models.atm.direct.linear import LinearBranch
from ltts._models.atm.inputs import Batch, clip_and_fill_nan
from ltts._models.atm.window_sampler import WindowSampler

_MAX_VALUE_COUNT = 2**22  # steps of history that one estimate reads
_SLOPE_PRIOR_ROWS = 2.0  # the ridge penalty, as a number of pseudo-observations with no effect


def fit_effects(branch: LinearBranch, sampler: WindowSampler, window_indices: Tensor) -> None:
    """Set the seasonal profiles, shortest first, then the slopes, each from the residuals of those before."""
    config = branch.config
    window_indices = window_indices[:, :: 1 + window_indices.shape[1] * config.lookback // _MAX_VALUE_COUNT]
    for period_index in range(len(config.seasonal_periods)):
        profile = _estimate_seasonal_profile(period_index, branch, sampler, window_indices)
        branch.get_seasonal_profile(period_index).copy_(profile)
    if config.n_future:
        branch.slopes.copy_(_estimate_slopes(branch, sampler, window_indices))


def _iterate_residuals(
    branch: LinearBranch, sampler: WindowSampler, window_indices: Tensor
) -> Iterator[tuple[Batch, Tensor, Tensor]]:
    """Yield batches, their histories minus the effects, and a mask of observed steps in varying windows."""
    lookback = branch.config.lookback
    for batch, scaled, _ in sampler.iterate_scaled_batches(window_indices, branch.config):
        residual = scaled.values - branch.compute_effects(batch, scaled)[:, :lookback]
        yield batch, residual, scaled.observed * (scaled.scale > 0)


def _estimate_seasonal_profile(
    period_index: int, branch: LinearBranch, sampler: WindowSampler, window_indices: Tensor
) -> Tensor:
    """Return the mean residual at each phase, shrunk by its split-half reliability (odd and even periods)."""
    lookback = branch.config.lookback
    channel_count, period = branch.get_seasonal_profile(period_index).shape
    sums, counts = branch.seasonal_profiles.new_zeros(2, 2 * channel_count * period)
    steps = torch.arange(-lookback, 0, device=window_indices.device)
    offset = 0
    for batch, residual, observed in _iterate_residuals(branch, sampler, window_indices):
        origins = window_indices[1, offset : offset + len(residual), None]
        offset += len(residual)
        phases = batch.phases[:, period_index, :lookback]
        parity = (origins + steps) // period % 2
        bins = ((parity * channel_count + batch.channel[:, None]) * period + phases.clamp(min=0)).flatten()
        weights = observed * (phases >= 0)
        sums.scatter_add_(0, bins, (residual * weights).flatten())
        counts.scatter_add_(0, bins, weights.flatten())
    even, odd = (sums / counts.clamp(min=1)).view(2, channel_count, period)
    mean = (even + odd) / 2
    reliability = (even * odd).sum(1, keepdim=True) / mean.square().sum(1, keepdim=True)  # Spearman-Brown
    return mean * reliability.nan_to_num().clamp(min=0)


def _estimate_slopes(branch: LinearBranch, sampler: WindowSampler, window_indices: Tensor) -> Tensor:
    """Return each channel's ridge coefficients on first differences, which a common trend does not bias."""
    config = branch.config
    products = branch.slopes.new_zeros(config.n_channels, config.n_future, config.n_future + 1)
    for batch, residual, observed in _iterate_residuals(branch, sampler, window_indices):
        series = torch.cat([batch.future[..., : config.lookback], residual[:, None]], 1)
        is_observed_pair = (observed[:, 1:] * observed[:, :-1])[:, None]
        differences = clip_and_fill_nan(series.diff(), config.scaling) * is_observed_pair
        products.index_add_(0, batch.channel, differences[:, :-1] @ differences.mT)
    windows_per_row = max(1, window_indices.shape[1] * config.lookback / sampler.window_count)
    penalty = _SLOPE_PRIOR_ROWS * windows_per_row * torch.eye(config.n_future, device=window_indices.device)
    return torch.linalg.solve(products[..., :-1] + penalty, products[..., -1])
