"""xPatch (Stitsyuk and Choi, 2025): a linear stream for the trend, a convolutional one for the residual."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltts._models.baselines.sizes import EXPANSION_FACTOR, PATCH_LENGTH

SMOOTHING_FACTOR = 0.3


def compute_exponential_average(x: Tensor) -> Tensor:
    """Apply eq. 2 along the last axis as a 64-tap filter. The truncated weights sum to less than 1e-9."""
    weights = SMOOTHING_FACTOR * (1 - SMOOTHING_FACTOR) ** torch.arange(63, -1, -1, device=x.device)
    return F.pad(x, (len(weights) - 1, 0), mode="replicate").unfold(-1, len(weights), 1) @ weights


class XPatch(nn.Module):
    """The features are a forecast of `width` steps for each channel."""

    def __init__(self, n_channels: int, length: int, width: int) -> None:
        super().__init__()
        hidden_size = EXPANSION_FACTOR * width
        n_patches = length // (PATCH_LENGTH // 2)  # the last patch is padded
        self.linear_stream = nn.Sequential(  # eqs. 3 and 4
            *(nn.Linear(length, 2 * hidden_size), nn.AvgPool1d(2), nn.LayerNorm(hidden_size)),
            *(nn.Linear(hidden_size, 2 * width), nn.AvgPool1d(2), nn.LayerNorm(width)),
            nn.Linear(width, width),
        )
        # The layers of eqs. 5, 6, 8 and 9
        self.embedding = _add_activation_and_norm(nn.Linear(PATCH_LENGTH, PATCH_LENGTH**2), n_patches)
        depthwise = nn.Conv1d(n_patches, n_patches, PATCH_LENGTH, stride=PATCH_LENGTH, groups=n_patches)
        self.depthwise = _add_activation_and_norm(depthwise, n_patches)
        self.residual_projection = nn.Linear(PATCH_LENGTH**2, PATCH_LENGTH)
        self.pointwise = _add_activation_and_norm(nn.Conv1d(n_patches, n_patches, 1), n_patches)
        self.readout = nn.Sequential(  # eq. 11
            nn.Flatten(),
            nn.Linear(n_patches * PATCH_LENGTH, hidden_size),
            nn.GELU(),
            nn.Linear(hidden_size, width),
        )
        self.output_projection = nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        series = x.flatten(0, 1)  # channels are independent
        trend = compute_exponential_average(series)
        patches = F.pad(series - trend, (0, PATCH_LENGTH // 2), mode="replicate").unfold(
            -1, PATCH_LENGTH, PATCH_LENGTH // 2
        )
        embedded = self.embedding(patches)
        seasonal = self.readout(self.pointwise(self.depthwise(embedded) + self.residual_projection(embedded)))
        return self.output_projection(torch.cat([self.linear_stream(trend), seasonal], 1)).reshape(len(x), -1)


def _add_activation_and_norm(layer: nn.Module, n_patches: int) -> nn.Module:
    return nn.Sequential(layer, nn.GELU(), nn.BatchNorm1d(n_patches))
