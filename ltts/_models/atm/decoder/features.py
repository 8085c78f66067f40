"""The inputs of the per-step decoder: features of the window, and features of each forecast step."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ltts._models.atm.component import ChannelPrior
from ltts._models.atm.config import ATMConfig, DecoderConfig
from ltts._models.atm.inputs import (
    Batch,
    ScaledWindows,
    clip_and_fill_nan,
    compute_bounds,
    compute_weighted_mean,
    mark_observed,
)
from ltts._models.functional import compute_asinh

_MAX_SQUARABLE = 1e18  # in float32


class DecoderInputs(NamedTuple):
    """The features of a batch, for some steps of the horizon."""

    window_features: Tensor  # (batch, features)
    step_features: Tensor  # (batch, steps, features)
    pooled: Tensor  # (batch, ranges): the scaled target's means; the first is its last value
    lags: Tensor  # (batch, steps, lags): the scaled target in earlier seasons
    centered: Batch  # with the covariates centered on the window, and no NaN among them


def gather_steps(x: Tensor, indices: Tensor) -> Tensor:
    """Return `x` (batch, features, time) at `indices` (batch, ...), as (batch, ..., features)."""
    flat_indices = indices.flatten(1)[:, None].expand(-1, x.shape[1], -1)
    return x.gather(2, flat_indices).mT.unflatten(1, indices.shape[1:])


class DecoderFeatures(nn.Module):
    """Has no parameters."""

    lag_indices: Tensor  # (horizon, lags), into the window
    covariate_lag_indices: Tensor
    future_gains: Tensor  # (future covariates, 1): small for one that rarely varied in training
    is_other_year: Tensor  # (lags of two or more years, lags of one or more)
    pooling: Tensor  # (lookback, ranges), 0 or 1
    step_weights: Tensor  # (lookback,), in the loc and the scale

    def __init__(self, config: ATMConfig, decoder: DecoderConfig) -> None:
        super().__init__()
        self.config, self.decoder = config, decoder
        self.prior = ChannelPrior(config.n_channels)
        self.register_buffer("future_gains", torch.ones(config.n_future, 1))
        periods, lags = torch.tensor(decoder.seasonal_lags).T
        unreduced = torch.arange(config.horizon)[:, None] % periods - lags
        ages = torch.arange(decoder.lookback - 1, -1, -1)
        starts, stops = torch.tensor(decoder.pooled_ranges).T
        older_years = torch.tensor([year for year in decoder.lag_years if year > 1])
        buffers = {
            "is_other_year": older_years[:, None] != torch.tensor(decoder.lag_years),
            "lag_indices": decoder.lookback + unreduced - periods * (unreduced >= 0),
            "covariate_lag_indices": torch.tensor(decoder.covariate_lag_indices),
            "pooling": ((ages[:, None] >= starts) & (ages[:, None] < stops)).float(),
            "step_weights": torch.where(ages < decoder.scaling_length, 1.0, decoder.older_weight),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)
        self.window_feature_count = len(decoder.pooled_ranges) + 6 + 2 * config.n_future + 3 * config.n_past
        per_covariate = 5 + len(decoder.covariate_lag_indices) + len(decoder.moving_average_lengths)
        calendar_count = sum(2 * decoder.harmonic_count + days for days in decoder.weekday_counts)
        self.step_feature_count = 2 * len(lags) + 5 + per_covariate * config.n_future + calendar_count

    def scale_batch(self, batch: Batch) -> ScaledWindows:
        """Center and scale each window, mainly by its latest steps, and compress its tails.

        The moments are winsorized, since a spike would otherwise set the loc and the scale.
        """
        observed = mark_observed(batch.history).float()
        weights = observed * self.step_weights
        loc = compute_weighted_mean(batch.history.nan_to_num(), weights.double())
        centered = winsorized = (batch.history - loc).nan_to_num()
        for _ in range(self.decoder.winsorization_round_count):
            bound = self.decoder.winsorization_limit * compute_weighted_mean(winsorized.abs(), weights)
            winsorized = centered.clamp(-bound, bound)
            shift = compute_weighted_mean(winsorized, weights)
            loc, centered, winsorized = loc + shift, (centered - shift) * observed, winsorized - shift
        squares = winsorized.square()
        variance = compute_weighted_mean(squares, weights).lerp(
            compute_weighted_mean(squares, observed), self.decoder.window_variance_fraction
        )
        scale = self.prior.compute_scale(batch, variance)
        scale = scale * (scale > self.config.scaling.constant_tolerance * loc.abs())
        return ScaledWindows(self.compress(centered, scale), observed, loc, scale)

    def compress(self, centered: Tensor, scale: Tensor) -> Tensor:
        """Map differences from the loc to the decoder's float32 units."""
        unit = self.decoder.asinh_scale * scale.where(scale > 0, torch.inf)
        x = (centered / unit).float().clamp(-_MAX_SQUARABLE, _MAX_SQUARABLE)
        return compute_asinh(x) * self.decoder.asinh_scale

    def expand(self, x: Tensor, scaled: ScaledWindows) -> Tensor:
        """Map `x` (batch, steps, levels) from the decoder's units to the user's, within bounds."""
        limit, unit = self.decoder.output_limit, self.decoder.asinh_scale
        return scaled.loc[..., None] + scaled.scale[..., None] * (
            (x / unit).clamp(-limit, limit).sinh() * unit
        )

    def forward(self, batch: Batch, scaled: ScaledWindows, steps: Tensor) -> DecoderInputs:
        """Return the features for `steps` (batch, steps) of the horizon, which count from 0."""
        pooled = scaled.values @ self.pooling / (scaled.observed @ self.pooling).clamp(min=1)
        lag_indices = self.lag_indices[steps]
        lags, is_observed = gather_steps(
            torch.stack([scaled.values, scaled.observed], 1), lag_indices
        ).unbind(-1)
        lags = lags + (1 - is_observed) * compute_weighted_mean(lags, is_observed)
        lags = self._clip_older_years(lags, is_observed)
        latest_lags = lags[..., : self.decoder.median_lag_count].sort(-1).values
        step_numbers = steps[..., None] + 1.0
        weights = scaled.observed * self.step_weights
        future, future_means = self._center_covariates(batch.future, weights, self.future_gains)
        past, past_means = self._center_covariates(batch.past, weights, 1.0)
        window_features = [
            pooled,
            *self._compute_statistics(batch, scaled, weights),
            future_means,
            future[..., self.decoder.lookback - 1],
            past_means,
            past[..., -1],
            past[..., -self.config.horizon :].mean(-1),
        ]
        step_features = [
            lags,
            1 - is_observed,
            latest_lags[..., latest_lags.shape[-1] // 2, None],
            2 * step_numbers / self.config.horizon - 1,
            2 * step_numbers.rsqrt(),
            gather_steps(self._compute_seasonal_profile(scaled), steps % self.decoder.period),
            *self._compute_covariate_features(future, future_means, steps, lag_indices),
            *self._compute_calendar_features(batch.phases, steps),
        ]
        centered = batch._replace(past=past, future=future)
        return DecoderInputs(
            torch.cat(window_features, -1), torch.cat(step_features, -1), pooled, lags, centered
        )

    def _clip_older_years(self, lags: Tensor, is_observed: Tensor) -> Tensor:
        """Clip each lag of two or more years to the range of the other years' lags.

        An event of one such year is then not forecast to recur.
        """
        older_count, year_lag_count = self.is_other_year.shape
        if not older_count:
            return lags
        is_reference = self.is_other_year & (is_observed[..., None, -year_lag_count:] > 0)
        lower, upper = (x[..., 0] for x in compute_bounds(lags[..., None, -year_lag_count:], is_reference))
        older = lags[..., -older_count:]
        return torch.cat(
            [lags[..., :-older_count], older.clamp(lower, upper).where(lower <= upper, older)], -1
        )

    def _center_covariates(self, x: Tensor, weights: Tensor, gains: Tensor | float) -> tuple[Tensor, Tensor]:
        """Return `x` (batch, features, time) minus its means over the window, and those means."""
        if not x.shape[1]:
            return x, x[..., 0]
        # In place, since allocating tensors of this size takes longer than the arithmetic.
        observed, x = mark_observed(x), clip_and_fill_nan(x, self.config.scaling).mul_(gains)
        weights = F.pad(weights, (0, x.shape[-1] - self.decoder.lookback))[:, None]
        means = (weights @ x.mT / (weights @ observed.mT).clamp(min=1e-12)).mT
        return x.sub_(means).mul_(observed), means[..., 0]

    def _compute_statistics(self, batch: Batch, scaled: ScaledWindows, weights: Tensor) -> list[Tensor]:
        """Return how noisy, how complete and how sparse each window is."""
        length, observed = self.decoder.scaling_length, scaled.observed
        statistics = []
        for lag in 1, max(2, self.decoder.period):
            previous, was_observed = (
                F.pad(x, (lag, 0))[:, -length - lag : -lag] for x in (scaled.values, observed)
            )
            differences = (scaled.values[:, -length:] - previous).abs()
            mean_difference = compute_weighted_mean(differences, observed[:, -length:] * was_observed)
            statistics.append((mean_difference + self.decoder.statistics_offset).log())
        return [
            *statistics,
            1 - observed[:, -length:].mean(1, keepdim=True),
            1 - observed[:, -4:].mean(1, keepdim=True),
            2 * (1 + observed.sum(1, keepdim=True)).rsqrt(),
            2 * compute_weighted_mean((batch.history == 0).float(), weights),
        ]

    def _compute_seasonal_profile(self, scaled: ScaledWindows) -> Tensor:
        """Return the mean and the mean absolute deviation at each phase, as (batch, 2, period)."""
        period = self.decoder.period
        start = self.decoder.lookback % period
        values, observed = (x[:, start:].unflatten(1, (-1, period)) for x in (scaled.values, scaled.observed))
        values = (values - compute_weighted_mean(values, observed)).mT
        means = compute_weighted_mean(values, observed.mT)
        return torch.cat([means, compute_weighted_mean((values - means).abs(), observed.mT)], -1).mT

    def _compute_covariate_features(
        self, future: Tensor, means: Tensor, steps: Tensor, lag_indices: Tensor
    ) -> list[Tensor]:
        """Return the covariates at each step, and their differences from those at the target's lags."""
        if not self.config.n_future:
            return []
        rows = steps + self.decoder.lookback
        neighbors = torch.stack([rows - steps - 1, rows - 1, (rows + 1).clamp(max=future.shape[-1] - 1)], -1)
        other_rows = torch.cat([neighbors, lag_indices[..., self.covariate_lag_indices]], -1)
        current, lengths = gather_steps(future, rows), self.decoder.moving_average_lengths
        start = max(0, self.decoder.lookback - max(lengths))
        sums, sum_rows = future[..., start:].cumsum(-1), rows - start
        moving_averages = [
            (gather_steps(sums, sum_rows) - gather_steps(sums, (sum_rows - length).clamp(min=0))) / length
            for length in lengths
        ]
        differences = (current[:, :, None] - gather_steps(future, other_rows)).flatten(2)
        return [current, current + means[:, None], differences, *moving_averages]

    def _compute_calendar_features(self, phases: Tensor, steps: Tensor) -> list[Tensor]:
        """Return the harmonics of each calendar period, and the weekday. Unknown phases give zeros."""
        decoder, features = self.decoder, []
        orders = torch.arange(1, decoder.harmonic_count + 1, device=steps.device)
        for index, period in enumerate(self.config.seasonal_periods):
            phase = phases[:, index].gather(1, steps + decoder.lookback)[..., None].long()
            angles = (phase * orders).float() * (2 * math.pi / period)
            features.append(
                torch.cat([angles.sin(), angles.cos()], -1) * (phase >= 0) * decoder.calendar_gains[index]
            )
            if day_count := decoder.weekday_counts[index]:
                features.append(
                    (phase * day_count // period == torch.arange(day_count, device=steps.device)).float()
                )
        return features
