"""Forecast losses that mask missing targets and do not depend on a series' units."""

from typing import NamedTuple

import torch
from torch import Tensor

from ltts._models.atm.inputs import ScaledWindows

_EPSILON = 1e-12
_SPECTRAL_WEIGHT = 0.3


class Targets(NamedTuple):
    """The values that follow a batch's windows."""

    values: Tensor  # (batch, horizon) float64, in the user's units, NaN where missing
    loss_scale: Tensor  # (batch, 1) float64: the divisor of the errors


def compute_scaled_errors(forecast: Tensor, scaled: ScaledWindows, targets: Targets) -> Tensor:
    """Return the errors of a scaled `forecast` (..., batch, horizon) over `loss_scale`; 0 where missing."""
    expected = ((targets.values - scaled.loc) / targets.loss_scale).float()
    return (
        forecast * (scaled.scale / targets.loss_scale).float() - expected.nan_to_num()
    ) * ~expected.isnan()


def compute_point_loss(name: str, errors: Tensor, targets: Targets) -> Tensor:
    """Return the mean loss of `errors` (batch, horizon). "spectral" blends L1 on them and on their FFT."""
    if name == "spectral":
        spectrum = torch.view_as_real(torch.fft.rfft(errors, norm="ortho"))
        magnitudes = (spectrum[..., 0].square() + spectrum[..., 1].square() + _EPSILON).sqrt()
        return errors.abs().mean().lerp(magnitudes.mean(), _SPECTRAL_WEIGHT)
    if name == "l1":
        return errors.abs().mean()
    if name == "mse":
        return errors.square().mean()
    actual = (targets.values / targets.loss_scale).float().nan_to_num()
    return (2 * errors.abs() / (actual.abs() + (actual + errors).abs()).clamp(min=_EPSILON)).mean()


def compute_pinball_losses(errors: Tensor, quantile_levels: Tensor) -> Tensor:
    """Return the quantile loss of `errors` (..., levels), averaged over the levels."""
    return (errors * ((errors > 0).to(errors.dtype) - quantile_levels)).mean(-1)


def sample_steps(lengths: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return `count` stratified random integers below each of `lengths`, on a new last axis."""
    jitter = torch.rand(*lengths.shape, count, generator=generator, device=lengths.device)
    fractions, lengths = (torch.arange(count, device=lengths.device) + jitter) / count, lengths[..., None]
    return (fractions * lengths).long().minimum(lengths - 1).clamp(min=0)
