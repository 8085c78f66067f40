"""A window's level as a feature of the decoder, which it may use only near the levels of its training."""

import torch
from torch import Tensor, nn

from ltts._models.atm.config import DecoderConfig

_UNKNOWN_FRACTION = 0.4  # of the training windows


class WindowLevel(nn.Module):
    """Marks a level as unknown if it is far from those of its channel's training windows.

    From the level, the decoder learns a reversion to the training mean. After a lasting shift, or for a new
    series at another level, that reversion does not come.
    """

    feature_count = 2
    power_sums: Tensor  # (channels, 3): the training windows' count, and the sums of their levels and squares

    def __init__(self, channel_count: int, decoder: DecoderConfig) -> None:
        super().__init__()
        self.decoder = decoder
        self.register_buffer("power_sums", torch.zeros(channel_count, 3, dtype=torch.float64))

    def forward(self, level: Tensor, channel: Tensor, generator: torch.Generator | None) -> Tensor:
        """Return `level` (batch, 1) times its weight, and 1 minus that weight, as (batch, 2).

        With a `generator`, as in training, the levels are recorded, and each weight is 0 or 1 at random.
        """
        if generator is None:
            weight = self._compute_weight(level, channel)
        else:
            self.power_sums.index_add_(0, channel, level.double() ** torch.arange(3, device=level.device))
            weight = torch.rand(level.shape, generator=generator, device=level.device).ge_(_UNKNOWN_FRACTION)
        return torch.cat([weight * level, 1 - weight], 1)

    def _compute_weight(self, level: Tensor, channel: Tensor) -> Tensor:
        count, total, square_total = self.power_sums[channel].split(1, 1)
        mean, mean_square = total / count.clamp(min=1), square_total / count.clamp(min=1)
        distance = (level - mean).abs() / (mean_square - mean.square()).clamp(min=1e-6).sqrt()
        near, far = self.decoder.level_distances
        return ((far - distance) / (far - near)).clamp(0, 1).float()
