"""Detection of mistyped timestamps at the end of a history, and among the new rows of a stored context.

A row is suspect if, shifted by whole years, it is a row that its series is expected to have but lacks.
"""

import numpy as np
import pandas as pd

from ltts._data.series.calendars import DAY, WEEK
from ltts._data.series.frequency import Frequency
from ltts._data.series.long_format import LongFormatSeries

_MAX_MISTYPED_SPAN = 92 * DAY  # rows that follow a gap for longer are taken to be correct
_MAX_CHANCE = 0.05  # that a correct row, shifted by whole years, is a missing row of its series


def check_last_rows(table: LongFormatSeries, stored: LongFormatSeries | None, zero_column_count: int) -> None:
    """Raise ValueError if the rows after the last long gap of `table` are missing in an earlier year.

    A gap that the `stored` context also has is accepted. If `zero_column_count` is positive, a row that is
    zero in that many leading columns counts as missing.
    """
    frequency, is_given = table.frequency, _find_given_rows(table, zero_column_count)
    if frequency.kind != "date" or np.count_nonzero(is_given) == table.lengths.sum():
        return
    ticks = np.sort(pd.unique(table.times[is_given]))
    local_times = frequency.to_local_times(ticks)
    gaps = np.flatnonzero((np.diff(local_times) > 30 * DAY) & (np.diff(ticks) > 4 * frequency.step))
    if not len(gaps) or local_times[-1] - local_times[gaps[-1] + 1] > _MAX_MISTYPED_SPAN:
        return
    gap_start, gap_end = ticks[gaps[-1] : gaps[-1] + 2]
    if stored is not None:
        stored_ticks = stored.times[_find_given_rows(stored, zero_column_count) & (stored.times > gap_start)]
        if len(stored_ticks) and gap_end <= stored_ticks.min() <= ticks[-1]:
            return
    resumed_series = np.unique(table.series[is_given & (table.times >= gap_end)])
    series = table.series[(is_given & (table.times == gap_end)).argmax()]
    series_ticks = table.times[is_given & (table.series == series)]
    earlier, later = np.split(series_ticks, [series_ticks.searchsorted(gap_end)])
    if len(earlier) < 2:
        return
    interval = np.quantile(np.diff(earlier), 0.9, method="lower")
    # A missing row is evidence if the series rarely lacks one, or if almost no other series has resumed.
    chance = min(float(np.mean(np.diff(earlier) > frequency.step)), len(resumed_series) / len(table.keys))
    earlier_times, later_times = (_to_timestamps(frequency, rows) for rows in (earlier, later))
    for years in range(1, later_times[0].year - earlier_times[0].year + 1):
        corrected = later_times - pd.DateOffset(years=years)
        index = earlier_times.searchsorted(corrected[0]) - 1
        is_missing = not corrected.isin(earlier_times).any() and _is_on_grid(frequency, corrected, gap_end)[0]
        is_next = index >= 0 and corrected[0] <= _to_timestamps(frequency, earlier[[index]] + interval)[0]
        if is_missing and is_next and (index == len(earlier) - 1 or chance <= _MAX_CHANCE):
            raise ValueError(
                f"The row for {table.format_row(series, gap_end)} follows a long gap, and the one for that "
                f"date in {corrected[0].year} is missing. Correct the year or, if no data exists for the "
                "gap, pass allow_gap=True to fit or update, or add the missing row with NaN."
            )


def _find_given_rows(table: LongFormatSeries, zero_column_count: int) -> np.ndarray:
    return np.logical_or(zero_column_count == 0, table.data[:, :zero_column_count].any(axis=1))


def check_timestamps_continue(context: LongFormatSeries, new: LongFormatSeries, max_gap: int) -> None:
    """Raise ValueError if a row of `new`, which is aligned to `context`, is too late or too early."""
    _check_gap(context, new, max_gap)
    end = context.times.max()
    has_old_dates = context.frequency.kind == "date" and new.times.min() <= end
    # In an annual series, every old row is whole years before the next one.
    if has_old_dates and _get_step_duration(context.frequency, end) < 360 * DAY:
        _check_old_rows(context, new)


def _check_gap(context: LongFormatSeries, new: LongFormatSeries, max_gap: int) -> None:
    """Raise ValueError if, after the end of `context`, no series has a row for too many steps.

    The limit is `max_gap` steps but, for dates, at least a week and less than a year. A gap as long as one
    between the stored rows is accepted.
    """
    frequency, end = context.frequency, context.times.max()
    ticks = np.unique(np.append(new.times[new.times > end], end))
    skipped_counts = np.diff(ticks) // frequency.step - 1
    if not skipped_counts.any():
        return
    is_long = skipped_counts > max_gap
    if frequency.kind == "date":
        durations = np.diff(frequency.to_local_times(ticks)) - _get_step_duration(frequency, end)
        is_long = (is_long & (durations > WEEK)) | ((durations >= 360 * DAY) & (skipped_counts > 1))
    is_long &= skipped_counts >= np.diff(np.sort(pd.unique(context.times))).max(initial=0) // frequency.step
    if is_long.any():
        index = is_long.argmax()
        before, after = context.decode_timestamps(ticks[index : index + 2])
        raise ValueError(
            f"X_new leaves a gap of {skipped_counts[index]:,} steps between {before} and {after}. Correct "
            "the timestamp or, if no data exists for the gap, pass allow_gap=True."
        )


def _get_step_duration(frequency: Frequency, tick: int) -> int:
    return int(np.diff(frequency.to_local_times(np.array([tick, tick + frequency.step])))[0])


def _check_old_rows(context: LongFormatSeries, new: LongFormatSeries) -> None:
    """Raise ValueError if most old blocks of `new`, in a later year, start or end at a row that it lacks.

    Such a row is within a week or a step of the end of its stored series, or continues the whole panel. For
    the latter, a block that precedes the stored rows may also be whole months too early.
    """
    frequency, end, step = context.frequency, context.times.max(), context.frequency.step
    indices = context.keys.get_indexer(new.keys)[new.series]  # each row's series in `context`
    stored_rows = context.find_rows(indices, new.times)
    blocks, rows = _find_old_blocks(context, new, indices, stored_rows)
    if not len(rows):
        return
    times, new_times = _to_timestamps(frequency, new.times[rows]), _to_timestamps(frequency, new.times)
    series_ticks = np.where(indices[rows] >= 0, context.last_times[indices[rows]], end - step)
    series_ends, next_times = (_to_timestamps(frequency, series_ticks + offset) for offset in (0, step))
    panel_end, panel_limit = _to_timestamps(frequency, np.array([end, max(end, new.times.max()) + step]))
    has_month_typos = (stored_rows[rows] < 0) & (_get_step_duration(frequency, end) <= WEEK)
    is_mistyped = np.zeros(len(rows), bool)
    new_rows = pd.MultiIndex.from_arrays([new.series, new_times])
    for lower, upper, is_monthly_shift in [
        (series_ends, np.maximum(next_times, series_ends + pd.Timedelta(weeks=1)), False),
        (panel_end, panel_limit, False),
        (panel_end, panel_limit, has_month_typos),
    ]:
        corrected = _shift_past(times, lower, np.where(is_monthly_shift, 1, 12))
        is_present = pd.MultiIndex.from_arrays([new.series[rows], corrected]).isin(new_rows)
        is_mistyped |= (corrected <= upper) & ~is_present & _is_on_grid(frequency, corrected, end)
    mistyped_blocks = np.unique(blocks[rows[is_mistyped]])
    if not len(mistyped_blocks) or 2 * len(mistyped_blocks) < len(np.unique(blocks[rows])):
        return
    is_compared = np.isin(blocks, mistyped_blocks) & (stored_rows >= 0)
    if not _is_rescaled(new.data[is_compared, 0], context.data[stored_rows[is_compared], 0]):
        row = rows[is_mistyped].min()
        raise ValueError(
            f"X_new has a row for {new.format_row(new.series[row], new.times[row])}, and lacks the one that "
            "is whole years or months later and continues the stored rows. Correct the timestamp or, if the "
            "row is that old, pass allow_gap=True."
        )


def _find_old_blocks(
    context: LongFormatSeries, new: LongFormatSeries, indices: np.ndarray, stored_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's block, and the first and last rows of the blocks that may be mistyped.

    A block is a series' rows up to a gap of half a year, or up to a gap before its new rows. It may be
    mistyped if it spans less than a year, and either changes most of the stored values that it overlaps or
    precedes a stored series whose start is not resent.
    """
    frequency, is_known = context.frequency, indices >= 0
    local_times = frequency.to_local_times(new.times)
    is_old = ~is_known | (new.times <= context.last_times[indices])
    is_gap = (np.diff(new.times) > 2 * frequency.step) & ((np.diff(local_times) > 180 * DAY) | ~is_old[1:])
    is_first = np.append(True, is_gap | (np.diff(new.series) != 0))
    blocks, firsts, lasts = (
        is_first.cumsum() - 1,
        np.flatnonzero(is_first),
        np.flatnonzero(np.roll(is_first, -1)),
    )

    stored = np.where(stored_rows[:, None] >= 0, context.data[stored_rows], np.nan)
    is_changed = (~np.isnan(new.data + stored) & ~np.isclose(new.data, stored)).any(axis=1)
    is_repeated = ~is_changed & (np.abs(stored[:, 0]) > 0)  # zeros repeat by chance
    is_overwriting = np.bincount(blocks, is_changed) > np.bincount(blocks, is_repeated)

    is_resent = np.isin(new.series, new.series[is_known & (stored_rows == context.offsets[indices])])
    local_end = frequency.to_local_times(context.times.max(keepdims=True))
    is_early = np.where(
        is_known, new.times < context.first_times[indices], local_times < local_end - 180 * DAY
    )
    is_suspect = is_overwriting | (is_early & ~is_resent)[lasts]
    is_suspect &= local_times[lasts] - local_times[firsts] < 366 * DAY
    rows = np.union1d(firsts[is_suspect], lasts[is_suspect])
    return blocks, rows[is_old[rows]]


def _is_rescaled(values: np.ndarray, stored: np.ndarray) -> bool:
    """Return whether four or more `values` change from row to row as the `stored` ones do."""
    differences = pd.DataFrame({"new": values, "stored": stored}).dropna().diff()
    return bool(differences.corr(min_periods=3).iloc[0, 1] > 0.99)


def _to_timestamps(frequency: Frequency, ticks: np.ndarray) -> pd.DatetimeIndex:
    """Decode `ticks` as local times without a time zone."""
    return pd.DatetimeIndex(frequency.to_local_times(ticks).view("M8[us]"))


def _is_on_grid(frequency: Frequency, times: pd.DatetimeIndex, tick: int) -> np.ndarray:
    """Return a mask of the local `times` that are open, and a whole number of steps from `tick`."""
    if frequency.calendar == "elapsed":  # daylight saving shifts the local times
        return np.ones(len(times), bool)
    ticks = frequency.encode_local_times(times.as_unit("us").asi8)
    is_aligned = ((ticks - tick) % frequency.step == 0) & (_to_timestamps(frequency, ticks) == times)
    return is_aligned & ~frequency.find_closed(ticks)


def _shift_past(
    times: pd.DatetimeIndex, limits: pd.DatetimeIndex | pd.Timestamp, month_count: np.ndarray
) -> pd.DatetimeIndex:
    """Shift `times` by the smallest multiple of `month_count` months after which they exceed `limits`."""
    months = times.to_numpy().astype("M8[M]")
    offsets = times.to_numpy() - months
    distances = ((limits.to_numpy() - offsets).astype("M8[M]") - months).astype(int)
    return pd.DatetimeIndex(months + (distances // month_count + 1) * month_count + offsets)
