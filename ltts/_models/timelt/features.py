"""The fixed feature groups of the kernel head."""

from collections.abc import Sequence
from itertools import compress

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltts._models.classification.sequence_lengths import SequenceLengths
from ltts._models.functional import compute_asinh
from ltts._models.timelt.config import FeatureConfig
from ltts._models.timelt.filters import FilterBank

N_SUMMARY_STATISTICS = 6


def compute_group_sizes(config: FeatureConfig, n_channels: int) -> dict[str, int]:
    """Return the size of each configured feature group, in the order of the features."""
    quarter = len(config.filter_strides) * (config.n_filters // 4)
    n_competitors = 2 * quarter if config.n_competitions else 0
    sizes = {
        "ppv": 2 * quarter,
        "dct": 2 * quarter * (config.n_dct_terms - 1),
        "normalized_ppv": quarter,
        "magnitudes": quarter,
        "spectrum": n_channels * config.n_bands,
        "paa": n_channels * config.n_segments,  # the piecewise aggregate approximation
        "statistics": n_channels * N_SUMMARY_STATISTICS,
        "competitions": n_competitors,
        "competition_segments": n_competitors * config.n_competition_segments,
        "peakedness": quarter if config.has_peakedness else 0,
        "quantiles": n_channels * config.n_quantiles * (1 + config.n_differences),
    }
    return {name: size for name, size in sizes.items() if size}


class FeatureExtractor(nn.Module):
    """Maps a batch of cases to features (cases, features), in consecutive groups of `group_sizes`."""

    def __init__(self, config: FeatureConfig, n_channels: int) -> None:
        super().__init__()
        self.config = config
        self.filter_bank = FilterBank(config, n_channels)
        sizes = compute_group_sizes(config, n_channels)
        self.group_names, self.group_sizes = list(sizes), list(sizes.values())

    def fit(self, x: Tensor, sequence_lengths: SequenceLengths, generator: torch.Generator) -> None:
        """Adapt the filters to the example cases `x`."""
        self.filter_bank.fit(x, sequence_lengths, sequence_lengths.compute_moments(x)[1], generator)

    def forward(
        self, x: Tensor, sequence_lengths: SequenceLengths, group_mask: Sequence[bool] | None = None
    ) -> Tensor:
        """Return the features. A group that is False in `group_mask` is not computed, and is 0."""
        config = self.config
        names = set(self.group_names if group_mask is None else compress(self.group_names, group_mask))
        x = sequence_lengths.pad_replicate(x, 0, 0)
        mean, std = sequence_lengths.compute_moments(x)
        groups = self.filter_bank(x, sequence_lengths, std, names)
        if "spectrum" in names:
            power = compute_power_spectrum(x - mean, sequence_lengths, config.frame_length, config.n_tapers)
            groups["spectrum"] = (F.adaptive_avg_pool1d(power, config.n_bands) + config.power_offset).log()
        if "paa" in names:
            groups["paa"] = self._apply_asinh(sequence_lengths.compute_segment_means(x, config.n_segments))
        if "statistics" in names:
            channels = x.mT.contiguous()  # a reduction over the last axis is vectorized
            locations = torch.stack([mean[:, 0], channels.amin(2), channels.amax(2), x[:, 0], x[:, -1]], 1)
            groups["statistics"] = torch.cat(
                [self._apply_asinh(locations), (std + config.std_offset).log()], 1
            )
        if "quantiles" in names:
            groups["quantiles"] = self._compute_quantiles(x, sequence_lengths)
        columns = [
            groups[name].flatten(1) if name in names else x.new_zeros(x.shape[0], size)
            for name, size in zip(self.group_names, self.group_sizes, strict=True)
        ]
        return torch.cat(columns, 1)

    def find_dependent_features(self, channel_mask: Tensor) -> list[Tensor]:
        """Return, for the first seven groups, whether each feature reads a channel of `channel_mask`."""
        return [
            *self.filter_bank.find_dependent_features(channel_mask),
            channel_mask.repeat_interleave(self.config.n_bands),
            channel_mask.repeat(self.config.n_segments),
            channel_mask.repeat(N_SUMMARY_STATISTICS),
        ]

    def _compute_quantiles(self, x: Tensor, sequence_lengths: SequenceLengths) -> Tensor:
        """Return the quantiles of each standardized channel and of its standardized differences."""
        orders = [x]
        for _ in range(self.config.n_differences):
            orders.append(orders[-1] - sequence_lengths.pad_replicate(orders[-1], 1, 0)[:, :-1])
        series = torch.cat(orders, 2)
        mean, std = sequence_lengths.compute_moments(series)
        quantiles = sequence_lengths.compute_quantiles(series, self.config.n_quantiles)
        return (quantiles - mean) / (std + self.config.std_offset)

    def _apply_asinh(self, x: Tensor) -> Tensor:
        """Compress outliers, and keep other values nearly linear."""
        return compute_asinh(x / self.config.asinh_scale)


def compute_power_spectrum(
    x: Tensor, sequence_lengths: SequenceLengths, frame_length: int, n_tapers: int
) -> Tensor:
    """Return the multitaper power (cases, channels, frame_length // 2 + 1), averaged over frames."""
    steps, tapers = sequence_lengths.get_frames(frame_length, n_tapers)
    frames = x.mT.gather(2, steps.flatten(1)[:, None].expand(x.shape[0], x.shape[2], -1))
    frames = frames.unflatten(2, (-1, 1, frame_length))
    squares = torch.view_as_real(torch.fft.rfft(frames * tapers)).square_().sum((2, 3))
    return (squares[..., 0] + squares[..., 1]) / sequence_lengths.lengths[:, None, None]
