"""The whole model: from raw windows to point forecasts and calibrated quantiles in the same units."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from ltts._models.atm.blend import (
    blend_forecasts,
    clip_negative,
    clip_to_median,
    interpolate_knots,
    look_up_scores,
)
from ltts._models.atm.cold_start import ColdStart
from ltts._models.atm.component import ChannelPrior, Forecast
from ltts._models.atm.config import WEIGHT_NAMES, ATMConfig
from ltts._models.atm.decoder.network import StepDecoder
from ltts._models.atm.direct.network import DirectNetwork
from ltts._models.atm.encoder.network import ATMEncoder
from ltts._models.atm.gaussian_process.network import GaussianProcess
from ltts._models.atm.inputs import Batch, ScaledWindows, may_be_any, scale_windows
from ltts._models.atm.pretrained.network import PretrainedComponent
from ltts._models.atm.safeguards import Safeguards
from ltts._models.atm.shared_effects import SharedEffects

Part = TypeVar("Part")
PartConfig = TypeVar("PartConfig")


def _build_part(
    part_class: Callable[[ATMConfig, PartConfig], Part], config: ATMConfig, part_config: PartConfig | None
) -> Part | None:
    return None if part_config is None else part_class(config, part_config)


class ATMNetwork(nn.Module):
    """A weighted blend of components. One whose weight is 0 is not run.

    The blend's quantiles are knots of a piecewise linear function of a score, and `scores` holds the
    calibrated score of each quantile level. Without calibration, a level's score would be its logit.
    """

    scores: Tensor
    step_errors: Tensor  # (horizon,), in window scales: the spread if no component gives one
    knot_scores: Tensor
    copula_weights: Tensor  # see copula.py; all 0 if they were not estimated

    def __init__(self, config: ATMConfig) -> None:
        super().__init__()
        self.config = config
        self.weights = {
            name: weight for name, weight in zip(WEIGHT_NAMES, config.blend.weights, strict=True) if weight
        }
        self.direct = _build_part(DirectNetwork, config, config.direct)
        self.decoder = _build_part(StepDecoder, config, config.decoder)
        self.gaussian_process = _build_part(GaussianProcess, config, config.gaussian_process)
        self.pretrained = _build_part(PretrainedComponent, config, config.pretrained)
        self.safeguards = _build_part(Safeguards, config, config.safeguards)
        self.cold_start = _build_part(ColdStart, config, config.safeguards)
        self.shared_effects = _build_part(SharedEffects, config, config.safeguards)
        self.prior = ChannelPrior(config.n_channels)
        self.register_buffer("scores", torch.zeros(config.blend.score_count, dtype=torch.float64))
        self.register_buffer("step_errors", torch.zeros(config.horizon, dtype=torch.float64))
        self.register_buffer("copula_weights", torch.zeros(len(config.blend.copula_coefficients) + 1))
        knot_levels = torch.tensor(config.blend.quantile_levels, dtype=torch.float64)
        self.register_buffer("knot_scores", knot_levels.logit(), persistent=False)

    @property
    def has_encoder(self) -> bool:
        return self.decoder is not None or (self.direct is not None and self.direct.encoder is not None)

    def get_encoder_inputs(self, batch: Batch) -> tuple[ATMEncoder, tuple[Batch, ScaledWindows]]:
        """Return the ATM encoder and its arguments for `batch`, or raise a ValueError if there is none."""
        owner = self.decoder or self.direct
        if owner is None or owner.encoder is None:
            raise ValueError(
                "A model fitted with body=False, or without 'atm' in components, has no patches."
            )
        return owner.encoder, owner.get_encoder_inputs(self.prepare_batch(batch)[0])

    def prepare_batch(self, batch: Batch) -> tuple[Batch, Tensor]:
        """Return the components' arguments: the cleaned batch, and which forecasts must not be negative."""
        if self.safeguards is None:
            return batch, torch.zeros_like(batch.channel[:, None], dtype=torch.bool)
        batch = self.safeguards(batch)
        return batch, self.prior.find_nonnegative(batch) & ~self.safeguards.find_declining(batch.history)

    def run_components(self, batch: Batch, is_nonnegative: Tensor, median_only: bool) -> dict[str, Forecast]:
        """Return the forecasts of the components that have a weight, by name."""
        forecasts: dict[str, Forecast] = {}
        decoder = self.decoder if "atm" in self.weights else None
        for component in self.direct, decoder, self.gaussian_process, self.pretrained:
            forecasts |= {} if component is None else component(batch, is_nonnegative, median_only)
        return forecasts

    def blend_forecasts(self, forecasts: dict[str, Forecast], batch: Batch) -> Forecast:
        """Return the blend of the components' `forecasts` for `batch`."""
        blend = self.config.blend
        disagreement_offsets = blend.disagreement_gain * self.knot_scores
        return blend_forecasts(
            forecasts, self.weights, batch.history, disagreement_offsets, blend.geometric_offset
        )

    def compute_window_scales(self, batch: Batch) -> Tensor:
        """Return the unit (batch, 1) of `step_errors`."""
        return self.prior.compute_scale(
            batch, scale_windows(batch.history, self.config.scaling).scale.square()
        )

    def compute_knots(self, batch: Batch, forecast: Forecast) -> Tensor:
        """Return the blend's uncalibrated quantiles (batch, horizon, knots)."""
        offsets = forecast.offsets
        if offsets is None:
            offsets = (self.compute_window_scales(batch) * self.step_errors)[..., None] * self.knot_scores
        return forecast.median[..., None] + offsets

    def forward(
        self, batch: Batch, quantile_levels: Sequence[float] = (), statistic: str = "auto"
    ) -> tuple[Tensor, Tensor]:
        """Return the point forecast (batch, horizon) and the quantiles (batch, horizon, levels)."""
        batch, is_nonnegative = self.prepare_batch(batch)
        takes_mean, levels = self._find_mean_windows(batch, is_nonnegative, statistic), [*quantile_levels]
        if may_be_any(takes_mean):
            count = self.config.blend.mean_level_count if len(self.scores) else 0
            levels += [(index + 0.5) / count for index in range(count)]
        if self.shared_effects is None:
            values = self._compute_quantiles(batch, is_nonnegative, levels)
        else:
            window_factors, factors = self.shared_effects(batch).split(
                [self.config.lookback, self.config.horizon], 1
            )
            adjusted = batch._replace(history=batch.history / window_factors)
            values = self._compute_quantiles(adjusted, is_nonnegative, levels) * factors[..., None]
        point, quantiles = values[..., 0], values[..., 1 : 1 + len(quantile_levels)]
        if self.safeguards is not None:
            point = self.safeguards.round_median(batch.history, point)
            quantiles = clip_to_median(quantiles, quantile_levels, point) if quantile_levels else quantiles
        if len(levels) > len(quantile_levels):
            point = values[..., 1 + len(quantile_levels) :].mean(-1).where(takes_mean, point)
        return point, quantiles

    def _compute_quantiles(
        self, batch: Batch, is_nonnegative: Tensor, quantile_levels: Sequence[float]
    ) -> Tensor:
        """Return the blend's median, then its calibrated quantiles, as (batch, horizon, 1 + levels)."""
        forecast = self.blend_forecasts(
            self.run_components(batch, is_nonnegative, not quantile_levels), batch
        )
        levels, quantiles = self.scores.new_tensor([0.5, *quantile_levels]), forecast.median[..., None]
        if quantile_levels:
            scores = look_up_scores(self.scores, levels[1:])
            calibrated = interpolate_knots(self.compute_knots(batch, forecast), self.knot_scores, scores)
            quantiles = torch.cat([quantiles, calibrated], -1)
        quantiles = clip_negative(quantiles, is_nonnegative[..., None])
        is_empty = batch.history.isnan().all(1)[:, None, None]
        if self.cold_start is not None and may_be_any(is_empty):
            return self.cold_start(batch, levels)[:, None].where(is_empty, quantiles)
        return quantiles

    def _find_mean_windows(self, batch: Batch, is_nonnegative: Tensor, statistic: str) -> Tensor:
        """Return the windows (batch, 1) whose point forecast is the mean."""
        if statistic == "auto" and not self.config.blend.predicts_mean and self.safeguards is not None:
            return is_nonnegative & self.safeguards.find_sparse(batch.history)
        is_mean = statistic == "mean" or (statistic == "auto" and self.config.blend.predicts_mean)
        return torch.full_like(is_nonnegative, is_mean)
