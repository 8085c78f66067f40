"""The published train, validation and test splits, shared by the fetchers and the loaders."""

import warnings

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from ltts.datasets._data import Cases, ClassificationData, TableData
from ltts.datasets._sources import ETT_NAMES, SOURCES, Source

_PM25_INPUT_HOURS, _PM25_LABEL_HOURS = 168, 24
_PM25_THRESHOLDS = (75, 150)  # micrograms per cubic meter


def split_pm25(concentrations: np.ndarray, stride: int) -> ClassificationData:
    """Label each week of `concentrations` (stations, hours) by the next day's mean; split 60/20/20."""
    if stride < 1:
        raise ValueError(f"stride must be at least 1, but is {stride}.")
    hour_count = concentrations.shape[1]
    windows = sliding_window_view(
        concentrations.astype(np.float32), _PM25_INPUT_HOURS + _PM25_LABEL_HOURS, axis=1
    )

    def make_split(start: int, stop: int) -> Cases:
        """Return the cases whose label window lies in [start, stop) and has an observed value."""
        split_windows = windows[
            :, start - _PM25_INPUT_HOURS : stop - _PM25_INPUT_HOURS - _PM25_LABEL_HOURS + 1 : stride
        ]
        stations, origins = np.nonzero(~np.isnan(split_windows[..., _PM25_INPUT_HOURS:]).all(axis=2))
        means = np.nanmean(split_windows[stations, origins, _PM25_INPUT_HOURS:], axis=1, dtype=float)
        return Cases(
            split_windows[stations, origins, None, :_PM25_INPUT_HOURS],
            np.digitize(means, _PM25_THRESHOLDS, right=True),
        )

    train_end, validation_end = hour_count * 6 // 10, hour_count * 8 // 10
    return ClassificationData(
        "pm25",
        make_split(_PM25_INPUT_HOURS, train_end),
        make_split(validation_end, hour_count),
        make_split(train_end, validation_end),
        source=SOURCES["pm25"],
    )


def split_table(name: str, frame: pd.DataFrame, source: Source | None = None) -> TableData:
    """Split ETT into 12, 4 and 4 months of 30 days and any other table 70/10/20, on a regular index."""
    if name.lower() in map(str.lower, ETT_NAMES):
        rows_per_month = 30 * 24 * (4 if "m" in name.lower() else 1)
        borders = (12 * rows_per_month, 16 * rows_per_month, 20 * rows_per_month)
    else:
        borders = (len(frame) * 7 // 10, len(frame) - len(frame) // 5, len(frame))
    return TableData(name, frame.set_axis(_make_regular_index(name, frame.index)), borders, source)


def _make_regular_index(name: str, index: pd.Index) -> pd.Index:
    if not isinstance(index, pd.DatetimeIndex) or len(index) < 3:
        return pd.RangeIndex(len(index))
    if (regular_index := pd.DatetimeIndex(index, freq="infer")).freq is not None:
        return regular_index
    steps = index.to_series().diff().iloc[1:]
    step = steps.mode().iloc[0]
    if step <= pd.Timedelta(0):
        raise ValueError(
            f"{name} has mostly duplicate timestamps; expected a row per timestamp and a column per series."
        )
    warnings.warn(
        f"{name}: {(steps != step).sum()} of {len(steps):,} steps are not {step} long. The long-horizon "
        "protocol treats the rows as evenly spaced.",
        stacklevel=2,
    )
    return pd.date_range(index[0], periods=len(index), freq=step)
