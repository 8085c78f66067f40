"""ATM with a per-step decoder. All steps share the weights, so a training row is one origin and one step."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ltts._models.atm.component import Forecast, accumulate_gaps
from ltts._models.atm.config import ATMConfig, DecoderConfig, TrainingConfig
from ltts._models.atm.decoder.features import DecoderFeatures, DecoderInputs
from ltts._models.atm.decoder.level import WindowLevel
from ltts._models.atm.decoder.logarithm import WindowLogarithm
from ltts._models.atm.encoder.network import ATMEncoder, EncoderOutput
from ltts._models.atm.inputs import Batch, ScaledWindows, clip_and_fill_nan
from ltts._models.atm.layers import make_zero_initialized_linear
from ltts._models.atm.losses import Targets, compute_pinball_losses, sample_steps
from ltts._training.seeds import apply_dropout

_CPU_STEP_COUNT = 2**12  # forecast steps in the layers at once; larger activations cause page faults
_DROPOUT_RATE = 0.25  # of all that comes from the window, which would otherwise be memorized
_FEATURE_DROPOUT_RATE = 0.1
_TRAINING_STEP_COUNT = 8  # of the horizon, per window
_TRUNCATED_FRACTION = 0.06  # of the training windows, which lose their older steps
_STALE_FRACTION = 0.02  # of the training windows, which lose their latest steps
_MAX_RELATIVE_SCALE = 30.0
_LOSS_GAIN = 4.0  # gives the pinball loss about the magnitude of an L1 loss


class GatedLayer(nn.Module):
    """A residual SwiGLU layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.up_projection = nn.Linear(width, 2 * width)
        self.down_projection = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.up_projection(x).chunk(2, -1)
        return x + self.down_projection(F.silu(gate) * value)


class CrossAttention(nn.Module):
    """Single-head attention from the steps' queries to the encoder's tokens."""

    def __init__(self, width: int, token_width: int) -> None:
        super().__init__()
        self.query_projection = nn.Linear(width, token_width)
        self.output_projection = make_zero_initialized_linear(token_width, width)

    def forward(self, x: Tensor, tokens: Tensor) -> Tensor:
        scores = self.query_projection(x) @ tokens.mT * tokens.shape[-1] ** -0.5
        return self.output_projection(scores.softmax(-1) @ tokens)


class StepDecoder(nn.Module):
    """Predicts each step's quantiles from its seasonal lags, its covariates and the window's tokens."""

    quantile_levels: Tensor

    def __init__(self, config: ATMConfig, decoder: DecoderConfig) -> None:
        super().__init__()
        self.config, self.decoder, self.lookback = config, decoder, decoder.lookback
        self.register_buffer("quantile_levels", torch.tensor(config.blend.quantile_levels), persistent=False)
        self.features = DecoderFeatures(config, decoder)
        self.level = WindowLevel(config.n_channels, decoder)
        self.encoder = ATMEncoder(replace(config, lookback=decoder.encoder_lookback))
        width = decoder.width
        window_width = self.features.window_feature_count + self.level.feature_count + config.n_static
        self.window_embedding = nn.Linear(window_width, width)
        self.step_embedding = nn.Linear(self.features.step_feature_count, width)
        self.channel_embedding = nn.Parameter(torch.zeros(config.n_channels, width))
        self.horizon_embedding = nn.Parameter(torch.zeros(config.horizon, width))
        self.layers = nn.ModuleList(GatedLayer(width) for _ in range(decoder.layer_count))
        self.attention = CrossAttention(width, config.width)
        self.head_sizes = [
            1,
            len(config.blend.quantile_levels) - 1,
            len(decoder.seasonal_lags),
            len(decoder.pooled_ranges),
        ]
        self.head = make_zero_initialized_linear(width, sum(self.head_sizes))
        self.window_skip = make_zero_initialized_linear(window_width, 1)
        self.step_skip = make_zero_initialized_linear(self.features.step_feature_count, 1)
        self.uses_tokens = True

    def set_token_use(self, uses_tokens: bool) -> None:
        """Switch the encoder and the attention to it on or off. They take most of a step's time."""
        self.uses_tokens = uses_tokens
        self.encoder.requires_grad_(uses_tokens)
        self.attention.requires_grad_(uses_tokens)

    def get_encoder_inputs(self, batch: Batch) -> tuple[Batch, ScaledWindows]:
        """Return the arguments that the encoder gets for `batch`."""
        batch, _ = self._transform_batch(batch)
        scaled = self.features.scale_batch(batch)
        return self._crop_for_encoder(self.features(batch, scaled, 0 * batch.channel[:, None]), scaled)

    def forward(self, batch: Batch, is_nonnegative: Tensor, median_only: bool) -> dict[str, Forecast]:
        batch, logarithm = self._transform_batch(batch)
        steps = torch.arange(self.config.horizon, device=batch.channel.device).expand(
            batch.channel.shape[0], -1
        )
        scaled = self.features.scale_batch(batch)
        median, gap_scores, _ = self._decode_steps(batch, scaled, steps, None)
        quantiles = median if median_only else median + self._compute_offsets(gap_scores)
        expanded = logarithm.invert(self.features.expand(quantiles, scaled).flatten(1))
        return {"atm": Forecast.from_quantiles(expanded.view_as(quantiles))}

    def compute_losses(
        self, batch: Batch, targets: Targets, training: TrainingConfig, generator: torch.Generator
    ) -> dict[str, Tensor]:
        """Return the weighted terms of the training loss, for a sample of each window's steps."""
        batch, logarithm = self._transform_batch(
            batch._replace(history=self._mask_steps(batch.history, generator))
        )
        is_known = ~targets.values.isnan()
        known_lengths = (is_known * torch.arange(1, self.config.horizon + 1, device=is_known.device)).amax(1)
        steps = sample_steps(known_lengths, min(self.config.horizon, _TRAINING_STEP_COUNT), generator)
        scaled = self.features.scale_batch(batch)
        median, gap_scores, encoding = self._decode_steps(batch, scaled, steps, generator)
        quantiles = median + self._compute_offsets(gap_scores)
        expected = self.features.compress(
            (logarithm.apply(targets.values.gather(1, steps)) - scaled.loc).nan_to_num(), scaled.scale
        )
        # The root is a compromise between each window's own scale, which is efficient, and its series' scale.
        relative_scale = (scaled.scale / targets.loss_scale).clamp(max=_MAX_RELATIVE_SCALE).float()
        weights = (relative_scale * known_lengths[:, None]).sqrt() * scaled.observed.amax(1, keepdim=True)
        weights = weights * is_known.gather(1, steps)
        losses = compute_pinball_losses(quantiles - expected[..., None], self.quantile_levels)
        loss = _LOSS_GAIN * (losses * weights).sum() / weights.sum().clamp(min=1e-12)
        if encoding is None:
            return {"forecast": loss}
        return {"forecast": loss, **self.encoder.compute_auxiliary_losses(encoding, training.str_weight)}

    def _transform_batch(self, batch: Batch) -> tuple[Batch, WindowLogarithm]:
        batch = batch.take_last_steps(self.lookback)
        logarithm = WindowLogarithm(self.decoder, batch.history)
        return batch._replace(history=logarithm.apply(batch.history)), logarithm

    def _mask_steps(self, history: Tensor, generator: torch.Generator) -> Tensor:
        """Shorten some windows at either end, so that the quantiles learn to widen for such windows."""
        choice, exponent = torch.rand(2, len(history), 1, generator=generator, device=history.device)
        ages = torch.arange(self.lookback, 0, -1, device=history.device)
        is_truncated = (choice < _TRUNCATED_FRACTION) & (ages > 1 + self.lookback**exponent)
        is_stale = (choice > 1 - _STALE_FRACTION) & (2 * ages <= self.decoder.scaling_length**exponent)
        return history.masked_fill(is_truncated | is_stale, torch.nan)

    def _crop_for_encoder(self, inputs: DecoderInputs, scaled: ScaledWindows) -> tuple[Batch, ScaledWindows]:
        length = self.decoder.encoder_lookback
        cropped = scaled._replace(values=scaled.values[:, -length:], observed=scaled.observed[:, -length:])
        return inputs.centered.take_last_steps(length), cropped

    def _decode_steps(
        self, batch: Batch, scaled: ScaledWindows, steps: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor, EncoderOutput | None]:
        """Return the median (batch, steps, 1) in the decoder's units, and the scores of the quantiles' gaps.

        `generator` enables dropout.
        """
        decoder, inputs = self.decoder, self.features(batch, scaled, steps)
        encoding = self.encoder(*self._crop_for_encoder(inputs, scaled)) if self.uses_tokens else None
        level = self.level(self.features.compress(scaled.loc, scaled.scale) / 4, batch.channel, generator)
        window_features = torch.cat(
            [inputs.window_features, level, clip_and_fill_nan(batch.static, self.config.scaling)], 1
        )
        context = apply_dropout(self.window_embedding(window_features), _DROPOUT_RATE, generator)
        context = context + self.config.context_embedding.channel_gain * self.channel_embedding[batch.channel]
        tokens = context[:, :0] if encoding is None else encoding.hidden_states  # empty if unused
        outputs = self._run_layers_in_chunks(
            inputs.step_features, steps, context, tokens, generator=generator
        )
        shift, gap_scores, lag_gates, pooled_gates = outputs.float().split(self.head_sizes, -1)
        pooled = inputs.pooled[:, None]
        median = (
            decoder.naive_weight * (inputs.lags.mean(-1, keepdim=True) + pooled[..., :1])
            + self.step_skip(inputs.step_features)
            + self.window_skip(window_features)[:, None]
            + decoder.head_gain * shift
            + decoder.gate_gain
            * ((lag_gates * inputs.lags).sum(-1) + (pooled_gates * pooled).sum(-1))[..., None]
        )
        return median, gap_scores, encoding

    def _run_layers_in_chunks(self, *tensors: Tensor, generator: torch.Generator | None) -> Tensor:
        """Return `_run_layers(*tensors)`. A prediction on a CPU splits the windows into chunks."""
        if generator is not None or tensors[0].is_cuda or torch.compiler.is_exporting():
            return self._run_layers(*tensors, generator=generator)
        size = max(1, _CPU_STEP_COUNT // self.config.horizon)
        chunks = zip(*(tensor.split(size) for tensor in tensors), strict=True)
        return torch.cat([self._run_layers(*chunk, generator=None) for chunk in chunks])

    def _run_layers(
        self,
        step_features: Tensor,
        steps: Tensor,
        context: Tensor,
        tokens: Tensor,
        *,
        generator: torch.Generator | None,
    ) -> Tensor:
        """Return the head's outputs (batch, steps, outputs). `context` is the windows' embedding."""
        x = (
            self.step_embedding(apply_dropout(step_features, _FEATURE_DROPOUT_RATE, generator))
            + F.embedding(steps, self.horizon_embedding)
            + context[:, None]
        )
        for index, layer in enumerate(self.layers):
            x = layer(x)
            if index == 0 and self.uses_tokens:
                x = x + apply_dropout(self.attention(x, tokens), _DROPOUT_RATE, generator)
        return self.head(x)

    def _compute_offsets(self, gap_scores: Tensor) -> Tensor:
        """Return the quantiles (batch, steps, levels) minus the median."""
        initial_gaps = self.decoder.initial_spread * self.quantile_levels.logit().diff()
        return accumulate_gaps(F.softplus(2 * self.decoder.head_gain * gap_scores + 0.5) * initial_gaps)
