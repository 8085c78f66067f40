"""The forecast windows of the rolling-origin protocol."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ltts.datasets import LongFrameData

DECILES = [step / 10 for step in range(1, 10)]

# Medians (series, targets, horizon), and deciles (series, targets, horizon, 9) or None.
WindowForecast = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class ForecastWindow:
    """What a forecaster may read at one origin. Both frames are sorted by series and time."""

    data: LongFrameData  # for its settings; `frame` is the history
    future: pd.DataFrame  # unique_id, ds and the future covariates, `horizon` rows per series

    @property
    def history(self) -> pd.DataFrame:
        return self.data.frame

    def get_filled_series(self) -> list[np.ndarray]:
        """Return the history of each series and target, in that order, with NaN filled from its neighbors."""
        ids = self.history["unique_id"]
        values = self.history[list(self.data.targets)].astype(float).groupby(ids).ffill().groupby(ids).bfill()
        return [row for _, rows in values.fillna(0).groupby(ids) for row in rows.to_numpy().T.copy()]

    def unstack(self, values: np.ndarray) -> np.ndarray:
        """Reshape (series * horizon, targets, ...) to (series, targets, horizon, ...)."""
        return values.reshape(-1, self.data.horizon, *values.shape[1:]).swapaxes(1, 2)


def iterate_windows(data: LongFrameData, part: str) -> Iterator[tuple[ForecastWindow, np.ndarray]]:
    """Yield each window with its actual values (series, targets, horizon), earliest first.

    Validation windows precede all test windows, and cover at most half of the median series.
    """
    frame = data.frame[data.columns].sort_values(["unique_id", "ds"], ignore_index=True)
    series = frame.groupby("unique_id")
    remaining_rows = series.cumcount(ascending=False).to_numpy()
    lengths = series["ds"].transform("size").to_numpy()
    end_offset, window_count = 0, data.window_count
    if part == "val":
        end_offset = data.horizon + (window_count - 1) * data.step
        median_length = int((series.size() - end_offset).clip(lower=0).median())
        window_count = min(window_count, 1 + max(0, median_length // 2 - data.horizon) // data.step)
    for index in range(window_count):
        origin_offset = end_offset + data.horizon + (window_count - 1 - index) * data.step
        history = frame[remaining_rows >= origin_offset]
        if history.empty:
            raise ValueError(f"The {part} windows of {data.name} need a series of over {origin_offset} rows.")
        in_window = (origin_offset - data.horizon <= remaining_rows) & (remaining_rows < origin_offset)
        rows = frame[in_window & (lengths > origin_offset)]
        window = ForecastWindow(
            replace(data, frame=history), rows[["unique_id", "ds", *data.future_covariates]]
        )
        yield window, window.unstack(rows[list(data.targets)].to_numpy(float))
