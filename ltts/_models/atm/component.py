"""What the components of the blend have in common."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ltts._models.atm.inputs import Batch, compute_weighted_mean, mark_observed
from ltts._models.atm.statistics import PanelStatistics


class Forecast(NamedTuple):
    """A forecast in the user's units."""

    median: Tensor  # (batch, horizon) float64
    offsets: Tensor | None = None  # (batch, horizon, quantile levels): ascending quantiles minus the median

    @classmethod
    def from_quantiles(cls, quantiles: Tensor) -> "Forecast":
        """Split `quantiles` (batch, horizon, levels), whose middle level is 0.5. One level has no offsets."""
        median = quantiles[..., quantiles.shape[-1] // 2]
        return cls(median, quantiles - median[..., None] if quantiles.shape[-1] > 1 else None)


# Maps a batch, which of its forecasts must not be negative, and whether only the medians are needed, to one
# or more forecasts by name.
Component = Callable[[Batch, Tensor, bool], dict[str, Forecast]]


def accumulate_gaps(gaps: Tensor) -> Tensor:
    """Return offsets from the middle quantile, given the positive `gaps` between adjacent quantiles."""
    offsets = nn.functional.pad(gaps.cumsum(-1), (1, 0))
    return offsets - offsets[..., offsets.shape[-1] // 2, None]


class ChannelPrior(nn.Module):
    """What the training series of a channel imply about a window, however short it is."""

    variations: Tensor  # (channels,): the typical standard deviation over the mean absolute value
    scales: Tensor  # (channels,): the typical standard deviation
    is_signed: Tensor  # (channels,): whether most series had a negative value

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.register_buffer("variations", torch.zeros(channel_count, dtype=torch.float64))
        self.register_buffer("scales", torch.zeros(channel_count, dtype=torch.float64))
        self.register_buffer("is_signed", torch.zeros(channel_count, dtype=torch.bool))

    def set_statistics(self, statistics: PanelStatistics) -> None:
        self.variations.copy_(torch.from_numpy(statistics.channel_variations))
        self.scales.copy_(torch.from_numpy(statistics.channel_scales))
        self.is_signed.copy_(torch.from_numpy(statistics.is_signed))

    def compute_std(self, batch: Batch) -> Tensor:
        """Return the standard deviation (batch, 1) that is typical at each window's magnitude."""
        magnitude = compute_weighted_mean(batch.history.nan_to_num().abs(), mark_observed(batch.history))
        channel = batch.channel[:, None]
        return torch.where(magnitude > 0, self.variations[channel] * magnitude, self.scales[channel])

    def compute_scale(self, batch: Batch, variance: Tensor) -> Tensor:
        """Return the root of the windows' `variance` plus a prior variance that fades with their length."""
        observed_count = (~batch.history.isnan()).sum(1, keepdim=True).clamp(min=1)
        return (variance + (2 * self.compute_std(batch) / observed_count).square()).sqrt()

    def find_nonnegative(self, batch: Batch) -> Tensor:
        """Return which windows (batch, 1) belong to a series that is not known to take negative values."""
        return ~((batch.history < 0).any(1, keepdim=True) | self.is_signed[batch.channel, None])
