"""Conversion of input rows to sorted, unique rows with a frequency."""

from collections.abc import Hashable

import numpy as np

from ltts._data.series.containers import InputRows
from ltts._data.series.frequency import Frequency, to_ticks
from ltts._data.series.frequency_inference import infer_frequency
from ltts._data.series.long_format import LongFormatSeries, format_series_suffix, sort_rows


def build_long_format(
    rows: InputRows, data: np.ndarray, static: dict[Hashable, np.ndarray], expected: Frequency | None
) -> LongFormatSeries:
    """Return `rows` with the numeric columns `data` and `static`. Timestamps must match `expected`."""
    static_values = _reduce_static_covariates(rows, static)
    rows, data = _sort_and_deduplicate(rows, data)
    frequency = Frequency("position")
    if rows.input_format.has_timestamps:
        frequency = infer_frequency(rows.times, rows.series, expected)
    ticks = frequency.encode_timestamps(rows.times)
    return LongFormatSeries(rows.input_format, frequency, rows.keys, rows.series, ticks, data, static_values)


def _sort_and_deduplicate(rows: InputRows, data: np.ndarray) -> tuple[InputRows, np.ndarray]:
    """Sort the rows and drop exact duplicates."""
    order, is_duplicate = sort_rows(rows.series, to_ticks(rows.times))
    if not is_duplicate.any() and (order[1:] > order[:-1]).all():
        return rows, data
    has_row_labels = rows.times.dtype.kind == "i" and rows.times.name is None
    if has_row_labels and rows.input_format.panel != "frame" and (order[1:] < order[:-1]).any():
        raise ValueError(
            "The integer index is not in ascending order, so either it or the row order may be the time. "
            "Call sort_index() to use the index, or reset_index(drop=True) to use the row order."
        )
    duplicates, originals = order[is_duplicate], order[np.flatnonzero(is_duplicate) - 1]
    same = (data[duplicates] == data[originals]) | (np.isnan(data[duplicates]) & np.isnan(data[originals]))
    if (conflicts := duplicates[~same.all(axis=1)]).size:
        suffix = format_series_suffix(rows.input_format, rows.keys, rows.series[conflicts[0]])
        raise ValueError(
            f"Conflicting rows for {rows.times[conflicts[0]]}{suffix}; expected one row for each timestamp. "
            "Keep one or average them. Local times that repeat at the end of daylight saving time need "
            "a time zone, and several series in one frame need id_column."
        )
    unique_rows = order[~is_duplicate]
    return rows._replace(series=rows.series[unique_rows], times=rows.times[unique_rows]), data[unique_rows]


def _reduce_static_covariates(rows: InputRows, static: dict[Hashable, np.ndarray]) -> np.ndarray:
    """Return each series' static covariates, with shape (series, covariates)."""
    reduced = np.full((len(rows.keys), len(static)), np.nan)
    for (name, values), column in zip(static.items(), reduced.T, strict=True):
        np.fmin.at(column, rows.series, values)
        if (varying := rows.series[values > column[rows.series]]).size:
            suffix = format_series_suffix(rows.input_format, rows.keys, varying[0])
            raise ValueError(
                f"The static covariate {name!r}{suffix} changes over time; expected one value per series."
            )
    return reduced
