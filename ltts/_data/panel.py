"""The array representation of series that the forecasting models read."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Panel:
    """Concatenated series on a regular time grid, with their covariates and seasonal phases.

    NaN marks missing values. For a forecast, each series is extended by rows whose `values` and `past` are
    NaN and whose `future` and `phases` are set.
    """

    values: np.ndarray  # (rows, channels) float64, in the user's units
    offsets: np.ndarray  # (series + 1,) int64: series i is rows offsets[i] to offsets[i + 1]
    phases: np.ndarray  # (rows, len(seasonal_periods)) integers: the phase in each cycle, -1 if unknown
    seasonal_periods: tuple[int, ...]  # steps per calendar cycle, ascending; (24, 168) for hourly rows
    past: np.ndarray  # (rows, features) float32, scaled: covariates known only up to the origin
    future: np.ndarray  # (rows, features) float32, scaled: covariates known in advance
    static: np.ndarray  # (series, features) float32, scaled

    @property
    def lengths(self) -> np.ndarray:
        """The number of rows of each series."""
        return np.diff(self.offsets)
