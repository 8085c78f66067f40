"""The seasonal naive forecast, and its in-sample errors, which are the unit of the scaled metrics."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ltts._data.panel import Panel
from ltts._data.ragged import enumerate_ragged


def forecast_seasonal_naive(
    panel: Panel,
    series: np.ndarray,
    origins: np.ndarray,
    steps: np.ndarray,
    period: int,
    quantile_levels: Sequence[float],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the last value before each origin at the phase of each step, and its quantiles.

    The shapes are (origins, channels, steps) and that with an axis of levels. A phase without any value gets
    the last value of the series. The quantiles are those of a Gaussian random walk from season to season.
    """
    row_series, positions = enumerate_ragged(panel.lengths)
    values = pd.DataFrame(panel.values)
    by_phase, by_series = (
        values.groupby(keys).ffill().to_numpy()
        for keys in (row_series * period + positions % period, row_series)
    )
    first_rows, lag_positions = panel.offsets[series, None], origins[:, None] - period + steps % period
    seasonal = np.where(lag_positions[..., None] >= 0, by_phase[first_rows + lag_positions.clip(0)], np.nan)
    forecast = np.where(np.isnan(seasonal), by_series[first_rows + origins[:, None] - 1], seasonal).swapaxes(
        1, 2
    )
    stds = compute_naive_errors(panel, series, origins, period, 2)[..., None] * np.sqrt(1 + steps // period)
    return forecast, forecast[..., None] + stds[..., None] * ndtri(quantile_levels)


def compute_naive_errors(
    panel: Panel, series: np.ndarray, origins: np.ndarray, period: int, power: int = 1
) -> np.ndarray:
    """Return the mean absolute difference at lag `period` before each origin, as (origins, channels).

    With `power=2`, it is the root mean square. A history without such a difference uses lag 1, or gives NaN.
    """
    row_series, positions = enumerate_ragged(panel.lengths)
    differences = np.abs(panel.values - np.roll(panel.values, period, axis=0)) ** power
    differences[positions < period] = np.nan
    # One cumulative sum over all series would lose the small series' precision.
    sums, counts = (
        pd.DataFrame(x).groupby(row_series).cumsum().to_numpy()[panel.offsets[series] + origins - 1]
        for x in (np.nan_to_num(differences), 1.0 - np.isnan(differences))
    )
    errors = (sums / np.where(counts > 0, counts, np.nan)) ** (1 / power)
    if period > 1 and not counts.all():
        return np.where(counts > 0, errors, compute_naive_errors(panel, series, origins, 1, power))
    return errors
