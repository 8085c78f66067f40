"""Layers that the MLP branch and the ATM encoder share."""

import math

import torch
from torch import Tensor, nn

from ltts._models.atm.config import ATMConfig
from ltts._models.atm.inputs import Batch, clip_and_fill_nan


def make_zero_initialized_linear(input_width: int, output_width: int) -> nn.Linear:
    """Return a linear layer whose output is 0 before training."""
    layer = nn.Linear(input_width, output_width)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def make_embedding_table(row_count: int, width: int) -> nn.Parameter:
    """Return a normally initialized parameter with a standard deviation of 0.25."""
    return nn.Parameter(torch.randn(row_count, width) / 4)


class ContextEmbedding(nn.Module):
    """Embeds a window's channel, the phase of its last step and its static covariates.

    It reads only the shortest seasonal period: longer ones would identify single windows, and overfit.
    """

    def __init__(self, config: ATMConfig, width: int) -> None:
        super().__init__()
        self.config = config
        harmonic_width = 2 * config.context_embedding.harmonic_count
        self.channels = nn.Parameter(torch.zeros(config.n_channels, width))
        self.static = make_embedding_table(config.n_static, width) if config.n_static else None
        self.harmonics = make_embedding_table(harmonic_width, width) if config.seasonal_periods else None

    def forward(self, batch: Batch) -> Tensor:
        """Return the embedding, (batch, width)."""
        config = self.config
        embedding = config.context_embedding.channel_gain * self.channels.index_select(0, batch.channel)
        if self.static is not None:
            embedding = embedding + clip_and_fill_nan(batch.static, config.scaling) @ self.static
        if self.harmonics is not None:
            phase = batch.phases[:, 0, config.lookback - 1, None]
            orders = range(1, config.context_embedding.harmonic_count + 1)
            angles = torch.cat([order * phase for order in orders], 1) * (
                2 * math.pi / config.seasonal_periods[0]
            )
            fourier_features = torch.cat([angles.sin(), angles.cos()], 1) * (phase >= 0)
            embedding = embedding + fourier_features @ self.harmonics
        return embedding
