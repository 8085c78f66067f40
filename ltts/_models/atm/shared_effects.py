"""Multiplicative effects that the series of a panel have in common: of covariates, and of yearly peaks.

They are divided out before the components see a series, and multiplied into the forecast. They cover what one
series cannot show: the effect of its first promotion, or that last December's peak was not an outlier.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import median_filter
from torch import Tensor, nn

from ltts._data.panel import Panel
from ltts._data.ragged import enumerate_ragged
from ltts._models.atm.config import ATMConfig, SafeguardConfig
from ltts._models.atm.inputs import Batch

_MIN_SERIES_COUNT = 3
_MAX_ROW_COUNT = 2**16
_PENALTY = 20.0  # in squared changes of a standardized covariate
_HALF_STRENGTH_R2 = 0.1  # effects that explain this fraction of the variance are shrunk by half
_WEEK_COUNT = 52
_BASELINE_WEEK_COUNT = 13
_MIN_PEAK_DEVIATIONS, _MIN_LOG_PEAK = 8.0, 0.1  # the former in median absolute deviations of all weeks


class SharedEffects(nn.Module):
    """The logarithm of a row's factor is linear in its future covariates, plus its week's peak."""

    slopes: Tensor  # (channels, future covariates)
    peaks: Tensor  # (channels, 1 + weeks) for weekly rows; the first column is for an unknown week

    def __init__(self, config: ATMConfig, safeguards: SafeguardConfig) -> None:
        super().__init__()
        self.limit, self.is_weekly = safeguards.max_log_effect, config.seasonal_periods == (_WEEK_COUNT,)
        self.register_buffer("slopes", torch.zeros(config.n_channels, config.n_future))
        self.register_buffer("peaks", torch.zeros(config.n_channels, self.is_weekly * (1 + _WEEK_COUNT)))

    def fit(self, panel: Panel, lengths: np.ndarray) -> None:
        """Estimate the effects from the positive values in the first `lengths` rows of each series."""
        if len(lengths) < _MIN_SERIES_COUNT or not (self.slopes.numel() or self.is_weekly):
            return
        series, positions = enumerate_ragged(lengths)
        rows = panel.offsets[series] + positions
        sample = np.random.default_rng(0).permutation(rows[positions > 0])[:_MAX_ROW_COUNT]
        changes = np.nan_to_num(panel.future[sample].astype(float)) - np.nan_to_num(panel.future[sample - 1])
        for channel, column in enumerate(panel.values.T):
            logarithms = np.log(np.where(column > 0, column, np.nan))
            slopes = _estimate_slopes(changes, logarithms[sample] - logarithms[sample - 1])
            self.slopes[channel] = torch.from_numpy(slopes)
            if self.is_weekly:
                residuals = logarithms[rows] - np.nan_to_num(panel.future[rows]) @ slopes
                self.peaks[channel, 1:] = torch.from_numpy(
                    _estimate_peaks(residuals, series, panel.phases[rows, 0])
                )

    def remove_effects(self, panel: Panel) -> Panel:
        """Return `panel` with its values divided by their factors."""
        if not (self.slopes.any() or self.peaks.any()):
            return panel
        channels = torch.arange(len(self.slopes), device=self.slopes.device)
        future, phases = (
            torch.tensor(x.T, device=channels.device).expand(len(channels), -1, -1)
            for x in (panel.future, panel.phases)
        )
        return replace(
            panel, values=panel.values / self._compute_factors(channels, future, phases).T.cpu().numpy()
        )

    def forward(self, batch: Batch) -> Tensor:
        """Return the factors (batch, lookback + horizon)."""
        return self._compute_factors(batch.channel, batch.future, batch.phases)

    def _compute_factors(self, channels: Tensor, future: Tensor, phases: Tensor) -> Tensor:
        logarithms = future.new_zeros(future.shape[0], future.shape[2])
        if future.shape[1]:
            logarithms = (self.slopes[channels, None] @ future.nan_to_num())[:, 0]
        if self.is_weekly:
            logarithms = logarithms + self.peaks[channels].gather(1, phases[:, 0].long() + 1)
        return logarithms.double().clamp(-self.limit, self.limit).exp()


def _estimate_slopes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return ridge coefficients, shrunk to 0 unless they explain a good part of `y`, which may hold NaN."""
    x, y = x[~np.isnan(y)], y[~np.isnan(y)]
    slopes = np.linalg.solve(x.T @ x + _PENALTY * np.eye(x.shape[1]), x.T @ y)
    r2 = np.square(x @ slopes).sum() / (y @ y + 1e-12)
    return slopes * r2**2 / (r2**2 + _HALF_STRENGTH_R2**2)


def _estimate_peaks(logarithms: np.ndarray, series: np.ndarray, weeks: np.ndarray) -> np.ndarray:
    """Return the median excess over a moving median for the weeks that stand out and were seen only once.

    From a week that was seen twice, the components can learn whether it recurs.
    """
    is_observed = ~np.isnan(logarithms)
    logarithms, series, weeks = logarithms[is_observed], series[is_observed], weeks[is_observed]
    excess = logarithms - median_filter(logarithms, _BASELINE_WEEK_COUNT)
    medians, is_seen_once = np.zeros(_WEEK_COUNT), np.zeros(_WEEK_COUNT, bool)
    for week in np.unique(weeks):
        medians[week], owners = np.median(excess[weeks == week]), series[weeks == week]
        is_seen_once[week] = _MIN_SERIES_COUNT <= len(owners) < 1.5 * len(np.unique(owners))
    threshold = max(_MIN_LOG_PEAK, _MIN_PEAK_DEVIATIONS * np.median(np.abs(medians)))
    return medians * (is_seen_once & (medians > threshold))
