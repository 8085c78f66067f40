"""Detection of the rows that a fit has seen, from a bounded sample of its data."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from ltts._data.series.concatenation import can_match_series, merge_rows
from ltts._data.series.ids import convert_ids
from ltts._data.series.long_format import LongFormatSeries

_WINDOW_COUNT = 4  # per series, evenly spaced from its first to its last row
_WINDOW_LENGTH = 8
_MIN_DISTINCT_VALUES = 6  # a window with fewer may occur in another series by chance
_MIN_AGREEMENT = 0.9
_ROUNDING_TOLERANCE = 0.05  # in standard deviations of a series, which an export may have rounded


def sample_training_rows(
    table: LongFormatSeries, previous: LongFormatSeries | None = None
) -> LongFormatSeries:
    """Return a few windows of each series' first column, including the `previous` sample's series."""
    table = _select_first_column(table)
    if previous is not None and table.frequency.kind != "position" and _is_comparable(table, previous):
        table = replace(table, keys=convert_ids(table.keys, previous.keys))
        table = merge_rows(_select_first_column(previous), table)
    starts, ends = table.offsets[:-1], table.offsets[1:]
    window_starts = np.linspace(starts, np.maximum(starts, ends - _WINDOW_LENGTH), _WINDOW_COUNT, dtype=int)
    rows = np.minimum(window_starts[:, :, None] + np.arange(_WINDOW_LENGTH), ends[:, None] - 1)
    is_sampled = np.zeros(len(table.times), bool)
    is_sampled[rows] = True
    return table.take_rows(is_sampled)


def count_seen_steps(table: LongFormatSeries, sample: LongFormatSeries) -> np.ndarray:
    """Return how many leading steps of each series of `table` precede the end of its training data.

    A series is recognized by its id and timestamps or, failing that, by the values of a sampled window.
    """
    indices = _match_by_timestamps(table, sample)
    counts = np.where(indices >= 0, table.get_positions(slice(None), sample.last_times[indices]) + 1, 0)
    if (is_unmatched := indices < 0).any():
        counts[is_unmatched] = _count_by_values(table.select_series(is_unmatched), sample)
    return np.maximum(counts, 0)


def _select_first_column(table: LongFormatSeries) -> LongFormatSeries:
    return replace(table, data=table.data[:, :1], static=table.static[:, :0])


def _is_comparable(table: LongFormatSeries, sample: LongFormatSeries) -> bool:
    frequencies = table.frequency, sample.frequency
    return can_match_series(table, sample) and len({(each.kind, each.step) for each in frequencies}) == 1


def _match_by_timestamps(table: LongFormatSeries, sample: LongFormatSeries) -> np.ndarray:
    """Return each series' index in `sample` if both have the same time axis, otherwise -1."""
    unmatched = np.full(len(table.keys), -1)
    if not _is_comparable(table, sample):
        return unmatched
    if table.input_format.panel == "frame":
        try:
            return sample.keys.get_indexer(convert_ids(table.keys, sample.keys))
        except ValueError:  # ids of another kind denote other series
            return unmatched
    # Without ids, the series are the same if their values agree at the common timestamps.
    rows = table.find_rows(sample.series, sample.times)
    actual, expected = table.data[rows[rows >= 0], 0], sample.data[rows >= 0, 0]
    stds = pd.Series(sample.data[:, 0]).groupby(sample.series).transform("std").fillna(0).to_numpy()
    agrees = np.isclose(actual, expected, rtol=1e-6, atol=_ROUNDING_TOLERANCE * stds[rows >= 0])
    agrees = agrees[~np.isnan(actual + expected)]
    is_same = agrees.mean() >= _MIN_AGREEMENT if len(agrees) else table.frequency.kind == "date"
    return np.arange(len(table.keys)) if is_same else unmatched


def _count_by_values(table: LongFormatSeries, sample: LongFormatSeries) -> np.ndarray:
    counts = np.zeros(len(table.keys), np.int64)
    if min(len(table.times), len(sample.times)) < _WINDOW_LENGTH:
        return counts
    sorted_windows = np.sort(sliding_window_view(sample.data[:, 0], _WINDOW_LENGTH))
    sample_rows = np.flatnonzero((np.diff(sorted_windows) > 0).sum(axis=1) + 1 >= _MIN_DISTINCT_VALUES)
    remaining_steps = (sample.last_times[sample.series] - sample.times) // sample.frequency.step + 1
    lookup = pd.Series(remaining_steps[sample_rows], _hash_windows(sample)[sample_rows])
    lookup = lookup[~lookup.index.duplicated(keep="last")]
    matches = lookup.index.get_indexer(_hash_windows(table))
    rows = np.flatnonzero(matches >= 0)
    series, first_matches = np.unique(table.series[rows], return_index=True)
    rows = rows[first_matches]
    counts[series] = table.get_positions(series, table.times[rows]) + lookup.to_numpy()[matches[rows]]
    return counts


def _hash_windows(table: LongFormatSeries) -> np.ndarray:
    """Return a polynomial hash of the window that starts at each row, in single precision."""
    with np.errstate(over="ignore"):
        bits = table.data[:, 0].astype(np.float32).view(np.uint32).astype(np.uint64)
    return (
        sliding_window_view(bits, _WINDOW_LENGTH) @ np.full(_WINDOW_LENGTH, 2**40 + 435, np.uint64).cumprod()
    )
