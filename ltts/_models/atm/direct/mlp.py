"""The MLP branch: most of the network's nonlinear capacity, at a small fraction of its cost."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ltts._models.atm.config import ATMConfig
from ltts._models.atm.inputs import Batch, ScaledWindows, clip_and_fill_nan
from ltts._models.atm.layers import ContextEmbedding, make_zero_initialized_linear
from ltts._training.seeds import apply_dropout

_DROPOUT_RATE = 0.3


class FutureCovariateDecoder(nn.Module):
    """Maps each step's future covariates to an effect on that step, conditioned on the window."""

    def __init__(self, config: ATMConfig) -> None:
        super().__init__()
        self.horizon = config.horizon
        self.covariate_projection = nn.Linear(config.n_future, config.mlp.decoder_width)
        self.hidden_projection = nn.Linear(config.mlp.width, config.mlp.decoder_width)
        self.head = make_zero_initialized_linear(config.mlp.decoder_width, 1)

    def forward(self, hidden: Tensor, future: Tensor) -> Tensor:
        """Map `hidden` (batch, width) and `future` (batch, features, all steps) to (batch, horizon)."""
        # The effect of a covariate's mean over the window is already in the window's loc.
        window_mean = future[..., : -self.horizon].nanmean(-1, keepdim=True).nan_to_num()
        centered_future_covariates = (future[..., -self.horizon :] - window_mean).nan_to_num().tanh()
        x = self.covariate_projection(centered_future_covariates.mT) + self.hidden_projection(hidden)[:, None]
        return self.head(F.gelu(x))[..., 0]


def compute_window_statistics(lags: Tensor, scaled: ScaledWindows, config: ATMConfig) -> Tensor:
    """Return the log mean absolute second and lag-`horizon` differences, and the missing fraction.

    They measure how predictive the `lags` are, and an MLP is slow to learn them from the lags.
    """
    lag_count = lags.shape[1]
    period = min(config.horizon, lag_count // 2)
    seasonal = lags[:, lag_count - period :] - lags[:, lag_count - 2 * period : lag_count - period]
    differences = lags.diff(n=2), seasonal - seasonal.mean(1, keepdim=True)
    magnitudes = torch.stack([x.abs().sum(1) / max(1, x.shape[1]) for x in differences], 1)
    log_magnitudes = config.mlp.statistics_gain * (magnitudes + config.mlp.statistics_offset).log()
    return torch.cat([log_magnitudes, 1 - scaled.observed.mean(1, keepdim=True)], 1)


class MLPBranch(nn.Module):
    """A residual MLP over the linear branch's features."""

    def __init__(self, config: ATMConfig, lag_count: int, feature_count: int) -> None:
        super().__init__()
        self.config, self.lag_count = config, lag_count
        width = config.mlp.width
        self.embedding = nn.Linear(feature_count, width)
        self.statistics_projection = nn.Linear(3, width, bias=False)
        self.context_embedding = ContextEmbedding(config, width)
        self.residual_layer = nn.Linear(width, width)
        self.head = make_zero_initialized_linear(width, config.horizon)
        self.decoder = FutureCovariateDecoder(config) if config.n_future else None

    def forward(
        self,
        features: Tensor,
        feature_importance: Tensor,
        batch: Batch,
        scaled: ScaledWindows,
        generator: torch.Generator | None,
    ) -> tuple[Tensor, Tensor]:
        """Return the correction (batch, horizon) and the last hidden layer. `generator` enables dropout."""
        features = clip_and_fill_nan(features, self.config.scaling)
        statistics = compute_window_statistics(features[:, : self.lag_count], scaled, self.config)
        hidden = F.gelu(
            self.embedding(features * feature_importance)
            + self.statistics_projection(statistics)
            + self.context_embedding(batch)
        )
        hidden = self.config.mlp.hidden_gain * (hidden + F.gelu(self.residual_layer(hidden)))
        correction = self.head(apply_dropout(hidden, _DROPOUT_RATE, generator))
        if self.decoder is not None:
            correction = correction + self.decoder(hidden, batch.future)
        return correction, hidden
