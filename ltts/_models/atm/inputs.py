"""A batch of raw windows, and their standardization."""

from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from ltts._models.atm.config import InputScalingConfig

TensorTuple = TypeVar("TensorTuple", bound=tuple[Tensor, ...])


class Batch(NamedTuple):
    """Windows of one channel each. NaN marks a missing value, and -1 an unknown phase."""

    history: Tensor  # (batch, lookback) float64, in the user's units
    channel: Tensor  # (batch,)
    phases: Tensor  # (batch, seasonal periods, lookback + horizon)
    past: Tensor  # (batch, features, lookback)
    future: Tensor  # (batch, features, lookback + horizon)
    static: Tensor  # (batch, features)

    def split(self, size: int) -> list["Batch"]:
        """Return consecutive batches of at most `size` windows."""
        return [Batch(*tensors) for tensors in zip(*(tensor.split(size) for tensor in self), strict=True)]

    def take_last_steps(self, lookback: int) -> "Batch":
        """Return the batch with its windows shortened to `lookback` steps."""
        start = self.history.shape[1] - lookback
        return self._replace(
            history=self.history[:, start:],
            phases=self.phases[..., start:],
            past=self.past[..., start:],
            future=self.future[..., start:],
        )


class ScaledWindows(NamedTuple):
    """Windows with mean 0 and standard deviation 1 over their observed steps."""

    values: Tensor  # (batch, lookback) float32, 0 where missing
    observed: Tensor  # (batch, lookback) float32, 0 or 1
    loc: Tensor  # (batch, 1) float64
    scale: Tensor  # (batch, 1) float64, 0 for a constant window


def subsample_batch(tensors: TensorTuple, stride: int) -> TensorTuple:
    """Return every `stride`-th window of a named tuple of tensors."""
    return type(tensors)(*(tensor[::stride] for tensor in tensors))


def mark_observed(x: Tensor) -> Tensor:
    """Return 0 where `x` is NaN and 1 elsewhere, in its dtype. Converting booleans takes twice as long."""
    return x.clone().eq_(x)


def scale_windows(
    history: Tensor, config: InputScalingConfig, default_loc: Tensor | float = 0.0
) -> ScaledWindows:
    """Standardize each window in float64, so that a large offset or unit loses no precision.

    A window with no observed step gets `default_loc` (batch, 1).
    """
    observed = mark_observed(history).float()
    count = observed.sum(1, keepdim=True)
    loc = torch.where(count > 0, history.nansum(1, keepdim=True) / count, default_loc)
    centered = (history - loc).nan_to_num_()
    scale = torch.linalg.vector_norm(centered, dim=1, keepdim=True) / count.clamp(min=1).sqrt()
    is_varying = scale > config.constant_tolerance * loc.abs()
    values = centered.div_(scale.where(is_varying, torch.inf)).float()
    return ScaledWindows(values, observed, loc, scale * is_varying)


def fill_forward(x: Tensor, observed: Tensor) -> Tensor:
    """Replace each missing step of `x` (..., steps) with the last observed value, or 0 before any."""
    step_count = x.shape[-1]
    indices = observed * torch.arange(1, step_count + 1, device=x.device)
    if torch.compiler.is_exporting():  # ONNX has no cumulative maximum
        padded = F.pad(indices.float(), (step_count - 1, 0)).view(-1, 1, 2 * step_count - 1)
        last_indices = F.max_pool1d(padded, step_count, 1).view(x.shape)
    else:
        last_indices = indices.cummax(-1).values
    return F.pad(x, (1, 0)).gather(-1, last_indices.long())


def clip_and_fill_nan(x: Tensor, config: InputScalingConfig) -> Tensor:
    """Return the standardized values `x`, clipped to `config.clip_limit`, with 0 for NaN."""
    return x.nan_to_num().clamp_(-config.clip_limit, config.clip_limit)


def compute_weighted_mean(x: Tensor, weights: Tensor) -> Tensor:
    """Return the mean of `x` over its last axis, which is kept. It is 0 where all `weights` are 0."""
    return (x * weights).sum(-1, keepdim=True) / weights.sum(-1, keepdim=True).clamp(min=1e-12)


def compute_nonnegative_mean(history: Tensor) -> Tensor:
    """Return each window's mean (batch, 1), or 0 if it has a negative value."""
    mean = compute_weighted_mean(history.nan_to_num(), mark_observed(history))
    return mean * ~(history < 0).any(1, keepdim=True)


def compute_bounds(x: Tensor, is_included: Tensor) -> tuple[Tensor, Tensor]:
    """Return the minimum and the maximum over the last axis, which is kept, where `is_included`."""
    return (
        x.where(is_included, torch.inf).amin(-1, keepdim=True),
        x.where(is_included, -torch.inf).amax(-1, keepdim=True),
    )


def get_last_observed(history: Tensor) -> Tensor:
    """Return each window's last observed value (batch, 1), or NaN if it has none."""
    steps = torch.arange(history.shape[1], device=history.device)
    return history.gather(1, (steps * ~history.isnan()).argmax(1, keepdim=True))


def compute_support(centered: Tensor, config: InputScalingConfig) -> Tensor:
    """Return for covariates (..., rows) a gain (..., 1) that is near 0 if few rows differ from the mean.

    `centered` is 0 where missing. For a rare event, the ratio of moments below counts its occurrences.
    """
    squares = centered.square()
    count = squares.sum(-1, keepdim=True).square() / (squares.square().sum(-1, keepdim=True) + 1e-6)
    return count / (count + config.half_support_count)


def may_be_any(mask: Tensor) -> bool:
    """Return whether `mask` has a True, so that work can be skipped if not. An export skips nothing."""
    return torch.compiler.is_exporting() or bool(mask.any())
