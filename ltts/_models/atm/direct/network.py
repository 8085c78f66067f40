"""The direct network: a linear branch and its corrections, which map a window to all steps at once."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ltts._models.atm.component import Forecast
from ltts._models.atm.config import ATMConfig, DirectConfig, TrainingConfig
from ltts._models.atm.direct.knot_head import KnotHead
from ltts._models.atm.direct.linear import LinearBranch
from ltts._models.atm.direct.mlp import MLPBranch
from ltts._models.atm.encoder.network import ATMEncoder
from ltts._models.atm.inputs import Batch, ScaledWindows, get_last_observed, scale_windows, subsample_batch
from ltts._models.atm.layers import make_zero_initialized_linear
from ltts._models.atm.losses import Targets, compute_pinball_losses, compute_point_loss, compute_scaled_errors

_ENCODER_BATCH_STRIDE = 4  # beside the MLP branch, the encoder trains on every fourth window of a batch


class DirectNetwork(nn.Module):
    """Gives the components "linear" and "mlp" or, with the encoder alone, the paper's model as "atm".

    Each correction is trained on the linear branch's residuals. A disabled linear branch has zero weights.
    """

    channel_means: Tensor  # the loc of a window with no observed step
    channel_scales: Tensor  # the scale of a constant window's quantiles
    quantile_levels: Tensor

    def __init__(self, config: ATMConfig, direct: DirectConfig) -> None:
        super().__init__()
        self.config = config = replace(config, lookback=direct.lookback)
        self.direct, self.lookback = direct, direct.lookback
        self.register_buffer("channel_means", torch.zeros(config.n_channels, dtype=torch.float64))
        self.register_buffer("channel_scales", torch.zeros(config.n_channels, dtype=torch.float64))
        self.register_buffer("quantile_levels", torch.tensor(config.blend.quantile_levels), persistent=False)
        self.linear = LinearBranch(config)
        self.mlp = MLPBranch(config, self.linear.lag_count, self.linear.feature_count) if direct.mlp else None
        self.quantile_head = (
            make_zero_initialized_linear(config.mlp.width, len(self.quantile_levels) * config.horizon)
            if direct.quantile_head
            else None
        )
        self.encoder = ATMEncoder(config) if direct.encoder else None
        self.knot_head = None if self.encoder is None else KnotHead(config, self.encoder.position_count)

    def get_encoder_inputs(self, batch: Batch) -> tuple[Batch, ScaledWindows]:
        """Return the batch at this network's lookback, and its standardized windows."""
        last_values = get_last_observed(batch.history)  # may be older than this network's window
        default_loc = last_values.where(~last_values.isnan(), self.channel_means[batch.channel, None])
        batch = batch.take_last_steps(self.lookback)
        return batch, scale_windows(batch.history, self.config.scaling, default_loc)

    def forward(self, batch: Batch, is_nonnegative: Tensor, median_only: bool) -> dict[str, Forecast]:
        batch, scaled = self.get_encoder_inputs(batch)
        linear, correction, hidden = self._run_branches(batch, scaled, None)
        if self.encoder is not None and self.knot_head is not None:
            encoder_correction = self.knot_head(self.encoder(batch, scaled).hidden_states)
            correction = correction.lerp(encoder_correction, self.config.knot_head.blend_fraction)
        forecast = Forecast(scaled.loc + scaled.scale * (linear + correction))
        if self.quantile_head is not None and not median_only:
            quantiles, scaling = self._compute_quantiles(linear + correction, hidden, batch, scaled)
            low, median, high = (scaling.loc + scaling.scale * quantiles).sort(0).values
            margin = self.direct.quantile_margin * (high - low)
            offsets = torch.stack([low - margin, median, high + margin], -1) - forecast.median[..., None]
            forecast = forecast._replace(offsets=offsets)
        forecasts = {"linear": Forecast(scaled.loc + scaled.scale * linear)} if self.direct.linear else {}
        if self.direct.mlp or self.direct.encoder:
            forecasts["mlp" if self.direct.mlp else "atm"] = forecast
        return forecasts

    def compute_losses(
        self, batch: Batch, targets: Targets, training: TrainingConfig, generator: torch.Generator | None
    ) -> dict[str, Tensor]:
        """Return the weighted terms of the training loss (eq. 12), by name."""
        batch, scaled = self.get_encoder_inputs(batch)
        linear, correction, hidden = self._run_branches(batch, scaled, generator)
        terms = {}
        if self.mlp is not None:
            errors = compute_scaled_errors(linear + correction, scaled, targets)
            terms["forecast"] = compute_point_loss(training.loss, errors, targets)
        if self.quantile_head is not None:
            errors = compute_scaled_errors(
                *self._compute_quantiles(linear + correction, hidden, batch, scaled), targets
            )
            terms["quantile"] = compute_pinball_losses(errors.movedim(0, -1), self.quantile_levels).mean()
        if self.encoder is not None and self.knot_head is not None:
            stride = 1 if self.mlp is None else _ENCODER_BATCH_STRIDE
            batch, scaled = subsample_batch(batch, stride), subsample_batch(scaled, stride)
            targets, encoding = subsample_batch(targets, stride), self.encoder(batch, scaled)
            errors = compute_scaled_errors(
                linear[::stride] + self.knot_head(encoding.hidden_states), scaled, targets
            )
            terms["body"] = compute_point_loss(training.loss, errors, targets)
            terms |= self.encoder.compute_auxiliary_losses(encoding, training.str_weight)
        return terms

    def _run_branches(
        self, batch: Batch, scaled: ScaledWindows, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the linear branch's scaled forecast, and the MLP branch's correction and hidden layer."""
        decomposition = self.linear.decompose_windows(batch, scaled)
        linear = self.linear(decomposition)
        if self.mlp is None:
            return linear, torch.zeros_like(linear), None
        return linear, *self.mlp(
            decomposition.features, self.linear.feature_importance, batch, scaled, generator
        )

    def _compute_quantiles(
        self, point: Tensor, hidden: Tensor | None, batch: Batch, scaled: ScaledWindows
    ) -> tuple[Tensor, ScaledWindows]:
        """Return unsorted quantiles (levels, batch, horizon) and their scaling, detached from the MLP."""
        assert self.quantile_head is not None
        assert hidden is not None
        offsets = self.quantile_head(hidden.detach()).unflatten(1, (-1, self.config.horizon)).transpose(0, 1)
        offsets = self.linear.error_scale * (offsets + self.quantile_levels.logit()[:, None, None])
        is_varying = scaled.scale > 0  # a constant window gets a constant forecast with a nonzero interval
        scale = scaled.scale.where(is_varying, self.channel_scales[batch.channel, None])
        return point.detach() * is_varying + offsets, scaled._replace(scale=scale)
