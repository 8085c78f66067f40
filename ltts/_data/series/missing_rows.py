"""Exports that omit the rows whose targets are zero: their detection, and the insertion of those rows."""

from dataclasses import replace

import numpy as np

from ltts._data.memory import check_available_memory
from ltts._data.ragged import enumerate_ragged
from ltts._data.series.long_format import LongFormatSeries

_MIN_GAP_COUNT = 5


def insert_zero_rows(table: LongFormatSeries, target_count: int) -> LongFormatSeries:
    """Insert the missing rows from each series' first timestamp to the latest timestamp of `table`.

    Their targets are zero, and their covariates are those of the preceding row. Closed days get no row.
    """
    if table.frequency.kind == "position":
        return table
    lengths = table.get_positions(slice(None), table.end_time) + 1
    if lengths.sum() == len(table.times):
        return table
    check_available_memory(
        8.0 * lengths.sum() * (table.data.shape[1] + 5),
        f"Inserting zeros into a grid of {lengths.sum():,} rows",
        "Check for outlier timestamps, or use fewer series.",
    )
    series, positions = enumerate_ragged(lengths)
    is_given = np.zeros(len(series), bool)
    is_given[(lengths.cumsum() - lengths)[table.series] + table.get_positions(table.series, table.times)] = (
        True
    )
    data = table.data[is_given.cumsum() - 1]
    data[~is_given, :target_count] = 0
    filled = replace(table, series=series, times=table.get_times(series, positions), data=data)
    return filled.take_rows(is_given | ~table.frequency.find_closed(filled.times))


def check_zero_rows_present(table: LongFormatSeries, target_count: int) -> None:
    """Raise ValueError if the missing rows of `table` may be the zeros of a demand series.

    That is the case if almost no row is zero although the distribution of the targets extends to zero: they
    are multiples of a unit that occurs often, or they vary widely and a quarter of the rows is missing.
    """
    is_gap = (np.diff(table.times) > table.frequency.step) & (np.diff(table.series) == 0)
    if table.frequency.closed_days is not None:
        is_gap &= ~table.frequency.find_closed(table.times[:-1] + table.frequency.step)
    gap_count, row_count = np.count_nonzero(is_gap), len(table.times)
    if gap_count < max(_MIN_GAP_COUNT, 0.01 * row_count):
        return
    targets = table.data[:, :target_count]
    missing_count = table.lengths.sum() - row_count
    if np.count_nonzero((targets == 0).all(axis=1)) > 0.02 * missing_count or np.mean(targets < 0) > 0.05:
        return
    is_sparse = gap_count >= 0.1 * row_count and missing_count >= row_count / 3
    for values in np.abs(targets.T):
        units = np.fmin.reduceat(np.where(values > 0, values, np.nan), table.offsets[:-1])[table.series]
        is_observed = values > 0
        multiples = values[is_observed] / units[is_observed]
        if not len(multiples) or (multiples.max() == 1 and np.nanmax(units) != 1):  # a constant level
            continue
        is_count = np.mean(multiples == 1) >= 0.1 and np.mean(np.isclose(multiples, multiples.round())) >= 0.9
        if is_count or (is_sparse and np.median(multiples) >= 3):
            raise ValueError(
                f"X has {missing_count:,} missing rows and almost no zeros, like an export that omits "
                "periods without sales. Set missing_rows='zero' if a missing row means zero, or "
                "missing_rows='nan' if its value is unknown."
            )
