"""The intermediate representation of series between the input container and the panel."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ltts._data.ragged import enumerate_ragged
from ltts._data.series.containers import InputFormat
from ltts._data.series.dates import parse_timestamps
from ltts._data.series.frequency import Frequency


@dataclass(frozen=True, eq=False)
class LongFormatSeries:
    """Unique input rows, sorted by series and timestamp. A missing timestamp has no row."""

    input_format: InputFormat
    frequency: Frequency
    keys: pd.Index  # (series,) ids
    series: np.ndarray  # (rows,) indices into `keys`
    times: np.ndarray  # (rows,) ticks of `frequency`
    data: np.ndarray  # (rows, columns): the targets, then the past and the future covariates
    static: np.ndarray  # (series, static covariates)
    panel_end: int | None = None  # the last tick of a larger panel that these series are part of

    @property
    def end_time(self) -> int:
        """The last tick of the whole panel."""
        return self.times.max() if self.panel_end is None else self.panel_end

    @property
    def offsets(self) -> np.ndarray:
        """Series i is rows offsets[i] to offsets[i + 1]."""
        return np.searchsorted(self.series, np.arange(len(self.keys) + 1))

    @property
    def first_times(self) -> np.ndarray:
        """The first tick of each series."""
        return self.times[self.offsets[:-1]]

    @property
    def last_times(self) -> np.ndarray:
        """The last tick of each series."""
        return self.times[self.offsets[1:] - 1]

    @property
    def lengths(self) -> np.ndarray:
        """The length of each series in steps, including missing rows."""
        return self.get_positions(slice(None), self.last_times) + 1

    def get_positions(self, series: np.ndarray | slice, times: np.ndarray | int) -> np.ndarray:
        """Return the number of steps from the start of `series` to `times`."""
        return (times - self.first_times[series]) // self.frequency.step

    def get_times(self, series: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the ticks at `positions` steps from the start of `series`."""
        return self.first_times[series] + positions * self.frequency.step

    def encode_time(self, time: Any, date_format: str | None) -> int:
        """Encode one timestamp as a tick. A naive timestamp is in the time zone of the series."""
        template = self.input_format.times
        if isinstance(time, float) or self.frequency.kind not in ("date", "duration"):
            raise ValueError(
                f"Expected a row position or, for series with timestamps, a timestamp; got {time!r}."
            )
        times = (
            pd.to_timedelta([time])
            if self.frequency.kind == "duration"
            else parse_timestamps(pd.Index([time]), date_format)
        )
        if isinstance(times, pd.DatetimeIndex) and times.tz is None:
            times = times.tz_localize(getattr(template, "tz", None))
        return self.frequency.encode_timestamps(times)[0]

    def decode_timestamps(self, times: np.ndarray) -> pd.Index:
        """Decode ticks as an index of the input's type."""
        template = self.input_format.times
        return self.frequency.decode_timestamps(times, template).rename(template.name)

    def format_row(self, series: Any, time: Any) -> str:
        """Return the timestamp and the series id of a row, for an error message."""
        return str(self.decode_timestamps(np.array([time]))[0]) + format_series_suffix(
            self.input_format, self.keys, series
        )

    def find_rows(self, series: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the row of each pair of a series index and a tick, or -1 if there is none."""
        index = pd.MultiIndex.from_arrays([self.series, self.times])
        return index.get_indexer(pd.MultiIndex.from_arrays([series, times]))

    def take_rows(self, rows: np.ndarray) -> "LongFormatSeries":
        """Return a copy with only `rows`, which must include a row of every series."""
        return replace(self, series=self.series[rows], times=self.times[rows], data=self.data[rows])

    def select_series(self, mask: np.ndarray) -> "LongFormatSeries":
        """Return a copy with the series for which `mask` is True."""
        selected = self.take_rows(mask[self.series])
        series = (mask.cumsum() - 1)[selected.series]
        return replace(selected, keys=self.keys[mask], series=series, static=self.static[mask])

    def take_last_rows(self, n_rows: int) -> "LongFormatSeries":
        """Return the last `n_rows` rows of each series, and the row of each column's last value."""
        offsets = self.offsets
        starts = np.maximum(offsets[1:] - n_rows, offsets[:-1])
        series, positions = enumerate_ragged(offsets[1:] - starts)
        rows = starts[series] + positions
        if np.isnan(self.data[offsets[1:] - 1]).any():
            value_rows = np.where(np.isnan(self.data), -1, np.arange(len(self.data))[:, None])
            last_rows = np.maximum.reduceat(value_rows, offsets[:-1])  # (series, columns)
            earlier_rows = np.unique(last_rows[(last_rows >= 0) & (last_rows < starts[:, None])])
            rows = np.insert(rows, np.searchsorted(rows, earlier_rows), earlier_rows)
        return self.take_rows(rows)


def sort_rows(series: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable order by series and time, and a mask of the duplicate timestamps in that order."""
    order = np.arange(len(series))
    if ((series[1:] < series[:-1]) | ((series[1:] == series[:-1]) & (times[1:] < times[:-1]))).any():
        order = np.lexsort((times, series))
        series, times = series[order], times[order]
    return order, np.concatenate([[False], (series[1:] == series[:-1]) & (times[1:] == times[:-1])])


def format_series_suffix(input_format: InputFormat, keys: pd.Index, series: Any) -> str:
    """Return " of series <id>" for an error message, or an empty string for a single series."""
    return f" of series {keys[series]}" if input_format.panel else ""
