"""The linear branch: seasonal profiles, effects of future covariates, and a linear map of the residual."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ltts._models.atm.config import ATMConfig, LinearBranchConfig
from ltts._models.atm.inputs import Batch, ScaledWindows, clip_and_fill_nan, fill_forward


def subtract_observed_mean(x: Tensor, observed: Tensor) -> Tensor:
    """Subtract from `x` (..., steps) its mean over the `observed` (..., lookback) of its first steps."""
    observed_sum = (x[..., : observed.shape[-1]] * observed).sum(-1, keepdim=True)
    return x - observed_sum / observed.sum(-1, keepdim=True).clamp(min=1)


def pool_older_lags(x: Tensor, config: LinearBranchConfig) -> Tensor:
    """Reduce `x` (batch, steps) to at most `config.max_lag_count` features. The latest steps stay exact."""
    if x.shape[1] <= config.max_lag_count:
        return x
    older, latest = x[:, : -config.exact_lag_count], x[:, -config.exact_lag_count :]
    return torch.cat([F.adaptive_avg_pool1d(older, config.pooled_lag_count), latest], 1)


class Decomposition(NamedTuple):
    """Scaled windows, split into a residual and the effects of seasonality and future covariates."""

    features: Tensor  # (batch, features): the forward-filled residual, then the past covariates' lags
    effects: Tensor  # (batch, horizon): added to the forecast


class LinearBranch(nn.Module):
    """Has buffers and no parameters: `least_squares.fit_linear_branch` sets them."""

    seasonal_profiles: Tensor  # (channels, the sum of the seasonal periods)
    slopes: Tensor  # (channels, future covariates)
    weight: Tensor  # (features + 1, horizon); the last row is the bias
    feature_importance: Tensor  # (features,), at most 1
    error_scale: Tensor  # (horizon,): the mean absolute scaled error

    def __init__(self, config: ATMConfig) -> None:
        super().__init__()
        self.config = config
        self.lag_count = min(config.lookback, config.linear.max_lag_count)
        self.past_lag_count = min(
            config.lookback,
            config.linear.past_lag_horizons * config.horizon,
            max(1, config.linear.max_past_lag_count // max(1, config.n_past)),
        )
        self.feature_count = self.lag_count + config.n_past * self.past_lag_count
        self.register_buffer(
            "seasonal_profiles", torch.zeros(config.n_channels, sum(config.seasonal_periods))
        )
        self.register_buffer("slopes", torch.zeros(config.n_channels, config.n_future))
        self.register_buffer("weight", torch.zeros(self.feature_count + 1, config.horizon))
        self.register_buffer("feature_importance", torch.ones(self.feature_count))
        self.register_buffer("error_scale", torch.ones(config.horizon))

    def get_seasonal_profile(self, period_index: int) -> Tensor:
        """Return a view of one seasonal period's profile, (channels, period)."""
        return self.seasonal_profiles.split(list(self.config.seasonal_periods), 1)[period_index]

    def compute_effects(self, batch: Batch, scaled: ScaledWindows) -> Tensor:
        """Return the centered effects of the phases and future covariates, (batch, lookback + horizon)."""
        effects = scaled.values.new_zeros(batch.channel.shape[0], self.config.lookback + self.config.horizon)
        if self.config.n_future:
            covariates = fill_forward(batch.future, ~batch.future.isnan())
            effects += (self.slopes[batch.channel, None] @ covariates)[:, 0]
        for period_index in range(len(self.config.seasonal_periods)):
            profiles = self.get_seasonal_profile(period_index).index_select(0, batch.channel)
            padded = F.pad(profiles, (1, 0))  # phase -1 reads the padding
            effects += padded.gather(1, (batch.phases[:, period_index] + 1).long())
        return subtract_observed_mean(effects, scaled.observed)

    def decompose_windows(self, batch: Batch, scaled: ScaledWindows) -> Decomposition:
        """Subtract the effects from the windows, and build the lag features."""
        config = self.config
        effects = self.compute_effects(batch, scaled)
        window_effects, horizon_effects = effects.split([config.lookback, config.horizon], 1)
        features = pool_older_lags(
            fill_forward(scaled.values - window_effects, scaled.observed), config.linear
        )
        if config.n_past:
            observed = ~batch.past.isnan()
            past = subtract_observed_mean(clip_and_fill_nan(batch.past, config.scaling), observed) * observed
            features = torch.cat([features, past[..., -self.past_lag_count :].flatten(1)], 1)
        return Decomposition(features, horizon_effects)

    def forward(self, decomposition: Decomposition) -> Tensor:
        """Return the scaled forecast, (batch, horizon)."""
        return torch.addmm(decomposition.effects + self.weight[-1], decomposition.features, self.weight[:-1])
