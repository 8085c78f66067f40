"""Rules that hold for every component: outliers, the range of covariates, signs and small counts."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ltts._models.atm.config import ATMConfig, SafeguardConfig
from ltts._models.atm.inputs import Batch, compute_bounds, compute_weighted_mean, mark_observed, may_be_any

_COVARIATE_MARGIN = 0.5  # of the training range, on each side


class Safeguards(nn.Module):
    """Has no parameters. A covariate's bounds are (2, features): the lower ones, then the upper ones."""

    past_bounds: Tensor
    future_bounds: Tensor

    def __init__(self, config: ATMConfig, safeguards: SafeguardConfig) -> None:
        super().__init__()
        self.config, self.safeguards = config, safeguards
        self.register_buffer("past_bounds", torch.zeros(2, config.n_past))
        self.register_buffer("future_bounds", torch.zeros(2, config.n_future))

    def set_covariate_bounds(self, past: Tensor, future: Tensor) -> None:
        """Set the bounds from the training rows (rows, features), since effects do not extrapolate far."""
        for bounds, rows in (self.past_bounds, past), (self.future_bounds, future):
            lower, upper = (
                bound[:, 0].nan_to_num(0, 0, 0) for bound in compute_bounds(rows.T, ~rows.T.isnan())
            )
            margin = _COVARIATE_MARGIN * (upper - lower)
            bounds.copy_(torch.stack([lower - margin, upper + margin]))

    def forward(self, batch: Batch) -> Batch:
        """Return `batch` with NaN for sentinels and isolated outliers, and its covariates within bounds."""
        past, future = (
            x.clamp(*bounds[..., None]) if x.shape[1] else x
            for x, bounds in ((batch.past, self.past_bounds), (batch.future, self.future_bounds))
        )
        history = batch.history.masked_fill(self._find_sentinels(batch.history), torch.nan)
        if history.shape[1] >= self.safeguards.min_observed_count:
            history = history.masked_fill(self._find_outliers(history, future), torch.nan)
        return batch._replace(history=history, past=past, future=future)

    def find_declining(self, history: Tensor) -> Tensor:
        """Return which windows (batch, 1) are a positive level that falls steadily, and may cross zero."""
        recent = history[:, -max(self.safeguards.trend_length, self.config.horizon) :]
        observed, recent = mark_observed(recent), recent.nan_to_num()
        steps = torch.arange(recent.shape[1], device=recent.device).double()
        x, y = ((values - compute_weighted_mean(values, observed)) * observed for values in (steps, recent))
        norms = (x.square().sum(1, keepdim=True) * y.square().sum(1, keepdim=True)).sqrt()
        is_falling = (x * y).sum(1, keepdim=True) < -self.safeguards.trend_correlation * norms
        is_long = 2 * observed.sum(1, keepdim=True) >= self.safeguards.trend_length
        return is_falling & is_long & ~(history <= 0).any(1, keepdim=True)

    def find_sparse(self, history: Tensor) -> Tensor:
        """Return which windows (batch, 1) are mostly zero."""
        observed_count = (~history.isnan()).sum(1, keepdim=True)
        return (history == 0).sum(1, keepdim=True) > self.safeguards.sparse_fraction * observed_count

    def round_median(self, history: Tensor, median: Tensor) -> Tensor:
        """Return `median` (batch, horizon), rounded if it is small and its window has only integers.

        The median of such a series is an integer. A constant window is no evidence of one.
        """
        lower, upper = compute_bounds(history, ~history.isnan())
        is_integer = (lower < upper) & ~((history - history.round()).abs() > 0).any(1, keepdim=True)
        rounded = median.round() + 0  # the addition turns -0.0 into 0.0
        return rounded.where(is_integer & (median.abs() < self.safeguards.max_rounded_median), median)

    def _find_sentinels(self, history: Tensor) -> Tensor:
        """Return where a value such as -9999 has another sign or magnitude than all ordinary values."""
        magnitudes = history.abs()
        is_candidate = torch.stack([magnitudes == value for value in self.safeguards.sentinels]).any(0)
        if not may_be_any(is_candidate):
            return is_candidate
        lower, upper = compute_bounds(history, ~(is_candidate | history.isnan()))
        is_large = magnitudes > self.safeguards.outlier_distance * torch.maximum(-lower, upper)
        return is_candidate & (lower <= upper) & (is_large | ((history < 0) & (lower >= 0)))

    def _find_outliers(self, history: Tensor, future: Tensor) -> Tensor:
        """Return where a value is far from all others, and neither a season nor a covariate explains it."""
        safeguards, is_observed = self.safeguards, ~history.isnan()
        upper, negated_lower = (
            x.where(is_observed, -torch.inf).topk(safeguards.max_outlier_count + 1).values[:, -1:]
            for x in (history, -history)
        )
        distance = safeguards.outlier_distance * (upper + negated_lower)
        # Above a floor of zeros, a large value is a lumpy sale or the start of growth.
        is_extreme = ((history > upper + distance) & (negated_lower != 0)) | (
            -history > negated_lower + distance
        )
        if not may_be_any(is_extreme):
            return is_extreme
        is_outlier = (
            is_extreme & (distance > 0) & (is_observed.sum(1, keepdim=True) >= safeguards.min_observed_count)
        )
        length = history.shape[1]
        for period in (period for period in safeguards.periods if period < length):
            padded = F.pad(is_extreme, (period, period))
            is_outlier = is_outlier & ~padded[:, :length] & ~padded[:, -length:]
        if self.config.n_future:
            covariates = future[..., :length]
            observed = mark_observed(covariates)
            squares = (
                (covariates - compute_weighted_mean(covariates.nan_to_num(), observed)).nan_to_num().square()
            )
            is_event = (
                squares > safeguards.event_threshold**2 * compute_weighted_mean(squares, observed) + 1e-6
            )
            is_outlier = is_outlier & ~is_event.any(1)
        return is_outlier
