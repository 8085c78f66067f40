"""Forecasts from the Cholesky factor of a window's covariance.

With `y = L z`, row t depends on the innovations `z` up to t alone. So one factor gives the forecast from
every origin in the window: its mean sums `L[t, j] z[j]` over the rows j before the origin, and its variance
sums `L[t, j]**2` over the others. A `factor` is (batch, rows, rows), or (rows, rows) if the windows share it.
"""

import torch
from torch import Tensor

from ltts._models.atm.gaussian_process.hyperparameters import Hyperparameters


def solve_factor(factor: Tensor, x: Tensor) -> Tensor:
    """Return the inverse of `factor` times each row of `x` (batch, rows)."""
    if factor.ndim == 2:
        return torch.linalg.solve_triangular(factor, x.T, upper=False).T
    return torch.linalg.solve_triangular(factor, x[..., None], upper=False)[..., 0]


def estimate_scales(theta: Hyperparameters, innovations: Tensor, observed: Tensor, origins: Tensor) -> Tensor:
    """Return the moving average of the absolute innovations before `origins`, shrunk to a prior."""
    rows = torch.arange(innovations.shape[1], device=origins.device)
    ages = origins[..., None] - rows
    # The first row only determines the constant.
    weights = (-ages.clamp(min=0) / theta["volatility_time_scale"]).exp() * ((ages > 0) & (rows > 0))
    total, count = (weights @ torch.stack([innovations.abs(), observed], -1)).unbind(-1)
    return (total + theta["prior_count"] * theta["prior_scale"]) / (count + theta["prior_count"])


def compute_means(factor: Tensor, innovations: Tensor, origins: Tensor, rows: Tensor) -> Tensor:
    """Return the means of `rows` (batch, origins, steps) given the rows before `origins`."""
    is_before = torch.arange(factor.shape[-1], device=origins.device) < origins[..., None]
    factor, rows = _drop_unused_rows(factor, rows)
    return ((innovations[:, None] * is_before) @ factor.mT).gather(2, rows)


def compute_variances(factor: Tensor, origins: Tensor, rows: Tensor) -> Tensor:
    """Return the variances of `rows` (batch, origins, steps) given the rows before `origins`."""
    is_later = torch.arange(factor.shape[-1], device=origins.device) >= origins[..., None]
    factor, rows = _drop_unused_rows(factor, rows)
    return (is_later.double() @ factor.square().mT).gather(2, rows)


def _drop_unused_rows(factor: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return `factor` from the first of `rows` on, and their new indices. A prediction needs few."""
    if rows.is_cuda or torch.is_grad_enabled() or torch.compiler.is_exporting():
        return factor, rows
    first_row = int(rows.min())
    return factor[..., first_row:, :], rows - first_row
