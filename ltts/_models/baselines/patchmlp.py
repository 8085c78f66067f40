"""PatchMLP (Tang and Zhang, 2025): MLPs on the smooth and the noisy part of a multi-scale patch embedding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltts._models.baselines.sizes import (
    DROPOUT,
    EXPANSION_FACTOR,
    MOVING_AVERAGE_LENGTH,
    N_LAYERS,
    PATCH_LENGTH,
)

PATCH_LENGTHS = (PATCH_LENGTH, PATCH_LENGTH // 2, PATCH_LENGTH // 4, PATCH_LENGTH // 8)


class PatchMLP(nn.Module):
    """The features are a forecast of `width` steps for each channel."""

    def __init__(self, n_channels: int, length: int, width: int) -> None:
        super().__init__()
        # Each scale gets half as many features as the case has steps.
        self.embeddings = nn.ModuleList(nn.Linear(scale, scale // 2) for scale in PATCH_LENGTHS)
        n_features = len(PATCH_LENGTHS) * length // 2
        self.smooth = nn.Sequential(*(_MixingLayer(n_features, width, n_channels) for _ in range(N_LAYERS)))
        self.noisy = nn.Sequential(*(_MixingLayer(n_features, width, None) for _ in range(N_LAYERS)))
        self.projection = nn.Linear(n_features, width)

    def forward(self, x: Tensor) -> Tensor:
        scales = zip(PATCH_LENGTHS, self.embeddings, strict=True)
        embedded = torch.cat([embed(x.unfold(2, scale, scale)).flatten(2) for scale, embed in scales], 2)
        padded = F.pad(embedded, (MOVING_AVERAGE_LENGTH // 2, MOVING_AVERAGE_LENGTH // 2), mode="replicate")
        smooth = F.avg_pool1d(padded, MOVING_AVERAGE_LENGTH, stride=1)  # eq. 1
        return self.projection(self.smooth(smooth) + self.noisy(embedded - smooth))


class _MixingLayer(nn.Module):
    """Figure 4, on (cases, channels, n_features). Without `n_channels`, the channels stay independent."""

    def __init__(self, n_features: int, width: int, n_channels: int | None) -> None:
        super().__init__()
        self.intra_channel_mlp = _build_mlp(n_features, EXPANSION_FACTOR * width)
        self.inter_channel_mlp = (
            None if n_channels is None else _build_mlp(n_channels, EXPANSION_FACTOR * n_channels)
        )
        self.norm = nn.LayerNorm(n_features)

    def forward(self, x: Tensor) -> Tensor:
        mixed = x + self.intra_channel_mlp(x)
        return self.norm(
            mixed if self.inter_channel_mlp is None else x + mixed * self.inter_channel_mlp(mixed.mT).mT
        )


def _build_mlp(n_features: int, hidden_size: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(n_features, hidden_size), nn.GELU(), nn.Dropout(DROPOUT), nn.Linear(hidden_size, n_features)
    )
