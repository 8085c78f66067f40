"""Continuous recordings as segments: runs of rows from one source, in time order and without a time gap."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ltts._data.ragged import enumerate_ragged

MAX_GAP_IN_INTERVALS = 1.5  # one absent row doubles the interval


@dataclass(frozen=True)
class Segments:
    """The rows of a recording, sorted by source and time. Positions refer to that order."""

    order: np.ndarray  # (rows,) the original index of the row at each position
    offsets: np.ndarray  # (segments + 1,) segment i spans the positions offsets[i] to offsets[i + 1]
    source_codes: np.ndarray  # (segments,)
    sampling_intervals: np.ndarray  # (sources,) median time step; NaN for a source with one row
    is_temporal: bool  # the intervals are in seconds, not in the unknown unit of numeric timestamps

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def locate_windows(self, length: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each window's segment index and start position. No window spans two segments."""
        segment_indices, ranks = enumerate_ragged(((self.lengths - length) // stride + 1).clip(0))
        return segment_indices, self.offsets[segment_indices] + stride * ranks


def get_default_timestamps(index: pd.Index, source_ids: Any) -> pd.Index:
    """Return `index` if it holds timestamps or row numbers, and otherwise the row positions.

    Rows that were filtered out of a table then leave a time gap.
    """
    if index.dtype.kind in "mM" or isinstance(index, pd.PeriodIndex):
        return index
    if index.dtype.kind not in "iuf":
        return pd.RangeIndex(len(index))
    if index.is_monotonic_increasing and index.is_unique:
        return index
    keys = np.zeros(len(index)) if source_ids is None else np.asarray(source_ids)
    if (pd.Series(index, dtype=float).groupby(keys).diff() <= 0).any():
        raise ValueError(
            "The index does not increase within each source, so the time order is ambiguous. Pass the "
            "timestamps (timestamp_column, timestamps), or call reset_index(drop=True) to use the row order."
        )
    return index


def find_segments(timestamps: Any, source_ids: Any = None, max_gap: Any = None) -> Segments:
    """Sort the rows by source and time, and split them where the time step exceeds `max_gap`.

    `max_gap` is a duration such as "2s", or a number in the unit of numeric `timestamps`. By default it is
    1.5 times each source's median time step.
    """
    times, is_temporal = _convert_timestamps(pd.Index(timestamps))
    codes = np.zeros(len(times), int) if source_ids is None else pd.Index(source_ids).factorize()[0]
    if len(codes) != len(times) or not len(times):
        raise ValueError(
            f"There are {len(times)} timestamps and {len(codes)} ids; expected one of each per row."
        )
    if (codes < 0).any():
        raise ValueError(f"The id of row {codes.argmin()} is missing; expected an id in every row.")
    order = np.lexsort((times, codes))
    codes = codes[order]
    time_steps = np.where(np.diff(codes) == 0, np.diff(times[order]), np.nan)
    if (is_duplicate := time_steps == 0).any():
        row_index = order[is_duplicate.argmax()]
        raise ValueError(
            f"The timestamp {pd.Index(timestamps)[row_index]} occurs more than once for one source. If there "
            "are several sources, pass their ids (id_column, groups); otherwise drop the duplicate rows."
        )
    intervals = pd.Series(time_steps).groupby(codes[1:]).median().reindex(range(codes[-1] + 1)).to_numpy()
    limit = (
        MAX_GAP_IN_INTERVALS * intervals[codes[1:]] if max_gap is None else _convert_gap(max_gap, is_temporal)
    )
    offsets = np.r_[0, 1 + np.flatnonzero(~(time_steps <= limit)), len(times)]
    return Segments(order, offsets, codes[offsets[:-1]], intervals / (1e9 if is_temporal else 1), is_temporal)


def _convert_timestamps(timestamps: pd.Index) -> tuple[np.ndarray, bool]:
    """Return the timestamps as numbers, and whether they were temporal and are now nanoseconds."""
    if isinstance(timestamps, pd.PeriodIndex):
        timestamps = timestamps.to_timestamp()
    elif (timestamps := timestamps.infer_objects()).dtype.kind not in "iufmM":
        try:
            timestamps = pd.to_datetime(timestamps, format="ISO8601", utc=True)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The timestamps, such as {timestamps[0]!r}, are neither numbers nor ISO 8601 dates. Convert "
                "them with pandas.to_datetime or pandas.to_timedelta."
            ) from error
    if timestamps.hasnans:
        raise ValueError(
            f"The timestamp of row {timestamps.isna().argmax()} is missing; expected one in every row."
        )
    if timestamps.dtype.kind in "mM":
        return timestamps.as_unit("ns").asi8, True
    return timestamps.to_numpy(), False


def _convert_gap(max_gap: Any, is_temporal: bool) -> float:
    is_number = isinstance(max_gap, int | float | np.integer | np.floating) and not isinstance(
        max_gap, np.timedelta64
    )
    if is_number == is_temporal:
        expected = "a duration such as '2s'" if is_temporal else "a number in the unit of the timestamps"
        raise ValueError(f"max_gap is {max_gap!r}; expected {expected}.")
    return pd.Timedelta(max_gap).value if is_temporal else max_gap
