"""Random convolution filters at every scale, with their responses pooled over time."""

import math
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ltts._models.classification.sequence_lengths import SequenceLengths
from ltts._models.timelt.config import FeatureConfig

RAMP_SLOPE = 16.0  # a ramp replaces each threshold, so that rounding errors cannot change a count
ZERO_MEAN_FRACTION = 0.85  # of the filters
# The feature groups that share the responses of the first and of the last set of `_split_by_pooling`.
PLAIN_GROUPS = frozenset({"ppv", "dct", "competitions", "competition_segments"})
MAGNITUDE_GROUPS = frozenset({"magnitudes", "peakedness"})


def _split_by_pooling(filters: Tensor, dim: int = -1) -> tuple[Tensor, ...]:
    """Return views of the axis `dim` for the three kinds of pooling.

    Half of the filters give the proportion of positive values (PPV) after a bias, a quarter the PPV of the
    responses divided by the case's standard deviation, and a quarter the mean absolute response.
    """
    quarter = filters.shape[dim] // 4
    return filters.split_with_sizes([2 * quarter, quarter, quarter], dim)


def _pool_steps(responses: Tensor, weights: Tensor) -> Tensor:
    """Return (terms, filters, cases), given `weights` (cases or 1, terms, steps).

    The few terms are the rows of the product, since MKL is five times slower with them as its columns.
    """
    if weights.shape[0] == 1:
        return weights[0].inner(responses)
    return (weights @ responses.permute(1, 2, 0)).permute(1, 2, 0)


class FilterScale(nn.Module):
    """The filters of one scale."""

    weight: Tensor  # (filters, channels * taps)
    bias: Tensor  # of the PPV and the normalized PPV filters
    channel_weights: Tensor  # average the standard deviations of the channels that a normalized filter reads

    def __init__(self, config: FeatureConfig, n_channels: int, dilation: int, stride: int) -> None:
        super().__init__()
        self.config, self.dilation, self.stride = config, dilation, stride
        n_filters, n_taps = config.n_filters, config.n_taps
        # Each filter's amplitude spectrum follows a power law with a random exponent.
        spectra = torch.arange(n_taps // 2 + 1.0).clamp(min=1) ** (0.7 - 2 * torch.rand(n_filters, 1, 1))
        taps = torch.fft.irfft(torch.fft.rfft(torch.randn(n_filters, n_channels, n_taps)) * spectra, n_taps)
        is_zero_mean = torch.rand(n_filters) < ZERO_MEAN_FRACTION
        _split_by_pooling(is_zero_mean)[1].fill_(True)
        taps -= is_zero_mean[:, None, None] * taps.mean(2, keepdim=True)
        max_channels = max(2, math.isqrt(n_channels) - 1)  # that one filter reads
        channel_ranks = torch.rand(n_filters, n_channels).argsort(1)
        channel_mask = channel_ranks < torch.randint(1, max_channels + 1, (n_filters, 1))
        channel_weights = _split_by_pooling(channel_mask.T / channel_mask.sum(1))[1]
        self.register_buffer("weight", (taps * channel_mask[..., None]).flatten(1))
        self.register_buffer("bias", torch.zeros(3 * n_filters // 4))
        self.register_buffer("channel_weights", channel_weights.contiguous())

    def _extract_patches(self, x: Tensor, sequence_lengths: SequenceLengths) -> Tensor:
        """Return the right operand (channels * taps, cases, steps) of the product with `weight`.

        That product is faster than a convolution of so few channels, and cuDNN's would use TF32.
        """
        return sequence_lengths.extract_patches(x, self.config.n_taps, self.dilation, self.stride)

    def _normalize(self, responses: Tensor, std: Tensor) -> Tensor:
        """Divide the normalized filters' `responses` by the standard deviations of the cases, in place."""
        stds = (std @ self.channel_weights).add_(self.config.std_offset)
        return responses.mul_(stds.reciprocal_().permute(2, 0, 1))

    def fit(
        self, x: Tensor, sequence_lengths: SequenceLengths, std: Tensor, generator: torch.Generator
    ) -> None:
        """Scale the filters by their responses to the cases `x`, and draw the biases from those responses."""
        cases = torch.randint(len(x), [len(self.weight)], generator=generator, device=x.device)
        positions = torch.rand(len(cases), generator=generator, device=x.device)
        steps = (positions * sequence_lengths.apply_stride(self.stride).lengths.expand(len(x))[cases]).long()
        responses = self.weight @ self._extract_patches(x, sequence_lengths)[:, cases, steps]
        self._normalize(_split_by_pooling(responses, 0)[1][..., None], std[cases])
        magnitudes = responses.abs()
        upper_quartile = magnitudes.kthvalue(3 * len(cases) // 4, 1).values
        gain = RAMP_SLOPE / (upper_quartile + 0.1 * magnitudes.mean(1).clamp(max=1) + 1e-3)
        self.weight *= gain[:, None]
        self.bias.copy_(0.5 - (responses.diagonal() * gain)[: len(self.bias)])

    def forward(
        self, x: Tensor, sequence_lengths: SequenceLengths, std: Tensor, groups: Collection[str]
    ) -> dict[str, Tensor]:
        """Return the averages over time (terms, filters, cases) that `FilterBank` turns into the `groups`."""
        config, lengths = self.config, sequence_lengths.apply_stride(self.stride)
        patches = self._extract_patches(x, sequence_lengths).flatten(1)
        mean_weights = lengths.get_segment_weights(1)
        plain, normalized, unsigned = _split_by_pooling(self.weight, 0)
        bias, normalized_bias = self.bias.view(-1, 1, 1).split_with_sizes([len(plain), len(normalized)])
        averages = {}

        def compute_responses(weight: Tensor) -> Tensor:
            return weight.mm(patches).view(weight.shape[0], -1, lengths.n_steps)

        if not PLAIN_GROUPS.isdisjoint(groups):
            responses = compute_responses(plain)
            if "competitions" in groups or "competition_segments" in groups:
                competitors = responses.view(-1, config.n_competitions, *responses.shape[1:])
                margins = competitors - competitors.amax(0, keepdim=True)
                margins = margins.clamp_(min=-1 / config.competition_slope).flatten(0, 1)
                segment_weights = lengths.get_segment_weights(config.n_competition_segments)
                averages["margins"] = _pool_steps(margins, segment_weights)
            if "ppv" in groups or "dct" in groups:
                weights = lengths.get_dct_weights(config.n_dct_terms) if "dct" in groups else mean_weights
                averages["ppv"] = _pool_steps(responses.add_(bias).clamp_(0, 1), weights)
        if "normalized_ppv" in groups:
            responses = self._normalize(compute_responses(normalized), std).add_(normalized_bias)
            averages["normalized_ppv"] = _pool_steps(responses.clamp_(0, 1), mean_weights)
        if not MAGNITUDE_GROUPS.isdisjoint(groups):
            responses = compute_responses(unsigned)
            averages["magnitudes"] = _pool_steps(responses.abs_(), mean_weights)
            if "peakedness" in groups:
                averages["squares"] = _pool_steps(responses.square_(), mean_weights)
        return averages


class FilterBank(nn.Module):
    """One `FilterScale` for each level of a pyramid of the input."""

    scales: Any  # a ModuleList of FilterScale

    def __init__(self, config: FeatureConfig, n_channels: int) -> None:
        super().__init__()
        self.config = config
        self.scales = nn.ModuleList(
            FilterScale(config, n_channels, config.dilation if scale else 1, stride)
            for scale, stride in enumerate(config.filter_strides)
        )

    def _iterate_pyramid(
        self, x: Tensor, sequence_lengths: SequenceLengths
    ) -> Iterator[tuple[Tensor, SequenceLengths]]:
        """Yield each scale's input. Smoothing precedes decimation by one level, which limits aliasing."""
        yield x, sequence_lengths
        for _ in range(len(self.scales) - 1):
            padded = sequence_lengths.pad_replicate(x, 0, 1)
            smoothed = padded[:, :-1].lerp(padded[:, 1:], 0.5)
            yield smoothed, sequence_lengths
            x, sequence_lengths = smoothed[:, ::2], sequence_lengths.apply_stride(2)

    def fit(
        self, x: Tensor, sequence_lengths: SequenceLengths, std: Tensor, generator: torch.Generator
    ) -> None:
        for scale, level in zip(self.scales, self._iterate_pyramid(x, sequence_lengths), strict=True):
            scale.fit(*level, std, generator)

    def forward(
        self, x: Tensor, sequence_lengths: SequenceLengths, std: Tensor, groups: Collection[str]
    ) -> dict[str, Tensor]:
        """Return the features (cases, features) of those `groups` that come from the filters."""
        if (PLAIN_GROUPS | MAGNITUDE_GROUPS | {"normalized_ppv"}).isdisjoint(groups):
            return {}
        config = self.config
        levels = zip(self.scales, self._iterate_pyramid(x, sequence_lengths), strict=True)
        by_scale = [scale(*level, std, groups) for scale, level in levels]
        features = {name: torch.cat([averages[name] for averages in by_scale], 1) for name in by_scale[0]}
        if "ppv" in features:
            features["ppv"], features["dct"] = features["ppv"][:1], features["ppv"][1:]
        if "magnitudes" in features:
            features["magnitudes"] = (features["magnitudes"] + config.response_offset).log_()
        if "squares" in features:
            log_rms = (features.pop("squares").sqrt_() + config.response_offset).log_()
            features["peakedness"] = log_rms - features["magnitudes"]
        if "margins" in features:  # how often a filter has its set's largest response
            fractions = (
                features.pop("margins").mul_(config.competition_slope).add_(1 + config.response_offset)
            )
            features["competitions"] = fractions.mean(0, keepdim=True).sqrt_()
            features["competition_segments"] = fractions.sqrt()
        return {name: values.flatten(0, 1).T for name, values in features.items() if name in groups}

    def find_dependent_features(self, channel_mask: Tensor) -> list[Tensor]:
        """Return, for the first four groups, whether each feature reads a channel of `channel_mask`."""
        is_missing = channel_mask.repeat_interleave(self.config.n_taps)
        is_dependent = torch.stack([(scale.weight * is_missing).any(1) for scale in self.scales])
        ppv, normalized_ppv, magnitudes = (mask.flatten() for mask in _split_by_pooling(is_dependent))
        return [ppv, ppv.repeat(self.config.n_dct_terms - 1), normalized_ppv, magnitudes]
