"""Chronos-2 as a component. A window and its covariates form one group, which attends to no other window."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ltts._models.atm.blend import interpolate_knots
from ltts._models.atm.component import Forecast
from ltts._models.atm.config import ATMConfig, PretrainedConfig
from ltts._models.atm.inputs import Batch, compute_bounds, scale_windows
from ltts._models.atm.pretrained.loading import load_chronos, resolve_revision

_MIN_LOOKBACK, _MAX_LOOKBACK = 512, 2048
_CPU_CHUNK_SIZE, _CUDA_CHUNK_SIZE = 2**15, 2**19  # steps of all variates in one forward pass
_MAX_VARIATE_COUNT = 128  # in one forward pass, since the attention between them is quadratic


def plan_pretrained(
    config: ATMConfig, name: str, lengths: np.ndarray, device: torch.device
) -> PretrainedConfig:
    """Return a config that reads at most `config.lookback` steps of series of these `lengths`."""
    revision = resolve_revision(name)
    limits = load_chronos(name, revision, device).chronos_config
    if config.horizon > (max_horizon := limits.max_output_patches * limits.output_patch_size):
        raise ValueError(
            f"pretrained={name!r} takes a horizon of at most {max_horizon}; got {config.horizon}."
        )
    lookback = np.clip(2 * lengths.max(), _MIN_LOOKBACK, _MAX_LOOKBACK)
    return PretrainedConfig(
        name=name, revision=revision, lookback=int(min(lookback, config.lookback, limits.context_length))
    )


class PretrainedComponent:
    """Holds only the config. The weights are loaded at the first forecast."""

    def __init__(self, config: ATMConfig, pretrained: PretrainedConfig) -> None:
        self.config, self.pretrained = config, pretrained

    def __call__(self, batch: Batch, is_nonnegative: Tensor, median_only: bool) -> dict[str, Forecast]:
        pretrained, device = self.pretrained, batch.history.device
        model = load_chronos(pretrained.name, pretrained.revision, device)
        batch = batch.take_last_steps(pretrained.lookback)
        scaled = scale_windows(batch.history, self.config.scaling)  # in float64, unlike the model's own
        history = scaled.values.masked_fill(scaled.observed == 0, torch.nan)
        variates = torch.cat(
            [F.pad(x, (0, self.config.horizon), value=torch.nan) for x in (history[:, None], batch.past)]
            + [batch.future],
            1,
        )
        lengths = pretrained.lookback - scaled.observed.argmax(1)
        # The steps before a window's first value are masked, so that its chunk's length has no effect.
        is_before = torch.arange(variates.shape[2], device=device) < pretrained.lookback - lengths[:, None]
        variates.masked_fill_(is_before[:, None], torch.nan)
        max_length = int(lengths.max()) + self.config.horizon
        variate_count = (_CUDA_CHUNK_SIZE if lengths.is_cuda else _CPU_CHUNK_SIZE) // max_length
        chunk_size = max(1, min(variate_count, _MAX_VARIATE_COUNT) // variates.shape[1])
        order = lengths.argsort()
        quantiles = torch.cat(
            [
                self._forecast_chunk(
                    model, variates[chunk, :, pretrained.lookback - int(lengths[chunk[-1]]) :]
                )
                for chunk in order.split(chunk_size)
            ]
        )[order.argsort()]
        return {
            "pretrained": Forecast.from_quantiles(scaled.loc[..., None] + scaled.scale[..., None] * quantiles)
        }

    def _forecast_chunk(self, model: Any, variates: Tensor) -> Tensor:
        """Return the quantiles (batch, horizon, levels) of each first variate in (batch, variates, steps)."""
        horizon = self.config.horizon
        lower, upper = compute_bounds(variates[..., :-horizon], ~variates[..., :-horizon].isnan())
        is_used = (lower < upper)[..., 0]  # a constant history shows no effect
        is_used[:, 0] = True
        windows, variate_indices = is_used.nonzero().T
        context, future = variates[is_used].tensor_split([-horizon], 1)
        quantiles = model(
            context=context,
            future_covariates=future,
            group_ids=windows,
            num_output_patches=math.ceil(horizon / model.chronos_config.output_patch_size),
        ).quantile_preds[variate_indices == 0, :, :horizon]
        model_scores, scores = (
            quantiles.new_tensor(levels).logit()
            for levels in (model.chronos_config.quantiles, self.config.blend.quantile_levels)
        )
        return interpolate_knots(quantiles.mT.sort(-1).values, model_scores, scores)
